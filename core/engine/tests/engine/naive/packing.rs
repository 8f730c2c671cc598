//! What a pod strands of a node's GPUs, by the formulas of docs/placement.md.

use std::collections::BTreeMap;

use berth_engine::config::NodePolicy;
use berth_engine::model::*;

use super::random::GPU;
use super::{Node, World};

/// CPU, memory and GPUs.
type Amounts = [i64; 3];

fn amounts(resources: &Resources) -> Amounts {
    ["vcore", "memory", GPU].map(|name| resources.get(name).unwrap_or(0))
}

/// The thousandths of a GPU that lack their even part of the node.
fn short_of_even(free: Amounts, total: Amounts) -> i64 {
    let [cpu, memory] = [0, 1].map(|at| free[at] * total[2] * 1000 / total[at]);
    (free[2] * 1000 - cpu.min(memory)).max(0)
}

impl World {
    /// Less is better.
    pub(super) fn stranding(&self, pod: &Profile, node: &Node) -> (i64, Amounts) {
        let (total, size) = (amounts(&node.allocatable), amounts(&pod.request));
        let used = ["vcore", "memory", GPU].map(|name| self.used(node, name));
        let before = [0, 1, 2].map(|at| (total[at] - used[at]).max(0));
        let after = [0, 1, 2].map(|at| before[at] - size[at]);
        if before[2] == 0 {
            return Default::default();
        } else if self.order.policy() == NodePolicy::Fragmentation {
            return ((short_of_even(after, total) - short_of_even(before, total)).max(0), [0; 3]);
        }
        let rise = self.fragmentation(after, total) - self.fragmentation(before, total);
        (rise, if size[2] > 0 { [after[2], after[0], after[1]] } else { [0; 3] })
    }

    fn fragmentation(&self, free: Amounts, total: Amounts) -> i64 {
        let stranded_for = |size: Amounts| {
            let mut left = free;
            while (0..3).all(|at| size[at] <= left[at]) {
                left = [0, 1, 2].map(|at| left[at] - size[at]);
            }
            left[2]
        };
        let seen: i64 =
            self.sizes().into_iter().map(|(part, size)| part * stranded_for(size)).sum();
        let for_whole_node = if free[2] < total[2] { free[2] } else { 0 };
        (seen + 64 * for_whole_node) * 1000 + 128 * short_of_even(free, total)
    }

    /// The heaviest sizes, each with its part of 1,024.
    fn sizes(&self) -> Vec<(i64, Amounts)> {
        let mut asked = BTreeMap::<Amounts, i64>::new();
        for size in self.pods.values().map(|pod| amounts(&pod.profile.request)) {
            *asked.entry(size).or_default() += size[2];
        }
        let weigh = |(size, gpus): (Amounts, i64)| {
            let nodes = self.nodes.values().map(|node| amounts(&node.allocatable));
            let supply =
                nodes.filter(|it| (0..3).all(|at| size[at] <= it[at])).map(|it| it[2]).sum();
            Some(((gpus << 24).checked_div(supply).filter(|weight| *weight > 0)?, size))
        };
        let mut sizes: Vec<_> = asked.into_iter().filter_map(weigh).collect();
        sizes.sort_by(|a, b| b.cmp(a));
        sizes.truncate(32);
        let total: i64 = sizes.iter().map(|(weight, _)| weight).sum();
        sizes.into_iter().map(|(weight, size)| (weight * 1024 / total, size)).collect()
    }
}
