//! Gangs start whole or not at all.

mod brute_force;
mod late_members;
mod mending;
mod simulation;
mod topology;
mod trees;

use std::time::Duration;

use berth_engine::config::PartitionConfig;
use berth_engine::model::*;
use berth_engine::{Options, PodPhase};

use crate::scene::NodeExt;
use crate::support::*;

fn absent(world: &World, wanted: &str) -> u32 {
    let mut counts = world.outputs.iter().filter_map(|output| match output {
        Output::AbsentMembers { gang, count, .. } if gang == wanted => Some(*count),
        _ => None,
    });
    counts.next_back().unwrap_or(0)
}

#[test]
fn two_gangs_never_take_half_each() {
    let mut world = World::new();
    world.nodes(4, 8);
    ["a", "b"].into_iter().for_each(|name| world.declare(gang(name, 4)));
    for index in 0..4 {
        for name in ["a", "b"] {
            assert_eq!(world.running(""), if (index, name) == (3, "b") { 4 } else { 0 });
            world.add(pod(&format!("{name}-{index}"), 8).member(name, ""));
            world.settle();
        }
        assert_eq!(
            world.reason("b-0"),
            Some(if index < 3 { WaitReason::WaitingForGang } else { WaitReason::Unschedulable })
        );
    }
    (0..3).for_each(|index| world.finish(&format!("a-{index}")));
    world.wait(3_600);
    assert_eq!(world.running("b"), 0);
    world.finish("a-3");
    world.settle();
    assert_eq!(world.running("b"), 4);
}

fn spark(world: &mut World, name: &str) {
    world.declare(task_groups(name, &[("driver", 1, 2), ("executor", 1, 4)]));
    world.add(pod(&format!("{name}-driver"), 2).app(name).member(name, "driver"));
}

#[test]
fn a_driver_starts_only_with_room_for_its_executor() {
    let mut world = World::new();
    world.node("n1", 7);
    spark(&mut world, "a");
    spark(&mut world, "b");
    world.add(pod("outsider", 2).app("late"));
    world.wait(60);
    assert_eq!(world.placed.keys().collect::<Vec<_>>(), ["a-driver"]);
    assert_eq!(absent(&world, "a"), 1);

    world.add(pod("a-executor", 4).app("a").member("a", "executor"));
    world.settle();
    assert_eq!((world.node_of("a-executor"), absent(&world, "a")), (Some("n1"), 0));
    world.finish("a-executor");
    world.finish("a-driver");
    world.settle();
    assert_eq!(world.placed.keys().collect::<Vec<_>>(), ["b-driver"]);

    world.finish("b-driver");
    world.settle();
    assert_eq!(
        (world.node_of("outsider"), absent(&world, "b")),
        (Some("n1"), 0),
        "a driver that ends early frees the room"
    );
}

#[test]
fn every_member_of_a_waiting_gang_is_unschedulable() {
    let mut world = World::new();
    world.node("n1", 8);
    world.declare(gang("job", 2));
    world.add_many(2, pod("job", 8).member("job", ""));
    world.wait(3_600);
    assert_eq!(
        [world.reason("job-0"), world.reason("job-1")],
        [Some(WaitReason::Unschedulable); 2]
    );
    assert!(
        world.message("job-1").contains("needs 2 pods placed together and 1 would fit"),
        "{}",
        world.message("job-1")
    );
    assert!(world.message("job-1").contains("would not fit even if every node were empty"));
    world.node("n2", 8);
    world.settle();
    assert_eq!(world.running("job"), 2);
}

#[test]
fn members_see_each_other() {
    let mut world = World::new();
    world.nodes(2, 8);
    world.declare(gang("job", 3));
    let apart =
        |rules: &mut Rules| rules.anti_affinity.push(term("app", "job", "kubernetes.io/hostname"));
    world.add_many(3, pod("job", 1).label("app", "job").rules(apart).member("job", ""));
    world.settle();
    assert_eq!(world.running("job"), 0);
    world.node("n3", 8);
    world.settle();
    assert_eq!(world.placed.values().collect::<std::collections::BTreeSet<_>>().len(), 3);
}

#[test]
fn members_of_different_sizes_land_alike_in_any_order() {
    let mut outcomes = Vec::new();
    for seed in 0..20 {
        let mut world = World::new();
        world.nodes(2, 10);
        world.declare(gang("job", 6));
        let mut members = [("a", 5), ("b", 4), ("c", 4), ("d", 3), ("e", 2), ("f", 2)];
        fastrand::Rng::with_seed(seed).shuffle(&mut members);
        for (name, size) in members {
            world.add(pod(name, size).member("job", ""));
            world.settle();
        }
        assert_eq!(world.running(""), 6);
        outcomes.push(world.placed);
    }
    assert!(outcomes.iter().all(|placed| *placed == outcomes[0]));
}

#[test]
fn members_above_the_minimum_are_ordinary_pods() {
    let mut world = World::new();
    world.node("n1", 3);
    world.declare(gang("job", 2));
    world.add_many(5, pod("job", 1).member("job", ""));
    world.settle();
    assert_eq!(world.running("job"), 3);
    assert_eq!(
        world.decisions().map(|it| it.extras.as_ref().unwrap().gang_decisions).collect::<Vec<_>>(),
        [2, 2, 0]
    );
}

#[test]
fn a_member_above_the_minimum_takes_the_place_of_one_that_has_no_room_anywhere() {
    let mut world = World::new();
    world.node("n1", 3);
    world.declare(gang("job", 2));
    node("full", 2).label("pool", "busy").join(&mut world);
    world.add(pod("filler", 2).on("full"));
    let busy = |rules: &mut Rules| rules.node_selector = [("pool", "busy")].into_iter().collect();
    for member in [pod("choosy", 2).rules(busy), pod("small", 1), pod("spare", 2)] {
        world.add(member.member("job", ""));
    }
    world.settle();
    assert_eq!(["choosy", "small", "spare"].map(|it| world.running(it)), [0, 1, 1]);
}

#[test]
fn a_finished_member_is_not_waited_for() {
    let mut world = World::new();
    world.node("n1", 8);
    let mut declared = gang("job", 3);
    declared.groups[0].finished = 1;
    world.declare(declared);
    world.add_many(2, pod("job", 1).member("job", ""));
    world.settle();
    assert_eq!(world.running("job"), 2);
}

#[test]
fn a_gang_over_its_quota_takes_none_of_it() {
    let mut world = World::with_queues([queue("q", 0, 3)]);
    world.node("n1", 8);
    world.declare(gang("job", 4));
    world.add_many(4, pod("job", 1).queue("q").member("job", ""));
    world.wait(60);
    assert_eq!((world.running("job"), world.reason("job-3")), (0, Some(WaitReason::QuotaExceeded)));
}

#[test]
fn members_of_different_applications_each_keep_to_their_own_queue() {
    let mut world = World::with_queues([queue("roomy", 0, 0), queue("tight", 0, 1)]);
    world.node("n1", 8);
    world.declare(gang("job", 3));
    world.add(pod("lead", 1).queue("roomy").member("job", ""));
    world.add_many(2, pod("other", 1).queue("tight").member("job", ""));
    world.wait(60);
    assert_eq!((world.running(""), world.reason("lead")), (0, Some(WaitReason::QuotaExceeded)));
    assert!(world.message("lead").contains("the max of queue root.tight"));
}

fn racks(preferred: bool, members: u32) -> World {
    let mut world = World::new();
    for (rack, count) in [("small", 2), ("snug", 3), ("wide", 5)] {
        for index in 0..count {
            let labels = Some([("rack", rack)].into_iter().collect());
            world.apply(Input::Node(Box::new(NodeUpdate {
                labels,
                ..node(&format!("{rack}-{index}"), 1)
            })));
        }
    }
    world.declare(Gang {
        topology: Some(GangTopology { key: "rack".into(), preferred }),
        ..gang("job", members)
    });
    world.add_many(members as usize, pod("job", 1).member("job", ""));
    world.wait(60);
    world
}

#[test]
fn a_gang_lands_in_the_tightest_domain_that_fits_and_later_members_keep_to_it() {
    let mut world = racks(false, 3);
    world.add(pod("job-extra", 1).member("job", ""));
    world.settle();
    assert_eq!(world.running("job"), 3);
    assert!(world.placed.values().all(|node| node.starts_with("snug")));
}

#[test]
fn a_gang_too_large_for_any_domain_waits_unless_it_only_prefers_one() {
    let world = racks(false, 6);
    assert!(
        world.message("job-0").contains("the best has room for 5 of its 6"),
        "{}",
        world.message("job-0")
    );
    assert_eq!((world.running("job"), racks(true, 6).running("job")), (0, 6));
}

/// One of two members is bound, and the other's binds are refused until the timeout.
fn half_bound(hard: bool) -> World {
    let mut world = World::new();
    world.binds = false;
    world.node("n1", 2);
    world.declare(Gang { hard, timeout: Some(Duration::from_secs(60)), ..gang("job", 2) });
    world.add_many(2, pod("job", 1).member("job", ""));
    world.add(pod("outsider", 1));
    world.settle();
    world.answer("job-0", BindOutcome::Bound);
    for _ in 0..60 {
        assert_eq!(world.node_of("outsider"), None, "the rest of the gang keeps its room");
        if world.in_flight.contains_key("job-1") {
            world.answer("job-1", BindOutcome::Refused("no".into()));
        }
        world.wait(1);
    }
    assert_eq!(world.events("GangTimedOut").len(), 2);
    world
}

#[test]
fn after_a_partial_bind_hard_gives_up_and_soft_carries_on() {
    let hard = half_bound(true);
    assert_eq!((hard.released(ReleaseKind::Timeout).len(), hard.running("job")), (2, 0));
    let soft = half_bound(false);
    assert_eq!((soft.released(ReleaseKind::Timeout).len(), soft.node_of("job-0")), (0, Some("n1")));
}

#[test]
fn a_gang_that_was_whole_never_times_out() {
    let mut world = World::new();
    world.node("n1", 2);
    world.declare(Gang { hard: true, timeout: Some(Duration::from_secs(60)), ..gang("job", 2) });
    world.add_many(2, pod("job", 1).member("job", ""));
    world.wait(1);
    world.finish("job-1");
    world.wait(3_600);
    assert_eq!((world.running("job"), world.events("GangTimedOut").len()), (1, 0));
}

#[test]
fn a_gang_whose_binds_are_all_refused_frees_its_room() {
    let mut world = World::new();
    world.binds = false;
    world.node("n1", 2);
    world.declare(gang("job", 2));
    world.add_many(2, pod("job", 1).member("job", ""));
    world.add(pod("outsider", 1));
    world.settle();
    ["job-0", "job-1"]
        .into_iter()
        .for_each(|name| world.answer(name, BindOutcome::Refused("no".into())));
    world.wait(5);
    assert_eq!((world.node_of("outsider"), world.running("job")), (Some("n1"), 0));
}

#[test]
fn a_late_member_whose_bind_is_refused_keeps_its_stand_ins_room() {
    let mut world = World::new();
    world.binds = false;
    world.node("n1", 2);
    world.declare(task_groups("job", &[("all", 2, 1)]));
    world.add(pod("job-0", 1).member("job", "all"));
    world.settle();
    world.answer("job-0", BindOutcome::Bound);
    world.add(pod("outsider", 1));
    world.add(pod("job-1", 1).member("job", "all"));
    world.settle();
    world.answer("job-1", BindOutcome::Refused("no".into()));
    world.wait(5);
    assert_eq!((world.node_of("outsider"), world.node_of("job-1")), (None, Some("n1")));
}

#[test]
fn after_a_restart_the_rest_of_a_partly_bound_gang_goes_first() {
    let mut world = World::new();
    world.node("n1", 2);
    world.declare(gang("job", 2));
    world.add(pod("older", 1).with(|ask| ask.created = Some(Time(1))));
    world.add(pod("job-0", 1).member("job", "").on("n1"));
    world.add(pod("job-1", 1).member("job", ""));
    world.settle();
    assert_eq!((world.running("job"), world.node_of("older")), (2, None));
}

#[test]
fn after_a_restart_nothing_is_held_for_a_gang_that_started_long_ago() {
    let mut world = World::new();
    world.node("n1", 6);
    world.declare(Gang { hard: true, ..task_groups("a", &[("driver", 1, 2), ("executor", 1, 4)]) });
    world.add(
        pod("driver", 2)
            .member("a", "driver")
            .on("n1")
            .extras(|extras| extras.started = Some(Time(1))),
    );
    world.add(pod("outsider", 4));
    world.wait(3_600);
    assert_eq!((world.running(""), absent(&world, "a")), (2, 0));
}

#[test]
fn a_placeholder_takes_an_absent_members_room_and_hands_it_to_the_member() {
    let mut world = World::new();
    world.obeys = false;
    world.node("n1", 6);
    spark(&mut world, "a");
    world.add(pod("outsider", 4).app("late"));
    world.settle();
    world.add(
        pod("stand-in", 4)
            .app("a")
            .member("a", "executor")
            .extras(|extras| extras.placeholder = true),
    );
    world.settle();
    assert_eq!((world.node_of("stand-in"), absent(&world, "a")), (Some("n1"), 0));

    world.add(pod("executor", 4).app("a").member("a", "executor"));
    world.wait(5);
    assert_eq!(
        (world.released(ReleaseKind::PlaceholderReplaced), world.node_of("executor")),
        (vec!["stand-in"], None)
    );
    world.finish("stand-in");
    world.settle();
    assert_eq!((world.node_of("executor"), world.node_of("outsider")), (Some("n1"), None));
}

#[test]
fn a_mirror_leaves_placeholders_and_their_members_where_they_are() {
    let options = Options { observe_only: true, ..Options::default() };
    let mut world = World::with(options, PartitionConfig::default());
    world.obeys = false;
    world.node("n1", 4);
    world.declare(task_groups("a", &[("executor", 1, 4)]));
    let member = |name| pod(name, 4).app("a").member("a", "executor");
    world.add(member("stand-in").extras(|extras| extras.placeholder = true).on("n1"));
    world.add(member("executor"));
    let phase = |world: &mut World| {
        world.wait(3_600);
        world.engine.snapshot().pods().find(|pod| pod.name() == "executor").map(|pod| pod.phase())
    };
    assert_eq!(phase(&mut world), Some(PodPhase::Waiting));
    world.finish("stand-in");
    assert_eq!(phase(&mut world), Some(PodPhase::Waiting));
    let acts = |it: &&Output| matches!(it, Output::Decision(_) | Output::Release { .. });
    assert_eq!(world.outputs.iter().filter(acts).count(), 0);
}

#[test]
fn room_for_members_that_never_come_is_let_go_at_the_timeout() {
    let mut world = World::new();
    world.node("n1", 6);
    world.declare(Gang { hard: true, ..task_groups("a", &[("driver", 1, 2), ("executor", 1, 4)]) });
    world.add(pod("driver", 2).member("a", "driver"));
    world.add(pod("outsider", 4));
    world.wait(899);
    assert_eq!(world.node_of("outsider"), None);
    world.wait(1);
    assert_eq!((world.node_of("outsider"), world.node_of("driver")), (Some("n1"), Some("n1")));
}

#[test]
fn an_absurd_minimum_is_refused() {
    let mut world = World::new();
    world.declare(task_groups("a", &[("executor", u32::MAX, 1)]));
    world.settle();
    assert!(
        matches!(&world.outputs[..], [Output::GangRejected { reason, .. }] if reason.contains("limit of 200000"))
    );
}
