//! What one session has done so far. Only the pump and readers lock; an engine adds to atomics.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use berth_engine::model::{AppState, BindOutcome, Input, Name, Output, ReleaseKind, Time};

use crate::outbox::Parcel;
use crate::{clock, lock};

/// Pairs of a queue and a state. Dynamic queues come and go, so beyond this all counts start again.
const MAX_TRANSITION_KINDS: usize = 20_000;

const WAIT_SECONDS: [f64; 12] =
    [0.01, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3_600.0, 14_400.0, 86_400.0];
const DECISION_SECONDS: [f64; 12] =
    [0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0];

pub(crate) const BIND_OUTCOMES: [&str; 5] =
    ["bound", "refused", "unknown", "elsewhere", "withdrawn"];

pub(crate) struct Meters {
    pub(crate) started: Time,
    pub(crate) real_clock: bool,
    outputs: Mutex<Outputs>,
    /// In the order of [`BIND_OUTCOMES`].
    pub(crate) binds: [Count; 5],
    pub(crate) evictions_refused: Count,
    pub(crate) passes: Count,
    /// From a pod's creation to its decision.
    pub(crate) wait: Histogram,
    /// From an update's arrival until the engine has scheduled with it and handed on the results.
    pub(crate) decision: Histogram,
}

#[derive(Clone, Default)]
pub(crate) struct Outputs {
    pub(crate) allocations: u64,
    pub(crate) evictions: u64,
    pub(crate) asks_rejected: u64,
    pub(crate) nodes_rejected: u64,
    pub(crate) applications_accepted: u64,
    pub(crate) applications_rejected: u64,
    pub(crate) events: u64,
    /// How often applications have entered each state.
    pub(crate) entered: BTreeMap<AppState, u64>,
    /// The same for each queue.
    pub(crate) transitions: imbl::OrdMap<(Name, AppState), u64>,
}

impl Meters {
    pub(crate) fn new(real_clock: bool) -> Self {
        Self {
            started: clock::now(),
            real_clock,
            outputs: Mutex::default(),
            binds: Default::default(),
            evictions_refused: Count::default(),
            passes: Count::default(),
            wait: Histogram::new(&WAIT_SECONDS),
            decision: Histogram::new(&DECISION_SECONDS),
        }
    }

    pub(crate) fn outputs(&self) -> Outputs {
        lock(&self.outputs).clone()
    }

    pub(crate) fn count_inputs(&self, inputs: &[Input]) {
        for input in inputs {
            match input {
                Input::BindResult { outcome, .. } => self.binds[position_of(outcome)].add(1),
                Input::EvictionRefused { .. } => self.evictions_refused.add(1),
                _ => {}
            }
        }
    }

    /// Counts a turn of the engine. `oldest` is when the first update that the pass took had come.
    pub(crate) fn count_pass(&self, oldest: Option<Instant>) {
        self.passes.add(1);
        if let Some(came) = oldest {
            self.decision.observe(came.elapsed());
        }
    }

    pub(crate) fn count_outputs(&self, parcel: &Parcel) {
        let (now, totals) = (clock::now(), &mut *lock(&self.outputs));
        let mut transitions = BTreeMap::<_, u64>::new();
        for output in &parcel.outputs {
            match output {
                Output::Decision(decision) => {
                    totals.allocations += 1;
                    if self.real_clock {
                        self.wait.observe(now.since(decision.asked));
                    }
                }
                Output::Release {
                    kind: ReleaseKind::Preempted | ReleaseKind::PastBudget, ..
                } => totals.evictions += 1,
                Output::AskRejected { .. } => totals.asks_rejected += 1,
                Output::NodeRejected { .. } => totals.nodes_rejected += 1,
                Output::ApplicationAccepted { .. } => totals.applications_accepted += 1,
                Output::ApplicationRejected { .. } => totals.applications_rejected += 1,
                Output::ApplicationUpdated { queue, state, .. } => {
                    *transitions.entry((queue, *state)).or_default() += 1;
                }
                Output::Event(_) => totals.events += 1,
                _ => {}
            }
        }
        for ((queue, state), count) in transitions {
            totals.count_transitions(queue.clone(), state, count);
        }
    }
}

impl Outputs {
    fn count_transitions(&mut self, queue: Name, state: AppState, count: u64) {
        *self.entered.entry(state).or_default() += count;
        let kind = (queue, state);
        if self.transitions.len() >= MAX_TRANSITION_KINDS && !self.transitions.contains_key(&kind) {
            self.transitions.clear();
        }
        *self.transitions.entry(kind).or_default() += count;
    }
}

fn position_of(outcome: &BindOutcome) -> usize {
    match outcome {
        BindOutcome::Bound => 0,
        BindOutcome::Refused(_) => 1,
        BindOutcome::Unknown => 2,
        BindOutcome::BoundElsewhere(_) => 3,
        BindOutcome::Withdrawn => 4,
    }
}

#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// `prometheus-client`'s takes a mutex, which a scrape would then hold against an engine.
pub(crate) struct Histogram {
    bounds: &'static [f64],
    /// One more than the bounds, for what is above them all.
    buckets: Box<[Count]>,
    microseconds: Count,
}

impl Histogram {
    fn new(bounds: &'static [f64]) -> Self {
        let buckets = (0..=bounds.len()).map(|_| Count::default()).collect();
        Self { bounds, buckets, microseconds: Count::default() }
    }

    fn observe(&self, value: Duration) {
        let seconds = value.as_secs_f64();
        self.buckets[self.bounds.partition_point(|bound| *bound < seconds)].add(1);
        self.microseconds.add(value.as_micros() as u64);
    }

    /// Lists each bucket's bound in seconds, the last infinite, with its count.
    pub(crate) fn buckets(&self) -> Vec<(f64, u64)> {
        let bounds = self.bounds.iter().copied().chain([f64::INFINITY]);
        bounds.zip(self.buckets.iter().map(Count::get)).collect()
    }

    pub(crate) fn seconds(&self) -> f64 {
        self.microseconds.get() as f64 / 1e6
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_queues_are_counted_however_many_came_before() {
        let mut outputs = Outputs::default();
        for index in 0..25_000 {
            outputs.count_transitions(format!("root.q{index}").into(), AppState::Completed, 1);
        }
        assert_eq!(outputs.entered[&AppState::Completed], 25_000);
        assert_eq!(outputs.transitions[&("root.q24999".into(), AppState::Completed)], 1);
        assert!(outputs.transitions.len() <= MAX_TRANSITION_KINDS);
    }
}
