//! Volumes of the in-tree types that have CSI drivers, and nodes part of the way through migrating.

use berth_harness::Build;
use serde_json::{Value, json};

use super::{BETA_ZONE, Generator, REGION, ZONE, ZONES};

/// Each plugin, and the driver that has replaced it.
pub(super) const PLUGINS: [(&str, &str); 7] = [
    ("kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("kubernetes.io/portworx-volume", "pxd.portworx.com"),
    ("kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("kubernetes.io/azure-file", "file.csi.azure.com"),
    ("kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
];
const DRIVER_ZONES: [&str; 5] = [
    "topology.ebs.csi.aws.com/zone",
    "topology.gke.io/zone",
    "topology.cinder.csi.openstack.org/zone",
    "topology.disk.csi.azure.com/zone",
    "topology.csi.vmware.com/zone",
];
const BETA_REGION: &str = "failure-domain.beta.kubernetes.io/region";
const REGIONS: [&str; 2] = ["east", "west"];
/// So few that a pod's disk, an in-tree volume and a CSI volume are often the same one.
const DISKS: [&str; 3] = ["vol-a", "vol-b", "vol-c"];

impl Generator {
    /// Drivers have labelled most nodes, and mostly with the node's own zone.
    pub(super) fn with_driver_labels(&self, mut node: Value) -> Value {
        let dice = &self.dice;
        let own = node["metadata"]["labels"][ZONE].as_str().map(str::to_owned);
        for key in dice.distinct(2..=5, &DRIVER_ZONES) {
            let zone = own.as_deref().filter(|_| dice.chance(75));
            node = node.label(key, zone.unwrap_or(dice.pick(&ZONES)));
        }
        for (key, values) in
            dice.distinct(0..=2, &[(BETA_ZONE, &ZONES[..]), (BETA_REGION, &REGIONS)])
        {
            node = node.label(key, dice.pick(values));
        }
        node
    }

    pub(super) fn with_migrated_plugins(&self, csi_node: Value) -> Value {
        if self.dice.chance(15) {
            return csi_node;
        }
        let listed = self.dice.distinct(0..=7, &PLUGINS.map(|(plugin, _)| plugin));
        csi_node.annotation("storage.alpha.kubernetes.io/migrated-plugins", &listed.join(","))
    }

    /// A source for a pod's volume or a PersistentVolume, and its driver. If it `may_be_unfit`,
    /// it is now and then one that the driver cannot take over.
    pub(super) fn in_tree_source(&self, may_be_unfit: bool) -> (Value, &'static str) {
        let dice = &self.dice;
        let (disk, is_unfit) = (dice.pick(&DISKS), may_be_unfit && dice.chance(8));
        let plugin = dice.pick(&[0, 0, 0, 1, 1, 1, 2, 2, 3, 3, 3, 4, 4, 5, 6]);
        let source = match plugin {
            0 => {
                let prefixes = ["", "", "aws://a/", "aws:///"];
                let prefix = if is_unfit { "aws://a/b/" } else { dice.pick(&prefixes) };
                json!({"awsElasticBlockStore": {"volumeID": format!("{prefix}{disk}")}})
            }
            1 => json!({"gcePersistentDisk": {"pdName": disk, "readOnly": dice.chance(70)}}),
            2 => json!({"cinder": {"volumeID": disk}}),
            3 => json!({"portworxVolume": {"volumeID": disk}}),
            4 => {
                let (kind, prefix) = match is_unfit {
                    true => (None, "https://blob.invalid"),
                    false => (Some("Managed"), "/subscriptions"),
                };
                let uri = format!("{prefix}/{disk}");
                json!({"azureDisk": {"diskName": disk, "diskURI": uri, "kind": kind}})
            }
            5 => json!({"azureFile": {"secretName": "share", "shareName": disk}}),
            _ => json!({"vsphereVolume": {"volumePath": disk}}),
        };
        (source, PLUGINS[plugin].1)
    }

    /// One of the same disks, as its driver names it.
    pub(super) fn migrated_source(&self) -> Value {
        let dice = &self.dice;
        let (disk, (_, driver)) = (dice.pick(&DISKS), dice.pick(&PLUGINS[..5]));
        let place = dice.pick(&["zones/UNSPECIFIED", "zones/a", "regions/us-east1"]);
        let handle = match driver {
            "pd.csi.storage.gke.io" => format!("projects/UNSPECIFIED/{place}/disks/{disk}"),
            "disk.csi.azure.com" => format!("/subscriptions/{disk}"),
            _ => disk.to_owned(),
        };
        json!({"csi": {"driver": driver, "volumeHandle": handle}})
    }

    /// Ties the volume to zones by affinity, by label, or both, in old terms and new.
    pub(super) fn with_zones(&self, mut volume: Value) -> Value {
        let dice = &self.dice;
        let rule = |_| {
            let keys =
                [ZONE, ZONE, ZONE, BETA_ZONE, BETA_ZONE, REGION, BETA_REGION, DRIVER_ZONES[0]];
            let key = dice.pick(&keys);
            let values = if key.ends_with("region") { &REGIONS[..] } else { &ZONES };
            match dice.pick(&["In", "In", "In", "NotIn", "Exists"]) {
                "Exists" => json!({"key": key, "operator": "Exists"}),
                other => {
                    json!({"key": key, "operator": other, "values": dice.distinct(1..=2, values)})
                }
            }
        };
        if dice.chance(60) {
            volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"] = dice
                .several(1..=2, |_| json!({"matchExpressions": dice.several(1..=2, rule)}))
                .into();
        }
        for key in [ZONE, BETA_ZONE].into_iter().filter(|_| dice.chance(25)) {
            let zones = ["a", "a", "b", "a__c", "a____b", "us-east1-a__us-east1-b", ""];
            volume = volume.label(key, dice.pick(&zones));
        }
        volume
    }
}
