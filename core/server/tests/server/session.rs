//! berth.v1's session: order, fencing, observers, rejections and taints.

use std::time::Duration;

use berth_proto::berth::v1 as pb;
use berth_proto::berth::v1::update::Update;
use berth_proto::client::Connection;
use berth_server::Limits;
use tonic::{Code, Status};

use crate::support::shim::{
    Shim, batch, bound, complete, hello, node, only, pending, pod, profile,
};
use crate::support::{
    application, assert_reasons, assert_refused, assert_status, collect, connect, core, core_with,
    eventually, failure, move_to_front, nodes, scope,
};

fn at_epoch(epoch: u64) -> pb::Hello {
    pb::Hello { epoch, ..hello("east") }
}

#[tokio::test]
async fn nothing_is_allocated_until_the_state_is_complete() {
    let core = core().await;
    let mut shim = Shim::open(&core, hello("east")).await.unwrap();
    assert_eq!(shim.welcome.cluster_id, "east");
    let state = [node("n1", 4), Update::AddApplication(application("app")), pending("a", 1)];
    assert_eq!(shim.tell(state).await.placed(), [""; 0]);

    let decisions = only!(shim.tell([complete()]).await, Decision);
    let [decision] = &decisions[..] else { panic!("{decisions:?}") };
    assert_eq!((&*decision.key, &*decision.node, &*decision.node_uid), ("a", "n1", "n1-uid"));
    let replies = shim.tell([bound(decision), pending("b", 9), Update::Audit(pb::Audit {})]).await;
    assert!(replies.event_reasons().contains(&"Scheduled".into()), "{replies:?}");
    let books = only!(replies, Books).remove(0);
    assert_eq!(books.pods, [("a".into(), "n1".into()), ("b".into(), String::new())].into());
    assert_eq!((books.nodes, books.more), (vec!["n1".to_owned()], false));
}

#[tokio::test]
async fn a_newer_session_fences_off_the_old_one_and_starts_empty() {
    let core = core().await;
    let mut old = Shim::ready(&core, at_epoch(3), 4).await;
    let new = Shim::open(&core, at_epoch(3)).await.unwrap();
    old.send(batch([pending("late", 1)]));
    let ending = old.replies.message().await;
    assert_refused(ending, Code::Aborted, "a newer session");
    assert_eq!(nodes(&new.core, "east").await.unwrap(), []);
}

#[tokio::test]
async fn a_lower_epoch_or_another_cluster_is_refused_and_disturbs_nothing() {
    let core = core().await;
    let mut leader = Shim::ready(&core, at_epoch(7), 4).await;
    let stale = Shim::open(&core, at_epoch(6)).await.err().unwrap();
    assert_status(&stale, Code::FailedPrecondition, "epoch 6 is lower");
    assert_eq!(stale.metadata().get("berth-epoch").unwrap(), "7");
    let namesake = pb::Hello { cluster_uid: "other".into(), ..at_epoch(99) };
    assert_refused(Shim::open(&core, namesake).await, Code::FailedPrecondition, "another cluster");
    let bad_file = pb::Hello { queues: "partitions: 3".into(), ..at_epoch(8) };
    assert_refused(Shim::open(&core, bad_file).await, Code::InvalidArgument, "queue file");
    assert_eq!(leader.tell([pending("a", 1)]).await.placed(), ["a@n1"]);
}

/// Closes the session, and waits until the core has too.
async fn close(Shim { batches, mut replies, .. }: Shim) {
    drop(batches);
    while replies.message().await.unwrap().is_some() {}
}

#[tokio::test]
async fn the_fence_outlasts_its_session_but_not_for_ever() {
    for (fence, holds) in [(Duration::from_secs(3_600), true), (Duration::ZERO, false)] {
        let core = core_with(Limits { fence, ..Limits::default() }).await;
        close(Shim::open(&core, at_epoch(7)).await.unwrap()).await;
        assert_eq!(Shim::open(&core, at_epoch(6)).await.is_err(), holds);
    }
}

#[tokio::test]
async fn a_hello_comes_first_and_only_once() {
    let core = core().await;
    let no_hello = connect(&core).await.sessions().open(tokio_stream::once(batch([]))).await;
    assert_refused(collect(no_hello).await, Code::InvalidArgument, "no hello");
    assert_refused(Shim::open(&core, hello("")).await, Code::InvalidArgument, "cluster id");

    let mut shim = Shim::open(&core, hello("east")).await.unwrap();
    shim.send(pb::Batch { hello: Some(hello("east")), ..Default::default() });
    assert_status(&failure(&mut shim.replies).await, Code::InvalidArgument, "only the first");
}

#[tokio::test]
async fn an_observer_gets_a_private_partition_that_allocates_nothing_and_fences_nobody() {
    let core = core().await;
    let mut leader = Shim::ready(&core, at_epoch(7), 4).await;
    let observe = pb::Hello { mode: pb::hello::Mode::Observe.into(), ..at_epoch(0) };
    let mut shadow = Shim::ready(&core, observe, 2).await;
    let private = shadow.welcome.cluster_id.clone();
    assert_ne!(private, "east");

    let check = |key: &str| Update::Check(pb::Check { key: key.into(), node: String::new() });
    let replies = shadow.tell([pending("a", 1), pending("b", 3), check("a"), check("b")]).await;
    assert_eq!(replies.placed(), [""; 0]);
    let verdicts = only!(replies, Verdict).into_iter().map(|it| (it.key, it.fits));
    assert_eq!(verdicts.collect::<Vec<_>>(), [("a".into(), true), ("b".into(), false)]);
    assert_eq!(leader.tell([pending("b", 3)]).await.placed(), ["b@n1"]);
    assert_eq!(nodes(&leader.core, "").await.unwrap()[0].pods, 1);
    assert_refused(Shim::open(&core, hello(&private)).await, Code::InvalidArgument, "cannot hold");

    close(shadow).await;
    eventually("the mirror to go", async || nodes(&leader.core, &private).await.err()).await;
}

#[tokio::test]
async fn a_pod_that_needs_a_missing_feature_waits_as_unsupported() {
    let core = core().await;
    let mut shim = Shim::ready(&core, hello("east"), 4).await;
    let mut sent = batch([Update::Ask(pb::Ask { profile: 2, ..pod("a", 1) }), pending("b", 1)]);
    sent.profiles.push(pb::Profile { required_features: vec!["spec.warp".into()], ..profile() });
    let replies = shim.exchange(sent).await;
    assert_eq!(replies.placed(), ["b@n1"]);
    let waiting = only!(replies, Waiting).remove(0);
    assert_eq!((&*waiting.key, waiting.reason()), ("a", pb::waiting::Reason::Unsupported));
    assert!(waiting.message.contains("spec.warp"), "{waiting:?}");
}

#[tokio::test]
async fn bad_updates_are_rejected_while_the_rest_of_their_batch_proceeds() {
    let core = core().await;
    let mut shim = Shim::ready(&core, hello("east"), 4).await;
    let with = |name, edit: fn(&mut pb::Ask)| {
        let mut ask = pod(name, 1);
        edit(&mut ask);
        Update::Ask(ask)
    };
    let mut sent = batch([
        pending("first", 1),
        pending("negative", -1),
        pending("overflow", i64::MAX / 1_000),
        with("first", |ask| ask.name = "namesake".into()),
        with("orphan", |ask| ask.allocation.as_mut().unwrap().application_id = "nobody".into()),
        with("dangling", |ask| ask.profile = 9),
        with("garbled", |ask| ask.profile = 2),
        node("shrunk", -1),
        Update::Object(Box::new(pb::SharedObject { name: "blank".into(), ..Default::default() })),
        Update::Gang(pb::Gang { id: "hasty".into(), timeout_millis: -1, ..Default::default() }),
        pending("last", 1),
    ]);
    sent.updates.push(pb::Update { update: None });
    let ports = vec![pb::HostPort { port: 70_000, ..Default::default() }];
    sent.profiles.push(pb::Profile { ports, ..profile() });
    let replies = shim.exchange(sent).await;
    assert_eq!(replies.placed(), ["first@n1", "last@n1"]);
    assert_reasons(
        replies.rejections(),
        &[
            ("negative", "negative"),
            ("overflow", "overflows"),
            ("first", "duplicate"),
            ("orphan", "nobody"),
            ("dangling", "no profile 9"),
            ("garbled", "70000"),
            ("shrunk", "negative"),
            ("blank", "kind"),
            ("hasty", "negative"),
            ("", "newer than this core"),
        ],
    );
}

#[tokio::test]
async fn a_gang_whose_groups_overlap_is_rejected() {
    let core = core().await;
    let mut shim = Shim::ready(&core, hello("east"), 4).await;
    let gang = |id: &str, names: [&str; 2]| {
        let group = |name: &str| pb::TaskGroup {
            name: name.into(),
            min_members: 2,
            profile: 1,
            ..Default::default()
        };
        Update::Gang(pb::Gang {
            id: id.into(),
            groups: names.map(group).into(),
            ..Default::default()
        })
    };
    let gangs = [gang("twice", ["a", "a"]), gang("nameless", ["", ""]), gang("fine", ["", "b"])];
    assert_reasons(
        shim.tell(gangs).await.rejections(),
        &[("twice", "declared twice"), ("nameless", "no name")],
    );
}

#[tokio::test]
async fn a_bound_pod_takes_its_room_even_if_its_rules_are_invalid() {
    let core = core().await;
    let mut shim = Shim::ready(&core, hello("east"), 4).await;
    let mut running = pb::Ask { profile: 2, ..pod("running", 4) };
    running.allocation.as_mut().unwrap().node_id = "n1".into();
    let mut sent = batch([Update::Ask(running), pending("waits", 1)]);
    let ports = vec![pb::HostPort { port: 70_000, ..Default::default() }];
    sent.profiles.push(pb::Profile { ports, ..profile() });
    let replies = shim.exchange(sent).await;
    assert_eq!((replies.placed(), replies.rejections()), (vec![], vec![]));
}

fn taints(keys: &[&str]) -> Vec<pb::Taint> {
    let effect = pb::TaintEffect::NoSchedule.into();
    keys.iter().map(|&key| pb::Taint { key: key.into(), value: String::new(), effect }).collect()
}

async fn taint(core: &Connection, node: &str, source: &str, keys: &[&str]) -> Result<(), Status> {
    let request = pb::SetTaintsRequest {
        scope: Some(scope("east")),
        node: node.into(),
        source: source.into(),
        taints: taints(keys),
    };
    core.admin().set_taints(request).await.map(drop)
}

async fn taint_keys(shim: &mut Shim) -> Vec<String> {
    shim.tell([]).await;
    let node = nodes(&shim.core, "east").await.unwrap().remove(0);
    let mut keys: Vec<_> = node.taints.into_iter().map(|taint| taint.key).collect();
    keys.sort();
    keys
}

#[tokio::test]
async fn each_source_of_taints_changes_only_its_own_and_operators_outlast_a_session() {
    let core = core().await;
    let mut shim = Shim::ready(&core, hello("east"), 4).await;
    let from_cluster = |keys| {
        let taints = Some(pb::Taints { taints: taints(keys), manager: "kubectl".into() });
        Update::Node(pb::Node { name: "n1".into(), taints, ..Default::default() })
    };
    shim.tell([from_cluster(&["cluster"])]).await;
    taint(&shim.core, "n1", "repair", &["broken"]).await.unwrap();
    taint(&shim.core, "n1", "", &["mine"]).await.unwrap();
    assert_refused(taint(&shim.core, "n9", "", &["typo"]).await, Code::NotFound, "n9");
    assert_eq!(taint_keys(&mut shim).await, ["broken", "cluster", "mine"]);

    shim.tell([from_cluster(&[])]).await;
    taint(&shim.core, "n1", "", &[]).await.unwrap();
    assert_eq!(taint_keys(&mut shim).await, ["broken"]);

    let mut next = Shim::ready(&core, hello("east"), 4).await;
    assert_eq!(next.tell([pending("a", 1)]).await.placed(), [""; 0]);
    taint(&next.core, "n1", "repair", &[]).await.unwrap();
    assert_eq!(next.tell([]).await.placed(), ["a@n1"]);
}

#[tokio::test]
async fn a_batchs_trace_context_comes_back_with_its_decisions() {
    let core = core().await;
    let mut shim = Shim::ready(&core, hello("east"), 4).await;
    let parent = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01";
    let trace = [("traceparent".to_owned(), parent.to_owned())];
    shim.send(pb::Batch { trace: trace.clone().into(), ..batch([pending("a", 1)]) });
    let replies = shim.replies.message().await.unwrap().unwrap();
    assert_eq!(replies.trace, trace.into());
}

#[tokio::test]
async fn a_core_that_stops_tells_its_clients() {
    let core = core().await;
    let mut shim = Shim::ready(&core, hello("east"), 4).await;
    let (status, ()) = tokio::join!(failure(&mut shim.replies), core.shutdown());
    assert_status(&status, Code::Unavailable, "shutting down");
}

#[tokio::test]
async fn a_pod_moves_to_the_front_with_the_rest_of_its_job() {
    let core = core().await;
    let mut shim = Shim::ready(&core, hello("east"), 0).await;
    let labels = [("batch.kubernetes.io/controller-uid".into(), "1".into())].into();
    let of_job = |name| Update::Ask(pb::Ask { profile: 2, ..pod(name, 1) });
    let mut asks = batch([pending("older", 1), of_job("a"), of_job("b")]);
    asks.profiles.push(pb::Profile { labels, ..profile() });
    shim.exchange(asks).await;
    assert_refused(move_to_front(&shim.core, "east", "c").await, Code::NotFound, "/c is waiting");
    assert_eq!(move_to_front(&shim.core, "east", "b").await.unwrap(), 2);
    assert_eq!(shim.tell([node("n2", 2)]).await.placed(), ["a@n2", "b@n2"]);
}
