//! Work that waits for a time. A timer checks, when it fires, that it still applies.

use std::collections::BTreeSet;

use super::Engine;
use crate::ids::{PodId, QueueId};
use crate::ledger::GangId;
use crate::model::{Name, Time};
use crate::queue::Class;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    /// The class gains grounds to preempt, or a victim comes of age.
    Preempt(Class),
    /// The delay after a refused bind is over, for the pod with this arrival number.
    Rebind(PodId, u64),
    Gang(GangId),
    Reserve(QueueId),
    /// By the queue's path.
    QuotaCut(Name),
}

#[derive(Default)]
pub(super) struct Timers(BTreeSet<(Time, Timer)>);

impl Timers {
    pub(super) fn set(&mut self, due: Time, timer: Timer) {
        self.0.insert((due, timer));
    }

    pub(super) fn cancel(&mut self, due: Time, timer: Timer) {
        self.0.remove(&(due, timer));
    }

    pub(super) fn next(&self) -> Option<Time> {
        self.0.first().map(|(due, _)| *due)
    }
}

impl Engine {
    pub(super) fn run_timers(&mut self) {
        while self.timers.next().is_some_and(|due| due <= self.now()) {
            let Some((_, timer)) = self.timers.0.pop_first() else { break };
            match timer {
                Timer::Preempt(class) => self.reconsider_preemption(class),
                Timer::Rebind(pod, sequence) => self.rebind(pod, sequence),
                Timer::Gang(gang) => self.touch_gang(gang),
                Timer::Reserve(leaf) => self.reservations.reconsider(leaf),
                Timer::QuotaCut(path) => self.cut_queue(&path),
            }
        }
    }
}
