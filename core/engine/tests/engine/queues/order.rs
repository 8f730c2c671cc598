//! Who goes first, and onto which node.

use berth_engine::config::{NodeOrder, NodePolicy};

use super::*;

/// Whole cores, and memory.
type Pair = (i64, i64);

fn pair((vcore, memory): Pair) -> Resources {
    [("vcore", vcore * 1_000), ("memory", memory)].into_iter().filter(|(_, n)| *n > 0).collect()
}

fn guaranteed(name: &str, amount: Pair) -> QueueConfig {
    let mut queue = queue(name, 0, 0);
    queue.settings.guaranteed = pair(amount);
    queue
}

/// Each contender is an application, its queue, what it holds and its ask's priority. The one that
/// arrives first is listed first, so that age cannot explain a win by the other.
fn contest(
    config: PartitionConfig,
    cluster: Pair,
    contenders: [(&str, &str, Resources, i32); 2],
) -> (Name, World) {
    let mut world = world_of(config);
    add_node(&mut world, "n1", pair(cluster));
    for (app, queue, held, _) in &contenders {
        let running = pod(&format!("{app}-held"), 0).queue(queue).app(app).on("n1");
        world.add(asking(running, held.clone()));
    }
    for (app, queue, _, priority) in contenders {
        let ask = pod(app, 0).queue(queue).app(app).priority(priority);
        world.add(asking(ask, amounts(&[("vcore", 1)])));
    }
    world.settle();
    let first = world.decisions().next().expect("both asks fit").key.clone();
    (first.into(), world)
}

#[track_caller]
fn assert_shares(world: &mut World, expected: [f64; 2]) {
    let shares = ["root.a", "root.b"].map(|path| (view(world, path).share * 100.0).round() / 100.0);
    assert_eq!(shares, expected);
}

fn two_guarantees() -> PartitionConfig {
    file([guaranteed("a", (10, 100)), guaranteed("b", (20, 100))])
}

#[test]
fn the_lower_dominant_share_of_the_guarantee_goes_first() {
    let contenders = [("b", "b", pair((6, 50)), 0), ("a", "a", pair((4, 20)), 0)];
    let (first, mut world) = contest(two_guarantees(), (100, 1_000), contenders);
    assert_eq!(first, "a");
    assert_shares(&mut world, [0.4, 0.5]);
}

#[test]
fn with_no_guarantee_a_share_is_of_the_nearest_max() {
    let contenders = [("a", "a", pair((5, 100)), 0), ("b", "b", pair((20, 100)), 0)];
    let (first, mut world) =
        contest(file([queue("a", 0, 10), queue("b", 0, 0)]), (100, 1_000), contenders);
    assert_eq!(first, "b");
    assert_shares(&mut world, [0.5, 0.2]);
}

#[test]
fn a_type_with_no_guarantee_is_a_share_of_the_cluster() {
    let contenders = [("a", "a", pair((2, 600)), 0), ("b", "b", pair((5, 100)), 0)];
    let (first, mut world) =
        contest(file([queue("a", 10, 0), queue("b", 10, 0)]), (100, 1_000), contenders);
    assert_eq!(first, "b");
    assert_shares(&mut world, [0.6, 0.5]);
}

#[test]
fn priority_comes_before_share_unless_the_parent_disables_it() {
    let contenders = [("a", "a", pair((4, 20)), 0), ("b", "b", pair((6, 50)), 10)];
    assert_eq!(contest(two_guarantees(), (100, 1_000), contenders.clone()).0, "b");
    let mut config = two_guarantees();
    config.root = config.root.property("application.sort.priority", "disabled");
    assert_eq!(contest(config, (100, 1_000), contenders).0, "a");
}

#[test]
fn a_full_cluster_is_divided_by_guarantee() {
    let mut world = world_of(file([queue("a", 30, 0), queue("b", 10, 0)]));
    world.node("n1", 20);
    for name in ["a", "b"] {
        world.add_many(100, asking(pod(name, 1).queue(name), cores(1)));
    }
    world.settle();
    assert_eq!((world.running("a"), world.running("b")), (15, 5));
}

#[test]
fn a_fair_leaf_orders_applications_by_share_and_a_fifo_leaf_by_age() {
    let leaf = guaranteed("q", (10, 100));
    let contenders = [("y", "q", pair((1, 40)), 0), ("x", "q", pair((3, 10)), 0)];
    let fair = file([leaf.clone().property("application.sort.policy", "fair")]);
    assert_eq!(contest(fair, (100, 1_000), contenders.clone()).0, "x");
    assert_eq!(contest(file([leaf]), (100, 1_000), contenders).0, "y");
}

/// YuniKorn compares raw amounts here, so that bytes of memory decide and x goes first.
#[test]
fn a_fair_leaf_with_no_guarantee_compares_shares_of_the_cluster() {
    let fair = file([queue("q", 0, 0).property("application.sort.policy", "fair")]);
    let small = amounts(&[("vcore", 100), ("memory", 2 << 30)]);
    let contenders = [("x", "q", pair((8, 1 << 30)), 0), ("y", "q", small, 0)];
    assert_eq!(contest(fair, (16, 64 << 30), contenders).0, "y");
}

#[test]
fn offsets_add_up_and_a_fence_shows_only_its_own() {
    for (leaf, parent, shown) in
        [("default", "default", 115), ("fence", "default", 15), ("default", "fence", 10)]
    {
        let with = |name, offset, policy| {
            queue(name, 0, 0)
                .property("priority.offset", offset)
                .property("priority.policy", policy)
        };
        let mut world = world_of(file([with("p", "10", parent).over([with("q", "5", leaf)])]));
        world.add(pod("a", 1).queue("p.q").priority(100));
        world.settle();
        assert_eq!(view(&mut world, "root.p").priority, Some(shown));
    }
}

#[test]
fn nodes_are_ordered_by_weighted_usage() {
    let heavy_cpu = vec![("memory".into(), 1.0), ("vcore".into(), 4.0)];
    for (policy, weights, expected) in [
        (NodePolicy::Fair, Vec::new(), "n1"),
        (NodePolicy::BinPacking, Vec::new(), "n2"),
        (NodePolicy::Fair, heavy_cpu.clone(), "n2"),
        (NodePolicy::BinPacking, heavy_cpu, "n1"),
    ] {
        let node_order = NodeOrder { named: Some(policy), weights };
        let mut world = world_of(PartitionConfig { node_order, ..file([queue("q", 0, 0)]) });
        for (name, used) in [("n1", (90, 50)), ("n2", (60, 90))] {
            add_node(&mut world, name, pair((100, 100)));
            world.add(asking(pod(&format!("on-{name}"), 0).queue("q").on(name), pair(used)));
        }
        world.add(asking(pod("a", 0).queue("q"), pair((1, 1))));
        world.settle();
        assert_eq!(world.node_of("a"), Some(expected), "{policy:?}");
    }
}
