//! Makes a proposed change on the overlay, to see which nodes it really opens, and puts it into words.

use std::fmt;
use std::iter::repeat;
use std::sync::Arc;

use super::sorted_names;
use super::words::{list, plural, quantity};
use crate::cluster::Cluster;
use crate::cluster::nodes::matching::CORDON;
use crate::cluster::state::Node;
use crate::cluster::view::{Change, Remedy};
use crate::ids::PodId;
use crate::model::{Amount, Labels, Name, NodeTerm, Operator, Profile, kubernetes_name};
use crate::resource::Totals;

const MAX_REMEDIES: usize = 5;

impl Cluster {
    pub(super) fn verified(&mut self, pod: PodId, proposals: Vec<Vec<Change>>) -> Vec<Remedy> {
        let remedies = proposals.into_iter().filter_map(|steps| {
            let nodes = Some(self.opened_by(pod, &steps)).filter(|nodes| !nodes.is_empty())?;
            let change = steps.iter().map(Change::to_string).collect::<Vec<_>>().join(", and ");
            Some(Remedy { change, nodes, steps })
        });
        remedies.take(MAX_REMEDIES).collect()
    }

    fn opened_by(&mut self, pod: PodId, steps: &[Change]) -> Vec<Name> {
        let (mut profile, priority) =
            (Profile::clone(self.profile_of(pod)), self.state.pod_shape(pod).priority);
        steps.iter().for_each(|step| step.edit_pod(&mut profile));
        // Edited in place and put back, since a copy would have to build its indexes afresh.
        let (mut originals, layout_version) = (Vec::new(), self.layout_version);
        for (step, name) in steps.iter().flat_map(|step| repeat(step).zip(step.nodes())) {
            let Some(id) = self.find_node(name) else { continue };
            let mut node = self.state.node(id).clone();
            originals.push((id, node.clone()));
            step.edit_node(self, &mut node);
            self.replace_node(id, node, true);
        }
        let opened = self.with_shape(profile, priority, |cluster, shape| {
            let feasible = cluster.feasible(shape);
            sorted_names(cluster, &feasible)
        });
        originals.into_iter().rev().for_each(|(id, node)| self.replace_node(id, node, true));
        self.state.layout_version = layout_version;
        opened
    }
}

fn without(labels: &Labels, dropped: &Name) -> Labels {
    labels
        .iter()
        .filter(|(key, _)| *key != dropped)
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

impl Change {
    fn nodes(&self) -> &[Name] {
        match self {
            Self::FreeRoom { node, .. } => std::slice::from_ref(node),
            Self::Uncordon(nodes) | Self::Heal { nodes, .. } => nodes,
            _ => &[],
        }
    }

    fn edit_node(&self, cluster: &Cluster, node: &mut Node) {
        match self {
            Self::FreeRoom { resource, amount, .. } => {
                let mut allocatable = Totals::default();
                allocatable.add(&node.allocatable);
                cluster
                    .resources()
                    .find(resource)
                    .into_iter()
                    .for_each(|id| allocatable.adjust(id, (*amount).into()));
                node.allocatable = allocatable.to_size();
            }
            Self::Uncordon(_) => {
                node.cordoned = false;
                node.taints.retain(|taint| taint.key != CORDON.key);
            }
            Self::Heal { taints, .. } => node.taints.retain(|taint| !taints.contains(&taint.key)),
            _ => {}
        }
    }

    fn edit_pod(&self, pod: &mut Profile) {
        let rules = Arc::make_mut(&mut pod.rules);
        let terms = rules.required_nodes.iter_mut().flat_map(|required| &mut required.terms);
        match self {
            Self::Tolerate(toleration) => rules.tolerations.push(toleration.clone()),
            Self::Select { key, value } => {
                let listing = terms
                    .flat_map(|term| &mut term.labels)
                    .filter(|rule| rule.key == *key && rule.operator == Operator::In);
                listing.for_each(|rule| rule.values = vec![value.clone()]);
                let selected = rules
                    .node_selector
                    .iter()
                    .map(|(k, v)| (k.clone(), if k == key { value } else { v }.clone()));
                rules.node_selector = selected.collect();
            }
            Self::Unselect { key } => {
                let mut emptied = false;
                for term in terms.filter(|term| **term != NodeTerm::default()) {
                    term.labels.retain(|rule| rule.key != *key);
                    term.fields.retain(|rule| rule.key != *key);
                    emptied |= *term == NodeTerm::default();
                }
                // A term with nothing left to require would be met by every node.
                rules.required_nodes.take_if(|_| emptied);
                rules.node_selector = without(&rules.node_selector, key);
            }
            Self::Request { resource, amount } => {
                pod.request = pod
                    .request
                    .iter()
                    .map(|(name, asked)| {
                        (name.clone(), if name == resource { *amount } else { asked })
                    })
                    .collect();
            }
            Self::DropHostPorts => rules.ports.clear(),
            Self::DropDisks => rules.disks.clear(),
            Self::DropClaim(claim) => rules.claims.retain(|used| used.name != *claim),
            Self::DropAffinity => rules.affinity.clear(),
            Self::DropAntiAffinity => rules.anti_affinity.clear(),
            Self::DropLabel(key) => pod.labels = without(&pod.labels, key),
            Self::RelaxSpread(key) => {
                rules.spread.iter_mut().for_each(|rule| rule.preferred |= rule.topology_key == *key)
            }
            Self::FreeRoom { .. } | Self::Uncordon(_) | Self::Heal { .. } => {}
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tolerate(toleration) => {
                write!(f, "tolerate the taint {}", toleration.key)?;
                toleration
                    .value
                    .iter()
                    .filter(|value| !value.is_empty())
                    .try_for_each(|value| write!(f, "={value}"))?;
                toleration.effect.iter().try_for_each(|effect| write!(f, ":{effect:?}"))?;
                f.write_str(if toleration.value.is_none() {
                    " with any value (operator: Exists)"
                } else {
                    ""
                })
            }
            Self::Select { key, value } => write!(f, "select {key}={value} instead"),
            Self::Unselect { key } => write!(f, "remove {key} from the node selector or affinity"),
            Self::Request { resource, amount: 0 } => {
                write!(f, "remove the request for {}", kubernetes_name(resource))
            }
            Self::Request { resource, amount } => {
                write!(
                    f,
                    "lower the {} request to {}",
                    kubernetes_name(resource),
                    Amount { resource, value: *amount }
                )
            }
            Self::DropHostPorts => f.write_str("use no host port"),
            Self::DropDisks => f.write_str("do without the disks named in the pod"),
            Self::DropClaim(claim) => write!(f, "do without the volume of claim {claim}"),
            Self::DropAffinity => f.write_str("make the pod affinity preferred, not required"),
            Self::DropAntiAffinity => {
                f.write_str("make the pod anti-affinity preferred, not required")
            }
            Self::DropLabel(key) => {
                write!(f, "remove the pod's label {key}, which running pods' anti-affinity selects")
            }
            Self::RelaxSpread(key) => {
                write!(f, "make the topology spread over {key} ScheduleAnyway")
            }
            Self::FreeRoom { node, resource, amount } if resource == "pods" => {
                let pods = if *amount == 1 { "pod" } else { "pods" };
                write!(f, "move {amount} {pods} off {node}")
            }
            Self::FreeRoom { node, resource, amount } => {
                write!(f, "free {} on {node}", quantity(resource, *amount))
            }
            Self::Uncordon(nodes) => write!(f, "uncordon {}", list(nodes)),
            Self::Heal { nodes, taints } => {
                write!(
                    f,
                    "heal {}, so that {} {}",
                    list(nodes),
                    plural(nodes.len(), "it loses", "they lose"),
                    list(taints)
                )
            }
        }
    }
}
