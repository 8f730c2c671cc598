//! Where work is charged, and what cannot be read.

use berth_engine::config::{PartitionConfig, PlacementRule, QueueSource};
use berth_engine::model::{Application, Input, Options, Output, WaitReason};

use crate::support::*;

fn queue_of(world: &World, application: &str) -> String {
    let queue = world.outputs.iter().rev().find_map(|output| match output {
        Output::ApplicationAccepted { id, queue } if id == application => Some(queue.to_string()),
        _ => None,
    });
    queue.unwrap_or_default()
}

fn notes(world: &World) -> Vec<(&str, bool, &str)> {
    let notes = world.outputs.iter().filter_map(|output| match output {
        Output::PlacementNote { id, outdated, queue_ignored } => {
            Some((id.as_str(), *outdated, queue_ignored.as_deref().unwrap_or_default()))
        }
        _ => None,
    });
    notes.collect()
}

/// `root.fixed` is in the file, and any other queue is created as it is asked for.
fn with_dynamic_queues() -> World {
    let rule = PlacementRule { create: true, ..PlacementRule::new(QueueSource::Provided) };
    let file =
        PartitionConfig { placement_rules: vec![rule], ..queue_file([queue("fixed", 0, 0)]) };
    let mut world = World::with(Options::default(), file);
    world.node("n1", 8);
    world
}

#[test]
fn a_pod_with_a_fault_waits_alone_until_it_is_mended() {
    let mut world = World::new();
    world.node("n1", 8);
    for fault in ["The user is malformed.", "The gang is malformed."] {
        world.add(pod("bad", 1).extras(|it| it.fault = Some(fault.into())));
        world.wait(5);
        assert_eq!(
            (world.reason("bad"), world.message("bad")),
            (Some(WaitReason::Rejected), fault)
        );
    }
    world.add(pod("good", 1));
    world.wait(5);
    assert_eq!((world.node_of("bad"), world.node_of("good")), (None, Some("n1")));
    world.add(pod("bad", 1));
    world.settle();
    assert_eq!(world.node_of("bad"), Some("n1"));
}

#[test]
fn a_bad_namespace_quota_holds_only_pods_whose_queue_would_take_it() {
    let mut world = with_dynamic_queues();
    for name in ["fixed", "dynamic"] {
        world.add(pod(name, 1).queue(name).extras(|it| it.quota_fault = Some("Bad.".into())));
    }
    world.wait(5);
    assert_eq!(world.node_of("fixed"), Some("n1"));
    assert_eq!(world.reason("dynamic"), Some(WaitReason::Rejected));
}

#[test]
fn a_namespaces_new_quota_reaches_an_application_that_is_admitted_already() {
    let mut world = with_dynamic_queues();
    let limited = |max| Application { namespace_max: Some(cores(max)), ..application("a", "lab") };
    world.application(limited(1));
    world.add_many(4, pod("p", 1).app("a"));
    world.settle();
    assert_eq!(world.running("p"), 1);
    world.application(limited(3));
    world.settle();
    assert_eq!(world.running("p"), 3);
}

#[test]
fn a_running_application_returns_to_the_queue_in_which_it_was_charged() {
    let children = || [queue("old", 0, 0), queue("new", 0, 0), queue("default", 0, 0)];
    let charged = |id, asked, queue: &str| Application {
        forced: true,
        charged_queue: Some(queue.into()),
        ..application(id, asked)
    };
    let mut world = World::with_queues(children());
    for (id, asked, recorded, expected) in [
        ("same", "old", "root.old", "root.old"),
        ("moved", "new", "root.old", "root.old"),
        ("removed", "new", "root.gone", "root.gone"),
        ("under-a-leaf", "new", "root.old.x", "root.new"),
        ("not-a-path", "new", "root..", "root.new"),
        ("recovered", "nowhere", "root.@recovery@", "root.default"),
    ] {
        world.application(charged(id, asked, recorded));
        world.settle();
        assert_eq!(queue_of(&world, id), expected);
    }
    let outdated = notes(&world).into_iter().filter(|it| it.1).map(|it| it.0);
    assert_eq!(Vec::from_iter(outdated), ["moved", "removed"]);

    let mut world = World::si(children());
    world.application(charged("a", "new", "root.old"));
    world.settle();
    assert_eq!((&*queue_of(&world, "a"), notes(&world)), ("root.new", vec![]));
}

#[test]
fn an_application_hears_why_it_is_not_in_the_queue_that_it_asks_for_and_when_it_could_be() {
    let mut world = World::with_queues([queue("default", 0, 0)]);
    world.application(Application { queue: "Default".into(), ..application("right", "") });
    world.application(application("a", "dev"));
    world.settle();
    let missing = "queue root.dev does not exist, and `create` is off";
    assert_eq!(notes(&world), [("a", false, missing)]);

    world.apply(Input::Configure(queue_file([queue("default", 0, 0), queue("dev", 0, 0)]).into()));
    world.application(application("a", "dev"));
    world.settle();
    assert!(matches!(notes(&world)[1], ("a", true, _)));
}

#[test]
fn a_namespace_that_has_had_its_share_of_queues_created_leaves_others_theirs() {
    let mut world = with_dynamic_queues();
    let asking = |id: &str, namespace| Application {
        queue: format!("root.{id}{}", ".x".repeat(19)).into(),
        ..application(id, namespace)
    };
    (0..=500).for_each(|number| world.application(asking(&format!("a{number}"), "greedy")));
    world.application(asking("b", "modest"));
    world.settle();
    let is_admitted = |world: &World, id| !queue_of(world, id).is_empty();
    assert_eq!(["a499", "a500", "b"].map(|id| is_admitted(&world, id)), [true, false, true]);

    world.apply(Input::RemoveApplication("a0".into()));
    world.wait(60);
    world.application(asking("c", "greedy"));
    world.settle();
    assert!(is_admitted(&world, "c"));
}
