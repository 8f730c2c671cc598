//! Taints and tolerations, and what a pod that they keep waiting is told.

use berth_harness::{Addresses, Build, ControlPlane, berth_json, node, object, path_of, pod};
use serde_json::{Value, json};

use crate::support::{PROMPTLY, ZONE, assert_mentions, pods, settled, tainted, text};

#[tokio::test]
async fn the_api_server_accepts_the_event_of_a_pod_with_the_longest_names() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    let _berth = plane.berth_run(&[]);
    let namespace = "n".repeat(63);
    api.create(berth_harness::namespace(&namespace)).await;
    api.create(tainted(node("n1", "4"), "role", "master")).await;
    let pod = api.create(pod(&("a.b-".repeat(63) + "c"), "1").in_namespace(&namespace)).await;

    let event = api.event(&pod, "FailedScheduling").await;
    assert_eq!((text(&event["type"]), text(&event["action"])), ("Warning", "Scheduling"));
    assert_eq!(event["regarding"]["uid"], pod["metadata"]["uid"]);
    let tally = "0/1 nodes are available: 1 node(s) had untolerated taint(s).";
    assert_mentions(text(&event["note"]), &["role", tally]);
    assert_mentions(&api.waiting(&pod, "Unschedulable").await, &["role", tally]);
}

#[tokio::test]
async fn a_taint_takes_effect_and_its_erasure_is_reported() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    let _berth = plane.berth_run(&[]);
    let n1 = api.create(node("n1", "4")).await;
    api.bound(&api.create(pod("before", "1")).await).await;
    let write_taint = async |manager: &str, key: &str, effect: &str| {
        let taints =
            json!({"spec": {"taints": [{"key": key, "value": "master", "effect": effect}]}});
        api.send("PATCH", &format!("{}?fieldManager={manager}", path_of(&n1)), &taints).await
    };

    write_taint("kubectl-taint", "role", "NoSchedule").await;
    let added = api.event(&n1, "TaintAdded").await;
    assert_mentions(text(&added["note"]), &["role=master:NoSchedule", "kubectl-taint"]);
    let after = api.create(pod("after", "1")).await;
    api.waiting(&after, "Unschedulable").await;

    let overwritten = write_taint("machine-controller", "machine", "PreferNoSchedule").await;
    let removed = api.event(&n1, "TaintRemoved").await;
    assert_mentions(text(&removed["note"]), &["role=master:NoSchedule", "machine-controller"]);
    let vanished = api.event(&n1, "TaintVanished").await;
    assert_eq!(vanished["type"], "Warning");
    assert_mentions(text(&vanished["note"]), &["kubectl-taint", "machine-controller"]);
    api.bound(&after).await;
    assert_eq!(api.refresh(&n1).await, overwritten, "Berth never writes a node");
}

#[tokio::test]
async fn tolerations_that_share_a_key_all_count() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    api.create_all(["ml", "etl", "web"].map(|team| tainted(node(team, "2"), "dedicated", team)))
        .await;
    let _berth = plane.berth_run(&[]);

    for order in [["ml", "etl"], ["etl", "ml"]] {
        let tolerations = order.map(|team| json!({"key": "dedicated", "value": team}));
        let tolerant = |pod: Value| pod.spec(json!({"tolerations": tolerations}));
        let created = api.create_all(pods(order[0], 3, "2").map(tolerant)).await;
        let (bound, _) = settled(api, 2).await;
        let mut nodes: Vec<_> = bound.iter().map(|pod| text(&pod["spec"]["nodeName"])).collect();
        nodes.sort();
        assert_eq!(nodes, ["etl", "ml"]);
        for pod in &created {
            api.delete(pod).await;
        }
    }
}

#[tokio::test]
async fn the_diagnosis_names_the_four_nodes_that_matter() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    let member = |name: &str, zone, pool| node(name, "4").label(ZONE, zone).label("pool", pool);
    let taints = [
        ("ToBeDeletedByClusterAutoscaler", "1700000001"),
        ("ToBeDeletedByClusterAutoscaler", "1700000002"),
        ("node.cloudprovider.kubernetes.io/uninitialized", "true"),
        ("node.kubernetes.io/not-ready", ""),
    ];
    let ailing = taints.iter().enumerate().map(|(index, (key, value))| {
        tainted(member(&format!("ailing-{index}"), "a", "data"), key, value)
    });
    let ailing = api.create_all(ailing).await;
    api.create_all((0..18).map(|index| member(&format!("far-{index}"), "b", "data"))).await;
    api.create_all((0..9).map(|index| member(&format!("web-{index}"), "a", "web"))).await;

    let zone_a = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]});
    api.create(object("v1", "PersistentVolume", "disk").spec(json!({
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": "disk.example.com", "volumeHandle": "disk"},
        "claimRef": {"namespace": "default", "name": "data-zk-0"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [zone_a]}},
    })))
    .await;
    let claim = crate::volumes::claim("data-zk-0", "").spec(json!({"volumeName": "disk"}));
    api.create(claim.annotation("pv.kubernetes.io/bind-completed", "yes")).await;
    let zk = crate::volumes::mounting(pod("zk-0", "1"), "data-zk-0");
    let zk = api.create(zk.spec(json!({"nodeSelector": {"pool": "data"}}))).await;
    let mut berth = plane.berth_run(&[]);

    let tally = "0/31 nodes are available: 18 node(s) didn't match PersistentVolume's node affinity, \
        4 node(s) had untolerated taint(s), 9 node(s) didn't match Pod's node affinity/selector.";
    let message = api.waiting(&zk, "Unschedulable").await;
    assert_mentions(&message, &[tally, ZONE, "pool", "data", "reemption"]);
    assert_mentions(&message, &taints.map(|(key, _)| key));
    assert_eq!(message.matches(taints[0].0).count(), 1, "taints are grouped by key: {message}");
    assert_mentions(text(&api.event(&zk, "FailedScheduling").await["note"]), &[taints[0].0]);

    let core = Addresses::of(&mut berth).await.grpc;
    let report = &berth_json(&["explain", "default/zk-0", "--core", &core]).await["pods"][0];
    assert_eq!((text(&report["summary"]), &report["feasibleNodes"]), (tally, &json!([])));
    let remedies = report["remedies"].as_array().unwrap();
    assert!(!remedies.is_empty());
    for remedy in remedies {
        assert!(!text(&remedy["change"]).to_lowercase().contains("tolerat"), "{remedy}");
    }

    api.patch(&ailing[3], json!({"spec": {"taints": null}})).await;
    assert_eq!(tokio::time::timeout(PROMPTLY, api.bound(&zk)).await.unwrap(), "ailing-3");
}
