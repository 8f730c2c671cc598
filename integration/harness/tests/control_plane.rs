//! What other tests take on trust.

use berth_harness::{Api, ControlPlane, Kubelet, eventually, node, path_of, pod};
use serde_json::{Value, json};

#[tokio::test]
async fn the_charts_accounts_cannot_write_nodes_or_read_secrets() {
    let plane = ControlPlane::start().await;
    let path = path_of(&plane.api.create(node("n1", "1")).await);
    let shadow = plane.read_only_kubeconfig().await;
    let patch = json!({"metadata": {"labels": {"written": "yes"}}});

    for kubeconfig in [plane.shim_kubeconfig(), plane.hub_kubeconfig(), &shadow] {
        let api = Api::connect(kubeconfig).await;
        for (verb, path, body) in [
            ("POST", "/api/v1/nodes", &node("n2", "1")),
            ("PUT", &path, &node("n1", "2")),
            ("PUT", &format!("{path}/status"), &node("n1", "2")),
            ("PATCH", &path, &patch),
            ("PATCH", &format!("{path}/status"), &patch),
            ("DELETE", &path, &Value::Null),
            ("DELETE", "/api/v1/nodes", &Value::Null),
            ("GET", "/api/v1/namespaces/default/secrets", &Value::Null),
            ("GET", "/api/v1/namespaces/kube-system/configmaps", &Value::Null),
        ] {
            let refusal = api.try_send(verb, path, body).await.expect_err(path);
            assert_eq!(refusal.code, 403, "{verb} {path}: {}", refusal.message);
        }
        assert!(!api.may("update", "coordination.k8s.io", "leases", "kube-node-lease").await);
    }

    let shim = Api::connect(plane.shim_kubeconfig()).await;
    let shadow = Api::connect(shadow).await;
    shadow.get(&path).await;
    for (verb, group, resource) in [
        ("create", "", "pods"),
        ("delete", "", "pods"),
        ("create", "", "pods/binding"),
        ("create", "", "pods/eviction"),
        ("patch", "", "pods/status"),
        ("patch", "", "persistentvolumes"),
        ("patch", "", "persistentvolumeclaims"),
        ("create", "events.k8s.io", "events"),
        ("update", "coordination.k8s.io", "leases"),
    ] {
        assert!(shim.may(verb, group, resource, "default").await, "{verb} {resource}");
        assert!(!shadow.may(verb, group, resource, "default").await, "{verb} {resource}");
    }
}

#[tokio::test]
async fn the_kubelet_runs_bound_pods_and_finishes_terminating_ones() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    api.create(node("n1", "1")).await;
    let first = api.create(pod("first", "1")).await;
    api.bind(&first, "n1").await;
    assert_eq!(api.bound(&first).await, "n1");
    assert!(api.events(&first).await.is_empty());

    let _kubelet = Kubelet::start(api);
    eventually("the pod to run", async || {
        (api.refresh(&first).await["status"]["phase"] == "Running").then_some(())
    })
    .await;
    api.send("DELETE", &path_of(&first), &Value::Null).await;
    let gone =
        eventually("the pod to go", async || api.try_get(&path_of(&first)).await.err()).await;
    assert_eq!(gone.code, 404);
}
