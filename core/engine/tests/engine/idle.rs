//! Why GPUs are idle.

use std::sync::Arc;

use berth_engine::IdleCause::{self, *};
use berth_engine::Options;
use berth_engine::config::PartitionConfig;
use berth_engine::model::*;

use crate::support::*;

const GPU: &str = "nvidia.com/gpu";

fn gpu_node(name: &str) -> NodeUpdate {
    let allocatable = Some([("vcore", 16_000), ("pods", 110), (GPU, 8)].into_iter().collect());
    NodeUpdate { allocatable, ..node(name, 0) }
}

fn job(name: &str, cores: i64, gpus: i64) -> Pod {
    let request = [("vcore", cores * 1_000), (GPU, gpus)].into_iter().collect();
    pod(name, 0).queue("a").with(|ask| Arc::make_mut(&mut ask.profile).request = request)
}

/// Two nodes of eight GPUs, on each of which a pod uses these cores and GPUs.
fn cluster(options: Options, cores: i64, gpus: i64) -> World {
    let config = PartitionConfig {
        preemption: false,
        ..queue_file([queue("a", 0, 0), queue("small", 0, 1)])
    };
    let mut world = World::with(options, config);
    for name in ["n1", "n2"] {
        world.apply(Input::Node(Box::new(gpu_node(name))));
        world.add(job(name, cores, gpus).on(name));
    }
    world
}

#[track_caller]
fn assert_idle(world: &mut World, expected: &[(IdleCause, &str, i64)]) {
    world.settle();
    let snapshot = world.engine.snapshot();
    let [idle] = &snapshot.idle_accelerators()[..] else { panic!("there is one accelerator") };
    assert_eq!(
        Vec::from_iter(idle.parts.iter().map(|it| (it.cause, &*it.detail, it.count))),
        expected
    );
    let used: i64 = snapshot.nodes().filter_map(|node| node.used.get(GPU)).sum();
    assert_eq!(idle.idle, idle.allocatable - used);
}

#[test]
fn nodes_out_of_service_count_apart_from_those_that_nobody_asks_for() {
    let mut world = cluster(Options::default(), 1, 1);
    let taint = Taint {
        key: "node.kubernetes.io/unreachable".into(),
        value: "".into(),
        effect: TaintEffect::NoExecute,
    };
    let taints = Some(TaintUpdate { taints: vec![taint], ..TaintUpdate::default() });
    world.apply(Input::Node(Box::new(NodeUpdate { taints, ..gpu_node("n3") })));
    world.apply(Input::Node(Box::new(NodeUpdate { cordoned: Some(true), ..gpu_node("n1") })));
    assert_idle(&mut world, &[(Unreachable, "", 8), (Cordoned, "", 7), (NoDemand, "", 7)]);
}

#[test]
fn scattered_gpus_become_held_once_a_node_drains_for_the_job() {
    let mut world = cluster(Options::default(), 1, 1);
    world.add(job("big", 1, 8));
    assert_idle(&mut world, &[(Scattered, "root.a", 8), (NoDemand, "", 6)]);
    world.wait(600);
    assert_idle(
        &mut world,
        &[(Held, "default/big", 7), (NoDemand, "", 6), (Scattered, "root.a", 1)],
    );
}

#[test]
fn gpus_behind_used_up_cores_are_stranded() {
    let mut world = cluster(Options::default(), 16, 2);
    world.add_many(3, job("train", 1, 4));
    assert_idle(&mut world, &[(Stranded, "cpu", 12)]);
}

#[test]
fn pods_that_a_limit_or_their_gang_holds_account_for_only_what_they_ask() {
    let mut world = cluster(Options::default(), 1, 0);
    world.add(job("over", 2, 3).queue("small"));
    world.declare(gang("g", 2));
    world.add(job("member", 1, 2).member("g", ""));
    assert_idle(
        &mut world,
        &[(NoDemand, "", 11), (Quota, "root.small", 3), (IncompleteGang, "root.a", 2)],
    );
}

#[test]
fn in_a_dump_a_pod_that_fits_is_pending_and_one_that_a_rule_bars_is_not() {
    let mut world = cluster(Options { observe_only: true, ..Options::default() }, 1, 0);
    for name in ["n1", "n2"] {
        world.add(pod(&format!("db-{name}"), 1).queue("a").label("app", "db").on(name));
    }
    world.add(job("fits", 1, 4));
    let apart = vec![term("app", "db", "kubernetes.io/hostname")];
    world.add(job("apart", 1, 2).rules(|rules| rules.anti_affinity = apart));
    assert_idle(&mut world, &[(NoDemand, "", 10), (Pending, "", 4), (OtherRules, "root.a", 2)]);
}

#[test]
fn a_gang_is_pending_only_if_all_of_it_fits() {
    for (members, expected) in
        [(2, &[(Pending, "", 8), (NoDemand, "", 6)][..]), (4, &[(Scattered, "root.a", 14)])]
    {
        let mut world = cluster(Options { observe_only: true, ..Options::default() }, 1, 1);
        world.declare(gang("g", members));
        world.add_many(members as usize, job("member", 1, 4).member("g", ""));
        assert_idle(&mut world, expected);
    }
}

#[test]
fn no_more_are_pending_than_the_pods_that_fit_would_take() {
    let mut world = cluster(Options { observe_only: true, ..Options::default() }, 12, 0);
    world.add_many(9, job("train", 4, 1));
    assert_idle(&mut world, &[(Stranded, "cpu", 7), (NoDemand, "", 7), (Pending, "", 2)]);
}
