//! Changes from outside after which waiting pods must take their place in line afresh.

use std::sync::Arc;

use super::pods::Pods;
use crate::config::PartitionConfig;
use crate::ids::PodId;
use crate::model::Uid;
use crate::workloads::PodState;

/// Puts a queue file in force, and charges running pods by its flavors.
pub(super) fn configure(pods: &mut Pods, config: Arc<PartitionConfig>) {
    let flavors_change = pods.queues.config().flavors != config.flavors;
    let all = |pods: &Pods| Vec::from_iter(pods.workloads.pods().map(|(id, _)| id));
    if !flavors_change && pods.cluster.flavors().is_empty() {
        return pods.configure(config);
    }
    // New flavors change what any entry costs, and new limits which pods are alike.
    let is_affected = |id: &PodId| {
        flavors_change
            || (matches!(pods.pod(*id).state, PodState::Queued(_)) && pods.cluster.has_flavors(*id))
    };
    let affected = Vec::from_iter(all(pods).into_iter().filter(is_affected));
    requeue(pods, &affected, |pods| {
        if flavors_change {
            pods.cluster.set_flavors(&config.flavors);
            all(pods).into_iter().for_each(|id| pods.recharge(id));
            pods.state.queues.set_capacity(&pods.state.cluster.capacity_with_flavors());
        }
        pods.configure(config);
    });
}

/// Puts these pods first in line, and sends any that were back to their own places.
pub(super) fn move_to_front(pods: &mut Pods, keys: &[Uid]) {
    let before = pods.workloads.pods().filter(|(_, pod)| pod.is_front).map(|(id, _)| id);
    let (before, after) =
        (Vec::from_iter(before), Vec::from_iter(keys.iter().filter_map(|key| pods.find(key))));
    requeue(pods, &[&before[..], &after].concat(), |pods| {
        before.iter().for_each(|id| pods.workloads.pod_mut(*id).is_front = false);
        after.iter().for_each(|id| pods.workloads.pod_mut(*id).is_front = true);
    });
}

/// Makes a change while those of the pods that are in line, or nominated, are out of it.
fn requeue(pods: &mut Pods, among: &[PodId], change: impl FnOnce(&mut Pods)) {
    let mut waiting = Vec::new();
    for &id in among {
        if matches!(
            pods.pod(id).state,
            PodState::Queued(_) | PodState::InGang | PodState::Nominated
        ) {
            pods.make_idle(id);
            waiting.push(id);
        }
    }
    change(pods);
    waiting.into_iter().for_each(|id| pods.make_pending(id));
}
