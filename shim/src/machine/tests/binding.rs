//! Every way in which a decision can end.

use super::bench::*;

/// The bind of `a` to `n1` has been sent.
fn binding() -> Bench {
    let mut bench = Bench::new();
    bench.given([pod("a")]);
    bench.decide("a", "n1");
    assert_eq!(bench.writes(), ["bind a@1 to n1"]);
    bench
}

#[test]
fn a_bind_is_answered_once_whether_the_reply_or_the_watch_comes_first() {
    let mut bench = binding();
    bench.accept();
    assert_eq!(bench.told(), ["a Bound"]);
    bench.show_bound("a", "n1");
    assert_eq!(bench.told(), NOTHING);

    let mut bench = binding();
    bench.show_bound("a", "n1");
    bench.accept();
    assert_eq!(bench.told(), ["a Bound"]);
    assert_eq!(bench.shim.cx.metrics.binds_bound.get(), 1);
}

#[test]
fn a_trailing_watch_does_not_unbind_a_pod() {
    let mut bench = binding();
    bench.accept();
    bench.patch("a", json!({"metadata": {"finalizers": ["example.com/f"]}}));
    assert_eq!(bench.told(), ["a Bound"]);
}

#[test]
fn a_bind_that_timed_out_holds_its_room_until_the_watch_shows_it() {
    let mut bench = binding();
    bench.answer(unknown());
    assert_eq!(bench.told(), ["a Unknown: timed out"]);
    for _ in 0..8 {
        bench.pass(5 * SECOND);
        assert_eq!(bench.writes(), ["bind a@1 to n1"]);
        bench.answer(refused(409, r#"pod a is already assigned to node "n1""#));
        assert_eq!(bench.told(), NOTHING);
    }
    bench.show_bound("a", "n1");
    assert_eq!(bench.told(), ["a Bound"]);
}

#[test]
fn a_bind_with_an_unknown_outcome_is_given_up_only_once_it_cannot_land() {
    let mut bench = binding();
    bench.answer(unknown());
    bench.told();
    bench.pass(SECOND);
    bench.writes();
    bench.answer(refused(403, "denied"));
    assert_eq!(bench.writes(), ["status a@1 SchedulerError"]);
    for _ in 0..20 {
        bench.answer(refused(500, "etcd is down"));
        bench.pass(60 * SECOND);
        assert_eq!(bench.writes(), ["status a@1 SchedulerError"]);
    }
    assert_eq!(bench.told(), NOTHING);
    bench.accept();
    assert_eq!(bench.told(), ["a Refused: denied"]);
}

#[test]
fn a_refused_bind_is_reported_at_once_with_the_servers_reason() {
    let mut bench = binding();
    bench.answer(refused(422, "a may not run here"));
    assert_eq!(bench.told(), ["a Refused: a may not run here"]);
    assert!(bench.run_for(60 * SECOND).is_empty());
}

#[test]
fn a_throttled_bind_is_repeated_with_growing_delays_and_then_gives_its_room_back() {
    let mut bench = binding();
    for delay in [100, 200, 400, 800] {
        bench.answer(refused(429, "too many requests"));
        bench.pass((delay - 1) * MILLISECOND);
        assert_eq!(bench.writes(), NOTHING);
        bench.pass(MILLISECOND);
        assert_eq!(bench.writes(), ["bind a@1 to n1"]);
    }
    bench.answer(refused(429, "too many requests"));
    assert_eq!(bench.told(), ["a Refused: too many requests"]);
}

#[test]
fn an_unreachable_server_is_not_held_against_the_pod() {
    let mut bench = binding();
    for _ in 0..20 {
        bench.answer(refused(0, "connection refused"));
        bench.pass(5 * SECOND);
        assert_eq!(bench.writes(), ["bind a@1 to n1"]);
    }
    bench.accept();
    assert_eq!(bench.told(), ["a Bound"]);
}

#[test]
fn a_conflict_is_tried_again_as_soon_as_the_newer_version_is_seen() {
    let mut bench = binding();
    bench.answer(refused(409, "Precondition failed: ResourceVersion in precondition: 1"));
    bench.patch("a", json!({"metadata": {"finalizers": ["example.com/f"]}}));
    assert_eq!(bench.writes(), ["bind a@2 to n1"]);
    assert_eq!(bench.told(), NOTHING);
}

#[test]
fn a_pod_that_someone_else_bound_is_reported_where_it_is() {
    let mut bench = binding();
    bench.answer(refused(409, r#"pod a is already assigned to node "n2""#));
    bench.show_bound("a", "n2");
    assert_eq!(bench.told(), ["a BoundElsewhere on n2"]);
    bench.decide("a", "n1");
    assert_eq!(bench.told(), ["a BoundElsewhere on n2"]);
    assert_eq!(bench.writes(), NOTHING);
}

#[test]
fn a_pod_deleted_during_its_bind_is_released() {
    let mut bench = binding();
    bench.delete("a");
    bench.answer(refused(404, "not found"));
    assert_eq!(bench.told(), ["release a", "remove app"]);
    assert!(bench.shim.binds_are_over());
}

#[test]
fn a_withdrawal_stops_only_a_bind_that_has_not_left() {
    let mut bench = Bench::with(|options| options.limits.binds_in_flight = 1);
    bench.given([pod("a"), pod("b")]);
    let decisions = ["a", "b"].map(|key| (key, bench.decide(key, "n1")));
    assert_eq!(bench.writes(), ["bind a@1 to n1"]);
    for (key, decision) in decisions {
        bench.reply(Reply::Withdrawal(pb::Withdrawal { decision, key: key.into() }));
    }
    bench.accept();
    assert_eq!(bench.told(), ["b Withdrawn", "a Bound"]);
    assert_eq!(bench.writes(), NOTHING);
}

#[test]
fn a_decision_is_withdrawn_if_its_pod_changes_before_the_bind() {
    let mut bench = Bench::new();
    bench.given([pod("a")]);
    bench.decide("a", "n1");
    bench.patch("a", json!({"metadata": {"labels": {"tier": "web"}}}));
    assert_eq!(bench.told(), ["a Withdrawn", "ask a"]);
    assert_eq!(bench.writes(), NOTHING);
}

#[test]
fn a_node_that_flaps_during_a_bind_holds_nothing_for_it() {
    let mut bench = binding();
    bench.delete("n1");
    bench.answer(refused(0, "connection refused"));
    bench.pass(2 * SECOND);
    bench.apply(merged(node("n1"), json!({"metadata": {"uid": "again"}})));
    assert_eq!(bench.writes(), NOTHING);
    assert_eq!(bench.told(), ["remove node n1", "node n1", "a Withdrawn"]);
    bench.decide_with("a", "n1", |decision| decision.node_uid = "again".into());
    assert_eq!(bench.writes(), ["bind a@1 to n1"]);
}

#[test]
fn a_bind_waits_for_our_own_status_patch_and_names_the_version_it_made() {
    let mut bench = Bench::new();
    bench.given([pod("a")]);
    bench.waits("a", pb::waiting::Reason::Unschedulable, "full");
    assert_eq!(bench.writes(), ["status a@1 Unschedulable"]);
    bench.decide("a", "n1");
    assert_eq!(bench.writes(), NOTHING);
    bench.accept();
    assert_eq!(bench.writes(), ["bind a@2 to n1"]);
}

#[test]
fn a_bind_carries_its_decisions_trace() {
    let mut bench = Bench::new();
    bench.given([pod("a")]);
    let (key, node) = ("a".to_owned(), "n1".to_owned());
    let decision = pb::Decision { key, node_uid: node.clone(), node, ..Default::default() };
    let replies = vec![pb::Reply { reply: Some(Reply::Decision(decision)) }];
    let trace = [("traceparent".to_owned(), "00-1-2-01".to_owned())].into();
    bench.shim.replies(pb::Replies { replies, trace, ..Default::default() });
    bench.writes();
    let Write::Bind { trace, .. } = &bench.accept()[0] else { panic!("not a bind") };
    assert_eq!(trace["traceparent"], "00-1-2-01");
}

#[test]
fn nothing_is_bound_past_the_lease() {
    let mut bench = Bench::new();
    bench.given([pod("a")]);
    bench.shim.allow_writes_until(SECOND);
    bench.pass(SECOND);
    bench.decide("a", "n1");
    assert_eq!(bench.writes(), NOTHING);
    bench.shim.allow_writes_until(2 * SECOND);
    assert_eq!(bench.writes(), ["bind a@1 to n1"]);
}

#[test]
fn a_stopping_shim_finishes_a_gang_and_starts_nothing_else() {
    let mut bench = Bench::with(|options| options.limits.binds_in_flight = 1);
    bench.given(["a", "b", "c"].map(pod));
    for member in ["a", "b"] {
        bench.decide_with(member, "n1", |decision| decision.gang_decisions = 2);
    }
    bench.decide("c", "n1");
    bench.writes();
    bench.shim.stop_binding();
    bench.accept();
    assert_eq!(bench.writes(), ["bind b@1 to n1"]);
    assert!(!bench.shim.binds_are_over());
    bench.accept();
    assert_eq!(bench.writes(), NOTHING);
    assert!(bench.shim.binds_are_over());
}

#[test]
fn slow_binds_make_way_for_others_up_to_a_bound() {
    let mut bench = Bench::with(|options| options.limits.binds_in_flight = 1);
    for name in (0..12).map(|index| format!("p{index}")) {
        bench.given([pod(&name)]);
        bench.decide(&name, "n1");
    }
    let mut sent = 0;
    while let Some((id, _)) = bench.shim.poll_write() {
        assert_eq!(bench.shim.poll_write(), None);
        bench.shim.report(Report::Slow(id));
        assert!(!bench.shim.binds_are_over());
        sent += 1;
    }
    assert_eq!(sent, 1 + 8);
}

#[test]
fn replies_gather_for_a_part_of_the_round_trip_and_only_while_the_lane_of_binds_is_full() {
    let mut bench = Bench::with(|options| options.limits.binds_in_flight = 1);
    let names = ["a", "b", "c"];
    bench.given(names.map(pod));
    names.iter().for_each(|name| _ = bench.decide(name, "n1"));
    bench.writes();
    let gatherings = [8 * MILLISECOND, SECOND, SECOND].map(|round_trip| {
        bench.pass(round_trip);
        bench.accept();
        bench.writes();
        bench.shim.cx.metrics.gathering.get()
    });
    assert_eq!(gatherings, [2 * MILLISECOND, 10 * MILLISECOND, 0]);
}
