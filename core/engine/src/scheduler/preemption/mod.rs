//! Makes room for a unit that does not fit: plans, nominates, evicts, and lands it once the victims are gone.

mod eviction;
mod nomination;

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Engine;
use super::pace::{Retries, pause_for};
use super::timers::Timer;
use crate::event::Cause;
use crate::ids::{PodId, QueueId};
use crate::ledger::{Request, Unit};
use crate::model::Time;
use crate::plan::{Clearance, Grounds, Ranking};
use crate::queue::Class;

/// A pod waits this long for one of higher priority to gain grounds, which might else evict it in turn.
const DEFERENCE: Duration = Duration::from_secs(1);
/// Past this many, the rankings are all dropped. Each has an entry per node.
const MAX_RANKINGS: usize = 64;
/// A ranking that took less work is made afresh after any input, so small clusters get exact plans.
const RANKING_WORTH_KEEPING: usize = 10_000;
/// One that is kept must outlast its own making on a slow machine too, or each plan makes another.
const SHORTEST_RANKING_LIFE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Preemption {
    retries: Retries,
    /// Classes that no placed pod is below, by their priority.
    outranked: BTreeSet<(i32, Class)>,
    /// The highest priority that is about to gain grounds, and when it does.
    imminent: Option<(i32, Time)>,
    rankings: FxHashMap<(Class, QueueId, Grounds), KeptRanking>,
    inputs: u64,
    nominations: nomination::Nominations,
    evicting: FxHashMap<PodId, eviction::Purpose>,
}

struct KeptRanking {
    ranking: Ranking,
    inputs: u64,
    expires: Time,
}

impl Preemption {
    pub(super) fn note_input(&mut self) {
        self.inputs += 1;
    }

    pub(super) fn forget_rankings(&mut self) {
        self.rankings.clear();
    }

    pub(super) fn next_due(&self, changes: u64) -> Option<Time> {
        self.retries.next_due(changes)
    }
}

impl Engine {
    /// For a unit in line that has just failed to fit. Returns whether it has left the line.
    pub(super) fn preempt_for(&mut self, lead: PodId, class: Class) -> bool {
        let (unit, leaf, now) = (self.ledger.unit_of(lead), self.leaf_of(lead), self.now());
        let Some(request) = self.request_for(unit) else { return false };
        let Some(grounds) = self.grounds_for(&request, class) else { return false };
        if !self.preemption.retries.admit(class, leaf, self.changes, now) {
            return false;
        }
        let work = self.work;
        let plan = self.plan_clearance(&request, (class, leaf, grounds));
        if plan.is_some_and(|plan| self.carry_out(unit, &request, grounds, plan)) {
            return true;
        }
        self.preemption.retries.fail(class, leaf, self.work - work, self.changes, now);
        false
    }

    /// Without grounds now, sees to it that the class is woken when it may have some.
    fn grounds_for(&mut self, request: &Request, class: Class) -> Option<Grounds> {
        let now = self.now();
        let ([ever, current], next) = self
            .plan(|planner| {
                let useful = |at| {
                    planner
                        .grounds(request, at)
                        .ok()
                        .map(|grounds| (grounds, !planner.nobody_is_lower(request, grounds)))
                };
                ([useful(Time(i64::MAX)), useful(now)], planner.next_grounds(request))
            })
            .0;
        let (_, could_help) = ever?;
        if let Some(next) = next.filter(|_| could_help) {
            self.timers.set(next, Timer::Preempt(class));
        }
        let priority = self.ledger.pod(request.lead).priority;
        let is_outranked = !could_help || current.is_some_and(|(_, could_help)| !could_help);
        if is_outranked && !class.is_solo() {
            self.preemption.outranked.insert((priority, class));
        }
        let imminent = self.preemption.imminent.filter(|(_, due)| *due > now);
        if let Some(due) =
            next.filter(|due| could_help && current.is_none() && *due <= now + DEFERENCE)
        {
            self.preemption.imminent = imminent.max(Some((priority, due)));
        }
        let grounds = current.and_then(|(grounds, could_help)| could_help.then_some(grounds))?;
        match imminent.filter(|(above, _)| *above > priority && grounds != Grounds::RequiredNode) {
            Some((_, due)) => {
                self.timers.set(due, Timer::Preempt(class));
                None
            }
            None => Some(grounds),
        }
    }

    fn plan_clearance(
        &mut self,
        request: &Request,
        key: (Class, QueueId, Grounds),
    ) -> Option<Clearance> {
        let (now, inputs, (class, _, grounds)) = (self.now(), self.preemption.inputs, key);
        let kept = self
            .preemption
            .rankings
            .remove(&key)
            .filter(|kept| kept.inputs == inputs || now < kept.expires);
        // An old ranking may lack the very node that could be cleared, so its failure proves nothing.
        for kept in kept.into_iter().map(Some).chain([None]) {
            let expires = kept.as_ref().map(|kept| kept.expires);
            let mut ranking = kept.map(|kept| kept.ranking).unwrap_or_default();
            let ((plan, ripe_at), work) = self
                .plan(|planner| (planner.clear(request, grounds, &mut ranking), planner.ripe_at));
            if plan.is_some() {
                let lasting = if work < RANKING_WORTH_KEEPING {
                    now
                } else {
                    now + pause_for(work).max(SHORTEST_RANKING_LIFE)
                };
                if self.preemption.rankings.len() >= MAX_RANKINGS {
                    self.preemption.forget_rankings();
                }
                if !class.is_solo() {
                    self.preemption.rankings.insert(
                        key,
                        KeptRanking { ranking, inputs, expires: expires.unwrap_or(lasting) },
                    );
                }
                return plan;
            }
            ripe_at.into_iter().for_each(|ripe_at| self.timers.set(ripe_at, Timer::Preempt(class)));
        }
        None
    }

    fn carry_out(
        &mut self,
        unit: Unit,
        request: &Request,
        grounds: Grounds,
        plan: Clearance,
    ) -> bool {
        self.displace_reservations(request, grounds, &plan.seating);
        if plan.victims.is_empty() {
            if self.limit_on(request).is_none() && self.place_unit(unit, request) {
                return true;
            }
            if !self.is_room_coming(request, plan.seating.iter().map(|(_, node)| *node)) {
                return false;
            }
        }
        self.nominate(unit, request, &plan.seating);
        let queue = self.queues.path(self.leaf_of(request.lead));
        let why = match grounds {
            Grounds::RequiredNode => "it can run on no other node".to_owned(),
            Grounds::Queues { guarantee: false, .. } => "it has a higher priority".to_owned(),
            Grounds::Queues { priority: false, .. } => {
                format!("queue {queue} is under its guarantee")
            }
            _ => format!("it has a higher priority, or queue {queue} is under its guarantee"),
        };
        let asker = self.spokesman(unit, request);
        if let Some(first) = plan.victims.first() {
            let nodes = self
                .plan(|planner| planner.node_list(plan.seating.iter().map(|(_, node)| *node)))
                .0;
            let (first_victim, victims) =
                (Box::new(self.reference(first.pod)), plan.victims.len() as u32);
            self.raise(asker, Cause::Preempting { first_victim, victims, node: nodes.into() });
        }
        let why = why.into();
        plan.victims.iter().for_each(|victim| self.evict(victim.pod, Some((unit, asker)), &why));
        true
    }

    pub(super) fn retry_preemptors(&mut self) -> bool {
        let due = self.preemption.retries.take_due(self.changes, self.now());
        due.iter().for_each(|class| self.queues.wake(*class));
        !due.is_empty()
    }

    pub(super) fn reconsider_preemption(&mut self, class: Class) {
        self.preemption.retries.pardon(class);
        self.queues.wake(class);
    }

    /// A pod of this priority is now the lowest placed.
    pub(super) fn wake_those_above(&mut self, priority: i32) {
        let Some(above) = priority.checked_add(1) else { return };
        for (_, class) in self.preemption.outranked.split_off(&(above, Class(0))) {
            self.queues.wake(class);
        }
    }
}
