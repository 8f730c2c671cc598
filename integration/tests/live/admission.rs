//! `berth admit` behind the real API server, configured by the chart.

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_harness::{
    Api, Build, ControlPlane, Process, eventually, namespace, node, object, path_of, pod,
    render_chart, start_berth,
};
use serde_json::{Value, json};

use crate::support::{assert_mentions, text};

pub const USER_INFO: &str = "yunikorn.apache.org/user.info";
pub const SUE: &str = "system:serviceaccount:team:sue";
const OWN: &str = "berth-system";
const LIMITED: &str = "partitions: [{name: default, queues: [{name: root, submitacl: '*', \
    queues: [{name: default, limits: [{users: ['*'], maxapplications: 5}]}]}]}]";

/// Starts the webhook with the chart's flags, and installs the chart's configurations with a
/// URL in place of the Service.
async fn start_webhook(plane: &ControlPlane) -> Process {
    let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let certificate = plane.write_file("webhook.crt", &serving.cert.pem());
    let key = plane.write_file("webhook.key", &serving.signing_key.serialize_pem());
    let values = json!({"webhook": {
        "enabled": true, "routeNamespaces": ["team"], "exemptNamespaces": ["network"],
    }});
    let objects = render_chart("berth", OWN, &values).unwrap();
    let deployment = objects
        .iter()
        .find(|it| it["kind"] == "Deployment" && it["metadata"]["name"] == "berth-webhook");
    let flags = deployment.unwrap()["spec"]["template"]["spec"]["containers"][0]["args"]
        .as_array()
        .unwrap();
    let mut args: Vec<&str> = flags.iter().map(text).collect();
    args.retain(|flag| !flag.starts_with("--listen") && !flag.starts_with("--tls"));
    args.extend(["--listen", "127.0.0.1:0", "--tls-cert", &certificate, "--tls-key", &key]);
    let mut webhook = start_berth(&args);
    let line: Value = eventually("the webhook to listen", async || {
        webhook.assert_running();
        serde_json::from_str(webhook.stdout().lines().next()?).ok()
    })
    .await;
    for configuration in
        objects.iter().filter(|it| text(&it["kind"]).ends_with("WebhookConfiguration"))
    {
        let mut configuration = configuration.clone();
        let client = &mut configuration["webhooks"][0]["clientConfig"];
        let url = format!("https://{}{}", text(&line["https"]), text(&client["service"]["path"]));
        *client = json!({"url": url, "caBundle": BASE64_STANDARD.encode(serving.cert.pem())});
        plane.api.create(configuration).await;
    }
    webhook
}

/// A client for a service account that may do anything, so that only admission refuses it.
pub async fn account(plane: &ControlPlane, namespace: &str, name: &str) -> Api {
    let api = Api::connect(plane.service_account_kubeconfig(namespace, name).await).await;
    let rbac = "rbac.authorization.k8s.io";
    let binding = object(&format!("{rbac}/v1"), "ClusterRoleBinding", &format!("all-for-{name}"))
        .with(json!({
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": name}],
        }));
    plane.api.create(binding).await;
    eventually("a role to take effect", async || {
        api.may("create", "", "pods", "team").await.then_some(())
    })
    .await;
    api
}

fn team_pod(name: &str) -> Value {
    pod(name, "100m").in_namespace("team").spec(json!({"schedulerName": "default-scheduler"}))
}

fn user_of(pod: &Value) -> Value {
    let claim = serde_json::from_str::<Value>(text(&pod["metadata"]["annotations"][USER_INFO]));
    claim.unwrap_or_default()["user"].clone()
}

fn queue_map(queues: &str) -> Value {
    object("v1", "ConfigMap", "berth-configs")
        .in_namespace(OWN)
        .with(json!({"data": {"queues.yaml": queues}}))
}

pub async fn dry_run(api: &Api, object: &Value) -> Result<Value, String> {
    let path = path_of(object);
    let (collection, _) = path.rsplit_once('/').unwrap();
    api.try_send("POST", &format!("{collection}?dryRun=All"), object).await.map_err(|it| it.message)
}

#[tokio::test]
async fn the_webhook_routes_stamps_refuses_and_fails_closed() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    api.create_all([namespace("team"), namespace(OWN), namespace("network"), node("n1", "8")])
        .await;
    let (sue, shim) =
        (account(&plane, "team", "sue").await, account(&plane, OWN, "berth-shim").await);
    let mut webhook = start_webhook(&plane).await;
    let as_boss = |name| team_pod(name).annotation(USER_INFO, r#"{"user": "boss"}"#);
    let bad_queues = queue_map("partitions: [{name: default, queues: [{name: 'no spaces'}]}]");
    let (forged, invalid) = eventually("both configurations to take effect", async || {
        Some((
            dry_run(&sue, &as_boss("forged")).await.err()?,
            dry_run(api, &bad_queues).await.err()?,
        ))
    })
    .await;
    assert_mentions(&forged, &[SUE, "may not name another user"]);
    assert_mentions(&invalid, &["queues.yaml is not valid", "no spaces"]);
    api.create(queue_map(LIMITED)).await;

    let routed = sue.create(team_pod("routed")).await;
    assert_eq!((text(&routed["spec"]["schedulerName"]), user_of(&routed)), ("berth", json!(SUE)));
    let elsewhere = sue.create(team_pod("elsewhere").in_namespace("default")).await;
    assert_eq!(
        (text(&elsewhere["spec"]["schedulerName"]), user_of(&elsewhere)),
        ("default-scheduler", Value::Null)
    );
    let change = json!({"metadata": {"annotations": {USER_INFO: r#"{"user": "boss"}"#}}});
    for path in [path_of(&routed), format!("{}/status", path_of(&routed))] {
        assert_mentions(
            &sue.try_send("PATCH", &path, &change).await.unwrap_err().message,
            &["cannot be changed"],
        );
    }
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "none", "uid": "1"});
    let adoption = json!({"metadata": {"ownerReferences": [owner]}});
    let adopted = sue.try_send("PATCH", &path_of(&routed), &adoption).await.unwrap_err().message;
    for refusal in [adopted, dry_run(&sue, &team_pod("daemon").with(adoption)).await.unwrap_err()] {
        assert_mentions(&refusal, &["may not name a DaemonSet"]);
    }
    let deployment = a_deployments_pods_belong_to_its_author(&plane, &sue).await;

    webhook.kill();
    assert_mentions(
        &dry_run(&sue, &team_pod("unchecked")).await.unwrap_err(),
        &["identity.berth.dev"],
    );
    for exempt in [OWN, "kube-system", "network"] {
        api.create(team_pod("needed").in_namespace(exempt)).await;
    }
    shim.create(as_boss("placeholder")).await;
    sue.patch(&routed, json!({"metadata": {"labels": {"still": "editable"}}})).await;
    api.patch_status(&routed, json!({"message": "still writable"})).await;
    sue.patch(&deployment, json!({"spec": {"replicas": 0}})).await;
}

async fn a_deployments_pods_belong_to_its_author(plane: &ControlPlane, sue: &Api) -> Value {
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": team_pod("any")["spec"]});
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": template});
    let deployment =
        sue.create(object("apps/v1", "Deployment", "web").in_namespace("team").spec(spec)).await;
    assert_eq!(user_of(&deployment["spec"]["template"]), SUE);

    // As the controllers would, and under their names.
    let controller = account(plane, "kube-system", "replicaset-controller").await;
    let copy = deployment["spec"]["template"].clone();
    let made =
        controller.create(object("v1", "Pod", "web-1").in_namespace("team").with(copy)).await;
    assert_eq!((text(&made["spec"]["schedulerName"]), user_of(&made)), ("berth", json!(SUE)));

    let edit = json!({"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}});
    let edited = plane.api.patch(&deployment, edit).await;
    assert_eq!(user_of(&edited["spec"]["template"]), "admin");
    edited
}

#[tokio::test]
async fn limits_without_the_webhook_are_warned_of() {
    const WARNING: &str = "any pod can claim any user";
    let plane = ControlPlane::borrow().await;
    plane.api.create(node("n1", "8")).await;
    let queues = plane.write_file("queues.yaml", LIMITED);
    let verified = plane.berth_run(&["--queues", &queues, "--identity-verified"]);
    plane.api.bound(&plane.api.create(pod("first", "1")).await).await;
    assert!(!verified.log().contains(WARNING));
    drop(verified);
    plane.berth_run(&["--queues", &queues]).logged(WARNING).await;
}
