//! The nodes that a set of tolerations and selectors admits, worked out once for all who share it.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;

use super::NodeIndex;
use super::matching::{CORDON, tolerated};
use crate::cluster::{ClusterState, NodeSet, members, slot};
use crate::ids::{NodeId, ShapeId};
use crate::model::{Rules, TaintEffect};

/// What all classes together may take before they are dropped and rebuilt on demand.
const MAX_BYTES: usize = 32 << 20;
/// A class's memory besides its sets, roughly.
const OVERHEAD_BYTES: usize = 1024;
/// Up to this many nodes are quicker to try one by one than to search for.
const MAX_FEW: usize = 32;
/// Outweighs any preferred term, whose weight is at most 100, as it does in kube-scheduler.
const SOFT_TAINT_POINTS: i64 = -300;

/// A set of nodes that never changes, under an id that is never reused.
pub(in crate::cluster) struct Mask {
    pub(in crate::cluster) id: u64,
    pub(in crate::cluster) nodes: NodeSet,
    /// The same nodes, if they are few.
    pub(in crate::cluster) few: Option<Vec<NodeId>>,
}

pub(in crate::cluster) struct Class {
    pub(in crate::cluster) admitted: Mask,
    /// `admitted`, divided by the points from preferred node affinity and `PreferNoSchedule`,
    /// most points first. Empty when all have the same.
    pub(in crate::cluster) tiers: Vec<(i64, Mask)>,
}

/// Compares only the rules that depend on the node alone.
struct Key(Arc<Rules>);

impl Key {
    fn parts(&self) -> impl Eq + Hash + '_ {
        let rules = &self.0;
        (&rules.tolerations, &rules.node_selector, &rules.required_nodes, &rules.preferred_nodes)
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.parts().hash(hasher);
    }
}

#[derive(Default)]
pub(in crate::cluster) struct Classes {
    classes: Vec<Class>,
    by_rules: HashMap<Key, usize>,
    /// Positions in `classes`, each good for the epoch that it carries.
    by_shape: Vec<Option<(u64, usize)>>,
    epoch: u64,
    masks_made: u64,
    bytes: usize,
}

impl Classes {
    pub(super) fn clear(&mut self) {
        self.classes.clear();
        self.by_rules.clear();
        self.epoch += 1;
        self.bytes = 0;
    }

    pub(in crate::cluster) fn forget_shapes(&mut self) {
        self.by_shape.clear();
    }

    pub(in crate::cluster) fn forget_shape(&mut self, shape: ShapeId) {
        if let Some(known) = self.by_shape.get_mut(shape.index()) {
            *known = None;
        }
    }

    pub(in crate::cluster) fn of(
        &mut self,
        state: &ClusterState,
        index: &mut NodeIndex,
        shape: ShapeId,
    ) -> &Class {
        if let Some(Some((epoch, position))) = self.by_shape.get(shape.index())
            && *epoch == self.epoch
        {
            return &self.classes[*position];
        }
        let key = Key(state.shape(shape).rules.clone());
        let position = self.by_rules.get(&key).copied().unwrap_or_else(|| {
            if self.bytes > MAX_BYTES {
                self.clear();
            }
            let class = self.build(state, index, &key.0);
            self.classes.push(class);
            self.by_rules.insert(key, self.classes.len() - 1);
            self.classes.len() - 1
        });
        *slot(&mut self.by_shape, shape.index()) = Some((self.epoch, position));
        &self.classes[position]
    }

    fn build(&mut self, state: &ClusterState, index: &mut NodeIndex, rules: &Rules) -> Class {
        let mut nodes = index.selected(state, &rules.node_selector, rules.required_nodes.as_ref());
        nodes.difference_with(&index.tainted(state, &rules.tolerations));
        if !tolerated(&rules.tolerations, &CORDON) {
            nodes.difference_with(index.cordoned(state));
        }
        let tiers = tiers(state, index, rules, &nodes).into_iter().rev();
        let tiers = tiers.map(|(points, nodes)| (points, self.mask(nodes))).collect();
        Class { admitted: self.mask(nodes), tiers }
    }

    fn mask(&mut self, nodes: NodeSet) -> Mask {
        self.masks_made += 1;
        self.bytes += nodes.len() / 8 + OVERHEAD_BYTES;
        let few = nodes.ones().nth(MAX_FEW).is_none().then(|| members(&nodes).collect());
        Mask { id: self.masks_made, nodes, few }
    }
}

fn tiers(
    state: &ClusterState,
    index: &mut NodeIndex,
    rules: &Rules,
    admitted: &NodeSet,
) -> BTreeMap<i64, NodeSet> {
    let mut awards: Vec<(i64, NodeSet)> = (rules.preferred_nodes.iter())
        .map(|preferred| (preferred.weight.into(), index.matching(state, &preferred.term)))
        .collect();
    for (taint, carriers) in index.taints(state) {
        if taint.effect == TaintEffect::PreferNoSchedule && !tolerated(&rules.tolerations, taint) {
            let mut nodes = state.no_nodes();
            carriers.add_to(&mut nodes);
            awards.push((SOFT_TAINT_POINTS, nodes));
        }
    }
    if awards.is_empty() {
        return BTreeMap::new();
    }
    let mut tiers = BTreeMap::from([(0, admitted.clone())]);
    for (award, awarded) in awards {
        for (points, mut others) in std::mem::take(&mut tiers) {
            let mut winners = others.clone();
            winners.intersect_with(&awarded);
            others.difference_with(&awarded);
            for (points, nodes) in [(points, others), (points + award, winners)] {
                if !nodes.is_clear() {
                    tiers.entry(points).or_default().union_with(&nodes);
                }
            }
        }
    }
    if tiers.len() > 1 { tiers } else { BTreeMap::new() }
}
