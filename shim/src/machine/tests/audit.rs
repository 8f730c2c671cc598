//! Finding drift between the core's books and the cluster.

use std::time::Duration;

use super::bench::*;

fn audited() -> Bench {
    let mut bench =
        Bench::with(|options| options.limits.audit_interval = Some(Duration::from_secs(60)));
    bench.given([on("n1", pod("a")), pod("b")]);
    bench.pass(60 * SECOND);
    assert_eq!(bench.told(), ["audit"]);
    bench
}

fn books(pods: &[(&str, &str)], nodes: &[&str], more: bool) -> Reply {
    let pods = pods.iter().map(|&(key, node)| (key.into(), node.into())).collect();
    Reply::Books(pb::Books { pods, nodes: nodes.iter().map(|&node| node.into()).collect(), more })
}

#[test]
fn books_are_compared_with_the_cluster_as_it_was_when_they_were_asked_for() {
    let mut bench = audited();
    bench.delete("a");
    bench.show_bound("b", "n2");
    bench.given([pod("c"), node("n3")]);
    bench.reply(books(&[("a", "n1")], &["n1"], true));
    bench.reply(books(&[("b", "")], &["n2"], false));
    assert!(!bench.shim.is_broken());
    bench.pass(60 * SECOND);
    assert_eq!(bench.told(), ["audit"]);
}

#[test]
fn each_kind_of_drift_is_counted_and_ends_the_session() {
    let (right, nodes) = ([("a", "n1"), ("b", "")], ["n1", "n2"]);
    for wrong in [
        books(&right[..1], &nodes, false),
        books(&[right[0], right[1], ("ghost", "n1")], &nodes, false),
        books(&[("a", "n2"), right[1]], &nodes, false),
        books(&right, &nodes[..1], false),
        books(&right, &["n1", "n2", "ghost"], false),
    ] {
        let mut bench = audited();
        bench.reply(wrong);
        assert!(bench.shim.is_broken());
        assert_eq!(bench.shim.cx.metrics.drift.get(), 1);
    }
}

#[test]
fn what_the_core_rejected_is_not_drift() {
    let mut bench = audited();
    for (kind, id) in [(pb::rejection::Kind::Ask, "b"), (pb::rejection::Kind::Node, "n2")] {
        let rejection = pb::Rejection { kind: kind.into(), id: id.into(), reason: "bad".into() };
        bench.reply(Reply::Rejection(rejection));
    }
    bench.reply(books(&[("a", "n1")], &["n1"], false));
    assert!(!bench.shim.is_broken());
}
