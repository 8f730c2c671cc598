//! Pods as the caller reports them: as they arrive, change and go.

use std::sync::Arc;

use super::applications::Applications;
use super::binding::{self, InFlight};
use super::pods::Pods;
use super::preemption::Preemption;
use super::state::State;
use crate::event::Cause;
use crate::ids::PodId;
use crate::model::Uid;
use crate::model::{
    Ask, AskExtras, Health, Name, NodeSelector, NodeTerm, Output, Profile, ReleaseKind, Requirement,
};
use crate::workloads::{Owner, PodRecord, Role};

const STOPPED: &str = "stopped by the resource manager";

/// Creates a pod, or replaces what is known of it.
pub(super) fn ask(
    pods: &mut Pods,
    applications: &Applications,
    preemption: &mut Preemption,
    mut ask: Ask,
) {
    if let Some(node) = ask.extras.as_ref().and_then(|extras| extras.required_node.as_ref()) {
        confine_to(&mut ask.profile, node);
    }
    let owner = applications.owner_named(pods, &ask.application);
    let is_strict = pods.policy().strict_asks;
    let known = pods.find(&ask.key);
    let owner = match owner {
        Ok(owner) if is_strict => vet(pods, &owner, &ask)
            .and_then(|()| known.map_or(Ok(()), |id| resize(pods, id, &ask)))
            .map(|()| owner),
        owner => owner,
    };
    match owner {
        Ok(owner) => accept(pods, preemption, (known, owner), ask),
        Err(reason) => {
            let Ask { application, key, .. } = ask;
            pods.outputs.push(Output::AskRejected { application, key, reason });
        }
    }
}

fn accept(
    pods: &mut Pods,
    preemption: &mut Preemption,
    (known, owner): (Option<PodId>, Owner),
    mut ask: Ask,
) {
    let is_strict = pods.policy().strict_asks;
    // These parts of an ask are acted on once, and not kept.
    let news =
        ask.extras.as_mut().map(|it| (std::mem::take(&mut it.warnings), it.in_flight.take()));
    let (warnings, in_flight): (_, InFlight) = news.unwrap_or_default();
    let node = ask.node.take();
    let id = match known {
        None => add(pods, owner, ask),
        Some(id) if is_strict => id,
        Some(id) => {
            revise(pods, id, owner, &mut ask);
            id
        }
    };
    for message in warnings {
        pods.raise(id, Cause::InvalidDeclaration { message: message.into() });
    }
    match &node {
        Some(_) if is_strict && pods.pod(id).state.is_placed() => {}
        Some(node) => binding::accept_placement(pods, id, node, in_flight),
        None if known.is_some() => {}
        None => {
            pods.nominations.note_arrival(&pods.state, id);
            preemption.note_arrival(pods, id);
            pods.make_pending(id);
        }
    }
}

fn vet(state: &State, owner: &Owner, ask: &Ask) -> Result<(), String> {
    let lacks_group =
        ask.extras.as_ref().is_some_and(|it| it.placeholder && it.task_group.is_empty());
    match &ask.node {
        Some(node) if state.cluster.find_node(node).is_none() => {
            Err(format!("there is no node {node}"))
        }
        None if matches!(owner, Owner::Foreign) => Err("a foreign allocation needs a node".into()),
        _ if lacks_group => Err("a placeholder needs a task group".into()),
        _ => Ok(()),
    }
}

fn add(pods: &mut Pods, owner: Owner, ask: Ask) -> PodId {
    let health = health_of(&ask);
    let (now, extras) = (pods.now(), ask.extras.map(Arc::<AskExtras>::from));
    let deletion_due = extras.as_ref().and_then(|extras| extras.deletion_due);
    let is_placeholder = extras.as_ref().is_some_and(|extras| extras.placeholder);
    let pod = PodRecord {
        key: ask.key,
        name: ask.name,
        owner,
        role: if is_placeholder { Role::Placeholder } else { Role::Real },
        priority: ask.priority,
        created: ask.created.map_or(now, |created| created.min(now)),
        preemptible: ask.preemptible,
        may_preempt: ask.may_preempt,
        originator: ask.originator,
        gated: ask.gated,
        critical: ask.critical,
        expendable: ask.expendable,
        endless: ask.endless,
        movable: ask.movable,
        health,
        extras,
        ..PodRecord::default()
    };
    let id = pods.add(pod, ask.profile);
    if ask.terminating {
        pods.note_terminating(id, deletion_due);
    }
    id
}

/// How budgets see the pod. None protects one that is terminating.
fn health_of(ask: &Ask) -> Health {
    if ask.terminating { Health::Pending } else { ask.health }
}

/// Takes over the ask's request, which is all that a strict policy lets a known key change.
fn resize(pods: &mut Pods, id: PodId, ask: &Ask) -> Result<(), String> {
    let (application, old) = (pods.application_of(id), pods.cluster.profile_of(id));
    if application != ask.application {
        let holder = match application.as_str() {
            "" => "a foreign allocation".to_owned(),
            _ => format!("application {application}"),
        };
        return Err(format!("duplicate key: {} belongs to {holder}", ask.key));
    }
    if old.request != ask.profile.request {
        let profile = Profile { request: ask.profile.request.clone(), ..Profile::clone(old) };
        pods.rewrite(id, |pods| pods.reshape(id, &Arc::new(profile)));
    }
    Ok(())
}

/// Takes over all that the ask says of a known pod.
fn revise(pods: &mut Pods, id: PodId, owner: Owner, ask: &mut Ask) {
    if ask.terminating {
        pods.note_terminating(id, ask.extras.as_ref().and_then(|extras| extras.deletion_due));
    }
    let (pod, extras) = (pods.pod(id), ask.extras.take().map(Arc::<AskExtras>::from));
    let changes_owner = pods.application_of(id) != ask.application;
    let changes_shape = pod.priority != ask.priority || *pods.cluster.profile_of(id) != ask.profile;
    let [old, new] = [&pod.extras, &extras].map(|it| bearing(it, matches!(owner, Owner::Foreign)));
    let changes_gang = changes_owner || old[0] != new[0];
    let changes_wait = (pod.gated, pod.may_preempt) != (ask.gated, ask.may_preempt) || old != new;

    let kind = (ask.critical, ask.expendable, ask.endless, ask.movable);
    let changes_wait = changes_wait
        || (pod.critical, pod.expendable, pod.endless, pod.movable) != kind
        || pod.limit() != extras.as_ref().and_then(|extras| extras.limit);
    if pod.health != health_of(ask) && pods.workloads.budgets.has_any(&ask.profile.namespace) {
        pods.changes += 1;
    }

    let pod = pods.workloads.pod_mut(id);
    (pod.preemptible, pod.originator, pod.health) =
        (ask.preemptible, ask.originator, health_of(ask));
    pod.started = extras.as_ref().and_then(|extras| extras.started).unwrap_or(pod.started);
    if !(changes_owner || changes_shape || changes_wait) {
        return;
    }
    pods.rewrite(id, |pods| {
        if changes_gang {
            pods.leave_gang(id);
        }
        let pod = pods.workloads.pod_mut(id);
        (pod.priority, pod.gated, pod.may_preempt) = (ask.priority, ask.gated, ask.may_preempt);
        (pod.critical, pod.expendable, pod.endless, pod.movable) = kind;
        pod.extras = extras;
        if changes_owner {
            pods.set_owner(id, owner);
        }
        if changes_gang {
            pods.join_gang(id);
        }
        if changes_shape {
            pods.reshape(id, &ask.profile);
        }
    });
}

/// The extras that decide how a pod waits, its gang first. Our own pods' nominations are ours to change.
fn bearing(extras: &Option<Arc<AskExtras>>, is_foreign: bool) -> [Option<&Name>; 6] {
    let Some(extras) = extras else { return [None; 6] };
    let group = Some(&extras.task_group).filter(|group| !group.is_empty());
    let nominated = extras.nominated_node.as_ref().filter(|_| is_foreign);
    let (fault, quota_fault) = (extras.fault.as_ref(), extras.quota_fault.as_ref());
    [extras.gang.as_ref(), group, extras.required_node.as_ref(), nominated, fault, quota_fault]
}

/// Removes the pod with this key, or with an empty key all that the application has.
pub(super) fn release(pods: &mut Pods, application: &Name, key: &Uid, kind: ReleaseKind) {
    if key.is_empty() {
        return pods.remove_stopped(pods.of_application(application), STOPPED);
    }
    let Some(id) = pods.find(key) else { return };
    match kind {
        _ if pods.policy().strict_asks && pods.application_of(id) != *application => {}
        ReleaseKind::Stopped => pods.remove_stopped([id], STOPPED),
        ReleaseKind::BindFailed => {
            binding::note_refusal(pods, id, "the resource manager could not bind it".to_owned())
        }
        _ => pods.remove(id),
    }
}

/// Answers whether a pending pod could run on one node, or on any.
pub(super) fn check(pods: &mut Pods, key: Uid, name: Option<Name>) {
    let (id, cluster, mut depends_on_order) = (pods.find(&key), &mut pods.cluster, false);
    let (node, reasons) = match (id, name) {
        (None, name) => (name, vec![format!("there is no pod {key}")]),
        (Some(id), name) if !cluster.profile_of(id).rules.unsupported.is_empty() => {
            let fields = cluster.profile_of(id).rules.unsupported.join(", ");
            (name, vec![format!("the pod uses {fields}, which Berth does not implement")])
        }
        (Some(id), Some(name)) => match cluster.find_node(&name) {
            Some(node) => {
                let reasons = cluster.node_reasons(id, node);
                depends_on_order = !reasons.is_empty() && cluster.fails_only_by_order(id, node);
                (Some(name), reasons)
            }
            None => (Some(name.clone()), vec![format!("there is no node {name}")]),
        },
        (Some(id), None) => match cluster.choose(id, None) {
            Some(node) => (Some(cluster.node_name(node).clone()), Vec::new()),
            None => (None, vec![cluster.blockage(id, Default::default()).summary]),
        },
    };
    let fits = reasons.is_empty();
    pods.outputs.push(Output::Verdict { key, node, fits, reasons, depends_on_order });
}

/// Gives the profile the affinity that a DaemonSet's pods come with, if it lacks it.
fn confine_to(profile: &mut Arc<Profile>, node: &Name) {
    let by_name = Requirement::named(node);
    let is_confined =
        |selector: &NodeSelector| selector.terms.iter().all(|term| term.fields.contains(&by_name));
    if profile.rules.required_nodes.as_ref().is_some_and(is_confined) {
        return;
    }
    let rules = Arc::make_mut(&mut Arc::make_mut(profile).rules);
    let selector = rules
        .required_nodes
        .get_or_insert_with(|| NodeSelector { terms: vec![NodeTerm::default()] });
    selector.terms.iter_mut().for_each(|term| term.fields.push(by_name.clone()));
}
