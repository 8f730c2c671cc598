//! The clusters in `examples/` behave as their first lines say.

use serde_json::{Value, json};

use crate::results::{assert_mentions, events, explain, nodes, pod, pods, simulate, text};
use crate::support::berth;

const ZOOKEEPER: &str = "examples/c4-zookeeper.yaml";

#[test]
fn the_quick_start_binds_four_pods_and_says_why_two_wait() {
    let table = berth(&["simulate", "examples/quickstart.yaml"]).text();
    assert_mentions(
        &table,
        &[
            "Unschedulable: ml/train-2",
            "nvidia.com/gpu",
            "Unschedulable: shop/cache",
            "ssd",
            "4 of 6 pending pods bound.",
        ],
    );
    let result = simulate(&["examples/quickstart.yaml"]);
    assert_ne!(pod(&result, "web-0")["node"], pod(&result, "web-1")["node"]);
    assert_eq!(pod(&result, "train-0")["queue"], "root.ml");
    let larger = simulate(&["examples/quickstart.yaml", "--add-node", "gpu-1"]);
    assert_eq!(nodes(&larger).iter().filter(|node| node.is_null()).count(), 1);
}

#[test]
fn a_gang_evicts_the_fewest_pods_and_one_that_cannot_fit_evicts_none() {
    let result = simulate(&["examples/gang-and-preemption.yaml"]);
    let evicted: Vec<_> =
        result["evicted"].as_array().unwrap().iter().map(|it| text(&it["name"])).collect();
    assert_eq!(evicted, ["notebook-1", "notebook-2"]);
    let mut used = [&pod(&result, "train-0")["node"], &pod(&result, "train-1")["node"]].map(text);
    used.sort_unstable();
    assert_eq!(used, ["gpu-1", "gpu-2"]);
    assert!(
        (0..4).all(|index| pod(&result, &format!("giant-{index}"))["reason"] == "Unschedulable"),
        "{result}"
    );
    let spared = simulate(&["examples/gang-and-preemption.yaml", "--disable-eviction"]);
    assert_eq!((&spared["evicted"], nodes(&spared)), (&json!([]), vec![Value::Null; 6]));
}

#[test]
fn a_waiting_pods_event_is_complete() {
    let result = simulate(&["examples/c1-untolerated-taint.yaml"]);
    let [event] = events(&result, "FailedScheduling")[..] else { panic!("{result}") };
    assert_eq!(
        [&event["apiVersion"], &event["type"], &event["action"]],
        ["events.k8s.io/v1", "Warning", "Scheduling"]
    );
    assert_eq!([&event["regarding"]["kind"], &event["regarding"]["name"]], ["Pod", "report"]);
    for field in [&event["regarding"]["uid"], &event["eventTime"], &event["reportingInstance"]] {
        assert_ne!(text(field), "", "{event}");
    }
    assert_mentions(text(&event["note"]), &["dedicated", "0/1 nodes are available"]);
}

#[test]
fn an_erased_taint_is_honoured_audited_and_warned_of() {
    let [cluster, tainted, erased] = ["1-cluster", "2-tainted", "3-erased"]
        .map(|it| format!("examples/c2-erased-taint/{it}.yaml"));
    assert_eq!(pod(&simulate(&[&cluster, "--then", &tainted]), "batch")["reason"], "Unschedulable");
    let result = simulate(&[&cluster, "--then", &tainted, "--then", &erased]);
    assert_eq!(pod(&result, "batch")["node"], "master-0");
    for (reason, severity, manager) in [
        ("TaintAdded", "Normal", "kubectl-taint"),
        ("TaintRemoved", "Normal", "nodelink-controller"),
        ("TaintVanished", "Warning", "nodelink-controller"),
    ] {
        let event = events(&result, reason)[0];
        assert_eq!([&event["type"], &event["regarding"]["name"]], [severity, "master-0"]);
        assert_mentions(text(&event["note"]), &["role=master", manager]);
    }
}

#[test]
fn tolerations_that_share_a_key_all_count_in_any_order() {
    let example = "examples/c3-shared-toleration-key.yaml";
    for name in ["etl-then-ml", "ml-then-etl"] {
        assert_eq!(pod(&explain(&["-f", example]), name)["feasibleNodes"], json!(["etl", "ml"]));
    }
    let used = nodes(&simulate(&[example]));
    assert!(used == ["etl", "ml"] || used == ["ml", "etl"], "{used:?}");
}

#[test]
fn the_diagnosis_names_the_zone_the_pool_and_the_broken_nodes() {
    let result = explain(&["-f", ZOOKEEPER]);
    let zookeeper = pod(&result, "zookeeper-0");
    let summary = text(&zookeeper["summary"]);
    assert_mentions(
        summary,
        &[
            "0/31 nodes",
            " 9 node(s) didn't match Pod's node affinity",
            " 18 node(s) didn't match PersistentVolume's",
        ],
    );
    assert_mentions(summary, &[" 4 node(s) had untolerated taint(s)"]);
    let diagnosis = text(&zookeeper["diagnosis"]);
    assert_mentions(
        diagnosis,
        &["zone=a", "pool=data", "uninitialized", "not-ready", "reemption cannot help"],
    );
    assert_eq!(diagnosis.matches("ToBeDeletedByClusterAutoscaler").count(), 1, "{diagnosis}");
    let remedies = zookeeper["remedies"].as_array().unwrap();
    assert!(
        !remedies.is_empty() && !json!(remedies).to_string().to_lowercase().contains("tolerat"),
        "{remedies:?}"
    );
}

#[test]
fn the_pod_is_bound_once_a_node_heals() {
    assert_eq!(nodes(&simulate(&[ZOOKEEPER])), [Value::Null]);
    assert_eq!(
        nodes(&simulate(&[ZOOKEEPER, "--drop-taint", "node.kubernetes.io/not-ready"])),
        ["data-a-4"]
    );
    assert_eq!(nodes(&simulate(&[ZOOKEEPER, "--add-node", "data-a-1"])), ["data-a-1-copy-1"]);
}

#[test]
fn the_readme_shows_c4s_real_output() {
    let readme = std::fs::read_to_string(crate::support::repository().join("README.md")).unwrap();
    let output = berth(&["explain", "-f", "examples/c4-zookeeper.yaml"]).text();
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words(&readme).contains(&words(&output)), "{output}");
}

#[test]
fn each_queue_gets_only_the_gpu_models_that_it_may_use() {
    let result = simulate(&["examples/gpu-flavors.yaml"]);
    let outcome = |pod: &Value| {
        format!("{} {}", text(&pod["queue"]), pod["node"].as_str().unwrap_or(text(&pod["reason"])))
    };
    let mut outcomes = Vec::from_iter(pods(&result).iter().map(outcome));
    outcomes.sort();
    let expected = [
        "root.research QuotaExceeded",
        "root.research h100-1",
        "root.retired QuotaExceeded",
        "root.students QuotaExceeded",
        "root.students a100-1",
        "root.students a100-1",
    ];
    assert_eq!(outcomes, expected);
    assert_eq!(result["queues"][0]["allocated"]["h100"], 4);
}

#[test]
fn idle_gpus_are_put_down_to_the_queues_that_may_not_use_them() {
    let idle =
        |flags: &[&str]| berth(&[&["idle", "-f", "examples/gpu-flavors.yaml"], flags].concat());
    let gpus = &idle(&["-o", "json"]).json()["accelerators"][0];
    let counts =
        gpus["parts"].as_array().unwrap().iter().map(|part| part["count"].as_i64().unwrap());
    assert_eq!((&gpus["idle"], counts.sum::<i64>()), (&json!(16), 16));
    let drained = idle(&["--drain", "a100-1"]).text();
    assert_mentions(
        &drained,
        &["16 of 16 nvidia.com/gpu are idle.", "Cordoned", "Quota", "root.students"],
    );
}
