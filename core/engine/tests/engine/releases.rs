//! What a release frees, and what it must not.

use berth_engine::model::*;

use crate::support::*;

/// The thousandths of a core that the node, and the root queue, have on their books.
fn usage(world: &mut World) -> [i64; 2] {
    world.settle();
    let snapshot = world.engine.snapshot();
    let books = [snapshot.nodes().next().unwrap().used, snapshot.queues().remove(0).allocated];
    books.map(|used| used.get("vcore").unwrap_or(0))
}

#[test]
fn a_pod_deleted_at_any_stage_leaves_nothing_charged() {
    let mut world = World::new();
    world.node("n1", 4);
    for round in 0..500 {
        let name = Name::from(format!("job-{round}"));
        world.binds = round % 3 == 0;
        world.add(pod(&name, 2).app(&name));
        if round % 3 != 1 {
            assert_eq!(usage(&mut world), [2_000; 2]);
        }
        world.release(name.clone(), name.clone(), ReleaseKind::Stopped);
        world.apply(Input::RemoveApplication(name));
    }
    assert_eq!(usage(&mut world), [0; 2]);
    let counts = world.engine.object_counts();
    assert_eq!((counts.pods, counts.applications), (0, 0));
}

#[test]
fn a_recovered_pod_is_released_alone_and_only_once() {
    let mut world = World::new();
    world.node("n1", 4);
    world.add_many(3, pod("web", 1).on("n1"));
    assert_eq!(usage(&mut world), [3_000; 2]);
    for key in ["web-1", "web-1", "unknown"] {
        world.release("default".into(), key.into(), ReleaseKind::Stopped);
        assert_eq!(usage(&mut world), [2_000; 2]);
    }
    let mut left: Vec<&str> = world.engine.pod_nodes().map(|(key, _)| key.as_str()).collect();
    left.sort();
    assert_eq!(left, ["web-0", "web-2"]);
}
