//! The engine against the naive scheduler, on seeded clusters under node and pod churn.

use std::cmp::Reverse;
use std::sync::Arc;

use berth_engine::config::PartitionConfig;
use berth_engine::model::*;
use berth_engine::{Engine, Options};

use crate::naive::random::{HOST, Random, Step, seeds};
use crate::naive::{Node, World};

const APPLICATION: Name = Name::new_static("all");

/// An engine and a naive scheduler that hear the same things. The clock stands still, so nothing
/// waits long enough to preempt or to reserve.
pub struct Twins {
    pub engine: Engine,
    pub world: World,
    seed: u64,
    /// Every decision so far.
    history: Vec<(u32, Name)>,
}

impl Twins {
    pub fn new(seed: u64, random: &mut Random) -> Self {
        let world = World { order: random.order(), ..World::default() };
        let config = PartitionConfig { node_order: world.order.clone(), ..Default::default() };
        let mut engine = Engine::new(Options::default(), Arc::new(config));
        let application =
            Application { id: APPLICATION, user: "user".into(), ..Default::default() };
        engine.apply(Input::AddApplication(Box::new(application)), Time(0));
        engine.apply(Input::StateComplete, Time(0));
        let mut twins = Self { engine, world, seed, history: Vec::new() };
        random.start().into_iter().for_each(|step| twins.apply(step));
        twins
    }

    pub fn apply(&mut self, step: Step) {
        self.world.apply(&step);
        let input = match step {
            Step::SetNode(node) => Input::Node(Box::new(node.update())),
            Step::RemoveNode(name) => Input::RemoveNode(name),
            Step::AddPod(id, _) | Step::Terminate(id) => {
                let (pod, key) = (self.world.pods[&id].clone(), Name::from(id.to_string()));
                Input::Ask(Ask {
                    name: key.clone(),
                    key: key.into(),
                    application: APPLICATION,
                    profile: pod.profile,
                    priority: pod.priority,
                    node: pod.node,
                    terminating: pod.terminating,
                    ..Ask::default()
                })
            }
            Step::RemovePod(id) => {
                let (key, kind) = (id.to_string().into(), ReleaseKind::Stopped);
                Input::Release { application: APPLICATION, key, kind }
            }
            Step::SetObject(object) => Input::Object(Box::new(object)),
        };
        self.engine.apply(input, Time(0));
    }

    /// The first pod, by priority and then age, that fits anywhere, and its best node.
    fn next_placement(&self) -> Option<(u32, Name)> {
        let mut line = self.world.pending();
        line.sort_by_key(|id| Reverse(self.world.pods[id].priority));
        line.into_iter().find_map(|id| Some((id, self.world.best(id)?)))
    }

    /// Requires the same pods on the same nodes in the same order, and that none is left that fits.
    pub fn settle(&mut self) {
        let seed = self.seed;
        while self.engine.schedule(Time(0), 3) {}
        for output in self.engine.take_outputs() {
            let Output::Decision(Decision { id, key, node, assignment, .. }) = output else {
                continue;
            };
            let placement = (key.parse().unwrap(), node);
            assert_eq!(Some(&placement), self.next_placement().as_ref(), "seed {seed}");
            let volumes = assignment.map(|it| it.volumes.clone()).unwrap_or_default();
            assert_eq!(volumes, self.world.place(placement.0, &placement.1), "seed {seed}");
            let bound = Input::BindResult { decision: id, key, outcome: BindOutcome::Bound };
            self.engine.apply(bound, Time(0));
            self.history.push(placement);
        }
        assert_eq!(self.next_placement(), None, "seed {seed}: a pod that fits was left asleep");
    }

    pub fn churn(&mut self, random: &mut Random, steps: usize) {
        for _ in 0..steps {
            self.apply(random.step(&self.world));
            if random.chance(30) {
                self.settle();
            }
        }
        self.settle();
    }
}

#[test]
fn the_engine_places_what_a_naive_scheduler_would_and_leaves_nothing_asleep() {
    let (mut placed, mut late) = (0, 0);
    for seed in seeds(48) {
        let mut random = Random::new(seed);
        let mut twins = Twins::new(seed, &mut random);
        twins.churn(&mut random, 200);
        placed += twins.history.len();
        late += twins.history.windows(2).filter(|pair| pair[0].0 > pair[1].0 + 10).count();

        let snapshot = twins.engine.snapshot();
        assert_eq!(snapshot.nodes().count(), twins.world.nodes.len(), "seed {seed}");
        for view in snapshot.nodes() {
            for resource in ["vcore", "memory", "pods"] {
                let used = twins.world.used(&twins.world.nodes[&view.name], resource);
                assert_eq!(view.used.get(resource).unwrap_or(0), used, "seed {seed}");
            }
        }
    }
    println!("{placed} pods placed, {late} of them after a long wait");
    assert!(late > 0, "the clusters must make pods wait, and then let them in");
}

#[test]
fn the_best_node_is_found_among_pools_of_different_sizes() {
    let mut on_pools = 0;
    for seed in seeds(3) {
        let mut random = Random::new(seed);
        let mut twins = Twins::new(seed, &mut random);
        for index in random.nodes..256 {
            let (vcore, gibibytes) =
                [(4000, 8), (9000, 8), (3000, 32), (8000, 16)][index as usize / 64];
            let name = Name::from(format!("pooled-{index}"));
            let allocatable = [("vcore", vcore), ("memory", gibibytes << 30), ("pods", 110)];
            let (taints, features, images) = Default::default();
            twins.apply(Step::SetNode(Node {
                labels: [(Name::from(HOST), name.clone())].into_iter().collect(),
                allocatable: allocatable.into_iter().collect(),
                cordoned: false,
                name,
                taints,
                features,
                images,
            }));
        }
        twins.churn(&mut random, 120);
        on_pools += twins.history.iter().filter(|(_, node)| node.starts_with("pooled")).count();
    }
    assert!(on_pools > 0, "the pools must get some pods");
}
