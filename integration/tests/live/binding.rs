//! Pods get bound, once, where there is room.

use berth_harness::{
    Build, ControlPlane, eventually, eventually_within, node, object, path_of, pod,
};
use serde_json::json;

use crate::checker::assert_sound;
use crate::support::{PODS, PROMPTLY, assert_mentions, is_bound, name, pods, settled, text};

#[tokio::test]
async fn pods_fill_the_room_there_is_and_take_more_as_it_appears() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    api.create_all((0..5).map(|index| node(&format!("n{index}"), "4"))).await;
    let foreign = pod("foreign", "2").spec(json!({"schedulerName": "other", "nodeName": "n0"}));
    let foreign = api.create(foreign).await;
    api.create_all(pods("early", 12, "1")).await;
    let _berth = plane.berth_run(&[]);
    api.create_all(pods("late", 12, "1")).await;

    let (bound, waiting) = settled(api, 1 + 18).await;
    assert_sound(api).await;
    for pod in bound.iter().filter(|pod| name(pod) != "foreign") {
        let event = api.event(pod, "Scheduled").await;
        assert_eq!(event["regarding"]["uid"], pod["metadata"]["uid"]);
        assert_eq!((text(&event["type"]), text(&event["action"])), ("Normal", "Binding"));
        assert_mentions(text(&event["note"]), &[name(pod), text(&pod["spec"]["nodeName"])]);
    }
    let message = api.waiting(&waiting[0], "Unschedulable").await;
    assert_mentions(&message, &["0/5 nodes are available: 5 Insufficient cpu."]);

    let promptly_waiting = async |count: usize| {
        eventually_within(PROMPTLY, "waiting pods to take the new room", async || {
            let pods = api.list(PODS).await;
            (pods.iter().filter(|pod| !is_bound(pod)).count() == count).then_some(())
        })
        .await;
    };
    api.delete(&foreign).await;
    promptly_waiting(4).await;
    api.patch_status(&node("n1", "4"), json!({"allocatable": {"cpu": "5"}})).await;
    promptly_waiting(3).await;
    api.create(node("n5", "3")).await;
    promptly_waiting(0).await;
    assert_sound(api).await;

    let theirs = api.create(pod("theirs", "0").spec(json!({"schedulerName": "other"}))).await;
    api.bound(&api.create(pod("ours", "0")).await).await;
    assert_eq!(api.refresh(&theirs).await, theirs, "another scheduler's pod is left alone");
}

#[tokio::test]
async fn a_pod_whose_bind_is_refused_gives_its_room_back() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    let admission = |kind| object("admissionregistration.k8s.io/v1", kind, "refuse-a");
    api.create(admission("ValidatingAdmissionPolicy").spec(json!({
        "matchConstraints": {"resourceRules": [{
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "operations": ["CREATE"],
            "resources": ["pods/binding"],
        }]},
        "validations": [{"expression": "request.name != 'a'", "message": "a may not run here"}],
    })))
    .await;
    let enforcement = admission("ValidatingAdmissionPolicyBinding")
        .spec(json!({"policyName": "refuse-a", "validationActions": ["Deny"]}));
    let enforcement = api.create(enforcement).await;
    api.create(node("n1", "8").allocatable("nvidia.com/gpu", "8")).await;
    let a = api.create(pod("a", "1").request("nvidia.com/gpu", "8")).await;
    let trial = object("v1", "Binding", "a").with(json!({"target": {"name": "n1"}}));
    let trial_path = format!("{}/binding?dryRun=All", path_of(&a));
    eventually("the policy to take effect", async || {
        api.try_send("POST", &trial_path, &trial).await.err()
    })
    .await;

    let _berth = plane.berth_run(&[]);
    let warning = api.event(&a, "FailedBinding").await;
    assert_eq!(warning["type"], "Warning");
    assert_mentions(text(&warning["note"]), &["a may not run here"]);
    let b = api.create(pod("b", "1").request("nvidia.com/gpu", "8")).await;
    tokio::time::timeout(PROMPTLY, api.bound(&b)).await.expect("b is bound within seconds");
    api.event(&b, "Scheduled").await;
    assert!(api.events(&a).await.iter().all(|event| event["reason"] != "Scheduled"));

    api.delete(&enforcement).await;
    api.delete(&b).await;
    assert_eq!(api.bound(&a).await, "n1");
}
