//! Which devices a pod gets.

use berth_engine::{CapacityEstimator, Template};

use super::*;

#[test]
fn no_device_is_given_twice_and_one_comes_free_only_when_its_claim_says_so() {
    let mut site = Site::new([slice("n1", gpus(2, "h100"))]);
    ["a", "b", "c"].into_iter().for_each(|name| site.submit(pod(name, 1), wants([any(1)])));
    site.run(0);
    assert_eq!(["a", "b", "c"].map(|it| site.devices_of(it)), ["n1/h100-0", "n1/h100-1", ""]);
    site.finish("a");
    site.run(1);
    assert_eq!(site.node_of("c"), None);
    site.clean_up();
    assert_eq!(site.devices_of("c"), "n1/h100-0");
    let count = &site.engine.snapshot().nodes().next().unwrap().devices[0];
    assert_eq!((&*count.class, count.total, count.allocated, count.free), ("gpu", 2, 2, 0));
}

#[test]
fn the_smallest_device_that_suffices_is_chosen_on_a_node_and_among_nodes() {
    let mixed = vec![gpu("big", "h100", "80Gi"), gpu("mid", "a100", "40Gi")];
    let mut site = Site::new([slice("n1", mixed), slice("n2", vec![gpu("small", "t4", "16Gi")])]);
    for (name, memory, expected) in
        [("a", "20Gi", "n1/mid"), ("b", "4Gi", "n2/small"), ("c", "4Gi", "n1/big")]
    {
        site.start(name, wants([share(memory)]));
        assert_eq!(site.devices_of(name), expected);
    }
}

#[test]
fn an_earlier_subrequest_outranks_a_smaller_device() {
    let mut site =
        Site::new([slice("n1", vec![gpu("t4", "t4", "16Gi")]), slice("n2", gpus(2, "h100"))]);
    let all_h100 = DeviceOption { count: None, ..model(1, "h100") };
    for name in ["a", "b"] {
        site.start(name, first_available([model(1, "b200"), all_h100.clone(), model(1, "t4")]));
    }
    assert_eq!([site.devices_of("a"), site.devices_of("b")], ["n2/h100-0 n2/h100-1", "n1/t4"]);
    assert_eq!(site.choices("a")[0].allocation.devices[0].request, "r0/s1");
}

#[test]
fn shares_are_packed_and_rounded_up_by_the_policy() {
    let mut devices = shareable(2);
    let policy = RequestPolicy {
        min: Some(amount("10Gi")),
        step: Some(amount("10Gi")),
        ..Default::default()
    };
    devices.iter_mut().for_each(|it| it.capacity[0].1.policy = Some(Box::new(policy.clone())));
    let mut site = Site::new([slice("n1", devices.clone()), slice("n2", devices)]);
    for (name, memory) in [("a", "35Gi"), ("b", "40Gi"), ("c", "1Gi"), ("d", "70Gi")] {
        site.start(name, wants([share(memory)]));
    }
    assert_eq!(
        ["a", "b", "c", "d"].map(|it| site.devices_of(it)),
        ["n1/h100-0", "n1/h100-0", "n1/h100-1", "n1/h100-1"]
    );
    assert_eq!(
        site.choices("a")[0].allocation.devices[0].share,
        Some(vec![("memory".into(), amount("40Gi"))])
    );
}

#[test]
fn cuts_are_packed_so_that_larger_ones_still_fit() {
    let mut site = Site::new([partitioned("n1", 2)]);
    for (name, profile) in [("a", "1g"), ("b", "1g"), ("c", "2g"), ("d", "4g"), ("e", "1g")] {
        site.start(name, wants([model(1, profile)]));
    }
    let expected = ["n1/0-1g-0", "n1/0-1g-1", "n1/0-2g-2", "n1/1-4g-0", ""];
    assert_eq!(["a", "b", "c", "d", "e"].map(|it| site.devices_of(it)), expected);
}

#[test]
fn alike_requests_of_two_claims_exchange_devices_to_make_way_for_admin_access() {
    let mut site = Site::new([slice("n1", [gpus(1, "a"), gpus(1, "b")].concat())]);
    site.claim("first", wants([any(1)]));
    site.claim("second", wants([any(1), DeviceOption { admin_access: true, ..model(1, "b") }]));
    let both = using(using(pod("p", 1), "first"), "second");
    site.add(both.rules(|rules| rules.device_claims[1].entry = "other".into()));
    site.run(1);
    assert_eq!(site.devices_of("p"), "n1/b-0 n1/a-0 n1/b-0");
}

#[test]
fn cuts_that_must_share_a_parent_find_the_one_gpu_with_room() {
    let mut site = Site::new([partitioned("n1", 8)]);
    site.start("a", wants([model(25, "1g")]));
    site.start("b", constrained(wants([model(2, "1g"), model(1, "2g")]), "parent", false));
    assert_eq!(site.devices_of("b"), "n1/7-1g-2 n1/7-1g-3 n1/7-2g-0");
}

#[test]
fn a_search_with_no_answer_is_settled_by_counting_and_not_by_giving_up() {
    let numbered = |(at, mut device): (usize, Device)| {
        device.attributes.push(("index".into(), Attribute::Int(at as i64)));
        device.attributes.push(("root".into(), Attribute::Int(at as i64 % 24)));
        device
    };
    let devices = |count| gpus(count, "h100").into_iter().enumerate().map(numbered).collect();
    let all_but = |at| DeviceOption { selectors: vec![cel(&format!("A.index != {at}"))], ..any(1) };
    for (published, spec) in [
        (slice("n1", devices(12)), wants([any(13)])),
        (a100s("n1", 4), wants([model(9, "1g"), model(4, "2g"), model(4, "3g")])),
        (slice("n1", devices(30)), wants([any(16), any(15)])),
        (slice("n1", devices(30)), wants((0..31).map(all_but))),
        (slice("n1", devices(96)), constrained(wants([any(25)]), "root", true)),
        (slice("n1", devices(96)), constrained(wants([any(2), any(3)]), "root", false)),
        (
            slice("n1", shareable(24)),
            wants([vec![share("50Gi"); 24], vec![share("39Gi")]].concat()),
        ),
    ] {
        let mut site = Site::new([published]);
        site.start("a", spec);
        assert_eq!(
            site.explain("a").summary,
            "0/1 nodes are available: 1 cannot allocate all claims."
        );
    }
}

#[test]
fn many_shares_of_one_pod_are_packed_or_refused_without_running_out_of_steps() {
    for (small, count, large, fits) in
        [("20Gi", 8, "60Gi", true), ("30Gi", 8, "50Gi", true), ("30Gi", 9, "30Gi", false)]
    {
        let mut site = Site::new([slice("n1", shareable(8))]);
        site.start("a", wants([vec![share(small); count], vec![share(large); 8]].concat()));
        assert_eq!(site.node_of("a").is_some(), fits, "{small} and {large}");
        assert!(fits || !site.message("a").contains("timed out"), "{}", site.message("a"));
    }
}

#[test]
fn a_layout_of_cuts_that_fills_its_gpus_is_allocated_whole_in_whatever_order_it_is_written() {
    for (gpus, largest) in [(3, "3g"), (4, "3g"), (8, "4g")] {
        let ones = if largest == "3g" { 2 * gpus } else { gpus };
        let mut site = Site::new([a100s("n1", gpus as usize)]);
        site.start("a", wants([model(ones, "1g"), model(gpus, "2g"), model(gpus, largest)]));
        let given = site.devices_of("a").split_whitespace().count() as u32;
        assert_eq!(given, ones + 2 * gpus, "{}", site.message("a"));
    }
}

#[test]
fn a_gang_of_single_cuts_fills_its_gpus() {
    let mut site = Site::new([a100s("n1", 4)]);
    site.declare(gang("g", 16));
    for (at, cut) in [&["1g"; 8][..], &["2g"; 4], &["3g"; 4]].concat().into_iter().enumerate() {
        site.submit(pod(&format!("m{at}"), 1).member("g", ""), wants([model(1, cut)]));
    }
    site.run(0);
    assert_eq!(site.running("m"), 16, "{}", site.message("m0"));
    assert!((0..16).all(|at| !site.devices_of(&format!("m{at}")).is_empty()));
}

#[test]
fn pairs_that_must_each_match_are_counted_by_the_values_that_they_have_in_common() {
    let rooted = |kind: &str, root: i64| {
        let mut device = gpu(&format!("{kind}-{root}"), kind, "80Gi");
        device.attributes.push(("root".into(), Attribute::Int(root)));
        device
    };
    let devices = (0..8).flat_map(|root| [rooted("h100", root), rooted("nic", root + 1)]);
    let mut site = Site::new([slice("n1", devices.collect())]);
    for (name, pairs) in [("eight", 8), ("seven", 7)] {
        let mut spec = wants((0..pairs).flat_map(|_| [model(1, "h100"), model(1, "nic")]));
        for pair in 0..pairs {
            spec = constrained(spec, "root", false);
            spec.constraints[pair].requests =
                [0, 1].map(|it| format!("r{}", 2 * pair + it).into()).into();
        }
        site.start(name, spec);
    }
    assert!(site.message("eight").contains("matchAttribute"), "{}", site.message("eight"));
    assert_eq!(site.node_of("seven"), Some("n1"));
}

#[test]
fn a_gang_that_shares_a_claim_finds_the_node_that_takes_it_all() {
    for busy in ["n1", "n2"] {
        let mut site = Site::new([slice("n1", gpus(1, "h100")), slice("n2", gpus(1, "h100"))]);
        site.add(pod("busy", 30).on(busy));
        site.claim("shared", wants([any(1)]));
        site.declare(gang("g", 3));
        for at in 0..3 {
            site.add(using(pod(&format!("m{at}"), 20).priority(10).member("g", ""), "shared"));
        }
        site.run(60);
        assert_eq!((site.running("m"), site.evicted().len()), (3, 0));
    }
}

#[test]
fn a_gang_that_shares_a_claim_clears_the_node_that_could_take_it_all() {
    let mut site = Site::new([slice("n1", gpus(1, "h100")), slice("n2", gpus(1, "h100"))]);
    site.add(pod("high", 30).priority(20).on("n1"));
    site.add(pod("low", 60).on("n2"));
    site.claim("shared", wants([any(1)]));
    site.declare(gang("g", 3));
    for at in 0..3 {
        site.add(using(pod(&format!("m{at}"), 20).priority(10).member("g", ""), "shared"));
    }
    site.run(60);
    assert_eq!((site.running("m"), site.evicted()), (3, vec!["low"]));
}

#[test]
fn a_gang_settles_for_later_subrequests_to_fit() {
    let mut site = Site::new([slice("n1", gpus(2, "h100"))]);
    site.declare(gang("g", 2));
    for name in ["m0", "m1"] {
        site.submit(pod(name, 1).member("g", ""), first_available([any(2), any(1)]));
    }
    site.run(0);
    let mut given = ["m0", "m1"].map(|it| site.devices_of(it));
    given.sort();
    assert_eq!(given, ["n1/h100-0", "n1/h100-1"]);
}

#[test]
fn a_search_that_counting_cannot_settle_is_bounded() {
    let sized = |at| Device {
        shareable: true,
        ..gpu(&format!("d{at}"), "h100", &format!("{}Mi", 80_000 + at))
    };
    let mut site = Site::new([slice("n1", (0..24).map(sized).collect())]);
    let large = (0..24).map(|at| share(&format!("{}Mi", 50_000 + at)));
    site.start("a", wants(large.chain([share("39Gi")])));
    assert!(
        site.message("a").contains("timed out trying to allocate devices"),
        "{}",
        site.message("a")
    );
}

#[test]
fn an_extended_resource_comes_from_the_plugin_where_there_is_one_and_else_from_devices() {
    let mut site = Site::new([slice("n1", gpus(3, "h100"))]);
    let amounts =
        |gpus| Resources::from_iter([("vcore", 4_000), ("pods", 1), ("example.com/gpu", gpus)]);
    site.apply(Input::Node(Box::new(NodeUpdate {
        allocatable: Some(amounts(2)),
        ..node("plugin", 0)
    })));
    site.add_many(3, pod("p", 0).with(|ask| Arc::make_mut(&mut ask.profile).request = amounts(2)));
    site.run(0);
    assert_eq!((site.running("p"), site.node_of("p-0")), (1, Some("plugin")));
    site.class("gpu", "true", "example.com/gpu");
    site.run(1);
    assert_eq!((site.running("p"), &*site.devices_of("p-1")), (2, "n1/h100-0 n1/h100-1"));
    assert_eq!(site.choices("p-1")[0].claim, ChosenFor::ExtendedResources);
    assert!(
        site.explain("p-2").summary.contains(
            "1 Insufficient example.com/gpu, 1 Too many pods, 1 cannot allocate all claims"
        )
    );
}

#[test]
fn a_decision_is_withdrawn_when_another_claim_is_seen_to_have_its_device() {
    let mut site = Site::new([slice("n1", gpus(2, "h100"))]);
    ["a", "b"].into_iter().for_each(|name| site.submit(pod(name, 1), wants([any(1)])));
    site.settle();
    site.allocate("a");
    let taken = site.choices("b")[0].allocation.clone();
    site.edit_claim("theirs", |claim| claim.allocation = Some(taken));
    site.settle();
    let withdrawn = site
        .outputs
        .iter()
        .filter_map(|it| if let Output::Withdrawal { key, .. } = it { Some(key) } else { None });
    assert_eq!(Vec::from_iter(withdrawn), ["b"]);
}

#[test]
fn a_pod_keeps_its_allocation_after_a_refused_bind_and_asks_to_lose_it_when_it_pins_the_pod() {
    let mut site = Site::new([slice("n1", gpus(2, "h100")), slice("n2", gpus(2, "h100"))]);
    site.submit(pod("a", 1), wants([any(1)]));
    site.settle();
    site.allocate("a");
    site.answer("a", BindOutcome::Refused("no".into()));
    site.wait(2);
    assert_eq!((site.decisions().count(), &*site.devices_of("a")), (2, "n1/h100-0"));
    site.add(pod("big", 64).on("n1"));
    site.answer("a", BindOutcome::Withdrawn);
    site.run(0);
    let pinning = site.outputs.iter().rev().find_map(|it| match it {
        Output::Waiting { pinning_claims, .. } => Some(pinning_claims.clone()),
        _ => None,
    });
    assert_eq!(pinning.unwrap(), ["a"]);
    assert!(
        site.message("a").contains("1 resourceclaim not available on the node"),
        "{}",
        site.message("a")
    );
    site.clean_up();
    assert_eq!(site.devices_of("a"), "n2/h100-0");
}

#[test]
fn a_gang_gets_all_its_devices_or_none_and_its_members_can_share_a_claim() {
    let mut site = Site::new([slice("n1", gpus(3, "h100")), slice("n2", gpus(1, "h100"))]);
    site.declare(gang("g", 3));
    (0..3).for_each(|at| site.submit(pod(&format!("m{at}"), 1).member("g", ""), wants([any(2)])));
    site.run(0);
    assert_eq!(site.running("m"), 0);
    site.declare(gang("s", 2));
    site.claim("shared", wants([any(3)]));
    (0..2).for_each(|at| site.add(using(pod(&format!("s{at}"), 1).member("s", ""), "shared")));
    site.run(0);
    assert_eq!((site.node_of("s0"), site.node_of("s1")), (Some("n1"), Some("n1")));
    assert_eq!(site.choices("s0"), site.choices("s1"));
}

#[test]
fn a_late_member_keeps_its_stand_ins_room_until_its_claim_is_made() {
    let mut site = Site::new([slice("n1", gpus(2, "h100"))]);
    site.declare(task_groups("g", &[("all", 2, 32)]));
    site.submit(pod("m0", 32).member("g", "all"), wants([any(1)]));
    site.run(0);
    site.add(pod("other", 32));
    site.add(using(pod("m1", 32).member("g", "all"), "m1"));
    site.run(1);
    assert!(site.message("m1").contains("ResourceClaim m1"), "{}", site.message("m1"));
    site.claim("m1", wants([any(1)]));
    site.run(0);
    assert_eq!((site.running("m"), site.running("other")), (2, 0));
}

#[test]
fn a_gangs_members_are_given_a_nodes_devices_together() {
    for (first, second) in [("a", "b"), ("b", "a")] {
        let mut site =
            Site::new([slice("n1", vec![gpu("t4", "t4", "16Gi"), gpu("h100", "h100", "80Gi")])]);
        site.declare(gang("g", 2));
        site.submit(pod(first, 1).member("g", ""), wants([any(1)]));
        site.submit(pod(second, 1).member("g", ""), wants([model(1, "t4")]));
        site.run(0);
        assert_eq!([site.devices_of(first), site.devices_of(second)], ["n1/h100", "n1/t4"]);
    }
}

#[test]
fn a_gang_takes_the_tightest_rack_by_its_free_devices() {
    let mut site = Site::new(
        [("n1", 8), ("n2", 3), ("n3", 4)].map(|(node, count)| slice(node, gpus(count, "h100"))),
    );
    let topology = Some(GangTopology { key: "kubernetes.io/hostname".into(), preferred: false });
    site.declare(Gang { topology, ..gang("g", 2) });
    (0..2).for_each(|at| site.submit(pod(&format!("m{at}"), 1).member("g", ""), wants([any(2)])));
    site.run(0);
    assert_eq!([site.node_of("m0"), site.node_of("m1")], [Some("n3"); 2]);
}

#[test]
fn other_pods_keep_off_the_nodes_that_have_accelerators() {
    let mut site = Site::new([slice("a-gpu", gpus(1, "h100"))]);
    site.node("b-plain", 4);
    site.add_many(5, pod("p", 1));
    site.run(0);
    assert_eq!(site.placed.values().filter(|node| *node == "b-plain").count(), 4);
    assert_eq!(site.node_of("p-4"), Some("a-gpu"));
}

#[test]
fn the_count_of_room_is_that_of_the_devices() {
    let mut site = Site::new([slice("n1", shareable(2)), partitioned("n2", 1)]);
    site.start("a", wants([DeviceOption { capacity: share("30Gi").capacity, ..model(1, "h100") }]));
    site.store("half", ObjectBody::DeviceClaimTemplate(wants([share("20Gi")]).into()), false);
    let mut estimator = CapacityEstimator::default();
    estimator.follow(&site.engine.snapshot());
    let mut copies = |used| {
        let profile = pod("t", 1).rules(|rules| rules.device_claims = vec![used]).ask.profile;
        estimator.fit(&Template { profile, ..Template::default() }, 100).copies
    };
    // Two and four shares, and two cuts.
    assert_eq!(copies(DeviceClaimUse { template_name: "half".into(), ..Default::default() }), 8);
    assert_eq!(
        copies(DeviceClaimUse {
            template: Some(wants([model(3, "1g")]).into()),
            ..Default::default()
        }),
        1
    );
    assert_eq!(copies(DeviceClaimUse { template_name: "absent".into(), ..Default::default() }), 0);
}
