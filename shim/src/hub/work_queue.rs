//! The Placements that the hub knows, and whose turn it is.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::api::text;

/// How often a placement's wording and copies are checked when its decision stands.
const THOROUGH_INTERVAL: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(250);

/// A namespace and a name.
pub(super) type Key = (String, String);

pub(super) fn key_of(object: &Value) -> Key {
    let metadata = &object["metadata"];
    (text(&metadata["namespace"]).to_owned(), text(&metadata["name"]).to_owned())
}

/// One placement, from when it is sent to be decided until its decision is stored.
pub(super) struct Job {
    pub(super) object: Arc<Value>,
    pub(super) thorough: bool,
}

#[derive(Default)]
pub(super) struct WorkQueue {
    entries: BTreeMap<Key, Entry>,
    /// New or edited, so ahead of the round.
    edited: BTreeSet<Key>,
    round: VecDeque<Key>,
    busy: BTreeSet<Key>,
}

struct Entry {
    object: Arc<Value>,
    /// When it was last written thoroughly. `None` after a failure.
    checked: Option<Instant>,
    failures: u32,
    rests_until: Instant,
}

impl WorkQueue {
    pub(super) fn keys(&self) -> BTreeSet<Key> {
        self.entries.keys().cloned().collect()
    }

    pub(super) fn observe(&mut self, object: Arc<Value>, now: Instant) {
        let key = key_of(&object);
        let same =
            |entry: &Entry, field| entry.object["metadata"][field] == object["metadata"][field];
        match self.entries.get_mut(&key) {
            Some(entry) if same(entry, "uid") && is_older(&object, &entry.object) => {}
            Some(entry) if same(entry, "uid") && same(entry, "generation") => entry.object = object,
            _ => {
                let entry = Entry { object, checked: None, failures: 0, rests_until: now };
                self.entries.insert(key.clone(), entry);
                self.edited.insert(key);
            }
        }
    }

    /// Takes a listing's word even for an older version, as after a restore of etcd.
    pub(super) fn relist(&mut self, object: Arc<Value>, now: Instant) {
        self.entries.remove(&key_of(&object));
        self.observe(object, now);
    }

    pub(super) fn remove(&mut self, key: &Key) {
        self.entries.remove(key);
        self.edited.remove(key);
    }

    /// Unless the last round is still under way.
    pub(super) fn start_round(&mut self) {
        if self.round.is_empty() {
            self.round.extend(self.entries.keys().cloned());
        }
    }

    pub(super) fn is_in_round(&self) -> bool {
        !self.round.is_empty()
    }

    pub(super) fn take(&mut self, most: usize, now: Instant) -> Vec<Job> {
        let mut jobs = Vec::new();
        while jobs.len() < most {
            let edited = self.edited.iter().find(|key| !self.busy.contains(key)).cloned();
            let Some(key) = edited.or_else(|| self.round.pop_front()) else { break };
            let entry = self.entries.get(&key).filter(|entry| entry.rests_until <= now);
            let Some(entry) = entry.filter(|_| !self.busy.contains(&key)) else { continue };
            self.edited.remove(&key);
            // Copies made now would hold up the deletion of what owns them.
            if entry.object["metadata"]["deletionTimestamp"].is_null() {
                let thorough = entry.checked.is_none_or(|at| now >= at + THOROUGH_INTERVAL);
                jobs.push(Job { object: entry.object.clone(), thorough });
                self.busy.insert(key);
            }
        }
        jobs
    }

    /// Returns how often in a row the placement has now failed. `None` if it has been deleted.
    pub(super) fn finish(&mut self, job: Job, stored: bool, now: Instant) -> Option<u32> {
        let key = key_of(&job.object);
        self.busy.remove(&key);
        let entry = self.entries.get_mut(&key)?;
        if entry.object["metadata"]["uid"] != job.object["metadata"]["uid"] {
            return Some(0);
        }
        if is_older(&entry.object, &job.object) {
            entry.object = job.object;
        }
        if stored {
            entry.failures = 0;
            entry.checked = job.thorough.then_some(now).or(entry.checked);
        } else {
            entry.checked = None;
            entry.failures = entry.failures.saturating_add(1);
            if !self.edited.contains(&key) {
                let delay = FIRST_RETRY * (1 << entry.failures.min(8));
                entry.rests_until = now + delay.min(THOROUGH_INTERVAL);
            }
        }
        Some(entry.failures)
    }
}

/// The watch can lag behind the hub's own writes.
fn is_older(object: &Value, than: &Value) -> bool {
    let version =
        |object: &Value| text(&object["metadata"]["resourceVersion"]).parse::<u128>().ok();
    version(object).zip(version(than)).is_some_and(|(version, other)| version < other)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(name: &str, generation: u32, version: u32) -> Arc<Value> {
        let version = version.to_string();
        let metadata = json!({"name": name, "uid": name, "generation": generation, "resourceVersion": version});
        Arc::new(json!({"metadata": metadata}))
    }

    fn names(jobs: &[Job]) -> Vec<&str> {
        jobs.iter().map(|job| text(&job.object["metadata"]["name"])).collect()
    }

    #[test]
    fn a_placement_whose_write_hangs_or_fails_holds_up_no_other() {
        let (mut queue, now) = (WorkQueue::default(), Instant::now());
        for name in ["fails", "hangs", "sound", "then-edited"] {
            queue.observe(object(name, 1, 1), now);
        }
        for job in queue.take(9, now) {
            let name = key_of(&job.object).1;
            if name != "hangs" {
                queue.finish(job, name != "fails", now);
            }
        }
        queue.start_round();
        queue.observe(object("then-edited", 2, 2), now);
        assert_eq!(names(&queue.take(9, now)), ["then-edited", "sound"]);
        queue.start_round();
        assert_eq!(names(&queue.take(9, now + THOROUGH_INTERVAL)), ["fails"]);
    }

    #[test]
    fn a_late_watch_does_not_undo_the_hubs_own_write() {
        let (mut queue, now) = (WorkQueue::default(), Instant::now());
        queue.observe(object("p", 1, 8), now);
        queue.take(1, now);
        queue.finish(Job { object: object("p", 1, 10), thorough: true }, true, now);
        queue.observe(object("p", 1, 9), now);
        queue.start_round();
        assert_eq!(queue.take(1, now)[0].object, object("p", 1, 10));
    }
}
