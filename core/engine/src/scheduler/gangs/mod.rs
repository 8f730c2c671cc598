//! Gangs, their declarations and their members.
//!
//! Anything that concerns a gang only marks it. One review per turn then looks at all its members,
//! so the outcome does not depend on the order in which they came.

mod gather;
mod review;
mod stand_ins;
mod timeout;

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Engine;
use crate::ids::{IdPool, PodId};
use crate::ledger::{Demand, Gang, GangId, Phase, PodState, Request, Role, Unit};
use crate::model::{self, AppState, Application, Name, Output, Resources};

/// The largest minimum. The largest training jobs have a tenth as many pods.
const MAX_GANG_MEMBERS: u64 = 200_000;

#[derive(Default)]
pub(super) struct Gangs {
    by_name: foldhash::HashMap<Name, GangId>,
    ids: IdPool,
    to_review: BTreeSet<GangId>,
    /// The member that waits for each placeholder to go.
    swaps: FxHashMap<PodId, PodId>,
    /// Lost a reservation only because their members changed.
    were_reserved: FxHashSet<GangId>,
    absent_members: usize,
}

impl Gangs {
    pub(super) fn len(&self) -> usize {
        self.by_name.len()
    }

    pub(super) fn take_swap(&mut self, placeholder: PodId) -> Option<PodId> {
        if self.swaps.is_empty() { None } else { self.swaps.remove(&placeholder) }
    }
}

impl Engine {
    pub(super) fn declare_gang(&mut self, declared: model::Gang) {
        let minimum: u64 = declared.groups.iter().map(|group| u64::from(group.min_members)).sum();
        let too_large = (minimum > MAX_GANG_MEMBERS).then(|| {
            format!("a minimum of {minimum} pods is over the limit of {MAX_GANG_MEMBERS}")
        });
        if let Some(reason) = too_large.or_else(|| ambiguity(&declared.groups)) {
            return self.outputs.push(Output::GangRejected { id: declared.id, reason });
        }
        let id = self.gang_named(&declared.id);
        let templates = |groups: &[model::TaskGroup]| {
            groups.iter().map(|it| (it.name.clone(), it.template.clone())).collect::<Vec<_>>()
        };
        let old = self.ledger.gang(id);
        if templates(old.groups()) != templates(&declared.groups)
            || old.topology != declared.topology
        {
            self.withdraw_request(id);
            self.drop_absent_members(id);
            self.reopen(id);
            self.report_absent(id);
        }
        let gang = self.ledger.gang_mut(id);
        (gang.hard, gang.timeout, gang.topology) =
            (declared.hard, declared.timeout, declared.topology);
        gang.demand = Demand::Groups(declared.groups);
        self.changes += 1;
        self.touch_gang(id);
    }

    /// In si.v1 an application with a placeholder total is a gang of the same name.
    pub(super) fn declare_placeholder_gang(&mut self, application: &Application) {
        if !self.is_si() || application.placeholder_ask.is_empty() {
            return;
        }
        let (id, now) = (self.gang_named(&application.id), self.now());
        let age = application.created.map(|created| now.since(created)).unwrap_or_default();
        let gang = self.ledger.gang_mut(id);
        gang.demand = Demand::Placeholders(application.placeholder_ask.clone());
        gang.hard = application.hard_gang;
        gang.timeout = application
            .placeholder_timeout
            .map(|timeout| timeout.saturating_sub(age).max(timeout::SHORTEST));
    }

    pub(super) fn retract_gang(&mut self, name: &Name) {
        let Some(&id) = self.gangs.by_name.get(name) else { return };
        self.withdraw_request(id);
        self.drop_absent_members(id);
        self.report_absent(id);
        self.ledger.gang_mut(id).demand = Demand::Undeclared;
        self.touch_gang(id);
        self.forget_gang_if_unused(id);
    }

    /// An si.v1 application ends by itself, and its gang with it.
    pub(super) fn retract_gangs_of_ended(&mut self, outputs_from: usize) {
        let ended = self.outputs[outputs_from..].iter().filter_map(|output| match output {
            Output::ApplicationUpdated { id, state: AppState::Completed, .. } if self.is_si() => {
                Some(id.clone())
            }
            _ => None,
        });
        ended.collect::<Vec<_>>().iter().for_each(|name| self.retract_gang(name));
    }

    fn gang_named(&mut self, name: &Name) -> GangId {
        *self.gangs.by_name.entry(name.clone()).or_insert_with(|| {
            let id = GangId(self.gangs.ids.take());
            self.ledger.set_gang(id, Gang { name: name.clone(), ..Gang::default() });
            id
        })
    }

    fn forget_gang_if_unused(&mut self, id: GangId) {
        let gang = self.ledger.gang(id);
        if gang.demand != Demand::Undeclared || !gang.members.is_empty() {
            return;
        }
        self.gangs.by_name.remove(&gang.name);
        self.set_deadline(id, None);
        self.ledger.set_gang(id, Gang::default());
        self.gangs.to_review.remove(&id);
        self.gangs.were_reserved.remove(&id);
        self.gangs.ids.give_back(id.0);
    }

    pub(super) fn join_gang(&mut self, id: PodId) {
        let pod = self.ledger.pod(id);
        let gang = if self.is_si() {
            let (name, is_placeholder) = (self.application_of(id), pod.role == Role::Placeholder);
            let declared =
                self.gangs.by_name.get(&name).copied().filter(|_| !pod.task_group().is_empty());
            declared.or_else(|| {
                let gang = (is_placeholder && !name.is_empty()).then(|| self.gang_named(&name))?;
                self.ledger.gang_mut(gang).demand = Demand::Placeholders(Resources::default());
                Some(gang)
            })
        } else {
            let name = pod.extras.as_ref().and_then(|extras| extras.gang.clone());
            name.map(|name| self.gang_named(&name))
        };
        let Some(gang) = gang else { return };
        let is_si = self.is_si();
        let pod = self.ledger.pod_mut(id);
        // An si.v1 member that arrives on a node took a placeholder's place.
        (pod.gang, pod.essential) = (Some(gang), is_si);
        self.gangs.absent_members += usize::from(pod.role == Role::Absent);
        self.ledger.gang_mut(gang).members.insert(id);
        self.cluster.set_in_gang(id, true);
        self.touch_gang(gang);
    }

    /// For an idle pod.
    pub(super) fn leave_gang(&mut self, id: PodId) {
        let Some(gang) = self.ledger.pod(id).gang else { return };
        let pod = self.ledger.pod_mut(id);
        (pod.gang, pod.essential) = (None, false);
        self.gangs.absent_members -= usize::from(pod.role == Role::Absent);
        self.ledger.gang_mut(gang).members.remove(&id);
        self.cluster.set_in_gang(id, false);
        self.touch_gang(gang);
    }

    pub(super) fn touch_gang(&mut self, id: GangId) {
        // A timer may outlive its gang, whose slot is then blank.
        if !self.ledger.gang(id).name.is_empty() {
            self.gangs.to_review.insert(id);
        }
    }

    pub(super) fn touch_gang_of(&mut self, id: PodId) {
        self.ledger.pod(id).gang.into_iter().for_each(|gang| self.touch_gang(gang));
    }

    /// Takes the gang out of line.
    pub(super) fn withdraw_request(&mut self, id: GangId) {
        let Some(lead) = self.ledger.gang(id).request.as_ref().map(|request| request.lead) else {
            return;
        };
        if self.ledger.reservations.contains_key(&Unit::Gang(id)) {
            self.gangs.were_reserved.insert(id);
        }
        self.leave_line(lead);
        self.ledger.gang_mut(id).request = None;
    }

    /// Part of the minimum is losing its node while the gang is still starting.
    pub(super) fn reopen_gang_of(&mut self, id: PodId) {
        let pod = self.ledger.pod(id);
        pod.gang.filter(|_| pod.essential).into_iter().for_each(|gang| self.reopen(gang));
    }

    fn reopen(&mut self, id: GangId) {
        let gang = self.ledger.gang(id);
        if gang.phase == Phase::Placed && gang.deadline.is_some() {
            self.ledger.gang_mut(id).phase = Phase::Gathering;
        }
    }

    /// For a member that has room and no bind under way.
    pub(super) fn give_up_kept_room(&mut self, id: PodId) {
        self.reopen_gang_of(id);
        if self.ledger.pod(id).role == Role::Absent {
            self.remove_pod(id)
        } else {
            self.start_over(id)
        }
    }

    /// The pod that events about a unit regard.
    pub(super) fn spokesman(&self, unit: Unit, request: &Request) -> PodId {
        let is_real = |pod: &PodId| self.ledger.pod(*pod).role == Role::Real;
        match unit {
            Unit::Gang(gang) if !is_real(&request.lead) => {
                self.members(gang).into_iter().find(is_real).unwrap_or(request.lead)
            }
            _ => request.lead,
        }
    }

    fn members(&self, id: GangId) -> Vec<PodId> {
        self.ledger.gang(id).members.iter().copied().collect()
    }

    fn members_in(&self, id: GangId, state: PodState) -> Vec<PodId> {
        self.ledger
            .gang(id)
            .members
            .iter()
            .copied()
            .filter(|pod| self.ledger.pod(*pod).state == state)
            .collect()
    }

    fn any_member(&self, id: GangId, test: impl Fn(&crate::ledger::Pod) -> bool) -> bool {
        self.ledger.gang(id).members.iter().any(|pod| test(self.ledger.pod(*pod)))
    }
}

/// A member must belong to one group only, or a group would never count the members made for it.
fn ambiguity(groups: &[model::TaskGroup]) -> Option<String> {
    let mut names = std::collections::BTreeSet::new();
    groups.iter().find_map(|group| match group.name.as_str() {
        "" if groups.len() > 1 => Some("a task group with no name must be the only one".to_owned()),
        name => (!names.insert(name)).then(|| format!("task group {name} is declared twice")),
    })
}
