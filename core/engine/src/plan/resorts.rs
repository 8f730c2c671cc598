//! How far a preemption plan goes, and what has stood in its way.

use smallvec::SmallVec;

use super::Planner;
use crate::model::Name;

/// How far a plan goes. Each is tried only if those before it fail, and includes them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Resort {
    #[default]
    Plain,
    /// Takes the room of nominees that the asker could evict once they had landed.
    Displacing,
    /// Takes work that is partly inside its queue's guarantee.
    Straddling,
    PastBudgets,
}

/// A protection that is set aside, only to learn whether it is what keeps the asker waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Waiver {
    Priority,
    MinRunTime,
    QueuePolicy,
}

/// What has kept pods off a plan so far.
#[derive(Clone, Default)]
pub(super) struct Protections {
    /// The resorts that would get past some of it.
    pub(super) resorts: SmallVec<[Resort; 3]>,
    /// A disruption budget: its namespace and name, and whether its grace is `never`.
    pub(super) budget: Option<(Name, Name, bool)>,
    pub(super) waivers: SmallVec<[Waiver; 3]>,
}

impl Planner<'_> {
    /// Whether this plan goes as far as `resort`. If not, a later one may.
    pub(super) fn resorts_to(&mut self, resort: Resort) -> bool {
        if self.resort < resort && !self.protections.resorts.contains(&resort) {
            self.protections.resorts.push(resort);
        }
        self.resort >= resort
    }

    /// Whether this protection is set aside. If not, it is noted as one that has mattered.
    pub(super) fn waives(&mut self, waiver: Waiver) -> bool {
        if !self.protections.waivers.contains(&waiver) {
            self.protections.waivers.push(waiver);
        }
        self.waiver == Some(waiver)
    }
}
