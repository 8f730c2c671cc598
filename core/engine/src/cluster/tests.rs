//! The cluster against the naive scheduler, with what the engine's own inputs cannot steer:
//! holds, trials, overlays, and exactly which shapes wake.

#[allow(dead_code, reason = "the engine's integration tests use the rest")]
#[path = "../../tests/engine/naive/mod.rs"]
mod naive;

use std::collections::BTreeSet;
use std::sync::Arc;

use naive::World;
use naive::random::{Random, Step, seeds};

use super::Cluster;
use super::capacity::FreeRoom;
use crate::ids::{PodId, ShapeId};
use crate::model::*;

struct Pair {
    seed: u64,
    cluster: Cluster,
    world: World,
    asleep: BTreeSet<ShapeId>,
    woken: usize,
}

impl Pair {
    fn apply(&mut self, step: Step) {
        self.world.apply(&step);
        let cluster = &mut self.cluster;
        match step {
            Step::SetNode(node) => {
                cluster.update_node(node.update(), Time(0), &mut Vec::new()).unwrap();
            }
            Step::RemoveNode(name) => cluster.remove_node(cluster.find_node(&name).unwrap()),
            Step::AddPod(id, pod) => {
                cluster.add_pod(PodId(id), pod.profile.clone(), pod.priority);
                if let Some(name) = pod.node {
                    let node = cluster.node_slot(&name);
                    cluster.restore(PodId(id), node, Default::default());
                }
            }
            Step::RemovePod(id) => cluster.remove_pod(PodId(id)),
            Step::Terminate(id) => cluster.set_terminating(PodId(id)),
            Step::SetObject(object) => cluster.update_object(object),
        }
        for pod in self.cluster.take_reshaped() {
            self.asleep.remove(&self.cluster.shape_of(pod));
        }
        let shapes: BTreeSet<_> = self.cluster.live_shapes().map(|(id, _)| id).collect();
        self.asleep.retain(|shape| shapes.contains(shape) && self.cluster.sleepers.has(*shape));
    }

    /// Places the pod on the node that both schedulers choose. Returns whether there is one.
    fn place(&mut self, id: u32) -> bool {
        let chosen = self.cluster.choose(PodId(id), None);
        let name = chosen.map(|node| self.cluster.node_name(node).clone());
        let (seed, pod) = (self.seed, &self.world.pods[&id]);
        assert_eq!(name, self.world.best(id), "seed {seed}: the node for {pod:?}");
        let (Some(node), Some(name)) = (chosen, name) else { return false };
        self.cluster.place(PodId(id), node);
        let volumes = self.world.place(id, &name);
        assert_eq!(
            self.cluster.assignment_of(PodId(id)).volumes,
            volumes,
            "seed {seed}: the volumes"
        );
        true
    }

    /// Tries the pods of waking shapes until none is left.
    fn settle(&mut self) {
        loop {
            for shape in self.cluster.take_woken() {
                self.woken += usize::from(self.asleep.remove(&shape));
            }
            let awake = |id: &u32| !self.asleep.contains(&self.cluster.shape_of(PodId(*id)));
            let Some(first) = self.world.pending().into_iter().find(awake) else { break };
            let shape = self.cluster.shape_of(PodId(first));
            let mut alike = self.world.pending();
            alike.retain(|id| self.cluster.shape_of(PodId(*id)) == shape);
            if !alike.into_iter().any(|id| self.place(id)) {
                self.cluster.sleep(shape);
                self.asleep.insert(shape);
            }
        }
        for id in self.world.pending() {
            let (open, pod) = (self.world.open(id), &self.world.pods[&id]);
            assert!(
                open.is_empty(),
                "seed {}: {open:?} would take the sleeping {pod:?}",
                self.seed
            );
        }
    }

    fn move_a_hold(&mut self, random: &mut Random) {
        let Some(id) = random.any(self.world.pending()) else { return };
        let node = random.any(self.cluster.nodes()).filter(|_| random.chance(70));
        let against = random.pick(&[0, 5]);
        match node {
            Some(node) => self.cluster.hold(PodId(id), node, super::Rank::of_priority(against)),
            None => self.cluster.unhold(PodId(id)),
        }
        let hold = node.map(|node| (self.cluster.node_name(node).clone(), against));
        self.world.pods.get_mut(&id).unwrap().hold = hold;
    }

    /// Evicts some pods and places others, then takes it all back.
    fn try_and_roll_back(&mut self, random: &mut Random) {
        let (before, waiting) = (self.world.clone(), self.world.pending());
        self.cluster.begin();
        for (id, pod) in &mut self.world.pods {
            if pod.node.is_some() && random.chance(30) {
                self.cluster.unplace(PodId(*id));
                (pod.node, pod.volumes) = (None, Vec::new());
            }
        }
        waiting.into_iter().take(4).for_each(|id| _ = self.place(id));
        self.cluster.rollback();
        self.world = before;
    }

    fn compare_an_overlay(&mut self, random: &mut Random) {
        let Some(id) = random.any(self.world.pending()) else { return };
        let mut overlay = self.cluster.freeze().overlay();
        let feasible = self.world.feasible(id);
        assert_eq!(overlay.report(PodId(id)).feasible_nodes, feasible, "seed {}", self.seed);
        let candidates = overlay.candidates(PodId(id));
        let is_candidate = |name| candidates.contains(overlay.find_node(name).unwrap().index());
        assert!(feasible.iter().all(|name| is_candidate(name)), "seed {}", self.seed);
    }
}

/// Counts copies of a waiting pod both ways. Returns whether the quick way applied to a spread pod.
fn count_copies(pair: &mut Pair, id: u32, enough: u32) -> bool {
    let mut overlay = pair.cluster.freeze().overlay();
    let (profile, probe) = (&pair.world.pods[&id].profile, overlay.first_unused_pod());
    overlay.add_pod(probe, profile.clone(), 0);
    let (size, nodes) = (overlay.size_of(probe).clone(), overlay.admitted(probe).clone());
    let mut free = FreeRoom::default();
    free.copies(&overlay, &size, &nodes);
    let Some(counted) = overlay.copies_unplaced(probe, &nodes, &free, enough) else { return false };
    let placed = (1..=enough).map(|copy| PodId(probe.0 + copy)).take_while(|pod| {
        overlay.add_pod(*pod, profile.clone(), 0);
        overlay.choose(*pod, None).map(|node| overlay.place(*pod, node)).is_some()
    });
    assert_eq!(counted as usize, placed.count(), "seed {}: {profile:?}", pair.seed);
    counted > 1 && profile.rules.spread.iter().any(|spread| !spread.preferred)
}

#[test]
fn copies_counted_without_placing_are_those_that_can_be_placed() {
    let mut spread = 0;
    for seed in seeds(48) {
        let mut random = Random::new(seed);
        let (cluster, world) = (Cluster::default(), World::default());
        let mut pair = Pair { seed, cluster, world, asleep: BTreeSet::new(), woken: 0 };
        random.start().into_iter().for_each(|step| pair.apply(step));
        for _ in 0..150 {
            pair.apply(random.step(&pair.world));
            let Some(id) = random.any(pair.world.pending()) else { continue };
            spread += usize::from(count_copies(&mut pair, id, random.pick(&[1, 3, 7, 60])));
            if random.chance(60) {
                pair.place(id);
            }
        }
    }
    assert!(spread > 20, "only {spread} spread pods were counted");
}

#[test]
fn holds_trials_and_waking_agree_with_the_naive_scheduler() {
    let mut woken = 0;
    for seed in seeds(48) {
        let mut random = Random::new(seed);
        let world = World { order: random.order(), ..World::default() };
        let mut pair =
            Pair { seed, cluster: Cluster::default(), world, asleep: BTreeSet::new(), woken: 0 };
        pair.cluster.set_node_order(&pair.world.order, false);
        random.start().into_iter().for_each(|step| pair.apply(step));
        for _ in 0..200 {
            pair.apply(random.step(&pair.world));
            match random.pick(&[1, 2, 3, 4, 4, 4, 4, 0, 0, 0, 0, 0]) {
                1 => pair.move_a_hold(&mut random),
                2 => pair.try_and_roll_back(&mut random),
                3 => pair.compare_an_overlay(&mut random),
                4 => pair.settle(),
                _ => {}
            }
        }
        woken += pair.woken;
    }
    assert!(woken > 0, "no shape ever slept and woke");
}

#[test]
fn pods_share_a_shape_while_their_own_claims_ask_for_the_same() {
    let mut cluster = Cluster::default();
    let set_claim = |cluster: &mut Cluster, name: &str, volume: &str| {
        let claim = Claim { uid: name.into(), volume: volume.into(), ..Claim::default() };
        let (namespace, name, body) = (Name::default(), name.into(), ObjectBody::Claim(claim));
        cluster.update_object(SharedObject { namespace, name, deleted: false, body });
    };
    let add_pod = |cluster: &mut Cluster, id, claim: &str| {
        let claims = vec![ClaimUse { name: claim.into(), ..ClaimUse::default() }];
        let rules = Arc::new(Rules { claims, ..Rules::default() });
        cluster.add_pod(PodId(id), Arc::new(Profile { rules, ..Profile::default() }), 0);
    };
    let shapes = |cluster: &Cluster| {
        [0, 1, 2].map(|id| cluster.shape_of(PodId(id))).into_iter().collect::<BTreeSet<_>>().len()
    };
    (0..).zip(["a", "b", "c"]).for_each(|(id, claim)| add_pod(&mut cluster, id, claim));
    assert_eq!(shapes(&cluster), 3, "claims that do not exist ask for nothing yet");
    ["a", "b", "c"].into_iter().for_each(|claim| set_claim(&mut cluster, claim, ""));
    assert_eq!(shapes(&cluster), 1);
    set_claim(&mut cluster, "a", "volume");
    assert_eq!(shapes(&cluster), 2, "a bound claim asks for its own volume");
    add_pod(&mut cluster, 3, "b");
    assert_eq!(shapes(&cluster), 3, "a shared claim ties its pods together");
}
