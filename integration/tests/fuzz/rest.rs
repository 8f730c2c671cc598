//! The paths and queries of the HTTP routes.

use std::net::SocketAddr;

use berth_shim::manifest::{ManifestCluster, Purpose, WhatIf};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::manifests::GANGS;
use crate::mutate;
use crate::runner::{fuzz, pick, show, with_core};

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
    show(&target);
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(format!("GET {target} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    let mut start = [0; "HTTP/1.0 200".len()];
    stream.read_exact(&mut start).await.unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}

#[test]
fn paths_and_queries() {
    fuzz(10, |rng| {
        with_core(async |core, connection| {
            let (bytes, what_if) = (GANGS.as_bytes(), WhatIf::default());
            let mut cluster =
                ManifestCluster::from_bytes("input", bytes, &what_if, Purpose::Schedule).unwrap();
            let options = cluster.options();
            let _connected = berth_shim::simulate(connection, &mut cluster, options).await.unwrap();
            let mut statuses = Vec::new();
            for _ in 0..100 {
                let seed = pick(rng, &TARGETS);
                let target = mutate::bytes(rng, seed.as_bytes());
                statuses.push(status(core.http_addr().unwrap(), &target).await);
            }
            assert!(statuses.iter().all(|status| *status < 500), "{statuses:?}");
            statuses.contains(&200)
        })
    });
}
