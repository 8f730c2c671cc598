//! Rules between pods: affinity, anti-affinity and spread.

use serde_json::{Value, json};

use super::{Generator, HOST, NAMESPACES, ZONE};

const POD_LABELS: [(&str, &[&str]); 2] = [("app", &["web", "db", "cache"]), ("tier", &["1", "2"])];
/// Kept out of selectors, which may not repeat a label key.
const REVISION: &str = "revision";
const TOPOLOGY_KEYS: [&str; 3] = [HOST, ZONE, "rack"];

impl Generator {
    pub(super) fn label_pod(&self, pod: &mut Value) {
        let revisions: &[&str] = &["old", "new"];
        for (key, values) in POD_LABELS.into_iter().chain([(REVISION, revisions)]) {
            if self.dice.chance(85) {
                pod["metadata"]["labels"][key] = self.dice.pick(values).into();
            }
        }
    }

    pub(super) fn add_pod_affinity(&self, pod: &mut Value) {
        let dice = &self.dice;
        // No running pod has this label, so a term on it meets the rule for a group's first pod.
        if dice.chance(12) {
            let name = pod["metadata"]["name"].clone();
            pod["metadata"]["labels"]["app"] = name;
        }
        for kind in dice.distinct(1..=2, &["podAffinity", "podAntiAffinity"]) {
            pod["spec"]["affinity"][kind] = json!({
                "requiredDuringSchedulingIgnoredDuringExecution":
                    dice.maybe(92, || dice.several(1..=2, |_| self.affinity_term(pod))),
                "preferredDuringSchedulingIgnoredDuringExecution": dice.maybe(15, || {
                    json!([{"weight": 50, "podAffinityTerm": self.affinity_term(pod)}])
                }),
            });
        }
    }

    fn affinity_term(&self, pod: &Value) -> Value {
        let dice = &self.dice;
        let mut term = json!({
            "topologyKey": dice.pick(&TOPOLOGY_KEYS),
            "labelSelector": self.pod_selector(pod),
            "namespaces": dice.maybe(25, || dice.distinct(1..=2, &NAMESPACES)),
            "namespaceSelector": dice.maybe(30, || match dice.number(1..=4) {
                1 => json!({}),
                2 => json!({"matchLabels": {"kubernetes.io/metadata.name": dice.pick(&NAMESPACES)}}),
                _ => json!({"matchExpressions": [self.requirement(("env", &["prod", "dev"]))]}),
            }),
        });
        if !term["labelSelector"].is_null() && dice.chance(25) {
            term[dice.pick(&["matchLabelKeys", "mismatchLabelKeys"])] = json!([REVISION]);
        }
        term
    }

    pub(super) fn spread_constraints(&self, pod: &Value) -> Value {
        let dice = &self.dice;
        let policy = || dice.maybe(45, || dice.pick(&["Honor", "Ignore"]));
        let constraint = |key| {
            let (required, selector) = (dice.chance(88), self.pod_selector(pod));
            json!({
                "topologyKey": key,
                "maxSkew": dice.pick(&[1, 1, 1, 2, 3]),
                "whenUnsatisfiable": if required { "DoNotSchedule" } else { "ScheduleAnyway" },
                "minDomains": (required && dice.chance(35)).then(|| dice.number(1..=8)),
                "nodeAffinityPolicy": policy(),
                "nodeTaintsPolicy": policy(),
                "matchLabelKeys": (!selector.is_null() && dice.chance(25)).then_some([REVISION]),
                "labelSelector": selector,
            })
        };
        dice.distinct(1..=3, &TOPOLOGY_KEYS).into_iter().map(constraint).collect()
    }

    /// Often one that selects the pod itself.
    fn pod_selector(&self, pod: &Value) -> Value {
        let dice = &self.dice;
        let (key, values) = dice.pick(&POD_LABELS);
        let own = &pod["metadata"]["labels"][key];
        match dice.number(1..=20) {
            1 => Value::Null,
            2 => json!({}),
            3..=10 if own.is_string() => json!({"matchLabels": {key: own}}),
            3..=14 => json!({"matchLabels": {key: dice.pick(values)}}),
            _ => {
                let requirements =
                    dice.several(1..=2, |_| self.requirement(dice.pick(&POD_LABELS)));
                json!({"matchExpressions": requirements})
            }
        }
    }

    pub(super) fn requirement(&self, (key, values): (&str, &[&str])) -> Value {
        let operator = self.dice.pick(&["In", "In", "NotIn", "Exists", "DoesNotExist"]);
        let values = operator.ends_with("In").then(|| self.dice.distinct(1..=2, values));
        json!({"key": key, "operator": operator, "values": values})
    }
}
