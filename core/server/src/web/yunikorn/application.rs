//! Applications, with their asks and allocations.

use std::collections::BTreeMap;

use berth_engine::model::{AppState, Name, Time, WaitReason};
use berth_engine::{ApplicationView, PodView};

use super::object::Object;
use super::queue::path_in;
use crate::web::request::{Call, Failure, Reply, Scope, amounts};

const ACTIVE_STATES: [&str; 6] =
    ["New", "Accepted", "Running", "Completing", "Failing", "Resuming"];

pub(super) async fn in_state(call: Call) -> Reply {
    call.read(|call, scope| {
        let snapshot = &scope.snapshot;
        let chosen = match call.choice("state", &["active", "rejected", "completed"])? {
            Some("rejected") => snapshot.rejected_applications().collect(),
            // One that a shim may still revive is live, and Completed.
            Some("completed") => (snapshot.finished_applications())
                .chain(snapshot.applications().filter(is_over))
                .collect(),
            _ => active(call, scope)?,
        };
        Ok(objects(scope, chosen))
    })
    .await
}

pub(super) async fn in_queue(call: Call) -> Reply {
    call.read(|call, scope| {
        call.choice("state", &["active"])?;
        let (queue, mut chosen) = (path_in(call, scope)?, active(call, scope)?);
        chosen.retain(|application| application.queue == queue);
        Ok(objects(scope, chosen))
    })
    .await
}

pub(super) async fn one(call: Call) -> Reply {
    call.read(|call, scope| {
        let queue = call.get("queue").map(|_| path_in(call, scope)).transpose()?;
        let id = call.text("application");
        let found = scope.snapshot.applications().find(|application| {
            application.id == id && queue.as_ref().is_none_or(|queue| *queue == application.queue)
        });
        objects(scope, Vec::from_iter(found)).pop().ok_or(Failure::no_such("application", id))
    })
    .await
}

fn is_over(application: &ApplicationView) -> bool {
    matches!(application.state, AppState::Completed | AppState::Failed | AppState::Rejected)
}

fn active(call: &Call, scope: &Scope) -> Result<Vec<ApplicationView>, Failure> {
    let status = call.choice("status", &ACTIVE_STATES)?;
    let wanted = |it: &ApplicationView| status.is_none_or(|s| s == format!("{:?}", it.state));
    Ok(scope.snapshot.applications().filter(|it| !is_over(it) && wanted(it)).collect())
}

/// Describes applications, sorted by id.
pub(super) fn objects(scope: &Scope, mut applications: Vec<ApplicationView>) -> Vec<Object> {
    applications.sort_by(|a, b| a.id.cmp(&b.id));
    // A past application's id may have been used again, and the pods are the newer one's.
    let live = applications.iter().filter(|application| !is_over(application));
    let mut pods: BTreeMap<&Name, Vec<PodView>> = live.map(|it| (&it.id, Vec::new())).collect();
    for pod in scope.snapshot.pods() {
        if let Some(own) = pod.application().and_then(|id| pods.get_mut(id)) {
            own.push(pod);
        }
    }
    let own = |id| pods.get(id).map_or(&[][..], Vec::as_slice);
    applications.iter().map(|it| object(scope, it, own(&it.id))).collect()
}

fn object(scope: &Scope, application: &ApplicationView, pods: &[PodView]) -> Object {
    let (placed, asks): (Vec<PodView>, Vec<_>) = pods.iter().partition(|pod| pod.node().is_some());
    let reserved = asks.iter().filter(|pod| pod.reserved_node().is_some());
    let reservations = Vec::from_iter(reserved.map(|pod| pod.key()));
    let change = |(time, state): &(Time, AppState)| {
        Object::new().with("time", time.0).with("applicationState", format!("{state:?}"))
    };
    Object::new()
        .with("applicationID", &application.id)
        .with("partition", &scope.partition)
        .always("queueName", &application.queue)
        .with("applicationState", format!("{:?}", application.state))
        .with("user", &application.user)
        .with("groups", &application.groups)
        .with("usedResource", amounts(&application.allocated))
        .with("maxUsedResource", amounts(&application.peak))
        .with("pendingResource", amounts(&application.pending))
        .with("submissionTime", application.submitted.0)
        .with("startTime", application.started.map(|time| time.0))
        .with("finishedTime", application.finished.map(|time| time.0))
        .with("requests", Vec::from_iter(asks.iter().copied().map(ask)))
        .with("allocations", Vec::from_iter(placed.into_iter().map(allocation)))
        .with("rejectedMessage", &application.rejection)
        .with("stateLog", Vec::from_iter(application.state_log.iter().map(change)))
        .with("placeholderData", placeholders(pods))
        .with("hasReserved", !reservations.is_empty())
        .with("reservations", reservations)
        .with("maxRequestPriority", application.priority.unwrap_or(i32::MIN))
}

/// Per task group, the placeholders that exist and the real pods that have a node.
fn placeholders(pods: &[PodView]) -> Vec<Object> {
    let mut groups = BTreeMap::<&str, Vec<PodView>>::new();
    for pod in pods.iter().filter(|pod| !pod.task_group().is_empty()) {
        groups.entry(pod.task_group()).or_default().push(*pod);
    }
    let group = |(name, members): (&str, Vec<PodView>)| {
        let standing = members.iter().filter(|pod| pod.is_placeholder());
        let real = members.iter().filter(|pod| !pod.is_placeholder() && pod.node().is_some());
        let model = standing.clone().next().unwrap_or(&members[0]);
        Object::new()
            .with("taskGroupName", name)
            .with("count", standing.count() + real.clone().count())
            .with("minResource", amounts(&model.profile().request))
            .with("replaced", real.count())
    };
    groups.into_iter().map(group).collect()
}

/// The fields that asks, allocations and other schedulers' pods share.
pub(super) fn pod(pod: PodView) -> Object {
    let profile = pod.profile();
    let labels = profile.labels.iter();
    let mut tags: BTreeMap<_, _> =
        labels.map(|(key, value)| (format!("kubernetes.io/label/{key}"), value)).collect();
    tags.insert("kubernetes.io/meta/namespace".to_owned(), &profile.namespace);
    tags.insert("kubernetes.io/meta/podName".to_owned(), pod.name());
    Object::new()
        .with("allocationKey", pod.key())
        .with("allocationTags", tags)
        .with("resource", amounts(&profile.request))
        .with("priority", pod.priority().to_string())
        .with("nodeId", pod.node())
        .with("allocationTime", pod.placed().map(|time| time.0))
}

fn own_pod(view: PodView) -> Object {
    pod(view)
        .with("applicationId", view.application())
        .with("requestTime", view.created().0)
        .with("placeholder", view.is_placeholder())
        .with("taskGroupName", view.task_group())
        .with("originator", view.is_originator())
}

pub(super) fn allocation(pod: PodView) -> Object {
    let delay = pod.placed().map(|placed| placed.since(pod.created()).as_nanos() as u64);
    own_pod(pod).with("allocationDelay", delay).with("preempted", pod.is_being_evicted())
}

fn ask(pod: PodView) -> Object {
    let reason = pod.reason();
    let log =
        reason.map(|reason| [Object::new().with("message", reason.as_str()).with("count", 1)]);
    own_pod(pod)
        .with("requiredNodeId", pod.required_node())
        .with("allocationLog", log)
        .with("triggeredPreemption", pod.is_preempting())
        .with("triggeredScaleUp", reason == Some(WaitReason::Unschedulable))
        .with("schedulingAttempted", reason.is_some())
}
