//! Nodes, and the rules that depend on a node alone: taints and node selection.

use berth_harness::{Build, node};
use serde_json::{Value, json};

use super::{BETA_ZONE, Family, Generator, HOST, REGION, ZONE, ZONES};

const TAINT_KEYS: [&str; 3] = ["dedicated", "example.com/gpu", "maintenance"];
const TAINT_VALUES: [&str; 3] = ["", "ml", "etl"];
const EFFECTS: [&str; 3] = ["NoSchedule", "NoExecute", "PreferNoSchedule"];
const CORDON: &str = "node.kubernetes.io/unschedulable";

/// Each label, its values, and the percentage of nodes that have it.
const LABELS: [(&str, &[&str], u32); 5] = [
    (ZONE, &ZONES, 88),
    (REGION, &["east", "west"], 60),
    ("rack", &["r1", "r2", "r3", "r4", ""], 75),
    ("pool", &["web", "data", ""], 80),
    ("generation", &["1", "2", "03", "10", "old"], 75),
];

impl Generator {
    pub(super) fn add_nodes(&mut self) {
        for name in &self.node_names {
            let dice = &self.dice;
            let mut node = node(name, dice.pick(&["2", "3500m", "4", "8"]))
                .allocatable("memory", dice.pick(&["4Gi", "6G", "8Gi", "16Gi"]));
            for (key, values, percent) in LABELS {
                if dice.chance(percent) {
                    node = node.label(key, dice.pick(values));
                }
            }
            if dice.chance(10) {
                node = node.label(BETA_ZONE, dice.pick(&ZONES));
            }
            // Nothing makes a hostname label unique, or equal to the node's name.
            if dice.chance(4) {
                node = node.label(HOST, &dice.pick(&self.node_names));
            }
            if dice.chance(4) {
                node["metadata"]["labels"].as_object_mut().expect("labels").remove(HOST);
            }
            if self.uses(Family::Migration) {
                node = self.with_driver_labels(node);
            }
            if self.uses(Family::Resources) {
                node = self.with_scarce_resources(node);
            }
            if self.uses(Family::Taints) {
                node =
                    node.spec(json!({"taints": self.taints(), "unschedulable": dice.chance(20)}));
            }
            self.objects.push(node);
        }
    }

    fn taints(&self) -> Vec<Value> {
        let slots: Vec<_> =
            TAINT_KEYS.iter().flat_map(|key| EFFECTS.map(|effect| (key, effect))).collect();
        let taint = |(key, effect)| json!({"key": key, "effect": effect, "value": self.dice.pick(&TAINT_VALUES)});
        self.dice.distinct(1..=3, &slots).into_iter().map(taint).collect()
    }

    pub(super) fn tolerations(&self) -> Value {
        let dice = &self.dice;
        json!(dice.several(1..=4, |_| {
            let (key, effect) = (dice.pick(&TAINT_KEYS), dice.maybe(50, || dice.pick(&EFFECTS)));
            match dice.number(1..=20) {
                1 => json!({"operator": "Exists", "effect": effect}),
                2..=3 => json!({"key": CORDON, "operator": "Exists", "effect": effect}),
                4 => json!({"key": key, "effect": "NoExecute", "tolerationSeconds": 0}),
                5..=9 => json!({"key": key, "operator": "Exists", "effect": effect}),
                _ => json!({
                    "key": key,
                    "operator": dice.maybe(50, || "Equal"),
                    "value": dice.pick(&TAINT_VALUES),
                    "effect": effect,
                }),
            }
        }))
    }

    pub(super) fn add_node_selection(&self, pod: &mut Value) {
        let (dice, spec) = (&self.dice, &mut pod["spec"]);
        for (key, values, _) in dice.distinct(0..=1, &LABELS) {
            spec["nodeSelector"][key] = dice.pick(values).into();
        }
        if dice.chance(75) {
            spec["affinity"]["nodeAffinity"] = json!({
                "requiredDuringSchedulingIgnoredDuringExecution": {
                    "nodeSelectorTerms": dice.several(1..=2, |_| self.node_term()),
                },
                "preferredDuringSchedulingIgnoredDuringExecution": dice.several(0..=1, |_| {
                    json!({"weight": 10, "preference": {"matchExpressions": [self.node_requirement()]}})
                }),
            });
        }
    }

    fn node_term(&self) -> Value {
        let dice = &self.dice;
        let by_name = |_| {
            let name =
                if dice.chance(90) { dice.pick(&self.node_names) } else { "gone".to_owned() };
            let operator = dice.pick(&["In", "In", "NotIn"]);
            json!({"key": "metadata.name", "operator": operator, "values": [name]})
        };
        json!({
            "matchExpressions": dice.maybe(85, || dice.several(1..=2, |_| self.node_requirement())),
            "matchFields": dice.maybe(25, || dice.several(1..=2, by_name)),
        })
    }

    fn node_requirement(&self) -> Value {
        let dice = &self.dice;
        let (key, values, _) = dice.pick(&LABELS);
        match dice.pick(&["In", "In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]) {
            operator @ ("In" | "NotIn") => {
                json!({"key": key, "operator": operator, "values": dice.distinct(1..=2, values)})
            }
            operator @ ("Gt" | "Lt") => {
                let bound = dice.pick(&["0", "1", "2", "3", "9", "10", "new"]);
                json!({"key": "generation", "operator": operator, "values": [bound]})
            }
            operator => json!({"key": key, "operator": operator}),
        }
    }
}
