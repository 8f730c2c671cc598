//! `berth load --kubeconfig`: it drives any scheduler, keeps to itself, and leaves nothing behind.

use berth_harness::{Api, Build, ControlPlane, Signal, berth_json, eventually, pod, start_berth};
use serde_json::{Value, json};

use crate::support::name;

async fn assert_nothing_is_left(api: &Api) {
    for collection in [
        "/api/v1/namespaces",
        "/api/v1/nodes",
        "/api/v1/pods",
        "/apis/scheduling.k8s.io/v1/priorityclasses",
        "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies",
        "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings",
    ] {
        let left = api.list(&format!("{collection}?labelSelector=berth.dev/load")).await;
        assert_eq!(left, [Value::Null; 0], "{collection}");
    }
}

#[tokio::test]
async fn berth_and_kube_scheduler_both_place_the_mixed_workload() {
    let plane = ControlPlane::start().await;
    let _schedulers = (plane.berth_run(&[]), plane.kube_scheduler(json!({}), &[]));
    for scheduler in ["berth", "default-scheduler"] {
        let flags = "--workload mixed --nodes 8 --asks 50 --blocked 4 --patience 120".split(' ');
        let target = ["load", "--kubeconfig", plane.kubeconfig(), "--scheduler-name", scheduler];
        let report = berth_json(&target.into_iter().chain(flags).collect::<Vec<_>>()).await;
        let found =
            ["allocated", "scheduledEvents", "evicted", "violations"].map(|key| &report[key]);
        assert_eq!(json!(found), json!([50, 50, 1, 0]), "{report}");
        assert_nothing_is_left(&plane.api).await;
    }
}

#[tokio::test]
async fn no_other_pod_can_be_bound_to_its_nodes_and_ctrl_c_removes_them() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    let flags = "--nodes 3 --asks 100000 --rate 50 --patience 600".split(' ');
    let target = ["load", "--kubeconfig", plane.kubeconfig()];
    let mut load = start_berth(&target.into_iter().chain(flags).collect::<Vec<_>>());
    eventually("the first pod", async || {
        load.assert_running();
        api.list("/api/v1/pods?labelSelector=berth.dev/load").await.pop()
    })
    .await;

    let nodes = api.list("/api/v1/nodes").await;
    let daemon = pod("daemon", "0").spec(json!({"tolerations": [{"operator": "Exists"}]}));
    let pinned = api.try_create(&daemon.clone().spec(json!({"nodeName": name(&nodes[0])}))).await;
    api.create(daemon).await;
    let binding = json!({"metadata": {"name": "daemon"}, "target": {"name": name(&nodes[0])}});
    let bound =
        api.try_send("POST", "/api/v1/namespaces/default/pods/daemon/binding", &binding).await;
    for refusal in [pinned, bound] {
        assert!(refusal.unwrap_err().message.contains("a fake that `berth load` made"));
    }
    api.bind(&api.create(pod("ordinary", "0")).await, "a-real-node").await;

    load.signal(Signal::INT);
    assert_eq!(load.exited().await.code(), Some(1));
    assert!(load.log().contains("interrupted"), "{}", load.log());
    assert_nothing_is_left(api).await;
}
