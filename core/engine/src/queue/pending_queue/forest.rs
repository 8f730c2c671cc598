//! Many min-heaps over one table of dense ids, each id being in at most one of them.
//!
//! They are pairing heaps linked through the table, so that an empty heap is four bytes, nothing
//! is allocated per item, and any item can be removed or rekeyed in amortised logarithmic time.

const NIL: u32 = u32::MAX;
/// In `HeapNode::previous`: the item is in no heap.
const ABSENT: u32 = u32::MAX - 1;

/// One heap of a [`Forest`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Heap(u32);

impl Default for Heap {
    fn default() -> Self {
        Self(NIL)
    }
}

impl Heap {
    /// The item with the least key.
    pub(super) fn top(self) -> Option<u32> {
        (self.0 != NIL).then_some(self.0)
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 == NIL
    }
}

#[derive(Clone, Copy)]
struct HeapNode<K> {
    key: K,
    child: u32,
    next: u32,
    /// The sibling before it, or the parent of a first child.
    previous: u32,
}

#[derive(Clone, Default)]
pub(super) struct Forest<K> {
    nodes: Vec<HeapNode<K>>,
}

impl<K: Copy + Ord> Forest<K> {
    pub(super) fn key(&self, item: u32) -> K {
        self.nodes[item as usize].key
    }

    #[inline]
    pub(super) fn prefetch(&self, item: u32) {
        crate::prefetch::prefetch_at(&self.nodes, item as usize);
    }

    /// Among items that came in order, this is the next.
    #[inline]
    pub(super) fn first_child(&self, item: u32) -> Option<u32> {
        Some(self.nodes.get(item as usize)?.child).filter(|child| *child != NIL)
    }

    pub(super) fn least(&self, heap: Heap) -> Option<K> {
        heap.top().map(|item| self.key(item))
    }

    /// Adds an item, gives it a new key, or with `None` makes sure that it is out.
    pub(super) fn set(&mut self, heap: &mut Heap, item: u32, key: Option<K>) {
        if let Some(node) = self.nodes.get_mut(item as usize).filter(|n| n.previous != ABSENT) {
            match key {
                Some(key) if key == node.key => return,
                Some(key) if node.child == NIL && node.previous == NIL => return node.key = key,
                _ => self.remove(heap, item),
            }
        }
        if let Some(key) = key {
            self.reset(item, key);
            heap.0 = if heap.is_empty() { item } else { self.meld(heap.0, item) };
        }
    }

    /// Adds a new item to the heap that `last` is in. Items that come in order form a plain list.
    pub(super) fn append(&mut self, heap: &mut Heap, last: u32, item: u32, key: K) {
        if self.key(last) <= key {
            self.reset(item, key);
            self.adopt(last, item);
        } else {
            self.set(heap, item, Some(key));
        }
    }

    /// In no particular order, but the same one on every run.
    pub(super) fn items(&self, heap: Heap) -> impl Iterator<Item = u32> + '_ {
        let mut unvisited = smallvec::SmallVec::<[u32; 8]>::from_iter(heap.top());
        std::iter::from_fn(move || {
            let item = unvisited.pop()?;
            let HeapNode { child, next, .. } = self.nodes[item as usize];
            unvisited.extend([next, child].into_iter().filter(|link| *link != NIL));
            Some(item)
        })
    }

    fn node(&mut self, item: u32) -> &mut HeapNode<K> {
        &mut self.nodes[item as usize]
    }

    fn reset(&mut self, item: u32, key: K) {
        let alone = HeapNode { key, child: NIL, next: NIL, previous: NIL };
        while self.nodes.len() <= item as usize {
            self.nodes.push(HeapNode { previous: ABSENT, ..alone });
        }
        *self.node(item) = alone;
    }

    fn remove(&mut self, heap: &mut Heap, item: u32) {
        let node = self.node(item);
        let (child, next) = (node.child, node.next);
        let previous = std::mem::replace(&mut node.previous, ABSENT);
        let orphans = self.meld_siblings(child);
        if previous == NIL {
            heap.0 = orphans;
            return;
        }
        let before = self.node(previous);
        *(if before.child == item { &mut before.child } else { &mut before.next }) = next;
        if next != NIL {
            self.node(next).previous = previous;
        }
        if orphans != NIL {
            heap.0 = self.meld(heap.0, orphans);
        }
    }

    fn adopt(&mut self, parent: u32, child: u32) {
        let next = std::mem::replace(&mut self.node(parent).child, child);
        let node = self.node(child);
        (node.next, node.previous) = (next, parent);
        if next != NIL {
            self.node(next).previous = child;
        }
    }

    /// Returns the new top. Its own sibling links are left as they were.
    fn meld(&mut self, a: u32, b: u32) -> u32 {
        let swap = self.nodes[b as usize].key < self.nodes[a as usize].key;
        let (top, other) = if swap { (b, a) } else { (a, b) };
        self.adopt(top, other);
        top
    }

    /// Melds pairs from the left, then the pairs from the right, which is what bounds the cost.
    fn meld_siblings(&mut self, mut first: u32) -> u32 {
        let mut pairs = NIL;
        while first != NIL {
            let second = self.node(first).next;
            let (pair, rest) = if second == NIL {
                (first, NIL)
            } else {
                let rest = self.node(second).next;
                (self.meld(first, second), rest)
            };
            self.node(pair).next = pairs;
            (pairs, first) = (pair, rest);
        }
        if pairs == NIL {
            return NIL;
        }
        let (mut top, mut rest) = (pairs, self.node(pairs).next);
        while rest != NIL {
            let after = self.node(rest).next;
            (top, rest) = (self.meld(top, rest), after);
        }
        let node = self.node(top);
        (node.next, node.previous) = (NIL, NIL);
        top
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn heaps_agree_with_a_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut forest = Forest::<u8>::default();
        let mut heaps = [Heap::default(); 3];
        let mut expected = [const { BTreeMap::new() }; 3];
        for _ in 0..10_000 {
            let item = random.u32(..90);
            let (heap, keys) = (&mut heaps[item as usize % 3], &mut expected[item as usize % 3]);
            let key = (random.u8(..3) > 0).then(|| random.u8(..40));
            match (key, keys.keys().next()) {
                (Some(key), Some(&last)) if !keys.contains_key(&item) && random.bool() => {
                    forest.append(heap, last, item, key);
                }
                _ => forest.set(heap, item, key),
            }
            keys.remove(&item);
            keys.extend(key.map(|key| (item, key)));

            assert_eq!(forest.least(*heap), keys.values().copied().min());
            let held: BTreeMap<_, _> = forest.items(*heap).map(|i| (i, forest.key(i))).collect();
            assert_eq!(&held, keys);
        }
    }
}
