//! What other tests take on trust.

use berth_harness::{Api, ControlPlane, Kubelet, eventually, node, path_of, pod};
use serde_json::Value;

#[tokio::test]
async fn the_reader_cannot_write_and_the_kubelet_finishes_terminating_pods() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    api.create(node("n1", "1")).await;
    let first = api.create(pod("first", "1")).await;

    let reader = Api::connect(plane.read_only_kubeconfig().await).await;
    eventually("the role to take effect", async || reader.try_get(&path_of(&first)).await.ok())
        .await;
    assert_eq!(reader.try_create(&pod("second", "1")).await.unwrap_err().code, 403);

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
