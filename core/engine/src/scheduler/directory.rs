//! Finds pods by key and by application.

use std::hash::BuildHasher;

use fixedbitset::FixedBitSet;
use hashbrown::HashTable;

use crate::cow::{CowVec, IdPool};
use crate::ids::{AppId, PodId};
use crate::model::Name;

#[derive(Default)]
pub(super) struct Directory {
    /// Each pod with its key's hash. So small a table stays in the cache, and grows without the keys.
    by_key: HashTable<(u32, PodId)>,
    keys: CowVec<Name>,
    hasher: foldhash::fast::RandomState,
    ids: IdPool,
    sequence: u64,
    by_app: Vec<Vec<PodId>>,
    /// Of each pod in its application's list.
    positions: Vec<u32>,
}

/// The table reads both ends of a hash.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Directory {
    fn hash(&self, key: &str) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    pub(super) fn len(&self) -> usize {
        self.by_key.len()
    }

    pub(super) fn find(&self, key: &str) -> Option<PodId> {
        let hash = self.hash(key);
        let is_it = |(other, id): &(u32, PodId)| *other == hash && self.keys[id.index()] == key;
        self.by_key.find(widen(hash), is_it).map(|(_, id)| *id)
    }

    /// An id and an arrival number, for a key that is not in use. A pod with an empty key cannot be found by it.
    pub(super) fn add(&mut self, key: &Name) -> (PodId, u64) {
        let id = PodId(self.ids.take());
        if !key.is_empty() {
            let hash = self.hash(key);
            self.by_key.insert_unique(widen(hash), (hash, id), |(hash, _)| widen(*hash));
            *self.keys.entry(id.index()) = key.clone();
        }
        self.sequence += 1;
        (id, self.sequence)
    }

    pub(super) fn remove(&mut self, id: PodId, key: &str) {
        if let Ok(entry) = self.by_key.find_entry(widen(self.hash(key)), |(_, it)| *it == id) {
            entry.remove();
            self.keys[id.index()] = Name::default();
        }
        self.ids.give_back(id.0);
    }

    pub(super) fn pods_of(&self, app: AppId) -> &[PodId] {
        self.by_app.get(app.index()).map_or(&[], Vec::as_slice)
    }

    pub(super) fn list(&mut self, app: AppId, id: PodId) {
        self.by_app.resize_with(self.by_app.len().max(app.index() + 1), Vec::new);
        self.positions.resize(self.positions.len().max(id.index() + 1), 0);
        let pods = &mut self.by_app[app.index()];
        self.positions[id.index()] = pods.len() as u32;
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
