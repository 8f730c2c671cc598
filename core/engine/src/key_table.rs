//! Ids by the hash of their key, which their records hold.
//!
//! The table is larger than a core's cache. With open addressing a lookup and the insertion after
//! it touch one line, whose place follows from the hash alone, so it can be read ahead of time.
//! With a general hash table and no such reading, lookups and the stalls after them took an eighth
//! of the engine benchmark's `plain`.

use std::hash::BuildHasher;
use std::sync::Arc;

const SMALLEST: usize = 64;
const VACANT: Slot = Slot { hash: 0, id: u32::MAX };

#[derive(Clone, Copy, PartialEq)]
struct Slot {
    hash: u32,
    id: u32,
}

#[derive(Clone)]
pub(crate) struct KeyTable {
    /// A power of two of them, at most three quarters in use.
    slots: Vec<Slot>,
    len: usize,
}

impl Default for KeyTable {
    fn default() -> Self {
        Self { slots: vec![VACANT; SMALLEST], len: 0 }
    }
}

impl KeyTable {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Lists the ids whose keys have this hash.
    pub(crate) fn get(&self, hash: u32) -> impl Iterator<Item = u32> {
        let run = self.probe(hash).map(|at| self.slots[at]).take_while(|slot| *slot != VACANT);
        run.filter(move |slot| slot.hash == hash).map(|slot| slot.id)
    }

    /// Fetches the slot where a lookup would start.
    #[inline]
    pub(crate) fn prefetch(&self, hash: u32) {
        crate::prefetch::prefetch_at(&self.slots, self.home(hash));
    }

    pub(crate) fn insert(&mut self, hash: u32, id: u32) {
        self.len += 1;
        if 4 * self.len > 3 * self.slots.len() {
            let larger = vec![VACANT; 2 * self.slots.len()];
            let old = std::mem::replace(&mut self.slots, larger);
            old.into_iter().filter(|slot| *slot != VACANT).for_each(|slot| self.put(slot));
        }
        self.put(Slot { hash, id });
    }

    pub(crate) fn remove(&mut self, hash: u32, id: u32) {
        let mut run = self.probe(hash).take_while(|at| self.slots[*at] != VACANT);
        let Some(mut hole) = run.find(|at| self.slots[*at].id == id) else { return };
        self.len -= 1;
        // Each later slot of the run moves up if the hole is on its way from its home.
        let mask = self.slots.len() - 1;
        let mut at = (hole + 1) & mask;
        while self.slots[at] != VACANT {
            let home = self.home(self.slots[at].hash);
            if at.wrapping_sub(home) & mask >= at.wrapping_sub(hole) & mask {
                self.slots[hole] = self.slots[at];
                hole = at;
            }
            at = (at + 1) & mask;
        }
        self.slots[hole] = VACANT;
    }

    fn put(&mut self, slot: Slot) {
        if let Some(at) = self.probe(slot.hash).find(|at| self.slots[*at] == VACANT) {
            self.slots[at] = slot;
        }
    }

    fn home(&self, hash: u32) -> usize {
        hash as usize & (self.slots.len() - 1)
    }

    fn probe(&self, hash: u32) -> impl Iterator<Item = usize> + use<> {
        let (home, count) = (self.home(hash), self.slots.len());
        (home..home + count).map(move |at| at & (count - 1))
    }
}

/// The same for keys of two names. Clones share it until one changes. A map that shares its nodes
/// took a sixth of the engine's time in the `devices` workload.
#[derive(Clone, Default)]
pub(crate) struct SharedKeyTable {
    table: Arc<KeyTable>,
    hasher: foldhash::fast::RandomState,
}

impl SharedKeyTable {
    fn hash(&self, key: [&str; 2]) -> u32 {
        self.hasher.hash_one((key[0], key[1])) as u32
    }

    pub(crate) fn find<'a>(
        &self,
        key: [&str; 2],
        key_of: impl Fn(usize) -> [&'a str; 2],
    ) -> Option<usize> {
        self.hashing_to(self.hash(key)).find(|id| key_of(*id) == key)
    }

    pub(crate) fn hashing_to(&self, hash: u32) -> impl Iterator<Item = usize> {
        self.table.get(hash).map(|id| id as usize)
    }

    /// Fetches where a lookup of the key starts, and returns its hash.
    pub(crate) fn prefetch(&self, key: [&str; 2]) -> u32 {
        let hash = self.hash(key);
        self.table.prefetch(hash);
        hash
    }

    pub(crate) fn insert(&mut self, key: [&str; 2], id: usize) {
        let hash = self.hash(key);
        Arc::make_mut(&mut self.table).insert(hash, id as u32);
    }

    pub(crate) fn remove(&mut self, key: [&str; 2], id: usize) {
        let hash = self.hash(key);
        Arc::make_mut(&mut self.table).remove(hash, id as u32);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_set_although_hashes_collide_and_runs_wrap_around() {
        let mut random = fastrand::Rng::with_seed(1);
        let hash_of = |id: u32| (id % 97).wrapping_mul(3).wrapping_sub(20);
        let (mut table, mut expected) = (KeyTable::default(), BTreeSet::new());
        for _ in 0..5_000 {
            let id = random.u32(..300);
            let hash = hash_of(id);
            if expected.insert(id) {
                table.insert(hash, id);
            } else {
                expected.remove(&id);
                table.remove(hash, id);
            }
            let hash = hash_of(random.u32(..300));
            let found: BTreeSet<_> = table.get(hash).collect();
            assert!(found.iter().eq(expected.iter().filter(|id| hash_of(**id) == hash)));
            assert_eq!(table.len(), expected.len());
        }
    }
}
