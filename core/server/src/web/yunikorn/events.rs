//! Berth's events as YuniKorn's event records.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;

use axum::body::Body;
use axum::response::IntoResponse;
use berth_engine::model::AppState;
use berth_engine::{Cause, Event, ObjectKind};
use futures::{StreamExt, stream};
use http::header;

use super::object::Object;
use crate::Shared;
use crate::web::request::{Call, Failure, Reply};

/// In one reply, or one piece of a stream.
const MAX_RECORDS: u64 = 10_000;

pub(super) async fn batch(call: Call) -> Reply {
    call.answer(|call| {
        let shared = &call.web.shared;
        let (lowest, end) = (shared.history.start(), shared.history.end());
        let count = match call.number("count")? {
            Some(0) => return Err(Failure::bad_request("count must be above zero")),
            count => count.unwrap_or(MAX_RECORDS).min(MAX_RECORDS),
        };
        let start = call.number("start")?.unwrap_or(lowest);
        let wanted = start..start.saturating_add(count).min(end);
        let records =
            (lowest..end).contains(&start).then(|| records(shared, call.get("cluster"), wanted));
        Ok(instance(shared)
            .with("LowestID", lowest)
            .with("HighestID", end.saturating_sub(1))
            .always("EventRecords", records))
    })
    .await
}

/// One JSON object a line: the instance, the last `count` events, and then each as it comes.
pub(super) async fn stream(call: Call) -> Reply {
    let shared = call.web.shared.clone();
    let first = shared.history.end().saturating_sub(call.number("count")?.unwrap_or(0));
    let greeting = lines([instance(&shared)]);
    let pieces = stream::unfold((first, Arc::new(call)), |(next, call)| async move {
        let shared = call.web.shared.clone();
        shared.shutdown.run_until_cancelled(shared.history.wait_for(next)).await?;
        let start = next.max(shared.history.start());
        let (end, own) = (shared.history.end().min(start + MAX_RECORDS), call.clone());
        let write = move || lines(records(&own.web.shared, own.get("cluster"), start..end));
        Some((shared.readers.run(write).await.ok()?, (end, call)))
    });
    let body = Body::from_stream(stream::iter([greeting]).chain(pieces).map(Ok::<_, Infallible>));
    Ok(([(header::CONTENT_TYPE, crate::web::JSON_LINES)], body).into_response())
}

fn lines(objects: impl IntoIterator<Item = Object>) -> String {
    let texts = objects.into_iter().filter_map(|object| serde_json::to_string(&object).ok());
    texts.map(|text| text + "\n").collect()
}

/// Changes when the core restarts, and its events' numbers with it.
fn instance(shared: &Shared) -> Object {
    let [high, low] = [48, 0].map(|shift| (shared.history.started >> shift) & 0xffff_ffff_ffff);
    Object::new().with("InstanceUUID", format!("{high:08x}-0000-8000-8000-{low:012x}"))
}

pub(super) fn records(shared: &Shared, cluster: Option<&str>, numbers: Range<u64>) -> Vec<Object> {
    let runs = shared.history.runs(numbers.clone());
    let shown = runs.iter().filter(|run| cluster.map_or(!run.is_private, |id| run.cluster == id));
    let events = shown.flat_map(|run| (run.first..).zip(&run.events));
    events.filter(|(number, _)| numbers.contains(number)).map(|(_, event)| record(event)).collect()
}

/// The numbers of si.v1's `EventRecord.ChangeType`.
#[derive(Clone, Copy)]
enum Change {
    None = 0,
    Set = 1,
    Add = 2,
    Remove = 3,
}

fn record(event: &Event) -> Object {
    let regarding = &event.regarding;
    // As si.v1's `EventRecord.Type`: a request, an application, a node or a queue.
    let (kind, id) = match regarding.kind {
        ObjectKind::Pod | ObjectKind::DisruptionBudget => {
            (1, if regarding.uid.is_empty() { &*regarding.name } else { &*regarding.uid })
        }
        ObjectKind::Application => (2, &*regarding.name),
        ObjectKind::Node => (3, &*regarding.name),
        ObjectKind::Queue | ObjectKind::Configuration => (4, &*regarding.name),
    };
    let (change, detail) = change(&event.cause);
    let reference = match &event.cause {
        Cause::Scheduled { node } | Cause::BindRefused { node, .. } => Some(node.as_str()),
        Cause::ApplicationState { queue, .. } => Some(queue.as_str()),
        _ => event.related().map(|other| other.uid.as_str()),
    };
    Object::new()
        .with("type", kind)
        .with("objectID", id)
        .with("message", event.note())
        .with("timestampNano", event.time.0)
        .with("eventChangeType", Some(change as u8).filter(|number| *number > 0))
        .with("eventChangeDetail", Some(detail).filter(|number| *number > 0))
        .with("referenceID", reference)
}

/// Classifies an event, with the number of the nearest `EventRecord.ChangeDetail`.
fn change(cause: &Cause) -> (Change, u16) {
    match cause {
        Cause::Scheduled { .. } => (Change::Add, 101),
        Cause::Preempted { .. } => (Change::Remove, 501),
        Cause::GangTimedOut { .. } | Cause::GangRestarting { .. } => (Change::Remove, 102),
        Cause::Reserved { .. } => (Change::Add, 306),
        Cause::ApplicationRejected { .. } => (Change::Remove, 202),
        Cause::ApplicationState { state, .. } => match state {
            AppState::Rejected => (Change::Remove, 202),
            AppState::New => (Change::Set, 203),
            AppState::Accepted => (Change::Set, 204),
            AppState::Running => (Change::Set, 206),
            AppState::Completing => (Change::Set, 207),
            AppState::Completed => (Change::Set, 208),
            AppState::Failing => (Change::Set, 209),
            AppState::Failed => (Change::Set, 210),
            AppState::Resuming => (Change::Set, 211),
        },
        Cause::QueueCreated => (Change::Add, 0),
        Cause::QueueRemoved => (Change::Remove, 0),
        Cause::QueueDraining | Cause::ConfigurationLoaded => (Change::Set, 400),
        _ => (Change::None, 0),
    }
}
