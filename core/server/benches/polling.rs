//! What readers cost the allocator: its thread's CPU time per allocation, with and without
//! clients that poll REST and explain without pause. Linux only.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use berth_proto::berth::v1 as pb;
use berth_proto::berth::v1::reply::Reply;
use berth_proto::berth::v1::update::Update;
use berth_proto::si::v1 as si;
use berth_server::{Core, Options};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const NODES: u32 = 5_000;
const STANDING_PODS: u32 = 140_000;
const STUCK_PODS: u32 = 1_000;
const APPLICATIONS: u32 = 1_000;
/// Pods that are asked for, bound and released together.
const WAVE: u32 = 10_000;
const BATCH: usize = 1_000;
const PHASE: Duration = Duration::from_secs(3);
const PAIRS: usize = 7;

/// What an open dashboard asks for, and what scripts and Prometheus do.
const CLIENTS: [&[&str]; 2] = [
    &[
        "/api/v1/overview",
        "/api/v1/causes",
        "/api/v1/explanation?namespace=team&name=stuck-1",
        "/api/v1/nodes?limit=10000",
        "/api/v1/pods?q=standing-77",
        "/api/v1/events",
    ],
    &[
        "/ws/v1/partition/default/queues",
        "/ws/v1/partitions",
        "/ws/v1/partition/default/application/app-1",
        "/metrics",
    ],
];

struct Cluster {
    batches: mpsc::UnboundedSender<pb::Batch>,
    replies: Streaming<pb::Replies>,
    waves: u32,
}

fn size(cores: i64) -> Option<si::Resource> {
    Some([("vcore", cores * 1_000), ("memory", cores << 30), ("pods", cores)].into_iter().collect())
}

fn application_of(number: u32) -> String {
    format!("app-{}", number / 100 % APPLICATIONS)
}

/// The profile is 1 for a pod that fits, and 2 for one that never will.
fn ask(prefix: &str, number: u32, profile: u32) -> Update {
    let name = format!("{prefix}-{number}");
    let (allocation_key, application_id) = (name.clone(), application_of(number));
    let allocation = Some(si::Allocation { allocation_key, application_id, ..Default::default() });
    Update::Ask(pb::Ask { allocation, profile, name, ..Default::default() })
}

impl Cluster {
    async fn open(core: &Core) -> Self {
        let (batches, outgoing) = mpsc::unbounded_channel();
        let hello = pb::Hello {
            cluster_id: "bench".into(),
            cluster_uid: "uid".into(),
            ..Default::default()
        };
        batches.send(pb::Batch { hello: Some(hello), ..Default::default() }).unwrap();
        let connection = core.address().connect().await.unwrap();
        let replies = connection.sessions().open(UnboundedReceiverStream::new(outgoing)).await;
        let mut cluster = Self { batches, replies: replies.unwrap().into_inner(), waves: 0 };
        cluster.send((0..NODES).map(|number| {
            let name = format!("node-{number}");
            Update::Node(pb::Node { name, allocatable: size(64), ..Default::default() })
        }));
        cluster.send((0..APPLICATIONS).map(|number| {
            Update::AddApplication(si::AddApplicationRequest {
                application_id: format!("app-{number}"),
                tags: [("namespace".into(), format!("team-{}", number % 50))].into(),
                ..Default::default()
            })
        }));
        cluster.send([Update::StateComplete(pb::StateComplete {})]);
        cluster.send((0..STUCK_PODS).map(|number| ask("stuck", number, 2)));
        cluster.place("standing", STANDING_PODS).await;
        cluster
    }

    fn send(&self, updates: impl IntoIterator<Item = Update>) {
        let profile = |cores| pb::Profile {
            resources: size(cores),
            namespace: "team".into(),
            ..Default::default()
        };
        let mut updates = updates.into_iter().map(|it| pb::Update { update: Some(it) }).peekable();
        while updates.peek().is_some() {
            let (profiles, updates) =
                (vec![profile(1), profile(65)], updates.by_ref().take(BATCH).collect());
            self.batches.send(pb::Batch { profiles, updates, ..Default::default() }).unwrap();
        }
    }

    async fn place(&mut self, prefix: &str, count: u32) {
        self.send((0..count).map(|number| ask(prefix, number, 1)));
        let mut placed = 0;
        while placed < count {
            let replies = self.replies.message().await.unwrap().expect("the session stays open");
            self.send(replies.replies.into_iter().filter_map(|reply| {
                let Some(Reply::Decision(pb::Decision { id, key, .. })) = reply.reply else {
                    return None;
                };
                placed += 1;
                let outcome = pb::bind_result::Outcome::Bound.into();
                Some(Update::BindResult(pb::BindResult {
                    decision: id,
                    key,
                    outcome,
                    ..Default::default()
                }))
            }));
        }
    }

    /// Nanoseconds of the engine's CPU for each pod's ask, allocation, bind and release.
    async fn churn(&mut self) -> f64 {
        let (started, cpu, waves) = (Instant::now(), engine_nanoseconds(), self.waves);
        while started.elapsed() < PHASE {
            self.waves += 1;
            let prefix = format!("wave-{}", self.waves);
            self.place(&prefix, WAVE).await;
            self.send((0..WAVE).map(|number| {
                Update::Release(si::AllocationRelease {
                    allocation_key: format!("{prefix}-{number}"),
                    application_id: application_of(number),
                    ..Default::default()
                })
            }));
        }
        (engine_nanoseconds() - cpu) as f64 / f64::from((self.waves - waves) * WAVE)
    }
}

fn engine_nanoseconds() -> u64 {
    let threads = std::fs::read_dir("/proc/self/task").expect("this needs Linux's /proc");
    let read = |thread: &std::fs::DirEntry, file| std::fs::read_to_string(thread.path().join(file));
    let mut engines =
        threads.flatten().filter(|it| read(it, "comm").is_ok_and(|name| name == "berth-engine\n"));
    let times = read(&engines.next().expect("the engine runs"), "schedstat").unwrap();
    times.split(' ').next().unwrap().parse().unwrap()
}

/// They poll until the set is dropped.
async fn pollers(core: &Core, answered: &Arc<AtomicU64>) -> JoinSet<()> {
    let mut pollers = JoinSet::new();
    for paths in CLIENTS {
        let (address, answered) = (core.http_addr().unwrap(), answered.clone());
        pollers.spawn(async move {
            let client = Client::builder(TokioExecutor::new()).build_http::<String>();
            for path in paths.iter().cycle() {
                let response =
                    client.get(format!("http://{address}{path}").parse().unwrap()).await.unwrap();
                assert_eq!(response.status(), 200, "{path}");
                response.into_body().collect().await.unwrap();
                answered.fetch_add(1, Ordering::Relaxed);
            }
        });
    }
    let (mut inspector, answered) =
        (core.address().connect().await.unwrap().inspector(), answered.clone());
    pollers.spawn(async move {
        let request = pb::ExplainRequest {
            namespace: "team".into(),
            name: "stuck-2".into(),
            ..Default::default()
        };
        loop {
            let mut explanations = inspector.explain(request.clone()).await.unwrap().into_inner();
            assert!(explanations.message().await.unwrap().is_some());
            answered.fetch_add(1, Ordering::Relaxed);
        }
    });
    pollers
}

#[tokio::main]
async fn main() {
    let http = Some((Ipv4Addr::LOCALHOST, 0).into());
    let core = Core::start(Options { http, ..Options::default() }).await.unwrap();
    let mut cluster = Cluster::open(&core).await;
    println!("{NODES} nodes, {STANDING_PODS} pods running, {STUCK_PODS} waiting");
    if std::env::args().any(|argument| argument == "--serve") {
        println!("The dashboard is at http://{}/", core.http_addr().unwrap());
        return std::future::pending().await;
    }
    cluster.churn().await;
    println!(
        "{:>16} {:>16} {:>8} {:>10}",
        "quiet ns/alloc", "polled ns/alloc", "rise", "answers/s"
    );
    let mut rises = Vec::new();
    for _ in 0..PAIRS {
        let quiet = cluster.churn().await;
        let (answered, started) = (Arc::default(), Instant::now());
        let mut pollers = pollers(&core, &answered).await;
        let polled = cluster.churn().await;
        assert!(pollers.try_join_next().is_none(), "a client failed");
        pollers.shutdown().await;
        let rate = answered.load(Ordering::Relaxed) as f64 / started.elapsed().as_secs_f64();
        let rise = 100.0 * (polled / quiet - 1.0);
        println!("{quiet:>16.0} {polled:>16.0} {rise:>7.1}% {rate:>10.0}");
        rises.push(rise);
    }
    rises.sort_by(f64::total_cmp);
    let median = rises[rises.len() / 2];
    println!("median rise in the allocator's CPU time per allocation: {median:.1}%");
}
