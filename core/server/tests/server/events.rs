//! The event history: filters, cursors and gaps.

use berth_proto::berth::v1 as pb;
use berth_proto::berth::v1::object_ref::Kind;
use berth_proto::client::Connection;
use berth_server::Limits;
use tonic::Code;

use crate::support::shim::{Shim, bound, hello, only, pending};
use crate::support::{assert_refused, collect, connect, core, core_with, scope, soon};

/// Raises one `Scheduled` event.
async fn run_pod(shim: &mut Shim, name: &str) {
    let decisions = only!(shim.tell([pending(name, 1)]).await, Decision);
    shim.tell(decisions.iter().map(bound)).await;
}

fn scheduled_since(cursor: &str) -> pb::WatchEventsRequest {
    pb::WatchEventsRequest {
        reason: "Scheduled".into(),
        cursor: cursor.into(),
        ..Default::default()
    }
}

#[derive(Debug)]
struct History {
    /// Each as `cluster/name`.
    objects: Vec<String>,
    cursor: String,
    gap: bool,
}

async fn history(core: &Connection, request: pb::WatchEventsRequest) -> History {
    let pages = collect(core.inspector().watch_events(request).await).await.unwrap();
    let last = pages.last().unwrap();
    assert!(last.events.is_empty() && !last.gap, "{last:?} does not mark the end");
    History {
        objects: pages.iter().flat_map(objects).collect(),
        cursor: last.cursor.clone(),
        gap: pages.iter().any(|page| page.gap),
    }
}

fn objects(page: &pb::EventPage) -> Vec<String> {
    let names = page.events.iter().map(|event| &event.regarding.as_ref().unwrap().name);
    names.map(|name| format!("{}/{name}", page.cluster_id)).collect()
}

#[tokio::test]
async fn filters_narrow_by_cluster_object_reason_and_severity() {
    let core = core().await;
    let mut east = Shim::ready(&core, hello("east"), 4).await;
    let mut west = Shim::ready(&core, hello("west"), 4).await;
    run_pod(&mut east, "a").await;
    run_pod(&mut west, "b").await;
    east.tell([pending("huge", 9)]).await;

    let about = |kind: Kind, namespace: &str, name: &str| pb::WatchEventsRequest {
        regarding: Some(pb::ObjectRef {
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
            uid: String::new(),
        }),
        ..Default::default()
    };
    let in_west = pb::WatchEventsRequest { scope: Some(scope("west")), ..scheduled_since("") };
    for (request, expected) in [
        (scheduled_since(""), &["east/a", "west/b"][..]),
        (in_west, &["west/b"]),
        (pb::WatchEventsRequest { warnings_only: true, ..Default::default() }, &["east/huge"]),
        (about(Kind::Pod, "team", ""), &["east/a", "west/b", "east/huge"]),
        (about(Kind::Pod, "other", ""), &[]),
        (about(Kind::Unspecified, "", "b"), &["west/b"]),
        (about(Kind::Node, "", "b"), &[]),
    ] {
        assert_eq!(history(&east.core, request.clone()).await.objects, expected, "{request:?}");
    }
    let unknown = pb::WatchEventsRequest { scope: Some(scope("north")), ..Default::default() };
    assert_refused(east.core.inspector().watch_events(unknown).await, Code::NotFound, "north");
}

#[tokio::test]
async fn a_cursor_resumes_without_loss_or_repeat_and_a_follower_hears_the_rest() {
    let core = core().await;
    let mut shim = Shim::ready(&core, hello("east"), 9).await;
    run_pod(&mut shim, "a").await;
    let first = history(&shim.core, scheduled_since("")).await;
    run_pod(&mut shim, "b").await;
    let second = history(&shim.core, scheduled_since(&first.cursor)).await;
    assert_eq!((first.objects, second.objects), (vec!["east/a".into()], vec!["east/b".into()]));
    assert!(!first.gap && !second.gap);

    let follow = pb::WatchEventsRequest { follow: true, ..scheduled_since(&second.cursor) };
    let mut pages = shim.core.inspector().watch_events(follow).await.unwrap().into_inner();
    assert_eq!(pages.message().await.unwrap().unwrap().events, []);
    run_pod(&mut shim, "c").await;
    assert_eq!(objects(&soon("an event", pages.message()).await.unwrap().unwrap()), ["east/c"]);

    let forged = shim.core.inspector().watch_events(scheduled_since("yesterday")).await;
    assert_refused(forged, Code::InvalidArgument, "cursor");
}

#[tokio::test]
async fn a_gap_is_reported_when_the_history_has_moved_on_or_the_core_has_restarted() {
    let first_core = core_with(Limits { events: 3, ..Limits::default() }).await;
    let mut shim = Shim::ready(&first_core, hello("east"), 99).await;
    let start = history(&shim.core, scheduled_since("")).await.cursor;
    for n in 0..8 {
        run_pod(&mut shim, &n.to_string()).await;
    }
    let resumed = history(&shim.core, scheduled_since(&start)).await;
    assert_eq!(resumed.objects, ["east/5", "east/6", "east/7"]);
    assert!(resumed.gap);
    assert!(!history(&shim.core, scheduled_since("")).await.gap, "a new reader has missed nothing");

    let second_core = core().await;
    assert!(history(&connect(&second_core).await, scheduled_since(&resumed.cursor)).await.gap);
}
