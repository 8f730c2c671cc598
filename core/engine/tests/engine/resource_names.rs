//! Resource names that tenants invent take nothing from those that nodes offer.

use std::sync::Arc;

use berth_engine::model::*;

use crate::support::*;

const GPU: &str = "example.com/gpu";

fn with_more(
    resources: &Resources,
    names: impl IntoIterator<Item = String>,
    each: i64,
) -> Resources {
    let known = resources.iter().map(|(name, amount)| (name.to_string(), amount));
    known.chain(names.into_iter().map(|name| (name, each))).collect()
}

fn asking(name: &str, resources: impl IntoIterator<Item = String>) -> Pod {
    pod(name, 1).with(|ask| {
        let request = with_more(&ask.profile.request, resources, 1);
        Arc::make_mut(&mut ask.profile).request = request;
    })
}

fn offer(world: &mut World, name: &str, resource: &str, amount: i64) {
    let node = node(name, 64);
    let allocatable = node.allocatable.as_ref().map(|it| with_more(it, [resource.into()], amount));
    world.apply(Input::Node(Box::new(NodeUpdate { allocatable, ..node })));
}

/// Twenty waiting pods, with 5,000 names between them.
fn flood(world: &mut World) {
    for index in 0..20 {
        let names = (0..250).map(|number| format!("flood.example/{index}-{number}"));
        world.add(asking(&format!("flood-{index}"), names).queue("flood"));
    }
    world.settle();
}

fn assert_none_rejected(world: &World) {
    let is_rejection =
        |it: &&Output| matches!(it, Output::AskRejected { .. } | Output::NodeRejected { .. });
    let rejection = world.outputs.iter().find(is_rejection);
    assert!(rejection.is_none(), "{rejection:?}");
}

#[test]
fn a_flood_of_names_keeps_no_pod_or_gang_from_a_resource_that_arrives_later() {
    let mut world = World::new();
    world.node("plain", 64);
    flood(&mut world);
    world.add_many(2, asking("single", [GPU.into()]));
    world.declare(gang("gang", 2));
    world.add_many(2, asking("member", [GPU.into()]).member("gang", ""));
    world.add(asking("bound", [GPU.into()]).on("gpus"));
    world.settle();
    assert_eq!(world.waiting["single-0"].0, WaitReason::Unschedulable);
    assert_eq!(world.placed.len(), 1);

    offer(&mut world, "gpus", GPU, 5);
    world.wait(5);
    assert_eq!(world.placed.len(), 5, "{:?}", world.placed);
    assert!(world.placed.values().all(|node| node == "gpus"));
    world.add(asking("sixth", [GPU.into()]));
    world.settle();
    assert!(world.waiting["sixth"].1.contains("2 Insufficient example.com/gpu"));
    assert_none_rejected(&world);
}

#[test]
fn pods_get_names_again_once_the_flood_has_gone() {
    let mut world = World::new();
    world.node("plain", 64);
    flood(&mut world);
    assert!(world.waiting["flood-19"].1.contains("Insufficient unoffered-resources"));
    world.apply(Input::RemoveApplication("flood".into()));
    world.wait(2);
    world.add(asking("later", [GPU.into()]));
    world.settle();
    assert!(world.waiting["later"].1.contains("1 Insufficient example.com/gpu"));
}

#[test]
fn names_that_come_and_go_never_fill_the_table_or_disturb_a_quota() {
    let mut limited = queue("default", 0, 0);
    limited.settings.max = [(GPU, 1)].into_iter().collect();
    let mut world = World::with_queues([limited]);
    for index in 0..4_500 {
        let (name, resource) = (format!("p{index}"), format!("example.com/r{index}"));
        offer(&mut world, &name, &resource, 1);
        world.add(asking(&name, [resource]));
        world.settle();
        assert_eq!(world.placed[name.as_str()], name);
        world.finish(&name);
        world.apply(Input::RemoveNode(name.into()));
        world.outputs.clear();
    }
    offer(&mut world, "gpus", GPU, 2);
    world.add_many(2, asking("train", [GPU.into()]));
    world.settle();
    assert_eq!(world.waiting["train-1"].0, WaitReason::QuotaExceeded);

    // What the application once held of forgotten resources shows under no other name.
    let snapshot = world.engine.snapshot();
    let peak = snapshot.applications().next().unwrap().peak;
    assert!(peak.iter().count() < 200 && peak.get("example.com/r0").is_none(), "{peak}");
}
