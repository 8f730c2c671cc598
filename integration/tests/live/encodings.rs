//! The API server's JSON and its protobuf give the shim the same objects.

use std::collections::BTreeSet;

use berth_harness::{Api, Build, ControlPlane, object, pod};
use berth_shim::objects::{Kind, Object};
use prost::Message;
use serde_json::{Value, json};

use crate::random::{self, Cluster, Family};

#[derive(Message)]
struct Envelope {
    #[prost(message, required, tag = 2)]
    list: List,
}

#[derive(Clone, Message)]
struct List {
    #[prost(bytes = "vec", repeated, tag = 2)]
    items: Vec<Vec<u8>>,
}

/// Compares every object of the kinds that are read as protobuf, and gives the kinds that had any.
async fn compare(api: &Api) -> BTreeSet<Kind> {
    let mut seen = BTreeSet::new();
    for &kind in
        Kind::ALL.iter().filter(|it| Object::from_protobuf(**it, Default::default()).is_ok())
    {
        let root = if kind.api_version().contains('/') { "apis" } else { "api" };
        let path = format!("/{root}/{}/{}", kind.api_version(), kind.plural());
        let request =
            http::Request::get(&path).header("accept", "application/vnd.kubernetes.protobuf");
        let reply = api.client().send(request.body(Vec::new().into()).unwrap()).await.unwrap();
        let body = reply.into_body().collect_bytes().await.unwrap();
        let (messages, items) =
            (Envelope::decode(&body[4..]).unwrap().list.items, api.list(&path).await);
        assert_eq!(messages.len(), items.len(), "{path}");
        for (message, json) in messages.into_iter().zip(items) {
            let expected = Object::from_json(kind, &json.to_string()).unwrap();
            assert_eq!(Object::from_protobuf(kind, &message).unwrap(), expected);
            seen.insert(kind);
        }
    }
    seen
}

/// What the generated clusters lack.
fn other_kinds() -> Vec<Value> {
    let namespaced = |api, kind, spec| object(api, kind, "x").in_namespace("default").spec(spec);
    let labels = json!({"app": "x"});
    let template = |restart| json!({"metadata": {"labels": labels}, "spec": pod("x", "1").spec(json!({"restartPolicy": restart}))["spec"]});
    let storage =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let selectors = json!([{"cel": {"expression": "device.driver == 'gpu.example.com'"}}]);
    let config =
        json!([{"opaque": {"driver": "gpu.example.com", "parameters": {"mode": [1, "a"]}}}]);
    let devices = json!({"devices": {
        "requests": [
            {"name": "a", "exactly": {"deviceClassName": "x", "count": 2, "selectors": selectors}},
            {"name": "b", "firstAvailable": [{"name": "c", "deviceClassName": "x", "allocationMode": "All"}]},
        ],
        "constraints": [{"matchAttribute": "gpu.example.com/numa"}],
        "config": config,
    }});
    let attributes = json!({"numa": {"int": 0}, "ok": {"bool": false}, "model": {"string": ""}, "v": {"version": "1.2.3"}});
    let device =
        json!({"name": "d", "attributes": attributes, "capacity": {"memory": {"value": "80Gi"}}});
    let pool = json!({"name": "p", "generation": 1, "resourceSliceCount": 1});
    let scopes = json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["x"]}]});
    vec![
        namespaced("v1", "ResourceQuota", json!({"hard": {"services": "1"}})),
        namespaced("v1", "ResourceQuota", json!({"hard": {"pods": "1"}, "scopes": ["Terminating"], "scopeSelector": scopes}))
            .with(json!({"metadata": {"name": "y"}})),
        namespaced("policy/v1", "PodDisruptionBudget", json!({"maxUnavailable": "25%", "selector": {}})),
        namespaced("policy/v1", "PodDisruptionBudget", json!({"minAvailable": 0}))
            .with(json!({"metadata": {"name": "y"}})),
        namespaced("batch/v1", "Job", json!({"parallelism": 3, "completions": 4, "template": template("Never")})),
        namespaced("apps/v1", "StatefulSet", json!({
            "selector": {"matchLabels": labels}, "template": template("Always"), "ordinals": {"start": 2},
            "volumeClaimTemplates": [{"metadata": {"name": "d"}, "spec": storage}],
        })),
        object("resource.k8s.io/v1", "DeviceClass", "x").spec(json!({"selectors": selectors, "config": config})),
        object("resource.k8s.io/v1", "ResourceSlice", "x")
            .spec(json!({"driver": "gpu.example.com", "pool": pool, "nodeName": "n", "devices": [device]})),
        namespaced("resource.k8s.io/v1", "ResourceClaimTemplate", json!({"spec": devices})),
        namespaced("resource.k8s.io/v1", "ResourceClaim", devices),
    ]
}

#[tokio::test]
async fn both_encodings_give_equal_objects_of_every_kind() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    random::prepare(api).await;
    api.create_all(other_kinds()).await;
    let mut seen = BTreeSet::new();
    for (seed, family) in (0..).zip([
        Family::Mixed,
        Family::Resources,
        Family::Volumes,
        Family::Attachments,
        Family::Migration,
    ]) {
        let cluster = Cluster::generate(seed, family, 20);
        random::install(api, &cluster).await;
        seen.append(&mut compare(api).await);
        random::clear(api, &cluster).await;
    }
    let is_unseen = |kind: &&Kind| {
        Object::from_protobuf(**kind, Default::default()).is_ok() && !seen.contains(kind)
    };
    assert!(seen.contains(&Kind::Pod));
    assert_eq!(Vec::from_iter(Kind::ALL.iter().filter(is_unseen)), [&Kind::Pod; 0]);
}
