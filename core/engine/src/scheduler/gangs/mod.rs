//! Gangs: their declarations, and the review that moves each between its phases.
//!
//! Anything that concerns a gang only marks it. One review per turn then looks at all its members,
//! so the outcome does not depend on the order in which they came.

mod census;
mod gather;
mod mend;
mod oversize;
mod placeholders;
mod review;
mod timeout;

use std::sync::Arc;

pub(super) use self::oversize::retry_oversized;
use super::pods::Pods;
use crate::ids::PodId;
use crate::model::{Application, Gang, Name, Output};
use crate::workloads::{Declaration, GangId, GangRecord, GroupTree, PodRecord, Unit};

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

    /// Gives up the gang's nomination, or its place in line.
    fn leave_line(&mut self) {
        self.pods.nominations.abandon(&mut self.pods.state, Unit::Gang(self.id));
        self.dequeue();
    }
}

/// Creates or replaces a declaration, which is routine while a gang starts and runs.
pub(super) fn declare(pods: &mut Pods, declared: Gang) {
    let Gang { hard, retry, timeout, raised_by, .. } = declared;
    let name = declared.id.clone();
    let tree = match GroupTree::new(declared) {
        Ok(tree) => tree,
        Err(reason) => return pods.outputs.push(Output::GangRejected { id: name, reason }),
    };
    let id = pods.gang_named(&name);
    let mut controller = GangController { pods, id };
    if controller.gang().tree().is_none_or(|old| **old != tree) {
        controller.leave_line();
        controller.drop_outdated_stand_ins(&tree);
        controller.gang_mut().declaration = Declaration::Groups(Arc::new(tree));
    }
    let gang = controller.gang_mut();
    (gang.hard, gang.retry, gang.timeout) = (hard, retry, timeout);
    gang.raised_by = raised_by as usize;
    pods.changes += 1;
    pods.mark_gang(id);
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
    controller.leave_line();
    controller.drop_absent_members();
    controller.report_absent();
    let gang = controller.gang_mut();
    (gang.declaration, gang.mending) = (Declaration::Undeclared, None);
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
