//! A pod's transitions, each keeping the cluster, the queues, the holds and its gang in step.

mod directory;
mod gangs;
mod lookahead;
mod terminating;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use self::directory::Directory;
use self::gangs::GangIndex;
pub(super) use self::lookahead::LOOKAHEAD;
use self::terminating::Deadlines;
use super::holds::{Nominations, Reservations};
use super::state::{State, WORK_PER_ALLOCATION};
use crate::ids::{NodeId, PodId};
use crate::model::Uid;
use crate::model::{Name, Output, Profile, ReleaseKind};
use crate::plan::Placements;
use crate::workloads::{Departure, Owner, PodRecord, PodState, Request, Role, Unit};

/// The shared state, to which it derefs, with all that must be undone when a pod moves.
#[derive(Default)]
pub(super) struct Pods {
    pub state: State,
    pub reservations: Reservations,
    pub nominations: Nominations,
    directory: Directory,
    gangs: GangIndex,
    deadlines: Deadlines,
    /// Pods that have appeared or grown on a node without our having checked that they fit.
    forced: Vec<(PodId, NodeId)>,
}

impl Deref for Pods {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Pods {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

impl Pods {
    pub fn new(state: State) -> Self {
        Self { state, ..Self::default() }
    }

    pub fn count(&self) -> usize {
        self.directory.len()
    }

    pub fn find(&self, key: &Uid) -> Option<PodId> {
        self.directory.find(&self.workloads, key)
    }

    /// An application's pods. Those on no node come first, so that removing them in order places none.
    pub fn of_application(&self, id: &Name) -> Vec<PodId> {
        let mut pods = match self.queues.find_application(id) {
            Some(app) => self.directory.pods_of(app).to_vec(),
            None => self.of_unadmitted(id),
        };
        pods.sort_by_key(|pod| self.pod(*pod).state == PodState::Bound);
        pods
    }

    pub fn of_unadmitted(&self, id: &Name) -> Vec<PodId> {
        self.directory.unadmitted(id).collect()
    }

    /// Enters a pod in every record, idle.
    pub fn add(&mut self, pod: PodRecord, profile: Arc<Profile>) -> PodId {
        let (id, sequence) = self.directory.add(&pod.key);
        self.cluster.add_pod(id, profile, pod.priority);
        *self.workloads.pod_mut(id) = PodRecord { sequence, state: PodState::Idle, ..pod };
        self.directory.join_owner(&mut self.state, id);
        if self.pod(id).extras.is_some() {
            self.join_gang(id);
        }
        id
    }

    /// Takes a pod out of every record. A member that waited for its room gets it.
    pub fn remove(&mut self, id: PodId) {
        self.reservations.quota.note_end(&self.state, id);
        let node = self.cluster.node_of(id);
        self.note_run(id);
        self.make_idle(id);
        if !self.workloads.spared.is_empty() {
            self.workloads.spared.remove(&id);
        }
        self.forget_loan(id);
        self.nominations.remove_victim(id);
        self.deadlines.remove(id);
        let successor = self.take_successor(id);
        self.leave_gang(id);
        self.directory.leave_owner(&mut self.state, id);
        self.cluster.remove_pod(id);
        self.waiting.forget(id);
        let PodRecord { key, .. } = std::mem::take(self.workloads.pod_mut(id));
        self.directory.remove(id, &key);
        if let Some(member) = successor {
            self.take_over(member, node);
        }
    }

    /// Records how long a pod that is being removed has run, if it ran to its own end.
    fn note_run(&mut self, id: PodId) {
        let pod = self.pod(id);
        let is_job = pod.state == PodState::Bound && pod.role == Role::Real && !pod.is_endless();
        if let Some(app) = pod.app().filter(|_| is_job && !pod.was_asked_to_go) {
            let (run, gang) =
                (self.now().since(pod.started), pod.gang.map(|it| (it.0, pod.started)));
            self.queues.note_run(app, run, gang);
        }
    }

    /// Removes pods that have stopped, and echoes each allocation if the policy asks for that.
    pub fn remove_stopped(&mut self, pods: impl IntoIterator<Item = PodId>, why: &str) {
        for id in pods {
            let pod = self.pod(id);
            if pod.state == PodState::Vacant {
                continue;
            }
            if self.policy().owns_allocations && pod.state == PodState::Bound && pod.app().is_some()
            {
                self.send_release(id, ReleaseKind::Stopped, why.to_owned());
            }
            self.remove(id);
        }
    }

    /// Asks for the pod to go. It stays charged until the cluster says that it has.
    pub fn ask_to_leave(&mut self, id: PodId, kind: ReleaseKind, message: String) {
        let pod = self.pod(id);
        if pod.role == Role::Absent {
            return self.remove(id);
        }
        if !pod.can_be_asked_to_go() || self.workloads.options.observe_only {
            return;
        }
        // Such a caller confirms only the release of an allocation.
        let is_over = self.policy().owns_allocations && pod.state != PodState::Bound;
        self.send_release(id, kind, message);
        if is_over { self.remove(id) } else { self.set_departure(id, Departure::Asked) }
    }

    pub fn send_release(&mut self, id: PodId, kind: ReleaseKind, message: String) {
        let (application, key) = (self.application_of(id), self.pod(id).key.clone());
        self.outputs.push(Output::Release { application, key, kind, message });
    }

    pub fn set_departure(&mut self, id: PodId, departure: Departure) {
        let pod = self.pod(id);
        if pod.departure == departure {
            return;
        }
        let (was_leaving, is_placed) = (pod.is_leaving(), pod.state.is_placed());
        if !is_placed {
            self.make_idle(id);
        }
        let pod = self.workloads.pod_mut(id);
        pod.departure = departure;
        if !departure.is_terminating() {
            pod.was_asked_to_go = departure == Departure::Asked;
        }
        if is_placed && was_leaving != self.pod(id).is_leaving() {
            self.count_departure(id, if was_leaving { -1 } else { 1 });
            self.replan_gang_of(id);
        }
        if departure.is_terminating() {
            self.cluster.set_terminating(id);
        }
        self.changes += 1;
        self.mark_gang_of(id);
    }

    /// Frees whatever the pod had: its place in line, its hold or its node.
    pub fn make_idle(&mut self, id: PodId) {
        self.mark_gang_of(id);
        let state = &mut self.state;
        match (state.pod(id).state, state.pod(id).gang) {
            (PodState::Queued(_), _) => {
                self.reservations.pass_on(state, id);
                self.dequeue(Unit::Pod(id));
            }
            (PodState::InGang, Some(gang)) => self.dequeue(Unit::Gang(gang)),
            (PodState::Nominated, _) => {
                self.nominations.abandon(state, state.workloads.unit_of(id));
                return self.make_idle(id);
            }
            (PodState::Replacing(placeholder), _) => _ = self.take_successor(placeholder),
            (PodState::Idle, _) => state.cluster.unhold(id),
            _ => {
                if let Some(node) = state.cluster.node_of(id) {
                    self.reservations.note_leaving(state, id, node);
                    state.cluster.unplace(id);
                    self.nominations.note_left(state, node);
                    state.refund(id);
                    self.replan_gang_of(id);
                }
            }
        }
        self.changes += 1;
        self.set_state(id, PodState::Idle);
    }

    /// Ends the nomination of the rest of a gang, which counted on this member keeping its node.
    fn replan_gang_of(&mut self, id: PodId) {
        if let Some(gang) = self.pod(id).gang {
            self.nominations.abandon(&mut self.state, Unit::Gang(gang));
        }
    }

    /// Frees whatever the pod had, and has it wait again.
    pub fn start_over(&mut self, id: PodId) {
        self.reopen_gang_of(id);
        self.make_idle(id);
        self.make_pending(id);
    }

    /// Takes a unit out of line, if it is in it.
    pub fn dequeue(&mut self, unit: Unit) {
        self.reservations.dequeue_unit(&mut self.state, unit);
    }

    /// Makes a change while the pod is idle, and then puts it back on its node or in line.
    pub fn rewrite(&mut self, id: PodId, change: impl FnOnce(&mut Self)) {
        let (state, node) = (self.pod(id).state, self.cluster.node_of(id));
        let (size, assignment) = (self.cluster.size_of(id).clone(), self.cluster.assignment_of(id));
        self.make_idle(id);
        change(self);
        let Some(node) = node else { return self.make_pending(id) };
        self.cluster.restore(id, node, assignment);
        self.charge(id, state);
        if size != *self.cluster.size_of(id) {
            self.note_forced(id, node);
        }
    }

    /// Gives an idle pod another profile, and the shape that goes with its priority.
    pub fn reshape(&mut self, id: PodId, profile: &Arc<Profile>) {
        let State { cluster, workloads, .. } = &mut self.state;
        cluster.remove_pod(id);
        cluster.add_pod(id, profile.clone(), workloads.pod(id).priority);
        if workloads.pod(id).departure.is_terminating() {
            cluster.set_terminating(id);
        }
    }

    /// Moves an idle pod to another application.
    pub fn set_owner(&mut self, id: PodId, owner: Owner) {
        self.directory.leave_owner(&mut self.state, id);
        self.workloads.pod_mut(id).owner = owner;
        self.directory.join_owner(&mut self.state, id);
    }

    /// Notes that the pod has appeared or grown on the node without our having checked that it fits.
    pub fn note_forced(&mut self, id: PodId, node: NodeId) {
        if self.workloads.state_complete {
            self.nominations.recheck_node(&self.state, node);
            self.forced.push((id, node));
        }
    }

    pub fn take_forced(&mut self) -> Option<(PodId, NodeId)> {
        self.forced.pop()
    }

    /// Places a unit that is in line, whole or not at all.
    pub fn place_unit(&mut self, unit: Unit, request: &Request) -> bool {
        let Some(placements) = self.plan(|it| it.place_in_quota(request)) else {
            return false;
        };
        self.start_unit(unit, &placements);
        true
    }

    /// Takes out of line a unit whose members the cluster has just placed, and decides on them.
    pub fn start_unit(&mut self, unit: Unit, placements: &Placements) {
        self.dequeue(unit);
        self.commit(unit, placements);
    }

    /// Places the nominees whose room has come free.
    pub fn land_nominees(&mut self) {
        while let Some((unit, placements)) = self.nominations.next_landing(&mut self.state) {
            self.commit(unit, &placements);
        }
    }

    fn commit(&mut self, unit: Unit, placements: &Placements) {
        self.work += placements.len() * WORK_PER_ALLOCATION;
        match unit {
            Unit::Gang(gang) => self.commit_gang(gang, placements),
            Unit::Pod(_) => placements.iter().for_each(|&(pod, node)| self.decide(pod, node, 0)),
        }
    }
}
