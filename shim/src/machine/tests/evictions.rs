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
        [pod("victim"), pod("member"), annotated(pod("stand-in"), mark)].map(|it| on("n1", it)),
    );
    release(&mut bench, "victim", TerminationType::PreemptedByScheduler);
    release(&mut bench, "member", TerminationType::Timeout);
    release(&mut bench, "stand-in", TerminationType::PlaceholderReplaced);
    assert_eq!(bench.writes(), ["delete stand-in"]);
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
