//! Members that do not exist yet, and members above the minimum.

use std::time::Duration;

use berth_engine::model::*;

use super::absent;
use super::trees::*;
use crate::scene::NodeExt;
use crate::support::*;

fn leader_of(world: &mut World, workers: u32) {
    world.declare(tree(None, [group("l", 1, None), late(group("w", workers, None))]));
    world.add(ranked("l", 0));
}

#[test]
fn late_members_take_the_held_room_in_order_of_rank() {
    let mut world = cluster(&[("a1", 2), ("a2", 3)], 1);
    world.declare(tree(preferred("rack"), [group("l", 1, None), late(group("w", 4, None))]));
    world.add(ranked("l", 0));
    world.settle();
    world.add_ranks("w", [3, 0, 2, 1]);
    world.settle();
    assert_eq!([world.racks_of("l", 1), world.racks_of("w", 4)], ["a2", "a2 a2 a1 a1"]);
}

#[test]
fn a_member_of_no_group_is_elastic_and_never_stands_for_a_missing_one() {
    let mut world = cluster(&[("a1", 4)], 1);
    world.declare(tree(None, [group("", 1, None), group("w", 1, None)]));
    world.add_ranks("w", 0..2);
    world.add(ranked("other", 0));
    world.wait(1);
    assert_eq!(world.message("other-0"), "Gang job needs 2 pods and has 1 ready to schedule.");
    world.add(ranked("", 0));
    world.settle();
    assert_eq!(world.running(""), 4);
}

#[test]
fn the_highest_ranks_are_elastic_and_are_evicted_singly() {
    let mut world = World::new();
    world.node("n1", 3);
    world.declare(tree(None, [group("w", 2, None)]));
    world.add_ranks("w", [10, 9, 8]);
    world.wait(1);
    assert_eq!(Vec::from_iter(world.decisions().map(|it| &*it.key)), ["w-8", "w-9", "w-10"]);
    world.add(pod("urgent", 1).priority(1));
    world.wait(5);
    assert_eq!((world.evicted(), world.running("w")), (vec!["w-10"], 2));
}

#[test]
fn an_optional_group_starts_after_the_minimum_and_whole() {
    let mut world = cluster(&[("a1", 1), ("a2", 1)], 1);
    let extra = TaskGroup { optional: true, ..group("x", 2, required("rack")) };
    world.declare(tree(None, [group("w", 1, None), extra]));
    world.add(ranked("w", 0));
    world.add(ranked("x", 0));
    world.wait(1);
    assert_eq!((world.running("w"), world.reason("x-0")), (1, Some(WaitReason::WaitingForGang)));
    world.add(ranked("x", 1));
    world.wait(3_600);
    assert_eq!((world.running(""), world.reason("x-0")), (1, Some(WaitReason::Unschedulable)));
    racked("b1-0", "b1", 2).join(&mut world);
    world.settle();
    assert_eq!(world.racks_of("x", 2), "b1 b1");
}

#[test]
fn room_that_a_new_declaration_moves_to_another_group_goes_to_nobody_else() {
    let mut world = World::new();
    world.obeys = false;
    world.node("n1", 2);
    world.add(pod("outsider", 2).app("other").with(|ask| ask.gated = true));
    leader_of(&mut world, 1);
    world.settle();
    world.add(placeholder("stand-in", "w"));
    world.add(pod("outsider", 1).app("other"));
    world.wait(1);
    world.declare(tree(None, [group("l", 2, None)]));
    world.add(ranked("l", 1));
    world.wait(1);
    assert_eq!(world.released(ReleaseKind::PlaceholderReplaced), ["stand-in"]);
    world.finish("stand-in");
    world.settle();
    assert_eq!((world.running("l"), world.node_of("outsider")), (2, None));
}

#[test]
fn a_lowered_minimum_frees_only_the_room_above_it() {
    let mut world = World::new();
    world.node("n1", 4);
    leader_of(&mut world, 3);
    world.add_many(3, pod("outsider", 1).app("other"));
    world.settle();
    leader_of(&mut world, 2);
    world.settle();
    assert_eq!((absent(&world, "job"), world.running("outsider")), (2, 1));
}

#[test]
fn a_lost_placeholder_is_an_absent_member_again() {
    let mut world = World::new();
    world.node("n1", 2);
    world.add(pod("outsider", 1).app("other").with(|ask| ask.gated = true));
    leader_of(&mut world, 1);
    world.settle();
    world.add(placeholder("stand-in", "w"));
    world.add(pod("outsider", 1).app("other"));
    world.wait(10);
    assert_eq!(absent(&world, "job"), 0);
    world.add(placeholder("stand-in", "w").on("n1").with(|ask| ask.terminating = true));
    world.wait(10);
    world.finish("stand-in");
    world.wait(10);
    assert_eq!((absent(&world, "job"), world.node_of("outsider")), (1, None));
    world.add(ranked("w", 0));
    world.settle();
    assert_eq!(world.node_of("w-0"), Some("n1"));
}

#[test]
fn a_member_too_large_for_its_placeholder_leaves_the_other_placeholders_alone() {
    let mut world = World::new();
    world.obeys = false;
    world.node("n1", 3);
    leader_of(&mut world, 2);
    world.settle();
    world.add_many(2, placeholder("stand-in", "w"));
    world.settle();
    world.add(pod("large", 2).member("job", "w"));
    world.wait(10);
    world.finish("stand-in-0");
    world.wait(10);
    assert_eq!(world.released(ReleaseKind::Timeout), ["stand-in-0"]);
    assert_eq!(world.reason("large"), Some(WaitReason::Unschedulable));
}

#[test]
fn a_gang_that_retries_waits_for_room_past_its_timeout() {
    let mut world = cluster(&[("a1", 1)], 1);
    let timeout = Some(Duration::from_secs(60));
    world.declare(Gang { timeout, ..tree(None, [late(group("w", 2, None))]) });
    world.add(ranked("w", 0));
    world.wait(3_600);
    assert_eq!((world.running("w"), absent(&world, "job")), (0, 1));
}

#[test]
fn a_size_that_cannot_fit_costs_nothing_and_delays_nobody() {
    let mut world = World::new();
    world.node("n1", 4);
    for index in 0..7 {
        let name = format!("big-{index}");
        world.declare(task_groups(&name, &[("t", 150_000, 1)]));
        world.add(pod(&name, 1).app(&name).member(&name, "t"));
    }
    leader_of(&mut world, 3);
    world.wait(1);
    assert_eq!((world.running("l"), absent(&world, "job"), absent(&world, "big-6")), (1, 3, 0));
    assert_eq!(world.reason("big-0"), Some(WaitReason::Unschedulable));
    assert!(world.message("big-0").contains("needs 150000 pods"), "{}", world.message("big-0"));
}

#[test]
fn a_large_gang_gets_its_room_once_the_nodes_and_its_queue_could_hold_it() {
    let mut world = World::with_queues([queue("default", 0, 1_000)]);
    leader_of(&mut world, 1_001);
    world.wait(1);
    assert_eq!((world.reason("l-0"), absent(&world, "job")), (Some(WaitReason::Unschedulable), 0));
    world.nodes(11, 100);
    world.wait(1);
    assert_eq!((world.reason("l-0"), absent(&world, "job")), (Some(WaitReason::QuotaExceeded), 0));
    world.apply(Input::Configure(queue_file([queue("default", 0, 0)]).into()));
    world.wait(1);
    assert_eq!((world.running("l"), absent(&world, "job")), (1, 1_001));
}
