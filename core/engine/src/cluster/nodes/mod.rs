//! Nodes as they come, change and go, and the rules that depend on the node alone.

mod audit;
mod class;
mod index;
pub(super) mod matching;

use std::sync::Arc;

use super::Cluster;
use super::state::Node;
use crate::event::Event;
use crate::ids::NodeId;
use crate::model::{Name, NodeUpdate, Taint, Time};
use crate::resource::TooManyResources;
pub(super) use audit::TaintAudit;
pub(super) use class::{Class, Classes, Mask};
pub(super) use index::{DomainId, NodeIndex, Topology, TopologyId};

impl Node {
    fn named(name: Name, uid: Name) -> Self {
        Self { name, uid, ..Self::default() }
    }

    fn replace_taints(&mut self, source: &Name, taints: Vec<Taint>) {
        self.taints_by_source.retain(|(writer, _)| writer != source);
        if !taints.is_empty() {
            self.taints_by_source.push((source.clone(), taints));
            self.taints_by_source.sort();
        }
        self.taints =
            self.taints_by_source.iter().flat_map(|(_, taints)| taints).cloned().collect();
        self.taints.sort();
        self.taints.dedup();
    }
}

impl Cluster {
    /// Creates or updates, whatever `update.mode` says. Pushes taint audit events (none for a node's first taints).
    pub(crate) fn update_node(
        &mut self,
        update: NodeUpdate,
        now: Time,
        events: &mut Vec<Event>,
    ) -> Result<NodeId, TooManyResources> {
        let allocatable =
            update.allocatable.map(|amounts| self.state.resources.offer(&amounts)).transpose()?;
        self.reap_vacated();
        let id = self.node_slot(&update.name);
        let old = self.state.node(id);
        let replaced = !old.uid.is_empty() && !update.uid.is_empty() && old.uid != update.uid;
        let is_new = replaced || !self.is_present(id);

        let mut node = if is_new { Node::named(update.name, Name::default()) } else { old.clone() };
        if !update.uid.is_empty() {
            node.uid = update.uid;
        }
        node.cordoned = update.cordoned.unwrap_or(node.cordoned);
        if let Some(allocatable) = allocatable {
            node.allocatable = allocatable;
        }
        if let Some(labels) = update.labels {
            node.labels = labels;
        }
        if is_new {
            self.audit.forget(id);
        }
        if let Some(change) = update.taints {
            node.replace_taints(&change.source, change.taints);
            if !is_new {
                let writer = if change.manager.is_empty() { change.source } else { change.manager };
                events.extend(self.audit.compare(id, &old.taints, &node, &writer, now));
            }
        }
        if is_new || node != *old {
            self.replace_node(id, node, true);
        }
        Ok(id)
    }

    /// Pods and holds stay on the absent node, which takes no new pod and counts in no tally or domain.
    /// They count again if it returns. Its id is freed once nothing refers to it.
    pub(crate) fn remove_node(&mut self, id: NodeId) {
        if self.is_present(id) {
            let node = self.state.node(id);
            self.replace_node(id, Node::named(node.name.clone(), node.uid.clone()), false);
            self.audit.forget(id);
            self.vacated.push(id);
        }
    }

    /// The node of that name, present or absent; creates an absent one. A `place` or `hold` follows at once.
    pub(crate) fn node_slot(&mut self, name: &Name) -> NodeId {
        if let Some(id) = self.index.named(&self.state, name) {
            return id;
        }
        let id = NodeId(Arc::make_mut(&mut self.state.node_ids).take());
        *self.state.nodes.entry(id.index()) = Arc::new(Node::named(name.clone(), Name::default()));
        self.state.loads.entry(id.index());
        Arc::make_mut(&mut self.state.present).grow(id.index() + 1);
        self.index.name(name, id);
        id
    }

    /// Present nodes only.
    pub(crate) fn find_node(&self, name: &str) -> Option<NodeId> {
        self.index.named(&self.state, name).filter(|node| self.is_present(*node))
    }

    pub(super) fn replace_node(&mut self, id: NodeId, node: Node, present: bool) {
        let was_present = self.is_present(id);
        let node = Arc::new(node);
        let old = std::mem::replace(&mut self.state.nodes[id.index()], node.clone());
        self.state.capacity.subtract(&old.allocatable);
        self.state.capacity.add(&node.allocatable);
        self.state.layout_changed();

        if was_present != present {
            Arc::make_mut(&mut self.state.present).set(id.index(), present);
            self.sleepers.claims_on_changed(&self.state, id);
        }
        let described_alike =
            (&old.labels, &old.taints, old.cordoned) == (&node.labels, &node.taints, node.cordoned);
        if was_present != present || !described_alike {
            self.index.replace(id, &old, &node);
            self.classes.clear();
            self.forget_counts();
        }
        self.ranking.node_changed(&self.state, id, was_present);
        if present {
            self.sleepers.node_changed(id);
        }
    }

    /// Frees the ids of absent nodes that nothing refers to.
    pub(super) fn reap_vacated(&mut self) {
        if self.journal.is_open() {
            return;
        }
        while let Some(id) = self.vacated.pop() {
            let (name, load) = (self.state.node_name(id), self.state.load(id));
            if !self.is_present(id)
                && !name.is_empty()
                && load.pods.is_empty()
                && load.holds.is_empty()
            {
                self.index.unname(name);
                self.state.nodes[id.index()] = Arc::default();
                Arc::make_mut(&mut self.state.node_ids).give_back(id.0);
            }
        }
    }
}
