//! The chart's admission policy, with no webhook running.

use berth_harness::{
    Api, Build, ControlPlane, eventually, namespace, node, object, path_of, pod, render_chart, tool,
};
use serde_json::{Value, json};

use crate::admission::{SUE, USER_INFO, account, dry_run};
use crate::support::{assert_mentions, text};

const OWN: &str = "berth-system";
const CHARGE: &str = "berth.dev/charge";
const ANOTHER: &str = "may not name another user or group";
const BOSS: &str = r#"{"user": "boss"}"#;

fn claiming(name: &str, claim: &str) -> Value {
    pod(name, "100m").in_namespace("team").annotation(USER_INFO, &claim.replace("SUE", SUE))
}

/// A workload of this kind, whose pods are like `pod`.
fn workload(kind: &str, pod: &Value) -> Value {
    let metadata = json!({"labels": {"app": kind}, "annotations": pod["metadata"]["annotations"]});
    let template = json!({"metadata": metadata, "spec": pod["spec"]});
    let job = json!({"template": template.clone().spec(json!({"restartPolicy": "Never"}))});
    let (version, spec) = match kind {
        "Job" => ("batch/v1", job),
        "CronJob" => ("batch/v1", json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job}})),
        "ReplicationController" => ("v1", json!({"template": template})),
        _ => ("apps/v1", json!({"selector": {"matchLabels": {"app": kind}}, "template": template})),
    };
    object(version, kind, &kind.to_lowercase()).in_namespace("team").spec(spec)
}

/// `refusal` is a part of the message, or empty for what must be admitted.
#[track_caller]
fn assert_verdict(verdict: Result<Value, String>, refusal: &str, case: &Value) {
    match verdict {
        Ok(_) => assert_eq!("", refusal, "{case} was admitted"),
        Err(message) => {
            assert!(!refusal.is_empty() && message.contains(refusal), "{case}: {message}")
        }
    }
}

async fn try_patch(api: &Api, path: &str, patch: &Value) -> Result<Value, String> {
    api.try_send("PATCH", &format!("{path}?dryRun=All"), patch).await.map_err(|it| it.message)
}

#[tokio::test]
async fn a_plain_install_keeps_a_tenant_from_naming_others_and_from_forging_records() {
    let plane = ControlPlane::start().await;
    plane.api.create_all([namespace("team"), namespace(OWN), node("n1", "8")]).await;
    let trusted = json!({"identity": {"trustedUsers": ["system:serviceaccount:ops:oper.*"]}});
    plane.install_chart("berth", OWN, &trusted);
    let sue = account(&plane, "team", "sue").await;
    eventually("the policy to take effect", async || {
        dry_run(&sue, &claiming("p", BOSS)).await.err()
    })
    .await;

    a_claim_names_only_its_maker(&sue).await;
    a_pod_keeps_its_user_and_its_records(&plane, &sue).await;
    a_template_names_only_whoever_changed_it(&plane, &sue).await;

    plane.api.create(namespace("ops")).await;
    let placeholder = claiming("p", BOSS).label("berth.dev/placeholder", "true");
    for (namespace, name) in [("ops", "operator"), (OWN, "berth-shim"), ("ops", "other-berth-shim")]
    {
        dry_run(&account(&plane, namespace, name).await, &placeholder).await.unwrap();
    }
}

async fn a_claim_names_only_its_maker(sue: &Api) {
    const FORM: &str = "must have the form";
    for (claim, refusal) in [
        ("", ""),
        (r#"{"user":"SUE"}"#, ""),
        (r#"{"user": "SUE", "groups": null}"#, ""),
        (r#"{"user": "SUE", "groups": []}"#, ""),
        (
            "{\n \"groups\": [\"system:authenticated\" , \"system:serviceaccounts\"],\n \"user\": \"SUE\"\n}\n",
            "",
        ),
        (BOSS, ANOTHER),
        (r#"{"user": "SUE2"}"#, ANOTHER),
        (r#"{"user": "system:authenticated"}"#, ANOTHER),
        (r#"{"user": "SUE", "groups": ["system:authenticated", "admins"]}"#, ANOTHER),
        (r#"{"user": "SUE", "groups": ["groups"]}"#, ANOTHER),
        (r#"{"user": "SUE", "groups": ["SUE"]}"#, ANOTHER),
        (r#"{"groups": ["\"user\": \"SUE\""], "user": "boss"}"#, ANOTHER),
        (r#"{"user": "SUE", "user": "boss"}"#, FORM),
        (r#"{"user": "SUE", "gr\u006fups": ["admins"]}"#, FORM),
        (r#"["boss", ["admins"]]"#, FORM),
        ("boss", FORM),
    ] {
        assert_verdict(dry_run(sue, &claiming("p", claim)).await, refusal, &json!(claim));
    }
    let plain = || pod("p", "1").in_namespace("team");
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "none", "uid": "1"});
    let scheduler = |name| json!({"schedulerName": name});
    for (pod, refusal) in [
        (plain(), ""),
        (claiming("p", BOSS).spec(scheduler("default-scheduler")), ANOTHER),
        (claiming("p", BOSS).spec(scheduler("volcano")), ""),
        (plain().annotation(CHARGE, "{}"), CHARGE),
        (plain().annotation("internal.yunikorn.apache.org/placeholder", "true"), "only Berth"),
        (plain().label("berth.dev/placeholder", "true"), "only Berth"),
        (plain().with(json!({"metadata": {"ownerReferences": [owner]}})), "DaemonSet"),
        (plain().spec(json!({"priorityClassName": "berth-own.berth-system"})), "Berth's own pods"),
    ] {
        assert_verdict(dry_run(sue, &pod).await, refusal, &pod);
    }
}

async fn a_pod_keeps_its_user_and_its_records(plane: &ControlPlane, sue: &Api) {
    let made = plane.api.create(claiming("charged", BOSS).annotation(CHARGE, "first")).await;
    let path = path_of(&made);
    let annotate = |key: &str, value: Value| json!({"metadata": {"annotations": {key: value}}});
    let mark = json!({"type": "DisruptionTarget", "status": "True", "message": "berth: forged"});
    for (patch, refusal) in [
        (annotate("example.com/note", json!("any")), ""),
        (annotate(CHARGE, json!("second")), CHARGE),
        (annotate(CHARGE, Value::Null), CHARGE),
        (annotate(USER_INFO, json!(json!({"user": SUE}).to_string())), "cannot be changed"),
        (annotate(USER_INFO, Value::Null), "cannot be changed"),
    ] {
        for path in [&path, &format!("{path}/status")] {
            assert_verdict(try_patch(sue, path, &patch).await, refusal, &patch);
        }
    }
    let mark = json!({"status": {"conditions": [mark]}});
    assert_verdict(try_patch(sue, &format!("{path}/status"), &mark).await, "victim", &mark);

    let binding = object("v1", "Binding", "charged").with(json!({"target": {"name": "n1"}}));
    for path in [&format!("{path}/binding"), "/api/v1/namespaces/team/bindings"] {
        for (binding, refusal) in
            [(binding.clone(), ""), (binding.clone().annotation(CHARGE, "x"), CHARGE)]
        {
            let verdict = sue.try_send("POST", &format!("{path}?dryRun=All"), &binding).await;
            assert_verdict(verdict.map_err(|it| it.message), refusal, &binding);
        }
    }
}

async fn a_template_names_only_whoever_changed_it(plane: &ControlPlane, sue: &Api) {
    let (honest, forged) = (claiming("p", r#"{"user": "SUE"}"#), claiming("p", BOSS));
    let kinds = ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController"];
    for kind in kinds.into_iter().chain(["Job", "CronJob"]) {
        for (pod, refusal) in [(&honest, ""), (&forged, ANOTHER), (&pod("p", "1"), "")] {
            let workload = workload(kind, pod);
            assert_verdict(dry_run(sue, &workload).await, refusal, &workload);
        }
    }
    let deployment = sue.create(workload("Deployment", &honest)).await;
    let bob = account(plane, "team", "bob").await;
    let template = |patch| json!({"spec": {"template": patch}});
    let annotated = |key: &str, value| template(json!({"metadata": {"annotations": {key: value}}}));
    for (patch, refusal) in [
        (json!({"spec": {"replicas": 3}}), ""),
        (annotated("kubectl.kubernetes.io/restartedAt", json!("now")), ""),
        (annotated(USER_INFO, Value::Null), ""),
        (template(json!({"metadata": {"labels": {"queue": "root.sues"}}})), ANOTHER),
        (template(json!({"spec": {"containers": [{"name": "main", "image": "bobs"}]}})), ANOTHER),
    ] {
        assert_verdict(try_patch(&bob, &path_of(&deployment), &patch).await, refusal, &patch);
    }

    let controller = account(plane, "kube-system", "replicaset-controller").await;
    dry_run(&controller, &honest).await.unwrap();
    let charged = honest.annotation(CHARGE, "{}");
    assert_verdict(dry_run(&controller, &charged).await, CHARGE, &charged);

    sue.create(workload("CronJob", &pod("p", "1"))).await;
    let kubeconfig = plane.service_account_kubeconfig("team", "bob").await;
    let create = ["create", "job", "now", "--from=cronjob/cronjob", "-n", "team", "-o", "json"];
    let output = tool("kubectl").args(["--kubeconfig", &kubeconfig]).args(create).output().unwrap();
    let job: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_mentions(text(&job["spec"]["template"]["spec"]["schedulerName"]), &["berth"]);
}

/// Starts a control plane with the chart's policy alone, and gives a tenant that it binds.
async fn under_policy(values: Value) -> (ControlPlane, Api) {
    let plane = ControlPlane::start().await;
    let mut policy = render_chart("berth", OWN, &values).unwrap();
    policy.retain(|it| text(&it["kind"]).starts_with("ValidatingAdmissionPolicy"));
    plane.api.create_all(["team", "network", OWN].map(namespace)).await;
    plane.api.create_all(policy).await;
    let sue = account(&plane, "team", "sue").await;
    let charged = claiming("p", "").annotation(CHARGE, "{}");
    eventually("the policy to take effect", async || dry_run(&sue, &charged).await.err()).await;
    (plane, sue)
}

/// A client whose rights end with the namespace `team`.
async fn team_admin(plane: &ControlPlane, namespace: &str, name: &str) -> Api {
    let api = Api::connect(plane.service_account_kubeconfig(namespace, name).await).await;
    let rbac = "rbac.authorization.k8s.io";
    let binding = object(&format!("{rbac}/v1"), "RoleBinding", name).with(json!({
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": name}],
    }));
    plane.api.create(binding.in_namespace("team")).await;
    eventually("a role to take effect", async || {
        api.may("create", "", "pods", "team").await.then_some(())
    })
    .await;
    api
}

#[tokio::test]
async fn the_policy_checks_users_and_owners_wherever_the_webhook_does_not() {
    let values = json!({"webhook": {"enabled": true, "exemptNamespaces": ["network"]}});
    let (plane, sue) = under_policy(values).await;
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "none", "uid": "1"});
    let owned = pod("p", "1").with(json!({"metadata": {"ownerReferences": [owner]}}));
    let rename = json!({"metadata": {"annotations": {USER_INFO: BOSS}}});
    for (namespace, is_checked) in [("network", true), (OWN, true), ("team", false)] {
        let expected = |refusal| if is_checked { refusal } else { "" };
        for (object, refusal) in [
            (claiming("p", r#"{"user": "SUE"}"#), ""),
            (claiming("p", BOSS), ANOTHER),
            (workload("Deployment", &claiming("p", BOSS)), ANOTHER),
            (owned.clone(), "DaemonSet"),
        ] {
            let object = object.in_namespace(namespace);
            assert_verdict(dry_run(&sue, &object).await, expected(refusal), &object);
        }
        let made = sue.create(pod("made", "1").in_namespace(namespace)).await;
        let verdict = try_patch(&sue, &path_of(&made), &rename).await;
        assert_verdict(verdict, expected("cannot be changed"), &made);
    }

    let binding =
        object("v1", "Binding", "made").with(json!({"target": {"name": "n1"}})).with(rename);
    let path = "/api/v1/namespaces/team/pods/made/binding?dryRun=All";
    let verdict = team_admin(&plane, "team", "bob").await.try_send("POST", path, &binding).await;
    assert_verdict(verdict.map_err(|it| it.message), "cannot be changed", &binding);
}

#[tokio::test]
async fn a_victims_mark_is_changed_by_berth_and_kubernetes_but_not_by_a_tenant() {
    let (plane, _) = under_policy(json!({})).await;
    let status = format!("{}/status", path_of(&plane.api.create(claiming("victim", "")).await));
    let conditions = |all: Value| json!({"status": {"conditions": all}});
    let disruption =
        |status, message| json!({"type": "DisruptionTarget", "status": status, "message": message});
    let (mark, reset) = (disruption("True", "berth: preempting the pod"), disruption("False", ""));
    let shim = team_admin(&plane, OWN, "berth-shim").await;
    shim.send("PATCH", &status, &conditions(json!([mark]))).await;

    let bob = team_admin(&plane, "team", "bob").await;
    for (all, refusal) in [
        (json!([{"type": "example.com/gate", "status": "True"}, mark]), ""),
        (Value::Null, "victim"),
        (json!([reset]), "victim"),
        (json!([reset, mark]), "victim"),
        (json!([disruption("True", "mine")]), "victim"),
    ] {
        let patch = conditions(all);
        assert_verdict(try_patch(&bob, &status, &patch).await, refusal, &patch);
    }

    let patch = conditions(json!([reset]));
    try_patch(&shim, &status, &patch).await.unwrap();
    for (user, group) in [
        ("system:node:n1", "system:nodes"),
        ("system:kube-controller-manager", "system:authenticated"),
        ("system:serviceaccount:kube-system:disruption-controller", "system:authenticated"),
        ("system:kube-scheduler", "system:authenticated"),
    ] {
        let rbac = "rbac.authorization.k8s.io";
        let binding = object(&format!("{rbac}/v1"), "RoleBinding", user).with(json!({
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "User", "name": user}],
        }));
        plane.api.create(binding.in_namespace("team")).await;
        eventually(&format!("{user} to reset the mark"), async || {
            let request = http::Request::patch(format!("{status}?dryRun=All"))
                .header("content-type", "application/merge-patch+json")
                .header("impersonate-user", user)
                .header("impersonate-group", group)
                .body(patch.to_string().into_bytes());
            plane.api.client().request_text(request.unwrap()).await.ok()
        })
        .await;
    }
}
