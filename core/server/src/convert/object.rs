//! Nodes and shared objects.

use berth_engine::model::{
    Attachment, Claim, ClaimRef, DisruptionBudget, Name, NodeMode, NodeUpdate, ObjectBody,
    SharedObject, StorageCapacity, StorageClass, TaintUpdate, Volume,
};
use berth_proto::berth::v1 as pb;
use berth_proto::berth::v1::shared_object::Body;
use prost::Message;

use super::profile::{features, node_selector, optional_selector};
use super::{Invalid, at_most, clipped, devices, id, labels, name, names, resources, taints};
use crate::limits::MAX_LIST_ITEMS;
use crate::limits::MAX_OBJECT_BYTES;

pub(crate) fn node(message: &pb::Node) -> Result<NodeUpdate, Invalid> {
    Ok(NodeUpdate {
        name: id(&message.name, "node name")?,
        mode: NodeMode::CreateOrUpdate,
        uid: name(&message.uid, "node UID")?.into(),
        allocatable: message.allocatable.as_ref().map(|all| resources(Some(all))).transpose()?,
        labels: message.labels.as_ref().map(|wrapped| labels(&wrapped.labels)).transpose()?,
        taints: message.taints.as_ref().map(cluster_taints).transpose()?,
        cordoned: message.cordoned,
        features: message.declared_features.as_ref().map(|it| features(&it.names)).transpose()?,
        // They only guide a score, so a node that has too many is not refused.
        images: message.images.as_ref().map(|all| {
            all.images.iter().take(MAX_LIST_ITEMS).map(|it| (it.id, it.bytes.max(0))).collect()
        }),
    })
}

fn cluster_taints(message: &pb::Taints) -> Result<TaintUpdate, Invalid> {
    Ok(TaintUpdate {
        source: Name::default(),
        manager: clipped(&message.manager).into(),
        taints: taints(&message.taints)?,
    })
}

pub(crate) fn shared_object(message: &pb::SharedObject) -> Result<SharedObject, Invalid> {
    at_most(message.encoded_len(), MAX_OBJECT_BYTES, "bytes in an object")?;
    let known =
        message.body.as_ref().ok_or_else(|| Invalid::new("the object's kind is unknown"))?;
    Ok(SharedObject {
        namespace: name(&message.namespace, "namespace")?,
        name: id(&message.name, "object name")?,
        deleted: message.deleted,
        body: body(known)?,
    })
}

fn body(message: &Body) -> Result<ObjectBody, Invalid> {
    Ok(match message {
        Body::NamespaceLabels(namespace) => ObjectBody::Namespace(labels(&namespace.labels)?),
        Body::Volume(message) => ObjectBody::Volume(volume(message)?),
        Body::Claim(message) => ObjectBody::Claim(claim(message)?),
        Body::StorageClass(class) => ObjectBody::StorageClass(StorageClass {
            provisioner: Name::new(&class.provisioner),
            wait_for_first_consumer: class.wait_for_first_consumer,
            allowed_nodes: node_selector(class.allowed_nodes.as_ref())?,
            driver: Name::new(&class.driver),
        }),
        Body::AttachLimits(node) => {
            let limits = node.limits.iter().map(|(driver, limit)| (Name::new(driver), *limit));
            let plugins = node.migrated_plugins.iter().map(|plugin| (Name::new(plugin), u32::MAX));
            ObjectBody::AttachLimits(limits.chain(plugins).collect())
        }
        Body::StorageDriver(driver) => ObjectBody::StorageDriver {
            reports_capacity: driver.reports_capacity,
            must_be_installed: driver.must_be_installed,
        },
        Body::StorageCapacity(capacity) => ObjectBody::StorageCapacity(StorageCapacity {
            storage_class: Name::new(&capacity.storage_class),
            nodes: optional_selector(capacity.nodes.as_ref())?,
            largest_volume: capacity.largest_volume.map(size).transpose()?,
        }),
        Body::Attachment(attachment) => ObjectBody::Attachment(Attachment {
            node: Name::new(&attachment.node),
            driver: Name::new(&attachment.driver),
            volume: Name::new(&attachment.volume),
        }),
        Body::DisruptionBudget(budget) => ObjectBody::DisruptionBudget(DisruptionBudget {
            selector: optional_selector(budget.selector.as_ref())?,
            disruptions_allowed: budget.disruptions_allowed,
            disrupted_pods: names(&budget.disrupted_pods),
            unready_may_go: budget.unready_may_go,
        }),
        Body::DeviceClass(it) => ObjectBody::DeviceClass(devices::class(it).into()),
        Body::DeviceSlice(it) => ObjectBody::DeviceSlice(devices::slice(it).into()),
        Body::DeviceTaintRule(it) => ObjectBody::DeviceTaintRule(devices::taint_rule(it)?.into()),
        Body::DeviceClaim(it) => ObjectBody::DeviceClaim(devices::claim(it).into()),
        Body::DeviceClaimTemplate(it) => ObjectBody::DeviceClaimTemplate(devices::requests(it)),
    })
}

fn volume(message: &pb::Volume) -> Result<Volume, Invalid> {
    Ok(Volume {
        labels: labels(&message.labels)?,
        storage_class: Name::new(&message.storage_class),
        bytes: size(message.bytes)?,
        access_modes: names(&message.access_modes),
        block: message.block,
        required_nodes: node_selector(message.required_nodes.as_ref())?,
        claim: message.claim.as_ref().map(|claim| ClaimRef {
            namespace: Name::new(&claim.namespace),
            name: Name::new(&claim.name),
            uid: Name::new(&claim.uid),
        }),
        available: message.available,
        deleting: message.deleting,
        driver: plugin_or_driver(&message.in_tree_plugin, &message.driver),
        handle: Name::new(&message.handle),
        attributes_class: Name::new(&message.attributes_class),
    })
}

/// The engine knows which driver has replaced each plugin.
pub(super) fn plugin_or_driver(in_tree_plugin: &str, driver: &str) -> Name {
    Name::new(if in_tree_plugin.is_empty() { driver } else { in_tree_plugin })
}

pub(crate) fn claim(message: &pb::Claim) -> Result<Claim, Invalid> {
    Ok(Claim {
        uid: Name::new(&message.uid),
        volume: Name::new(&message.volume),
        bound: message.bound,
        lost: message.lost,
        deleting: message.deleting,
        storage_class: Name::new(&message.storage_class),
        bytes: size(message.bytes)?,
        access_modes: names(&message.access_modes),
        block: message.block,
        selector: optional_selector(message.selector.as_ref())?,
        selected_node: Name::new(&message.selected_node),
        owner_uid: Name::new(&message.owner_uid),
        attributes_class: Name::new(&message.attributes_class),
        is_expected: false,
    })
}

fn size(bytes: i64) -> Result<i64, Invalid> {
    if bytes < 0 {
        return Err(Invalid(format!("the size is negative: {bytes}")));
    }
    Ok(bytes)
}
