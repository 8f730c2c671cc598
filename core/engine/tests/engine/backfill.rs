//! Reserved room that is lent to what will be gone in time, and soft limits.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_engine::Options;
use berth_engine::config::PartitionConfig;
use berth_engine::model::*;

use crate::support::*;

/// A node of 8 cores, half of them taken, that is reserved from second 2 for a pod that needs all.
fn draining(mut world: World, running: Pod) -> World {
    world.node("n1", 8);
    world.add(running.on("n1"));
    world.add(pod("large", 8));
    world.wait(2);
    assert_eq!(world.events("Reserved").len(), 1);
    world
}

fn remember_run(world: &mut World, seconds: u64) {
    let duration = Duration::from_secs(seconds);
    let runs = vec![PastRun { namespace: "default".into(), user: "user".into(), duration }];
    world.apply(Input::History(Box::new(History { runs, ..History::default() })));
}

fn hard_limit(pod: Pod, seconds: u64) -> Pod {
    let limit = RunLimit { duration: Duration::from_secs(seconds), is_soft: false };
    pod.extras(|extras| extras.limit = Some(limit))
}

#[test]
fn a_pod_uses_reserved_room_only_if_its_limit_ends_in_time() {
    let mut world = draining(World::new(), pod("old", 4).limit(1_000));
    world.add(pod("long", 1).limit(999));
    world.add(pod("unlimited", 1));
    world.add(pod("service", 1).limit(10).with(|ask| ask.endless = true));
    world.add(pod("short", 1).limit(998));
    world.settle();
    assert_eq!(Vec::from_iter(world.placed.keys()), ["old", "short"]);

    world.wait(998);
    ["old", "short"].into_iter().for_each(|name| world.finish(name));
    world.settle();
    assert_eq!(Vec::from_iter(world.placed.keys()), ["large"]);
}

#[test]
fn explain_says_what_limit_would_let_a_pod_start() {
    let mut world = draining(World::new(), pod("old", 4).limit(3_602));
    world.add(pod("long", 1).limit(7_200));
    world.settle();
    let notes = world.engine.snapshot().explain("default", "long", None).unwrap().notes.join(" ");
    assert!(notes.contains("ends within 1h, and this is expected to run for 2h."), "{notes}");
}

#[test]
fn a_gang_is_lent_room_whole_and_by_its_longest_member() {
    for (longest, running) in [(500, 2), (2_000, 0)] {
        let mut world = draining(World::new(), pod("old", 4).limit(1_000));
        world.declare(gang("job", 2));
        world.add(pod("job-0", 2).member("job", "").limit(100));
        world.add(pod("job-1", 2).member("job", "").limit(longest));
        world.settle();
        assert_eq!(world.running("job"), running);
    }
}

#[test]
fn a_pod_with_no_limit_goes_by_the_mean_of_its_owners_last_two_jobs() {
    for (runs, running) in [([5_000, 100, 1_800], 1), ([100, 100, 2_000], 0)] {
        let mut world = World::new();
        world.node("n1", 8);
        world.user("ann", "default");
        for (index, seconds) in runs.into_iter().enumerate() {
            world.add(pod(&format!("past-{index}"), 1).app("ann"));
            world.wait(seconds);
            world.finish(&format!("past-{index}"));
        }
        let mut world = draining(world, pod("old", 4).limit(1_000));
        world.add(pod("anns", 1).app("ann"));
        world.add(pod("others", 1));
        world.settle();
        assert_eq!((world.running("anns"), world.running("others")), (running, 0), "{runs:?}");
    }
}

#[test]
fn a_gang_counts_as_one_job_and_an_evicted_pod_as_none() {
    let mut world = World::new();
    world.node("n1", 8);
    world.add(pod("first", 1));
    world.wait(300);
    world.finish("first");
    world.declare(gang("job", 2));
    world.add_many(2, pod("job", 1).member("job", ""));
    world.wait(100);
    ["job-0", "job-1"].into_iter().for_each(|name| world.finish(name));
    world.add(pod("victim", 8).limit(5_000));
    world.wait(1);
    world.add(pod("next", 1));
    world.wait(5_001);
    assert_eq!((world.evicted(), world.running("next")), (vec!["victim"], 1));
    let snapshot = world.engine.snapshot();
    let end = snapshot.pods().next().unwrap().expected_end().unwrap();
    assert_eq!((end.at, end.is_limit), (world.after(200), false));
}

#[test]
fn recent_runs_survive_a_restart() {
    let mut world = draining(World::new(), pod("old", 4).limit(1_000));
    world.add(pod("small", 1));
    world.settle();
    assert_eq!(world.running("small"), 0);
    remember_run(&mut world, 60);
    world.settle();
    assert_eq!(world.running("small"), 1);
}

#[test]
fn a_pod_that_has_outrun_all_expectation_is_given_as_long_again() {
    let mut world = draining(World::new(), pod("old", 4));
    world.add(pod("small", 1).limit(600));
    world.wait(597);
    assert_eq!(world.running("small"), 0);
    world.wait(1);
    assert_eq!(world.running("small"), 1);
}

#[test]
fn a_pod_that_outruns_its_prediction_neither_is_evicted_nor_puts_the_hold_off() {
    let mut world = draining(World::new(), pod("old", 4).limit(1_000));
    remember_run(&mut world, 10);
    world.add(pod("late", 1));
    world.wait(900);
    world.finish("old");
    world.add(pod("small", 1).limit(60));
    world.wait(3_600);
    assert_eq!(
        (Vec::from_iter(world.placed.keys()), world.evicted()),
        (vec![&"late".into()], vec![])
    );
}

#[test]
fn nothing_is_lent_that_would_put_the_holder_over_its_quota() {
    let mut world =
        draining(World::with_queues([queue("default", 0, 13)]), pod("old", 4).limit(1_000));
    world.add(pod("two", 2).limit(60));
    world.add(pod("one", 1).limit(60));
    world.settle();
    assert_eq!(Vec::from_iter(world.placed.keys()), ["old", "one"]);
}

#[test]
fn nothing_is_lent_past_the_time_at_which_the_holder_may_preempt() {
    let mut world = World::with_queues([queue("owed", 8, 0), queue("default", 0, 0)]);
    world.node("n1", 8);
    world.add(pod("old", 4).limit(1_000).on("n1"));
    world.add(pod("large", 8).queue("owed"));
    world.wait(2);
    world.add(pod("small", 1).limit(60));
    world.wait(60);
    assert_eq!((world.evicted(), world.running("large")), (vec!["old"], 1));
}

#[test]
fn si_v1_lends_nothing() {
    let mut world = draining(World::si([queue("default", 0, 0)]), pod("old", 4).limit(1_000));
    world.add(pod("small", 1).limit(60));
    world.wait(10);
    assert_eq!(world.running("small"), 0);
}

#[test]
fn a_hold_takes_the_node_that_clears_first_and_stays_while_limits_promise_that() {
    let mut world = World::new();
    world.nodes(2, 4);
    world.add(pod("long", 4).limit(90_000).on("n1"));
    world.add_many(4, pod("short", 1).limit(7_200).on("n2"));
    world.add(pod("large", 4));
    for _ in 0..3 {
        world.wait(2_000);
        world.node("tiny", 0);
        let snapshot = world.engine.snapshot();
        assert_eq!(Vec::from_iter(snapshot.pods().filter_map(|pod| pod.reserved_node())), ["n2"]);
    }
}

#[test]
fn a_free_node_is_not_held_if_the_gang_that_is_awaited_will_free_enough() {
    let mut world = World::new();
    world.nodes(4, 8);
    world.declare(gang("old", 3));
    world.add_many(3, pod("old", 8).member("old", ""));
    world.settle();
    world.declare(gang("job", 3));
    world.add_many(3, pod("job", 8).member("job", ""));
    world.wait(2);
    world.add(pod("unlimited", 8));
    world.settle();
    (0..3).for_each(|index| world.finish(&format!("old-{index}")));
    world.settle();
    assert_eq!((world.running("unlimited"), world.running("job")), (1, 3));
}

#[test]
fn a_pod_past_its_soft_limit_is_evicted_only_when_its_room_is_needed() {
    let mut world = World::new();
    world.node("n1", 8);
    world.add(pod("over", 3).limit(100).priority(5));
    world.add(pod("within", 3).limit(10_000));
    world.wait(1_000);
    world.add(pod("fits", 2));
    world.add(pod("too-large", 4));
    world.wait(60);
    assert_eq!((world.evicted(), world.running("fits")), (vec![], 1));

    world.finish("fits");
    world.wait(1);
    assert_eq!((world.evicted(), world.running("too-large")), (vec!["over"], 1));
    assert!(world.events("Preempted")[0].note().contains("berth.dev/max-runtime"));
}

#[test]
fn a_waiting_pod_takes_the_room_of_a_whole_gang_once_that_overruns() {
    let mut world = World::new();
    world.node("n1", 8);
    world.declare(gang("job", 2));
    world.add_many(2, pod("job", 4).member("job", "").limit(100));
    world.settle();
    world.add(pod("next", 1));
    world.wait(101);
    assert_eq!(world.evicted().len(), 0);
    world.wait(1);
    assert_eq!((world.evicted().len(), world.running("next")), (2, 1));
}

#[test]
fn raising_a_limit_spares_a_pod_that_had_overrun() {
    let mut world = World::new();
    world.node("n1", 8);
    world.add(pod("job", 8).limit(100));
    world.wait(200);
    world.add(pod("job", 8).limit(1_000).on("n1"));
    world.add(pod("next", 1));
    world.wait(800);
    assert_eq!(world.evicted().len(), 0);
    world.wait(2);
    assert_eq!(world.evicted(), ["job"]);
}

#[test]
fn a_hard_limit_a_disabled_policy_and_disabled_evictions_evict_nobody() {
    let disabled = queue("default", 0, 0).property("preemption.policy", "disabled");
    let no_evictions = Options { disable_eviction: true, ..Options::default() };
    for (mut world, over) in [
        (World::new(), hard_limit(pod("over", 8), 100)),
        (World::with_queues([disabled]), pod("over", 8).limit(100)),
        (World::with(no_evictions, PartitionConfig::default()), pod("over", 8).limit(100)),
    ] {
        world.node("n1", 8);
        world.add(over.on("n1"));
        world.add(pod("next", 1));
        world.wait(3_600);
        assert_eq!((world.evicted().len(), world.running("next")), (0, 0));
    }
}

#[test]
fn where_pods_never_end_only_one_that_has_overrun_already_is_evicted() {
    let mut world = World::with(
        Options { pods_never_end: true, ..Options::default() },
        PartitionConfig::default(),
    );
    world.node("n1", 8);
    world.add(pod("within", 4).limit(100).on("n1"));
    world.add(pod("over", 4).limit(100).on("n1").extras(|it| it.started = Some(Time(0))));
    world.add_many(2, pod("next", 4));
    world.wait(3_600);
    assert_eq!((world.evicted(), world.running("next")), (vec!["over"], 1));
}

#[test]
fn a_large_gang_starts_in_a_stream_of_small_jobs_that_are_lent_its_room_by_prediction() {
    let (mut world, mut rng) = (World::new(), fastrand::Rng::with_seed(1));
    world.nodes(4, 8);
    world.declare(gang("large", 4));
    let (mut runs, mut ends) = (BTreeMap::new(), BTreeMap::new());
    for second in (0..2_500).step_by(5) {
        if second % 15 == 0 {
            runs.insert(Name::from(format!("small-{second}")), rng.u64(400..=600));
            world.add(pod(&format!("small-{second}"), 1));
        }
        if second == 1_000 {
            world.add_many(4, pod("large", 8).member("large", ""));
        }
        world.settle();
        let started = runs.extract_if(.., |name, _| world.placed.contains_key(name));
        ends.extend(started.map(|(name, run)| (name, second + run)));
        world.wait(5);
        ends.extract_if(.., |_, end| *end <= second + 5).for_each(|(name, _)| world.finish(&name));
    }
    let is_lent = |it: &Decision| {
        it.key.starts_with("small") && it.asked > START + Duration::from_secs(1_002)
    };
    assert_eq!((world.running("large"), world.decisions().any(is_lent)), (4, true));
}

#[test]
fn a_holder_takes_back_lent_room_at_the_limit_on_which_it_was_lent() {
    let lent = || pod("lent", 4).queue("other");
    for (first, later) in [
        (lent().limit(10), lent().limit(90_000)),
        (lent().limit(10), lent()),
        (hard_limit(lent(), 10), hard_limit(lent(), 10)),
    ] {
        let fenced = queue("default", 0, 0).property("preemption.policy", "fence");
        let sheltered = queue("other", 0, 0).property("preemption.minruntime", "2h");
        let mut world =
            draining(World::with_queues([fenced, sheltered]), pod("old", 4).limit(1_000));
        world.add(first);
        world.settle();
        world.add(later.on("n1"));
        world.wait(998);
        assert_eq!((world.running("lent"), world.evicted().len()), (1, 0));
        world.finish("old");
        world.settle();
        assert_eq!((world.evicted(), world.running("large")), (vec!["lent"], 1));
    }
}

#[test]
fn a_loan_is_owed_to_no_job_that_came_after_it() {
    let mut world = draining(World::new(), pod("old", 4).limit(1_000));
    world.add(pod("lent", 4).limit(10));
    world.wait(1);
    world.add(pod("lent", 4).limit(5_000).on("n1"));
    ["old", "large"].into_iter().for_each(|name| world.finish(name));
    world.add(pod("later", 8));
    world.wait(5_000);
    assert_eq!(world.evicted().len(), 0);
    world.wait(1);
    assert_eq!(world.evicted(), ["lent"]);
}

#[test]
fn a_job_with_a_limit_is_held_for_before_anything_behind_it_is_served() {
    let mut world = World::new();
    world.node("n1", 8);
    world.add(pod("old", 4).limit(1_000).on("n1"));
    world.add(pod("first", 6).limit(100));
    world.add(pod("second", 8).limit(100));
    world.add(pod("long", 3).limit(5_000));
    world.wait(1_000);
    world.add(pod("narrow", 2).limit(5_000));
    world.finish("old");
    world.settle();
    assert_eq!(Vec::from_iter(world.placed.keys()), ["first"]);
}

#[test]
fn two_jobs_whose_limits_are_too_short_do_not_evict_each_other_in_turn() {
    let mut world = World::new();
    world.node("n1", 8);
    world.add(pod("first", 8).limit(600));
    world.add(pod("second", 8).limit(600));
    world.wait(610);
    world.add(pod("first-again", 8).limit(600));
    world.wait(3_600);
    assert_eq!((world.evicted(), world.running("second")), (vec!["first"], 1));

    world.finish("first-again");
    world.add(pod("later", 8).limit(600));
    world.wait(10);
    assert_eq!(world.evicted(), ["first", "second"]);
}

#[test]
fn a_job_that_takes_its_room_straight_back_is_evicted_for_its_limit_only_once() {
    let by_priority = queue("default", 0, 0).property("preemption.priority", "enabled");
    for (queues, over) in [
        (vec![by_priority], pod("over", 8).priority(100)),
        (vec![queue("default", 0, 0), queue("a", 8, 0)], pod("over", 8).queue("a")),
    ] {
        let mut world = World::with_queues(queues);
        world.node("n1", 8);
        world.add(over.clone().limit(100).on("n1"));
        world.add(pod("next", 8));
        world.wait(110);
        world.add(over.named("over-again").limit(100));
        world.wait(60);
        world.add(pod("next-again", 8));
        world.wait(3_600);
        assert_eq!((world.evicted(), world.running("over-again")), (vec!["over", "next"], 1));
    }
}

#[test]
fn room_is_lent_behind_an_overrun_that_the_holder_may_not_evict() {
    let fenced = queue("default", 0, 0).property("preemption.policy", "fence");
    let world = World::with_queues([fenced, queue("other", 0, 0)]);
    let mut world = draining(world, pod("over", 4).queue("other").limit(600));
    world.wait(5_000);
    world.add(pod("short", 4).queue("other").limit(60));
    world.settle();
    assert_eq!((world.evicted().len(), world.running("short")), (0, 1));
}
