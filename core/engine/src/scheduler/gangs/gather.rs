//! Chooses the members that make up a gang's minimum, and puts them in line as one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::GangController;
use crate::ids::{PodId, ShapeId};
use crate::model::Resources;
use crate::queue::SchedulingKey;
use crate::resource::Totals;
use crate::workloads::{Declaration, Phase, PodRecord, PodState, Request, Role, Unit};

/// The members that still need a node for the gang to be whole, and those who could replace one.
#[derive(Default)]
struct MinMembers {
    needed: Vec<PodId>,
    spares: Vec<PodId>,
}

impl GangController<'_> {
    pub(super) fn gather(&mut self) {
        let minimum = match self.gang().declaration.clone() {
            _ if self.started_long_ago() => Some(MinMembers::default()),
            Declaration::Undeclared => None,
            Declaration::Groups(_) => self.minimum_of_groups(),
            Declaration::Placeholders(total) => self.minimum_of_placeholders(&total),
        };
        let is_resting = self.gang().resting_until.is_some_and(|until| until > self.pods.now());
        match minimum.filter(|_| !is_resting) {
            None => {
                self.dequeue();
                self.pods.reservations.forget_gang(self.id);
                self.start_clock_if_any_fits();
            }
            Some(minimum) if minimum.needed.is_empty() => {
                self.dequeue();
                self.gang_mut().phase = Phase::Placed;
            }
            Some(minimum) => self.enqueue(minimum),
        }
    }

    /// Picks each group's minimum. `None` if members are missing for whom there is no template.
    fn minimum_of_groups(&mut self) -> Option<MinMembers> {
        let gang = self.gang();
        let mut groups: Vec<_> =
            (0..gang.groups().len()).map(|group| (gang.minimum(group), Vec::new())).collect();
        for (member, pod) in self.members() {
            let Some(group) = gang.group_of(pod) else { continue };
            let (missing, waiting) = &mut groups[group];
            if pod.has_room() {
                *missing = missing.saturating_sub(1);
            } else if pod.state == PodState::InGang {
                waiting.push(member);
            }
        }
        let (mut minimum, mut is_complete) = (MinMembers::default(), true);
        for (group, (missing, mut waiting)) in groups.into_iter().enumerate() {
            let choices = if waiting.len() > missing { &waiting[..] } else { &[] };
            let hopeless = self.shapes_without_nodes(choices);
            waiting.sort_by_cached_key(|pod| {
                let is_hopeless = hopeless.contains(&self.pods.cluster.shape_of(*pod));
                (self.pods.pod(*pod).role, is_hopeless, self.bulk(*pod))
            });
            for surplus in waiting.split_off(missing.min(waiting.len())) {
                match self.pods.pod(surplus).role {
                    Role::Real => minimum.spares.push(surplus),
                    _ => self.dismiss(surplus),
                }
            }
            waiting.extend(self.add_absent_members(group, missing - waiting.len()));
            is_complete &= waiting.len() == missing;
            minimum.needed.extend(waiting);
        }
        is_complete.then_some(minimum)
    }

    /// The shapes that no node would take even if it were empty. None, if there is only one.
    fn shapes_without_nodes(&mut self, pods: &[PodId]) -> BTreeSet<ShapeId> {
        let cluster = &mut self.pods.cluster;
        let mut shapes: BTreeMap<_, _> =
            pods.iter().map(|it| (cluster.shape_of(*it), *it)).collect();
        let has_choice = shapes.len() > 1;
        shapes.retain(|_, pod| has_choice && cluster.candidates(*pod).is_clear());
        shapes.into_keys().collect()
    }

    /// Picks the placeholders that wait. `None` until all of them add up to `total`.
    fn minimum_of_placeholders(&self, total: &Resources) -> Option<MinMembers> {
        let (mut minimum, mut sum) = (MinMembers::default(), Totals::default());
        if self.any_member(|pod| pod.role == Role::Real && pod.has_room()) {
            return Some(minimum);
        }
        let cluster = &self.pods.cluster;
        for (member, pod) in self.members() {
            if pod.role == Role::Placeholder && (pod.has_room() || pod.state == PodState::InGang) {
                sum.add(cluster.size_of(member));
                minimum.needed.extend((pod.state == PodState::InGang).then_some(member));
            }
        }
        let amount = |name: &str| cluster.resources().find(name).map_or(0, |id| sum.get(id));
        total.iter().all(|(name, wanted)| amount(name) >= wanted.into()).then_some(minimum)
    }

    /// Orders members by their largest share of the cluster, and then by what does not depend on arrival.
    fn bulk(&self, id: PodId) -> impl Ord + use<> {
        let (cluster, pod) = (&self.pods.cluster, self.pods.pod(id));
        let share =
            |(resource, amount)| amount as f64 / cluster.capacity().get(resource).max(1) as f64;
        let shares = cluster.size_of(id).iter().map(share);
        let (largest, sum) = shares.fold((0.0, 0.0), |(most, sum), it| (it.max(most), sum + it));
        (f64::to_bits(largest), f64::to_bits(sum), pod.name.clone(), pod.key.clone(), pod.sequence)
    }

    fn enqueue(&mut self, MinMembers { needed: mut members, spares }: MinMembers) {
        members.sort_by_cached_key(|pod| Reverse(self.bulk(*pod)));
        let old = self.gang().request.as_ref();
        if old.is_some_and(|old| old.members == members && old.spares == spares) {
            return;
        }
        self.dequeue();
        let (id, has_started) = (self.id, self.any_member(PodRecord::has_room));
        let state = &mut self.pods.state;
        let seniority = |pod: &PodRecord| (pod.role, pod.created, pod.sequence);
        let Some(&lead) = members.iter().min_by_key(|pod| seniority(state.pod(**pod))) else {
            return;
        };
        let mut size = Totals::default();
        members.iter().for_each(|pod| size.add(state.cluster.size_of(*pod)));
        let (size, topology) = (size.to_size(), state.workloads.gang(id).topology.clone());
        let domain = topology.as_ref().and_then(|_| state.plan(|planner| planner.domain_of(id)));
        let request = Arc::new(Request { lead, members, spares, size, topology, domain });

        let pod = state.workloads.pod(lead);
        let key = SchedulingKey::Ungrouped(pod.sequence);
        let Some(entry) = pod.entry(lead, key, &request.size) else { return };
        state.queues.enqueue(entry);
        state.workloads.gang_mut(id).request = Some(request.clone());
        state.changes += 1;
        if !state.is_scheduling() {
            return;
        }
        // The rest of a gang that is partly placed goes before everyone.
        if has_started && state.limit_on(&request).is_none() {
            self.pods.reservations.displace_for_rest(state, &request);
            if self.pods.place_unit(Unit::Gang(id), &request) {
                return;
            }
        }
        self.pods.reservations.resume(&mut self.pods.state, id, lead);
    }
}
