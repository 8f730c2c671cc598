//! A queue in which namespaces take turns, so that one tenant's backlog delays no other's writes.

use std::collections::VecDeque;

use foldhash::HashMap;
use smol_str::SmolStr;

pub(super) struct FairQueue<T> {
    /// None is empty.
    by_namespace: HashMap<SmolStr, VecDeque<T>>,
    turns: VecDeque<SmolStr>,
    len: usize,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self { by_namespace: HashMap::default(), turns: VecDeque::new(), len: 0 }
    }
}

impl<T> FairQueue<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn len_in(&self, namespace: &str) -> usize {
        self.by_namespace.get(namespace).map_or(0, VecDeque::len)
    }

    pub fn push(&mut self, namespace: &SmolStr, item: T) {
        let items = self.by_namespace.entry(namespace.clone()).or_default();
        if items.is_empty() {
            self.turns.push_back(namespace.clone());
        }
        items.push_back(item);
        self.len += 1;
    }

    pub fn pop(&mut self) -> Option<T> {
        let namespace = self.turns.pop_front()?;
        let items = self.by_namespace.get_mut(&namespace)?;
        let item = items.pop_front();
        self.len -= 1;
        if items.is_empty() {
            self.by_namespace.remove(&namespace);
        } else {
            self.turns.push_back(namespace);
        }
        item
    }
}
