//! Feeds an engine as the server and a shim would, and measures what that takes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::config::{NodeOrder, NodePolicy, PartitionConfig};
use berth_engine::model::*;
use berth_engine::{Engine, Options, Snapshot};

/// Inputs in one turn.
const BATCH: usize = 1_000;
/// A reader holds a snapshot throughout, and gets a new one this often.
const TURNS_PER_SNAPSHOT: usize = 20;
const RUNS: usize = 3;

pub struct Driver {
    pub engine: Engine,
    pub now: Time,
    pub allocated: usize,
    turns: usize,
    snapshot: Option<Snapshot>,
}

impl Driver {
    pub fn new(policy: NodePolicy) -> Self {
        let node_order = NodeOrder { named: Some(policy), weights: Vec::new() };
        Self::with_config(PartitionConfig { node_order, ..PartitionConfig::default() })
    }

    pub fn with_config(config: PartitionConfig) -> Self {
        let mut engine = Engine::new(Options::default(), Arc::new(config));
        engine.apply(Input::StateComplete, Time(0));
        Self { engine, now: Time(0), allocated: 0, turns: 0, snapshot: None }
    }

    /// Applies the inputs in batches, and schedules after each.
    pub fn feed(&mut self, inputs: impl IntoIterator<Item = Input>) {
        self.feed_batches(batches(inputs));
    }

    pub fn feed_batches(&mut self, batches: Vec<Vec<Input>>) {
        for batch in batches {
            self.engine.apply_all(batch, self.now);
            self.settle(|_| {});
        }
    }

    /// Schedules until nothing is left to do, and confirms every bind. `seen` gets each output.
    pub fn settle(&mut self, mut seen: impl FnMut(&Output)) {
        loop {
            let more = self.engine.schedule(self.now, BATCH);
            let outputs = self.engine.take_outputs();
            let mut results = Vec::with_capacity(outputs.len().min(BATCH));
            for output in outputs {
                seen(&output);
                if let Output::Decision(Decision { id, key, .. }) = output {
                    let outcome = BindOutcome::Bound;
                    results.push(Input::BindResult { decision: id, key, outcome });
                }
            }
            self.allocated += results.len();
            self.engine.apply_all(results, self.now);
            self.turns += 1;
            if self.turns.is_multiple_of(TURNS_PER_SNAPSHOT) {
                self.snapshot = Some(self.engine.snapshot());
            }
            if !more {
                return;
            }
        }
    }
}

pub fn batches(inputs: impl IntoIterator<Item = Input>) -> Vec<Vec<Input>> {
    let mut inputs = inputs.into_iter();
    let batches = std::iter::repeat_with(|| Vec::from_iter(inputs.by_ref().take(BATCH)));
    batches.take_while(|batch| !batch.is_empty()).collect()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    /// The thread's own, which a busy machine disturbs less. Zero where the system does not tell.
    pub cpu: Duration,
    pub wall: Duration,
}

#[expect(clippy::disallowed_methods, reason = "a benchmark reads the clock")]
pub fn measure(work: impl FnOnce()) -> Cost {
    let cpu_time = || {
        // The kernel brings the figure up to date when the thread yields.
        std::thread::yield_now();
        let text = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
        Duration::from_nanos(text.split(' ').next().and_then(|it| it.parse().ok()).unwrap_or(0))
    };
    let (cpu, start) = (cpu_time(), Instant::now());
    work();
    Cost { wall: start.elapsed(), cpu: cpu_time() - cpu }
}

pub fn median<T: Ord>(run: impl FnMut() -> T) -> T {
    let mut results: Vec<T> = std::iter::repeat_with(run).take(RUNS).collect();
    results.sort();
    results.swap_remove(RUNS / 2)
}

/// The cases to run. Ends the program if the one that was named does not exist.
pub fn chosen<'a, T>(cases: &'a [(&'a str, T)], name: Option<&str>) -> Vec<&'a (&'a str, T)> {
    let chosen: Vec<_> = cases.iter().filter(|case| name.is_none_or(|it| it == case.0)).collect();
    if chosen.is_empty() {
        eprintln!("choose from {:?}", cases.iter().map(|case| case.0).collect::<Vec<_>>());
        std::process::exit(2);
    }
    chosen
}
