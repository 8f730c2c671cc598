//! What a member that does not exist yet would look like, and the placeholder pod that stands in for it.

use berth_proto::berth::v1 as pb;
use serde_json::{Value, json};

use super::member::{Member, Source, Step};
use crate::Options;
use crate::objects::{NodeSelectorTerm, Pod, Requirement, Toleration};
use crate::translate::{self, APP_ID, QUEUE, USER_INFO, size};

const PLACEHOLDER: &str = "internal.yunikorn.apache.org/placeholder";
/// On a placeholder of a derived gang: the gang's id less its namespace, and the group.
const GANG: &str = "berth.dev/placeholder-for";
const GROUP: &str = "berth.dev/placeholder-group";

#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    pub profile: pb::Profile,
    /// The placeholder pod's manifest, less its name and owner. With none, the room is held unseen.
    pub placeholder: Option<Value>,
}

pub fn is_placeholder(pod: &Pod) -> bool {
    pod.metadata.annotations.text(PLACEHOLDER) == Some("true")
}

pub(super) fn placeholder_member(pod: &Pod) -> Option<Member> {
    let (namespace, annotations) = (&pod.metadata.namespace, &pod.metadata.annotations);
    let gang = annotations.text(GANG).filter(|_| is_placeholder(pod))?;
    Some(Member {
        gang: format!("{namespace}/{gang}"),
        source: Source::Placeholder,
        path: vec![Step::named(annotations.text(GROUP)?)],
        ..Member::default()
    })
}

impl Template {
    /// From the pod that an operator will create. With a `member`, which is one that exists, it
    /// gets placeholders.
    pub(super) fn of(mut pod: Pod, gang: &str, member: Option<&Pod>) -> Self {
        // Its claims may not exist until it does.
        let spec = &mut *pod.spec;
        spec.volumes.clear();
        for container in spec.containers.iter_mut().chain(&mut spec.init_containers) {
            let resources = &mut container.resources;
            resources
                .limits
                .iter()
                .for_each(|(name, it)| resources.requests.insert_default(name, *it));
        }
        // A placeholder's claims would keep their devices from the member that replaces it.
        let placeholder = member.filter(|_| pod.spec.resource_claims.is_empty()).map(|member| {
            // It gets none of the template's labels, by which operators and Services would take it for real.
            let mut placeholder = placeholder(&placement(&pod), member);
            placeholder["metadata"]["annotations"][GANG] =
                json!(gang.split_once('/').map(|it| it.1));
            placeholder["spec"]["priorityClassName"] = json!(pod.spec.priority_class_name);
            placeholder
        });
        Self { profile: translate::profile(&pod), placeholder }
    }

    /// The manifest of a placeholder for the named group.
    pub fn manifest(&self, group: &str) -> Option<Value> {
        let mut pod = self.placeholder.clone()?;
        let annotations = &mut pod["metadata"]["annotations"];
        if annotations.get(GANG).is_some() {
            annotations[GROUP] = json!(group);
        }
        Some(pod)
    }
}

/// A pod's size and its rules about nodes, as a task group spells them.
fn placement(pod: &Pod) -> Value {
    let toleration = |Toleration { key, operator, value, effect, .. }: &Toleration| json!({"key": key, "operator": operator, "value": value, "effect": effect});
    let rules = |rules: &[Requirement]| -> Value {
        let rule =
            |it: &Requirement| json!({"key": it.key, "operator": it.operator, "values": it.values});
        rules.iter().map(rule).collect()
    };
    let term = |NodeSelectorTerm { match_expressions, match_fields }: &NodeSelectorTerm| json!({"matchExpressions": rules(match_expressions), "matchFields": rules(match_fields)});
    let required = pod.spec.affinity.as_ref().and_then(|it| it.node_affinity.required.as_ref());
    let affinity = required.map(|required| {
        let terms: Value = required.terms.iter().map(term).collect();
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}})
    });
    json!({
        "minResource": size::pod_requests(pod),
        "nodeSelector": pod.spec.node_selector,
        "tolerations": pod.spec.tolerations.iter().map(toleration).collect::<Value>(),
        "affinity": affinity,
    })
}

/// Reads a task group's field. Keys match whatever their case, as they do in Go.
pub(super) fn field<'a>(group: &'a Value, name: &str) -> &'a Value {
    let mut fields = group.as_object().into_iter().flatten();
    fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or(&Value::Null, |(_, value)| value)
}

/// Makes a pod that takes a task group's room, in the application, queue and name of `member`.
pub(super) fn placeholder(group: &Value, member: &Pod) -> Value {
    let mut annotations = field(group, "annotations").as_object().cloned().unwrap_or_default();
    // The placeholder is created with Berth's own rights, so a tenant must not speak through it.
    annotations
        .retain(|key, _| key != USER_INFO && key != APP_ID && !key.starts_with("berth.dev/"));
    let id = translate::names_application(member).then(|| translate::application_id(member));
    let own = [
        (APP_ID, id.as_deref()),
        (QUEUE, Some(translate::queue(member))),
        (USER_INFO, member.metadata.annotations.text(USER_INFO)),
        (PLACEHOLDER, Some("true")),
    ];
    annotations
        .extend(own.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into()))));

    let resources = field(group, "minResource");
    let secrets = member.spec.image_pull_secrets.iter().map(|it| json!({"name": it.name}));
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "namespace": member.metadata.namespace,
            "labels": field(group, "labels"),
            "annotations": annotations,
        },
        "spec": {
            "schedulerName": member.spec.scheduler_name,
            "priorityClassName": member.spec.priority_class_name,
            "imagePullSecrets": secrets.collect::<Value>(),
            "nodeSelector": field(group, "nodeSelector"),
            "tolerations": field(group, "tolerations"),
            "affinity": field(group, "affinity"),
            "topologySpreadConstraints": field(group, "topologySpreadConstraints"),
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            // Enough for the `restricted` Pod Security Standard.
            "securityContext": {
                "runAsNonRoot": true, "runAsUser": 65535, "runAsGroup": 65535,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [{
                "name": "pause",
                "image": Options::PLACEHOLDER_IMAGE,
                "resources": {"requests": resources, "limits": resources},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}
