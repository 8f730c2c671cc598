//! Jobs that keep to their limits, on clusters that are always short of room.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_engine::model::*;
use fastrand::Rng;

use crate::support::*;

const NODE_CORES: i64 = 8;

#[derive(Clone)]
struct Job {
    pods: Vec<Name>,
    cores: i64,
    limit: Duration,
    run: Duration,
    started: Option<Time>,
    /// When the nodes of its first reservation were to be clear, by the limits of what ran there.
    due: Option<Time>,
}

struct Backfilling {
    rng: Rng,
    world: World,
    jobs: BTreeMap<usize, Job>,
    serial: usize,
    /// How many holders started, and how many jobs started in room that was reserved for another.
    tally: [usize; 2],
}

impl Backfilling {
    fn submit(&mut self, nodes: u32) {
        let rng = &mut self.rng;
        let (count, cores) = match rng.u8(..5) {
            0 => (rng.u32(2..=nodes), rng.choice([4, 8, 8]).unwrap()),
            _ => (1, rng.choice([1, 1, 2, 4, 8]).unwrap()),
        };
        let limit = rng.choice([30, 200, 1_500]).unwrap() + rng.u64(..100);
        let run = if rng.bool() { limit } else { rng.u64(1..limit) };
        self.serial += 1;
        let name = format!("job{}", self.serial);
        let mut template = pod(&name, cores).queue(rng.choice(["a", "b"]).unwrap()).limit(limit);
        if count > 1 {
            self.world.declare(gang(&name, count));
            template = template.member(&name, "");
        }
        self.world.add_many(count as usize, template);
        let pods = (0..count).map(|index| format!("{name}-{index}").into()).collect();
        let [limit, run] = [limit, run].map(Duration::from_secs);
        self.jobs.insert(self.serial, Job { pods, cores, limit, run, started: None, due: None });
    }

    /// The pods on a node: when each reaches its limit, and its cores.
    fn residents(&self, node: &Name) -> Vec<(Time, i64)> {
        let pods = self.jobs.values().flat_map(|job| job.pods.iter().map(move |pod| (job, pod)));
        let here = pods.filter(|(_, pod)| self.world.placed.get(*pod) == Some(node));
        here.filter_map(|(job, _)| Some((job.started? + job.limit, job.cores))).collect()
    }

    /// When the node will have this many cores free.
    fn clear_at(&self, node: &Name, cores: i64) -> Time {
        let residents = self.residents(node);
        let used_after =
            |at: Time| residents.iter().filter(|it| it.0 > at).map(|it| it.1).sum::<i64>();
        let times = residents.iter().map(|it| it.0).chain([self.world.now]);
        times.filter(|at| used_after(*at) + cores <= NODE_CORES).min().unwrap()
    }

    /// Notes what has started and what is reserved, and checks that no holder is late.
    fn check(&mut self) {
        let (now, snapshot) = (self.world.now, self.world.engine.snapshot());
        let holds = BTreeMap::from_iter(
            snapshot.pods().filter_map(|pod| Some((pod.key(), pod.reserved_node()?))),
        );
        let mut newcomers = Vec::new();
        for job in self.jobs.values_mut().filter(|job| job.started.is_none()) {
            if let Some(node) = self.world.placed.get(&job.pods[0]) {
                job.started = Some(now);
                self.tally[0] += usize::from(job.due.is_some());
                newcomers.push(node.clone());
            } else {
                assert!(job.due.is_none_or(|due| now < due), "{} is late", job.pods[0]);
            }
        }
        for (id, job) in self.jobs.clone() {
            let nodes =
                Vec::from_iter(job.pods.iter().filter_map(|pod| holds.get(pod.as_str()).copied()));
            let clear_at = |node| {
                self.clear_at(
                    node,
                    job.cores * nodes.iter().filter(|it| **it == node).count() as i64,
                )
            };
            let due = nodes.iter().map(|node| clear_at(node)).max();
            self.tally[1] += newcomers
                .iter()
                .filter(|node| job.due.is_some() && nodes.contains(node) && clear_at(node) > now)
                .count();
            self.jobs.get_mut(&id).unwrap().due = job.due.or(due);
        }
    }

    fn pass(&mut self, seconds: u64) {
        let end = self.world.after(seconds);
        let end_of = |job: &Job| Some(job.started? + job.run);
        loop {
            let now = self.world.now;
            for (_, job) in self.jobs.extract_if(.., |_, job| end_of(job) == Some(now)) {
                job.pods.iter().for_each(|pod| self.world.finish(pod));
            }
            self.world.settle();
            self.check();
            if now == end {
                return;
            }
            let dues = self.jobs.values().filter_map(|job| end_of(job).or(job.due));
            self.world.now = dues.chain(self.world.engine.next_deadline()).fold(end, Time::min);
        }
    }
}

#[test]
fn with_true_limits_backfill_never_delays_a_holder() {
    let tallies = super::for_each_seed(8, &[750, 873], |seed| {
        let (mut rng, mut world) = (Rng::with_seed(seed), World::new());
        let nodes = rng.u32(2..9);
        world.nodes(nodes as usize, NODE_CORES);
        let mut run = Backfilling { rng, world, jobs: BTreeMap::new(), serial: 0, tally: [0; 2] };
        for _ in 0..40 {
            (0..run.rng.u8(..4)).for_each(|_| run.submit(nodes));
            let seconds = run.rng.choice([0, 3, 40, 200]).unwrap();
            run.pass(seconds);
        }
        run.pass(1_000_000);
        assert_eq!((run.jobs.len(), run.world.evicted().len()), (0, 0));
        run.tally
    });
    let totals = [0, 1].map(|kind| tallies.iter().map(|tally| tally[kind]).sum::<usize>());
    assert!(totals.iter().all(|total| *total > tallies.len()), "too little was judged: {totals:?}");
}

#[test]
fn with_exact_limits_and_no_more_arrivals_the_first_holders_estimate_comes_true() {
    let judged = super::for_each_seed(8, &[], |seed| {
        let (rng, mut world) = (Rng::with_seed(seed), World::new());
        world.nodes(3, NODE_CORES);
        let mut run = Backfilling { rng, world, jobs: BTreeMap::new(), serial: 0, tally: [0; 2] };
        (0..20).for_each(|_| run.submit(3));
        run.jobs.values_mut().for_each(|job| job.run = job.limit);
        run.pass(2);
        let snapshot = run.world.engine.snapshot();
        let forecast = snapshot.forecast(run.world.now);
        assert!(forecast.starts().iter().all(|job| job.estimate.start.is_some()));
        let holder = snapshot.pods().find(|pod| pod.reserved_node().is_some()).unwrap();
        let start = forecast.of_pod(holder).start.unwrap();
        run.pass(start.since(run.world.now).as_secs() - 1);
        assert_eq!(run.world.node_of(holder.key()), None);
        run.pass(1);
        run.world.node_of(holder.key()).is_some()
    });
    assert!(judged.iter().all(|started| *started), "{judged:?}");
}
