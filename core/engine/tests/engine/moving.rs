//! Movable pods make way for a unit that waits though enough is free in total.

use berth_engine::model::*;

use crate::support::*;

fn movable(name: &str, cores: i64) -> Pod {
    pod(name, cores).label("app", "db").with(|ask| ask.movable = true)
}

/// Nodes of 4, each with one copy of `small`, named after it.
fn scattered(mut world: World, nodes: usize, small: Pod) -> World {
    world.nodes(nodes, 4);
    for node in (1..=nodes).map(|index| format!("n{index}")) {
        world.add(small.clone().named(&format!("on-{node}")).on(&node));
    }
    world
}

#[test]
fn a_movable_pod_makes_way_and_its_replacement_finds_its_room_held() {
    let mut world = scattered(World::new(), 2, movable("", 2));
    world.add(pod("large", 4));
    world.wait(29);
    assert_eq!(world.evicted().len(), 0);
    world.wait(1);
    assert_eq!((world.evicted(), world.node_of("large")), (vec!["on-n2"], Some("n2")));
    world.add(pod("intruder", 2));
    world.wait(60);
    world.add(movable("replacement", 2));
    world.settle();
    assert_eq!((world.node_of("replacement"), world.node_of("intruder")), (Some("n1"), None));
}

#[test]
fn room_for_a_replacement_is_freed_if_none_comes_or_the_eviction_is_refused() {
    for is_refused in [false, true] {
        let mut world = scattered(World::new(), 2, movable("", 2));
        world.obeys = !is_refused;
        world.add(pod("large", 4));
        world.wait(30);
        if is_refused {
            world.finish("large");
            world.apply(Input::EvictionRefused { key: "on-n2".into(), message: "no".into() });
        }
        world.wait(if is_refused { 0 } else { 120 });
        assert!(world.engine.snapshot().nodes().all(|node| !node.held));
    }
}

#[test]
fn a_gang_gets_its_nodes_by_the_fewest_moves() {
    let mut world = scattered(World::new(), 4, movable("", 1));
    ["n1", "n4"].into_iter().for_each(|node| world.add(movable(node, 1).on(node)));
    world.declare(gang("job", 2));
    world.add_many(2, pod("job", 4).member("job", ""));
    world.wait(30);
    let mut moved = world.evicted();
    moved.sort_unstable();
    assert_eq!((moved, world.running("job")), (vec!["on-n2", "on-n3"], 2));
}

#[test]
fn several_small_pods_move_if_the_one_large_has_nowhere_to_go() {
    let mut world = scattered(World::new(), 3, pod("", 3));
    world.node("wide", 4);
    world.add(movable("double", 2).on("wide"));
    world.add_many(2, movable("single", 1).on("wide"));
    world.add(pod("asker", 2));
    world.wait(30);
    assert_eq!(
        (world.running("double"), world.running("single"), world.running("asker")),
        (1, 0, 1)
    );
}

#[test]
fn nothing_moves_unless_every_replacement_has_room() {
    let mut world = scattered(World::new(), 4, movable("", 3));
    world.add(pod("large", 4));
    world.wait(3_600);
    assert_eq!(world.evicted().len(), 0);
    assert!(!world.message("large").contains("moving"), "{}", world.message("large"));
}

#[test]
fn budgets_minimum_run_times_quotas_and_the_flag_stop_a_move() {
    for case in ["none", "budget", "young", "quota", "flag", "never"] {
        let least = if case == "young" { "2h" } else { "0" };
        let small = queue("default", 0, if case == "quota" { 4 } else { 0 });
        let file = queue_file([small.property("preemption.minruntime", least), queue("q", 0, 0)]);
        let options = Options { disable_eviction: case == "flag", ..Options::default() };
        let mut world = scattered(World::with(options, file), 2, movable("", 2));
        world.apply(budget("db", u32::from(case != "budget")));
        world.add(pod("large", 4).queue("q").with(|ask| ask.may_preempt = case != "never"));
        world.wait(3_600);
        assert_eq!(world.running("large"), usize::from(case == "none"), "{case}");
        world.wait(3_600);
        assert_eq!(world.running("large"), usize::from(matches!(case, "none" | "young")), "{case}");
    }
}

#[test]
fn moves_are_spaced_out() {
    let mut world = scattered(World::new(), 4, movable("", 1));
    world.add_many(2, pod("large", 4));
    world.wait(35);
    assert_eq!(world.running("large"), 1);
    world.wait(1);
    assert_eq!(world.running("large"), 2);
}

#[test]
fn a_pod_that_was_moved_is_not_moved_back() {
    let mut world = World::new();
    world.nodes(2, 4);
    world.add(pod("fixed", 2).on("n1"));
    world.add(movable("first", 2).on("n2"));
    world.add(pod("large", 4));
    world.wait(30);
    world.add(movable("second", 2));
    world.settle();
    ["large", "fixed"].into_iter().for_each(|name| world.finish(name));
    world.add(pod("other", 2).on("n2"));
    world.add(pod("again", 4));
    world.wait(3_600);
    assert_eq!((world.evicted(), world.node_of("second")), (vec!["first"], Some("n1")));
}

#[test]
fn a_move_is_preferred_to_a_preemption() {
    let mut world = World::new();
    world.nodes(2, 4);
    world.add(pod("low", 2).on("n1"));
    world.add(movable("willing", 2).priority(5).on("n2"));
    world.add(pod("high", 4).priority(9));
    world.wait(1);
    assert_eq!((world.evicted(), world.node_of("high")), (vec!["willing"], Some("n2")));
}

#[test]
fn unmarked_pods_stay_and_the_diagnosis_names_the_few_that_are_in_the_way() {
    let mut world = scattered(World::new(), 2, pod("", 1));
    world.add(pod("second", 1).on("n1"));
    world.add(pod("large", 4));
    world.wait(3_600);
    let message = world.message("large");
    assert_eq!(world.evicted().len(), 0);
    assert!(
        message.contains("moving default/on-n2 from n2") && message.contains("berth.dev/movable"),
        "{message}"
    );

    world.add(movable("on-n2", 1).on("n2"));
    world.wait(1);
    assert_eq!((world.evicted(), world.node_of("large")), (vec!["on-n2"], Some("n2")));
}
