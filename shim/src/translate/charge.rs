//! Whom a pod's usage is charged to, and the record of it that a bind leaves on the pod.

use std::collections::BTreeMap;

use berth_proto::berth::v1 as pb;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use smol_str::{SmolStr, format_smolstr};

use super::application::{generated_id, named_application, queue};
use super::keys::nearest;
use crate::objects::{Pod, objects};

pub(crate) const CHARGE: &str = "berth.dev/charge";
pub(crate) const USER_INFO: &str = "yunikorn.apache.org/user.info";
const VERSION: u32 = 1;
const NOBODY: &str = "nobody";

/// Below the core's limits, with room for the namespace that may be added to an id.
const MAX_NAME_BYTES: usize = 900;
const MAX_GROUPS: usize = 4_096;

objects! {
    pub(crate) struct UserInfo {
        "user" => user: String,
        "groups" => groups: Vec<String>,
    }
}

/// The application, queue and user that a pod names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub application: SmolStr,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub queue: SmolStr,
    pub user: SmolStr,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<SmolStr>,
}

/// What the core made of an identity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Charge {
    version: u32,
    /// The application's id in the core.
    pub application: SmolStr,
    /// The full path. Empty while the core has not said.
    pub queue: SmolStr,
    pub asked: Identity,
}

impl Identity {
    /// Reads what the pod names. If that is beyond the limits, it names nothing.
    pub fn of(pod: &Pod) -> Self {
        let named = Some(Self::as_written(pod)).filter(|named| named.excess().is_none());
        let mut identity = named.unwrap_or_else(|| Self { user: NOBODY.into(), ..Self::default() });
        if identity.application.is_empty() {
            identity.application = generated_id(&pod.metadata.namespace).into();
        }
        identity
    }

    /// The application is empty if the pod names none.
    fn as_written(pod: &Pod) -> Self {
        let info = user_info(pod).ok().flatten();
        Self {
            application: named_application(pod).unwrap_or_default().into(),
            queue: queue(pod).into(),
            user: info.as_ref().map_or(NOBODY, |info| &info.user).into(),
            groups: info.iter().flat_map(|info| &info.groups).map(SmolStr::from).collect(),
        }
    }

    /// Says why the pod's identity cannot be read, if it cannot.
    pub fn fault(pod: &Pod) -> Option<String> {
        let malformed = |cause| format!("Annotation {USER_INFO} is malformed: {cause}");
        user_info(pod).err().map(malformed).or_else(|| Self::as_written(pod).excess())
    }

    fn excess(&self) -> Option<String> {
        if self.groups.len() > MAX_GROUPS {
            return Some(format!("Annotation {USER_INFO} has more than {MAX_GROUPS} groups"));
        }
        let names =
            [("application id", &self.application), ("queue", &self.queue), ("user", &self.user)];
        let mut names = names.into_iter().chain(self.groups.iter().map(|group| ("group", group)));
        let (what, _) = names.find(|(_, name)| name.len() > MAX_NAME_BYTES)?;
        Some(format!("The {what} that the pod names is longer than {MAX_NAME_BYTES} bytes"))
    }

    pub fn is_generated(&self, namespace: &str) -> bool {
        self.application == generated_id(namespace)
    }

    /// Takes from the application's first pod what this one leaves open. A service account stands
    /// for whoever started the application, as when Spark's driver creates the executors.
    pub fn complete_from(&mut self, first: &Self) {
        if self.queue.is_empty() {
            self.queue.clone_from(&first.queue);
        }
        let is_open = self.user == NOBODY || self.user.starts_with("system:serviceaccount:");
        if is_open || self.user == first.user {
            (self.user, self.groups) = (first.user.clone(), first.groups.clone());
        }
    }
}

impl Charge {
    pub fn new(asked: Identity) -> Self {
        let application = asked.application.clone();
        Self { version: VERSION, application, queue: SmolStr::default(), asked }
    }

    /// Reads a record. `None` if it is damaged, or of a version that this release does not know.
    pub fn read(record: &str) -> Option<Self> {
        serde_json::from_str(record).ok().filter(|it: &Self| {
            let is_sound = (1..=MAX_NAME_BYTES + 100).contains(&it.application.len());
            it.version == VERSION && is_sound && it.asked.excess().is_none()
        })
    }

    pub fn record(&self) -> SmolStr {
        serde_json::to_string(self).unwrap_or_default().into()
    }
}

/// The part of a record that is the pod's own, and not its application's.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodPart {
    gang_minimum: u32,
    cost: Option<Cost>,
}

#[derive(Deserialize)]
struct Cost {
    flavor: String,
    resources: BTreeMap<String, i64>,
}

/// Adds to a record the minimum that the pod's gang has at its bind.
pub(crate) fn with_gang_minimum(record: &str, minimum: u32) -> SmolStr {
    with_field(record, "gangMinimum", minimum.into())
}

/// Adds to a record what the pod costs on its node, for a ledger that was stored before its bind.
pub(crate) fn with_cost(record: &str, cost: &pb::Charged) -> SmolStr {
    with_field(
        record,
        "cost",
        serde_json::json!({"flavor": cost.flavor, "resources": cost.resources}),
    )
}

pub(crate) fn cost(record: &str) -> Option<pb::Charged> {
    let Cost { flavor, resources } = serde_json::from_str::<PodPart>(record).ok()?.cost?;
    Some(pb::Charged { flavor, resources, ..Default::default() })
}

fn with_field(record: &str, name: &str, value: serde_json::Value) -> SmolStr {
    let fields = record.strip_suffix('}').unwrap_or(record);
    format_smolstr!(r#"{fields},"{name}":{value}}}"#)
}

/// 0 if the record has none.
pub(crate) fn gang_minimum(record: &str) -> u32 {
    serde_json::from_str::<PodPart>(record).unwrap_or_default().gang_minimum
}

fn user_info(pod: &Pod) -> Result<Option<UserInfo>, String> {
    let Some(text) = pod.metadata.annotations.text(USER_INFO) else { return Ok(None) };
    let info: UserInfo = serde_json::from_str(text).map_err(|cause| cause.to_string())?;
    let keys: BTreeMap<SmolStr, IgnoredAny> = serde_json::from_str(text).unwrap_or_default();
    let known = ["user", "groups"];
    if let Some(key) = keys.keys().find(|key| !known.contains(&key.as_str())) {
        let key = &key[..key.floor_char_boundary(64)];
        let meant = nearest(key, &known).unwrap_or_default();
        return Err(format!("{key:?} is unknown; the nearest known key is {meant:?}"));
    }
    if info.user.is_empty() { Err("it names no user".to_owned()) } else { Ok(Some(info)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(user_info: &str) -> Pod {
        let mut pod = Pod::default();
        pod.metadata.annotations.insert(USER_INFO, user_info);
        pod
    }

    #[test]
    fn a_user_that_cannot_be_read_is_a_fault_with_its_cause() {
        let good = pod(r#"{"user": "sue", "groups": ["dev"]}"#);
        let Identity { user, groups, .. } = Identity::of(&good);
        assert_eq!((&*user, groups, Identity::fault(&good)), ("sue", vec!["dev".into()], None));
        for (text, cause) in [
            ("sue".to_owned(), "user.info is malformed: expected value at line 1 column 1"),
            (r#"{"user": "sue", "group": ["dev"]}"#.into(), r#"nearest known key is "groups""#),
            (r#"{"groups": ["dev"]}"#.into(), "names no user"),
            (format!(r#"{{"user": "{}"}}"#, "x".repeat(2_000)), "longer than 900 bytes"),
        ] {
            let fault = Identity::fault(&pod(&text)).unwrap();
            assert!(fault.contains(cause), "{fault}");
            assert_eq!(Identity::of(&pod(&text)).user, NOBODY);
        }
    }

    #[test]
    fn a_record_of_version_1_opens_and_a_later_one_is_left_alone() {
        let record = r#"{"version":1,"application":"job@ns","queue":"root.a","asked":{"application":"job","queue":"a","user":"sue","groups":["dev"]}}"#;
        let charge = Charge::read(record).unwrap();
        assert_eq!(
            [&charge.application, &charge.queue, &charge.asked.user],
            ["job@ns", "root.a", "sue"]
        );
        assert_eq!(charge.record(), record);
        assert_eq!(Charge::read(&record.replace(":1,", ":2,")), None);
        assert_eq!(Charge::read(&record.replace("job@ns", "")), None);
    }
}
