//! The PlacementDecision objects of Open Cluster Management and SIG-Multicluster.

use std::collections::BTreeMap;

use berth_harness::{Build, ControlPlane, eventually, namespace, object};
use futures::StreamExt;
use serde_json::{Value, json};

use super::{Core, condition, decided, define_placement_decisions, define_placements, placement};
use crate::support::{assert_mentions, name, text};

const OCM: &str = "cluster.open-cluster-management.io/v1beta1";
const SIG: &str = "multicluster.x-k8s.io/v1alpha1";

fn clusters_on(page: &Value) -> Vec<String> {
    let entries = page["status"]["decisions"].as_array().or(page["decisions"].as_array());
    let cluster = |entry: &Value| {
        entry["clusterName"]
            .as_str()
            .unwrap_or(text(&entry["clusterProfileRef"]["name"]))
            .to_owned()
    };
    entries.expect("a page that can be selected has its list").iter().map(cluster).collect()
}

#[tokio::test]
async fn no_cluster_drops_between_pages_and_a_foreign_page_is_left_alone() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    define_placements(api).await;
    define_placement_decisions(api).await;
    api.create(namespace("pages")).await;
    let collection = |version| format!("/apis/{version}/namespaces/pages/placementdecisions");
    let mut watches = Vec::new();
    for (version, label) in [
        (OCM, "cluster.open-cluster-management.io/placement"),
        (SIG, "multicluster.x-k8s.io/placement-key"),
    ] {
        let path = format!("{}?labelSelector={label}=wide", collection(version));
        watches.push(api.watch(&path).await.unwrap());
    }

    // The core has never heard of these, so they keep their places.
    let silent: Vec<String> = (100..250).map(|index| format!("silent-{index}")).collect();
    let wide = api.create(placement("pages", "wide", json!({}))).await;
    let entries: Value = silent.iter().map(|name| json!({"clusterName": name})).collect();
    api.patch_status(&wide, json!({"decisions": entries})).await;
    let owner = json!({"apiVersion": OCM, "kind": "Placement", "name": "taken", "uid": "u", "controller": true});
    let foreign = object(OCM, "PlacementDecision", "taken-decision-1").in_namespace("pages");
    let foreign = api.create(foreign.with(json!({"metadata": {"ownerReferences": [owner]}}))).await;
    let taken = api.create(placement("pages", "taken", json!({}))).await;

    let core = Core::start(&[]);
    let _hub = core.hub(&plane, &["--publish", "ocm,multicluster"]);
    let mut views = [BTreeMap::new(), BTreeMap::new()];
    // Follows every single write until the pages list `count` clusters, and `kept` all the while.
    let mut follow = async |count: usize, kept: &[String]| {
        for (watch, view) in watches.iter_mut().zip(&mut views) {
            while view.values().map(Vec::len).sum::<usize>() != count {
                let change = tokio::time::timeout(berth_harness::PATIENCE, watch.next()).await;
                let change = change.unwrap().unwrap();
                let page = &change["object"];
                let clusters =
                    if change["type"] == "DELETED" { Vec::new() } else { clusters_on(page) };
                view.insert(name(page).to_owned(), clusters);
                assert!(kept.iter().all(|it| view.values().flatten().any(|listed| listed == it)));
            }
        }
    };
    follow(150, &[]).await;
    let _first_by_name = core.member("east");
    follow(151, &silent).await;

    let nowhere = json!({"matchLabels": {"name": "nowhere"}});
    api.patch(&wide, json!({"spec": {"failoverSeconds": 0, "clusterSelector": nowhere}})).await;
    decided(api, &wide, "Empty", &[]).await;
    follow(0, &[]).await;
    for version in [OCM, SIG] {
        let pages = api.list(&collection(version)).await;
        let ours = |page: &&Value| {
            page["metadata"]["ownerReferences"][0]["uid"] == wide["metadata"]["uid"]
        };
        assert_eq!(pages.iter().filter(ours).map(name).collect::<Vec<_>>(), ["wide-decision-1"]);
    }

    let refusal = eventually("the refusal to be reported", async || {
        Some(condition(&api.refresh(&taken).await, "Published").clone()).filter(Value::is_object)
    })
    .await;
    assert_mentions(text(&refusal["message"]), &["taken-decision-1 is controlled by"]);
    assert_eq!(api.refresh(&foreign).await, foreign);
    for placement in [wide, taken] {
        api.delete(&placement).await;
    }
}
