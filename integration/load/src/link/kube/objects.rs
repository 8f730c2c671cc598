//! A plan's nodes and pods as Kubernetes objects.
//!
//! Every label and taint is under the driver's own prefix. A fake node in a real zone, or with a
//! host name, would be an empty domain to real pods' spread constraints, and could block them.

use serde_json::{Map, Value, json};

use crate::link::messages::job_name;
use crate::plan::{Amounts, HOST, Plan};

/// The label on all that a run creates, and the taint on its nodes. The value is the run's name.
pub(super) const RUN: &str = "berth.dev/load";
pub(super) const POD_PREFIX: &str = "pod-";

pub(super) struct Objects<'a> {
    pub(super) plan: &'a Plan,
    /// Also the namespace, and the start of every name outside it.
    pub(super) run: &'a str,
    pub(super) scheduler: &'a str,
}

fn own(key: &str) -> String {
    format!("load.berth.dev/{key}")
}

impl Objects<'_> {
    fn object(&self, api_version: &str, kind: &str, name: &str) -> Value {
        let metadata = json!({"name": name, "labels": {RUN: self.run}});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
    }

    pub(super) fn namespace(&self) -> Value {
        self.object("v1", "Namespace", self.run)
    }

    pub(super) fn service_account(&self) -> Value {
        self.object("v1", "ServiceAccount", "default")
    }

    pub(super) fn node_name(&self, node: u32) -> String {
        format!("{}-{node}", self.run)
    }

    pub(super) fn node(&self, index: u32) -> Value {
        let kind = &self.plan.nodes[index as usize].kind;
        let mut node = self.object("v1", "Node", &self.node_name(index));
        for (key, value) in self.plan.labels_of(index).chain([(HOST, index.to_string())]) {
            node["metadata"]["labels"][own(key)] = value.into();
        }
        let taints = kind.taints.iter().map(|key| json!({"key": own(key), "effect": "NoSchedule"}));
        let ours = json!({"key": RUN, "value": self.run, "effect": "NoSchedule"});
        node["spec"]["taints"] = taints.chain([ours]).collect();
        let capacity = quantities(kind.capacity);
        let ready = json!({"type": "Ready", "status": "True"});
        node["status"] =
            json!({"capacity": capacity, "allocatable": capacity, "conditions": [ready]});
        node
    }

    fn class_name(&self, priority: i32) -> String {
        format!("{}-p{priority}", self.run)
    }

    /// The highest is 0, so that no pod of the run outranks an ordinary one.
    pub(super) fn priority_class(&self, priority: i32, highest: i32) -> Value {
        let mut class =
            self.object("scheduling.k8s.io/v1", "PriorityClass", &self.class_name(priority));
        class["value"] = (priority - highest).into();
        class
    }

    /// Makes a policy that keeps out pods that tolerate every taint, as many DaemonSets' do.
    pub(super) fn fence(&self) -> [Value; 2] {
        const GROUP: &str = "admissionregistration.k8s.io/v1";
        let mut policy = self.object(GROUP, "ValidatingAdmissionPolicy", self.run);
        let target = "has(object.target) ? object.target.name : has(object.spec.nodeName) ? object.spec.nodeName : ''";
        policy["spec"] = json!({
            "failurePolicy": "Ignore",
            "matchConstraints": {
                "namespaceSelector": {"matchExpressions": [{"key": RUN, "operator": "NotIn", "values": [self.run]}]},
                "resourceRules": [{
                    "apiGroups": [""],
                    "apiVersions": ["v1"],
                    "operations": ["CREATE"],
                    "resources": ["pods", "pods/binding", "bindings"],
                }],
            },
            "validations": [{
                "expression": format!("!({target}).startsWith('{}-')", self.run),
                "message": "the node is a fake that `berth load` made",
            }],
        });
        let mut binding = self.object(GROUP, "ValidatingAdmissionPolicyBinding", self.run);
        binding["spec"] = json!({"policyName": self.run, "validationActions": ["Deny"]});
        [policy, binding]
    }

    pub(super) fn pod(&self, ask: u32) -> Value {
        let (run, size) = (self.plan.run_of(ask), self.plan.job_of(ask).asks.len());
        let (kind, job) = (&run.kind, job_name(run.job));
        let name = format!("{POD_PREFIX}{ask}");
        let mut pod = self.object("v1", "Pod", &name);
        let metadata = &mut pod["metadata"];
        metadata["labels"]["job"] = job.clone().into();
        metadata["labels"]["yunikorn.apache.org/app-id"] = format!("{}-{job}", self.run).into();
        if kind.unique {
            metadata["labels"]["pod"] = name.into();
        }
        if kind.gang {
            metadata["labels"]["kueue.x-k8s.io/pod-group-name"] = job.clone().into();
            metadata["annotations"]["kueue.x-k8s.io/pod-group-total-count"] =
                size.to_string().into();
        }

        let requests = quantities(Amounts { pods: 0, ..self.plan.request_of(ask) });
        let mut limits = requests.clone();
        limits.retain(|name, _| name.contains('/'));
        // No kubelet reports on the nodes, so the control plane takes them for lost.
        let lost = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];
        let tolerated = kind.tolerations.iter().map(|key| own(key)).chain(lost.map(String::from));
        let tolerations =
            tolerated.chain([RUN.into()]).map(|key| json!({"key": key, "operator": "Exists"}));
        let mut spec = json!({
            "schedulerName": self.scheduler,
            "priorityClassName": self.class_name(kind.priority),
            "nodeSelector": {RUN: self.run},
            "tolerations": tolerations.collect::<Value>(),
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            "containers": [{"name": "main", "image": "pause", "resources": {"requests": requests, "limits": limits}}],
        });
        let mut expressions = Vec::new();
        for (key, values) in &kind.selector {
            match &values[..] {
                [value] => spec["nodeSelector"][own(key)] = value.clone().into(),
                _ => expressions.push(json!({"key": own(key), "operator": "In", "values": values})),
            }
        }
        if let Some(node) = self.plan.node_avoided_by(ask) {
            expressions
                .push(json!({"key": own(HOST), "operator": "NotIn", "values": [node.to_string()]}));
        }
        const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
        if !expressions.is_empty() {
            spec["affinity"]["nodeAffinity"][REQUIRED] =
                json!({"nodeSelectorTerms": [{"matchExpressions": expressions}]});
        }
        let peers = json!({"matchLabels": {"job": job}});
        if let Some(key) = &kind.apart {
            spec["affinity"]["podAntiAffinity"][REQUIRED] =
                json!([{"topologyKey": own(key), "labelSelector": peers}]);
        }
        if let Some(key) = &kind.spread {
            spec["topologySpreadConstraints"] = json!([{
                "maxSkew": 1,
                "topologyKey": own(key),
                "whenUnsatisfiable": "DoNotSchedule",
                "labelSelector": peers,
            }]);
        }
        pod["spec"] = spec;
        pod
    }
}

fn quantities(amounts: Amounts) -> Map<String, Value> {
    let quantity = |(name, amount): (&str, i64)| match name {
        "vcore" => ("cpu".into(), format!("{amount}m").into()),
        _ => (name.into(), amount.to_string().into()),
    };
    amounts.named().map(quantity).collect()
}
