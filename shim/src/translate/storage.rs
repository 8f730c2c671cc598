//! Volumes, claims and classes. In-tree disks count against the CSI driver that replaced them.

use berth_proto::berth::v1::{self as pb, disk::Kind, requirement::Operator};

use super::selector::{labels, node_selector, selector, strings};
use crate::objects::{
    DiskSource, ObjectMeta, PersistentVolume, PersistentVolumeClaim, SELECTED_NODE, StorageClass,
    TopologyTerm, Volume,
};

/// An in-tree plugin whose volumes kube-scheduler counts as a CSI driver's.
struct Migrated {
    provisioner: &'static str,
    driver: &'static str,
    kind: Kind,
    id: fn(&DiskSource) -> &str,
}

const MIGRATED: [Migrated; 5] = [
    Migrated {
        provisioner: "kubernetes.io/gce-pd",
        driver: "pd.csi.storage.gke.io",
        kind: Kind::GcePd,
        id: |disk| &disk.pd_name,
    },
    Migrated {
        provisioner: "kubernetes.io/aws-ebs",
        driver: "ebs.csi.aws.com",
        kind: Kind::AwsEbs,
        // Also written `aws://ZONE/ID`.
        id: |disk| disk.volume_id.rsplit('/').next().unwrap_or_default(),
    },
    Migrated {
        provisioner: "kubernetes.io/azure-disk",
        driver: "disk.csi.azure.com",
        kind: Kind::Other,
        id: |disk| &disk.disk_uri,
    },
    Migrated {
        provisioner: "kubernetes.io/cinder",
        driver: "cinder.csi.openstack.org",
        kind: Kind::Other,
        id: |disk| &disk.volume_id,
    },
    Migrated {
        provisioner: "kubernetes.io/portworx-volume",
        driver: "pxd.portworx.com",
        kind: Kind::Other,
        id: |disk| &disk.volume_id,
    },
];

/// The disk of a pod's volume or of a PersistentVolume, which name their sources alike.
macro_rules! migrated_disk {
    ($sources:expr) => {
        [
            &$sources.gce_persistent_disk,
            &$sources.aws_elastic_block_store,
            &$sources.azure_disk,
            &$sources.cinder,
            &$sources.portworx_volume,
        ]
        .into_iter()
        .zip(&MIGRATED)
        .find_map(|(source, plugin)| Some(plugin.disk(source.as_deref()?)))
    };
}

impl Migrated {
    fn disk(&self, source: &DiskSource) -> pb::Disk {
        pb::Disk { driver: self.driver.into(), ..disk(self.kind, (self.id)(source), source) }
    }
}

fn disk(kind: Kind, id: &str, source: &DiskSource) -> pb::Disk {
    pb::Disk {
        kind: kind.into(),
        id: id.into(),
        read_only: source.read_only,
        monitors: strings(&source.monitors),
        driver: String::new(),
    }
}

pub(super) fn inline_disk(volume: &Volume) -> Option<pb::Disk> {
    if let Some(iscsi) = &volume.iscsi {
        return Some(disk(Kind::Iscsi, &iscsi.iqn, iscsi));
    }
    if let Some(rbd) = &volume.rbd {
        let pool = if rbd.pool.is_empty() { "rbd" } else { &rbd.pool };
        return Some(disk(Kind::Rbd, &format!("{pool}/{}", rbd.image), rbd));
    }
    migrated_disk!(volume)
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
    let (driver, handle) = match &spec.csi {
        Some(csi) => (csi.driver.as_str().into(), csi.volume_handle.as_str().into()),
        None => migrated_disk!(spec).map(|disk| (disk.driver, disk.id)).unwrap_or_default(),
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
        driver,
        handle,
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
    let migrated = MIGRATED.iter().find(|plugin| plugin.provisioner == class.provisioner);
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
        assert_eq!((&*disk.driver, &*disk.handle), ("pd.csi.storage.gke.io", "disk-1"));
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
