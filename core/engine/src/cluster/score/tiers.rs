//! Divides the nodes into tiers that every score treats alike, so that no node is scored on its own.

use smallvec::SmallVec;

use super::SCORES;
use super::contract::{Preferences, Strength};
use crate::cluster::state::{NodeSet, Shape, members};
use crate::ids::NodeId;

/// One for each of the [`SCORES`].
type Points = [i64; SCORES.len()];

/// What the scores give to sets of nodes: the score's position, the raw score and the set.
pub(crate) struct Awards(Vec<(usize, i64, NodeSet)>);

pub(crate) struct Tier {
    pub(crate) nodes: NodeSet,
    /// Raw at first, and then scaled and weighed.
    pub(crate) points: Points,
}

impl Tier {
    pub(crate) fn total(&self) -> i64 {
        self.points.iter().sum()
    }

    /// Sums the points that outrank packing.
    pub(crate) fn strong_total(&self) -> i64 {
        let strong = SCORES.iter().zip(self.points).filter(|it| it.0.strength != Strength::Weak);
        strong.map(|(_, points)| points).sum()
    }
}

impl Awards {
    #[inline]
    pub(crate) fn of(pod: &mut Preferences) -> Self {
        let mut awards = Vec::new();
        for (position, score) in SCORES.iter().enumerate() {
            (score.award)(pod, &mut |raw, nodes| awards.push((position, raw, nodes)));
        }
        Self(awards)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Divides `nodes` by their raw scores, and drops the tiers in which none is feasible.
    pub(crate) fn divide(&self, nodes: NodeSet, is_feasible: &dyn Fn(NodeId) -> bool) -> Vec<Tier> {
        let mut tiers = vec![Tier { nodes, points: Points::default() }];
        for (score, raw, awarded) in &self.0 {
            for position in 0..tiers.len() {
                let Tier { nodes, points } = &mut tiers[position];
                let mut more = *points;
                more[*score] = more[*score].saturating_add(*raw);
                if nodes.is_subset(awarded) {
                    *points = more;
                } else if !nodes.is_disjoint(awarded) {
                    let mut winners = nodes.clone();
                    winners.intersect_with(awarded);
                    nodes.difference_with(awarded);
                    tiers.push(Tier { nodes: winners, points: more });
                }
            }
            tiers.sort_unstable_by_key(|tier| tier.points);
            tiers.dedup_by(|later, earlier| {
                let is_same = later.points == earlier.points;
                is_same.then(|| earlier.nodes.union_with(&later.nodes)).is_some()
            });
        }
        tiers.retain(|tier| members(&tier.nodes).any(is_feasible));
        tiers
    }

    /// Keeps those of the `avoided` tiers that the pod has asked for more than for any of the `others`.
    pub(crate) fn keep_attractive(&self, avoided: &mut Vec<Tier>, others: &[Tier]) {
        let attracts = |tier: &Tier, score: usize| {
            let elsewhere = others.iter().map(|other| other.points[score]).fold(0, i64::max);
            SCORES[score].strength == Strength::Attracts && tier.points[score] > elsewhere
        };
        avoided.retain(|tier| (0..SCORES.len()).any(|score| attracts(tier, score)));
    }

    /// Scales and weighs the raw scores. A score that gave nothing to any node counts for nothing.
    pub(crate) fn weigh(&self, tiers: &mut [Tier], shape: &Shape) {
        for (position, score) in SCORES.iter().enumerate().filter(|(at, _)| self.has(*at)) {
            let mut scores: SmallVec<[i64; 8]> =
                tiers.iter().map(|it| it.points[position]).collect();
            (score.normalise)(&mut scores, shape);
            for (tier, scaled) in tiers.iter_mut().zip(scores) {
                tier.points[position] = scaled * score.weight;
            }
        }
    }

    pub(crate) fn has(&self, score: usize) -> bool {
        self.0.iter().any(|(position, ..)| *position == score)
    }
}
