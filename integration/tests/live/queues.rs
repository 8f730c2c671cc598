//! A YuniKorn user's ConfigMap, labels and scheduler name.

use berth_harness::{Build, ControlPlane, eventually, namespace, node, object, pod};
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

#[tokio::test]
async fn the_bind_records_a_charge_that_outlasts_relabelling_and_a_restart() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    api.create(config_map(&(queue_file(1) + "          - name: web\n"))).await;
    api.create(node("n1", "64")).await;
    let mut berth = plane.berth_run(&["--leader-elect=false"]);
    let in_queue = |name, queue| pod(name, "1").label("queue", queue);
    let first = api.create(in_queue("first", "batch")).await;
    api.bound(&first).await;
    let moved = api.patch(&first, json!({}).label("queue", "web")).await;
    let record = text(&moved["metadata"]["annotations"]["berth.dev/charge"]);
    let record: Value = serde_json::from_str(record).unwrap();
    assert_eq!((&record["version"], text(&record["queue"])), (&json!(1), "root.batch"));

    berth.restart();
    api.bound(&api.create(in_queue("other", "web")).await).await;
    let second = api.create(in_queue("second", "batch")).await;
    assert_mentions(&api.waiting(&second, "QuotaExceeded").await, &["root.batch"]);
}

#[tokio::test]
async fn mending_a_quota_or_a_key_frees_the_pods_that_it_held() {
    const QUOTA: &str = "yunikorn.apache.org/namespace.quota";
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    api.create(node("n1", "64")).await;
    let lab = api.create(namespace("lab").annotation(QUOTA, r#"{"cpu": "one"}"#)).await;
    let _berth = plane.berth_run(&[]);
    let held = api.create_all(pods("job", 2, "1").map(|pod| pod.in_namespace("lab"))).await;
    let mistyped = api.create(pod("mistyped", "1").annotation("berth.dev/gnag", "true")).await;
    assert_mentions(&api.waiting(&held[0], "Rejected").await, &[QUOTA, "one"]);
    assert_mentions(&api.waiting(&mistyped, "Rejected").await, &["berth.dev/gnag"]);
    let condition = &api.refresh(&mistyped).await["status"]["conditions"][0];
    assert_eq!(condition["observedGeneration"], 1);

    api.patch(&lab, json!({}).annotation(QUOTA, r#"{"cpu": "1"}"#)).await;
    api.patch(&mistyped, json!({"metadata": {"annotations": {"berth.dev/gnag": null}}})).await;
    let (_, waiting) = settled(api, 2).await;
    assert_mentions(&api.waiting(&waiting[0], "QuotaExceeded").await, &["root.lab"]);
}

#[tokio::test]
async fn a_critical_pod_has_another_schedulers_pod_deleted_past_its_budget_and_its_grace() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    api.create(node("n1", "1")).await;
    let spec = json!({"schedulerName": "other", "nodeName": "n1", "terminationGracePeriodSeconds": 86_400});
    let victim = api.create(pod("victim", "1").spec(spec)).await;
    let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    api.patch_status(&victim, ready).await;
    let budget = object("policy/v1", "PodDisruptionBudget", "keep").in_namespace("default");
    api.create(budget.spec(json!({"maxUnavailable": 0, "selector": {}}))).await;
    let _berth =
        plane.berth_run(&["--trusted-namespace", "default", "--victim-grace-seconds", "90"]);

    api.create(pod("agent", "1").spec(json!({"priorityClassName": "system-node-critical"}))).await;
    let victim = eventually("the deletion", async || {
        Some(api.refresh(&victim).await)
            .filter(|it| it["metadata"]["deletionTimestamp"].is_string())
    })
    .await;
    assert_eq!(victim["metadata"]["deletionGracePeriodSeconds"], 90);
    let mut conditions = victim["status"]["conditions"].as_array().unwrap().iter();
    let disruption = conditions.find(|it| it["type"] == "DisruptionTarget").unwrap();
    assert_eq!([&disruption["status"], &disruption["reason"]], ["True", "PreemptionByScheduler"]);
}
