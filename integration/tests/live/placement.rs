//! Rules between pods hold when many are placed at once.

use berth_harness::{Build, ControlPlane, node, pod};

use crate::checker::assert_sound;
use crate::support::{HOST, ZONE, name, settled};

#[tokio::test]
async fn a_burst_of_spread_and_anti_affine_pods_keeps_every_constraint() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    // Uneven zones, so that spreading by load alone would break the spread by zone.
    let zones = ["a", "a", "a", "a", "a", "a", "a", "b", "b", "b", "c", "c"];
    let nodes = zones.iter().enumerate();
    api.create_all(nodes.map(|(index, zone)| node(&format!("n{index}"), "64").label(ZONE, zone)))
        .await;
    let wave = |indexes: std::ops::Range<usize>| {
        indexes.flat_map(|index| {
            let member = |job: &str| pod(&format!("{job}-{index}"), "100m");
            [
                member("zones").spread("zones", ZONE),
                member("hosts").spread("hosts", HOST),
                member("one-a-host").apart("one-a-host", HOST),
                member("one-a-zone").apart("one-a-zone", ZONE),
                member("both").spread("both", ZONE).apart("both", HOST),
            ]
        })
    };
    // The first wave is decided in one go; the second arrives while binds are in flight.
    api.create_all(wave(0..10)).await;
    let mut berth = plane.berth_run(&[]);
    berth_harness::Addresses::of(&mut berth).await;
    api.create_all(wave(10..40)).await;

    // Zone c has two hosts, which holds `both` to three in each other zone.
    let expected =
        [("zones-", 40), ("hosts-", 40), ("one-a-host-", 12), ("one-a-zone-", 3), ("both-", 8)];
    let (bound, _) = settled(api, expected.iter().map(|(_, count)| count).sum()).await;
    assert_sound(api).await;
    for (job, count) in expected {
        assert_eq!(bound.iter().filter(|pod| name(pod).starts_with(job)).count(), count, "{job}");
    }
}
