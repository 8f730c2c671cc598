//! The federation service, on two cores that are each other's only way to a cluster.

use berth_harness::{PATIENCE, Signal};
use berth_proto::berth::v1::member_cluster::Health;
use berth_proto::berth::v1::placement_decision::State;
use berth_proto::berth::v1::{self as pb};
use berth_proto::client::CoreAddress;
use berth_shim::placement::{request, summary};
use serde_json::json;
use tonic::Streaming;

use super::{Core, placement};

/// Each replica takes a whole node: east has three, and west two.
fn gpus(name: &str, replicas: u32) -> pb::Placement {
    let container = json!({"name": "c", "resources": {"limits": {"nvidia.com/gpu": 8}}});
    let workload = json!({"replicas": replicas, "template": {"spec": {"containers": [container]}}});
    request(&placement("default", name, json!({"workload": workload}))).unwrap()
}

fn outline(decision: &pb::PlacementDecision) -> (State, String) {
    (decision.state(), summary(&decision.clusters, usize::MAX))
}

async fn next<T>(stream: &mut Streaming<T>) -> T {
    tokio::time::timeout(PATIENCE, stream.message()).await.unwrap().unwrap().unwrap()
}

#[tokio::test]
async fn a_peers_room_is_counted_claimed_and_released_and_its_silence_is_stale() {
    let mut peer = Core::start(&[]);
    let core = Core::start(&["--peer", &peer.url]);
    let _shims = [core.member("east"), peer.member("west")];
    core.shows("east:Ready west:Ready").await;
    let connect = async |url: &str| CoreAddress::new(url).connect().await.unwrap().federation();
    let (mut here, mut there) = (connect(&core.url).await, connect(&peer.url).await);
    let batch = |placements| pb::DecideRequest { placements, dry_run: false };

    let nameless = pb::Placement::default();
    let answer = here.decide(batch(vec![nameless, gpus("first", 5)])).await.unwrap().into_inner();
    let outlines: Vec<_> = answer.decisions.iter().map(outline).collect();
    assert_eq!(
        outlines,
        [(State::Invalid, "<none>".into()), (State::Satisfied, "east=3,west=2".into())]
    );
    let rival = there.decide(batch(vec![gpus("rival", 1)])).await.unwrap().into_inner();
    assert_eq!(rival.decisions[0].state(), State::Empty);
    let latest = here.list_decisions(pb::ListDecisionsRequest {}).await.unwrap().into_inner();
    assert_eq!(latest, answer);

    let mut second =
        here.watch_decisions(batch(vec![gpus("second", 5)])).await.unwrap().into_inner();
    assert_eq!(next(&mut second).await.decisions[0].state(), State::Empty);
    let (namespace, name) = ("default".into(), "first".into());
    here.release(pb::ReleaseRequest { namespace, name, local_only: false }).await.unwrap();
    let whole = "east=3,west=2".to_owned();
    while outline(&next(&mut second).await.decisions[0]) != (State::Satisfied, whole.clone()) {}

    // A peer that hangs is worse than one that is dead: only the deadline ends a call to it.
    let request = pb::ListClustersRequest::default();
    let mut clusters = here.watch_clusters(request).await.unwrap().into_inner();
    assert_eq!(next(&mut clusters).await.clusters[1].peer, peer.url);
    peer.process.signal(Signal::STOP);
    assert_eq!(outline(&next(&mut second).await.decisions[0]), (State::Stale, whole.clone()));
    assert_eq!(next(&mut clusters).await.clusters[1].health(), Health::Unreachable);
    peer.process.signal(Signal::CONT);
    assert_eq!(outline(&next(&mut second).await.decisions[0]), (State::Satisfied, whole));
}
