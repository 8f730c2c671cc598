//! A YuniKorn user's ConfigMap, labels and scheduler name.

use berth_harness::{Build, ControlPlane, namespace, node, object, pod};
use serde_json::{Value, json};

use crate::support::{assert_mentions, pods, settled, text};

fn config_map(queues: &str) -> Value {
    let map = object("v1", "ConfigMap", "yunikorn-configs").in_namespace("default");
    map.with(json!({"data": {"queues.yaml": queues}}))
}

fn queue_file(batch_cores: u32) -> String {
    format!(
        "partitions:
  - name: default
    queues:
      - name: root
        submitacl: '*'
        queues:
          - name: batch
            resources:
              max: {{vcore: {batch_cores}}}
"
    )
}

fn job(application: &str, queue: &str, count: usize) -> Vec<Value> {
    let member = |pod: Value| {
        let pod = pod.label("applicationId", application).label("queue", queue);
        pod.spec(json!({"schedulerName": "yunikorn"}))
    };
    pods(application, count, "1").map(member).collect()
}

#[tokio::test]
async fn the_config_map_reloads_and_a_bad_one_is_refused_with_an_event() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    let config = api.create(config_map(&queue_file(2))).await;
    api.create(node("n1", "64")).await;
    api.create_all(job("train", "root.batch", 6)).await;
    let mut berth = plane.berth_run(&["--scheduler-name", "yunikorn"]);

    let (_, waiting) = settled(api, 2).await;
    assert_mentions(&api.waiting(&waiting[0], "QuotaExceeded").await, &["root.batch"]);
    api.patch(&config, config_map(&queue_file(4))).await;
    let (bound, _) = settled(api, 4).await;

    api.patch(&config, config_map(&queue_file(100).replace("resources:", "resorces:"))).await;
    let refusal = api.event(&config, "ConfigurationRefused").await;
    assert_eq!(refusal["type"], "Warning");
    assert_mentions(text(&refusal["note"]), &["resorces", "8"]);
    berth.logged("resorces").await;
    api.delete(&bound[0]).await;
    let (_, waiting) = settled(api, 4).await;
    api.waiting(&waiting[0], "QuotaExceeded").await;

    let stray = api.create(job("serve", "root.web", 1).remove(0)).await;
    assert_mentions(&api.waiting(&stray, "Rejected").await, &["root.web"]);
    api.patch(&config, config_map(&(queue_file(4) + "          - name: web\n"))).await;
    api.bound(&stray).await;
}

#[tokio::test]
async fn a_config_map_that_is_bad_from_the_start_says_so_until_it_is_put_right() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    let config = api.create(config_map(&queue_file(2).replace("max:", "mux:"))).await;
    api.create(node("n1", "64")).await;
    api.create_all(job("train", "root.batch", 3)).await;
    let _berth = plane.berth_run(&["--scheduler-name", "yunikorn"]);

    assert_mentions(text(&api.event(&config, "ConfigurationRefused").await["note"]), &["mux", "9"]);
    api.patch(&config, config_map(&queue_file(2))).await;
    settled(api, 2).await;
}

#[tokio::test]
async fn a_namespaces_annotation_limits_its_queue() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    api.create(node("n1", "64")).await;
    let _berth = plane.berth_run(&[]);
    api.bound(&api.create(pod("first", "1")).await).await;
    let quota = r#"{"cpu": "2"}"#;
    api.create(namespace("limited").annotation("yunikorn.apache.org/namespace.quota", quota)).await;
    api.create_all(pods("job", 3, "1").map(|pod| pod.in_namespace("limited"))).await;
    let (_, waiting) = settled(api, 1 + 2).await;
    assert_mentions(&api.waiting(&waiting[0], "QuotaExceeded").await, &["root.limited"]);
}
