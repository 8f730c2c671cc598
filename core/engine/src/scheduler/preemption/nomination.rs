//! Units that hold room and quota while other pods leave.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::eviction::Purpose;
use crate::cluster::Rank;
use crate::ids::{NodeId, PodId};
use crate::ledger::{PodState, Request, Role, Unit};
use crate::model::{Name, Output};
use crate::plan::Seating;
use crate::queue::{Class, Limit};
use crate::scheduler::Engine;

#[derive(Default)]
pub(super) struct Nominations {
    by_unit: FxHashMap<Unit, Nomination>,
    by_class: FxHashMap<Class, Unit>,
    /// Something has happened that may let these land, or end their hope.
    to_review: BTreeMap<Unit, Scope>,
    /// Pods that arrived with a nomination from before this engine, by arrival number.
    earlier: Vec<(PodId, u64)>,
}

/// Where a review looks for room. Every victim's end has all the nominees on its node reviewed, so
/// only the paced retries search further.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    OwnNodes,
    Anywhere,
}

struct Nomination {
    request: Arc<Request>,
    class: Class,
    victims: Vec<PodId>,
}

impl Nominations {
    pub(super) fn add_victim(&mut self, unit: Unit, victim: PodId) {
        self.by_unit.entry(unit).and_modify(|nomination| nomination.victims.push(victim));
    }

    pub(super) fn remove_victim(&mut self, unit: Unit, victim: PodId) {
        self.by_unit
            .entry(unit)
            .and_modify(|nomination| nomination.victims.retain(|pod| *pod != victim));
        self.review_in_place(unit);
    }

    fn review_in_place(&mut self, unit: Unit) {
        self.to_review.entry(unit).or_insert(Scope::OwnNodes);
    }
}

impl Engine {
    pub(in crate::scheduler) fn is_nominated(&self, unit: Unit) -> bool {
        self.preemption.nominations.by_unit.contains_key(&unit)
    }

    /// Takes the unit out of line.
    pub(super) fn nominate(&mut self, unit: Unit, request: &Request, seating: &Seating) {
        match unit {
            Unit::Gang(gang) => self.withdraw_request(gang),
            Unit::Pod(pod) => self.leave_line(pod),
        }
        // The plan is for these members, and the spares may come and go meanwhile.
        let request = Arc::new(Request { spares: Vec::new(), ..request.clone() });
        for &pod in &request.members {
            self.ledger.pod_mut(pod).essential = matches!(unit, Unit::Gang(_));
            self.set_state(pod, PodState::Nominated);
        }
        for &(pod, node) in seating {
            self.cluster.hold(pod, node, Rank::FIRST);
            self.send_nomination(pod, Some(self.cluster.node_name(node).clone()));
        }
        self.adjust_claims(&request, 1);
        let class = Class::solo(self.ledger.pod(request.lead).sequence);
        // Room may turn up elsewhere before the victims are gone.
        self.solos.fail(
            class,
            self.leaf_of(request.lead),
            request.members.len(),
            self.changes,
            self.now(),
        );
        let nominations = &mut self.preemption.nominations;
        nominations.by_class.insert(class, unit);
        nominations.by_unit.insert(unit, Nomination { request, class, victims: Vec::new() });
    }

    fn send_nomination(&mut self, id: PodId, node: Option<Name>) {
        let pod = self.ledger.pod(id);
        if pod.role != Role::Absent && !self.is_si() {
            self.outputs.push(Output::Nomination { key: pod.key.clone(), node });
        }
    }

    fn adjust_claims(&mut self, request: &Request, sign: i128) {
        for &pod in &request.members {
            let (Some(app), size) = (self.ledger.pod(pod).app(), self.cluster.size_of(pod)) else {
                continue;
            };
            self.ledger.claimed.adjust(&self.queues, app, size, sign);
            if sign > 0 { self.queues.claim(app, size) } else { self.queues.unclaim(app, size) }
        }
    }

    /// The pod is about to leave its node.
    pub(in crate::scheduler) fn note_room_leaving(&mut self, id: PodId) {
        if let Some(node) = self.cluster.node_of(id) {
            self.recheck_nominees_on(node);
        }
    }

    pub(in crate::scheduler) fn recheck_nominees_on(&mut self, node: NodeId) {
        if !self.preemption.nominations.by_unit.is_empty() {
            let nominees = self
                .cluster
                .holds_on(node)
                .iter()
                .filter(|pod| self.ledger.pod(**pod).state == PodState::Nominated);
            for pod in nominees {
                self.preemption.nominations.review_in_place(self.ledger.unit_of(*pod));
            }
        }
    }

    pub(in crate::scheduler) fn recheck_nominee(&mut self, class: Class) {
        let nominations = &mut self.preemption.nominations;
        nominations
            .to_review
            .extend(nominations.by_class.get(&class).map(|unit| (*unit, Scope::Anywhere)));
    }

    pub(in crate::scheduler) fn land_nominees(&mut self) {
        while let Some((unit, scope)) = self.preemption.nominations.to_review.pop_first() {
            self.review_nominee(unit, scope);
        }
    }

    fn review_nominee(&mut self, unit: Unit, scope: Scope) {
        let Some(nomination) = self.preemption.nominations.by_unit.get(&unit) else { return };
        let (request, class, has_victims) =
            (nomination.request.clone(), nomination.class, !nomination.victims.is_empty());
        let work = self.work;
        self.adjust_claims(&request, -1);
        let nodes = || request.members.iter().filter_map(|pod| self.cluster.hold_of(*pod));
        let keeps_hope = nodes().all(|node| self.cluster.is_present(node))
            && (has_victims || self.is_room_coming(&request, nodes()));
        let seating = match scope {
            _ if self.limit_on(&request).is_some() => None,
            Scope::OwnNodes if keeps_hope => self.seat_on_holds(&request),
            _ => self.seat(&request),
        };
        if let Some(seating) = seating {
            self.close_nomination(unit);
            return self.commit(unit, &seating);
        }
        self.adjust_claims(&request, 1);
        if !keeps_hope {
            self.abandon_nomination(unit);
        } else if scope == Scope::Anywhere {
            // The search may have weighed every other nominee's hold.
            let work = self.work - work + self.preemption.nominations.by_unit.len();
            self.solos.fail(class, self.leaf_of(request.lead), work, self.changes, self.now());
        }
    }

    /// Whether pods are leaving these nodes, or the queue whose maximum holds the request.
    pub(super) fn is_room_coming(
        &self,
        request: &Request,
        mut nodes: impl Iterator<Item = NodeId>,
    ) -> bool {
        match self.limit_on(request) {
            Some(Limit::QueueMax(queue)) => self.ledger.departing.has_any(queue),
            Some(_) => false,
            None => nodes.any(|node| {
                self.cluster.pods_on(node).iter().any(|pod| self.ledger.pod(*pod).is_departing())
            }),
        }
    }

    fn close_nomination(&mut self, unit: Unit) -> Option<Arc<Request>> {
        let Nomination { request, class, victims } =
            self.preemption.nominations.by_unit.remove(&unit)?;
        self.preemption.nominations.by_class.remove(&class);
        self.preemption
            .evicting
            .extend(victims.into_iter().map(|victim| (victim, Purpose::Lapsed)));
        Some(request)
    }

    /// Sends the unit back into line.
    pub(in crate::scheduler) fn abandon_nomination(&mut self, unit: Unit) {
        let Some(request) = self.close_nomination(unit) else { return };
        self.adjust_claims(&request, -1);
        self.changes += 1;
        for &pod in &request.members {
            self.cluster.unhold(pod);
            self.send_nomination(pod, None);
            self.set_state(pod, PodState::Idle);
            self.await_turn(pod);
        }
    }

    pub(in crate::scheduler) fn note_earlier_nomination(&mut self, id: PodId) {
        let pod = self.ledger.pod(id);
        if pod.app().is_some()
            && pod.nominated_node().is_some()
            && !self.ledger.options.observe_only
        {
            self.preemption.nominations.earlier.push((id, pod.sequence));
        }
    }

    /// A `nominatedNodeName` found on arrival gets its room back, if that room is there or coming.
    pub(in crate::scheduler) fn restore_nominations(&mut self) {
        for (id, sequence) in std::mem::take(&mut self.preemption.nominations.earlier) {
            let (pod, unit) = (self.ledger.pod(id), self.ledger.unit_of(id));
            if pod.sequence != sequence || pod.state == PodState::Nominated || pod.state.is_placed()
            {
                continue;
            }
            let is_in_line = matches!(pod.state, PodState::InLine(_) | PodState::InGang);
            let request = self
                .request_for(unit)
                .filter(|request| is_in_line && request.members.contains(&id));
            let Some(request) = request else {
                self.send_nomination(id, None);
                continue;
            };
            let nominated = |pod: &PodId| {
                Some((*pod, self.cluster.find_node(self.ledger.pod(*pod).nominated_node()?)?))
            };
            let seating: Seating = request.members.iter().filter_map(nominated).collect();
            if seating.is_empty() {
                self.send_nomination(id, None);
            } else {
                self.nominate(unit, &request, &seating);
                self.preemption.nominations.to_review.insert(unit, Scope::Anywhere);
            }
        }
    }
}
