//! What every object has, and label selectors.

use std::ops::{Deref, DerefMut};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer};
use smol_str::SmolStr;

use super::{Map, Present, SharedList, objects};

objects! {
    pub struct ObjectMeta {
        "name" => name: SmolStr,
        "generateName" => generate_name: SmolStr,
        "namespace" => namespace: SmolStr,
        "uid" => uid: SmolStr,
        "resourceVersion" => resource_version: SmolStr,
        "generation" => generation: i64,
        "creationTimestamp" => creation_timestamp: Option<Timestamp>,
        "deletionTimestamp" => deletion_timestamp: Option<Timestamp>,
        "labels" => labels: Map,
        "annotations" => annotations: Annotations,
        "ownerReferences" => owner_references: SharedList<OwnerReference>,
        "finalizers" => finalizers: SharedList<SmolStr>,
        "managedFields" => taints_manager: TaintsManager,
    }

    pub struct OwnerReference {
        "apiVersion" => api_version: SmolStr,
        "kind" => kind: SmolStr,
        "name" => name: SmolStr,
        "uid" => uid: SmolStr,
        "controller" => controller: bool,
    }

    /// Any object of which only the name is read.
    pub struct Named {
        "name" => name: SmolStr,
    }

    pub struct LabelSelector {
        "matchLabels" => match_labels: Map,
        "matchExpressions" => match_expressions: Vec<Requirement>,
    }

    pub struct Requirement {
        "key" => key: SmolStr,
        "operator" => operator: SmolStr,
        "values" => values: Vec<SmolStr>,
    }

    struct ManagedFields {
        "manager" => manager: SmolStr,
        "time" => time: Option<Timestamp>,
        "fieldsV1" => fields: ManagedObject,
    }

    struct ManagedObject {
        "f:spec" => spec: ManagedSpec,
    }

    struct ManagedSpec {
        "f:taints" => taints: Option<Present>,
    }
}

/// An annotation that only the shim's own copy of an object has.
pub(super) const DECODING_FAULT: &str = "internal.berth.dev/decoding-fault";

impl ObjectMeta {
    /// Why the rest of the object could not be decoded.
    pub fn decoding_fault(&self) -> Option<&str> {
        self.annotations.text(DECODING_FAULT)
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

impl LabelSelector {
    pub fn matches(&self, labels: &Map) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|rule| rule.matches(labels.get(&rule.key)))
    }
}

impl Requirement {
    /// Whether a label's value, or its absence, meets the requirement.
    pub fn matches(&self, value: Option<&SmolStr>) -> bool {
        let listed = || value.is_some_and(|value| self.values.contains(value));
        let order = || {
            let bound: i64 = self.values.first()?.parse().ok()?;
            Some(value?.parse::<i64>().ok()?.cmp(&bound))
        };
        match self.operator.as_str() {
            "In" => listed(),
            "NotIn" => !listed(),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => order().is_some_and(|order| order.is_gt()),
            "Lt" => order().is_some_and(|order| order.is_lt()),
            _ => false,
        }
    }
}

/// Only the annotations that a scheduler might read. The others can run to 256 KiB an object.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Annotations(pub Map);

const ANNOTATION_DOMAINS: [&str; 5] =
    ["kubernetes.io", "k8s.io", "yunikorn.apache.org", "berth.dev", "volcano.sh"];

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut annotations = Map::deserialize(input)?;
        annotations.retain(|key| {
            let domain = key.split_once('/').map_or("", |(domain, _)| domain);
            domain != "kubectl.kubernetes.io"
                && ANNOTATION_DOMAINS.iter().any(|known| domain.ends_with(known))
        });
        Ok(Self(annotations))
    }
}

impl Deref for Annotations {
    type Target = Map;

    fn deref(&self) -> &Map {
        &self.0
    }
}

impl DerefMut for Annotations {
    fn deref_mut(&mut self) -> &mut Map {
        &mut self.0
    }
}

/// All that is kept of `managedFields`: who last wrote `spec.taints`. Empty if nobody did.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaintsManager(pub Box<str>);

impl<'de> Deserialize<'de> for TaintsManager {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let entries = Vec::<ManagedFields>::deserialize(input)?;
        let writers = entries.into_iter().filter(|entry| entry.fields.spec.taints.is_some());
        Ok(Self(writers.max_by_key(|entry| entry.time).unwrap_or_default().manager.as_str().into()))
    }
}

/// Clamped to the years that 64 bits can hold.
pub fn unix_nanos(time: Timestamp) -> i64 {
    time.as_nanosecond().clamp(0, i64::MAX.into()) as i64
}

/// Whether resourceVersion `a` is later than `b`. They are decimal numbers of any length.
pub(crate) fn is_newer(a: &str, b: &str) -> bool {
    (a.len(), a) > (b.len(), b)
}
