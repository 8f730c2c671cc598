use super::*;
use crate::translate::profile;

fn workload(kind: &str, metadata: &str, spec: &str) -> String {
    let template = format!("template: {{metadata: {{labels: {{app: w}}}}, spec: {{{ANY}}}}}");
    doc(
        kind,
        metadata,
        &format!("spec: {{selector: {{matchLabels: {{app: w}}}}, {template}, {spec}}}"),
    )
}

fn owned(name: &str, kind: &str, owner: &str) -> String {
    format!(
        "{name}, labels: {{app: w}}, ownerReferences: [{{kind: {kind}, name: {owner}, controller: true}}]"
    )
}

fn running(metadata: &str, node: &str, phase: &str) -> String {
    doc("Pod", metadata, &format!("spec: {{nodeName: {node}, {ANY}}}, status: {{phase: {phase}}}"))
}

fn millicores(pod: &Pod) -> i64 {
    profile(pod).resources.unwrap().resources.get("vcore").map_or(0, |it| it.value)
}

#[test]
fn requests_come_from_limits_limit_ranges_and_runtime_classes() {
    let sized = |name, resources, more| {
        doc("Pod", name, &format!("spec: {{containers: [{{resources: {{{resources}}}}}], {more}}}"))
    };
    let pods = pods(&mut load(&[
        doc(
            "LimitRange",
            "r, namespace: ranged",
            "spec: {limits: [{type: Container, default: {cpu: 300m}}]}",
        ),
        doc("RuntimeClass", "kata", "overhead: {podFixed: {cpu: 250m}}"),
        sized("limit", "limits: {cpu: 2}", ""),
        sized("both", "limits: {cpu: 2}, requests: {cpu: 1}", ""),
        sized("none, namespace: ranged", "", ""),
        sized("stored, namespace: ranged, uid: u, resourceVersion: '9'", "", ""),
        sized("sandboxed", "requests: {cpu: 1}", "runtimeClassName: kata"),
        sized("pod-limit", "", "resources: {limits: {cpu: 4}}"),
        sized("pod-and-container", "requests: {cpu: 1}", "resources: {limits: {cpu: 4}}"),
    ]));
    assert_eq!(
        pods.iter().map(|pod| millicores(pod)).collect::<Vec<_>>(),
        [2000, 1000, 300, 0, 1250, 4000, 1000]
    );
    assert_eq!((pods[0].spec.tolerations.len(), pods[3].spec.tolerations.len()), (2, 0));
}

#[test]
fn priority_comes_from_the_class_or_the_default_one() {
    let of = |class: &str| {
        doc("Pod", &format!("p{class}"), &format!("spec: {{priorityClassName: '{class}', {ANY}}}"))
    };
    let mut cluster = load(&[
        of("high"),
        of(""),
        of("system-node-critical"),
        of("absent"),
        doc("PriorityClass", "high", "value: 9, preemptionPolicy: Never"),
        doc("PriorityClass", "usual", "value: 5, globalDefault: true"),
    ]);
    assert!(cluster.notes().iter().any(|note| note.ends_with("priority 0: absent")));
    let pods = pods(&mut cluster);
    assert_eq!(
        pods.iter().map(|pod| pod.spec.priority.unwrap()).collect::<Vec<_>>(),
        [9, 5, 2_000_001_000, 0]
    );
    assert_eq!(pods[0].spec.preemption_policy, "Never");
}

#[test]
fn renamed_copies_of_a_dumped_pod_stay_apart() {
    let pods = pods(&mut load(
        &["a, uid: u", "b, uid: u"].map(|it| doc("Pod", it, &format!("spec: {{{ANY}}}"))),
    ));
    assert_ne!(pods[0].metadata.uid, pods[1].metadata.uid);
}

#[test]
fn a_deployment_makes_only_the_pods_that_it_lacks() {
    let deployment = workload("Deployment", "w", "replicas: 3");
    let set = workload("ReplicaSet", &owned("w-abc", "Deployment", "w"), "replicas: 3");
    let [one, failed] = [("w-abc-1", "Running"), ("w-abc-2", "Failed")]
        .map(|(name, phase)| running(&owned(name, "ReplicaSet", "w-abc"), "n1", phase));
    assert_eq!(pending(std::slice::from_ref(&deployment)), ["w-0", "w-1", "w-2"]);
    assert_eq!(pending(&[deployment.clone(), set.clone(), one.clone(), failed]), ["w-0", "w-1"]);
    assert_eq!(pending(&[deployment.clone(), one.clone()]), ["w-0", "w-1"]);
    assert_eq!(pending(&[set, one]), ["w-abc-0", "w-abc-2"]);
    let [named, stranger] = ["w-0", "other"]
        .map(|name| running(&format!("{name}, labels: {{app: w}}"), "n1", "Running"));
    assert_eq!(pending(&[deployment, named, stranger]), ["w-1", "w-2"]);
}

#[test]
fn a_job_runs_no_more_than_it_has_left() {
    let done = running(&owned("j-x", "Job", "j"), "n1", "Succeeded");
    for (spec, count) in [
        ("", 0),
        ("completions: 5, parallelism: 2", 2),
        ("completions: 3, parallelism: 9", 2),
        ("completions: 3, suspend: true", 0),
    ] {
        assert_eq!(pending(&[workload("Job", "j", spec), done.clone()]).len(), count, "{spec}");
    }
    assert_eq!(pending(&[workload("Job", "j", "")]), ["j-0"]);
}

#[test]
fn a_stateful_set_fills_its_ordinals_and_makes_their_claims() {
    let claims = "volumeClaimTemplates: [{metadata: {name: data}}]";
    let documents = [
        workload("StatefulSet", "db", &format!("replicas: 3, ordinals: {{start: 1}}, {claims}")),
        running(&owned("db-2", "StatefulSet", "db"), "n1", "Running"),
        doc(
            "StorageClass",
            "fast, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}",
            "provisioner: csi",
        ),
    ];
    assert_eq!(pending(&documents), ["db-1", "db-3"]);
    let claims = objects(&mut load(&documents)).into_iter().filter_map(|object| match object {
        Object::PersistentVolumeClaim(claim) => {
            Some((claim.metadata.name.to_string(), claim.is_bound()))
        }
        _ => None,
    });
    assert_eq!(
        claims.collect::<Vec<_>>(),
        [("data-db-1".into(), true), ("data-db-3".into(), true)]
    );
}

#[test]
fn a_daemon_set_covers_the_nodes_that_it_tolerates() {
    let tainted = |name, key| {
        doc("Node", name, &format!("spec: {{taints: [{{key: {key}, effect: NoSchedule}}]}}"))
    };
    let pods = pods(&mut load(&[
        running(&owned("d-x", "DaemonSet", "d"), "covered", "Running"),
        workload("DaemonSet", "d", ""),
        doc("Node", "covered", ""),
        doc("Node", "plain", ""),
        tainted("dedicated", "gpu"),
        tainted("cordoned", "node.kubernetes.io/unschedulable"),
    ]));
    let pins = pods[1..].iter().map(|pod| crate::translate::ask(pod, "app", None).required_node);
    assert_eq!(pins.collect::<Vec<_>>(), ["cordoned", "plain"]);
}

#[test]
fn a_new_claim_takes_the_smallest_volume_and_a_stored_one_stays_as_it_is() {
    let volume = |name, size| {
        doc("PersistentVolume", name, &format!("spec: {{capacity: {{storage: {size}}}}}"))
    };
    let claim = |name, more| {
        doc(
            "PersistentVolumeClaim",
            name,
            &format!("spec: {{resources: {{requests: {{storage: 2}}}}, {more}}}"),
        )
    };
    let objects = objects(&mut load(&[
        volume("large", 9),
        volume("medium", 5),
        volume("named", 3),
        volume("small", 1),
        claim("a", ""),
        claim("b, uid: u, resourceVersion: '4'", ""),
        claim("c", "volumeName: named"),
    ]));
    let bound = objects.iter().filter_map(|object| match object {
        Object::PersistentVolumeClaim(claim) => Some((&*claim.spec.volume_name, claim.is_bound())),
        _ => None,
    });
    assert_eq!(bound.collect::<Vec<_>>(), [("medium", true), ("", false), ("named", true)]);
}
