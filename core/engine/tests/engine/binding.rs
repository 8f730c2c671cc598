//! Decisions, their outcomes, and what the cluster forces on the engine.

use std::sync::Arc;

use berth_engine::Options;
use berth_engine::config::PartitionConfig;
use berth_engine::model::*;

use crate::support::*;

fn withdrawn(world: &World) -> Vec<&str> {
    let keys = world.outputs.iter().filter_map(|output| match output {
        Output::Withdrawal { key, .. } => Some(key.as_str()),
        _ => None,
    });
    keys.collect()
}

#[test]
fn a_waiting_pod_is_told_why_once_and_is_placed_when_room_appears() {
    let mut world = World::new();
    world.node("n1", 2);
    world.add(pod("first", 2));
    world.add(pod("second", 2));
    world.wait(1);
    assert_eq!(
        (world.node_of("first"), world.reason("second")),
        (Some("n1"), Some(WaitReason::Unschedulable))
    );
    assert!(
        world.message("second").ends_with("0/1 nodes are available: 1 Insufficient cpu."),
        "{}",
        world.message("second")
    );

    world.node("small", 1);
    world.wait(600);
    assert_eq!(world.events("FailedScheduling").len(), 1, "only the counts changed");
    assert_eq!(world.engine.next_deadline(), None, "nothing polls");

    world.finish("first");
    world.settle();
    assert_eq!(world.node_of("second"), Some("n1"));
    assert_eq!(world.events("Scheduled").len(), 2);
}

#[test]
fn higher_priority_goes_first_and_then_age() {
    let mut world = World::new();
    world.add(pod("young", 1));
    world.add(pod("old", 1).with(|ask| ask.created = Some(Time(1))));
    world.add(pod("urgent", 1).priority(5));
    world.node("n1", 3);
    world.settle();
    assert_eq!(
        world.decisions().map(|it| it.key.as_str()).collect::<Vec<_>>(),
        ["urgent", "old", "young"]
    );
}

#[test]
fn nothing_is_allocated_before_the_state_is_complete() {
    let mut world = World::loading(Options::default(), PartitionConfig::default());
    world.nodes(2, 2);
    world.add(pod("pending", 2));
    world.wait(60);
    assert_eq!(world.decisions().count(), 0);

    world.add(pod("running", 2).on("n1"));
    world.apply(Input::StateComplete);
    world.settle();
    assert_eq!(world.node_of("pending"), Some("n2"));
}

#[test]
fn allocation_goes_on_while_a_reader_holds_a_snapshot() {
    let mut world = World::new();
    world.nodes(10, 100);
    world.add(pod("before", 1));
    world.settle();
    let snapshot = world.engine.snapshot();
    let pods =
        |snapshot: &berth_engine::Snapshot| snapshot.nodes().map(|node| node.pods).sum::<u32>();
    let (go_on, may_go_on) = std::sync::mpsc::channel();
    let reader = std::thread::spawn(move || {
        let mut nodes = snapshot.nodes();
        let first = nodes.next().unwrap().pods;
        may_go_on.recv().unwrap();
        first + nodes.map(|node| node.pods).sum::<u32>()
    });

    world.add_many(500, pod("during", 1));
    world.settle();
    assert_eq!(pods(&world.engine.snapshot()), 501);
    go_on.send(()).unwrap();
    assert_eq!(reader.join().unwrap(), 1);
}

#[test]
fn an_unknown_outcome_holds_the_room_and_a_refusal_frees_it() {
    let mut world = World::new();
    world.binds = false;
    world.node("n1", 1);
    world.add(pod("a", 1));
    world.add(pod("b", 1));
    world.settle();
    let decision = world.in_flight["a"].id;
    world.apply(Input::BindResult { decision, key: "a".into(), outcome: BindOutcome::Unknown });
    world.apply(Input::BindResult {
        decision: decision + 1,
        key: "a".into(),
        outcome: BindOutcome::Withdrawn,
    });
    world.wait(600);
    assert_eq!(world.node_of("b"), None);

    world.answer("a", BindOutcome::Refused("a webhook said no".into()));
    world.settle();
    assert_eq!(world.node_of("b"), Some("n1"));
    assert!(world.events("FailedBinding")[0].note().contains("a webhook said no"));
}

#[test]
fn refusals_back_off_up_to_a_minute() {
    let mut world = World::new();
    world.binds = false;
    world.node("n1", 1);
    world.add(pod("a", 1));
    world.settle();
    for delay in [1, 2, 4, 8, 16, 32, 60, 60] {
        world.answer("a", BindOutcome::Refused("no".into()));
        world.wait(delay - 1);
        assert_eq!(world.node_of("a"), None);
        world.wait(1);
        assert_eq!(world.node_of("a"), Some("n1"));
    }
}

#[test]
fn a_pod_bound_elsewhere_is_charged_where_it_is() {
    let mut world = World::new();
    world.binds = false;
    world.node("n1", 1);
    world.add(pod("a", 1));
    world.settle();
    world.node("n2", 1);
    world.answer("a", BindOutcome::BoundElsewhere("n2".into()));
    world.add_many(2, pod("b", 1));
    world.settle();
    assert_eq!((world.node_of("b-0"), world.node_of("b-1")), (Some("n1"), None));
}

#[test]
fn a_foreign_pod_is_accepted_and_the_newest_decisions_give_way() {
    let mut world = World::new();
    world.binds = false;
    world.node("n1", 3);
    world.add_many(3, pod("ours", 1));
    world.settle();
    world.add(pod("theirs", 2).app("").on("n1"));
    world.node("n2", 2);
    world.settle();
    assert_eq!(withdrawn(&world), ["ours-1", "ours-2"]);

    world.answer("ours-2", BindOutcome::Withdrawn);
    world.settle();
    assert_eq!(world.node_of("ours-2"), Some("n2"));
}

#[test]
fn a_decision_is_withdrawn_when_its_node_goes_or_is_cordoned() {
    let cordon = Input::Node(Box::new(NodeUpdate {
        name: "n1".into(),
        cordoned: Some(true),
        ..NodeUpdate::default()
    }));
    for change in [cordon, Input::RemoveNode("n1".into())] {
        let mut world = World::new();
        world.binds = false;
        world.node("n1", 1);
        world.add(pod("a", 1));
        world.settle();
        world.apply(change);
        world.settle();
        assert_eq!(withdrawn(&world), ["a"]);
    }
}

#[test]
fn a_foreign_pod_in_the_same_zone_withdraws_a_decision_that_must_avoid_it() {
    let mut world = World::new();
    world.binds = false;
    for (name, size) in [("n1", 2), ("n2", 1)] {
        let labels = Some([("zone", "a")].into_iter().collect());
        world.apply(Input::Node(Box::new(NodeUpdate { labels, ..node(name, size) })));
    }
    world.add(pod("shy", 2).rules(|rules| rules.anti_affinity.push(term("app", "loud", "zone"))));
    world.settle();
    world.add(pod("loud", 1).label("app", "loud").app("").on("n2"));
    world.settle();
    assert_eq!(withdrawn(&world), ["shy"]);
}

#[test]
fn a_gated_pod_takes_no_quota_and_raises_no_event_until_it_is_ungated() {
    let mut world = World::with_queues([queue("q", 0, 1)]);
    world.node("n1", 8);
    world.add(pod("gated", 1).queue("q").with(|ask| ask.gated = true));
    world.add(pod("free", 1).queue("q"));
    world.wait(60);
    assert_eq!((world.node_of("free"), world.events("FailedScheduling").len()), (Some("n1"), 0));

    world.add(pod("gated", 1).queue("q"));
    world.settle();
    assert_eq!(world.reason("gated"), Some(WaitReason::QuotaExceeded));
}

#[test]
fn a_rejected_pod_is_retried_when_the_queue_file_changes() {
    let mut world = World::with_queues([queue("other", 0, 0)]);
    world.node("n1", 8);
    world.add(pod("a", 1).queue("q"));
    world.settle();
    assert_eq!(world.reason("a"), Some(WaitReason::Rejected));

    world.apply(Input::Configure(Arc::new(queue_file([queue("q", 0, 0)]))));
    world.settle();
    assert_eq!(world.node_of("a"), Some("n1"));
}

#[test]
fn a_pod_with_an_unsupported_field_is_never_bound() {
    let mut world = World::new();
    world.node("n1", 8);
    world.add(pod("a", 1).rules(|rules| rules.unsupported.push("spec.resourceClaims".into())));
    world.wait(60);
    assert_eq!((world.node_of("a"), world.reason("a")), (None, Some(WaitReason::Unsupported)));
    assert!(world.message("a").contains("spec.resourceClaims"));
}

#[test]
fn shrinking_a_running_pod_makes_room() {
    let mut world = World::new();
    world.node("n1", 4);
    world.add(pod("large", 4).on("n1"));
    world.add(pod("next", 2));
    world.settle();
    world.add(pod("large", 2).on("n1"));
    world.settle();
    assert_eq!(world.node_of("next"), Some("n1"));
}
