//! Reads the records that the next inputs will need, so that their cache misses overlap.
//!
//! Applying an input follows several pointers in turn, and pods that end at random are in no cache.
//! Here each step is taken for many inputs at once. Nothing is changed.

use std::hint::black_box;

use smallvec::SmallVec;

use super::Pods;
use crate::ids::PodId;
use crate::model::Input;

/// More than a core can wait for at once, and few enough to stay in its cache.
pub(crate) const LOOKAHEAD: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Arriving,
    Binding,
    Ending,
}

type Few<T> = SmallVec<[(T, Stage); LOOKAHEAD]>;

impl Pods {
    pub fn look_ahead(&self, inputs: &[Input]) {
        let keys = || {
            inputs.iter().filter_map(|input| match input {
                Input::Ask(ask) => Some((&ask.key, Stage::Arriving)),
                Input::BindResult { key, .. } => Some((key, Stage::Binding)),
                Input::Release { key, .. } => Some((key, Stage::Ending)),
                _ => None,
            })
        };
        keys().for_each(|(key, _)| _ = black_box(key.as_bytes().last().copied()));
        let hashes: Few<u32> =
            keys().map(|(key, stage)| (self.directory.hash(key), stage)).collect();
        hashes.iter().for_each(|(hash, _)| _ = black_box(self.directory.peek(*hash)));

        let known = hashes.iter().filter(|(_, stage)| *stage != Stage::Arriving);
        let known: Few<PodId> = known
            .filter_map(|&(hash, stage)| Some((self.directory.hashing_to(hash).next()?, stage)))
            .collect();
        let ending = || known.iter().filter(|it| it.1 == Stage::Ending).map(|it| it.0);
        for &(id, _) in &known {
            let pod = self.workloads.pod(id);
            black_box((pod.key.len(), pod.name.len(), pod.state, pod.app(), pod.priority));
            black_box(self.cluster.shape_of(id));
        }
        ending().for_each(|id| _ = black_box(self.directory.position(id)));
        for &(id, _) in &known {
            black_box(self.workloads.pod(id).key.as_bytes().last().copied());
            black_box(self.cluster.profile_of(id).namespace.len());
            black_box(self.cluster.node_of(id).map(|node| self.cluster.node_name(node).len()));
        }
        for id in ending() {
            black_box(self.cluster.node_of(id).map(|node| self.cluster.pods_on(node).len()));
            if let Some(app) = self.workloads.pod(id).app() {
                black_box((self.queues.leaf_of(app), self.directory.listed_at(app, id)));
            }
        }
        for node in ending().filter_map(|id| self.cluster.node_of(id)) {
            let neighbours = self.cluster.pods_on(node);
            black_box((neighbours.first().copied(), neighbours.last().copied()));
        }
    }
}
