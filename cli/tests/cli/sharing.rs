//! The promises of a shared cluster, through `berth simulate`.

use serde_json::{Value, json};

use crate::results::{assert_mentions, events, pod, pods, reasons, simulate_with, text};

const QUOTA: &str = "yunikorn.apache.org/namespace.quota";

fn object(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}})
}

fn node(name: &str, cpu: u32) -> Value {
    let mut node = object("Node", name);
    node["status"] = json!({"allocatable": {"cpu": cpu, "pods": 110}});
    node
}

/// A pod of one CPU, with these values at these paths.
fn new_pod(name: &str, changes: &[(&[&str], Value)]) -> Value {
    let mut pod = object("Pod", name);
    pod["spec"] = json!({"containers": [{"name": "main", "resources": {"requests": {"cpu": 1}}}]});
    for (path, value) in changes {
        *path.iter().fold(&mut pod, |object, key| &mut object[key]) = value.clone();
    }
    pod
}

const NAMESPACE: &[&str] = &["metadata", "namespace"];
const QUEUE: &[&str] = &["metadata", "labels", "queue"];
const USER: &[&str] = &["metadata", "annotations", "yunikorn.apache.org/user.info"];
const NODE: &[&str] = &["spec", "nodeName"];
const PRIORITY: &[&str] = &["spec", "priority"];

/// A file whose root has these children, and whose pods go to the queue that they name.
fn queues(children: Value) -> Value {
    let root = json!({"name": "root", "submitacl": "*", "queues": children});
    let file = json!({"partitions": [{"name": "default", "queues": [root]}]});
    let mut map = object("ConfigMap", "berth-configs");
    map["data"] = json!({"queues.yaml": file.to_string()});
    map
}

fn budget(spec: Value) -> Value {
    json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "keep"}, "spec": spec})
}

fn run(objects: Value) -> Value {
    simulate_with(&objects.to_string(), &["-"])
}

fn evicted(result: &Value) -> Vec<&str> {
    result["evicted"].as_array().unwrap().iter().map(|pod| text(&pod["name"])).collect()
}

#[test]
fn pods_of_one_namespace_are_each_charged_to_the_queue_that_they_name() {
    let named = |name, queue| new_pod(name, &[(QUEUE, json!(queue))]);
    let file =
        queues(json!([{"name": "prod"}, {"name": "dev", "resources": {"max": {"vcore": 1}}}]));
    let result =
        run(json!([file, node("n1", 8), named("a", "prod"), named("b", "dev"), named("c", "dev")]));
    let charged = Vec::from_iter(pods(&result).iter().map(|pod| text(&pod["queue"])));
    assert_eq!(charged, ["root.prod", "root.dev", "root.dev"]);
    assert_eq!(reasons(&result), ["", "", "QuotaExceeded"]);
    assert_eq!(events(&result, "QueueIgnored"), [&Value::Null; 0]);
}

#[test]
fn users_of_one_namespace_each_have_their_own_limit() {
    let of = |name, user| new_pod(name, &[(USER, json!({"user": user}).to_string().into())]);
    let limits = json!([{"users": ["*"], "maxresources": {"vcore": 1}}]);
    let file = queues(json!([{"name": "default", "limits": limits}]));
    let result = run(json!([file, node("n1", 8), of("a", "sue"), of("b", "bob"), of("c", "sue")]));
    assert_eq!(reasons(&result), ["", "", "QuotaExceeded"]);
}

#[test]
fn a_pod_that_names_no_existing_queue_is_told_where_it_went() {
    let file = queues(json!([{"name": "default"}]));
    let result = run(json!([file, node("n1", 8), new_pod("a", &[(QUEUE, json!("root.dve"))])]));
    let note = text(&events(&result, "QueueIgnored")[0]["note"]);
    assert_mentions(note, &["went to root.default", "root.dve does not exist"]);
}

#[test]
fn what_cannot_be_read_holds_only_the_pods_that_it_governs() {
    let mut lab = object("Namespace", "lab");
    lab["metadata"]["annotations"] = json!({QUOTA: r#"{"cpu": "4", "memory": "1TB"}"#});
    let typo: &[&str] = &["metadata", "annotations", "berth.dev/gang-topology-requird"];
    let result = run(json!([
        lab,
        node("n1", 8),
        new_pod("running", &[(NAMESPACE, json!("lab")), (NODE, json!("n1"))]),
        new_pod("quota", &[(NAMESPACE, json!("lab"))]),
        new_pod("user", &[(USER, json!(r#"{"usr": "sue"}"#))]),
        new_pod("key", &[(typo, json!("rack"))]),
        new_pod("sound", &[]),
    ]));
    for (name, parts) in [
        ("quota", &["namespace lab", QUOTA, "memory", "1TB"][..]),
        ("user", &["user.info", r#"nearest known key is "user""#]),
        ("key", &["gang-topology-requird", "berth.dev/gang-topology-required"]),
    ] {
        assert_eq!(pod(&result, name)["reason"], "Rejected");
        assert_mentions(text(&pod(&result, name)["message"]), parts);
    }
    assert_eq!((text(&pod(&result, "sound")["node"]), evicted(&result)), ("n1", vec![]));
}

#[test]
fn a_namespace_quota_of_zero_allows_none() {
    let mut lab = object("Namespace", "lab");
    lab["metadata"]["annotations"] = json!({QUOTA: r#"{"cpu": "0"}"#});
    let result = run(json!([lab, node("n1", 8), new_pod("a", &[(NAMESPACE, json!("lab"))])]));
    assert_eq!(reasons(&result), ["QuotaExceeded"]);
}

#[test]
fn a_budget_that_keeps_a_queue_from_its_guarantee_is_warned_and_then_passed() {
    let guaranteed = json!({"name": "owner", "resources": {"guaranteed": {"vcore": 1}}});
    let result = run(json!([
        queues(json!([guaranteed, {"name": "default"}])),
        node("n1", 1),
        budget(json!({"maxUnavailable": 0, "selector": {}})),
        new_pod("borrower", &[(NODE, json!("n1"))]),
        new_pod("owner", &[(QUEUE, json!("owner"))]),
    ]));
    assert_eq!((reasons(&result), evicted(&result)), (vec![""], vec!["borrower"]));
    let warned = events(&result, "BudgetInTheWay");
    assert!(
        warned.iter().any(|event| event["regarding"]["kind"] == "PodDisruptionBudget"),
        "{warned:?}"
    );
}

#[test]
fn a_budget_can_be_used_to_its_last_eviction() {
    let low = |name| new_pod(name, &[(NODE, json!("n1"))]);
    let high = |name| new_pod(name, &[(PRIORITY, json!(10)), (NAMESPACE, json!("other"))]);
    let budget = budget(json!({"maxUnavailable": 2, "selector": {}}));
    let result =
        run(json!([node("n1", 3), budget, low("a"), low("b"), low("c"), high("x"), high("y")]));
    assert_eq!((reasons(&result), evicted(&result).len()), (vec!["", ""], 2));
}

#[test]
fn another_schedulers_bound_pod_is_charged_to_no_queue_where_some_pods_are_berths() {
    let scheduler: &[&str] = &["spec", "schedulerName"];
    let file = queues(json!([{"name": "default", "resources": {"max": {"vcore": 1}}}]));
    let theirs = new_pod("theirs", &[(NODE, json!("n1")), (scheduler, json!("default-scheduler"))]);
    let cluster =
        |name| json!([file, node("n1", 8), theirs, new_pod("a", &[(scheduler, json!(name))])]);
    assert_eq!(reasons(&run(cluster("berth"))), [""]);
    assert_eq!(reasons(&run(cluster("yunikorn"))), ["QuotaExceeded"]);
    let told =
        simulate_with(&cluster("yunikorn").to_string(), &["-", "--scheduler-name", "yunikorn"]);
    assert_eq!(reasons(&told), [""]);
}
