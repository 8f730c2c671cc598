//! A request cut into parts, one for each group that asks for a level.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::ids::{NodeId, PodId};
use crate::model::GangTopology;
use crate::plan::{Placements, Planner};
use crate::resource::{Size, Totals};
use crate::workloads::{GangId, GroupTree, PodState, Request, Role, Scope};

/// For each scope with a level, a node in the domain that its placed members have settled.
pub(super) type Anchors = FxHashMap<Scope, NodeId>;

/// The members of a request that one level binds, or at the root all of them.
#[derive(Clone, Default)]
pub(super) struct Part {
    pub(super) scope: Scope,
    pub(super) level: Option<GangTopology>,
    /// In the order in which they are placed.
    pub(super) children: Vec<Part>,
    /// Those in no child, largest first.
    pub(super) members: Vec<PodId>,
    pub(super) spares: Vec<PodId>,
    /// With its children's, largest first.
    pub(super) all: Vec<PodId>,
    /// A member of the commonest shape. Room is counted in copies of it.
    pub(super) sample: PodId,
    /// A domain with fewer copies than `need`, or less free than `size`, cannot take the part.
    pub(super) need: usize,
    pub(super) size: Size,
}

impl Part {
    pub(super) fn is_required(&self) -> bool {
        self.level.as_ref().is_some_and(|level| !level.preferred)
    }

    pub(super) fn has_preferring_child(&self) -> bool {
        self.children.iter().any(|child| !child.is_required() || child.has_preferring_child())
    }

    pub(super) fn find(&self, scope: Scope) -> Option<&Self> {
        let below = || self.children.iter().find_map(|child| child.find(scope));
        if self.scope == scope { Some(self) } else { below() }
    }
}

impl<'a> Planner<'a> {
    pub(in crate::plan) fn tree_of(&self, request: &Request) -> Option<&'a GroupTree> {
        self.workloads.gang(self.pod(request.lead).gang?).tree().map(|tree| &**tree)
    }

    /// The levels that bind the member, innermost first.
    pub(super) fn levels_on(
        &self,
        tree: &'a GroupTree,
        pod: PodId,
    ) -> impl Iterator<Item = (Scope, &'a GangTopology)> + use<'a> {
        tree.levels_over(tree.leaf(self.pod(pod).task_group()))
    }

    /// Cuts the request at each level that `counts`.
    pub(super) fn parts(&self, request: &Request, counts: fn(&GangTopology) -> bool) -> Part {
        let Some(tree) = self.tree_of(request).filter(|tree| tree.has_level()) else {
            let Request { members, spares, .. } = request.clone();
            return self
                .measure(Part { all: members.clone(), members, spares, ..Part::default() }, true);
        };
        let levels_on = |pod| self.levels_on(tree, pod).filter(|(_, level)| counts(level));
        let innermost = |pod| levels_on(pod).next().and_then(|(scope, _)| scope);
        let mut parts = BTreeMap::from([(None, Part::default())]);
        for &pod in &request.members {
            for (scope, level) in levels_on(pod) {
                let part = parts.entry(scope).or_default();
                part.level.get_or_insert_with(|| level.clone());
                part.all.extend(scope.map(|_| pod));
            }
            parts.entry(innermost(pod)).or_default().members.push(pod);
        }
        for &spare in &request.spares {
            parts.entry(innermost(spare)).and_modify(|part| part.spares.push(spare));
        }
        parts.entry(None).or_default().all = request.members.clone();
        // A spare of another shape may need less than the member that it replaces.
        let shape = self.cluster.shape_of(request.lead);
        let mut everyone = request.members.iter().chain(&request.spares);
        let is_bounded =
            request.spares.is_empty() || everyone.all(|pod| self.cluster.shape_of(*pod) == shape);
        while let Some((scope, part)) = parts.pop_last() {
            let part = self.measure(Part { scope, ..part }, is_bounded);
            if scope.is_none() {
                return part;
            }
            let mut above = tree.levels_over(scope).skip(1).filter(|(_, level)| counts(level));
            parts.entry(above.next().and_then(|it| it.0)).or_default().children.push(part);
        }
        Part::default()
    }

    /// Works out what the part needs, and puts its hardest children first.
    fn measure(&self, mut part: Part, is_bounded: bool) -> Part {
        let (mut size, mut shapes) = (Totals::default(), FxHashMap::default());
        for (position, pod) in part.all.iter().enumerate() {
            size.add(self.cluster.size_of(*pod));
            shapes.entry(self.cluster.shape_of(*pod)).or_insert((0, Reverse(position))).0 += 1;
        }
        if let Some((count, Reverse(position))) = shapes.into_values().max() {
            part.sample = part.all[position];
            if is_bounded {
                (part.need, part.size) = (count, size.to_size());
            }
        }
        let share = |(it, amount)| amount as f64 / self.cluster.capacity().get(it).max(1) as f64;
        part.children.sort_by_cached_key(|child| {
            let bulk = child.size.iter().map(share).fold(0.0, f64::max);
            (!child.is_required(), Reverse(bulk.to_bits()), child.scope)
        });
        part
    }

    /// Finds where the placed members of the gang bind these. A real member outweighs a stand-in.
    pub(super) fn anchors(&mut self, gang: GangId, members: &[PodId]) -> Anchors {
        let (workloads, mut anchors) = (self.workloads, Anchors::default());
        let Some(tree) = workloads.gang(gang).tree().filter(|tree| tree.has_level()) else {
            return anchors;
        };
        let mut open: FxHashMap<_, _> =
            members.iter().flat_map(|pod| self.levels_on(tree, *pod)).collect();
        for (id, pod) in workloads.members(gang).filter(|(_, pod)| pod.has_room()) {
            if open.is_empty() {
                break;
            }
            self.work += 1;
            let holder = if let PodState::Replacing(it) = pod.state { it } else { id };
            let Some(node) = self.cluster.node_of(holder) else { continue };
            for (scope, level) in self.levels_on(tree, id) {
                if !open.contains_key(&scope)
                    || !self.cluster.labelled(&level.key).contains(node.index())
                {
                    continue;
                }
                if pod.role == Role::Real {
                    open.remove(&scope);
                    anchors.remove(&scope);
                }
                anchors.entry(scope).or_insert(node);
            }
        }
        anchors
    }

    /// Whether these placements meet every required level, beside the members already placed.
    pub(in crate::plan) fn keeps_levels(&mut self, request: &Request, to: &Placements) -> bool {
        self.pod(request.lead).gang.is_none_or(|gang| self.strays(gang, to).is_empty())
    }

    /// Finds those of these members whose nodes are outside a domain that their gang requires.
    pub(crate) fn strays(&mut self, gang: GangId, placements: &Placements) -> Vec<PodId> {
        let Some(tree) = self.workloads.gang(gang).tree().filter(|it| it.has_required_level())
        else {
            return Vec::new();
        };
        let members: Vec<_> = placements.iter().map(|(pod, _)| *pod).collect();
        let mut anchors = self.anchors(gang, &members);
        let is_astray = |&&(pod, node): &&(PodId, NodeId)| {
            self.levels_on(tree, pod).filter(|(_, level)| !level.preferred).any(|(scope, level)| {
                let anchor = *anchors.entry(scope).or_insert(node);
                !self.cluster.share_domain(anchor, node, tree.path(&level.key))
            })
        };
        placements.iter().filter(is_astray).map(|(pod, _)| *pod).collect()
    }
}
