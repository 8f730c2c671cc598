//! One pending pod judged against the partition as it stands.

use super::Snapshot;
use crate::cluster::Cluster;
use crate::cluster::view::NodeReport;
use crate::ids::{NodeId, PodId};
use crate::ledger::{Pod, PodState, Role, Unit};
use crate::model::{Name, WaitReason};
use crate::plan::Planner;
use crate::queue::Limit;

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Explanation {
    pub namespace: Name,
    pub name: Name,
    pub queue: Name,
    pub reason: Option<WaitReason>,
    pub place_in_line: Option<u32>,
    /// Its diagnosis ends with the notes.
    pub nodes: NodeReport,
    pub node_reasons: Vec<String>,
    /// Quota, gang, reservation and preemption facts.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ExplainError {
    #[error("there is no pod {0}")]
    NoSuchPod(String),
    #[error("pod {pod} is not pending: it is on node {node}")]
    NotPending { pod: String, node: Name },
    #[error("there is no node {0}")]
    NoSuchNode(String),
}

impl Snapshot {
    /// With `node`, also gives every reason for that node.
    pub fn explain(
        &self,
        namespace: &str,
        name: &str,
        node: Option<&str>,
    ) -> Result<Explanation, ExplainError> {
        let node = self.node_named(node)?;
        let named = |(id, pod): &(PodId, &Pod)| {
            pod.name == name && self.cluster.profile_of(*id).namespace == namespace
        };
        let pod = format!("{namespace}/{name}");
        // The pods on no node are the likely ones, and far quicker to go through than all.
        let mut waiting = self.cluster.unplaced().map(|id| (id, self.ledger.pod(id)));
        let Some((id, _)) = waiting.find(named).or_else(|| self.ledger.pods().find(named)) else {
            return Err(ExplainError::NoSuchPod(pod));
        };
        if let Some(node) = self.cluster.node_of(id) {
            return Err(ExplainError::NotPending {
                pod,
                node: self.cluster.node_name(node).clone(),
            });
        }
        Ok(self.explanation(&mut self.cluster.overlay(), id, node))
    }

    /// Every pending pod, each on its own, sorted by namespace and name.
    pub fn explain_all<'a>(
        &'a self,
        node: Option<&'a str>,
    ) -> Result<impl Iterator<Item = Explanation> + 'a, ExplainError> {
        let node = self.node_named(node)?;
        let pending = self
            .ledger
            .pods()
            .filter(|(_, pod)| !pod.state.is_placed() && pod.role != Role::Absent);
        let mut pending: Vec<_> = pending
            .map(|(id, pod)| (&self.cluster.profile_of(id).namespace, &pod.name, id))
            .collect();
        pending.sort_unstable();
        let mut cluster = self.cluster.overlay();
        Ok(pending.into_iter().map(move |(_, _, id)| self.explanation(&mut cluster, id, node)))
    }

    fn node_named(&self, name: Option<&str>) -> Result<Option<NodeId>, ExplainError> {
        let find =
            |name: &str| self.cluster.nodes().find(|node| self.cluster.node_name(*node) == name);
        name.map(|name| find(name).ok_or_else(|| ExplainError::NoSuchNode(name.to_owned())))
            .transpose()
    }

    fn explanation(&self, cluster: &mut Cluster, id: PodId, node: Option<NodeId>) -> Explanation {
        let pod = self.ledger.pod(id);
        let lead = self.lead_of(id);
        let mut nodes = cluster.report(id);
        let node_reasons = node.map(|node| cluster.node_reasons(id, node)).unwrap_or_default();

        let mut planner = Planner::new(cluster, &self.books, &self.ledger);
        let limit = self.limit_on(id, lead);
        let is_alone = matches!(pod.state, PodState::InLine(_)) && limit.is_none();
        let status = match is_alone && nodes.feasible_nodes.is_empty() {
            true => Some(planner.status_without_nodes(id)),
            false => planner.status(id, limit),
        };
        let reason = status.as_ref().map(|status| status.reason);
        let mut notes = Vec::new();
        if pod.gated {
            notes.push(
                "The pod has scheduling gates, and is not scheduled until they are removed."
                    .to_owned(),
            );
        } else if pod.state == PodState::BackingOff {
            notes.push("Its last bind was refused; it is tried again after a delay.".to_owned());
        }
        if let Some(status) = status {
            // The report ignores holds, so the status has news only when the report found nodes.
            notes.extend(
                Some(status.diagnosis)
                    .filter(|text| !text.is_empty() && !nodes.feasible_nodes.is_empty()),
            );
            notes.extend(status.notes);
        }
        notes.extend(planner.reservation_notes(id));
        for note in &notes {
            nodes.diagnosis = format!("{} {note}", nodes.diagnosis).trim_start().to_owned();
        }
        Explanation {
            namespace: self.cluster.profile_of(id).namespace.clone(),
            name: pod.name.clone(),
            queue: pod
                .app()
                .map(|app| self.books.path(self.books.leaf_of(app)).clone())
                .unwrap_or_default(),
            reason,
            place_in_line: self.books.place_in_line(lead),
            nodes,
            node_reasons,
            notes,
        }
    }

    pub(super) fn lead_of(&self, id: PodId) -> PodId {
        match self.ledger.unit_of(id) {
            Unit::Gang(gang) => {
                self.ledger.gang(gang).request.as_ref().map_or(id, |request| request.lead)
            }
            Unit::Pod(_) => id,
        }
    }

    /// The limit that binds now, or else the one that bound when the pods ahead were last counted.
    pub(super) fn limit_on(&self, id: PodId, lead: PodId) -> Option<Limit> {
        let size = match self.ledger.unit_of(id) {
            Unit::Gang(gang) => &self.ledger.gang(gang).request.as_ref()?.size,
            Unit::Pod(_) => self.cluster.size_of(id),
        };
        let binding_now = self.books.limit_for(self.ledger.pod(lead).app()?, size);
        binding_now.or_else(|| self.ledger.limit_on(lead))
    }
}
