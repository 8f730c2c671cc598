//! Tables whose clones share memory, so that a snapshot costs only what is written after it.

use std::ops::{Index, IndexMut};

/// Unlike the standard `Arc`, it needs no atomic write to learn that it is not shared.
pub(crate) use triomphe::Arc as Shared;

use crate::prefetch::{prefetch, prefetch_line};

/// A hash map whose clones share memory.
pub(crate) type CowMap<K, V> =
    imbl::GenericHashMap<K, V, foldhash::fast::RandomState, imbl::shared_ptr::DefaultSharedPtr>;

const FANOUT: usize = 64;

type Leaf<T> = Shared<[T; FANOUT]>;
type Branch<T> = Shared<[Option<Leaf<T>>; FANOUT]>;

/// A vector in two levels of shared chunks. A clone copies one pointer per 4,096 items.
#[derive(Clone, Debug, Default)]
pub(crate) struct CowVec<T> {
    branches: Vec<Branch<T>>,
    len: usize,
}

impl<T: Clone + Default> CowVec<T> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn get(&self, index: usize) -> Option<&T> {
        (index < self.len).then(|| &self[index])
    }

    /// Fetches the item, and the count of its chunk that a write reads.
    #[inline]
    pub(crate) fn prefetch(&self, index: usize) {
        let branch = self.branches.get(index / (FANOUT * FANOUT));
        if let Some(Some(leaf)) = branch.map(|it| &it[index / FANOUT % FANOUT]) {
            prefetch_line(leaf.heap_ptr());
            prefetch(&leaf[index % FANOUT]);
        }
    }

    /// The item at `index`, first growing with defaults if it is past the end.
    #[inline]
    pub(crate) fn entry(&mut self, index: usize) -> &mut T {
        if index >= self.len {
            if index >= self.len.next_multiple_of(FANOUT) {
                self.add_leaves(index);
            }
            self.len = index + 1;
        }
        &mut self[index]
    }

    #[cold]
    fn add_leaves(&mut self, index: usize) {
        for leaf in self.len.div_ceil(FANOUT)..=index / FANOUT {
            if leaf % FANOUT == 0 {
                self.branches.push(Shared::new([const { None }; FANOUT]));
            }
            Shared::make_mut(&mut self.branches[leaf / FANOUT])[leaf % FANOUT] =
                Some(Shared::new(std::array::from_fn(|_| T::default())));
        }
    }

    /// The indices at which the two may differ: those of the chunks that they do not share.
    pub(crate) fn unshared<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = usize> + 'a {
        let address = |items: &Self, leaf: usize| {
            items.branches.get(leaf / FANOUT)?[leaf % FANOUT].as_ref().map(Shared::as_ptr)
        };
        let (shorter, longer) = (self.len.min(other.len), self.len.max(other.len));
        (0..longer.div_ceil(FANOUT)).flat_map(move |leaf| {
            let (start, end) = (leaf * FANOUT, longer.min((leaf + 1) * FANOUT));
            let is_shared = address(self, leaf) == address(other, leaf);
            (if is_shared { start.max(shorter) } else { start })..end
        })
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        let leaves = self.branches.iter().flat_map(|branch| branch.iter().flatten());
        leaves.flat_map(|leaf| leaf.iter()).take(self.len)
    }
}

impl<T> Index<usize> for CowVec<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        debug_assert!(index < self.len);
        let leaf = &self.branches[index / (FANOUT * FANOUT)][index / FANOUT % FANOUT];
        &leaf.as_ref().expect("the index is in range")[index % FANOUT]
    }
}

impl<T: Clone> IndexMut<usize> for CowVec<T> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut T {
        debug_assert!(index < self.len);
        let branch = unshare(&mut self.branches[index / (FANOUT * FANOUT)]);
        let leaf = branch[index / FANOUT % FANOUT].as_mut().expect("the index is in range");
        &mut unshare(leaf)[index % FANOUT]
    }
}

/// As `make_mut`, with the rare copy, and the stack that it needs, out of line.
#[inline]
pub(crate) fn unshare<T: Clone>(shared: &mut Shared<T>) -> &mut T {
    #[cold]
    #[inline(never)]
    fn copy<T: Clone>(shared: &mut Shared<T>) {
        Shared::make_mut(shared);
    }
    if !shared.is_unique() {
        copy(shared);
    }
    Shared::get_mut(shared).expect("only this table can share it again")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clone_keeps_its_values_and_shares_what_was_not_written() {
        let mut live = CowVec::<usize>::default();
        for index in 0..10_000 {
            *live.entry(index) = index;
        }
        let frozen = live.clone();
        live[5_000] = 0;
        *live.entry(20_000) = 1;

        assert!(frozen.iter().copied().eq(0..10_000));
        assert_eq!((live[5_000], live[19_999], live.len()), (0, 0, 20_001));
        assert!(Shared::ptr_eq(&live.branches[0], &frozen.branches[0]));
        let copied = live.branches[1].iter().flatten().zip(frozen.branches[1].iter().flatten());
        assert_eq!(copied.filter(|(a, b)| !Shared::ptr_eq(a, b)).count(), 1);
    }
}
