//! Finds the sleepers that room freed on one node could help, without visiting the others.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use crate::cluster::index::NodeOrderIndex;
use crate::cluster::state::{ClusterState, NodeSet, members};
use crate::ids::{NodeId, ResourceId, ShapeId};
use crate::resource::{Size, Totals};

/// A sleeper that may use no more nodes than this, such as a DaemonSet's pod, is filed under each.
const MAX_FILED_BY_NODE: usize = 8;
/// How many nodes are looked at to tell which resource a sleeper is most short of. A wrong guess
/// costs only time.
const NODES_SAMPLED: usize = 16;

/// Where one sleeper is filed.
pub(super) enum Watch {
    Nodes(Vec<NodeId>),
    Group { nodes: Arc<NodeSet>, scarcest: ResourceId, amount: i64 },
}

impl Watch {
    pub(super) fn covers(&self, node: NodeId) -> bool {
        match self {
            Self::Nodes(nodes) => nodes.contains(&node),
            Self::Group { nodes, .. } => nodes.contains(node.index()),
        }
    }
}

/// Sleepers that may use the same nodes and are most short of the same resource.
#[derive(Default)]
struct Group {
    by_amount: BTreeSet<(i64, ShapeId)>,
    /// No member has asked for more of any resource.
    largest: Totals,
}

#[derive(Default)]
pub(super) struct RoomWatch {
    by_node: FxHashMap<NodeId, BTreeSet<ShapeId>>,
    groups: IndexMap<(Arc<NodeSet>, ResourceId), Group, foldhash::fast::RandomState>,
}

impl RoomWatch {
    pub(super) fn add(
        &mut self,
        shape: ShapeId,
        size: &Size,
        nodes: NodeSet,
        order: &NodeOrderIndex,
    ) -> Watch {
        let sample: Vec<NodeId> = members(&nodes).take(NODES_SAMPLED).collect();
        if sample.len() <= MAX_FILED_BY_NODE {
            sample.iter().for_each(|node| _ = self.by_node.entry(*node).or_default().insert(shape));
            return Watch::Nodes(sample);
        }
        let shortage = |(resource, amount): &(ResourceId, i64)| {
            sample.iter().filter(|node| order.free(*resource)[node.index()] < *amount).count()
        };
        let (scarcest, amount) =
            size.iter().max_by_key(shortage).unwrap_or((ResourceId::PODS, i64::MIN));
        let entry = self.groups.entry((Arc::new(nodes), scarcest));
        let nodes = entry.key().0.clone();
        let group = entry.or_default();
        group.by_amount.insert((amount, shape));
        for (resource, amount) in size.iter() {
            group
                .largest
                .adjust(resource, (i128::from(amount) - group.largest.get(resource)).max(0));
        }
        Watch::Group { nodes, scarcest, amount }
    }

    pub(super) fn remove(&mut self, shape: ShapeId, watch: &Watch) {
        match watch {
            Watch::Nodes(nodes) => {
                for node in nodes {
                    if self
                        .by_node
                        .get_mut(node)
                        .is_some_and(|shapes| shapes.remove(&shape) && shapes.is_empty())
                    {
                        self.by_node.remove(node);
                    }
                }
            }
            Watch::Group { nodes, scarcest, amount } => {
                if let indexmap::map::Entry::Occupied(mut group) =
                    self.groups.entry((nodes.clone(), *scarcest))
                {
                    group.get_mut().by_amount.remove(&(*amount, shape));
                    if group.get().by_amount.is_empty() {
                        group.swap_remove();
                    }
                }
            }
        }
    }

    /// Finds the sleepers that have room on `node` now. If only `freed` has changed there, those that had
    /// room before are left out: something else keeps them off.
    pub(super) fn helped_by(
        &self,
        state: &ClusterState,
        node: NodeId,
        freed: Option<&Totals>,
    ) -> Vec<ShapeId> {
        let has_room = |(resource, amount): (ResourceId, i64)| amount <= state.free(node, resource);
        let had_room = |(resource, amount): (ResourceId, i64)| {
            freed.is_some_and(|freed| {
                i128::from(amount) + freed.get(resource) <= state.free(node, resource).into()
            })
        };
        let groups = self.groups.iter().filter(|((nodes, _), group)| {
            nodes.contains(node.index()) && !(freed.is_some() && group.largest.iter().all(had_room))
        });
        let grouped = groups.flat_map(|((_, scarcest), group)| {
            group
                .by_amount
                .range(..=(state.free(node, *scarcest), ShapeId(u32::MAX)))
                .map(|(_, shape)| shape)
        });
        let helped = |shape: &ShapeId| {
            let size = &state.shape(*shape).size;
            size.iter().all(has_room) && !(freed.is_some() && size.iter().all(had_room))
        };
        grouped
            .chain(self.by_node.get(&node).into_iter().flatten())
            .copied()
            .filter(helped)
            .collect()
    }
}
