//! Each operator's order of creation, played on the real API server.
//!
//! Kubernetes' own Job and StatefulSet controllers are run. For the other kinds, the test creates
//! what the operator's source says that it does, when it does.

use berth_harness::{Api, Build, ControlPlane, Kubelet, eventually, namespace, node, object, pod};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::checker::assert_sound;
use crate::support::{assert_mentions, is_bound, linger, name, text};

/// Every job has this many pods, and each takes a node.
const SIZE: usize = 4;
const VOLCANO_GROUP: (&str, &str) = ("scheduling.volcano.sh/v1beta1", "PodGroup");

/// One job, in a namespace that has nodes of its own.
struct Job<'a> {
    namespace: &'a str,
    name: &'a str,
}

#[derive(Default)]
struct Script {
    owner: Value,
    /// Made by the operator, which then creates no pod until the scheduler has let it in.
    pod_group: Option<Value>,
    first: Vec<Value>,
    /// Created once the first are bound.
    late: Vec<Value>,
}

impl Job<'_> {
    fn template(&self) -> Value {
        let spec = pod("", "1").spec(json!({"nodeSelector": {"pool": self.namespace}}));
        json!({"metadata": {"labels": {"job": self.name}}, "spec": spec["spec"]})
    }

    fn object(&self, (api_version, kind): (&str, &str), spec: Value) -> Value {
        object(api_version, kind, self.name).in_namespace(self.namespace).spec(spec)
    }

    /// Pods with these indexes, each with the labels that `labels` gives for its own.
    fn pods(
        &self,
        role: &str,
        indexes: std::ops::Range<u32>,
        labels: impl Fn(String) -> Value,
    ) -> Vec<Value> {
        let one = |index: u32| {
            let pod = object("v1", "Pod", &format!("{}-{role}-{index}", self.name));
            let labels = json!({"metadata": {"labels": labels(index.to_string())}});
            pod.in_namespace(self.namespace).with(self.template()).with(labels)
        };
        indexes.map(one).collect()
    }

    fn owned(&self, (api_version, kind): (&str, &str), pods: Vec<Value>) -> Vec<Value> {
        let owner = json!({"apiVersion": api_version, "kind": kind, "name": self.name, "uid": self.name, "controller": true});
        pods.into_iter()
            .map(|pod| pod.with(json!({"metadata": {"ownerReferences": [owner]}})))
            .collect()
    }

    /// Waits until the job has this many pods, and gives them.
    async fn created(&self, api: &Api, count: usize) -> Vec<Value> {
        eventually(&format!("{count} pods of {}/{}", self.namespace, self.name), async || {
            Some(self.list(api).await).filter(|pods| pods.len() >= count)
        })
        .await
    }

    async fn list(&self, api: &Api) -> Vec<Value> {
        api.list(&format!(
            "/api/v1/namespaces/{}/pods?labelSelector=job%3D{}",
            self.namespace, self.name
        ))
        .await
    }
}

fn job(job: &Job) -> Script {
    let template = job.template().spec(json!({"restartPolicy": "Never"}));
    let owner = job.object(("batch/v1", "Job"), json!({"parallelism": SIZE, "template": template}));
    Script { owner: owner.annotation("berth.dev/gang", "true"), ..Script::default() }
}

fn stateful_set(job: &Job) -> Script {
    let spec = json!({"replicas": SIZE, "selector": {"matchLabels": {"job": job.name}}, "template": job.template()});
    let owner = job.object(("apps/v1", "StatefulSet"), spec);
    Script { owner: owner.annotation("berth.dev/gang", "true"), ..Script::default() }
}

/// As a TrainJob of the DeepSpeed runtime has it: the launcher depends on the nodes.
fn job_set(job: &Job) -> Script {
    let role = |name, count| json!({"name": name, "template": {"spec": {"parallelism": count, "template": job.template()}}});
    let launcher =
        role("launcher", 1).with(json!({"dependsOn": [{"name": "node", "status": "Ready"}]}));
    let pods = |role: &str, count| {
        job.pods(role, 0..count, |index| json!({
            "jobset.sigs.k8s.io/jobset-name": job.name, "jobset.sigs.k8s.io/replicatedjob-name": role,
            "jobset.sigs.k8s.io/job-index": "0", "batch.kubernetes.io/job-completion-index": index,
        }))
    };
    let spec = json!({"replicatedJobs": [role("node", 3), launcher]});
    let owner = job.object(("jobset.x-k8s.io/v1alpha2", "JobSet"), spec);
    Script { owner, first: pods("node", 3), late: pods("launcher", 1), pod_group: None }
}

fn leader_worker_set(job: &Job) -> Script {
    let pods = |indexes| {
        job.pods("0", indexes, |index| json!({
            "leaderworkerset.sigs.k8s.io/name": job.name, "leaderworkerset.sigs.k8s.io/group-index": "0",
            "leaderworkerset.sigs.k8s.io/worker-index": index,
        }))
    };
    let spec = json!({"startupPolicy": "LeaderReady", "leaderWorkerTemplate": {"size": SIZE, "workerTemplate": job.template()}});
    let owner = job.object(("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"), spec);
    Script { owner, first: pods(0..1), late: pods(1..4), pod_group: None }
}

/// The spec of a Ray cluster with this many workers, and its pods.
fn ray(job: &Job, workers: u32) -> (Value, Vec<Value>) {
    let pods = |kind, group, count| {
        job.pods(kind, 0..count, |_| json!({"ray.io/node-type": kind, "ray.io/group": group}))
    };
    let spec = json!({
        "headGroupSpec": {"template": job.template()},
        "workerGroupSpecs": [{"groupName": "gpu", "replicas": workers, "template": job.template()}],
    });
    let pods = [pods("head", "headgroup", 1), pods("worker", "gpu", workers)].concat();
    (spec, job.owned(("ray.io/v1", "RayCluster"), pods))
}

fn ray_cluster(job: &Job) -> Script {
    let (spec, first) = ray(job, 3);
    Script { owner: job.object(("ray.io/v1", "RayCluster"), spec), first, ..Script::default() }
}

fn ray_job(job: &Job) -> Script {
    let (cluster, first) = ray(job, 2);
    let spec = json!({"rayClusterSpec": cluster, "submitterPodTemplate": job.template()});
    let late = job.owned(("batch/v1", "Job"), job.pods("submitter", 0..1, |_| json!({})));
    Script { owner: job.object(("ray.io/v1", "RayJob"), spec), first, late, pod_group: None }
}

fn pytorch_job(job: &Job) -> Script {
    let kind = ("kubeflow.org/v1", "PyTorchJob");
    let role = |count| json!({"replicas": count, "template": job.template()});
    let pods = |role: &str, count| {
        job.pods(role, 0..count, |index| json!({"training.kubeflow.org/replica-type": role, "training.kubeflow.org/replica-index": index}))
    };
    let owner =
        job.object(kind, json!({"pytorchReplicaSpecs": {"Master": role(1), "Worker": role(3)}}));
    Script {
        owner,
        first: job.owned(kind, [pods("master", 1), pods("worker", 3)].concat()),
        ..Script::default()
    }
}

/// Puts a job's pods in a Volcano PodGroup that its owner makes.
fn in_volcano_group(job: &Job, script: Script) -> Script {
    let kind = (text(&script.owner["apiVersion"]), text(&script.owner["kind"]));
    let group = job.owned(kind, vec![job.object(VOLCANO_GROUP, json!({"minMember": SIZE}))]).pop();
    let join = |pods: Vec<Value>| {
        pods.into_iter().map(|it| it.annotation("scheduling.k8s.io/group-name", job.name)).collect()
    };
    Script { pod_group: group, first: join(script.first), late: join(script.late), ..script }
}

fn mpi_job(job: &Job) -> Script {
    let kind = ("kubeflow.org/v2beta1", "MPIJob");
    let role = |count| json!({"replicas": count, "template": job.template()});
    let pods = |role: &str, count| {
        job.pods(role, 0..count, |_| json!({"training.kubeflow.org/job-name": job.name, "training.kubeflow.org/job-role": role}))
    };
    let spec = json!({"launcherCreationPolicy": "WaitForWorkersReady", "mpiReplicaSpecs": {"Launcher": role(1), "Worker": role(3)}});
    Script {
        owner: job.object(kind, spec),
        first: job.owned(kind, pods("worker", 3)),
        late: pods("launcher", 1),
        pod_group: None,
    }
}

fn spark_application(job: &Job) -> Script {
    let pods = |role: &str, count| {
        job.pods(
            role,
            0..count,
            |_| json!({"sparkoperator.k8s.io/app-name": job.name, "spark-role": role}),
        )
    };
    let spec = json!({
        "nodeSelector": {"pool": job.namespace}, "sparkConf": {"spark.kubernetes.scheduler.name": "berth"},
        "driver": {"cores": 1}, "executor": {"cores": 1, "instances": 3},
    });
    let owner = job.object(("sparkoperator.k8s.io/v1beta2", "SparkApplication"), spec);
    Script { owner, first: pods("driver", 1), late: pods("executor", 3), pod_group: None }
}

fn volcano_job(job: &Job) -> Script {
    let kind = ("batch.volcano.sh/v1alpha1", "Job");
    let task = |name, count| json!({"name": name, "replicas": count, "template": job.template()});
    let tasks = [task("ps", 2), task("worker", 2).with(json!({"dependsOn": {"name": ["ps"]}}))];
    let pods = |task: &str| {
        job.owned(kind, job.pods(task, 0..2, |_| json!({"volcano.sh/task-spec": task})))
    };
    let owner = job.object(kind, json!({"tasks": tasks}));
    in_volcano_group(
        job,
        Script { owner, first: pods("ps"), late: pods("worker"), pod_group: None },
    )
}

type Operator = fn(&Job) -> Script;

const OPERATORS: [(&str, Operator); 12] = [
    ("job", job),
    ("stateful-set", stateful_set),
    ("job-set", job_set),
    ("leader-worker-set", leader_worker_set),
    ("ray-cluster", ray_cluster),
    ("ray-job", ray_job),
    ("pytorch", pytorch_job),
    ("pytorch-volcano", |job| in_volcano_group(job, pytorch_job(job))),
    ("mpi", mpi_job),
    ("mpi-volcano", |job| in_volcano_group(job, mpi_job(job))),
    ("spark", spark_application),
    ("volcano", volcano_job),
];

/// Creates an object, and first its kind if that is custom.
async fn install(api: &Api, object_of_kind: &Value) -> Value {
    let (kind, api_version) = (text(&object_of_kind["kind"]), text(&object_of_kind["apiVersion"]));
    if let Some((group, version)) = api_version.split_once('/').filter(|it| it.0.contains('.')) {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = object(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            &format!("{plural}.{group}"),
        );
        let definition = definition.annotation("api-approved.kubernetes.io", "unapproved, a test");
        let definition = definition.spec(json!({
            "group": group, "scope": "Namespaced", "names": {"plural": plural, "kind": kind},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        }));
        if let Err(error) = api.try_create(&definition).await {
            assert_eq!(error.code, 409, "{}", error.message);
        }
    }
    eventually(&format!("{kind} to be served"), async || api.try_create(object_of_kind).await.ok())
        .await
}

async fn reaches_phase(api: &Api, group: &Value, phase: &str) {
    eventually(&format!("PodGroup {} to be {phase}", name(group)), async || {
        (api.refresh(group).await["status"]["phase"] == phase).then_some(())
    })
    .await;
}

async fn submit(api: &Api, job: &Job<'_>, script: &Script) {
    install(api, &script.owner).await;
    if let Some(group) = &script.pod_group {
        reaches_phase(api, &install(api, group).await, "Inqueue").await;
    }
    api.create_all(script.first.clone()).await;
    for pod in job.created(api, 1).await {
        api.waiting(&pod, "Unschedulable").await;
    }
}

async fn first_start(api: &Api, job: &Job<'_>) {
    for pod in job.list(api).await {
        api.bound(&pod).await;
    }
}

async fn rest_start(api: &Api, job: &Job<'_>, script: &Script) {
    api.create_all(script.late.clone()).await;
    for pod in job.created(api, SIZE).await {
        api.bound(&pod).await;
    }
    if let Some(group) = &script.pod_group {
        reaches_phase(api, group, "Running").await;
    }
}

async fn play(api: &Api, pool: &str, operator: Operator) {
    let add_nodes = async |indexes: std::ops::Range<usize>| {
        api.create_all(
            indexes.map(|index| node(&format!("{pool}-{index}"), "1").label("pool", pool)),
        )
        .await
    };
    let stays_absent = async |job: &Job<'_>| {
        linger().await;
        assert!(
            !job.list(api).await.iter().any(is_bound),
            "{pool}/{} has started in part",
            job.name
        );
    };
    let [a, b] = ["a", "b"].map(|name| Job { namespace: pool, name });
    let (script_a, script_b) = (operator(&a), operator(&b));
    api.create(namespace(pool)).await;
    add_nodes(0..SIZE - 1).await;
    submit(api, &a, &script_a).await;
    stays_absent(&a).await;

    add_nodes(SIZE - 1..SIZE).await;
    first_start(api, &a).await;
    // There is room for one and a half, and more still until the late members come.
    add_nodes(SIZE..SIZE * 3 / 2).await;
    submit(api, &b, &script_b).await;
    stays_absent(&b).await;
    rest_start(api, &a, &script_a).await;

    add_nodes(SIZE * 3 / 2..SIZE * 2).await;
    first_start(api, &b).await;
    rest_start(api, &b, &script_b).await;
}

#[tokio::test]
async fn every_operators_job_starts_whole_and_two_never_deadlock() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    let _controllers = plane.controller_manager(&["job-controller", "statefulset-controller"]);
    let _kubelet = Kubelet::start(api);
    // Every CRD is installed after this.
    let _berth = plane.berth_run(&[]);
    join_all(OPERATORS.map(|(pool, operator)| play(api, pool, operator))).await;
    assert_sound(api).await;
}

#[tokio::test]
async fn a_pod_waits_and_says_why_while_its_owner_cannot_be_read() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    let role = api.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/berth-shim.default").await;
    let mut rules = role["rules"].as_array().cloned().unwrap_or_default();
    rules.retain(|rule| !rule["resources"].to_string().contains("pytorchjobs"));
    api.patch(&role, json!({"rules": rules})).await;
    let script = pytorch_job(&Job { namespace: "default", name: "a" });
    let workers =
        |count: Value| json!({"spec": {"pytorchReplicaSpecs": {"Worker": {"replicas": count}}}});
    let owner = install(api, &script.owner.clone().with(workers(json!("three")))).await;
    api.create(node("n1", "4").label("pool", "default")).await;
    let mut berth = plane.berth_run(&[]);
    let pods = api.create_all(script.first).await;
    assert_mentions(
        &api.waiting(&pods[0], "Rejected").await,
        &["kubeflow.org", "pytorchjobs", "[list, watch]"],
    );
    berth.logged("pytorchjobs").await;

    api.patch(&role, json!({"rules": role["rules"]})).await;
    eventually("the malformed field to be named", async || {
        api.waiting(&pods[0], "Rejected").await.contains("Worker.replicas").then_some(())
    })
    .await;
    api.patch(&owner, workers(json!(3))).await;
    for pod in &pods {
        api.bound(pod).await;
    }
}
