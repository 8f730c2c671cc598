//! Rights that are missing, webhooks that hang, and a second copy.

use berth_harness::{
    Addresses, Api, Build, ControlPlane, Process, Signal, berth_command, eventually,
    eventually_within, free_port, namespace, node, object, pod,
};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::support::{PROMPTLY, assert_mentions, http_get, is_bound, linger, pods, text};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const BINDING_RULE: &str = r#"{apiGroups: [""], resources: [pods/binding], verbs: [create]}"#;
const LEASE_RULE: &str = r#"{apiGroups: ["coordination.k8s.io"], resources: [leases], verbs: [get"#;

/// Takes a resource out of a role, and returns the patch that puts it back.
async fn revoke(api: &Api, role: &Value, resource: &str) -> Value {
    let before = api.refresh(role).await["rules"].take();
    let mut rules = before.as_array().unwrap().clone();
    rules.retain(|rule| rule["resources"] != json!([resource]));
    api.patch(role, json!({"rules": rules})).await;
    json!({"rules": before})
}

async fn probe(address: &str, path: &str, wanted: &str) -> String {
    eventually(&format!("{path} to say {wanted}"), async || {
        http_get(address, path).await.filter(|reply| reply.contains(wanted))
    })
    .await
}

/// Whether it passed, and what it printed.
fn check(kubeconfig: &str, flags: &[&str]) -> (bool, String) {
    let output = berth_command(&[&["check", "--kubeconfig", kubeconfig], flags].concat()).output();
    let output = output.unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

#[tokio::test]
async fn a_missing_right_is_named_by_the_probes_and_by_check_until_it_is_granted() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    let (passed, findings) = check(plane.kubeconfig(), &["--service-account", "berth-shim"]);
    assert_mentions(&findings, &["every right", "no other scheduler", "no identity policy"]);
    assert!(passed, "{findings}");

    let address = format!("127.0.0.1:{}", free_port());
    let mut berth = plane.berth_run(&["--probes", &address]);
    let core = Addresses::of(&mut berth).await.http.replace("http://", "");
    probe(&address, "/readyz", " 200 ").await;
    let role = api.get(&format!("{RBAC}/clusterroles/berth-shim.default")).await;
    let restore = revoke(api, &role, "pods/binding").await;
    let shim = Api::connect(plane.shim_kubeconfig()).await;
    eventually("the role to change", async || {
        (!shim.may("create", "", "pods/binding", "default").await).then_some(())
    })
    .await;
    let waiting = api.create_all([node("n1", "8"), pod("a", "1")]).await.remove(1);
    for address in [&address, &core] {
        assert_mentions(&probe(address, "/readyz", " 503 ").await, &["cannot bind", BINDING_RULE]);
    }
    probe(&address, "/metrics", "berth_shim_ready 0").await;
    let (passed, findings) = check(plane.kubeconfig(), &["--service-account", "berth-shim"]);
    assert_mentions(&findings, &[BINDING_RULE, "default/berth-mycluster schedules berth"]);
    assert!(!passed);

    api.patch(&role, restore).await;
    api.bound(&waiting).await;
    probe(&address, "/readyz", " 200 ").await;
    berth.signal(Signal::TERM);
    berth.exited().await;

    let role = api.get(&format!("{RBAC}/namespaces/default/roles/berth-shim")).await;
    revoke(api, &role, "leases").await;
    berth.restart();
    assert_mentions(&probe(&address, "/readyz", LEASE_RULE).await, &["--leader-elect=false"]);
    assert_mentions(&check(plane.shim_kubeconfig(), &[]).1, &[LEASE_RULE]);
    let waiting = api.create(pod("b", "1")).await;
    linger().await;
    assert!(!is_bound(&api.refresh(&waiting).await));
    let _alone = plane.berth_run(&["--leader-elect=false"]);
    api.bound(&waiting).await;
}

#[tokio::test]
async fn an_admission_rule_that_denies_binds_is_logged_once_and_leaves_berth_ready() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    let of_kind = |kind| object("admissionregistration.k8s.io/v1", kind, "denies");
    let rule = json!({
        "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"],
    });
    let policy = of_kind("ValidatingAdmissionPolicy").spec(json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "false", "reason": "Forbidden"}],
    }));
    let binding = of_kind("ValidatingAdmissionPolicyBinding")
        .spec(json!({"policyName": "denies", "validationActions": ["Deny"]}));
    api.create_all([policy, binding, node("n1", "8"), pod("a", "1"), pod("b", "1")]).await;
    let bind = object("v1", "Binding", "a").with(json!({"target": {"name": "n1"}}));
    eventually("the policy to take effect", async || {
        let path = "/api/v1/namespaces/default/pods/a/binding?dryRun=All";
        api.try_send("POST", path, &bind).await.err()
    })
    .await;

    let address = format!("127.0.0.1:{}", free_port());
    let mut berth = plane.berth_run(&["--probes", &address]);
    berth.logged("an admission rule denies").await;
    linger().await;
    probe(&address, "/readyz", " 200 ").await;
    assert_eq!(berth.log().matches("an admission rule denies").count(), 1);
}

#[tokio::test]
async fn a_webhook_that_hangs_delays_only_its_own_pods_binds() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let configuration = "ValidatingWebhookConfiguration";
    let webhook = object("admissionregistration.k8s.io/v1", configuration, "hangs").with(json!({
        "webhooks": [{
            "name": "hangs.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "failurePolicy": "Ignore", "timeoutSeconds": 10,
            "clientConfig": {"url": format!("https://{}/", silent.local_addr().unwrap())},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "slow"}},
            "rules": [{
                "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"],
                "resources": ["pods/binding"],
            }],
        }],
    }));
    api.create_all([webhook, namespace("slow"), node("n1", "8")]).await;
    let slow = api.create_all(pods("slow", 2, "1").map(|pod| pod.in_namespace("slow"))).await;
    let address = format!("127.0.0.1:{}", free_port());
    let _berth = plane.berth_run(&["--binds-in-flight", "1", "--probes", &address]);

    let _unanswered = silent.accept().await.unwrap();
    api.bound(&api.create(pod("quick", "1")).await).await;
    assert!(!is_bound(&api.refresh(&slow[1]).await));
    for pod in &slow {
        api.bound(pod).await;
    }
    probe(&address, "/metrics", "berth_shim_binds_unknown_total 0").await;
}

#[tokio::test]
async fn with_no_flag_a_second_copy_stands_by_wherever_it_runs_and_another_name_does_not() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    let run = async |host: &str, flags: &[&str], says: &str| {
        let ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--lease-seconds", "60"];
        let run = ["run", "--kubeconfig", plane.shim_kubeconfig()];
        let mut command = berth_command(&[&run[..], &ports, flags].concat());
        command.env("HOSTNAME", host);
        let mut process = Process::start(command);
        process.logged(says).await;
        process
    };
    let binder_of = async |pod: Value| {
        let event = api.event(&api.create(pod).await, "Scheduled").await;
        text(&event["reportingInstance"]).to_owned()
    };
    api.create(node("n1", "8")).await;
    let mut first = run("first", &[], "leading").await;
    drop(run("twin", &[], "standing by").await);
    let mut elsewhere = run("elsewhere", &["--cluster-id", "west"], "standing by").await;
    let _other = run("other", &["--scheduler-name", "other"], "leading").await;
    assert_eq!(binder_of(pod("a", "1")).await, "first");
    assert_eq!(binder_of(pod("b", "1").spec(json!({"schedulerName": "other"}))).await, "other");
    assert!(!elsewhere.log().contains("leading"));

    first.signal(Signal::TERM);
    eventually_within(PROMPTLY, "a handover", async || {
        elsewhere.log().contains("leading").then_some(())
    })
    .await;
    assert_eq!(binder_of(pod("c", "1")).await, "elsewhere");
    elsewhere.assert_running();
}
