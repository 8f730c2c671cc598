//! Device classes, slices, taint rules and claims. A field that the core would not honour is named
//! in `required_features`, so that nothing is allocated against it.

use std::collections::BTreeMap;

use berth_proto::berth::v1::{self as pb, device_attribute::Value};

use super::profile::toleration;
use super::selector::{node_selector, strings};
use super::shared::taint;
use crate::objects::{
    AllocatedDevice, Attribute, Binding, Capacity, Counter, Device, DeviceClass, DeviceOption,
    DeviceSelector, DeviceTaintRule, DeviceToleration, Map, NodeSelector, ObjectMeta, Pod,
    QuantityText, ResourceClaim, ResourceClaimSpec, ResourceSlice, Taint, unix_nanos,
};

pub(super) fn class(class: &DeviceClass) -> pb::DeviceClass {
    let DeviceClass { metadata, spec } = class;
    let mut unsupported = unreadable(metadata);
    unsupported.extend(spec.unknown.under("spec"));
    unsupported.extend(spec.config.iter().flat_map(|it| it.unknown.under("spec.config")));
    pb::DeviceClass {
        selectors: expressions(&spec.selectors, &mut unsupported),
        extended_resource: spec.extended_resource_name.as_str().into(),
        created_unix_nanos: metadata.creation_timestamp.map_or(0, unix_nanos),
        required_features: unsupported,
    }
}

fn unreadable(object: &ObjectMeta) -> Vec<String> {
    object.decoding_fault().map(String::from).into_iter().collect()
}

fn expressions(selectors: &[DeviceSelector], unsupported: &mut Vec<String>) -> Vec<String> {
    unsupported.extend(selectors.iter().flat_map(|it| it.unknown.under("selectors")));
    selectors.iter().map(|selector| selector.cel.expression.clone()).collect()
}

pub(super) fn slice(slice: &ResourceSlice) -> pb::DeviceSlice {
    let ResourceSlice { metadata, spec } = slice;
    let mut unsupported = unreadable(metadata);
    unsupported.extend(spec.unknown.under("spec").chain(spec.pool.unknown.under("spec.pool")));
    let sets = spec.shared_counters.iter().map(|set| counter_set(&set.name, &set.counters));
    pb::DeviceSlice {
        driver: spec.driver.as_str().into(),
        pool: spec.pool.name.as_str().into(),
        generation: spec.pool.generation,
        slice_count: spec.pool.slice_count,
        reach: reach(&spec.node_name, &spec.node_selector, spec.all_nodes),
        shared_counters: sets.collect(),
        devices: spec.devices.iter().map(device).collect(),
        required_features: unsupported,
    }
}

fn reach(node: &str, nodes: &Option<NodeSelector>, is_everywhere: bool) -> Option<pb::Reach> {
    (is_everywhere || !node.is_empty() || nodes.is_some())
        .then(|| pb::Reach { node: node.into(), nodes: nodes.as_ref().map(node_selector) })
}

fn counter_set(name: &str, counters: &Map<Counter>) -> pb::CounterSet {
    pb::CounterSet { name: name.into(), counters: by_name(counters, |it| text(&it.value)) }
}

fn by_name<V, T>(map: &Map<V>, translate: impl Fn(&V) -> T) -> BTreeMap<String, T> {
    map.iter().map(|(name, value)| (name.into(), translate(value))).collect()
}

fn text(quantity: &QuantityText) -> String {
    quantity.0.as_str().into()
}

fn device(device: &Device) -> pb::Device {
    let uses = || device.consumes_counters.iter();
    let policies = device.capacity.iter().filter_map(|(_, it)| it.request_policy.as_deref());
    let unsupported = (device.unknown.under("spec.devices"))
        .chain(uses().flat_map(|it| it.unknown.under("spec.devices.consumesCounters")))
        .chain(policies.flat_map(|it| it.unknown.under("spec.devices.capacity.requestPolicy")));
    pb::Device {
        name: device.name.as_str().into(),
        attributes: by_name(&device.attributes, attribute),
        capacity: by_name(&device.capacity, capacity),
        consumes_counters: uses().map(|it| counter_set(&it.counter_set, &it.counters)).collect(),
        taints: device.taints.iter().filter_map(device_taint).collect(),
        shareable: device.allow_multiple_allocations,
        binds_to_node: device.binds_to_node,
        binds_slowly: !device.binding_conditions.is_empty(),
        reach: reach(&device.node_name, &device.node_selector, device.all_nodes),
        required_features: unsupported.collect(),
    }
}

fn attribute(source: &Attribute) -> pb::DeviceAttribute {
    let value = match source {
        Attribute::Int(number) => Value::Int(*number),
        Attribute::Bool(flag) => Value::Bool(*flag),
        Attribute::String(text) => Value::String(text.as_str().into()),
        Attribute::Version(text) => Value::Version(text.as_str().into()),
        Attribute::List(values) => Value::List(pb::device_attribute::List {
            values: values.iter().map(attribute).collect(),
        }),
    };
    pb::DeviceAttribute { value: Some(value) }
}

fn capacity(capacity: &Capacity) -> pb::DeviceCapacity {
    let value = text(&capacity.value);
    let Some(policy) = &capacity.request_policy else {
        return pb::DeviceCapacity { value, ..Default::default() };
    };
    pb::DeviceCapacity {
        value,
        default: text(&policy.default),
        valid_values: policy.valid_values.iter().map(text).collect(),
        min: text(&policy.valid_range.min),
        max: text(&policy.valid_range.max),
        step: text(&policy.valid_range.step),
    }
}

/// Devices have no `PreferNoSchedule`, and other effects are for information only.
fn device_taint(source: &Taint) -> Option<pb::Taint> {
    taint(source).filter(|it| it.effect() != pb::TaintEffect::PreferNoSchedule)
}

/// A rule with no selector taints every device, as it does under kube-scheduler.
pub(super) fn taint_rule(rule: &DeviceTaintRule) -> pb::DeviceTaintRule {
    let selector = rule.spec.device_selector.clone().unwrap_or_default();
    pb::DeviceTaintRule {
        driver: selector.driver.into(),
        pool: selector.pool.into(),
        device: selector.device.into(),
        class: selector.device_class_name.into(),
        selectors: selector.selectors.into_iter().map(|it| it.cel.expression).collect(),
        taint: device_taint(&rule.spec.taint),
    }
}

pub(super) fn claim(claim: &ResourceClaim) -> pb::DeviceClaim {
    let ResourceClaim { metadata, spec, status } = claim;
    let allocation = status.allocation.as_ref().map(|allocation| pb::DeviceAllocation {
        devices: allocation.devices.results.iter().map(allocated_device).collect(),
        reach: reach("", &allocation.node_selector, false),
    });
    pb::DeviceClaim {
        uid: metadata.uid.as_str().into(),
        owner_uid: metadata.controller().map(|owner| owner.uid.as_str().into()).unwrap_or_default(),
        deleting: metadata.is_deleting(),
        spec: Some(requests(metadata, spec)),
        reserved_for: status.reserved_for.iter().map(|it| it.uid.as_str().into()).collect(),
        binding_failed: matches!(claim.binding(), Binding::Failed(..)),
        kept_allocated: allocation.is_some() && !claim.has_finalizer(),
        allocation,
    }
}

fn allocated_device(result: &AllocatedDevice) -> pb::AllocatedDevice {
    pb::AllocatedDevice {
        request: result.request.as_str().into(),
        driver: result.driver.as_str().into(),
        pool: result.pool.as_str().into(),
        device: result.device.as_str().into(),
        admin_access: result.admin_access,
        share: !result.share_id.is_empty(),
        consumed: by_name(&result.consumed_capacity, text),
        class: String::new(),
    }
}

/// Translates what a claim or a template asks for.
pub(super) fn requests(object: &ObjectMeta, spec: &ResourceClaimSpec) -> pb::DeviceRequests {
    let (devices, mut unsupported) = (&spec.devices, unreadable(object));
    unsupported.extend(spec.unknown.under("spec").chain(devices.unknown.under("spec.devices")));
    unsupported.extend(devices.config.iter().flat_map(|it| it.unknown.under("config")));
    unsupported.extend(devices.constraints.iter().flat_map(|it| it.unknown.under("constraints")));
    let requests = devices.requests.iter().map(|request| {
        unsupported.extend(request.unknown.under("requests"));
        let options = request.exactly.iter().chain(&request.first_available);
        let options = options.map(|it| option(it, &mut unsupported)).collect();
        pb::DeviceRequest { name: request.name.as_str().into(), options }
    });
    let constraints = devices.constraints.iter().map(|it| {
        let distinct = it.match_attribute.is_empty();
        let attribute = if distinct { &it.distinct_attribute } else { &it.match_attribute };
        let (requests, attribute) = (strings(&it.requests), attribute.as_str().into());
        pb::DeviceConstraint { requests, attribute, distinct }
    });
    let (requests, constraints) = (requests.collect(), constraints.collect());
    pb::DeviceRequests { requests, constraints, required_features: unsupported }
}

fn option(option: &DeviceOption, unsupported: &mut Vec<String>) -> pb::DeviceOption {
    unsupported.extend(option.unknown.under("requests"));
    unsupported.extend(option.capacity.unknown.under("requests.capacity"));
    let mode = option.allocation_mode.as_str();
    if !matches!(mode, "" | "ExactCount" | "All") {
        unsupported.push(format!("requests.allocationMode={mode}"));
    }
    let tolerations = option.tolerations.iter().filter_map(|it| {
        let DeviceToleration { key, operator, value, effect, unknown, .. } = it;
        unsupported.extend(unknown.under("requests.tolerations"));
        let refusal = |field| unsupported.push(format!("requests.tolerations.{field}"));
        toleration(key, operator, value, effect).map_err(refusal).ok()?
    });
    pb::DeviceOption {
        name: option.name.as_str().into(),
        class: option.device_class_name.as_str().into(),
        tolerations: tolerations.collect(),
        selectors: expressions(&option.selectors, unsupported),
        all: mode == "All",
        count: option.count,
        admin_access: option.admin_access,
        capacity: by_name(&option.capacity.requests, text),
    }
}

/// Lists the pod's claims. A pod with no UID stands for pods to come, which will each have their own.
pub(super) fn claim_uses(pod: &Pod, unsupported: &mut Vec<String>) -> Vec<pb::DeviceClaimUse> {
    let pod_uid = || pod.metadata.uid.as_str().into();
    let entries = pod.spec.resource_claims.iter().filter_map(|entry| {
        unsupported.extend(entry.unknown.under("spec.resourceClaims"));
        let (name, generated) = (pod.claim_name(entry), !entry.template_name.is_empty());
        if !generated && entry.claim_name.is_empty() {
            unsupported.push(format!("spec.resourceClaims[{}] (it names no claim)", entry.name));
        }
        let is_template = name.is_none() && pod.metadata.uid.is_empty();
        name.is_none_or(|name| !name.is_empty()).then(|| pb::DeviceClaimUse {
            name: name.map(|name| name.as_str().into()).unwrap_or_default(),
            entry: entry.name.as_str().into(),
            pod_uid: pod_uid(),
            generated,
            extended: false,
            template: None,
            template_name: if is_template { entry.template_name.as_str() } else { "" }.into(),
        })
    });
    // Until the pod is bound, this claim is the shim's to make or to delete.
    let extended = pod.status.extended_claim.iter().filter(|_| pod.node().is_some());
    let extended = extended.map(|claim| pb::DeviceClaimUse {
        name: claim.resource_claim_name.as_str().into(),
        pod_uid: pod_uid(),
        extended: true,
        ..Default::default()
    });
    entries.chain(extended).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::translate::{from_yaml, profile};

    #[test]
    fn a_pod_lists_the_claims_that_it_has_or_awaits() {
        let uses = |metadata: &str, node: &str| -> Vec<_> {
            let pod = format!(
                "{{metadata: {{{metadata}}}, spec: {{nodeName: '{node}', resourceClaims: [
                    {{name: a, resourceClaimName: shared}}, {{name: b, resourceClaimTemplateName: t}},
                    {{name: c, resourceClaimTemplateName: t}}, {{name: d, resourceClaimTemplateName: t}}]}},
                  status: {{resourceClaimStatuses: [{{name: b, resourceClaimName: own}}, {{name: c}}],
                            extendedResourceClaimStatus: {{resourceClaimName: made}}}}}}"
            );
            let uses = profile(&from_yaml(&pod)).device_claims.into_iter();
            uses.map(|it| format!("{}={}{}", it.entry, it.name, it.template_name)).collect()
        };
        assert_eq!(uses("uid: u", ""), ["a=shared", "b=own", "d="]);
        assert_eq!(uses("uid: u", "n1"), ["a=shared", "b=own", "d=", "=made"]);
        assert_eq!(uses("", ""), ["a=shared", "b=own", "d=t"]);
    }

    #[test]
    fn a_field_from_a_later_release_keeps_its_claim_or_device_from_being_allocated() {
        let newer = claim(&from_yaml(
            "spec: {devices: {requests: [{exactly: {allocationMode: Some, derivedAttributes: [{}],
                                                    absent: null}}],
                              constraints: [{celExpression: x}]}}",
        ));
        let expected = [
            "constraints.celExpression",
            "requests.derivedAttributes",
            "requests.allocationMode=Some",
        ];
        assert_eq!(newer.spec.unwrap().required_features, expected);

        let newer = slice(&from_yaml(
            "spec: {partitionTypeAttribute: a/b, devices: [{name: a}, {nodeAllocatableResources: {}}]}",
        ));
        assert!(
            newer.required_features.is_empty() && newer.devices[0].required_features.is_empty()
        );
        assert_eq!(newer.devices[1].required_features, ["spec.devices.nodeAllocatableResources"]);
    }

    #[test]
    fn only_taints_that_bar_a_device_are_passed_on() {
        let device = device(&from_yaml(
            "taints: [{key: a, effect: None}, {key: b, effect: NoExecute}, {key: c, effect: New}]",
        ));
        assert_eq!(device.taints.iter().map(|it| &*it.key).collect::<Vec<_>>(), ["b"]);
    }
}
