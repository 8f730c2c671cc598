//! The Helm chart, installed on the real API server, with the test standing in for the kubelet.

use berth_harness::{
    Api, Build, ControlPlane, Signal, berth_command, berth_json, eventually, eventually_within,
    namespace, node, object, pod, render_chart,
};
use serde_json::{Value, json};

use crate::admission::dry_run;
use crate::host::Host;
use crate::support::{PROMPTLY, assert_mentions, name, text};

const NAMESPACE: &str = "scheduling";
const SECRETS: &str = "/api/v1/namespaces/scheduling/secrets";
const QUEUES: &str = "partitions:
  - name: default
    queues:
      - name: root
        submitacl: '*'
        queues: [{name: small, resources: {max: {vcore: 1}}}]
";

/// Runs the Job's command under its account, and again if it fails, as while its role is new.
async fn run_secrets_job(plane: &ControlPlane, rendered: &[Value]) {
    let job = rendered.iter().find(|it| it["kind"] == "Job").unwrap();
    let template = &job["spec"]["template"];
    let pod = pod("secrets", "0").with(template.clone()).in_namespace(NAMESPACE);
    dry_run(&plane.api, &pod).await.expect("it meets the restricted standard");
    let account = text(&template["spec"]["serviceAccountName"]);
    let kubeconfig = plane.service_account_kubeconfig(NAMESPACE, account).await;
    let args: Vec<_> =
        template["spec"]["containers"][0]["args"].as_array().unwrap().iter().map(text).collect();
    eventually_within(PROMPTLY, "the Job to succeed", async || {
        berth_command(&args)
            .env("KUBECONFIG", &kubeconfig)
            .status()
            .unwrap()
            .success()
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_rendered_chart_holds_no_key_and_its_job_makes_only_those_that_are_missing() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    let render = |names: Value| {
        let values = json!({"layout": "apart", "queues": QUEUES, "tls": {"coreNames": names}});
        render_chart("berth", NAMESPACE, &values).unwrap()
    };
    let rendered = render(json!([]));
    assert_eq!(rendered, render(json!([])));
    let strict = namespace(NAMESPACE).label("pod-security.kubernetes.io/enforce", "restricted");
    api.create_all([strict, node("n1", "8")]).await;
    api.create_all(rendered.clone()).await;
    let rendered: Vec<_> = rendered.into_iter().filter(|it| name(it).contains("secrets")).collect();
    run_secrets_job(&plane, &rendered).await;
    let mut host = Host::new(&plane, NAMESPACE);
    let _running = [host.run("core").await, host.run("shim").await];
    api.bound(&api.create(pod("first", "1").label("queue", "root.small")).await).await;

    let before = api.list(SECRETS).await;
    let mut renamed = render(json!(["berth.example", "*.berth.example"]));
    renamed.retain(|it| name(it).contains("secrets"));
    run_secrets_job(&plane, &renamed).await;
    let after = api.list(SECRETS).await;
    let changed = after.iter().filter(|secret| !before.contains(secret)).map(name);
    assert_eq!(Vec::from_iter(changed), ["berth-core-tls"]);
}

#[test]
fn berths_pods_preempt_nobody_and_a_critical_class_gets_the_quota_that_gke_asks_for() {
    let render = |values| {
        let objects = render_chart("berth", NAMESPACE, &values).unwrap();
        move |kind: &str| objects.iter().find(|it| it["kind"] == kind).cloned().unwrap_or_default()
    };
    let class_of = |it: Value| it["spec"]["template"]["spec"]["priorityClassName"].clone();
    let usual = render(json!({}));
    assert_eq!(class_of(usual("Deployment")), name(&usual("PriorityClass")));
    assert_eq!(usual("PriorityClass")["preemptionPolicy"], "Never");

    let critical = render(json!({"priorityClassName": "system-cluster-critical"}));
    let scope = critical("ResourceQuota")["spec"]["scopeSelector"]["matchExpressions"][0].take();
    assert_eq!(scope["values"], json!([class_of(critical("Deployment"))]));
}

#[tokio::test]
async fn each_layout_installs_and_its_containers_schedule() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    let mut host = Host::new(&plane, NAMESPACE);
    let strict = namespace(NAMESPACE).label("pod-security.kubernetes.io/enforce", "restricted");
    api.create_all([strict, node("n1", "8")]).await;
    let job = |name: &str| pod(name, "1").label("applicationId", name).label("queue", "root.small");
    let kept = async || {
        let data = async |name| api.get(&format!("{SECRETS}/berth-{name}")).await["data"].take();
        [data("authority").await, data("http-token").await, data("core-tls").await]
    };

    let values = json!({"queues": QUEUES, "clusterId": "east", "clusterLabels": {"env": "dev"}});
    plane.install_chart("berth", NAMESPACE, &values);
    let mut all_in_one = host.run("scheduler").await;
    let first = api.create(job("first")).await;
    api.bound(&first).await;
    let second = api.create(job("second")).await;
    api.waiting(&second, "QuotaExceeded").await;
    let (before, reader) = (kept().await, host.mount("berth-reader-tls").await);
    all_in_one.signal(Signal::TERM);
    assert!(all_in_one.exited().await.success());

    let apart = json!({
        "layout": "apart", "eviction": false, "placeholders": false, "hub": {"enabled": true},
    });
    plane.install_chart("berth", NAMESPACE, &values.with(apart));
    assert_eq!(kept().await, before);
    let _running = [host.run("core").await, host.run("shim").await];
    api.delete(&first).await;
    api.bound(&second).await;

    api.create(berth_json(&["crds"]).await).await;
    let placement = object("berth.dev/v1alpha1", "Placement", "web").in_namespace("default");
    let placement = placement.spec(json!({"clusterSelector": {"matchLabels": {"env": "dev"}}}));
    eventually("the CRD to be served", async || api.try_create(&placement).await.ok()).await;
    let _hub = host.run("hub").await;
    eventually("the hub to choose this cluster", async || {
        let decisions = api.refresh(&placement).await["status"]["decisions"].take();
        (decisions[0]["clusterName"] == "east").then_some(())
    })
    .await;

    // As after a move to Argo CD: the rendered Job keeps Helm's keys, and signs with its authority.
    let rendered =
        render_chart("berth", NAMESPACE, &json!({"webhook": {"enabled": true}})).unwrap();
    let is_new =
        |it: &Value| ["berth-webhook", "berth-secrets"].iter().any(|new| name(it).starts_with(new));
    // Argo CD prunes in wave 0, so the Job must be able to finish with what comes before that.
    let (early, late): (Vec<_>, Vec<_>) = rendered
        .iter()
        .filter(|it| is_new(it))
        .cloned()
        .partition(|it| it["metadata"]["annotations"]["argocd.argoproj.io/sync-wave"] == "-1");
    assert!(early.iter().any(|it| it["kind"] == "Job"));
    api.create_all(early).await;
    run_secrets_job(&plane, &rendered).await;
    api.create_all(late).await;
    assert_eq!(kept().await, before);
    for configuration in rendered.iter().filter(|it| it["webhooks"].is_array()) {
        let trusted =
            api.refresh(configuration).await["webhooks"][0]["clientConfig"]["caBundle"].take();
        assert_eq!(trusted, before[0]["tls.crt"]);
    }
    host.run("webhook").await;

    // A certificate from before the upgrade still works.
    let [ca, cert, key] = ["ca.crt", "tls.crt", "tls.key"].map(|file| format!("{reader}/{file}"));
    let tls = ["--core-ca", &ca, "--core-cert", &cert, "--core-key", &key];
    let core = host.core_url();
    let clusters = berth_json(&[&["get", "clusters", "--core", &core], &tls[..]].concat()).await;
    assert_mentions(&clusters.to_string(), &["east", "dev"]);
}

#[tokio::test]
async fn the_api_server_ranks_the_shim_as_it_does_kube_scheduler() {
    const FLOW_CONTROL: &str = "/apis/flowcontrol.apiserver.k8s.io/v1";
    let plane = ControlPlane::start().await;
    let shim = Api::connect(plane.shim_kubeconfig()).await.client();
    for (path, theirs) in [
        ("/api/v1/namespaces/default/pods/any", "kube-scheduler"),
        ("/apis/coordination.k8s.io/v1/namespaces/default/leases/any", "system-leader-election"),
    ] {
        let schema = plane.api.get(&format!("{FLOW_CONTROL}/flowschemas/{theirs}")).await;
        let level = text(&schema["spec"]["priorityLevelConfiguration"]["name"]);
        let level =
            plane.api.get(&format!("{FLOW_CONTROL}/prioritylevelconfigurations/{level}")).await;
        eventually(&format!("{path} to rank as {theirs}"), async || {
            let request = http::Request::get(path).body(Vec::new().into()).unwrap();
            let reply = shim.send(request).await.unwrap();
            let ranked = &reply.headers()["x-kubernetes-pf-prioritylevel-uid"];
            (ranked == text(&level["metadata"]["uid"])).then_some(())
        })
        .await;
    }
}

#[test]
fn values_that_cannot_work_are_refused() {
    for (values, complaint) in [
        (json!({"layuot": "apart"}), "layuot"),
        (json!({"clusterId": "Not DNS"}), "clusterId"),
        (json!({"schedulerNames": ["My_Sched.v2"]}), "schedulerNames"),
        (json!({"schedulerNames": ["a-.b"]}), "schedulerNames"),
        (json!({"schedulerNames": ["a".repeat(201)]}), "schedulerNames"),
        (json!({"queues": "partitions: [{"}), "not a queue file"),
        (json!({"core": {"url": "https://core.example:9090"}}), "layout=apart"),
        (json!({"shadow": true, "webhook": {"enabled": true}}), "shadow mode"),
        (json!({"allInOne": {"replicas": 2}, "hub": {"enabled": true}}), "standby"),
        (json!({"allInOne": {"replicas": 2}, "tls": {"memberClusters": ["east"]}}), "standby"),
    ] {
        assert_mentions(&render_chart("berth", NAMESPACE, &values).unwrap_err(), &[complaint]);
    }
}

#[test]
fn the_role_names_the_lease_of_each_scheduler_name() {
    let names = ["berth", "yunikorn", "my-sched.v2"];
    let objects = render_chart("berth", NAMESPACE, &json!({"schedulerNames": names})).unwrap();
    let role = objects
        .iter()
        .find(|it| it["kind"] == "Role" && it["metadata"]["namespace"] == "kube-system");
    let leases = names.map(|name| format!("{name}.scheduler.berth.dev"));
    assert_eq!(role.unwrap()["rules"][0]["resourceNames"], json!(leases));
}

#[test]
fn the_jobs_have_the_requests_and_limits_that_a_quota_asks_for() {
    let mut jobs = render_chart("berth", NAMESPACE, &json!({"queues": QUEUES})).unwrap();
    jobs.retain(|it| it["kind"] == "Job");
    assert_eq!(jobs.len(), 2);
    for job in &jobs {
        let resources = &job["spec"]["template"]["spec"]["containers"][0]["resources"];
        for amounts in [&resources["requests"], &resources["limits"]] {
            assert!(amounts["cpu"].is_string() && amounts["memory"].is_string(), "{}", name(job));
        }
    }
}

#[test]
fn with_ipv6_every_port_listens_on_it() {
    let values = json!({
        "ipv6": true, "layout": "apart", "hub": {"enabled": true},
        "webhook": {"enabled": true, "port": 10250},
    });
    let objects = render_chart("berth", NAMESPACE, &values).unwrap();
    assert_mentions(&json!(objects).to_string(), &["--listen=[::]:10250"]);
    let mut ports = 0;
    for deployment in objects.iter().filter(|it| it["kind"] == "Deployment") {
        let container = &deployment["spec"]["template"]["spec"]["containers"][0];
        for port in container["ports"].as_array().unwrap() {
            let address = format!("=[::]:{}", port["containerPort"]);
            assert_mentions(&container["args"].to_string(), &[&address]);
            ports += 1;
        }
    }
    assert_eq!(ports, 5);
}

#[test]
fn cert_manager_is_asked_for_every_certificate_that_a_pod_mounts() {
    let values = json!({
        "layout": "apart", "hub": {"enabled": true}, "webhook": {"enabled": true},
        "tls": {"source": "cert-manager"}, "httpTokenSecret": "ours",
    });
    let objects = render_chart("berth", NAMESPACE, &values).unwrap();
    let of_kind = |kind: &'static str| objects.iter().filter(move |it| it["kind"] == kind);
    let issued: Vec<_> = of_kind("Certificate").map(|it| text(&it["spec"]["secretName"])).collect();
    let missing: Vec<_> = of_kind("Deployment")
        .flat_map(|it| it["spec"]["template"]["spec"]["volumes"].as_array().unwrap())
        .map(|volume| text(&volume["secret"]["secretName"]))
        .filter(|secret| !issued.contains(secret))
        .collect();
    assert_eq!((missing, of_kind("Secret").count()), (vec!["ours"], 0));
}
