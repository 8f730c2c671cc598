//! A private copy of the partition, on which steps are made.

use std::sync::Arc;

use super::Advisor;
use super::step::Step;
use crate::cluster::{Change, Cluster, Edit};
use crate::ids::{AppId, NodeId, PodId};
use crate::model::{Gang, Name, Profile, RunLimit, TaskGroup};
use crate::plan::Planner;
use crate::queue::Queues;
use crate::resource::Totals;
use crate::workloads::{
    Declaration, GangId, GroupTree, PodRecord, PodState, Role, Unit, Workloads,
};

/// What making a copy costs, beyond its nodes and waiting pods.
const WORK_PER_COPY: usize = 200;

pub(super) struct WhatIf<'a> {
    pub(super) cluster: Cluster,
    pub(super) queues: Queues,
    pub(super) workloads: Workloads,
    /// The pod whose unit is to start.
    pub(super) pod: PodId,
    pub(super) reader: Option<&'a Name>,
    /// Berth's pods that were on no node, and those that steps have made.
    pub(super) unplaced: Vec<PodId>,
    pub(super) work: usize,
}

impl<'a> WhatIf<'a> {
    pub(super) fn new(advisor: &Advisor, pod: PodId, reader: Option<&'a Name>) -> Self {
        Self {
            cluster: advisor.cluster.overlay(),
            queues: Queues::thaw(advisor.queues),
            workloads: advisor.workloads.clone(),
            pod,
            reader,
            unplaced: advisor.unplaced.clone(),
            work: WORK_PER_COPY + advisor.cluster.present_count() + advisor.unplaced.len(),
        }
    }

    /// Runs the planner on the copy, and counts its work.
    pub(super) fn planner<T>(&mut self, plan: impl FnOnce(&mut Planner<'_>) -> T) -> T {
        let mut planner = Planner::new(&mut self.cluster, &self.queues, &self.workloads);
        planner.reader = self.reader.cloned();
        let answer = plan(&mut planner);
        self.work += planner.all_work() + 1;
        answer
    }

    pub(super) fn hides_nodes(&self) -> bool {
        self.reader.is_some() && self.workloads.options.hide_node_details
    }

    pub(super) fn app(&self) -> Option<AppId> {
        self.workloads.pod(self.pod).app()
    }

    /// The gang that the pod must start with, if any.
    pub(super) fn gang(&self) -> Option<GangId> {
        let pod = self.workloads.pod(self.pod);
        pod.gang.filter(|_| !matches!(pod.state, PodState::Queued(_)))
    }

    /// Lists the pod, or the members of its gang that are on no node.
    pub(super) fn companions(&self) -> Vec<PodId> {
        let Some(gang) = self.gang() else { return vec![self.pod] };
        let waiting =
            self.workloads.members(gang).filter(|(_, it)| !(it.has_room() || it.is_departing()));
        waiting.map(|(id, _)| id).collect()
    }

    pub(super) fn make(&mut self, step: &Step) {
        let companions = self.companions();
        match step {
            Step::Ungate => {
                companions.iter().for_each(|id| self.workloads.pod_mut(*id).gated = false)
            }
            Step::Correct => {
                for id in companions {
                    if let Some(extras) =
                        self.workloads.pod_mut(id).extras.as_mut().map(Arc::make_mut)
                    {
                        (extras.fault, extras.quota_fault) = (None, None);
                    }
                }
            }
            Step::DropUnsupported => {
                let edit = |it: &mut Profile| Arc::make_mut(&mut it.rules).unsupported.clear();
                companions.iter().for_each(|id| self.cluster.edit_profile(*id, edit));
                self.note_edited(&companions);
            }
            Step::SubmitTo(_) | Step::AddQueue(_) | Step::Allow(_) => self.admit(step),
            Step::Declare => self.redeclare(|gang| {
                let min_members = companions.len() as u32;
                gang.groups = vec![TaskGroup { min_members, ..TaskGroup::default() }];
            }),
            Step::AddMembers { model, count } => (0..*count).for_each(|_| self.copy_member(*model)),
            Step::Shrink { group, by } => {
                self.redeclare(|it| it.groups[*group].min_members -= *by as u32)
            }
            Step::Prefer(key) => self.redeclare(|gang| {
                let levels = gang.groups.iter_mut().flat_map(|it| &mut it.topology);
                levels.chain(&mut gang.topology).for_each(|it| it.preferred |= it.key == *key);
            }),
            Step::Relevel(written, meant) => self.redeclare(|gang| {
                let levels = gang.groups.iter_mut().flat_map(|it| &mut it.topology);
                let keys =
                    levels.chain(&mut gang.topology).map(|it| &mut it.key).chain(&mut gang.levels);
                keys.filter(|key| *key == written).for_each(|key| *key = meant.clone());
            }),
            Step::Rename(written, meant) => {
                let rename = |(name, amount): (&Name, i64)| {
                    (if name == written { meant } else { name }.clone(), amount)
                };
                let edit =
                    |pod: &mut Profile| pod.request = pod.request.iter().map(rename).collect();
                companions.iter().for_each(|id| self.cluster.edit_profile(*id, edit));
                self.note_edited(&companions);
            }
            Step::Raise(limit, raise) => {
                self.app()
                    .into_iter()
                    .for_each(|app| self.queues.raise(*limit, app, raise.as_ref()));
            }
            Step::Lower(resource, value) => {
                self.cluster.edit_profile(self.pod, |pod| {
                    let asked = pod.request.iter().map(|(name, amount)| (name.clone(), amount));
                    pod.request = [(resource.clone(), *value)].into_iter().chain(asked).collect();
                });
                self.note_edited(&[self.pod]);
            }
            Step::Change(Change { edit: Edit::Vacate(_), .. }, _) | Step::End { .. } => {
                self.end(step.ended_pods());
            }
            Step::Change(change, pods) => {
                self.cluster.make_change(change, pods);
                if matches!(change.edit, Edit::Pod(_)) {
                    self.note_edited(pods);
                }
            }
            Step::AddNodes { model, count } => self.add_nodes(*model, *count),
            Step::TimeLimit(duration) => {
                for id in companions {
                    let extras = self.workloads.pod_mut(id).extras.get_or_insert_default();
                    Arc::make_mut(extras).limit =
                        Some(RunLimit { duration: *duration, is_soft: true });
                }
            }
            Step::Front => {
                let job = self.workloads.job_of(&self.cluster, self.pod);
                for id in &self.unplaced {
                    let is_front = self.workloads.job_of(&self.cluster, *id) == job;
                    if self.workloads.pod(*id).is_front != is_front {
                        self.workloads.pod_mut(*id).is_front = is_front;
                    }
                }
            }
        }
    }

    /// Ends the reservation of a unit whose pods have changed, as the scheduler does.
    fn note_edited(&mut self, pods: &[PodId]) {
        if self.gang().is_some() {
            pods.iter().for_each(|pod| self.cluster.set_in_gang(*pod, true));
        }
        self.end_reservation(self.workloads.unit_of(self.pod));
    }

    /// Returns whether it had one.
    pub(super) fn end_reservation(&mut self, unit: Unit) -> bool {
        let held = self.workloads.reservations.remove(&unit);
        held.iter().flat_map(|it| &it.members).for_each(|pod| self.cluster.unhold(*pod));
        held.is_some()
    }

    fn redeclare(&mut self, edit: impl FnOnce(&mut Gang)) {
        let Some(id) = self.gang() else { return };
        self.end_reservation(Unit::Gang(id));
        let gang = self.workloads.gang_mut(id);
        let mut declared = gang.tree().map(|tree| tree.declaration()).unwrap_or_default();
        edit(&mut declared);
        if let Ok(tree) = GroupTree::new(declared) {
            (gang.declaration, gang.request) = (Declaration::Groups(Arc::new(tree)), None);
        }
    }

    fn copy_member(&mut self, model: PodId) {
        let (id, record) = (self.cluster.first_unused_pod(), self.workloads.pod(model).clone());
        let Some(gang) = record.gang else { return };
        self.cluster.add_pod(id, self.cluster.profile_of(model).clone(), record.priority);
        self.cluster.set_in_gang(id, true);
        let (created, sequence) = (self.workloads.now, u64::MAX / 2 + u64::from(id.0));
        let (state, role) = (PodState::InGang, Role::Real);
        *self.workloads.pod_mut(id) = PodRecord { state, role, created, sequence, ..record };
        self.workloads.gang_mut(gang).members.insert(id);
        self.unplaced.push(id);
    }

    /// Adds copies of a node, each with the room that its DaemonSets' pods would leave.
    fn add_nodes(&mut self, model: NodeId, count: usize) {
        let mut overhead = Totals::default();
        let pods = self.cluster.pods_on(model).iter();
        let daemons = pods.filter(|pod| self.workloads.pod(**pod).required_node().is_some());
        daemons.for_each(|pod| overhead.add(self.cluster.size_of(*pod)));
        self.cluster.copy_node(model, count, &overhead.to_size());
        self.queues.set_capacity(&self.cluster.capacity_with_flavors());
        self.work += 4 * count;
    }

    /// Takes running pods off their nodes and their queues.
    pub(super) fn end(&mut self, pods: impl Iterator<Item = PodId>) {
        let mut pods = pods.peekable();
        if pods.peek().is_some() {
            // Outside a trial their devices stay taken until their claims are released. It is never closed.
            self.cluster.begin();
        }
        for id in pods {
            let pod = self.workloads.pod(id);
            if let Some(app) = pod.app().filter(|_| pod.state.is_placed()) {
                self.queues.refund_in_thawed(app, pod.charged(self.cluster.size_of(id)));
            }
            self.cluster.unplace(id);
            self.workloads.pod_mut(id).state = PodState::Idle;
            self.work += 4;
        }
    }
}
