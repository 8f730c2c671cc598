//! Victims, from the request that they go until they have, or the cluster refuses.

use std::sync::Arc;
use std::time::Duration;

use crate::event::Cause;
use crate::ids::PodId;
use crate::ledger::{Departure, Role, Unit};
use crate::model::{DisruptionBudget, Name, ReleaseKind};
use crate::scheduler::Engine;

/// How long a pod is left alone after its eviction is refused. It doubles with each refusal, this often.
const REPRIEVE: Duration = Duration::from_secs(30);
const REPRIEVE_DOUBLINGS: u8 = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    For(Unit),
    QuotaCut,
    /// Whoever wanted the room no longer does.
    Lapsed,
}

impl Engine {
    /// `asker` is the unit that gains the room, and the pod that speaks for it.
    pub(in crate::scheduler) fn evict(
        &mut self,
        victim: PodId,
        asker: Option<(Unit, PodId)>,
        why: &Arc<str>,
    ) {
        let by = asker.map(|(_, pod)| Box::new(self.reference(pod)));
        let message = by
            .as_ref()
            .map_or_else(|| format!("Preempted: {why}"), |by| format!("Preempted by {by}: {why}"));
        self.ask_to_leave(victim, ReleaseKind::Preempted, message);
        self.raise(victim, Cause::Preempted { by, why: why.clone() });
        self.ledger.budgets.adjust(self.cluster.profile_of(victim), -1);
        self.preemption
            .evicting
            .insert(victim, asker.map_or(Purpose::QuotaCut, |(unit, _)| Purpose::For(unit)));
        if let Some((unit, _)) = asker {
            self.preemption.nominations.add_victim(unit, victim);
        }
    }

    /// The pod is gone.
    pub(in crate::scheduler) fn forget_victim(&mut self, id: PodId) {
        if !self.ledger.spared.is_empty() {
            self.ledger.spared.remove(&id);
        }
        if let Some(Purpose::For(unit)) = self.preemption.evicting.remove(&id) {
            self.preemption.nominations.remove_victim(unit, id);
        }
    }

    pub(in crate::scheduler) fn eviction_refused(&mut self, key: &Name, message: String) {
        let is_asked = |id: &PodId| {
            let pod = self.ledger.pod(*id);
            let may_stay = pod.role == Role::Real || self.preemption.evicting.contains_key(id);
            pod.departure == Departure::Asked && pod.state.is_placed() && may_stay
        };
        let Some(id) = self.directory.find(&self.ledger, key).filter(is_asked) else { return };
        self.set_departure(id, Departure::Staying);
        self.gangs.take_swap(id).into_iter().for_each(|member| self.start_over(member));
        // A member of a gang that was given up is no victim.
        let Some(purpose) = self.preemption.evicting.remove(&id) else { return };
        self.ledger.budgets.adjust(self.cluster.profile_of(id), 1);
        self.note_room_leaving(id);
        if purpose == Purpose::Lapsed {
            return;
        }
        self.raise(id, Cause::EvictionRefused { message: message.into() });
        let pod = self.ledger.pod_mut(id);
        let reprieve = REPRIEVE * (1 << pod.refusals.min(REPRIEVE_DOUBLINGS));
        pod.refusals = pod.refusals.saturating_add(1);
        self.ledger.spared.insert(id, self.now() + reprieve);
        match purpose {
            Purpose::For(unit) => {
                self.preemption.nominations.remove_victim(unit, id);
                self.abandon_nomination(unit);
            }
            _ => self.watch_quotas_of(id),
        }
    }

    /// `None` removes it.
    pub(in crate::scheduler) fn set_budget(
        &mut self,
        namespace: Name,
        name: Name,
        budget: Option<DisruptionBudget>,
    ) {
        let asked = self
            .preemption
            .evicting
            .keys()
            .filter(|id| self.ledger.pod(**id).departure == Departure::Asked);
        let asked: Vec<_> = asked
            .map(|id| (self.ledger.pod(*id).name.clone(), &**self.cluster.profile_of(*id)))
            .collect();
        match budget {
            Some(budget) => self.ledger.budgets.set(
                namespace,
                name,
                budget,
                asked.iter().map(|(name, pod)| (name, *pod)),
            ),
            None => self.ledger.budgets.remove(&namespace, &name),
        }
        if self.ledger.state_complete {
            self.watch_all_quotas();
        }
    }
}
