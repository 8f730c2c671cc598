//! Acts on what has become of devices.

use super::pods::Pods;
use crate::model::Output;
use crate::model::Uid;
use crate::workloads::PodState;

/// Follows the changes since the last call. `owner` is the pod whose claim has just changed, if any:
/// the claim that was made for its extended resources takes nothing from it.
#[inline]
pub(super) fn follow(pods: &mut Pods, owner: &Uid) {
    let Some(mut changes) = pods.cluster.take_device_changes() else { return };
    changes.freed.into_iter().for_each(|node| pods.nominations.recheck_node(&pods.state, node));
    for id in changes.overtaken {
        let key = pods.pod(id).key.clone();
        match pods.pod(id).state {
            _ if !key.is_empty() && key == *owner => {}
            PodState::Decided { decision, withdrawn: false } => {
                pods.set_state(id, PodState::Decided { decision, withdrawn: true });
                pods.outputs.push(Output::Withdrawal { decision, key });
            }
            _ => {}
        }
    }
    changes.recharged.sort_unstable();
    changes.recharged.dedup();
    let is_in_line = |id: &_| matches!(pods.pod(*id).state, PodState::Queued(_) | PodState::InGang);
    let (waiting, others): (Vec<_>, Vec<_>) = changes.recharged.into_iter().partition(is_in_line);
    // All leave before any returns, since alike pods stand in line under one charge.
    waiting.iter().for_each(|id| pods.make_idle(*id));
    waiting.iter().for_each(|id| pods.make_pending(*id));
    for id in others {
        if pods.pod(id).state.is_placed() {
            pods.recharge(id);
        }
    }
}
