//! The core's events as `events.k8s.io/v1` objects.

use serde::{Serialize, Serializer};
use smol_str::SmolStr;

use crate::rate::Time;

/// The API server's limits.
const MAX_NAME_BYTES: usize = 253;
const MAX_NOTE_BYTES: usize = 1024;
const MAX_INSTANCE_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct KubeEvent {
    api_version: &'static str,
    kind: &'static str,
    pub metadata: EventName,
    #[serde(serialize_with = "micro_time")]
    pub event_time: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub series: Option<Series>,
    pub reporting_controller: SmolStr,
    pub reporting_instance: SmolStr,
    pub reason: SmolStr,
    pub action: SmolStr,
    /// `Normal` or `Warning`.
    #[serde(rename = "type")]
    pub severity: &'static str,
    pub note: String,
    pub regarding: Reference,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub related: Option<Reference>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct EventName {
    pub namespace: SmolStr,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Series {
    pub count: i32,
    #[serde(serialize_with = "micro_time")]
    pub last_observed_time: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub namespace: SmolStr,
    pub name: SmolStr,
    pub uid: SmolStr,
}

/// Who signs events.
#[derive(Clone, Debug)]
pub struct Reporter {
    controller: SmolStr,
    instance: SmolStr,
    last_serial: u64,
}

impl Reporter {
    pub fn new(controller: &str, instance: &str) -> Self {
        let instance = instance[..instance.floor_char_boundary(MAX_INSTANCE_BYTES)].into();
        Self { controller: controller.into(), instance, last_serial: 0 }
    }

    /// The Kubernetes form of a core's event, under a name that this reporter has not used.
    pub fn event(
        &mut self,
        event: berth_proto::berth::v1::Event,
        regarding: Reference,
        related: Option<Reference>,
    ) -> KubeEvent {
        use berth_proto::berth::v1::event::Severity;
        self.last_serial = event.unix_nanos.unsigned_abs().max(self.last_serial.wrapping_add(1));
        let severity = if event.severity() == Severity::Warning { "Warning" } else { "Normal" };
        let namespace = match regarding.namespace.as_str() {
            "" => SmolStr::new_static("default"),
            _ => regarding.namespace.clone(),
        };
        let mut note = event.note;
        note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
        KubeEvent {
            api_version: "events.k8s.io/v1",
            kind: "Event",
            metadata: EventName { namespace, name: event_name(&regarding.name, self.last_serial) },
            event_time: event.unix_nanos,
            series: None,
            reporting_controller: self.controller.clone(),
            reporting_instance: self.instance.clone(),
            reason: event.reason.into(),
            action: event.action.into(),
            severity,
            note,
            regarding,
            related,
        }
    }
}

fn event_name(object: &str, serial: u64) -> String {
    const SUFFIX_BYTES: usize = ".ffffffffffffffff".len();
    format!("{}.{serial:x}", dns_name(object, MAX_NAME_BYTES - SUFFIX_BYTES))
}

/// The nearest valid DNS subdomain of at most `limit` bytes.
pub(crate) fn dns_name(text: &str, limit: usize) -> String {
    let plain = |character: char| match character {
        'a'..='z' | '0'..='9' | '.' => character,
        'A'..='Z' => character.to_ascii_lowercase(),
        _ => '-',
    };
    let text: String = text.chars().take(limit).map(plain).collect();
    let labels = text.split('.').map(|label| label.trim_matches('-'));
    let name = labels.filter(|label| !label.is_empty()).collect::<Vec<_>>().join(".");
    if name.is_empty() { "x".to_owned() } else { name }
}

pub(crate) fn timestamp(time: Time) -> jiff::Timestamp {
    jiff::Timestamp::from_nanosecond(time.into()).unwrap_or_default()
}

/// Writes a time with the six digits that the API server insists on.
fn micro_time<S: Serializer>(time: &Time, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{:.6}", timestamp(*time)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_object_name_gives_a_valid_event_name() {
        assert_eq!(event_name("web-0", 0xabc), "web-0.abc");
        assert_eq!(event_name("System:Node..ü-", 1), "system-node.1");
        assert_eq!(event_name("日本", 1), "x.1");
        let cut_at_a_dash =
            event_name(&format!("{}-.{}", "a".repeat(235), "b".repeat(16)), u64::MAX);
        assert_eq!(cut_at_a_dash, format!("{}.ffffffffffffffff", "a".repeat(235)));
    }

    #[test]
    fn times_have_six_digits() {
        let series = Series { count: 2, last_observed_time: 1_000_000_000 };
        let json = serde_json::to_value(series).unwrap();
        assert_eq!(json["lastObservedTime"], "1970-01-01T00:00:01.000000Z");
    }
}
