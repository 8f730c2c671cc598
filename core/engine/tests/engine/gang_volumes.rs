//! Gangs whose members share a claim that waits for its first consumer.

use std::collections::BTreeSet;

use berth_engine::model::*;

use crate::scene::*;
use crate::support::*;

/// Two nodes in each of the zones `a` and `b`, and the claim `data`. Binds stay in flight.
fn with_claim(mode: &str, selected_node: &str, allowed_zone: Option<&str>) -> World {
    let mut world = World::new();
    world.binds = false;
    for name in ["a1", "b1", "b2", "a2"] {
        node(name, 8).label(ZONE, &name[..1]).join(&mut world);
    }
    let class = StorageClass {
        provisioner: "files".into(),
        wait_for_first_consumer: true,
        allowed_nodes: allowed_zone
            .map(|zone| NodeSelector { terms: vec![nodes_with(ZONE, zone)] }),
        driver: "files".into(),
    };
    world.object("", "files", ObjectBody::StorageClass(class));
    let claim = Claim {
        storage_class: "files".into(),
        access_modes: vec![mode.into()],
        selected_node: selected_node.into(),
        ..Claim::default()
    };
    world.object("default", "data", ObjectBody::Claim(claim));
    world
}

/// Each member fills a node.
fn submit(world: &mut World, members: u32) {
    world.declare(gang("job", members));
    world.add_many(members as usize, pod("job", 8).claiming("data").member("job", ""));
    world.settle();
}

fn nodes(world: &World) -> Vec<&str> {
    world.placed.values().map(Name::as_str).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn members_on_several_nodes_wait_for_one_new_volume() {
    let mut world = with_claim("ReadWriteMany", "", None);
    submit(&mut world, 4);
    assert_eq!(nodes(&world), ["a1", "a2", "b1", "b2"]);
    for decision in world.decisions() {
        let expected = VolumeChoice { claim: "data".into(), volume: None };
        assert_eq!(decision.assignment.as_ref().unwrap().volumes, [expected]);
    }
}

#[test]
fn members_that_share_a_volume_of_one_node_find_the_node_that_takes_them_all() {
    for large in ["a1", "b2"] {
        let mut world = with_claim("ReadWriteOnce", "", None);
        node(large, 24).label(ZONE, &large[..1]).join(&mut world);
        world.add(pod("busy", 1).on("a2"));
        world.declare(gang("job", 3));
        world.add_many(3, pod("job", 7).claiming("data").member("job", ""));
        world.settle();
        assert_eq!(world.running("job"), 3);
    }
}

#[test]
fn they_keep_to_the_nodes_that_the_class_allows() {
    let mut world = with_claim("ReadWriteMany", "", Some("b"));
    submit(&mut world, 2);
    assert_eq!(nodes(&world), ["b1", "b2"]);
}

#[test]
fn one_of_them_takes_the_node_that_is_selected_already() {
    let mut world = with_claim("ReadWriteMany", "b2", None);
    submit(&mut world, 2);
    assert_eq!(world.decisions().map(|it| it.node.as_str()).collect::<Vec<_>>(), ["b2", "a1"]);
}

#[test]
fn the_gang_is_planned_again_around_a_volume_that_misses_a_member() {
    let mut world = with_claim("ReadWriteMany", "", None);
    submit(&mut world, 2);
    assert_ne!(nodes(&world), ["b1", "b2"]);
    world.claim_in_zone("data", "b");
    ["job-0", "job-1"].into_iter().for_each(|name| world.answer(name, BindOutcome::Withdrawn));
    world.settle();
    assert_eq!(nodes(&world), ["b1", "b2"]);
}

#[test]
fn a_claim_for_one_node_and_pods_in_no_gang_stay_pinned() {
    let mut world = with_claim("ReadWriteOnce", "", None);
    submit(&mut world, 2);
    assert_eq!((world.running("job"), world.reason("job-0")), (0, Some(WaitReason::Unschedulable)));

    let mut world = with_claim("ReadWriteMany", "", None);
    world.add_many(2, pod("web", 8).claiming("data"));
    world.settle();
    assert_eq!(world.running("web"), 1);
}
