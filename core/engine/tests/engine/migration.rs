//! In-tree volumes, on nodes that have handed their plugin over to a CSI driver and nodes that have not.

use berth_engine::model::*;

use crate::scene::*;
use crate::support::*;

const EBS: &str = "kubernetes.io/aws-ebs";
const EBS_DRIVER: &str = "ebs.csi.aws.com";
const EBS_ZONE: &str = "topology.ebs.csi.aws.com/zone";
const PORTWORX: &str = "kubernetes.io/portworx-volume";
const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";

fn csi_node(world: &mut World, node: &str, limit: (&str, u32), migrated: Option<&str>) {
    let limits = [limit].into_iter().chain(migrated.map(|plugin| (plugin, u32::MAX)));
    let limits = limits.map(|(name, limit)| (name.into(), limit)).collect();
    world.object("", node, ObjectBody::AttachLimits(limits));
}

fn bound_claim(world: &mut World, name: &str, volume: Volume) {
    world.object("", name, ObjectBody::Volume(Volume { handle: name.into(), ..volume }));
    let claim = Claim { volume: name.into(), bound: true, ..Claim::default() };
    world.object("default", name, ObjectBody::Claim(claim));
}

fn volume_of(plugin: &str) -> Volume {
    Volume { driver: plugin.into(), ..Volume::default() }
}

fn in_zone_a(plugin: &str, key: &str) -> Volume {
    let required_nodes = Some(NodeSelector { terms: vec![nodes_with(key, "a")] });
    Volume { required_nodes, ..volume_of(plugin) }
}

/// Whether a pod with the volume runs on a node with this one label.
fn runs(volume: &Volume, label: (&str, &str), migrated: Option<&str>) -> bool {
    let mut world = World::new();
    node("n1", 4).label(label.0, label.1).join(&mut world);
    csi_node(&mut world, "n1", (EBS_DRIVER, 9), migrated);
    bound_claim(&mut world, "data", volume.clone());
    world.schedule(pod("db", 1).claiming("data")).is_some()
}

#[test]
fn a_node_that_has_migrated_reads_a_volumes_zone_from_the_drivers_label() {
    for (plugin, drivers_key) in [
        (EBS, EBS_ZONE),
        ("kubernetes.io/gce-pd", "topology.gke.io/zone"),
        ("kubernetes.io/cinder", "topology.cinder.csi.openstack.org/zone"),
    ] {
        for key in [ZONE, BETA_ZONE] {
            let volume = in_zone_a(plugin, key);
            let outcomes = [Some(plugin), Some(PORTWORX), None]
                .map(|listed| [key, drivers_key].map(|key| runs(&volume, (key, "a"), listed)));
            assert_eq!(outcomes, [[false, true], [true, false], [true, false]], "{plugin} {key}");
        }
    }
    let azure = "kubernetes.io/azure-disk";
    assert!(runs(&in_zone_a(azure, ZONE), (ZONE, "a"), Some(azure)), "its zone is not rewritten");
}

#[test]
fn a_zone_label_becomes_an_affinity_there() {
    let volume = Volume { labels: [(ZONE, "a__b")].into_iter().collect(), ..volume_of(EBS) };
    assert!(runs(&volume, (EBS_ZONE, "b"), Some(EBS)));
    assert!(!runs(&volume, (EBS_ZONE, "c"), Some(EBS)));
    assert!(runs(&volume, (EBS_ZONE, "c"), None));
}

#[test]
fn a_pod_wakes_when_a_node_migrates_and_is_told_of_the_drivers_label() {
    let mut world = World::new();
    node("n1", 4).label(EBS_ZONE, "a").join(&mut world);
    bound_claim(&mut world, "data", in_zone_a(EBS, ZONE));
    assert_eq!(world.schedule(pod("db", 1).claiming("data")), None);
    world.wait(2);
    let message = world.message("db");
    assert!(message.contains(&format!("{EBS_ZONE}=a where {EBS} is migrated")), "{message}");
    csi_node(&mut world, "n1", (EBS_DRIVER, 9), Some(EBS));
    world.settle();
    assert_eq!(world.node_of("db"), Some("n1"));
}

#[test]
fn only_portworx_volumes_escape_the_limit_on_a_node_that_has_not_migrated() {
    for (plugin, driver, migrated, is_counted) in [
        (EBS, EBS_DRIVER, Some(EBS), true),
        (EBS, EBS_DRIVER, None, true),
        (PORTWORX, "pxd.portworx.com", Some(PORTWORX), true),
        (PORTWORX, "pxd.portworx.com", None, false),
    ] {
        let mut world = World::new();
        world.node("n1", 4);
        csi_node(&mut world, "n1", (driver, 0), migrated);
        bound_claim(&mut world, "old", volume_of(plugin));
        let (provisioner, driver) = (plugin.into(), driver.into());
        let class = StorageClass {
            provisioner,
            driver,
            wait_for_first_consumer: true,
            allowed_nodes: None,
        };
        world.object("", "class", ObjectBody::StorageClass(class));
        let new = Claim { storage_class: "class".into(), ..Claim::default() };
        world.object("default", "new", ObjectBody::Claim(new));
        let (id, driver) = ("disk".into(), plugin.into());
        let disk = Disk { kind: DiskKind::Other, id, driver, read_only: false, monitors: vec![] };
        world.add(pod("user-inline", 1).rules(|rules| rules.disks.push(disk)));
        world.add(pod("user-old", 1).claiming("old"));
        world.add(pod("user-new", 1).claiming("new"));
        world.settle();
        assert_eq!(world.running("user"), if is_counted { 0 } else { 3 }, "{plugin} {migrated:?}");
    }
}

#[test]
fn the_attachment_of_an_in_tree_volume_does_not_count() {
    for (owner, expected) in [(EBS, Some("n1")), (EBS_DRIVER, None)] {
        let mut world = World::new();
        world.node("n1", 4);
        csi_node(&mut world, "n1", (EBS_DRIVER, 1), Some(EBS));
        bound_claim(&mut world, "left", volume_of(owner));
        bound_claim(&mut world, "data", volume_of(EBS));
        let (node, driver, volume) = ("n1".into(), EBS_DRIVER.into(), "left".into());
        world.object("", "leftover", ObjectBody::Attachment(Attachment { node, driver, volume }));
        assert_eq!(world.schedule(pod("db", 1).claiming("data")), expected);
    }
}

#[test]
fn a_running_pod_with_anothers_ephemeral_claim_counts_and_stops_nobody() {
    let mut world = World::new();
    world.node("n1", 4);
    csi_node(&mut world, "n1", (EBS_DRIVER, 2), None);
    for name in ["squatter-scratch", "first", "second"] {
        bound_claim(&mut world, name, volume_of(EBS_DRIVER));
    }
    let (name, owner_uid, owner_name) = ("squatter-scratch".into(), "u".into(), "squatter".into());
    let scratch = ClaimUse { name, owner_uid, owner_name, request: None };
    world.add(pod("squatter", 1).rules(|rules| rules.claims.push(scratch)).on("n1"));
    assert_eq!(world.schedule(pod("first", 1).claiming("first")), Some("n1"));
    assert_eq!(world.schedule(pod("second", 1).claiming("second")), None);
}
