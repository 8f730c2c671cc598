//! Arbitrary sequences of messages, to a real core.

mod generator;
mod session;
mod si;
mod vocabulary;

use berth_fuzz::{Strategy, damage, yaml};
use berth_proto::berth::v1 as pb;
use berth_proto::client::Connection;
use fastrand::Rng;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tonic::{Response, Status, Streaming};

use crate::queue_files::QUEUES;

/// The seed of the opening, and one for each step, so that a failure shrinks to the steps it needs.
fn scripts(most_steps: usize) -> impl Strategy<Value = (u64, Vec<u64>)> {
    let seed = || proptest::num::u64::ANY.no_shrink();
    (seed(), proptest::collection::vec(seed(), ..most_steps))
}

fn sample<S: Strategy>(rng: &mut Rng, strategy: S) -> S::Value {
    let config = Config { rng_seed: RngSeed::Fixed(rng.u64(..)), ..Config::default() };
    strategy.new_tree(&mut TestRunner::new(config)).unwrap().current()
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn percent(rng: &mut Rng, chance: u32) -> bool {
    rng.u32(..100) < chance
}

/// The default, the corpus's, or a change of that, which may be invalid.
fn queue_file(rng: &mut Rng) -> String {
    match rng.u32(..4) {
        0 => String::new(),
        1 => QUEUES.replace("binpacking", "fair").replace("name: b", "name: c"),
        2 => QUEUES.to_owned(),
        _ => {
            let mut file = yaml(QUEUES);
            let queues = &mut file["partitions"][0]["queues"];
            *queues = sample(rng, damage::value(queues));
            file.to_string()
        }
    }
}

async fn collect<T>(call: Result<Response<Streaming<T>>, Status>) -> Vec<T> {
    let (mut stream, mut items) = (call.unwrap().into_inner(), Vec::new());
    while let Some(item) = stream.message().await.unwrap() {
        items.push(item);
    }
    items
}

/// Whatever state the core is in, it can be listed and explained.
pub async fn read_everything(core: &Connection, scope: &pb::Scope) {
    let (mut inspector, within) = (core.inspector(), Some(scope.clone()));
    collect(inspector.list_queues(scope.clone()).await).await;
    let node = collect(inspector.list_nodes(scope.clone()).await).await.pop().unwrap_or_default();
    let pods = pb::ExplainRequest { scope: within.clone(), node: node.name, ..Default::default() };
    collect(inspector.explain(pods).await).await;
    let apps =
        pb::ListApplicationsRequest { scope: within, include_past: true, ..Default::default() };
    collect(inspector.list_applications(apps).await).await;
    for page in collect(inspector.watch_events(pb::WatchEventsRequest::default()).await).await {
        assert!(page.events.iter().all(|event| (1..=1_024).contains(&event.note.len())));
    }
}

/// Once every pod and application is gone, nothing may be charged to a queue or a node.
async fn assert_nothing_is_left(core: &Connection) {
    let is_zero = |resource: &Option<berth_proto::si::v1::Resource>| {
        resource.iter().flat_map(|it| it.resources.values()).all(|amount| amount.value == 0)
    };
    for queue in collect(core.inspector().list_queues(pb::Scope::default()).await).await {
        assert!(is_zero(&queue.allocated) && is_zero(&queue.pending), "{queue:?}");
    }
    for node in collect(core.inspector().list_nodes(pb::Scope::default()).await).await {
        assert!(is_zero(&node.used) && node.pods == 0 && !node.held, "{node:?}");
    }
}
