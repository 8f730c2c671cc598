//! A table with an entry for each pod.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use indexmap::IndexMap;
use smol_str::SmolStr;

type Entries<T> = IndexMap<SmolStr, T, foldhash::fast::RandomState>;

/// Entries lie side by side in order of arrival, and a lookup first tries the last that was found
/// and the one after it. A pass over all pods so reads memory in order, and hashes nothing.
pub struct ByUid<T> {
    entries: Entries<T>,
    last: AtomicUsize,
}

impl<T> ByUid<T> {
    pub fn get(&self, uid: &str) -> Option<&T> {
        self.position(uid).map(|position| &self.entries[position])
    }

    pub fn get_mut(&mut self, uid: &str) -> Option<&mut T> {
        self.position(uid).map(|position| &mut self.entries[position])
    }

    fn position(&self, uid: &str) -> Option<usize> {
        let last = self.last.load(Relaxed);
        let is_at = |at: &usize| self.entries.get_index(*at).is_some_and(|(key, _)| key == uid);
        let position = (last..=last + 1).find(is_at).or_else(|| self.entries.get_index_of(uid))?;
        self.last.store(position, Relaxed);
        Some(position)
    }
}

impl<T> Deref for ByUid<T> {
    type Target = Entries<T>;

    fn deref(&self) -> &Entries<T> {
        &self.entries
    }
}

impl<T> DerefMut for ByUid<T> {
    fn deref_mut(&mut self) -> &mut Entries<T> {
        &mut self.entries
    }
}

impl<T> FromIterator<(SmolStr, T)> for ByUid<T> {
    fn from_iter<I: IntoIterator<Item = (SmolStr, T)>>(entries: I) -> Self {
        Self { entries: entries.into_iter().collect(), last: AtomicUsize::default() }
    }
}

impl<T> Default for ByUid<T> {
    fn default() -> Self {
        Self::from_iter([])
    }
}

impl<T: Clone> Clone for ByUid<T> {
    fn clone(&self) -> Self {
        Self { entries: self.entries.clone(), last: AtomicUsize::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lookup_finds_its_own_entry_whatever_has_moved_since_the_last() {
        let mut table = ByUid::from_iter(["a", "b", "c", "d"].map(|uid| (uid.into(), uid)));
        assert_eq!(["a", "b", "b", "d"].map(|uid| *table.get(uid).unwrap()), ["a", "b", "b", "d"]);
        table.swap_remove("b");
        assert_eq!(
            ["d", "b", "c"].map(|uid| table.get(uid).copied()),
            [Some("d"), None, Some("c")]
        );
        table.clear();
        assert_eq!(table.get_mut("c"), None);
    }
}
