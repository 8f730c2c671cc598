//! A gang is whole or absent, and keeps to its domains, through a seeded mix of lost nodes, pods and
//! placeholders, refused binds, preemption, relabelling, old nominations and restarts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_engine::Options;
use berth_engine::config::PartitionConfig;
use berth_engine::model::*;
use fastrand::Rng;

use super::trees::*;
use crate::scene::NodeExt;
use crate::support::*;

const RACKS: [&str; 3] = ["a1", "a2", "b1"];
/// The time to start, the time to mend, and some for the steps between.
const LONGEST_IN_PART: Duration = Duration::from_secs(2 * 900 + 300);

#[derive(Clone)]
struct Member {
    gang: Name,
    group: Name,
    is_placeholder: bool,
    priority: i32,
    /// Its node, and since when.
    bound: Option<(Name, Time)>,
    is_leaving: bool,
}

struct Run {
    rng: Rng,
    world: World,
    serial: usize,
    racks: BTreeMap<Name, &'static str>,
    gangs: BTreeMap<Name, Gang>,
    pods: BTreeMap<Name, Member>,
    /// By gang, its late members with neither a pod nor a placeholder.
    absent: BTreeMap<Name, u32>,
    in_part_since: BTreeMap<Name, Time>,
    starts: usize,
    restarts: usize,
}

fn empty_world(now: Time) -> World {
    let mut world = World::loading(Options::default(), PartitionConfig::default());
    (world.now, world.binds, world.obeys) = (now, false, false);
    world
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut run = Self {
            rng: Rng::with_seed(seed),
            world: empty_world(START),
            serial: 0,
            racks: BTreeMap::new(),
            gangs: BTreeMap::new(),
            pods: BTreeMap::new(),
            absent: BTreeMap::new(),
            in_part_since: BTreeMap::new(),
            starts: 0,
            restarts: 0,
        };
        run.world.apply(Input::StateComplete);
        for _ in 0..7 {
            let name = run.name("node");
            run.put_in_a_rack(name);
        }
        run
    }

    fn name(&mut self, kind: &str) -> Name {
        self.serial += 1;
        format!("{kind}{}", self.serial).into()
    }

    fn put_in_a_rack(&mut self, node: Name) {
        let rack = RACKS[self.rng.usize(..RACKS.len())];
        racked(&node, rack, 2).join(&mut self.world);
        self.racks.insert(node, rack);
    }

    fn pods_where(&self, test: impl Fn(&Name, &Member) -> bool) -> Vec<Name> {
        self.pods.iter().filter(|(name, it)| test(name, it)).map(|it| it.0.clone()).collect()
    }

    fn runs(&self, name: &Name) -> bool {
        self.world.placed.contains_key(name) && !self.pods[name].is_leaving
    }

    fn send(&mut self, name: &Name, nominated_node: Option<Name>) {
        let member = self.pods[name].clone();
        let (node, started) = member.bound.unzip();
        let pod = pod(name, 1).app(&member.gang).member(&member.gang, &member.group);
        let pod = pod
            .priority(member.priority)
            .with(|ask| (ask.node, ask.terminating) = (node, member.is_leaving));
        self.world.add(pod.extras(|it| {
            (it.placeholder, it.started, it.nominated_node) =
                (member.is_placeholder, started, nominated_node)
        }));
    }

    fn create(&mut self, member: Member) {
        let name = self.name("pod");
        self.pods.insert(name.clone(), Member { bound: None, is_leaving: false, ..member });
        self.send(&name, None);
    }

    fn remove(&mut self, name: &Name) -> Option<Member> {
        self.world.release(Name::default(), name.clone(), ReleaseKind::Stopped);
        self.pods.remove(name)
    }

    fn replace(&mut self, name: &Name) {
        self.remove(name)
            .filter(|it| !it.is_placeholder)
            .into_iter()
            .for_each(|it| self.create(it));
    }

    /// Slices that need a rack each, or one rack for all; and perhaps a group that comes late.
    fn submit(&mut self) {
        let (id, is_sliced) = (self.name("gang"), self.rng.bool());
        let (root, inner) =
            if is_sliced { (None, required("rack")) } else { (required("rack"), None) };
        let mut groups = vec![
            group("x", self.rng.u32(1..=3), inner.clone()),
            group("y", self.rng.u32(1..=2), inner.clone()),
        ];
        groups.extend(self.rng.bool().then(|| late(group("late", self.rng.u32(1..=2), inner))));
        let timeout = self.rng.bool().then_some(Duration::from_secs(60));
        let gang = Gang { id: id.clone(), timeout, ..tree(root, groups) };
        self.world.declare(gang.clone());
        let priority = self.rng.i32(0..2);
        for group in &gang.groups[..2] {
            let (gang, group_name) = (id.clone(), group.name.clone());
            let member = Member {
                gang,
                group: group_name,
                is_placeholder: false,
                priority,
                bound: None,
                is_leaving: false,
            };
            (0..group.min_members).for_each(|_| self.create(member.clone()));
        }
        self.gangs.insert(id, gang);
    }

    /// Creates one more late member of a gang that runs, or a placeholder for an absent one.
    fn add_late(&mut self, is_placeholder: bool) {
        let Some(name) = self.rng.choice(self.pods_where(|_, _| true)) else { return };
        let member = Member { group: "late".into(), is_placeholder, ..self.pods[&name].clone() };
        let is_late =
            |it: &Member| it.gang == member.gang && it.group == "late" && !it.is_placeholder;
        let wanted = self.gangs[&member.gang].groups.get(2).map_or(0, |it| it.min_members as usize);
        let is_due = match is_placeholder {
            true => self.absent.get(&member.gang).is_some_and(|count| *count > 0),
            false => self.runs(&name) && self.pods_where(|_, it| is_late(it)).len() < wanted,
        };
        if is_due {
            self.create(member);
        }
    }

    fn finish(&mut self, gang: Name) {
        self.pods_where(|_, it| it.gang == gang).iter().for_each(|name| _ = self.remove(name));
        self.gangs.remove(&gang);
        self.world.apply(Input::RemoveGang(gang));
    }

    fn lose(&mut self, node: Name) {
        self.racks.remove(&node);
        self.world.apply(Input::RemoveNode(node.clone()));
        let lost = self.pods_where(|name, _| self.world.placed.get(name) == Some(&node));
        lost.iter().for_each(|name| self.replace(name));
    }

    /// Starts a new engine. The binds under way are lost, and waiting pods carry any nomination.
    fn restart(&mut self) {
        self.world = empty_world(self.world.now);
        self.racks.iter().for_each(|(node, rack)| racked(node, rack, 2).join(&mut self.world));
        self.gangs.values().for_each(|gang| self.world.declare(gang.clone()));
        for name in self.pods_where(|_, _| true) {
            let node = self.rng.choice(self.racks.keys()).cloned();
            self.send(&name, node.filter(|_| self.pods[&name].bound.is_none()));
        }
        self.world.apply(Input::StateComplete);
        self.absent.clear();
        // The engine keeps nothing on disk, so its clocks start again.
        self.in_part_since.clear();
    }

    fn answer(&mut self, is_faulty: bool) {
        for (name, decision) in self.world.in_flight.clone() {
            match if is_faulty { self.rng.u8(0..12) } else { 11 } {
                0 => {}
                1 => self.world.answer(&name, BindOutcome::Refused("no".into())),
                _ => {
                    self.world.answer(&name, BindOutcome::Bound);
                    self.pods.get_mut(&name).unwrap().bound = Some((decision.node, self.world.now));
                }
            }
        }
        for name in self.pods_where(|_, it| it.is_leaving) {
            if !is_faulty || self.rng.bool() {
                self.replace(&name);
            }
        }
    }

    fn step(&mut self) {
        let node = self.rng.choice(self.racks.keys()).cloned();
        let is_empty = |node: &Name| !self.world.placed.values().any(|it| it == node);
        let (empty, gang) =
            (node.clone().filter(is_empty), self.rng.choice(self.gangs.keys()).cloned());
        match self.rng.u8(0..30) {
            0 | 1 => node.into_iter().for_each(|node| self.lose(node)),
            2..=4 if self.racks.len() < 8 => {
                let name = self.name("node");
                self.put_in_a_rack(name)
            }
            5 | 6 => empty.into_iter().for_each(|node| self.put_in_a_rack(node)),
            7 => self.restart(),
            8 | 9 => {
                self.rng.choice(self.pods_where(|_, _| true)).iter().for_each(|it| self.replace(it))
            }
            10..=13 if self.gangs.len() < 5 => self.submit(),
            14 | 15 => gang.into_iter().for_each(|gang| self.finish(gang)),
            16..=20 => self.add_late(true),
            21..=25 => self.add_late(false),
            _ => {}
        }
        self.answer(true);
        let seconds = self.rng.choice([0, 1, 10, 100]).unwrap();
        self.pass(seconds);
    }

    fn pass(&mut self, seconds: u64) {
        let running = self.pods_where(|name, _| self.runs(name));
        let mut under_way: BTreeSet<_> =
            running.iter().map(|it| self.pods[it].gang.clone()).collect();
        self.world.wait(seconds);
        self.restarts += self.world.events("GangRestarting").len();
        let mut decided = Vec::new();
        for output in std::mem::take(&mut self.world.outputs) {
            match output {
                Output::AbsentMembers { gang, count, .. } => _ = self.absent.insert(gang, count),
                Output::Release { key, .. } => {
                    self.pods.get_mut(key.as_str()).into_iter().for_each(|it| it.is_leaving = true)
                }
                Output::Decision(decision) => decided.push(decision),
                _ => {}
            }
        }
        for Decision { key, extras, .. } in decided {
            let Some(member) = self.pods.get(key.as_str()) else {
                self.world.release(Name::default(), key.into(), ReleaseKind::Stopped);
                continue;
            };
            // A member whose bind was refused has kept its room, and is sent again alone.
            let together = extras.map_or(0, |it| it.gang_decisions);
            if under_way.insert(member.gang.clone()) && together != 1 {
                let early: u32 =
                    self.gangs[&member.gang].groups[..2].iter().map(|it| it.min_members).sum();
                assert!(together >= early, "{} starts with {together} of {early}", member.gang);
                self.starts += 1;
            }
        }
        self.gangs.clone().values().for_each(|gang| self.check(gang));
    }

    fn check(&mut self, gang: &Gang) {
        let is_real = |it: &Member| it.gang == gang.id && !it.is_placeholder && !it.is_leaving;
        let (running, waiting): (Vec<_>, Vec<_>) =
            self.pods_where(|_, it| is_real(it)).into_iter().partition(|name| self.runs(name));
        let mut domains = BTreeMap::new();
        for name in &running {
            let scope = gang.topology.is_none().then_some(&self.pods[name].group);
            let rack = self.racks[&self.world.placed[name]];
            assert_eq!(
                *domains.entry(scope).or_insert(rack),
                rack,
                "{name} of {} is astray",
                gang.id
            );
        }
        if running.is_empty() || waiting.is_empty() {
            self.in_part_since.remove(&gang.id);
        } else {
            let since = *self.in_part_since.entry(gang.id.clone()).or_insert(self.world.now);
            assert!(
                self.world.now.since(since) <= LONGEST_IN_PART,
                "{} runs without {waiting:?}",
                gang.id
            );
        }
    }

    /// With no more faults every gang ends up whole or absent, and in the end nothing is left.
    fn calm_down(&mut self) {
        for _ in 0..80 {
            self.answer(false);
            self.pass(60);
        }
        self.in_part_since.retain(|gang, _| self.gangs.contains_key(gang));
        assert_eq!(self.in_part_since, BTreeMap::new());
        self.gangs.clone().into_keys().for_each(|gang| self.finish(gang));
        self.world.wait(3_600);
        let counts = self.world.engine.object_counts();
        assert_eq!((counts.pods, counts.gangs, self.world.engine.next_deadline()), (0, 0, None));
    }
}

/// A gang is evicted whole while one member waits for its placeholder to go.
const ONCE_FAILED: u64 = 852;

#[test]
fn a_gang_is_whole_or_absent() {
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (first, seeds) = (setting("BERTH_FIRST_SEED", 0), setting("BERTH_SEEDS", 32));
    let (mut starts, mut restarts, mut failed) = (0, 0, Vec::new());
    for seed in (first..first + seeds).chain([ONCE_FAILED]) {
        let outcome = std::panic::catch_unwind(|| {
            let mut run = Run::new(seed);
            (0..250).for_each(|_| run.step());
            run.calm_down();
            (run.starts, run.restarts)
        });
        match outcome {
            Ok(counts) => (starts, restarts) = (starts + counts.0, restarts + counts.1),
            Err(_) => failed.push(seed),
        }
    }
    assert!(failed.is_empty(), "seeds {failed:?} failed");
    assert!(starts.min(restarts) >= seeds as usize, "only {starts} starts and {restarts} restarts");
}
