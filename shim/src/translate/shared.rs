//! Nodes, and the objects that change apart from pods.

use berth_proto::berth::v1::{self as pb, shared_object::Body};

use super::selector::{labels, selector, strings};
use super::{admission, devices, in_tree, size, storage};
use crate::objects::{CsiNode, Node, Object, PodDisruptionBudget, Quantity, QuantityError, Taint};

pub fn node(node: &Node) -> pb::Node {
    let Node { metadata, spec, status } = node;
    let allocatable =
        status.allocatable.iter().filter(|&(name, _)| name != "vcore").map(|(name, &quantity)| {
            size::amount(name, quantity).unwrap_or_else(|error| {
                let name = if name == "cpu" { "vcore" } else { name };
                (name, if error == QuantityError::Overflow { i64::MAX } else { 0 })
            })
        });
    let taints = spec.taints.iter().filter_map(taint);
    let images = status.images.iter().flat_map(|image| {
        image.names.iter().map(|name| pb::Image { id: name.0, bytes: image.size_bytes })
    });
    pb::Node {
        name: metadata.name.as_str().into(),
        uid: metadata.uid.as_str().into(),
        allocatable: Some(allocatable.collect()),
        labels: Some(pb::Labels { labels: labels(&metadata.labels) }),
        taints: Some(pb::Taints {
            taints: taints.collect(),
            manager: metadata.taints_manager.0.to_string(),
        }),
        cordoned: Some(spec.unschedulable),
        declared_features: Some(pb::Features { names: strings(&status.declared_features) }),
        images: Some(pb::Images { images: images.collect() }),
    }
}

pub(super) fn taint(taint: &Taint) -> Option<pb::Taint> {
    Some(pb::Taint {
        key: taint.key.as_str().into(),
        value: taint.value.as_str().into(),
        effect: taint_effect(&taint.effect)?.into(),
    })
}

pub(super) fn taint_effect(effect: &str) -> Option<pb::TaintEffect> {
    match effect {
        "NoSchedule" => Some(pb::TaintEffect::NoSchedule),
        "PreferNoSchedule" => Some(pb::TaintEffect::PreferNoSchedule),
        "NoExecute" => Some(pb::TaintEffect::NoExecute),
        _ => None,
    }
}

/// Translates the object, if its kind travels as a shared object.
pub fn shared_object(object: &Object, deleted: bool) -> Option<pb::SharedObject> {
    let (metadata, body, admission) = (object.metadata(), body(object), admission::policy(object));
    (body.is_some() || admission.is_some()).then(|| pb::SharedObject {
        namespace: metadata.namespace.as_str().into(),
        name: metadata.name.as_str().into(),
        deleted,
        admission,
        body,
    })
}

fn body(object: &Object) -> Option<Body> {
    let metadata = object.metadata();
    Some(match object {
        Object::Namespace(_) => {
            Body::NamespaceLabels(pb::Labels { labels: labels(&metadata.labels) })
        }
        Object::PersistentVolume(volume) => Body::Volume(storage::volume(volume)),
        Object::PersistentVolumeClaim(claim) => Body::Claim(storage::claim(claim)),
        Object::StorageClass(class) => Body::StorageClass(storage::class(class)),
        Object::CsiNode(node) => Body::AttachLimits(attach_limits(node)),
        Object::CsiDriver(driver) => Body::StorageDriver(pb::StorageDriver {
            reports_capacity: driver.spec.storage_capacity,
            must_be_installed: driver.spec.prevent_pod_scheduling_if_missing,
        }),
        Object::CsiStorageCapacity(room) => Body::StorageCapacity(pb::StorageCapacity {
            storage_class: room.storage_class_name.as_str().into(),
            nodes: room.node_topology.as_ref().map(selector),
            largest_volume: room.maximum_volume_size.or(room.capacity).map(Quantity::clamped_units),
        }),
        Object::VolumeAttachment(attachment) => Body::Attachment(pb::Attachment {
            node: attachment.spec.node_name.as_str().into(),
            driver: attachment.spec.attacher.as_str().into(),
            volume: attachment.spec.source.persistent_volume_name.as_str().into(),
        }),
        Object::PodDisruptionBudget(budget) => Body::DisruptionBudget(disruption_budget(budget)),
        Object::DeviceClass(class) => Body::DeviceClass(devices::class(class)),
        Object::ResourceSlice(slice) => Body::DeviceSlice(devices::slice(slice)),
        Object::DeviceTaintRule(rule)
        | Object::DeviceTaintRuleV1Beta2(rule)
        | Object::DeviceTaintRuleV1Alpha3(rule) => Body::DeviceTaintRule(devices::taint_rule(rule)),
        Object::ResourceClaim(claim) => Body::DeviceClaim(devices::claim(claim)),
        Object::ResourceClaimTemplate(template) => {
            Body::DeviceClaimTemplate(devices::requests(metadata, &template.spec.spec))
        }
        // Pods and nodes have updates of their own, and only the shim reads the rest.
        _ => return None,
    })
}

fn attach_limits(node: &CsiNode) -> pb::AttachLimits {
    let limits = (node.spec.drivers.iter())
        .map(|driver| (driver.name.as_str().into(), driver.allocatable.count.unwrap_or(u32::MAX)));
    let migrated_plugins = in_tree::migrated_on(node).map(String::from).collect();
    pb::AttachLimits { limits: limits.collect(), migrated_plugins }
}

fn disruption_budget(budget: &PodDisruptionBudget) -> pb::DisruptionBudget {
    let disrupted = budget.status.iter().flat_map(|status| status.disrupted_pods.iter());
    pb::DisruptionBudget {
        selector: budget.spec.selector.as_ref().map(selector),
        disruptions_allowed: budget.disruptions_allowed(),
        disrupted_pods: disrupted.map(|(name, _)| name.into()).collect(),
        unready_may_go: budget.lets_unready_pods_go(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::translate::from_yaml;

    #[test]
    fn a_node_carries_every_part_so_that_removals_are_seen() {
        let node = node(&from_yaml("status: {allocatable: {cpu: 3900m, memory: 1Ki, pods: 110}}"));
        let expected = [("vcore", 3900), ("memory", 1024), ("pods", 110)];
        assert_eq!(node.allocatable, Some(expected.into_iter().collect()));
        assert_eq!(node.taints, Some(pb::Taints::default()));
        assert_eq!(node.labels, Some(pb::Labels::default()));
        assert_eq!(node.cordoned, Some(false));
    }
}
