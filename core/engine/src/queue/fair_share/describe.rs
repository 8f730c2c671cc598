//! Says when past usage is why a job is behind.

use super::{CLEARLY_LESS, Standing};
use crate::ids::{AppId, QueueId};
use crate::model::{Time, duration_text};
use crate::queue::published::Lightest;
use crate::queue::state::QueueState;

impl QueueState {
    /// Describes the highest level at which the job is behind work that has used less. Only a frozen
    /// state knows it.
    pub(crate) fn describe_past_usage(&self, app: AppId, created: Time) -> Option<String> {
        let lightest =
            self.has_fair_share.then(|| self.published.lightest.get_or_init(|| self.lightest()))?;
        let behind = |standing: Option<Standing>, within: QueueId| match standing? {
            Standing::Used(own) => {
                let least = lightest.get(&within).filter(|least| **least < own * CLEARLY_LESS)?;
                Some((within, own, *least))
            }
            _ => None,
        };
        let leaf = self.leaf_of(app);
        let of_queues = self.lineage(leaf).filter_map(|(_, queue)| {
            let facts = behind(self.queue_standing(queue, created), queue.parent?)?;
            let who = format!("queue {} behind its siblings", queue.spec.path);
            (!queue.is_under_guarantee()).then_some((who, ", over its weight,", facts))
        });
        let (who, weighed, (within, own, least)) = of_queues.last().or_else(|| {
            let (user, path) = (&self.app(app).identity().user, self.path(leaf));
            let who = format!("user {user} behind other users of queue {path}");
            Some((who, "", behind(self.user_standing(app, created), leaf)?))
        })?;
        let half_life = duration_text(self.properties(within).half_life?);
        let [own, least] = [own, least].map(|share| share * 100.0);
        Some(format!(
            "Past usage puts {who}: its fair-share usage{weighed} is {own:.2}% of the cluster, and that of the lightest that waits is {least:.2}%. Usage halves every {half_life} (fairshare.halflife)."
        ))
    }

    fn lightest(&self) -> Lightest {
        let mut lightest = Lightest::default();
        let mut note = |within: QueueId, standing: Option<Standing>| {
            if let Some(Standing::Used(used)) = standing {
                lightest.entry(within).and_modify(|it| *it = used.min(*it)).or_insert(used);
            }
        };
        for (id, app) in self.live_apps() {
            if self.published.application(id).priority.is_some() {
                note(app.leaf, self.user_standing(id, self.clock));
            }
        }
        for id in self.queues() {
            let queue = self.queue(id);
            if let Some(parent) =
                queue.parent.filter(|_| self.published.queue(id).priority.is_some())
            {
                note(parent, self.queue_standing(queue, self.clock));
            }
        }
        lightest
    }
}
