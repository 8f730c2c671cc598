//! Which gang a pod is in, and what its moves mean for that gang.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::Pods;
use crate::ids::{IdPool, NodeId, PodId};
use crate::model::{Name, Resources};
use crate::plan::Placements;
use crate::queue::Limit;
use crate::workloads::{Declaration, Demand, GangId, GangRecord, Phase, PodRecord, PodState, Role};

#[derive(Default)]
pub(super) struct GangIndex {
    by_name: foldhash::HashMap<Name, GangId>,
    ids: IdPool,
    /// The member that waits for each placeholder to go.
    successors: FxHashMap<PodId, PodId>,
    /// By namespace.
    absent_members: foldhash::HashMap<Name, usize>,
    oversized: BTreeMap<GangId, Demand>,
}

impl Pods {
    pub fn gang_count(&self) -> usize {
        self.gangs.by_name.len()
    }

    pub fn absent_members_in(&self, namespace: &Name) -> usize {
        self.gangs.absent_members.get(namespace).copied().unwrap_or(0)
    }

    /// The gangs that have too many absent members to be given any, and what those would need.
    pub fn oversized_gangs(&self) -> &BTreeMap<GangId, Demand> {
        &self.gangs.oversized
    }

    pub fn oversized_gangs_mut(&mut self) -> &mut BTreeMap<GangId, Demand> {
        &mut self.gangs.oversized
    }

    fn count_if_absent(&mut self, id: PodId, by: isize) {
        if self.pod(id).role != Role::Absent {
            return;
        }
        let namespace = &self.state.cluster.profile_of(id).namespace;
        match self.absent_members_in(namespace).saturating_add_signed(by) {
            0 => self.gangs.absent_members.remove(namespace),
            count => self.gangs.absent_members.insert(namespace.clone(), count),
        };
    }

    pub fn find_gang(&self, name: &Name) -> Option<GangId> {
        self.gangs.by_name.get(name).copied()
    }

    /// The gang with this name, created if need be.
    pub fn gang_named(&mut self, name: &Name) -> GangId {
        *self.gangs.by_name.entry(name.clone()).or_insert_with(|| {
            let id = GangId(self.gangs.ids.take());
            self.state.workloads.gang_mut(id).name = name.clone();
            id
        })
    }

    pub fn forget_gang_if_unused(&mut self, id: GangId) {
        let gang = self.state.workloads.gang(id);
        if gang.declaration != Declaration::Undeclared || !gang.members.is_empty() {
            return;
        }
        self.gangs.by_name.remove(&gang.name);
        self.set_gang_deadline(id, None);
        *self.workloads.gang_mut(id) = GangRecord::default();
        self.gangs_to_review.remove(&id);
        self.gangs.oversized.remove(&id);
        self.reservations.forget_gang(id);
        self.gangs.ids.give_back(id.0);
    }

    /// Adds an idle pod to the gang that it names, if any.
    pub fn join_gang(&mut self, id: PodId) {
        let by_placeholders = self.policy().placeholder_gangs;
        let gang = if by_placeholders {
            self.placeholder_gang_of(id)
        } else {
            let name = self.pod(id).extras.as_ref().and_then(|extras| extras.gang.clone());
            name.map(|name| self.gang_named(&name))
        };
        let Some(gang) = gang else { return };
        let pod = self.state.workloads.pod_mut(id);
        // A member of such a gang that arrives on a node took a placeholder's place.
        (pod.gang, pod.in_minimum) = (Some(gang), by_placeholders);
        self.count_if_absent(id, 1);
        self.workloads.gang_mut(gang).members.insert(id);
        self.cluster.set_in_gang(id, true);
        self.mark_gang(gang);
    }

    /// The gang of the pod's application, which a placeholder founds if there is none.
    fn placeholder_gang_of(&mut self, id: PodId) -> Option<GangId> {
        let (name, pod) = (self.application_of(id), self.pod(id));
        let founds = pod.role == Role::Placeholder && !name.is_empty();
        self.find_gang(&name).filter(|_| !pod.task_group().is_empty()).or_else(|| {
            let gang = founds.then(|| self.gang_named(&name))?;
            let declaration = Declaration::Placeholders(Resources::default());
            self.workloads.gang_mut(gang).declaration = declaration;
            Some(gang)
        })
    }

    /// Takes an idle pod out of its gang, if it has one.
    pub fn leave_gang(&mut self, id: PodId) {
        let Some(gang) = self.pod(id).gang else { return };
        let pod = self.state.workloads.pod_mut(id);
        (pod.gang, pod.in_minimum) = (None, false);
        self.count_if_absent(id, -1);
        self.workloads.gang_mut(gang).members.remove(&id);
        self.cluster.set_in_gang(id, false);
        self.mark_gang(gang);
    }

    /// Has a gang that is still starting gather again, if this pod is part of its minimum.
    pub fn reopen_gang_of(&mut self, id: PodId) {
        if let PodRecord { gang: Some(gang), in_minimum: true, .. } = *self.pod(id) {
            self.workloads.gang_mut(gang).reopen();
        }
    }

    /// Records the decisions of a gang whose members the cluster has on their nodes.
    pub(super) fn commit_gang(&mut self, id: GangId, placements: &Placements) {
        if !self.workloads.members(id).any(|(_, pod)| pod.has_room()) {
            let deadline = self.now() + self.workloads.gang(id).timeout();
            self.set_gang_deadline(id, Some(deadline));
        }
        self.workloads.gang_mut(id).phase = Phase::Placed;
        self.reservations.forget_gang(id);
        let real = placements.iter().filter(|(pod, _)| self.pod(*pod).role != Role::Absent);
        let together = real.count() as u32;
        for &(pod, node) in placements {
            self.workloads.pod_mut(pod).in_minimum = true;
            self.decide(pod, node, together);
        }
        self.mark_gang(id);
    }

    /// Has an idle member wait for the placeholder to go.
    pub fn set_successor(&mut self, placeholder: PodId, member: PodId) {
        self.set_state(member, PodState::Replacing(placeholder));
        self.gangs.successors.insert(placeholder, member);
    }

    pub fn has_successor(&self, placeholder: PodId) -> bool {
        self.gangs.successors.contains_key(&placeholder)
    }

    pub fn take_successor(&mut self, placeholder: PodId) -> Option<PodId> {
        let successors = &mut self.gangs.successors;
        if successors.is_empty() { None } else { successors.remove(&placeholder) }
    }

    /// Puts a member on the node that its placeholder has left, else wherever it fits, else in line.
    pub fn take_over(&mut self, member: PodId, node: Option<NodeId>) {
        self.make_idle(member);
        let (pod, size) = (self.pod(member), &*self.cluster.least_charge(member));
        // The gang has started already, so a pause does not hold its members back.
        let holds = |limit| !matches!(limit, Limit::Paused(_));
        if pod.app().is_none_or(|app| self.queues.limit_for(app, size).is_some_and(holds)) {
            return self.enqueue(member);
        }
        let may_roam = pod.gang.is_none_or(|gang| !self.workloads.gang(gang).has_level());
        let quota = self.flavor_quota(member);
        self.cluster.set_flavor_quota(quota);
        let own = node.filter(|node| self.fits_despite_holds(member, *node));
        let node = own.or_else(|| may_roam.then(|| self.cluster.choose(member, None))?);
        self.cluster.set_flavor_quota(None);
        let Some(node) = node else { return self.enqueue(member) };
        self.cluster.place(member, node);
        self.decide(member, node, 1);
        self.workloads.pod_mut(member).in_minimum = true;
    }
}
