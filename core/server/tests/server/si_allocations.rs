//! si.v1's nodes, applications and allocations, as a stock client uses them.

use berth_proto::si::v1 as si;
use berth_proto::si::v1::TerminationType::{
    PlaceholderReplaced, PreemptedByScheduler, StoppedByRm, Timeout,
};
use berth_proto::si::v1::node_info::ActionFromRm as Action;

use crate::support::manager::{Manager, node};
use crate::support::{
    TWO_PARTITIONS, application, ask, assert_reasons, core, cores, cores_in, eventually, nodes,
    queues,
};

fn on(node: &str, allocation: si::Allocation) -> si::Allocation {
    si::Allocation { node_id: node.into(), ..allocation }
}

fn foreign(key: &str, size: i64) -> si::Allocation {
    let allocation_tags = [("foreign".into(), "default".into())].into();
    si::Allocation { allocation_tags, ..ask(key, "", size) }
}

fn member(key: &str, size: i64, placeholder: bool) -> si::Allocation {
    si::Allocation { task_group_name: "workers".into(), placeholder, ..ask(key, "gang", size) }
}

fn gang(size: i64) -> si::AddApplicationRequest {
    si::AddApplicationRequest { placeholder_ask: cores(size), ..application("gang") }
}

#[tokio::test]
async fn an_ask_comes_back_with_the_fields_that_yunikorn_fills() {
    let core = core().await;
    let mut rm = Manager::ready(&core, "rm", 4).await;
    let kept = si::Allocation {
        originator: true,
        preemption_policy: Some(si::PreemptionPolicy {
            allow_preempt_self: true,
            allow_preempt_other: false,
        }),
        ..ask("a", "app", 2)
    };
    rm.ask(vec![si::Allocation {
        priority: 5,
        partition_name: "default".into(),
        allocation_tags: [("kubernetes.io/label/tier".into(), "web".into())].into(),
        ..kept.clone()
    }]);
    assert_eq!(rm.allocations.take(1, |it| &mut it.new).await, [on("n1", kept)]);
}

#[tokio::test]
async fn a_release_is_echoed_and_its_room_goes_to_a_waiting_ask() {
    let core = core().await;
    let mut rm = Manager::ready(&core, "rm", 4).await;
    rm.ask(vec![ask("first", "app", 3), ask("second", "app", 3), ask("cancelled", "app", 3)]);
    assert_eq!(rm.placed(1).await, ["first@n1"]);
    rm.release("app", "cancelled", StoppedByRm);
    rm.assert_quiet().await;

    rm.release("app", "first", si::TerminationType::UnknownTerminationType);
    let echo = rm.released(1).await.remove(0);
    assert_eq!(
        (&*echo.allocation_key, &*echo.application_id, &*echo.partition_name),
        ("first", "app", "[rm]default")
    );
    assert_eq!(echo.termination_type(), StoppedByRm);
    assert_eq!(rm.placed(1).await, ["second@n1"]);
}

#[tokio::test]
async fn an_application_goes_through_its_states_and_an_empty_key_releases_all_it_has() {
    let core = core().await;
    let mut rm = Manager::ready(&core, "rm", 4).await;
    rm.ask(vec![ask("a", "app", 1), ask("b", "app", 1)]);
    assert_eq!(rm.states(2).await, ["Accepted", "Running"]);
    rm.placed(2).await;
    rm.release("app", "", StoppedByRm);
    assert_eq!(rm.released(2).await.len(), 2);
    assert_eq!(rm.states(1).await, ["Completing"]);
    rm.ask(vec![ask("c", "app", 1)]);
    let update = rm.applications.take(1, |it| &mut it.updated).await.remove(0);
    assert_eq!((&*update.application_id, &*update.state), ("app", "Running"));
    assert!(update.state_transition_timestamp > 1_600_000_000 * 1_000_000_000);
}

#[tokio::test]
async fn removing_an_application_or_a_node_releases_its_allocations() {
    let core = core().await;
    let mut rm = Manager::ready(&core, "rm", 4).await;
    rm.add_application(application("other")).await;
    rm.ask(vec![ask("a", "app", 1), ask("b", "other", 1)]);
    rm.placed(2).await;

    let remove =
        si::RemoveApplicationRequest { application_id: "app".into(), ..Default::default() };
    let request = si::ApplicationRequest { remove: vec![remove], ..Default::default() };
    rm.applications.send(si::ApplicationRequest { rm_id: "rm".into(), ..request });
    let first = rm.released(1).await.remove(0);
    rm.send_nodes(vec![node("n1", Action::Decomission, 0)]);
    let second = rm.released(1).await.remove(0);
    let released = [first, second].map(|it| (it.termination_type(), it.allocation_key));
    assert_eq!(released, [(StoppedByRm, "a".into()), (StoppedByRm, "b".into())]);
    assert_eq!(nodes(&rm.core, "rm").await.unwrap(), []);
}

#[tokio::test]
async fn a_node_can_be_drained_resumed_and_resized() {
    let core = core().await;
    let mut rm = Manager::ready(&core, "rm", 1).await;
    rm.send_nodes(vec![node("n1", Action::DrainNode, 0), node("unknown", Action::Update, 9)]);
    rm.add_node(node("empty", Action::Create, 0)).await;
    rm.ask(vec![ask("small", "app", 1), ask("large", "app", 2)]);
    rm.assert_quiet().await;
    rm.send_nodes(vec![node("n1", Action::DrainToSchedulable, 0)]);
    assert_eq!(rm.placed(1).await, ["small@n1"]);
    rm.send_nodes(vec![node("n1", Action::Update, 3)]);
    assert_eq!(rm.placed(1).await, ["large@n1"]);

    rm.send_nodes(vec![node("n1", Action::Update, 1)]);
    rm.add_node(node("last", Action::Create, 0)).await;
    rm.assert_quiet().await;
    assert!(rm.nodes.has_nothing_else(), "only a creation is answered");
}

#[tokio::test]
async fn recovery_through_create_drain_counts_what_runs_before_it_places_more() {
    let core = core().await;
    let mut rm = Manager::register(&core, "rm", "").await;
    rm.add_node(node("n1", Action::CreateDrain, 4)).await;
    rm.add_application(application("app")).await;
    rm.ask(vec![ask("too-big", "app", 2), ask("fits", "app", 1)]);
    rm.assert_quiet().await;
    rm.ask(vec![on("n1", ask("running", "app", 2)), on("n1", foreign("daemon", 1))]);
    assert_eq!(rm.placed(1).await, ["running@n1"]);
    rm.assert_quiet().await;
    rm.send_nodes(vec![node("n1", Action::DrainToSchedulable, 0)]);
    assert_eq!(rm.placed(1).await, ["fits@n1"]);
    rm.assert_quiet().await;
}

#[tokio::test]
async fn an_existing_allocation_is_taken_beyond_capacity_and_resized_in_silence() {
    let core = core().await;
    let mut rm = Manager::ready(&core, "rm", 4).await;
    rm.ask(vec![ask("big", "app", 9)]);
    rm.assert_quiet().await;
    rm.ask(vec![on("n1", ask("big", "app", 9)), ask("waits", "app", 2)]);
    assert_eq!(rm.placed(1).await, ["big@n1"]);
    rm.assert_quiet().await;
    rm.ask(vec![on("n1", ask("big", "app", 2))]);
    assert_eq!(rm.placed(1).await, ["waits@n1"]);
    rm.assert_quiet().await;
}

#[tokio::test]
async fn a_foreign_allocation_takes_room_but_no_quota() {
    let core = core().await;
    let mut rm = Manager::ready(&core, "rm", 4).await;
    rm.ask(vec![on("n1", foreign("daemon", 4)), ask("a", "app", 1), ask("b", "app", 3)]);
    rm.assert_quiet().await;
    eventually("the node to be full", async || {
        (cores_in(nodes(&rm.core, "rm").await.ok()?[0].used.as_ref()) == 4).then_some(())
    })
    .await;
    assert_eq!(cores_in(queues(&rm.core, "rm").await[0].allocated.as_ref()), 0);

    rm.ask(vec![on("n1", foreign("daemon", 3))]);
    assert_eq!(rm.placed(1).await, ["a@n1"]);
    rm.release("", "daemon", StoppedByRm);
    assert_eq!(rm.placed(1).await, ["b@n1"]);
    rm.assert_quiet().await;
}

#[tokio::test]
async fn a_failed_bind_turns_an_allocation_back_into_an_ask() {
    const SCHEDULING_FAILED_ON_RM: i32 = 5;
    let core = core().await;
    let mut rm = Manager::ready(&core, "rm", 1).await;
    rm.ask(vec![ask("a", "app", 1)]);
    rm.placed(1).await;
    rm.confirm(si::AllocationRelease {
        application_id: "app".into(),
        allocation_key: "a".into(),
        termination_type: SCHEDULING_FAILED_ON_RM,
        ..Default::default()
    });
    assert_eq!(rm.placed(1).await, ["a@n1"]);
}

#[tokio::test]
async fn bad_allocations_are_rejected_while_the_rest_of_their_request_proceeds() {
    let core = core().await;
    let mut rm = Manager::ready(&core, "rm", 4).await;
    let sized = |key, amount| si::Allocation {
        resource_per_alloc: Some([("vcore", amount)].into_iter().collect()),
        ..ask(key, "app", 1)
    };
    rm.ask(vec![
        ask("good", "app", 1),
        sized("negative", -1),
        sized("overflow", i64::MAX),
        sized("zero", 0),
        ask("good", "app", 2),
        ask("orphan", "nobody", 1),
        ask("", "app", 1),
        on("nowhere", ask("lost", "app", 1)),
        foreign("homeless", 1),
        si::Allocation { partition_name: "moon".into(), ..ask("far", "app", 1) },
        si::Allocation { placeholder: true, ..ask("groupless", "app", 1) },
        ask("last", "app", 1),
    ]);
    assert_eq!(rm.placed(2).await, ["good@n1", "last@n1"]);
    let rejected = rm.allocations.take(10, |it| &mut it.rejected_allocations).await;
    assert_reasons(
        rejected.into_iter().map(|it| (it.allocation_key, it.reason)).collect(),
        &[
            ("negative", "negative"),
            ("overflow", "overflows"),
            ("zero", "no resources"),
            ("good", "duplicate"),
            ("orphan", "nobody"),
            ("", "empty"),
            ("lost", "nowhere"),
            ("homeless", "needs a node"),
            ("far", "no partition moon"),
            ("groupless", "task group"),
        ],
    );
    rm.assert_quiet().await;
}

#[tokio::test]
async fn bad_nodes_and_applications_are_rejected_while_the_rest_proceed() {
    let core = core().await;
    let mut rm = Manager::register(&core, "rm", TWO_PARTITIONS).await;
    rm.add_node(node("n1", Action::Create, 4)).await;
    rm.add_application(application("app")).await;
    let attributes = [("si/node-partition".into(), "moon".into())].into();
    rm.send_nodes(vec![
        node("n1", Action::Create, 1),
        node("negative", Action::Create, -1),
        node("idle", Action::UnknownActionFromRm, 1),
        si::NodeInfo { attributes, ..node("far", Action::Create, 1) },
        node("n2", Action::Create, 1),
    ]);
    assert_eq!(rm.nodes.take(1, |it| &mut it.accepted).await[0].node_id, "n2");
    let rejected = rm.nodes.take(4, |it| &mut it.rejected).await;
    assert_reasons(
        rejected.into_iter().map(|it| (it.node_id, it.reason)).collect(),
        &[("n1", "exists"), ("negative", "negative"), ("idle", "action"), ("far", "moon")],
    );

    rm.send_applications(vec![
        application("app"),
        si::AddApplicationRequest { ugi: None, ..application("anonymous") },
        si::AddApplicationRequest { tags: Default::default(), ..application("unplaced") },
        si::AddApplicationRequest { partition_name: "moon".into(), ..application("far") },
        application("fine"),
    ]);
    assert_eq!(rm.applications.take(1, |it| &mut it.accepted).await[0].application_id, "fine");
    let rejected = rm.applications.take(4, |it| &mut it.rejected).await;
    assert_reasons(
        rejected.into_iter().map(|it| (it.application_id, it.reason)).collect(),
        &[("app", "exists"), ("anonymous", "user"), ("unplaced", "rule"), ("far", "moon")],
    );
}

#[tokio::test]
async fn partitions_are_named_bare_or_with_their_manager() {
    let core = core().await;
    let mut rm = Manager::register(&core, "rm", TWO_PARTITIONS).await;
    let attributes = [("si/node-partition".into(), "gpu".into())].into();
    rm.add_node(node("plain", Action::Create, 4)).await;
    rm.add_node(si::NodeInfo { attributes, ..node("fast", Action::Create, 4) }).await;
    rm.add_application(application("app")).await;
    let partition_name = "[rm]gpu".to_owned();
    rm.add_application(si::AddApplicationRequest { partition_name, ..application("app") }).await;
    let in_gpu = si::Allocation { partition_name: "GPU".into(), ..ask("a", "app", 1) };
    rm.ask(vec![ask("a", "app", 1), in_gpu]);
    assert_eq!(rm.placed(2).await, ["a@fast", "a@plain"]);
}

#[tokio::test]
async fn a_real_ask_takes_its_placeholders_room_once_the_release_is_confirmed() {
    let core = core().await;
    let mut rm = Manager::ready(&core, "rm", 4).await;
    rm.add_application(gang(4)).await;
    rm.ask(vec![member("ph-0", 2, true), member("ph-1", 2, true)]);
    let held = rm.allocations.take(2, |it| &mut it.new).await;
    assert!(held.iter().all(|it| it.placeholder && it.task_group_name == "workers"), "{held:?}");
    assert_eq!(rm.states(2).await, ["Accepted", "Running"]);

    rm.ask(vec![ask("outsider", "app", 2), member("real", 2, false)]);
    let release = rm.released(1).await.remove(0);
    assert_eq!(release.termination_type(), PlaceholderReplaced);
    assert!(release.allocation_key.starts_with("ph-"));
    rm.assert_quiet().await;

    rm.confirm(release);
    let real = rm.allocations.take(1, |it| &mut it.new).await.remove(0);
    assert_eq!((&*real.allocation_key, &*real.node_id, real.placeholder), ("real", "n1", false));
    rm.assert_quiet().await;
}

#[tokio::test]
async fn unused_placeholders_time_out_and_stay_charged_until_confirmed() {
    let core = core().await;
    let mut rm = Manager::ready(&core, "rm", 2).await;
    let impatient = si::AddApplicationRequest { execution_timeout_milli_seconds: 50, ..gang(2) };
    rm.add_application(impatient).await;
    rm.ask(vec![member("ph", 2, true)]);
    assert_eq!(rm.placed(1).await, ["ph@n1"]);
    let release = rm.released(1).await.remove(0);
    assert_eq!((release.termination_type(), &*release.allocation_key), (Timeout, "ph"));
    rm.ask(vec![ask("next", "app", 2)]);
    rm.assert_quiet().await;
    rm.confirm(release);
    assert_eq!(rm.placed(1).await, ["next@n1"]);
    rm.assert_quiet().await;
}

#[tokio::test]
async fn a_victim_stays_charged_until_its_release_is_confirmed() {
    let core = core().await;
    let mut rm = Manager::ready(&core, "rm", 2).await;
    rm.add_application(application("urgent")).await;
    let policy = si::PreemptionPolicy { allow_preempt_self: true, allow_preempt_other: true };
    let preemption_policy = Some(policy);
    rm.ask(vec![si::Allocation { preemption_policy, ..ask("low", "app", 2) }]);
    rm.placed(1).await;
    rm.ask(vec![si::Allocation { preemption_policy, priority: 9, ..ask("high", "urgent", 2) }]);
    let release = rm.released(1).await.remove(0);
    assert_eq!(
        (release.termination_type(), &*release.allocation_key),
        (PreemptedByScheduler, "low")
    );
    rm.assert_quiet().await;
    rm.confirm(release);
    assert_eq!(rm.placed(1).await, ["high@n1"]);
    rm.assert_quiet().await;
}
