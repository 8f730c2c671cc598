//! Pods, what they wait for, and their explanations.

use berth_engine::model::{Name, WaitReason};
use berth_engine::{ExplainError, PodPhase, PodView, WaitingGroup};
use berth_proto::berth::v1 as pb;
use http::StatusCode;
use serde::Serialize;

use super::milliseconds;
use super::page::{Paging, Search, in_queue};
use crate::web::request::{Amounts, Call, Failure, Reply, Scope, amounts};
use crate::web::totals::WAIT_REASONS;

/// On a page whose every item is checked against every node.
const MAX_EXPLAINED: usize = 100;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Pod {
    namespace: Name,
    name: Name,
    application: Option<Name>,
    queue: Option<Name>,
    gang: Option<Name>,
    phase: &'static str,
    reason: Option<&'static str>,
    node: Option<Name>,
    priority: i32,
    request: Amounts,
    created: i64,
}

#[derive(Serialize)]
pub(super) struct PodName {
    pub(super) namespace: Name,
    pub(super) name: Name,
}

#[derive(Serialize)]
pub(in crate::web) struct Cause {
    id: String,
    reason: &'static str,
    queue: Name,
    message: String,
    pods: usize,
    requested: Amounts,
    since: i64,
    oldest: Option<PodName>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    namespace: String,
    name: String,
    queue: String,
    reason: Option<String>,
    place_in_line: Option<u32>,
    total_nodes: u32,
    feasible_nodes: Vec<String>,
    best_nodes: Vec<pb::NodeScore>,
    summary: String,
    diagnosis: String,
    funnel: Vec<pb::FunnelStep>,
    remedies: Vec<pb::Remedy>,
    node_reasons: Vec<String>,
    notes: Vec<String>,
}

impl Cause {
    pub(in crate::web) fn new(Scope { snapshot, .. }: &Scope, group: &WaitingGroup) -> Self {
        Self {
            id: id_of(group),
            reason: group.reason.as_str(),
            queue: group.queue.clone(),
            message: snapshot.describe(group),
            pods: group.count(),
            requested: amounts(&group.requested),
            since: milliseconds(group.since),
            oldest: snapshot.pods_in(group).next().map(|pod| PodName {
                namespace: pod.profile().namespace.clone(),
                name: pod.name().clone(),
            }),
        }
    }
}

fn id_of(group: &WaitingGroup) -> String {
    format!("{:016x}", group.id)
}

pub(super) async fn causes(call: Call) -> Reply {
    call.read(|call, scope| {
        let (search, reason, snapshot) = (Search::of(call)?, reason_in(call)?, &scope.snapshot);
        let mut groups = snapshot.waiting();
        groups.retain(|group| {
            reason.is_none_or(|reason| reason == group.reason.as_str())
                && call.get("cause").is_none_or(|id| id == id_of(group))
                && in_queue(call, &group.queue)
                && snapshot.pods_in(group).any(|pod| search.finds(texts(pod)))
        });
        short_paging(call)?.by_position(groups, |group| Cause::new(scope, &group))
    })
    .await
}

pub(super) async fn list(call: Call) -> Reply {
    call.read(|call, scope| {
        let groups = groups_in(call, scope);
        Paging::of(call)?.by_name(chosen(call, scope, &groups)?, name_of, |pod| Pod {
            namespace: pod.profile().namespace.clone(),
            name: pod.name().clone(),
            application: pod.application().cloned(),
            queue: pod.queue().cloned(),
            gang: pod.gang().cloned(),
            phase: pod.phase().as_str(),
            reason: pod.reason().map(WaitReason::as_str),
            node: pod.node().cloned(),
            priority: pod.priority(),
            request: amounts(&pod.profile().request),
            created: milliseconds(pod.created()),
        })
    })
    .await
}

pub(super) async fn explanation(call: Call) -> Reply {
    call.read(|call, scope| {
        let name = call.get("name").ok_or(Failure::bad_request("name is required"))?;
        explain(scope, (call.text("namespace"), name), call.get("node"))
    })
    .await
}

pub(super) async fn explanations(call: Call) -> Reply {
    call.read(|call, scope| {
        let groups = groups_in(call, scope);
        let mut pods = chosen(call, scope, &groups)?;
        pods.retain(|pod| pod.node().is_none());
        let page = short_paging(call)?
            .by_name(pods, name_of, |pod| explain(scope, name_of(&pod), None))?;
        // An si.v1 client may give a pending pod the name of a running one, which has no explanation.
        let items = page.items.into_iter().flatten().collect();
        Ok(super::page::Page { items, total: page.total, next: page.next })
    })
    .await
}

fn short_paging(call: &Call) -> Result<Paging<'_>, Failure> {
    let mut paging = Paging::of(call)?;
    paging.limit = paging.limit.min(MAX_EXPLAINED);
    Ok(paging)
}

fn reason_in(call: &Call) -> Result<Option<&'static str>, Failure> {
    call.choice("reason", &WAIT_REASONS.map(WaitReason::as_str))
}

/// The group that `cause` names, unless it has gone.
fn groups_in(call: &Call, scope: &Scope) -> Option<Vec<WaitingGroup>> {
    let id = call.get("cause")?;
    Some(scope.snapshot.waiting().into_iter().filter(|group| id_of(group) == id).collect())
}

fn chosen<'a>(
    call: &Call,
    Scope { snapshot, .. }: &'a Scope,
    groups: &'a Option<Vec<WaitingGroup>>,
) -> Result<Vec<PodView<'a>>, Failure> {
    let (search, reason) = (Search::of(call)?, reason_in(call)?);
    let phase = call.choice("phase", &PodPhase::ALL.map(PodPhase::as_str))?;
    let [namespace, name, application, gang, node, queue] =
        ["namespace", "name", "application", "gang", "node", "queue"].map(|key| call.get(key));
    let is = |wanted: Option<&str>, actual: Option<&Name>| {
        wanted.is_none_or(|wanted| actual.is_some_and(|actual| actual == wanted))
    };
    let wanted = |pod: &PodView| {
        phase.is_none_or(|phase| phase == pod.phase().as_str())
            && is(namespace, Some(&pod.profile().namespace))
            && is(name, Some(pod.name()))
            && is(application, pod.application())
            && is(gang, pod.gang())
            && is(node, pod.node())
            && (queue.is_none() || pod.queue().is_some_and(|path| in_queue(call, path)))
            && (reason.is_none() || reason == pod.reason().map(WaitReason::as_str))
            && (search.is_empty() || search.finds(texts(*pod)))
    };
    Ok(match groups {
        Some(groups) => groups.iter().flat_map(|it| snapshot.pods_in(it)).filter(wanted).collect(),
        None => snapshot.pods().filter(wanted).collect(),
    })
}

fn name_of<'a>(pod: &'a PodView<'_>) -> (&'a str, &'a str) {
    (&pod.profile().namespace, pod.name())
}

fn texts(pod: PodView<'_>) -> [&str; 5] {
    let [application, queue, node] =
        [pod.application(), pod.queue(), pod.node()].map(|name| name.map_or("", Name::as_str));
    [pod.name(), &pod.profile().namespace, application, queue, node]
}

fn explain(
    scope: &Scope,
    (namespace, name): (&str, &str),
    node: Option<&str>,
) -> Result<Explanation, Failure> {
    let pod = scope.snapshot.explain(namespace, name, node).map_err(|error| match error {
        ExplainError::NotPending { .. } => Failure(StatusCode::CONFLICT, error.to_string()),
        _ => Failure(StatusCode::NOT_FOUND, error.to_string()),
    })?;
    let pod = crate::inspect::explanation(pod);
    Ok(Explanation {
        namespace: pod.namespace,
        name: pod.name,
        queue: pod.queue,
        reason: Some(pod.reason).filter(|reason| !reason.is_empty()),
        place_in_line: Some(pod.place_in_line).filter(|place| *place > 0),
        total_nodes: pod.total_nodes,
        feasible_nodes: pod.feasible_nodes,
        best_nodes: pod.best_nodes,
        summary: pod.summary,
        diagnosis: pod.diagnosis,
        funnel: pod.funnel,
        remedies: pod.remedies,
        node_reasons: pod.node_reasons,
        notes: pod.notes,
    })
}
