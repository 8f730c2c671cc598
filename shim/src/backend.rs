//! What the shim needs of a cluster, be it a live API server or a set of manifests.

use std::collections::BTreeMap;
use std::task::{Context, Poll};

use smol_str::SmolStr;

use crate::objects::{
    Condition, Consumer, ExtendedClaim, Kind, Object, ObjectMeta, Pod, unix_nanos,
};
pub use crate::rate::Time;

/// A cluster: writes go in, and one ordered stream of reports comes out.
pub trait Backend: Send {
    /// Starts a write. Exactly one [`Report::Written`] with this id must follow. What the write
    /// changed is reported apart, as by a watch, before or after that.
    fn submit(&mut self, id: WriteId, write: Write, now: Time);

    /// The next report. On a virtual clock, `Pending` means that nothing more will happen unasked.
    fn poll_report(&mut self, context: &mut Context<'_>) -> Poll<Report>;

    /// How many pods it is about to report, if it knows.
    fn expected_pods(&self) -> usize {
        0
    }

    /// On a virtual clock: when the cluster will next change of its own accord.
    fn next_change(&self) -> Option<Time> {
        None
    }

    /// On a virtual clock: makes the changes that have come due.
    fn advance_to(&mut self, _now: Time) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WriteId(pub u64);

/// A backend begins with `Listing` for every kind that it has, then their objects, then `Listed`
/// for each. The state is complete when no kind is being listed.
#[derive(Clone, Debug)]
pub enum Report {
    /// A list of the whole kind begins. Objects that are not applied again before `Listed` are gone.
    Listing(Kind),
    Listed(Kind),
    /// While the kind is being listed: all that could make a bind wrong has been reported, and
    /// changes are being watched.
    CaughtUp(Kind),
    /// In place of a list's objects: an optional kind is served, and this says why it cannot be read.
    Forbidden(Kind, String),
    /// In place of a list's objects: the cluster does not have an optional kind.
    Unserved(Kind),
    Applied(Object),
    Deleted(Object),
    /// What the API server's clock says now.
    ServerTime(Time),
    /// A bind has had no answer for a while.
    Slow(WriteId),
    Written(WriteId, Outcome),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// `version` is the object's new resourceVersion, or empty where the reply has none.
    Done { version: SmolStr },
    /// Certainly not applied. `code` is the HTTP status, or 0 if the request was never sent.
    Refused { code: u16, message: String },
    /// It may have been applied, or may yet be.
    Unknown { message: String },
}

impl Outcome {
    pub(crate) fn is_done(&self) -> bool {
        matches!(self, Self::Done { .. })
    }

    /// Whether the write may well succeed a little later, as it may after any of these `codes`.
    pub(crate) fn may_pass(&self, codes: &[u16]) -> bool {
        matches!(self, Self::Unknown { .. } | Self::Refused { code: 0 | 401 | 429, .. })
            || matches!(self, Self::Refused { code, .. } if codes.contains(code))
    }

    /// Why the write failed. Empty if it did not.
    pub(crate) fn into_message(self) -> String {
        match self {
            Self::Done { .. } => String::new(),
            Self::Refused { message, .. } | Self::Unknown { message } => message,
        }
    }
}

/// Names one incarnation of an object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Target {
    pub namespace: SmolStr,
    pub name: SmolStr,
    pub uid: SmolStr,
    /// The resourceVersion, as last seen. Only the writes that say so require it to be current.
    pub version: SmolStr,
}

impl Target {
    pub(crate) fn of(object: &ObjectMeta) -> Self {
        let (namespace, name) = (object.namespace.clone(), object.name.clone());
        Self { namespace, name, uid: object.uid.clone(), version: object.resource_version.clone() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// Also records the `charge` on the pod. Requires the pod's version. `trace` is the W3C context
    /// of the decision.
    Bind { pod: Target, node: SmolStr, charge: SmolStr, trace: BTreeMap<String, String> },
    /// Through the Eviction API, so a disruption budget may refuse it, with 429. `grace_seconds`
    /// replaces the pod's own grace period.
    Evict { pod: Target, grace_seconds: Option<i64> },
    /// Gives a pod that is about to be preempted the condition `DisruptionTarget`.
    MarkVictim { pod: Target, mark: VictimMark },
    /// Deletes a placeholder, a member of a failed gang, or a victim past its disruption budget.
    Delete { pod: Target, grace_seconds: Option<i64> },
    /// Patches the status of a pending pod. Requires the pod's version.
    Status { pod: Target, patch: StatusPatch },
    /// Sets the claim's selected-node annotation, which asks for a volume. Requires the claim's version.
    SelectNode { claim: Target, node: SmolStr },
    /// Points the volume's `claimRef` at the claim. Requires the volume's version.
    ReserveVolume { volume: Target, claim: Target },
    /// A whole ResourceClaim, for a pod's extended resources.
    CreateClaim { namespace: SmolStr, claim: serde_json::Value },
    /// Changes a ResourceClaim. Requires its version.
    Claim { claim: Target, edit: ClaimEdit },
    /// Sets or clears the pod's `extendedResourceClaimStatus`. Requires the pod's version.
    NameClaim { pod: Target, claim: Option<Box<ExtendedClaim>> },
    /// A whole placeholder Pod.
    CreatePod { namespace: SmolStr, pod: serde_json::Value },
    /// Merges this into the status of a PodGroup.
    GroupStatus { kind: Kind, group: Target, status: serde_json::Value },
    /// An `events.k8s.io/v1` Event. With `series` set, it repeats an earlier event of the same name.
    Event(Box<crate::events::KubeEvent>),
    /// Creates or replaces a ConfigMap of Berth's own. Requires its version, if `map` has one.
    ApplyConfigMap { target: Target, map: serde_json::Value },
    /// Changes nothing. Done once the cluster has been reported as it stands now, or later.
    Refresh,
}

impl Write {
    /// Whether a new leader could give the same room or device twice, if it missed this write.
    pub(crate) fn commits(&self) -> bool {
        matches!(self, Self::Bind { .. } | Self::Claim { .. })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum ClaimEdit {
    SetFinalizers(Vec<SmolStr>),
    /// Sets `status.allocation`, and reserves the claim for its first consumer.
    Allocate(serde_json::Value, Consumer),
    /// Replaces `status.reservedFor`.
    Reserve(Vec<Consumer>),
    /// Empties the status.
    Deallocate,
    Delete,
}

/// The parts of a pod's status that Berth writes. `None` leaves a part alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StatusPatch {
    /// The `PodScheduled=False` condition.
    pub waiting: Option<Why>,
    /// The condition's `lastTransitionTime`, if it was not false already.
    pub waiting_since: Option<Time>,
    /// The condition's `observedGeneration`.
    pub generation: i64,
    /// `nominatedNodeName`; empty clears it.
    pub nominated_node: Option<SmolStr>,
    /// Moves the pod to phase `Failed`.
    pub failed: Option<Why>,
    pub estimate: Option<EstimateCondition>,
}

/// The condition that says when a pod is expected to start.
#[derive(Clone, Debug, PartialEq)]
pub struct EstimateCondition {
    pub is_known: bool,
    /// What the estimate rests on.
    pub reason: SmolStr,
    pub message: SmolStr,
}

impl EstimateCondition {
    pub const TYPE: &str = "berth.dev/StartEstimate";

    pub fn status(&self) -> &'static str {
        if self.is_known { "True" } else { "Unknown" }
    }

    /// Puts it on a pod, in place of the last.
    pub fn set_on(&self, pod: &mut Pod) {
        pod.status.conditions.retain(|condition| condition.kind != Self::TYPE);
        pod.status.conditions.push(Condition {
            kind: Self::TYPE.into(),
            status: self.status().into(),
            reason: self.reason.clone(),
            message: self.message.clone(),
            ..Condition::default()
        });
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Why {
    pub reason: &'static str,
    pub message: String,
}

/// A pod's `DisruptionTarget` condition. The Eviction API sets one itself, so this is for a pod that
/// is to be deleted, and for a gang, whose eviction a later shim may have to finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VictimMark {
    /// The members that ran or had finished. 0 if the pod goes alone.
    pub(crate) gang_size: u32,
    pub(crate) is_past_budget: bool,
    pub(crate) time: Time,
}

impl VictimMark {
    pub(crate) const CONDITION: &str = "DisruptionTarget";
    const OPENING: &str = "berth: preempting the whole gang of ";
    const PAST_BUDGET: &str = ", past its disruption budget";

    pub(crate) fn message(self) -> String {
        let ending = if self.is_past_budget { Self::PAST_BUDGET } else { "" };
        match self.gang_size {
            0 => format!("berth: preempting the pod{ending}"),
            size => format!("{}{size}{ending}", Self::OPENING),
        }
    }

    pub(crate) fn on(pod: &Pod) -> Option<Self> {
        let condition = pod.condition(Self::CONDITION).filter(|it| it.status == "True")?;
        let rest = condition.message.strip_prefix(Self::OPENING)?;
        Some(Self {
            gang_size: rest.trim_end_matches(Self::PAST_BUDGET).parse().ok()?,
            is_past_budget: rest.ends_with(Self::PAST_BUDGET),
            time: unix_nanos(condition.last_transition_time?),
        })
    }
}
