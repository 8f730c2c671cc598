//! What holds a member's room until it exists: an absent member built from its template, then a placeholder pod.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::ids::{NodeId, PodId};
use crate::ledger::{GangId, Pod, PodState, Role};
use crate::model::{AskExtras, Name, Output, ReleaseKind};
use crate::scheduler::Engine;

/// In all gangs together, since a short declaration can ask for many. Gangs beyond it wait for their pods.
const MAX_ABSENT_MEMBERS: usize = 1_000_000;

/// The stand-ins of one task group that are on nodes.
#[derive(Default)]
struct Spots {
    absent: Vec<PodId>,
    placeholders: Vec<PodId>,
}

impl Engine {
    /// None, if the group has no template.
    pub(super) fn add_absent_members(
        &mut self,
        id: GangId,
        group: usize,
        count: usize,
    ) -> Vec<PodId> {
        let gang = self.ledger.gang(id);
        let (name, template) =
            (gang.groups()[group].name.clone(), gang.groups()[group].template.clone());
        let Some(template) = template
            .filter(|_| count > 0 && self.gangs.absent_members + count <= MAX_ABSENT_MEMBERS)
        else {
            return Vec::new();
        };
        let members = gang.members.iter().map(|pod| self.ledger.pod(*pod));
        let real = members.filter(|pod| {
            pod.role == Role::Real && pod.app().is_some() && !pod.gated && !pod.is_departing()
        });
        let Some(first) = real.min_by_key(|pod| (pod.created, pod.sequence)) else {
            return Vec::new();
        };
        let absent = Pod {
            owner: first.owner.clone(),
            role: Role::Absent,
            priority: first.priority,
            created: first.created,
            may_preempt: first.may_preempt,
            extras: Some(Arc::new(AskExtras {
                gang: Some(gang.name.clone()),
                task_group: name,
                ..AskExtras::default()
            })),
            ..Pod::default()
        };
        let added: Vec<_> = (0..count).map(|_| self.register(absent.clone(), &template)).collect();
        added.iter().for_each(|pod| self.set_state(*pod, PodState::InGang));
        added
    }

    pub(super) fn drop_absent_members(&mut self, id: GangId) {
        for pod in self.members(id) {
            if self.ledger.pod(pod).role == Role::Absent {
                self.remove_pod(pod);
            }
        }
    }

    pub(super) fn report_absent(&mut self, id: GangId) {
        let gang = self.ledger.gang(id);
        let mut counts = vec![0; gang.groups().len()];
        let absent = gang
            .members
            .iter()
            .map(|pod| self.ledger.pod(*pod))
            .filter(|pod| pod.role == Role::Absent);
        absent.filter_map(|pod| gang.group_of(pod)).for_each(|group| counts[group] += 1);
        if counts == gang.absent {
            return;
        }
        for (position, (group, &count)) in gang.groups().iter().zip(&counts).enumerate() {
            if gang.absent.get(position).copied().unwrap_or(0) != count {
                self.outputs.push(Output::AbsentMembers {
                    gang: gang.name.clone(),
                    group: group.name.clone(),
                    count,
                });
            }
        }
        self.ledger.gang_mut(id).absent = counts;
    }

    /// Gives each waiting member the room that a stand-in of its group holds.
    pub(super) fn match_stand_ins(&mut self, id: GangId) {
        let mut spots = BTreeMap::<Name, Spots>::new();
        for member in self.members(id) {
            let pod = self.ledger.pod(member);
            if pod.role != Role::Real
                && pod.state.is_placed()
                && !self.gangs.swaps.contains_key(&member)
            {
                let spots = spots.entry(pod.task_group().into()).or_default();
                if pod.role == Role::Absent { &mut spots.absent } else { &mut spots.placeholders }
                    .push(member);
            }
        }
        if spots.is_empty() {
            return;
        }
        let mut waiting = self.members_in(id, PodState::InGang);
        waiting.sort_by_key(|pod| (self.ledger.pod(*pod).role, self.ledger.pod(*pod).sequence));
        for member in waiting {
            let pod = self.ledger.pod(member);
            let Some(spots) = spots.get_mut(pod.task_group()).filter(|_| pod.role != Role::Absent)
            else {
                continue;
            };
            if let Some(absent) = spots.absent.pop() {
                let node = self.cluster.node_of(absent);
                self.remove_pod(absent);
                self.take_spot(member, node);
            } else if let Some(placeholder) = spots.placeholders.pop_if(|_| pod.role == Role::Real)
            {
                self.replace(placeholder, member);
            }
        }
    }

    pub(super) fn dismiss_stand_in(&mut self, id: PodId) {
        self.ask_to_leave(
            id,
            ReleaseKind::PlaceholderReplaced,
            "its member has arrived".to_owned(),
        );
    }

    fn replace(&mut self, placeholder: PodId, member: PodId) {
        let room = self.cluster.size_of(placeholder);
        let is_larger = self
            .cluster
            .size_of(member)
            .iter()
            .any(|(resource, amount)| amount > room.get(resource));
        self.stand_down(member);
        if is_larger {
            self.line_up(member);
            return self.ask_to_leave(
                placeholder,
                ReleaseKind::Timeout,
                "its member asks for more than it holds".to_owned(),
            );
        }
        self.set_state(member, PodState::Replacing(placeholder));
        self.gangs.swaps.insert(placeholder, member);
        self.dismiss_stand_in(placeholder);
    }

    /// A stand-in has just left `node`. The member goes there if it can, else wherever it fits, else into line.
    pub(in crate::scheduler) fn take_spot(&mut self, member: PodId, node: Option<NodeId>) {
        self.stand_down(member);
        let pod = self.ledger.pod(member);
        let is_admitted = pod
            .app()
            .is_some_and(|app| self.queues.limit_for(app, self.cluster.size_of(member)).is_none());
        let may_roam = pod.gang.is_none_or(|gang| self.ledger.gang(gang).topology.is_none());
        let spot = node.filter(|node| is_admitted && self.fits_despite_holds(member, *node));
        match spot.or_else(|| {
            (is_admitted && may_roam).then(|| self.cluster.choose(member, None)).flatten()
        }) {
            Some(node) => {
                self.cluster.place(member, node);
                self.decide(member, node, 1);
                self.ledger.pod_mut(member).essential = self.is_si();
            }
            None => self.line_up(member),
        }
    }
}
