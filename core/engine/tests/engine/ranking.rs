//! The four preferences, and the node orders.

use berth_engine::Options;
use berth_engine::config::{NodeOrder, NodePolicy, PartitionConfig};
use berth_engine::model::*;

use crate::scene::*;
use crate::support::*;

fn ordered(policy: NodePolicy, weights: &[(&str, f64)]) -> World {
    let weights = weights.iter().map(|(name, weight)| ((*name).into(), *weight)).collect();
    let node_order = NodeOrder { named: Some(policy), weights };
    World::with(Options::default(), PartitionConfig { node_order, ..PartitionConfig::default() })
}

/// `busy` runs the database, so the order alone would choose `idle`.
fn busy_and_idle() -> World {
    let mut world = World::new();
    node("busy", 4).label("disk", "ssd").join(&mut world);
    node("idle", 4).join(&mut world);
    world.add(pod("db", 2).label("app", "db").on("busy"));
    world
}

#[test]
fn preferred_node_affinity_outranks_the_order_until_the_node_is_full() {
    let mut world = busy_and_idle();
    let term = Weighted { weight: 1, term: nodes_with("disk", "ssd") };
    let web = pod("web", 2).rules(|rules| rules.preferred_nodes.push(term));
    assert_eq!(world.schedule(web.clone()), Some("busy"));
    assert_eq!(world.schedule(web.named("second")), Some("idle"));
}

#[test]
fn preferred_pod_affinity_attracts_and_anti_affinity_repels() {
    let mut world = busy_and_idle();
    let preferring = |name, weight, app| {
        let term = Weighted { weight, term: term("app", app, HOST) };
        pod(name, 0).rules(|rules| rules.preferred_pods.push(term))
    };
    assert_eq!(world.schedule(preferring("near", 10, "db")), Some("busy"));
    world.add(pod("noisy", 0).label("app", "noisy").on("idle"));
    assert_eq!(world.schedule(preferring("far", -10, "noisy")), Some("busy"));

    world.add(preferring("host", 10, "guest").on("busy"));
    assert_eq!(world.schedule(pod("guest", 0).label("app", "guest")), Some("busy"));
    assert_eq!(world.schedule(pod("stranger", 0)), Some("idle"));
}

#[test]
fn a_prefer_no_schedule_node_is_the_last_resort_unless_tolerated() {
    let mut world = busy_and_idle();
    node("idle", 4).marked("spot", "", TaintEffect::PreferNoSchedule).join(&mut world);
    assert_eq!(world.schedule(pod("tolerant", 1).tolerating("spot", "")), Some("idle"));
    assert_eq!(world.schedule(pod("first", 2)), Some("busy"));
    assert_eq!(world.schedule(pod("second", 2)), Some("idle"));
}

#[test]
fn schedule_anyway_spreads_while_it_can_and_then_carries_on() {
    let mut world = ordered(NodePolicy::BinPacking, &[]);
    node("a", 8).label(ZONE, "a").join(&mut world);
    node("b", 2).label(ZONE, "b").join(&mut world);
    let spread = Spread {
        selector: selector("app", "web"),
        topology_key: ZONE.into(),
        max_skew: 1,
        preferred: true,
        ..Spread::default()
    };
    world.add_many(7, pod("web", 1).label("app", "web").rules(|rules| rules.spread.push(spread)));
    world.settle();
    let nodes: Vec<&str> = world.decisions().map(|decision| decision.node.as_str()).collect();
    assert_eq!(nodes, ["b", "a", "b", "a", "a", "a", "a"]);
}

#[test]
fn weights_decide_which_node_is_the_fuller() {
    let cpu_heavy = [("vcore", 4.0), ("memory", 1.0)];
    for (policy, weights, expected) in [
        (NodePolicy::Fair, &[][..], "n1"),
        (NodePolicy::BinPacking, &[], "n2"),
        (NodePolicy::Fair, &cpu_heavy, "n2"),
        (NodePolicy::BinPacking, &cpu_heavy, "n1"),
    ] {
        let mut world = ordered(policy, weights);
        for (name, cpu, memory) in [("n1", 90, 50), ("n2", 60, 90)] {
            node(name, 100).has("memory", 100).join(&mut world);
            world.add(pod(name, cpu).needs("memory", memory).on(name));
        }
        assert_eq!(world.schedule(pod("new", 1)), Some(expected), "{policy:?} {weights:?}");
    }
}

#[test]
fn fragmentation_leaves_each_gpu_the_cpu_that_it_needs() {
    let trainers_placed = |policy| {
        let mut world = ordered(policy, &[]);
        node("a-gpu", 16).has(GPU, 4).join(&mut world);
        node("b-cpu", 16).join(&mut world);
        world.add(pod("etl", 12));
        world.add_many(4, pod("trainer", 4).needs(GPU, 1));
        world.settle();
        world.running("trainer")
    };
    assert_eq!([NodePolicy::BinPacking, NodePolicy::Fragmentation].map(trainers_placed), [1, 4]);
}
