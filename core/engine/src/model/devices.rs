//! Devices, and the claims on them. `devices.proto` and `profile.proto` document each field.
//!
//! Each `unsupported` lists fields that cannot be read, or that Berth does not implement.

use std::borrow::Cow;
use std::sync::Arc;

use super::{Name, NodeSelector, NodeTerm, Quantity, Requirement, Taint, Time, Toleration, Uid};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceClass {
    pub selectors: Vec<Name>,
    pub extended_resource: Name,
    pub created: Time,
    pub unsupported: Vec<Name>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceSlice {
    pub driver: Name,
    pub pool: Name,
    pub generation: i64,
    pub slice_count: i64,
    /// `None` where each device has its own.
    pub reach: Option<Reach>,
    pub shared_counters: Vec<CounterSet>,
    pub devices: Vec<Device>,
    pub unsupported: Vec<Name>,
}

/// The nodes that can use a device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    Node(Name),
    Nodes(NodeSelector),
    #[default]
    All,
}

impl Reach {
    /// Gives it as Kubernetes writes it, where `None` allows every node.
    pub(crate) fn selector(&self) -> Option<Cow<'_, NodeSelector>> {
        match self {
            Self::Node(name) => {
                let term = NodeTerm { labels: Vec::new(), fields: vec![Requirement::named(name)] };
                Some(Cow::Owned(NodeSelector { terms: vec![term] }))
            }
            Self::Nodes(selector) => Some(Cow::Borrowed(selector)),
            Self::All => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CounterSet {
    pub name: Name,
    pub counters: Vec<(Name, Quantity)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Device {
    pub name: Name,
    pub attributes: Vec<(Name, Attribute)>,
    pub capacity: Vec<(Name, DeviceCapacity)>,
    pub consumes_counters: Vec<CounterSet>,
    pub taints: Vec<Taint>,
    pub shareable: bool,
    pub binds_to_node: bool,
    pub binds_slowly: bool,
    pub reach: Option<Reach>,
    pub unsupported: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Attribute {
    Int(i64),
    Bool(bool),
    String(Name),
    Version(Name),
    /// Of values that are not lists.
    List(Vec<Attribute>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceCapacity {
    pub value: Quantity,
    pub policy: Option<Box<RequestPolicy>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RequestPolicy {
    pub default: Option<Quantity>,
    pub valid_values: Vec<Quantity>,
    pub min: Option<Quantity>,
    pub max: Option<Quantity>,
    pub step: Option<Quantity>,
}

/// An empty name matches any.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceTaintRule {
    pub driver: Name,
    pub pool: Name,
    pub device: Name,
    pub class: Name,
    pub selectors: Vec<Name>,
    pub taint: Option<Taint>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceClaim {
    pub uid: Uid,
    pub owner_uid: Uid,
    pub deleting: bool,
    pub spec: Arc<DeviceRequests>,
    pub allocation: Option<Arc<DeviceAllocation>>,
    pub reserved_for: Vec<Uid>,
    pub binding_failed: bool,
    pub kept_allocated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceRequests {
    pub requests: Vec<DeviceRequest>,
    pub constraints: Vec<DeviceConstraint>,
    pub unsupported: Vec<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceRequest {
    pub name: Name,
    pub options: Vec<DeviceOption>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceOption {
    /// Empty for `exactly`.
    pub name: Name,
    pub class: Name,
    pub selectors: Vec<Name>,
    /// `None` asks for all.
    pub count: Option<u32>,
    pub admin_access: bool,
    pub tolerations: Vec<Toleration>,
    pub capacity: Vec<(Name, Quantity)>,
}

impl DeviceRequest {
    /// Names one of its options as results and constraints do.
    pub(crate) fn name_of(&self, option: &DeviceOption) -> Name {
        match option.name.as_str() {
            "" => self.name.clone(),
            name => smol_str::format_smolstr!("{}/{name}", self.name),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceConstraint {
    pub requests: Vec<Name>,
    pub attribute: Name,
    pub distinct: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceAllocation {
    pub devices: Vec<AllocatedDevice>,
    pub reach: Reach,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllocatedDevice {
    pub request: Name,
    pub driver: Name,
    pub pool: Name,
    pub device: Name,
    pub admin_access: bool,
    /// What it consumes of each capacity, if it is a share.
    pub share: Option<Vec<(Name, Quantity)>>,
    /// Empty except in a decision.
    pub class: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceClaimUse {
    pub name: Name,
    pub entry: Name,
    pub pod_uid: Uid,
    pub generated: bool,
    pub extended: bool,
    /// With no name: each pod has a claim of its own that asks for this. A shape has it in place of
    /// any claim that is unallocated, and that one pod has to itself.
    pub template: Option<Arc<DeviceRequests>>,
    pub template_name: Name,
}

/// What a placement means for one of the pod's claims.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceChoice {
    pub claim: ChosenFor,
    pub allocation: Arc<DeviceAllocation>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChosenFor {
    Claim {
        name: Name,
        uid: Uid,
    },
    /// A claim that is to be created for the pod's extended resources.
    ExtendedResources,
    /// A claim of a pod that does not exist yet.
    Template,
}
