//! Restarts, lost sessions and lost watches.

use super::bench::*;
use crate::machine::CatchUp;

#[test]
fn a_short_lived_pod_leaves_nothing_behind_and_its_messages_keep_their_order() {
    let mut bench = Bench::new();
    let mut expected = Vec::new();
    for index in 0..500 {
        let name = format!("p{index}");
        bench.apply(labelled(pod(&name), json!({"applicationId": name})));
        bench.delete(&name);
        expected.extend(["add", "ask", "release", "remove"].map(|verb| format!("{verb} {name}")));
    }
    assert_eq!(bench.told(), expected);
    assert!(bench.shim.cache.pods.is_empty());
    bench.decide("p0", "n1");
    assert_eq!(bench.told(), ["p0 Withdrawn"]);
}

#[test]
fn keys_survive_a_restart_and_a_repeated_deletion_releases_nothing() {
    let mut bench = Bench::new();
    bench.given(["a", "b", "c"].map(|name| on("n1", pod(name))));
    bench.connect();
    assert_eq!(
        bench.told()[2..],
        ["add app", "ask a on n1", "ask b on n1", "ask c on n1", "complete"]
    );
    bench.delete("b");
    bench.delete("b");
    assert_eq!(bench.told(), ["release b"]);
}

#[test]
fn a_sidecar_counts_whoever_placed_the_pod() {
    let sidecar =
        json!({"name": "s", "restartPolicy": "Always", "resources": {"requests": {"cpu": "250m"}}});
    for scheduler in ["berth", "other"] {
        let mut bench = Bench::new();
        let spec = json!({"spec": {"schedulerName": scheduler, "initContainers": [sidecar]}});
        bench.apply(on("n1", merged(pod("a"), spec)));
        let profile = bench.shim.poll_batch().unwrap().decode_profiles().next().unwrap();
        assert_eq!(profile.resources, Some([("vcore", 1250), ("pods", 1)].into_iter().collect()));
    }
}

#[test]
fn a_list_that_shows_a_new_uid_replaces_the_pod() {
    let mut bench = Bench::new();
    bench.given([on("n1", pod("worker"))]);
    bench.shim.report(Report::Listing(Kind::Pod));
    bench.apply(merged(pod("worker"), json!({"metadata": {"uid": "new"}})));
    bench.decide("new", "n1");
    assert_eq!(bench.writes(), NOTHING, "the list may yet show pods that fill the node");
    bench.shim.report(Report::Listed(Kind::Pod));
    assert_eq!(bench.told(), ["ask new", "release worker"]);
    assert_eq!(bench.writes(), ["bind new@2 to n1"]);
}

#[test]
fn binds_go_on_during_a_list_once_other_schedulers_pods_are_known() {
    let mut bench = Bench::new();
    bench.shim.report(Report::Listing(Kind::Pod));
    bench.apply(pod("new"));
    bench.decide("new", "n1");
    assert_eq!(bench.writes(), NOTHING);
    bench.shim.report(Report::CaughtUp(Kind::Pod));
    assert_eq!(bench.writes(), ["bind new@1 to n1"]);
}

#[test]
fn a_list_removes_what_it_does_not_show_and_repeats_nothing() {
    let mut bench = Bench::new();
    bench.shim.report(Report::Listing(Kind::Node));
    bench.apply(node("n2"));
    bench.shim.report(Report::Listed(Kind::Node));
    assert_eq!(bench.told(), ["remove node n1"]);
}

#[test]
fn the_core_gets_the_same_whole_state_whichever_list_ends_first() {
    for order in [[Kind::Pod, Kind::Node], [Kind::Node, Kind::Pod]] {
        let mut bench = Bench::unlisted(Mode::Schedule, |_| {});
        for kind in order {
            assert!(bench.shim.hello(0).is_none());
            let objects = [node("n1"), on("n1", pod("a")), pod("b")].into_iter();
            objects.filter(|it| it["kind"] == kind.name()).for_each(|it| bench.apply(it));
            bench.shim.report(Report::Listed(kind));
            bench.pass(10 * SECOND);
        }
        bench.connect();
        assert_eq!(bench.told(), ["node n1", "add app", "ask a on n1", "ask b", "complete"]);
    }
}

#[test]
fn a_standby_lists_again_before_it_tells_the_core_anything() {
    let mut bench = Bench::new();
    bench.given([pod("a")]);
    bench.shim.lead(CatchUp::Refresh);
    bench.connect();
    assert_eq!(bench.writes(), ["refresh"]);
    bench.show_bound("a", "n1");
    assert_eq!(bench.told(), NOTHING);
    bench.accept();
    assert_eq!(bench.told()[2..], ["add app", "ask a on n1", "complete"]);
}

#[test]
fn after_a_crash_the_last_shims_binds_are_outwaited_only_if_a_pod_is_pending() {
    for (pod, wait) in [(pod("a"), 5 * SECOND), (on("n1", pod("a")), 0)] {
        let mut bench = Bench::new();
        bench.given([pod]);
        bench.shim.lead(CatchUp::OutwaitAndRefresh);
        bench.connect();
        let refreshes = bench.run_for(60 * SECOND);
        assert_eq!(refreshes.last(), Some(&(wait, Write::Refresh)));
        assert_eq!(bench.told().pop().unwrap(), "complete");
    }
}

#[test]
fn a_new_session_replays_binds_that_have_left_and_drops_the_rest() {
    let mut bench = Bench::with(|options| options.limits.binds_in_flight = 2);
    bench.given(["a", "b", "c"].map(pod));
    for name in ["a", "b", "c"] {
        bench.decide(name, "n1");
    }
    bench.writes();
    bench.answer(unknown());
    bench.connect();
    let replayed = ["ask a on n1 in-flight", "ask b on n1 in-flight", "ask c", "complete"];
    assert_eq!(bench.told()[3..], replayed);
    bench.accept();
    assert_eq!(bench.told(), ["b Bound"]);
    bench.pass(SECOND);
    assert_eq!(bench.writes(), ["bind a@1 to n1"]);
}

#[test]
fn a_bind_that_ends_between_sessions_is_part_of_the_next_state() {
    let mut bench = Bench::new();
    bench.given(["a", "b"].map(pod));
    bench.decide("a", "n1");
    bench.decide("b", "n1");
    bench.writes();
    bench.shim.close_session();
    bench.answer(refused(403, "denied"));
    bench.accept();
    bench.connect();
    assert_eq!(bench.told()[3..], ["ask a", "ask b on n1", "complete"]);
}

#[test]
fn a_deposed_leader_never_repeats_a_bind() {
    let mut bench = Bench::new();
    bench.given([pod("a")]);
    bench.decide("a", "n1");
    bench.writes();
    bench.answer(unknown());
    bench.shim.stand_by();
    assert!(bench.run_for(60 * SECOND).is_empty());
    bench.connect();
    assert_eq!(bench.writes(), ["status a@1 SchedulerError"]);
    bench.accept();
    assert_eq!(bench.told().pop().unwrap(), "a Withdrawn");
}

#[test]
fn the_state_keeps_its_order_whichever_of_its_batches_are_taken_early() {
    let mut bench = Bench::new();
    bench.given((0..3_500).map(|index| pod(&format!("p{index}"))));
    bench.connect();
    let whole = bench.updates();

    bench.shim.close_session();
    bench.shim.hello(0);
    let (mut early, mut offers) = (Vec::new(), 0);
    bench.shim.welcome(|batch| {
        offers += 1;
        if offers % 1_100 != 0 {
            return Some(batch);
        }
        early.extend(batch.decode_updates());
        None
    });
    assert_eq!(early.len(), 2_048);
    assert!([early, bench.updates()].concat() == whole);
}
