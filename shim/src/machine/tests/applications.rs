//! Which pods the core hears of, and under which application.

use super::bench::*;

fn added(bench: &mut Bench) -> berth_proto::si::v1::AddApplicationRequest {
    let request = |update| if let Update::AddApplication(it) = update { Some(it) } else { None };
    bench.updates().into_iter().find_map(request).expect("an application was added")
}

#[test]
fn another_schedulers_pod_matters_only_while_it_is_bound_or_nominated() {
    let mut bench = Bench::new();
    bench.apply(merged(pod("a"), json!({"spec": {"schedulerName": "other"}})));
    assert_eq!(bench.told(), NOTHING);
    bench.patch("a", json!({"status": {"nominatedNodeName": "n1"}}));
    bench.show_bound("a", "n1");
    bench.patch("a", json!({"status": {"phase": "Succeeded"}}));
    assert_eq!(bench.told(), ["ask a foreign", "ask a on n1 foreign", "release a"]);
}

#[test]
fn a_terminating_pod_stays_charged_only_if_it_is_bound() {
    let mut bench = Bench::new();
    bench.given([on("n1", pod("a")), pod("b")]);
    for name in ["a", "b"] {
        bench.patch(name, json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}));
    }
    assert_eq!(bench.told(), ["ask a on n1 terminating", "release b"]);
}

#[test]
fn heartbeats_and_readiness_send_nothing() {
    let mut bench = Bench::new();
    bench.given([on("n1", pod("a"))]);
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    bench.patch("n1", ready.clone());
    bench.patch("a", merged(ready, json!({"status": {"phase": "Running"}})));
    assert_eq!(bench.told(), NOTHING);
}

#[test]
fn only_a_pending_pod_can_change_its_application() {
    let mut bench = Bench::new();
    bench.given([on("n1", pod("a")), pod("b")]);
    for name in ["a", "b"] {
        bench.patch(name, json!({"metadata": {"labels": {"applicationId": "new"}}}));
    }
    assert_eq!(bench.told(), ["ask a on n1", "release b", "add new", "ask b"]);
}

#[test]
fn after_a_restart_the_oldest_pod_gives_its_queue_to_the_rest_and_any_bound_pod_forces_it() {
    let mut bench = Bench::unlisted(Mode::Schedule, |_| {});
    let member = |name, queue, created| {
        let pod = labelled(pod(name), json!({"queue": queue}));
        merged(pod, json!({"metadata": {"creationTimestamp": created}}))
    };
    bench.apply(on("n1", member("young", "", "2026-01-02T00:00:00Z")));
    bench.apply(member("old", "root.a", "2026-01-01T00:00:00Z"));
    bench.listed();
    bench.connect();
    let request = |update| if let Update::AddApplication(it) = update { Some(it) } else { None };
    let request = bench.updates().into_iter().filter_map(request).next_back().unwrap();
    assert_eq!(request.queue_name, "root.a");
    assert_eq!(request.tags["application.create.force"], "true");
}

#[test]
fn a_namespaces_quota_reaches_the_applications_that_start_in_it() {
    let mut bench = Bench::new();
    let quota = json!({"yunikorn.apache.org/namespace.quota": r#"{"cpu": "2"}"#});
    bench.given([annotated(object(Kind::Namespace, "default", json!({})), quota)]);
    bench.apply(pod("a"));
    let tags = added(&mut bench).tags;
    assert_eq!(tags["namespace.resourcequota"], r#"{"resources":{"vcore":{"value":2000}}}"#);
    assert!(!tags.contains_key("application.create.force"));
}

/// The kinds are watched apart, so `kubectl apply` of both can show the pod first.
#[test]
fn a_pod_seen_before_its_namespace_still_gets_the_namespaces_quota() {
    let mut bench = Bench::unlisted(Mode::Schedule, |_| {});
    bench.shim.report(Report::Listing(Kind::Namespace));
    bench.apply(object(Kind::Namespace, "kube-system", json!({})));
    bench.shim.report(Report::Listed(Kind::Namespace));
    let mut bench = bench.started();
    bench.apply(pod("a"));
    assert_eq!(bench.told(), NOTHING);
    let limit = json!({"yunikorn.apache.org/namespace.maxApps": "1"});
    bench.apply(annotated(object(Kind::Namespace, "default", json!({})), limit));
    assert_eq!(added(&mut bench).tags["namespace.resourcemaxapps"], "1");

    bench.apply(merged(pod("b"), json!({"metadata": {"namespace": "never-seen"}})));
    bench.run_for(5 * SECOND);
    assert_eq!(bench.told(), ["add app@never-seen", "ask b"]);
}

#[test]
fn a_pod_that_the_core_cannot_take_says_so() {
    let mut bench = Bench::new();
    bench.given([pod("a")]);
    let (kind, reason) = (pb::rejection::Kind::Ask.into(), "too many terms".into());
    bench.reply(Reply::Rejection(pb::Rejection { kind, id: "a".into(), reason }));
    assert_eq!(bench.writes(), ["status a@1 Unsupported"]);
}

fn in_namespace(namespace: &str, name: &str, application: &str) -> Value {
    let pod = annotated(pod(name), json!({"yunikorn.apache.org/app-id": application}));
    merged(pod, json!({"metadata": {"namespace": namespace}}))
}

#[test]
fn a_pod_cannot_join_another_namespaces_application() {
    let mut bench = Bench::new();
    bench.given([in_namespace("alice", "a", "train")]);
    bench.apply(labelled(in_namespace("bob", "b", "train"), json!({"queue": "root.bob"})));
    let own = added(&mut bench);
    assert_eq!(
        [&own.application_id, &own.queue_name, &own.tags["namespace"]],
        ["train@bob", "root.bob", "bob"]
    );

    // Its later pods find it, though the plain id is free again.
    bench.delete("a");
    bench.told();
    bench.apply(in_namespace("bob", "c", "train"));
    assert_eq!(bench.told(), ["ask c"]);
    ["b", "c"].into_iter().for_each(|name| bench.delete(name));
    bench.apply(in_namespace("bob", "d", "train"));
    assert_eq!(added(&mut bench).application_id, "train");
}

#[test]
fn taking_another_namespaces_ids_first_captures_none_of_its_pods() {
    let mut bench = Bench::new();
    let squatters = [("e1", "train"), ("e2", "train@bob"), ("e3", "yunikorn-bob-autogen")];
    bench.given(squatters.map(|(name, id)| in_namespace("eve", name, id)));
    bench.apply(in_namespace("bob", "b", "train"));
    assert_eq!(added(&mut bench).application_id, "train@bob.2");
    bench.apply(object(
        Kind::Pod,
        "plain",
        json!({"metadata": {"namespace": "bob"}, "spec": {"schedulerName": "berth"}}),
    ));
    assert_eq!(added(&mut bench).application_id, "yunikorn-bob-autogen@bob");
}

#[test]
fn after_a_restart_a_bound_pod_forces_only_its_own_namespaces_application() {
    let mut bench = Bench::new();
    bench.given([in_namespace("bob", "b", "train"), on("n1", in_namespace("alice", "a", "train"))]);
    bench.connect();
    let bobs = added(&mut bench);
    assert_eq!(bobs.tags["namespace"], "bob");
    assert!(!bobs.tags.contains_key("application.create.force"));
}

#[test]
fn a_system_critical_priority_is_believed_only_in_a_trusted_namespace() {
    let mut bench = Bench::with(|options| options.trusted_namespaces = vec!["cni".into()]);
    let critical = 2_000_000_000;
    let cases =
        [("kube-system", critical), ("cni", critical), ("team", critical), ("cni", critical - 1)];
    for (index, (namespace, priority)) in cases.into_iter().enumerate() {
        let pod = in_namespace(namespace, &index.to_string(), "app");
        bench.apply(merged(pod, json!({"spec": {"priority": priority}})));
    }
    assert_eq!(
        Vec::from_iter(bench.asks().iter().map(|it| it.critical)),
        [true, true, false, false]
    );
}

#[test]
fn any_schedulers_pod_below_the_autoscalers_cutoff_is_expendable() {
    let mut bench = Bench::new();
    for priority in [-10, -11] {
        let spec = json!({"spec": {"priority": priority, "schedulerName": "other"}});
        bench.apply(merged(on("n1", pod(&priority.to_string())), spec));
    }
    assert_eq!(Vec::from_iter(bench.asks().iter().map(|it| it.expendable)), [false, true]);
}

#[test]
fn a_pods_health_is_sent_from_when_its_namespace_has_a_budget() {
    use pb::ask::Health;
    let mut bench = Bench::new();
    bench.given([merged(on("n1", pod("a")), json!({"status": {"phase": "Pending"}}))]);
    bench.apply(object(Kind::PodDisruptionBudget, "budget", json!({})));
    bench.patch("a", json!({"status": {"phase": "Running"}}));
    bench.patch("a", json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}));
    let healths = Vec::from_iter(bench.asks().iter().map(pb::Ask::health));
    assert_eq!(healths, [Health::Pending, Health::Unready, Health::Ready]);
}

#[test]
fn only_a_pod_that_no_scheduler_placed_is_spared_as_static() {
    let mut bench = Bench::new();
    for scheduler in ["default-scheduler", "berth"] {
        let owned = json!({"metadata": {"ownerReferences": [{"kind": "Node"}]}, "spec": {"schedulerName": scheduler}});
        bench.apply(merged(on("n1", pod(scheduler)), owned));
    }
    let asks = bench.asks();
    assert_eq!(
        Vec::from_iter(asks.iter().map(|it| (it.critical, &*it.required_node))),
        [(true, "n1"), (false, "")]
    );
}
