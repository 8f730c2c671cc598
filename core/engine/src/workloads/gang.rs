//! One gang: its declaration, its members and its phase.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{GroupTree, PodRecord, Request};
use crate::ids::{AppId, PodId, QueueId};
use crate::model::{Name, Resources, TaskGroup, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct GangId(pub(crate) u32);

impl GangId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct GangRecord {
    pub(crate) name: Name,
    pub(crate) declaration: Declaration,
    pub(crate) hard: bool,
    pub(crate) retry: bool,
    /// As declared.
    pub(crate) timeout: Option<Duration>,
    pub(crate) phase: Phase,
    /// Some pod of it had a node at the last review.
    pub(crate) has_run: bool,
    pub(crate) members: imbl::OrdSet<PodId>,
    /// What is in line for it: its minimum, its replacements or an optional group.
    pub(crate) request: Option<Arc<Request>>,
    /// Its minimum's binds were all refused, and it stays out of line until then.
    pub(crate) resting_until: Option<Time>,
    pub(crate) deadline: Option<Time>,
    /// By group, the counts of absent members last reported, other than 0.
    pub(crate) absent: BTreeMap<Name, u32>,
    pub(crate) oversize: Option<Oversize>,
    /// How much of today's minimum it has once had on nodes. Having less is a loss; a minimum that
    /// was raised since is not. `None` means all but `raised_by`.
    pub(crate) had: Option<usize>,
    pub(crate) raised_by: usize,
    pub(crate) mending: Option<Mending>,
}

/// A placed gang has members that its minimum needs, and that are not bound yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mending {
    pub(crate) since: Time,
    /// When it gives back its room, if it has lost members and may be evicted.
    pub(crate) until: Option<Time>,
}

/// What a gang's absent members would need, before any is made.
#[derive(Debug, Default)]
pub(crate) struct Demand {
    pub(crate) app: AppId,
    pub(crate) namespace: Name,
    /// How many there would be, and how many of those are yet to be made.
    pub(crate) members: usize,
    pub(crate) new_members: usize,
    pub(crate) resources: BTreeMap<Name, i128>,
}

/// Why no room is held for a gang's absent members.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Oversize {
    /// They need more of this resource than all nodes have.
    Cluster(Name),
    QueueMax(QueueId, Name),
    /// Their namespace may have no more than this many.
    Namespace(usize),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Declaration {
    #[default]
    Undeclared,
    Groups(Arc<GroupTree>),
    /// si.v1: whole once its placeholders add up to this.
    Placeholders(Resources),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Part of the minimum still needs a node.
    #[default]
    Gathering,
    Placed,
    /// Timed out as Soft: its members are ordinary pods.
    Dissolved,
    /// Timed out as Hard, and its members are on their way out.
    Failed,
    /// Gives back its room, and gathers again once no bind is under way.
    Restarting,
}

impl GangRecord {
    const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15 * 60);
    pub(crate) const SHORTEST_TIMEOUT: Duration = Duration::from_millis(1);

    /// How long it has, from its first allocation, to be whole.
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(Self::DEFAULT_TIMEOUT).max(Self::SHORTEST_TIMEOUT)
    }

    /// How long it may go on without members that it has lost.
    pub(crate) fn time_to_mend(&self) -> Duration {
        self.timeout().max(Self::DEFAULT_TIMEOUT)
    }

    /// Has it gather again, if it is still starting.
    pub(crate) fn reopen(&mut self) {
        if self.phase == Phase::Placed && self.deadline.is_some() {
            self.phase = Phase::Gathering;
        }
    }

    pub(crate) fn tree(&self) -> Option<&Arc<GroupTree>> {
        match &self.declaration {
            Declaration::Groups(tree) => Some(tree),
            _ => None,
        }
    }

    pub(crate) fn groups(&self) -> &[TaskGroup] {
        self.tree().map_or(&[], |tree| tree.groups())
    }

    pub(crate) fn has_level(&self) -> bool {
        self.tree().is_some_and(|tree| tree.has_level())
    }

    pub(crate) fn is_by_count(&self) -> bool {
        self.groups().iter().any(|group| group.name.is_empty())
    }

    /// The position of the pod's group, if it has one.
    pub(crate) fn group_of(&self, pod: &PodRecord) -> Option<usize> {
        self.tree()?.leaf(pod.task_group())
    }

    /// How many members of the group the gang cannot run without.
    pub(crate) fn minimum(&self, group: usize) -> usize {
        let tree = self.tree().filter(|tree| tree.optional_group(group).is_none());
        tree.map_or(0, |tree| tree.size(group))
    }

    pub(crate) fn total_minimum(&self) -> usize {
        (0..self.groups().len()).map(|group| self.minimum(group)).sum()
    }
}
