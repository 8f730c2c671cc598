//! Checking another scheduler.

use super::bench::*;
use crate::DisagreementKind::{self, CouldPlace, WouldRefuse};

fn shadow() -> Bench {
    let mut bench = Bench::unlisted(Mode::Shadow, |it| it.scheduler_names.clear()).started();
    bench.given([pod("a")]);
    bench.pass(4 * SECOND);
    bench
}

/// Gives the same verdict on every check for a while.
fn judge(bench: &mut Bench, fits: bool, time: Time) -> Vec<DisagreementKind> {
    for _ in 0..time / (SECOND / 4) {
        if bench.told().iter().any(|update| update.starts_with("check a")) {
            let (key, node, reasons) = ("a".into(), "n1".into(), vec!["the skew".into()]);
            bench.reply(Reply::Verdict(pb::Verdict {
                key,
                node,
                fits,
                reasons,
                depends_on_order: true,
            }));
        }
        assert!(bench.run_for(SECOND / 4).is_empty(), "a shadow writes nothing");
    }
    std::iter::from_fn(|| bench.shim.poll_disagreement()).map(|found| found.kind).collect()
}

#[test]
fn a_bind_is_reported_once_and_only_if_it_stays_wrong() {
    let mut bench = shadow();
    bench.show_bound("a", "n1");
    assert_eq!(judge(&mut bench, false, 60 * SECOND), [WouldRefuse]);
    assert_eq!(bench.shim.asks.sent()["a"].node, "n1");

    let mut bench = shadow();
    bench.show_bound("a", "n1");
    assert_eq!(judge(&mut bench, false, 2 * SECOND), []);
    assert_eq!(judge(&mut bench, true, 60 * SECOND), []);
}

#[test]
fn a_bind_that_raced_a_change_to_its_node_is_excused() {
    let mut bench = shadow();
    bench.patch("n1", json!({"spec": {"unschedulable": true}}));
    bench.show_bound("a", "n1");
    assert_eq!(judge(&mut bench, false, 60 * SECOND), []);
}

#[test]
fn a_rule_that_depends_on_order_is_excused_if_another_pod_came_or_went_meanwhile() {
    let mut bench = shadow();
    bench.given([on("n2", pod("gone"))]);
    bench.reply(Reply::Verdict(pb::Verdict { fits: true, ..Default::default() }));
    bench.delete("a");
    bench.apply(pod("a"));
    bench.delete("gone");
    bench.show_bound("a", "n1");
    assert_eq!(judge(&mut bench, false, 60 * SECOND), []);
}

#[test]
fn a_pod_left_unschedulable_is_reported_once_it_has_fitted_for_longer_than_any_back_off() {
    let mut bench = shadow();
    let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    bench.patch("a", json!({"status": {"conditions": [condition]}}));
    assert_eq!(judge(&mut bench, false, 60 * SECOND), []);
    assert_eq!(judge(&mut bench, true, 11 * SECOND), []);
    assert_eq!(judge(&mut bench, true, 60 * SECOND), [CouldPlace]);
}
