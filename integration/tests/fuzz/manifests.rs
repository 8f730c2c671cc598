//! Quantities, manifests and annotations, from the bytes through to a simulation.

use berth_fuzz::{Just, Strategy, damage, fuzz, prop_oneof, select, yaml};
use berth_proto::berth::v1 as pb;
use berth_proto::client::Connection;
use berth_shim::manifest::{ManifestCluster, NodeCopies, NodeSet, Purpose, TaintPattern, WhatIf};
use berth_shim::objects::{Kind, Object, Quantity};
use berth_shim::translate;
use serde_json::Value;

use crate::cores::fuzz_with_core;
use crate::protocol::read_everything;

const CLUSTER: &str = include_str!("corpus/cluster.yaml");
pub const GANGS: &str = include_str!("corpus/gangs.yaml");

#[test]
fn quantities() {
    let texts = damage::text_among(&["2", "500m", "1.5Gi", "1e9", "+.5E-3", "7Ei", "100n"]);
    fuzz(30_000, texts, |text| {
        let Ok(quantity) = text.parse::<Quantity>() else { return false };
        if let Ok(millis) = quantity.millis() {
            assert_eq!(format!("{millis}m").parse(), Ok(quantity));
            assert_eq!(
                quantity.units().map(i64::unsigned_abs),
                Ok(millis.unsigned_abs().div_ceil(1_000))
            );
        }
        assert!(quantity.saturating_add(quantity).clamped_units() >= quantity.clamped_units());
        true
    });
}

#[test]
fn what_if_flags() {
    fuzz(5_000, damage::text_among(&["n1=3", "zone=a", "spot=yes:NoSchedule"]), |text| {
        text.parse::<NodeCopies>().is_ok()
            & text.parse::<NodeSet>().is_ok()
            & text.parse::<TaintPattern>().is_ok()
    });
}

fn load(bytes: &[u8]) -> Option<ManifestCluster> {
    let loaded = ManifestCluster::from_bytes("input", bytes, &WhatIf::default(), Purpose::Schedule);
    loaded.inspect_err(|error| assert!(!error.to_string().is_empty())).ok()
}

#[test]
fn manifest_files() {
    let list = yaml(CLUSTER);
    let items = list["items"].as_array().unwrap().iter().map(Value::to_string);
    let documents = items.collect::<Vec<_>>().join("\n---\n");
    let files =
        prop_oneof![7 => damage::document(CLUSTER), 1 => damage::bytes(documents.as_bytes())];
    fuzz(300, files, |file| load(&file).is_some());
}

/// A live shim gets whatever the API server stores, with no check of a manifest's.
#[test]
fn watched_objects() {
    let lists = [yaml(CLUSTER), yaml(GANGS)];
    let items = lists.iter().flat_map(|list| list["items"].as_array().unwrap());
    let kind_of = |item: &Value| Kind::ALL.iter().copied().find(|kind| item["kind"] == kind.name());
    let seeds: Vec<_> = items.filter_map(|item| Some((kind_of(item)?, item.clone()))).collect();
    let objects = select(seeds).prop_flat_map(|(kind, item)| (Just(kind), damage::value(&item)));
    fuzz(5_000, objects, |(kind, object)| {
        match Object::from_json(kind, &object.to_string()) {
            Err(_) => return false,
            Ok(Object::Node(node)) => drop(translate::node(&node)),
            Ok(Object::Pod(pod)) => {
                let application = translate::application(&pod, None);
                assert!(
                    translate::ask(&pod, &application.application_id, None).allocation.is_some()
                );
                translate::profile(&pod);
                if let Ok(Some(gang)) = berth_shim::gangs::task_groups(&pod) {
                    let groups = gang.message(&mut translate::Profiles::default()).groups;
                    assert!(
                        groups
                            .iter()
                            .all(|group| group.min_members <= 150_000 && group.profile > 0)
                    );
                }
            }
            Ok(other) => drop(translate::shared_object(&other, false)),
        }
        true
    });
}

async fn simulate(core: &Connection, list: &Value) -> bool {
    let Some(mut cluster) = load(list.to_string().as_bytes()) else { return false };
    let options = cluster.options();
    let simulation = berth_shim::simulate(core, &mut cluster, options).await.unwrap();
    let scope = pb::Scope { cluster_id: simulation.cluster_id.clone(), ..Default::default() };
    read_everything(core, &scope).await;
    true
}

#[test]
fn simulated_clusters() {
    let lists = damage::value(&yaml(CLUSTER));
    fuzz_with_core(60, lists, async |list, core| simulate(core, &list).await);
}

#[test]
fn simulated_task_groups_and_annotations() {
    let seed = yaml(GANGS);
    let inputs = (1..3usize).prop_flat_map(|item| {
        (Just(item), damage::value(&seed["items"][item]["metadata"]["annotations"]))
    });
    fuzz_with_core(60, inputs, async |(item, annotations), core| {
        let mut list = seed.clone();
        list["items"][item]["metadata"]["annotations"] = annotations;
        simulate(core, &list).await
    });
}
