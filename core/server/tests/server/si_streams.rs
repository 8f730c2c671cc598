//! si.v1's registrations, and which stream gets a reply.

use berth_proto::si::v1 as si;
use berth_proto::si::v1::node_info::ActionFromRm as Action;
use berth_server::Limits;
use tonic::Code;

use crate::support::manager::{Manager, allocation_stream, node, register};
use crate::support::shim::{Shim, hello, pending};
use crate::support::{
    application, ask, assert_refused, assert_status, collect, connect, core, core_with, cores_in,
    eventually, failure, nodes, team_limited_to,
};

#[tokio::test]
async fn a_registration_needs_an_id_and_a_valid_queue_file() {
    let core = core().await;
    let mut rm = Manager::ready(&core, "rm", 1).await;
    assert_refused(register(&rm.core, "", "").await, Code::InvalidArgument, "rmID");
    let bad = "partitions:\n- name: default\n  quues: []\n";
    assert_refused(register(&rm.core, "rm", bad).await, Code::InvalidArgument, "quues");
    rm.ask(vec![ask("a", "app", 1)]);
    assert_eq!(rm.placed(1).await, ["a@n1"], "a refused registration discards nothing");
}

#[tokio::test]
async fn a_stream_must_name_one_registered_manager() {
    let core = core().await;
    let mut rm = Manager::ready(&core, "rm", 1).await;
    let stranger = si::AllocationRequest { rm_id: "stranger".into(), ..Default::default() };
    let mut stream = allocation_stream(&rm.core).await;
    stream.send(stranger.clone());
    let status = failure(&mut stream.responses).await;
    assert_status(&status, Code::FailedPrecondition, "\"stranger\" is not registered");

    rm.assert_quiet().await;
    rm.allocations.send(stranger);
    let status = failure(&mut rm.allocations.responses).await;
    assert_status(&status, Code::FailedPrecondition, "belongs to resource manager rm");
}

#[tokio::test]
async fn registering_again_discards_the_state_and_keeps_the_streams() {
    let core = core().await;
    let mut rm = Manager::ready(&core, "rm", 4).await;
    rm.ask(vec![ask("a", "app", 4)]);
    rm.placed(1).await;

    register(&rm.core, "rm", &team_limited_to(2)).await.unwrap();
    assert_eq!(nodes(&rm.core, "rm").await.unwrap(), []);
    rm.add_node(node("n1", Action::Create, 4)).await;
    rm.add_application(application("app")).await;
    rm.ask(vec![ask("a", "app", 2), ask("over-quota", "app", 2)]);
    assert_eq!(rm.placed(1).await, ["a@n1"]);
    rm.assert_quiet().await;
}

#[tokio::test]
async fn replies_go_to_the_newest_stream_and_back_when_it_closes() {
    let core = core().await;
    let mut rm = Manager::ready(&core, "rm", 9).await;
    rm.assert_quiet().await;
    let mut newer = allocation_stream(&connect(&core).await).await;
    newer.send(rm.request(vec![ask("a", "app", 1)]));
    assert_eq!(newer.take(1, |it| &mut it.new).await[0].allocation_key, "a");
    rm.ask(vec![ask("b", "app", 1)]);
    assert_eq!(newer.take(1, |it| &mut it.new).await[0].allocation_key, "b");

    newer.send(si::AllocationRequest { rm_id: "ends the stream".into(), ..Default::default() });
    failure(&mut newer.responses).await;
    rm.ask(vec![ask("c", "app", 1)]);
    assert_eq!(rm.placed(1).await, ["c@n1"]);
}

/// Sends asks that no node takes yet on a stream that then fails, so that the manager has none.
async fn ask_and_leave(rm: &Manager, count: usize) {
    let mut stream = allocation_stream(&rm.core).await;
    stream.send(rm.request((0..count).map(|n| ask(&format!("pod-{n}"), "app", 1)).collect()));
    stream.send(si::AllocationRequest { rm_id: "ends the stream".into(), ..Default::default() });
    failure(&mut stream.responses).await;
}

#[tokio::test]
async fn replies_wait_while_there_is_no_stream_and_none_is_lost() {
    const ASKS: usize = 3_000;
    let core = core().await;
    let mut rm = Manager::ready(&core, "rm", 0).await;
    ask_and_leave(&rm, ASKS).await;
    rm.add_node(node("big", Action::Create, ASKS as i64)).await;
    eventually("every ask to be placed", async || {
        let big = nodes(&rm.core, "rm").await.ok()?.remove(0);
        (cores_in(big.used.as_ref()) == ASKS as i64).then_some(())
    })
    .await;

    rm.ask(Vec::new());
    let mut placed = rm.placed(ASKS).await;
    placed.dedup();
    assert_eq!(placed.len(), ASKS);
    rm.assert_quiet().await;
}

#[tokio::test]
async fn a_client_that_has_finished_sending_still_gets_its_allocations() {
    let core = core().await;
    let mut rm = Manager::ready(&core, "rm", 0).await;
    let only_request = tokio_stream::once(rm.request(vec![ask("a", "app", 1)]));
    let mut responses = rm.core.si().update_allocation(only_request).await.unwrap().into_inner();
    assert_eq!(rm.states(1).await, ["Accepted"]);
    rm.add_node(node("late", Action::Create, 1)).await;
    assert_eq!(responses.message().await.unwrap().unwrap().new[0].node_id, "late");
}

#[tokio::test]
async fn overflow_ends_the_registration_and_says_so() {
    let core = core_with(Limits { unread_replies: 50, ..Limits::default() }).await;
    let mut rm = Manager::ready(&core, "rm", 0).await;
    ask_and_leave(&rm, 100).await;
    rm.send_nodes(vec![node("big", Action::Create, 100)]);
    let status = failure(&mut rm.nodes.responses).await;
    assert_status(&status, Code::ResourceExhausted, "limit of 50 unread replies");

    let late = rm.core.si().update_allocation(tokio_stream::once(rm.request(Vec::new()))).await;
    let late = collect(late).await.unwrap_err();
    assert!(late.message().contains("limit of 50 unread replies"), "{late:?}");
    let mut again = Manager::ready(&core, "rm", 1).await;
    again.ask(vec![ask("a", "app", 1)]);
    assert_eq!(again.placed(1).await, ["a@n1"]);
}

#[tokio::test]
async fn managers_and_shims_share_a_core_but_nothing_else() {
    let core = core().await;
    let mut small = Manager::ready(&core, "small", 1).await;
    let mut large = Manager::ready(&core, "large", 8).await;
    let mut shim = Shim::ready(&core, hello("cluster"), 4).await;
    for rm in [&small, &large] {
        rm.ask(vec![ask("a", "app", 4)]);
    }
    assert_eq!(large.placed(1).await, ["a@n1"]);
    assert_eq!(shim.tell([pending("a", 4)]).await.placed(), ["a@n1"]);
    small.assert_quiet().await;

    register(&small.core, "small", "").await.unwrap();
    assert_eq!(nodes(&large.core, "large").await.unwrap().len(), 1);
    assert_refused(nodes(&large.core, "").await, Code::InvalidArgument, "cluster, large, small");
    assert_refused(register(&small.core, "cluster", "").await, Code::FailedPrecondition, "belongs");
    assert_refused(Shim::open(&core, hello("large")).await, Code::FailedPrecondition, "si.v1");
}
