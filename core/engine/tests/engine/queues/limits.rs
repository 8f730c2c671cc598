//! Limits on queues, users and groups.

use super::*;

fn with_limits(limits: impl IntoIterator<Item = LimitConfig>) -> World {
    let mut world = world_of(file([limited(queue("a", 0, 0), limits)]));
    world.node("n1", 100);
    world
}

#[test]
fn the_user_wildcard_limits_each_user() {
    let mut world = with_limits([user_limit("*", 2)]);
    submit(&mut world, "sue", &[], "a", 5);
    submit(&mut world, "bob", &[], "a", 5);
    assert_eq!((world.running("sue"), world.running("bob")), (2, 2));
    assert_eq!(
        world.message("sue-a-4"),
        "In queue root.a, user sue is limited to 2 cpu and uses 2 cpu; this needs 1 cpu. Held by sue-a (2 cpu)."
    );
}

#[test]
fn a_group_shares_its_limit() {
    let mut world = with_limits([group_limit("dev", 4)]);
    submit(&mut world, "sue", &["dev"], "a", 5);
    submit(&mut world, "bob", &["dev"], "a", 5);
    assert_eq!(world.running(""), 4);
}

#[test]
fn all_groups_not_named_share_the_wildcard() {
    let mut world = with_limits([group_limit("dev", 10), group_limit("*", 3)]);
    submit(&mut world, "sue", &["qa"], "a", 5);
    submit(&mut world, "bob", &["ops"], "a", 5);
    assert_eq!(world.running(""), 3);
}

#[test]
fn the_tighter_of_the_user_and_the_group_binds() {
    let mut world = with_limits([user_limit("sue", 8), group_limit("dev", 4)]);
    submit(&mut world, "sue", &["dev"], "a", 10);
    assert_eq!(world.running(""), 4);
}

#[test]
fn the_group_charged_is_the_first_in_the_file() {
    let mut world = with_limits([group_limit("dev", 2), group_limit("ops", 6)]);
    submit(&mut world, "sue", &["ops", "dev"], "a", 10);
    assert_eq!(world.running(""), 2);
}

#[test]
fn limits_at_every_level_combine() {
    let mut config = file([limited(queue("a", 0, 0), [user_limit("sue", 4)]), queue("b", 0, 0)]);
    config.root.limits = vec![user_limit("sue", 5)];
    let mut world = world_of(config);
    world.node("n1", 100);
    submit(&mut world, "sue", &[], "b", 3);
    submit(&mut world, "sue", &[], "a", 10);
    assert_eq!((world.running("sue-b"), world.running("sue-a")), (3, 2));
}

#[test]
fn an_application_past_the_count_waits_in_accepted_until_another_is_completing() {
    let mut leaf = queue("a", 0, 0);
    leaf.settings.max_applications = 2;
    let mut world = world_of(file([leaf]));
    world.node("n1", 100);
    for user in ["ann", "bob", "sue"] {
        submit(&mut world, user, &[], "a", 1);
    }
    let states = |world: &mut World| {
        let mut all =
            Vec::from_iter(world.engine.snapshot().applications().map(|it| (it.id, it.state)));
        all.sort();
        Vec::from_iter(all.into_iter().map(|(_, state)| state))
    };
    assert_eq!(states(&mut world), [AppState::Running, AppState::Running, AppState::Accepted]);
    assert_eq!(world.reason("sue-a-0"), Some(WaitReason::QuotaExceeded));
    world.finish("ann-a-0");
    world.settle();
    assert_eq!(states(&mut world), [AppState::Completing, AppState::Running, AppState::Running]);
}

#[test]
fn a_zero_in_max_bans_a_type_unless_nothing_in_max_is_positive_over_si() {
    let (session, si) = (Policy::SESSION, Policy::SI);
    let cases: [(&[_], _, _); 5] = [
        (&[("vcore", 2_000)], session, 1),
        (&[("vcore", 2_000), ("gpu", 0)], session, 0),
        (&[("vcore", 2_000), ("gpu", 0)], si, 0),
        (&[("gpu", 0)], session, 0),
        (&[("gpu", 0)], si, 1),
    ];
    for (max, policy, runs) in cases {
        let mut leaf = queue("a", 0, 0);
        leaf.settings.max = amounts(max);
        let mut world = World::with(Options { policy, ..Options::default() }, file([leaf]));
        let size = amounts(&[("vcore", 1_000), ("gpu", 1)]);
        add_node(&mut world, "n1", size.clone());
        world.add(asking(pod("p", 0).queue("a"), size));
        world.settle();
        assert_eq!(world.running("p"), runs, "{max:?}");
    }
}

#[test]
fn a_max_above_the_clusters_size_stops_no_one() {
    let gpus = |count| amounts(&[("nvidia.com/gpu", count)]);
    let with_max = |name, count| {
        let mut leaf = queue(name, 0, 0);
        leaf.settings.max = gpus(count);
        leaf
    };
    let mut world = world_of(file([with_max("a", 32), with_max("b", 10)]));
    for name in ["n1", "n2", "n3", "n4"] {
        add_node(&mut world, name, gpus(8));
    }
    world.settle();
    add_node(&mut world, "n4", gpus(7));
    world.add(asking(pod("b", 0).queue("b"), gpus(1)));
    world.settle();
    world.add_many(32, asking(pod("a", 0).queue("a"), gpus(1)));
    world.settle();
    assert_eq!((world.running("a"), world.running("b")), (30, 1));
    assert_eq!(world.reason("a-31"), Some(WaitReason::Unschedulable));
}
