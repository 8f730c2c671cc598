//! The clusters whose shims are connected to this core, and the claims on their room.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use berth_engine::model::{Name, Time};
use berth_federation::{PendingClaims, Placement, Share};
use berth_proto::berth::v1 as pb;

use super::contact::{self, Contacts, Sighting};
use super::wire;
use crate::registry::Registry;
use crate::{clock, lock};

/// How late a silence or a taint may be noticed when nobody asks.
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
/// How long idle claims may pin an old snapshot.
const SWEEP_INTERVAL: Duration = Duration::from_secs(15);
/// Counting fewer clusters than this takes little longer than starting a thread.
const CLUSTERS_PER_THREAD: usize = 8;
/// Leaves a large machine's other cores to the engines.
const MAX_THREADS: usize = 4;

pub(super) struct LocalFleet {
    registry: Arc<Registry>,
    /// Held only briefly, so the runtime's threads may take it.
    contacts: Mutex<Contacts>,
    /// Held while room is counted. Claims outlive their cluster's sessions.
    claims: Mutex<HashMap<Name, PendingClaims>>,
    claim_lifetime: Duration,
}

/// The fleet at one moment, with the sole right to claim its room.
pub(super) struct Survey<'a> {
    registry: &'a Registry,
    claims: MutexGuard<'a, HashMap<Name, PendingClaims>>,
    list: pb::ClusterList,
    sightings: Vec<Sighting>,
    claim_lifetime: Duration,
    now: Time,
}

impl LocalFleet {
    pub(super) fn new(registry: Arc<Registry>, claim_lifetime: Duration) -> Self {
        let contacts = Mutex::new(Contacts::new(clock::now()));
        Self { registry, contacts, claims: Mutex::default(), claim_lifetime }
    }

    pub(super) fn clusters(&self) -> pb::ClusterList {
        lock(&self.contacts).observe(&self.registry, clock::now()).0
    }

    /// Blocks while another thread counts.
    pub(super) fn survey(&self) -> Survey<'_> {
        let claims = lock(&self.claims);
        let now = clock::now();
        let (list, sightings) = lock(&self.contacts).observe(&self.registry, now);
        let (registry, claim_lifetime) = (&*self.registry, self.claim_lifetime);
        Survey { registry, claims, list, sightings, claim_lifetime, now }
    }

    pub(super) async fn keep_watch(self: Arc<Self>) {
        let mut swept = clock::now();
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            let now = clock::now();
            lock(&self.contacts).observe(&self.registry, now);
            if now.since(swept) >= SWEEP_INTERVAL {
                swept = now;
                let fleet = self.clone();
                let sweep = move || lock(&fleet.claims).retain(|_, pending| pending.sweep(now));
                tokio::task::spawn_blocking(sweep);
            }
        }
    }
}

impl Survey<'_> {
    /// Every cluster, with the room of those that are ready and selected, and the forgotten ones
    /// that the placement still has.
    pub(super) fn count_room(&mut self, placement: &Placement) -> pb::ClusterList {
        let mut list = std::mem::take(&mut self.list);
        let (before, now) = (by_cluster(&placement.previous), self.now);
        let mut selected = HashMap::new();
        for (message, sighting) in list.clusters.iter_mut().zip(&self.sightings) {
            let Sighting { cluster, snapshot: Some(snapshot) } = sighting else { continue };
            if placement.workload.is_some() && placement.selector.matches(&cluster.labels) {
                let pending = self.claims.entry(cluster.id.clone());
                pending.or_insert_with(|| PendingClaims::new(self.claim_lifetime));
                selected.insert(&cluster.id, (snapshot, &mut message.room));
            }
        }
        let claims = self.claims.iter_mut();
        let counts = claims.filter_map(|(id, pending)| Some((selected.remove(id)?, id, pending)));
        share_out(counts.collect(), |((snapshot, room), id, pending)| {
            *room = Some(wire::room_message(pending.room(snapshot, placement, before(id), now)));
        });
        for Share { cluster: id, .. } in &placement.previous {
            if let Err(at) = list.clusters.binary_search_by(|it| it.name.as_str().cmp(id))
                && let Some(forgotten) = contact::recall(self.registry, id, now)
            {
                list.clusters.insert(at, forgotten);
            }
        }
        list
    }

    /// Replaces the placement's claims on the ready clusters.
    pub(super) fn claim(&mut self, placement: &Placement, shares: &[Share]) {
        let (before, after) = (by_cluster(&placement.previous), by_cluster(shares));
        for Sighting { cluster, snapshot } in &self.sightings {
            let Some(snapshot) = snapshot else { continue };
            let id = &cluster.id;
            let pending = self.claims.entry(id.clone());
            let pending = pending.or_insert_with(|| PendingClaims::new(self.claim_lifetime));
            pending.claim(snapshot, placement, before(id), after(id), self.now);
        }
    }

    pub(super) fn release(&mut self, namespace: &str, name: &str) {
        self.claims.values_mut().for_each(|pending| pending.release(namespace, name));
    }
}

/// Does `work` for every cluster, on this thread and on as many more as pay.
fn share_out<T: Send>(clusters: Vec<T>, work: impl Fn(T) + Sync) {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    let threads = (clusters.len() / CLUSTERS_PER_THREAD).min(*CORES).min(MAX_THREADS);
    let queue = Mutex::new(clusters.into_iter());
    let drain = || std::iter::from_fn(|| lock(&queue).next()).for_each(&work);
    thread::scope(|scope| {
        for _ in 1..threads {
            // A thread that cannot start leaves its part to the others.
            let _ = thread::Builder::new().name("berth-room".into()).spawn_scoped(scope, drain);
        }
        drain();
    });
}

fn by_cluster(shares: &[Share]) -> impl Fn(&Name) -> u32 {
    let replicas: HashMap<&Name, u32> =
        shares.iter().map(|share| (&share.cluster, share.replicas)).collect();
    move |cluster| replicas.get(cluster).copied().unwrap_or(0)
}
