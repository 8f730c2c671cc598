//! Which nodes the DaemonSet controller makes a pod for, and how it ties the pod to its node.

use foldhash::HashSet;
use smol_str::SmolStr;

use super::is_active;
use crate::manifest::admission::{NOT_READY, UNREACHABLE, toleration_of};
use crate::manifest::input::Objects;
use crate::objects::{
    Node, NodeSelector, NodeSelectorTerm, Pod, PodSpec, Requirement, Taint, Toleration,
};

const NAME_FIELD: &str = "metadata.name";

pub(super) fn add_tolerations(spec: &mut PodSpec) {
    let conditions = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"];
    let conditions =
        conditions.into_iter().chain(spec.host_network.then_some("network-unavailable"));
    spec.tolerations.extend([NOT_READY, UNREACHABLE].map(|key| toleration_of(key, "NoExecute")));
    spec.tolerations.extend(
        conditions.map(|it| toleration_of(&format!("node.kubernetes.io/{it}"), "NoSchedule")),
    );
}

/// The nodes that should run the pod and have none of the set's, in order of name.
pub(super) fn uncovered_nodes<'a>(
    template: &Pod,
    existing: &[&Pod],
    objects: &'a Objects,
) -> Vec<&'a SmolStr> {
    let covered: HashSet<&str> =
        existing.iter().filter(|pod| is_active(pod)).filter_map(|pod| node_of(pod)).collect();
    let nodes = objects.nodes().filter(|node| should_run(&template.spec, node));
    nodes.map(|node| &node.metadata.name).filter(|name| !covered.contains(name.as_str())).collect()
}

/// Where a DaemonSet's pod runs, or is meant to.
pub(in crate::manifest) fn node_of(pod: &Pod) -> Option<&str> {
    pod.node().or_else(|| {
        let required = pod.spec.affinity.as_ref()?.node_affinity.required.as_ref()?;
        let mut fields = required.terms.iter().flat_map(|term| &term.match_fields);
        let pin = fields.find(|field| field.key == NAME_FIELD && field.operator == "In")?;
        pin.values.first().map(SmolStr::as_str)
    })
}

/// The pin replaces the template's required terms.
pub(super) fn pin(pod: &mut Pod, node: &SmolStr) {
    let field =
        Requirement { key: NAME_FIELD.into(), operator: "In".into(), values: vec![node.clone()] };
    let term = NodeSelectorTerm { match_fields: vec![field], ..Default::default() };
    pod.spec.affinity.get_or_insert_default().node_affinity.required =
        Some(NodeSelector { terms: vec![term] });
}

fn should_run(spec: &PodSpec, node: &Node) -> bool {
    let (name, labels) = (&node.metadata.name, &node.metadata.labels);
    let holds = |term: &NodeSelectorTerm| {
        !(term.match_expressions.is_empty() && term.match_fields.is_empty())
            && term.match_expressions.iter().all(|rule| rule.matches(labels.get(&rule.key)))
            && term
                .match_fields
                .iter()
                .all(|rule| rule.matches((rule.key == NAME_FIELD).then_some(name)))
    };
    let required = spec.affinity.as_ref().and_then(|it| it.node_affinity.required.as_ref());
    let mut taints = node.spec.taints.iter().filter(|taint| taint.effect != "PreferNoSchedule");
    (spec.node_name.is_empty() || spec.node_name == *name)
        && spec.node_selector.iter().all(|(key, value)| labels.get(key) == Some(value))
        && required.is_none_or(|required| required.terms.iter().any(holds))
        && taints.all(|taint| spec.tolerations.iter().any(|it| tolerates(it, taint)))
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    (toleration.effect.is_empty() || toleration.effect == taint.effect)
        && (toleration.key.is_empty() || toleration.key == taint.key)
        && (toleration.operator == "Exists" || toleration.value == taint.value)
}
