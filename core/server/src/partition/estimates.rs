//! Tells waiting pods when they are expected to start, seldom, and from a thread of its own.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use berth_engine::model::{Name, Time};
use berth_engine::{EstimateBasis, Snapshot, StartEstimate};
use berth_proto::berth::v1 as pb;
use berth_proto::berth::v1::reply::Reply;
use foldhash::{HashMap, HashSet};

use super::Link;
use crate::outbox::Parcel;
use crate::{background, clock, convert};

/// Between forecasts, and how long a pod has waited before it is worth a write.
const INTERVAL: Duration = Duration::from_secs(3);
/// A forecast is followed by a pause this many times as long as it took, up to [`STILL_INTERVAL`].
const REST: u32 = 20;
/// Time alone moves estimates, so a partition in which nothing changes is looked at this often.
const STILL_INTERVAL: Duration = Duration::from_secs(60);
/// A pod is told again no sooner than this.
const SPACING: Duration = Duration::from_secs(5 * 60);
/// An estimate has moved once it differs by this, and by a quarter of the wait that is left.
const SMALLEST_MOVE: Duration = Duration::from_secs(60);

/// The start that each pod was last told, and when.
#[derive(Default)]
pub(super) struct Told {
    starts: HashMap<Name, (Option<Time>, Time)>,
    /// Something was left unsaid only because it was too soon.
    has_more: bool,
}

impl Told {
    /// Makes the replies for pods that have waited `settled`, and whose estimate is new or has moved.
    /// A pod is told that its start is unknown only to take back a time.
    pub(super) fn news(&mut self, snapshot: &Snapshot, settled: Duration) -> Vec<Reply> {
        let (now, mut replies) = (snapshot.time(), Vec::new());
        let forecast = snapshot.forecast(now);
        self.has_more = false;
        let mut seen = HashSet::default();
        for job in forecast.starts().iter().filter(|it| it.estimate.basis != EstimateBasis::Now) {
            seen.extend(job.keys.iter().map(Name::as_str));
            if now.since(job.created) < settled {
                self.has_more = true;
                continue;
            }
            replies.extend(job.keys.iter().filter_map(|key| self.tell(key, &job.estimate, now)));
        }
        if self.starts.keys().any(|key| !seen.contains(key.as_str())) {
            // The rest have started, have gone, or have fallen too far back.
            for pod in snapshot.pods().filter(|pod| pod.node().is_none()) {
                if self.starts.contains_key(pod.key()) && seen.insert(pod.key()) {
                    replies.extend(self.tell(pod.key(), &forecast.of_pod(pod), now));
                }
            }
            self.starts.retain(|key, _| seen.contains(key.as_str()));
        }
        replies
    }

    fn tell(&mut self, key: &str, estimate: &StartEstimate, now: Time) -> Option<Reply> {
        let last = self.starts.get(key).copied();
        let has_moved = match (last.and_then(|(start, _)| start), estimate.start) {
            (Some(old), Some(new)) => {
                old.max(new).since(old.min(new)) >= SMALLEST_MOVE.max(new.since(now) / 4)
            }
            (old, new) => old != new,
        };
        if !has_moved || last.is_some_and(|(_, told)| now.since(told) < SPACING) {
            return None;
        }
        self.starts.insert(key.into(), (estimate.start, now));
        let estimate = Some(convert::estimate_message(estimate.clone()));
        Some(Reply::Estimate(pb::PodEstimate { key: key.to_string(), estimate }))
    }
}

/// Starts the thread, which ends when the handle that this returns is dropped.
pub(super) fn start(
    partition: Name,
    latest: Arc<ArcSwapOption<Snapshot>>,
    link: Link,
) -> std::io::Result<mpsc::Sender<()>> {
    let (handle, stop) = mpsc::channel();
    let run = move || {
        background::lower_priority();
        let (mut told, mut pause, mut last) = (Told::default(), INTERVAL, (Time(0), Time(0)));
        while stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let (began, now) = (Instant::now(), clock::now());
            let is_due = |it: &Arc<Snapshot>| {
                it.is_state_complete()
                    && (it.time() != last.0 || told.has_more || now.since(last.1) >= STILL_INTERVAL)
            };
            let Some(snapshot) = latest.load_full().filter(is_due) else { continue };
            let replies = told.news(&snapshot.as_of(now), INTERVAL);
            if !replies.is_empty() {
                link.send(Parcel::of_answers(partition.clone(), replies));
            }
            pause = (began.elapsed() * REST).clamp(INTERVAL, STILL_INTERVAL);
            last = (snapshot.time(), now);
        }
    };
    std::thread::Builder::new().name("berth-estimates".into()).spawn(run)?;
    Ok(handle)
}
