//! PodDisruptionBudgets, judged as the Eviction API judges them, less the evictions that it has
//! not counted yet.

use crate::cow_vec::CowMap;
use crate::model::{DisruptionBudget, Health, Name, Operator, Profile, Selector};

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

/// A label that every pod of a budget has. `None` for a budget that requires none.
type Anchor = Option<(Name, Name)>;

/// One namespace's budgets, filed so that a pod is matched against few of them.
#[derive(Clone, Default)]
struct BudgetIndex {
    by_anchor: CowMap<Anchor, Vec<Budget>>,
    anchors: CowMap<Name, Anchor>,
}

/// The anchors of the budgets that may cover the pod.
fn anchors_of(pod: &Profile) -> impl Iterator<Item = Anchor> {
    pod.labels.iter().map(|(key, value)| Some((key.clone(), value.clone()))).chain([None])
}

#[derive(Clone, Default)]
pub(crate) struct Budgets {
    by_namespace: CowMap<Name, BudgetIndex>,
}

impl Budgets {
    pub(crate) fn has_any(&self, namespace: &Name) -> bool {
        !self.by_namespace.is_empty() && self.by_namespace.contains_key(namespace)
    }

    pub(crate) fn remove(&mut self, namespace: &Name, name: &Name) {
        let Some(index) = self.by_namespace.get_mut(namespace) else { return };
        let Some(anchor) = index.anchors.remove(name) else { return };
        let mut budgets = index.by_anchor.remove(&anchor).unwrap_or_default();
        budgets.retain(|budget| budget.name != *name);
        index.by_anchor.extend((!budgets.is_empty()).then_some((anchor, budgets)));
        if index.anchors.is_empty() {
            self.by_namespace.remove(namespace);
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

        let index = self.by_namespace.entry(namespace).or_default();
        let required = budget.selector.iter().flat_map(|selector| &selector.requirements);
        let labels = required.filter(|it| it.operator == Operator::In && it.values.len() == 1);
        let anchors = labels.map(|it| Some((it.key.clone(), it.values[0].clone())));
        let anchor = anchors.min_by_key(|it| index.by_anchor.get(it).map_or(0, Vec::len)).flatten();
        index.anchors.insert(budget.name.clone(), anchor.clone());
        index.by_anchor.entry(anchor).or_default().push(budget);
    }

    /// Counts an eviction (-1), or takes back one that was refused (+1).
    pub(crate) fn adjust(&mut self, pod: Subject<'_>, by: i32) {
        let Some(index) = self.by_namespace.get_mut(&pod.0.namespace) else { return };
        for anchor in anchors_of(pod.0) {
            let budgets = index.by_anchor.get_mut(&anchor).into_iter().flatten();
            for budget in budgets.filter(|budget| budget.counts(pod)) {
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
        let index = self.by_namespace.get(namespace)?;
        let near = anchors_of(pod.0).filter_map(|anchor| index.by_anchor.get(&anchor)).flatten();
        let mut covering = near.filter(|budget| budget.covers(pod));
        let budget = covering.next()?;
        let spent = others.filter(|other| other.0.namespace == *namespace && budget.counts(*other));
        let allowed = budget.allowed as usize;
        let is_spent = budget.counts(pod) && spent.take(allowed).count() == allowed;
        // The Eviction API refuses any pod that two budgets cover.
        (is_spent || covering.next().is_some()).then_some(&budget.name)
    }
}
