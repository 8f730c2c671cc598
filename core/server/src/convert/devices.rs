//! Devices and claims.
//!
//! A part that cannot be read is listed as unsupported, and the object is kept. To refuse it would
//! leave an earlier version in force, or make the devices of an allocation look free.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_engine::model::{
    AllocatedDevice, Attribute, ChosenFor, CounterSet, Device, DeviceAllocation, DeviceCapacity,
    DeviceChoice, DeviceClaim, DeviceClaimUse, DeviceClass, DeviceConstraint, DeviceOption,
    DeviceRequest, DeviceRequests, DeviceSlice, DeviceTaintRule, Name, NodeSelector, Operator,
    Quantity, Reach, RequestPolicy, Requirement, Time, Uid,
};
use berth_proto::berth::v1 as pb;
use berth_proto::berth::v1::device_attribute::Value;
use prost::Message;

use super::profile::{node_selector, tolerations};
use super::{Invalid, at_most, check_length, clipped, list, name, names, taints};
use crate::limits::{MAX_DEVICE_ITEMS, MAX_LIST_ITEMS, MAX_OBJECT_BYTES};

/// The fields of one object that cannot be used.
struct Unsupported(Vec<Name>);

impl Unsupported {
    fn of(required_features: &[String]) -> Self {
        Self(required_features.iter().take(MAX_DEVICE_ITEMS).map(|it| clipped(it).into()).collect())
    }

    /// Gives the part, or notes the field and gives an empty one.
    fn keep<T: Default>(&mut self, field: &str, part: Result<T, Invalid>) -> T {
        part.unwrap_or_else(|fault| {
            self.0.push(format!("{field} ({fault})").into());
            T::default()
        })
    }
}

fn quantity(text: &str) -> Result<Quantity, Invalid> {
    let parsed = Quantity::parse(text).filter(|it| *it >= Quantity::default());
    parsed.ok_or_else(|| Invalid(format!("{:?} is not a quantity of zero or more", clipped(text))))
}

fn named<M, T>(
    messages: &BTreeMap<String, M>,
    convert: impl Fn(&M) -> Result<T, Invalid>,
) -> Result<Vec<(Name, T)>, Invalid> {
    at_most(messages.len(), MAX_LIST_ITEMS, "entries")?;
    messages.iter().map(|(key, it)| Ok((name(key, "name")?, convert(it)?))).collect()
}

fn quantities(messages: &BTreeMap<String, String>) -> Result<Vec<(Name, Quantity)>, Invalid> {
    named(messages, |text| quantity(text))
}

fn selectors(texts: &[String]) -> Result<Vec<Name>, Invalid> {
    list(texts, MAX_DEVICE_ITEMS, "selectors", |text| Ok(Name::new(text)))
}

pub(super) fn class(message: &pb::DeviceClass) -> DeviceClass {
    let mut unsupported = Unsupported::of(&message.required_features);
    DeviceClass {
        selectors: unsupported.keep("selectors", selectors(&message.selectors)),
        extended_resource: clipped(&message.extended_resource).into(),
        created: Time(message.created_unix_nanos),
        unsupported: unsupported.0,
    }
}

pub(super) fn slice(message: &pb::DeviceSlice) -> DeviceSlice {
    let mut unsupported = Unsupported::of(&message.required_features);
    DeviceSlice {
        driver: clipped(&message.driver).into(),
        pool: clipped(&message.pool).into(),
        generation: message.generation,
        slice_count: message.slice_count,
        reach: unsupported.keep("nodeSelector", reach(message.reach.as_ref())),
        shared_counters: unsupported.keep("sharedCounters", counter_sets(&message.shared_counters)),
        devices: unsupported
            .keep("devices", list(&message.devices, MAX_LIST_ITEMS, "devices", device)),
        unsupported: unsupported.0,
    }
}

fn reach(message: Option<&pb::Reach>) -> Result<Option<Reach>, Invalid> {
    Ok(match message {
        None => None,
        Some(it) if !it.node.is_empty() => Some(Reach::Node(name(&it.node, "node name")?)),
        Some(it) => Some(node_selector(it.nodes.as_ref())?.map_or(Reach::All, Reach::Nodes)),
    })
}

fn counter_sets(messages: &[pb::CounterSet]) -> Result<Vec<CounterSet>, Invalid> {
    list(messages, MAX_DEVICE_ITEMS, "counter sets", |set| {
        Ok(CounterSet {
            name: name(&set.name, "counter set")?,
            counters: quantities(&set.counters)?,
        })
    })
}

fn device(message: &pb::Device) -> Result<Device, Invalid> {
    Ok(Device {
        name: name(&message.name, "device name")?,
        attributes: named(&message.attributes, |it| attribute(it, true))?,
        capacity: named(&message.capacity, capacity)?,
        consumes_counters: counter_sets(&message.consumes_counters)?,
        taints: taints(&message.taints)?,
        shareable: message.shareable,
        binds_to_node: message.binds_to_node,
        binds_slowly: message.binds_slowly,
        reach: reach(message.reach.as_ref())?,
        unsupported: Unsupported::of(&message.required_features).0,
    })
}

fn attribute(message: &pb::DeviceAttribute, may_be_list: bool) -> Result<Attribute, Invalid> {
    Ok(match &message.value {
        Some(Value::Int(it)) => Attribute::Int(*it),
        Some(Value::Bool(it)) => Attribute::Bool(*it),
        Some(Value::String(it)) => Attribute::String(name(it, "attribute")?),
        Some(Value::Version(it)) => Attribute::Version(name(it, "attribute")?),
        Some(Value::List(it)) if may_be_list => {
            Attribute::List(list(&it.values, MAX_DEVICE_ITEMS, "values", |it| {
                attribute(it, false)
            })?)
        }
        _ => return Err(Invalid::new("an attribute has no value of a known type")),
    })
}

fn capacity(message: &pb::DeviceCapacity) -> Result<DeviceCapacity, Invalid> {
    let optional = |text: &str| (!text.is_empty()).then(|| quantity(text)).transpose();
    let policy = RequestPolicy {
        default: optional(&message.default)?,
        valid_values: list(&message.valid_values, MAX_DEVICE_ITEMS, "values", |it| quantity(it))?,
        min: optional(&message.min)?,
        max: optional(&message.max)?,
        step: optional(&message.step)?,
    };
    let policy = (policy != RequestPolicy::default()).then(|| Box::new(policy));
    Ok(DeviceCapacity { value: quantity(&message.value)?, policy })
}

pub(super) fn taint_rule(message: &pb::DeviceTaintRule) -> Result<DeviceTaintRule, Invalid> {
    Ok(DeviceTaintRule {
        driver: name(&message.driver, "driver")?,
        pool: name(&message.pool, "pool")?,
        device: name(&message.device, "device name")?,
        class: name(&message.class, "class")?,
        selectors: selectors(&message.selectors)?,
        taint: taints(message.taint.as_slice())?.pop(),
    })
}

pub(super) fn claim(message: &pb::DeviceClaim) -> DeviceClaim {
    let allocation = message.allocation.as_ref().map(|it| DeviceAllocation {
        devices: it.devices.iter().map(allocated).collect(),
        reach: reach(it.reach.as_ref())
            .map_or(Reach::Nodes(NodeSelector::default()), Option::unwrap_or_default),
    });
    DeviceClaim {
        uid: Uid::new(&message.uid),
        owner_uid: Uid::new(&message.owner_uid),
        deleting: message.deleting,
        spec: message.spec.as_ref().map(requests).unwrap_or_default(),
        allocation: allocation.map(Arc::new),
        reserved_for: message.reserved_for.iter().map(Uid::new).collect(),
        binding_failed: message.binding_failed,
        kept_allocated: message.kept_allocated,
    }
}

fn allocated(message: &pb::AllocatedDevice) -> AllocatedDevice {
    AllocatedDevice {
        request: Name::new(&message.request),
        driver: Name::new(&message.driver),
        pool: Name::new(&message.pool),
        device: Name::new(&message.device),
        admin_access: message.admin_access,
        // A share that cannot be read takes the whole device.
        share: message.share.then(|| quantities(&message.consumed).ok()).flatten(),
        class: Name::default(),
    }
}

pub(super) fn requests(message: &pb::DeviceRequests) -> Arc<DeviceRequests> {
    let mut unsupported = Unsupported::of(&message.required_features);
    let requests = list(&message.requests, MAX_DEVICE_ITEMS, "requests", |request| {
        let options = list(&request.options, MAX_DEVICE_ITEMS, "subrequests", option)?;
        Ok(DeviceRequest { name: name(&request.name, "request name")?, options })
    });
    let constraints = list(&message.constraints, MAX_DEVICE_ITEMS, "constraints", |it| {
        let attribute = name(&it.attribute, "attribute")?;
        Ok(DeviceConstraint { requests: names(&it.requests), attribute, distinct: it.distinct })
    });
    Arc::new(DeviceRequests {
        requests: unsupported.keep("requests", requests),
        constraints: unsupported.keep("constraints", constraints),
        unsupported: unsupported.0,
    })
}

fn option(message: &pb::DeviceOption) -> Result<DeviceOption, Invalid> {
    if message.count < 0 {
        return Err(Invalid(format!("the count is negative: {}", message.count)));
    }
    Ok(DeviceOption {
        name: name(&message.name, "subrequest name")?,
        class: name(&message.class, "class")?,
        selectors: selectors(&message.selectors)?,
        count: (!message.all).then(|| message.count.max(1).try_into().unwrap_or(u32::MAX)),
        admin_access: message.admin_access,
        tolerations: tolerations(&message.tolerations)?,
        capacity: quantities(&message.capacity)?,
    })
}

pub(crate) fn claim_uses(messages: &[pb::DeviceClaimUse]) -> Result<Vec<DeviceClaimUse>, Invalid> {
    at_most(messages.iter().map(Message::encoded_len).sum(), MAX_OBJECT_BYTES, "bytes of claims")?;
    list(messages, MAX_DEVICE_ITEMS, "resource claims", |message| {
        Ok(DeviceClaimUse {
            name: name(&message.name, "claim name")?,
            entry: name(&message.entry, "claim name")?,
            pod_uid: check_length(&message.pod_uid, "pod UID")
                .map(|()| Uid::new(&message.pod_uid))?,
            generated: message.generated,
            extended: message.extended,
            template: message.template.as_ref().map(requests),
            template_name: name(&message.template_name, "template name")?,
        })
    })
}

/// `None` for the claim of a pod that does not exist yet.
pub(crate) fn device_choice_message(choice: &DeviceChoice) -> Option<pb::DeviceChoice> {
    let (claim, claim_uid) = match &choice.claim {
        ChosenFor::Claim { name, uid } => (name.as_str().into(), uid.as_str().into()),
        ChosenFor::ExtendedResources => Default::default(),
        ChosenFor::Template => return None,
    };
    let devices = choice.allocation.devices.iter().map(|it| pb::AllocatedDevice {
        request: it.request.as_str().into(),
        driver: it.driver.as_str().into(),
        pool: it.pool.as_str().into(),
        device: it.device.as_str().into(),
        admin_access: it.admin_access,
        share: it.share.is_some(),
        consumed: it
            .share
            .iter()
            .flatten()
            .map(|(name, it)| (name.as_str().into(), it.to_string()))
            .collect(),
        class: it.class.as_str().into(),
    });
    let reach = match &choice.allocation.reach {
        Reach::Node(name) => Some(pb::Reach { node: name.as_str().into(), nodes: None }),
        Reach::Nodes(selector) => {
            let terms = selector.terms.iter().map(|term| pb::NodeTerm {
                labels: term.labels.iter().map(requirement_message).collect(),
                fields: term.fields.iter().map(requirement_message).collect(),
            });
            let nodes = Some(pb::NodeSelector { terms: terms.collect() });
            Some(pb::Reach { node: String::new(), nodes })
        }
        Reach::All => None,
    };
    let allocation = Some(pb::DeviceAllocation { devices: devices.collect(), reach });
    Some(pb::DeviceChoice { claim, claim_uid, allocation })
}

fn requirement_message(rule: &Requirement) -> pb::Requirement {
    use pb::requirement::Operator as Wire;
    let operator = match rule.operator {
        Operator::In => Wire::In,
        Operator::NotIn => Wire::NotIn,
        Operator::Exists => Wire::Exists,
        Operator::DoesNotExist => Wire::DoesNotExist,
        Operator::Gt => Wire::Gt,
        Operator::Lt => Wire::Lt,
    };
    let values = rule.values.iter().map(|it| it.as_str().into()).collect();
    pb::Requirement { key: rule.key.as_str().into(), operator: operator.into(), values }
}
