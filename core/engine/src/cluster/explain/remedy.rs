//! Finds the smallest sets of changes that would open some node.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::case::{Case, Gate};
use super::{both, sorted_names};
use crate::cluster::obstacle::Obstacle;
use crate::cluster::view::Change;
use crate::cluster::{NodeSet, members};
use crate::ids::{NodeId, ResourceId};
use crate::model::{Name, Operator, Toleration};

/// Each is verified by a whole evaluation, so only the most promising are put forward.
const MAX_PROPOSALS: usize = 8;
/// Twenty pools with a taint each should not crowd out every other kind of remedy.
const MAX_OF_ONE_KIND: usize = 3;

/// The way past one obstacle, before the nodes that it is for settle its details.
#[derive(Clone)]
enum Fix {
    Uncordon,
    Heal,
    Room(ResourceId),
    Tolerate(Name),
    Edit(Change),
    /// Nothing that Berth can propose.
    None,
}

impl Fix {
    /// How far the fix strays from what the pod's author asked for.
    fn cost(&self) -> u32 {
        match self {
            Self::Uncordon | Self::Heal | Self::Edit(Change::Select { .. }) => 4,
            Self::Room(_) => 5,
            Self::Tolerate(_) => 6,
            Self::Edit(Change::DropClaim(_) | Change::DropDisks | Change::DropLabel(_)) => 10,
            Self::Edit(_) | Self::None => 7,
        }
    }
}

impl Case<'_> {
    /// Sets of changes, best first. They are still to be verified.
    pub(super) fn proposals(&self) -> Vec<Vec<Change>> {
        let fixes = self.fixes();
        let mut needs = vec![SmallVec::<[usize; 4]>::new(); self.state.present.len()];
        for (position, (_, nodes)) in fixes.iter().enumerate() {
            nodes.ones().for_each(|node| needs[node].push(position));
        }
        let mut groups = BTreeMap::<&[usize], Vec<NodeId>>::new();
        self.state
            .nodes()
            .for_each(|node| groups.entry(&needs[node.index()]).or_default().push(node));
        let mut groups: Vec<_> = groups.into_iter().collect();
        let costs = |needs: &[usize]| {
            needs.iter().map(|fix| fixes[*fix].0.cost()).collect::<SmallVec<[u32; 4]>>()
        };
        groups.sort_by_cached_key(|(needs, nodes)| {
            (costs(needs).iter().sum::<u32>(), Reverse(nodes.len()))
        });

        let (mut proposals, mut kinds) = (Vec::new(), BTreeMap::<_, usize>::new());
        for (needs, nodes) in groups {
            let of_this_kind = kinds.entry(costs(needs)).or_default();
            if proposals.len() >= MAX_PROPOSALS || *of_this_kind >= MAX_OF_ONE_KIND {
                continue;
            }
            let fixes: Vec<&Fix> = needs.iter().map(|fix| &fixes[*fix].0).collect();
            let before = proposals.len();
            let found = [self.by_lowering(&fixes, &nodes), self.by_freeing(&fixes, &nodes)];
            for steps in found.into_iter().flatten() {
                // Nobody needs a remedy that is an earlier one with more steps.
                let extends = |earlier: &Vec<Change>| earlier.iter().all(|it| steps.contains(it));
                if !proposals.iter().any(extends) {
                    proposals.push(steps);
                }
            }
            *of_this_kind += usize::from(proposals.len() > before);
        }
        proposals
    }

    /// Each fix, with the nodes that need it.
    fn fixes(&self) -> Vec<(Fix, NodeSet)> {
        let mut fixes = Vec::new();
        let mut unhealthy = self.state.no_nodes();
        for (key, group) in &self.taints {
            match group.transient {
                true => unhealthy.union_with(&group.nodes),
                false => fixes.push((Fix::Tolerate(key.clone()), group.nodes.clone())),
            }
        }
        fixes.push((Fix::Heal, unhealthy));
        for demand in &self.demands {
            let (key, mut others) = (demand.rule.key.clone(), demand.failing.clone());
            if let Some((_, value)) = demand.nearest.clone().filter(|(nearest, _)| *nearest == key)
            {
                let carriers = self.those_of(&others, |node| {
                    self.state.node(node).labels.get(&key) == Some(&value)
                });
                others.difference_with(&carriers);
                fixes.push((Fix::Edit(Change::Select { key: key.clone(), value }), carriers));
            }
            fixes.push((Fix::Edit(Change::Unselect { key }), others));
        }
        let drop_claim = |claim: &Name| Fix::Edit(Change::DropClaim(claim.clone()));
        if let Some(plan) = self.judge.volumes {
            fixes.extend(
                plan.fault.iter().map(|fault| (drop_claim(fault.claim()), self.state.all_nodes())),
            );
            let taken = plan.exclusive.iter().filter(|(_, in_use)| *in_use);
            fixes.extend(taken.map(|(claim, _)| (drop_claim(claim), self.state.all_nodes())));
            for (bound, failing) in
                plan.bound.iter().zip(self.gates.get(&Gate::Volumes).into_iter().cycle())
            {
                let labels = |node| &self.state.node(node).labels;
                let beyond = self.those_of(failing, |node| {
                    !bound.reaches(self.state, node) || !bound.in_zone(labels(node))
                });
                fixes.push((drop_claim(&bound.claim), beyond));
            }
        }
        for (obstacle, nodes) in &self.survey.failing {
            fixes.extend(self.fix_for(*obstacle, nodes).map(|fix| (fix, nodes.clone())));
        }
        fixes
    }

    /// `None` for the obstacles that `fixes` takes apart itself.
    fn fix_for(&self, obstacle: Obstacle, nodes: &NodeSet) -> Option<Fix> {
        let edit = match obstacle {
            Obstacle::Cordon => return Some(Fix::Uncordon),
            Obstacle::Insufficient(resource) => return Some(Fix::Room(resource)),
            Obstacle::Port => Some(Change::DropHostPorts),
            Obstacle::DiskInUse => Some(Change::DropDisks),
            Obstacle::Spread { rule, .. } => {
                Some(Change::RelaxSpread(self.shape.rules.spread[rule].topology_key.clone()))
            }
            Obstacle::Affinity => Some(Change::DropAffinity),
            Obstacle::AntiAffinity => Some(Change::DropAntiAffinity),
            Obstacle::Repelled => {
                let terms = self.judge.peers.blocking_terms(obstacle, nodes);
                let rules = terms
                    .iter()
                    .filter_map(|term| term.selector.as_ref())
                    .flat_map(|selector| &selector.requirements);
                let needed =
                    rules.filter(|rule| matches!(rule.operator, Operator::In | Operator::Exists));
                needed.map(|rule| rule.key.clone()).min().map(Change::DropLabel)
            }
            Obstacle::NoVolumeToBind | Obstacle::NoStorageCapacity | Obstacle::AttachLimit => {
                match self.shape.rules.claims.as_slice() {
                    [only] => Some(Change::DropClaim(only.name.clone())),
                    _ => None,
                }
            }
            _ => return None,
        };
        Some(edit.map_or(Fix::None, Fix::Edit))
    }

    fn those_of(&self, nodes: &NodeSet, keep: impl Fn(NodeId) -> bool) -> NodeSet {
        let mut kept = self.state.no_nodes();
        kept.extend(members(nodes).filter(|node| keep(*node)).map(NodeId::index));
        kept
    }

    /// The node that has the largest share of what the pod lacks, among those that are `usable`.
    fn closest(
        &self,
        fixes: &[&Fix],
        nodes: &[NodeId],
        usable: impl Fn(NodeId, ResourceId) -> bool,
    ) -> Option<NodeId> {
        let lacking = || {
            fixes.iter().filter_map(|fix| {
                if let Fix::Room(resource) = fix { Some(*resource) } else { None }
            })
        };
        let share = |node: NodeId| -> f64 {
            lacking()
                .map(|resource| {
                    self.ranking.free(resource)[node.index()] as f64
                        / self.shape.size.get(resource) as f64
                })
                .sum()
        };
        let usable =
            nodes.iter().copied().filter(|node| lacking().all(|resource| usable(*node, resource)));
        usable.max_by(|a, b| {
            share(*a)
                .total_cmp(&share(*b))
                .then_with(|| self.state.node_name(*b).cmp(self.state.node_name(*a)))
        })
    }

    /// Meets each shortage by asking for less. A request goes altogether only if no node has the resource.
    fn by_lowering(&self, fixes: &[&Fix], nodes: &[NodeId]) -> Option<Vec<Change>> {
        let free = |node: NodeId, resource| self.ranking.free(resource)[node.index()];
        let unknown = |resource| self.state.capacity.get(resource) == 0;
        let node = self.closest(fixes, nodes, |node, resource| {
            resource != ResourceId::PODS && (free(node, resource) > 0 || unknown(resource))
        })?;
        self.changes(fixes, nodes, |resource| Change::Request {
            resource: self.state.resources.name(resource).clone(),
            amount: free(node, resource).max(0),
        })
    }

    /// Meets each shortage by making room on one node that is large enough.
    fn by_freeing(&self, fixes: &[&Fix], nodes: &[NodeId]) -> Option<Vec<Change>> {
        fixes.iter().find(|fix| matches!(fix, Fix::Room(_)))?;
        let node = self.closest(fixes, nodes, |node, resource| {
            !self.too_small[&resource].contains(node.index())
        })?;
        self.changes(fixes, &[node], |resource| Change::FreeRoom {
            node: self.state.node_name(node).clone(),
            resource: self.state.resources.name(resource).clone(),
            amount: self
                .shape
                .size
                .get(resource)
                .saturating_sub(self.ranking.free(resource)[node.index()]),
        })
    }

    fn changes(
        &self,
        fixes: &[&Fix],
        nodes: &[NodeId],
        room: impl Fn(ResourceId) -> Change,
    ) -> Option<Vec<Change>> {
        let nodes: NodeSet = nodes.iter().map(|node| node.index()).collect();
        let mut changes = Vec::new();
        for fix in fixes {
            let change = match fix {
                Fix::Uncordon => Change::Uncordon(sorted_names(self.state, &nodes)),
                Fix::Heal => {
                    let taints =
                        self.taint_keys(&nodes, true).into_iter().map(|(key, _)| key.clone());
                    Change::Heal {
                        nodes: sorted_names(self.state, &nodes),
                        taints: taints.collect(),
                    }
                }
                Fix::Room(resource) => room(*resource),
                Fix::Tolerate(key) => Change::Tolerate(self.toleration(key, &nodes)),
                Fix::Edit(change) => change.clone(),
                Fix::None => return None,
            };
            if !changes.contains(&change) {
                changes.push(change);
            }
        }
        (!changes.is_empty()).then_some(changes)
    }

    /// The narrowest toleration that covers the taints with this key on `nodes`.
    fn toleration(&self, key: &Name, nodes: &NodeSet) -> Toleration {
        let group = &self.taints[key];
        let tainted = both(&group.nodes, nodes);
        let taints = members(&tainted).flat_map(|node| &self.state.node(node).taints);
        let taints: Vec<_> = taints
            .filter(|taint| taint.key == *key && group.taints.binary_search(taint).is_ok())
            .collect();
        let first = taints.first();
        Toleration {
            key: key.clone(),
            value: first
                .map(|taint| taint.value.clone())
                .filter(|value| taints.iter().all(|taint| taint.value == *value)),
            effect: first
                .map(|taint| taint.effect)
                .filter(|effect| taints.iter().all(|taint| taint.effect == *effect)),
        }
    }
}
