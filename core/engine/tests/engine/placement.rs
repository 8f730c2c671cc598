//! The default node order, and the scores that kube-scheduler adds to any.

use berth_engine::model::*;

use crate::scene::*;
use crate::support::*;

fn gpu_nodes(count: usize) -> World {
    let mut world = World::new();
    (0..count).for_each(|n| node(&format!("gpu-{n}"), 96).has(GPU, 8).join(&mut world));
    world
}

fn replica(cores: i64) -> Pod {
    pod("web", cores).rules(|rules| rules.replica_of = "ReplicaSet/web".into())
}

/// Places the pods, and gives their nodes in turn.
fn place(world: &mut World, count: usize, pod: Pod) -> Vec<String> {
    let before = world.decisions().count();
    world.add_many(count, pod);
    world.settle();
    world.decisions().skip(before).map(|decision| decision.node.to_string()).collect()
}

#[test]
fn small_gpu_pods_share_a_node_and_leave_the_others_whole() {
    let mut world = gpu_nodes(3);
    assert_eq!(place(&mut world, 6, pod("notebook", 16).needs(GPU, 1)), ["gpu-0"; 6]);
    assert_eq!(place(&mut world, 2, pod("train", 8).needs(GPU, 8)), ["gpu-1", "gpu-2"]);
}

#[test]
fn a_pod_does_not_take_the_last_cpus_of_a_node_with_free_gpus() {
    let mut world = gpu_nodes(2);
    world.add(pod("heavy", 70).needs(GPU, 1).on("gpu-0"));
    world.add_many(3, pod("light", 2).needs(GPU, 1).on("gpu-1"));
    assert_eq!(world.schedule(pod("next", 26).needs(GPU, 1)), Some("gpu-1"));
}

#[test]
fn the_only_node_that_suits_a_waiting_size_is_left_to_it() {
    for (is_seen, expected) in [(false, "a-big-memory"), (true, "b")] {
        let mut world = World::new();
        node("a-big-memory", 90).has(GPU, 8).has("memory", 4 << 40).join(&mut world);
        node("b", 96).has(GPU, 8).join(&mut world);
        if is_seen {
            world.add(
                pod("large", 8).needs(GPU, 8).needs("memory", 2 << 40).with(|it| it.gated = true),
            );
        }
        assert_eq!(world.schedule(pod("small", 1).needs(GPU, 1)), Some(expected));
    }
}

#[test]
fn other_pods_keep_off_accelerator_nodes_until_the_rest_are_full() {
    for accelerator in [GPU, "google.com/tpu", "aws.amazon.com/neuron", "example.com/widget"] {
        let mut world = World::new();
        node("accelerated", 96).has(accelerator, 8).join(&mut world);
        node("plain", 3).join(&mut world);
        assert_eq!(place(&mut world, 4, replica(1)), ["plain", "plain", "plain", "accelerated"]);
    }
}

#[test]
fn a_pod_that_prefers_an_accelerator_node_gets_it() {
    let mut world = gpu_nodes(1);
    node("plain", 8).join(&mut world);
    let term = Weighted { weight: 1, term: nodes_with(HOST, "gpu-0") };
    assert_eq!(
        world.schedule(pod("loader", 1).rules(|it| it.preferred_nodes.push(term))),
        Some("gpu-0")
    );
}

#[test]
fn bulk_resources_and_network_devices_are_no_accelerators() {
    for (resource, amount) in [("example.com/slots", 110), ("vpc.amazonaws.com/pod-eni", 9)] {
        let mut world = World::new();
        ["a", "b", "c"]
            .into_iter()
            .for_each(|it| node(it, 8).has(resource, amount).join(&mut world));
        node("d", 8).join(&mut world);
        assert_eq!(place(&mut world, 2, pod("user", 1).needs(resource, 1)), ["a", "b"]);
        assert_eq!(place(&mut world, 2, pod("other", 1)), ["c", "d"]);
    }
}

#[test]
fn replicas_spread_over_zones_and_hosts_although_one_node_is_emptier() {
    let mut world = World::new();
    for name in ["a-1", "a-2", "b-1", "b-2"] {
        node(name, 64).label(ZONE, &name[..1]).join(&mut world);
        world.add(pod(name, if name == "a-1" { 0 } else { 8 }).on(name));
    }
    assert_eq!(place(&mut world, 4, replica(1)), ["a-1", "b-1", "a-2", "b-2"]);
    assert_eq!(place(&mut world, 2, pod("batch", 1)), ["a-1", "a-1"]);
}

#[test]
fn replicas_with_accelerators_take_two_nodes_and_no_more() {
    let mut nodes = place(&mut gpu_nodes(4), 6, replica(4).needs(GPU, 1));
    nodes.sort();
    nodes.dedup();
    assert_eq!(nodes, ["gpu-0", "gpu-1"]);
}

#[test]
fn pods_that_request_nothing_are_spread_by_their_stand_in_requests() {
    let mut world = World::new();
    ["a", "b"].into_iter().for_each(|name| node(name, 8).join(&mut world));
    let empty = pod("empty", 0).rules(|rules| rules.stand_in = [100, 200 << 20]);
    assert_eq!(place(&mut world, 4, empty), ["a", "b", "a", "b"]);
}

#[test]
fn a_pod_goes_where_it_evens_out_cpu_and_memory() {
    let mut world = World::new();
    for (name, cpu, memory) in [("cpu-used", 40, 0), ("memory-used", 0, 45)] {
        node(name, 100).has("memory", 100).join(&mut world);
        world.add(pod(name, cpu).needs("memory", memory).on(name));
    }
    assert_eq!(world.schedule(pod("cpu-heavy", 20)), Some("memory-used"));
}

#[test]
fn a_large_cached_image_draws_a_pod_but_does_not_scatter_gpus() {
    let mut world = gpu_nodes(2);
    NodeUpdate { name: "gpu-1".into(), images: Some(vec![(7, 5 << 30)]), ..Default::default() }
        .join(&mut world);
    world.add(pod("first", 1).needs(GPU, 1).on("gpu-0"));
    world.add(pod("busy", 8).on("gpu-1"));
    let cached = |name| pod(name, 1).rules(|rules| rules.images.push(7));
    assert_eq!(world.schedule(cached("second").needs(GPU, 1)), Some("gpu-0"));

    ["a", "b"].into_iter().for_each(|name| node(name, 8).join(&mut world));
    NodeUpdate { name: "b".into(), images: Some(vec![(7, 5 << 30)]), ..Default::default() }
        .join(&mut world);
    assert_eq!(world.schedule(cached("third")), Some("b"));
}

#[test]
fn a_light_preference_of_one_kind_stands_up_to_a_heavy_one_of_another() {
    let mut world = World::new();
    node("fast", 8).label("disk", "ssd").join(&mut world);
    node("slow", 8).join(&mut world);
    let database = pod("db", 1).label("app", "db").rules(|rules| {
        rules.preferred_nodes.push(Weighted { weight: 100, term: nodes_with("disk", "ssd") });
        rules.preferred_pods.push(Weighted { weight: -1, term: term("app", "db", HOST) });
    });
    assert_eq!(place(&mut world, 2, database), ["fast", "slow"]);
}

#[test]
fn over_si_v1_the_default_is_yunikorns_least_used_node() {
    let mut world = World::si([queue("default", 0, 0)]);
    ["a", "b"].into_iter().for_each(|name| node(name, 96).has(GPU, 8).join(&mut world));
    assert_eq!(place(&mut world, 2, pod("notebook", 1).needs(GPU, 1)), ["a", "b"]);
}

#[test]
fn an_explanation_gives_the_best_nodes_with_each_scores_part() {
    let mut world = World::new();
    node("busy", 4).label("disk", "ssd").join(&mut world);
    node("idle", 4).join(&mut world);
    world.add(pod("db", 2).on("busy"));
    let term = Weighted { weight: 1, term: nodes_with("disk", "ssd") };
    world.add(pod("web", 2).rules(|rules| rules.preferred_nodes.push(term)));
    let best = world.engine.snapshot().explain("default", "web", None).unwrap().nodes.best_nodes;
    let shown: Vec<_> = best.iter().map(|it| (it.node.as_str(), &it.parts[..])).collect();
    let parts = |preferred, free| {
        [("node affinity", preferred), ("least allocated", free), ("balanced allocation", free)]
    };
    assert_eq!(shown, [("busy", &parts(200, 50)[..]), ("idle", &parts(0, 75)[..])]);
}

#[test]
fn a_rule_sees_the_labels_of_pods_that_ran_or_waited_before_any_rule_read_them() {
    let mut world = World::new();
    let apart =
        |name, from| pod(name, 0).rules(|rules| rules.anti_affinity.push(term("team", from, HOST)));
    node("n1", 2).join(&mut world);
    // A rule on another key comes first, so that the pods are filed by their labels already.
    let other = term("app", "none", HOST);
    world.schedule(pod("other", 0).rules(|rules| rules.anti_affinity.push(other)));
    world.add(pod("runs", 1).label("team", "a").on("n1"));
    world.add_many(2, pod("waits", 3).label("team", "b"));
    world.settle();
    assert_eq!(world.schedule(apart("shy", "a")), None);
    assert_eq!(world.schedule(apart("guard", "b")), Some("n1"));
    node("n1", 16).join(&mut world);
    world.wait(60);
    assert_eq!(world.running("waits"), 0);
    world.finish("guard");
    world.settle();
    assert_eq!(world.running("waits"), 2);
}
