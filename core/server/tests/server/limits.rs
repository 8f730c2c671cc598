//! Every limit is named when it refuses, and a client that is slow or silent holds up no other.

use berth_proto::berth::v1 as pb;
use berth_proto::berth::v1::update::Update;
use berth_proto::client::CoreAddress;
use berth_proto::si::v1 as si;
use berth_proto::{MAX_MESSAGE_BYTES, MAX_MESSAGE_ITEMS};
use berth_server::Limits;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tonic::Code;

use crate::support::manager::register;
use crate::support::shim::{Shim, batch, complete, hello, node, pending, pod, profile};
use crate::support::{
    application, assert_reasons, assert_refused, assert_status, collect, connect, core, core_with,
    eventually, failure, nodes, scope, soon,
};

#[tokio::test]
async fn a_message_that_is_too_long_or_has_too_many_items_is_refused() {
    let core = core().await;
    let client = connect(&core).await;
    let too_long = register(&client, "rm", &" ".repeat(MAX_MESSAGE_BYTES)).await;
    assert_refused(too_long, Code::OutOfRange, &MAX_MESSAGE_BYTES.to_string());

    let nodes = vec![si::NodeInfo::default(); MAX_MESSAGE_ITEMS];
    let request = tokio_stream::once(si::NodeRequest { nodes, rm_id: "rm".into() });
    let too_many = collect(client.si().update_node(request).await).await;
    assert_refused(too_many, Code::ResourceExhausted, "limit of 1000000 items");
}

#[tokio::test]
async fn a_cluster_beyond_the_limit_is_refused_until_another_leaves() {
    let core = core_with(Limits { clusters: 2, ..Limits::default() }).await;
    let first = Shim::open(&core, hello("first")).await.unwrap();
    register(&connect(&core).await, "second", "").await.unwrap();
    let third = Shim::open(&core, hello("third")).await;
    assert_refused(third, Code::ResourceExhausted, "limit of 2 clusters");
    register(&first.core, "second", "").await.unwrap();
    drop(first);
    eventually("room", async || Shim::open(&core, hello("third")).await.ok()).await;
}

#[tokio::test]
async fn a_stream_counts_until_it_ends() {
    let core = core_with(Limits { streams: 1, ..Limits::default() }).await;
    let shim = Shim::open(&core, hello("east")).await.unwrap();
    let other = connect(&core).await;
    assert_refused(nodes(&other, "east").await, Code::ResourceExhausted, "limit of 1 streams");
    drop(shim);
    eventually("room", async || nodes(&other, "east").await.ok()).await;
}

#[tokio::test]
async fn a_partition_with_too_many_objects_ends_its_session() {
    let core = core_with(Limits { objects: 10, ..Limits::default() }).await;
    let mut shim = Shim::ready(&core, hello("east"), 0).await;
    for _ in 0..2 {
        shim.tell((0..8).map(|n| pending(&n.to_string(), 1))).await;
    }
    shim.send(batch([node("one-too-many", 1)]));
    let status = failure(&mut shim.replies).await;
    assert_status(&status, Code::ResourceExhausted, "limit of 10 objects");
}

#[tokio::test]
async fn an_item_beyond_a_limit_is_rejected_with_the_limit_named() {
    let core = core().await;
    let mut shim = Shim::ready(&core, hello("east"), 4).await;
    let exists = pb::requirement::Operator::Exists.into();
    let requirement = pb::Requirement { key: "k".into(), operator: exists, values: Vec::new() };
    let term = pb::NodeTerm { labels: vec![requirement], fields: Vec::new() };
    let required_nodes = Some(pb::NodeSelector { terms: vec![term; 16_385] });
    let resources = Some((0..257).map(|n| (format!("r{n}"), 1)).collect());
    let labels = [("k".into(), "v".repeat((256 << 10) + 1))].into();
    let heavy = vec!["f".repeat(1 << 10); 2 << 10];
    let cases = [
        ("selector", pb::Profile { required_nodes, ..profile() }, "limit of 16384"),
        ("terms", pb::Profile { affinity: vec![Default::default(); 129], ..profile() }, "of 128"),
        ("list", pb::Profile { ports: vec![Default::default(); 4_097], ..profile() }, "of 4096"),
        ("types", pb::Profile { resources, ..profile() }, "limit of 256"),
        ("value", pb::Profile { labels, ..profile() }, "limit of 262144"),
        ("name", pb::Profile { namespace: "n".repeat(1_025), ..profile() }, "limit is 1024"),
        ("size", pb::Profile { required_features: heavy, ..profile() }, "limit of 2097152"),
    ];
    let mut sent = batch([pending("plain", 1)]);
    for (name, profile, _) in &cases {
        sent.profiles.push(profile.clone());
        let ask = pb::Ask { profile: sent.profiles.len() as u32, ..pod(name, 1) };
        sent.updates.push(pb::Update { update: Some(Update::Ask(ask)) });
    }
    let replies = shim.exchange(sent).await;
    assert_eq!(replies.placed(), ["plain@n1"]);
    assert_reasons(replies.rejections(), &cases.map(|(name, _, words)| (name, words)));
}

#[tokio::test]
async fn an_asks_claims_beyond_a_limit_are_rejected_and_a_bound_pod_still_takes_its_room() {
    let core = core().await;
    let mut shim = Shim::ready(&core, hello("east"), 1).await;
    let template =
        pb::DeviceRequests { required_features: vec!["f".repeat(2 << 20)], ..Default::default() };
    let claim = pb::DeviceClaimUse { template: Some(template), ..Default::default() };
    let heavy = |name| pb::Ask { device_claims: vec![claim.clone()], ..pod(name, 1) };
    let mut bound = heavy("bound");
    bound.allocation.as_mut().unwrap().node_id = "n1".into();
    let updates = [Update::Ask(bound), Update::Ask(heavy("waiting")), pending("plain", 1)];
    let replies = shim.exchange(batch(updates)).await;
    assert_reasons(replies.rejections(), &[("waiting", "limit of 2097152")]);
    assert_eq!(replies.placed(), [""; 0]);
}

#[tokio::test]
async fn a_queue_file_beyond_a_limit_is_refused_with_the_limit_named() {
    let core = core().await;
    let client = connect(&core).await;
    let partition = |n| format!("- {{name: p{n}, queues: [{{name: root}}]}}\n");
    let partitions = format!("partitions:\n{}", (0..65).map(partition).collect::<String>());
    let nested = format!("partitions: {}{}", "[".repeat(200), "]".repeat(200));
    let doubling = |n| format!("k{}: &a{} [*a{n}, *a{n}]\n", n + 1, n + 1);
    let aliases = format!("k0: &a0 x\n{}", (0..40).map(doubling).collect::<String>());
    for (file, words) in [(partitions, "over 64"), (nested, "128"), (aliases, "MiB")] {
        assert_refused(register(&client, "rm", &file).await, Code::InvalidArgument, words);
    }
}

#[tokio::test]
async fn a_shim_that_reads_nothing_is_cut_off_while_its_neighbour_goes_on() {
    let core = core_with(Limits { unread_replies: 2_000, ..Limits::default() }).await;
    let mut deaf = Shim::ready(&core, hello("deaf"), 1).await;
    let mut neighbour = Shim::open_on(deaf.core.clone(), hello("neighbour")).await.unwrap();
    neighbour.tell([Update::AddApplication(application("app")), complete()]).await;
    // Each rejection quotes its long name, so these are several times what HTTP/2 buffers.
    let rejected = batch(vec![node(&"n".repeat(2_000), 1); 50]);
    for n in 0..200 {
        deaf.send(rejected.clone());
        let name = n.to_string();
        let replies = neighbour.tell([node(&name, 1), pending(&name, 1)]).await;
        assert_eq!(replies.placed(), [format!("{n}@{n}")]);
    }
    eventually("one cluster to be left", async || nodes(&neighbour.core, "").await.ok()).await;
    let status = failure(&mut deaf.replies).await;
    assert_status(&status, Code::ResourceExhausted, "limit of 2000 unread replies");
}

#[tokio::test]
async fn one_clusters_bad_queue_file_leaves_another_scheduling() {
    let core = core().await;
    let mut good = Shim::ready(&core, hello("good"), 1).await;
    let mut bad = Shim::ready(&core, hello("bad"), 1).await;
    let configure = pb::Configure { queues: "partitions: [".into() };
    let replies = bad.tell([Update::Configure(configure)]).await;
    assert!(replies.event_reasons().contains(&"ConfigurationRefused".to_owned()));
    let replies = good.tell([pending("a", 1)]).await;
    assert_eq!(replies.placed(), ["a@n1"]);
    assert!(!replies.event_reasons().contains(&"ConfigurationRefused".to_owned()));
}

#[tokio::test]
async fn listings_that_nobody_reads_delay_no_allocation_or_other_listing() {
    let core = core().await;
    let mut shim = Shim::ready(&core, hello("east"), 1).await;
    // A listing of these is larger than HTTP/2 and the core's own buffer together.
    let labels = Some(pb::Labels { labels: [("note".into(), "x".repeat(8 << 10))].into() });
    let wordy =
        |n| pb::Node { name: format!("w{n}"), labels: labels.clone(), ..Default::default() };
    shim.tell((0..1_000).map(wordy).map(Update::Node)).await;
    let mut unread = Vec::new();
    for _ in 0..20 {
        let client = connect(&core).await;
        unread.push(client.inspector().list_nodes(scope("east")).await.unwrap());
    }
    assert_eq!(shim.tell([pending("a", 1)]).await.placed(), ["a@n1"]);
    assert_eq!(nodes(&shim.core, "east").await.unwrap().len(), 1_001);
}

#[tokio::test]
async fn silent_connections_give_way_but_working_ones_do_not() {
    let core = core_with(Limits { connections: 2, ..Limits::default() }).await;
    let mut first = Shim::ready(&core, hello("first"), 1).await;
    let mut silent = TcpStream::connect(core.grpc_addr()).await.unwrap();
    let _second = Shim::open(&core, hello("second")).await.unwrap();
    assert_eq!(soon("the silent one to be closed", silent.read(&mut [0])).await.unwrap(), 0);

    let third = CoreAddress::new(core.url()).connect_lazy().unwrap();
    assert!(nodes(&third, "first").await.is_err());
    assert_eq!(first.tell([pending("a", 1)]).await.placed(), ["a@n1"]);
}
