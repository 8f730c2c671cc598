//! Which application, queue and user a pod belongs to, with YuniKorn's precedence.

use std::collections::BTreeMap;

use berth_proto::{berth::v1 as pb, si::v1 as si};
use serde_json::json;
use smol_str::SmolStr;

use super::size;
use crate::objects::{
    Map, Namespace, Pod, PriorityClass, Quantity, ResourceList, objects, unix_nanos,
};

pub(super) const APP_ID: &str = "yunikorn.apache.org/app-id";
pub(super) const QUEUE: &str = "yunikorn.apache.org/queue";
pub(crate) const USER_INFO: &str = "yunikorn.apache.org/user.info";
const ALLOW_PREEMPTION: &str = "yunikorn.apache.org/allow-preemption";

objects! {
    pub(crate) struct UserInfo {
        "user" => user: String,
        "groups" => groups: Vec<String>,
    }
}

pub fn application_id(pod: &Pod) -> String {
    named_application(pod).map_or_else(|| generated_id(&pod.metadata.namespace), String::from)
}

/// Whether the pod says which application it belongs to.
pub fn names_application(pod: &Pod) -> bool {
    named_application(pod).is_some()
}

fn named_application(pod: &Pod) -> Option<&str> {
    setting(pod, APP_ID, &["applicationId", "spark-app-selector"])
}

/// Makes an id of a label's length. It is never cut into the namespace, or two would share it.
fn generated_id(namespace: &str) -> String {
    let mut id = format!("yunikorn-{namespace}");
    id.extend("-autogen".chars().take(63usize.saturating_sub(id.len())));
    id
}

pub(super) fn queue(pod: &Pod) -> &str {
    setting(pod, QUEUE, &["queue"]).unwrap_or_default()
}

fn setting<'a>(pod: &'a Pod, key: &str, legacy_labels: &[&str]) -> Option<&'a str> {
    let labels = &pod.metadata.labels;
    (labels.text(key).or_else(|| pod.metadata.annotations.text(key)))
        .or_else(|| legacy_labels.iter().find_map(|key| labels.text(key)))
}

/// The application that `pod` starts. It is forced if the pod already runs.
pub fn application(pod: &Pod, namespace: Option<&Namespace>) -> si::AddApplicationRequest {
    let mut tags = namespace.map(|it| namespace_tags(&it.metadata.annotations)).unwrap_or_default();
    tags.insert("namespace".into(), pod.metadata.namespace.as_str().into());
    if let Some(created) = pod.metadata.creation_timestamp {
        tags.insert("yunikorn.apache.org/creationTime".into(), created.as_second().to_string());
    }
    if pod.node().is_some() {
        tags.insert("application.create.force".into(), "true".into());
    }
    let UserInfo { user, groups } = user_info(pod)
        .ok()
        .flatten()
        .unwrap_or_else(|| UserInfo { user: "nobody".into(), groups: Vec::new() });
    si::AddApplicationRequest {
        application_id: application_id(pod),
        queue_name: queue(pod).into(),
        ugi: Some(si::UserGroupInformation { user, groups }),
        tags,
        ..Default::default()
    }
}

fn user_info(pod: &Pod) -> Result<Option<UserInfo>, String> {
    let Some(text) = pod.metadata.annotations.text(USER_INFO) else { return Ok(None) };
    let info: UserInfo = serde_json::from_str(text).map_err(|cause| {
        format!("Annotation {USER_INFO} is malformed, so the user is nobody: {cause}")
    })?;
    Ok(Some(info).filter(|info| !info.user.is_empty()))
}

fn namespace_tags(annotations: &Map) -> BTreeMap<String, String> {
    let read = |name: &str| annotations.text(&format!("yunikorn.apache.org/{name}"));
    // What is malformed goes on as it is written, and the core raises a warning.
    let resources = |name| {
        let json = read(name)?;
        serde_json::from_str(json).ok().and_then(resource_tag).or_else(|| Some(json.to_owned()))
    };
    let deprecated_quota = || {
        let limit = |name| read(&format!("namespace.max.{name}"))?.parse::<Quantity>().ok();
        Some(["cpu", "memory"].into_iter().filter_map(|name| Some((name, limit(name)?))).collect())
    };
    let quota = match read("namespace.quota") {
        Some(_) => resources("namespace.quota"),
        None => deprecated_quota().and_then(resource_tag),
    };
    let max_applications = read("namespace.maxApps").filter(|text| text.parse() != Ok(0u64));
    [
        ("namespace.resourcequota", quota),
        ("namespace.resourceguaranteed", resources("namespace.guaranteed")),
        ("namespace.resourcemaxapps", max_applications.map(String::from)),
        ("namespace.parentqueue", read("parentqueue").map(String::from)),
    ]
    .into_iter()
    .filter_map(|(tag, value)| Some((tag.into(), value?)))
    .collect()
}

/// The JSON form of an si.v1 Resource. `None` if it is empty or holds a bad amount.
fn resource_tag(resources: ResourceList) -> Option<String> {
    let amounts = resources.iter().map(|(name, &quantity)| {
        let (name, value) = size::amount(name, quantity).ok()?;
        Some((name.to_owned(), json!({"value": value})))
    });
    let amounts: serde_json::Map<_, _> = amounts.collect::<Option<_>>()?;
    (!amounts.is_empty()).then(|| json!({"resources": amounts}).to_string())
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
    pb::Ask {
        allocation: Some(allocation),
        name: metadata.name.as_str().into(),
        created_unix_nanos: metadata.creation_timestamp.map_or(0, unix_nanos),
        terminating: metadata.is_deleting(),
        required_node: required_node(pod).map(|node| node.as_str().into()).unwrap_or_default(),
        gated: pod.is_gated(),
        warnings: user_info(pod).err().filter(|_| !application_id.is_empty()).into_iter().collect(),
        ..Default::default()
    }
}

/// When the pod began to run, in Unix nanoseconds. 0 if it is not bound, or that is not known.
pub fn started(pod: &Pod) -> i64 {
    let bound = || pod.scheduled_condition().filter(|it| it.status == "True")?.last_transition_time;
    pod.node().and_then(|_| pod.status.start_time.or_else(bound)).map_or(0, unix_nanos)
}

/// Finds the node that the pod is a part of: a static pod's, or the one to which the DaemonSet
/// controller has pinned it by a required affinity.
fn required_node(pod: &Pod) -> Option<&SmolStr> {
    let owned_by = |kind| pod.metadata.owner_references.iter().any(|owner| owner.kind == kind);
    if pod.node().is_some() && (owned_by("Node") || owned_by("DaemonSet")) {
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
    fn a_bad_user_annotation_means_nobody_and_a_warning() {
        let good = pod("", r#"yk/user.info: '{"user": "sue", "groups": ["dev"]}'"#);
        let user = application(&good, None).ugi.unwrap();
        assert_eq!((&*user.user, user.groups), ("sue", vec!["dev".to_owned()]));
        let bad = pod("", "yk/user.info: sue");
        assert_eq!(application(&bad, None).ugi.unwrap().user, "nobody");
        assert!(ask(&bad, "app", None).warnings[0].contains("user.info"));
    }

    #[test]
    fn namespace_annotations_become_tags() {
        let tags = |annotations| namespace_tags(&pod("", annotations).metadata.annotations);
        let both = tags(
            r#"yk/namespace.quota: '{"cpu": "1.5"}', yk/namespace.max.memory: 1Ki,
               yk/namespace.maxApps: '3', yk/parentqueue: root.a"#,
        );
        assert_eq!(both["namespace.resourcequota"], r#"{"resources":{"vcore":{"value":1500}}}"#);
        assert_eq!(both["namespace.resourcemaxapps"], "3");
        assert_eq!(both["namespace.parentqueue"], "root.a");
        assert_eq!(
            tags("yk/namespace.max.memory: 1Ki")["namespace.resourcequota"],
            r#"{"resources":{"memory":{"value":1024}}}"#
        );
        let malformed = tags("yk/namespace.quota: lots, yk/namespace.maxApps: '-1'");
        assert_eq!(Vec::from_iter(malformed.into_values()), ["-1", "lots"]);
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
