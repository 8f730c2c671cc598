//! What the disruption controller and the Eviction API keep count of.

use std::collections::BTreeMap;
use std::sync::Arc;

use smol_str::SmolStr;

use super::input::Input;
use super::workloads::is_active;
use crate::objects::{BudgetStatus, CountOrPercent, Kind, Object, Pod, PodDisruptionBudget};

/// By namespace.
pub(super) struct Budgets(BTreeMap<SmolStr, Vec<Budget>>);

struct Budget {
    object: Arc<PodDisruptionBudget>,
    /// Healthy pods beyond those that it needs. Every bound pod counts as healthy.
    slack: i64,
}

impl Budget {
    fn covers(&self, pod: &Pod) -> bool {
        self.object.spec.selector.as_ref().is_some_and(|it| it.matches(&pod.metadata.labels))
    }

    fn count(&mut self, pods: &[&Pod]) {
        let covered: Vec<_> = pods.iter().filter(|pod| self.covers(pod)).collect();
        let expected = covered.len() as i64;
        let healthy = covered.iter().filter(|pod| pod.node().is_some()).count() as i64;
        let amount = |amount| match amount {
            CountOrPercent::Count(count) => i64::from(count),
            CountOrPercent::Percent(percent) => (expected * i64::from(percent) + 99) / 100,
        };
        let spec = &self.object.spec;
        let spared = spec.max_unavailable.map(|most| (expected - amount(most)).max(0));
        self.slack = healthy - spared.or(spec.min_available.map(amount)).unwrap_or(0);
    }

    fn publish(&mut self) -> Object {
        let status: &mut BudgetStatus =
            Arc::make_mut(&mut self.object).status.get_or_insert_default();
        status.disruptions_allowed = self.slack.max(0).try_into().unwrap_or(i32::MAX);
        Object::PodDisruptionBudget(self.object.clone())
    }
}

impl Budgets {
    /// A status that a controller or the author wrote is believed. Others are worked out.
    pub fn new(input: &mut Input) -> Self {
        let mut budgets = BTreeMap::<SmolStr, Vec<Budget>>::new();
        for object in input.objects.all(Kind::PodDisruptionBudget) {
            if let Object::PodDisruptionBudget(object) = object {
                let slack = object.status.as_ref().map_or(0, |it| it.disruptions_allowed.into());
                let namespace = budgets.entry(object.metadata.namespace.clone()).or_default();
                namespace.push(Budget { object: object.clone(), slack });
            }
        }
        let mut pods = BTreeMap::<&str, Vec<&Pod>>::new();
        for pod in input.pods.iter().map(|entry| &*entry.pod).filter(|pod| is_active(pod)) {
            pods.entry(&pod.metadata.namespace).or_default().push(pod);
        }
        for budget in budgets.values_mut().flatten() {
            if budget.object.status.as_ref().is_none_or(|it| *it == BudgetStatus::default()) {
                budget
                    .count(pods.get(&*budget.object.metadata.namespace).map_or(&[], Vec::as_slice));
                input.objects.insert(budget.publish());
            }
        }
        Self(budgets)
    }

    /// Why the Eviction API would refuse to evict the running pod, with the HTTP status.
    pub fn objection(&self, pod: &Pod) -> Option<(u16, &'static str)> {
        let mut covering = self.0.get(&pod.metadata.namespace)?.iter().filter(|it| it.covers(pod));
        match (covering.next()?, covering.next()) {
            (_, Some(_)) => Some((500, "the pod has more than one PodDisruptionBudget")),
            (budget, None) if budget.slack <= 0 => {
                Some((429, "Cannot evict pod as it would violate the pod's disruption budget."))
            }
            _ => None,
        }
    }

    /// The pod has started (1) or stopped (-1). Returns the budgets that changed.
    pub fn count(&mut self, pod: &Pod, change: i64) -> Vec<Object> {
        let budgets = self.0.get_mut(&pod.metadata.namespace).into_iter().flatten();
        let changed = budgets.filter(|budget| budget.covers(pod)).map(|budget| {
            budget.slack += change;
            budget.publish()
        });
        changed.collect()
    }
}
