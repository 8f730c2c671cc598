//! Where `berth simulate` and the real kube-scheduler put the same replicas, on seeded clusters.
//!
//! kube-scheduler rounds its scores and breaks ties at random, and one other choice changes all that
//! follow. So workloads are compared by their outcome, summed over the seeds.

use std::collections::{BTreeMap, BTreeSet};

use berth_harness::{Build, ControlPlane, berth_json, eventually, node, object, pod};
use serde_json::{Value, json};

use crate::random::Dice;

const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";
const IMAGE: &str = "example.com/large:1";
const PODS: &str = "/api/v1/namespaces/default/pods";
const SETS: &str = "/apis/apps/v1/namespaces/default/replicasets";

/// What is counted of each workload.
const MEASURES: [&str; 5] =
    ["hosts", "zones", "on preferred nodes", "off tainted nodes", "beside the image"];

fn nodes(dice: &Dice) -> Vec<Value> {
    let zones = dice.number(1..=4);
    dice.several(3..=14, |number| {
        let taint = json!({"key": "spot", "effect": "PreferNoSchedule"});
        let image = json!({"names": [IMAGE], "sizeBytes": 900 << 20});
        node(&format!("n{number:02}"), dice.pick(&["16", "16", "32"]))
            .allocatable("memory", dice.pick(&["64Gi", "64Gi", "128Gi"]))
            .label(ZONE, &format!("z{}", dice.number(1..=zones)))
            .label("disk", dice.pick(&["ssd", "hdd"]))
            .spec(json!({"taints": dice.maybe(15, || [taint])}))
            .with(json!({"status": {"images": dice.maybe(40, || [image])}}))
    })
}

/// A ReplicaSet, and a pod without its name.
fn workload(dice: &Dice, name: &str) -> (Value, Value) {
    let selector = json!({"matchLabels": {"app": name}});
    let fast = json!({"matchExpressions": [{"key": "disk", "operator": "In", "values": ["ssd"]}]});
    let apart = json!({"labelSelector": selector, "topologyKey": dice.pick(&[HOST, ZONE])});
    let spread = json!({"labelSelector": selector, "topologyKey": dice.pick(&[HOST, ZONE]),
        "maxSkew": dice.number(1..=2), "whenUnsatisfiable": "ScheduleAnyway"});
    let preferring = |percent, field: &str, term: Value| {
        let term = json!({"weight": dice.pick(&[1, 50, 100]), field: term});
        dice.maybe(percent, || json!({"preferredDuringSchedulingIgnoredDuringExecution": [term]}))
    };
    let requests = dice.maybe(80, || {
        json!({"cpu": dice.pick(&["100m", "500m", "1"]), "memory": dice.pick(&["256Mi", "1Gi", "4Gi"])})
    });
    let container = json!({"name": "main", "image": dice.pick(&[IMAGE, "pause"]), "resources": {"requests": requests}});
    let spec = json!({
        "containers": [container],
        "affinity": {
            "nodeAffinity": preferring(40, "preference", fast),
            "podAntiAffinity": preferring(30, "podAffinityTerm", apart),
        },
        "topologySpreadConstraints": dice.maybe(25, || [spread]),
    });
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": spec});
    let set = object("apps/v1", "ReplicaSet", name)
        .in_namespace("default")
        .spec(json!({"selector": selector, "template": template}));
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": true});
    let pod = object("v1", "Pod", "").in_namespace("default").with(template);
    (set, pod.with(json!({"metadata": {"ownerReferences": [owner]}})))
}

/// Takes the [`MEASURES`] of the workload that `template` is a pod of.
fn measure(template: &Value, nodes: &[Value], placed: &BTreeMap<String, String>) -> [usize; 5] {
    let name = template["metadata"]["labels"]["app"].as_str().unwrap();
    let host = |name: &String| nodes.iter().find(|it| it["metadata"]["name"] == *name).unwrap();
    let own = placed.iter().filter(|(pod, _)| pod.starts_with(name));
    let hosts: Vec<&Value> = own.map(|(_, node)| host(node)).collect();
    let values = |key| hosts.iter().map(move |it| it["metadata"]["labels"][key].as_str());
    let (spec, fast) = (&template["spec"], values("disk").filter(|it| *it == Some("ssd")).count());
    let cached = hosts.iter().filter(|it| it["status"]["images"].is_array()).count();
    [
        values(HOST).collect::<BTreeSet<_>>().len(),
        values(ZONE).collect::<BTreeSet<_>>().len(),
        if spec["affinity"]["nodeAffinity"].is_object() { fast } else { 0 },
        hosts.iter().filter(|it| !it["spec"]["taints"].is_array()).count(),
        if spec["containers"][0]["image"] == IMAGE { cached } else { 0 },
    ]
}

async fn by_kube_scheduler(plane: &ControlPlane, objects: Vec<Value>) -> BTreeMap<String, String> {
    plane.api.create_all(objects).await;
    let scheduler = plane.kube_scheduler(json!({"percentageOfNodesToScore": 100}), &[]);
    let placed = eventually("kube-scheduler to bind every pod", async || {
        let pods = plane.api.list(PODS).await;
        pods.iter().map(|it| names(&it["metadata"]["name"], &it["spec"]["nodeName"])).collect()
    })
    .await;
    drop(scheduler);
    for path in [PODS, SETS, "/api/v1/nodes"] {
        plane.api.send("DELETE", path, &json!({"gracePeriodSeconds": 0})).await;
    }
    placed
}

async fn by_berth(plane: &ControlPlane, objects: Vec<Value>) -> BTreeMap<String, String> {
    let file = plane.write_file("cluster.json", &Value::from(objects).to_string());
    let result = berth_json(&["simulate", &file]).await;
    let pods = result["pods"].as_array().unwrap().iter();
    pods.map(|it| names(&it["name"], &it["node"]).expect("every pod has room")).collect()
}

fn names(pod: &Value, node: &Value) -> Option<(String, String)> {
    Some((pod.as_str()?.into(), node.as_str()?.into()))
}

#[tokio::test]
async fn berth_spreads_replicas_and_follows_preferences_as_kube_scheduler_does() {
    let flags = ["--watch-cache=false", "--delete-collection-workers=4"];
    let plane = ControlPlane::start_with(&flags).await;
    let (mut sums, mut equal, mut workloads) = ([[0; 2]; 5], [0; 5], 0);
    for seed in super::seeds(6) {
        let dice = Dice::new(seed);
        let nodes = nodes(&dice);
        let (sets, templates): (Vec<_>, Vec<_>) = dice
            .several(2..=3, |number| workload(&dice, &format!("w{number}")))
            .into_iter()
            .unzip();
        let mut objects = nodes.clone();
        for name in nodes.iter().map(|it| it["metadata"]["name"].as_str().unwrap()) {
            let running = pod(name, dice.pick(&["1", "2", "6"])).spec(json!({"nodeName": name}));
            objects
                .extend(dice.maybe(60, || running.request("memory", dice.pick(&["2Gi", "24Gi"]))));
        }
        for (set, template) in templates.iter().enumerate() {
            let name = |replica| json!({"metadata": {"name": format!("w{set}-{replica}")}});
            objects.extend(dice.several(2..=9, |replica| template.clone().with(name(replica))));
        }
        let ours = by_berth(&plane, objects.clone()).await;
        let theirs = by_kube_scheduler(&plane, [objects, sets].concat()).await;
        for template in &templates {
            let [ours, theirs] = [&ours, &theirs].map(|placed| measure(template, &nodes, placed));
            for at in 0..MEASURES.len() {
                sums[at] = [sums[at][0] + ours[at], sums[at][1] + theirs[at]];
                equal[at] += usize::from(ours[at] == theirs[at]);
            }
            workloads += 1;
        }
    }
    for ((name, [ours, theirs]), equal) in MEASURES.iter().zip(sums).zip(equal) {
        println!(
            "{name}: {ours} against kube-scheduler's {theirs}; equal for {equal} of {workloads} workloads"
        );
        assert!(theirs > 0 && ours + 3 + theirs / 100 >= theirs, "too few {name}");
    }
}
