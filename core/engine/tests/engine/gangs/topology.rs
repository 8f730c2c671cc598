//! Where a tree of groups lands.

use berth_engine::model::*;

use super::trees::*;
use crate::scene::{HOST, NodeExt};
use crate::support::*;

fn workers(mut world: World, gang: Gang) -> World {
    let count = gang.groups[0].min_members;
    world.declare(gang);
    world.add_ranks("w", (0..count).rev());
    world.wait(3);
    world
}

#[test]
fn a_level_binds_only_the_role_that_asks_for_it() {
    let mut world = cluster(&[("a1", 1), ("b1", 3), ("b2", 2)], 1);
    world.declare(tree(None, [group("", 1, None), group("w", 2, required("rack"))]));
    world.add(pod("driver", 1).member("job", "").selecting("rack", "a1"));
    world.add_ranks("w", 0..2);
    world.settle();
    assert_eq!((world.node_of("driver"), &*world.racks_of("w", 2)), (Some("a1-0"), "b2 b2"));
}

#[test]
fn a_preferred_level_widens_step_by_step_and_uses_few_domains() {
    let racks = |count| {
        let world = cluster(&[("a1", 2), ("a2", 3), ("b1", 4), ("b2", 1), ("b3", 2)], 1);
        workers(world, tree(preferred("rack"), [group("w", count, None)])).racks_of("w", count)
    };
    assert_eq!(racks(3), "a2 a2 a2");
    assert_eq!(racks(5), "a2 a2 a2 a1 a1");
    assert_eq!(racks(6), "b1 b1 b1 b1 b3 b3");
    assert_eq!(racks(9), "b1 b1 b1 b1 b3 b3 b2 a1 a1");
}

#[test]
fn a_preferred_label_that_is_no_level_still_keeps_to_few_domains() {
    let gang = Gang { levels: Vec::new(), ..tree(preferred("rack"), [group("w", 5, None)]) };
    let world = workers(cluster(&[("a1", 1), ("a2", 2), ("b1", 3), ("b2", 1)], 1), gang);
    assert_eq!(world.racks_of("w", 5), "b1 b1 b1 a2 a2");
}

#[test]
fn consecutive_ranks_share_a_node_and_then_a_rack_even_with_no_level_asked_for() {
    let mut world = World::new();
    for (name, rack) in [("n1", "a1"), ("n2", "a2"), ("n3", "a1"), ("n4", "a2")] {
        racked(name, rack, 2).join(&mut world);
    }
    let world = workers(world, tree(None, [group("w", 8, None)]));
    let nodes = (0..8).map(|rank| world.node_of(&format!("w-{rank}")).unwrap());
    assert_eq!(Vec::from_iter(nodes), ["n1", "n1", "n3", "n3", "n2", "n2", "n4", "n4"]);
}

#[test]
fn a_preference_gives_way_if_it_takes_the_room_that_another_group_needs() {
    // Too many members to try every arrangement. Group x prefers rack a1, the only one that y can use.
    let mut world = cluster(&[("a1", 14), ("a2", 7), ("a3", 7)], 1);
    world.declare(tree(
        None,
        [group("x", 14, preferred("rack")), group("y", 14, preferred("block"))],
    ));
    world.add_ranks("x", 0..14);
    (0..14).for_each(|rank| world.add(ranked("y", rank).selecting("rack", "a1")));
    world.settle();
    assert_eq!(world.running(""), 28);
}

fn slices(mut world: World, level: Option<GangTopology>, count: u32) -> World {
    let names: Vec<_> = (0..count).map(|slice| format!("s{slice}")).collect();
    world.declare(tree(level, names.iter().map(|name| group(name, 2, required("rack")))));
    names.iter().for_each(|name| world.add_ranks(name, 0..2));
    world.wait(3);
    world
}

#[test]
fn slices_take_a_rack_each_inside_one_block_or_the_gang_says_why_not() {
    // Block a is the tighter and has six nodes, but only two pairs.
    let racks = [("a1", 3), ("a2", 3), ("b1", 4), ("b2", 3)];
    let world = slices(cluster(&racks, 1), required("block"), 3);
    assert_eq!(["s0", "s1", "s2"].map(|it| world.racks_of(it, 2)), ["b2 b2", "b1 b1", "b1 b1"]);

    let world = slices(cluster(&racks[..2], 1), required("block"), 3);
    let expected = "Group s2 of the gang must land within one value of rack, inside one value of block; 4 of the gang's 6 waiting pods would fit";
    assert!(world.message("s0-0").contains(expected), "{}", world.message("s0-0"));
    assert_eq!((world.running("s"), world.reason("s0-0")), (0, Some(WaitReason::Unschedulable)));
}

#[test]
fn consecutive_slices_are_neighbours() {
    let world =
        slices(cluster(&[("a1", 2), ("b1", 2), ("a2", 2), ("b2", 2), ("c1", 2)], 1), None, 4);
    assert_eq!(["s0", "s1", "s2", "s3"].map(|it| world.racks_of(it, 1)), ["a1", "a2", "b1", "b2"]);
}

#[test]
fn scoped_levels_tell_apart_racks_of_one_name_in_different_blocks() {
    let running = |levels_scoped| {
        let mut world = World::new();
        racked("n1", "a1", 1).join(&mut world);
        racked("n2", "a1", 1).label("block", "other").join(&mut world);
        let gang = Gang { levels_scoped, ..tree(required("rack"), [group("w", 2, None)]) };
        workers(world, gang).running("w")
    };
    assert_eq!((running(false), running(true)), (2, 0));
}

#[test]
fn leaders_that_repel_each_other_get_a_whole_domain_each_for_their_late_workers() {
    let mut world = cluster(&[("a1", 2), ("a2", 6), ("a3", 3)], 1);
    let names = ["x", "y", "z"];
    let groups = names.into_iter().flat_map(|name| {
        let part = |group| TaskGroup { parent: name.into(), ..group };
        let (leader, workers) = (format!("{name}l"), format!("{name}w"));
        [
            group(name, 0, required("rack")),
            part(group(&leader, 1, None)),
            part(late(group(&workers, 2, None))),
        ]
    });
    world.declare(tree(None, groups));
    let repels = |rules: &mut Rules| rules.anti_affinity.push(term("role", "leader", "rack"));
    for name in names {
        world.add(ranked(&format!("{name}l"), 0).label("role", "leader").rules(repels));
    }
    world.wait(3);
    assert_eq!(world.running(""), 0, "rack a2 has room for two, and takes only one");
    racked("a1-2", "a1", 1).join(&mut world);
    world.wait(1);
    names.into_iter().for_each(|name| world.add_ranks(&format!("{name}w"), 0..2));
    world.settle();
    let mut racks = names.map(|it| {
        [world.racks_of(&format!("{it}l"), 1), world.racks_of(&format!("{it}w"), 2)].join(" ")
    });
    racks.sort();
    assert_eq!(racks, ["a1 a1 a1", "a2 a2 a2", "a3 a3 a3"]);
}

fn fill(world: &mut World, nodes: &[&str]) {
    nodes.iter().for_each(|node| world.add(pod(&format!("low-{node}"), 1).priority(-1).on(node)));
}

#[test]
fn preemption_clears_the_cheapest_domain_for_each_slice() {
    let mut world = cluster(&[("a1", 2), ("a2", 2), ("a3", 2), ("a4", 1), ("a5", 1)], 1);
    fill(&mut world, &["a1-0", "a1-1", "a2-0", "a3-1"]);
    let world = slices(world, required("block"), 2);
    let mut evicted = world.evicted();
    evicted.sort_unstable();
    assert_eq!((evicted, world.running("s")), (vec!["low-a2-0", "low-a3-1"], 4));
    assert!(["a2 a2", "a3 a3"].contains(&&*world.racks_of("s0", 2)));
}

#[test]
fn a_preferred_level_evicts_nobody_more() {
    let mut world = cluster(&[("a1", 3), ("b1", 2)], 1);
    fill(&mut world, &["a1-0", "a1-1", "a1-2"]);
    let world = workers(world, tree(preferred("rack"), [group("w", 3, None)]));
    assert_eq!((world.evicted().len(), world.running("w")), (1, 3));
}

#[test]
fn a_reservation_drains_one_domain_for_each_slice() {
    let mut world = cluster(&[("a1", 2), ("a2", 1), ("a3", 2)], 1);
    ["a1-0", "a3-0"].into_iter().for_each(|node| world.add(pod(node, 1).on(node)));
    let mut world = slices(world, None, 2);
    world.add_many(3, pod("small", 1));
    world.wait(1);
    assert_eq!((world.running("small"), world.node_of("small-0")), (1, Some("a2-0")));
    ["a1-0", "a3-0"].into_iter().for_each(|pod| world.finish(pod));
    world.wait(1);
    assert_eq!(world.running("s0") + world.running("s1"), 4);
}

#[test]
fn old_nominations_never_break_a_required_level() {
    let mut world = cluster(&[("a1", 1), ("b1", 1)], 1);
    world.declare(tree(None, [group("w", 2, required("rack"))]));
    for (rank, node) in [(0, "a1-0"), (1, "b1-0")] {
        world.add(ranked("w", rank).extras(|extras| extras.nominated_node = Some(node.into())));
    }
    world.wait(60);
    assert_eq!((world.running("w"), world.reason("w-1")), (0, Some(WaitReason::Unschedulable)));
}

#[test]
fn a_late_member_does_not_follow_its_room_out_of_the_domain() {
    let mut world = cluster(&[("a1", 2)], 1);
    world.declare(tree(required("rack"), [group("l", 1, None), late(group("w", 1, None))]));
    world.add(ranked("l", 0));
    world.settle();
    let held = if world.node_of("l-0") == Some("a1-0") { "a1-1" } else { "a1-0" };
    racked(held, "b1", 1).join(&mut world);
    world.add(ranked("w", 0));
    world.wait(60);
    assert_eq!(world.node_of("w-0"), None);
    racked("a1-2", "a1", 1).join(&mut world);
    world.settle();
    assert_eq!(world.node_of("w-0"), Some("a1-2"));
}

#[test]
fn a_tree_that_cannot_be_read_is_refused_with_the_cause() {
    let under =
        |parent: &str, name: &str| TaskGroup { parent: parent.into(), ..group(name, 0, None) };
    let chain = (0..13).map(|it| under(&"g".repeat(it), &"g".repeat(it + 1))).collect();
    let cases = [
        (vec![under("b", "a"), group("b", 0, None)], "b is not declared before its part a"),
        (vec![under("a", "a")], "a is not declared before"),
        (vec![group("a", 1, None), under("a", "b")], "both parts and a minimum"),
        (chain, "more than 12 deep"),
    ];
    for (groups, cause) in cases {
        let mut world = World::new();
        world.declare(tree(required(HOST), groups));
        world.settle();
        let is_refusal = matches!(&world.outputs[..], [Output::GangRejected { reason, .. }] if reason.contains(cause));
        assert!(is_refusal, "{:?}", world.outputs);
    }
}
