//! Which application, queue and user a pod belongs to, with YuniKorn's precedence.

use berth_proto::{berth::v1 as pb, si::v1 as si};
use smol_str::SmolStr;

use super::selector::strings;
use super::{Charge, Identity, NamespaceQuota, key_fault};
use crate::objects::{Map, Namespace, ObjectMeta, Pod, PriorityClass, unix_nanos};

pub(crate) const APP_ID: &str = "yunikorn.apache.org/app-id";
pub(crate) const QUEUE: &str = "yunikorn.apache.org/queue";
const ALLOW_PREEMPTION: &str = "yunikorn.apache.org/allow-preemption";
pub(super) const MOVABLE: &str = "berth.dev/movable";
/// The owners whose pods run until someone stops them. A Node owns its static pods.
const ENDLESS_OWNERS: [&str; 6] =
    ["ReplicaSet", "Deployment", "ReplicationController", "StatefulSet", "DaemonSet", "Node"];

pub fn application_id(pod: &Pod) -> String {
    named_application(pod).map_or_else(|| generated_id(&pod.metadata.namespace), String::from)
}

/// Whether the pod says which application it belongs to.
pub fn names_application(pod: &Pod) -> bool {
    named_application(pod).is_some()
}

pub(super) fn named_application(pod: &Pod) -> Option<&str> {
    setting(pod, APP_ID, &["applicationId", "spark-app-selector"])
}

/// Makes an id of a label's length. It is never cut into the namespace, or two would share it.
pub(super) fn generated_id(namespace: &str) -> String {
    let (prefix, suffix) = ("yunikorn-", "-autogen");
    let room = 63usize.saturating_sub(prefix.len() + namespace.len());
    [prefix, namespace, &suffix[..room.min(suffix.len())]].concat()
}

pub(crate) fn queue(pod: &Pod) -> &str {
    setting(pod, QUEUE, &["queue"]).unwrap_or_default()
}

fn setting<'a>(pod: &'a Pod, key: &str, legacy_labels: &[&str]) -> Option<&'a str> {
    let labels = &pod.metadata.labels;
    (labels.text(key).or_else(|| pod.metadata.annotations.text(key)))
        .or_else(|| legacy_labels.iter().find_map(|key| labels.text(key)))
}

/// Describes the application that `pod` would start. It is forced if the pod already runs.
pub fn application(pod: &Pod, namespace: Option<&Namespace>) -> si::AddApplicationRequest {
    charged_application(&Charge::new(Identity::of(pod)), pod.node().is_some(), pod, namespace)
}

/// Describes an application by its charge. The core admits a forced one whatever the rules say, and
/// to the charge's queue if that is known.
pub(crate) fn charged_application(
    charge: &Charge,
    is_forced: bool,
    first: &Pod,
    namespace: Option<&Namespace>,
) -> si::AddApplicationRequest {
    let quota =
        namespace.map(|it| NamespaceQuota::read(&it.metadata.name, &it.metadata.annotations));
    let mut tags = quota.unwrap_or_default().tags;
    tags.insert("namespace".into(), first.metadata.namespace.as_str().into());
    if let Some(created) = first.metadata.creation_timestamp {
        tags.insert("yunikorn.apache.org/creationTime".into(), created.as_second().to_string());
    }
    if is_forced {
        tags.insert("application.create.force".into(), "true".into());
    }
    if is_forced && !charge.queue.is_empty() {
        tags.insert("application.charged.queue".into(), charge.queue.to_string());
    }
    let Identity { queue, user, groups, .. } = &charge.asked;
    si::AddApplicationRequest {
        application_id: charge.application.to_string(),
        queue_name: queue.to_string(),
        ugi: Some(si::UserGroupInformation { user: user.to_string(), groups: strings(groups) }),
        tags,
        ..Default::default()
    }
}

/// Describes the pod, less its profile, its gang, and what follows from a bind or a nomination.
/// An empty `application_id` makes it another scheduler's pod.
pub fn ask(pod: &Pod, application_id: &str, class: Option<&PriorityClass>) -> pb::Ask {
    let Pod { metadata, spec, .. } = pod;
    let allows_preemption = |annotations: &Map| annotations.text(ALLOW_PREEMPTION)?.parse().ok();
    let allocation = si::Allocation {
        allocation_key: metadata.uid.as_str().into(),
        application_id: application_id.into(),
        priority: spec.priority.unwrap_or(0),
        preemption_policy: Some(si::PreemptionPolicy {
            allow_preempt_self: allows_preemption(&metadata.annotations)
                .or_else(|| allows_preemption(&class?.metadata.annotations))
                .unwrap_or(true),
            allow_preempt_other: spec.preemption_policy != "Never",
        }),
        ..Default::default()
    };
    let faults = (!application_id.is_empty())
        .then(|| [key_fault(metadata), Identity::fault(pod), is_movable(metadata).err()]);
    pb::Ask {
        allocation: Some(allocation),
        name: metadata.name.as_str().into(),
        created_unix_nanos: metadata.creation_timestamp.map_or(0, unix_nanos),
        terminating: metadata.is_deleting(),
        required_node: required_node(pod, application_id.is_empty())
            .map(|node| node.as_str().into())
            .unwrap_or_default(),
        gated: pod.is_gated(),
        faults: faults.into_iter().flatten().flatten().collect(),
        endless: is_endless(pod),
        // Nothing would make a pod with no owner again.
        movable: is_movable(metadata) == Ok(true) && !metadata.owner_references.is_empty(),
        deletion_unix_nanos: metadata.deletion_timestamp.map_or(0, unix_nanos),
        ..Default::default()
    }
}

pub(super) fn is_endless(pod: &Pod) -> bool {
    pod.metadata.owner_references.iter().any(|it| ENDLESS_OWNERS.contains(&&*it.kind))
}

/// Says how the Eviction API would see the pod.
pub fn health(pod: &Pod) -> pb::ask::Health {
    match (pod.status.phase.as_str(), pod.is_ready()) {
        ("Pending", _) => pb::ask::Health::Pending,
        (_, false) => pb::ask::Health::Unready,
        (_, true) => pb::ask::Health::Ready,
    }
}

fn is_movable(metadata: &ObjectMeta) -> Result<bool, String> {
    let Some(value) = metadata.annotations.text(MOVABLE) else { return Ok(false) };
    let fault = |_| format!("Annotation {MOVABLE} is {value:?}, and must be \"true\" or \"false\"");
    value.trim().to_ascii_lowercase().parse().map_err(fault)
}

/// Has the ask of a pod that does not say whether it is movable follow the pod's workload.
pub fn inherit_movable(ask: &mut pb::Ask, pod: &Pod, workload: &ObjectMeta) {
    match is_movable(workload) {
        _ if pod.metadata.annotations.text(MOVABLE).is_some() => {}
        Ok(movable) => ask.movable = movable,
        Err(fault) => ask.faults.push(format!("{fault}, on the pod's owner {}", workload.name)),
    }
}

/// When the pod began to run, in Unix nanoseconds. 0 if it is not bound, or that is not known.
pub fn started(pod: &Pod) -> i64 {
    let bound = || pod.scheduled_condition().filter(|it| it.status == "True")?.last_transition_time;
    pod.node().and_then(|_| pod.status.start_time.or_else(bound)).map_or(0, unix_nanos)
}

/// Finds the node that the pod is a part of: a static pod's, or the one to which the DaemonSet
/// controller has pinned it by a required affinity. A pod of ours is not static, whoever owns it.
fn required_node(pod: &Pod, is_foreign: bool) -> Option<&SmolStr> {
    let owned_by = |kind| pod.metadata.owner_references.iter().any(|owner| owner.kind == kind);
    if pod.node().is_some() && ((is_foreign && pod.is_static()) || owned_by("DaemonSet")) {
        return Some(&pod.spec.node_name);
    }
    let required = pod.spec.affinity.as_ref()?.node_affinity.required.as_ref()?;
    let mut fields = required.terms.iter().flat_map(|term| &term.match_fields);
    let pin = fields.find(|field| field.key == "metadata.name" && field.operator == "In")?;
    pin.values.first().filter(|_| owned_by("DaemonSet"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::translate::from_yaml;

    fn pod(labels: &str, annotations: &str) -> Pod {
        let metadata =
            format!("namespace: ns, labels: {{{labels}}}, annotations: {{{annotations}}}");
        from_yaml(&format!("metadata: {{{metadata}}}").replace("yk/", "yunikorn.apache.org/"))
    }

    #[test]
    fn ids_and_queues_follow_yunikorns_precedence() {
        for (labels, annotations, id, queue) in [
            ("", "", "yunikorn-ns-autogen", ""),
            ("spark-app-selector: s, queue: old", "", "s", "old"),
            ("spark-app-selector: s, applicationId: old, yk/app-id: ''", "", "old", ""),
            ("applicationId: old, queue: old", "yk/app-id: a, yk/queue: qa", "a", "qa"),
            ("yk/app-id: l, yk/queue: ql", "yk/app-id: a, yk/queue: qa", "l", "ql"),
        ] {
            let request = application(&pod(labels, annotations), None);
            assert_eq!((&*request.application_id, &*request.queue_name), (id, queue));
        }
        assert_eq!(generated_id(&"n".repeat(50)).len(), 63);
        assert!(generated_id(&format!("{}x", "n".repeat(62))).ends_with('x'));
    }

    #[test]
    fn a_bad_user_annotation_is_a_fault_only_on_a_pod_of_ours() {
        let good = pod("", r#"yk/user.info: '{"user": "sue", "groups": ["dev"]}'"#);
        let user = application(&good, None).ugi.unwrap();
        assert_eq!((&*user.user, user.groups), ("sue", vec!["dev".to_owned()]));
        let bad = pod("", "yk/user.info: sue");
        assert_eq!(application(&bad, None).ugi.unwrap().user, "nobody");
        assert!(ask(&bad, "app", None).faults[0].contains("user.info"));
        assert_eq!(ask(&bad, "", None).faults, [""; 0]);
    }

    #[test]
    fn a_pod_is_movable_only_if_it_has_an_owner_and_says_so_and_any_other_word_is_a_fault() {
        for (value, movable, faults) in
            [("true", true, 0), ("True", true, 0), ("false", false, 0), ("yes", false, 1)]
        {
            let mut pod = pod("", &format!("berth.dev/movable: '{value}'"));
            assert!(!ask(&pod, "app", None).movable, "it has no owner");
            pod.metadata.owner_references.to_mut().push(Default::default());
            let ask = ask(&pod, "app", None);
            assert_eq!((ask.movable, ask.faults.len()), (movable, faults), "{value}");
        }
    }

    #[test]
    fn a_pod_is_endless_if_its_controller_keeps_it_running() {
        for (kind, endless) in [("ReplicaSet", true), ("StatefulSet", true), ("Job", false)] {
            let owned =
                format!("metadata: {{ownerReferences: [{{kind: {kind}, controller: true}}]}}");
            assert_eq!(ask(&from_yaml(&owned), "", None).endless, endless, "{kind}");
        }
    }

    #[test]
    fn a_pods_own_preemption_annotation_outranks_its_class() {
        let class = PriorityClass {
            metadata: pod("", "yk/allow-preemption: 'false'").metadata,
            ..Default::default()
        };
        for (annotation, class, expected) in [
            ("", None, true),
            ("", Some(&class), false),
            ("yk/allow-preemption: 'true'", Some(&class), true),
            ("yk/allow-preemption: 'True'", Some(&class), false),
        ] {
            let allocation = ask(&pod("", annotation), "app", class).allocation.unwrap();
            assert_eq!(allocation.preemption_policy.unwrap().allow_preempt_self, expected);
        }
    }

    #[test]
    fn only_a_daemon_sets_pin_is_a_required_node() {
        let pinned = |owner| -> Pod {
            from_yaml(&format!(
                "{{metadata: {{ownerReferences: [{{kind: {owner}}}]}}, spec: {{affinity: {{nodeAffinity: {{
                  requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [
                    {{matchFields: [{{key: metadata.name, operator: In, values: [n1]}}]}}]}}}}}}}}}}"
            ))
        };
        assert_eq!(ask(&pinned("DaemonSet"), "app", None).required_node, "n1");
        assert_eq!(ask(&pinned("Job"), "app", None).required_node, "");
    }
}
