//! What the API server and its default admission plugins add to new objects.

use std::collections::BTreeSet;
use std::sync::Arc;

use smol_str::SmolStr;

use super::input::{Input, PodEntry, is_stored};
use crate::objects::{
    Kind, Limit, LimitRange, Map, Namespace, Object, Pod, PodSpec, PriorityClass, Quantity,
    Resources, Toleration,
};
use crate::translate::size::{container_totals, is_pod_level};

/// The kubelet's default.
const PODS_PER_NODE: i64 = 110;
const SYSTEM_CLASSES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];
pub(super) const NOT_READY: &str = "node.kubernetes.io/not-ready";
pub(super) const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

pub(super) fn complete_nodes(input: &mut Input) {
    let mut without_pods = Vec::new();
    for node in input.objects.nodes_mut() {
        if node.status.allocatable.is_empty() {
            node.status.allocatable = node.status.capacity.clone();
        }
        if !is_stored(&node.metadata) && !node.status.allocatable.contains_key("pods") {
            node.status.allocatable.insert("pods", Quantity::from_units(PODS_PER_NODE));
            without_pods.push(node.metadata.name.clone());
        }
    }
    for name in without_pods {
        input.note("nodes with no allocatable `pods` take 110", name);
    }
}

/// Adds those that objects refer to, and `kube-system`, whose UID is the cluster's identity.
pub(super) fn complete_namespaces(input: &mut Input) {
    let of_pods = input.pods.iter().map(|entry| &entry.pod.metadata.namespace);
    let mut names = BTreeSet::from([SmolStr::from("kube-system")]);
    names.extend(of_pods.cloned());
    names.extend(input.objects.all(Kind::Namespace).map(|it| it.metadata().name.clone()));
    for name in names {
        let key = (Kind::Namespace, SmolStr::default(), name.clone());
        let namespace = input.objects.0.entry(key);
        let metadata =
            namespace.or_insert(Object::Namespace(Arc::<Namespace>::default())).metadata_mut();
        metadata.labels.insert("kubernetes.io/metadata.name", name.clone());
        metadata.name = name;
    }
}

pub(super) fn admit_pods(input: &mut Input) {
    let classes = input.objects.all(Kind::PriorityClass).filter_map(|object| match object {
        Object::PriorityClass(class) if class.global_default => Some(class.clone()),
        _ => None,
    });
    let default_class = classes.min_by_key(|class| class.value);
    let mut missing = BTreeSet::new();
    let mut pods = std::mem::take(&mut input.pods);
    let are_replicas = |a: &PodEntry, b: &PodEntry| {
        a.pod.spec.is_shared_with(&b.pod.spec)
            && (a.is_stored, &a.pod.metadata.namespace) == (b.is_stored, &b.pod.metadata.namespace)
    };
    for (first, others) in pods.chunk_by_mut(are_replicas).filter_map(<[_]>::split_first_mut) {
        let pod = Arc::make_mut(&mut first.pod);
        pod.spec.unknown.under("spec").for_each(|field| input.note_unknown("Pod", &field));
        if !set_priority(&mut pod.spec, input, default_class.as_deref()) {
            let topic = "PriorityClasses not in the input count as priority 0";
            missing.insert((topic, pod.spec.priority_class_name.clone()));
        }
        if !first.is_stored {
            default_requests(pod, input);
            tolerate_outages(&mut pod.spec);
            if !apply_runtime_class(&mut pod.spec, input) {
                let topic = "RuntimeClasses not in the input add no overhead";
                missing.insert((topic, pod.spec.runtime_class_name.clone()));
            }
        }
        others.iter_mut().for_each(|it| Arc::make_mut(&mut it.pod).spec = pod.spec.clone());
    }
    input.pods = pods;
    missing.into_iter().for_each(|(topic, name)| input.note(topic, name));
}

/// The defaults of a new pod that do not depend on the cluster.
pub fn default_pod(pod: &mut Pod) {
    default_requests(pod, &Input::default());
    tolerate_outages(&mut pod.spec);
}

/// False if the pod's class is unknown.
fn set_priority(spec: &mut PodSpec, input: &Input, default: Option<&PriorityClass>) -> bool {
    if spec.priority.is_some() {
        return true;
    }
    let name = spec.priority_class_name.as_str();
    let class = match input.objects.get(Kind::PriorityClass, "", name) {
        Some(Object::PriorityClass(class)) => Some(&**class),
        _ => default.filter(|_| name.is_empty()),
    };
    let Some(class) = class else {
        let system = SYSTEM_CLASSES.iter().find(|(known, _)| *known == name);
        spec.priority = Some(system.map_or(0, |(_, value)| *value));
        return name.is_empty() || system.is_some();
    };
    spec.priority = Some(class.value);
    spec.priority_class_name = class.metadata.name.clone();
    if spec.preemption_policy.is_empty() {
        spec.preemption_policy = class.preemption_policy.clone();
    }
    true
}

fn default_requests(pod: &mut Pod, input: &Input) {
    let (metadata, spec) = (&pod.metadata, &mut *pod.spec);
    let ranges = input.objects.in_namespace(Kind::LimitRange, &metadata.namespace);
    let limits = (ranges.filter_map(Object::downcast::<LimitRange>))
        .flat_map(|range| &range.spec.limits)
        .filter(|limit| limit.subject == "Container");
    for container in spec.containers.iter_mut().chain(&mut spec.init_containers) {
        let Resources { requests, limits: own_limits } = &mut container.resources;
        fill(requests, own_limits);
        for Limit { default_request, default_limit, max, min, .. } in limits.clone() {
            [default_request, default_limit, max, min]
                .into_iter()
                .for_each(|it| fill(requests, it));
        }
    }
    // With limits for the whole pod, its requests are its containers', or else those limits.
    if !spec.resources.limits.is_empty() {
        let mut totals = container_totals(spec, |container| container.resources.requests.clone());
        totals.retain(|name| matches!(name, "cpu" | "memory"));
        fill(&mut totals, &spec.resources.limits);
        totals.retain(is_pod_level);
        fill(&mut spec.resources.requests, &totals);
    }
}

fn fill<V: Clone>(map: &mut Map<V>, defaults: &Map<V>) {
    defaults.iter().for_each(|(key, value)| map.insert_default(key, value.clone()));
}

pub(super) fn toleration_of(key: &str, effect: &str) -> Toleration {
    Toleration {
        key: key.into(),
        operator: "Exists".into(),
        effect: effect.into(),
        ..Default::default()
    }
}

fn tolerate_outages(spec: &mut PodSpec) {
    for key in [NOT_READY, UNREACHABLE] {
        let covers = |it: &Toleration| {
            (it.key == key || it.key.is_empty())
                && (it.effect == "NoExecute" || it.effect.is_empty())
        };
        if !spec.tolerations.iter().any(covers) {
            spec.tolerations.push(toleration_of(key, "NoExecute"));
        }
    }
}

/// False if the pod's class is unknown.
fn apply_runtime_class(spec: &mut PodSpec, input: &Input) -> bool {
    let class = input.objects.get(Kind::RuntimeClass, "", &spec.runtime_class_name);
    let Some(Object::RuntimeClass(class)) = class else {
        return spec.runtime_class_name.is_empty() || !spec.overhead.is_empty();
    };
    fill(&mut spec.overhead, &class.overhead.pod_fixed);
    fill(&mut spec.node_selector, &class.scheduling.node_selector);
    spec.tolerations.extend(class.scheduling.tolerations.iter().cloned());
    true
}
