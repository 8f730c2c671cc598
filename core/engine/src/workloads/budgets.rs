//! PodDisruptionBudgets, less the evictions that the API server has not counted yet.

use std::sync::Arc;

use crate::model::{DisruptionBudget, Name, Profile, Selector};

#[derive(Clone, Debug)]
pub(crate) struct Budget {
    pub(crate) name: Name,
    selector: Option<Selector>,
    pub(crate) allowed: u32,
}

impl Budget {
    fn selects(&self, pod: &Profile) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}

#[derive(Clone, Default)]
pub(crate) struct Budgets {
    by_namespace: imbl::HashMap<Name, Arc<Vec<Budget>>>,
}

impl Budgets {
    pub(crate) fn remove(&mut self, namespace: &Name, name: &Name) {
        if let Some(budgets) = self.by_namespace.get_mut(namespace) {
            Arc::make_mut(budgets).retain(|budget| budget.name != *name);
            if budgets.is_empty() {
                self.by_namespace.remove(namespace);
            }
        }
    }

    /// Records a budget. `evicting` are the pods that we have asked to go, and not seen terminating.
    pub(crate) fn set(
        &mut self,
        namespace: Name,
        name: Name,
        status: DisruptionBudget,
        evicting: &[(Name, &Profile)],
    ) {
        self.remove(&namespace, &name);
        let mut budget =
            Budget { name, selector: status.selector, allowed: status.disruptions_allowed };
        let uncounted = evicting.iter().filter(|(name, pod)| {
            pod.namespace == namespace
                && budget.selects(pod)
                && !status.disrupted_pods.contains(name)
        });
        budget.allowed = budget.allowed.saturating_sub(uncounted.count() as u32);
        Arc::make_mut(self.by_namespace.entry(namespace).or_default()).push(budget);
    }

    /// Counts an eviction (-1), or takes back one that was refused (+1).
    pub(crate) fn adjust(&mut self, pod: &Profile, by: i32) {
        if let Some(budgets) = self.by_namespace.get_mut(&pod.namespace) {
            for budget in Arc::make_mut(budgets).iter_mut().filter(|budget| budget.selects(pod)) {
                budget.allowed = budget.allowed.saturating_add_signed(by);
            }
        }
    }

    /// The budget that would refuse to evict `pod` after `others`.
    pub(crate) fn objection<'a>(
        &self,
        pod: &Profile,
        others: impl Iterator<Item = &'a Profile> + Clone,
    ) -> Option<&Budget> {
        if self.by_namespace.is_empty() {
            return None;
        }
        let mut covering =
            self.by_namespace.get(&pod.namespace)?.iter().filter(|budget| budget.selects(pod));
        let budget = covering.next()?;
        let spent = others
            .filter(|other| other.namespace == pod.namespace && budget.selects(other))
            .count();
        // The Eviction API refuses any pod that two budgets cover.
        (spent >= budget.allowed as usize || covering.next().is_some()).then_some(budget)
    }
}
