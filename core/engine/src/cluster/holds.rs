//! Room that is kept for a pod on no node, and whom that keeps out.

use smallvec::SmallVec;

use super::ClusterState;
use crate::ids::{NodeId, PodId};

/// A place in the line for room. A greater rank is further ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank(i32);

impl Rank {
    /// A preemptor's. It keeps everyone off, since queue offsets can give its victims'
    /// replacements a higher priority than its own.
    pub(crate) const FIRST: Self = Self(i32::MAX);
    pub(crate) const LAST: Self = Self(i32::MIN);

    pub(crate) fn of_priority(priority: i32) -> Self {
        Self(priority)
    }
}

/// Room on one node for one pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Hold {
    pub(super) owner: PodId,
    pub(super) rank: Rank,
}

/// Who wants room that may be held.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Asker {
    /// `None` for a pod that does not exist yet.
    pub(super) pod: Option<PodId>,
    pub(super) rank: Rank,
}

impl Hold {
    /// Whether the asker must leave the room alone. Every use of a hold is decided here.
    fn keeps_out(&self, asker: Asker) -> bool {
        asker.pod != Some(self.owner) && self.rank >= asker.rank
    }
}

impl ClusterState {
    pub(crate) fn asker(&self, pod: PodId) -> Asker {
        Asker { pod: Some(pod), rank: Rank::of_priority(self.pod_shape(pod).priority) }
    }

    /// The pods whose holds on the node keep the asker out.
    pub(crate) fn holders_against(&self, node: NodeId, asker: Asker) -> SmallVec<[PodId; 4]> {
        let holds = self.holds_on(node).iter().filter_map(|pod| self.hold_by(*pod));
        holds.filter(|hold| hold.keeps_out(asker)).map(|hold| hold.owner).collect()
    }

    fn hold_by(&self, owner: PodId) -> Option<Hold> {
        match self.pods[owner.index()].spot {
            super::state::Spot::Held(_, rank) => Some(Hold { owner, rank }),
            _ => None,
        }
    }
}
