//! A gang's members, by group and by how far they have come.

use super::GangController;
use crate::ids::PodId;
use crate::workloads::{PodState, Role};

#[derive(Clone, Default)]
pub(super) struct Headcount {
    /// How many have room, stand-ins included.
    pub(super) placed: usize,
    pub(super) stand_ins: Vec<PodId>,
    /// Those that wait with the gang.
    pub(super) waiting: Vec<PodId>,
    /// Those in line on their own.
    pub(super) alone: Vec<PodId>,
    /// How many are nominated on their own, or pause after a refused bind.
    pub(super) between: usize,
}

impl Headcount {
    /// How many want a node.
    pub(super) fn unplaced(&self) -> usize {
        self.waiting.len() + self.alone.len() + self.between
    }
}

impl GangController<'_> {
    /// Counts the members of each group.
    pub(super) fn census(&self) -> Vec<Headcount> {
        let gang = self.gang();
        let mut census = vec![Headcount::default(); gang.groups().len()];
        for (id, pod) in self.members() {
            let Some(count) = gang.group_of(pod).map(|group| &mut census[group]) else { continue };
            match pod.state {
                _ if pod.has_room() => {
                    count.placed += 1;
                    count.stand_ins.extend((pod.role != Role::Real).then_some(id));
                }
                PodState::InGang => count.waiting.push(id),
                PodState::Queued(_) => count.alone.push(id),
                PodState::Nominated | PodState::BackingOff => count.between += 1,
                _ => {}
            }
        }
        census
    }
}
