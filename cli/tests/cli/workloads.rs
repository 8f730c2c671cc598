//! Operators' workloads and declared groups start whole or not at all.

use serde_json::Value;

use crate::results::{
    assert_mentions, events, explain, pod, pods, reasons, simulate, simulate_with, text,
};
use crate::support::berth_with_stdin;

const CLUSTER: &str = "examples/jobs/cluster.yaml";

/// The spec of a pod that takes this many of a node's 8 GPUs.
fn gpus(count: u32) -> String {
    format!("containers: [{{name: node, resources: {{limits: {{nvidia.com/gpu: {count}}}}}}}]")
}

/// A template whose pod takes a whole node.
fn template() -> String {
    format!("{{spec: {{{}}}}}", gpus(8))
}

fn object(api_version: &str, kind: &str, metadata: &str, spec: &str) -> String {
    format!(
        "---\n{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: {metadata}}}, spec: {{{spec}}}}}\n"
    )
}

fn member(metadata: &str, spec: &str) -> String {
    object("v1", "Pod", metadata, spec)
}

/// Simulates the input on the four nodes, or with `short` on three.
fn run(input: &str, short: bool) -> Value {
    let args = [CLUSTER, "-", "--remove-node", "gpu-4"];
    simulate_with(input, &args[..if short { 4 } else { 2 }])
}

fn bound(result: &Value) -> Vec<&str> {
    let bound = pods(result).iter().filter(|pod| pod["node"].is_string());
    bound.map(|pod| text(&pod["name"])).collect()
}

/// Nodes 1 and 3 are in one rack, and 2 and 4 in the other.
fn rack(result: &Value, name: &str) -> u8 {
    text(&pod(result, name)["node"])
        .bytes()
        .last()
        .unwrap_or_else(|| panic!("{name} waits: {result}"))
        % 2
}

#[track_caller]
fn assert_whole_or_absent(input: &str, count: usize) {
    let whole = run(input, false);
    assert_eq!((bound(&whole).len(), pods(&whole).len()), (count, count), "{input}{whole}");
    let short = run(input, true);
    assert!(
        !pods(&short).is_empty() && reasons(&short).iter().all(|it| *it == "Unschedulable"),
        "{input}{short}"
    );
}

#[test]
fn each_example_job_starts_whole_and_with_a_node_too_few_not_at_all() {
    for (file, count) in [
        ("job", 4),
        ("jobset", 5),
        ("leaderworkerset", 4),
        ("rayjob", 6),
        ("pytorchjob", 4),
        ("mpijob", 5),
        ("sparkapplication", 5),
        ("volcano-job", 5),
    ] {
        let path = crate::support::repository().join(format!("examples/jobs/{file}.yaml"));
        assert_whole_or_absent(&std::fs::read_to_string(path).unwrap(), count);
    }
}

#[test]
fn the_other_kinds_start_whole_too() {
    let (template, gang) = (template(), "w, annotations: {berth.dev/gang: 'true'}");
    let replicas = format!("{{Worker: {{replicas: 4, template: {template}}}}}");
    let kubeflow = [
        ("TFJob", "tf"),
        ("XGBoostJob", "xgb"),
        ("PaddleJob", "paddle"),
        ("JAXJob", "jax"),
        ("MPIJob", "mpi"),
    ];
    let kubeflow = kubeflow.map(|(kind, field)| {
        object("kubeflow.org/v1", kind, "w", &format!("{field}ReplicaSpecs: {replicas}"))
    });
    let workers = format!("[{{groupName: g, replicas: 1, numOfHosts: 3, template: {template}}}]");
    let trainer = "runtimeRef: {name: torch}, trainer: {numNodes: 4, resourcesPerNode: {limits: {nvidia.com/gpu: 8}}}";
    let job = format!(
        "jobTemplate: {{metadata: {{name: {gang}}}, spec: {{parallelism: 4, template: {template}}}}}"
    );
    for input in kubeflow.into_iter().chain([
        object("apps/v1", "StatefulSet", gang, &format!("replicas: 4, template: {template}")),
        object("batch/v1", "CronJob", "w", &job),
        object(
            "ray.io/v1",
            "RayCluster",
            "w",
            &format!("headGroupSpec: {{template: {template}}}, workerGroupSpecs: {workers}"),
        ),
        object("trainer.kubeflow.org/v1alpha1", "TrainJob", "w", trainer),
    ]) {
        assert_whole_or_absent(&input, 4);
    }
}

#[test]
fn a_plain_job_and_an_exempt_workload_start_in_part() {
    let job = format!("parallelism: 4, template: {}", template());
    let exempt = "w, annotations: {berth.dev/gang: 'false'}";
    for input in [
        object("batch/v1", "Job", "w", &job),
        object(
            "v1",
            "ReplicationController",
            "w",
            &format!("replicas: 4, selector: {{a: b}}, template: {}", template()),
        ),
        object(
            "jobset.x-k8s.io/v1alpha2",
            "JobSet",
            exempt,
            &format!("replicatedJobs: [{{name: a, template: {{spec: {{{job}}}}}}}]"),
        ),
    ] {
        assert_eq!(bound(&run(&input, true)).len(), 3, "{input}");
    }
}

#[test]
fn room_held_for_late_members_keeps_a_second_job_out() {
    let set = |name| {
        let group = format!("size: 3, workerTemplate: {}", template());
        let spec = format!("startupPolicy: LeaderReady, leaderWorkerTemplate: {{{group}}}");
        object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, &spec)
    };
    let result = run(&[set("a"), set("b")].concat(), false);
    assert_eq!(bound(&result), ["a-0", "a-0-1", "a-0-2"]);
    assert_eq!((pods(&result).len(), &pod(&result, "b-0")["reason"]), (4, &"Unschedulable".into()));
}

#[test]
fn roles_that_never_run_together_are_not_added_up() {
    let job = |name, more| {
        format!(
            "{{name: {name}, template: {{spec: {{parallelism: 4, template: {}}}}}, {more}}}",
            template()
        )
    };
    let jobs =
        [job("init", ""), job("node", "dependsOn: [{name: init, status: Complete}]")].join(", ");
    let runtime = format!("template: {{spec: {{replicatedJobs: [{jobs}]}}}}");
    let input = [
        object("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", "tune", &runtime),
        object(
            "trainer.kubeflow.org/v1alpha1",
            "TrainJob",
            "w",
            "runtimeRef: {name: tune}, trainer: {numNodes: 3}",
        ),
    ];
    assert_eq!(bound(&run(&input.concat(), false)).len(), 7);
}

#[test]
fn members_above_the_minimum_come_singly() {
    let template = template();
    let workers = format!("[{{groupName: g, replicas: 5, minReplicas: 1, template: {template}}}]");
    let ray = format!(
        "enableInTreeAutoscaling: true, headGroupSpec: {{template: {template}}}, workerGroupSpecs: {workers}"
    );
    let torch = format!(
        "elasticPolicy: {{minReplicas: 2}}, pytorchReplicaSpecs: {{Worker: {{replicas: 6, template: {template}}}}}"
    );
    for input in [
        object("ray.io/v1", "RayCluster", "w", &ray),
        object("kubeflow.org/v1", "PyTorchJob", "w", &torch),
    ] {
        let result = run(&input, false);
        assert_eq!((bound(&result).len(), pods(&result).len()), (4, 6), "{result}");
    }
}

#[test]
fn a_declaration_wins_over_the_owner_unless_it_would_deadlock() {
    let job = |count: u32, policy: &str| {
        let kueue = format!(
            "annotations: {{kueue.x-k8s.io/pod-group-name: g, kueue.x-k8s.io/pod-group-total-count: '{count}'}}"
        );
        let role = |replicas| {
            format!(
                "{{replicas: {replicas}, template: {{metadata: {{{kueue}}}, spec: {{{}}}}}}}",
                gpus(8)
            )
        };
        let spec = format!(
            "launcherCreationPolicy: {policy}, mpiReplicaSpecs: {{Launcher: {}, Worker: {}}}",
            role(1),
            role(3)
        );
        object("kubeflow.org/v2beta1", "MPIJob", "w", &spec)
    };
    assert_eq!(bound(&run(&job(2, "AtStartup"), true)).len(), 3);
    assert_whole_or_absent(&job(4, "WaitForWorkersReady"), 4);
}

#[test]
fn slices_and_exclusive_jobs_each_keep_to_one_rack() {
    let result = simulate(&[CLUSTER, "examples/jobs/jobset.yaml"]);
    let [a, b, c, d] =
        ["0-0", "0-1", "1-0", "1-1"].map(|it| rack(&result, &format!("pretrain-slice-{it}")));
    assert!(a == b && c == d && a != c, "{result}");
    let result = simulate(&[CLUSTER, "examples/jobs/pytorchjob.yaml"]);
    assert_eq!(rack(&result, "finetune-worker-0"), rack(&result, "finetune-worker-1"));
}

#[test]
fn each_replica_of_an_exclusive_leader_worker_set_has_a_rack_to_itself() {
    let metadata = "w, annotations: {leaderworkerset.sigs.k8s.io/exclusive-topology: rack}";
    let spec = format!(
        "replicas: 3, leaderWorkerTemplate: {{size: 2, workerTemplate: {{spec: {{{}}}}}}}",
        gpus(1)
    );
    let result =
        run(&object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", metadata, &spec), false);
    assert_eq!(bound(&result), ["w-0", "w-0-1", "w-1", "w-1-1"]);
    let [a, b, c, d] = ["w-0", "w-0-1", "w-1", "w-1-1"].map(|name| rack(&result, name));
    assert!(a == b && c == d && a != c, "{result}");
}

fn kueue(name: &str, count: &str, more: &str, spec: &str) -> String {
    let annotations = format!(
        "kueue.x-k8s.io/pod-group-name: g, kueue.x-k8s.io/pod-group-total-count: '{count}', {more}"
    );
    member(&format!("{name}, annotations: {{{annotations}}}"), spec)
}

#[test]
fn kueues_topology_holds_for_each_role_apart() {
    let racked = "kueue.x-k8s.io/podset-required-topology: rack";
    let members = [("a-0", 8), ("b-0", 7), ("a-1", 8), ("b-1", 7)]
        .map(|(name, size)| kueue(name, "5", racked, &gpus(size)));
    let result = run(&(members.concat() + &kueue("driver", "5", "", &gpus(0))), false);
    let [a, b, c, d] = ["a-0", "a-1", "b-0", "b-1"].map(|name| rack(&result, name));
    assert!(a == b && c == d && a != c && bound(&result).len() == 5, "{result}");
}

#[test]
fn a_kueue_group_waits_for_its_count_unless_its_admission_is_fast() {
    assert_eq!(reasons(&run(&kueue("a", "3", "", &gpus(1)), false)), ["WaitingForGang"]);
    let fast = kueue("a", "3", "kueue.x-k8s.io/pod-group-fast-admission: 'true'", &gpus(1));
    assert_eq!(bound(&run(&fast, false)), ["a"]);
}

#[test]
fn a_gang_that_cannot_be_read_waits_as_rejected() {
    let job = object(
        "batch/v1",
        "Job",
        "w, annotations: {berth.dev/gang: maybe}",
        &format!("template: {}", template()),
    );
    let slices = kueue("a", "1", "kueue.x-k8s.io/podset-slice-required-topology: rack", &gpus(1));
    for (input, parts) in [
        (kueue("a", "three", "", &gpus(1)), ["pod-group-total-count", "three"]),
        (slices, ["podset-slice-required-topology", "podset-slice-size"]),
        (job, ["Job w", "berth.dev/gang"]),
    ] {
        let result = run(&input, false);
        assert_eq!(reasons(&result), ["Rejected"], "{input}");
        assert_mentions(text(&pods(&result)[0]["message"]), &parts);
    }
}

fn ended(pod: String, phase: &str) -> String {
    pod.replace("spec: {", &format!("status: {{phase: {phase}}}, spec: {{nodeName: gpu-1, "))
}

#[test]
fn finished_members_make_up_only_for_those_that_do_not_exist() {
    let four = |prefix: &str| {
        [0, 1, 2, 3].map(|index| kueue(&format!("{prefix}-{index}"), "4", "", &gpus(8)))
    };
    for phase in ["Succeeded", "Failed"] {
        let old = four("old").map(|pod| ended(pod, phase)).concat();
        assert_whole_or_absent(&(old.clone() + &four("new").concat()), 4);
        assert_whole_or_absent(&(four("new").concat() + &old), 4);
    }
    let [failed, retry, ..] = four("last");
    assert_eq!(bound(&run(&(ended(failed, "Failed") + &retry), false)), ["last-1"]);
}

fn volcano(group: &str, spec: &str) -> String {
    object("scheduling.volcano.sh/v1beta1", "PodGroup", group, spec)
}

fn volcanic(name: &str, group: &str, task: &str, size: u32) -> String {
    let annotations =
        format!("scheduling.k8s.io/group-name: {group}, volcano.sh/task-spec: {task}");
    member(
        &format!("{name}, labels: {{task: {task}}}, annotations: {{{annotations}}}"),
        &gpus(size),
    )
}

#[test]
fn volcanos_tasks_each_get_their_minimum() {
    let small = (0..16).map(|index| volcanic(&format!("small-{index}"), "g", "small", 2));
    let input = volcano("g", "minMember: 3, minTaskMember: {small: 2, large: 1}")
        + &small.collect::<String>();
    assert!(reasons(&run(&input, false)).iter().all(|reason| *reason == "WaitingForGang"));
    let result = run(&(input + &volcanic("large", "g", "large", 8)), false);
    assert!(bound(&result).contains(&"large") && bound(&result).len() == 13, "{result}");
}

#[test]
fn volcanos_subgroups_are_placed_whole() {
    let policy = "{name: p, subGroupSize: 2, minSubGroups: 1, matchLabelKeys: [task]}";
    let members = ["a", "b"].map(|task| {
        [0, 1].map(|index| volcanic(&format!("{task}-{index}"), "g", task, 8)).concat()
    });
    let input =
        volcano("g", &format!("minMember: 2, subGroupPolicy: [{policy}]")) + &members.concat();
    assert_eq!(bound(&run(&input, true)), ["a-0", "a-1"]);
    assert_eq!(bound(&run(&input, false)).len(), 4);
}

#[test]
fn min_resources_holds_room_for_members_of_unknown_shape() {
    let jobs = ["a", "b", "c"].map(|name| {
        volcano(name, "minMember: 1, minResources: {nvidia.com/gpu: 17, count/pods: 3}")
            + &volcanic(name, name, "driver", 1)
    });
    let folder = tempfile::tempdir().unwrap();
    let later = folder.path().join("executors.yaml");
    std::fs::write(&later, ["a-0", "a-1"].map(|name| volcanic(name, "a", "executor", 8)).concat())
        .unwrap();
    let result = simulate_with(&jobs.concat(), &[CLUSTER, "-", "--then", later.to_str().unwrap()]);
    assert_eq!(bound(&result), ["a", "a-0", "a-1"]);
}

#[test]
fn a_volcano_group_gives_its_pods_a_queue_and_a_priority() {
    let class = "---\n{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 9}\n";
    let older =
        (0..4).map(|index| volcanic(&format!("low-{index}"), "low", "t", 8)).collect::<String>();
    let groups = volcano("low", "minMember: 4, queue: team")
        + &volcano("high", "queue: team, priorityClassName: high");
    let input = groups + class + &older + &volcanic("high", "high", "t", 8);
    let folder = tempfile::tempdir().unwrap();
    let queues = folder.path().join("queues.yaml");
    std::fs::write(&queues, "partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [{name: team}]}]}]").unwrap();
    let result = simulate_with(&input, &[CLUSTER, "-", "--queues", queues.to_str().unwrap()]);
    assert_eq!(
        (bound(&result), &pod(&result, "high")["queue"]),
        (vec!["high"], &"root.team".into())
    );
}

#[test]
fn kubernetes_own_groups_are_gangs_in_every_version() {
    let four = |reference: &str| {
        (0..4)
            .map(|index| member(&format!("p-{index}"), &format!("{reference}, {}", gpus(8))))
            .collect::<String>()
    };
    let groups = "podGroups: [{name: g, policy: {gang: {minCount: 4}}}]";
    let workload = object("scheduling.k8s.io/v1alpha1", "Workload", "w", groups);
    assert_whole_or_absent(&(workload + &four("workloadRef: {name: w, podGroup: g}")), 4);
    let members = four("schedulingGroup: {podGroupName: g}");
    let group = |version, spec| {
        object(&format!("scheduling.k8s.io/{version}"), "PodGroup", "g", spec) + &members
    };
    for version in ["v1alpha2", "v1beta1"] {
        assert_whole_or_absent(&group(version, "schedulingPolicy: {gang: {minCount: 4}}"), 4);
    }
    assert_eq!(bound(&run(&group("v1beta1", "schedulingPolicy: {basic: {}}"), true)).len(), 3);
    assert_eq!(reasons(&run(&members, false)), ["WaitingForGang"; 4]);
}

#[test]
fn a_composite_group_needs_its_count_of_groups_each_in_its_own_domain() {
    let child = |name: &str| {
        let spec = "parentCompositePodGroupName: top, schedulingPolicy: {gang: {minCount: 2}}, schedulingConstraints: {topology: [{key: rack}]}";
        let spec_of_pod = format!("schedulingGroup: {{podGroupName: {name}}}, {}", gpus(8));
        let members = [0, 1].map(|index| member(&format!("{name}-{index}"), &spec_of_pod));
        object("scheduling.k8s.io/v1beta1", "PodGroup", name, spec) + &members.concat()
    };
    let top = object(
        "scheduling.k8s.io/v1alpha3",
        "CompositePodGroup",
        "top",
        "schedulingPolicy: {gang: {minGroupCount: 2}}",
    );
    assert_eq!(reasons(&run(&(top.clone() + &child("a")), false)), ["WaitingForGang"; 2]);
    let input = top + &child("a") + &child("b");
    assert_whole_or_absent(&input, 4);
    let result = run(&input, false);
    assert_eq!(rack(&result, "a-0"), rack(&result, "a-1"));
}

#[test]
fn a_pod_whose_owner_is_not_in_the_input_is_scheduled_alone_and_told() {
    let result = run(&member("p, labels: {jobset.sigs.k8s.io/jobset-name: gone}", &gpus(8)), false);
    assert_eq!(bound(&result), ["p"]);
    assert_mentions(text(&events(&result, "InvalidDeclaration")[0]["note"]), &["JobSet gone"]);
}

#[test]
fn explain_knows_the_pods_that_come_late_too() {
    let answer = explain(&["-f", CLUSTER, "-f", "examples/jobs/sparkapplication.yaml"]).to_string();
    assert_mentions(&answer, &["etl-driver", "etl-exec-4"]);
}

#[test]
fn workloads_that_give_no_pods_are_named() {
    let template = template();
    let input = [
        object("batch/v1", "Job", "train", &format!("suspend: true, template: {template}")),
        object("example.com/v1", "Notebook", "lab", &format!("template: {template}")),
        object("v1", "Service", "web", "ports: []"),
    ];
    let run = berth_with_stdin(&["simulate", CLUSTER, "-"], input.concat());
    assert_mentions(&run.stderr, &["Job train is suspended", "Notebook lab holds a pod template"]);
    assert!(!run.stderr.contains("web") && run.code == Some(0), "{run:?}");
}

#[test]
fn a_mistake_in_an_operators_template_has_its_place() {
    let spec = "pytorchReplicaSpecs: {Worker: {template: {spec: {containers: [{resources: {limits: {gpu: 1}}}]}}}}";
    let error =
        berth_with_stdin(&["simulate", "-"], object("kubeflow.org/v1", "PyTorchJob", "w", spec))
            .error();
    assert_mentions(
        &error,
        &["stdin:2", "spec.pytorchReplicaSpecs.Worker.template.spec.containers[0]"],
    );
}

#[test]
fn a_bundles_other_files_are_skipped_and_a_dump_with_logs_is_explained() {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in [
        ("pod.yaml", &*member("p", &gpus(1))),
        ("crds.json", r#"{"metadata": {}, "items": [{"metadata": {"name": "a.example.com"}}]}"#),
        ("resources.json", r#"[{"kind": "APIResourceList", "groupVersion": "v1"}]"#),
        ("analysis.json", r#"{"kind": {"of": "check"}, "items": 3}"#),
    ] {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    assert_eq!(bound(&simulate(&[CLUSTER, folder.path().to_str().unwrap()])), ["p"]);
    for start in
        ["kind: NodeList\napiVersion: v1\nitems: []", r#"{"kind": "NodeList", "items": []}"#]
    {
        let dump = format!("{start}\n==== START logs for container main of pod default/p ====\n");
        assert_mentions(
            &berth_with_stdin(&["explain", "-f", "-"], dump).error(),
            &["--output-directory"],
        );
    }
}

#[test]
fn a_role_that_a_later_stage_needs_ready_holds_room_for_that_stage() {
    let job = |name: &str, count: u32, size: u32, after: &str| {
        let spec = format!("{{parallelism: {count}, template: {{spec: {{{}}}}}}}", gpus(size));
        format!("{{name: {name}, template: {{spec: {spec}}}, dependsOn: [{after}]}}")
    };
    let after = "{name: init, status: Complete}, {name: server, status: Ready}";
    let jobs = [job("init", 1, 0, ""), job("server", 2, 8, ""), job("worker", 1, 8, after)];
    let spec = format!("replicatedJobs: [{}]", jobs.join(", "));
    let input = ["a", "b"].map(|name| object("jobset.x-k8s.io/v1alpha2", "JobSet", name, &spec));
    let result = run(&input.concat(), false);
    let servers = bound(&result).into_iter().filter(|name| name.contains("server"));
    assert_eq!(servers.count(), 2, "{result}");
}

#[test]
fn a_volcano_task_that_another_depends_on_starts_whole_whatever_the_jobs_minimum() {
    let launcher = format!("{{spec: {{{}}}}}", gpus(0));
    let tasks = format!(
        "{{name: w, replicas: 4, template: {}}}, {{name: l, replicas: 1, dependsOn: {{name: [w]}}, template: {launcher}}}",
        template()
    );
    let spec = format!("minAvailable: 2, tasks: [{tasks}]");
    assert_whole_or_absent(&object("batch.volcano.sh/v1alpha1", "Job", "j", &spec), 5);
}

#[test]
fn a_job_with_kubernetes_own_gang_policy_starts_whole() {
    let policy = "scheduling: {schedulingPolicy: {gang: {}}}";
    let spec = format!("parallelism: 4, {policy}, template: {}", template());
    assert_whole_or_absent(&object("batch/v1", "Job", "j", &spec), 4);
}

#[test]
fn the_hosts_of_an_elastic_ray_replica_start_together() {
    let group = format!(
        "groupName: g, replicas: 2, minReplicas: 1, numOfHosts: 2, template: {}",
        template()
    );
    let head = format!("headGroupSpec: {{template: {{spec: {{{}}}}}}}", gpus(0));
    let spec = format!("enableInTreeAutoscaling: true, {head}, workerGroupSpecs: [{{{group}}}]");
    let input = object("ray.io/v1", "RayCluster", "r", &spec);
    assert_eq!([false, true].map(|short| bound(&run(&input, short)).len()), [5, 3]);
}

#[test]
fn each_partition_of_a_volcano_task_starts_whole() {
    let policy = "partitionPolicy: {totalPartitions: 2, partitionSize: 2, minPartitions: 1}";
    let spec = format!("tasks: [{{name: w, replicas: 4, {policy}, template: {}}}]", template());
    let input = object("batch.volcano.sh/v1alpha1", "Job", "j", &spec);
    assert_eq!([false, true].map(|short| bound(&run(&input, short)).len()), [4, 2]);
}
