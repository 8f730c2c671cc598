//! Applications, which both protocols describe in si.v1's words.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_engine::model::{AppState, Application, Name, Resources, Time};
use berth_proto::si::v1 as si;
use serde::Deserialize;

use super::{Invalid, id, labels, list, name, resources};
use crate::limits::MAX_LIST_ITEMS;

/// A tag that is malformed, and so ignored, as YuniKorn ignores it.
pub(crate) struct Complaint {
    pub(crate) application: Name,
    pub(crate) message: String,
}

pub(crate) fn application(
    message: &si::AddApplicationRequest,
    complaints: &mut Vec<Complaint>,
) -> Result<Application, Invalid> {
    let mut tags = Tags { tags: &message.tags, complaints: Vec::new() };
    let (user, groups) = message.ugi.as_ref().map_or(("", &[][..]), |ugi| (&ugi.user, &ugi.groups));
    let timeout = u64::try_from(message.execution_timeout_milli_seconds).unwrap_or(0);
    let application = Application {
        id: id(&message.application_id, "application id")?,
        queue: name(&message.queue_name, "queue name")?,
        user: name(user, "user name")?,
        groups: list(groups, MAX_LIST_ITEMS, "groups", |group| name(group, "group name"))?,
        tags: labels(&message.tags)?,
        namespace_max: tags.parse("namespace.resourcequota", quota),
        namespace_guaranteed: tags.parse("namespace.resourceguaranteed", quota),
        namespace_max_applications: tags
            .parse("namespace.resourcemaxapps", |text| text.parse().ok()),
        created: tags.parse("yunikorn.apache.org/creationTime", unix_seconds),
        forced: tags.parse("application.create.force", go_bool).unwrap_or(false),
        charged_queue: tags.parse("application.charged.queue", |path| id(path, "queue").ok()),
        placeholder_ask: resources(message.placeholder_ask.as_ref())?,
        placeholder_timeout: (timeout > 0).then(|| Duration::from_millis(timeout)),
        hard_gang: message.gang_scheduling_style == "Hard",
    };
    let complaint = |message| Complaint { application: application.id.clone(), message };
    complaints.extend(tags.complaints.into_iter().map(complaint));
    Ok(application)
}

struct Tags<'a> {
    tags: &'a BTreeMap<String, String>,
    complaints: Vec<String>,
}

impl Tags<'_> {
    fn parse<T>(&mut self, key: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let (_, text) =
            self.tags.iter().find(|(candidate, _)| candidate.eq_ignore_ascii_case(key))?;
        let value = parse(text);
        if value.is_none() && !text.is_empty() {
            self.complaints.push(format!("tag {key} cannot be {:?}", super::clipped(text)));
        }
        value
    }
}

/// The JSON form of a `Resource`, in which Go leaves out a zero `value`.
fn quota(json: &str) -> Option<Resources> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Resource {
        #[serde(default, alias = "Resources")]
        resources: BTreeMap<String, Quantity>,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Quantity {
        #[serde(default, alias = "Value")]
        value: i64,
    }
    let parsed: Resource = serde_json::from_str(json).ok()?;
    let message = parsed.resources.into_iter().map(|(name, amount)| (name, amount.value)).collect();
    resources(Some(&message)).ok()
}

pub(crate) fn unix_seconds(text: &str) -> Option<Time> {
    text.parse::<i64>().ok()?.checked_mul(1_000_000_000).map(Time)
}

fn go_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

pub(crate) fn application_update(id: &Name, state: AppState, time: Time) -> si::UpdatedApplication {
    si::UpdatedApplication {
        application_id: id.as_str().into(),
        state: format!("{state:?}"),
        state_transition_timestamp: time.0,
        message: format!("the application is now {state:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tagged(tags: &[(&str, &str)]) -> (Application, Vec<String>) {
        let message = si::AddApplicationRequest {
            application_id: "job".into(),
            tags: tags.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
            ..Default::default()
        };
        let mut complaints = Vec::new();
        let application = application(&message, &mut complaints).unwrap();
        (application, complaints.into_iter().map(|complaint| complaint.message).collect())
    }

    #[test]
    fn tags_are_read_as_yunikorn_writes_them() {
        let (application, complaints) = tagged(&[
            ("namespace.resourcequota", r#"{"resources":{"vcore":{"value":1000},"gpu":{}}}"#),
            ("Namespace.ResourceMaxApps", "3"),
            ("application.create.force", "True"),
            ("yunikorn.apache.org/creationTime", "2"),
        ]);
        assert_eq!(complaints, [""; 0]);
        assert_eq!(
            application.namespace_max,
            Some([("gpu", 0), ("vcore", 1000)].into_iter().collect())
        );
        assert_eq!(application.namespace_max_applications, Some(3));
        assert_eq!(application.created, Some(Time(2_000_000_000)));
        assert!(application.forced);
    }

    #[test]
    fn a_malformed_tag_is_ignored_and_named() {
        for (key, value) in [
            ("namespace.resourcequota", r#"{"vcore":1000}"#),
            ("namespace.resourceguaranteed", r#"{"resources":{"vcore":{"value":-1}}}"#),
            ("yunikorn.apache.org/creationTime", "9223372036854775807"),
        ] {
            let (application, complaints) = tagged(&[(key, value)]);
            assert_eq!(Application { tags: Default::default(), ..application }, tagged(&[]).0);
            assert!(matches!(&complaints[..], [complaint] if complaint.contains(key)));
        }
    }
}
