//! Placements, admission reviews, and the load driver's traces and scenarios.

use berth_fuzz::{fuzz, mutate};
use berth_proto::berth::v1 as pb;
use berth_server::queue_file;
use berth_shim::admission::Policy;
use berth_shim::manifest::{ManifestCluster, Purpose, WhatIf};
use serde_json::{Value, json};

use crate::cores::fuzz_with_core;
use crate::manifests::GANGS;
use crate::queue_files::QUEUES;

const PLACEMENT: &str = "
apiVersion: berth.dev/v1alpha1
kind: Placement
metadata: {name: web, namespace: team}
spec:
  clusterSelector: {matchExpressions: [{key: env, operator: NotIn, values: [prod]}]}
  tolerations: [{key: busy, operator: Exists, tolerationSeconds: 60}]
  numberOfClusters: 1
  failoverSeconds: 300
  workload:
    replicas: 3
    division: Divided
    weights: {mycluster: 2}
    gang: false
    template:
      metadata: {labels: {app: web}}
      spec:
        containers: [{name: c, resources: {requests: {cpu: 500m}}}]
        topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: rack, whenUnsatisfiable: DoNotSchedule, labelSelector: {}}
status:
  decisions: [{clusterName: mycluster, replicas: 2}]
";

#[test]
fn placements() {
    let seed = mutate::yaml(PLACEMENT);
    fuzz_with_core(20, async |rng, core| {
        let (bytes, what_if) = (GANGS.as_bytes(), WhatIf::default());
        let mut cluster =
            ManifestCluster::from_bytes("input", bytes, &what_if, Purpose::Schedule).unwrap();
        let options = cluster.options();
        let _connected = berth_shim::simulate(core, &mut cluster, options).await.unwrap();
        let objects = (0..50).map(|_| mutate::value(rng, &seed));
        let placements: Vec<_> =
            objects.filter_map(|object| berth_shim::placement::request(&object).ok()).collect();
        let count = placements.len();
        let request = pb::DecideRequest { placements, dry_run: rng.bool() };
        let decisions = core.federation().decide(request).await.unwrap().into_inner().decisions;
        assert_eq!(decisions.len(), count);
        decisions.iter().any(|it| it.state() == pb::placement_decision::State::Satisfied)
    });
}

fn review(group: &str, kind: &str, object: &Value, old: &Value) -> Value {
    json!({"request": {
        "uid": "1",
        "kind": {"group": group, "kind": kind},
        "namespace": if kind == "ConfigMap" { "berth" } else { "team" },
        "userInfo": {"username": "sue", "groups": ["dev"]},
        "object": object,
        "oldObject": old,
    }})
}

#[test]
fn admission_reviews() {
    let check =
        |text: &str| queue_file::parse(text).map(|_| Vec::new()).map_err(|it| it.to_string());
    let mut policy = Policy::new("berth", check);
    policy.routed_namespaces = vec![".*".parse().unwrap()];
    let pod = mutate::yaml(GANGS)["items"][1].take();
    let workload = json!({"spec": {"template": pod, "jobTemplate": {"spec": {"template": pod}}}});
    let config = json!({"metadata": {"name": "berth-configs"}, "data": {"queues.yaml": QUEUES}});
    let seeds = [
        review("", "Pod", &pod, &Value::Null),
        review("", "Pod", &pod, &pod),
        review("apps", "Deployment", &workload, &workload),
        review("batch", "CronJob", &workload, &Value::Null),
        review("", "ConfigMap", &config, &Value::Null),
    ];
    fuzz(1_000, |rng| {
        let seed = &seeds[rng.usize(..seeds.len())];
        let answer = policy.review(&mutate::document(rng, &seed.to_string(), seed));
        answer.inspect(|answer| assert!(answer["response"]["allowed"].is_boolean())).is_ok()
    });
}

#[test]
fn csv_traces() {
    let nodes = "sn,cpu_milli,memory_mib,gpu,model\nn1,64000,262144,2,P100\nn2,8000,1024,0,\n";
    let pods = "name,cpu_milli,memory_mib,num_gpu,gpu_spec\np1,500,64,1,P100|T4\n\"p,2\",1,1,0,\n";
    fuzz(3_000, |rng| {
        let mut files = [nodes, pods].map(|file| file.as_bytes().to_vec());
        let damaged = &mut files[rng.usize(..2)];
        *damaged = mutate::bytes(rng, damaged);
        berth_integration::check_trace(&[&files[0], &files[1]]).is_ok()
    });
}

#[test]
fn load_scenarios() {
    let text = "
nodes: [{count: 4, capacity: {cpu: 8, memory: 32Gi, gpus: 2}, zones: 2, labels: {a: b}, taints: [t]}]
queues: {team: {guaranteed: {cpu: 500m}, max: {cpu: 8}, userMax: {gpus: 1}}}
jobs: [{asks: 9, jobSize: 3, request: {cpu: 1}, queue: team, priority: 2, tolerations: [t], gang: true}]
";
    let parsed = mutate::yaml(text);
    fuzz(1_000, |rng| {
        let scenario = mutate::document(rng, text, &parsed);
        berth_integration::check_scenario(&String::from_utf8_lossy(&scenario)).is_ok()
    });
}
