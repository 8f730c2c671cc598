//! One pod: whose it is, and how far it has come.

use std::sync::Arc;

use super::GangId;
use crate::ids::{AppId, PodId};
use crate::model::Uid;
use crate::model::{Application, AskExtras, Health, Name, Time};
use crate::queue::{Entry, QueueState, SchedulingKey};
use crate::resource::Size;

#[derive(Clone, Debug, Default)]
pub(crate) struct PodRecord {
    pub(crate) key: Uid,
    pub(crate) name: Name,
    pub(crate) owner: Owner,
    pub(crate) state: PodState,
    pub(crate) role: Role,
    pub(crate) priority: i32,
    pub(crate) created: Time,
    /// When it was placed.
    pub(crate) started: Time,
    /// Arrival order. Unlike the id, it is never reused.
    pub(crate) sequence: u64,
    pub(crate) preemptible: bool,
    pub(crate) may_preempt: bool,
    pub(crate) originator: bool,
    pub(crate) gated: bool,
    /// These five are as on its ask.
    pub(crate) critical: bool,
    pub(crate) expendable: bool,
    pub(crate) endless: bool,
    pub(crate) movable: bool,
    pub(crate) health: Health,
    /// It replaces a pod that was moved, and so is not moved again.
    pub(crate) was_moved: bool,
    /// It is past its soft limit or its loan.
    pub(crate) overrun: bool,
    /// It has a limit, and came just after a pod of its owner's was evicted for running too long.
    pub(crate) follows_overrun: bool,
    /// It was last told that only a reservation keeps it out.
    pub(crate) behind_reservation: bool,
    pub(crate) departure: Departure,
    /// Its departure, if any, began as `Asked`.
    pub(crate) was_asked_to_go: bool,
    /// It was last asked to go although its disruption budget allowed nothing.
    pub(crate) past_budget: bool,
    /// It was last asked to go together with stand-ins of its gang.
    pub(crate) goes_with_stand_ins: bool,
    pub(crate) gang: Option<GangId>,
    /// Was planned as part of its gang's minimum.
    pub(crate) in_minimum: bool,
    /// Binds or evictions refused in a row.
    pub(crate) refusals: u8,
    /// An administrator has put it first in line.
    pub(crate) is_front: bool,
    /// What its queue is charged, or keeps for it, if flavors make that more than its size.
    pub(crate) charge: Option<Arc<Size>>,
    pub(crate) extras: Option<Arc<AskExtras>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Owner {
    /// Another scheduler's.
    #[default]
    Foreign,
    App(AppId),
    /// No queue admits its application, so it is charged to none.
    Unadmitted(Arc<Refusal>),
}

#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) application: Name,
    pub(crate) reason: String,
    /// As it was when it was refused.
    pub(crate) submitted: Application,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum PodState {
    /// The id is not in use.
    #[default]
    Vacant,
    /// On no node and not asking for one: gated, terminating, or another scheduler's.
    Idle,
    Rejected,
    Unsupported,
    Queued(SchedulingKey),
    /// Waits with its gang.
    InGang,
    BackingOff,
    /// Holds room that its victims are leaving.
    Nominated,
    /// Waits for this placeholder to go.
    Replacing(PodId),
    /// On a node with no bind under way: an absent member, or one whose bind was refused.
    Assumed,
    Decided {
        decision: u64,
        withdrawn: bool,
    },
    Bound,
}

impl PodState {
    pub(crate) fn is_placed(self) -> bool {
        matches!(self, Self::Assumed | Self::Decided { .. } | Self::Bound)
    }

    /// Whether the pod is owed a reason for waiting.
    pub(crate) fn is_waiting(self) -> bool {
        matches!(
            self,
            Self::Rejected | Self::Unsupported | Self::Queued(_) | Self::InGang | Self::Nominated
        )
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    #[default]
    Real,
    Placeholder,
    /// A task-group member that has no pod yet, built from the group's template.
    Absent,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Departure {
    #[default]
    Staying,
    /// We asked for it to go.
    Asked,
    Terminating,
    /// Terminating, with its deletion time far off.
    Lingering,
    /// Terminating, and long past its deletion time.
    Stuck,
}

impl Departure {
    pub(crate) fn is_terminating(self) -> bool {
        matches!(self, Self::Terminating | Self::Lingering | Self::Stuck)
    }
}

impl PodRecord {
    pub(crate) fn app(&self) -> Option<AppId> {
        match self.owner {
            Owner::App(app) => Some(app),
            _ => None,
        }
    }

    /// The id of its application. `None` for another scheduler's pod.
    pub(crate) fn application<'a>(&'a self, queues: &'a QueueState) -> Option<&'a Name> {
        match &self.owner {
            Owner::Foreign => None,
            Owner::App(app) => Some(queues.application_id(*app)),
            Owner::Unadmitted(refusal) => Some(&refusal.application),
        }
    }

    /// Gives what it is charged, given its size.
    pub(crate) fn charged<'a>(&'a self, size: &'a Size) -> &'a Size {
        self.charge.as_deref().unwrap_or(size)
    }

    /// Gives the key of a unit that it leads and that is like no other.
    pub(crate) fn own_key(&self) -> SchedulingKey {
        if self.is_front {
            SchedulingKey::Front(self.sequence)
        } else {
            SchedulingKey::Ungrouped(self.sequence)
        }
    }

    /// The place in line of a unit that it leads. `None` if no queue has admitted it.
    pub(crate) fn entry<'a>(
        &self,
        pod: PodId,
        key: SchedulingKey,
        size: &'a Size,
    ) -> Option<Entry<'a>> {
        let Self { priority, created, sequence, .. } = *self;
        Some(Entry { pod, app: self.app()?, key, size, priority, created, sequence })
    }

    /// What cannot be read, and so keeps it from being placed.
    pub(crate) fn fault<'a>(&'a self, queues: &'a QueueState) -> Option<&'a Name> {
        let takes_quota =
            |_: &&Name| self.app().is_some_and(|app| queues.takes_namespace_quota(app));
        let extras = self.extras.as_ref();
        let sent =
            extras.and_then(|it| it.fault.as_ref().or(it.quota_fault.as_ref().filter(takes_quota)));
        sent.or_else(|| queues.quota_fault(self.app()?))
    }

    /// Whether it has a node to stay on, or is about to get its placeholder's.
    pub(crate) fn has_room(&self) -> bool {
        (self.state.is_placed() && !self.is_departing())
            || matches!(self.state, PodState::Replacing(_))
    }

    pub(crate) fn is_departing(&self) -> bool {
        self.departure != Departure::Staying
    }

    /// Whether its room can be counted on to come free.
    pub(crate) fn is_leaving(&self) -> bool {
        matches!(self.departure, Departure::Asked | Departure::Terminating)
    }

    /// Whether a request to go would hasten its end.
    pub(crate) fn can_be_asked_to_go(&self) -> bool {
        matches!(self.departure, Departure::Staying | Departure::Lingering)
    }

    /// Whether waiting for it to end would be in vain.
    pub(crate) fn is_endless(&self) -> bool {
        self.endless
            || self.required_node().is_some()
            || (self.is_departing() && !self.is_leaving())
    }

    pub(crate) fn required_node(&self) -> Option<&Name> {
        self.extras.as_ref()?.required_node.as_ref()
    }

    /// As the pod arrived with it.
    pub(crate) fn nominated_node(&self) -> Option<&Name> {
        self.extras.as_ref()?.nominated_node.as_ref()
    }

    /// Its place in its task group. Members with no rank come last.
    pub(crate) fn rank(&self) -> u32 {
        self.extras.as_ref().and_then(|extras| extras.rank).unwrap_or(u32::MAX)
    }

    pub(crate) fn task_group(&self) -> &str {
        self.extras.as_ref().map_or("", |extras| &extras.task_group)
    }
}
