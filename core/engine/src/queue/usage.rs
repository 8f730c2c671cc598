//! Charges and refunds, and the forecast of which entries limits will hold.

use super::books::Books;
use super::line::Line;
use super::{Limit, Queues};
use crate::ids::{AppId, PodId};
use crate::model::{AppState, Time};
use crate::resource::{Size, Totals};

impl Queues {
    /// Checks nothing. The first charge makes the application Running.
    pub(crate) fn charge(&mut self, app: AppId, size: &Size, now: Time) {
        adjust(&mut self.books, &mut self.line, app, |totals| totals.add(size));
        start_counting(&mut self.books, &mut self.line, app);
        let leaf = self.books.leaf_of(app);
        self.books.queues[leaf.index()].allocations += 1;
        if self.books.application_state(app) != AppState::Running {
            self.note_allocation(app, now);
        }
    }

    pub(crate) fn refund(&mut self, app: AppId, size: &Size, _now: Time) {
        let record = &mut self.books.apps[app.index()];
        for (resource, _) in size.iter() {
            let above = record.allocated.get(resource) - record.peak.get(resource);
            record.peak.adjust(resource, above.max(0));
        }
        self.books.queues[record.leaf.index()].releases += 1;
        self.books.releases += 1;
        adjust(&mut self.books, &mut self.line, app, |totals| totals.subtract(size));
        self.line.ease(self.books.size_gates(self.books.app(app)));
    }

    /// Keeps quota for a preemptor until its victims are gone. It counts against every limit, but
    /// is not usage.
    pub(crate) fn claim(&mut self, app: AppId, size: &Size) {
        adjust_claims(&mut self.books, app, |totals| totals.add(size));
        start_counting(&mut self.books, &mut self.line, app);
    }

    pub(crate) fn unclaim(&mut self, app: AppId, size: &Size) {
        adjust_claims(&mut self.books, app, |totals| totals.subtract(size));
        self.line.ease(self.books.size_gates(self.books.app(app)));
    }

    /// False only if no queue has a limit of any kind.
    pub(crate) fn has_limits(&self) -> bool {
        self.any_limit
    }

    /// The application no longer counts against `maxapplications`.
    pub(super) fn stop_counting(&mut self, app: AppId) {
        if self.books.app(app).counted {
            set_counted(&mut self.books, app, false);
            self.line.ease(self.books.count_gates(self.books.app(app)));
        }
    }

    /// The entries in line, asleep too, that a limit holds once those ahead of them are counted as
    /// running, in the order in which they would be picked. Immediate when no limit is configured.
    pub(crate) fn held_by_limits(&mut self) -> Vec<(PodId, Limit)> {
        let limited = |app| self.books.queue(self.books.leaf_of(app)).spec.limited;
        if !self.any_limit || !self.line.lanes().any(|(app, ..)| limited(app)) {
            return Vec::new();
        }
        // Schedule a copy onto a cluster that has room for everything.
        let (mut books, mut line) = (self.books.clone(), self.line.clone());
        line.wake_all();
        while let Some((pod, gate)) = line.next(&books) {
            match line.entry(pod).filter(|_| gate.is_none()) {
                Some((app, size)) => {
                    let size = size.clone();
                    line.dequeue(pod, &books);
                    adjust(&mut books, &mut line, app, |totals| totals.add(&size));
                    start_counting(&mut books, &mut line, app);
                }
                None => line.park(pod, gate),
            }
        }
        let mut held = Vec::new();
        for (app, size, pods) in line.lanes() {
            // What binds already explains more than what would come to.
            if let Some(limit) = self.limit_for(app, size).or_else(|| books.limit_for(app, size)) {
                held.extend(pods.map(|pod| (pod, limit)));
            }
        }
        held
    }
}

impl Books {
    /// The first limit that lacks room for all of these at once.
    pub(crate) fn limit_on_all(&self, pods: &[(AppId, &Size)]) -> Option<Limit> {
        let (mut books, mut line) = (self.clone(), Line::default());
        pods.iter().find_map(|&(app, size)| {
            let limit = books.limit_for(app, size);
            adjust_claims(&mut books, app, |totals| totals.add(size));
            start_counting(&mut books, &mut line, app);
            limit
        })
    }
}

/// Changes the usage of an application, its queues, its user and its group.
fn adjust(books: &mut Books, line: &mut Line, id: AppId, change: impl Fn(&mut Totals)) {
    let app = &mut books.apps[id.index()];
    change(&mut app.allocated);
    for meter in &app.meters {
        change(&mut books.meters[meter.index()].committed);
    }
    let leaf = app.leaf;
    books.update_lineage(leaf, |queue| {
        change(&mut queue.allocated);
        change(&mut queue.committed);
    });
    line.usage_changed(id, leaf);
}

fn adjust_claims(books: &mut Books, id: AppId, change: impl Fn(&mut Totals)) {
    let app = &mut books.apps[id.index()];
    change(app.claimed.get_or_insert_default());
    for meter in &app.meters {
        change(&mut books.meters[meter.index()].committed);
    }
    let leaf = app.leaf;
    books.update_lineage(leaf, |queue| change(&mut queue.committed));
}

fn start_counting(books: &mut Books, line: &mut Line, id: AppId) {
    if !books.app(id).counted {
        set_counted(books, id, true);
        line.exempt_from_counts(id);
    }
}

fn set_counted(books: &mut Books, id: AppId, counted: bool) {
    let count = |running: &mut u64| *running = if counted { *running + 1 } else { *running - 1 };
    let app = &mut books.apps[id.index()];
    app.counted = counted;
    for meter in &app.meters {
        count(&mut books.meters[meter.index()].running);
    }
    let leaf = app.leaf;
    books.update_lineage(leaf, |queue| count(&mut queue.running));
}
