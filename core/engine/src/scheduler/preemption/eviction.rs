//! Victims, from the request that they go until they have, or the cluster refuses.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::QuotaCuts;
use crate::event::{Cause, Grounds};
use crate::ids::PodId;
use crate::model::Uid;
use crate::model::{DisruptionBudget, Name, ReleaseKind};
use crate::plan::{Basis, Victim};
use crate::scheduler::holds::Purpose;
use crate::scheduler::pods::Pods;
use crate::scheduler::state::State;
use crate::workloads::{Departure, PodRecord, PodState, Role, Unit};

/// How long a pod is left alone after its eviction is refused. It doubles with each refusal, this often.
const SPARED_FOR: Duration = Duration::from_secs(30);
const DOUBLINGS: u8 = 5;

/// Asks a victim to go. `asker` is the unit that gains the room, and the pod that its events regard.
pub(super) fn evict(pods: &mut Pods, victim: &Victim, asker: Option<(Unit, PodId)>, why: Grounds) {
    let (id, is_past_budget) = (victim.pod, victim.past_budget.is_some());
    if pods.pod(id).role == Role::Absent {
        return pods.remove(id);
    }
    let by = asker.map(|(_, pod)| Box::new(pods.reference(pod)));
    let message = match &by {
        Some(by) => format!("Preempted by {by}: {why}"),
        None => format!("Preempted: {why}"),
    };
    pods.ask_to_leave(id, release_kind(is_past_budget), message);
    pods.raise(id, Cause::Preempted { by, why });
    pods.workloads.pod_mut(id).past_budget = is_past_budget;
    adjust_budget(pods, id, -1);
    if let Some(app) = pods.pod(id).app().filter(|_| victim.basis == Basis::Overrun) {
        let now = pods.now();
        pods.queues.note_overrun(app, now);
    }
    let purpose = asker.map_or(Purpose::QuotaCut, |(unit, _)| Purpose::For(unit));
    pods.nominations.add_victim(id, purpose);
}

fn release_kind(is_past_budget: bool) -> ReleaseKind {
    if is_past_budget { ReleaseKind::PastBudget } else { ReleaseKind::Preempted }
}

/// Notes which of a plan's victims go with stand-ins of their gang.
pub(super) fn note_stand_ins(state: &mut State, victims: &[Victim]) {
    let stand_ins = victims.iter().map(|it| state.pod(it.pod)).filter(|pod| pod.role != Role::Real);
    let gangs = FxHashSet::from_iter(stand_ins.filter_map(|pod| pod.gang));
    for victim in victims {
        let pod = state.workloads.pod_mut(victim.pod);
        pod.goes_with_stand_ins = pod.gang.is_some_and(|gang| gangs.contains(&gang));
    }
}

/// Takes back the room that members of wholly evicted gangs were about to get from their placeholders.
pub(super) fn cancel_successions(pods: &mut Pods, victims: &[Victim]) {
    for gang in BTreeSet::from_iter(victims.iter().filter_map(|it| pods.pod(it.pod).gang)) {
        let with_room = || pods.workloads.members(gang).filter(|(_, pod)| pod.has_room());
        if with_room().all(|(_, pod)| matches!(pod.state, PodState::Replacing(_))) {
            Vec::from_iter(with_room().map(|it| it.0))
                .into_iter()
                .for_each(|it| pods.start_over(it));
        }
    }
}

/// Whether the room of the victim's stand-ins has gone already, so that its gang cannot start if it stays.
fn is_stranded(state: &State, id: PodId) -> bool {
    let pod = state.pod(id);
    pod.gang.filter(|_| pod.goes_with_stand_ins).is_some_and(|gang| {
        let stays = |pod: &PodRecord| pod.state.is_placed() && !pod.departure.is_terminating();
        let left = state.workloads.members(gang).filter(|(_, pod)| stays(pod)).count();
        left < state.workloads.gang(gang).total_minimum()
    })
}

fn adjust_budget(state: &mut State, id: PodId, by: i32) {
    let pod = (&**state.cluster.profile_of(id), state.workloads.pod(id).health);
    state.workloads.budgets.adjust(pod, by);
}

/// Lets a pod stay for a while, and has whoever wanted its room make a new plan.
pub(crate) fn eviction_refused(pods: &mut Pods, cuts: &mut QuotaCuts, key: &Uid, message: String) {
    let is_asked = |id: &PodId| {
        let pod = pods.pod(*id);
        let may_stay = pod.role == Role::Real || pods.nominations.victims().contains_key(id);
        pod.departure == Departure::Asked && pod.state.is_placed() && may_stay
    };
    let Some(id) = pods.find(key).filter(is_asked) else { return };
    // The asker may need no more than the stand-ins' room. The rest is asked again, once.
    if pods.nominations.victims().get(&id) == Some(&Purpose::Lapsed) && is_stranded(pods, id) {
        pods.workloads.pod_mut(id).goes_with_stand_ins = false;
        let kind = release_kind(pods.pod(id).past_budget);
        let why = "Preempted: the room of its gang's other members has been taken";
        return pods.send_release(id, kind, why.to_owned());
    }
    pods.set_departure(id, Departure::Staying);
    pods.take_successor(id).into_iter().for_each(|member| pods.start_over(member));
    // A member of a gang that was given up is no victim.
    let Some(purpose) = pods.nominations.remove_victim(id) else { return };
    let state = &mut pods.state;
    if !state.pod(id).past_budget {
        adjust_budget(state, id, 1);
    }
    if let Some(node) = state.cluster.node_of(id) {
        pods.nominations.recheck_node(state, node);
    }
    if purpose == Purpose::Lapsed {
        return;
    }
    state.raise(id, Cause::EvictionRefused { message: message.into() });
    let pod = state.workloads.pod_mut(id);
    let spared_for = SPARED_FOR * (1 << pod.refusals.min(DOUBLINGS));
    pod.refusals = pod.refusals.saturating_add(1);
    state.workloads.spared.insert(id, state.now() + spared_for);
    match purpose {
        Purpose::For(unit) => pods.nominations.abandon(state, unit),
        _ => cuts.watch_queues_of(state, id),
    }
}

/// Records a disruption budget, less our evictions that it has yet to count. `None` removes it.
pub(crate) fn set_budget(
    pods: &mut Pods,
    cuts: &mut QuotaCuts,
    namespace: Name,
    name: Name,
    budget: Option<DisruptionBudget>,
) {
    let State { workloads, cluster, .. } = &mut pods.state;
    let victims = pods.nominations.victims().keys().map(|id| (workloads.pod(*id), *id));
    let asked = victims.filter(|(pod, _)| pod.departure == Departure::Asked);
    let asked: Vec<_> = asked
        .map(|(pod, id)| (pod.name.clone(), (&**cluster.profile_of(id), pod.health)))
        .collect();
    match budget {
        Some(budget) => workloads.budgets.set(namespace, name, budget, &asked),
        None => workloads.budgets.remove(&namespace, &name),
    }
    if workloads.state_complete {
        cuts.watch_all(pods);
    }
}
