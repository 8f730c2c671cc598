//! Which of the nodes that take a pod is best.
//!
//! The points of the preferences and of the node order are added up. Where accelerators are packed,
//! that sum only breaks ties: the strong preferences come first, and then the least stranding.

use std::cmp::Reverse;
use std::sync::Arc;

use super::Cluster;
use super::filter::devices::Prospects;
use super::index::{FULL, Key, Mask, NodeOrderIndex, Query, RANK_BITS};
use super::score::{Accelerators, Awards, Preferences, SCORES, Stranding, Tier};
use super::state::{ClusterState, Holds, NodeSet, Shape, both};
use super::view::NodeScore;
use crate::config::{NodeOrder, NodePolicy};
use crate::ids::{NodeId, PodId, ShapeId};

/// What one point of a score takes off a node's cost. A full node costs 100.
const POINT: i128 = (FULL as i128 / 100) << RANK_BITS;

/// The search for one shape's best node.
struct Ranking<'a> {
    state: &'a ClusterState,
    shape: &'a Shape,
    order: &'a mut NodeOrderIndex,
    query: Query<'a>,
    accelerators: &'a mut Accelerators,
    devices: Option<Prospects>,
    accepts: &'a dyn Fn(NodeId) -> bool,
}

/// A node, with its tier's position and how good it is to pack on.
type Winner = (NodeId, usize, Option<Stranding>);

impl Cluster {
    /// `as_yunikorn` leaves out what kube-scheduler adds to the order: balance, and the pod's own size.
    pub(crate) fn set_node_order(&mut self, order: &NodeOrder, as_yunikorn: bool) {
        if (&*self.state.node_order, self.state.orders_as_yunikorn) != (order, as_yunikorn) {
            self.state.node_order = Arc::new(order.clone());
            self.state.orders_as_yunikorn = as_yunikorn;
            self.order.invalidate();
            self.forget_accelerators();
        }
    }

    pub(super) fn forget_accelerators(&mut self) {
        if self.accelerators.take().is_some_and(|it| it.matter()) {
            self.admitted.clear();
        }
    }

    /// Finds the best node that passes every filter, holds included; among `within` if given.
    pub(crate) fn choose(&mut self, pod: PodId, within: Option<&NodeSet>) -> Option<NodeId> {
        let allowed = self.within_flavors(pod, within);
        let within = allowed.as_ref().or(within);
        self.best_node(self.state.shape_of(pod), Holds::Except(pod), within, None)
    }

    /// Scores the best few nodes for the pod, ignoring holds.
    pub(super) fn best_nodes(&mut self, pod: PodId) -> Vec<NodeScore> {
        let mut scores = Vec::new();
        self.best_node(self.state.shape_of(pod), Holds::Ignored, None, Some(&mut scores));
        scores
    }

    /// Finds the best node or, given `scores`, fills that with the best few.
    pub(super) fn best_node(
        &mut self,
        id: ShapeId,
        holds: Holds,
        within: Option<&NodeSet>,
        scores: Option<&mut Vec<NodeScore>>,
    ) -> Option<NodeId> {
        self.shed_topologies();
        let with_devices = self.filters.devices.accelerator_nodes();
        if self.accelerators.as_ref().is_some_and(|it| !Arc::ptr_eq(&it.with_devices, with_devices))
        {
            self.forget_accelerators();
        }
        let Self { state, index, admitted, filters, order, images, accelerators, .. } = self;
        let (cx, shape) = (index.over(state), &**state.shape(id));
        let accelerators = accelerators
            .get_or_insert_with(|| Accelerators::of(state, filters.devices.accelerator_nodes()));
        let mut devices = (state.has_devices(shape) || !accelerators.with_devices.is_empty())
            .then(|| filters.devices.prospects(cx, shape));
        let uses_accelerators = accelerators.are_in(&shape.size)
            || devices.as_ref().is_some_and(|it| it.uses_accelerators);
        let avoids = !uses_accelerators && state.node_order.policy() == NodePolicy::Auto;
        let packs = accelerators.matter() && !avoids;
        let avoided = Some(&accelerators.nodes).filter(|_| avoids && accelerators.matter());
        let (admitted, halves) = admitted.split(cx, id, avoided);
        let query = order.query(state, shape);

        let mut preferences = Preferences {
            cx,
            shape,
            uses_accelerators,
            topology: filters.pod_topology.preferences(cx, id).collect(),
            device_grades: devices
                .as_mut()
                .map(|it| std::mem::take(&mut it.grades))
                .unwrap_or_default(),
            images,
            order,
            admitted: &admitted.nodes,
            within,
            roomy: None,
        };
        let awards = Awards::of(&mut preferences);
        let is_tiered = !awards.is_empty() || scores.is_some();
        let mut within =
            if is_tiered { Some(std::mem::take(preferences.roomy())) } else { within.cloned() };
        drop(preferences);

        let checks = filters.prepare(cx, id, holds);
        checks.bounds(|bound| match &mut within {
            Some(within) => within.intersect_with(&bound),
            None => within = Some(bound),
        });
        let is_indexed = checks.is_indexed();
        let accepts = &|node| is_indexed || checks.passes_dynamic(node);
        let mut ranking = Ranking { state, shape, order, query, accelerators, devices, accepts };
        if !is_tiered {
            return match halves {
                Some([others, avoided]) => (ranking.first(others, within.as_ref()))
                    .or_else(|| ranking.pack_within(avoided, within)),
                None if packs => ranking.pack_within(admitted, within),
                None => ranking.first(admitted, within.as_ref()),
            };
        }

        let nodes = within.unwrap_or_default();
        let (mut tiers, packs) = match halves {
            Some(halves) => {
                let [mut others, mut avoided] =
                    halves.each_ref().map(|half| awards.divide(both(&nodes, &half.nodes), accepts));
                let has_no_choice = others.is_empty();
                if !has_no_choice {
                    awards.keep_attractive(&mut avoided, &others);
                }
                others.append(&mut avoided);
                (others, has_no_choice)
            }
            None => (awards.divide(nodes, accepts), packs),
        };
        awards.weigh(&mut tiers, shape);
        tiers
            .sort_unstable_by_key(|it| Reverse(if packs { it.strong_total() } else { it.total() }));
        let best = ranking.best(admitted, &tiers, packs);
        if let Some(scores) = scores {
            let mut next = best;
            while let Some(winner @ (node, tier, _)) = next.filter(|_| scores.len() < MAX_SCORED) {
                scores.push(ranking.describe(winner, &tiers[tier], &awards));
                tiers[tier].nodes.remove(node.index());
                next = ranking.best(admitted, &tiers, packs);
            }
        }
        best.map(|(node, ..)| node)
    }
}

/// Nodes that an explanation scores.
const MAX_SCORED: usize = 5;

impl Ranking<'_> {
    /// Finds the first node in the order.
    fn first(&mut self, mask: &Mask, within: Option<&NodeSet>) -> Option<NodeId> {
        let cost = self.order.least_cost(&self.query, (mask, within), Key::MAX, self.accepts)?;
        Some(self.order.node_with(cost))
    }

    fn pack_within(&mut self, mask: &Mask, within: Option<NodeSet>) -> Option<NodeId> {
        let mut nodes = within.unwrap_or_else(|| mask.nodes.clone());
        nodes.intersect_with(&mask.nodes);
        let tier = Tier { nodes, points: Default::default() };
        self.pack(mask, &[tier]).map(|(node, ..)| node)
    }

    /// Finds the best node of these tiers, which are sorted.
    fn best(&mut self, mask: &Mask, tiers: &[Tier], packs: bool) -> Option<Winner> {
        if !packs {
            let (node, tier) = highest(self.order, &self.query, mask, tiers, None, self.accepts)?;
            return Some((node, tier, None));
        }
        let mut passed = 0;
        tiers.chunk_by(|a, b| a.strong_total() == b.strong_total()).find_map(|equals| {
            let before = passed;
            passed += equals.len();
            self.pack(mask, equals).map(|(node, tier, stranding)| (node, before + tier, stranding))
        })
    }

    /// Finds the node of these tiers that strands the least.
    fn pack(&mut self, mask: &Mask, tiers: &[Tier]) -> Option<Winner> {
        let union;
        let nodes = match tiers {
            [only] => &only.nodes,
            _ => {
                union = tiers.iter().fold(NodeSet::new(), |all, tier| &all | &tier.nodes);
                &union
            }
        };
        // A pod that has its accelerators from a device plugin is packed by those.
        let by_plugin = self.accelerators.are_in(&self.shape.size);
        let devices = self.devices.as_ref().filter(|it| it.uses_accelerators || !by_plugin);
        let measured = devices.map(|_| self.accelerators.with_devices.clone());
        let groups = self.accelerators.rank(self.state, self.shape, (nodes, devices));
        groups.chunk_by(|a, b| a.0 == b.0).find_map(|equals| {
            let mut nodes = self.state.no_nodes();
            for (_, unmeasured, _) in equals.iter().filter(|it| !it.2) {
                unmeasured.add_to(&mut nodes);
                measured.iter().for_each(|measured| nodes.difference_with(measured));
            }
            equals.iter().filter(|it| it.2).for_each(|it| it.1.add_to(&mut nodes));
            let (node, tier) =
                highest(self.order, &self.query, mask, tiers, Some(&nodes), self.accepts)?;
            Some((node, tier, Some(equals[0].0)))
        })
    }

    fn describe(&self, (node, _, stranding): Winner, tier: &Tier, awards: &Awards) -> NodeScore {
        let load = self.order.load_with(self.state, &self.query, node);
        let points = |cost: i64| (cost as f64 * 100.0 / FULL as f64).round() as i64;
        let order = match self.state.node_order.policy() {
            NodePolicy::Auto | NodePolicy::Fair => ("least allocated", points(FULL - load.usage)),
            NodePolicy::BinPacking | NodePolicy::Fragmentation => {
                ("most allocated", points(-load.usage))
            }
        };
        let is_balanced = self.query.is_balanced && !self.state.orders_as_yunikorn;
        let balance = is_balanced.then(|| ("balanced allocation", points(FULL - load.skew.abs())));
        let given = (0..SCORES.len()).filter(|score| awards.has(*score));
        let preferences = given.map(|score| (SCORES[score].name, tier.points[score]));
        NodeScore {
            node: self.state.node_name(node).clone(),
            parts: preferences.chain([order]).chain(balance).collect(),
            stranded: stranding.map(Stranding::accelerators),
        }
    }
}

/// Finds the node with the most points, those of the order included, and its tier's position.
fn highest(
    order: &mut NodeOrderIndex,
    query: &Query,
    mask: &Mask,
    tiers: &[Tier],
    within: Option<&NodeSet>,
    accepts: &dyn Fn(NodeId) -> bool,
) -> Option<(NodeId, usize)> {
    let mut best: Option<(i128, Key, usize)> = None;
    for (position, tier) in tiers.iter().enumerate() {
        let points = i128::from(tier.total()) * POINT;
        let limit = best.map_or(i128::MAX, |(best, ..)| best + points);
        let narrowed = within.map(|within| both(within, &tier.nodes));
        let nodes = (mask, Some(narrowed.as_ref().unwrap_or(&tier.nodes)));
        if let Some(cost) =
            order.least_cost(query, nodes, crate::resource::saturate(limit), accepts)
        {
            best = Some((i128::from(cost) - points, cost, position));
        }
    }
    best.map(|(_, cost, position)| (order.node_with(cost), position))
}
