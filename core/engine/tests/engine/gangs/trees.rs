//! Short ways to write trees of groups, and the nodes that they land on.

use berth_engine::model::*;

use crate::scene::{HOST, NodeExt};
use crate::support::*;

pub fn required(key: &str) -> Option<GangTopology> {
    Some(GangTopology { key: key.into(), preferred: false })
}

pub fn preferred(key: &str) -> Option<GangTopology> {
    Some(GangTopology { key: key.into(), preferred: true })
}

pub fn group(name: &str, min_members: u32, topology: Option<GangTopology>) -> TaskGroup {
    TaskGroup { name: name.into(), min_members, topology, ..TaskGroup::default() }
}

/// Its members come late, and have one core each.
pub fn late(group: TaskGroup) -> TaskGroup {
    TaskGroup { template: Some(profile(1)), ..group }
}

/// The gang `job`, which retries and knows of blocks, racks and hosts.
pub fn tree(topology: Option<GangTopology>, groups: impl IntoIterator<Item = TaskGroup>) -> Gang {
    Gang {
        id: "job".into(),
        groups: groups.into_iter().collect(),
        retry: true,
        topology,
        levels: ["block", "rack", HOST].map(Name::from).into(),
        ..Gang::default()
    }
}

/// Named `GROUP-RANK`, with one core.
pub fn ranked(group: &str, rank: u32) -> Pod {
    pod(&format!("{group}-{rank}"), 1).member("job", group).extras(|it| it.rank = Some(rank))
}

pub fn placeholder(name: &str, group: &str) -> Pod {
    pod(name, 1).member("job", group).extras(|extras| extras.placeholder = true)
}

/// In the block named by the rack's first letter.
pub fn racked(name: &str, rack: &str, cores: i64) -> NodeUpdate {
    node(name, cores).label("rack", rack).label("block", &rack[..1])
}

/// Each rack is its name and its count of nodes, which are named `RACK-INDEX`.
pub fn cluster(racks: &[(&str, usize)], cores: i64) -> World {
    let mut world = World::new();
    for (rack, count) in racks {
        (0..*count).for_each(|it| racked(&format!("{rack}-{it}"), rack, cores).join(&mut world));
    }
    world
}

impl World {
    pub fn add_ranks(&mut self, group: &str, ranks: impl IntoIterator<Item = u32>) {
        ranks.into_iter().for_each(|rank| self.add(ranked(group, rank)));
    }

    /// The racks of a group's first ranks, with `-` for a member on no node.
    pub fn racks_of(&self, group: &str, count: u32) -> String {
        let rack = |rank| Some(self.node_of(&format!("{group}-{rank}"))?.split_once('-')?.0);
        Vec::from_iter((0..count).map(|rank| rack(rank).unwrap_or("-"))).join(" ")
    }
}
