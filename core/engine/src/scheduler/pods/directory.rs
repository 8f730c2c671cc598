//! Finds pods by key and by application.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use crate::ids::{AppId, IdPool, PodId, slot};
use crate::key_table::KeyTable;
use crate::model::Name;
use crate::model::Uid;
use crate::prefetch::{prefetch, prefetch_at};
use crate::scheduler::state::State;
use crate::workloads::{Owner, Workloads};

#[derive(Default)]
pub(super) struct Directory {
    by_key: KeyTable,
    hasher: foldhash::fast::RandomState,
    ids: IdPool,
    sequence: u64,
    by_app: Vec<Vec<PodId>>,
    /// Of each pod in its application's list.
    positions: Vec<u32>,
    /// The pods of applications that no queue admits.
    unadmitted: BTreeSet<(Name, PodId)>,
}

impl Directory {
    fn hash(&self, key: &Uid) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn find(&self, workloads: &Workloads, key: &Uid) -> Option<PodId> {
        self.hashing_to(self.hash(key)).find(|id| workloads.pod(*id).key == *key)
    }

    pub fn hashing_to(&self, hash: u32) -> impl Iterator<Item = PodId> {
        self.by_key.get(hash).map(PodId)
    }

    /// Fetches where a lookup of the key starts, and returns its hash.
    #[inline]
    pub fn prefetch_key(&self, key: &Uid) -> u32 {
        let hash = self.hash(key);
        self.by_key.prefetch(hash);
        hash
    }

    #[inline]
    pub fn prefetch_position(&self, id: PodId) {
        prefetch_at(&self.positions, id.index());
    }

    /// Fetches what taking the pod off its application's list will move.
    #[inline]
    pub fn prefetch_listing(&self, app: AppId, id: PodId) {
        let pods = self.pods_of(app);
        prefetch_at(pods, self.positions[id.index()] as usize);
        pods.last().into_iter().for_each(prefetch);
    }

    /// The ids of departed pods that the next `count` arrivals will get.
    pub fn reused_next(&self, count: usize) -> impl Iterator<Item = PodId> {
        self.ids.reused_next().take(count).map(PodId)
    }

    /// Hands out an id and an arrival number for a key that is not in use. An empty key is not indexed.
    pub fn add(&mut self, key: &Uid) -> (PodId, u64) {
        let (id, hash) = (PodId(self.ids.take()), self.hash(key));
        if !key.is_empty() {
            self.by_key.insert(hash, id.0);
        }
        self.sequence += 1;
        (id, self.sequence)
    }

    pub fn remove(&mut self, id: PodId, key: &Uid) {
        self.by_key.remove(self.hash(key), id.0);
        self.ids.give_back(id.0);
    }

    pub fn pods_of(&self, app: AppId) -> &[PodId] {
        self.by_app.get(app.index()).map_or(&[], Vec::as_slice)
    }

    pub fn unadmitted(&self, id: &Name) -> impl Iterator<Item = PodId> {
        self.unadmitted.range((id.clone(), PodId(0))..=(id.clone(), PodId(u32::MAX))).map(|it| it.1)
    }

    /// Lists the pod under its application.
    pub fn join_owner(&mut self, state: &mut State, id: PodId) {
        match &state.workloads.pod(id).owner {
            Owner::Foreign => {}
            Owner::App(app) => {
                let pods = slot(&mut self.by_app, app.index());
                *slot(&mut self.positions, id.index()) = pods.len() as u32;
                pods.push(id);
                state.queues.pod_added(*app, state.workloads.now);
            }
            Owner::Unadmitted(it) => _ = self.unadmitted.insert((it.application.clone(), id)),
        }
    }

    pub fn leave_owner(&mut self, state: &mut State, id: PodId) {
        match &state.workloads.pod(id).owner {
            Owner::Foreign => {}
            Owner::App(app) => {
                let (pods, position) = (&mut self.by_app[app.index()], self.positions[id.index()]);
                pods.swap_remove(position as usize);
                match pods.get(position as usize) {
                    Some(moved) => self.positions[moved.index()] = position,
                    None if pods.is_empty() => *pods = Vec::new(),
                    None => {}
                }
                state.queues.pod_removed(*app, state.workloads.now);
            }
            Owner::Unadmitted(it) => _ = self.unadmitted.remove(&(it.application.clone(), id)),
        }
    }
}
