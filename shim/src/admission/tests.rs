use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::*;
use crate::translate::USER_INFO;

const CONTROLLER: &str = "system:serviceaccount:kube-system:replicaset-controller";

fn policy() -> Policy {
    let mut policy = Policy::new("berth", |text| match text {
        "good" => Ok(vec!["a doubt".to_owned()]),
        _ => Err("a fault".to_owned()),
    });
    policy.routed_namespaces = vec!["team-.*".parse().unwrap()];
    policy.unrouted_namespaces = vec!["team-web".parse().unwrap()];
    policy.trusted_users = vec!["operator".parse().unwrap()];
    policy
}

fn user(name: &str) -> String {
    json!({"user": name, "groups": ["staff"]}).to_string()
}

fn pod(scheduler: &str, image: &str, claim: Option<&str>) -> Value {
    let mut pod = json!({"metadata": {}, "spec": {"schedulerName": scheduler, "containers": [{"image": image}]}});
    if let Some(claim) = claim {
        pod["metadata"]["annotations"] = json!({USER_INFO: claim});
    }
    pod
}

fn group_of(who: &str) -> &str {
    if who.starts_with("system:node:") { "system:nodes" } else { "staff" }
}

/// The object as it would be stored, or why it is refused.
fn admit(
    who: &str,
    namespace: &str,
    kind: &str,
    old: Value,
    mut object: Value,
) -> Result<Value, String> {
    let (group, kind) = kind.split_once('/').unwrap_or(("", kind));
    let review = json!({"request": {
        "uid": "7", "kind": {"group": group, "kind": kind}, "namespace": namespace,
        "userInfo": {"username": who, "groups": [group_of(who)]}, "object": object, "oldObject": old,
    }});
    let response = &policy().review(review.to_string().as_bytes()).unwrap()["response"];
    assert_eq!(response["uid"], "7");
    if response["allowed"] == false {
        return Err(response["status"]["message"].as_str().unwrap().to_owned());
    }
    let patch =
        response["patch"].as_str().map_or(b"[]".to_vec(), |it| BASE64_STANDARD.decode(it).unwrap());
    for step in serde_json::from_slice::<Vec<Value>>(&patch).unwrap() {
        let (parent, key) = step["path"].as_str().unwrap().rsplit_once('/').unwrap();
        object.pointer_mut(parent).unwrap()[key.replace("~1", "/")] = step["value"].clone();
    }
    Ok(object)
}

fn create(who: &str, namespace: &str, pod: Value) -> Result<Value, String> {
    admit(who, namespace, "Pod", Value::Null, pod)
}

#[test]
fn only_the_default_schedulers_pods_in_chosen_namespaces_are_routed() {
    let sue = user("sue");
    for (namespace, scheduler, expected, claim) in [
        ("team-ml", "default-scheduler", "berth", Some(&*sue)),
        ("team-ml", "volcano", "volcano", None),
        ("team-web", "default-scheduler", "default-scheduler", None),
        ("my-team-ml", "default-scheduler", "default-scheduler", None),
        ("other", "berth", "berth", Some(&*sue)),
    ] {
        assert_eq!(
            create("sue", namespace, pod(scheduler, "a", None)),
            Ok(pod(expected, "a", claim)),
            "{namespace}"
        );
    }
}

#[test]
fn only_the_trusted_may_name_another_user_or_group() {
    let as_bob = pod("berth", "a", Some(&user("bob")));
    for trusted in ["operator", CONTROLLER] {
        assert_eq!(create(trusted, "ns", as_bob.clone()), Ok(as_bob.clone()));
        assert!(
            create(trusted, "ns", pod("berth", "a", Some("bob"))).unwrap_err().contains("form")
        );
    }
    for who in ["sue", "operator2", "system:serviceaccount:berth:default"] {
        assert!(create(who, "ns", as_bob.clone()).unwrap_err().contains("may not name"), "{who}");
    }
    assert!(create("sue", "ns", pod("volcano", "a", Some(&user("bob")))).is_err());
    assert!(
        create("sue", "ns", pod("berth", "a", Some(r#"{"user": "sue", "groups": ["admin"]}"#)))
            .is_err()
    );
    let without_groups = pod("berth", "a", Some(r#"{"user": "sue"}"#));
    assert_eq!(create("sue", "ns", without_groups), Ok(pod("berth", "a", Some(&user("sue")))));
}

#[test]
fn berths_namespace_and_kube_system_are_left_alone() {
    let odd = pod("berth", "a", Some("anything"));
    for namespace in ["berth", "kube-system"] {
        assert_eq!(create("sue", namespace, odd.clone()), Ok(odd.clone()));
    }
}

#[test]
fn a_pods_user_never_changes() {
    let sues = |image| pod("berth", image, Some(&user("sue")));
    assert_eq!(admit("bob", "ns", "Pod", sues("a"), sues("b")), Ok(sues("b")));
    for claim in [None, Some(user("operator"))] {
        assert!(
            admit("operator", "ns", "Pod", sues("a"), pod("berth", "a", claim.as_deref())).is_err()
        );
    }
}

#[test]
fn a_template_belongs_to_whoever_last_changed_it() {
    let of = |image, owner: Option<&str>| json!({"spec": {"template": pod("berth", image, owner.map(user).as_deref())}});
    for (who, kind, new, expected) in [
        ("bob", "apps/Deployment", of("a", Some("sue")), Some(of("a", Some("sue")))),
        ("bob", "apps/Deployment", of("a", None), Some(of("a", Some("sue")))),
        ("bob", "apps/Deployment", of("b", Some("sue")), Some(of("b", Some("bob")))),
        ("bob", "apps/Deployment", of("b", Some("eve")), Some(of("b", Some("bob")))),
        ("bob", "apps/Deployment", of("a", Some("eve")), None),
        ("operator", "apps/Deployment", of("b", Some("sue")), Some(of("b", Some("sue")))),
        ("bob", "batch/Job", of("moved", Some("sue")), Some(of("moved", Some("sue")))),
    ] {
        assert_eq!(
            admit(who, "ns", kind, of("a", Some("sue")), new.clone()).ok(),
            expected,
            "{who}: {new}"
        );
    }
    assert_eq!(
        admit(CONTROLLER, "ns", "apps/ReplicaSet", Value::Null, of("a", None)),
        Ok(of("a", None))
    );
    let cron = |job| json!({"spec": {"jobTemplate": job}});
    let stamped = admit("sue", "ns", "batch/CronJob", Value::Null, cron(of("a", None)));
    assert_eq!(stamped, Ok(cron(of("a", Some("sue")))));
}

#[test]
fn a_job_made_from_anothers_cron_job_belongs_to_whoever_made_it() {
    let job = |owner, how| {
        let metadata = json!({"annotations": {"cronjob.kubernetes.io/instantiate": how}});
        json!({"metadata": metadata, "spec": {"template": pod("berth", "a", Some(&user(owner)))}})
    };
    let submit = |who, job| admit(who, "ns", "batch/Job", Value::Null, job);
    assert_eq!(submit("bob", job("sue", "manual")), Ok(job("bob", "manual")));
    assert_eq!(submit("operator", job("sue", "manual")), Ok(job("sue", "manual")));
    assert!(submit("bob", job("sue", "")).is_err());
}

#[test]
fn only_berths_config_maps_are_checked() {
    let check = |namespace, name: &str, data: Value| {
        admit(
            "sue",
            namespace,
            "ConfigMap",
            Value::Null,
            json!({"metadata": {"name": name}, "data": data}),
        )
        .err()
    };
    let bad = json!({"queues.yaml": "bad"});
    assert_eq!(
        check("berth", "berth-configs", bad.clone()).unwrap(),
        "queues.yaml is not valid: a fault"
    );
    assert!(
        check("berth", "yunikorn-configs", json!({"service.policyGroup": "x", "x.yaml": "bad"}))
            .is_some()
    );
    assert_eq!(check("berth", "berth-configs", json!({"queues.yaml": "good"})), None);
    assert_eq!(check("berth", "other", bad.clone()), None);
    assert_eq!(check("other", "berth-configs", bad), None);
}

#[test]
fn what_is_not_a_review_is_an_error() {
    for body in ["", "{}", "[]", r#"{"request": 1}"#] {
        assert!(policy().review(body.as_bytes()).is_err(), "{body}");
    }
}

#[test]
fn only_controllers_and_kubelets_make_a_pod_part_of_its_node() {
    let plain = |scheduler| pod(scheduler, "a", None);
    let owned = |scheduler, kind| {
        let mut pod = plain(scheduler);
        pod["metadata"]["ownerReferences"] = json!([{"kind": "Job"}, {"kind": kind}]);
        pod
    };
    for (who, scheduler, kind, is_allowed) in [
        ("sue", "berth", "DaemonSet", false),
        ("sue", "berth", "Node", false),
        ("sue", "default-scheduler", "DaemonSet", false),
        ("sue", "volcano", "DaemonSet", true),
        ("sue", "berth", "ReplicaSet", true),
        (CONTROLLER, "berth", "DaemonSet", true),
        ("operator", "berth", "DaemonSet", true),
        ("system:node:n1", "default-scheduler", "Node", true),
    ] {
        for old in [Value::Null, plain(scheduler)] {
            let outcome = admit(who, "team-ml", "Pod", old, owned(scheduler, kind));
            assert_eq!(outcome.is_ok(), is_allowed, "{who} {scheduler} {kind}: {outcome:?}");
        }
    }
    let daemon = owned("berth", "DaemonSet");
    assert!(admit("sue", "team-ml", "Pod", daemon.clone(), daemon).is_ok());
}
