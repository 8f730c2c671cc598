//! Units that hold room and quota while other pods leave, and the victims that leave for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Reservations;
use crate::cluster::Rank;
use crate::ids::{NodeId, PodId};
use crate::model::{Name, Output};
use crate::plan::{Placements, Planner};
use crate::queue::{Limit, SchedulingKey};
use crate::scheduler::state::State;
use crate::workloads::{PodState, Request, Role, Unit};

#[derive(Default)]
pub(crate) struct Nominations {
    by_unit: FxHashMap<Unit, Nomination>,
    by_key: FxHashMap<SchedulingKey, Unit>,
    /// Something has happened that may let these land, or end their hope.
    to_review: BTreeMap<Unit, SearchScope>,
    victims: FxHashMap<PodId, Purpose>,
    /// Pods that arrived with a nomination from before this engine, by arrival number.
    earlier: Vec<(PodId, u64)>,
}

struct Nomination {
    request: Arc<Request>,
    key: SchedulingKey,
    victims: Vec<PodId>,
    /// It was planned here, and no pod has stuck on its nodes since. No reservation then keeps it
    /// from the room that it holds.
    plan_stands: bool,
    announced: Announced,
}

/// Why the pods have a `nominatedNodeName`. Autoscalers skip those that do.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Announced {
    No,
    ForVictims,
    /// They arrived with it.
    Earlier,
}

/// Where a review looks for room. Every victim's end has all the nominees on its node reviewed, so
/// only the paced retries search further.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SearchScope {
    OwnNodes,
    Anywhere,
}

/// What a victim is evicted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    For(Unit),
    QuotaCut,
    /// Whoever wanted the room no longer does.
    Lapsed,
}

impl Nominations {
    pub fn contains(&self, unit: Unit) -> bool {
        self.by_unit.contains_key(&unit)
    }

    /// Holds room and quota for a unit that has left the line.
    pub fn add(&mut self, state: &mut State, unit: Unit, request: &Request, to: &Placements) {
        // The plan is for these members, and the spares may come and go meanwhile.
        let request = Arc::new(Request { spares: Vec::new(), ..request.clone() });
        for &pod in &request.members {
            state.workloads.pod_mut(pod).in_minimum = matches!(unit, Unit::Gang(_));
            state.set_state(pod, PodState::Nominated);
        }
        for &(pod, node) in to {
            state.cluster.hold(pod, node, Rank::FIRST);
        }
        adjust_claims(state, &request, 1);
        let key = SchedulingKey::Ungrouped(state.pod(request.lead).sequence);
        // Room may turn up elsewhere before the victims are gone.
        state.retry_later(key, request.lead, request.members.len());
        self.by_key.insert(key, unit);
        let (victims, announced) = (Vec::new(), Announced::No);
        self.by_unit
            .insert(unit, Nomination { request, key, victims, plan_stands: true, announced });
    }

    /// Tells the caller where the members of a unit that is about to get victims are to go.
    pub fn announce(&mut self, state: &mut State, unit: Unit) {
        self.set_announced(state, unit, Announced::ForVictims);
    }

    fn set_announced(&mut self, state: &mut State, unit: Unit, announced: Announced) {
        let Some(nomination) = self.by_unit.get_mut(&unit).filter(|it| it.announced != announced)
        else {
            return;
        };
        nomination.announced = announced;
        for &pod in &nomination.request.members {
            let node = state.cluster.hold_of(pod).filter(|_| announced != Announced::No);
            send(state, pod, node.map(|node| state.cluster.node_name(node).clone()));
        }
    }

    /// Sends the unit back into line, if it is nominated.
    pub fn abandon(&mut self, state: &mut State, unit: Unit) {
        self.set_announced(state, unit, Announced::No);
        let Some(request) = self.close(unit) else { return };
        adjust_claims(state, &request, -1);
        state.changes += 1;
        for &pod in &request.members {
            let held = state.cluster.hold_of(pod);
            state.cluster.unhold(pod);
            held.into_iter().for_each(|node| self.recheck_node(state, node));
            state.set_state(pod, PodState::Idle);
            state.make_pending(pod);
        }
    }

    fn close(&mut self, unit: Unit) -> Option<Arc<Request>> {
        let Nomination { request, key, victims, .. } = self.by_unit.remove(&unit)?;
        self.by_key.remove(&key);
        self.victims.extend(victims.into_iter().map(|victim| (victim, Purpose::Lapsed)));
        Some(request)
    }

    pub fn victims(&self) -> &FxHashMap<PodId, Purpose> {
        &self.victims
    }

    pub fn add_victim(&mut self, victim: PodId, purpose: Purpose) {
        self.victims.insert(victim, purpose);
        if let Purpose::For(unit) = purpose {
            self.by_unit.entry(unit).and_modify(|nomination| nomination.victims.push(victim));
        }
    }

    /// Stops waiting for a pod that will not go. Those who counted on its room are reviewed.
    pub fn give_up_on(&mut self, state: &State, pod: PodId) {
        let evictor = match self.remove_victim(pod) {
            Some(Purpose::For(unit)) => Some(unit),
            _ => None,
        };
        let neighbours = state.cluster.node_of(pod).into_iter().flat_map(|it| nominees(state, it));
        for unit in neighbours.chain(evictor) {
            self.forget_plan(unit);
            self.to_review.entry(unit).or_insert(SearchScope::OwnNodes);
        }
    }

    fn forget_plan(&mut self, unit: Unit) {
        self.by_unit.entry(unit).and_modify(|nomination| nomination.plan_stands = false);
    }

    /// Forgets a victim that has gone or is to stay, and returns what it was evicted for.
    pub fn remove_victim(&mut self, victim: PodId) -> Option<Purpose> {
        let purpose = self.victims.remove(&victim)?;
        if let Purpose::For(unit) = purpose {
            self.by_unit.entry(unit).and_modify(|it| it.victims.retain(|pod| *pod != victim));
            self.to_review.entry(unit).or_insert(SearchScope::OwnNodes);
        }
        Some(purpose)
    }

    /// Has the nominees of a node reviewed, since its room is changing.
    pub fn recheck_node(&mut self, state: &State, node: NodeId) {
        if !self.by_unit.is_empty() {
            for unit in nominees(state, node) {
                self.to_review.entry(unit).or_insert(SearchScope::OwnNodes);
            }
        }
    }

    /// Does so once a pod has left the node, unless they all still wait for others to leave.
    pub fn note_left(&mut self, state: &State, node: NodeId) {
        let is_leaving = |pod: &PodId| state.pod(*pod).is_leaving();
        let all_wait = !self.by_unit.is_empty()
            && state.cluster.has_room_for_no_holder(node)
            && state.cluster.pods_on(node).iter().any(is_leaving);
        if !all_wait {
            self.recheck_node(state, node);
        }
    }

    /// Has the nominee with this key, if there is one, look for room on every node.
    pub fn search_again(&mut self, key: SchedulingKey) {
        self.to_review.extend(self.by_key.get(&key).map(|unit| (*unit, SearchScope::Anywhere)));
    }

    /// Reviews nominees until one can land. The cluster then has it placed, and the caller commits it.
    pub fn next_landing(&mut self, state: &mut State) -> Option<(Unit, Placements)> {
        while let Some((unit, scope)) = self.to_review.pop_first() {
            if let Some(placements) = self.review(state, unit, scope) {
                return Some((unit, placements));
            }
        }
        None
    }

    fn review(&mut self, state: &mut State, unit: Unit, scope: SearchScope) -> Option<Placements> {
        let Nomination { request, key, victims, plan_stands, announced } =
            self.by_unit.get(&unit)?;
        let has_lost_victims = victims.is_empty() && *announced == Announced::ForVictims;
        let work = state.work;
        adjust_claims(state, request, -1);
        let held = |pod: &PodId| Some((*pod, state.cluster.hold_of(*pod)?));
        let held: Placements = request.members.iter().filter_map(held).collect();
        let keeps_hope = held.iter().all(|(_, node)| state.cluster.is_present(*node))
            && (!victims.is_empty() || is_room_coming(state, request, &held));
        let stays = scope == SearchScope::OwnNodes && keeps_hope;
        let place = |planner: &mut Planner| {
            let is_due = stays || (*plan_stands && !keeps_hope);
            let landed = is_due.then(|| planner.land(request, *plan_stands)).flatten();
            landed.or_else(|| (!stays).then(|| planner.place_in_quota(request)).flatten())
        };
        if state.limit_on(request).is_none()
            && let Some(placements) = state.plan(place)
        {
            self.close(unit);
            return Some(placements);
        }
        adjust_claims(state, request, 1);
        if !keeps_hope {
            self.abandon(state, unit);
        } else if scope == SearchScope::Anywhere {
            // The search may have weighed every other nominee's hold.
            state.retry_later(*key, request.lead, state.work - work + self.by_unit.len());
        }
        if has_lost_victims {
            self.set_announced(state, unit, Announced::No);
        }
        None
    }

    /// Remembers a pod of ours that arrives with a `nominatedNodeName`, for `restore`.
    pub fn note_arrival(&mut self, state: &State, id: PodId) {
        let pod = state.pod(id);
        let is_nominated = pod.app().is_some() && pod.nominated_node().is_some();
        if is_nominated && !state.workloads.options.observe_only {
            self.earlier.push((id, pod.sequence));
        }
    }

    /// Gives each such pod its room back, if that room is there or coming.
    pub fn restore(&mut self, state: &mut State, reservations: &mut Reservations) {
        for (id, sequence) in std::mem::take(&mut self.earlier) {
            let (pod, unit) = (state.pod(id), state.workloads.unit_of(id));
            if pod.sequence != sequence || pod.state == PodState::Nominated || pod.state.is_placed()
            {
                continue;
            }
            let is_in_line = matches!(pod.state, PodState::Queued(_) | PodState::InGang);
            let request = state.request_for(unit);
            let request = request.filter(|request| is_in_line && request.members.contains(&id));
            let nominated = |pod: &PodId| {
                Some((*pod, state.cluster.find_node(state.pod(*pod).nominated_node()?)?))
            };
            let members = request.iter().flat_map(|request| &request.members);
            let placements: Placements = members.filter_map(nominated).collect();
            match request.filter(|_| !placements.is_empty()) {
                Some(request) => {
                    reservations.dequeue_unit(state, unit);
                    self.add(state, unit, &request, &placements);
                    self.forget_plan(unit);
                    self.set_announced(state, unit, Announced::Earlier);
                    self.to_review.insert(unit, SearchScope::Anywhere);
                }
                None => send(state, id, None),
            }
        }
    }
}

fn nominees(state: &State, node: NodeId) -> impl Iterator<Item = Unit> {
    let holders = state.cluster.holds_on(node).iter();
    let nominated = holders.filter(|pod| state.pod(**pod).state == PodState::Nominated);
    nominated.map(|pod| state.workloads.unit_of(*pod))
}

/// Whether pods are leaving these nodes, the devices that they reach, or the queue whose maximum holds
/// the request.
pub(crate) fn is_room_coming(state: &mut State, request: &Request, to: &Placements) -> bool {
    match state.limit_on(request) {
        Some(Limit::QueueMax(queue)) => state.workloads.departing.has_any(queue),
        Some(_) => false,
        None => to.iter().any(|&(pod, node)| {
            let remote = state.cluster.remote_device_holders(pod, node);
            state.cluster.pods_on(node).iter().chain(&remote).any(|it| state.pod(*it).is_leaving())
                || (state.cluster.asks_for_devices(pod)
                    && state.cluster.are_devices_coming_free(node))
        }),
    }
}

/// Sets or clears the pod's `nominatedNodeName`.
fn send(state: &mut State, id: PodId, node: Option<Name>) {
    let pod = state.pod(id);
    if pod.role != Role::Absent && state.policy().reports_status {
        state.outputs.push(Output::Nomination { key: pod.key.clone(), node });
    }
}

fn adjust_claims(state: &mut State, request: &Request, sign: i128) {
    for &pod in &request.members {
        let Some(app) = state.pod(pod).app() else { continue };
        if sign > 0 {
            state.note_charge(pod);
        }
        let size = &state.pod(pod).charged(state.cluster.size_of(pod)).clone();
        state.workloads.claimed.adjust(&state.queues, app, size, sign);
        if sign > 0 { state.queues.claim(app, size) } else { state.queues.unclaim(app, size) }
    }
}
