//! Finds the volumes or pools that may serve a node, without visiting the others.

use crate::cow_vec::CowMap;
use imbl::{OrdMap, OrdSet};

use super::storage::Key;
use crate::model::{Labels, Name, Operator, Requirement};

/// An object's size in bytes, and its key.
pub(super) type Entry = (i64, Key);

/// The objects of one class, each under a label that its nodes must have. Local storage has one or
/// more for each node.
#[derive(Clone, Default)]
pub(super) struct ByNode {
    /// By the label's key, and then its value.
    anchored: OrdMap<Name, CowMap<Name, OrdSet<Entry>>>,
    loose: OrdSet<Entry>,
    all: OrdSet<Entry>,
}

impl ByNode {
    fn bucket(&self, key: &Name, value: &Name) -> Option<&OrdSet<Entry>> {
        self.anchored.get(key)?.get(value)
    }

    /// Files an object that serves the nodes which meet all of `term`.
    pub(super) fn insert(&mut self, term: &[Requirement], entry: &Entry) {
        self.all.insert(entry.clone());
        let crowd = |rule: &&Requirement| -> usize {
            rule.values.iter().filter_map(|it| self.bucket(&rule.key, it)).map(OrdSet::len).sum()
        };
        let Some(anchor) = term.iter().filter(|it| it.operator == Operator::In).min_by_key(crowd)
        else {
            self.loose.insert(entry.clone());
            return;
        };
        for value in &anchor.values {
            let by_value = self.anchored.entry(anchor.key.clone()).or_default();
            by_value.entry(value.clone()).or_default().insert(entry.clone());
        }
    }

    pub(super) fn remove(&mut self, term: &[Requirement], entry: &Entry) {
        self.all.remove(entry);
        self.loose.remove(entry);
        for rule in term {
            let Some(by_value) = self.anchored.get_mut(&rule.key) else { continue };
            for value in &rule.values {
                if by_value
                    .get_mut(value)
                    .is_some_and(|it| it.remove(entry).is_some() && it.is_empty())
                {
                    by_value.remove(value);
                }
            }
            if by_value.is_empty() {
                self.anchored.remove(&rule.key);
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.anchored.is_empty() && self.loose.is_empty()
    }

    /// The size of the largest object, wherever it is.
    pub(super) fn largest(&self) -> Option<i64> {
        self.all.get_max().map(|(bytes, _)| *bytes)
    }

    /// Finds the smallest object of at least this size that may serve the node and is `wanted`.
    pub(super) fn smallest(
        &self,
        node: &Labels,
        bytes: i64,
        wanted: impl Fn(&Key) -> bool,
    ) -> Option<&Key> {
        let anchored = self.anchored.iter().filter_map(|(key, it)| it.get(node.get(key)?));
        let buckets = anchored.chain([&self.loose]).filter(|it| !it.is_empty());
        let firsts =
            buckets.filter_map(|it| it.range((bytes, Key::default())..).find(|it| wanted(&it.1)));
        firsts.min().map(|(_, key)| key)
    }
}
