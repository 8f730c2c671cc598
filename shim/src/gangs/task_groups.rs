//! YuniKorn's task groups.

use std::sync::Arc;

use serde_json::{Value, json};

use super::census::Census;
use super::declaration::{Declaration, Group};
use super::member::{Member, Source, Step, Surroundings, Wish, malformed, member_count};
use super::template::{Template, field, placeholder};
use super::topology::{self, Level, Reach};
use crate::objects::{Pod, ResourceList};
use crate::translate::{application_id, profile, size};

const TASK_GROUPS: &str = "yunikorn.apache.org/task-groups";
const GROUP_NAME: &str = "yunikorn.apache.org/task-group-name";
const PARAMETERS: &str = "yunikorn.apache.org/schedulingPolicyParameters";

pub(super) fn is_named_by(pod: &Pod) -> bool {
    [GROUP_NAME, TASK_GROUPS].iter().any(|key| pod.metadata.annotations.text(key).is_some())
}

pub(super) fn member(pod: &Pod) -> Result<Option<Member>, String> {
    if !is_named_by(pod) {
        return Ok(None);
    }
    let group = pod.metadata.annotations.text(GROUP_NAME).unwrap_or_default();
    if declaration(pod)?.is_some_and(|gang| !gang.admits(group)) {
        let cause = format!("{group:?} is not among the groups in {TASK_GROUPS}");
        return Err(malformed(GROUP_NAME, &cause));
    }
    Ok(Some(Member {
        role: group.into(),
        path: vec![Step { level: Level::of_role(&pod.metadata), ..Step::named(group) }],
        wish: Wish { count: 0, reach: Reach::of_pod(&pod.metadata) },
        ..Member::of(&pod.metadata, "application", &application_id(pod), Source::TaskGroups)
    }))
}

/// Reads the task groups that the pod declares for its application.
pub fn declaration(pod: &Pod) -> Result<Option<Declaration>, String> {
    let annotations = &pod.metadata.annotations;
    let Some(json) = annotations.text(TASK_GROUPS) else { return Ok(None) };
    let mut gang = Declaration {
        id: format!("{}/application/{}", pod.metadata.namespace, application_id(pod)),
        groups: groups(json, pod).map_err(|cause| malformed(TASK_GROUPS, &cause))?,
        ..Declaration::default()
    };
    for parameter in annotations.text(PARAMETERS).unwrap_or_default().split_whitespace() {
        match parameter.split_once('=') {
            Some(("gangSchedulingStyle", style)) => gang.hard = style == "Hard",
            Some(("placeholderTimeoutInSeconds", seconds)) => {
                gang.timeout_millis = seconds.parse().unwrap_or(0i64).max(0).saturating_mul(1000);
            }
            _ => {}
        }
    }
    Ok(Some(gang))
}

impl Declaration {
    /// Whether a pod may name this task group. One that names none is outside the minimum.
    pub fn admits(&self, group: &str) -> bool {
        group.is_empty() || self.groups.iter().any(|it| it.name == group)
    }

    /// Adds to task groups the levels that their members ask.
    pub fn with_members(mut self, census: &Census, around: &dyn Surroundings) -> Self {
        for group in self.groups.iter_mut().filter(|group| group.level.is_none()) {
            let step = census.groups.get(&group.name).and_then(|tally| tally.path.first());
            group.level = step.and_then(|step| step.level.clone());
        }
        self.within(census.reach(), around)
    }
}

fn groups(json: &str, pod: &Pod) -> Result<Vec<Group>, String> {
    let written: Value =
        serde_json::from_str(json).map_err(|cause| format!("it is not JSON: {cause}"))?;
    let written = written.as_array().filter(|groups| !groups.is_empty());
    let mut groups: Vec<Group> = Vec::new();
    for (index, written) in written.ok_or("it is not a list of groups")?.iter().enumerate() {
        let group = group(written, pod).map_err(|cause| format!("group {}: {cause}", index + 1))?;
        if groups.iter().any(|earlier| earlier.name == group.name) {
            return Err(format!("two groups are named {:?}", group.name));
        }
        groups.push(group);
    }
    Ok(groups)
}

fn group(written: &Value, declarer: &Pod) -> Result<Group, String> {
    let name = field(written, "name").as_str().filter(|name| !name.is_empty());
    let name = name.ok_or("name is missing")?;
    let count =
        field(written, "minMember").as_i64().ok_or("minMember is missing or not a number")?;
    let min_members = member_count(count).map_err(|cause| format!("minMember {cause}"))?;
    check_resources(field(written, "minResource"))
        .map_err(|cause| format!("minResource {cause}"))?;

    // It repeats the declaration, so that a restart finds the gang from its placeholders alone.
    let mut pod = placeholder(written, declarer);
    let annotations = &mut pod["metadata"]["annotations"];
    annotations[GROUP_NAME] = json!(name);
    for key in [TASK_GROUPS, PARAMETERS, topology::REQUIRED, topology::PREFERRED] {
        declarer
            .metadata
            .annotations
            .text(key)
            .into_iter()
            .for_each(|it| annotations[key] = json!(it));
    }
    let decoded: Pod = serde_json::from_str(&pod.to_string()).map_err(without_position)?;
    Ok(Group {
        name: name.into(),
        role: name.into(),
        min_members,
        level: Level::of_role(&decoded.metadata),
        is_needed: true,
        template: Some(Arc::new(Template { profile: profile(&decoded), placeholder: Some(pod) })),
        ..Group::default()
    })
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

/// Drops the position from an error, since it is in text that the user never saw.
fn without_position(error: serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).into()
}
