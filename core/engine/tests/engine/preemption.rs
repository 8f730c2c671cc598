//! Who is evicted, for whom, and when. The first are YuniKorn's worked examples, with the right
//! outcome where its own is a defect.

use std::sync::Arc;

use berth_engine::Options;
use berth_engine::config::{PartitionConfig, QueueConfig};
use berth_engine::model::*;

use crate::support::*;

/// q1 holds 10 and q2 holds 2, which fills their parent. q2 then asks for 8 more.
fn contest(q1: QueueConfig, q2: QueueConfig, q1_priority: i32, at_once: bool) -> World {
    let mut world = World::with_queues([queue("p", 0, 12).over([q1, q2])]);
    world.node("n1", 100);
    world.add_many(10, pod("one", 1).queue("p.q1").priority(q1_priority));
    world.add_many(2, pod("two", 1).queue("p.q2"));
    world.settle();
    for index in 0..8 {
        world.add(pod(&format!("two-more-{index}"), 1).queue("p.q2"));
        world.wait(if at_once { 0 } else { 31 });
    }
    world.wait(3_600);
    world
}

fn shares(world: &World) -> (usize, usize, usize) {
    (world.evicted().len(), world.running("one"), world.running("two"))
}

fn q1() -> QueueConfig {
    queue("q1", 5, 10)
}

fn q2() -> QueueConfig {
    queue("q2", 5, 10)
}

#[test]
fn a_queue_takes_back_its_guarantee_and_no_more() {
    for at_once in [false, true] {
        assert_eq!(shares(&contest(q1(), q2(), 0, at_once)), (3, 7, 5));
    }
}

#[test]
fn no_guarantee_on_one_side_or_no_excess_on_the_other_means_no_eviction() {
    assert_eq!(shares(&contest(q1(), queue("q2", 0, 10), 0, false)), (0, 10, 2));
    assert_eq!(one_node(10, (10, 10, 1), (5, 1)).evicted().len(), 0);
}

#[test]
fn reclaiming_only_lower_priorities_spares_a_higher_until_an_offset_makes_up_for_it() {
    let q2 = || q2().property("preemption.reclaim", "lower-priority");
    assert_eq!(shares(&contest(q1(), q2(), 100, false)), (0, 10, 2));
    assert_eq!(
        shares(&contest(q1(), q2().property("priority.offset", "100"), 100, false)),
        (3, 7, 5)
    );
}

#[test]
fn a_fence_keeps_askers_in_and_nobody_out() {
    let policy = |queue: QueueConfig, value| queue.property("preemption.policy", value);
    assert_eq!(shares(&contest(q1(), policy(q2(), "fence"), 0, false)), (0, 10, 2));
    assert_eq!(shares(&contest(policy(q1(), "fence"), q2(), 0, false)), (3, 7, 5));
    assert_eq!(shares(&contest(policy(q1(), "disabled"), q2(), 0, false)), (0, 10, 2));
}

#[test]
fn a_queue_file_evicts_nothing_within_a_leaf_unless_it_says_so() {
    for (property, evictions) in [("disabled", 0), ("enabled", 1)] {
        let mut world =
            World::with_queues([queue("q", 4, 0).property("preemption.priority", property)]);
        world.node("n1", 4);
        world.add_many(4, pod("low", 1).queue("q"));
        world.settle();
        world.add(pod("high", 1).queue("q").priority(1_000));
        world.wait(3_600);
        assert_eq!(world.evicted().len(), evictions);
    }
}

#[test]
fn ordinary_pods_go_newest_first_then_originators_then_those_that_opted_out() {
    let mut world = World::with_queues([queue("q1", 0, 0), queue("q2", 4, 0)]);
    world.node("n1", 4);
    for name in ["a", "b", "c", "d"] {
        world.add(
            pod(name, 1)
                .queue("q1")
                .with(|ask| (ask.originator, ask.preemptible) = (name == "b", name != "d")),
        );
        world.wait(1);
    }
    world.add_many(4, pod("asker", 1).queue("q2"));
    world.wait(60);
    assert_eq!(world.evicted(), ["c", "a", "b", "d"]);
}

/// q1 has a guarantee and holds a count of pods of a size. q2 has a guarantee and asks for a size.
fn one_node(cores: i64, q1: (i64, usize, i64), q2: (i64, i64)) -> World {
    let mut world = World::with_queues([queue("q1", q1.0, 0), queue("q2", q2.0, 0)]);
    world.node("n1", cores);
    world.add_many(q1.1, pod("one", q1.2).queue("q1"));
    world.settle();
    world.add(pod("two", q2.1).queue("q2"));
    world.wait(29);
    assert_eq!(world.evicted().len(), 0, "the delay is 30 s");
    world.wait(3_600);
    world
}

#[test]
fn a_victim_may_be_larger_than_the_askers_guarantee() {
    assert_eq!(shares(&one_node(10, (5, 2, 5), (3, 1))), (1, 1, 1));
}

#[test]
fn free_room_counts() {
    assert_eq!(shares(&one_node(10, (0, 9, 1), (5, 2))), (1, 8, 1));
}

#[test]
fn no_eviction_takes_a_queue_below_its_guarantee() {
    assert_eq!(shares(&one_node(6, (5, 2, 3), (3, 3))), (0, 2, 0));
}

#[test]
fn as_many_victims_go_as_are_needed() {
    assert_eq!(shares(&one_node(8, (0, 8, 1), (8, 4))), (4, 4, 1));
}

#[test]
fn over_si_a_pod_that_requires_a_node_clears_it_at_once() {
    let mut world = World::si([queue("q", 10, 0).property("preemption.policy", "disabled")]);
    world.nodes(2, 10);
    world.add_many(9, pod("one", 1).queue("q").on("n1"));
    world
        .add(pod("daemon", 3).queue("q").extras(|extras| extras.required_node = Some("n1".into())));
    world.settle();
    assert_eq!((world.evicted().len(), world.node_of("daemon")), (2, Some("n1")));
}

fn with_quota_preemption(children: impl IntoIterator<Item = QueueConfig>) -> PartitionConfig {
    let delayed = children.into_iter().map(|queue| queue.property("quota.preemption.delay", "10s"));
    PartitionConfig { quota_preemption: true, ..queue_file(delayed) }
}

#[test]
fn a_lowered_maximum_is_enforced_after_its_delay_without_overshooting() {
    for (max, left) in [(6, 3), (7, 4)] {
        let mut world = World::with(Options::default(), with_quota_preemption([queue("q", 0, 10)]));
        world.node("n1", 100);
        world.add_many(5, pod("a", 2).queue("q"));
        world.settle();
        world.apply(Input::Configure(Arc::new(with_quota_preemption([queue("q", 0, max)]))));
        world.wait(9);
        assert_eq!(world.running("a"), 5);
        world.wait(3_600);
        assert_eq!(world.running("a"), left);
    }
}

#[test]
fn children_give_in_proportion_to_their_excess() {
    let file = |max| {
        with_quota_preemption([queue("p", 0, max).over([queue("a", 6, 0), queue("b", 6, 0)])])
    };
    let mut world = World::with(Options::default(), file(20));
    world.node("n1", 100);
    world.add_many(12, pod("a", 1).queue("p.a"));
    world.add_many(8, pod("b", 1).queue("p.b"));
    world.settle();
    world.apply(Input::Configure(Arc::new(file(16))));
    world.wait(60);
    assert_eq!((world.running("a"), world.running("b")), (9, 7));
}

#[test]
fn two_queues_settle_and_the_room_goes_to_the_asker() {
    let mut world = World::with_queues([queue("a", 5, 10), queue("b", 5, 10)]);
    world.obeys = false;
    world.node("n1", 11);
    for name in ["a", "b"] {
        world.declare(gang(name, 2));
        world.add_many(5, pod(name, 2).queue(name).member(name, ""));
        world.settle();
    }
    for round in 0..20 {
        world.wait(40);
        let leaving: Vec<_> = world
            .evicted()
            .into_iter()
            .filter(|name| world.node_of(name).is_some())
            .map(str::to_owned)
            .collect();
        for name in leaving {
            let owner = &name[..1];
            world.add(pod(&format!("{name}-again-{round}"), 2).queue(owner).member(owner, ""));
            world.finish(&name);
            world.settle();
        }
    }
    assert_eq!((world.evicted().len(), world.running("a"), world.running("b")), (2, 3, 2));
}

#[test]
fn nobody_is_evicted_for_a_pod_that_would_still_not_fit() {
    let mut world = World::new();
    world.nodes(4, 8);
    for node in ["n1", "n2", "n3", "n4"] {
        world.add_many(6, pod(&format!("high-{node}"), 1).priority(100).on(node));
        world.add_many(2, pod(&format!("low-{node}"), 1).on(node));
    }
    world.add(pod("large", 8).priority(100));
    world.wait(3_600);
    assert_eq!(world.evicted().len(), 0);
    assert!(
        world.message("large").contains("no node can be cleared"),
        "{}",
        world.message("large")
    );
}

/// Two full nodes of low pods, and a pod of higher priority that has just evicted one.
fn mid_preemption() -> World {
    let mut world = World::new();
    world.obeys = false;
    world.nodes(2, 2);
    world.add(pod("cheap", 2).priority(1).label("app", "db").on("n1"));
    world.add(pod("dear", 2).priority(2).on("n2"));
    world.add(pod("high", 2).priority(10));
    world.settle();
    assert_eq!(world.evicted().len(), 0, "the delay is a second");
    world.wait(1);
    assert_eq!(world.evicted(), ["cheap"]);
    world
}

#[test]
fn the_nomination_comes_first_and_each_side_is_told_of_the_other() {
    let world = mid_preemption();
    let position = |test: fn(&Output) -> bool| world.outputs.iter().position(test).unwrap();
    assert!(
        position(|it| matches!(it, Output::Nomination { .. }))
            < position(|it| matches!(it, Output::Release { .. }))
    );
    let (asker, victim) = (world.events("Preempting")[0], world.events("Preempted")[0]);
    assert_eq!(
        (asker.regarding.name.as_str(), asker.related().unwrap().name.as_str()),
        ("high", "cheap")
    );
    assert_eq!(
        (victim.regarding.name.as_str(), victim.related().unwrap().name.as_str()),
        ("cheap", "high")
    );
}

#[test]
fn a_victim_stays_charged_until_it_is_gone_and_is_not_joined_by_another() {
    let mut world = mid_preemption();
    world.add(
        pod("cheap", 2).priority(1).label("app", "db").on("n1").with(|ask| ask.terminating = true),
    );
    world.wait(600);
    assert_eq!((world.evicted().len(), world.node_of("high")), (1, None));
    world.finish("cheap");
    world.settle();
    assert_eq!(world.node_of("high"), Some("n1"));
}

#[test]
fn a_refused_eviction_means_a_new_plan() {
    let mut world = mid_preemption();
    world.apply(Input::EvictionRefused {
        key: "cheap".into(),
        message: "it would violate a budget".into(),
    });
    world.settle();
    assert_eq!(world.evicted(), ["cheap", "dear"]);
    assert_eq!(world.events("EvictionRefused").len(), 1);
}

#[test]
fn the_asker_recovers_when_its_node_vanishes() {
    let mut world = mid_preemption();
    world.apply(Input::RemoveNode("n1".into()));
    world.settle();
    world.finish("dear");
    world.settle();
    assert_eq!((world.evicted(), world.node_of("high")), (vec!["cheap", "dear"], Some("n2")));
}

#[test]
fn the_asker_takes_room_that_turns_up_elsewhere() {
    let mut world = mid_preemption();
    world.node("n3", 2);
    world.settle();
    assert_eq!(world.node_of("high"), Some("n3"));
}

#[test]
fn a_nomination_outlives_a_restart() {
    let mut world = World::new();
    world.nodes(2, 2);
    world.add(pod("leaving", 1).on("n1").with(|ask| ask.terminating = true));
    world.add(pod("staying", 2).on("n2"));
    world.add(pod("other", 1).priority(10).with(|ask| ask.may_preempt = false));
    world.add(
        pod("high", 2).priority(10).extras(|extras| extras.nominated_node = Some("n1".into())),
    );
    world.wait(60);
    world.finish("leaving");
    world.settle();
    assert_eq!(
        (world.evicted().len(), world.node_of("high"), world.node_of("other")),
        (0, Some("n1"), None)
    );
}

#[test]
fn a_disruption_budget_is_spent_once_and_never_broken_for_priority() {
    let mut world = World::new();
    world.nodes(3, 1);
    world.add_many(3, pod("db", 1).label("app", "db"));
    world.apply(budget("db", 0));
    world.settle();
    world.add_many(2, pod("high", 1).priority(10));
    world.wait(60);
    assert_eq!(world.evicted().len(), 0);
    assert!(
        world.message("high-0").contains("disruption budget default/db"),
        "{}",
        world.message("high-0")
    );

    world.apply(budget("db", 1));
    world.wait(60);
    assert_eq!((world.evicted().len(), world.running("high")), (1, 1));
}

#[test]
fn nothing_is_evicted_without_a_cause_or_against_the_pod_or_the_flag() {
    for case in ["never", "flag", "foreign", "equal"] {
        let options = Options { disable_eviction: case == "flag", ..Options::default() };
        let file = (case == "foreign").then(|| queue_file([queue("default", 1, 0)]));
        let mut world = World::with(options, file.unwrap_or_default());
        world.node("n1", 1);
        world.add(pod("low", 1).on("n1").app(if case == "foreign" { "" } else { "default" }));
        world.add(
            pod("high", 1)
                .priority(i32::from(case != "equal"))
                .with(|ask| ask.may_preempt = case != "never"),
        );
        world.wait(3_600);
        assert_eq!(world.evicted().len(), 0, "{case}");
    }
}

#[test]
fn a_pod_is_no_victim_before_its_minimum_run_time() {
    let mut world = World::with_queues([
        queue("q1", 0, 0).property("preemption.minruntime", "10m"),
        queue("q2", 1, 0),
    ]);
    world.node("n1", 1);
    world.add(pod("young", 1).queue("q1"));
    world.settle();
    world.add(pod("asker", 1).queue("q2"));
    world.wait(599);
    assert_eq!(world.evicted().len(), 0);
    world.wait(1);
    assert_eq!(world.node_of("asker"), Some("n1"));
}

#[test]
fn the_fewest_victims_of_the_lowest_priority_are_taken() {
    let mut world = World::new();
    world.nodes(3, 4);
    world.add_many(4, pod("many", 1).on("n1"));
    world.add_many(2, pod("few", 2).on("n2"));
    world.add(pod("dear", 4).priority(5).on("n3"));
    world.add(pod("high", 4).priority(10));
    world.wait(1);
    assert_eq!((world.evicted().len(), world.node_of("high")), (2, Some("n2")));
}

#[test]
fn a_pod_that_is_only_in_the_way_by_anti_affinity_is_the_one_evicted() {
    let mut world = World::new();
    world.node("n1", 8);
    world.add(pod("rival", 1).label("app", "db").on("n1"));
    world.add_many(3, pod("bystander", 1).on("n1"));
    world.add(
        pod("high", 1)
            .priority(10)
            .rules(|rules| rules.anti_affinity.push(term("app", "db", "kubernetes.io/hostname"))),
    );
    world.wait(1);
    assert_eq!((world.evicted(), world.node_of("high")), (vec!["rival"], Some("n1")));
}

#[test]
fn a_pod_with_nobody_below_it_preempts_once_somebody_is() {
    let mut world = World::new();
    world.node("n1", 2);
    world.add(pod("peer", 1).priority(10).on("n1"));
    world.add(pod("high", 2).priority(10));
    world.wait(60);
    world.add(pod("low", 1).on("n1"));
    world.finish("peer");
    world.wait(1);
    assert_eq!((world.evicted(), world.node_of("high")), (vec!["low"], Some("n1")));
}

#[test]
fn a_gang_is_taken_whole_or_only_above_its_minimum() {
    for (asked, evictions) in [(1, 1), (2, 4)] {
        let mut world = World::new();
        world.nodes(4, 1);
        world.declare(gang("job", 3));
        world.add_many(4, pod("job", 1).member("job", ""));
        world.settle();
        world.declare(gang("high", asked));
        world.add_many(asked as usize, pod("high", 1).priority(10).member("high", ""));
        world.wait(60);
        assert_eq!((world.evicted().len(), world.running("high")), (evictions, asked as usize));
    }
}

#[test]
fn a_gang_evicts_only_if_all_of_it_would_fit() {
    let mut world = World::new();
    world.nodes(2, 1);
    world.add(pod("low", 1).on("n1"));
    world.add(pod("safe", 1).priority(99).on("n2"));
    world.declare(gang("job", 2));
    world.add_many(2, pod("job", 1).priority(10).member("job", ""));
    world.wait(600);
    assert_eq!(world.evicted().len(), 0);

    world.finish("safe");
    world.wait(1);
    assert_eq!((world.evicted(), world.running("job")), (vec!["low"], 2));
}

#[test]
fn explain_names_who_would_be_evicted() {
    let mut world = World::new();
    world.node("n1", 1);
    world.add(pod("low", 1).on("n1"));
    world.add(pod("high", 1).priority(10));
    world.settle();
    let notes = world.engine.snapshot().explain("default", "high", None).unwrap().notes;
    assert_eq!(notes, ["Preemption can help, by evicting default/low from n1."]);
}

#[test]
fn a_pod_does_not_preempt_just_ahead_of_one_that_would_evict_it() {
    let mut world = World::new();
    world.node("n1", 1);
    world.add(pod("low", 1).on("n1"));
    world.add(pod("middle", 1).priority(1).with(|ask| ask.created = Some(Time(1))));
    world.add(pod("high", 1).priority(9));
    world.wait(60);
    assert_eq!((world.evicted(), world.node_of("high")), (vec!["low"], Some("n1")));
}

#[test]
fn a_gang_preempts_for_the_members_that_some_node_would_take() {
    let mut world = World::new();
    world.node("n1", 4);
    world.add(pod("low", 4).on("n1"));
    world.declare(gang("job", 2));
    let nowhere =
        |rules: &mut Rules| rules.node_selector = [("pool", "none")].into_iter().collect();
    world.add(pod("misfit", 1).priority(9).rules(nowhere).member("job", ""));
    world.add_many(2, pod("job", 2).priority(9).member("job", ""));
    world.wait(60);
    assert_eq!((world.evicted(), world.running("job")), (vec!["low"], 2));
}
