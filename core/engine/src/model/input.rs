//! What the engine is told. The caller has already refused negative amounts and empty ids.

use std::sync::Arc;
use std::time::Duration;

use super::Uid;
use super::{Assignment, ImageId, Labels, Name, Profile, Resources, SharedObject, Taint, Time};
use super::{History, RunLimit};
use crate::config::PartitionConfig;

// Asks are the common case, and boxing each would cost an allocation.
#[allow(clippy::large_enum_variant)]
#[derive(Clone, Debug)]
pub enum Input {
    /// Creates a pod, or replaces what is known of it.
    Ask(Ask),
    /// An empty key releases everything that the application has.
    Release {
        application: Name,
        key: Uid,
        kind: ReleaseKind,
    },
    BindResult {
        decision: u64,
        key: Uid,
        outcome: BindOutcome,
    },
    AddApplication(Box<Application>),
    RemoveApplication(Name),
    Node(Box<NodeUpdate>),
    RemoveNode(Name),
    Object(Box<SharedObject>),
    Gang(Box<Gang>),
    RemoveGang(Name),
    EvictionRefused {
        key: Uid,
        message: String,
    },
    /// Puts the pods with these keys first in line, in place of any that were. They gain no right to preempt.
    MoveToFront(Vec<Uid>),
    /// Follows the nodes, since usage of a resource that nothing names is dropped.
    History(Box<History>),
    StateComplete,
    Configure(Arc<PartitionConfig>),
    /// Answered by [`Output::Verdict`](super::Output::Verdict).
    Check {
        key: Uid,
        node: Option<Name>,
    },
    /// Reports every waiting pod again, with current counts.
    ReportWaiting,
}

#[derive(Clone, Debug, Default)]
pub struct Ask {
    pub key: Uid,
    pub name: Name,
    /// Empty for another scheduler's pod.
    pub application: Name,
    pub profile: Arc<Profile>,
    pub priority: i32,
    /// `None` means now.
    pub created: Option<Time>,
    /// Where the pod runs already, or is being bound.
    pub node: Option<Name>,
    /// The pod has not opted out of preemption.
    pub preemptible: bool,
    pub may_preempt: bool,
    pub originator: bool,
    pub terminating: bool,
    pub gated: bool,
    /// System-critical, and in a trusted namespace.
    pub critical: bool,
    /// Of a priority so low that autoscalers expect it to give way.
    pub expendable: bool,
    /// Not expected to end, as a Deployment's pod is not.
    pub endless: bool,
    /// May be evicted to undo fragmentation, if its replacement has room.
    pub movable: bool,
    pub health: Health,
    pub extras: Option<Box<AskExtras>>,
}

/// How the Eviction API sees a pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Ready,
    Unready,
    /// Not started, so that no budget protects it.
    Pending,
}

/// The parts of an ask that most lack.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AskExtras {
    pub started: Option<Time>,
    pub nominated_node: Option<Name>,
    pub required_node: Option<Name>,
    /// Unused in si.v1, where an application's placeholders are its gang.
    pub gang: Option<Name>,
    pub task_group: Name,
    /// Its place among the members of its task group.
    pub rank: Option<u32>,
    pub placeholder: bool,
    /// A decision from an earlier session, and its assignment, whose outcome is still to come.
    pub in_flight: Option<(u64, Assignment)>,
    pub warnings: Vec<String>,
    /// What cannot be read on the pod, which keeps it from being placed.
    pub fault: Option<Name>,
    /// The same for its namespace's quota, in a queue that takes that quota.
    pub quota_fault: Option<Name>,
    /// When a terminating pod should be gone.
    pub deletion_due: Option<Time>,
    pub limit: Option<RunLimit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReleaseKind {
    Stopped,
    Timeout,
    Preempted,
    /// Preempted although its disruption budget forbids it, and so to be deleted.
    PastBudget,
    PlaceholderReplaced,
    /// Turns an si.v1 allocation back into an ask.
    BindFailed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BindOutcome {
    Bound,
    Refused(String),
    Unknown,
    BoundElsewhere(Name),
    Withdrawn,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Application {
    pub id: Name,
    /// The queue asked for, which only a `provided` rule reads.
    pub queue: Name,
    pub user: Name,
    pub groups: Vec<Name>,
    pub tags: Labels,
    /// The tags that hold JSON or numbers, already parsed.
    pub namespace_max: Option<Resources>,
    pub namespace_guaranteed: Option<Resources>,
    pub namespace_max_applications: Option<u64>,
    pub created: Option<Time>,
    /// Already runs, so it must be admitted somewhere.
    pub forced: bool,
    /// The queue in which its running pods were charged, which outranks the placement rules.
    pub charged_queue: Option<Name>,
    /// The sum of an si.v1 gang's placeholders. Empty for any other application.
    pub placeholder_ask: Resources,
    pub placeholder_timeout: Option<Duration>,
    pub hard_gang: bool,
}

/// Changes only the parts that it carries.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeUpdate {
    pub name: Name,
    pub mode: NodeMode,
    /// Empty leaves it as it is.
    pub uid: Uid,
    pub allocatable: Option<Resources>,
    pub labels: Option<Labels>,
    pub taints: Option<TaintUpdate>,
    pub cordoned: Option<bool>,
    pub features: Option<Vec<Name>>,
    /// With their sizes in bytes.
    pub images: Option<Vec<(ImageId, i64)>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeMode {
    #[default]
    CreateOrUpdate,
    /// Answered by an acceptance, or a rejection if the node exists.
    Create,
    /// Ignored if the node is unknown.
    Update,
}

/// Replaces the taints of one source.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaintUpdate {
    /// Empty for the cluster itself.
    pub source: Name,
    /// The field manager that wrote them. Empty if unknown.
    pub manager: Name,
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gang {
    pub id: Name,
    /// A tree: parents first, and siblings in order of rank.
    pub groups: Vec<TaskGroup>,
    pub hard: bool,
    /// At a timeout it goes back into line, and is never dissolved or failed.
    pub retry: bool,
    pub timeout: Option<Duration>,
    pub topology: Option<GangTopology>,
    /// Node labels, widest first.
    pub levels: Vec<Name>,
    /// A level's domain is named by the values of every level down to it.
    pub levels_scoped: bool,
    /// By how much the minimum has been raised since a member was last bound.
    pub raised_by: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskGroup {
    pub name: Name,
    /// Empty for the gang itself.
    pub parent: Name,
    /// Only a leaf has a minimum.
    pub min_members: u32,
    pub template: Option<Arc<Profile>>,
    pub finished: u32,
    pub topology: Option<GangTopology>,
    /// Outside the gang's minimum, and placed whole once the gang runs.
    pub optional: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GangTopology {
    pub key: Name,
    pub preferred: bool,
}
