//! Checks a cluster from its API objects alone, sharing no code with Berth.
//!
//! It knows only the forms that the scenarios use (containers' requests and `matchLabels`), and
//! panics on any other.

use std::collections::BTreeMap;

use berth_harness::{Api, Build, node, pod};
use serde_json::{Value, json};

use crate::support::{HOST, PODS, ZONE, is_bound, name, text};

pub async fn assert_sound(api: &Api) {
    let violations = violations(&api.list("/api/v1/nodes").await, &api.list(PODS).await);
    assert!(violations.is_empty(), "{violations:#?}");
}

/// A pod with its node.
type Placed<'a> = (&'a Value, &'a Value);

pub fn violations(nodes: &[Value], pods: &[Value]) -> Vec<String> {
    let node_of = |pod: &Value| nodes.iter().find(|node| name(node) == pod["spec"]["nodeName"]);
    let placed: Vec<Placed> = (pods.iter().filter(|pod| is_bound(pod) && !is_finished(pod)))
        .map(|pod| (pod, node_of(pod).expect("a bound pod's node exists")))
        .collect();
    let mut found: Vec<_> = nodes.iter().flat_map(|node| overcommitted(node, &placed)).collect();
    for &own in &placed {
        found.extend(broken_anti_affinity(own, &placed));
        found.extend(broken_spread(own.0, nodes, &placed));
    }
    found
}

pub fn is_finished(pod: &Value) -> bool {
    matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
}

fn overcommitted(node: &Value, placed: &[Placed]) -> Vec<String> {
    let mut used = BTreeMap::<&str, u128>::new();
    for (pod, _) in placed.iter().filter(|(_, host)| name(host) == name(node)) {
        let spec = &pod["spec"];
        assert!(["initContainers", "overhead", "resources"].iter().all(|key| spec[key].is_null()));
        *used.entry("pods").or_default() += 1000;
        for container in items(&spec["containers"]) {
            for (resource, amount) in container["resources"]["requests"].as_object().unwrap() {
                *used.entry(resource).or_default() += thousandths(text(amount));
            }
        }
    }
    let room =
        |resource: &str| node["status"]["allocatable"][resource].as_str().map_or(0, thousandths);
    (used.into_iter().filter(|(resource, used)| *used > room(resource)))
        .map(|(resource, _)| format!("{} is overcommitted on {resource}", name(node)))
        .collect()
}

pub fn thousandths(quantity: &str) -> u128 {
    let digits = quantity.trim_end_matches(char::is_alphabetic);
    let unit = match &quantity[digits.len()..] {
        "m" => 1,
        "" => 1000,
        "Mi" => 1000 << 20,
        "Gi" => 1000 << 30,
        other => panic!("the checker does not know the suffix {other}"),
    };
    digits.parse::<u128>().unwrap() * unit
}

fn broken_anti_affinity((pod, node): Placed, placed: &[Placed]) -> Vec<String> {
    let rules = &pod["spec"]["affinity"]["podAntiAffinity"];
    let mut found = Vec::new();
    for term in items(&rules["requiredDuringSchedulingIgnoredDuringExecution"]) {
        let Some(own) = domain(term, node) else { continue };
        for (other, host) in placed {
            if name(other) != name(pod)
                && selects(term, pod, other)
                && domain(term, host) == Some(own)
            {
                found.push(format!("{} shares {own} with {}", name(pod), name(other)));
            }
        }
    }
    found
}

/// Holds at any time only if no pod has left and no domain has come since the first was bound.
fn broken_spread(pod: &Value, nodes: &[Value], placed: &[Placed]) -> Vec<String> {
    let mut found = Vec::new();
    for constraint in items(&pod["spec"]["topologySpreadConstraints"]) {
        let mut counts: BTreeMap<&str, u64> =
            nodes.iter().filter_map(|node| Some((domain(constraint, node)?, 0))).collect();
        for (other, host) in placed.iter().filter(|(other, _)| selects(constraint, pod, other)) {
            match domain(constraint, host) {
                Some(domain) => *counts.entry(domain).or_default() += 1,
                None => found.push(format!("{} is outside every domain", name(other))),
            }
        }
        let skew = counts.values().max().unwrap_or(&0) - counts.values().min().unwrap_or(&0);
        if skew > constraint["maxSkew"].as_u64().unwrap() {
            found.push(format!("{} is in a spread of {counts:?}", name(pod)));
        }
    }
    found
}

fn domain<'a>(rule: &Value, node: &'a Value) -> Option<&'a str> {
    node["metadata"]["labels"][text(&rule["topologyKey"])].as_str()
}

fn selects(rule: &Value, owner: &Value, other: &Value) -> bool {
    assert!(rule["labelSelector"]["matchExpressions"].is_null());
    let mut wanted = rule["labelSelector"]["matchLabels"].as_object().unwrap().iter();
    owner["metadata"]["namespace"] == other["metadata"]["namespace"]
        && wanted.all(|(key, value)| other["metadata"]["labels"][key] == *value)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

#[test]
fn the_checker_finds_each_kind_of_violation() {
    let nodes = [node("n1", "2").label(ZONE, "a"), node("n2", "2").label(ZONE, "b")];
    let on = |pod: Value, node: &str| pod.spec(json!({"nodeName": node}));
    let pair = |make: &dyn Fn(&str) -> Value, second_node: &str| {
        violations(&nodes, &[on(make("x"), "n1"), on(make("y"), second_node)])
    };
    let large = |name: &str| pod(name, "1001m");
    let apart = |name: &str| pod(name, "1").apart("job", HOST);
    let spread = |name: &str| pod(name, "1").spread("job", ZONE);

    assert_eq!(pair(&large, "n1"), ["n1 is overcommitted on cpu"]);
    assert_eq!(pair(&apart, "n1"), ["x shares n1 with y", "y shares n1 with x"]);
    assert_eq!(pair(&spread, "n1")[0], r#"x is in a spread of {"a": 2, "b": 0}"#);
    assert_eq!([pair(&large, "n2"), pair(&apart, "n2"), pair(&spread, "n2")].concat(), [""; 0]);
}
