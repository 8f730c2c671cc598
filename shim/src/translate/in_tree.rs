//! Disks of the in-tree volume plugins that CSI drivers have replaced.

use crate::objects::{CsiNode, DiskSource, Map, PersistentVolume, Volume};

const MIGRATED_PLUGINS: &str = "storage.alpha.kubernetes.io/migrated-plugins";
/// The older one wins, in a GCE disk's handle.
const ZONE_LABELS: [&str; 2] =
    ["failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"];

pub(crate) struct Plugin {
    pub name: &'static str,
    pub driver: &'static str,
    /// The driver's name for a disk with these labels. `None` if it cannot take the disk over.
    handle: fn(&DiskSource, &Map) -> Option<String>,
}

static PLUGINS: [Plugin; 5] = [
    Plugin { name: "kubernetes.io/gce-pd", driver: "pd.csi.storage.gke.io", handle: gce_handle },
    Plugin { name: "kubernetes.io/aws-ebs", driver: "ebs.csi.aws.com", handle: ebs_handle },
    Plugin {
        name: "kubernetes.io/azure-disk",
        driver: "disk.csi.azure.com",
        // The API server requires such a URI of every disk that is not a managed one.
        handle: |disk, _| {
            (!disk.disk_uri.starts_with("https://")).then(|| disk.disk_uri.to_string())
        },
    },
    Plugin {
        name: "kubernetes.io/cinder",
        driver: "cinder.csi.openstack.org",
        handle: |disk, _| Some(disk.volume_id.to_string()),
    },
    Plugin {
        name: "kubernetes.io/portworx-volume",
        driver: "pxd.portworx.com",
        handle: |disk, _| Some(disk.volume_id.to_string()),
    },
];

/// A pod's volume and a PersistentVolume name their sources alike.
macro_rules! plugin_and_handle {
    ($sources:expr, $labels:expr) => {
        [
            &$sources.gce_persistent_disk,
            &$sources.aws_elastic_block_store,
            &$sources.azure_disk,
            &$sources.cinder,
            &$sources.portworx_volume,
        ]
        .into_iter()
        .zip(&PLUGINS)
        .find_map(|(source, plugin)| Some((plugin, (plugin.handle)(source.as_deref()?, $labels)?)))
    };
}

pub(super) fn plugin(name: &str) -> Option<&'static Plugin> {
    PLUGINS.iter().find(|plugin| plugin.name == name)
}

/// With the driver's handle for the disk.
pub(super) fn of_inline(volume: &Volume) -> Option<(&'static Plugin, String)> {
    plugin_and_handle!(volume, &Map::default())
}

/// With the driver's handle for the disk.
pub(crate) fn of_volume(volume: &PersistentVolume) -> Option<(&'static Plugin, String)> {
    plugin_and_handle!(volume.spec, &volume.metadata.labels)
}

/// Those that the node has handed over to their drivers.
pub(crate) fn migrated_on(node: &CsiNode) -> impl Iterator<Item = &'static str> {
    let listed = node.metadata.annotations.text(MIGRATED_PLUGINS).unwrap_or_default();
    let names = PLUGINS.iter().map(|plugin| plugin.name);
    names.filter(move |name| listed.split(',').any(|listed| listed == *name))
}

/// The id may be written `aws://ZONE/ID`.
fn ebs_handle(disk: &DiskSource, _: &Map) -> Option<String> {
    let Some(url) = disk.volume_id.strip_prefix("aws://") else {
        return Some(disk.volume_id.to_string());
    };
    let id = url.split_once('/')?.1.trim_matches('/');
    (id.starts_with("vol-") && !id.contains('/')).then(|| id.to_owned())
}

/// A disk in several zones is named by their region, which they must share.
fn gce_handle(disk: &DiskSource, labels: &Map) -> Option<String> {
    let zones = ZONE_LABELS.iter().find_map(|key| labels.text(key)).unwrap_or("UNSPECIFIED");
    let place = if zones.contains("__") {
        let mut regions = zones.split("__").map(|zone| {
            zone.rsplit_once('-')
                .map(|(region, _)| region)
                .filter(|it| it.matches('-').count() == 1)
        });
        let region = regions.next()??;
        regions.all(|other| other == Some(region)).then(|| format!("regions/{region}"))?
    } else {
        format!("zones/{zones}")
    };
    Some(format!("projects/UNSPECIFIED/{place}/disks/{}", disk.pd_name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::translate::from_yaml;

    fn handle(zones: &str, source: &str) -> Option<String> {
        let labels = format!("{{topology.kubernetes.io/zone: '{zones}'}}");
        let volume = from_yaml(&format!("{{metadata: {{labels: {labels}}}, spec: {{{source}}}}}"));
        of_volume(&volume).map(|(_, handle)| handle)
    }

    #[test]
    fn a_gce_disk_is_named_by_its_zone_or_region() {
        for (zones, place) in [
            ("", Some("zones/UNSPECIFIED")),
            ("us-east1-b", Some("zones/us-east1-b")),
            ("us-east1-b__us-east1-c", Some("regions/us-east1")),
            ("us-east1-b__us-west1-b", None),
            ("a__b", None),
        ] {
            let expected = place.map(|place| format!("projects/UNSPECIFIED/{place}/disks/d"));
            assert_eq!(handle(zones, "gcePersistentDisk: {pdName: d}"), expected, "{zones}");
        }
    }

    #[test]
    fn a_disk_that_its_driver_cannot_take_over_has_no_handle() {
        for (source, expected) in [
            ("awsElasticBlockStore: {volumeID: vol-1}", Some("vol-1")),
            ("awsElasticBlockStore: {volumeID: 'aws://zone/vol-1'}", Some("vol-1")),
            ("awsElasticBlockStore: {volumeID: 'aws:///vol-1/'}", Some("vol-1")),
            ("awsElasticBlockStore: {volumeID: 'aws://zone/disk'}", None),
            ("azureDisk: {diskURI: /subscriptions/d}", Some("/subscriptions/d")),
            ("azureDisk: {diskURI: 'https://blob.invalid/d.vhd'}", None),
            ("vsphereVolume: {volumePath: d}", None),
        ] {
            assert_eq!(handle("", source).as_deref(), expected, "{source}");
        }
    }

    #[test]
    fn a_node_lists_the_plugins_that_it_has_migrated() {
        let listed = "kubernetes.io/cinder,kubernetes.io/azure-file,kubernetes.io/gce-pd-2";
        let node =
            from_yaml(&format!("metadata: {{annotations: {{{MIGRATED_PLUGINS}: '{listed}'}}}}"));
        assert_eq!(migrated_on(&node).collect::<Vec<_>>(), ["kubernetes.io/cinder"]);
    }
}
