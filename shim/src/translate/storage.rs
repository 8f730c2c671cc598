//! Volumes, claims and classes. In-tree disks count against the CSI driver that replaced them.

use berth_proto::berth::v1::{self as pb, disk::Kind, requirement::Operator};

use super::in_tree;
use super::selector::{labels, node_selector, selector, strings};
use crate::objects::{
    DiskSource, ObjectMeta, PersistentVolume, PersistentVolumeClaim, SELECTED_NODE, StorageClass,
    TopologyTerm, Volume,
};

/// The disk as other pods may conflict with it, and as its driver counts it. One entry is both
/// unless the two know it by different names.
pub(super) fn inline_disks(volume: &Volume) -> impl Iterator<Item = pb::Disk> {
    let mut named = contested_disk(volume);
    let counted = in_tree::of_inline(volume).map(|(plugin, handle)| {
        let disk = named.take_if(|disk| disk.id == handle).unwrap_or_default();
        pb::Disk {
            id: handle,
            driver: plugin.driver.into(),
            in_tree_plugin: plugin.name.into(),
            ..disk
        }
    });
    named.into_iter().chain(counted)
}

fn contested_disk(volume: &Volume) -> Option<pb::Disk> {
    let disk = |kind: Kind, source: &Option<Box<DiskSource>>, id: fn(&DiskSource) -> String| {
        source.as_deref().map(|source| pb::Disk {
            kind: kind.into(),
            id: id(source),
            read_only: source.read_only,
            monitors: strings(&source.monitors),
            ..Default::default()
        })
    };
    let image = |rbd: &DiskSource| {
        format!("{}/{}", if rbd.pool.is_empty() { "rbd" } else { &rbd.pool }, rbd.image)
    };
    disk(Kind::Iscsi, &volume.iscsi, |it| it.iqn.to_string())
        .or_else(|| disk(Kind::Rbd, &volume.rbd, image))
        .or_else(|| disk(Kind::GcePd, &volume.gce_persistent_disk, |it| it.pd_name.to_string()))
        .or_else(|| {
            disk(Kind::AwsEbs, &volume.aws_elastic_block_store, |it| it.volume_id.to_string())
        })
}

pub(super) fn claim_use(volume: &Volume, pod: &ObjectMeta) -> Option<pb::ClaimUse> {
    let mut used =
        pb::ClaimUse { name: volume.claim_name(&pod.name)?.into(), ..Default::default() };
    if volume.persistent_volume_claim.is_none() {
        used.owner_uid = pod.uid.as_str().into();
        used.owner_name = pod.name.as_str().into();
    }
    Some(used)
}

pub(super) fn volume(volume: &PersistentVolume) -> pb::Volume {
    let spec = &volume.spec;
    let (in_tree_plugin, driver, handle) = match (&spec.csi, in_tree::of_volume(volume)) {
        (Some(csi), _) => ("", csi.driver.as_str(), csi.volume_handle.to_string()),
        (None, Some((plugin, handle))) => (plugin.name, plugin.driver, handle),
        (None, None) => Default::default(),
    };
    pb::Volume {
        labels: labels(&volume.metadata.labels),
        storage_class: volume.storage_class().into(),
        bytes: volume.bytes(),
        access_modes: strings(&spec.access_modes),
        block: spec.volume_mode == "Block",
        required_nodes: spec.node_affinity.required.as_ref().map(node_selector),
        claim: spec.claim_ref.as_ref().map(|claim| pb::ClaimRef {
            namespace: claim.namespace.as_str().into(),
            name: claim.name.as_str().into(),
            uid: claim.uid.as_str().into(),
        }),
        available: volume.status.phase == "Available",
        deleting: volume.metadata.is_deleting(),
        driver: driver.into(),
        handle,
        in_tree_plugin: in_tree_plugin.into(),
        attributes_class: spec.volume_attributes_class_name.as_str().into(),
    }
}

pub(super) fn claim(claim: &PersistentVolumeClaim) -> pb::Claim {
    let PersistentVolumeClaim { metadata, spec, status } = claim;
    pb::Claim {
        uid: metadata.uid.as_str().into(),
        volume: spec.volume_name.as_str().into(),
        bound: claim.is_bound(),
        lost: status.phase == "Lost",
        deleting: metadata.is_deleting(),
        storage_class: claim.storage_class().unwrap_or_default().into(),
        bytes: claim.bytes(),
        access_modes: strings(&spec.access_modes),
        block: spec.volume_mode == "Block",
        selector: spec.selector.as_ref().map(selector),
        selected_node: metadata.annotations.text(SELECTED_NODE).unwrap_or_default().into(),
        owner_uid: metadata.controller().map(|owner| owner.uid.as_str().into()).unwrap_or_default(),
        attributes_class: spec.volume_attributes_class_name.as_str().into(),
    }
}

pub(crate) fn class(class: &StorageClass) -> pb::StorageClass {
    let migrated = in_tree::plugin(&class.provisioner);
    let terms: Vec<_> = class.allowed_topologies.iter().map(topology_term).collect();
    pb::StorageClass {
        provisioner: class.provisioner.as_str().into(),
        wait_for_first_consumer: class.waits_for_first_consumer(),
        allowed_nodes: (!terms.is_empty()).then_some(pb::NodeSelector { terms }),
        driver: migrated.map_or(class.provisioner.as_str(), |plugin| plugin.driver).into(),
    }
}

fn topology_term(term: &TopologyTerm) -> pb::NodeTerm {
    let labels = term.match_label_expressions.iter().map(|allowed| pb::Requirement {
        key: allowed.key.as_str().into(),
        operator: Operator::In.into(),
        values: strings(&allowed.values),
    });
    pb::NodeTerm { labels: labels.collect(), fields: Vec::new() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::translate::from_yaml;

    #[test]
    fn in_tree_volumes_and_classes_count_against_their_csi_driver() {
        let disk = volume(&from_yaml("spec: {gcePersistentDisk: {pdName: disk-1}}"));
        assert_eq!(disk.driver, "pd.csi.storage.gke.io");
        assert_eq!(disk.in_tree_plugin, "kubernetes.io/gce-pd");
        assert_eq!(class(&from_yaml("provisioner: kubernetes.io/gce-pd")).driver, disk.driver);
        assert_eq!(class(&from_yaml("provisioner: example.com/csi")).driver, "example.com/csi");
        assert_eq!(volume(&from_yaml("spec: {nfs: {path: /}}")).driver, "");
    }

    #[test]
    fn a_claim_is_bound_only_once_the_controller_says_so() {
        assert!(!claim(&from_yaml("spec: {volumeName: v}")).bound);
        let bound = "{spec: {volumeName: v}, metadata: {annotations: {pv.kubernetes.io/bind-completed: 'yes'}}}";
        assert!(claim(&from_yaml(bound)).bound);
    }
}
