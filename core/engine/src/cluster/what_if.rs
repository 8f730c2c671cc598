//! Changes to an overlay, by which remedies are tried.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::framework::words::most_like;
use super::framework::{Change, Edit};
use super::state::{Holds, Node};
use super::{Cluster, is_transient};
use crate::ids::{NodeId, PodId};
use crate::model::{Name, Profile};
use crate::resource::{Size, Totals};

const HOSTNAME: &str = "kubernetes.io/hostname";
/// From this likeness on, a name is taken for the one that was meant.
const MISTYPED: f64 = 0.75;

impl Cluster {
    /// Makes a filter's change for good: to the nodes that it names, or else to these pods.
    pub(crate) fn make_change(&mut self, change: &Change, pods: &[PodId]) {
        match &change.edit {
            Edit::Pod(edit) => pods.iter().for_each(|pod| self.edit_profile(*pod, &**edit)),
            Edit::Vacate(pods) => pods.iter().for_each(|pod| self.unplace(*pod)),
            Edit::Nodes(nodes, edit) => {
                for id in nodes {
                    let mut node = self.state.node(*id).clone();
                    edit(&mut node);
                    self.replace_node(*id, node, true);
                }
            }
        }
    }

    /// Whether the change stands for running pods that leave a node.
    pub(crate) fn frees_room(&self, change: &Change) -> bool {
        let Edit::Nodes(nodes, edit) = &change.edit else {
            return matches!(change.edit, Edit::Vacate(_));
        };
        nodes.iter().any(|id| {
            let mut node = self.state.node(*id).clone();
            edit(&mut node);
            node.allocatable != self.state.node(*id).allocatable
        })
    }

    /// Changes a pod that is on no node. It loses its hold.
    pub(crate) fn edit_profile(&mut self, pod: PodId, edit: impl FnOnce(&mut Profile)) {
        let (mut profile, priority) =
            (Profile::clone(self.profile_of(pod)), self.pod_shape(pod).priority);
        edit(&mut profile);
        self.remove_pod(pod);
        self.add_pod(pod, Arc::new(profile), priority);
    }

    /// Adds empty copies of a node, named as `--add-node` names them, less `overhead` on each.
    pub(crate) fn copy_node(&mut self, model: NodeId, count: usize, overhead: &Size) {
        let mut model = self.state.node(model).clone();
        let mut allocatable = Totals::default();
        allocatable.add(&model.allocatable);
        allocatable.subtract(overhead);
        (model.allocatable, model.cordoned) = (allocatable.to_size(), false);
        model.taints.retain(|taint| !is_transient(taint));
        let names = (1..).map(|number| Name::from(format!("{}-copy-{number}", model.name)));
        let names = Vec::from_iter(names.filter(|it| self.find_node(it).is_none()).take(count));
        for name in names {
            let label = |(key, value): (&Name, &Name)| {
                (key.clone(), if key == HOSTNAME { &name } else { value }.clone())
            };
            let (id, labels) = (self.node_slot(&name), model.labels.iter().map(label).collect());
            self.replace_node(id, Node { name, labels, ..model.clone() }, true);
        }
    }

    /// Counts the kinds of resource that the node has. A plainer node is a cheaper one to add.
    pub(crate) fn resource_kinds(&self, node: NodeId) -> usize {
        self.state.node(node).allocatable.iter().count()
    }

    /// Finds a resource that the pod asks for and no node has, and the one that was probably meant.
    pub(crate) fn mistyped_resource(&self, pod: PodId) -> Option<(Name, Name)> {
        let offered = self.capacity().iter().filter(|(_, amount)| *amount > 0);
        let offered = Vec::from_iter(offered.map(|(id, _)| self.resources().name(id)));
        let asked = self.profile_of(pod).request.iter().filter(|(_, amount)| *amount > 0);
        let mut unknown = asked.map(|(name, _)| name).filter(|name| !offered.contains(name));
        unknown.find_map(|name| Some((name.clone(), meant(name, offered.iter().copied())?)))
    }

    /// Finds the label that was probably meant, if no node has this one.
    pub(crate) fn meant_label(&self, key: &Name) -> Option<Name> {
        let labels = self.nodes().flat_map(|node| self.state.node(node).labels.iter());
        let keys = BTreeSet::from_iter(labels.map(|(key, _)| key));
        meant(key, keys.iter().copied()).filter(|_| !keys.contains(key))
    }

    /// Names the nodes that take the pod, ignoring holds.
    pub(crate) fn feasible_names(&mut self, pod: PodId) -> Vec<Name> {
        let nodes = self.feasible(self.shape_of(pod), Holds::Ignored);
        self.sorted_names(&nodes)
    }
}

/// Finds the name of which `written` is probably a slip of the pen.
fn meant<'a>(written: &str, names: impl Iterator<Item = &'a Name>) -> Option<Name> {
    let (likeness, name) = most_like(written, names)?;
    (likeness >= MISTYPED).then(|| name.clone())
}
