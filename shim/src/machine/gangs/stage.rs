//! How far a member of a gang has come.

use crate::backend::VictimMark;
use crate::gangs::is_placeholder;
use crate::machine::cache::Record;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Waiting,
    Bound,
    Running,
    /// Being deleted, and still on its node.
    Leaving,
    Succeeded,
    Failed,
    Placeholder,
}

impl Stage {
    /// `None` for a pod that was stopped before it had run its course. A final phase does not show
    /// that: a kubelet also gives one to a pod that is deleted, or that it evicts itself.
    pub fn of(record @ Record { pod, node, .. }: &Record) -> Option<Self> {
        let is_disrupted =
            pod.condition(VictimMark::CONDITION).is_some_and(|it| it.status == "True");
        let has_run = !node.is_empty() && !pod.metadata.is_deleting() && !is_placeholder(pod);
        match pod.status.phase.as_str() {
            "Succeeded" => has_run.then_some(Self::Succeeded),
            "Failed" => (has_run && !is_disrupted).then_some(Self::Failed),
            _ if node.is_empty() && !record.is_pending() => None,
            _ if is_placeholder(pod) => Some(Self::Placeholder),
            _ if node.is_empty() => Some(Self::Waiting),
            _ if pod.metadata.is_deleting() => Some(Self::Leaving),
            "Running" => Some(Self::Running),
            _ => Some(Self::Bound),
        }
    }

    /// Whether the core has it as a real member.
    pub fn is_active(self) -> bool {
        self <= Self::Leaving
    }

    /// For a member that can make up its gang's minimum: whether it has a node.
    pub fn is_bound(self) -> Option<bool> {
        (self < Self::Leaving).then_some(self != Self::Waiting)
    }
}
