//! From the core's events to the API server's.

use pb::event::Severity;
use pb::object_ref::Kind as Subject;

use super::bench::*;
use crate::events::KubeEvent;

fn raise_about(bench: &mut Bench, kind: Subject, name: &str, reason: &str, note: &str) {
    let (name, namespace) = (name.to_owned(), if kind == Subject::Pod { "default" } else { "" });
    let regarding =
        pb::ObjectRef { kind: kind.into(), namespace: namespace.into(), uid: name.clone(), name };
    let is_warning = reason.contains("Fail") || reason.contains("Re");
    bench.reply(Reply::Event(pb::Event {
        regarding: Some(regarding),
        reason: reason.into(),
        action: "Scheduling".into(),
        severity: if is_warning { Severity::Warning } else { Severity::Normal }.into(),
        note: note.into(),
        unix_nanos: bench.shim.now(),
        ..Default::default()
    }));
}

fn raise(bench: &mut Bench, pod: &str, reason: &str, note: &str) {
    raise_about(bench, Subject::Pod, pod, reason, note);
}

fn written(bench: &mut Bench, time: Time) -> Vec<KubeEvent> {
    let event = |(_, write)| if let Write::Event(event) = write { Some(*event) } else { None };
    bench.run_for(time).into_iter().filter_map(event).collect()
}

#[test]
fn a_long_note_is_cut_on_a_character_boundary() {
    let mut bench = Bench::with(|options| options.instance = "é".repeat(100));
    raise(&mut bench, "a", "FailedScheduling", &"界".repeat(400));
    let event = written(&mut bench, 0).remove(0);
    assert_eq!(event.note, "界".repeat(341));
    assert_eq!(event.reporting_instance.len(), 128);
}

#[test]
fn a_series_starts_at_two_and_ends_with_a_new_note_or_a_long_silence() {
    let mut bench = Bench::new();
    let mut events = Vec::new();
    for (note, minutes) in [("x", 1), ("x", 1), ("x", 1), ("y", 31), ("y", 1)] {
        raise(&mut bench, "a", "FailedBinding", note);
        events.extend(written(&mut bench, minutes * 60 * SECOND));
    }
    let counts: Vec<_> = events.iter().map(|event| event.series.map(|it| it.count)).collect();
    assert_eq!(counts, [None, Some(2), Some(3), None, None]);
    let names: Vec<_> = events.iter().map(|event| &event.metadata.name).collect();
    assert!(names[0] == names[2] && names[2] != names[3] && names[3] != names[4], "{names:?}");
}

#[test]
fn a_newer_condition_replaces_an_unwritten_one_but_every_occurrence_is_kept() {
    let mut bench = Bench::new();
    for note in ["first", "second"] {
        raise(&mut bench, "a", "FailedScheduling", note);
        raise_about(&mut bench, Subject::Node, "n1", "TaintAdded", note);
    }
    let mut notes: Vec<_> =
        written(&mut bench, 0).iter().map(|it| format!("{} {}", it.reason, it.note)).collect();
    notes.sort();
    assert_eq!(notes, ["FailedScheduling second", "TaintAdded first", "TaintAdded second"]);
}

#[test]
fn warnings_are_rate_limited_and_do_not_hold_up_scheduled_events() {
    let mut bench = Bench::new();
    for index in 0..2_000 {
        raise(&mut bench, &format!("w{index}"), "FailedScheduling", "full");
    }
    assert_eq!(written(&mut bench, SECOND).len(), 110);
    raise(&mut bench, "a", "Scheduled", "bound");
    assert_eq!(bench.writes(), ["event Scheduled a"]);
    assert_eq!(written(&mut bench, 60 * SECOND).len(), 1_891);
}

#[test]
fn events_other_than_scheduled_share_one_rate_however_few_objects_they_regard() {
    let mut bench = Bench::new();
    for index in 0..2_000 {
        raise_about(&mut bench, Subject::Node, "n1", "TaintAdded", &index.to_string());
    }
    assert_eq!(written(&mut bench, SECOND).len(), 110);
    assert_eq!(written(&mut bench, 60 * SECOND).len(), 1_890);
}

#[test]
fn without_a_rate_limit_the_backlog_of_events_is_still_bounded() {
    let mut bench = Bench::with(|options| options.limits.events_per_second = 0);
    for _ in 0..150_002 {
        raise(&mut bench, "a", "Scheduled", "bound");
    }
    assert_eq!(bench.shim.cx.metrics.events_dropped.get(), 2);
}

#[test]
fn a_namespace_that_fills_the_backlog_neither_delays_nor_displaces_anothers_events() {
    let mut bench = Bench::new();
    for _ in 0..150_001 {
        raise(&mut bench, "a", "Scheduled", "bound");
    }
    let elsewhere = json!({"metadata": {"namespace": "quiet", "uid": "u"}});
    bench.given([object(Kind::PodDisruptionBudget, "budget", elsewhere)]);
    let kind = Subject::DisruptionBudget.into();
    let budget =
        pb::ObjectRef { kind, namespace: "quiet".into(), name: "budget".into(), uid: "".into() };
    let (regarding, reason) = (Some(budget), "Scheduled".into());
    bench.reply(Reply::Event(pb::Event { regarding, reason, ..Default::default() }));
    assert_eq!(bench.writes()[1], "event Scheduled budget");
    let Write::Event(event) = &bench.unanswered[1].1 else { panic!("not an event") };
    assert_eq!((event.regarding.kind, &*event.regarding.uid), ("PodDisruptionBudget", "u"));
}

#[test]
fn a_lost_event_is_sent_again_under_its_name_and_a_refused_one_is_counted() {
    let mut bench = Bench::new();
    raise(&mut bench, "a", "Scheduled", "bound");
    bench.writes();
    let first = bench.answer(unknown());
    bench.pass(SECOND);
    bench.writes();
    assert_eq!(bench.answer(refused(409, "already exists")), first);
    raise(&mut bench, "b", "Scheduled", "bound");
    bench.writes();
    bench.answer(refused(403, "the namespace is terminating"));
    assert!(written(&mut bench, 60 * SECOND).is_empty());
    let metrics = &bench.shim.cx.metrics;
    assert_eq!((metrics.events_written.get(), metrics.events_dropped.get()), (1, 1));
}

#[test]
fn what_has_no_kubernetes_object_is_told_to_the_nearest_one_or_stays_in_the_core() {
    let mut bench = Bench::new();
    bench.given([pod("first"), pod("second")]);
    raise_about(&mut bench, Subject::Application, "app", "ApplicationStateChanged", "Running");
    raise_about(&mut bench, Subject::Queue, "root.a", "QueueCreated", "created");
    raise_about(&mut bench, Subject::Application, "app", "ApplicationRejected", "no queue");
    raise_about(&mut bench, Subject::Configuration, "", "ConfigurationRefused", "line 1");
    raise_about(&mut bench, Subject::Node, "n1", "TaintAdded", "added");
    let places: Vec<_> = (written(&mut bench, 0).iter())
        .map(|it| {
            format!("{} {} in {}", it.regarding.kind, it.regarding.name, it.metadata.namespace)
        })
        .collect();
    assert_eq!(
        places,
        ["Pod first in default", "QueueFile mycluster in default", "Node n1 in default"]
    );
}

#[test]
fn a_pod_with_a_field_from_a_later_release_is_warned_once() {
    let mut bench = Bench::new();
    bench.apply(merged(pod("a"), json!({"spec": {"rackPolicy": "Same", "dnsPolicy": "None"}})));
    bench.patch("a", labelled(json!({}), json!({"changed": "yes"})));
    assert_eq!(bench.writes(), ["event UnknownField a"]);
    let Write::Event(event) = bench.accept().remove(0) else { panic!("not an event") };
    assert!(event.note.ends_with("know: spec.rackPolicy"), "{}", event.note);
}

#[test]
fn a_job_is_told_once_why_its_pods_wait_and_again_for_as_long_as_they_do() {
    let mut bench = Bench::new();
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "j", "controller": true});
    let member = |name| merged(pod(name), json!({"metadata": {"ownerReferences": [owner]}}));
    bench.given([object(Kind::Job, "j", json!({})), member("a"), member("b")]);
    let on_job = |bench: &mut Bench, time| {
        let events = written(bench, time).into_iter();
        Vec::from_iter(events.filter(|it| it.regarding.kind == "Job").map(|it| it.note))
    };
    raise(&mut bench, "a", "FailedScheduling", "no room");
    assert_eq!(on_job(&mut bench, SECOND), ["no room"]);
    raise(&mut bench, "b", "FailedScheduling", "no room");
    assert!(on_job(&mut bench, SECOND).is_empty());
    raise(&mut bench, "b", "FailedScheduling", "over quota");
    assert_eq!(on_job(&mut bench, 30 * 60 * SECOND), ["over quota", "over quota"]);
    bench.show_bound("b", "n1");
    assert!(on_job(&mut bench, 60 * 60 * SECOND).is_empty());
}
