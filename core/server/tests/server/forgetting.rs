//! Clusters that are gone for good.

use std::time::Duration;

use berth_proto::berth::v1 as pb;
use berth_proto::berth::v1::placement_decision::State;
use berth_proto::client::Connection;
use berth_server::Limits;
use tonic::Code;

use crate::support::manager::{allocation_stream, register};
use crate::support::shim::{Shim, hello};
use crate::support::{
    assert_refused, assert_status, clusters, connect, core, core_with, eventually, failure, forget,
};

async fn forget_once_gone(core: &Connection, id: &str) {
    eventually("the session to end", async || forget(core, id).await.ok()).await;
}

fn on(cluster: &str, failover_seconds: Option<u64>) -> pb::Placement {
    pb::Placement {
        name: "web".into(),
        failover_seconds,
        previous: vec![pb::ClusterShare { cluster_name: cluster.into(), ..Default::default() }],
        ..Default::default()
    }
}

async fn decide(core: &Connection, placement: pb::Placement) -> pb::PlacementDecision {
    let request = pb::DecideRequest { placements: vec![placement], dry_run: true };
    core.federation().decide(request).await.unwrap().into_inner().decisions.remove(0)
}

#[tokio::test]
async fn only_a_disconnected_session_can_be_forgotten_and_its_id_is_then_free() {
    let core = core().await;
    let (client, east) = (connect(&core).await, Shim::ready(&core, hello("east"), 1).await);
    assert_refused(forget(&client, "east").await, Code::FailedPrecondition, "is connected");
    assert_refused(forget(&client, "west").await, Code::NotFound, "no cluster west");
    drop(east);
    forget_once_gone(&client, "east").await;
    assert_eq!(clusters(&client).await.clusters, []);
    Shim::open(&core, pb::Hello { cluster_uid: "rebuilt".into(), ..hello("east") }).await.unwrap();
}

#[tokio::test]
async fn forgetting_ends_an_si_registration() {
    let core = core().await;
    let client = connect(&core).await;
    register(&client, "rm", "").await.unwrap();
    forget(&client, "rm").await.unwrap();
    assert_eq!(clusters(&client).await.clusters, []);
    let mut stream = allocation_stream(&client).await;
    stream
        .send(berth_proto::si::v1::AllocationRequest { rm_id: "rm".into(), ..Default::default() });
    assert_status(&failure(&mut stream.responses).await, Code::FailedPrecondition, "");
}

#[tokio::test]
async fn a_forgotten_cluster_leaves_placements_as_if_it_were_remembered() {
    let core = core().await;
    let client = connect(&core).await;
    let silence = async || clusters(&client).await.unlisted_silent_millis;
    eventually("the core to age", async || (silence().await > 1_000).then_some(())).await;
    // It comes and goes between two of the core's looks at its clusters.
    let last_contact = {
        let _east = Shim::ready(&core, hello("east"), 1).await;
        std::time::Instant::now()
    };
    forget_once_gone(&client, "east").await;
    let is_dropped = decide(&client, on("east", Some(1))).await.clusters.is_empty();
    assert!(!is_dropped || last_contact.elapsed() >= Duration::from_secs(1));
    assert_eq!(decide(&client, on("west", Some(1))).await.clusters, [], "no other is held up");

    let kept = decide(&client, on("east", None)).await;
    assert_eq!((kept.state(), kept.clusters.len()), (State::Stale, 1));
    assert_eq!(decide(&client, on("east", Some(0))).await.clusters, []);
    let operator = pb::requirement::Operator::Exists.into();
    let requirements = vec![pb::Requirement { key: "new".into(), operator, values: Vec::new() }];
    let cluster_selector = Some(pb::Selector { requirements });
    let edited = pb::Placement { cluster_selector, ..on("east", None) };
    assert_eq!(decide(&client, edited).await.clusters, []);
}

#[tokio::test]
async fn silent_clusters_are_forgotten_in_time_but_not_while_they_hold_their_fence() {
    let mut fenced = core().await;
    let mut brief = core_with(Limits { fence: Duration::ZERO, ..Limits::default() }).await;
    let mut sessions = Vec::new();
    for core in [&mut fenced, &mut brief] {
        drop(Shim::ready(core, hello("gone"), 1).await);
        sessions.push(Shim::ready(core, hello("here"), 1).await);
        core.forget_clusters_after(Duration::ZERO);
    }
    let names = async |shim: &Shim| {
        Vec::from_iter(clusters(&shim.core).await.clusters.into_iter().map(|it| it.name))
    };
    eventually("one to go", async || (names(&sessions[1]).await == ["here"]).then_some(())).await;
    assert_eq!(names(&sessions[0]).await, ["gone", "here"]);
}
