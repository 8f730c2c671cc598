//! YuniKorn's task groups, and the placeholder pods for their absent members.

use berth_proto::berth::v1 as pb;
use serde_json::{Value, json};

use super::application::{APP_ID, QUEUE, queue};
use super::charge::USER_INFO;
use super::gang::{TOPOLOGY_ANNOTATIONS, member_count};
use super::{GangDeclaration, GroupDeclaration, application_id, gang_topology, profile, size};
use crate::objects::{Pod, ResourceList};

pub(super) const TASK_GROUPS: &str = "yunikorn.apache.org/task-groups";
pub(super) const GROUP_NAME: &str = "yunikorn.apache.org/task-group-name";
const PARAMETERS: &str = "yunikorn.apache.org/schedulingPolicyParameters";
const PLACEHOLDER: &str = "internal.yunikorn.apache.org/placeholder";
const PLACEHOLDER_IMAGE: &str = "registry.k8s.io/pause:3.10";

/// What an absent member of a task group would look like.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    pub profile: pb::Profile,
    /// The placeholder pod's manifest, less its name and owner.
    pub pod: Value,
}

pub fn is_placeholder(pod: &Pod) -> bool {
    pod.metadata.annotations.text(PLACEHOLDER) == Some("true")
}

pub(super) fn declaration(id: String, json: &str, pod: &Pod) -> Result<GangDeclaration, String> {
    let written: Value =
        serde_json::from_str(json).map_err(|cause| format!("it is not JSON: {cause}"))?;
    let written = written.as_array().filter(|groups| !groups.is_empty());
    let mut gang =
        GangDeclaration { id, topology: gang_topology(&pod.metadata), ..Default::default() };
    for (index, written) in written.ok_or("it is not a list of groups")?.iter().enumerate() {
        let group = group(written, pod).map_err(|cause| format!("group {}: {cause}", index + 1))?;
        if gang.groups.iter().any(|earlier| earlier.name == group.name) {
            return Err(format!("two groups are named {:?}", group.name));
        }
        gang.groups.push(group);
    }
    let parameters = pod.metadata.annotations.text(PARAMETERS).unwrap_or_default();
    for parameter in parameters.split_whitespace() {
        match parameter.split_once('=') {
            Some(("gangSchedulingStyle", style)) => gang.hard = style == "Hard",
            Some(("placeholderTimeoutInSeconds", seconds)) => {
                gang.timeout_millis = seconds.parse().unwrap_or(0i64).max(0).saturating_mul(1000);
            }
            _ => {}
        }
    }
    Ok(gang)
}

fn group(written: &Value, declarer: &Pod) -> Result<GroupDeclaration, String> {
    let name = field(written, "name").as_str().filter(|name| !name.is_empty());
    let name = name.ok_or("name is missing")?;
    let count =
        field(written, "minMember").as_i64().ok_or("minMember is missing or not a number")?;
    let min_members = member_count(count).map_err(|cause| format!("minMember {cause}"))?;
    check_resources(field(written, "minResource"))
        .map_err(|cause| format!("minResource {cause}"))?;

    let pod = placeholder(name, written, declarer);
    let decoded = serde_json::from_str(&pod.to_string()).map_err(without_position)?;
    let template = Some(Template { profile: profile(&decoded), pod });
    Ok(GroupDeclaration { name: name.into(), min_members, template })
}

/// Finds a key whatever its case, as Go does.
fn field<'a>(group: &'a Value, name: &str) -> &'a Value {
    let mut fields = group.as_object().into_iter().flatten();
    fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or(&Value::Null, |(_, value)| value)
}

fn check_resources(written: &Value) -> Result<(), String> {
    if written.is_null() {
        return Err("is missing".into());
    }
    let resources: ResourceList = serde_json::from_str(&written.to_string())
        .map_err(|cause| format!("is unreadable: {}", without_position(cause)))?;
    for (name, &quantity) in resources.iter() {
        if !size::is_container_resource(name) {
            return Err(format!("names {name:?}, which a container cannot request"));
        }
        size::amount(name, quantity).map_err(|cause| format!("{name}: {cause}"))?;
    }
    Ok(())
}

/// Drops the error's position, which is in text that the user never saw.
fn without_position(error: serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).into()
}

/// Makes a placeholder's manifest. It repeats the declaration, so that a restart finds the gang from its placeholders alone.
fn placeholder(name: &str, group: &Value, declarer: &Pod) -> Value {
    let mut annotations = field(group, "annotations").as_object().cloned().unwrap_or_default();
    let topology = TOPOLOGY_ANNOTATIONS.map(|(key, _)| key);
    let copied = [TASK_GROUPS, PARAMETERS, USER_INFO].into_iter().chain(topology);
    let copied = copied.filter_map(|key| Some((key, declarer.metadata.annotations.text(key)?)));
    let id = application_id(declarer);
    let own = [(APP_ID, &*id), (QUEUE, queue(declarer)), (GROUP_NAME, name), (PLACEHOLDER, "true")];
    annotations.extend(copied.chain(own).map(|(key, value)| (key.into(), value.into())));

    let resources = field(group, "minResource");
    let secrets = declarer.spec.image_pull_secrets.iter().map(|it| json!({"name": it.name}));
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "namespace": declarer.metadata.namespace,
            "labels": field(group, "labels"),
            "annotations": annotations,
        },
        "spec": {
            "schedulerName": declarer.spec.scheduler_name,
            "priorityClassName": declarer.spec.priority_class_name,
            "imagePullSecrets": secrets.collect::<Value>(),
            "nodeSelector": field(group, "nodeSelector"),
            "tolerations": field(group, "tolerations"),
            "affinity": field(group, "affinity"),
            "topologySpreadConstraints": field(group, "topologySpreadConstraints"),
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            // Enough for the `restricted` Pod Security Standard.
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "pause",
                "image": PLACEHOLDER_IMAGE,
                "resources": {"requests": resources, "limits": resources},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::translate::{gang_member, gang_of_pod};

    fn driver(groups: &str) -> Pod {
        let mut pod = Pod::default();
        pod.metadata.labels.insert("spark-app-selector", "spark-1");
        let annotations = &mut pod.metadata.annotations;
        annotations.insert(TASK_GROUPS, groups);
        annotations.insert(GROUP_NAME, "a");
        annotations.insert(PARAMETERS, "placeholderTimeoutInSeconds=60 gangSchedulingStyle=Hard");
        pod
    }

    #[test]
    fn a_placeholder_keeps_its_groups_rules_and_declares_the_same_gang() {
        let pod = driver(
            r#"[{"Name": "a", "minmember": 4, "minResource": {"cpu": 2, "memory": "4G"},
                 "tolerations": [{"key": "k", "value": "ml"}, {"key": "k", "value": "etl"}]}]"#,
        );
        let gang = gang_of_pod(&pod).unwrap().unwrap();
        assert_eq!((gang.hard, gang.timeout_millis, gang.groups[0].min_members), (true, 60_000, 4));
        let template = gang.groups[0].template.as_ref().unwrap();
        let size = [("vcore", 2000), ("memory", 4_000_000_000), ("pods", 1)];
        assert_eq!(template.profile.resources, Some(size.into_iter().collect()));
        assert_eq!(template.profile.tolerations.len(), 2);

        let placeholder: Pod = serde_json::from_str(&template.pod.to_string()).unwrap();
        assert!(is_placeholder(&placeholder) && !is_placeholder(&pod));
        assert_eq!(gang_of_pod(&placeholder), Ok(Some(gang)));
    }

    #[test]
    fn a_malformed_declaration_names_its_cause() {
        let group = |rest: &str| format!(r#"[{{"name": "a", "minMember": 1, {rest}}}]"#);
        for (groups, cause) in [
            ("[{".into(), "not JSON"),
            ("{}".into(), "not a list"),
            (r#"[{"minMember": 1}]"#.into(), "group 1: name is missing"),
            (r#"[{"name": "a", "minMember": 0}]"#.into(), "minMember 0 is not between"),
            (group(r#""labels": {}"#), "minResource is missing"),
            (group(r#""minResource": {"cpu": "-1"}"#), "negative"),
            (group(r#""minResource": {"pods": 1}"#), "cannot request"),
            (group(r#""minResource": {"memory": "1GB"}"#), "\"1GB\" is not a quantity"),
            (group(r#""minResource": {}, "tolerations": 3"#), "expected a sequence"),
            (group(r#""minResource": {}"#).replace("\"a\"", "\"b\""), "not among the groups"),
        ] {
            let warning = gang_member(&driver(&groups)).unwrap_err();
            assert!(warning.contains(cause), "{warning}");
        }
    }
}
