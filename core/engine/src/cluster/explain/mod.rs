//! Why a pod fits nowhere, and what would change that.

mod case;
mod change;
mod clause;
mod diagnosis;
mod remedy;
mod survey;
mod words;

use super::judge::Holds;
use super::view::NodeReport;
use super::{Cluster, NodeSet, members};
use crate::ids::{NodeId, PodId};
use crate::model::Name;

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
    pub(crate) fn blockage(&mut self, pod: PodId, hide_node_details: bool) -> Blockage {
        let shape = self.shape_of(pod);
        let with_holds =
            (self.state.hold_count > 0).then(|| self.survey(shape, Holds::Except(pod)));
        let case = self.case(shape, hide_node_details);
        let survey = with_holds.as_ref().unwrap_or(&case.survey);
        let diagnosis = match survey.feasible.is_clear() && !case.survey.feasible.is_clear() {
            true => case.diagnose_held(),
            false => case.diagnose(),
        };
        Blockage { cause: diagnosis.cause, diagnosis: diagnosis.text, summary: case.tally(survey) }
    }

    pub(crate) fn report(&mut self, pod: PodId) -> NodeReport {
        let case = self.case(self.state.shape_of(pod), false);
        let mut report = NodeReport {
            total_nodes: case.state.present.count_ones(..) as u32,
            feasible_nodes: sorted_names(case.state, &case.survey.feasible),
            diagnosis: case.diagnose().text,
            funnel: case.funnel(),
            ..NodeReport::default()
        };
        if report.feasible_nodes.is_empty() {
            report.summary = case.tally(&case.survey);
            let proposals = case.proposals();
            drop(case);
            report.remedies = self.verified(pod, proposals);
        }
        report
    }

    /// Every rule that the node fails, ignoring holds. Empty if it fits.
    pub(crate) fn node_reasons(&mut self, pod: PodId, node: NodeId) -> Vec<String> {
        self.case(self.state.shape_of(pod), false).reasons_on(node)
    }

    /// Whether the node fails only rules that the same pods, placed in another order, could meet.
    pub(crate) fn fails_only_by_order(&mut self, pod: PodId, node: NodeId) -> bool {
        use super::obstacle::Obstacle::{Affinity, Spread};
        let case = self.case(self.state.shape_of(pod), false);
        let failing = case.survey.failing.iter().filter(|(_, nodes)| nodes.contains(node.index()));
        let mut obstacles = failing.map(|(obstacle, _)| obstacle);
        case.survey.fault.is_none()
            && obstacles.all(|it| matches!(it, Affinity | Spread { unlabelled: false, .. }))
    }
}

fn sorted_names(state: &super::ClusterState, nodes: &NodeSet) -> Vec<Name> {
    let mut names: Vec<Name> = members(nodes).map(|node| state.node_name(node).clone()).collect();
    names.sort();
    names
}

fn both(a: &NodeSet, b: &NodeSet) -> NodeSet {
    let mut nodes = a.clone();
    nodes.intersect_with(b);
    nodes
}
