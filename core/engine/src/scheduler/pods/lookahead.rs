//! Fetches the records that the next inputs and allocations will need, so that their cache misses overlap.
//!
//! Applying an input follows several pointers in turn, and pods that end at random are in no cache.
//! Here each step is taken for many inputs at once. Nothing is changed.

use smallvec::SmallVec;

use super::Pods;
use crate::ids::PodId;
use crate::model::Input;

/// More than a core can wait for at once, and few enough to stay in its cache.
pub(crate) const LOOKAHEAD: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Arriving,
    Binding,
    Ending,
}

type Few<T> = SmallVec<[(T, Stage); LOOKAHEAD]>;

impl Pods {
    pub fn look_ahead(&self, inputs: &[Input]) {
        let hashes = inputs.iter().filter_map(|input| {
            let (key, stage) = match input {
                Input::Ask(ask) => (&ask.key, Stage::Arriving),
                Input::BindResult { key, .. } => (key, Stage::Binding),
                Input::Release { key, .. } => (key, Stage::Ending),
                _ => return None,
            };
            Some((self.directory.prefetch_key(key), stage))
        });
        let hashes: Few<u32> = hashes.collect();
        self.cluster.prefetch_profiles(inputs.iter().filter_map(|input| match input {
            Input::Ask(ask) => Some(&*ask.profile),
            _ => None,
        }));
        let arriving = hashes.iter().filter(|(_, stage)| *stage == Stage::Arriving).count();
        for id in self.directory.reused_next(arriving) {
            self.prefetch_pod(id);
            self.directory.prefetch_position(id);
            self.queues.prefetch(id);
        }

        let known = hashes.iter().filter(|(_, stage)| *stage != Stage::Arriving);
        let known: Few<PodId> = known
            .filter_map(|&(hash, stage)| Some((self.directory.hashing_to(hash).next()?, stage)))
            .collect();
        let ending = || known.iter().filter(|it| it.1 == Stage::Ending).map(|it| it.0);
        known.iter().for_each(|(id, _)| self.prefetch_pod(*id));
        ending().for_each(|id| self.directory.prefetch_position(id));
        for &(id, stage) in &known {
            self.cluster.prefetch_names(id);
            if stage == Stage::Ending {
                self.cluster.node_of(id).into_iter().for_each(|it| self.cluster.prefetch_load(it));
                if let Some(app) = self.workloads.pod(id).app() {
                    self.queues.prefetch_application(app);
                    self.directory.prefetch_listing(app, id);
                }
            }
        }
        ending().for_each(|id| self.cluster.prefetch_neighbours(id));
    }

    /// Fetches what placing the pod after this one in line will probably need, and returns that pod.
    #[inline]
    pub fn look_behind(&self, id: PodId) -> Option<PodId> {
        let next = self.queues.next_alike(id)?;
        self.prefetch_pod(next);
        self.queues.prefetch(next);
        Some(next)
    }

    #[inline]
    fn prefetch_pod(&self, id: PodId) {
        self.workloads.prefetch(id);
        self.cluster.prefetch_pod(id);
    }
}
