//! PodDisruptionBudgets, judged as the Eviction API judges them, less the evictions that it has
//! not counted yet.

use std::sync::Arc;

use crate::model::{DisruptionBudget, Health, Name, Profile, Selector};

/// What a budget looks at in a pod.
pub(crate) type Subject<'a> = (&'a Profile, Health);

#[derive(Clone, Debug)]
struct Budget {
    name: Name,
    selector: Option<Selector>,
    allowed: u32,
    unready_may_go: bool,
}

impl Budget {
    fn covers(&self, (pod, health): Subject<'_>) -> bool {
        health != Health::Pending
            && self.selector.as_ref().is_some_and(|it| it.matches(&pod.labels))
    }

    /// Whether evicting the pod uses up one of the disruptions allowed.
    fn counts(&self, pod: Subject<'_>) -> bool {
        !(pod.1 == Health::Unready && self.unready_may_go) && self.covers(pod)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Budgets {
    by_namespace: imbl::HashMap<Name, Arc<Vec<Budget>>>,
}

impl Budgets {
    pub(crate) fn has_any(&self, namespace: &Name) -> bool {
        !self.by_namespace.is_empty() && self.by_namespace.contains_key(namespace)
    }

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
        evicting: &[(Name, Subject<'_>)],
    ) {
        self.remove(&namespace, &name);
        let DisruptionBudget { selector, disruptions_allowed, disrupted_pods, unready_may_go } =
            status;
        let mut budget = Budget { name, selector, allowed: disruptions_allowed, unready_may_go };
        let uncounted = evicting.iter().filter(|(name, pod)| {
            pod.0.namespace == namespace && budget.counts(*pod) && !disrupted_pods.contains(name)
        });
        budget.allowed = budget.allowed.saturating_sub(uncounted.count() as u32);
        Arc::make_mut(self.by_namespace.entry(namespace).or_default()).push(budget);
    }

    /// Counts an eviction (-1), or takes back one that was refused (+1).
    pub(crate) fn adjust(&mut self, pod: Subject<'_>, by: i32) {
        if let Some(budgets) = self.by_namespace.get_mut(&pod.0.namespace) {
            for budget in Arc::make_mut(budgets).iter_mut().filter(|budget| budget.counts(pod)) {
                budget.allowed = budget.allowed.saturating_add_signed(by);
            }
        }
    }

    /// The name of the budget that would refuse to evict `pod` after `others`.
    pub(crate) fn objection<'a>(
        &self,
        pod: Subject<'_>,
        others: impl Iterator<Item = Subject<'a>>,
    ) -> Option<&Name> {
        if self.by_namespace.is_empty() {
            return None;
        }
        let namespace = &pod.0.namespace;
        let mut covering = self.by_namespace.get(namespace)?.iter().filter(|it| it.covers(pod));
        let budget = covering.next()?;
        let spent = others.filter(|other| other.0.namespace == *namespace && budget.counts(*other));
        let allowed = budget.allowed as usize;
        let is_spent = budget.counts(pod) && spent.take(allowed).count() == allowed;
        // The Eviction API refuses any pod that two budgets cover.
        (is_spent || covering.next().is_some()).then_some(&budget.name)
    }
}
