//! Binds under random delays, lost replies, edits and lost sessions.

use std::collections::{BTreeMap, VecDeque};

use pb::bind_result::Outcome as Ending;

use super::bench::*;

const PODS: [&str; 4] = ["a", "b", "c", "d"];

#[derive(Default)]
struct Stored {
    version: u64,
    node: String,
}

/// An API server whose requests, replies and watch each lag on their own, and the core's books.
struct World {
    bench: Bench,
    dice: fastrand::Rng,
    stored: BTreeMap<String, Stored>,
    /// The id is gone once the client has stopped waiting.
    requests: Vec<(Option<WriteId>, Write)>,
    replies: Vec<(WriteId, Outcome)>,
    watch: VecDeque<Value>,
    /// Where the core holds room for each pod, and by which unanswered decision.
    held: BTreeMap<String, (String, u64)>,
}

impl World {
    fn change(&mut self, name: &str, node: &str) -> u64 {
        let stored = self.stored.entry(name.into()).or_default();
        *stored = Stored { version: stored.version + 1, node: node.into() };
        let stamp =
            json!({"metadata": {"uid": name, "resourceVersion": stored.version.to_string()}});
        self.watch.push_back(merged(on(node, pod(name)), stamp));
        stored.version
    }

    fn serve(&mut self, write: Write) -> Outcome {
        let (pod, node) = match write {
            Write::Bind { pod, node, .. } => (pod, node),
            Write::Status { pod, .. } => (pod, "".into()),
            other => panic!("{other:?}"),
        };
        if self.stored[&*pod.name].version.to_string() != pod.version {
            return refused(409, "the object has been modified");
        }
        Outcome::Done { version: self.change(&pod.name, &node).to_string().into() }
    }

    fn step(&mut self, has_faults: bool) {
        let name = PODS[self.dice.usize(..PODS.len())];
        let request = self.dice.choice(0..self.requests.len());
        match (self.dice.u8(..if has_faults { 12 } else { 5 }), request) {
            (0, _) if !self.held.contains_key(name) => {
                let node = ["n1", "n2"][self.dice.usize(..2)];
                self.held.insert(name.into(), (node.into(), self.bench.decide(name, node)));
            }
            (1, Some(index)) => {
                let (id, write) = self.requests.swap_remove(index);
                let outcome = self.serve(write);
                self.replies.extend(id.map(|id| (id, outcome)));
            }
            (2, _) if let Some(index) = self.dice.choice(0..self.replies.len()) => {
                let (id, outcome) = self.replies.swap_remove(index);
                self.bench.shim.report(Report::Written(id, outcome));
            }
            (3, _) if let Some(pod) = self.watch.pop_front() => {
                self.bench.shim.report(Report::Applied(decoded(&pod)));
            }
            (4, _) => self.bench.pass(SECOND),
            (5 | 6, Some(index)) => {
                self.replies.extend(self.requests[index].0.take().map(|id| (id, unknown())));
            }
            (7 | 8, Some(index)) => {
                let outcome = refused([0, 403, 429][self.dice.usize(..3)], "no");
                self.replies.extend(self.requests.swap_remove(index).0.map(|id| (id, outcome)));
            }
            (9, _) if self.dice.bool() => drop(self.change(name, &self.stored[name].node.clone())),
            (10, _) if let Some(&(_, decision)) = self.held.get(name) => {
                self.bench.reply(Reply::Withdrawal(pb::Withdrawal { decision, key: name.into() }));
            }
            (11, _) if self.dice.u8(..4) == 0 => {
                self.held.clear();
                self.bench.connect();
            }
            _ => {}
        }
        self.bench.writes();
        self.requests.extend(self.bench.unanswered.drain(..).map(|(id, write)| (Some(id), write)));
        self.bench.updates().into_iter().for_each(|update| self.book(update));
    }

    fn book(&mut self, update: Update) {
        match update {
            Update::Ask(pb::Ask { allocation: Some(it), decision_in_flight, .. })
                if !it.node_id.is_empty() =>
            {
                self.held.insert(it.allocation_key, (it.node_id, decision_in_flight));
            }
            Update::BindResult(result) if result.outcome() != Ending::Unknown => {
                let (node, decision) = self.held.remove(&result.key).expect("a decision");
                assert_eq!(decision, result.decision, "each decision is answered once");
                if result.outcome() == Ending::Bound {
                    self.held.insert(result.key, (node, 0));
                }
            }
            _ => {}
        }
    }
}

#[test]
fn a_pod_is_only_ever_bound_where_the_core_holds_room_and_all_are_bound_in_the_end() {
    for seed in 0..200 {
        let (stored, requests, replies, watch, held) = Default::default();
        let (bench, dice) = (Bench::new(), fastrand::Rng::with_seed(seed));
        let mut world = World { bench, dice, stored, requests, replies, watch, held };
        for name in PODS {
            world.change(name, "");
            world.bench.given(world.watch.pop_front());
        }
        for step in 0..1_000 {
            world.step(step < 300);
            for (name, stored) in world.stored.iter().filter(|(_, it)| !it.node.is_empty()) {
                let held = world.held.get(name).map(|(node, _)| node);
                assert_eq!(held, Some(&stored.node), "seed {seed}, step {step}, pod {name}");
            }
        }
        for (name, stored) in &world.stored {
            assert_eq!(world.held.get(name), Some(&(stored.node.clone(), 0)), "seed {seed}");
        }
    }
}
