//! `WaitForFirstConsumer`, with the real kube-controller-manager binding the claims.

use berth_harness::{Api, Build, ControlPlane, eventually, node, object, pod};
use serde_json::{Value, json};

use crate::support::{HOST, PODS, ZONE, assert_mentions, is_bound, name, settled, text};

const BINDER: &str = "persistentvolume-binder-controller";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

pub fn claim(name: &str, class: &str) -> Value {
    object("v1", "PersistentVolumeClaim", name).in_namespace("default").spec(json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }))
}

pub fn mounting(pod: Value, claim: &str) -> Value {
    pod.spec(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}))
}

fn late_class(name: &str, provisioner: &str) -> Value {
    object("storage.k8s.io/v1", "StorageClass", name)
        .with(json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}))
}

/// A volume that only `node` can reach, named after it.
fn volume_on(node: &str, class: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]});
    object("v1", "PersistentVolume", &format!("disk-{node}")).spec(json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/mnt/disk"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }))
}

#[tokio::test]
async fn static_volumes_go_to_one_pod_each_and_are_bound_before_it() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    let _controllers = plane.controller_manager(&[BINDER]);
    api.create(late_class("local", "kubernetes.io/no-provisioner")).await;
    api.create_all((0..5).map(|index| node(&format!("n{index}"), "8"))).await;
    for volume in api.create_all(["n1", "n2", "n3"].map(|node| volume_on(node, "local"))).await {
        eventually("the volume to be available", async || {
            (api.refresh(&volume).await["status"]["phase"] == "Available").then_some(())
        })
        .await;
    }
    let names = ["db-0", "db-1", "db-2", "db-3"];
    api.create_all(names.map(|name| claim(name, "local"))).await;
    api.create_all(names.map(|name| mounting(pod(name, "1"), name))).await;
    let _berth = plane.berth_run(&[]);

    let (bound, waiting) = settled(api, 3).await;
    for pod in &bound {
        let claim = api.refresh(&claim(name(pod), "local")).await;
        assert_eq!(claim["spec"]["volumeName"], format!("disk-{}", text(&pod["spec"]["nodeName"])));
        // One etcd numbers the changes of every kind in order.
        let version = |it: &Value| text(&it["metadata"]["resourceVersion"]).parse::<u64>().unwrap();
        let volume = api.refresh(&volume_on(text(&pod["spec"]["nodeName"]), "local")).await;
        assert!(version(&volume) < version(pod), "{} was bound before its volume", name(pod));
    }
    let message = api.waiting(&waiting[0], "Unschedulable").await;
    assert_mentions(&message, &["5 node(s) didn't find available persistent volumes to bind"]);

    api.create(volume_on("n4", "local")).await;
    assert_eq!(api.bound(&waiting[0]).await, "n4");
}

/// The test plays the provisioner.
#[tokio::test]
async fn a_pod_waits_for_its_dynamic_volume_and_delays_nobody() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    let _controllers = plane.controller_manager(&[BINDER]);
    let zone_b = json!({"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]});
    let class = late_class("fast", "disk.example.com").with(json!({"allowedTopologies": [zone_b]}));
    api.create(class).await;
    api.create_all([node("n1", "8").label(ZONE, "a"), node("n2", "2").label(ZONE, "b")]).await;
    let data = api.create(claim("data", "fast")).await;
    let db = api.create(mounting(pod("db", "2"), "data")).await;
    let mut berth = plane.berth_run(&[]);

    assert_eq!(selected_node(api, &data).await, "n2");
    assert_eq!(api.bound(&api.create(pod("other", "1")).await).await, "n1");
    let rival = pod("rival", "1").spec(json!({"nodeSelector": {ZONE: "b"}}));
    let rival = api.create(rival).await;
    api.waiting(&rival, "Unschedulable").await;
    api.delete(&rival).await;

    // A provisioner that fails removes the annotation, which asks the scheduler to choose again.
    api.patch(&data, json!({"metadata": {"annotations": {SELECTED_NODE: null}}})).await;
    assert_eq!(selected_node(api, &data).await, "n2");
    berth.restart();
    api.bound(&api.create(pod("after-restart", "0")).await).await;
    assert!(!is_bound(&api.refresh(&db).await), "the pod was bound before its claim");

    let owner = json!({"namespace": "default", "name": "data", "uid": data["metadata"]["uid"]});
    api.create(volume_on("n2", "fast").spec(json!({"claimRef": owner}))).await;
    assert_eq!(api.bound(&db).await, "n2");
    assert_eq!(api.refresh(&data).await["spec"]["volumeName"], "disk-n2");
}

/// The test plays the provisioner, whose first volume reaches every node and whose second one zone.
#[tokio::test]
async fn a_gang_shares_a_new_volume_across_nodes() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    let _controllers = plane.controller_manager(&[BINDER]);
    api.create(late_class("files", "files.example.com")).await;
    // The node order takes one node of each zone first.
    let zones = [("n1", "a"), ("n2", "b"), ("n3", "a"), ("n4", "b")];
    api.create_all(zones.map(|(name, zone)| node(name, "4").label(ZONE, zone))).await;
    let _berth = plane.berth_run(&[]);

    for (job, is_zonal) in [("wide", false), ("zonal", true)] {
        let many = json!({"accessModes": ["ReadWriteMany"]});
        let data = api.create(claim(job, "files").spec(many.clone())).await;
        let members = [0, 1].map(|rank| {
            mounting(pod(&format!("{job}-{rank}"), "4"), job)
                .label("kueue.x-k8s.io/pod-group-name", job)
                .annotation("kueue.x-k8s.io/pod-group-total-count", "2")
        });
        let members = api.create_all(members).await;
        assert_eq!(selected_node(api, &data).await, "n1");
        assert!(!api.list(PODS).await.iter().any(is_bound), "a member was bound before the claim");

        let term = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]});
        let volume = object("v1", "PersistentVolume", job).spec(many).spec(json!({
            "storageClassName": "files",
            "capacity": {"storage": "1Gi"},
            "csi": {"driver": "files.example.com", "volumeHandle": job},
            "claimRef": {"namespace": "default", "name": job, "uid": data["metadata"]["uid"]},
            "nodeAffinity": is_zonal.then(|| json!({"required": {"nodeSelectorTerms": [term]}})),
        }));
        api.create(volume).await;
        let mut nodes = [api.bound(&members[0]).await, api.bound(&members[1]).await];
        nodes.sort();
        assert_eq!(nodes, ["n1", if is_zonal { "n3" } else { "n2" }]);
        for member in &members {
            api.delete(member).await;
        }
    }
}

async fn selected_node(api: &Api, claim: &Value) -> Value {
    eventually("a node to be selected for the claim", async || {
        api.refresh(claim).await["metadata"]["annotations"].get(SELECTED_NODE).cloned()
    })
    .await
}
