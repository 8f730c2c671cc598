//! Queues and users in the order of their past usage.

use std::sync::Arc;
use std::time::Duration;

use berth_engine::Options;
use berth_engine::config::{PartitionConfig, QueueConfig};
use berth_engine::model::*;

use crate::support::*;

const HOUR: u64 = 3_600;

fn with_half_life(mut file: PartitionConfig) -> PartitionConfig {
    file.root = file.root.property("fairshare.halflife", "1h");
    file
}

/// One node of this many cores, under a half-life of an hour.
fn world(cores: i64, queues: impl IntoIterator<Item = QueueConfig>) -> World {
    let mut world = World::with(Options::default(), with_half_life(queue_file(queues)));
    world.node("n1", cores);
    world
}

fn run_for(world: &mut World, pod: Pod, seconds: u64) {
    world.add(pod.named("past"));
    world.wait(seconds);
    world.finish("past");
}

/// Has each of the two ask for the whole of a free node of 8 cores, and says whether the second got it.
fn second_wins(world: &mut World, first: Pod, second: Pod) -> bool {
    world.add(first.named("first"));
    world.add(second.named("second"));
    world.settle();
    let second = world.running("second") == 1;
    ["first", "second"].into_iter().for_each(|name| world.finish(name));
    second
}

#[test]
fn the_user_or_queue_that_has_used_more_goes_last() {
    for other_queue in ["a", "b"] {
        let mut world = world(8, [queue("a", 0, 0), queue("b", 0, 0)]);
        world.user("heavy", "a");
        world.user("light", other_queue);
        run_for(&mut world, pod("", 8).app("heavy"), HOUR);
        run_for(&mut world, pod("", 1).app("light"), 60);
        assert!(second_wins(&mut world, pod("", 8).app("heavy"), pod("", 8).app("light")));
        assert!(!second_wins(
            &mut world,
            pod("", 8).app("heavy").priority(1),
            pod("", 8).app("light")
        ));
    }
}

#[test]
fn usage_halves_with_each_half_life() {
    // After the gap, and the other's own hour, a quarter or an eighth of the 8 cores' usage is left.
    for (gap, cores, recent_wins) in [(HOUR, 1, true), (HOUR, 3, false), (3 * HOUR, 1, false)] {
        let mut world = world(8, [queue("a", 0, 0), queue("b", 0, 0)]);
        run_for(&mut world, pod("", 8).queue("a"), HOUR);
        world.wait(gap);
        run_for(&mut world, pod("", cores).queue("b"), HOUR);
        assert_eq!(
            second_wins(&mut world, pod("", 8).queue("a"), pod("", 8).queue("b")),
            recent_wins
        );
    }
}

#[test]
fn a_burst_is_charged_as_it_is_placed_however_many_applications_it_has() {
    let mut world = world(16, [queue("a", 0, 0)]);
    for (user, index) in
        ["ann", "bob"].into_iter().flat_map(|user| (0..30).map(move |it| (user, it)))
    {
        let id = format!("{user}-{index}");
        world.application(Application { user: user.into(), ..application(&id, "a") });
        world.add(pod(&id, 1).app(&id));
    }
    world.settle();
    assert_eq!((world.running("ann"), world.running("bob")), (8, 8));
}

#[test]
fn borrowed_room_is_divided_by_weight_after_guarantees_however_long_the_backlog() {
    let heavier = queue("a", 0, 0).property("fairshare.weight", "3");
    let mut world = world(24, [heavier, queue("b", 8, 0)]);
    world.add_many(250, pod("a", 1).queue("a"));
    world.add_many(250, pod("b", 1).queue("b"));
    world.settle();
    assert_eq!((world.running("a"), world.running("b")), (12, 12));
    let mut rounds_of_a = 0;
    for _ in 0..16 {
        world.wait(HOUR / 4);
        world.placed.clone().keys().for_each(|name| world.finish(name));
        world.settle();
        assert!(world.running("b") >= 8);
        rounds_of_a += world.running("a");
    }
    assert!(rounds_of_a.abs_diff(16 * 12) <= 8, "{rounds_of_a}");
}

#[test]
fn a_guarantee_comes_before_past_usage() {
    let mut world = world(8, [queue("a", 4, 0), queue("b", 0, 0)]);
    run_for(&mut world, pod("", 8).queue("a"), HOUR);
    world.add_many(8, pod("b", 1).queue("b"));
    world.add_many(8, pod("a", 1).queue("a"));
    world.settle();
    assert_eq!((world.running("a"), world.running("b")), (4, 4));
}

#[test]
fn a_weight_divides_present_shares_where_there_is_no_half_life() {
    let mut world =
        World::with_queues([queue("a", 0, 0), queue("b", 0, 0).property("fairshare.weight", "3")]);
    world.node("n1", 16);
    world.add_many(16, pod("a", 1).queue("a"));
    world.add_many(16, pod("b", 1).queue("b"));
    world.settle();
    assert_eq!((world.running("a"), world.running("b")), (4, 12));
}

#[test]
fn a_light_user_goes_before_a_heavy_one_that_holds_a_reservation_and_explain_says_so() {
    for other_queue in ["a", "b"] {
        let mut world = world(8, [queue("a", 0, 0), queue("b", 0, 0)]);
        world.user("heavy", "a");
        world.user("light", other_queue);
        world.add(pod("running", 8).app("heavy"));
        world.wait(HOUR);
        world.add(pod("heavy", 8).app("heavy"));
        world.wait(60);
        world.add(pod("light", 8).app("light"));
        world.wait(60);
        let snapshot = world.engine.snapshot();
        let notes = |name| snapshot.explain("default", name, None).unwrap().notes.join(" ");
        let who = if other_queue == "a" { "user heavy" } else { "queue root.a" };
        assert!(
            notes("heavy").contains(&format!("Past usage puts {who} behind")),
            "{}",
            notes("heavy")
        );
        assert!(!notes("light").contains("Past usage"));
        world.finish("running");
        world.settle();
        assert_eq!((world.running("light"), world.running("heavy")), (1, 0));
    }
}

#[test]
fn a_job_that_has_waited_a_half_life_goes_before_a_stream_of_newcomers() {
    // With a max the line alone decides, and without it a reservation does.
    for max in [0, 8] {
        let mut world = world(8, [queue("a", 0, max)]);
        world.user("heavy", "a");
        run_for(&mut world, pod("", 8).app("heavy"), HOUR);
        world.add(pod("heavy", 8).app("heavy"));
        let mut waited = 0;
        while world.running("heavy") == 0 && waited < 2 * HOUR {
            let running = world.placed.clone();
            let user = format!("new-{waited}");
            world.user(&user, "a");
            world.add(pod(&user, 8).app(&user));
            world.wait(if waited == 0 { 600 } else { 10 });
            running.keys().for_each(|name| world.finish(name));
            world.wait(if waited == 0 { 0 } else { 590 });
            waited += 600;
        }
        assert_eq!(waited, HOUR + 600, "max {max}");
    }
}

#[test]
fn usage_outlives_a_dynamic_queue_and_a_reload() {
    let file = || with_half_life(PartitionConfig::default());
    let mut world = World::with(Options::default(), file());
    world.node("n1", 8);
    run_for(&mut world, pod("", 8).queue("a"), HOUR);
    world.apply(Input::RemoveApplication("a".into()));
    world.wait(60);
    assert_eq!(world.engine.snapshot().queues().len(), 1);
    world.apply(Input::Configure(Arc::new(file())));
    assert!(second_wins(&mut world, pod("", 8).queue("a").app("again"), pod("", 8).queue("b")));
}

#[test]
fn restored_usage_is_decayed_and_counts_only_what_was_borrowed() {
    let hours = |count: u64| Duration::from_secs(count * HOUR);
    for (guarantee, ended_ago, a_is_behind) in [(0, 0, true), (0, 3, false), (7, 0, false)] {
        let mut world = world(8, [queue("a", guarantee, 0), queue("b", 0, 0)]);
        world.wait(10 * HOUR);
        let held = |queue: &str, cores: f64, ended_ago: u64| PastUsage {
            queue: queue.into(),
            user: "user".into(),
            from: START + hours(9 - ended_ago),
            to: START + hours(10 - ended_ago),
            resource_seconds: vec![("vcore".into(), cores * 1_000.0 * HOUR as f64)],
        };
        let usage = vec![
            held("root.a", 4.0, ended_ago),
            held("root.a", 4.0, ended_ago),
            held("root.b", 2.0, 0),
        ];
        world.apply(Input::History(Box::new(History { usage, ..History::default() })));
        // What borrows goes after what has no guarantee only by its usage.
        assert_eq!(
            second_wins(&mut world, pod("", 8).queue("a"), pod("", 8).queue("b")),
            a_is_behind
        );
    }
}

#[test]
fn a_hold_passes_to_the_queue_that_has_come_to_be_the_lighter() {
    let mut world = world(8, [queue("a", 0, 0), queue("b", 0, 0)]);
    run_for(&mut world, pod("", 8).queue("b"), 1_500);
    world.add(pod("a1", 8).queue("a"));
    world.settle();
    world.add(pod("a2", 8).queue("a"));
    world.add(pod("b1", 8).queue("b"));
    world.wait(10);
    // Nothing happens in between, so the new order and the free room come at one instant.
    world.now = world.after(3_000);
    world.finish("a1");
    world.settle();
    assert_eq!(Vec::from_iter(world.placed.keys()), ["b1"]);
}
