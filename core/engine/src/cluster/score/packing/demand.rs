//! The sizes of the pods that use accelerators, running or waiting. It follows from the pods alone,
//! so a restart loses nothing.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::groups::Groups;
use super::{Amounts, FIRST_ACCELERATOR, SEEN_WEIGHT};
use crate::cluster::state::ClusterState;
use crate::ids::{ResourceId, ShapeId};

/// Sizes that the measure uses. On the openb trace, 16 allocate 0.16% less.
const MAX_SIZES: usize = 32;

/// A size weighs the part that its pods ask for of the accelerators that could serve it. A rare size
/// that few nodes are large enough for then keeps those nodes free.
#[derive(Default)]
pub(super) struct Demand {
    /// The number of pods, and the accelerators on nodes that are large enough.
    by_size: HashMap<Amounts, (i64, i128)>,
    by_weight: BTreeSet<(i128, Amounts)>,
    /// The heaviest, weighing [`SEEN_WEIGHT`] together. `None` after a change.
    commonest: Option<Vec<(i128, Amounts)>>,
}

impl Demand {
    pub(super) fn of(state: &ClusterState, resources: &[ResourceId], groups: &Groups) -> Self {
        let mut by_shape = vec![0; state.shapes.len()];
        state.live_pods().for_each(|(_, pod)| by_shape[pod.shape.index()] += 1);
        let mut demand = Self::default();
        for (shape, pods) in (0..).map(ShapeId).zip(by_shape).filter(|(_, pods)| *pods > 0) {
            demand.count(super::amounts(resources, &state.shape(shape).size), pods, groups);
        }
        demand
    }

    pub(super) fn count(&mut self, size: Amounts, by: i64, groups: &Groups) {
        let Some(first) = (FIRST_ACCELERATOR..size.len()).find(|at| size[*at] > 0) else { return };
        let (pods, supply) = self.by_size.entry(size.clone()).or_insert_with(|| {
            let is_large = |node: &Amounts| node.iter().zip(&size).all(|(has, need)| need <= has);
            let large = groups.sizes.iter().filter(|(node, _)| is_large(node));
            (0, large.map(|(node, count)| i128::from(node[first]) * count).sum())
        });
        let weight = |pods: i64| {
            ((i128::from(pods) * i128::from(size[first])) << 24).checked_div(*supply).unwrap_or(0)
        };
        self.by_weight.remove(&(weight(*pods), size.clone()));
        *pods += by;
        self.by_weight.extend((weight(*pods) > 0).then(|| (weight(*pods), size.clone())));
        if *pods == 0 {
            self.by_size.remove(&size);
        }
        self.commonest = None;
    }

    pub(super) fn commonest(&mut self) -> &[(i128, Amounts)] {
        self.commonest.get_or_insert_with(|| {
            let heaviest = self.by_weight.iter().rev().take(MAX_SIZES);
            let total: i128 = heaviest.clone().map(|(weight, _)| weight).sum();
            heaviest.map(|(weight, size)| (weight * SEEN_WEIGHT / total, size.clone())).collect()
        })
    }
}
