//! Devices under quota, preemption and holds.

use std::collections::BTreeSet;

use berth_engine::Options;
use berth_engine::config::{FlavorConfig, PartitionConfig, QueueConfig};

use super::*;

const ANY_GPU: &str = "gpu.deviceclass.resource.k8s.io/devices";

fn with_quota(name: &str, guaranteed: &[(&str, i64)], max: &[(&str, i64)]) -> QueueConfig {
    let mut queue = queue(name, 0, 0);
    [queue.settings.guaranteed, queue.settings.max] =
        [guaranteed, max].map(|it| it.iter().copied().collect());
    queue
}

/// One node with two small GPUs of the flavor `h100`, and two larger ones of none.
fn flavored(queues: impl IntoIterator<Item = QueueConfig>) -> Site {
    let h100 =
        FlavorConfig { name: "h100".into(), device_class: "hopper".into(), ..Default::default() };
    let world = World::with(
        Options::default(),
        PartitionConfig { flavors: vec![h100], ..queue_file(queues) },
    );
    let large = (0..2).map(|at| gpu(&format!("mi300-{at}"), "mi300", "192Gi"));
    let mut site =
        Site::with(world, [slice("n1", gpus(2, "h100").into_iter().chain(large).collect())]);
    site.class("hopper", "A.model == 'h100'", "");
    site
}

fn charged(site: &mut Site, queue: &str, name: &str) -> i64 {
    let queues = site.engine.snapshot().queues();
    queues
        .iter()
        .find(|it| it.path == format!("root.{queue}"))
        .unwrap()
        .allocated
        .get(name)
        .unwrap_or(0)
}

fn submit_many(site: &mut Site, count: usize, prefix: &str, queue: &str, spec: &DeviceRequests) {
    (0..count)
        .for_each(|at| site.submit(pod(&format!("{prefix}{at}"), 1).queue(queue), spec.clone()));
}

#[test]
fn a_flavor_is_charged_by_the_device_chosen_and_its_max_steers_the_choice() {
    let mut site = flavored([with_quota("a", &[], &[("h100", 1)])]);
    submit_many(&mut site, 4, "p", "a", &wants([any(1)]));
    site.run(5);
    assert_eq!(
        ["p0", "p1", "p2", "p3"].map(|it| site.devices_of(it)),
        ["n1/h100-0", "n1/mi300-0", "n1/mi300-1", ""]
    );
    assert_eq!([charged(&mut site, "a", "h100"), charged(&mut site, "a", ANY_GPU)], [1, 3]);
    assert_eq!(site.reason("p3"), Some(WaitReason::QuotaExceeded), "{}", site.message("p3"));
    assert_eq!(site.engine.snapshot().flavors().map(|it| it.1).collect::<Vec<_>>(), [[2, 1]]);
    site.finish("p0");
    site.clean_up();
    site.run(5);
    assert_eq!((site.running("p3"), charged(&mut site, "a", "h100")), (1, 1));
}

#[test]
fn a_max_on_a_class_or_its_extended_resource_holds_however_the_devices_are_asked_for() {
    for name in [ANY_GPU, "example.com/gpu"] {
        let mut site = flavored([with_quota("a", &[], &[(name, 3)])]);
        site.class("gpu", "true", "example.com/gpu");
        site.submit(pod("all", 1).queue("a"), wants([DeviceOption { count: None, ..any(1) }]));
        site.submit(
            pod("by-other-class", 1).queue("a"),
            wants([DeviceOption { class: "hopper".into(), ..any(2) }]),
        );
        site.run(5);
        site.submit(pod("two", 1).queue("a"), wants([any(2)]));
        site.submit(
            pod("admin", 1).queue("a"),
            wants([DeviceOption { admin_access: true, ..any(4) }]),
        );
        site.run(5);
        assert_eq!(Vec::from_iter(site.placed.keys()), ["admin", "by-other-class"], "{name}");
        assert_eq!(charged(&mut site, "a", name), 2);
        assert_eq!(["all", "two"].map(|it| site.reason(it)), [Some(WaitReason::QuotaExceeded); 2]);
    }
}

#[test]
fn a_shared_claim_is_charged_once_for_as_long_as_any_pod_has_it() {
    let mut site = flavored([with_quota("a", &[], &[(ANY_GPU, 2)])]);
    site.claim("shared", wants([any(2)]));
    site.declare(gang("g", 2));
    (0..2).for_each(|at| {
        site.add(using(pod(&format!("p{at}"), 1).queue("a").member("g", ""), "shared"))
    });
    site.add(using(pod("p2", 1).queue("a"), "shared"));
    site.run(5);
    for (running, next) in [(3, "p2"), (2, "p0"), (1, "p1")] {
        assert_eq!((site.running("p"), charged(&mut site, "a", ANY_GPU)), (running, 2));
        site.finish(next);
        site.clean_up();
    }
    assert_eq!(charged(&mut site, "a", ANY_GPU), 0);
}

#[test]
fn pods_that_wait_together_for_one_claim_all_start_within_a_max_of_one() {
    let mut site = flavored([with_quota("a", &[], &[(ANY_GPU, 1)])]);
    site.claim("shared", wants([any(1)]));
    (0..3).for_each(|at| site.add(using(pod(&format!("p{at}"), 1).queue("a"), "shared")));
    site.run(0);
    assert_eq!((site.running("p"), charged(&mut site, "a", ANY_GPU)), (3, 1));
}

#[test]
fn a_network_attached_device_is_taken_back_from_pods_on_other_nodes() {
    let mut site = Site::new([]);
    site.nodes(3, 4);
    site.publish(DeviceSlice { reach: Some(Reach::All), ..slice("fabric", gpus(1, "h100")) });
    site.claim("shared", wants([any(1)]));
    ["x", "y"].into_iter().for_each(|name| site.add(using(pod(name, 3), "shared")));
    site.run(10);
    assert_ne!(site.node_of("x"), site.node_of("y"));
    site.submit(pod("urgent", 1).priority(10), wants([any(1)]));
    site.run(60);
    site.clean_up();
    let mut evicted = site.evicted();
    evicted.sort_unstable();
    assert_eq!((evicted, &*site.devices_of("urgent")), (vec!["x", "y"], "fabric/h100-0"));
}

#[test]
fn a_network_attached_device_whose_pod_is_leaving_another_node_is_kept_for_the_preemptor() {
    let mut site = Site::new([]);
    site.nodes(2, 4);
    site.publish(DeviceSlice { reach: Some(Reach::All), ..slice("fabric", gpus(1, "h100")) });
    site.start("old", wants([any(1)]));
    let own = site.node_of("old").unwrap().to_owned();
    let leaving = using(pod("old", 1), "old").on(&own).terminating(site.after(120));
    site.add(leaving);
    site.apply(Input::Node(Box::new(NodeUpdate { cordoned: Some(true), ..node(&own, 4) })));
    site.submit(pod("urgent", 1).priority(10), wants([any(1)]));
    site.run(60);
    assert!(site.message("urgent").contains("Room is being made"), "{}", site.message("urgent"));
    site.finish("old");
    site.clean_up();
    assert_eq!(site.devices_of("urgent"), "fabric/h100-0");
}

#[test]
fn a_preemptor_waits_for_its_victims_claim_and_evicts_nobody_else_meanwhile() {
    let mut site = Site::new([slice("n1", gpus(2, "h100")), slice("n2", gpus(1, "t4"))]);
    for (name, kind) in [("old", "h100"), ("other", "t4"), ("young", "h100")] {
        site.start(name, wants([model(1, kind)]));
        site.run(10);
    }
    site.add(pod("bystander", 1).on("n1"));
    site.submit(pod("urgent", 1).priority(10), wants([model(1, "h100")]));
    site.run(60);
    site.submit(pod("replacement", 1), wants([model(1, "h100")]));
    site.run(60);
    assert_eq!((site.evicted(), site.node_of("urgent")), (vec!["young"], None));
    assert!(site.message("urgent").contains("Room is being made"), "{}", site.message("urgent"));
    site.clean_up();
    assert_eq!((&*site.devices_of("urgent"), site.node_of("replacement")), ("n1/h100-1", None));
}

#[test]
fn nobody_is_evicted_for_a_device_that_would_not_come_free() {
    let mut site = Site::new([slice("n1", gpus(3, "h100"))]);
    site.start("shares-with-a-stranger", wants([any(1)]));
    site.edit_claim("shares-with-a-stranger", |claim| claim.reserved_for.push("stranger".into()));
    site.start("allocated-by-hand", wants([any(1)]));
    site.edit_claim("allocated-by-hand", |claim| claim.kept_allocated = true);
    site.claim("shared", wants([any(1)]));
    site.add(using(pod("low", 1), "shared"));
    site.add(using(pod("high", 1).priority(20), "shared"));
    site.run(0);
    site.submit(pod("urgent", 1).priority(10), wants([any(1)]));
    site.run(60);
    assert!(site.evicted().is_empty());
    site.submit(pod("highest", 1).priority(30), wants([any(1)]));
    site.run(60);
    assert_eq!(BTreeSet::from_iter(site.evicted()), ["high", "low"].into());
    site.clean_up();
    assert_eq!(site.devices_of("highest"), "n1/h100-2");
}

#[test]
fn a_guarantee_of_a_flavor_is_taken_back_on_that_flavors_devices() {
    let mut site = flavored([with_quota("owner", &[("h100", 1)], &[]), queue("borrower", 0, 0)]);
    for at in 0..4 {
        site.submit(pod(&format!("b{at}"), 1).queue("borrower"), wants([any(1)]));
        site.run(10);
    }
    submit_many(&mut site, 2, "o", "owner", &wants([any(1)]));
    site.run(120);
    site.clean_up();
    site.run(120);
    assert_eq!(
        (site.evicted(), &*site.devices_of("o0"), site.node_of("o1")),
        (vec!["b1"], "n1/h100-1", None)
    );
}

/// The owner is guaranteed so many GPUs, and the borrower has all four.
fn borrowed(guaranteed: i64) -> Site {
    let owner = with_quota("owner", &[(ANY_GPU, guaranteed)], &[]);
    let mut site = flavored([owner, queue("borrower", 0, 0)]);
    site.class("other", "true", "");
    submit_many(&mut site, 4, "b", "borrower", &wants([any(1)]));
    site.run(10);
    site
}

fn of_other_class(count: u32) -> DeviceOption {
    DeviceOption { class: "other".into(), ..any(count) }
}

#[test]
fn all_of_a_pods_requests_count_against_the_guarantee_that_it_evicts_for() {
    for (guaranteed, evicted) in [(1, 0), (2, 2)] {
        let mut site = borrowed(guaranteed);
        site.submit(pod("o", 1).queue("owner"), wants([of_other_class(1), of_other_class(1)]));
        site.run(120);
        assert_eq!(site.evicted().len(), evicted);
    }
}

#[test]
fn a_gang_takes_its_guarantee_back_for_one_shared_claim() {
    let mut site = borrowed(2);
    site.claim("shared", wants([of_other_class(2)]));
    site.declare(gang("g", 3));
    for at in 0..3 {
        site.add(using(pod(&format!("o{at}"), 1).queue("owner").member("g", ""), "shared"));
    }
    site.run(120);
    site.clean_up();
    site.run(120);
    assert_eq!((site.evicted().len(), site.running("o")), (2, 3));
}

#[test]
fn a_max_holds_against_the_sum_of_a_pods_requests_and_its_extended_resource() {
    for (extended, requests) in [(0, 3), (2, 1)] {
        let mut site = flavored([with_quota("a", &[], &[("example.com/gpu", 2)])]);
        site.class("gpu", "true", "example.com/gpu");
        site.class("other", "true", "");
        let request = Resources::from_iter([("vcore", 1), ("example.com/gpu", extended)]);
        let pod =
            pod("p", 1).queue("a").with(|ask| Arc::make_mut(&mut ask.profile).request = request);
        site.submit(pod, wants(vec![of_other_class(1); requests]));
        site.run(5);
        assert_eq!(site.reason("p"), Some(WaitReason::QuotaExceeded), "{}", site.message("p"));
    }
}

#[test]
fn devices_are_held_for_a_large_pod_as_they_drain() {
    let mut site = Site::new([slice("n1", [gpus(2, "h100"), gpus(1, "t4")].concat())]);
    ["a", "b"].into_iter().for_each(|name| site.start(name, wants([model(1, "h100")])));
    site.start("large", wants([model(2, "h100")]));
    site.run(120);
    site.finish("a");
    site.clean_up();
    site.start("small", wants([model(1, "h100")]));
    site.start("unrelated", wants([any(1)]));
    assert_eq!((site.node_of("small"), &*site.devices_of("unrelated")), (None, "n1/t4-0"));
    site.finish("b");
    site.clean_up();
    site.run(5);
    assert_eq!((site.node_of("large"), site.node_of("small")), (Some("n1"), None));
}
