//! Room that is kept for a pod on no node, and whom that keeps out.

use std::borrow::Cow;

use super::{ClusterState, Shape, members};
use crate::cow_vec::unshare;
use crate::ids::{NodeId, PodId, QueueId, ResourceId, ShapeId};
use crate::resource::{Totals, saturate};

type Holders<'a> = Cow<'a, [PodId]>;

/// A place in the line for room. A greater rank is further ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    /// Keeps out pods of this priority or lower, as under kube-scheduler.
    Priority(i32),
    /// The reservation of this leaf. Only the queues know who passes it, and say so by `set_passed`.
    Reserved(QueueId),
}

impl Rank {
    /// A preemptor's. It keeps everyone off, since queue offsets can give its victims'
    /// replacements a higher priority than its own.
    pub(crate) const FIRST: Self = Self::Priority(i32::MAX);
    pub(crate) const LAST: Self = Self::Priority(i32::MIN);

    pub(crate) fn of_priority(priority: i32) -> Self {
        Self::Priority(priority)
    }
}

/// Room on one node for one pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Hold {
    owner: PodId,
    rank: Rank,
}

/// The holds on one node.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeHolds {
    /// Sorted.
    pub(super) owners: Vec<PodId>,
    /// One for each owner.
    ranks: Vec<Rank>,
    sum: Totals,
}

/// Who wants room that may be held.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Asker {
    /// `None` for a pod that does not exist yet.
    pub(crate) pod: Option<PodId>,
    pub(crate) rank: Rank,
}

impl Hold {
    /// Whether the asker must leave the room alone. Every use of a hold is decided here.
    fn keeps_out(&self, asker: Asker, passed: &[QueueId]) -> bool {
        asker.pod != Some(self.owner)
            && match self.rank {
                Rank::Priority(_) => self.rank >= asker.rank,
                Rank::Reserved(leaf) => !passed.contains(&leaf),
            }
    }
}

impl ClusterState {
    pub(crate) fn asker(&self, pod: PodId) -> Asker {
        Asker { pod: Some(pod), rank: Rank::of_priority(self.pod_shape(pod).priority) }
    }

    /// The pods whose holds on the node keep the asker out.
    pub(crate) fn holders_against(&self, node: NodeId, asker: Asker) -> Holders<'_> {
        let Some(NodeHolds { owners, ranks, .. }) = self.node_info(node).holds.as_deref() else {
            return Holders::default();
        };
        let holds = || owners.iter().zip(ranks).map(|(&owner, &rank)| Hold { owner, rank });
        let keeps_out = |hold: &Hold| hold.keeps_out(asker, &self.passed);
        match holds().all(|hold| keeps_out(&hold)) {
            true => Cow::Borrowed(owners),
            false => holds().filter(keeps_out).map(|hold| hold.owner).collect(),
        }
    }

    /// Takes off what is free the requests of `held`, which `holders_against` gave.
    pub(crate) fn free_beside(&self, node: NodeId, resource: ResourceId, held: &[PodId]) -> i64 {
        let free = self.free(node, resource);
        let Some(holds) = self.node_info(node).holds.as_ref().filter(|_| !held.is_empty()) else {
            return free;
        };
        // Most holds keep everyone out, so it is quicker to count those that do not.
        let owners = if held.len() < holds.owners.len() { &holds.owners[..] } else { &[] };
        let mut held = held.iter().peekable();
        let passed = owners.iter().filter(|owner| held.next_if_eq(owner).is_none());
        let passed: i128 = passed.map(|pod| i128::from(self.size_of(*pod).get(resource))).sum();
        saturate(i128::from(free) - holds.sum.get(resource) + passed)
    }

    /// Whether only preemptors hold room on the node, and together lack something that each asks for.
    pub(crate) fn has_room_for_no_holder(&self, node: NodeId) -> bool {
        let holds = self.node_info(node).holds.as_deref().filter(|_| self.is_present(node));
        let holds = holds.filter(|it| it.ranks.iter().all(|rank| *rank == Rank::FIRST));
        let Some(NodeHolds { owners, sum, .. }) = holds else { return false };
        self.size_of(owners[0]).iter().any(|(id, _)| {
            i128::from(self.free(node, id)) < sum.get(id)
                && owners.iter().all(|pod| self.size_of(*pod).get(id) > 0)
        })
    }

    pub(in crate::cluster) fn add_hold(&mut self, pod: PodId, node: NodeId, rank: Rank) {
        let size = self.size_of(pod).clone();
        let holds = unshare(&mut self.node_infos[node.index()]).holds.get_or_insert_default();
        let at = holds.owners.partition_point(|other| *other < pod);
        holds.owners.insert(at, pod);
        holds.ranks.insert(at, rank);
        holds.sum.add(&size);
        unshare(&mut self.held).grow_and_insert(node.index());
        self.hold_count += 1;
    }

    pub(in crate::cluster) fn remove_hold(&mut self, pod: PodId, node: NodeId) {
        let Ok(at) = self.holds_on(node).binary_search(&pod) else { return };
        let size = self.size_of(pod).clone();
        let all = &mut unshare(&mut self.node_infos[node.index()]).holds;
        if all.take_if(|holds| holds.owners.len() == 1).is_some() {
            unshare(&mut self.held).remove(node.index());
        }
        if let Some(holds) = all {
            holds.owners.remove(at);
            holds.ranks.remove(at);
            holds.sum.subtract(&size);
        }
        self.hold_count -= 1;
    }
}

/// Which holds a shape is checked against.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Holds {
    Ignored,
    Except(PodId),
    /// All but one of the shape's own, since some pod of the shape is the holder.
    ExceptOneOf(ShapeId),
}

impl Holds {
    /// Ignores holds where there are none, which spares each node a look.
    pub(crate) fn if_any(self, state: &ClusterState) -> Self {
        if state.hold_count == 0 { Self::Ignored } else { self }
    }

    /// Finds the pods whose holds on the node keep the shape out.
    #[inline]
    pub(crate) fn on<'a>(
        self,
        state: &'a ClusterState,
        shape: &Shape,
        node: NodeId,
    ) -> Holders<'a> {
        let pod = match self {
            Self::Ignored => return Holders::default(),
            _ if !state.held.contains(node.index()) => return Holders::default(),
            Self::Except(pod) => Some(pod),
            Self::ExceptOneOf(shape) => {
                state.holds_on(node).iter().copied().find(|pod| state.shape_of(*pod) == shape)
            }
        };
        state.holders_against(node, Asker { pod, rank: Rank::of_priority(shape.priority) })
    }

    /// Does the same for each node that has some.
    pub(crate) fn on_each<'a>(
        self,
        state: &'a ClusterState,
        shape: &Shape,
    ) -> impl Iterator<Item = (NodeId, Holders<'a>)> {
        let nodes = members(&state.held).take_while(move |_| !matches!(self, Self::Ignored));
        let nodes = nodes.filter(|node| state.is_present(*node));
        nodes.map(move |node| (node, self.on(state, shape, node))).filter(|it| !it.1.is_empty())
    }
}
