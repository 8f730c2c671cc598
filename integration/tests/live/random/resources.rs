//! What a pod takes from its node: resources and host ports.

use berth_harness::Build;
use serde_json::{Value, json};

use super::Generator;
use super::install::SANDBOX;

const GPU: &str = "nvidia.com/gpu";
const HUGE_PAGES: &str = "hugepages-2Mi";

impl Generator {
    pub(super) fn with_scarce_resources(&self, mut node: Value) -> Value {
        let scarce: [(&str, &[&str], u32); 4] = [
            ("pods", &["2", "3", "5"], 35),
            ("ephemeral-storage", &["10Gi", "20G"], 80),
            (GPU, &["0", "2", "4", "8"], 55),
            (HUGE_PAGES, &["64Mi", "128Mi"], 50),
        ];
        for (resource, amounts, percent) in scarce {
            if self.dice.chance(percent) {
                node = node.allocatable(resource, self.dice.pick(amounts));
            }
        }
        node
    }

    pub(super) fn add_resources(&self, pod: &mut Value, bound: bool) {
        let (dice, spec) = (&self.dice, &mut pod["spec"]);
        let container = |name: String| json!({"name": name, "image": "pause", "resources": self.container_resources()});
        // Running pods are smaller, or no node would have room left.
        let most = if bound { 1 } else { 3 };
        spec["containers"] = dice.several(1..=most, |index| container(format!("c{index}"))).into();
        if dice.chance(40) {
            spec["initContainers"] = json!(dice.several(1..=most + 1, |index| {
                let restart = dice.maybe(50, || "Always");
                container(format!("init{index}")).with(json!({"restartPolicy": restart}))
            }));
        }
        if dice.chance(20) {
            spec["runtimeClassName"] = SANDBOX.into();
        }
        if dice.chance(15) {
            // The API server wants a pod's own figures to cover its containers'.
            let small = json!({"requests": {"cpu": "100m", "memory": "64Mi"}});
            for list in ["containers", "initContainers"] {
                for container in spec[list].as_array_mut().into_iter().flatten() {
                    container["resources"] = json!(dice.maybe(50, || small.clone()));
                }
            }
            let amounts = [("cpu", ["1", "2", "3500m"]), ("memory", ["1Gi", "3Gi", "6G"])];
            for (resource, amounts) in dice.distinct(1..=2, &amounts) {
                let side = dice.pick(&["requests", "requests", "limits"]);
                spec["resources"][side][resource] = dice.pick(&amounts).into();
            }
        }
    }

    fn container_resources(&self) -> Value {
        let dice = &self.dice;
        let mut resources = json!({});
        let shared: [(&str, &[&str], u32); 3] = [
            ("cpu", &["0", "100m", "250m", "0.5", "1", "1500m", "2", "250500u"], 85),
            ("memory", &["0", "128Mi", "512Mi", "1Gi", "1e9", "1.5Gi", "3G"], 75),
            ("ephemeral-storage", &["1Gi", "5Gi", "8G"], 20),
        ];
        for (resource, amounts, percent) in shared {
            if dice.chance(percent) {
                let side = dice.pick(&["requests", "requests", "requests", "limits"]);
                resources[side][resource] = dice.pick(amounts).into();
            }
        }
        if dice.chance(20) {
            resources["limits"][GPU] = dice.pick(&["0", "1", "2", "4"]).into();
        }
        if resources["requests"]["cpu"].is_string() && dice.chance(12) {
            resources["limits"][HUGE_PAGES] = dice.pick(&["32Mi", "64Mi"]).into();
        }
        resources
    }

    /// What a kubelet reports while the pod's spec asks for other amounts than it has.
    pub(super) fn resizing_status(&self, pod: &Value) -> Value {
        let dice = &self.dice;
        let amounts = || json!({"cpu": dice.pick(&["100m", "1", "2"]), "memory": dice.pick(&["64Mi", "1Gi", "3Gi"])});
        let statuses = |list: &str| -> Vec<Value> {
            let containers = pod["spec"][list].as_array().into_iter().flatten();
            let status = |container: &Value| {
                json!({
                    "name": container["name"],
                    "image": "pause",
                    "resources": dice.maybe(85, || json!({"requests": amounts()})),
                    "allocatedResources": dice.maybe(70, amounts),
                })
            };
            containers.map(status).collect()
        };
        json!({
            "phase": "Running",
            "containerStatuses": statuses("containers"),
            "initContainerStatuses": statuses("initContainers"),
            "conditions": dice.several(0..=1, |_| {
                let reason = dice.pick(&["Deferred", "Infeasible"]);
                json!({"type": "PodResizePending", "status": "True", "reason": reason})
            }),
        })
    }

    pub(super) fn add_ports(&self, pod: &mut Value) {
        let (dice, spec) = (&self.dice, &mut pod["spec"]);
        let host_network = dice.chance(15);
        let port = |number: u32| {
            json!({
                "containerPort": number,
                "hostPort": (!host_network && dice.chance(90)).then_some(number),
                "protocol": dice.maybe(35, || dice.pick(&["TCP", "UDP", "SCTP"])),
                "hostIP": dice.maybe(40, || dice.pick(&["0.0.0.0", "127.0.0.1", "127.0.0.2", "::"])),
            })
        };
        let mut ports: Vec<Value> =
            dice.distinct(1..=3, &[80, 443, 53]).into_iter().map(port).collect();
        spec["hostNetwork"] = host_network.into();
        if dice.chance(25) {
            let restart = dice.maybe(50, || "Always");
            let init = json!({"name": "proxy", "image": "pause", "restartPolicy": restart});
            spec["initContainers"] = json!([init.with(json!({"ports": [ports.pop()]}))]);
        }
        spec["containers"][0]["ports"] = ports.into();
    }
}
