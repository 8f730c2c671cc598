//! The search against every assignment of members to nodes, on small random trees.

use berth_engine::model::*;
use fastrand::Rng;

use super::trees::*;
use crate::scene::{HOST, NodeExt};
use crate::support::*;

const KEYS: [&str; 3] = ["block", "rack", HOST];

struct Node {
    cores: i64,
    /// By `KEYS`.
    labels: [Option<String>; 3],
}

struct Member {
    cores: i64,
    leaf: usize,
    /// It selects this block.
    block: Option<String>,
}

struct Case {
    nodes: Vec<Node>,
    members: Vec<Member>,
    gang: Gang,
}

fn level(rng: &mut Rng) -> Option<GangTopology> {
    let key = rng.choice(["block", "rack", "rack", HOST, ""]).filter(|key| !key.is_empty())?;
    if rng.u8(0..4) == 0 { preferred(key) } else { required(key) }
}

impl Case {
    fn random(rng: &mut Rng) -> Self {
        let nodes = (0..rng.usize(2..=6)).map(|index| {
            let rack = (rng.u8(0..8) > 0).then(|| format!("r{}", rng.u8(0..3)));
            let labels = [Some(format!("b{}", rng.u8(0..2))), rack, Some(format!("n{index}"))];
            Node { cores: rng.i64(2..=6), labels }
        });
        let nodes = nodes.collect();
        let mut groups = Vec::<TaskGroup>::new();
        for index in 0..rng.usize(1..=5) {
            let parent = groups.get(rng.usize(0..=2 * index)).map(|it| it.name.clone());
            let group = group(&format!("g{index}"), 0, level(rng));
            groups.push(TaskGroup { parent: parent.unwrap_or_default(), ..group });
        }
        let is_leaf = |it: &usize| groups.iter().all(|other| other.parent != groups[*it].name);
        let leaves: Vec<_> = (0..groups.len()).filter(is_leaf).collect();
        let members = (0..rng.usize(2..=6)).map(|_| Member {
            cores: rng.i64(1..=3),
            leaf: leaves[rng.usize(..leaves.len())],
            block: (rng.u8(0..8) == 0).then(|| format!("b{}", rng.u8(0..2))),
        });
        let members: Vec<_> = members.collect();
        members.iter().for_each(|member| groups[member.leaf].min_members += 1);
        let root = level(rng).filter(|it| it.key != HOST);
        Self { nodes, members, gang: Gang { levels_scoped: rng.bool(), ..tree(root, groups) } }
    }

    fn is_under(&self, group: &TaskGroup, ancestor: &str) -> bool {
        let parent = self.gang.groups.iter().find(|it| it.name == group.parent);
        ancestor.is_empty()
            || group.name == ancestor
            || parent.is_some_and(|it| self.is_under(it, ancestor))
    }

    /// Whether the first members may be on these nodes.
    fn allows(&self, nodes: &[usize]) -> bool {
        let placed = || self.members.iter().zip(nodes);
        let fits = |(index, node): (usize, &Node)| {
            let here = || placed().filter(move |it| *it.1 == index).map(|it| it.0);
            here().map(|it| it.cores).sum::<i64>() <= node.cores
                && here().all(|it| it.block.is_none() || it.block == node.labels[0])
        };
        let keeps = |(name, level): (&str, &Option<GangTopology>)| {
            let Some(level) = level.as_ref().filter(|it| !it.preferred) else { return true };
            let depth = KEYS.iter().position(|key| level.key == *key).unwrap();
            let from = if self.gang.levels_scoped { 0 } else { depth };
            let under = placed().filter(|it| self.is_under(&self.gang.groups[it.0.leaf], name));
            let domains: Vec<_> = under.map(|it| &self.nodes[*it.1].labels[from..=depth]).collect();
            domains.iter().all(|domain| domain[depth - from].is_some() && *domain == domains[0])
        };
        let levels = self.gang.groups.iter().map(|it| (it.name.as_str(), &it.topology));
        self.nodes.iter().enumerate().all(fits)
            && levels.chain([("", &self.gang.topology)]).all(keeps)
    }

    fn can_complete(&self, nodes: &[usize]) -> bool {
        self.allows(nodes)
            && (nodes.len() == self.members.len()
                || (0..self.nodes.len()).any(|next| self.can_complete(&[nodes, &[next]].concat())))
    }

    /// The nodes of the members that the engine places.
    fn scheduled(&self) -> Vec<usize> {
        let mut world = World::new();
        for (index, Node { cores, labels }) in self.nodes.iter().enumerate() {
            let labels = KEYS.iter().zip(labels).filter_map(|(key, it)| Some((key, it.as_ref()?)));
            let bare = node(&format!("n{index}"), *cores);
            labels.fold(bare, |node, (key, value)| node.label(key, value)).join(&mut world);
        }
        world.declare(self.gang.clone());
        for (rank, member) in (0..).zip(&self.members) {
            let pod = pod(&format!("m{rank}"), member.cores).extras(|it| it.rank = Some(rank));
            let pod = pod.member("job", &self.gang.groups[member.leaf].name);
            world.add(member.block.iter().fold(pod, |pod, block| pod.selecting("block", block)));
        }
        world.wait(1);
        assert!(world.running("m0") == 1 || world.reason("m0") == Some(WaitReason::Unschedulable));
        world.placed.values().map(|node| node[1..].parse().unwrap()).collect()
    }
}

#[test]
fn a_tree_is_placed_exactly_when_some_assignment_meets_it() {
    const SEEDS: u64 = 2_000;
    let mut placed = 0;
    for seed in 0..SEEDS {
        let case = Case::random(&mut Rng::with_seed(seed));
        let (nodes, is_possible) = (case.scheduled(), case.can_complete(&[]));
        assert_eq!(nodes.len(), if is_possible { case.members.len() } else { 0 }, "seed {seed}");
        assert!(case.allows(&nodes), "seed {seed} breaks a rule: {nodes:?}");
        placed += u64::from(is_possible);
    }
    assert!((SEEDS / 4..SEEDS * 3 / 4).contains(&placed), "{placed} trees fit");
}
