//! Allocating ResourceClaims before a bind, and undoing that.

use super::bench::*;
use crate::objects::CLAIM_FINALIZER;
use pb::waiting::Reason;

fn claim(name: &str) -> Value {
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpus"}});
    object(Kind::ResourceClaim, name, json!({"spec": {"devices": {"requests": [request]}}}))
}

fn claiming(name: &str, claim: &str) -> Value {
    merged(
        pod(name),
        json!({"spec": {"resourceClaims": [{"name": "c", "resourceClaimName": claim}]}}),
    )
}

fn chosen(request: &str, device: &str) -> pb::AllocatedDevice {
    let [request, driver, pool, device, class] =
        [request, "d", "n1", device, "gpus"].map(String::from);
    pb::AllocatedDevice { request, driver, pool, device, class, ..Default::default() }
}

fn choice(claim: &str, devices: Vec<pb::AllocatedDevice>) -> Vec<pb::DeviceChoice> {
    let allocation = Some(pb::DeviceAllocation { devices, reach: None });
    vec![pb::DeviceChoice { claim: claim.into(), claim_uid: claim.into(), allocation }]
}

/// The pods `a` and `b` name the claim `x`. The device `slow` has binding conditions.
fn cluster() -> Bench {
    let slow = json!({"name": "slow", "bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]});
    let devices = json!([{"name": "g0"}, {"name": "g1"}, {"name": "g2"}, slow]);
    let slice = json!({"spec": {"driver": "d", "pool": {"name": "n1"}, "nodeName": "n1", "devices": devices}});
    let mut bench = Bench::new();
    bench.given([
        object(Kind::DeviceClass, "gpus", json!({})),
        object(Kind::ResourceSlice, "slice", slice),
    ]);
    bench.given([claim("x"), claiming("a", "x"), claiming("b", "x")]);
    bench
}

fn decided(device: &str) -> Bench {
    let mut bench = cluster();
    give(&mut bench, "a", "x", device, 0);
    bench
}

fn give(bench: &mut Bench, pod: &str, claim: &str, device: &str, gang_decisions: u32) -> u64 {
    bench.decide_with(pod, "n1", |decision| {
        decision.devices = choice(claim, vec![chosen("gpu", device)]);
        decision.gang_decisions = gang_decisions;
    })
}

/// Has the watch show a write.
fn show(bench: &mut Bench, write: &Write) {
    match write {
        Write::Claim { claim, edit } => {
            let patch = match edit {
                ClaimEdit::SetFinalizers(names) => json!({"metadata": {"finalizers": names}}),
                ClaimEdit::Allocate(allocation, first) => {
                    json!({"status": {"allocation": allocation, "reservedFor": [first]}})
                }
                ClaimEdit::Reserve(all) => json!({"status": {"reservedFor": all}}),
                ClaimEdit::Deallocate => json!({"status": null}),
                ClaimEdit::Delete => return bench.delete(&claim.name),
            };
            bench.patch(&claim.name, patch);
        }
        Write::CreateClaim { claim, .. } => bench.apply(claim.clone()),
        Write::NameClaim { pod, claim } => {
            bench.patch(&pod.name, json!({"status": {"extendedResourceClaimStatus": claim}}));
        }
        Write::Status { pod, patch } => {
            bench.patch(&pod.name, json!({"status": {"nominatedNodeName": patch.nominated_node}}));
        }
        _ => {}
    }
}

/// Lets the writes under way succeed and be seen, and gives those that follow.
fn step(bench: &mut Bench) -> Vec<String> {
    bench.accept().iter().for_each(|write| show(bench, write));
    bench.writes()
}

/// Goes on until nothing is left to write, or a bind is under way. Gives all but status patches.
fn run(bench: &mut Bench) -> Vec<String> {
    let mut writes = bench.writes();
    while bench.unanswered.iter().all(|it| !matches!(it.1, Write::Bind { .. }))
        && !bench.unanswered.is_empty()
    {
        writes.extend(step(bench));
    }
    writes.retain(|write| !write.starts_with("status"));
    writes
}

/// The allocation of `x` is on its way.
fn allocating() -> Bench {
    let mut bench = decided("g0");
    assert_eq!(bench.writes(), ["x@1: protect"]);
    assert_eq!(step(&mut bench), ["x@2: allocate for a"]);
    assert_eq!(bench.told(), ["x has g0"]);
    bench
}

#[test]
fn a_pod_is_bound_in_three_writes_once_the_watch_shows_its_allocation() {
    let mut bench = allocating();
    let allocation = bench.accept().remove(0);
    assert_eq!(bench.writes(), NOTHING);
    show(&mut bench, &allocation);
    assert_eq!(bench.writes(), ["bind a@1 to n1"]);
    bench.accept();
    assert_eq!(bench.told(), ["a Bound"]);
    assert!(bench.run_for(700 * SECOND).is_empty() && bench.shim.binds_are_over());
}

#[test]
fn a_pod_whose_write_hangs_is_nominated() {
    let mut bench = allocating();
    bench.pass(SECOND);
    assert_eq!(bench.writes(), ["status a@1 nominating n1"]);
}

#[test]
fn a_device_stays_taken_while_its_allocation_may_land_whatever_becomes_of_the_pod_or_the_core() {
    let mut bench = allocating();
    let late = bench.answer(unknown());
    bench.delete("a");
    assert!(!bench.told().contains(&"x has none".into()) && !bench.shim.binds_are_over());
    bench.connect();
    assert!(bench.told().contains(&"x has g0".into()));
    assert_eq!(bench.writes(), ["x@2: unprotect"]);

    bench.answer(refused(409, "the object has been modified"));
    show(&mut bench, &late);
    assert_eq!(bench.told(), NOTHING);
    assert_eq!(run(&mut bench), ["x@3: deallocate", "x@4: unprotect"]);
    assert_eq!(bench.told(), ["x has none"]);
}

#[test]
fn a_lost_allocation_is_fenced_off_and_made_again() {
    let mut bench = allocating();
    bench.answer(unknown());
    bench.pass(SECOND);
    let expected = ["x@2: unprotect", "x@3: protect", "x@4: allocate for a", "bind a@2 to n1"];
    assert_eq!(run(&mut bench), expected);
}

#[test]
fn a_refused_allocation_frees_the_device_at_once() {
    let mut bench = allocating();
    bench.answer(refused(403, "forbidden"));
    assert_eq!(bench.told(), ["x has none", "a Refused: claim x: forbidden"]);
    assert_eq!(run(&mut bench), ["x@2: unprotect"]);
}

#[test]
fn another_schedulers_allocation_is_never_overwritten_or_doubled() {
    let allocated = |device| {
        let result = json!({"request": "gpu", "driver": "d", "pool": "n1", "device": device});
        json!({"status": {"allocation": {"devices": {"results": [result]}}}})
    };
    let mut bench = allocating();
    bench.answer(refused(409, "the object has been modified"));
    bench.patch("x", allocated("g1"));
    assert_eq!(bench.told(), ["x has none", "x has g1", "a Withdrawn"]);
    assert_eq!(run(&mut bench), NOTHING);

    let mut bench = decided("g0");
    bench.writes();
    bench.given([merged(claim("y"), allocated("g0"))]);
    assert_eq!(step(&mut bench), ["x@2: unprotect"]);
    assert_eq!(bench.told(), ["a Refused: claim x: device d/g0 has gone to another claim"]);
}

#[test]
fn a_refused_bind_frees_the_claim_and_the_next_decision_waits_for_that() {
    let mut bench = decided("g0");
    run(&mut bench);
    bench.answer(refused(403, "no"));
    give(&mut bench, "a", "x", "g0", 0);
    assert_eq!(run(&mut bench), ["x@3: deallocate", "x@4: allocate for a", "bind a@1 to n1"]);
}

#[test]
fn the_pods_of_a_shared_claim_reserve_it_in_turn_and_one_that_fails_leaves_it_to_the_other() {
    let mut bench = decided("g0");
    give(&mut bench, "b", "x", "g0", 0);
    assert_eq!(bench.writes(), ["x@1: protect"]);
    assert_eq!(step(&mut bench), ["x@2: allocate for a"]);
    assert_eq!(step(&mut bench), ["bind a@1 to n1", "x@3: reserve for ab"]);
    assert_eq!(step(&mut bench), ["bind b@1 to n1"]);
    bench.answer(refused(403, "no"));
    assert_eq!(run(&mut bench), ["x@4: reserve for a"]);
}

#[test]
fn a_gang_that_loses_one_claim_gives_back_the_others() {
    let mut bench = cluster();
    bench.given([claim("y"), claiming("c", "y")]);
    give(&mut bench, "a", "x", "g0", 2);
    give(&mut bench, "c", "y", "g1", 2);
    assert_eq!(bench.writes(), ["x@1: protect", "y@1: protect"]);
    assert_eq!(step(&mut bench), ["y@2: allocate for c", "x@2: allocate for a"]);
    let first = bench.answer(Outcome::Done { version: "3".into() });
    show(&mut bench, &first);
    assert_eq!(bench.writes(), NOTHING);
    bench.answer(refused(422, "invalid"));
    assert_eq!(run(&mut bench), ["y@3: deallocate", "x@2: unprotect", "y@4: unprotect"]);
}

#[test]
fn a_bind_waits_for_binding_conditions_and_a_failure_or_silence_frees_the_claim() {
    let waiting = || {
        let mut bench = decided("slow");
        bench.writes();
        step(&mut bench);
        let expected = ["status a@1 nominating n1", "event BindingConditionsPending a"];
        assert_eq!(step(&mut bench), expected);
        assert_eq!(step(&mut bench), NOTHING);
        bench.told();
        bench
    };
    let report = |bench: &mut Bench, kind: &str, status: &str| {
        let conditions = json!([{"type": kind, "status": status}]);
        let device =
            json!({"driver": "d", "pool": "n1", "device": "slow", "conditions": conditions});
        bench.patch("x", json!({"status": {"devices": [device]}}));
    };
    let mut bench = waiting();
    report(&mut bench, "Attached", "False");
    assert_eq!(bench.writes(), NOTHING);
    report(&mut bench, "Attached", "True");
    assert_eq!(bench.writes(), ["bind a@2 to n1"]);

    let mut bench = waiting();
    report(&mut bench, "Broken", "True");
    assert_eq!(bench.told().pop().unwrap(), "a Refused: claim x: device d/slow reports Broken");
    assert_eq!(run(&mut bench), ["x@4: deallocate", "x@5: unprotect"]);

    // The time counts from the allocation, under whichever core.
    let mut bench = waiting();
    bench.pass(500 * SECOND);
    bench.connect();
    give(&mut bench, "a", "x", "slow", 0);
    run(&mut bench);
    bench.pass(100 * SECOND);
    assert_eq!(run(&mut bench), ["x@3: deallocate", "x@4: unprotect"]);
}

#[test]
fn what_a_crash_left_allocated_is_freed_once_its_pod_waits() {
    let left = |finalizers: Value, consumer: Value, pinning: &[&str]| {
        let mut bench = cluster();
        let status = json!({"allocation": {}, "reservedFor": [consumer]});
        bench.patch("x", json!({"metadata": {"finalizers": finalizers}, "status": status}));
        bench.patch("a", json!({"status": {"nominatedNodeName": "n1"}}));
        assert_eq!(run(&mut bench), NOTHING);
        let pinning_claims = pinning.iter().map(ToString::to_string).collect();
        let (key, reason) = ("a".into(), Reason::Unschedulable.into());
        bench.reply(Reply::Waiting(pb::Waiting {
            key,
            reason,
            pinning_claims,
            ..Default::default()
        }));
        run(&mut bench)
    };
    let (own, other) = (json!({"uid": "a"}), json!({"uid": "other"}));
    assert_eq!(
        left(json!([CLAIM_FINALIZER]), own.clone(), &[]),
        ["x@2: deallocate", "x@3: unprotect"]
    );
    assert_eq!(left(json!([]), own.clone(), &[]), ["x@2: reserve for "]);
    assert_eq!(left(json!([]), own, &["x"]), ["x@2: deallocate"]);
    assert_eq!(left(json!([CLAIM_FINALIZER]), other, &["x"]), NOTHING);
}

#[test]
fn an_allocation_carries_configuration_tolerations_and_shares() {
    let mut bench = cluster();
    let opaque = |name: &str| json!({"driver": "d", "parameters": {"name": name}});
    let config = |requests: &[&str], name| json!({"requests": requests, "opaque": opaque(name)});
    let toleration = json!({"key": "k", "operator": "Exists", "value": "", "effect": "NoExecute", "tolerationSeconds": 5});
    let option =
        |name| json!({"name": name, "deviceClassName": "gpus", "tolerations": [toleration]});
    bench.patch("gpus", json!({"spec": {"config": [{"opaque": opaque("class")}]}}));
    bench.patch("x", json!({"spec": {"devices": {
        "requests": [{"name": "r", "firstAvailable": [option("big"), option("small")]}],
        "config": [config(&["r/big"], "lost"), config(&["r/small"], "won"), config(&["r"], "either")],
    }}}));
    let share = |device| {
        let consumed = [("memory".to_owned(), "1Gi".to_owned())].into();
        pb::AllocatedDevice { share: true, consumed, ..chosen("r/small", device) }
    };
    bench.decide_with("a", "n1", |it| it.devices = choice("x", vec![share("g0"), share("g1")]));
    bench.writes();
    step(&mut bench);
    let Write::Claim { edit: ClaimEdit::Allocate(allocation, _), .. } = bench.accept().remove(0)
    else {
        panic!("not an allocation");
    };
    let from = |source, config| merged(config, json!({"source": source}));
    let expected = [
        from("FromClass", config(&["r/small"], "class")),
        from("FromClaim", config(&["r/small"], "won")),
        from("FromClaim", config(&["r"], "either")),
    ];
    assert_eq!(allocation["devices"]["config"], json!(expected));
    let results = &allocation["devices"]["results"];
    assert_eq!(results[1]["tolerations"], json!([toleration]));
    assert_eq!(results[1]["consumedCapacity"], json!({"memory": "1Gi"}));
    assert_ne!(results[0]["shareID"], results[1]["shareID"]);
}

/// The pod `e` has been given three devices as `a.io/gpu`, and is being bound. Also gives its claim's name.
fn extended() -> (Bench, String) {
    let container = |name: &str, gpus| json!({"name": name, "resources": {"requests": {"a.io/gpu": gpus, "a.io/fpga": 0}}});
    let spec = json!({"initContainers": [container("init", 3)], "containers": [container("one", 1), container("two", 1)]});
    let mut bench = cluster();
    bench.given([merged(pod("e"), json!({"spec": spec}))]);
    let devices = ["g0", "g1", "g2"].map(|device| chosen("a.io/gpu", device));
    bench.decide_with("e", "n1", |decision| decision.devices = choice("", devices.into()));
    assert_eq!(bench.writes(), ["create claim", "name the claim of e"]);

    let Write::NameClaim { claim: Some(named), .. } = bench.unanswered[1].1.clone() else {
        panic!()
    };
    let mappings = named.request_mappings.iter();
    let mappings: Vec<_> =
        mappings.map(|it| format!("{} {}", it.container_name, it.request_name)).collect();
    let expected = [("init", 1), ("init", 2), ("init", 0), ("one", 1), ("two", 2)];
    assert_eq!(
        mappings,
        expected.map(|(name, index)| format!("{name} container-{index}-request-1"))
    );
    let name = named.resource_claim_name.to_string();
    assert!(name.starts_with("e-extended-resources-"));
    assert_eq!(run(&mut bench), [format!("{name}@1: allocate for e"), "bind e@2 to n1".into()]);
    (bench, name)
}

#[test]
fn an_extended_resource_gets_a_claim_that_stays_with_its_bound_pod() {
    let (mut bench, _) = extended();
    bench.accept();
    bench.show_bound("e", "n1");
    bench.connect();
    assert_eq!(run(&mut bench), NOTHING);
}

#[test]
fn the_claim_of_an_extended_resource_goes_with_its_decision() {
    for has_crashed in [false, true] {
        let (mut bench, name) = extended();
        if has_crashed {
            bench.answer(refused(429, "later"));
            bench.connect();
        } else {
            bench.answer(refused(403, "no"));
        }
        let expected = ["2: deallocate", "3: unprotect", "4: delete"];
        assert_eq!(run(&mut bench), expected.map(|edit| format!("{name}@{edit}")));
        bench.decide("e", "n2");
        assert_eq!(run(&mut bench), ["unname the claim of e", "bind e@3 to n2"]);
    }
}

#[test]
fn pods_with_claims_say_so_when_devices_cannot_be_read() {
    let mut bench = cluster();
    let list = |bench: &mut Bench, report: Option<Report>| {
        let kind = Kind::DeviceTaintRule;
        let reports = [Some(Report::Listing(kind)), report, Some(Report::Listed(kind))];
        reports.into_iter().flatten().for_each(|report| bench.shim.report(report));
        bench.told()
    };
    let told = list(&mut bench, Some(Report::Forbidden(Kind::DeviceTaintRule, "no".into())));
    assert!(told[0].starts_with("ask a fault: Devices cannot be read: add the rule"), "{told:?}");
    assert_eq!(list(&mut bench, None), ["ask a", "ask b"]);
}

#[test]
fn a_taint_rule_lasts_while_any_version_of_its_api_has_it() {
    let mut bench = Bench::new();
    let rule = |kind| object(kind, "rule", json!({}));
    bench.given([rule(Kind::DeviceTaintRule), rule(Kind::DeviceTaintRuleV1Beta2)]);
    for (kind, is_gone) in [(Kind::DeviceTaintRuleV1Beta2, false), (Kind::DeviceTaintRule, true)] {
        bench.shim.report(Report::Deleted(decoded(&rule(kind))));
        assert!(matches!(&bench.updates()[..], [Update::Object(it)] if it.deleted == is_gone));
    }
}

#[test]
fn statuses_only_trickle_while_claims_queue_to_be_written() {
    let mut bench = cluster();
    for index in 0..20 {
        let (name, claim_name) = (format!("p{index}"), format!("c{index}"));
        bench.given([claim(&claim_name), claiming(&name, &claim_name)]);
        give(&mut bench, &name, &claim_name, "g0", 0);
    }
    ["a", "b"].into_iter().for_each(|pod| bench.waits(pod, Reason::Unschedulable, "full"));
    let writes = bench.writes();
    assert_eq!(writes.iter().filter(|write| write.starts_with("status")).count(), 1, "{writes:?}");
}
