//! The warning that a disruption budget's owner gets before the budget is broken.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::event::{Cause, Event, ObjectKind, ObjectRef};
use crate::ids::PodId;
use crate::model::{Name, Output, Time};
use crate::plan::{Basis, Victim};
use crate::scheduler::state::State;

/// A warning that has fallen due lapses once no plan has needed it for this long.
const LAPSES_AFTER: Duration = Duration::from_secs(60);

/// By namespace, so that replacing a pod or a budget does not start the grace again.
#[derive(Default)]
pub(super) struct BudgetWarnings(BTreeMap<Name, Warning>);

struct Warning {
    since: Time,
    lapses: Time,
    /// Those that have had the event.
    budgets: BTreeSet<Name>,
}

impl BudgetWarnings {
    /// Warns of each budget that these victims would break, and returns when the last grace ends.
    pub(super) fn warn(&mut self, state: &mut State, asker: PodId, victims: &[Victim]) -> Time {
        let (now, leaf) = (state.now(), state.leaf_of(asker));
        let (mut last, mut needed) = (now, BTreeSet::new());
        self.0.retain(|_, warning| warning.lapses >= now);
        for victim in victims.iter().filter(|victim| victim.basis != Basis::Critical) {
            let Some(name) = victim.past_budget.clone() else { continue };
            let namespace = state.cluster.profile_of(victim.pod).namespace.clone();
            let fresh = Warning { since: now, lapses: now, budgets: BTreeSet::new() };
            let warning = self.0.entry(namespace.clone()).or_insert(fresh);
            let due = warning.since + state.plan(|planner| planner.budget_grace(victim.pod, leaf));
            needed.insert(namespace.clone());
            last = last.max(due);
            if warning.budgets.insert(name.clone()) {
                let (by, seconds) = (Box::new(state.reference(asker)), due.since(now).as_secs());
                let cause = Cause::BudgetInTheWay { by, budget: name.clone(), seconds };
                state.raise(victim.pod, cause.clone());
                let regarding =
                    ObjectRef { namespace, ..ObjectRef::named(ObjectKind::DisruptionBudget, name) };
                state.outputs.push(Output::Event(Event { time: now, regarding, cause }));
                // The asker's status may date from before the budget.
                state.waiting.forget(asker);
                state.waiting.holds_changed = true;
            }
        }
        // The plan waits for the last of them, so the others must last as long.
        for namespace in needed {
            self.0.entry(namespace).and_modify(|it| it.lapses = it.lapses.max(last + LAPSES_AFTER));
        }
        last
    }
}
