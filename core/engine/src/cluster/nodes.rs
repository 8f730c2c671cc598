//! Nodes as they come, change and go.

use std::sync::Arc;

use super::Cluster;
use super::framework::ClusterEvent;
use super::state::Node;
use crate::event::Event;
use crate::ids::NodeId;
use crate::model::Uid;
use crate::model::{ImageId, Name, NodeUpdate, Taint, Time};
use crate::resource::TooManyResources;

impl Node {
    fn named(name: Name, uid: Uid) -> Self {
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

        let mut node = if is_new { Node::named(update.name, Uid::default()) } else { old.clone() };
        if !update.uid.is_empty() {
            node.uid = update.uid;
        }
        node.cordoned = update.cordoned.unwrap_or(node.cordoned);
        node.features = update.features.unwrap_or(node.features);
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
        if is_new || update.images.is_some() {
            self.set_images(id, update.images.unwrap_or_default());
        }
        Ok(id)
    }

    /// Makes the node absent: it takes no new pod and counts in no tally or domain. Pods and holds
    /// stay on it, and count again if it returns. Its id is freed once nothing refers to it.
    pub(crate) fn remove_node(&mut self, id: NodeId) {
        if self.is_present(id) {
            let node = self.state.node(id);
            self.replace_node(id, Node::named(node.name.clone(), node.uid.clone()), false);
            self.set_images(id, Vec::new());
            self.audit.forget(id);
            self.vacated.push(id);
        }
    }

    /// Finds the node of that name, present or absent, or creates an absent one. A `place` or `hold` follows at once.
    pub(crate) fn node_slot(&mut self, name: &Name) -> NodeId {
        if let Some(id) = self.index.over(&self.state).named(name) {
            return id;
        }
        let id = NodeId(Arc::make_mut(&mut self.state.node_ids).take());
        *self.state.nodes.entry(id.index()) = Arc::new(Node::named(name.clone(), Uid::default()));
        self.state.node_infos.entry(id.index());
        Arc::make_mut(&mut self.state.present).grow(id.index() + 1);
        self.index.name(name, id);
        id
    }

    /// Finds a present node.
    pub(crate) fn find_node(&self, name: &str) -> Option<NodeId> {
        self.index.over(&self.state).find_node(name)
    }

    pub(super) fn replace_node(&mut self, id: NodeId, node: Node, present: bool) {
        let was_present = self.is_present(id);
        let node = Arc::new(node);
        let old = std::mem::replace(&mut self.state.nodes[id.index()], node.clone());
        self.state.capacity.subtract(&old.allocatable);
        self.state.capacity.add(&node.allocatable);
        self.state.layout_version += 1;

        let came_or_went = was_present != present;
        if came_or_went {
            Arc::make_mut(&mut self.state.present).set(id.index(), present);
        }
        self.state.match_flavors(id);
        // Any other field may be one that a cached answer rests on.
        let resized = || Node { allocatable: node.allocatable.clone(), ..Node::clone(&old) };
        if came_or_went || resized() != *node {
            self.index.replace(id, &old, &node);
            self.admitted.clear();
            self.notify(ClusterEvent::NodeChanged { node: id, came_or_went });
        } else {
            self.notify(ClusterEvent::NodeResized(id));
        }
        if came_or_went || old.allocatable != node.allocatable {
            self.forget_accelerators();
        }
        self.order.node_changed(&self.state, id, was_present);
        if present {
            self.sleepers.node_changed(id);
        }
    }

    /// No filter reads a node's images, so they disturb no cache but their own.
    fn set_images(&mut self, id: NodeId, mut images: Vec<(ImageId, i64)>) {
        images.sort_unstable();
        if self.state.images.get(id.index()).map_or(&[][..], |old| old) != images {
            *self.state.images.entry(id.index()) = images.into();
            self.images.node_changed(&self.state, id);
        }
    }

    /// Frees the ids of absent nodes that nothing refers to.
    pub(super) fn reap_vacated(&mut self) {
        if self.journal.is_open() {
            return;
        }
        while let Some(id) = self.vacated.pop() {
            let (name, load) = (self.state.node_name(id), self.state.node_info(id));
            if !self.is_present(id)
                && !name.is_empty()
                && load.pods.is_empty()
                && load.holds.is_none()
            {
                self.index.unname(name);
                self.state.nodes[id.index()] = Arc::default();
                Arc::make_mut(&mut self.state.node_ids).give_back(id.0);
            }
        }
    }
}
