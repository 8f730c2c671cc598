//! Placements and admission reviews.

use berth_fuzz::{Strategy, any, damage, fuzz, select, yaml};
use berth_proto::berth::v1 as pb;
use berth_server::queue_file;
use berth_shim::admission::Policy;
use berth_shim::manifest::{ManifestCluster, Purpose, WhatIf};
use proptest::collection::vec;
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
    let inputs = (vec(damage::value(&yaml(PLACEMENT)), 1..100), any::<bool>());
    fuzz_with_core(20, inputs, async |(objects, dry_run), core| {
        let (bytes, what_if) = (GANGS.as_bytes(), WhatIf::default());
        let mut cluster =
            ManifestCluster::from_bytes("input", bytes, &what_if, Purpose::Schedule).unwrap();
        let options = cluster.options();
        let _connected = berth_shim::simulate(core, &mut cluster, options).await.unwrap();
        let placements: Vec<_> = objects
            .iter()
            .filter_map(|object| berth_shim::placement::request(object).ok())
            .collect();
        let count = placements.len();
        let request = pb::DecideRequest { placements, dry_run };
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
    let pod = yaml(GANGS)["items"][1].take();
    let workload = json!({"spec": {"template": pod, "jobTemplate": {"spec": {"template": pod}}}});
    let config = json!({"metadata": {"name": "berth-configs"}, "data": {"queues.yaml": QUEUES}});
    let seeds = [
        review("", "Pod", &pod, &Value::Null),
        review("", "Pod", &pod, &pod),
        review("apps", "Deployment", &workload, &workload),
        review("batch", "CronJob", &workload, &Value::Null),
        review("", "ConfigMap", &config, &Value::Null),
    ];
    let reviews = select(seeds.to_vec()).prop_flat_map(|it| damage::document(&it.to_string()));
    fuzz(1_000, reviews, |review| {
        let answer = policy.review(&review);
        answer.inspect(|answer| assert!(answer["response"]["allowed"].is_boolean())).is_ok()
    });
}
