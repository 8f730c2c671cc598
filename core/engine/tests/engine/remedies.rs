//! Each remedy, made by hand on the naive scheduler's cluster, opens exactly the nodes that it names.

use std::collections::HashSet;
use std::mem::discriminant;
use std::sync::Arc;

use berth_engine::Change;
use berth_engine::model::*;

use crate::naive::World;
use crate::naive::random::{Random, seeds};
use crate::oracle::Twins;

/// Rewrites the entry for `key`. `None` removes it.
fn relabel(labels: &Labels, key: &Name, value: Option<&Name>) -> Labels {
    let rewrite =
        |(k, v): (&Name, &Name)| Some((k.clone(), if k == key { value? } else { v }.clone()));
    labels.iter().filter_map(rewrite).collect()
}

fn with_amount(amounts: &Resources, resource: &Name, amount: i64) -> Resources {
    let others = amounts.iter().map(|(name, amount)| (name.clone(), amount));
    [(resource.clone(), amount)].into_iter().chain(others).collect()
}

fn make(change: &Change, world: &mut World, pod: u32) {
    let profile = Arc::make_mut(&mut world.pods.get_mut(&pod).unwrap().profile);
    let rules = Arc::make_mut(&mut profile.rules);
    match change {
        Change::Tolerate(toleration) => {
            assert!(
                !toleration.key.starts_with("node.kubernetes.io/"),
                "a broken node is no remedy"
            );
            rules.tolerations.push(toleration.clone());
        }
        Change::Select { key, value } => {
            rules.node_selector = relabel(&rules.node_selector, key, Some(value));
            let terms = rules.required_nodes.iter_mut().flat_map(|required| &mut required.terms);
            for rule in terms.flat_map(|term| &mut term.labels) {
                if rule.key == *key && rule.operator == Operator::In {
                    rule.values = vec![value.clone()];
                }
            }
        }
        Change::Unselect { key } => {
            rules.node_selector = relabel(&rules.node_selector, key, None);
            // Every node has a name, so this stands for a requirement that is gone.
            let any = Requirement {
                key: "metadata.name".into(),
                operator: Operator::Exists,
                values: vec![],
            };
            for term in rules.required_nodes.iter_mut().flat_map(|required| &mut required.terms) {
                let mentioned = term.labels.iter().chain(&term.fields).any(|rule| rule.key == *key);
                term.labels.retain(|rule| rule.key != *key);
                term.fields.retain(|rule| rule.key != *key);
                term.fields.extend(mentioned.then(|| any.clone()));
            }
        }
        Change::Request { resource, amount } => {
            profile.request = with_amount(&profile.request, resource, *amount);
        }
        Change::DropHostPorts => rules.ports.clear(),
        Change::DropDisks => rules.disks.clear(),
        Change::DropClaim(claim) => rules.claims.retain(|used| used.name != *claim),
        Change::DropAffinity => rules.affinity.clear(),
        Change::DropAntiAffinity => rules.anti_affinity.clear(),
        Change::DropLabel(key) => profile.labels = relabel(&profile.labels, key, None),
        Change::RelaxSpread(key) => rules.spread.retain(|rule| rule.topology_key != *key),
        Change::FreeRoom { node, resource, amount } => {
            let allocatable = &mut world.nodes.get_mut(node).unwrap().allocatable;
            *allocatable =
                with_amount(allocatable, resource, allocatable.get(resource).unwrap() + amount);
        }
        Change::Uncordon(nodes) => {
            nodes.iter().for_each(|node| world.nodes.get_mut(node).unwrap().cordoned = false);
        }
        Change::Heal { nodes, taints } => {
            for node in nodes {
                world.nodes.get_mut(node).unwrap().taints.retain(|it| !taints.contains(&it.key));
            }
        }
        other => panic!("this test cannot make {other:?}"),
    }
}

#[test]
fn each_remedy_opens_exactly_the_nodes_that_it_names() {
    let (mut kinds, mut waiting, mut helped) = (HashSet::new(), 0, 0);
    for seed in seeds(64) {
        let mut random = Random::new(seed);
        let mut twins = Twins::new(seed, &mut random);
        for _ in 0..2 {
            twins.churn(&mut random, 50);
            for explanation in twins.engine.snapshot().explain_all(None).unwrap() {
                let (pod, report) = (explanation.name.parse().unwrap(), explanation.nodes);
                assert!(report.feasible_nodes.is_empty(), "seed {seed}: pod {pod} fits");
                assert!(report.diagnosis.ends_with('.'), "seed {seed}: {}", report.diagnosis);
                assert_eq!(
                    report.funnel.last().map_or(0, |step| step.nodes_left),
                    0,
                    "seed {seed}"
                );
                waiting += usize::from(report.total_nodes > 0);
                helped += usize::from(!report.remedies.is_empty());
                for remedy in report.remedies {
                    let mut world = twins.world.clone();
                    remedy.steps.iter().for_each(|change| make(change, &mut world, pod));
                    assert!(!remedy.nodes.is_empty(), "seed {seed}: {}", remedy.change);
                    assert_eq!(remedy.nodes, world.feasible(pod), "seed {seed}: {}", remedy.change);
                    kinds.extend(remedy.steps.iter().map(discriminant));
                }
            }
        }
    }
    println!("{helped} of {waiting} waiting pods have a remedy, of {} kinds", kinds.len());
    assert!(helped * 5 >= waiting * 4, "only {helped} of {waiting} waiting pods have a remedy");
    assert!(kinds.len() >= 12, "only {} kinds of change were offered", kinds.len());
}
