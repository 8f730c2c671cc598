//! TLS, identities and the HTTP token.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use berth_proto::berth::v1 as pb;
use berth_proto::client::{ClientTls, Connection, CoreAddress};
use berth_server::{Core, FederationOptions, HttpsServer, Options, Security, TlsFiles};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::{Code, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::support::certificates::Authority;
use crate::support::manager::{allocation_stream, register};
use crate::support::shim::{Shim, hello, node};
use crate::support::{
    assert_refused, assert_status, clusters, collect, connect, eventually, failure, forget,
    move_to_front, nodes, scope,
};

const ADMIN: &str = "admin.berth.internal";
const DENIED: Code = Code::PermissionDenied;

fn options(tls: &TlsFiles, token: Option<&Path>) -> Options {
    let http_token = token.map(Path::to_owned);
    Options {
        http: Some(([127, 0, 0, 1], 0).into()),
        security: Security { tls: Some(tls.clone()), http_token, insecure: false },
        ..Options::default()
    }
}

fn client(core: &Core, tls: ClientTls) -> Connection {
    CoreAddress::new(core.grpc_addr().to_string()).with_tls(tls).connect_lazy().unwrap()
}

async fn gets_in(core: &Core, tls: ClientTls) -> bool {
    let mut health = HealthClient::new(client(core, tls).channel());
    health.check(HealthCheckRequest::default()).await.is_ok()
}

async fn clear_taints(core: &Connection, cluster: &str) -> Result<(), Status> {
    let (scope, node) = (Some(scope(cluster)), "n1".into());
    let request = pb::SetTaintsRequest { scope, node, ..Default::default() };
    core.admin().set_taints(request).await.map(drop)
}

async fn events(core: &Connection, cluster: &str) -> Result<Vec<pb::EventPage>, Status> {
    let request = pb::WatchEventsRequest { scope: Some(scope(cluster)), ..Default::default() };
    collect(core.inspector().watch_events(request).await).await
}

#[tokio::test]
async fn a_wrong_certificate_is_refused_in_either_direction() {
    let (ours, theirs) = (Authority::new(), Authority::new());
    let core = Core::start(options(&ours.server(), None)).await.unwrap();
    assert!(gets_in(&core, ours.client(ADMIN)).await);
    let ca = Some(ours.certificate());
    for (what, tls) in [
        ("another authority's", ClientTls { ca: ca.clone(), ..theirs.client(ADMIN) }),
        ("an expired one", ours.expired_client(ADMIN)),
        ("none", ClientTls { ca, ..ClientTls::default() }),
        ("plain text", ClientTls::default()),
        ("an untrusted core", ClientTls { ca: Some(theirs.certificate()), ..ours.client(ADMIN) }),
    ] {
        assert!(!gets_in(&core, tls).await, "{what}");
    }
    let own_process = core.address().connect().await.unwrap();
    Shim::open_on(own_process, hello("east")).await.unwrap();
}

#[tokio::test]
async fn tls_without_a_client_authority_lets_any_client_in() {
    let authority = Authority::new();
    let files = TlsFiles { client_ca: None, ..authority.server() };
    let core = Core::start(options(&files, None)).await.unwrap();
    let anonymous = ClientTls { ca: Some(authority.certificate()), ..ClientTls::default() };
    Shim::open_on(client(&core, anonymous), hello("east")).await.unwrap();
}

#[tokio::test]
async fn a_clusters_certificate_reaches_that_cluster_alone() {
    let authority = Authority::new();
    let core = Core::start(options(&authority.server(), None)).await.unwrap();
    let east = client(&core, authority.client("east.cluster.berth.internal"));
    let west = client(&core, authority.client("berth://cluster/West_1"));
    let mut sessions = Vec::new();
    for (client, id) in [(&east, "east"), (&west, "West_1")] {
        let mut shim = Shim::open_on(client.clone(), hello(id)).await.unwrap();
        shim.tell([node(id, 1), pb::update::Update::Configure(Default::default())]).await;
        sessions.push(shim);
    }

    let words = "cluster West_1: its certificate is for cluster east";
    assert_refused(Shim::open_on(east.clone(), hello("West_1")).await, DENIED, words);
    let observe = pb::Hello { mode: pb::hello::Mode::Observe.into(), ..hello("West_1") };
    assert_refused(Shim::open_on(east.clone(), observe).await, DENIED, words);
    assert_refused(register(&east, "West_1", "").await, DENIED, words);
    assert_refused(nodes(&east, "West_1").await, DENIED, words);
    assert_refused(nodes(&east, "absent").await, DENIED, "absent");
    assert_refused(events(&east, "West_1").await, DENIED, words);
    assert_refused(clear_taints(&east, "West_1").await, DENIED, words);
    assert_refused(move_to_front(&east, "West_1", "a").await, DENIED, words);
    assert_refused(forget(&east, "West_1").await, DENIED, words);
    let fleet = east.federation().list_clusters(pb::ListClustersRequest::default()).await;
    assert_refused(fleet, DENIED, "every cluster");
    let mut stream = allocation_stream(&east).await;
    stream.send(berth_proto::si::v1::AllocationRequest {
        rm_id: "West_1".into(),
        ..Default::default()
    });
    assert_status(&failure(&mut stream.responses).await, DENIED, words);

    assert_eq!(nodes(&east, "").await.unwrap()[0].name, "east");
    let pages = events(&east, "").await.unwrap().into_iter().filter(|it| !it.events.is_empty());
    assert_eq!(pages.map(|page| page.cluster_id).collect::<Vec<_>>(), ["east"]);
    clear_taints(&east, "east").await.unwrap();
    assert_eq!(sessions[1].tell([]).await.rejections(), []);
}

#[tokio::test]
async fn a_reader_changes_nothing_and_a_nameless_certificate_sees_nothing() {
    let authority = Authority::new();
    let core = Core::start(options(&authority.server(), None)).await.unwrap();
    let admin = client(&core, authority.client(ADMIN));
    let _session = Shim::open_on(admin.clone(), hello("east")).await.unwrap();
    clear_taints(&admin, "east").await.unwrap();

    let reader = client(&core, authority.client("reader.berth.internal"));
    nodes(&reader, "east").await.unwrap();
    events(&reader, "").await.unwrap();
    assert_refused(Shim::open_on(reader.clone(), hello("east")).await, DENIED, "reading only");
    assert_refused(register(&reader, "rm", "").await, DENIED, "reading only");
    assert_refused(clear_taints(&reader, "east").await, DENIED, "reading only");
    assert_refused(move_to_front(&reader, "east", "a").await, DENIED, "reading only");
    assert_refused(forget(&reader, "east").await, DENIED, "reading only");
    let decide = |dry_run| pb::DecideRequest { placements: Vec::new(), dry_run };
    reader.federation().decide(decide(true)).await.unwrap();
    assert_refused(reader.federation().decide(decide(false)).await, DENIED, "reading only");

    for name in ["web.example", "*.cluster.berth.internal", "admin.berth.internal.example"] {
        assert_refused(nodes(&client(&core, authority.client(name)), "east").await, DENIED, "");
    }
}

#[tokio::test]
async fn rotated_files_serve_new_connections_and_leave_open_ones_alone() {
    let (old, new) = (Authority::new(), Authority::new());
    let files = old.server();
    let old_client = ClientTls { ca: Some(new.certificate()), ..old.client(ADMIN) };
    let core = Core::start(options(&files, None)).await.unwrap();
    let mut shim = Shim::open_on(client(&core, old.client(ADMIN)), hello("east")).await.unwrap();
    assert!(!gets_in(&core, new.client(ADMIN)).await);

    let next = new.server();
    std::fs::copy(&next.certificate, &files.certificate).unwrap();
    std::fs::copy(&next.key, &files.key).unwrap();
    std::fs::copy(new.certificate(), old.certificate()).unwrap();
    eventually("the new files", async || gets_in(&core, new.client(ADMIN)).await.then_some(()))
        .await;
    assert!(!gets_in(&core, old_client).await);
    assert_eq!(shim.tell([node("n1", 1)]).await.rejections(), []);
}

#[tokio::test]
async fn a_peer_is_seen_only_with_the_right_certificate_which_may_come_by_rotation() {
    let (ours, theirs) = (Authority::new(), Authority::new());
    let peer = Core::start(options(&ours.server(), None)).await.unwrap();
    let _east = Shim::open_on(client(&peer, ours.client(ADMIN)), hello("east")).await.unwrap();
    let asking_with = async |tls: &ClientTls| {
        let peers = vec![CoreAddress::new(peer.url()).with_tls(tls.clone())];
        let federation = FederationOptions { peers, ..FederationOptions::default() };
        let core = Core::start(Options { federation, ..Options::default() }).await.unwrap();
        (connect(&core).await, core)
    };
    let sees_east = async |core: &Connection| {
        clusters(core).await.clusters.iter().any(|it| it.name == "east").then_some(())
    };
    let foreign = ClientTls { ca: Some(ours.certificate()), ..theirs.client(ADMIN) };
    let distrustful = ClientTls { ca: Some(theirs.certificate()), ..ours.client(ADMIN) };
    let one_cluster = ours.client("east.cluster.berth.internal");
    let mut refused = Vec::new();
    for tls in [&foreign, &distrustful, &one_cluster] {
        refused.push(asking_with(tls).await);
    }
    let right = ours.client(ADMIN);
    let (admitted, _core) = asking_with(&right).await;
    eventually("the peer's cluster", async || sees_east(&admitted).await).await;
    assert_eq!(sees_east(&refused[0].0).await, None);

    std::fs::copy(right.certificate.unwrap(), foreign.certificate.unwrap()).unwrap();
    std::fs::copy(right.key.unwrap(), foreign.key.unwrap()).unwrap();
    eventually("the rotated certificate", async || sees_east(&refused[0].0).await).await;
    for (core, _) in &refused[1..] {
        let list = clusters(core).await;
        assert_eq!((list.clusters, list.unreachable_peers), (vec![], vec![peer.url()]));
    }
}

#[tokio::test]
async fn the_webhooks_server_follows_its_certificate_and_outlives_a_broken_one() {
    let (old, new) = (Authority::new(), Authority::new());
    let files = TlsFiles { client_ca: None, ..old.server() };
    let routes = axum::Router::new().route("/", axum::routing::get(async || "ok"));
    let server = HttpsServer::start(([127, 0, 0, 1], 0).into(), files.clone(), routes).await;
    let server = server.unwrap();
    let get = async |authority| https_status(server.address(), authority, "/", "").await;
    assert_eq!((get(&old).await, get(&new).await), (Some(200), None));

    // Half a rotation: the key is not yet the certificate's.
    let next = new.server();
    let mut watch = berth_server::FileWatch::new(vec![files.certificate.clone()]).await;
    std::fs::copy(&next.certificate, &files.certificate).unwrap();
    watch.changed().await;
    assert_eq!(get(&old).await, Some(200));
    std::fs::copy(&next.key, &files.key).unwrap();
    assert_eq!(eventually("the new certificate", async || get(&new).await).await, 200);
    assert_eq!(get(&old).await, None);
}

/// `None` if the server's certificate is not this authority's.
async fn https_status(
    address: SocketAddr,
    authority: &Authority,
    path: &str,
    credentials: &str,
) -> Option<u16> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(authority.certificate()).unwrap()).unwrap();
    #[allow(deprecated, reason = "ring is the only provider in the build")]
    let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let socket = TcpStream::connect(address).await.unwrap();
    let connector = TlsConnector::from(Arc::new(config));
    let mut stream = connector.connect(ServerName::from(address.ip()), socket).await.ok()?;
    let request =
        format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nAuthorization: {credentials}\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut start = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut start).await.unwrap();
    Some(str::from_utf8(&start[9..]).unwrap().parse().unwrap())
}

#[tokio::test]
async fn http_needs_the_current_token_except_for_probes() {
    let authority = Authority::new();
    let token = authority.write("token", "first-token\n");
    let core = Core::start(options(&authority.server(), Some(&token))).await.unwrap();
    let status = async |path, credentials| {
        https_status(core.http_addr().unwrap(), &authority, path, credentials).await.unwrap()
    };
    assert_eq!(status("/metrics", "Bearer first-token").await, 200);
    for wrong in ["", "Bearer", "Bearer ", "Bearer first", "Basic first-token", "first-token"] {
        for path in ["/metrics", "/ws/v1/partitions", "/ws/v1/fullstatedump"] {
            assert_eq!(status(path, wrong).await, 401, "{path} {wrong:?}");
        }
    }
    assert_eq!([status("/healthz", "").await, status("/readyz", "").await], [200, 200]);

    authority.write("token", "the-second-token");
    eventually("the new token", async || {
        (status("/metrics", "bearer the-second-token").await == 200).then_some(())
    })
    .await;
    assert_eq!(status("/metrics", "Bearer first-token").await, 401);
}

#[tokio::test]
async fn bad_credentials_stop_the_start_and_are_named_but_not_quoted() {
    let authority = Authority::new();
    let good = authority.server();
    let broken = authority.write("broken", "-----BEGIN PRIVATE KEY----- hunter2\nhunter2\n");
    let (empty, stranger) = (authority.write("empty", "\n"), authority.server().key);
    for (options, file) in [
        (options(&TlsFiles { key: broken.clone(), ..good.clone() }, None), &broken),
        (options(&TlsFiles { certificate: broken.clone(), ..good.clone() }, None), &broken),
        (options(&TlsFiles { client_ca: Some(empty.clone()), ..good.clone() }, None), &empty),
        (options(&TlsFiles { key: stranger.clone(), ..good.clone() }, None), &stranger),
        (options(&good, Some(&empty)), &empty),
    ] {
        let error = Core::start(options).await.err().unwrap().to_string();
        assert!(error.contains(file.to_str().unwrap()) && !error.contains("hunter2"), "{error}");
    }
}
