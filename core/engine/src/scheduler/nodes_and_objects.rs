//! Nodes and shared objects as they come, change and go.

use std::mem::{Discriminant, discriminant};

use super::binding::Conflicts;
use super::devices;
use super::pods::Pods;
use super::preemption::{self, QuotaCuts};
use super::state::State;
use crate::ids::NodeId;
use crate::model::Uid;
use crate::model::{Name, NodeMode, NodeUpdate, ObjectBody, Output, SharedObject};
use crate::workloads::{PodState, Role};

#[derive(Default)]
pub(super) struct NodesAndObjects {
    objects: foldhash::HashSet<(Discriminant<ObjectBody>, Name, Name)>,
    capacity_is_stale: bool,
}

impl NodesAndObjects {
    pub fn object_count(&self) -> usize {
        self.objects.len()
    }

    pub fn update_node(&mut self, pods: &mut Pods, conflicts: &mut Conflicts, update: NodeUpdate) {
        let (name, mode, now) = (update.name.clone(), update.mode, pods.now());
        let cluster = &mut pods.cluster;
        let exists = cluster.find_node(&name).is_some();
        let (layout, mut events) = (cluster.layout_version(), Vec::new());
        // Only needed if a request is waiting for a resource name that this node may bring.
        let capacity_before = cluster.resources().unlisted().map(|_| cluster.capacity().clone());
        let outcome = match mode {
            NodeMode::Update if !exists => return,
            NodeMode::Create if exists => Err(format!("node {name} already exists")),
            _ => cluster.update_node(update, now, &mut events).map_err(|error| error.to_string()),
        };
        let node = match outcome {
            Ok(node) => node,
            Err(reason) => return pods.outputs.push(Output::NodeRejected { name, reason }),
        };
        pods.outputs.extend(events.into_iter().map(Output::Event));
        if mode == NodeMode::Create {
            pods.outputs.push(Output::NodeAccepted(name));
        }
        if pods.cluster.layout_version() != layout {
            if !pods.cluster.flavors().is_empty() {
                pods.cluster.pods_on(node).to_vec().into_iter().for_each(|id| pods.recharge(id));
            }
            self.note_changed(pods, conflicts, node);
        }
        let Some(capacity) = capacity_before else { return };
        // The pods that ask for what this node is the first to offer get their true size.
        for id in pods.cluster.take_unlisted_pods_asking(node, &capacity) {
            let profile = pods.cluster.profile_of(id).clone();
            pods.rewrite(id, |pods| pods.reshape(id, &profile));
        }
    }

    pub fn remove_node(&mut self, pods: &mut Pods, conflicts: &mut Conflicts, name: &Name) {
        let Some(node) = pods.cluster.find_node(name) else { return };
        pods.cluster.remove_node(node);
        self.note_changed(pods, conflicts, node);
        // A session's pods go when the API server says so. Nothing will say so of room that we keep.
        for id in pods.cluster.pods_on(node).to_vec() {
            match (pods.pod(id).state, pods.pod(id).role) {
                (PodState::Assumed, Role::Absent) => {
                    pods.reopen_gang_of(id);
                    pods.remove(id);
                }
                (PodState::Assumed, _) => pods.start_over(id),
                _ if pods.policy().owns_allocations => {
                    pods.remove_stopped([id], "its node was removed")
                }
                _ => {}
            }
        }
    }

    fn note_changed(&mut self, pods: &mut Pods, conflicts: &mut Conflicts, node: NodeId) {
        pods.changes += 1;
        self.capacity_is_stale = true;
        conflicts.suspect(pods, node);
        pods.nominations.recheck_node(&pods.state, node);
    }

    pub fn update_object(&mut self, pods: &mut Pods, cuts: &mut QuotaCuts, object: SharedObject) {
        let identity = (discriminant(&object.body), object.namespace.clone(), object.name.clone());
        if object.deleted {
            self.objects.remove(&identity);
        } else {
            self.objects.insert(identity);
        }
        pods.changes += 1;
        self.capacity_is_stale |=
            matches!(object.body, ObjectBody::DeviceClass(_) | ObjectBody::DeviceSlice(_));
        let owner = if let ObjectBody::DeviceClaim(it) = &object.body {
            it.owner_uid.clone()
        } else {
            Uid::default()
        };
        match object {
            SharedObject { namespace, name, deleted, body: ObjectBody::DisruptionBudget(it) } => {
                preemption::set_budget(pods, cuts, namespace, name, (!deleted).then_some(it))
            }
            object => pods.cluster.update_object(object),
        }
        devices::follow(pods, &owner);
    }

    /// Tells the queues the cluster's size, if it has changed.
    pub fn refresh_capacity(&mut self, state: &mut State) {
        if std::mem::take(&mut self.capacity_is_stale) {
            state.queues.set_capacity(&state.cluster.capacity_with_flavors());
        }
    }
}
