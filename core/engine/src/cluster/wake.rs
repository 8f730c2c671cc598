//! Puts shapes that fit nowhere to sleep, and wakes them.
//!
//! A change only names suspects. A suspect is woken when the filters find it a node, so nothing wakes
//! in vain.

use super::Cluster;
use super::filter::Filters;
use super::sleepers::Suspects;
use super::state::Holds;
use crate::ids::{NodeId, ShapeId};

impl Cluster {
    /// Files a shape for which `choose` has just failed, until `take_woken` gives it back or it
    /// loses its last pod.
    pub(crate) fn sleep(&mut self, id: ShapeId) {
        if !self.sleepers.has(id) {
            self.file_sleeper(id);
        }
    }

    fn file_sleeper(&mut self, id: ShapeId) {
        let mut nodes = self.admitted.of(self.index.over(&self.state), id).nodes.clone();
        let mut topics = Vec::new();
        self.checks(id, Holds::Ignored).watch(&mut nodes, &mut topics);
        let size = &self.state.shape(id).size;
        self.order.prepare(&self.state, size);
        self.sleepers.add(id, size, (nodes, topics), &self.order);
    }

    /// Takes the sleepers that fit now. Cheap when nothing that could help has changed.
    pub(crate) fn take_woken(&mut self) -> Vec<ShapeId> {
        self.reap_vacated();
        let mut woken = Vec::new();
        if self.sleepers.changes_noted() == 0 || self.journal.is_open() {
            return woken;
        }
        let Suspects { shapes, mut refile, changed, freed } = self.sleepers.take_suspects();
        shapes.into_iter().for_each(|shape| self.wake_if_fits(shape, None, &mut woken));
        for node in changed {
            for shape in self.sleepers.all() {
                let rules = &self.state.shape(shape).rules;
                if self.is_present(node) && Filters::admits(rules, self.state.node(node)) {
                    self.wake_if_fits(shape, Some(node), &mut woken);
                    refile.extend(self.sleepers.overlooks(shape, node).then_some(shape));
                }
            }
        }
        for (node, freed) in freed {
            for shape in self.sleepers.helped_by(&self.state, node, freed) {
                self.wake_if_fits(shape, Some(node), &mut woken);
            }
        }
        refile.retain(|shape| self.sleepers.has(*shape));
        refile.into_iter().for_each(|shape| self.file_sleeper(shape));
        woken.sort_unstable();
        woken
    }

    /// Tries a sleeper on one node, or on all.
    fn wake_if_fits(&mut self, shape: ShapeId, node: Option<NodeId>, woken: &mut Vec<ShapeId>) {
        let holds = Holds::ExceptOneOf(shape);
        let fits = self.sleepers.has(shape)
            && match node {
                Some(node) => self.checks(shape, holds).fits(node),
                None => self.best_node(shape, holds, None, None).is_some(),
            };
        if fits {
            self.sleepers.remove(shape);
            woken.push(shape);
        }
    }
}
