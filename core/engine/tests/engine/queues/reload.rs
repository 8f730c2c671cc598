//! Changing the queue file under running work, and queues that come and go by themselves.

use berth_engine::config::{PlacementRule, QueueSettings, QueueSource};

use super::*;

fn paths(world: &mut World) -> Vec<Name> {
    world.engine.snapshot().queues().into_iter().map(|queue| queue.path).collect()
}

#[test]
fn a_removed_queue_serves_its_own_applications_and_goes_when_they_have() {
    let mut world = world_of(file([queue("a", 0, 0), queue("b", 0, 0)]));
    world.node("n1", 1);
    submit(&mut world, "sue", &[], "a", 2);
    world.apply(Input::Configure(Arc::new(file([queue("b", 0, 0)]))));
    submit(&mut world, "bob", &[], "a", 1);
    assert!(view(&mut world, "root.a").draining);
    assert_eq!(world.reason("bob-a-0"), Some(WaitReason::Rejected));

    world.finish("sue-a-0");
    world.settle();
    assert_eq!(world.node_of("sue-a-1"), Some("n1"));
    world.finish("sue-a-1");
    world.apply(Input::RemoveApplication("sue-a".into()));
    world.wait(60);
    assert_eq!(paths(&mut world), ["root", "root.b"]);

    world.apply(Input::Configure(Arc::new(file([queue("a", 0, 0)]))));
    world.settle();
    assert_eq!(world.node_of("bob-a-0"), Some("n1"), "a rejected pod is tried again");
}

#[test]
fn a_raised_max_admits_at_once_and_a_lowered_one_evicts_nothing() {
    let mut world = world_of(file([queue("a", 0, 2)]));
    world.node("n1", 100);
    submit(&mut world, "sue", &[], "a", 6);
    for (max, running) in [(4, 4), (1, 4), (0, 6)] {
        world.apply(Input::Configure(Arc::new(file([queue("a", 0, max)]))));
        world.wait(60);
        assert_eq!(world.running("sue"), running, "with max {max}");
    }
}

#[test]
fn a_dynamic_queue_takes_its_template_or_its_namespaces_quota_and_goes_when_empty() {
    let mut config = file([]);
    config.root.child_template = Some(QueueSettings { max: cores(2), ..QueueSettings::default() });
    let rule = PlacementRule::new(QueueSource::Tag("namespace".into()));
    config.placement_rules = vec![PlacementRule { create: true, ..rule }];
    let mut world = world_of(config);
    world.node("n1", 100);
    submit(&mut world, "sue", &[], "team.one", 5);
    world.application(Application { namespace_max: Some(cores(3)), ..application("two", "two") });
    world.add_many(5, pod("bob", 1).queue("two"));
    world.settle();
    assert_eq!((world.running("sue"), world.running("bob")), (2, 3));
    assert_eq!(paths(&mut world), ["root", "root.team_dot_one", "root.two"]);

    world.apply(Input::RemoveApplication("two".into()));
    world.wait(60);
    assert_eq!(paths(&mut world), ["root", "root.team_dot_one"]);
}
