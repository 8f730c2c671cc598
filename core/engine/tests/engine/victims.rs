//! Which victims are the cheapest, whose pods may be among them, and that none goes in vain.

use berth_engine::model::*;

use crate::scene::*;
use crate::support::*;

fn nominations(world: &World) -> Vec<Option<&str>> {
    let nodes = world.outputs.iter().filter_map(|output| match output {
        Output::Nomination { node, .. } => Some(node.as_deref()),
        _ => None,
    });
    nodes.collect()
}

fn expendable(name: &str, cores: i64) -> Pod {
    pod(name, cores).priority(-20).with(|ask| ask.expendable = true)
}

fn critical(name: &str) -> Pod {
    pod(name, 1).priority(2_000_000_000).with(|ask| ask.critical = true)
}

#[test]
fn every_domain_is_compared() {
    for cheap in 0..12 {
        let mut world = World::new();
        for index in 0..12 {
            let name = format!("n{index}");
            world.node(&name, 2);
            let priority = if index == cheap { 1 } else { 900 };
            world.add(pod(&format!("on-{name}"), 2).priority(priority).on(&name));
        }
        let topology = GangTopology { key: "kubernetes.io/hostname".into(), preferred: false };
        world.declare(Gang { topology: Some(topology), ..gang("job", 2) });
        world.add_many(2, pod("job", 1).priority(1_000).member("job", ""));
        world.wait(1);
        assert_eq!(world.evicted(), [format!("on-n{cheap}")]);
    }
}

#[test]
fn of_one_priority_the_victims_that_lose_the_least_work_go() {
    for nodes in [["n1", "n1"], ["n1", "n2"]] {
        let mut world = World::new();
        let is_shared = nodes[0] == nodes[1];
        world.nodes(if is_shared { 1 } else { 2 }, if is_shared { 8 } else { 4 });
        world.add(pod("old", 4).on(nodes[0]));
        world.wait(36_000);
        world.add_many(4, pod("young", 1).on(nodes[1]));
        world.add(pod("high", 4).priority(10));
        world.wait(1);
        assert_eq!(
            (world.running("old"), world.running("young"), world.running("high")),
            (1, 0, 1)
        );
    }
}

#[test]
fn a_single_pod_goes_before_a_gang_however_young() {
    let mut world = World::new();
    world.nodes(3, 1);
    world.add(pod("single", 1));
    world.wait(36_000);
    world.declare(gang("job", 2));
    world.add_many(2, pod("job", 1).member("job", ""));
    world.settle();
    world.add(pod("high", 1).priority(10));
    world.wait(1);
    assert_eq!(world.evicted(), ["single"]);
}

#[test]
fn another_schedulers_pod_of_lower_priority_goes_after_our_own() {
    let mut world = World::new();
    world.nodes(2, 1);
    world.add(pod("ours", 1).on("n1"));
    world.wait(60);
    world.add(pod("theirs", 1).on("n2").app(""));
    world.add_many(2, pod("high", 1).priority(10));
    world.wait(1);
    assert_eq!((world.evicted(), world.running("high")), (vec!["ours", "theirs"], 2));
}

#[test]
fn an_expendable_pod_gives_way_under_any_queue_file_and_takes_nothing_back() {
    for owner in ["", "spare"] {
        let mut world = World::with_queues([queue("q", 0, 0), queue("spare", 1, 0)]);
        world.node("n1", 1);
        world.add(pod("running", 1).queue("q").on("n1"));
        world.add(pod("work", 1).queue("q"));
        world.wait(60);
        world.add(expendable("headroom", 1).queue("spare").app(owner).on("n1"));
        world.finish("running");
        world.wait(1);
        world.add(expendable("again", 1).queue("spare"));
        world.wait(3_600);
        assert_eq!((world.evicted(), world.node_of("work")), (vec!["headroom"], Some("n1")));
    }
}

#[test]
fn a_pod_that_cannot_run_lends_its_priority_to_no_other() {
    for (rival_queue, is_si, winner) in
        [("b", false, "report"), ("a", false, "report"), ("b", true, "filler")]
    {
        let queues = [queue("a", 0, 0), queue("b", 0, 0)];
        let mut world = if is_si { World::si(queues) } else { World::with_queues(queues) };
        world.node("n1", 4);
        world.add(pod("hopeless", 99).queue("a").priority(1_000));
        world.add(pod("filler", 4).queue("a").priority(10));
        world.add(pod("report", 4).queue(rival_queue).app("rival").priority(100));
        world.wait(60);
        assert_eq!(Vec::from_iter(world.placed.keys()), [winner]);
    }
}

#[test]
fn a_stream_of_hopeless_pods_puts_off_no_preemption() {
    let mut world = World::new();
    world.node("n1", 1);
    world.add(pod("low", 1).on("n1"));
    world.add(pod("middle", 1).priority(5));
    for index in 0..3 {
        world.add(pod(&format!("hopeless-{index}"), 50 + index).priority(9));
        world.now = world.after(1);
        world.add(pod(&format!("more-{index}"), 60 + index).priority(9));
        world.settle();
    }
    assert_eq!(world.running("middle"), 1);
}

#[test]
fn no_pod_is_bound_to_room_that_another_is_about_to_preempt_for() {
    let mut world = World::new();
    world.node("n1", 4);
    world.add(pod("service", 2).on("n1").with(|ask| ask.endless = true));
    world.add(pod("high", 4).priority(10));
    world.add(pod("low", 2));
    world.wait(60);
    assert_eq!((world.evicted(), world.running("high")), (vec!["service"], 1));
}

#[test]
fn a_nominee_gives_up_its_room_to_a_pod_that_would_evict_it() {
    let mut world = World::new();
    world.obeys = false;
    world.node("n1", 1);
    world.add(pod("low", 1).on("n1"));
    world.add(pod("middle", 1).priority(5));
    world.wait(10);
    world.add(pod("high", 1).priority(9));
    world.wait(10);
    world.finish("low");
    world.wait(60);
    assert_eq!((world.evicted(), world.node_of("high")), (vec!["low"], Some("n1")));
}

#[test]
fn a_pod_is_nominated_only_while_it_has_victims() {
    let mut world = World::new();
    world.obeys = false;
    world.nodes(2, 2);
    world.add(pod("leaving", 2).on("n1").terminating(world.after(600)));
    world.add(pod("low", 2).on("n2"));
    world.add(pod("high", 2).priority(10));
    world.wait(60);
    assert_eq!((nominations(&world), world.evicted().len()), (vec![], 0));
    assert_eq!(world.reason("high"), Some(WaitReason::Unschedulable));
    world.finish("leaving");
    world.settle();
    assert_eq!(world.node_of("high"), Some("n1"));

    world.add(pod("slow", 1).on("n3").terminating(world.after(600)));
    world.add(pod("victim", 2).on("n3"));
    world.node("n3", 3);
    world.add(pod("large", 3).priority(10));
    world.wait(1);
    world.finish("victim");
    world.settle();
    assert_eq!((nominations(&world), world.running("large")), (vec![Some("n3"), None], 0));
}

#[test]
fn a_pod_long_past_its_deletion_time_is_no_room() {
    let mut world = World::new();
    world.nodes(2, 2);
    world.add(pod("stuck", 2).on("n1").terminating(world.after(30)));
    world.add(pod("low", 2).on("n2"));
    world.add(pod("high", 2).priority(10));
    world.wait(149);
    assert_eq!(world.evicted().len(), 0);
    world.wait(1);
    assert_eq!((world.evicted(), world.node_of("high")), (vec!["low"], Some("n2")));
}

#[test]
fn a_critical_pod_passes_guarantees_and_budgets_at_once() {
    for agent in [critical("agent"), critical("agent").pinned("n1")] {
        let mut world = World::with_queues([queue("q", 4, 0), queue("system", 0, 0)]);
        world.node("n1", 4);
        world.add(pod("guarded", 4).queue("q").label("app", "db").on("n1"));
        world.apply(budget("db", 0));
        world.add(agent.queue("system"));
        world.settle();
        assert_eq!(
            (world.released(ReleaseKind::PastBudget), world.running("agent")),
            (vec!["guarded"], 1)
        );
    }
}

#[test]
fn any_other_daemon_set_displaces_only_what_is_outside_guarantees_and_budgets() {
    for (guarantee, priority, has_budget, lands) in
        [(0, 0, false, 1), (1, 0, false, 1), (2, 0, false, 0), (0, 1, false, 0), (0, 0, true, 0)]
    {
        let mut world = World::with_queues([queue("q", guarantee, 0), queue("agents", 0, 0)]);
        world.node("n1", 2);
        world.add_many(2, pod("work", 1).queue("q").priority(priority).label("app", "db").on("n1"));
        world.apply(budget("db", if has_budget { 0 } else { 1 }));
        world.add(pod("agent", 1).queue("agents").pinned("n1"));
        world.wait(3_600);
        assert_eq!((world.running("agent"), world.running("work")), (lands, 2 - lands));
    }
}

#[test]
fn a_daemon_set_ends_only_a_gang_that_it_outranks() {
    for (priority, evictions) in [(0, 0), (1, 2)] {
        let mut world = World::new();
        world.nodes(2, 2);
        world.declare(gang("job", 2));
        world.add_many(2, pod("job", 2).member("job", ""));
        world.settle();
        world.add(pod("agent", 1).priority(priority).pinned("n1"));
        world.wait(3_600);
        assert_eq!((world.evicted().len(), world.running("agent")), (evictions, evictions / 2));
    }
}

/// Makes so many changes at one instant that no nominee searches again until time passes.
fn use_up_retries(world: &mut World) {
    world.node("elsewhere", 0);
    for _ in 0..1_000 {
        world.add(pod("noise", 0).on("elsewhere"));
        world.settle();
        world.finish("noise");
    }
}

#[test]
fn a_nominee_starts_once_its_own_room_is_free_though_its_neighbour_still_waits() {
    let mut world = World::new();
    world.obeys = false;
    node("n1", 2).has("example.com/a", 1).join(&mut world);
    let special = |name| pod(name, 0).needs("example.com/a", 1);
    world.add(special("slow").on("n1"));
    world.add(pod("bystander", 1).priority(9).on("n1"));
    world.add(pod("low", 1).on("n1"));
    world.add(special("first").priority(5));
    world.add(pod("second", 1).priority(5));
    world.wait(10);
    assert_eq!(world.evicted(), ["slow", "low"]);
    use_up_retries(&mut world);
    world.finish("bystander");
    world.settle();
    assert_eq!((world.node_of("first"), world.node_of("second")), (None, Some("n1")));
}

#[test]
fn a_nominee_starts_in_the_room_that_its_neighbour_gives_up() {
    let mut world = World::new();
    world.obeys = false;
    world.node("n1", 3);
    world.add(pod("bystander", 1).priority(9).on("n1"));
    world.add_many(2, pod("low", 1).on("n1"));
    world.add_many(2, pod("high", 1).priority(5));
    world.wait(10);
    assert_eq!(world.evicted().len(), 2);
    use_up_retries(&mut world);
    world.finish("bystander");
    world.finish("high-0");
    world.settle();
    assert_eq!(world.node_of("high-1"), Some("n1"));
}
