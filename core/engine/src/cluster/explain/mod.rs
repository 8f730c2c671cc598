//! Why a pod fits nowhere, and what would change that.

mod survey;

use std::hash::BuildHasher;

use super::judge::Holds;
use super::view::NodeReport;
use super::{Cluster, members};
use crate::ids::{NodeId, PodId};

/// Why no node takes a shape, for the pod's status.
pub(crate) struct Blockage {
    /// Equal for two blockages that differ only in counts and amounts.
    pub(crate) cause: u64,
    /// Whole sentences, leading with what the user can act on.
    pub(crate) diagnosis: String,
    /// kube-scheduler's tally.
    pub(crate) summary: String,
}

impl Cluster {
    /// Counts holds: a pod kept off a held node is told so.
    pub(crate) fn blockage(&mut self, pod: PodId, _hide_node_details: bool) -> Blockage {
        let survey = self.survey(self.state.shape_of(pod), Holds::Except(pod));
        let summary = self.tally(&self.state.pod_shape(pod).rules, &survey);
        let cause = rustc_hash::FxBuildHasher
            .hash_one((survey.failing.keys().collect::<Vec<_>>(), &survey.fault));
        Blockage { cause, diagnosis: "No node fits the pod.".to_owned(), summary }
    }

    pub(crate) fn report(&mut self, pod: PodId) -> NodeReport {
        let survey = self.survey(self.state.shape_of(pod), Holds::Ignored);
        let mut report =
            NodeReport { total_nodes: self.nodes().count() as u32, ..NodeReport::default() };
        report.feasible_nodes =
            members(&survey.feasible).map(|node| self.node_name(node).clone()).collect();
        report.feasible_nodes.sort();
        if report.feasible_nodes.is_empty() {
            report.summary = self.tally(&self.state.pod_shape(pod).rules, &survey);
        }
        report
    }

    /// Every rule that the node fails, ignoring holds. Empty if it fits.
    pub(crate) fn node_reasons(&mut self, pod: PodId, node: NodeId) -> Vec<String> {
        let survey = self.survey(self.state.shape_of(pod), Holds::Ignored);
        let failed = survey.failing.iter().filter(|(_, nodes)| nodes.contains(node.index()));
        failed.map(|(obstacle, _)| survey::reason(&self.state, *obstacle)).collect()
    }
}
