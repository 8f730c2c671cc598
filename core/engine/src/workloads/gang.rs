//! One gang: its declaration, its members and its phase.

use std::sync::Arc;
use std::time::Duration;

use super::{PodRecord, Request};
use crate::ids::PodId;
use crate::model::{GangTopology, Name, Resources, TaskGroup, Time};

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
    /// As declared.
    pub(crate) timeout: Option<Duration>,
    pub(crate) topology: Option<GangTopology>,
    pub(crate) phase: Phase,
    /// Some pod of it had a node at the last review.
    pub(crate) has_run: bool,
    pub(crate) members: imbl::OrdSet<PodId>,
    /// What is in line for it, while it is gathering and has enough members.
    pub(crate) request: Option<Arc<Request>>,
    /// Its minimum's binds were all refused, and it stays out of line until then.
    pub(crate) resting_until: Option<Time>,
    pub(crate) deadline: Option<Time>,
    /// Per group, the count of absent members last reported.
    pub(crate) absent: Vec<u32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Declaration {
    #[default]
    Undeclared,
    Groups(Vec<TaskGroup>),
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
}

impl GangRecord {
    const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15 * 60);
    pub(crate) const SHORTEST_TIMEOUT: Duration = Duration::from_millis(1);

    /// How long it has, from its first allocation, to be whole.
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(Self::DEFAULT_TIMEOUT).max(Self::SHORTEST_TIMEOUT)
    }

    /// Has it gather again, if it is still starting.
    pub(crate) fn reopen(&mut self) {
        if self.phase == Phase::Placed && self.deadline.is_some() {
            self.phase = Phase::Gathering;
        }
    }

    pub(crate) fn groups(&self) -> &[TaskGroup] {
        match &self.declaration {
            Declaration::Groups(groups) => groups,
            _ => &[],
        }
    }

    pub(crate) fn is_by_count(&self) -> bool {
        self.groups().iter().any(|group| group.name.is_empty())
    }

    /// The position of the pod's group. A gang declared by count has one nameless group, for all.
    pub(crate) fn group_of(&self, pod: &PodRecord) -> Option<usize> {
        self.groups()
            .iter()
            .position(|group| group.name.is_empty() || group.name == pod.task_group())
    }

    /// How many members of the group must run together, now that some have finished.
    pub(crate) fn minimum(&self, group: usize) -> usize {
        let group = &self.groups()[group];
        group.min_members.saturating_sub(group.finished) as usize
    }
}
