//! What the disruption controller and the Eviction API keep count of.

use std::collections::BTreeMap;
use std::sync::Arc;

use smol_str::SmolStr;

use super::input::Input;
use super::workloads::is_active;
use crate::objects::{
    BudgetStatus, Condition, CountOrPercent, Kind, Object, Pod, PodDisruptionBudget,
};

/// By namespace.
pub(super) struct Budgets(BTreeMap<SmolStr, Vec<Budget>>);

struct Budget {
    object: Arc<PodDisruptionBudget>,
    /// Ready pods beyond those that it needs.
    slack: i32,
}

impl Budget {
    fn covers(&self, pod: &Pod) -> bool {
        self.object.spec.selector.as_ref().is_some_and(|it| it.matches(&pod.metadata.labels))
    }

    /// Works out its status from the pods of its namespace.
    fn recount(&mut self, pods: &[&Pod]) {
        let covered: Vec<_> = pods.iter().filter(|pod| self.covers(pod)).collect();
        let expected = covered.len() as i64;
        let amount = |amount| match amount {
            CountOrPercent::Count(count) => i64::from(count),
            CountOrPercent::Percent(percent) => (expected * i64::from(percent) + 99) / 100,
        };
        let spec = &self.object.spec;
        let spared = spec.max_unavailable.map(|most| (expected - amount(most)).max(0));
        let desired = spared.or(spec.min_available.map(amount)).unwrap_or(0);
        let status = BudgetStatus {
            observed_generation: self.object.metadata.generation,
            current_healthy: covered.iter().filter(|pod| pod.is_ready()).count() as i32,
            desired_healthy: desired.try_into().unwrap_or(i32::MAX),
            ..BudgetStatus::default()
        };
        self.slack = status.current_healthy - status.desired_healthy;
        Arc::make_mut(&mut self.object).status = Some(status);
    }

    /// Counts a change in its ready pods, and returns it as it then stands.
    fn publish(&mut self, change: i32) -> Object {
        let status = Arc::make_mut(&mut self.object).status.get_or_insert_default();
        self.slack = self.slack.saturating_add(change);
        status.current_healthy = status.current_healthy.saturating_add(change);
        status.disruptions_allowed = self.slack.max(0);
        Object::PodDisruptionBudget(self.object.clone())
    }
}

impl Budgets {
    /// Believes a current status that a controller or the author wrote, and works out the others.
    pub fn new(input: &mut Input) -> Self {
        let mut budgets = Self(BTreeMap::new());
        for object in input.objects.all(Kind::PodDisruptionBudget) {
            if let Object::PodDisruptionBudget(object) = object {
                let slack = object.status.as_ref().map_or(0, |it| match it.disruptions_allowed {
                    ..=0 => it.current_healthy.saturating_sub(it.desired_healthy).min(0),
                    allowed => allowed,
                });
                let namespace = budgets.0.entry(object.metadata.namespace.clone()).or_default();
                namespace.push(Budget { object: object.clone(), slack });
            }
        }
        let mut pods = BTreeMap::<&str, Vec<&Pod>>::new();
        for pod in input.pods.iter_mut().map(|entry| &mut entry.pod).filter(|pod| is_active(pod)) {
            budgets.assume_ready(pod);
            pods.entry(&pod.metadata.namespace).or_default().push(pod);
        }
        for budget in budgets.0.values_mut().flatten() {
            let PodDisruptionBudget { metadata, status, .. } = &*budget.object;
            let is_current = |it: &BudgetStatus| {
                *it != BudgetStatus::default() && it.observed_generation >= metadata.generation
            };
            if !status.as_ref().is_some_and(is_current) {
                budget.recount(pods.get(&*metadata.namespace).map_or(&[], Vec::as_slice));
                input.objects.insert(budget.publish(0));
            }
        }
        budgets
    }

    /// Makes a bound pod ready unless its status says otherwise, where a budget could tell.
    pub fn assume_ready(&self, pod: &mut Arc<Pod>) {
        let is_silent = pod.status.phase != "Pending" && pod.condition("Ready").is_none();
        if is_silent && pod.node().is_some() && self.0.contains_key(&pod.metadata.namespace) {
            let ready =
                Condition { kind: "Ready".into(), status: "True".into(), ..Default::default() };
            Arc::make_mut(pod).status.conditions.push(ready);
        }
    }

    /// Why the Eviction API would refuse to evict the pod, with the HTTP status.
    pub fn objection(&self, pod: &Pod) -> Option<(u16, &'static str)> {
        let budgets = self.0.get(&pod.metadata.namespace)?;
        let is_protected = is_active(pod) && pod.status.phase != "Pending";
        let mut covering = budgets.iter().filter(|it| is_protected && it.covers(pod));
        let budget = &covering.next()?.object;
        if covering.next().is_some() {
            return Some((500, "the pod has more than one PodDisruptionBudget"));
        }
        let is_free = !pod.is_ready() && budget.lets_unready_pods_go();
        (!is_free && budget.disruptions_allowed() == 0)
            .then_some((429, "Cannot evict pod as it would violate the pod's disruption budget."))
    }

    /// Counts a pod that has come (1) or gone (-1), and returns the budgets to report again.
    pub fn count(&mut self, pod: &Pod, change: i32) -> Vec<Object> {
        let change = if is_active(pod) && pod.is_ready() { change } else { 0 };
        let budgets = self.0.get_mut(&pod.metadata.namespace).into_iter().flatten();
        budgets.filter(|budget| budget.covers(pod)).map(|budget| budget.publish(change)).collect()
    }
}
