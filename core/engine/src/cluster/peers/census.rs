//! Finds the placed pods that a new counter must count, without visiting the others.

use crate::cluster::anchored::ByLabel;
use crate::cluster::pods::Shape;
use crate::cluster::state::{ShapeSlot, Spot};
use crate::cluster::{ClusterState, slot};
use crate::ids::{PodId, ShapeId};

use super::counter::Subject;

#[derive(Default)]
pub(super) struct Census {
    shapes_by_label: ByLabel<ShapeId>,
    /// The placed pods of each shape.
    members: Vec<Vec<PodId>>,
    /// Where each placed pod is among its shape's members.
    positions: Vec<u32>,
}

impl Census {
    pub(super) fn of(state: &ClusterState) -> Self {
        let mut census = Self { positions: vec![0; state.pods.len()], ..Self::default() };
        let room = |slot: &ShapeSlot| Vec::with_capacity(slot.pods as usize);
        census.members = state.shapes.iter().map(room).collect();
        state.live_shapes().for_each(|(id, shape)| census.add_shape(id, shape));
        let placed = state.live_pods().filter(|(_, pod)| matches!(pod.spot, Spot::On(_)));
        placed.for_each(|(id, pod)| census.add_member(pod.shape, id));
        census
    }

    pub(super) fn add_shape(&mut self, id: ShapeId, shape: &Shape) {
        shape.labels.iter().for_each(|(key, value)| self.shapes_by_label.insert(key, value, id));
    }

    pub(super) fn remove_shape(&mut self, id: ShapeId, shape: &Shape) {
        shape.labels.iter().for_each(|(key, value)| self.shapes_by_label.remove(key, value, id));
        *slot(&mut self.members, id.index()) = Vec::new();
    }

    pub(super) fn add_member(&mut self, shape: ShapeId, pod: PodId) {
        let members = slot(&mut self.members, shape.index());
        *slot(&mut self.positions, pod.index()) = members.len() as u32;
        members.push(pod);
    }

    pub(super) fn remove_member(&mut self, shape: ShapeId, pod: PodId) {
        let (members, position) = (&mut self.members[shape.index()], self.positions[pod.index()]);
        members.swap_remove(position as usize);
        if let Some(moved) = members.get(position as usize) {
            self.positions[moved.index()] = position;
        }
    }

    pub(super) fn members(&self, shape: ShapeId) -> &[PodId] {
        self.members.get(shape.index()).map_or(&[], Vec::as_slice)
    }

    pub(super) fn selected_by(&self, state: &ClusterState, subject: &Subject) -> Vec<ShapeId> {
        let selected = |shape: &ShapeId| subject.selects(state, state.shape(*shape));
        match self.shapes_by_label.rarest(subject.requirements()) {
            Some(anchor) => self.shapes_by_label.under(anchor).filter(selected).collect(),
            None => state.live_shapes().map(|(id, _)| id).filter(selected).collect(),
        }
    }
}
