//! What is written to a waiting pod, and how fast.

use pb::waiting::Reason::{QuotaExceeded, Unschedulable};

use super::bench::*;

fn many_waiting(bench: &mut Bench, count: usize) {
    for index in 0..count {
        bench.apply(pod(&format!("w{index}")));
        bench.waits(&format!("w{index}"), Unschedulable, "full");
    }
}

#[test]
fn only_the_latest_cause_is_written_and_only_once() {
    let mut bench = Bench::new();
    bench.given([pod("a")]);
    bench.waits("a", Unschedulable, "full");
    bench.waits("a", QuotaExceeded, "over");
    assert_eq!(bench.writes(), ["status a@1 QuotaExceeded"]);
    bench.waits("a", Unschedulable, "full");
    assert_eq!(bench.writes(), NOTHING);
    let first = bench.accept().remove(0);
    assert_eq!(bench.writes(), ["status a@2 Unschedulable"]);
    let transitions = [first, bench.accept().remove(0)].map(|write| match write {
        Write::Status { patch, .. } => patch.waiting_since,
        other => panic!("{other:?}"),
    });
    assert_eq!(transitions, [Some(0), None]);
    bench.waits("a", Unschedulable, "full");
    assert!(bench.run_for(60 * SECOND).is_empty());
    assert_eq!(bench.shim.next_deadline(), None, "a quiet shim sleeps");
}

#[test]
fn a_new_core_rewrites_a_pod_for_a_new_cause_but_not_for_new_counts() {
    let mut bench = Bench::new();
    let condition = json!({
        "type": "PodScheduled", "status": "False", "reason": "Unschedulable",
        "message": "0/2 nodes are available: 2 Insufficient cpu.",
    });
    bench.given(
        ["a", "b"].map(|it| merged(pod(it), json!({"status": {"conditions": [condition]}}))),
    );
    bench.connect();
    bench.waits("a", Unschedulable, "0/13 nodes are available: 13 Insufficient cpu.");
    bench.waits("b", Unschedulable, "0/2 nodes are available: 2 Insufficient memory.");
    assert_eq!(bench.writes(), ["status b@1 Unschedulable"]);
}

#[test]
fn a_burst_of_statuses_is_rate_limited_and_none_is_lost() {
    let mut bench = Bench::new();
    many_waiting(&mut bench, 8_000);
    assert_eq!(bench.run_for(0).len(), 10);
    assert_eq!(bench.run_for(10 * SECOND).len(), 1_000);
    assert_eq!(bench.run_for(100 * SECOND).len(), 6_990);
}

#[test]
fn statuses_that_hang_delay_no_bind() {
    let mut bench = Bench::new();
    many_waiting(&mut bench, 100);
    for _ in 0..10 {
        bench.writes();
        bench.pass(SECOND);
    }
    assert_eq!(bench.unanswered.len(), bench.shim.cx.options.limits.reports_in_flight);
    bench.given([pod("a")]);
    bench.decide("a", "n1");
    assert_eq!(bench.writes(), ["bind a@1 to n1"]);
}

#[test]
fn statuses_only_trickle_while_binds_are_queueing() {
    let mut bench = Bench::with(|options| options.limits.binds_in_flight = 1);
    many_waiting(&mut bench, 100);
    bench.given([pod("a"), pod("b")]);
    bench.decide("a", "n1");
    bench.decide("b", "n1");
    assert_eq!(bench.writes(), ["bind a@1 to n1", "status w0@1 Unschedulable"]);
    bench.unanswered.pop_front();
    bench.accept();
    assert_eq!(bench.run_for(SECOND).len(), 10);
}

#[test]
fn a_status_that_conflicts_is_written_again_and_one_that_is_forbidden_is_dropped() {
    let mut bench = Bench::new();
    bench.given([pod("a")]);
    bench.waits("a", Unschedulable, "full");
    bench.writes();
    bench.answer(refused(409, "the object has been modified"));
    bench.patch("a", json!({}));
    for _ in 0..3 {
        bench.pass(SECOND);
        assert_eq!(bench.writes(), ["status a@2 Unschedulable"]);
        bench.answer(refused(403, "forbidden"));
    }
    assert!(bench.run_for(60 * SECOND).is_empty());
}

#[test]
fn a_pod_that_is_bound_before_its_turn_is_never_marked() {
    let mut bench = Bench::new();
    bench.given([pod("a"), pod("b")]);
    bench.waits("a", Unschedulable, "full");
    bench.waits("b", Unschedulable, "full");
    bench.decide("a", "n1");
    bench.show_bound("b", "n2");
    assert_eq!(bench.writes(), ["bind a@1 to n1"]);
}

#[test]
fn one_namespaces_backlog_does_not_delay_anothers_status() {
    let mut bench = Bench::new();
    many_waiting(&mut bench, 8_000);
    bench.run_for(0);
    bench.given([merged(pod("a"), json!({"metadata": {"namespace": "quiet"}}))]);
    bench.waits("a", Unschedulable, "full");
    bench.pass(20 * MILLISECOND);
    assert_eq!(bench.writes()[1], "status a@1 Unschedulable");
}

#[test]
fn a_condition_names_the_generation_that_it_is_about() {
    let mut bench = Bench::new();
    bench.given([merged(pod("a"), json!({"metadata": {"generation": 3}}))]);
    bench.waits("a", Unschedulable, "full");
    assert!(
        matches!(&bench.run_for(0)[..], [(_, Write::Status { patch, .. })] if patch.generation == 3)
    );
}
