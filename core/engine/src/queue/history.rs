//! Applications that have finished or were rejected, kept for operators.

use std::sync::Arc;
use std::time::Duration;

use super::books::App;
use crate::model::{AppState, Name, Time};

/// Of finished applications, and apart from them of rejected ones. Each takes under a kilobyte.
const MAX_KEPT: usize = 10_000;

const KEPT_FOR: Duration = Duration::from_secs(3 * 24 * 60 * 60);

pub(super) struct PastApp {
    pub(super) app: App,
    pub(super) queue: Name,
    pub(super) ended: Time,
    /// Why it was rejected, if it was.
    pub(super) reason: String,
}

/// Oldest first.
#[derive(Clone, Default)]
pub(super) struct History {
    pub(super) finished: imbl::Vector<Arc<PastApp>>,
    pub(super) rejected: imbl::Vector<Arc<PastApp>>,
}

impl History {
    pub(super) fn record(&mut self, past: PastApp) {
        let rejected = past.app.state == AppState::Rejected;
        let list = if rejected { &mut self.rejected } else { &mut self.finished };
        let expired = |oldest: &Arc<PastApp>| past.ended.since(oldest.ended) > KEPT_FOR;
        while list.len() >= MAX_KEPT || list.front().is_some_and(expired) {
            list.pop_front();
        }
        list.push_back(Arc::new(past));
    }
}
