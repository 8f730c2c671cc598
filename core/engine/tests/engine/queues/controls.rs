//! What an administrator can do to a queue or to one job.

use super::*;

fn tree(paused: &str) -> PartitionConfig {
    let team = queue("team", 2, 0).property("paused", "false");
    queue_file([queue("org", 0, 0).property("paused", paused).over([team]), queue("other", 0, 0)])
}

#[test]
fn a_paused_subtree_admits_work_and_starts_none_until_it_is_resumed() {
    let mut world = world_of(tree("false"));
    world.node("n1", 4);
    world.add(pod("running", 1).queue("org.team"));
    world.settle();
    world.apply(Input::Configure(Arc::new(tree("true"))));
    world.add(pod("late", 1).queue("org.team"));
    world.add_many(3, pod("other", 1).queue("other"));
    world.wait(600);
    assert_eq!(
        (world.running("running"), world.running("late"), world.running("other")),
        (1, 0, 3)
    );
    assert_eq!(world.evicted(), [""; 0], "a paused queue does not reclaim its guarantee");
    assert_eq!(world.reason("late"), Some(WaitReason::QuotaExceeded));
    assert!(world.message("late").starts_with("Queue root.org is paused"));
    assert!(view(&mut world, "root.org.team").paused && !view(&mut world, "root.other").paused);

    world.finish("other-0");
    world.settle();
    assert_eq!(world.running("late"), 0);
    world.apply(Input::Configure(Arc::new(tree("false"))));
    world.settle();
    assert_eq!(world.running("late"), 1);
}

#[test]
fn a_namespaces_max_of_zero_means_none() {
    let mut world = World::new();
    world.node("n1", 4);
    world.application(Application { namespace_max: Some(cores(0)), ..application("a", "a") });
    world.add(pod("p", 1).queue("a"));
    world.settle();
    assert_eq!(world.reason("p"), Some(WaitReason::QuotaExceeded));
}

/// One full node, with pods of a higher priority and of other queues ahead of `last`.
fn crowded(last: Pod) -> World {
    let fenced = queue("b", 0, 3).property("priority.policy", "fence");
    let mut world = World::with_queues([queue("a", 0, 0).property("priority.offset", "9"), fenced]);
    world.node("n1", 4);
    world.add_many(4, pod("running", 1).queue("a").on("n1"));
    world.add_many(4, pod("urgent", 1).queue("a").priority(100));
    world.add(pod("older", 1).queue("b").priority(5));
    world.add(last.queue("b"));
    world.wait(60);
    world
}

fn move_to_front(world: &mut World, keys: &[&str]) {
    world.apply(Input::MoveToFront(names(keys).into_iter().map(Into::into).collect()));
    world.wait(60);
}

fn end_running(world: &mut World, pods: std::ops::Range<usize>) {
    for index in pods {
        world.release("a".into(), format!("running-{index}").into(), ReleaseKind::Stopped);
        world.wait(60);
    }
}

#[test]
fn a_job_at_the_front_gets_the_next_room_and_evicts_nobody() {
    let mut world = crowded(pod("last", 2));
    move_to_front(&mut world, &["last"]);
    let explanation = world.engine.snapshot().explain("default", "last", None).unwrap();
    assert_eq!((explanation.place_in_line, world.evicted().len()), (Some(1), 0));
    end_running(&mut world, 0..2);
    assert_eq!((world.running("last"), world.running("urgent")), (1, 0));
}

#[test]
fn only_one_job_is_at_the_front() {
    let mut world = crowded(pod("last", 1));
    move_to_front(&mut world, &["last"]);
    move_to_front(&mut world, &["older"]);
    end_running(&mut world, 0..2);
    assert_eq!(["older", "urgent", "last"].map(|name| world.running(name)), [1, 1, 0]);
}

#[test]
fn a_job_at_the_front_keeps_to_its_limits_and_holds_up_nobody() {
    let mut world = crowded(pod("last", 4));
    move_to_front(&mut world, &["last"]);
    end_running(&mut world, 0..4);
    assert_eq!(world.reason("last"), Some(WaitReason::QuotaExceeded));
    assert_eq!(world.running("urgent"), 4);
}

#[test]
fn a_gang_moves_to_the_front_whole() {
    let mut world = crowded(pod("last", 1));
    world.declare(gang("g", 2));
    world.add_many(2, pod("member", 1).queue("b").member("g", ""));
    move_to_front(&mut world, &["member-0", "member-1"]);
    end_running(&mut world, 0..2);
    assert_eq!((world.running("member"), world.running("urgent")), (2, 0));
}
