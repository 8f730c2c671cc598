//! Classes, volumes, claims, drivers and attach limits.
//!
//! No two volumes have one size, and no two are promised to one claim: kube-scheduler would choose
//! between them in the order of a hash map.

use berth_harness::{Build, object};
use serde_json::{Value, json};

use super::in_tree::PLUGINS;
use super::install::terminating;
use super::{BETA_ZONE, Family, Generator, HOST, NAMESPACES, REGION, ZONE, ZONES};

const STORAGE: &str = "storage.k8s.io/v1";
const PLAIN_DRIVER: &str = "plain.csi.example.com";
/// Publishes its free capacity.
const TRACKED_DRIVER: &str = "tracked.csi.example.com";
const DRIVERS: [&str; 3] = [PLAIN_DRIVER, TRACKED_DRIVER, PLUGINS[0].1];
const LATE_CLASSES: [&str; 6] = ["local", "local", "dynamic", "tracked", "tracked", "in-tree"];
/// Overrides `storageClassName`.
const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
const DISKS: (&str, &[&str]) = ("disk", &["ssd", "hdd"]);

impl Generator {
    pub(super) fn add_storage(&mut self) {
        if self.family != Family::Mixed && !Family::STORAGE.contains(&self.family) {
            return;
        }
        self.add_classes();
        self.add_capacities();
        self.add_csi_nodes();
        for _ in 0..self.dice.number(4..=14) {
            let volume = self.free_volume();
            self.objects.push(volume);
        }
        for index in 0..self.dice.number(20..=40) {
            let name = format!("claim{index:02}");
            let namespace = if self.dice.chance(98) { "default" } else { NAMESPACES[1] };
            let claim = self.claim(&name, namespace);
            self.objects.push(claim);
            self.claims.push(name);
        }
    }

    fn add_classes(&mut self) {
        let dice = &self.dice;
        for (name, provisioner, mode) in [
            ("immediate", PLAIN_DRIVER, "Immediate"),
            ("local", "kubernetes.io/no-provisioner", "WaitForFirstConsumer"),
            ("dynamic", PLAIN_DRIVER, "WaitForFirstConsumer"),
            ("tracked", TRACKED_DRIVER, "WaitForFirstConsumer"),
            ("in-tree", dice.pick(&PLUGINS).0, "WaitForFirstConsumer"),
        ] {
            let zones = json!({"key": ZONE, "values": dice.distinct(1..=2, &ZONES)});
            let pool = json!({"key": "pool", "values": ["data"]});
            let terms = [json!([zones]), json!([pool]), json!([zones, pool])]
                .map(|expressions| json!({"matchLabelExpressions": expressions}));
            self.objects.push(object(STORAGE, "StorageClass", name).with(json!({
                "provisioner": provisioner,
                "volumeBindingMode": mode,
                "allowedTopologies": dice.maybe(55, || dice.distinct(1..=2, &terms)),
            })));
        }
    }

    fn add_capacities(&mut self) {
        let dice = &self.dice;
        let spec = json!({"storageCapacity": dice.chance(90)});
        self.objects.push(object(STORAGE, "CSIDriver", TRACKED_DRIVER).spec(spec));
        for index in 0..dice.number(1..=5) {
            let size = || format!("{}Gi", dice.number(0..=12));
            let topology = match dice.number(1..=10) {
                1 => Value::Null,
                2 => json!({}),
                3..=5 => json!({"matchLabels": {HOST: dice.pick(&self.node_names)}}),
                _ => json!({"matchExpressions": [self.requirement((ZONE, &ZONES))]}),
            };
            let capacity = object(STORAGE, "CSIStorageCapacity", &format!("capacity{index}"));
            self.objects.push(capacity.in_namespace("default").with(json!({
                "storageClassName": dice.pick(&["tracked", "tracked", "tracked", "dynamic"]),
                "nodeTopology": topology,
                "capacity": dice.maybe(90, size),
                "maximumVolumeSize": dice.maybe(30, size),
            })));
        }
    }

    fn add_csi_nodes(&mut self) {
        let dice = &self.dice;
        for name in &self.node_names {
            let drivers = if self.uses(Family::Attachments) {
                dice.distinct(2..=3, &DRIVERS)
            } else if self.uses(Family::Migration) {
                dice.distinct(0..=7, &PLUGINS.map(|(_, driver)| driver))
            } else {
                continue;
            };
            let driver = |driver| {
                let limit = dice.maybe(90, || json!({"count": dice.number(0..=4)}));
                json!({"name": driver, "nodeID": name, "allocatable": limit})
            };
            let drivers: Vec<Value> = drivers.into_iter().map(driver).collect();
            let node = object(STORAGE, "CSINode", name).spec(json!({"drivers": drivers}));
            self.objects.push(self.with_migrated_plugins(node));
        }
    }

    /// With the driver that would attach it, if any.
    fn volume(&self) -> (Value, Value) {
        let (dice, serial) = (&self.dice, self.objects.len());
        let name = format!("pv{serial:03}");
        let volume = object("v1", "PersistentVolume", &name).spec(json!({
            "capacity": {"storage": format!("{}Mi", dice.number(1..=12) as usize * 1024 + serial)},
            "accessModes": dice.distinct(2..=3, &["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany"]),
        }));
        let is_migrating = self.uses(Family::Migration);
        if dice.chance(if is_migrating { 80 } else { 10 }) {
            let (source, driver) = self.in_tree_source(true);
            return (self.with_zones(volume.spec(source)), driver.into());
        }
        let volume = volume.spec(match dice.number(1..=10) {
            _ if is_migrating => self.migrated_source(),
            1 => json!({"nfs": {"server": "nfs.invalid", "path": "/"}}),
            _ => json!({"csi": {"driver": dice.pick(&DRIVERS), "volumeHandle": name}}),
        });
        let volume = if self.family == Family::Attachments { volume } else { self.placed(volume) };
        let driver = volume["spec"]["csi"]["driver"].clone();
        (volume, driver)
    }

    /// Mostly ties the volume to some nodes.
    fn placed(&self, mut volume: Value) -> Value {
        let dice = &self.dice;
        if dice.chance(60) {
            let term = |_| {
                let hosts: Vec<&str> = self.node_names.iter().map(String::as_str).collect();
                let (key, values) = dice.pick(&[(ZONE, &ZONES[..]), (HOST, &hosts)]);
                let operator = dice.pick(&["In", "In", "In", "NotIn"]);
                let values = dice.distinct(1..=2, values);
                json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
            };
            volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"] =
                dice.several(1..=2, term).into();
        }
        if dice.chance(5) {
            let named = [dice.pick(&self.node_names)];
            let field = json!({"key": "metadata.name", "operator": "In", "values": named});
            volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"] =
                json!([{"matchFields": [field]}]);
        }
        if volume["spec"]["nodeAffinity"].is_object() && dice.chance(30) {
            let disk = json!({"path": "/disk"});
            volume = volume.spec(json!({"local": disk, "csi": null, "nfs": null}));
        }
        if dice.chance(30) {
            let (key, value) = dice.pick(&[
                (ZONE, dice.pick(&["a", "b", "a__c", "a____b"])),
                (BETA_ZONE, dice.pick(&ZONES)),
                (REGION, "east"),
            ]);
            volume = volume.label(key, value);
        }
        volume
    }

    fn free_volume(&self) -> Value {
        let dice = &self.dice;
        let phase = if dice.chance(92) { "Available" } else { "Failed" };
        let volume = self.volume().0.label(DISKS.0, dice.pick(DISKS.1)).with(json!({
            "spec": {
                "storageClassName": dice.pick(&LATE_CLASSES),
                "volumeMode": dice.maybe(10, || "Block"),
            },
            "status": {"phase": phase},
        }));
        if dice.chance(5) { terminating(volume) } else { volume }
    }

    /// Adds the volume that the claim is bound or promised to, if any.
    fn claim(&mut self, name: &str, namespace: &str) -> Value {
        let dice = &self.dice;
        let class = if dice.chance(92) {
            dice.pick(&LATE_CLASSES)
        } else {
            dice.pick(&["immediate", "absent", ""])
        };
        let mode = match dice.number(1..=12) {
            1 => "ReadWriteOncePod",
            2..=3 => "ReadWriteMany",
            _ => "ReadWriteOnce",
        };
        let claim =
            object("v1", "PersistentVolumeClaim", name).in_namespace(namespace).spec(json!({
                "storageClassName": class,
                "accessModes": [mode],
                "resources": {"requests": {"storage": format!("{}Gi", dice.number(1..=10))}},
            }));
        let claim_ref = json!({"namespace": namespace, "name": name});
        let (volume, driver) = self.volume();
        let volume = volume.spec(json!({"storageClassName": class, "claimRef": claim_ref}));
        let pointing = claim.clone().spec(json!({"volumeName": volume["metadata"]["name"]}));
        let bound = pointing.clone().annotation("pv.kubernetes.io/bind-completed", "yes");
        let selected = "volume.kubernetes.io/selected-node";
        let (claim, volume) = match dice.number(1..=100) {
            1 => (bound, None),
            2 => (bound.with(json!({"status": {"phase": "Lost"}})), None),
            3 => (terminating(bound), Some(volume)),
            4 => (pointing, Some(volume)),
            5..=8 => (claim, Some(volume)),
            9..=12 => (claim.annotation(selected, &dice.pick(&self.node_names)), None),
            13..=15 => (claim.spec(json!({"volumeMode": "Block"})), None),
            16..=21 => {
                let selector = json!({"matchExpressions": [self.requirement(DISKS)]});
                (claim.spec(json!({"selector": selector})), None)
            }
            22..=23 => (claim.annotation(BETA_CLASS, dice.pick(&LATE_CLASSES)), None),
            24..=25 => (claim.spec(json!({"volumeAttributesClassName": "gold"})), None),
            26..=32 => (claim, None),
            33..=55 if matches!(self.family, Family::Volumes | Family::Mixed) => (claim, None),
            _ => (bound.with(json!({"status": {"phase": "Bound"}})), Some(volume)),
        };
        if let Some(volume) = volume {
            self.add_attachment(&volume, &driver);
            self.objects.push(volume);
        }
        claim
    }

    /// An attachment counts against a node's limit even when no pod there uses the volume.
    fn add_attachment(&mut self, volume: &Value, driver: &Value) {
        if driver.is_string() && self.dice.chance(20) {
            let name = format!("attachment{:03}", self.objects.len());
            self.objects.push(object(STORAGE, "VolumeAttachment", &name).spec(json!({
                "attacher": driver,
                "nodeName": self.dice.pick(&self.node_names),
                "source": {"persistentVolumeName": volume["metadata"]["name"]},
            })));
        }
    }

    pub(super) fn add_volumes(&mut self, pod: &mut Value, bound: bool) {
        pod["metadata"]["namespace"] = "default".into();
        let mut sources: Vec<Value> = (self.dice.distinct(1..=3, &self.claims).iter())
            .map(|claim| json!({"persistentVolumeClaim": {"claimName": claim}}))
            .collect();
        match self.dice.number(1..=100) {
            1..=2 => sources[0] = json!({"persistentVolumeClaim": {"claimName": "absent"}}),
            3..=14 => sources[0] = self.ephemeral_volume(pod),
            15..=30 => sources = vec![self.inline_disk(bound)],
            31..=35 => sources.push(json!({"csi": {"driver": PLAIN_DRIVER}})),
            36..=85 if bound => sources.push(self.inline_disk(bound)),
            _ => {}
        }
        let named = sources.into_iter().enumerate();
        pod["spec"]["volumes"] = named
            .map(|(index, source)| source.with(json!({"name": format!("v{index}")})))
            .collect();
    }

    /// For the pod's first volume. Its claim is mostly there, and mostly the pod's own.
    fn ephemeral_volume(&mut self, pod: &Value) -> Value {
        let owner = pod["metadata"]["name"].as_str().expect("a name");
        if self.dice.chance(85) {
            let mut claim = self.claim(&format!("{owner}-v0"), "default");
            if self.dice.chance(88) {
                claim["metadata"]["ownerReferences"] =
                    json!([{"apiVersion": "v1", "kind": "Pod", "name": owner, "controller": true}]);
            }
            self.objects.push(claim);
        }
        let spec = json!({
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
        });
        json!({"ephemeral": {"volumeClaimTemplate": {"spec": spec}}})
    }

    fn inline_disk(&self, bound: bool) -> Value {
        let dice = &self.dice;
        if self.uses(Family::Migration) {
            // One unfit disk on a bound pod would cost most of a cluster's verdicts.
            return self.in_tree_source(!bound).0;
        }
        let (disk, read_only) = (dice.pick(&["vol-a", "vol-a", "vol-b"]), dice.chance(50));
        match dice.number(1..=4) {
            1 => json!({"gcePersistentDisk": {"pdName": disk, "readOnly": read_only}}),
            2 => json!({"awsElasticBlockStore": {"volumeID": disk, "readOnly": read_only}}),
            3 => json!({"iscsi": {
                "targetPortal": "iscsi.invalid:3260",
                "iqn": format!("iqn.2020-01.com.example:{disk}"),
                "lun": dice.number(0..=1),
                "readOnly": read_only,
            }}),
            _ => json!({"rbd": {
                "monitors": dice.distinct(1..=2, &["a.invalid", "b.invalid", "c.invalid"]),
                "pool": dice.maybe(20, || "other"),
                "image": disk,
                "readOnly": read_only,
            }}),
        }
    }
}
