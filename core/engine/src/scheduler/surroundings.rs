//! Nodes and shared objects as they come, change and go.

use std::mem::{Discriminant, discriminant};

use super::Engine;
use crate::ledger::PodState;
use crate::model::{Name, NodeMode, NodeUpdate, ObjectBody, Output, SharedObject};

#[derive(Default)]
pub(super) struct Surroundings {
    pub(super) nodes: usize,
    objects: foldhash::HashSet<(Discriminant<ObjectBody>, Name, Name)>,
    capacity_is_stale: bool,
}

impl Surroundings {
    pub(super) fn object_count(&self) -> usize {
        self.objects.len()
    }
}

impl Engine {
    pub(super) fn update_node(&mut self, update: NodeUpdate) {
        let (name, mode) = (update.name.clone(), update.mode);
        let exists = self.cluster.find_node(&name).is_some();
        let (layout, mut events) = (self.cluster.layout_version(), Vec::new());
        let capacity_before = self.capacity_if_any_unlisted();
        let outcome = match mode {
            NodeMode::Update if !exists => return,
            NodeMode::Create if exists => Err(format!("node {name} already exists")),
            _ => self
                .cluster
                .update_node(update, self.ledger.now, &mut events)
                .map_err(|error| error.to_string()),
        };
        let node = match outcome {
            Ok(node) => node,
            Err(reason) => return self.outputs.push(Output::NodeRejected { name, reason }),
        };
        self.surroundings.nodes += usize::from(!exists);
        self.outputs.extend(events.into_iter().map(Output::Event));
        if mode == NodeMode::Create {
            self.outputs.push(Output::NodeAccepted(name));
        }
        if self.cluster.layout_version() != layout {
            self.note_node_changed(node);
        }
        if let Some(capacity) = capacity_before {
            self.list_newly_offered(node, &capacity);
        }
    }

    pub(super) fn remove_node(&mut self, name: &Name) {
        let Some(node) = self.cluster.find_node(name) else { return };
        self.cluster.remove_node(node);
        self.surroundings.nodes -= 1;
        self.note_node_changed(node);
        // A session's pods go when the API server says so. Nothing will say so of room that we keep.
        for id in self.cluster.pods_on(node).to_vec() {
            match self.ledger.pod(id).state {
                PodState::Kept => self.give_up_kept_room(id),
                _ if self.is_si() => self.remove_pods([id], "its node was removed"),
                _ => {}
            }
        }
    }

    fn note_node_changed(&mut self, node: crate::ids::NodeId) {
        self.changes += 1;
        self.surroundings.capacity_is_stale = true;
        self.binding.suspect(node);
        self.recheck_nominees_on(node);
    }

    pub(super) fn update_object(&mut self, object: SharedObject) {
        let identity = (discriminant(&object.body), object.namespace.clone(), object.name.clone());
        if object.deleted {
            self.surroundings.objects.remove(&identity);
        } else {
            self.surroundings.objects.insert(identity);
        }
        self.changes += 1;
        let SharedObject { namespace, name, deleted, body } = object;
        match body {
            ObjectBody::DisruptionBudget(budget) => {
                self.set_budget(namespace, name, Some(budget).filter(|_| !deleted))
            }
            body => self.cluster.update_object(SharedObject { namespace, name, deleted, body }),
        }
    }

    pub(super) fn refresh_capacity(&mut self) {
        if std::mem::take(&mut self.surroundings.capacity_is_stale) {
            self.queues.set_capacity(self.cluster.capacity());
        }
    }

    /// Whether a pending pod could run on one node, or on any.
    pub(super) fn check(&mut self, key: Name, name: Option<Name>) {
        let mut depends_on_order = false;
        let (node, reasons) = match (self.directory.find(&self.ledger, &key), name) {
            (None, name) => (name, vec![format!("there is no pod {key}")]),
            (Some(id), name) if !self.cluster.profile_of(id).rules.unsupported.is_empty() => {
                let fields = self.cluster.profile_of(id).rules.unsupported.join(", ");
                (name, vec![format!("the pod uses {fields}, which Berth does not implement")])
            }
            (Some(id), Some(name)) => match self.cluster.find_node(&name) {
                Some(node) => {
                    let reasons = self.cluster.node_reasons(id, node);
                    depends_on_order =
                        !reasons.is_empty() && self.cluster.fails_only_by_order(id, node);
                    (Some(name), reasons)
                }
                None => (Some(name.clone()), vec![format!("there is no node {name}")]),
            },
            (Some(id), None) => match self.cluster.choose(id, None) {
                Some(node) => (Some(self.cluster.node_name(node).clone()), Vec::new()),
                None => (None, vec![self.cluster.blockage(id, false).summary]),
            },
        };
        self.outputs.push(Output::Verdict {
            key,
            node,
            fits: reasons.is_empty(),
            reasons,
            depends_on_order,
        });
    }
}
