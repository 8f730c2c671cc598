//! Puts the filters' reasons together: kube-scheduler's tally, a diagnosis, a funnel and remedies.

mod diagnosis;
mod remedy;
mod tally;

use std::hash::BuildHasher;

use crate::cluster::framework::words::sentence;
use crate::cluster::framework::{Case, Explain, Failing, Fix, Nature, Stage, Wording};
use crate::cluster::state::NodeSet;
use crate::ids::NodeId;

/// One filter's reasons on every node, with its own type of reason hidden.
pub(crate) trait Survey {
    fn findings(&self, filter: usize) -> Vec<Finding<'_>>;
    fn stages(&self) -> Vec<Stage<'_>>;
    fn fixes(&self) -> Vec<Fix<'_>>;
}

struct Surveyed<'a, E: Explain> {
    check: &'a E,
    case: Case<'a>,
    failing: Failing<E::Reason>,
}

pub(crate) fn survey<'a>(check: &'a impl Explain, case: Case<'a>) -> Box<dyn Survey + 'a> {
    let mut failing = check.survey(case);
    failing.retain(|_, nodes| !nodes.is_clear());
    Box::new(Surveyed { check, case, failing })
}

impl<E: Explain> Survey for Surveyed<'_, E> {
    fn findings(&self, filter: usize) -> Vec<Finding<'_>> {
        let Self { check, case, failing } = self;
        let kind = std::any::type_name::<E::Reason>();
        let findings = failing.iter().map(|(reason, nodes)| Finding {
            filter,
            id: rustc_hash::FxBuildHasher.hash_one((kind, reason)),
            nodes,
            wording: check.wording(*case, *reason),
            clauses: Box::new(|nodes| check.clauses(*case, *reason, nodes)),
        });
        findings.collect()
    }

    fn stages(&self) -> Vec<Stage<'_>> {
        self.check.stages(self.case, &self.failing)
    }

    fn fixes(&self) -> Vec<Fix<'_>> {
        self.check.fixes(self.case, &self.failing)
    }
}

/// One reason, and the nodes that fail for it.
pub(crate) struct Finding<'a> {
    /// Equal for the reasons of one filter.
    filter: usize,
    /// Equal for the same reason in any survey.
    id: u64,
    nodes: &'a NodeSet,
    wording: Wording,
    clauses: Clauses<'a>,
}

type Clauses<'a> = Box<dyn Fn(&NodeSet) -> Vec<String> + 'a>;

impl Finding<'_> {
    fn is_fault(&self) -> bool {
        matches!(self.wording.nature, Nature::Fault { .. })
    }
}

/// Every filter on every node.
pub(crate) struct FilterResults<'a> {
    case: Case<'a>,
    surveys: Vec<&'a dyn Survey>,
    /// In the order of the filters.
    findings: Vec<Finding<'a>>,
    pub(crate) feasible: NodeSet,
}

impl<'a> FilterResults<'a> {
    pub(crate) fn new(case: Case<'a>, all: &'a [Box<dyn Survey + 'a>]) -> Self {
        let (mut surveys, mut findings) = (Vec::new(), Vec::new());
        for (filter, survey) in all.iter().enumerate() {
            let found = survey.findings(filter);
            surveys.extend((!found.is_empty()).then_some(&**survey as &dyn Survey));
            findings.extend(found);
        }
        let mut feasible = case.state.all_nodes();
        findings.iter().for_each(|finding| feasible.difference_with(finding.nodes));
        Self { case, surveys, findings, feasible }
    }

    /// Lists the stages that some node fails, in the order of the funnel.
    fn stages(&self) -> Vec<Stage<'a>> {
        let stages = self.surveys.iter().flat_map(|survey| survey.stages());
        let mut stages: Vec<_> = stages.filter(|stage| !stage.failing.is_clear()).collect();
        stages.sort_by_key(|stage| stage.kind);
        stages
    }

    /// Counts the nodes left after each rule that excludes some.
    pub(crate) fn funnel(&self) -> Vec<(String, usize)> {
        let (mut faults, mut passing, stages) = (Vec::new(), Vec::new(), self.stages());
        for Finding { wording, nodes, .. } in &self.findings {
            match &wording.nature {
                Nature::Fault { funnel } => faults.push((*funnel, *nodes)),
                Nature::Passing { funnel, .. } => passing.push((funnel.as_str(), *nodes)),
                Nature::Lasting => {}
            }
        }
        let lasting = stages.iter().filter_map(|stage| Some((stage.funnel?, &stage.failing)));
        let mut left = self.case.state.all_nodes();
        let step = |(rule, failing): (&str, &NodeSet)| {
            left.difference_with(failing);
            (rule.to_owned(), left.count_ones(..))
        };
        faults.into_iter().chain(lasting).chain(passing).map(step).collect()
    }

    fn on(&self, node: NodeId) -> impl Iterator<Item = &Finding<'a>> {
        self.findings.iter().filter(move |finding| finding.nodes.contains(node.index()))
    }

    /// Gives a sentence for each thing that is wrong with the node.
    pub(crate) fn reasons_on(&self, node: NodeId) -> Vec<String> {
        let mut findings: Vec<_> = self.on(node).collect();
        findings.sort_by_key(|finding| !finding.is_fault());
        let only = NodeSet::from_iter([node.index()]);
        let clauses = findings.iter().flat_map(|finding| (finding.clauses)(&only));
        let mut reasons: Vec<String> = clauses.map(|clause| sentence(&clause)).collect();
        reasons.dedup();
        reasons
    }

    /// Whether the node fails only rules that the same pods, placed in another order, could meet.
    pub(crate) fn fails_only_by_order(&self, node: NodeId) -> bool {
        let mut natures = self.on(node).map(|finding| &finding.wording.nature);
        natures.all(|nature| matches!(nature, Nature::Passing { depends_on_order: true, .. }))
    }
}
