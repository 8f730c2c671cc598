//! Gangs, failed binds, refused evictions, node loss and queue edits, in a seeded mix.
//! `BERTH_SEEDS` and `BERTH_FIRST_SEED` choose other seeds.

mod checks;
mod limits;
mod tenants;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use berth_engine::Options;
use berth_engine::config::PartitionConfig;
use berth_engine::model::*;
use fastrand::Rng;

use crate::support::*;

const ONCE_FAILED: [u64; 7] = [39, 98, 119, 146, 166, 190, 351];
const QUEUES: [&str; 3] = ["a", "b", "c"];

#[derive(Clone)]
struct Spec {
    cores: i64,
    queue: &'static str,
    priority: i32,
    /// The gang and the task group.
    gang: Option<(Name, &'static str)>,
    placeholder: bool,
}

struct Run {
    rng: Rng,
    world: World,
    /// How many of the world's outputs have been checked.
    seen: usize,
    serial: usize,
    nodes: BTreeMap<Name, i64>,
    max: BTreeMap<&'static str, i64>,
    pods: BTreeMap<Name, Spec>,
    /// What the checks believe is on each node, output by output.
    placed: BTreeMap<Name, Name>,
    /// The minimum of each gang that is declared by count.
    minimums: BTreeMap<Name, usize>,
    gangs: BTreeSet<Name>,
    leaving: BTreeMap<Name, ReleaseKind>,
    nominated: BTreeMap<Name, Name>,
    tally: checks::Tally,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut world = World::with(Options::default(), PartitionConfig::default());
        (world.binds, world.obeys) = (false, false);
        let mut run = Self {
            rng: Rng::with_seed(seed),
            world,
            seen: 0,
            serial: 0,
            nodes: BTreeMap::new(),
            max: BTreeMap::new(),
            pods: BTreeMap::new(),
            placed: BTreeMap::new(),
            minimums: BTreeMap::new(),
            gangs: BTreeSet::new(),
            leaving: BTreeMap::new(),
            nominated: BTreeMap::new(),
            tally: checks::Tally::default(),
        };
        run.edit_queues();
        (0..5).for_each(|_| run.add_node());
        run
    }

    fn name(&mut self, kind: &str) -> Name {
        self.serial += 1;
        format!("{kind}{}", self.serial).into()
    }

    fn pick<T>(rng: &mut Rng, items: impl Iterator<Item = T>) -> Option<T> {
        rng.choice(items.collect::<Vec<_>>())
    }

    fn edit_queues(&mut self) {
        let by_priority = self.rng.bool();
        let queues = QUEUES.map(|name| {
            let (guaranteed, max) = (self.rng.i64(0..12), self.rng.i64(12..40));
            self.max.insert(name, max);
            queue(name, guaranteed, max)
                .property("preemption.priority", if by_priority { "enabled" } else { "disabled" })
        });
        self.world.apply(Input::Configure(Arc::new(queue_file(queues))));
    }

    fn add_node(&mut self) {
        let (name, cores) = (self.name("node"), self.rng.i64(4..=8));
        self.world.node(&name, cores);
        self.nodes.insert(name, cores);
    }

    fn lose_node(&mut self) {
        let Some(node) = Self::pick(&mut self.rng, self.nodes.keys().cloned()) else { return };
        self.nodes.remove(&node);
        self.world.apply(Input::RemoveNode(node.clone()));
        let lost: Vec<_> =
            self.placed.iter().filter(|(_, on)| **on == node).map(|(pod, _)| pod.clone()).collect();
        lost.iter().for_each(|pod| self.replace(pod));
    }

    fn create(&mut self, spec: Spec) {
        let name = self.name("pod");
        let mut new = pod(&name, spec.cores).queue(spec.queue).priority(spec.priority);
        if let Some((gang, group)) = &spec.gang {
            new = new.member(gang, group).extras(|extras| extras.placeholder = spec.placeholder);
        }
        self.world.add(new);
        self.pods.insert(name, spec);
    }

    fn remove(&mut self, name: &Name) -> Option<Spec> {
        self.world.release(Name::default(), name.clone(), ReleaseKind::Stopped);
        self.placed.remove(name);
        self.leaving.remove(name);
        self.nominated.remove(name);
        self.pods.remove(name)
    }

    /// As a controller would.
    fn replace(&mut self, name: &Name) {
        let is_given_up = self.leaving.get(name) == Some(&ReleaseKind::Timeout);
        if let Some(spec) = self.remove(name).filter(|spec| !spec.placeholder && !is_given_up) {
            self.create(spec);
        }
    }

    fn submit(&mut self) {
        let (queue, priority) = (self.rng.choice(QUEUES).unwrap(), self.rng.i32(0..3));
        let mut spec =
            Spec { cores: self.rng.i64(1..=5), queue, priority, gang: None, placeholder: false };
        let (name, minimum) = (self.name("gang"), self.rng.u32(2..5));
        match self.rng.u8(0..5) {
            0 | 1 => {
                self.world.declare(Gang {
                    hard: true,
                    timeout: Some(Duration::from_secs(120)),
                    ..gang(&name, minimum)
                });
                self.minimums.insert(name.clone(), minimum as usize);
                spec.gang = Some((name.clone(), ""));
                for _ in 1..minimum + self.rng.u32(0..2) {
                    let cores = self.rng.i64(1..=4);
                    self.create(Spec { cores, ..spec.clone() });
                }
            }
            2 => {
                let declared =
                    task_groups(&name, &[("driver", 1, spec.cores), ("executor", minimum, 2)]);
                let timeout = self.rng.bool().then_some(Duration::from_secs(100));
                self.world.declare(Gang { hard: self.rng.bool(), timeout, ..declared });
                spec.gang = Some((name.clone(), "driver"));
            }
            _ => return self.create(spec),
        }
        self.gangs.insert(name);
        self.create(spec);
    }

    fn add_executor(&mut self) {
        let drivers = self.pods.values().filter(|spec| matches!(spec.gang, Some((_, "driver"))));
        let Some(driver) = Self::pick(&mut self.rng, drivers.cloned()) else { return };
        let (gang, placeholder) =
            (driver.gang.clone().map(|(gang, _)| (gang, "executor")), self.rng.bool());
        let cores = if placeholder { 2 } else { self.rng.i64(1..=3) };
        self.create(Spec { cores, gang, placeholder, ..driver });
    }

    /// A pod, or the whole of its gang.
    fn finish(&mut self) {
        let Some(name) = Self::pick(&mut self.rng, self.pods.keys().cloned()) else { return };
        let Some((gang, _)) = self.remove(&name).and_then(|spec| spec.gang) else { return };
        let members = self
            .pods
            .iter()
            .filter(|(_, spec)| spec.gang.as_ref().is_some_and(|(other, _)| *other == gang));
        members
            .map(|(name, _)| name.clone())
            .collect::<Vec<_>>()
            .iter()
            .for_each(|name| _ = self.remove(name));
        self.world.apply(Input::RemoveGang(gang));
    }

    fn answer(&mut self, faulty: bool) {
        for name in self.world.in_flight.keys().cloned().collect::<Vec<_>>() {
            let outcome = match if faulty { self.rng.u8(0..12) } else { 11 } {
                0 | 1 => continue,
                2 => BindOutcome::Refused("no".into()),
                3 => BindOutcome::Withdrawn,
                _ => BindOutcome::Bound,
            };
            if outcome != BindOutcome::Bound {
                self.placed.remove(&name);
                self.tally.failed_binds.extend(self.pods[&name].gang.clone().map(|(gang, _)| gang));
            }
            self.world.answer(&name, outcome);
        }
        for (name, kind) in self.leaving.clone() {
            match if faulty { self.rng.u8(0..10) } else { 9 } {
                0..=3 => {}
                4 if kind == ReleaseKind::Preempted => {
                    self.leaving.remove(&name);
                    self.world
                        .apply(Input::EvictionRefused { key: name.into(), message: "no".into() });
                }
                _ => self.replace(&name),
            }
        }
    }

    fn pass(&mut self, seconds: u64) {
        self.world.wait(seconds);
        self.check_outputs();
    }

    fn step(&mut self) {
        match self.rng.u8(0..40) {
            0 => self.edit_queues(),
            1 => self.add_node(),
            2 => self.lose_node(),
            3..=8 => self.add_executor(),
            9..=17 => self.finish(),
            18..=29 => self.submit(),
            _ => {}
        }
        self.answer(true);
        let seconds = self.rng.choice([0, 0, 1, 5, 40]).unwrap();
        self.pass(seconds);
    }

    /// No more arrivals and no more faults.
    fn calm_down(&mut self) {
        for _ in 0..500 {
            self.answer(false);
            self.pass(if self.world.engine.next_deadline().is_some() { 45 } else { 0 });
            if self.world.in_flight.is_empty()
                && self.leaving.is_empty()
                && self.world.engine.next_deadline().is_none()
            {
                return;
            }
        }
        panic!(
            "the cluster does not settle; the last evictions were {:?}",
            self.world.evicted().iter().rev().take(8).collect::<Vec<_>>()
        );
    }
}

/// Runs this many seeds, and those that once failed, and names all that fail.
fn for_each_seed<T>(count: u64, once_failed: &[u64], run: fn(u64) -> T) -> Vec<T> {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (first, count) = (setting("BERTH_FIRST_SEED", 0), setting("BERTH_SEEDS", count));
    let (mut outcomes, mut failed) = (Vec::new(), Vec::new());
    for seed in (first..first + count).chain(once_failed.iter().copied()) {
        match std::panic::catch_unwind(|| run(seed)) {
            Ok(outcome) => outcomes.push(outcome),
            Err(_) => failed.push(seed),
        }
    }
    assert!(failed.is_empty(), "seeds {failed:?} failed");
    outcomes
}

#[test]
fn gangs_stay_whole_evictions_help_and_the_cluster_settles() {
    let tallies = for_each_seed(16, &ONCE_FAILED, |seed| {
        let mut run = Run::new(seed);
        (0..200).for_each(|_| run.step());
        run.calm_down();
        run.check_at_rest();
        run.check_empty();
        run.tally
    });
    let evictions: usize = tallies.iter().map(|tally| tally.evictions_judged).sum();
    let gangs: usize = tallies.iter().map(|tally| tally.gangs_started).sum();
    assert!(
        evictions > tallies.len() && gangs > tallies.len(),
        "only {evictions} evictions and {gangs} gangs were judged"
    );
}
