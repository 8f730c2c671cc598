//! Plans tried on the cluster inside a trial, which the caller then commits or drops.
//!
//! Scheduling and explaining run the same planner, on the live cluster and on a snapshot's overlay.

mod clearing;
mod laws;
mod packing;
mod quota_cut;
mod status;
mod victims;

pub(crate) use clearing::{Clearance, Ranking};
pub(crate) use laws::Grounds;
pub(crate) use status::Detail;
pub(crate) use victims::Victim;

use crate::cluster::{Cluster, NodeSet};
use crate::ids::{NodeId, PodId, QueueId};
use crate::ledger::{Ledger, Pod, Request};
use crate::model::{Name, Time};
use crate::queue::{Books, Limit};

/// Where each member of a unit goes.
pub(crate) type Seating = Vec<(PodId, NodeId)>;

pub(crate) struct Planner<'a> {
    pub(crate) cluster: &'a mut Cluster,
    pub(crate) books: &'a Books,
    pub(crate) ledger: &'a Ledger,
    /// Pods and nodes looked at so far, by which the caller paces retries.
    pub(crate) work: usize,
    /// When a pod that was too young, or was spared, first becomes a possible victim.
    pub(crate) ripe_at: Option<Time>,
    pub(crate) detail: Detail,
    /// A disruption budget that kept a victim off the plan.
    blocking_budget: Option<(Name, Name)>,
}

impl<'a> Planner<'a> {
    pub(crate) fn new(cluster: &'a mut Cluster, books: &'a Books, ledger: &'a Ledger) -> Self {
        Self {
            cluster,
            books,
            ledger,
            work: 0,
            ripe_at: None,
            detail: Detail::Full,
            blocking_budget: None,
        }
    }

    /// A single pod as a unit. One that joins a placed gang keeps to the gang's domain.
    pub(crate) fn request_of(&self, pod: PodId) -> Request {
        let size = self.cluster.size_of(pod).clone();
        let mut request = Request { lead: pod, members: vec![pod], size, ..Request::default() };
        if let Some(gang) = self.ledger.pod(pod).gang.map(|gang| self.ledger.gang(gang)) {
            request.domain = gang
                .topology
                .as_ref()
                .and_then(|topology| self.domain_of(&gang.members, &topology.key));
            request.topology = request.domain.as_ref().and(gang.topology.clone());
        }
        request
    }

    /// The value of a node label where the first placed one of these pods is.
    pub(crate) fn domain_of<'p>(
        &self,
        pods: impl IntoIterator<Item = &'p PodId>,
        key: &str,
    ) -> Option<Name> {
        let staying = pods.into_iter().filter(|pod| !self.ledger.pod(**pod).is_departing());
        let node = staying
            .filter_map(|pod| self.cluster.node_of(*pod))
            .find(|node| self.cluster.is_present(*node))?;
        self.cluster.node_view(node).labels.get(key).cloned()
    }

    /// The line checks a request against its lead's limits. That says too little if a spare stood
    /// in, or the members are of several applications.
    pub(crate) fn limit_on_seating(&self, request: &Request, seating: &Seating) -> Option<Limit> {
        let app_of = |pod: PodId| self.ledger.pod(pod).app();
        if request.spares.is_empty()
            && seating.iter().all(|(pod, _)| app_of(*pod) == app_of(request.lead))
        {
            return None;
        }
        let members =
            seating.iter().filter_map(|(pod, _)| Some((app_of(*pod)?, self.cluster.size_of(*pod))));
        self.books.limit_on_all(&members.collect::<Vec<_>>())
    }

    /// Runs `attempt` in a nested trial that is kept only if it succeeds.
    fn attempt<T>(&mut self, attempt: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.cluster.begin();
        let outcome = attempt(self);
        if outcome.is_some() {
            self.cluster.commit();
        } else {
            self.cluster.rollback();
        }
        outcome
    }

    /// Runs `look` in a nested trial that is always dropped.
    pub(crate) fn dry_run<T>(&mut self, look: impl FnOnce(&mut Self) -> T) -> T {
        self.cluster.begin();
        let outcome = look(self);
        self.cluster.rollback();
        outcome
    }

    fn leaf_of(&self, pod: &Pod) -> Option<QueueId> {
        pod.app().map(|app| self.books.leaf_of(app))
    }

    /// `namespace/name`.
    pub(crate) fn pod_name(&self, pod: PodId) -> String {
        format!("{}/{}", self.cluster.profile_of(pod).namespace, self.ledger.pod(pod).name)
    }
}

/// From `queue` up to the root.
pub(crate) fn ancestry(books: &Books, queue: QueueId) -> impl Iterator<Item = QueueId> + '_ {
    std::iter::successors(Some(queue), |queue| books.parent(*queue))
}

fn node_set(nodes: impl IntoIterator<Item = NodeId>) -> NodeSet {
    nodes.into_iter().map(NodeId::index).collect()
}
