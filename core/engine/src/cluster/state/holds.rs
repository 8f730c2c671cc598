//! Room that is kept for a pod on no node, and whom that keeps out.

use smallvec::SmallVec;

use super::{ClusterState, Placement, Shape};
use crate::ids::{NodeId, PodId, QueueId, ShapeId};

type Holders = SmallVec<[PodId; 4]>;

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
    pub(crate) fn holders_against(&self, node: NodeId, asker: Asker) -> Holders {
        let holds = self.holds_on(node).iter().filter_map(|pod| self.hold_by(*pod));
        holds.filter(|hold| hold.keeps_out(asker, &self.passed)).map(|hold| hold.owner).collect()
    }

    fn hold_by(&self, owner: PodId) -> Option<Hold> {
        match self.pods[owner.index()].placement {
            Placement::Held(_, rank) => Some(Hold { owner, rank }),
            _ => None,
        }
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
    pub(crate) fn on(self, state: &ClusterState, shape: &Shape, node: NodeId) -> Holders {
        let pod = match self {
            Self::Ignored => return Holders::new(),
            Self::Except(pod) => Some(pod),
            Self::ExceptOneOf(shape) => {
                state.holds_on(node).iter().copied().find(|pod| state.shape_of(*pod) == shape)
            }
        };
        state.holders_against(node, Asker { pod, rank: Rank::of_priority(shape.priority) })
    }

    /// Does the same for each node that has some.
    pub(crate) fn on_each(
        self,
        state: &ClusterState,
        shape: &Shape,
    ) -> impl Iterator<Item = (NodeId, Holders)> {
        let nodes = state.nodes().take_while(move |_| !matches!(self, Self::Ignored));
        nodes.map(move |node| (node, self.on(state, shape, node))).filter(|it| !it.1.is_empty())
    }
}
