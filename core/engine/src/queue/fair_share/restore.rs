//! Rebuilds decayed usage from the records of what was held.

use std::collections::BTreeMap;

use crate::ids::ResourceId;
use crate::model::{Name, PastUsage, Time};
use crate::queue::Queues;
use crate::queue::decayed::DecayedUsage;
use crate::queue::quota::Quota;
use crate::queue::records::RecordKey;
use crate::queue::state::QueueState;
use crate::resource::ResourceTable;

/// The mean over a period is seldom a whole number of GPUs, so it is replayed in this many parts of one.
const PARTS: i64 = 4_096;

/// The time at which the amount held of a resource changes, and by how many parts.
type Step = (Time, ResourceId, i128);

impl Queues {
    /// Replaces all past usage.
    pub(crate) fn restore_usage(&mut self, records: &[PastUsage], resources: &ResourceTable) {
        let (state, mut steps) = (&mut self.state, BTreeMap::<RecordKey, Vec<Step>>::new());
        let now = state.clock;
        for id in state.usage.ids() {
            state.usage[id].settle(now);
            state.usage[id].past.clear();
        }
        for record in records.iter().filter(|it| it.from < it.to && it.from < now) {
            let (path, own) = (&record.queue, steps_of(record, now, resources));
            let ends = path.match_indices('.').map(|(at, _)| at).chain([path.len()]).skip(1);
            let queues = ends.map(|end| (path[..end].into(), Name::default()));
            for key in queues.chain([(path.clone(), record.user.clone())]) {
                steps.entry(key).or_default().extend(&own);
            }
        }
        steps.into_iter().for_each(|(key, steps)| state.replay(key, steps));
        self.pending.shares_changed();
    }
}

fn steps_of(record: &PastUsage, now: Time, resources: &ResourceTable) -> Vec<Step> {
    let seconds = record.to.since(record.from).as_secs_f64();
    let steps = record.resource_seconds.iter().filter_map(|(name, amount)| {
        let resource = resources.find(name).filter(|_| *amount > 0.0)?;
        let parts = i128::from((amount / seconds * PARTS as f64).round() as i64);
        Some([(record.from, resource, parts), (record.to.min(now), resource, -parts)])
    });
    steps.flatten().collect()
}

impl QueueState {
    /// Gives a queue or a user the usage that these steps add up to, if a half-life applies to it.
    fn replay(&mut self, key: RecordKey, mut steps: Vec<Step>) {
        let (path, is_queue) = (key.0.as_str(), key.1.is_empty());
        let parent = path.rsplit_once('.').filter(|_| is_queue).map_or(path, |(parent, _)| parent);
        let Some(half_life) = self.properties(self.nearest_queue(parent)).half_life else { return };
        let queue = self.find_queue(path).filter(|_| is_queue);
        let guaranteed =
            queue.map_or_else(Quota::default, |it| self.queue(it).spec.guaranteed.clone());

        let mut replayed =
            DecayedUsage { half_life, guaranteed: guaranteed.times(PARTS), ..Default::default() };
        steps.sort_unstable();
        for (time, resource, parts) in steps {
            replayed.settle(time);
            replayed.allocated.adjust(resource, parts);
        }
        replayed.settle(self.clock);
        let id = self.open_usage(key, half_life, guaranteed);
        self.usage[id].past = replayed.past.iter().map(|parts| parts / PARTS as f64).collect();
    }
}
