//! A pod's scheduling rules. `profile.proto` documents each field.

use std::cmp::Ordering;
use std::sync::Arc;

use super::by_name::ByName;
use super::{Claim, DeviceClaimUse, Name, Resources};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(ByName<Name>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&Name> {
        self.0
            .binary_search_by(|(candidate, _)| candidate.as_str().cmp(key))
            .ok()
            .map(|at| &self.0[at].1)
    }

    /// Sorted by key.
    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn remove(&mut self, key: &str) {
        self.0 = self.0.iter().filter(|(candidate, _)| candidate != key).cloned().collect();
    }
}

/// Of repeated keys, the first is kept.
impl<K: Into<Name>, V: Into<Name>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(labels: I) -> Self {
        Self(labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Profile {
    pub request: Resources,
    pub namespace: Name,
    pub labels: Labels,
    pub rules: Arc<Rules>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rules {
    pub tolerations: Vec<Toleration>,
    pub node_selector: Labels,
    pub required_nodes: Option<NodeSelector>,
    pub preferred_nodes: Vec<Weighted<NodeTerm>>,
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    /// A negative weight is preferred anti-affinity.
    pub preferred_pods: Vec<Weighted<PodTerm>>,
    pub spread: Vec<Spread>,
    pub ports: Vec<HostPort>,
    pub claims: Vec<ClaimUse>,
    pub disks: Vec<Disk>,
    pub device_claims: Vec<DeviceClaimUse>,
    pub node_features: Vec<Name>,
    /// The workload whose replicas are spread by default. Empty for any other pod.
    pub replica_of: Name,
    /// The CPU and memory that scoring adds for containers that request none.
    pub stand_in: [i64; 2],
    /// One for each container.
    pub images: Vec<ImageId>,
    /// Fields of the pod that Berth does not implement.
    pub unsupported: Vec<Name>,
}

impl Rules {
    /// Lists the claims that it names, for volumes and for devices.
    pub(crate) fn claim_names(&self) -> impl Iterator<Item = &Name> {
        self.claims.iter().map(|it| &it.name).chain(self.device_claims.iter().map(|it| &it.name))
    }
}

/// A hash of an image's name.
pub type ImageId = u64;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Weighted<T> {
    pub weight: i32,
    pub term: T,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    pub key: Name,
    pub operator: Operator,
    pub values: Vec<Name>,
}

impl Requirement {
    /// Makes the requirement on a node's fields that only this node meets.
    pub(crate) fn named(node: &Name) -> Self {
        Self { key: NAME_FIELD.into(), operator: Operator::In, values: vec![node.clone()] }
    }

    /// Whether an object with this value for the key, or none, meets the requirement.
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let compared = || match self.values.as_slice() {
            [bound] => Some(value?.parse::<i64>().ok()?.cmp(&bound.parse().ok()?)),
            _ => None,
        };
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => compared().is_some_and(|order| order.is_gt()),
            Operator::Lt => compared().is_some_and(|order| order.is_lt()),
        }
    }
}

/// Empty matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector {
    pub requirements: Vec<Requirement>,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.requirements.iter().all(|rule| rule.accepts(labels.get(&rule.key).map(Name::as_str)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeSelector {
    pub terms: Vec<NodeTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeTerm {
    pub labels: Vec<Requirement>,
    pub fields: Vec<Requirement>,
}

/// The one field of a node that a term can select on.
pub(crate) const NAME_FIELD: &str = "metadata.name";

impl NodeTerm {
    /// Whether it requires nothing. No node matches such a term.
    pub(crate) fn is_blank(&self) -> bool {
        self.labels.is_empty() && self.fields.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: TaintEffect,
}

/// As kubectl spells it: `key=value:Effect`.
impl std::fmt::Display for Taint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{:?}", self.key, self.value, self.effect)
    }
}

/// An empty key, and each `None`, matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Toleration {
    pub key: Name,
    pub value: Option<Name>,
    pub effect: Option<TaintEffect>,
    /// With this, a taint's value must be an integer that stands in this order to `value`.
    pub order: Option<Ordering>,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        // Kubernetes takes neither a plus sign nor a leading zero.
        let integer = |text: &Name| text.parse().ok().filter(|it: &i64| it.to_string() == **text);
        let covers = |value: &Name| match self.order {
            None => *value == taint.value,
            order => integer(&taint.value).zip(integer(value)).map(|(a, b)| a.cmp(&b)) == order,
        };
        (self.key.is_empty() || self.key == taint.key)
            && self.value.as_ref().is_none_or(covers)
            && self.effect.is_none_or(|effect| effect == taint.effect)
    }
}

/// A selector of `None` matches nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodTerm {
    pub selector: Option<Selector>,
    pub namespaces: Vec<Name>,
    pub namespace_selector: Option<Selector>,
    pub topology_key: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spread {
    pub selector: Option<Selector>,
    pub topology_key: Name,
    pub max_skew: u32,
    pub min_domains: u32,
    pub preferred: bool,
    pub ignore_node_affinity: bool,
    pub honor_taints: bool,
}

/// `ip` and `protocol` are never empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    pub ip: Name,
    pub protocol: Name,
    pub port: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClaimUse {
    pub name: Name,
    pub owner_uid: Name,
    pub owner_name: Name,
    /// Set only in a shape or a template, where it stands for any claim that asks for this.
    pub request: Option<Arc<Claim>>,
}

impl ClaimUse {
    pub(crate) fn is_ephemeral(&self) -> bool {
        !self.owner_uid.is_empty() || !self.owner_name.is_empty()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum DiskKind {
    #[default]
    Other,
    GcePd,
    AwsEbs,
    Iscsi,
    Rbd,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Disk {
    pub kind: DiskKind,
    pub id: Name,
    pub read_only: bool,
    pub monitors: Vec<Name>,
    /// The CSI driver, or the in-tree plugin that one has replaced.
    pub driver: Name,
}
