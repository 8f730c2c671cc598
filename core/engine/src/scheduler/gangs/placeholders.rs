//! What holds a member's room until it exists: an absent member built from its template, then a placeholder pod.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::GangController;
use crate::ids::PodId;
use crate::model::{AskExtras, Name, Output, ReleaseKind};
use crate::workloads::{Demand, GangRecord, GroupTree, Phase, PodRecord, PodState, Role};

impl GangController<'_> {
    /// Adds so many absent members to each of these groups that has a template, or else none at all.
    pub(super) fn add_absent_members(&mut self, lacking: &[(usize, usize)]) -> Vec<PodId> {
        let Some(tree) = self.gang().tree().cloned() else { return Vec::new() };
        let wanted = lacking.iter().filter_map(|&(group, count)| {
            let group = &tree.groups()[group];
            Some((&group.name, group.template.as_ref()?, count))
        });
        let wanted: Vec<_> = wanted.collect();
        let Some((_, template, _)) = wanted.first() else { return Vec::new() };
        let real = self.members().map(|(_, pod)| pod).filter(|pod| {
            pod.role == Role::Real && pod.app().is_some() && !pod.gated && !pod.is_departing()
        });
        let Some(first) = real.min_by_key(|pod| (pod.created, pod.sequence)).cloned() else {
            return Vec::new();
        };
        let mut demand = Demand {
            app: first.app().unwrap_or_default(),
            namespace: template.namespace.clone(),
            new_members: wanted.iter().map(|(.., count)| count).sum(),
            ..Demand::default()
        };
        let made = self.members_where(|pod| pod.role == Role::Absent).into_iter();
        let made = made.map(|pod| (self.pods.cluster.profile_of(pod), 1));
        for (template, count) in made.chain(wanted.iter().map(|it| (it.1, it.2))) {
            demand.members += count;
            for (name, amount) in template.request.iter() {
                *demand.resources.entry(name.clone()).or_default() +=
                    i128::from(amount) * count as i128;
            }
        }
        if !self.admit(demand) {
            return Vec::new();
        }
        let mut added = Vec::new();
        for (task_group, template, count) in wanted {
            let (gang, task_group) = (Some(self.gang().name.clone()), task_group.clone());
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
            added.extend((0..count).map(|_| self.pods.add(absent.clone(), template.clone())));
        }
        added.iter().for_each(|pod| self.pods.set_state(*pod, PodState::InGang));
        added
    }

    pub(super) fn drop_absent_members(&mut self) {
        let absent = self.members_where(|pod| pod.role == Role::Absent);
        absent.into_iter().for_each(|pod| self.pods.remove(pod));
    }

    /// Lets go of the stand-ins whose group is gone from the new tree, or has another template or level.
    pub(super) fn drop_outdated_stand_ins(&mut self, new: &GroupTree) {
        let Some(old) = self.gang().tree().cloned() else { return };
        let is_current = |pod: &PodRecord| {
            let [old, new] = [&*old, new].map(|tree| {
                let leaf = tree.leaf(pod.task_group())?;
                let levels = tree.levels_over(Some(leaf)).map(|(_, level)| level);
                Some((&tree.groups()[leaf].template, Vec::from_iter(levels)))
            });
            old == new
        };
        let outdated = self.members_where(|pod| pod.role != Role::Real && !is_current(pod));
        outdated.into_iter().for_each(|pod| self.release(pod, "its group is declared differently"));
    }

    /// Lets go of the stand-ins above each group's minimum. While the gang starts, a group that has a
    /// template and lacks members has their room held again.
    pub(super) fn balance_stand_ins(&mut self) {
        let (gang, now) = (self.gang(), self.pods.now());
        let is_starting = gang.deadline.is_some_and(|it| it > now + GangRecord::SHORTEST_TIMEOUT);
        if !is_starting && !self.any_member(|pod| pod.role != Role::Real) {
            return;
        }
        for (group, mut count) in self.census().into_iter().enumerate() {
            let (gang, members) = (self.gang(), count.placed + count.unplaced());
            let (minimum, has_template) =
                (gang.minimum(group), gang.groups()[group].template.is_some());
            if is_starting && has_template && members < minimum && gang.phase == Phase::Placed {
                self.gang_mut().reopen();
            }
            count
                .stand_ins
                .sort_by_key(|pod| (self.pods.pod(*pod).role, self.pods.pod(*pod).sequence));
            let surplus =
                count.stand_ins.into_iter().rev().take(count.placed.saturating_sub(minimum));
            surplus.for_each(|pod| self.release(pod, "its group has members enough"));
        }
    }

    /// Tells the caller of each group whose count of absent members has changed.
    pub(super) fn report_absent(&mut self) {
        let mut counts = BTreeMap::<Name, u32>::new();
        let absent = self.members().filter(|(_, pod)| pod.role == Role::Absent);
        absent.for_each(|(_, pod)| *counts.entry(pod.task_group().into()).or_default() += 1);
        let gang = self.pods.state.workloads.gang(self.id);
        if counts == gang.absent {
            return;
        }
        for group in BTreeSet::from_iter(counts.keys().chain(gang.absent.keys())) {
            if counts.get(group) != gang.absent.get(group) {
                let count = counts.get(group).copied().unwrap_or(0);
                let (gang, group) = (gang.name.clone(), group.clone());
                self.pods.state.outputs.push(Output::AbsentMembers { gang, group, count });
            }
        }
        self.gang_mut().absent = counts;
    }

    /// Gives each waiting member the room that an absent member or a placeholder of its group holds,
    /// both in order of rank.
    pub(super) fn match_placeholders(&mut self) {
        let mut waiting =
            self.members_where(|pod| pod.state == PodState::InGang && pod.role != Role::Absent);
        if waiting.is_empty() {
            return;
        }
        let mut holders = self.holders();
        if holders.is_empty() {
            return;
        }
        // A new pod's claims come after it, and until then it would only let the room go to others.
        let may_be_early = !self.pods.policy().placeholder_gangs;
        waiting.retain(|pod| !(may_be_early && self.pods.cluster.candidates(*pod).is_clear()));
        waiting.sort_by_key(|pod| {
            let pod = self.pods.pod(*pod);
            (pod.role, pod.rank(), pod.sequence)
        });
        // A member that was too large for one stand-in's room must not use up the others'.
        let newcomers = self.census().into_iter().enumerate().map(|(group, count)| {
            (count.placed + count.unplaced()).saturating_sub(self.gang().minimum(group))
        });
        let mut newcomers: Vec<_> = newcomers.collect();
        for member in waiting {
            let pod = self.pods.pod(member);
            match self.gang().group_of(pod).map(|group| &mut newcomers[group]) {
                Some(0) => continue,
                Some(left) => *left -= 1,
                None => {}
            }
            let mut take = |role| holders.get_mut(&(pod.task_group().into(), role))?.pop_front();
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

    /// Lists the stand-ins that have room to hand on, by group and oldest first. It lets go of those
    /// whose node has left a domain that the gang requires.
    fn holders(&mut self) -> BTreeMap<(Name, Role), VecDeque<PodId>> {
        let mut placed = self.members_where(|pod| pod.role != Role::Real && pod.state.is_placed());
        placed.retain(|pod| !self.pods.has_successor(*pod));
        placed.sort_by_key(|pod| self.pods.pod(*pod).sequence);
        let nodes = placed.iter().filter_map(|pod| Some((*pod, self.pods.cluster.node_of(*pod)?)));
        let (id, nodes) = (self.id, nodes.collect());
        let strays = BTreeSet::from_iter(self.pods.plan(|planner| planner.strays(id, &nodes)));
        let mut holders = BTreeMap::<_, VecDeque<_>>::new();
        for id in placed.into_iter().filter(|pod| !strays.contains(pod)) {
            let pod = self.pods.pod(id);
            holders.entry((pod.task_group().into(), pod.role)).or_default().push_back(id);
        }
        strays.into_iter().for_each(|pod| self.release(pod, "its node has left the gang's domain"));
        holders
    }

    /// Lets go of a placeholder or an absent member that is no longer needed.
    pub(super) fn dismiss(&mut self, id: PodId) {
        self.release(id, "its member has arrived");
    }

    fn release(&mut self, id: PodId, why: &str) {
        self.pods.ask_to_leave(id, ReleaseKind::PlaceholderReplaced, why.to_owned());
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
