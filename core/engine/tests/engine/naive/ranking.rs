//! Which node is best, by the formulas of docs/pod-rules.md.

use berth_engine::config::NodePolicy;
use berth_engine::model::*;

use super::labels::tolerates;
use super::{Node, World};

impl World {
    pub(super) fn first_in_order(&self, pod: &Profile, nodes: Vec<Name>) -> Option<Name> {
        let nodes: Vec<&Node> = nodes.iter().map(|name| &self.nodes[name]).collect();
        let ranks = nodes.iter().zip(self.points(pod, &nodes)).map(|(node, points)| {
            let order = match self.order.policy {
                NodePolicy::Fair => (0, self.usage(node)),
                NodePolicy::BinPacking => (0, -self.usage(node)),
                NodePolicy::Fragmentation => (self.stranding(pod, node), -self.usage(node)),
            };
            (-points, order, &node.name)
        });
        ranks.min().map(|(.., name)| name.clone())
    }

    /// In the engine's steps, so that the same nodes tie.
    fn usage(&self, node: &Node) -> i64 {
        let shares: Vec<f64> = ["vcore", "memory"]
            .into_iter()
            .filter_map(|it| Some(self.used(node, it) as f64 / node.allocatable.get(it)? as f64))
            .collect();
        (shares.iter().sum::<f64>() / shares.len() as f64 * 2f64.powi(38)).round() as i64
    }

    /// The thousandths of a GPU that the pod would newly strand.
    fn stranding(&self, pod: &Profile, node: &Node) -> i64 {
        let Some(gpus) = node.allocatable.get(super::random::GPU) else { return 0 };
        let stranded = |request: &Resources| {
            let [gpu, cpu, memory] = [super::random::GPU, "vcore", "memory"].map(|resource| {
                let total = node.allocatable.get(resource).unwrap();
                let free = total - self.used(node, resource) - request.get(resource).unwrap_or(0);
                free.max(0) * gpus * 1000 / total
            });
            (gpu - cpu.min(memory)).max(0)
        };
        (stranded(&pod.request) - stranded(&Resources::default())).max(0)
    }

    fn points(&self, pod: &Profile, nodes: &[&Node]) -> Vec<i64> {
        let rules = &pod.rules;
        let mut points = vec![0; nodes.len()];
        let mut award = |worth: &dyn Fn(&Node) -> i64| {
            points.iter_mut().zip(nodes).for_each(|(points, node)| *points += worth(node));
        };
        for rule in &rules.preferred_nodes {
            award(&|node| i64::from(rule.weight) * i64::from(node.meets(&rule.term)));
        }
        let deters = |taint: &&Taint| {
            taint.effect == TaintEffect::PreferNoSchedule && !tolerates(rules, taint)
        };
        award(&|node| -300 * node.taints.iter().filter(deters).count() as i64);
        for (other, host) in self.running() {
            let ours = rules.preferred_pods.iter();
            let ours = ours.filter(|it| self.own_term_selects(&it.term, &other.profile));
            let theirs = other.profile.rules.preferred_pods.iter();
            for it in ours.chain(theirs.filter(|it| self.term_selects(&it.term, pod))) {
                let key = &it.term.topology_key;
                award(&|node| i64::from(it.weight) * i64::from(node.shares(key, host)));
            }
        }
        for rule in rules.spread.iter().filter(|rule| rule.preferred) {
            let counts = self.spread_counts(pod, rule);
            award(&|node| match self.spreads_over(pod, rule, node) {
                true => -50 * counts[node.labels.get(&rule.topology_key).unwrap()],
                false => -(1 << 40),
            });
        }
        points
    }
}
