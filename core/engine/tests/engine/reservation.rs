//! Nodes set aside for what is too large to win a race for freed room.

use berth_engine::config::QueueConfig;
use berth_engine::model::*;

use crate::support::*;

/// No reserved room is lent to a pod with this limit.
const TOO_LONG: u64 = 365 * 86_400;

fn held(world: &mut World) -> Vec<Name> {
    world.engine.snapshot().nodes().filter(|node| node.held).map(|node| node.name).collect()
}

/// Four full nodes, a gang that needs two of them whole, and small pods behind it.
fn starving() -> World {
    let mut world = World::new();
    world.nodes(4, 8);
    world.add_many(32, pod("small", 1));
    world.settle();
    world.declare(gang("job", 2));
    world.add_many(2, pod("job", 8).member("job", ""));
    world.add_many(100, pod("more", 1).limit(TOO_LONG));
    world.wait(2);
    world
}

#[test]
fn two_nodes_drain_for_the_gang_and_the_others_go_on_working() {
    let mut world = starving();
    let reserved = held(&mut world);
    assert_eq!((reserved.len(), world.events("Reserved").len()), (2, 1));
    for index in 0..32 {
        world.finish(&format!("small-{index}"));
        world.wait(10);
        if index == 16 {
            assert!(
                world.message("more-99").contains("held")
                    || world.message("more-99").contains("reserved"),
                "{}",
                world.message("more-99")
            );
        }
    }
    assert_eq!((world.running("job"), world.running("more")), (2, 16));
    assert!(
        reserved
            .iter()
            .all(|node| ["job-0", "job-1"].iter().any(|pod| world.node_of(pod) == Some(node)))
    );
}

#[test]
fn the_hold_ends_with_the_gang() {
    let mut world = starving();
    (0..8).for_each(|index| world.finish(&format!("small-{index}")));
    world.settle();
    assert_eq!(world.running("more"), 4);
    ["job-0", "job-1"].into_iter().for_each(|name| world.finish(name));
    world.settle();
    assert_eq!(world.running("more"), 8);
}

#[test]
fn a_member_that_joins_costs_the_gang_none_of_its_room() {
    let mut world = starving();
    (0..8).for_each(|index| world.finish(&format!("small-{index}")));
    world.settle();
    world.add(pod("job-2", 8).member("job", ""));
    world.wait(5);
    assert_eq!(world.running("more"), 4);
}

#[test]
fn room_on_a_held_node_that_the_holder_will_not_need_is_used() {
    let mut world = World::new();
    let with_memory = |pod: Pod, cores: i64| {
        let request: Resources =
            [("vcore", cores * 1_000), ("memory", 1 << 30)].into_iter().collect();
        pod.with(|ask| std::sync::Arc::make_mut(&mut ask.profile).request = request)
    };
    world.node("n1", 8);
    world.add(pod("running", 4).on("n1"));
    world.add(pod("large", 6));
    world.wait(2);
    world.add(with_memory(pod("memory-only", 0), 0));
    world.add(pod("competing", 4));
    world.settle();
    assert_eq!((world.node_of("memory-only"), world.node_of("competing")), (Some("n1"), None));
    let notes = world.engine.snapshot().explain("default", "competing", None).unwrap().notes;
    assert!(notes.contains(&"Room on n1 is reserved for default/large.".to_owned()), "{notes:?}");
}

#[test]
fn nothing_is_held_for_what_draining_cannot_help() {
    let mut world = World::with_queues([queue("q", 0, 0), queue("capped", 0, 4)]);
    world.nodes(2, 8);
    world.add_many(
        2,
        pod("daemon", 1)
            .queue("q")
            .on("n1")
            .extras(|extras| extras.required_node = Some("n1".into())),
    );
    world.add(
        pod("daemon-2", 1)
            .queue("q")
            .on("n2")
            .extras(|extras| extras.required_node = Some("n2".into())),
    );
    world.add(pod("too-large", 9).queue("q"));
    world.add(pod("beside-daemons", 8).queue("q"));
    world.add(pod("over-quota", 5).queue("capped"));
    world.declare(gang("job", 3));
    world.add_many(3, pod("job", 6).queue("q").member("job", ""));
    world.wait(600);
    assert_eq!(held(&mut world).len(), 0);
}

#[test]
fn a_pod_of_higher_priority_passes_a_reservation_and_an_equal_one_does_not() {
    let mut world = World::new();
    world.node("n1", 8);
    world.node("n2", 1);
    world.add(pod("lowest", 1).priority(-1).on("n2"));
    world.add(pod("running", 4).on("n1"));
    world.add(pod("large", 8));
    world.wait(2);
    world.add(pod("equal", 2));
    world.add(pod("higher", 2).priority(1));
    world.wait(60);
    assert_eq!((world.node_of("higher"), world.node_of("equal")), (Some("n1"), None));
}

fn holder(world: &mut World) -> Vec<Name> {
    let snapshot = world.engine.snapshot();
    let holders = snapshot.pods().filter(|pod| pod.reserved_node().is_some());
    holders.map(|pod| pod.name().clone()).collect()
}

fn service(name: &str, cores: i64) -> Pod {
    pod(name, cores).with(|ask| ask.endless = true)
}

#[test]
fn nothing_is_held_behind_a_pod_that_is_not_expected_to_end() {
    for blocker in [service("web", 1), pod("stuck", 1).terminating(Time(0))] {
        let mut world = World::new();
        world.nodes(2, 8);
        world.add(blocker.on("n1"));
        world.add_many(2, pod("job", 4).on("n2"));
        world.add(pod("large", 8));
        world.wait(2);
        world.add_many(7, pod("small", 1).queue("students"));
        world.settle();
        assert_eq!((held(&mut world), world.running("small")), (vec!["n2".into()], 7));
    }
}

#[test]
fn a_hold_ends_when_a_service_lands_in_its_way_and_returns_when_that_goes() {
    let mut world = World::with_queues([queue("default", 0, 0)]);
    world.node("n1", 8);
    world.add(pod("job", 4).on("n1"));
    world.add(pod("large", 8));
    world.wait(2);
    world.add(service("web", 1).priority(1));
    world.settle();
    assert_eq!((world.running("web"), held(&mut world).len()), (1, 0));
    world.finish("web");
    world.settle();
    assert_eq!(held(&mut world), ["n1"]);
}

#[test]
fn a_hold_that_is_not_draining_moves_to_a_node_that_is() {
    let mut world = World::new();
    world.nodes(2, 4);
    world.add(pod("long", 1).on("n1"));
    world.add_many(4, pod("short", 1).on("n2"));
    world.add(pod("large", 4));
    world.wait(2);
    world.add_many(100, pod("more", 1).limit(TOO_LONG));
    for minute in 0..20 {
        world.wait(60);
        assert!(minute >= 9 || held(&mut world) == ["n1"]);
        let on_n2 = world.placed.iter().find(|(name, node)| *node == "n2" && *name != "large");
        on_n2.map(|(name, _)| name.clone()).into_iter().for_each(|name| world.finish(&name));
    }
    assert_eq!(world.node_of("large"), Some("n2"));
}

#[test]
fn large_work_starts_in_a_stream_of_small_jobs_that_each_outlast_a_holds_first_patience() {
    let mut world = World::new();
    world.nodes(4, 4);
    world.add_many(16, pod("first", 1));
    world.settle();
    world.add(pod("large", 4));
    world.add_many(200, pod("more", 1));
    // Each job runs for 16 rounds of 15 minutes, and they end in turn.
    for round in 0..100 {
        world.wait(900);
        let oldest = world.decisions().filter(|it| it.key != "large").nth(round);
        world.finish(&oldest.unwrap().key.clone());
    }
    assert_eq!(world.running("large"), 1);
}

#[test]
fn the_next_pod_of_a_kind_gets_a_hold_once_the_first_has_started() {
    let mut world = World::new();
    world.node("n1", 4);
    world.node("n2", 4);
    world.add(pod("a", 2).on("n1"));
    world.add_many(3, pod("b", 1).on("n2"));
    world.add_many(2, pod("large", 4));
    world.wait(2);
    world.finish("a");
    world.wait(2);
    assert_eq!((world.running("large"), holder(&mut world)), (1, vec!["large-1".into()]));
}

#[test]
fn a_hold_goes_to_the_first_in_line_within_a_leaf_and_among_leaves() {
    let fair = queue("a", 0, 0).property("application.sort.policy", "fair");
    for idle_queue in ["a", "b"] {
        let mut world = World::with_queues([fair.clone(), queue("b", 0, 0)]);
        world.node("n1", 8);
        world.add(pod("hog-running", 6).queue("a").on("n1"));
        world.add(pod("hog-waiting", 7).queue("a"));
        world.add(pod("idle-waiting", 8).queue(idle_queue).app("idle"));
        world.wait(60);
        assert_eq!(holder(&mut world), ["idle-waiting"]);
    }
}

#[test]
fn a_pod_of_higher_priority_takes_over_the_only_node_that_can_be_held() {
    let mut world = World::with_queues([queue("a", 0, 0), queue("b", 0, 0)]);
    world.node("n1", 8);
    world.add(pod("running", 6).queue("a").on("n1"));
    world.add(pod("low", 8).queue("a"));
    world.wait(60);
    world.add(pod("high", 8).queue("b").priority(5));
    world.wait(60);
    assert_eq!(holder(&mut world), ["high"]);
}

#[test]
fn holds_compare_priorities_as_the_line_does() {
    let offset = |name| queue(name, 0, 0).property("priority.offset", "1000");
    let fence = |name| queue(name, 0, 0).property("priority.policy", "fence");
    for (queues, priority, passes) in [
        ([offset("holder"), queue("small", 0, 0)], 101, 0),
        ([queue("holder", 0, 0), fence("small")], 101, 0),
        ([queue("holder", 0, 0), offset("small")], 0, 1),
    ] {
        let mut world = World::with_queues(queues);
        world.node("n1", 8);
        world.add_many(2, pod("old", 4).queue("holder").on("n1"));
        world.add(pod("large", 8).queue("holder").priority(100));
        world.wait(2);
        world.add(pod("small", 4).queue("small").priority(priority));
        world.wait(60);
        world.finish("old-0");
        world.wait(60);
        assert_eq!(world.running("small"), passes);
    }
}

#[test]
fn a_guarantee_passes_only_a_holder_that_has_none_to_claim() {
    for (guarantee, passing) in [(12, 0), (6, 2), (0, 2)] {
        let mut world = World::with_queues([queue("llm", guarantee, 0), queue("vision", 4, 0)]);
        world.node("n1", 8);
        world.add(pod("old", 4).queue("llm").on("n1"));
        world.add(pod("large", 8).queue("llm"));
        world.wait(2);
        world.add_many(2, pod("small", 2).queue("vision"));
        world.wait(3_600);
        assert_eq!((world.running("small"), holder(&mut world)), (passing, vec!["large".into()]));
    }
}

#[test]
fn a_pod_that_only_a_reservation_keeps_out_is_no_reason_to_buy_a_node() {
    let mut world = World::new();
    world.node("n1", 8);
    world.add(pod("running", 4).on("n1"));
    world.add(pod("large", 8));
    world.wait(2);
    world.add(pod("fits", 4));
    world.add(pod("does-not", 5));
    world.wait(5);
    let reasons = ["large", "fits", "does-not"].map(|name| world.reason(name).unwrap());
    assert_eq!(
        reasons,
        [WaitReason::Unschedulable, WaitReason::WaitingInLine, WaitReason::Unschedulable]
    );
    let snapshot = world.engine.snapshot();
    let explained = snapshot.explain("default", "fits", None).unwrap().reason;
    let listed = snapshot.pods().find(|pod| pod.name() == "fits").unwrap().reason();
    assert_eq!([explained, listed], [Some(WaitReason::WaitingInLine); 2]);
}

#[test]
fn a_preemptor_that_passes_a_hold_opens_its_room_to_nobody_else() {
    let mut world = World::new();
    world.nodes(2, 4);
    world.add(pod("half", 2).on("n1"));
    world.add_many(2, pod("full", 2).on("n2"));
    world.declare(gang("job", 2));
    world.add_many(2, pod("job", 4).member("job", ""));
    world.wait(2);
    world.add(pod("small", 1));
    world.add(pod("agent", 1).pinned("n2").priority(9).with(|ask| ask.critical = true));
    world.obeys = false;
    world.wait(30);
    assert_eq!((world.evicted().len(), world.running("small")), (1, 0));
}

#[test]
fn a_preemptor_gets_its_room_though_others_have_used_the_reservation_beside_it() {
    let mut world = World::with_queues([queue("owed", 2, 0), queue("other", 1, 0)]);
    world.node("n1", 8);
    world.add(pod("long", 2).queue("other").priority(9).on("n1"));
    world.add(pod("borrower", 6).queue("other").on("n1"));
    world.add(pod("large", 4).queue("owed"));
    world.wait(2);
    world.obeys = false;
    world.add(pod("asker", 2).queue("owed"));
    world.wait(60);
    assert_eq!((holder(&mut world).len(), world.evicted()), (2, vec!["borrower"]));
    world.finish("borrower");
    world.add(pod("passer", 1).queue("other").on("n1"));
    world.wait(60);
    assert_eq!((world.running("asker"), world.evicted()), (1, vec!["borrower"]));
}

#[test]
fn a_preemptor_whose_victim_is_stuck_does_not_take_reserved_room_instead() {
    for is_another_leaving in [false, true] {
        let mut world = World::with_queues([queue("owed", 2, 0), queue("other", 1, 0)]);
        world.node("n1", 12);
        let critical =
            |name, cores| pod(name, cores).queue("other").on("n1").with(|ask| ask.critical = true);
        let borrower = pod("borrower", 3).queue("other").on("n1");
        world.add(borrower.clone());
        world.add(critical("long", 5));
        world.add(critical("bystander", 1));
        world.add(pod("large", 4).queue("owed"));
        world.wait(2);
        world.obeys = false;
        world.add(pod("asker", 2).queue("owed"));
        world.wait(60);
        assert_eq!(world.evicted(), ["borrower"]);
        if is_another_leaving {
            world.add(critical("bystander", 1).terminating(world.after(30)));
        }
        world.add(borrower.terminating(Time(0)));
        world.settle();
        assert_eq!(world.running("asker"), 0);
        assert!(holder(&mut world).contains(&"large".into()));
    }
}

#[test]
fn a_nominee_with_no_victims_gets_its_room_though_the_reservation_beside_it_was_lent() {
    let mut world = World::with_queues([queue("owed", 2, 0), queue("other", 1, 0)]);
    world.node("n1", 8);
    world.add(pod("long", 2).queue("other").on("n1").with(|ask| ask.critical = true));
    let due = world.after(600);
    world.add(pod("leaving", 3).queue("other").on("n1").terminating(due));
    world.add(pod("large", 4).queue("owed"));
    world.wait(2);
    world.add(pod("asker", 2).queue("owed"));
    world.wait(31);
    world.add(pod("brief", 1).queue("other").limit(300));
    world.wait(1);
    assert_eq!(world.running("brief"), 1);
    world.finish("leaving");
    world.wait(60);
    assert_eq!((world.running("asker"), world.evicted().len()), (1, 0));
}

#[test]
fn the_oldest_holder_keeps_more_than_half_the_nodes_when_one_of_them_is_lost() {
    let mut world =
        World::with_queues([queue("old", 0, 0), queue("young", 4, 0), queue("b", 1, 0)]);
    world.nodes(6, 4);
    world.add_many(24, pod("small", 1).queue("b"));
    world.settle();
    world.declare(gang("job", 4));
    world.add_many(4, pod("job", 4).queue("old").member("job", ""));
    world.wait(5);
    let (first, mut spare) = (held(&mut world), (1..=6).map(|it| Name::from(format!("n{it}"))));
    let spare = spare.rfind(|it| !first.contains(it)).unwrap();
    let on_spare = world.placed.iter().find(|it| *it.1 == spare).unwrap().0.clone();
    world.finish(&on_spare);
    world.add(pod("owed", 4).queue("young"));
    world.add(pod("late", 1).queue("b").limit(TOO_LONG));
    world.settle();
    assert_eq!(holder(&mut world).len(), 5);
    world.apply(Input::RemoveNode(first[0].clone()));
    world.wait(5);
    assert_eq!(holder(&mut world).iter().filter(|it| it.starts_with("job")).count(), 4);
}

#[test]
fn a_borrower_is_not_bound_into_room_that_another_pod_of_the_guarantee_is_about_to_take() {
    let mut world = World::with_queues([queue("owed", 8, 0), queue("other", 8, 0)]);
    world.nodes(2, 8);
    world.add(pod("cheap", 8).queue("other").on("n1"));
    world.add(pod("dear", 8).queue("other").priority(9).on("n2"));
    world.add(pod("extra", 4).queue("other").priority(9));
    world.add(pod("owed-0", 4).queue("owed"));
    world.wait(1);
    world.add(pod("owed-1", 4).queue("owed"));
    world.wait(120);
    assert_eq!((world.running("owed"), world.evicted()), (2, vec!["cheap"]));
}

#[test]
fn a_pod_does_not_preempt_for_room_that_a_guarantee_is_about_to_take() {
    let by_priority = |it: QueueConfig| it.property("preemption.priority", "enabled");
    let mut world =
        World::with_queues([queue("owed", 6, 0), queue("other", 2, 0)].map(by_priority));
    world.node("n1", 8);
    world.add(pod("low", 8).queue("other").on("n1"));
    world.add(pod("borrower", 8).queue("other").priority(5));
    world.add(pod("owed", 4).queue("owed"));
    world.wait(120);
    assert_eq!((world.running("owed"), world.evicted()), (1, vec!["low"]));
}

/// A queue at its max of 8, with a pod of 8 that has waited this long, and then small ones.
fn capped(queue: QueueConfig, running: Pod, seconds: u64) -> World {
    let mut world = World::with_queues([queue]);
    world.nodes(2, 8);
    world.add_many(8, running.queue("a"));
    world.settle();
    world.add(pod("large", 8).queue("a"));
    world.wait(seconds);
    world.add_many(20, pod("more", 1).queue("a"));
    world.finish("small-0");
    world.wait(1);
    world
}

#[test]
fn a_queues_max_is_held_for_a_large_pod_that_has_waited_long() {
    let mut world = capped(queue("a", 0, 8), pod("small", 1), 600);
    assert!(
        world.message("more-0").contains("is held for default/large"),
        "{}",
        world.message("more-0")
    );
    world.add(pod("urgent", 1).queue("a").priority(1));
    world.wait(1);
    assert_eq!((world.running("more"), world.running("urgent")), (0, 1));
    for name in (1..8).map(|it| format!("small-{it}")).chain(["urgent".into()]) {
        world.finish(&name);
        world.wait(1);
    }
    assert_eq!((world.running("large"), world.running("more")), (1, 0));
    world.finish("large");
    world.wait(1);
    assert_eq!(world.running("more"), 8);
}

#[test]
fn a_hold_on_quota_gives_way_while_pods_that_outlasted_it_run() {
    let mut world = capped(queue("a", 0, 8), pod("small", 1), 600);
    let finish = |world: &mut World, prefix: &str, numbers: std::ops::Range<usize>| {
        numbers.for_each(|it| world.finish(&format!("{prefix}-{it}")));
        world.wait(60);
    };
    world.wait(480);
    finish(&mut world, "small", 1..7);
    world.wait(480);
    assert_eq!(world.running("more"), 0, "pods are ending");
    world.wait(120);
    assert_eq!(world.running("more"), 7, "small-7 may be waiting for them");
    world.wait(60);
    finish(&mut world, "more", 0..7);
    assert_eq!(world.running("more"), 7);
    finish(&mut world, "small", 7..8);
    world.wait(1_000);
    assert_eq!(world.running("more"), 7, "the next hold has twice the patience");
    finish(&mut world, "more", 7..14);
    assert_eq!(world.running("large"), 1);
}

#[test]
fn a_hold_on_quota_is_outlasted_though_its_pods_are_resized() {
    let mut world = capped(queue("a", 0, 8), pod("small", 1), 600);
    let node = world.node_of("small-7").unwrap().to_owned();
    for cores in [0, 1, 0] {
        world.wait(220);
        world.add(pod("large", 8 - cores).queue("a"));
        world.add(pod("small-7", cores).queue("a").on(&node));
    }
    world.wait(1);
    assert!(world.running("more") > 0);
}

#[test]
fn a_hold_on_quota_ends_when_no_node_is_left_for_its_holder() {
    let mut world = capped(queue("a", 0, 8), pod("small", 1), 600);
    let names = Vec::from_iter(world.engine.snapshot().nodes().map(|it| it.name.to_string()));
    names.iter().for_each(|name| world.node(name, 7));
    world.wait(60);
    assert_eq!(world.running("more"), 1);
}

#[test]
fn a_hold_on_quota_ends_when_an_endless_pod_passes_it() {
    let mut world = capped(queue("a", 0, 8), pod("small", 1), 600);
    world.add(pod("server", 1).queue("a").priority(1).with(|ask| ask.endless = true));
    world.wait(1);
    world.finish("small-1");
    world.wait(60);
    assert_eq!((world.running("server"), world.running("more")), (1, 1));
}

#[test]
fn quota_is_held_for_a_pod_once_the_max_is_raised_to_its_size() {
    let mut world = capped(queue("a", 0, 7), pod("small", 1), 600);
    world.apply(Input::Configure(queue_file([queue("a", 0, 8)]).into()));
    world.wait(60);
    let before = world.running("more");
    world.finish("small-1");
    world.wait(1);
    assert_eq!(world.running("more"), before);
}

#[test]
fn a_young_pod_at_the_head_of_the_line_does_not_end_an_old_ones_hold_on_quota() {
    let mut world = capped(queue("a", 0, 8), pod("small", 1), 600);
    world.add(pod("young", 8).queue("a").priority(1).with(|ask| ask.may_preempt = false));
    world.wait(1);
    world.finish("small-1");
    world.wait(1);
    assert_eq!(world.running("more"), 0);
}

#[test]
fn held_quota_is_not_taken_by_waiting_for_a_terminating_pod() {
    let mut world =
        World::with_queues([queue("a", 0, 8).property("preemption.priority", "enabled")]);
    world.nodes(2, 8);
    world.add_many(7, pod("small", 1).queue("a").priority(1));
    world.add(pod("low", 1).queue("a"));
    world.settle();
    world.add(pod("large", 8).queue("a").priority(1));
    world.wait(600);
    let node = world.node_of("low").unwrap().to_owned();
    world.add(pod("low", 1).queue("a").on(&node).terminating(world.after(120)));
    world.add(pod("more", 1).queue("a").priority(1));
    world.wait(60);
    world.finish("low");
    world.wait(1);
    assert_eq!(world.running("more"), 0);
}

#[test]
fn no_quota_is_held_for_a_pod_that_a_parents_max_rules_out() {
    let mut world =
        World::with_queues([queue("p", 0, 9).over([queue("a", 0, 8), queue("b", 0, 0)])]);
    world.nodes(3, 8);
    world.add(pod("server", 2).queue("p.b").with(|ask| ask.endless = true));
    world.add_many(2, pod("small", 1).queue("p.a"));
    world.settle();
    world.add(pod("large", 8).queue("p.a"));
    world.wait(600);
    world.add(pod("more", 1).queue("p.a"));
    world.wait(1);
    assert_eq!(world.running("more"), 1);
}

#[test]
fn a_hold_on_quota_ends_with_its_holder() {
    let mut world = capped(queue("a", 0, 8), pod("small", 1), 600);
    world.release(pod("large", 8).queue("a").ask.application, "large".into(), ReleaseKind::Stopped);
    world.wait(1);
    assert_eq!(world.running("more"), 1);
}

#[test]
fn no_quota_is_held_early_or_in_vain_or_where_that_is_turned_off() {
    let (plain, small) = (|| queue("a", 0, 8), || pod("small", 1));
    for (queue, running, seconds) in [
        (plain(), small(), 500),
        (plain(), small().with(|ask| ask.endless = true), 600),
        (plain().property("quota.hold.delay", "never"), small(), 6_000),
    ] {
        assert_eq!(capped(queue, running, seconds).running("more"), 1);
    }
}
