//! Keeps the Placements of a hub cluster decided.
//!
//! The API server holds all the state: each decision starts from the stored status, and is stored
//! only if that has not changed since. So a hub may be killed at any moment.

mod api;
mod ask;
mod decisions;
mod metrics;
mod pages;
mod status;
mod work_queue;
mod write;

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_proto::berth::v1 as pb;
use berth_proto::client::CoreAddress;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kube::Client;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use self::api::Api;
use self::ask::Core;
pub use self::decisions::Dialect;
pub use self::metrics::HubMetrics;
use self::work_queue::{Job, Key, WorkQueue, key_of};
use self::write::Writer;
use crate::events::Reporter;
use crate::live::client::Failure;
use crate::live::lease::{Election, LeaseOptions};
use crate::placement::KIND;

/// The rest between two rounds over every placement, which bounds how late a change of room or
/// of health is noticed. A new or edited placement does not wait for it.
const ROUND_PAUSE: Duration = Duration::from_secs(1);
/// Placements in one call, and so the most that an edited one waits behind.
const BATCH: usize = 16;
const MAX_WRITES: usize = 64;
const WATCH: &str = "watch Placements";
const STORE: &str = "store decisions";

pub struct Hub {
    pub client: Client,
    pub core: CoreAddress,
    /// Names this process in events.
    pub instance: String,
    /// Where the Lease is.
    pub namespace: String,
    /// With a Lease's duration, it writes only while it holds the Lease.
    pub lease: Option<Duration>,
    /// The PlacementDecision APIs to copy each list into.
    pub publish: Vec<Dialect>,
    pub metrics: HubMetrics,
}

type Decided = Vec<(Job, pb::PlacementDecision)>;

struct Controller {
    queue: WorkQueue,
    /// While listing: the placements that the list has not shown yet.
    unlisted: Option<BTreeSet<Key>>,
    core: Core,
    writer: Arc<Writer>,
    metrics: HubMetrics,
    /// At most one, so that placements claim room in a steady order.
    deciding: FuturesUnordered<BoxFuture<'static, Decided>>,
    writing: FuturesUnordered<BoxFuture<'static, (Job, Result<(), Failure>)>>,
    next_round: Instant,
}

impl Hub {
    /// Runs until `stop`, outliving the core and the API server.
    pub fn run(self, stop: BoxFuture<'static, ()>) -> BoxFuture<'static, ()> {
        Box::pin(self.serve(stop))
    }

    async fn serve(self, mut stop: BoxFuture<'static, ()>) {
        let lease = self.lease.map(|duration| LeaseOptions {
            namespace: self.namespace,
            // A shim's Lease starts with `berth-`, so no cluster's id can clash with this.
            name: "hub.berth.dev".to_owned(),
            identity: format!("{}_{:08x}", self.instance, fastrand::u32(..)),
            duration,
        });
        let (client, health) = (self.client.clone(), self.metrics.health.clone());
        let election = match lease {
            Some(lease) => tokio::select! {
                election = Election::start(client, lease, &[], health) => Some(election),
                () = &mut stop => return,
            },
            None => None,
        };
        let api = Api { client: self.client.clone(), role: election.as_ref().map(Election::role) };
        let reporter = Mutex::new(Reporter::new("berth.dev/hub", &self.instance));
        let controller = Controller {
            queue: WorkQueue::default(),
            unlisted: None,
            core: Core::new(self.core),
            writer: Arc::new(Writer { api, dialects: self.publish, reporter }),
            metrics: self.metrics,
            deciding: FuturesUnordered::new(),
            writing: FuturesUnordered::new(),
            next_round: Instant::now(),
        };
        tokio::select! {
            () = controller.run(self.client) => {}
            () = stop => {}
        }
        // A write still on its way is conditional, so it cannot undo a successor's.
        if let Some(election) = election {
            election.resign().await;
        }
    }
}

impl Controller {
    async fn run(mut self, client: Client) {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("berth.dev", "v1alpha1", KIND));
        let placements = kube::Api::<DynamicObject>::all_with(client, &resource);
        let mut changes = pin!(watcher(placements, watcher::Config::default()).backoff(Retry));
        loop {
            self.dispatch();
            tokio::select! {
                Some(change) = changes.next() => self.observe(change),
                Some(decided) = self.deciding.next() => self.write(decided),
                Some((job, outcome)) = self.writing.next() => self.finish(job, outcome),
                () = sleep_until(self.next_round) => {
                    self.next_round = Instant::now() + ROUND_PAUSE;
                    self.queue.start_round();
                }
            }
        }
    }

    fn dispatch(&mut self) {
        let leads = self.writer.api.leads();
        self.metrics.leader.set(leads.into());
        if !leads || !self.deciding.is_empty() || self.writing.len() >= MAX_WRITES {
            return;
        }
        let now = Instant::now();
        if self.queue.is_in_round() {
            self.next_round = now + ROUND_PAUSE;
        }
        let jobs = self.queue.take(BATCH, now);
        if !jobs.is_empty() {
            self.deciding.push(self.core.clone().decide(jobs).boxed());
        }
    }

    fn observe(&mut self, change: watcher::Result<watcher::Event<DynamicObject>>) {
        let plain = |mut object: DynamicObject| {
            object.metadata.managed_fields = None;
            Arc::new(json!(object))
        };
        if change.as_ref().is_ok_and(|change| !matches!(change, watcher::Event::Init)) {
            self.metrics.health.succeeded(WATCH);
        }
        match change {
            Ok(watcher::Event::Init) => self.unlisted = Some(self.queue.keys()),
            Ok(watcher::Event::InitApply(object)) => {
                let object = plain(object);
                self.unlisted.get_or_insert_default().remove(&key_of(&object));
                self.queue.relist(object, Instant::now());
            }
            Ok(watcher::Event::InitDone) => {
                self.unlisted.take().into_iter().flatten().for_each(|key| self.forget(key));
                self.metrics.health.awaits(None);
                tracing::info!("watching Placements");
            }
            Ok(watcher::Event::Apply(object)) => self.queue.observe(plain(object), Instant::now()),
            Ok(watcher::Event::Delete(object)) => self.forget(key_of(&plain(object))),
            Err(error) => {
                let hint = "`berth crds` prints the definition that the cluster needs";
                // A watch that resumes says nothing until a Placement changes.
                let failure = Failure::no_reply(format!("{error}; {hint}"));
                self.metrics.health.failed_for_now(WATCH, &failure, Instant::now());
            }
        }
    }

    fn forget(&mut self, key: Key) {
        self.queue.remove(&key);
        if self.writer.api.leads() {
            tokio::spawn(self.core.clone().release(key));
        }
    }

    fn write(&mut self, decided: Decided) {
        for (mut job, decision) in decided {
            self.metrics.decisions.inc();
            let writer = self.writer.clone();
            self.writing.push(Box::pin(async move {
                let outcome = writer.write(&mut job.object, &decision, job.thorough).await;
                (job, outcome)
            }));
        }
    }

    fn finish(&mut self, job: Job, outcome: Result<(), Failure>) {
        let key = key_of(&job.object);
        let Some(failures) = self.queue.finish(job, outcome.is_ok(), Instant::now()) else {
            // Its decision may have claimed room after its deletion released that.
            return self.forget(key);
        };
        match &outcome {
            Err(failure) if failure.is_of_access() => {
                self.metrics.health.failed_for_now(STORE, failure, Instant::now());
            }
            _ => self.metrics.health.succeeded(STORE),
        }
        if let Some(failure) = outcome.err().filter(|failure| failure.code != 409) {
            self.metrics.write_failures.inc();
            if failures.is_power_of_two() {
                let (namespace, name) = key;
                tracing::warn!(namespace, name, error = failure.message, "cannot store a decision");
            }
        }
    }
}

/// kube's own backoff grows to 30 s, which a hub would then lag behind its API server's return.
struct Retry;

impl Iterator for Retry {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(Duration::from_millis(fastrand::u64(1_000..3_000)))
    }
}

impl kube::runtime::utils::Backoff for Retry {
    fn reset(&mut self) {}
}
