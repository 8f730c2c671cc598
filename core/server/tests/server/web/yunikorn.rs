//! YuniKorn's routes keep its field names, types and units.

use std::collections::BTreeSet;

use berth_server::queue_file;
use serde_json::json;

use super::*;
use crate::support::manager::Manager;
use crate::support::{TWO_PARTITIONS, eventually};

const P: &str = "/ws/v1/partition/default";

/// The objects have each field of `shown` between them, and none but those and `optional`.
#[track_caller]
fn assert_fields(objects: &[&Value], shown: &str, optional: &str) {
    let keys = objects.iter().flat_map(|object| object.as_object().unwrap().keys());
    let mut keys: BTreeSet<&str> = keys.map(String::as_str).collect();
    optional.split_whitespace().for_each(|key| _ = keys.remove(key));
    assert_eq!(keys, shown.split_whitespace().collect());
}

#[tokio::test]
async fn clusters_partitions_and_rules() {
    let site = Site::start().await;
    let clusters = site.json("/ws/v1/clusters").await;
    assert_fields(&[&clusters[0]], "startTime rmBuildInformation partition clusterName", "");
    let partition = &site.json("/ws/v1/partitions").await[0];
    assert_fields(
        &[partition],
        "clusterId name capacity nodeSortingPolicy preemptionEnabled quotaPreemptionEnabled totalNodes \
         applications totalContainers state lastStateTransitionTime",
        "",
    );
    let capacity = json!({"capacity": {"vcore": 8000}, "usedCapacity": {"vcore": 3000}, "utilization": {"vcore": 37}});
    assert_eq!((&partition["capacity"], &partition["totalContainers"]), (&capacity, &json!(1)));
    assert_eq!(
        partition["nodeSortingPolicy"],
        json!({"type": "auto", "resourceWeights": {"memory": 1.0, "vcore": 1.0}})
    );
    let counts = json!({"Accepted": 1, "Completed": 1, "Rejected": 1, "Running": 1, "total": 4});
    assert_eq!(partition["applications"], counts);

    let rules = site.json(&format!("{P}/placementrules")).await;
    assert_fields(&[&rules[0]], "name parameters filter parentRule", "");
    assert_eq!(
        rules[0]["filter"],
        json!({"type": "allow", "userList": ["bob"], "groupExp": "^x+"})
    );
    assert_eq!(
        rules[1],
        json!({"name": "tag", "parameters": {"create": "false", "tagName": "namespace"}})
    );
}

#[tokio::test]
async fn queues() {
    let site = Site::start().await;
    let root = site.json(&format!("{P}/queues")).await;
    let (org, team) = (&root["children"][0], &root["children"][1]);
    assert_fields(
        &[&root, org, team],
        "queuename status partition parent isLeaf isManaged maxResource guaranteedResource allocatedResource \
         pendingResource headroom absUsedCapacity properties template children childNames maxRunningApps \
         runningApps currentPriority sortingPolicy prioritySorting preemptionEnabled isPreemptionFence \
         preemptionDelay quotaPreemptionDelay isPriorityFence priorityOffset",
        "preemptingResource allocatingAcceptedApps",
    );
    assert_fields(
        &[&org["template"]],
        "maxApplications maxResource guaranteedResource properties",
        "",
    );
    assert_eq!(root["maxResource"], json!({"vcore": 8000}));
    let amounts = ["allocatedResource", "pendingResource", "headroom", "absUsedCapacity"];
    assert_eq!(amounts.map(|key| team[key]["vcore"].as_i64().unwrap()), [3000, 16_000, 5000, 25]);
    assert_eq!(
        (&team["currentPriority"], &team["preemptionDelay"]),
        (&json!(3), &json!("1h30m0s"))
    );

    let alone = site.json(&format!("{P}/queue/root.ORG")).await;
    assert_eq!((alone.get("children"), &alone["childNames"]), (None, &json!(["root.org.lab"])));
    assert_eq!(site.json(&format!("{P}/queue/root.org?subtree")).await, *org);
}

#[tokio::test]
async fn applications() {
    let site = Site::start().await;
    let id = escaped(&marked("app"));
    let app = site.json(&format!("{P}/application/{id}")).await;
    let rejected = site.json(&format!("{P}/applications/rejected")).await;
    assert_fields(
        &[&app, &rejected[0]],
        "applicationID partition queueName applicationState user groups usedResource maxUsedResource \
         pendingResource submissionTime startTime finishedTime requests allocations rejectedMessage stateLog \
         hasReserved maxRequestPriority",
        "placeholderData reservations",
    );
    assert_fields(
        &[&app["allocations"][0]],
        "allocationKey allocationTags applicationId nodeId resource priority requestTime allocationTime \
         allocationDelay placeholder preempted originator",
        "taskGroupName",
    );
    assert_fields(
        &[&app["requests"][0]],
        "allocationKey allocationTags applicationId resource priority requestTime placeholder allocationLog \
         triggeredPreemption triggeredScaleUp schedulingAttempted originator",
        "requiredNodeId taskGroupName",
    );
    assert_eq!(app["allocations"][0]["priority"], "0");
    assert_eq!(column(&app["requests"], "triggeredScaleUp"), json!([true, false, false]));
    assert_eq!(column(&app["stateLog"], "applicationState"), json!(["New", "Accepted", "Running"]));

    for (path, ids) in [
        ("applications/active", json!([marked("app"), "mpi"])),
        ("applications/Active?status=accepted", json!(["mpi"])),
        ("applications/completed", json!(["done"])),
        ("queue/root.org.lab/applications", json!(["mpi"])),
        ("queue/root.team/applications/active?status=new", json!([])),
    ] {
        assert_eq!(
            column(&site.json(&format!("{P}/{path}")).await, "applicationID"),
            ids,
            "{path}"
        );
    }
    assert_eq!(site.json(&format!("{P}/queue/root.team/application/{id}")).await, app);
}

#[tokio::test]
async fn nodes_users_and_groups() {
    let site = Site::start().await;
    let node = site.json(&format!("{P}/node/n1")).await;
    assert_eq!(site.json(&format!("{P}/nodes")).await[0], node);
    assert_fields(
        &[&node],
        "nodeID hostName rackName attributes capacity allocated occupied available utilized allocations \
         foreignAllocations schedulable isReserved",
        "reservations",
    );
    let foreign =
        "allocationKey allocationTags allocationTime resource priority nodeId preemptable";
    assert_fields(&[&node["foreignAllocations"][0]], foreign, "");
    let amounts = ["allocated", "occupied", "available", "utilized"];
    assert_eq!(amounts.map(|key| node[key]["vcore"].as_i64().unwrap()), [3000, 1000, 0, 75]);

    let spread = &site.json("/ws/v1/scheduler/node-utilizations").await[0];
    assert_fields(&[spread], "clusterId partition utilizations", "");
    let buckets = &spread["utilizations"][0]["utilization"];
    assert_eq!(column(buckets, "numOfNodes"), json!([1, 0, 0, 0, 0, 0, 0, 0, 0, 1]));
    assert_eq!(buckets[9], json!({"bucketName": "90-100%", "numOfNodes": 1, "nodeNames": ["n1"]}));

    let user = site.json(&format!("{P}/usage/user/sue")).await;
    assert_eq!(site.json(&format!("{P}/usage/users")).await, json!([user]));
    assert_fields(&[&user], "userName groups queues", "");
    assert_eq!(user["groups"], json!({marked("app"): "dev"}));
    let team = json!({
        "queuePath": "root.team", "resourceUsage": {"vcore": 3000}, "runningApplications": [marked("app")],
        "maxResources": {"vcore": 12_000}, "maxApplications": 4,
    });
    assert_eq!(user["queues"]["children"], json!([team]));
    let group = site.json(&format!("{P}/usage/group/dev")).await;
    assert_eq!(site.json(&format!("{P}/usage/groups")).await, json!([group]));
    assert_fields(&[&group], "groupName applications queues", "");
}

#[tokio::test]
async fn the_configuration_reads_back_as_it_was_given_and_others_are_judged() {
    let site = Site::start().await;
    let (given, served) =
        (queue_file::parse(QUEUES).unwrap(), get(&site.core, "/ws/v1/config").await);
    assert_eq!(queue_file::parse(served.body()).unwrap().partitions, given.partitions);
    let request =
        Request::get(url(&site.core, "/ws/v1/config")).header("accept", "application/json");
    let go: Value =
        serde_json::from_str(send(request.body(String::new()).unwrap()).await.body()).unwrap();
    assert_eq!(go["Checksum"], given.checksum);
    assert_eq!(
        go["Partitions"][0]["Queues"][0]["Queues"][0]["Resources"]["Max"],
        json!({"vcore": "12"})
    );

    for (text, allowed, words) in [(QUEUES, true, ""), ("partition: []", false, "line 1, column 1")]
    {
        let response =
            send(Request::post(url(&site.core, "/ws/v1/validate-conf")).body(text.into()).unwrap())
                .await;
        let verdict: Value = serde_json::from_str(response.body()).unwrap();
        assert_eq!((response.status().as_u16(), &verdict["allowed"]), (200, &json!(allowed)));
        assert!(verdict["reason"].as_str().unwrap().contains(words), "{verdict}");
    }
}

#[tokio::test]
async fn health_history_and_the_state_dump() {
    let mut site = Site::start().await;
    let health = site.json("/ws/v1/scheduler/healthcheck").await;
    assert_eq!(health["Healthy"], true, "{health}");
    assert_fields(&[&health["HealthChecks"][0]], "Name Succeeded Description DiagnosisMessage", "");
    site.shim.tell([shim::node("n1", 1)]).await;
    let health = site.json("/ws/v1/scheduler/healthcheck").await;
    assert_eq!(column(&health["HealthChecks"], "Succeeded"), json!([true, true, false, true]));
    assert_eq!(health["Healthy"], false);

    let moved = get(&site.core, "/ws/v1/fullstatedump?cluster=").await;
    assert_eq!(moved.status(), 301);
    let dump = site.json(moved.headers()["location"].to_str().unwrap()).await;
    assert_eq!(dump["queues"][0], site.json(&format!("{P}/queues")).await);
    assert_eq!(column(&dump["waiting"][0]["causes"], "pods"), json!([2, 1, 1, 1]));
    assert_eq!(column(&dump["applications"], "applicationID").as_array().unwrap().len(), 4);

    for (path, key) in [("apps", "totalApplications"), ("containers", "totalContainers")] {
        let path = format!("/ws/v1/history/{path}");
        let first = eventually("a sample", async || site.json(&path).await.get(0).cloned()).await;
        assert_fields(&[&first], &format!("timestamp {key}"), "");
        assert!(first[key].as_str().unwrap().parse::<u32>().unwrap() <= 1);
    }
}

#[tokio::test]
async fn events_come_in_batches_and_as_a_stream() {
    let mut site = Site::start().await;
    let batch = site.json("/ws/v1/events/batch").await;
    assert_fields(&[&batch], "InstanceUUID LowestID HighestID EventRecords", "");
    let records = batch["EventRecords"].as_array().unwrap();
    assert_eq!(batch["HighestID"], records.len() - 1);
    let placed = records.iter().find(|record| record["eventChangeDetail"] == 101).unwrap();
    let fields =
        "type objectID message timestampNano eventChangeType eventChangeDetail referenceID";
    assert_fields(&[placed], fields, "");
    assert_eq!([&placed["objectID"], &placed["referenceID"]], ["running", "n1"]);
    assert_eq!(
        site.json("/ws/v1/events/batch?start=1&count=2").await["EventRecords"],
        json!(records[1..3])
    );
    assert_eq!(site.json("/ws/v1/events/batch?start=9999").await["EventRecords"], Value::Null);

    let request = Request::get(url(&site.core, "/ws/v1/events/stream?count=1"))
        .header("accept-encoding", "gzip");
    let mut body = open(request.body(String::new()).unwrap()).await.unwrap().into_body();
    site.shim.tell([Update::Ask(pod("late", "mpi", 99, ""))]).await;
    let mut text = String::new();
    while !text.contains(r#""objectID":"late""#) {
        let frame = soon("an event", body.frame()).await.unwrap().unwrap();
        text += str::from_utf8(frame.data_ref().unwrap()).unwrap();
    }
    let lines = Vec::from_iter(
        text.lines().take(2).map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    assert_eq!(
        lines,
        [json!({"InstanceUUID": batch["InstanceUUID"]}), records.last().unwrap().clone()]
    );
}

#[tokio::test]
async fn errors_name_their_cause() {
    let site = Site::start().await;
    for (path, status, words) in [
        ("/ws/v1/partition/gpu/queues".to_owned(), 404, "no partition gpu"),
        (format!("{P}/queue/root.nope"), 404, "no queue root.nope"),
        (format!("{P}/queue/root..a"), 400, "not a queue's path"),
        (format!("{P}/queue/%FF"), 400, "UTF-8"),
        (format!("{P}/queue/root.team/application/mpi"), 404, "no application mpi"),
        (format!("{P}/queue/root.team/applications/rejected"), 400, "one of active"),
        (format!("{P}/applications/active?status=done"), 400, "status is one of"),
        (format!("{P}/node/n9"), 404, "no node n9"),
        (format!("{P}/usage/user/ann"), 404, "user ann"),
        (format!("{P}/nodes?cluster=west"), 404, "no cluster"),
        ("/ws/v1/events/batch?count=-1".to_owned(), 400, "count is a whole number"),
        ("/ws/v1/validate-conf".to_owned(), 405, "GET"),
        ("/ws/v1/stack".to_owned(), 404, "no route"),
    ] {
        let refusal = site.refusal(&path).await;
        assert!(refusal.0 == status && refusal.1.contains(words), "{path}: {refusal:?}");
    }
}

#[tokio::test]
async fn a_parameter_picks_one_of_several_clusters() {
    let site = Site::start().await;
    let _west = Manager::register(&site.core, "west", TWO_PARTITIONS).await;
    let (status, message) = site.refusal(&format!("{P}/nodes")).await;
    assert!(
        status == 400 && message.contains("?cluster=") && message.contains("west"),
        "{message}"
    );
    let names = async || Some(column(&site.json("/ws/v1/partitions").await, "name"));
    let all = async || names().await.filter(|names| *names == json!(["default", "default", "gpu"]));
    eventually("every partition", all).await;
    assert_eq!(site.json("/ws/v1/partition/gpu/nodes?cluster=west").await, json!([]));
    let east = format!("{P}/nodes?cluster={}", escaped(&marked("east")));
    assert_eq!(column(&site.json(&east).await, "nodeID"), json!(["n1", marked("n2")]));
}

#[tokio::test]
async fn a_core_with_no_cluster_answers_what_it_can() {
    let core = web_core(Security::default()).await;
    assert_eq!(json(&core, "/ws/v1/partitions").await, json!([]));
    let served = queue_file::parse(get(&core, "/ws/v1/config").await.body()).unwrap();
    assert_eq!(served.partitions, queue_file::QueueFile::default().partitions);
    for path in ["/", "/healthz", "/readyz", "/metrics", "/ws/v1/metrics"] {
        assert_eq!(get(&core, path).await.status(), 200, "{path}");
    }
}
