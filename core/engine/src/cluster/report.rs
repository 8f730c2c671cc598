//! Why a pod fits nowhere, and what would change that.

use super::Cluster;
use super::explain::FilterResults;
use super::framework::{Case, Change, Edit, Hidden};
use super::state::Holds;
use super::view::{Actor, FunnelStep, NodeReport, Remedy};
use crate::ids::{NodeId, PodId};
use crate::model::{Name, Profile};

const MAX_REMEDIES: usize = 5;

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
    /// Says why the pod fits nowhere. A pod kept off a held node is told so.
    pub(crate) fn blockage(&mut self, pod: PodId, hidden: Hidden) -> Blockage {
        let admitted =
            &self.admitted.of(self.index.over(&self.state), self.state.shape_of(pod)).nodes;
        let with_holds = (!admitted.is_disjoint(&self.state.held)).then(|| {
            self.survey(pod, Holds::Except(pod), hidden, |it| (it.feasible.is_clear(), it.tally()))
        });
        self.survey(pod, Holds::Ignored, hidden, |results| {
            let (is_barred, summary) = with_holds.unwrap_or_else(|| (false, results.tally()));
            let diagnosis = match is_barred && !results.feasible.is_clear() {
                true => results.diagnose_held(),
                false => results.diagnose(),
            };
            Blockage { cause: diagnosis.cause, diagnosis: diagnosis.text, summary }
        })
    }

    pub(crate) fn report(&mut self, pod: PodId) -> NodeReport {
        let mut report = NodeReport::default();
        let (feasible, proposals) =
            self.survey(pod, Holds::Ignored, Hidden::default(), |results| {
                let step = |(rule, left)| FunnelStep { rule, nodes_left: left as u32 };
                report.funnel = results.funnel().into_iter().map(step).collect();
                report.diagnosis = results.diagnose().text;
                let proposals = results.feasible.is_clear().then(|| {
                    report.summary = results.tally();
                    results.proposals()
                });
                (results.feasible, proposals)
            });
        report.total_nodes = self.present_count() as u32;
        report.best_nodes = self.best_nodes(pod);
        report.feasible_nodes = self.sorted_names(&feasible);
        let remedies = proposals.into_iter().flatten().filter_map(|steps| {
            let nodes = Some(self.opened_by(pod, &steps)).filter(|nodes| !nodes.is_empty())?;
            let who = steps.iter().map(|step| self.actor_of(step)).collect();
            Some(Remedy::new(steps.into_iter().map(|step| step.text), who, nodes))
        });
        report.remedies = remedies.take(MAX_REMEDIES).collect();
        report
    }

    /// Proposes sets of changes, best first, for a pod that no node takes. They are not verified.
    pub(crate) fn proposals(&mut self, pod: PodId, hidden: Hidden) -> Vec<Vec<Change>> {
        self.survey(pod, Holds::Ignored, hidden, |results| match results.feasible.is_clear() {
            true => results.proposals(),
            false => Vec::new(),
        })
    }

    pub(crate) fn actor_of(&self, change: &Change) -> Actor {
        match change.edit {
            Edit::Pod(_) => Actor::Owner,
            _ if self.frees_room(change) => Actor::OwnersOfRunningPods,
            _ => Actor::ClusterAdministrator,
        }
    }

    /// Lists every rule that the node fails, ignoring holds. Empty if it fits.
    pub(crate) fn node_reasons(&mut self, pod: PodId, node: NodeId) -> Vec<String> {
        self.survey(pod, Holds::Ignored, Hidden::default(), |results| results.reasons_on(node))
    }

    /// Whether the node fails only rules that the same pods, placed in another order, could meet.
    pub(crate) fn fails_only_by_order(&mut self, pod: PodId, node: NodeId) -> bool {
        self.survey(pod, Holds::Ignored, Hidden::default(), |results| {
            results.fails_only_by_order(node)
        })
    }

    /// Runs every filter on every node, and hands the results to `read`.
    fn survey<T>(
        &mut self,
        pod: PodId,
        holds: Holds,
        hidden: Hidden,
        read: impl FnOnce(FilterResults) -> T,
    ) -> T {
        self.shed_topologies();
        let survey = |Self { state, index, filters, order, .. }: &mut Self, id| {
            let (cx, shape, holds) = (index.over(state), state.shape(id), holds.if_any(state));
            order.prepare(state, &shape.size);
            let checks = filters.prepare(cx, id, holds);
            let case = Case { cx, state, shape, order, holds, hidden };
            read(FilterResults::new(case, &checks.survey(case)))
        };
        if self.is_generalised(pod) {
            let profile = Profile::clone(self.profile_of(pod));
            return self.with_shape(profile, self.pod_shape(pod).priority, survey);
        }
        survey(self, self.shape_of(pod))
    }

    /// Makes the changes, finds the nodes that then take the pod, and undoes them.
    fn opened_by(&mut self, pod: PodId, steps: &[Change]) -> Vec<Name> {
        let mut profile = Profile::clone(self.profile_of(pod));
        // Nodes are edited in place, since a copy would have to build its indexes afresh.
        let (mut originals, layout_version) = (Vec::new(), self.layout_version);
        self.begin();
        for step in steps {
            match &step.edit {
                Edit::Pod(edit) => edit(&mut profile),
                Edit::Vacate(pods) => pods.iter().for_each(|pod| self.unplace(*pod)),
                Edit::Nodes(nodes, edit) => {
                    for id in nodes {
                        let mut node = self.state.node(*id).clone();
                        originals.push((*id, node.clone()));
                        edit(&mut node);
                        self.replace_node(*id, node, true);
                    }
                }
            }
        }
        let priority = self.pod_shape(pod).priority;
        let opened = self.with_shape(profile, priority, |it, id| it.feasible(id, Holds::Ignored));
        self.rollback();
        originals.into_iter().rev().for_each(|(id, node)| self.replace_node(id, node, true));
        self.state.layout_version = layout_version;
        self.sorted_names(&opened)
    }
}
