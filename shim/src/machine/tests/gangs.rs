//! Gang declarations, binds at a barrier, and placeholders.

use super::bench::*;

const SPARK: &str = "default/application/app";

fn kueue(name: &str, count: &str) -> Value {
    let pod = labelled(pod(name), json!({"kueue.x-k8s.io/pod-group-name": "g"}));
    annotated(pod, json!({"kueue.x-k8s.io/pod-group-total-count": count}))
}

fn in_group(name: &str, group: &str) -> Value {
    annotated(pod(name), json!({"yunikorn.apache.org/task-group-name": group}))
}

fn driver() -> Value {
    let groups = json!([
        {"name": "driver", "minMember": 1, "minResource": {"cpu": "1"}},
        {"name": "executor", "minMember": 2, "minResource": {"cpu": "2"}},
    ]);
    let declaration = json!({"yunikorn.apache.org/task-groups": groups.to_string()});
    annotated(in_group("driver", "driver"), declaration)
}

fn pod_groups() -> [(Kind, &'static str, Value); 2] {
    let coscheduled = labelled(pod("a"), json!({"scheduling.x-k8s.io/pod-group": "g"}));
    let volcanic = annotated(pod("a"), json!({"scheduling.k8s.io/group-name": "g"}));
    [
        (Kind::CoschedulingPodGroup, "default/podgroup/g", coscheduled),
        (Kind::VolcanoPodGroup, "default/volcano/g", volcanic),
    ]
}

fn executors_absent(bench: &mut Bench, count: u32) {
    let absent = pb::AbsentMembers { gang: SPARK.into(), group: "executor".into(), count };
    bench.reply(Reply::AbsentMembers(absent));
}

fn created(bench: &mut Bench, time: Time) -> Vec<Value> {
    let pod = |(_, write)| if let Write::CreatePod { pod, .. } = write { Some(pod) } else { None };
    bench.run_for(time).into_iter().filter_map(pod).collect()
}

#[test]
fn a_gang_is_declared_before_its_first_member_and_removed_after_its_last() {
    let mut bench = Bench::new();
    bench.apply(kueue("a", "2"));
    bench.apply(kueue("b", "2"));
    assert_eq!(bench.told(), ["add app", "gang default/kueue/g =2", "ask a in g", "ask b in g"]);
    bench.delete("a");
    bench.delete("b");
    assert_eq!(
        bench.told(),
        ["release a", "release b", "remove app", "remove gang default/kueue/g"]
    );
    assert!(bench.shim.gangs.is_empty());
}

#[test]
fn a_finished_member_is_counted_before_its_release_and_again_after_a_restart() {
    let mut bench = Bench::new();
    bench.given([on("n1", kueue("a", "2")), on("n1", kueue("b", "2"))]);
    bench.patch("a", json!({"status": {"phase": "Succeeded"}}));
    assert_eq!(bench.told(), ["gang default/kueue/g =2-1", "release a"]);
    bench.connect();
    let state = ["add app", "gang default/kueue/g =2-1", "ask b on n1 in g", "complete"];
    assert_eq!(bench.told()[2..], state);
}

#[test]
fn a_member_that_ends_because_it_is_deleted_or_evicted_has_not_finished() {
    let deleted = json!({"deletionTimestamp": "1970-01-01T00:00:00Z"});
    let disrupted = json!([{"type": "DisruptionTarget", "status": "True"}]);
    for end in [
        json!({"metadata": deleted, "status": {"phase": "Failed"}}),
        json!({"metadata": deleted, "status": {"phase": "Succeeded"}}),
        json!({"status": {"phase": "Failed", "conditions": disrupted}}),
    ] {
        let mut bench = Bench::new();
        bench.given([on("n1", kueue("a", "2")), on("n1", kueue("b", "2"))]);
        bench.patch("a", end);
        assert_eq!(bench.told(), ["release a"]);
        bench.connect();
        assert!(bench.told().contains(&"gang default/kueue/g =2".to_owned()));
    }
}

#[test]
fn a_pod_group_may_come_after_its_pods_and_change() {
    for (kind, id, member) in pod_groups() {
        let mut bench = Bench::new();
        bench.apply(member);
        assert_eq!(bench.told(), ["add app", "ask a in g"]);
        for count in [3, 3, 2] {
            bench.apply(object(kind, "g", json!({"spec": {"minMember": count}})));
        }
        assert_eq!(bench.told(), [format!("gang {id} =3"), format!("gang {id} =2")]);
    }
}

#[test]
fn a_malformed_pod_group_is_a_fault_until_it_is_put_right() {
    for (kind, id, member) in pod_groups() {
        let mut bench = Bench::new();
        bench.given([object(kind, "g", json!({"spec": {"minMember": -1}}))]);
        bench.apply(member);
        let ask = bench.told().remove(1);
        assert!(ask.starts_with("ask a fault: spec.minMember of PodGroup g"), "{ask}");
        bench.patch("g", json!({"spec": {"minMember": 2}}));
        assert_eq!(bench.told(), [format!("gang {id} =2"), "ask a in g".into()]);
    }
}

#[test]
fn a_pod_groups_topology_outranks_its_pods() {
    let (kind, _, member) = pod_groups().into_iter().next().unwrap();
    let mut bench = Bench::new();
    bench.given([object(kind, "g", json!({"spec": {"minMember": 2}}))]);
    bench.apply(annotated(member, json!({"berth.dev/gang-topology-preferred": "zone"})));
    bench.patch("g", annotated(json!({}), json!({"berth.dev/gang-topology-required": "rack"})));
    let topology = |update| match update {
        Update::Gang(gang) => Some((gang.topology_key, gang.topology_preferred)),
        _ => None,
    };
    let topologies: Vec<_> = bench.updates().into_iter().filter_map(topology).collect();
    assert_eq!(topologies, [("zone".into(), true), ("rack".into(), false)]);
}

#[test]
fn members_that_came_before_the_task_groups_join_them_and_strangers_are_rejected() {
    let mut bench = Bench::new();
    bench.apply(in_group("early", "executor"));
    assert_eq!(bench.told(), ["add app", "ask early"]);
    bench.apply(driver());
    let gang = format!("gang {SPARK} driver=1 executor=2");
    assert_eq!(bench.told(), [&gang, "ask driver in app", "ask early in app"]);
    bench.apply(in_group("stray", "reducer"));
    assert_eq!(bench.told(), [r#"ask stray fault: The application has no task group "reducer""#]);
}

#[test]
fn no_member_is_bound_if_one_has_gone_before_the_decision_arrives() {
    for gone in ["a", "b", "c"] {
        let mut bench = Bench::new();
        bench.given(["a", "b", "c"].map(|name| kueue(name, "3")));
        bench.delete(gone);
        for member in ["a", "b", "c"] {
            bench.decide_with(member, "n1", |decision| decision.gang_decisions = 3);
        }
        assert_eq!(bench.writes(), NOTHING);
        assert_eq!(bench.told().iter().filter(|it| it.ends_with("Withdrawn")).count(), 3);
    }
}

#[test]
fn placeholders_stand_in_only_for_members_still_absent_after_the_grace() {
    let mut bench = Bench::new();
    bench.given([driver()]);
    executors_absent(&mut bench, 2);
    assert!(created(&mut bench, SECOND).is_empty());
    bench.apply(in_group("prompt", "executor"));
    let [placeholder] = &created(&mut bench, 60 * SECOND)[..] else { panic!("not exactly one") };
    assert_eq!(placeholder["metadata"]["ownerReferences"][0]["uid"], "driver");
    assert_eq!(placeholder["spec"]["containers"][0]["resources"]["requests"]["cpu"], "2");

    bench.apply(placeholder.clone());
    let name = placeholder["metadata"]["name"].as_str().unwrap();
    assert_eq!(bench.told().pop().unwrap(), format!("ask {name} in app"));
    bench.delete("driver");
    bench.delete("prompt");
    bench.pass(2 * SECOND);
    assert_eq!(bench.writes(), [format!("delete {name}")]);
}

#[test]
fn a_refused_placeholder_is_tried_again_later() {
    let mut bench = Bench::new();
    bench.given([driver()]);
    executors_absent(&mut bench, 1);
    bench.pass(2 * SECOND);
    assert_eq!(bench.writes(), ["create"]);
    bench.answer(refused(403, "exceeded quota"));
    assert_eq!([29, 1, 600].map(|time| created(&mut bench, time * SECOND).len()), [0, 1, 0]);
}

#[test]
fn a_topology_or_a_larger_count_holds_whichever_member_brings_it() {
    let in_rack = annotated(kueue("a", "2"), json!({"berth.dev/gang-topology-required": "rack"}));
    for members in [[in_rack.clone(), kueue("b", "3")], [kueue("b", "3"), in_rack]] {
        let mut bench = Bench::new();
        for member in members {
            bench.apply(member);
        }
        let (mut last, mut warnings) = (None, 0);
        for update in bench.updates() {
            match update {
                Update::Gang(gang) => last = Some((gang.topology_key, gang.groups[0].min_members)),
                Update::Ask(ask) => warnings += ask.warnings.len(),
                _ => {}
            }
        }
        assert_eq!((last, warnings), (Some(("rack".into(), 3)), 1));
    }
}

#[test]
fn a_new_shim_knows_from_the_binds_that_a_minimum_was_raised() {
    let mut old = Bench::new();
    old.given([kueue("a", "1")]);
    old.decide("a", "n1");
    old.writes();
    let Write::Bind { charge, .. } = old.accept().remove(0) else { panic!("not a bind") };
    for (count, raised_by) in [("1", 0), ("3", 2)] {
        let mut bench = Bench::unlisted(Mode::Schedule, |_| {});
        bench.apply(kueue("b", count));
        bench.apply(annotated(on("n1", kueue("a", count)), json!({"berth.dev/charge": charge})));
        bench.listed();
        bench.connect();
        let last = bench.updates().into_iter().rev().find_map(|update| match update {
            Update::Gang(gang) => Some(gang.raised_by),
            _ => None,
        });
        assert_eq!(last, Some(raised_by));
    }
}
