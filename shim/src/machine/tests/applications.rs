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
fn after_a_restart_the_oldest_pod_fixes_the_queue_and_any_bound_pod_forces_it() {
    let mut bench = Bench::new();
    let member = |name, queue, created| {
        let pod = labelled(pod(name), json!({"queue": queue}));
        merged(pod, json!({"metadata": {"creationTimestamp": created}}))
    };
    let young = on("n1", member("young", "root.b", "2026-01-02T00:00:00Z"));
    bench.given([young, member("old", "root.a", "2026-01-01T00:00:00Z")]);
    bench.connect();
    let request = added(&mut bench);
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
    assert_eq!(bench.told(), ["ask b"]);
}

#[test]
fn a_pod_that_the_core_cannot_take_says_so() {
    let mut bench = Bench::new();
    bench.given([pod("a")]);
    let (kind, reason) = (pb::rejection::Kind::Ask.into(), "too many terms".into());
    bench.reply(Reply::Rejection(pb::Rejection { kind, id: "a".into(), reason }));
    assert_eq!(bench.writes(), ["status a@1 Unsupported"]);
}
