//! Gangs and preemption, each with a crash in the middle.

use berth_harness::{Api, Build, ControlPlane, Kubelet, Signal, eventually, node, object, pod};
use serde_json::{Value, json};

use crate::checker::assert_sound;
use crate::support::{PODS, assert_mentions, is_bound, linger, name, settled, text};

/// Proves that a restarted Berth has loaded the cluster and schedules again.
async fn schedules_again(api: &Api, sentinel: &str) {
    let sentinel = api.create(pod(sentinel, "0")).await;
    api.bound(&sentinel).await;
    api.delete(&sentinel).await;
}

#[tokio::test]
async fn a_gang_starts_whole_or_not_at_all() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    let mut berth = plane.berth_run(&[]);
    api.create_all([node("n1", "4"), node("n2", "4")]).await;
    let members = ["rank-0", "rank-1", "rank-2"].map(|name| {
        pod(name, "4")
            .label("kueue.x-k8s.io/pod-group-name", "training")
            .annotation("kueue.x-k8s.io/pod-group-total-count", "3")
    });

    for member in api.create_all(members[..2].to_vec()).await {
        api.waiting(&member, "WaitingForGang").await;
    }
    api.create(members[2].clone()).await;
    for member in &members {
        api.waiting(member, "Unschedulable").await;
    }

    berth.restart();
    schedules_again(api, "sentinel").await;
    settled(api, 0).await;
    api.create(node("n3", "4")).await;
    settled(api, 3).await;
    assert_sound(api).await;

    // What a crash between two binds leaves: one member bound, and an older pod that wants the room.
    berth.kill();
    for member in &members {
        api.delete(member).await;
    }
    let rival = api.create(pod("a-rival", "4")).await;
    api.create_all(members.clone()).await;
    api.bind(&members[0], "n1").await;
    berth.restart();
    let (_, waiting) = settled(api, 3).await;
    assert_eq!(name(&waiting[0]), name(&rival));
}

fn spark(application: &str, role: &str, cpu: &str) -> Value {
    let groups = json!([
        {"name": "driver", "minMember": 1, "minResource": {"cpu": "1"}},
        {"name": "executor", "minMember": 1, "minResource": {"cpu": "2"}},
    ]);
    pod(&format!("{application}-{role}"), cpu)
        .label("spark-app-selector", application)
        .annotation("yunikorn.apache.org/task-group-name", role)
        .annotation("yunikorn.apache.org/task-groups", &groups.to_string())
}

#[tokio::test]
async fn room_is_held_for_executors_that_do_not_exist_yet() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    let _kubelet = Kubelet::start(api);
    let mut berth = plane.berth_run(&[]);
    api.create(node("n1", "3500m")).await;
    let first = api.create(spark("first", "driver", "1")).await;
    api.bound(&first).await;
    let second = api.create(spark("second", "driver", "1")).await;
    api.waiting(&second, "Unschedulable").await;

    let bound_placeholders = async || {
        let mut pods = api.list(PODS).await;
        pods.retain(|pod| {
            is_bound(pod) && !name(pod).ends_with("-driver") && !name(pod).ends_with("-executor")
        });
        pods
    };
    let placeholder = eventually("a placeholder", async || bound_placeholders().await.pop()).await;
    assert_eq!(placeholder["spec"]["containers"][0]["resources"]["requests"]["cpu"], "2");

    berth.restart();
    schedules_again(api, "sentinel").await;
    api.waiting(&second, "Unschedulable").await;
    assert_eq!(bound_placeholders().await.len(), 1);

    let executor = api.create(spark("first", "executor", "2")).await;
    assert_eq!(api.bound(&executor).await, "n1");
    assert_sound(api).await;
    assert!(bound_placeholders().await.is_empty());
    api.waiting(&second, "Unschedulable").await;

    api.delete(&executor).await;
    api.delete(&first).await;
    api.bound(&second).await;
    api.bound(&api.create(spark("second", "executor", "2")).await).await;
    assert_sound(api).await;
}

#[tokio::test]
async fn a_disruption_budget_blocks_preemption_until_it_allows_it() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    let _controllers = plane.controller_manager(&["disruption-controller"]);
    let kubelet = Kubelet::start(api);
    let mut berth = plane.berth_run(&[]);
    api.create(object("scheduling.k8s.io/v1", "PriorityClass", "high").with(json!({"value": 100})))
        .await;
    api.create(node("n1", "4")).await;
    let victim = api.create(pod("victim", "4").label("app", "web")).await;
    let budget = object("policy/v1", "PodDisruptionBudget", "web").in_namespace("default");
    let budget =
        budget.spec(json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}));
    let budget = api.create(budget).await;
    eventually("the budget to count its pod", async || {
        (api.refresh(&budget).await["status"]["currentHealthy"] == 1).then_some(())
    })
    .await;
    drop(kubelet);
    let is_evicted =
        async || api.refresh(&victim).await["metadata"]["deletionTimestamp"].is_string();

    let urgent = api.create(pod("urgent", "4").spec(json!({"priorityClassName": "high"}))).await;
    api.waiting(&urgent, "Unschedulable").await;
    berth.restart();
    schedules_again(api, "sentinel-1").await;
    linger().await;
    assert!(!is_evicted().await);

    api.patch(&budget, json!({"spec": {"minAvailable": 0}})).await;
    eventually("the eviction", async || is_evicted().await.then_some(())).await;
    assert_eq!(api.refresh(&urgent).await["status"]["nominatedNodeName"], "n1");
    assert_mentions(text(&api.event(&victim, "Preempted").await["note"]), &["default/urgent"]);
    assert_mentions(text(&api.event(&urgent, "Preempting").await["note"]), &["default/victim"]);

    // The victim stays charged until it is gone, and its room is then the asker's.
    berth.restart();
    let replacement = api.create(pod("replacement", "4")).await;
    api.waiting(&replacement, "Unschedulable").await;
    assert!(!is_bound(&api.refresh(&urgent).await));
    let _kubelet = Kubelet::start(api);
    assert_eq!(api.bound(&urgent).await, "n1");
    assert_sound(api).await;
}

#[tokio::test]
async fn pod_groups_are_read_where_their_crds_are_installed() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    let mut groups = Vec::new();
    for (group, version) in
        [("scheduling.x-k8s.io", "v1alpha1"), ("scheduling.volcano.sh", "v1beta1")]
    {
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let served = json!({"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
        let name = format!("podgroups.{group}");
        let definition = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name)
            .annotation("api-approved.kubernetes.io", "unapproved, a test")
            .spec(json!({
                "group": group,
                "scope": "Namespaced",
                "names": {"plural": "podgroups", "kind": "PodGroup"},
                "versions": [served],
            }));
        api.create(definition).await;
        let group =
            object(&format!("{group}/{version}"), "PodGroup", "job").in_namespace("default");
        let group = group.spec(json!({"minMember": 3}));
        groups.push(eventually("the CRD", async || api.try_create(&group).await.ok()).await);
    }
    api.create(node("n1", "8")).await;
    let _berth = plane.berth_run(&[]);
    let members = [0, 1].map(|index| {
        [
            pod(&format!("coscheduled-{index}"), "1").label("scheduling.x-k8s.io/pod-group", "job"),
            pod(&format!("volcanic-{index}"), "1")
                .annotation("scheduling.k8s.io/group-name", "job"),
        ]
    });
    for member in api.create_all(members.concat()).await {
        api.waiting(&member, "WaitingForGang").await;
    }
    for (group, count) in groups.iter().zip([2, 4]) {
        api.patch(group, json!({"spec": {"minMember": 2}})).await;
        settled(api, count).await;
    }

    let malformed = pod("malformed", "1").annotation("yunikorn.apache.org/task-groups", "[{");
    let malformed = api.create(malformed).await;
    assert_mentions(&api.waiting(&malformed, "Rejected").await, &["not JSON"]);
    let mended = json!({"metadata": {"annotations": {"yunikorn.apache.org/task-groups": null}}});
    api.patch(&malformed, mended).await;
    api.bound(&malformed).await;
}

#[tokio::test]
async fn with_eviction_off_an_urgent_pod_waits() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    api.create(object("scheduling.k8s.io/v1", "PriorityClass", "high").with(json!({"value": 100})))
        .await;
    api.create(node("n1", "4")).await;
    let victim = api.create(pod("victim", "4").spec(json!({"nodeName": "n1"}))).await;
    let urgent = api.create(pod("urgent", "4").spec(json!({"priorityClassName": "high"}))).await;
    let mut berth = plane.berth_run(&["--disable-eviction"]);
    api.waiting(&urgent, "Unschedulable").await;
    linger().await;
    assert_eq!(api.refresh(&victim).await, victim);
    assert!(api.refresh(&urgent).await["status"]["nominatedNodeName"].is_null());

    berth.signal(Signal::TERM);
    assert!(berth.exited().await.success());
    let _kubelet = Kubelet::start(api);
    let _berth = plane.berth_run(&[]);
    assert_eq!(api.bound(&urgent).await, "n1");
}
