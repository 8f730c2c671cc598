//! Chooses the members that make up a gang's minimum, and puts them in line as one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::review::has_room;
use crate::ids::{PodId, ShapeId};
use crate::ledger::{Demand, GangId, Phase, PodState, Request, Role, Unit};
use crate::model::Resources;
use crate::queue::{Class, Entry};
use crate::resource::Totals;
use crate::scheduler::Engine;

/// The members that still need a node for the gang to be whole, and those who could stand in.
#[derive(Default)]
struct Muster {
    needed: Vec<PodId>,
    spares: Vec<PodId>,
}

impl Engine {
    pub(super) fn gather(&mut self, id: GangId) {
        let muster = match self.ledger.gang(id).demand.clone() {
            _ if self.started_long_ago(id) => Some(Muster::default()),
            Demand::Undeclared => None,
            Demand::Groups(_) => self.muster_groups(id),
            Demand::Placeholders(total) => self.muster_placeholders(id, &total),
        };
        let is_resting = self.ledger.gang(id).resting_until.is_some_and(|until| until > self.now());
        match muster.filter(|_| !is_resting) {
            None => {
                self.withdraw_request(id);
                self.gangs.were_reserved.remove(&id);
                self.note_gang_blocked(id);
            }
            Some(muster) if muster.needed.is_empty() => {
                self.withdraw_request(id);
                self.ledger.gang_mut(id).phase = Phase::Placed;
            }
            Some(muster) => self.put_in_line(id, muster),
        }
    }

    /// `None` if members are missing for whom there is no template.
    fn muster_groups(&mut self, id: GangId) -> Option<Muster> {
        let gang = self.ledger.gang(id);
        let mut groups: Vec<_> =
            (0..gang.groups().len()).map(|group| (gang.minimum(group), Vec::new())).collect();
        for &member in &gang.members {
            let pod = self.ledger.pod(member);
            let Some((missing, waiting)) = gang.group_of(pod).map(|group| &mut groups[group])
            else {
                continue;
            };
            if has_room(pod) {
                *missing = missing.saturating_sub(1);
            } else if pod.state == PodState::InGang {
                waiting.push(member);
            }
        }
        let (mut muster, mut is_complete) = (Muster::default(), true);
        for (group, (missing, mut waiting)) in groups.into_iter().enumerate() {
            let hopeless = if waiting.len() > missing {
                self.shapes_without_nodes(&waiting)
            } else {
                BTreeSet::new()
            };
            waiting.sort_by_cached_key(|pod| {
                let is_hopeless = hopeless.contains(&self.cluster.shape_of(*pod));
                (self.ledger.pod(*pod).role, is_hopeless, self.bulk(*pod))
            });
            for surplus in waiting.split_off(missing.min(waiting.len())) {
                match self.ledger.pod(surplus).role {
                    Role::Real => muster.spares.push(surplus),
                    _ => self.dismiss_stand_in(surplus),
                }
            }
            waiting.extend(self.add_absent_members(id, group, missing - waiting.len()));
            is_complete &= waiting.len() == missing;
            muster.needed.extend(waiting);
        }
        is_complete.then_some(muster)
    }

    /// Those that no node would take even if it were empty. None, if there is no choice of shape.
    fn shapes_without_nodes(&mut self, pods: &[PodId]) -> BTreeSet<ShapeId> {
        let mut shapes: BTreeMap<_, _> =
            pods.iter().map(|pod| (self.cluster.shape_of(*pod), *pod)).collect();
        let has_choice = shapes.len() > 1;
        shapes.retain(|_, pod| has_choice && self.cluster.candidates(*pod).is_clear());
        shapes.into_keys().collect()
    }

    fn muster_placeholders(&self, id: GangId, total: &Resources) -> Option<Muster> {
        if self.any_member(id, |pod| pod.role == Role::Real && has_room(pod)) {
            return Some(Muster::default());
        }
        let (mut muster, mut sum) = (Muster::default(), Totals::default());
        for member in self.members(id) {
            let pod = self.ledger.pod(member);
            if pod.role == Role::Placeholder && (has_room(pod) || pod.state == PodState::InGang) {
                sum.add(self.cluster.size_of(member));
                muster.needed.extend((pod.state == PodState::InGang).then_some(member));
            }
        }
        let amount = |name: &str| {
            self.cluster.resources().find(name).map_or(0, |resource| sum.get(resource))
        };
        total.iter().all(|(name, wanted)| amount(name) >= wanted.into()).then_some(muster)
    }

    /// Orders members by their largest share of the cluster, and then by what does not depend on arrival.
    fn bulk(&self, id: PodId) -> impl Ord + use<> {
        let shares = self.cluster.size_of(id).iter().map(|(resource, amount)| {
            (amount as f64 / self.cluster.capacity().get(resource).max(1) as f64).to_bits()
        });
        let (largest, sum) = shares.fold((0, 0.0), |(largest, sum), share| {
            (share.max(largest), sum + f64::from_bits(share))
        });
        let pod = self.ledger.pod(id);
        (largest, f64::to_bits(sum), pod.name.clone(), pod.key.clone(), pod.sequence)
    }

    fn put_in_line(&mut self, id: GangId, Muster { needed: mut members, spares }: Muster) {
        members.sort_by_cached_key(|pod| std::cmp::Reverse(self.bulk(*pod)));
        let gang = self.ledger.gang(id);
        if gang
            .request
            .as_ref()
            .is_some_and(|request| request.members == members && request.spares == spares)
        {
            return;
        }
        self.withdraw_request(id);
        let seniority = |pod: &&PodId| {
            let pod = self.ledger.pod(**pod);
            (pod.role, pod.created, pod.sequence)
        };
        let Some(&lead) = members.iter().min_by_key(seniority) else { return };
        let mut size = Totals::default();
        members.iter().for_each(|pod| size.add(self.cluster.size_of(*pod)));
        let (topology, all) = (self.ledger.gang(id).topology.clone(), self.members(id));
        let domain = topology
            .as_ref()
            .and_then(|topology| self.plan(|planner| planner.domain_of(&all, &topology.key)).0);
        let request =
            Arc::new(Request { lead, members, spares, size: size.to_size(), topology, domain });

        let pod = self.ledger.pod(lead);
        let Some(app) = pod.app() else { return };
        let (class, priority, created, sequence) =
            (Class::solo(pod.sequence), pod.priority, pod.created, pod.sequence);
        self.queues.enqueue(Entry {
            pod: lead,
            app,
            class,
            size: &request.size,
            priority,
            created,
            sequence,
        });
        self.ledger.gang_mut(id).request = Some(request.clone());
        self.changes += 1;

        if !self.is_scheduling() {
            return;
        }
        // The rest of a gang that is partly placed goes before everyone.
        if self.any_member(id, has_room) && self.limit_on(&request).is_none() {
            self.displace_reservations_for_rest(&request);
            if self.place_unit(Unit::Gang(id), &request) {
                return;
            }
        }
        if self.gangs.were_reserved.remove(&id) {
            self.reserve_at_once(lead);
        }
    }
}
