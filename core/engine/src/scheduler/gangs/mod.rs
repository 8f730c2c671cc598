//! Gangs: their declarations, and the review that moves each between its phases.
//!
//! Anything that concerns a gang only marks it. One review per turn then looks at all its members,
//! so the outcome does not depend on the order in which they came.

mod gather;
mod placeholders;
mod review;
mod timeout;

use std::collections::BTreeSet;

use super::pods::Pods;
use crate::ids::PodId;
use crate::model::{Application, Gang, Name, Output, TaskGroup};
use crate::workloads::{Declaration, GangId, GangRecord, PodRecord, Unit};

/// The largest minimum. The largest training jobs have a tenth as many pods.
const MAX_GANG_MEMBERS: u64 = 200_000;

/// Acts on one gang.
struct GangController<'a> {
    pods: &'a mut Pods,
    id: GangId,
}

impl GangController<'_> {
    fn gang(&self) -> &GangRecord {
        self.pods.workloads.gang(self.id)
    }

    fn gang_mut(&mut self) -> &mut GangRecord {
        self.pods.workloads.gang_mut(self.id)
    }

    fn members(&self) -> impl Iterator<Item = (PodId, &PodRecord)> {
        self.pods.workloads.members(self.id)
    }

    fn members_where(&self, test: impl Fn(&PodRecord) -> bool) -> Vec<PodId> {
        self.members().filter(|(_, pod)| test(pod)).map(|(id, _)| id).collect()
    }

    fn any_member(&self, test: impl Fn(&PodRecord) -> bool) -> bool {
        self.members().any(|(_, pod)| test(pod))
    }

    fn dequeue(&mut self) {
        self.pods.dequeue(Unit::Gang(self.id));
    }
}

pub(super) fn declare(pods: &mut Pods, declared: Gang) {
    if let Some(reason) = fault_in(&declared.groups) {
        return pods.outputs.push(Output::GangRejected { id: declared.id, reason });
    }
    let id = pods.gang_named(&declared.id);
    let mut controller = GangController { pods, id };
    let template = |group: &TaskGroup| (group.name.clone(), group.template.clone());
    let old = controller.gang();
    if !old.groups().iter().map(template).eq(declared.groups.iter().map(template))
        || old.topology != declared.topology
    {
        controller.dequeue();
        controller.drop_absent_members();
        controller.gang_mut().reopen();
        controller.report_absent();
    }
    let gang = controller.gang_mut();
    (gang.hard, gang.timeout, gang.topology) = (declared.hard, declared.timeout, declared.topology);
    gang.declaration = Declaration::Groups(declared.groups);
    pods.changes += 1;
    pods.mark_gang(id);
}

/// Why these groups make no gang, if they do not.
fn fault_in(groups: &[TaskGroup]) -> Option<String> {
    let minimum: u64 = groups.iter().map(|group| u64::from(group.min_members)).sum();
    if minimum > MAX_GANG_MEMBERS {
        return Some(format!(
            "a minimum of {minimum} pods is over the limit of {MAX_GANG_MEMBERS}"
        ));
    }
    // A member must belong to one group only, or a group would never count the members made for it.
    let mut names = BTreeSet::new();
    groups.iter().find_map(|group| match group.name.as_str() {
        "" if groups.len() > 1 => Some("a task group with no name must be the only one".to_owned()),
        name => (!names.insert(name)).then(|| format!("task group {name} is declared twice")),
    })
}

/// Makes an application with a placeholder total a gang of the same name, if the policy has those.
pub(super) fn declare_placeholders(pods: &mut Pods, application: &Application) {
    if !pods.policy().placeholder_gangs || application.placeholder_ask.is_empty() {
        return;
    }
    let (id, now) = (pods.gang_named(&application.id), pods.now());
    let age = application.created.map(|created| now.since(created)).unwrap_or_default();
    let gang = pods.workloads.gang_mut(id);
    gang.declaration = Declaration::Placeholders(application.placeholder_ask.clone());
    gang.hard = application.hard_gang;
    gang.timeout = application.placeholder_timeout.map(|timeout| timeout.saturating_sub(age));
}

pub(super) fn retract(pods: &mut Pods, name: &Name) {
    let Some(id) = pods.find_gang(name) else { return };
    let mut controller = GangController { pods, id };
    controller.dequeue();
    controller.drop_absent_members();
    controller.report_absent();
    controller.gang_mut().declaration = Declaration::Undeclared;
    pods.mark_gang(id);
    pods.forget_gang_if_unused(id);
}

/// Reviews every gang that is marked. A review that changes something marks its gang again.
pub(super) fn review_marked(pods: &mut Pods) {
    while let Some(id) = pods.gangs_to_review.pop_first() {
        pods.work += pods.workloads.gang(id).members.len();
        GangController { pods, id }.review();
        pods.forget_gang_if_unused(id);
    }
}

/// Notes that a gang in line has found no room.
pub(super) fn note_blocked(pods: &mut Pods, id: GangId) {
    GangController { pods, id }.start_clock_if_any_fits();
}
