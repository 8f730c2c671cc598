//! What a pod is told when it cannot have its devices.

use super::*;

/// Checks the diagnosis of a new pod, and that the first remedy says this, if there is one.
#[track_caller]
fn assert_told(site: &mut Site, spec: DeviceRequests, diagnosis: &[&str], remedy: &str) {
    site.submit(pod("p", 1), spec);
    site.settle();
    let report = site.explain("p");
    for words in diagnosis {
        assert!(report.diagnosis.contains(words), "{}", report.diagnosis);
        assert!(site.message("p").contains(words), "{}", site.message("p"));
    }
    let remedies = Vec::from_iter(report.remedies.iter().map(|it| it.change.as_str()));
    assert!(
        remedies.iter().any(|it| it.contains(remedy)) || (remedy.is_empty() && remedies.is_empty()),
        "{remedies:?}"
    );
    site.finish("p");
}

#[test]
fn each_cause_is_told_apart_and_has_a_remedy_that_works() {
    let mut devices = [gpus(2, "h100"), gpus(1, "t4"), gpus(1, "l4")].concat();
    devices[3].taints.push(Taint {
        key: "xid".into(),
        value: "79".into(),
        effect: TaintEffect::NoSchedule,
    });
    let site = &mut Site::new([slice("n1", devices)]);
    site.node("plain", 8);
    let ruled_out = [
        "none passes the selector `device.attributes['gpu.example.com'].model == 'a100'`",
        "have model h100, l4 and t4",
    ];
    assert_told(site, wants([model(1, "a100")]), &ruled_out, "drop the selector");
    assert_told(
        site,
        wants([any(5)]),
        &["needs 5 devices of class gpu, and at most 4 on one node are published"],
        "to 3 devices",
    );
    assert_told(
        site,
        wants([model(1, "l4")]),
        &["a taint that it does not tolerate (xid=79:NoSchedule)"],
        "tolerate xid=79",
    );
    assert_told(
        site,
        wants([share("100Gi")]),
        &["none can give 100Gi memory", "gives 80Gi memory"],
        "to 80Gi memory",
    );
    assert_told(
        site,
        constrained(wants([any(3)]), "model", false),
        &["matchAttribute", "gpu.example.com/model"],
        "drop the constraint",
    );
    assert_told(site, wants([any(2), any(2)]), &["for all of them together"], "to 1 device");
    site.start("owner", wants([model(2, "h100")]));
    let freeing = "free the devices on n1 that are taken by claim default/owner";
    assert_told(
        site,
        wants([model(1, "h100")]),
        &["none is free (taken by claim default/owner)"],
        freeing,
    );
}

#[test]
fn a_shortage_of_capacity_or_counters_names_what_is_left_and_who_has_the_rest() {
    let site = &mut Site::new([slice("n1", shareable(1))]);
    site.start("owner", wants([share("50Gi")]));
    assert_told(
        site,
        wants([share("40Gi")]),
        &["enough capacity left", "30Gi memory", "default/owner"],
        "to 30Gi memory",
    );
    let site = &mut Site::new([partitioned("n1", 1)]);
    site.start("owner", wants([model(1, "1g")]));
    assert_told(
        site,
        wants([model(1, "4g")]),
        &["shared counters (slice-0)", "default/owner"],
        "default/owner",
    );
}

#[test]
fn a_bad_claim_holds_only_its_own_pod_and_says_why() {
    let site = &mut Site::new([slice("n1", gpus(1, "h100"))]);
    let selecting = |text: &str| wants([DeviceOption { selectors: vec![cel(text)], ..any(1) }]);
    let without = "do without the pod's claim main";
    assert_told(
        site,
        selecting("A.ecc"),
        &[".ecc` of request r0 fails on device h100-0: no such key: ecc"],
        without,
    );
    assert_told(site, selecting("A.model =="), &["does not compile"], without);
    assert_told(site, wants([any(33)]), &["at most 32"], without);
    let absent = first_available([any(1), DeviceOption { class: "absent".into(), ..any(1) }]);
    assert_told(site, absent, &["device class absent, which does not exist"], without);
    site.add(using(pod("late", 1), "made-later"));
    site.run(0);
    assert!(
        site.message("late").starts_with("ResourceClaim made-later does not exist."),
        "{}",
        site.message("late")
    );
    site.claim("made-later", wants([any(1)]));
    site.run(0);
    assert_eq!(site.devices_of("late"), "n1/h100-0");
}

#[test]
fn a_selector_that_fails_only_on_nodes_that_the_pod_keeps_off_does_not_hold_it() {
    let mut with_ecc = gpus(1, "h100");
    with_ecc[0].attributes.push(("ecc".into(), Attribute::Bool(true)));
    let mut site = Site::new([slice("n1", with_ecc), slice("n2", gpus(1, "t4"))]);
    let spec = wants([DeviceOption { selectors: vec![cel("A.ecc")], ..any(1) }]);
    site.start("anywhere", spec.clone());
    site.submit(pod("confined", 1).pinned("n1"), spec);
    site.run(0);
    assert_eq!((site.node_of("anywhere"), site.node_of("confined")), (None, Some("n1")));
}

#[test]
fn an_incomplete_or_invalid_pool_is_skipped_and_named_until_it_is_whole() {
    let site = &mut Site::new([slice("n1", [gpus(1, "h100"), gpus(1, "h100")].concat())]);
    assert_told(
        site,
        wants([any(1)]),
        &["pool gpu.example.com/n1 is invalid: duplicate device name h100-0"],
        "",
    );
    let half = |model| DeviceSlice { generation: 2, slice_count: 2, ..slice("n1", gpus(1, model)) };
    site.store("first", ObjectBody::DeviceSlice(half("t4").into()), false);
    site.start("a", wants([any(2)]));
    assert!(
        site.message("a").contains("is incomplete: it has 1 of 2 slices"),
        "{}",
        site.message("a")
    );
    site.store("second", ObjectBody::DeviceSlice(half("l4").into()), false);
    site.run(0);
    assert_eq!(site.devices_of("a"), "n1/t4-0 n1/l4-0");
}

#[test]
fn a_skipped_pool_is_named_when_the_other_nodes_devices_are_taken() {
    let half = DeviceSlice { slice_count: 2, ..slice("n1", gpus(2, "h100")) };
    let mut site = Site::new([half, slice("n2", gpus(1, "h100"))]);
    ["a", "b"].into_iter().for_each(|name| site.start(name, wants([any(1)])));
    assert!(
        site.message("b").contains("pool gpu.example.com/n1 is incomplete"),
        "{}",
        site.message("b")
    );
}

#[test]
fn a_constraint_on_an_attribute_that_no_device_has_says_so() {
    let mut site = Site::new([slice("n1", gpus(2, "h100"))]);
    site.start("a", constrained(wants([any(2)]), "modle", false));
    assert!(site.message("a").contains("no device has the attribute gpu.example.com/modle"));
}

#[test]
fn hidden_node_details_keep_other_tenants_claims_out_of_a_message() {
    let options = berth_engine::Options { hide_node_details: true, ..Default::default() };
    let mut site =
        Site::with(World::with(options, Default::default()), [slice("n1", gpus(1, "h100"))]);
    site.start("owner", wants([any(1)]));
    let template = Some(Arc::new(wants([any(1)])));
    let other = pod("p", 1).rules(|rules| {
        rules.device_claims = vec![DeviceClaimUse { template, ..Default::default() }]
    });
    site.add(other.with(|ask| Arc::make_mut(&mut ask.profile).namespace = "other".into()));
    site.run(0);
    let message = site.message("p");
    assert!(
        message.contains("other namespaces")
            && !message.contains("owner")
            && !message.contains("n1"),
        "{message}"
    );
}

#[test]
fn idle_devices_are_counted_by_their_driver_and_each_gets_a_cause() {
    use berth_engine::IdleCause::{NoDemand, Scattered};
    let mut site = Site::new([slice("n1", gpus(4, "h100")), partitioned("n2", 2)]);
    site.start("three", wants([model(3, "h100")]));
    site.start("cut", wants([model(1, "1g")]));
    site.submit(pod("two", 1), wants([model(2, "h100")]));
    site.settle();
    let [idle] = &site.engine.snapshot().idle_accelerators()[..] else { panic!("one driver") };
    assert_eq!((idle.resource.as_str(), idle.allocatable, idle.idle), (DRIVER, 6, 2));
    let parts = Vec::from_iter(idle.parts.iter().map(|it| (it.cause, it.count)));
    assert_eq!(parts, [(Scattered, 1), (NoDemand, 1)]);
}
