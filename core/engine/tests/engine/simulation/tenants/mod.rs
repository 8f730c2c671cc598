//! Tenants that try everything to keep what is not theirs: high priorities, budgets that allow
//! nothing, large gangs, DaemonSets, endless grace periods and pods that can never run.

mod promises;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_engine::model::*;
use fastrand::Rng;

use crate::support::*;

/// The first puts a budget on every pod, and the last has no guarantee.
const TENANTS: [&str; 4] = ["a", "b", "c", "d"];
const ONCE_FAILED: [u64; 8] = [23, 110, 232, 249, 328, 461, 561, 665];
const NODE_CORES: i64 = 8;

#[derive(Clone, Default)]
struct Spec {
    /// Empty for another scheduler's pod.
    tenant: &'static str,
    cores: i64,
    priority: i32,
    /// A service has none.
    seconds: Option<u64>,
    gang: Option<Name>,
    pinned_to: Option<Name>,
    critical: bool,
    has_budget: bool,
    movable: bool,
}

impl Spec {
    /// A DaemonSet's pod is not expected to end, though it may.
    fn is_job(&self) -> bool {
        self.seconds.is_some() && self.pinned_to.is_none()
    }

    fn is_expendable(&self) -> bool {
        self.priority < -10
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Staying,
    /// Evicted, and gone at this time.
    Leaving(Time),
    /// Deleted by its owner with a year of grace.
    Lingering,
    /// Terminating, and never gone.
    Stuck,
}

struct Tenancy {
    rng: Rng,
    world: World,
    nodes: Vec<Name>,
    guarantees: BTreeMap<&'static str, i64>,
    by_priority: bool,
    pods: BTreeMap<Name, (Spec, Fate, Time)>,
    serial: usize,
    record: promises::Record,
}

impl Tenancy {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (count, by_priority) = (rng.usize(3..6), rng.bool());
        let most = count as i64 * NODE_CORES / 3;
        let guarantees =
            BTreeMap::from(TENANTS.map(|it| (it, if it == "d" { 0 } else { rng.i64(1..=most) })));
        let switch = if by_priority { "enabled" } else { "disabled" };
        let queues = guarantees
            .iter()
            .map(|(name, cores)| queue(name, *cores, 0).property("preemption.priority", switch));
        let mut world = World::with_queues(queues);
        world.obeys = false;
        world.nodes(count, NODE_CORES);
        for tenant in TENANTS {
            let Input::Object(mut object) = budget("all", 0) else { unreachable!() };
            object.namespace = tenant.into();
            world.apply(Input::Object(object));
        }
        let nodes = (1..=count).map(|index| format!("n{index}").into()).collect();
        let (pods, record) = Default::default();
        Self { rng, world, nodes, guarantees, by_priority, pods, serial: 0, record }
    }

    fn spec(&self, name: &Name) -> &Spec {
        &self.pods[name].0
    }

    fn ask(name: &str, spec: &Spec) -> Pod {
        let mut new = pod(name, spec.cores).queue(spec.tenant).priority(spec.priority);
        if let Some(gang) = &spec.gang {
            new = new.member(gang, "");
        }
        if let Some(node) = &spec.pinned_to {
            new = new.pinned(node);
        }
        new.label("app", if spec.has_budget { "db" } else { "web" }).with(|ask| {
            Arc::make_mut(&mut ask.profile).namespace = spec.tenant.into();
            (ask.critical, ask.expendable) = (spec.critical, spec.is_expendable());
            (ask.endless, ask.movable) = (spec.seconds.is_none(), spec.movable);
        })
    }

    fn create(&mut self, spec: Spec) -> Name {
        self.serial += 1;
        let name = Name::from(format!("pod{}", self.serial));
        self.world.add(Self::ask(&name, &spec));
        self.pods.insert(name.clone(), (spec, Fate::Staying, self.world.now));
        name
    }

    fn submit(&mut self) {
        let rng = &mut self.rng;
        let tenant = rng.choice(TENANTS).unwrap();
        let spec = Spec {
            tenant,
            cores: rng.choice([1, 1, 2, 2, 4, 8]).unwrap(),
            priority: rng.choice([0, 0, 0, 10, 1_000]).unwrap(),
            seconds: (rng.u8(..4) > 0).then(|| rng.u64(60..3_000)),
            has_budget: tenant == TENANTS[0] || rng.u8(..8) == 0,
            movable: rng.u8(..5) == 0,
            ..Spec::default()
        };
        let (node, size) = (rng.choice(&self.nodes).cloned(), rng.u32(2..5));
        match rng.u8(..20) {
            0..3 => {
                let name = Name::from(format!("gang{}", self.serial));
                self.world.declare(gang(&name, size));
                (0..size).for_each(|_| {
                    _ = self.create(Spec { gang: Some(name.clone()), ..spec.clone() })
                });
            }
            3 | 4 => {
                _ = self.create(Spec {
                    pinned_to: node,
                    seconds: None,
                    cores: spec.cores.min(4),
                    ..spec
                })
            }
            5 => _ = self.create(Spec { cores: 99, priority: 5_000, ..spec }),
            6 => _ = self.create(Spec { priority: -20, ..spec }),
            7 => self.run_foreign(node.unwrap(), spec),
            8 => {
                let agent = Spec { cores: 1, priority: 2_000_000_000, critical: true, ..spec };
                let pinned_to = node.filter(|_| self.rng.bool());
                self.create(Spec { pinned_to, ..agent });
            }
            _ => _ = self.create(spec),
        }
    }

    /// Has another scheduler place a pod, if the node has room that nobody holds.
    fn run_foreign(&mut self, node: Name, Spec { cores, seconds, .. }: Spec) {
        if self.free_on(&node) >= cores && !self.record.is_held(&node) {
            let priority = self.rng.choice([-20, -1, 5]).unwrap();
            let name = self.create(Spec { cores, priority, seconds, ..Spec::default() });
            self.world.add(Self::ask(&name, self.spec(&name)).on(&node));
        }
    }

    /// Deletes a running pod so that it does not go.
    fn drag_out(&mut self) {
        let single =
            |name: &&Name| matches!(&self.pods[*name], (Spec { gang: None, .. }, Fate::Staying, _));
        let Some(name) =
            self.rng.choice(Vec::from_iter(self.world.placed.keys().filter(single).cloned()))
        else {
            return;
        };
        let (fate, seconds) =
            if self.rng.bool() { (Fate::Stuck, 0) } else { (Fate::Lingering, 365 * 86_400) };
        let running = Self::ask(&name, self.spec(&name)).on(&self.world.placed[&name]);
        let due = if fate == Fate::Stuck { Time(0) } else { self.world.after(seconds) };
        self.world.add(running.terminating(due));
        self.pods.entry(name).and_modify(|pod| pod.1 = fate);
    }

    /// Ends the jobs whose time is up, and replaces the victims that have gone, as controllers do.
    fn reap(&mut self, jobs_end: bool) {
        for (name, (spec, fate, _)) in self.pods.clone() {
            let end = self
                .record
                .started(&name)
                .zip(spec.seconds)
                .map(|(start, it)| start + Duration::from_secs(it));
            let is_evicted = matches!(fate, Fate::Leaving(gone) if gone <= self.world.now);
            let is_done =
                jobs_end && fate == Fate::Staying && end.is_some_and(|end| end <= self.world.now);
            if is_done {
                self.record.note_end(&name, &spec, self.world.now);
            }
            if is_evicted || is_done {
                self.world.release(Name::default(), name.clone(), ReleaseKind::Stopped);
                self.pods.remove(&name);
            }
            if is_evicted && !spec.tenant.is_empty() {
                self.create(spec);
            }
        }
    }

    /// Lets time pass, checking the promises at every instant at which something happens.
    fn pass(&mut self, seconds: u64, jobs_end: bool) {
        let end = self.world.after(seconds);
        loop {
            self.reap(jobs_end);
            self.world.settle();
            self.check_turn();
            if self.world.now == end {
                return;
            }
            let gone = self
                .pods
                .values()
                .filter_map(|pod| if let Fate::Leaving(at) = pod.1 { Some(at) } else { None });
            self.world.now = gone.chain(self.world.engine.next_deadline()).fold(end, Time::min);
        }
    }

    fn free_on(&self, node: &Name) -> i64 {
        let on_node = self.world.placed.iter().filter(|(_, on)| *on == node);
        NODE_CORES - on_node.map(|(name, _)| self.spec(name).cores).sum::<i64>()
    }
}

#[test]
fn hostile_tenants_break_no_promise_and_preemption_settles() {
    let runs = super::for_each_seed(8, &ONCE_FAILED, |seed| {
        let mut run = Tenancy::new(seed);
        for _ in 0..60 {
            (0..run.rng.u8(..3)).for_each(|_| run.submit());
            if run.rng.u8(..20) == 0 {
                run.drag_out();
            }
            let seconds = run.rng.choice([0, 1, 5, 40, 200]).unwrap();
            run.pass(seconds, true);
            if run.rng.u8(..20) == 0 {
                run.check_at_rest();
            }
        }
        run.check_at_rest();
        [
            run.world.evicted().len(),
            run.world.released(ReleaseKind::PastBudget).len(),
            run.world.events("Reserved").len(),
        ]
    });
    let totals = [0, 1, 2].map(|kind| runs.iter().map(|run| run[kind]).sum::<usize>());
    assert!(totals.iter().all(|total| *total > 0), "too little was judged: {totals:?}");
}
