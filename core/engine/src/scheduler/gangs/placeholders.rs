//! What holds a member's room until it exists: an absent member built from its template, then a placeholder pod.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::GangController;
use crate::ids::PodId;
use crate::model::{AskExtras, Name, Output, ReleaseKind, TaskGroup};
use crate::workloads::{PodRecord, PodState, Role};

/// In all gangs together, since a short declaration can ask for many. Gangs beyond it wait for their pods.
const MAX_ABSENT_MEMBERS: usize = 1_000_000;

impl GangController<'_> {
    /// Adds `count` absent members to the group, or none if it has no template.
    pub(super) fn add_absent_members(&mut self, group: usize, count: usize) -> Vec<PodId> {
        let TaskGroup { name: task_group, template, .. } = self.gang().groups()[group].clone();
        let fits = count > 0 && self.pods.absent_member_count() + count <= MAX_ABSENT_MEMBERS;
        let Some(template) = template.filter(|_| fits) else { return Vec::new() };
        let real = self.members().map(|(_, pod)| pod).filter(|pod| {
            pod.role == Role::Real && pod.app().is_some() && !pod.gated && !pod.is_departing()
        });
        let Some(first) = real.min_by_key(|pod| (pod.created, pod.sequence)) else {
            return Vec::new();
        };
        let gang = Some(self.gang().name.clone());
        let absent = PodRecord {
            owner: first.owner.clone(),
            role: Role::Absent,
            priority: first.priority,
            created: first.created,
            may_preempt: first.may_preempt,
            preemptible: first.preemptible,
            expendable: first.expendable,
            endless: first.endless,
            extras: Some(Arc::new(AskExtras { gang, task_group, ..AskExtras::default() })),
            ..PodRecord::default()
        };
        let added: Vec<_> = (0..count).map(|_| self.pods.add(absent.clone(), &template)).collect();
        added.iter().for_each(|pod| self.pods.set_state(*pod, PodState::InGang));
        added
    }

    pub(super) fn drop_absent_members(&mut self) {
        let absent = self.members_where(|pod| pod.role == Role::Absent);
        absent.into_iter().for_each(|pod| self.pods.remove(pod));
    }

    /// Tells the caller of each group whose count of absent members has changed.
    pub(super) fn report_absent(&mut self) {
        let gang = self.pods.state.workloads.gang(self.id);
        let mut counts = vec![0; gang.groups().len()];
        let absent = self.members().filter(|(_, pod)| pod.role == Role::Absent);
        absent.filter_map(|(_, pod)| gang.group_of(pod)).for_each(|group| counts[group] += 1);
        if counts == gang.absent {
            return;
        }
        for (position, (group, &count)) in gang.groups().iter().zip(&counts).enumerate() {
            if gang.absent.get(position).copied().unwrap_or(0) != count {
                let (gang, group) = (gang.name.clone(), group.name.clone());
                self.pods.state.outputs.push(Output::AbsentMembers { gang, group, count });
            }
        }
        self.gang_mut().absent = counts;
    }

    /// Gives each waiting member the room that an absent member or a placeholder of its group holds.
    pub(super) fn match_placeholders(&mut self) {
        let mut holders = BTreeMap::<(Name, Role), Vec<PodId>>::new();
        for (id, pod) in self.members() {
            if pod.role != Role::Real && pod.state.is_placed() && !self.pods.has_successor(id) {
                holders.entry((pod.task_group().into(), pod.role)).or_default().push(id);
            }
        }
        if holders.is_empty() {
            return;
        }
        let mut waiting =
            self.members_where(|pod| pod.state == PodState::InGang && pod.role != Role::Absent);
        waiting.sort_by_key(|pod| (self.pods.pod(*pod).role, self.pods.pod(*pod).sequence));
        for member in waiting {
            let pod = self.pods.pod(member);
            let mut take = |role| holders.get_mut(&(pod.task_group().into(), role))?.pop();
            if let Some(absent) = take(Role::Absent) {
                let node = self.pods.cluster.node_of(absent);
                self.pods.remove(absent);
                self.pods.take_over(member, node);
            } else if pod.role == Role::Real
                && let Some(placeholder) = take(Role::Placeholder)
            {
                self.replace(placeholder, member);
            }
        }
    }

    /// Lets go of a placeholder or an absent member that is no longer needed.
    pub(super) fn dismiss(&mut self, id: PodId) {
        let message = "its member has arrived".to_owned();
        self.pods.ask_to_leave(id, ReleaseKind::PlaceholderReplaced, message);
    }

    fn replace(&mut self, placeholder: PodId, member: PodId) {
        let [room, wanted] = [placeholder, member].map(|pod| self.pods.cluster.size_of(pod));
        let is_larger = wanted.iter().any(|(resource, amount)| amount > room.get(resource));
        self.pods.make_idle(member);
        if is_larger {
            self.pods.enqueue(member);
            let message = "its member asks for more than it holds".to_owned();
            return self.pods.ask_to_leave(placeholder, ReleaseKind::Timeout, message);
        }
        self.pods.set_successor(placeholder, member);
        self.dismiss(placeholder);
    }
}
