//! The nodes that may have a free volume of a class, so that a search skips those that have run out.

use foldhash::HashMap;

use super::storage::Storage;
use crate::cluster::index::Context;
use crate::cluster::state::{NodeSet, keep};
use crate::ids::NodeId;
use crate::model::{Name, NodeSelector};

/// By class, for those that a claim has needed. A set may hold too many nodes, and never too few.
#[derive(Default)]
pub(super) struct Stocked(HashMap<Name, NodeSet>);

fn has_free(cx: Context, storage: &Storage, class: &Name, node: NodeId) -> bool {
    let free = storage.free_volumes.get(class);
    free.and_then(|it| it.smallest(&cx.state.node(node).labels, 0, |_| true)).is_some()
}

impl Stocked {
    pub(super) fn nodes(&self, class: &Name) -> Option<&NodeSet> {
        self.0.get(class)
    }

    /// Starts to keep the set of a class, and drops those of classes that are gone.
    pub(super) fn follow(&mut self, cx: Context, storage: &Storage, class: &Name) {
        if !self.0.contains_key(class) {
            let mut nodes = cx.state.all_nodes();
            keep(&mut nodes, |node| has_free(cx, storage, class, node));
            self.0.retain(|class, _| storage.classes.contains_key(class));
            self.0.insert(class.clone(), nodes);
        }
    }

    /// Looks again at a node that has changed, or has had a volume taken.
    pub(super) fn recheck(&mut self, cx: Context, storage: &Storage, node: NodeId) {
        for (class, nodes) in &mut self.0 {
            nodes.grow(node.index() + 1);
            nodes.set(node.index(), has_free(cx, storage, class, node));
        }
    }

    /// Follows a volume that has come free on these nodes, or on all.
    pub(super) fn offer(&mut self, cx: Context, class: &Name, nodes: Option<&NodeSelector>) {
        if let Some(stocked) = self.0.get_mut(class) {
            stocked.union_with(&nodes.map_or_else(|| cx.state.all_nodes(), |it| cx.reached(it)));
        }
    }
}
