//! Nodes set aside for what is too large to win a race for freed room.

use berth_engine::model::*;

use crate::support::*;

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
    world.add_many(100, pod("more", 1));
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
