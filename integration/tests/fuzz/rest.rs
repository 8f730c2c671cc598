//! The paths, queries and headers of HTTP requests, and the addresses and cursors of gRPC clients.

use std::net::SocketAddr;

use berth_fuzz::{Strategy, damage, fuzz, select};
use berth_proto::berth::v1 as pb;
use berth_proto::client::CoreAddress;
use berth_server::{Options, Security};
use berth_shim::manifest::{ManifestCluster, Purpose, WhatIf};
use proptest::collection::vec;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::cores::{with_core, with_core_of};
use crate::manifests::GANGS;

const TARGETS: [&str; 12] = [
    "/api/v1/pods?limit=2&q=driver+spark&namespace=default&cluster=mycluster",
    "/api/v1/pods?limit=1&continue=1&cause=0",
    "/api/v1/explanation?namespace=default&name=driver&node=n1",
    "/api/v1/events?limit=5&continue=3",
    "/api/v1/applications?queue=root.default&limit=1",
    "/api/v1/nodes/n1?partition=default",
    "/ws/v1/partition/default/queue/root.default?subtree",
    "/ws/v1/partition/default/queue/root.default/application/spark-1",
    "/ws/v1/partition/default/applications/active?status=running",
    "/ws/v1/partition/default/usage/user/sue",
    "/ws/v1/events/batch?start=1&count=2",
    "/dashboard/main.js",
];

async fn status(address: SocketAddr, target: &[u8]) -> u16 {
    let escape = |byte: &u8| match byte {
        b'!'..=b'~' => char::from(*byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    let target: String = target.iter().map(escape).collect();
    answer(address, format!("GET {target} HTTP/1.0\r\n\r\n").as_bytes()).await
}

/// Line ends are left out of the value, since they would make another request of it.
async fn status_with_header(address: SocketAddr, name: &str, value: &mut Vec<u8>) -> u16 {
    value.retain(|byte| !b"\r\n".contains(byte));
    let opening = format!("GET /ws/v1/partitions HTTP/1.0\r\n{name}: ");
    answer(address, &[opening.as_bytes(), value, b"\r\n\r\n"].concat()).await
}

async fn answer(address: SocketAddr, request: &[u8]) -> u16 {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(request).await.unwrap();
    let mut start = [0; "HTTP/1.0 200".len()];
    stream.read_exact(&mut start).await.unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}

#[test]
fn paths_and_queries() {
    let targets = select(&TARGETS[..]).prop_flat_map(|target| damage::bytes(target.as_bytes()));
    fuzz(10, vec(targets, 1..200), |targets| {
        with_core(async |core, connection| {
            let (bytes, what_if) = (GANGS.as_bytes(), WhatIf::default());
            let mut cluster =
                ManifestCluster::from_bytes("input", bytes, &what_if, Purpose::Schedule).unwrap();
            let options = cluster.options();
            let _connected = berth_shim::simulate(connection, &mut cluster, options).await.unwrap();
            let mut statuses = Vec::new();
            for target in targets {
                statuses.push(status(core.http_addr().unwrap(), &target).await);
            }
            assert!(statuses.iter().all(|status| *status < 500), "{statuses:?}");
            statuses.contains(&200)
        })
    });
}

#[test]
fn bearer_tokens() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "s3cret\n").unwrap();
    let security = Security { http_token: Some(file.path().into()), ..Security::default() };
    fuzz(5, vec(damage::bytes(b"Bearer s3cret"), 1..200), |values| {
        with_core_of(
            Options { security: security.clone(), ..Options::default() },
            async |core, _| {
                let mut admitted = false;
                for mut value in values.into_iter().map(Vec::from) {
                    let status =
                        status_with_header(core.http_addr().unwrap(), "Authorization", &mut value)
                            .await;
                    let is_right = matches!(
                        String::from_utf8_lossy(&value).split_whitespace().collect::<Vec<_>>()[..],
                        [scheme, "s3cret"] if scheme.eq_ignore_ascii_case("bearer")
                    );
                    assert!(
                        matches!(status, 400 | 401) || (is_right && status < 500),
                        "{status} {value:?}"
                    );
                    admitted |= !matches!(status, 400 | 401);
                }
                admitted
            },
        )
    });
}

#[test]
fn host_headers() {
    let hosts = vec!["localhost:9080", "[::1]:80", "127.0.0.1", "web.example", "{a}.web.example"];
    let values = select(hosts).prop_flat_map(|host| damage::bytes(host.as_bytes()));
    fuzz(5, vec(values, 1..200), |values| {
        with_core(async |core, _| {
            let mut admitted = false;
            for mut value in values.into_iter().map(Vec::from) {
                let status =
                    status_with_header(core.http_addr().unwrap(), "Host", &mut value).await;
                let is_refused = matches!(status, 400 | 403);
                let is_foreign = value.ends_with(b"web.example");
                assert!(status < 500 && (is_refused || !is_foreign), "{status} {value:?}");
                admitted |= !is_refused;
            }
            admitted
        })
    });
}

#[test]
fn event_cursors() {
    fuzz(5, vec(damage::text_among(&["CURSOR", "1700000000-12"]), 1..200), |cursors| {
        with_core(async |_, core| {
            let page = async |cursor| {
                let request = pb::WatchEventsRequest { cursor, ..Default::default() };
                core.inspector().watch_events(request).await?.into_inner().message().await
            };
            let (valid, mut accepted) = (page(String::new()).await.unwrap().unwrap().cursor, false);
            for cursor in cursors {
                match page(cursor.replace("CURSOR", &valid)).await {
                    Ok(_) => accepted = true,
                    Err(status) => assert_eq!(status.code(), tonic::Code::InvalidArgument),
                }
            }
            accepted
        })
    });
}

/// Nothing is dialled: the runtime never runs, and a lazy connection waits for its first call.
#[test]
fn core_addresses() {
    let urls = &["localhost:9090", "http://[::1]:1/", "https://sue:hunter2@localhost"];
    fuzz(2_000, damage::text_among(urls), |url| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let _context = runtime.enter();
        let has_password = url.rsplit_once('@').is_some_and(|(_, host)| !host.contains("hunter2"));
        let outcome = CoreAddress::new(&url).connect_lazy().map_err(|error| error.to_string());
        assert!(
            !(has_password && outcome.as_ref().is_err_and(|it| it.contains("hunter2"))),
            "{url}"
        );
        outcome.is_ok()
    });
}
