//! What the engine answers, in the order in which it must be acted on.

use std::sync::Arc;

use super::Uid;
use super::{Assignment, Name, Profile, ReleaseKind, Resources, Time};
use crate::event::Event;

#[derive(Clone, Debug)]
pub enum Output {
    /// In si.v1, also the echo of an allocation that already ran.
    Decision(Decision),
    Withdrawal {
        decision: u64,
        key: Uid,
    },
    Waiting {
        key: Uid,
        reason: WaitReason,
        message: Arc<str>,
        /// The pod's ResourceClaims that are to be deallocated, since they keep it off other nodes.
        pinning_claims: Vec<Name>,
    },
    /// `None` clears it.
    Nomination {
        key: Uid,
        node: Option<Name>,
    },
    /// `Stopped` (si.v1 only) is already freed. Any other kind stays charged until it is confirmed.
    Release {
        application: Name,
        key: Uid,
        kind: ReleaseKind,
        message: String,
    },
    AskRejected {
        application: Name,
        key: Uid,
        reason: String,
    },
    NodeAccepted(Name),
    NodeRejected {
        name: Name,
        reason: String,
    },
    GangRejected {
        id: Name,
        reason: String,
    },
    ApplicationAccepted {
        id: Name,
        queue: Name,
    },
    ApplicationRejected {
        id: Name,
        reason: String,
    },
    /// The application is not where it might be expected.
    PlacementNote {
        id: Name,
        /// The rules would now put it in another queue, or in none.
        outdated: bool,
        /// Why it is not in the queue that it asked for.
        queue_ignored: Option<String>,
    },
    ApplicationUpdated {
        id: Name,
        queue: Name,
        state: AppState,
        time: Time,
    },
    AbsentMembers {
        gang: Name,
        group: Name,
        count: u32,
    },
    Verdict {
        key: Uid,
        node: Option<Name>,
        fits: bool,
        reasons: Vec<String>,
        /// Every reason could be down to the order in which the pods were placed.
        depends_on_order: bool,
    },
    /// A placed pod is charged more than it asks for, or no longer is.
    Charged {
        key: Uid,
        charge: Arc<Charge>,
    },
    Event(Event),
}

#[derive(Debug)]
pub struct Charge {
    pub resources: Resources,
    /// The queue file's flavors among them.
    pub flavors: Vec<Name>,
}

#[derive(Clone, Debug)]
pub struct Decision {
    pub id: u64,
    pub key: Uid,
    pub application: Name,
    pub node: Name,
    pub node_uid: Uid,
    /// Only for a caller that owns its allocations, and so is told their sizes.
    pub profile: Option<Arc<Profile>>,
    pub preemptible: bool,
    pub may_preempt: bool,
    pub originator: bool,
    /// When the ask was created.
    pub asked: Time,
    /// `None` if it is empty.
    pub assignment: Option<Arc<Assignment>>,
    pub extras: Option<Box<DecisionExtras>>,
}

#[derive(Clone, Debug, Default)]
pub struct DecisionExtras {
    pub gang: Name,
    /// How many consecutive decisions were committed together.
    pub gang_decisions: u32,
    pub task_group: Name,
    pub placeholder: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WaitReason {
    Unschedulable,
    QuotaExceeded,
    WaitingForGang,
    /// Some node has room, which is held or due to work that is ahead of it.
    WaitingInLine,
    Rejected,
    Unsupported,
}

impl WaitReason {
    /// The reason of the `PodScheduled=False` condition.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unschedulable => "Unschedulable",
            Self::QuotaExceeded => "QuotaExceeded",
            Self::WaitingForGang => "WaitingForGang",
            Self::WaitingInLine => "WaitingInLine",
            Self::Rejected => "Rejected",
            Self::Unsupported => "Unsupported",
        }
    }
}

/// `Debug` gives si.v1's spelling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AppState {
    #[default]
    New,
    Accepted,
    Running,
    Completing,
    Completed,
    Resuming,
    Failing,
    Failed,
    Rejected,
}
