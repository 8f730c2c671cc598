//! Applications that have finished or were rejected, kept for operators.

use std::sync::Arc;
use std::time::Duration;

use super::state::App;
use crate::model::{AppState, Name, Time};
use crate::resource::Size;

/// Of finished applications, and apart from them of rejected ones. Each takes under a kilobyte.
const MAX_KEPT: usize = 10_000;

const KEPT_FOR: Duration = Duration::from_secs(3 * 24 * 60 * 60);

#[derive(Clone)]
pub(super) struct PastApp {
    /// Without its totals, which are as long as the highest resource id that it used.
    pub(super) app: App,
    pub(super) peak: Size,
    pub(super) queue: Name,
    pub(super) ended: Time,
    /// Why it was rejected, if it was.
    pub(super) reason: String,
}

impl PastApp {
    pub(super) fn new(mut app: App, queue: Name, ended: Time, reason: String) -> Self {
        let peak = app.most_held().to_size();
        (app.allocated, app.claimed, app.peak) = Default::default();
        Self { app, peak, queue, ended, reason }
    }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::ResourceId;

    #[test]
    fn a_past_application_keeps_its_peak_without_the_dense_totals() {
        let (mut app, rare) = (App::default(), ResourceId(4_000));
        app.peak.adjust(rare, 2);
        let past = PastApp::new(app, Name::default(), Time::default(), String::new());
        assert_eq!(Vec::from_iter(past.peak.iter()), [(rare, 2)]);
        assert_eq!(past.app.peak.get(rare), 0);
    }
}
