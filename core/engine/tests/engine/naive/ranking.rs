//! Which node is best, by the formulas of docs/placement.md.

use std::collections::BTreeSet;

use berth_engine::config::NodePolicy;
use berth_engine::model::*;

use super::labels::tolerates;
use super::random::{GPU, HOST, ZONE};
use super::{Node, World};

/// In the engine's steps, so that the same nodes tie.
const FULL: i64 = 1 << 34;
const ONE: i64 = 1 << 16;

fn highest(scores: &[i64]) -> i64 {
    scores.iter().copied().max().unwrap_or(0)
}

fn lowest(scores: &[i64]) -> i64 {
    scores.iter().copied().min().unwrap_or(0)
}

impl World {
    pub(super) fn first_in_order(&self, pod: &Profile, nodes: Vec<Name>) -> Option<Name> {
        let mut nodes: Vec<&Node> = nodes.iter().map(|name| &self.nodes[name]).collect();
        let has_gpus = |node: &&Node| node.allocatable.get(GPU).is_some();
        let packs = match self.order.policy() {
            NodePolicy::Auto if !uses_gpus(pod) && !nodes.iter().all(has_gpus) => {
                let others: Vec<&Node> = nodes.iter().copied().filter(|it| !has_gpus(it)).collect();
                let best = |score: &dyn Fn(&Node) -> i64| {
                    others.iter().map(|it| score(it)).fold(0, i64::max)
                };
                let by_nodes = best(&|node| node_affinity(pod, node));
                let by_pods = best(&|node| self.pod_affinity(pod, node));
                nodes.retain(|node| {
                    !has_gpus(node)
                        || node_affinity(pod, node) > by_nodes
                        || self.pod_affinity(pod, node) > by_pods
                });
                false
            }
            NodePolicy::Auto | NodePolicy::Fragmentation => {
                self.nodes.values().any(|it| has_gpus(&it))
            }
            NodePolicy::Fair | NodePolicy::BinPacking => false,
        };
        let ranks = nodes.iter().zip(self.points(pod, &nodes)).map(|(node, points)| {
            let sum =
                self.cost(pod, node) - (points + self.image_locality(pod, node)) * (FULL / 100);
            (packs.then(|| (-points, self.stranding(pod, node))), sum, &node.name)
        });
        ranks.min().map(|(.., name)| name.clone())
    }

    /// The node's usage and imbalance once the pod is there.
    fn cost(&self, pod: &Profile, node: &Node) -> i64 {
        let (sign, balance) = match self.order.policy() {
            NodePolicy::Auto => (0.5, 0.5),
            NodePolicy::Fair => (0.5, 0.25),
            NodePolicy::BinPacking | NodePolicy::Fragmentation => (-0.5, 0.25),
        };
        let load = |pods: Vec<&Profile>| {
            let [(cpu, with_cpu), (memory, with_memory)] =
                [(0, "vcore"), (1, "memory")].map(|(at, name)| {
                    let asked: i64 = pods.iter().filter_map(|pod| pod.request.get(name)).sum();
                    let stand_in: i64 = pods.iter().map(|pod| pod.rules.stand_in[at]).sum();
                    let unit = FULL as f64 / node.allocatable.get(name).unwrap() as f64;
                    (balance * unit * asked as f64, sign * unit * (asked + stand_in) as f64)
                });
            let usage = ((with_cpu + with_memory) as i64).clamp(-4 * FULL, 4 * FULL);
            (usage, ((cpu - memory) as i64).clamp(-2 * FULL, 2 * FULL))
        };
        let (own, added) = (load(self.pods_on(node).collect()), load(vec![pod]));
        let has_requests = ["vcore", "memory"].iter().any(|it| pod.request.get(it) > Some(0));
        own.0 + added.0 + if has_requests { (own.1 + added.1).abs() } else { 0 }
    }

    /// The weighed points of every preference but images.
    fn points(&self, pod: &Profile, nodes: &[&Node]) -> Vec<i64> {
        let each =
            |score: &dyn Fn(&Node) -> i64| nodes.iter().map(|it| score(it)).collect::<Vec<_>>();
        let taints = each(&|node| {
            let soft = node.taints.iter().filter(|it| it.effect == TaintEffect::PreferNoSchedule);
            let keys = soft.filter(|it| !tolerates(&pod.rules, it)).map(|it| &it.key);
            keys.collect::<BTreeSet<_>>().len() as i64
        });
        let (by_nodes, by_pods) =
            (each(&|it| node_affinity(pod, it)), each(&|it| self.pod_affinity(pod, it)));
        let spread = self.spread(pod, nodes);
        let counted: Vec<i64> = spread.iter().flatten().copied().collect();
        let points = |at: usize| {
            let spread = spread[at].map_or(0, |score| match highest(&counted) {
                0 => 100,
                most => 100 * (most + lowest(&counted) - score) / most,
            });
            3 * (100 - 100 * taints[at] / highest(&taints).max(1))
                + 2 * (100 * by_nodes[at] / highest(&by_nodes).max(1))
                + 2 * (100 * (by_pods[at] - lowest(&by_pods))
                    / (highest(&by_pods) - lowest(&by_pods)).max(1))
                + 2 * spread
        };
        (0..nodes.len()).map(points).collect()
    }

    fn pod_affinity(&self, pod: &Profile, node: &Node) -> i64 {
        let mut score = 0;
        for (other, host) in self.running() {
            let ours = pod.rules.preferred_pods.iter().map(|it| (&it.term, it.weight));
            let ours = ours.filter(|(term, _)| self.own_term_selects(term, &other.profile));
            let rules = &other.profile.rules;
            let theirs = rules.preferred_pods.iter().map(|it| (&it.term, it.weight));
            let theirs = theirs.chain(rules.affinity.iter().map(|term| (term, 1)));
            for (term, weight) in ours.chain(theirs.filter(|it| self.term_selects(it.0, pod))) {
                score += i64::from(weight) * i64::from(node.shares(&term.topology_key, host));
            }
        }
        score
    }

    /// Each node's raw score. `None` if it lacks a label that the pod's own constraints need.
    fn spread(&self, pod: &Profile, nodes: &[&Node]) -> Vec<Option<i64>> {
        let (rules, mut scores) = (&pod.rules, vec![Some(0); nodes.len()]);
        let roomy: Vec<&Node> =
            self.nodes.values().filter(|node| self.passes_alone(pod, node)).collect();
        let mut add = |score: &dyn Fn(&Node) -> Option<i64>| {
            scores
                .iter_mut()
                .zip(nodes)
                .for_each(|(sum, it)| *sum = sum.zip(score(it)).map(|(a, b)| a + b));
        };
        let weighed = |count: i64, key: &str, roomy: &[&Node], max_skew: u32| {
            let values: BTreeSet<_> = roomy.iter().map(|node| node.labels.get(key)).collect();
            let domains = if key == HOST { roomy.len() } else { values.len() };
            let weight = (domains as f64 + 2.0).ln() * ONE as f64;
            (count as f64 * weight) as i64 + (i64::from(max_skew) - 1) * ONE
        };
        for rule in rules.spread.iter().filter(|rule| rule.preferred) {
            let (counts, key) = (self.spread_counts(pod, rule), &rule.topology_key);
            let roomy: Vec<&Node> =
                roomy.iter().copied().filter(|it| self.spreads_over(pod, rule, it)).collect();
            add(&|node| {
                let count = || counts[node.labels.get(key).unwrap()];
                self.spreads_over(pod, rule, node)
                    .then(|| weighed(count(), key, &roomy, rule.max_skew))
            });
        }
        if rules.spread.is_empty() && !rules.replica_of.is_empty() {
            let is_replica = |it: &Profile| {
                (&it.namespace, &it.rules.replica_of) == (&pod.namespace, &rules.replica_of)
            };
            let replicas =
                self.running().filter(|(it, _)| !it.terminating && is_replica(&it.profile));
            let hosts: Vec<&Node> =
                replicas.map(|(_, host)| host).filter(|it| it.is_selected_by(rules)).collect();
            let count = |node: &Node, key: &str| {
                hosts.iter().filter(|it| node.shares(key, it)).count() as i64
            };
            let occupied: BTreeSet<_> = hosts.iter().filter_map(|it| it.labels.get(HOST)).collect();
            for (key, max_skew) in [(HOST, 3), (ZONE, 5)] {
                add(&|node| {
                    Some(match node.labels.get(key) {
                        Some(_) if !uses_gpus(pod) => {
                            weighed(count(node, key), key, &roomy, max_skew)
                        }
                        Some(_) if key == HOST && occupied.len() == 1 => {
                            count(node, key).min(1) * ONE
                        }
                        _ => 0,
                    })
                });
            }
        }
        scores.into_iter().map(|score| Some((score? + ONE / 2) / ONE)).collect()
    }

    fn image_locality(&self, pod: &Profile, node: &Node) -> i64 {
        let bytes = pod.rules.images.iter().filter_map(|id| {
            let image = node.images.iter().find(|image| image.0 == *id)?;
            let holders = self.nodes.values().filter(|it| it.images.contains(image)).count();
            Some((image.1 as f64 * (holders as f64 / self.nodes.len() as f64)) as i64)
        });
        let (least, most) = (23 << 20, (1000 << 20) * pod.rules.images.len().max(1) as i64);
        100 * (bytes.sum::<i64>().clamp(least, most) - least) / (most - least)
    }
}

fn uses_gpus(pod: &Profile) -> bool {
    pod.request.get(GPU) > Some(0)
}

fn node_affinity(pod: &Profile, node: &Node) -> i64 {
    let met = pod.rules.preferred_nodes.iter().filter(|rule| node.meets(&rule.term));
    met.map(|rule| i64::from(rule.weight)).sum()
}
