//! Finds pods by key and by application.

use std::hash::BuildHasher;

use fixedbitset::FixedBitSet;

use super::key_table::KeyTable;
use crate::ids::{AppId, IdPool, PodId, slot};
use crate::ledger::Ledger;

#[derive(Default)]
pub(super) struct Directory {
    by_key: KeyTable,
    hasher: foldhash::fast::RandomState,
    ids: IdPool,
    sequence: u64,
    by_app: Vec<Vec<PodId>>,
    /// Of each pod in its application's list.
    positions: Vec<u32>,
}

impl Directory {
    pub(super) fn hash(&self, key: &str) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    pub(super) fn len(&self) -> usize {
        self.by_key.len()
    }

    pub(super) fn find(&self, ledger: &Ledger, key: &str) -> Option<PodId> {
        self.hashing_to(self.hash(key)).find(|id| ledger.pod(*id).key == key)
    }

    pub(super) fn hashing_to(&self, hash: u32) -> impl Iterator<Item = PodId> {
        self.by_key.get(hash)
    }

    pub(super) fn peek(&self, hash: u32) -> PodId {
        self.by_key.peek(hash)
    }

    /// An id and an arrival number, for a key that is not in use. A pod with an empty key cannot be found by it.
    pub(super) fn add(&mut self, key: &str) -> (PodId, u64) {
        let id = PodId(self.ids.take());
        if !key.is_empty() {
            self.by_key.insert(self.hash(key), id);
        }
        self.sequence += 1;
        (id, self.sequence)
    }

    pub(super) fn remove(&mut self, id: PodId, key: &str) {
        self.by_key.remove(self.hash(key), id);
        self.ids.give_back(id.0);
    }

    pub(super) fn position(&self, id: PodId) -> Option<u32> {
        self.positions.get(id.index()).copied()
    }

    pub(super) fn listed_at(&self, app: AppId, id: PodId) -> Option<PodId> {
        self.pods_of(app).get(self.position(id)? as usize).copied()
    }

    pub(super) fn pods_of(&self, app: AppId) -> &[PodId] {
        self.by_app.get(app.index()).map_or(&[], Vec::as_slice)
    }

    pub(super) fn list(&mut self, app: AppId, id: PodId) {
        let pods = slot(&mut self.by_app, app.index());
        *slot(&mut self.positions, id.index()) = pods.len() as u32;
        pods.push(id);
    }

    pub(super) fn unlist(&mut self, app: AppId, id: PodId) {
        let (pods, position) = (&mut self.by_app[app.index()], self.positions[id.index()]);
        pods.swap_remove(position as usize);
        match pods.get(position as usize) {
            Some(moved) => self.positions[moved.index()] = position,
            None if pods.is_empty() => *pods = Vec::new(),
            None => {}
        }
    }
}

/// A set of pods that knows at once whether it is empty.
#[derive(Default)]
pub(super) struct PodSet {
    bits: FixedBitSet,
    len: usize,
}

impl PodSet {
    pub(super) fn set(&mut self, id: PodId, member: bool) {
        if self.bits.contains(id.index()) == member {
            return;
        }
        if id.index() >= self.bits.len() {
            self.bits.grow((id.index() + 1).next_power_of_two());
        }
        self.bits.set(id.index(), member);
        self.len = if member { self.len + 1 } else { self.len - 1 };
    }

    pub(super) fn contains(&self, id: PodId) -> bool {
        self.bits.contains(id.index())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = PodId> + '_ {
        self.bits.ones().take(self.len).map(|index| PodId(index as u32))
    }

    pub(super) fn clear(&mut self) {
        if std::mem::take(&mut self.len) > 0 {
            self.bits.clear();
        }
    }
}
