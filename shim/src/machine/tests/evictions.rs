//! Nominations, evictions and deletions.

use berth_proto::si::v1::{AllocationRelease, TerminationType};

use super::bench::*;

fn release(bench: &mut Bench, pod: &str, kind: TerminationType) {
    let (allocation_key, termination_type) = (pod.into(), kind.into());
    let release = AllocationRelease { allocation_key, termination_type, ..Default::default() };
    bench.reply(Reply::Evict(release));
}

fn preempt(bench: &mut Bench, asker: &str, victim: &str) {
    bench.given([pod(asker), on("n1", pod(victim))]);
    bench.reply(Reply::Nomination(pb::Nomination { key: asker.into(), node: "n1".into() }));
    release(bench, victim, TerminationType::PreemptedByScheduler);
}

/// The nomination has been written, and the eviction sent.
fn evicting() -> Bench {
    let mut bench = Bench::new();
    preempt(&mut bench, "asker", "victim");
    assert_eq!(bench.writes(), ["status asker@1 nominating n1"]);
    bench.accept();
    assert_eq!(bench.writes(), ["evict victim"]);
    bench
}

#[test]
fn a_victim_goes_after_the_nomination_and_stays_charged_until_it_is_gone() {
    let mut bench = evicting();
    bench.accept();
    bench.patch("asker", json!({"status": {"nominatedNodeName": "n1"}}));
    assert_eq!(bench.told(), NOTHING);
    bench.delete("victim");
    assert_eq!(bench.told(), ["release victim"]);
}

#[test]
fn a_disruption_budget_refuses_at_once_and_throttling_only_after_retries() {
    let mut bench = evicting();
    bench.answer(refused(429, "it would violate the pod's disruption budget"));
    assert_eq!(bench.told(), ["victim stays: it would violate the pod's disruption budget"]);

    let mut bench = evicting();
    for _ in 0..3 {
        bench.answer(refused(429, "too many requests"));
        bench.pass(SECOND);
        assert_eq!(bench.writes(), ["evict victim"]);
    }
    bench.answer(refused(429, "too many requests"));
    assert_eq!(bench.told(), ["victim stays: too many requests"]);
}

#[test]
fn nobody_is_evicted_for_an_asker_that_has_gone_or_cannot_be_nominated() {
    let mut bench = Bench::new();
    preempt(&mut bench, "asker", "victim");
    bench.delete("asker");
    assert_eq!(bench.writes(), NOTHING);
    assert_eq!(bench.told(), ["release asker", "victim stays: the room is no longer needed"]);

    preempt(&mut bench, "second", "victim");
    for _ in 0..3 {
        assert_eq!(bench.writes(), ["status second@1 nominating n1"]);
        bench.answer(refused(403, "forbidden"));
        bench.pass(SECOND);
    }
    assert_eq!(bench.writes(), NOTHING);
    assert_eq!(
        bench.told(),
        ["victim stays: the preempting pod's nomination could not be written"]
    );
}

#[test]
fn evictions_are_rate_limited() {
    let mut bench = Bench::with(|options| options.limits.evictions_per_second = 10);
    for index in 0..40 {
        bench.apply(on("n1", pod(&format!("v{index}"))));
        release(&mut bench, &format!("v{index}"), TerminationType::PreemptedByScheduler);
    }
    assert_eq!([0, SECOND, 9 * SECOND].map(|time| bench.run_for(time).len()), [10, 10, 20]);
}

#[test]
fn with_eviction_off_no_pod_but_a_placeholder_is_removed() {
    let mut bench = Bench::with(|options| options.disable_eviction = true);
    assert!(bench.connect().disable_eviction);
    let mark = json!({"internal.yunikorn.apache.org/placeholder": "true"});
    bench.given(
        [pod("victim"), pod("member"), annotated(pod("placeholder"), mark)].map(|it| on("n1", it)),
    );
    release(&mut bench, "victim", TerminationType::PreemptedByScheduler);
    release(&mut bench, "member", TerminationType::Timeout);
    release(&mut bench, "placeholder", TerminationType::PlaceholderReplaced);
    assert_eq!(bench.writes(), ["delete placeholder"]);
    let refusals = ["member", "victim"].map(|pod| format!("{pod} stays: eviction is turned off"));
    assert_eq!(bench.told(), refusals);
}

#[test]
fn a_failed_gangs_bound_members_are_deleted_and_its_pending_ones_fail() {
    let mut bench = Bench::new();
    bench.given([on("n1", pod("bound")), pod("pending")]);
    release(&mut bench, "bound", TerminationType::Timeout);
    release(&mut bench, "pending", TerminationType::Timeout);
    let expected = ["delete bound", "status pending@1 failed ResourceReservationTimeout"];
    assert_eq!(bench.writes(), expected);
    bench.accept();
    bench.patch("pending", json!({"status": {"phase": "Failed"}}));
    assert_eq!(bench.told(), ["release pending"]);
}

fn member(name: &str) -> Value {
    let member = labelled(on("n1", pod(name)), json!({"kueue.x-k8s.io/pod-group-name": "g"}));
    annotated(member, json!({"kueue.x-k8s.io/pod-group-total-count": "2"}))
}

fn marked(name: &str) -> Value {
    let condition = json!({
        "type": "DisruptionTarget", "status": "True", "lastTransitionTime": "1970-01-01T00:00:00Z",
        "message": "berth: preempting the whole gang of 2",
    });
    merged(member(name), json!({"status": {"conditions": [condition]}}))
}

fn evicted_within(bench: &mut Bench, time: Time) -> Vec<String> {
    let uid =
        |(_, write)| if let Write::Evict { pod, .. } = write { Some(pod.uid.into()) } else { None };
    bench.run_for(time).into_iter().filter_map(uid).collect()
}

/// The gang of `a` and `b` is about to be preempted.
fn all_marked() -> Bench {
    let mut bench = Bench::with(|options| options.limits.evictions_per_second = 1);
    bench.given([pod("asker"), member("a"), member("b")]);
    bench.reply(Reply::Nomination(pb::Nomination { key: "asker".into(), node: "n1".into() }));
    for pod in ["a", "b"] {
        release(&mut bench, pod, TerminationType::PreemptedByScheduler);
    }
    bench.writes();
    bench.accept();
    assert_eq!(bench.writes(), ["mark a of 2", "mark b of 2"]);
    for _ in 0..2 {
        assert_eq!(bench.writes(), NOTHING, "no member goes until all are marked");
        bench.answer(Outcome::Done { version: "".into() });
    }
    bench
}

fn half_evicted() -> Bench {
    let mut bench = all_marked();
    assert_eq!(bench.writes(), ["evict a"]);
    bench.accept();
    bench.delete("a");
    bench
}

#[test]
fn a_gangs_eviction_that_never_began_is_not_finished() {
    let mut bench = all_marked();
    bench.delete("asker");
    assert_eq!(evicted_within(&mut bench, 5 * SECOND), NOTHING);
    bench.delete("a");
    bench.connect();
    assert_eq!(evicted_within(&mut bench, 10 * SECOND), NOTHING);

    bench.connect_in_epoch(2);
    assert_eq!(evicted_within(&mut bench, 10 * SECOND), ["b"], "another leader may have begun it");
}

#[test]
fn a_gangs_eviction_is_finished_though_the_asker_goes_the_core_restarts_or_requests_fail() {
    let mut bench = half_evicted();
    bench.delete("asker");
    assert_eq!(evicted_within(&mut bench, 10 * SECOND), ["b"]);

    let mut bench = half_evicted();
    bench.connect();
    assert_eq!(evicted_within(&mut bench, 10 * SECOND), ["b"]);

    let mut bench = half_evicted();
    for _ in 0..10 {
        bench.pass(2 * SECOND);
        assert_eq!(bench.writes(), ["evict b"]);
        bench.answer(refused(429, "too many requests"));
    }
    bench.pass(2 * SECOND);
    assert_eq!(bench.writes(), ["evict b"]);
    bench.answer(refused(429, "it would violate the pod's disruption budget"));
    assert_eq!(evicted_within(&mut bench, 10 * SECOND), NOTHING);
}

#[test]
fn a_half_evicted_gang_is_mended_or_evicted_but_never_both() {
    let with_replacement = || {
        let mut bench = half_evicted();
        bench.given([merged(member("c"), json!({"spec": {"nodeName": null}}))]);
        bench.connect();
        bench.told();
        bench
    };
    let mut bench = with_replacement();
    bench.decide("c", "n2");
    assert_eq!(bench.writes().len(), 1);
    bench.pass(3 * SECOND);
    assert_eq!(bench.writes(), NOTHING, "nobody goes while the bind is under way");
    bench.accept();
    assert_eq!(evicted_within(&mut bench, 10 * SECOND), NOTHING);

    let mut bench = with_replacement();
    bench.decide("c", "n2");
    bench.writes();
    bench.pass(3 * SECOND);
    bench.answer(refused(400, "a webhook denies it"));
    assert_eq!(evicted_within(&mut bench, 3 * SECOND), ["b"]);

    let mut bench = with_replacement();
    assert_eq!(evicted_within(&mut bench, 3 * SECOND), ["b"]);
    bench.delete("b");
    bench.pass(SECOND);
    bench.told();
    bench.decide("c", "n2");
    assert_eq!(bench.writes(), NOTHING);
    assert_eq!(bench.told(), ["c Refused: the rest of its gang is being evicted"]);
    bench.run_for(2 * SECOND);
    bench.decide("c", "n2");
    assert_eq!(bench.writes().len(), 1, "the core has heard by now");
}

#[test]
fn the_rest_of_a_gang_whose_stand_in_was_taken_goes_whatever_becomes_of_other_askers() {
    let mut bench = Bench::new();
    bench.given([member("a"), pod("asker")]);
    bench.reply(Reply::Nomination(pb::Nomination { key: "asker".into(), node: "n1".into() }));
    release(&mut bench, "a", TerminationType::PreemptedByScheduler);
    bench.decide("asker", "n1");
    assert_eq!(evicted_within(&mut bench, 0), NOTHING);
    assert!(bench.told().contains(&"a stays: the room is no longer needed".to_owned()));

    preempt(&mut bench, "other", "victim");
    release(&mut bench, "a", TerminationType::PreemptedByScheduler);
    bench.delete("other");
    assert_eq!(evicted_within(&mut bench, SECOND), ["a"]);
}

#[test]
fn a_second_eviction_of_a_gang_is_finished_for_a_member_that_came_since_the_first() {
    let mut bench = half_evicted();
    bench.delete("asker");
    bench.given([member("c"), pod("next")]);
    assert_eq!(evicted_within(&mut bench, 5 * SECOND), NOTHING, "the gang is whole again");

    bench.reply(Reply::Nomination(pb::Nomination { key: "next".into(), node: "n1".into() }));
    for pod in ["b", "c"] {
        release(&mut bench, pod, TerminationType::PreemptedByScheduler);
    }
    assert_eq!(evicted_within(&mut bench, 0), ["b"]);
    ["b", "next"].into_iter().for_each(|pod| bench.delete(pod));
    assert_eq!(evicted_within(&mut bench, 10 * SECOND), ["c"]);
}

#[test]
fn a_new_shim_evicts_marked_pods_only_if_their_gang_has_lately_lost_a_member() {
    let finished = merged(marked("a"), json!({"status": {"phase": "Succeeded"}}));
    let deleted = json!({"metadata": {"deletionTimestamp": "1970-01-01T00:00:00Z"}});
    let evicted = merged(finished.clone(), deleted);
    for (pods, age, expected) in [
        (vec![evicted, marked("b")], 0, &["b"][..]),
        (vec![marked("b")], 0, &["b"]),
        (vec![marked("b")], 120, &[]),
        (vec![member("b")], 0, &[]),
        (vec![marked("a"), member("b")], 0, &[]),
        (vec![finished, marked("b")], 0, &[]),
    ] {
        let mut bench = Bench::unlisted(Mode::Schedule, |_| {});
        bench.pass(age * SECOND);
        pods.into_iter().for_each(|pod| bench.apply(pod));
        assert_eq!(evicted_within(&mut bench.started(), 10 * SECOND), expected);
    }
}

#[test]
fn a_victim_cannot_keep_its_room_by_a_long_grace_period() {
    let grace = |seconds| json!({"spec": {"terminationGracePeriodSeconds": seconds}});
    let due = |time| json!({"metadata": {"deletionTimestamp": time}});
    for (change, expected) in [
        (grace(600), &[None][..]),
        (grace(601), &[Some(600)]),
        (due("1970-01-01T00:10:00Z"), &[]),
        (due("1971-01-01T00:00:00Z"), &[Some(600)]),
    ] {
        let mut bench = Bench::new();
        bench.given([merged(on("n1", pod("victim")), change)]);
        release(&mut bench, "victim", TerminationType::PreemptedByScheduler);
        let graces = bench.run_for(0).into_iter().map(|(_, write)| match write {
            Write::Evict { grace_seconds, .. } => grace_seconds,
            other => panic!("{other:?}"),
        });
        assert_eq!(Vec::from_iter(graces), expected);
    }
}

fn delete_victim(bench: &mut Bench, pod: &str) {
    let victim = AllocationRelease { allocation_key: pod.into(), ..Default::default() };
    bench.reply(Reply::DeleteVictim(victim));
}

#[test]
fn a_victim_past_its_budget_is_marked_as_disrupted_and_then_deleted() {
    let mut bench = Bench::new();
    bench.given([on("n1", pod("victim"))]);
    delete_victim(&mut bench, "victim");
    assert_eq!(bench.writes(), ["mark victim of 0"]);
    bench.accept();
    assert_eq!(bench.writes(), ["delete victim"]);

    let mut bench = Bench::with(|options| options.disable_eviction = true);
    bench.given([on("n1", pod("victim"))]);
    delete_victim(&mut bench, "victim");
    assert_eq!(bench.writes(), NOTHING);
}

#[test]
fn a_new_shim_finishes_deleting_a_gang_that_was_past_its_budget() {
    let mut bench = Bench::new();
    bench.given([member("a"), member("b")]);
    ["a", "b"].into_iter().for_each(|pod| delete_victim(&mut bench, pod));
    assert_eq!(bench.writes(), ["mark a of 2", "mark b of 2"]);
    let Write::MarkVictim { mark, .. } = bench.accept().remove(1) else { panic!("not a mark") };

    let mut survivor = marked("b");
    survivor["status"]["conditions"][0]["message"] = mark.message().into();
    let mut bench = Bench::unlisted(Mode::Schedule, |_| {});
    bench.apply(survivor);
    let mut bench = bench.started();
    bench.pass(SECOND);
    assert_eq!(bench.writes(), ["delete b"]);
}

#[test]
fn fuzz_victim_marks() {
    let mut seed = marked("b")["status"]["conditions"][0].take();
    seed["message"] = "berth: preempting the whole gang of 3".into();
    berth_fuzz::fuzz(1_000, berth_fuzz::damage::value(&seed), |condition| {
        let pod = merged(member("b"), json!({"status": {"conditions": [condition]}}));
        if Object::from_json(Kind::Pod, &pod.to_string()).is_err() {
            return false;
        }
        let mut bench = Bench::unlisted(Mode::Schedule, |_| {});
        [member("a"), pod].into_iter().for_each(|pod| bench.apply(pod));
        let mut bench = bench.started();
        let evicted = evicted_within(&mut bench, 3 * SECOND);
        assert!(evicted.is_empty() || evicted == ["b"], "a mark reaches no other pod");
        !evicted.is_empty()
    });
}
