//! A gang that loses members is made whole again, or gives back its room.

use std::time::Duration;

use berth_engine::Options;
use berth_engine::config::PartitionConfig;
use berth_engine::model::*;

use super::trees::*;
use crate::scene::NodeExt;
use crate::support::*;

/// Three workers fill rack a1, and the last loses its node. Rack b1 is empty.
fn broken(options: Options) -> World {
    let mut world = World::with(options, PartitionConfig::default());
    for (rack, count) in [("a1", 3), ("b1", 4)] {
        (0..count).for_each(|it| racked(&format!("{rack}-{it}"), rack, 1).join(&mut world));
    }
    world.declare(tree(required("rack"), [group("w", 3, None)]));
    world.add_ranks("w", 0..3);
    world.wait(1);
    world.apply(Input::RemoveNode(world.placed["w-2"].clone()));
    world.finish("w-2");
    world.add(ranked("w", 2));
    world
}

#[test]
fn a_lost_member_is_replaced_within_the_domain() {
    let mut world = broken(Options::default());
    world.wait(899);
    let message = world.message("w-2");
    assert!(
        message
            .starts_with("Gang job has lost members. Unless it is whole again within 15 minutes"),
        "{message}"
    );
    assert!(message.contains("the one that it runs in has room for 0 of its 1"), "{message}");
    racked("a1-9", "a1", 1).join(&mut world);
    world.wait(3_600);
    assert_eq!(
        (&*world.racks_of("w", 3), world.released(ReleaseKind::Timeout).len()),
        ("a1 a1 a1", 0)
    );
}

#[test]
fn a_gang_that_cannot_be_mended_starts_again_whole() {
    let mut world = broken(Options::default());
    world.wait(900);
    assert_eq!(world.released(ReleaseKind::Timeout), ["w-0", "w-1"]);
    assert_eq!((world.running("w"), world.events("GangRestarting").len()), (0, 3));
    world.add_ranks("w", 0..2);
    world.settle();
    assert_eq!(world.racks_of("w", 3), "b1 b1 b1");
}

#[test]
fn with_eviction_off_a_broken_gang_goes_on_waiting() {
    let mut world = broken(Options { disable_eviction: true, ..Options::default() });
    world.wait(3_600);
    assert_eq!(world.racks_of("w", 3), "a1 a1 -");
    assert!(!world.message("w-2").contains("deleted"), "{}", world.message("w-2"));
}

fn running(count: u32) -> World {
    let mut world = cluster(&[("a1", count as usize)], 1);
    world.declare(tree(None, [group("w", count, None)]));
    world.add_ranks("w", 0..count);
    world.wait(1);
    world
}

#[test]
fn replacements_are_placed_together() {
    let mut world = running(3);
    world.apply(Input::RemoveNode(world.placed["w-2"].clone()));
    ["w-1", "w-2"].into_iter().for_each(|name| world.finish(name));
    for rank in [1, 2] {
        world.add(ranked("w", rank));
        world.wait(1);
    }
    world.wait(60);
    assert_eq!(world.running("w"), 1);
    world.node("a1-9", 1);
    world.settle();
    assert_eq!(world.running("w"), 3);
}

#[test]
fn a_gang_that_only_lacks_pods_runs_on_and_takes_those_that_come() {
    let mut world = running(3);
    ["w-1", "w-2"].into_iter().for_each(|name| world.finish(name));
    world.wait(3_600);
    world.add(ranked("w", 1));
    world.wait(3_600);
    assert_eq!(world.racks_of("w", 3), "a1 a1 -");
}

#[test]
fn a_raised_minimum_that_finds_no_room_costs_no_running_member() {
    let mut world = running(2);
    world.declare(tree(None, [group("w", 4, None)]));
    world.add_ranks("w", 2..4);
    world.node("a1-9", 1);
    world.wait(3_600);
    assert_eq!(world.racks_of("w", 4), "a1 a1 - -");
}

#[test]
fn a_new_core_tells_a_raised_minimum_from_lost_members() {
    for (raised_by, deleted) in [(2, 0), (1, 2), (0, 2)] {
        let mut world = cluster(&[("a1", 3)], 1);
        (0..2).for_each(|rank| world.add(ranked("w", rank).on(&format!("a1-{rank}"))));
        world.declare(Gang { raised_by, ..tree(None, [group("w", 4, None)]) });
        world.add_ranks("w", 2..4);
        world.wait(3_600);
        assert_eq!(world.released(ReleaseKind::Timeout).len(), deleted, "raised by {raised_by}");
    }
}

#[test]
fn task_groups_with_no_domain_are_never_evicted_for_a_replacement() {
    let mut world = running(2);
    world.declare(Gang { retry: false, hard: true, ..tree(None, [late(group("w", 2, None))]) });
    world.apply(Input::RemoveNode(world.placed["w-1"].clone()));
    world.finish("w-1");
    world.add(ranked("w", 1));
    world.wait(3_600);
    assert_eq!(world.racks_of("w", 2), "a1 -");
}

#[test]
fn a_timeout_retries_the_group_and_fails_no_waiting_pod() {
    let mut world = cluster(&[("a1", 3)], 1);
    world.binds = false;
    let timeout = Some(Duration::from_secs(60));
    world.declare(Gang { timeout, ..tree(None, [group("w", 3, None)]) });
    world.add_ranks("w", 0..3);
    world.settle();
    world.answer("w-0", BindOutcome::Bound);
    world.wait(60);
    let withdrawn = world.outputs.iter().filter(|it| matches!(it, Output::Withdrawal { .. }));
    assert_eq!((withdrawn.count(), world.released(ReleaseKind::Timeout)), (2, vec!["w-0"]));
    world.answer("w-1", BindOutcome::Withdrawn);
    world.answer("w-2", BindOutcome::Bound);
    world.binds = true;
    world.wait(1);
    assert_eq!((world.running("w"), world.reason("w-1")), (0, Some(WaitReason::WaitingForGang)));
    world.add_ranks("w", [0, 2]);
    world.settle();
    assert_eq!(world.running("w"), 3);
}

#[test]
fn a_minimum_raised_during_preemption_never_starts_in_part() {
    let mut world = cluster(&[("a1", 2)], 1);
    world.obeys = false;
    world.add(pod("low", 1).priority(-1).on("a1-0"));
    world.declare(tree(None, [group("w", 2, None)]));
    world.add_ranks("w", 0..2);
    world.wait(5);
    assert_eq!(world.evicted(), ["low"]);
    world.declare(tree(None, [group("w", 3, None)]));
    world.finish("low");
    world.wait(5);
    assert_eq!(world.running("w"), 0);
}
