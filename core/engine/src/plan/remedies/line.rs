//! Serves the line of a copy, to see whether one unit starts and else what stops it.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::what_if::WhatIf;
use crate::ids::PodId;
use crate::model::Time;
use crate::plan::{Placements, Planner, PreemptionPlan, VictimCostCache};
use crate::queue::{Limit, Pick, SchedulingKey};
use crate::resource::Totals;
use crate::workloads::{Declaration, GangId, Owner, Phase, PodState, Request, Role, Unit};

pub(super) enum Outcome {
    Starts(Placements),
    Blocked(Obstacle),
    /// The work that was allowed ran out first.
    Undecided,
}

pub(super) enum Obstacle {
    Gated,
    Unadmitted,
    Fault,
    Unsupported,
    Undeclared,
    /// This group of the gang is `short` of its minimum.
    Members {
        group: usize,
        short: usize,
    },
    /// With its name in words.
    Limit(Limit, String),
    Room,
    /// Nothing that a step can change.
    Other,
}

impl WhatIf<'_> {
    /// Puts in line the unit, and `with_rivals` all that wait. The error is what keeps the unit out.
    pub(super) fn form_line(&mut self, with_rivals: bool) -> Result<Arc<Request>, Obstacle> {
        let pods = if with_rivals { self.unplaced.clone() } else { self.companions() };
        let mut gangs = BTreeSet::new();
        for &id in &pods {
            self.make_pending(id);
        }
        if let Some(obstacle) = self.unready(self.pod) {
            return Err(obstacle);
        }
        for &id in &pods {
            match self.workloads.pod(id).state {
                PodState::Queued(_) => _ = self.enqueue(Unit::Pod(id)),
                PodState::InGang => gangs.extend(self.workloads.pod(id).gang),
                _ => {}
            }
        }
        for gang in gangs {
            match self.gather(gang) {
                Ok(request) => self.workloads.gang_mut(gang).request = Some(Arc::new(request)),
                Err(lack) if self.gang() == Some(gang) => {
                    let unready = self.companions().into_iter().find_map(|id| self.unready(id));
                    return Err(unready.unwrap_or(lack));
                }
                Err(_) => continue,
            }
            self.enqueue(Unit::Gang(gang));
        }
        self.request(self.workloads.unit_of(self.pod)).ok_or(Obstacle::Other)
    }

    /// Finds what keeps a pod out of line.
    fn unready(&self, id: PodId) -> Option<Obstacle> {
        let pod = self.workloads.pod(id);
        match &pod.owner {
            _ if pod.is_departing() => Some(Obstacle::Other),
            _ if pod.gated => Some(Obstacle::Gated),
            _ if pod.fault(&self.queues).is_some() => Some(Obstacle::Fault),
            Owner::Unadmitted(_) => Some(Obstacle::Unadmitted),
            Owner::Foreign => Some(Obstacle::Other),
            Owner::App(_) => {
                let is_supported = self.cluster.profile_of(id).rules.unsupported.is_empty();
                (!is_supported).then_some(Obstacle::Unsupported)
            }
        }
    }

    /// Has a pod wait that a step has let in: with its gang while that lacks it, and else alone.
    fn make_pending(&mut self, id: PodId) {
        let pod = self.workloads.pod(id);
        let was_out =
            matches!(pod.state, PodState::Idle | PodState::Rejected | PodState::Unsupported);
        if !was_out || self.unready(id).is_some() {
            return;
        }
        let is_wanted = |gang: &GangId| match self.workloads.gang(*gang).phase {
            Phase::Dissolved => false,
            Phase::Placed => {
                let group = self.workloads.gang(*gang).group_of(pod);
                group.is_some_and(|group| self.missing(*gang)[group] > 0)
            }
            _ => true,
        };
        let gang = pod.gang.filter(is_wanted);
        let state = gang.map_or(PodState::Queued(pod.own_key()), |_| PodState::InGang);
        self.workloads.pod_mut(id).state = state;
        gang.into_iter().for_each(|gang| self.workloads.gang_mut(gang).request = None);
    }

    /// Counts, for each group of the gang, the members that must get a node together. An optional
    /// group counts only if the pod is in it.
    pub(super) fn missing(&self, id: GangId) -> Vec<usize> {
        let (gang, pod) = (self.workloads.gang(id), self.workloads.pod(self.pod));
        let Some(tree) = gang.tree() else { return Vec::new() };
        let own =
            gang.group_of(pod).filter(|_| pod.gang == Some(id) && gang.phase == Phase::Placed);
        let optional = own.and_then(|group| tree.optional_group(group));
        let wanted =
            |group| if tree.optional_group(group) == optional { tree.size(group) } else { 0 };
        let mut missing = Vec::from_iter((0..gang.groups().len()).map(wanted));
        let placed = self.workloads.members(id).filter(|(_, pod)| pod.has_room());
        for group in placed.filter_map(|(_, pod)| gang.group_of(pod)) {
            missing[group] = missing[group].saturating_sub(1);
        }
        missing
    }

    /// Gives the gang's request: the members that were in line, or else each group's first few.
    fn gather(&mut self, id: GangId) -> Result<Request, Obstacle> {
        let gang = self.workloads.gang(id);
        let (mut members, mut spares) = (Vec::new(), Vec::new());
        match (&gang.request, &gang.declaration) {
            (Some(request), _) => {
                (members, spares) = (request.members.clone(), request.spares.clone())
            }
            (None, Declaration::Undeclared) => return Err(Obstacle::Undeclared),
            (None, _) => {
                let mut missing = self.missing(id);
                let wanted = missing.clone();
                let waiting =
                    self.workloads.members(id).filter(|(_, it)| it.state == PodState::InGang);
                let mut waiting = Vec::from_iter(waiting);
                waiting.sort_by_key(|(_, pod)| (pod.role, pod.rank(), &pod.name, pod.sequence));
                for (member, pod) in waiting {
                    match gang.group_of(pod).filter(|group| wanted[*group] > 0) {
                        Some(group) if missing[group] > 0 => {
                            missing[group] -= 1;
                            members.push(member);
                        }
                        Some(_) if pod.role == Role::Real => spares.push(member),
                        _ => {}
                    }
                }
                if let Some(group) = missing.iter().position(|short| *short > 0) {
                    return Err(Obstacle::Members { group, short: missing[group] });
                }
            }
        }
        self.work += members.len();
        self.planner(|planner| {
            members.sort_by_cached_key(|pod| Reverse(planner.largest_share(*pod)));
            let age = |id: &PodId| {
                (planner.pod(*id).role, planner.pod(*id).created, planner.pod(*id).sequence)
            };
            let lead = members.iter().copied().min_by_key(age).ok_or(Obstacle::Other)?;
            let mut size = Totals::default();
            members.iter().for_each(|pod| size.add(&planner.cluster.least_charge(*pod)));
            Ok(Request { lead, members, spares, size: size.to_size() })
        })
    }

    fn request(&mut self, unit: Unit) -> Option<Arc<Request>> {
        match unit {
            Unit::Gang(gang) => self.workloads.gang(gang).request.clone(),
            Unit::Pod(pod) => Some(Arc::new(self.planner(|it| it.request_of(pod)))),
        }
    }

    fn enqueue(&mut self, unit: Unit) -> Option<()> {
        let request = self.request(unit)?;
        let pod = self.workloads.pod(request.lead);
        let key = match pod.state {
            PodState::Queued(
                key @ (SchedulingKey::Alike { .. } | SchedulingKey::OfAccounts { .. }),
            ) if !pod.is_front && request.lead != self.pod => key,
            // A step may have changed the pod, or whether it is at the front.
            _ => pod.own_key(),
        };
        self.queues.enqueue(pod.entry(request.lead, key, &request.size)?);
        Some(())
    }

    /// Serves the line until the unit with this request has had its turn, or `allowance` is spent.
    /// With no request, serves all of it.
    pub(super) fn serve_line(&mut self, own: Option<&Request>, allowance: usize) -> Outcome {
        while let Some(Pick { pod: lead, limit, .. }) = self.queues.next() {
            if self.work > allowance {
                return Outcome::Undecided;
            }
            let (unit, is_own) =
                (self.workloads.unit_of(lead), own.is_some_and(|it| it.lead == lead));
            let request = self.request(unit);
            let plan = request.and_then(|request| self.plan(&request, limit, !is_own));
            let is_placed = plan.is_some();
            if let Some(PreemptionPlan { placements, victims, .. }) = plan {
                self.queues.dequeue(lead);
                self.end(victims.iter().map(|victim| victim.pod));
                self.start(unit, &placements);
                if is_own {
                    return Outcome::Starts(placements);
                }
            } else {
                self.queues.park(lead, limit);
            }
            if (is_placed || limit.is_some()) && self.end_reservation(unit) {
                self.queues.wake_all();
            }
            // Only a holder that starts elsewhere can still leave it room.
            if is_own && self.workloads.reservations.keys().all(|holder| *holder == unit) {
                break;
            }
        }
        let Some(request) = own else { return Outcome::Undecided };
        let obstacle = self.obstacle(request);
        let backfill = |planner: &mut Planner| {
            let windows = planner.windows();
            planner.backfill(request, &windows).map(|(placements, _)| placements)
        };
        let is_kept_out =
            matches!(obstacle, Obstacle::Room) && !self.workloads.reservations.is_empty();
        let Some(placements) = is_kept_out.then(|| self.planner(backfill)).flatten() else {
            return Outcome::Blocked(obstacle);
        };
        self.queues.dequeue(request.lead);
        self.start(self.workloads.unit_of(request.lead), &placements);
        Outcome::Starts(placements)
    }

    /// Finds the unit free room, or if it `may_preempt` the room that it will take after its delay.
    fn plan(
        &mut self,
        request: &Request,
        limit: Option<Limit>,
        may_preempt: bool,
    ) -> Option<PreemptionPlan> {
        self.planner(|planner| {
            planner.work += planner.cluster.present_count() / 16;
            if let Some(placements) =
                limit.is_none().then(|| planner.place_in_quota(request)).flatten()
            {
                return Some(PreemptionPlan { placements, ..PreemptionPlan::default() });
            }
            let may_preempt = may_preempt && matches!(limit, None | Some(Limit::QueueMax(_)));
            let cause = may_preempt.then(|| planner.cause(request, Time(i64::MAX)))??;
            if planner.nobody_is_lower(request, cause) {
                return None;
            }
            planner.plan_preemption(request, cause, &mut VictimCostCache::default())
        })
    }

    /// Puts the members on their nodes and charges them. The rest of a gang then wait on their own.
    fn start(&mut self, unit: Unit, placements: &Placements) {
        for &(id, node) in placements {
            if self.cluster.node_of(id).is_none() {
                self.cluster.place(id, node);
            }
            let charge = self.cluster.charge_on(id, node).into_owned();
            self.workloads
                .pod(id)
                .app()
                .into_iter()
                .for_each(|app| self.queues.charge(app, &charge));
            let now = self.workloads.now;
            let pod = self.workloads.pod_mut(id);
            (pod.state, pod.started, pod.charge) = (PodState::Bound, now, Some(Arc::new(charge)));
        }
        let Unit::Gang(gang) = unit else { return };
        let spares = self.workloads.gang_mut(gang).request.take().map(|it| it.spares.clone());
        for id in spares.into_iter().flatten() {
            let pod = self.workloads.pod_mut(id);
            if pod.state == PodState::InGang {
                (pod.state, pod.in_minimum) = (PodState::Queued(pod.own_key()), false);
                self.enqueue(Unit::Pod(id));
            }
        }
    }

    /// Finds what stops a unit that is in line and has not started.
    fn obstacle(&mut self, request: &Request) -> Obstacle {
        self.planner(|planner| {
            let app = planner.pod(request.lead).app()?;
            let limit = planner.queues.limit_for(app, &request.size).or_else(|| {
                // It may have room in a flavor that it may not use, or for members that pass a limit together.
                let all = planner.workloads.reserving_leaves();
                let placements = planner.would_place(request, all.clone());
                let placements =
                    placements.or_else(|| planner.would_place_in_any_flavor(request, all));
                let Some(placements) = placements else {
                    let (limits, is_all_barred) = planner.flavor_limits(request, app);
                    return limits.first().filter(|_| is_all_barred).map(|(limit, _)| *limit);
                };
                let charges = Vec::from_iter(
                    placements.iter().map(|(pod, node)| planner.cluster.charge_on(*pod, *node)),
                );
                let members = placements.iter().zip(&charges);
                let members = members
                    .filter_map(|((pod, _), charge)| Some((planner.pod(*pod).app()?, &**charge)));
                planner.queues.limit_on_all(&Vec::from_iter(members))
            })?;
            Some(Obstacle::Limit(limit, planner.queues.limit_in_words(limit)))
        })
        .unwrap_or(Obstacle::Room)
    }
}
