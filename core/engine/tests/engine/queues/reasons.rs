//! Only as many pods as quota would admit are `Unschedulable`, since autoscalers buy nodes for those.

use super::*;

/// How many pods with such a name are `Unschedulable`, and how many `QuotaExceeded`.
fn told(world: &World, prefix: &str) -> (usize, usize) {
    let count = |wanted| {
        let told = world.waiting.iter().filter(|(name, _)| name.starts_with(prefix));
        told.filter(|(_, (reason, _))| *reason == wanted).count()
    };
    (count(WaitReason::Unschedulable), count(WaitReason::QuotaExceeded))
}

#[test]
fn field_fault_11_no_machine_is_bought_for_a_pod_over_quota() {
    let mut world = world_of(file([queue("spark", 0, 5)]));
    world.node("small", 2);
    world.add(pod("driver", 1).queue("spark"));
    world.settle();
    world.add_many(5, pod("executor", 4).queue("spark"));
    world.wait(5);
    assert_eq!(told(&world, "executor"), (1, 4));
    assert_eq!(world.reason("executor-0"), Some(WaitReason::Unschedulable));
    assert_eq!(
        world.message("executor-3"),
        "Queue root.spark is limited to 5 cpu and uses 1 cpu; this needs 4 cpu, and pods waiting \
         ahead of this one take the rest. Held by spark (1 cpu)."
    );
    let explained = world.engine.snapshot().explain("default", "executor-3", None).unwrap();
    assert_eq!(
        (explained.reason, explained.place_in_line),
        (Some(WaitReason::QuotaExceeded), Some(4))
    );

    // A pod that fits takes the quota, and the mark comes off the first executor.
    world.add(pod("helper", 1).queue("spark"));
    world.wait(5);
    assert_eq!((world.running("helper"), told(&world, "executor")), (1, (0, 5)));
    world.finish("helper");
    world.wait(5);
    assert_eq!(told(&world, "executor"), (1, 4));
}

#[test]
fn the_limit_named_is_the_one_that_binds_at_whatever_level() {
    let team = queue("team", 0, 6).over([queue("a", 0, 2), queue("b", 0, 0)]);
    let mut world = world_of(file([queue("org", 0, 9).over([team, queue("c", 0, 0)])]));
    world.add_many(10, pod("a", 1).queue("org.team.a").priority(2));
    world.add_many(10, pod("b", 1).queue("org.team.b").priority(1));
    world.add_many(10, pod("c", 1).queue("org.c"));
    world.wait(5);
    assert_eq!(["a", "b", "c"].map(|name| told(&world, name)), [(2, 8), (4, 6), (3, 7)]);
    for (name, limit) in [
        ("a-9", "Queue root.org.team.a is limited to 2 cpu"),
        ("b-9", "Queue root.org.team is limited to 6 cpu"),
        ("c-9", "Queue root.org is limited to 9 cpu"),
    ] {
        assert!(world.message(name).starts_with(limit), "{name}: {}", world.message(name));
    }

    // The pods that were marked are the ones that the new node takes.
    let marked =
        world.waiting.iter().filter(|(_, (reason, _))| *reason == WaitReason::Unschedulable);
    let marked = Vec::from_iter(marked.map(|(name, _)| name.clone()));
    world.node("n1", 100);
    world.wait(5);
    assert_eq!(Vec::from_iter(world.placed.keys().cloned()), marked);
}

#[test]
fn users_groups_and_application_counts_hold_pods_back_from_autoscalers_too() {
    let mut counted = queue("c", 0, 0);
    counted.settings.max_applications = 1;
    let a = limited(queue("a", 0, 0), [user_limit("*", 2), group_limit("dev", 3)]);
    let mut world = world_of(file([a, counted]));
    submit(&mut world, "sue", &["dev"], "a", 5);
    submit(&mut world, "bob", &["dev"], "a", 5);
    submit(&mut world, "ann", &[], "c", 3);
    submit(&mut world, "eve", &[], "c", 3);
    world.wait(5);
    let counts = ["sue", "bob", "ann", "eve"].map(|user| told(&world, user));
    assert_eq!(counts, [(2, 3), (1, 4), (3, 0), (0, 3)]);
    assert!(world.message("bob-a-4").contains("group dev is limited to 3 cpu"));
    assert!(world.message("eve-c-0").contains("may run 1 application at once"));
}

#[test]
fn a_snapshot_groups_waiting_pods_by_queue_and_cause() {
    let mut world = world_of(file([queue("a", 0, 20), queue("b", 0, 0)]));
    world.node("n1", 2);
    world.add_many(7, pod("a", 4).queue("a"));
    // Different shapes, one cause.
    (0..3).for_each(|extra| world.add(pod(&format!("b-{extra}"), 4 + extra).queue("b")));
    world.add(pod("lost", 1).queue("nowhere"));
    world.wait(5);
    let snapshot = world.engine.snapshot();
    let groups = snapshot.waiting();
    let seen = groups.iter().map(|it| (it.queue.as_str(), it.reason, it.count()));
    let expected = [
        ("root.a", WaitReason::Unschedulable, 5),
        ("root.b", WaitReason::Unschedulable, 3),
        ("root.a", WaitReason::QuotaExceeded, 2),
        ("", WaitReason::Rejected, 1),
    ];
    assert_eq!(Vec::from_iter(seen), expected);
    for group in &groups {
        let messages = Vec::from_iter(snapshot.pods_in(group).map(|pod| world.message(pod.name())));
        assert!(messages.contains(&snapshot.describe(group).as_str()), "{messages:?}");
    }
}
