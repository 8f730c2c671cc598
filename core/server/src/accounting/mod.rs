//! Who used what, and when: one session's ledger, kept off the engine's thread.
//!
//! The shim reports each pod's run, and stores what a checkpoint gives it. `ledger` keeps the books,
//! `archive` their pages, `slots` where those are stored, and `report` and `seed` read them.

mod archive;
mod ledger;
mod report;
mod seed;
mod slots;
mod sums;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use arc_swap::ArcSwap;
use berth_engine::model::{History, Time};
use berth_proto::HISTORY_SLOTS;
use berth_proto::berth::v1::{self as pb, ledger_update::Update};
use tonic::Status;

use self::ledger::{Books, Ledger};
use self::slots::Slots;
pub(crate) use self::sums::{Totals, in_plain_units};
use crate::convert::{self, Invalid};
use crate::lock;

const SECOND: i64 = 1_000_000_000;
const DAY: i64 = 86_400 * SECOND;
/// How far two clocks that are both right may be apart.
const MAX_SKEW: i64 = 600 * SECOND;
/// Updates that may wait for the next checkpoint or query.
const MAX_INBOX: usize = 65_536;
const MAX_RESOURCES: usize = 256;
const MAX_NAME_BYTES: usize = 4_096;

#[derive(Default)]
pub(crate) struct Accounting {
    /// Apart from the books, so that the session never waits for a checkpoint or a reader.
    inbox: Mutex<Vec<Update>>,
    is_used: AtomicBool,
    has_new_slot: AtomicBool,
    state: Mutex<State>,
    published: ArcSwap<Published>,
}

#[derive(Default)]
struct State {
    slots: Slots,
    /// Until the shim has sent its whole state.
    early: Vec<pb::PodRun>,
    ledger: Option<Ledger>,
    /// The API server's clock disagrees.
    is_clock_wrong: bool,
    /// Those of the last checkpoint, until it is seen stored.
    unstored_totals: Option<Totals>,
}

/// As of the last checkpoint that was stored, so that no restart takes any of it back.
#[derive(Default)]
pub(crate) struct Published {
    pub(crate) totals: Arc<Totals>,
    /// Changes if they have fallen all the same, because history was lost.
    pub(crate) epoch: u32,
    /// Up to when the stored history reaches.
    pub(crate) stored_through: Option<Time>,
    pub(crate) damaged: usize,
}

impl Accounting {
    /// Takes a run or a slot.
    pub(crate) fn note(&self, update: Update) -> Result<(), Invalid> {
        check(&update)?;
        self.is_used.store(true, Ordering::Relaxed);
        let is_slot = matches!(update, Update::Slot(_));
        lock(&self.inbox).push(update);
        self.has_new_slot.fetch_or(is_slot, Ordering::Relaxed);
        Ok(())
    }

    pub(crate) fn is_used(&self) -> bool {
        self.is_used.load(Ordering::Relaxed)
    }

    /// Whether [`catch_up`](Self::catch_up) is due.
    pub(crate) fn is_behind(&self) -> bool {
        let inbox = lock(&self.inbox);
        inbox.len() >= MAX_INBOX || self.has_new_slot.load(Ordering::Relaxed)
    }

    pub(crate) fn published(&self) -> Arc<Published> {
        self.published.load_full()
    }

    /// Enters what waits in the inbox. This and the methods below it may block.
    pub(crate) fn catch_up(&self, now: Time) {
        drop(self.state_at(now));
    }

    /// Reads the stored history, and squares it with the pods that the shim has reported.
    pub(crate) fn open(&self, now: Time) {
        let State { slots, early, ledger, is_clock_wrong, .. } = &mut *self.state_at(now);
        ledger.get_or_insert_with(|| {
            let mut stored = slots.load(now.0);
            stored.iter_mut().for_each(|it| it.head.clock_jumped |= *is_clock_wrong);
            Ledger::open(stored, std::mem::take(early), now.0)
        });
    }

    /// Fails if another session has stored history that this one has not read.
    pub(crate) fn checkpoint(
        &self,
        now: Time,
        clock_jumped: bool,
    ) -> Result<pb::Checkpoint, Status> {
        let state = &mut *self.state_at(now);
        let State { slots, ledger: Some(ledger), .. } = state else {
            return Ok(pb::Checkpoint::default());
        };
        if slots.has_unread_head() {
            return Err(Status::unavailable("the stored history has changed; connect again"));
        }
        let (head, pages) = ledger.checkpoint(now.0);
        let head = pb::HistoryHead { clock_jumped: clock_jumped || state.is_clock_wrong, ..head };
        let writes = slots.plan(head, &pages, ledger.is_idle());
        let warnings = slots.warnings().chain(ledger.warning()).collect();
        state.unstored_totals = Some(ledger.totals());
        self.publish(state);
        Ok(pb::Checkpoint { writes, warnings })
    }

    /// What the engine orders and predicts by. Usage is left out unless it `weighs_usage`.
    pub(crate) fn history(&self, now: Time, weighs_usage: bool) -> Option<History> {
        Some(seed::history(&self.books(now)?.0, weighs_usage))
    }

    pub(crate) fn report(
        &self,
        request: &pb::UsageRequest,
        now: Time,
    ) -> Result<pb::UsageReport, Status> {
        let absent =
            "the cluster has no accounting: its shim is starting, only watches, or is not Berth's";
        let (books, notes) = self.books(now).ok_or_else(|| Status::not_found(absent))?;
        report::report(&books, request, notes)
    }

    /// A copy to read at leisure, with what is wrong with it.
    fn books(&self, now: Time) -> Option<(Books, Vec<String>)> {
        let State { slots, ledger, .. } = &*self.state_at(now);
        let ledger = ledger.as_ref()?;
        Some((ledger.books(now.0), slots.warnings().chain(ledger.warning()).collect()))
    }

    fn publish(&self, State { slots, ledger, unstored_totals, .. }: &mut State) {
        // With nothing stored at all, a restart counts from zero, which is harmless.
        let totals = unstored_totals.take_if(|_| slots.is_current() || slots.through().is_none());
        self.published.store(Arc::new(Published {
            totals: totals.map_or_else(|| self.published().totals.clone(), Arc::new),
            epoch: ledger.as_ref().map_or(0, Ledger::epoch),
            stored_through: slots.through().map(Time),
            damaged: slots.damaged_count(),
        }));
    }

    fn state_at(&self, now: Time) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        let has_new_slot = self.has_new_slot.swap(false, Ordering::Relaxed);
        let (updates, mut runs) = (std::mem::take(&mut *lock(&self.inbox)), Vec::new());
        for update in updates {
            match update {
                Update::Run(run) => runs.push(run),
                Update::Slot(slot) => state.slots.observe(slot),
                Update::ClusterTime(time) => {
                    state.is_clock_wrong = time.abs_diff(now.0) > MAX_SKEW.unsigned_abs();
                }
                Update::Checkpoint(_) => {}
            }
        }
        match &mut state.ledger {
            Some(ledger) => ledger.record(runs, now.0),
            None => state.early.append(&mut runs),
        }
        if has_new_slot {
            self.publish(&mut state);
        }
        state
    }
}

fn check(update: &Update) -> Result<(), Invalid> {
    match update {
        Update::Run(run) => check_run(run),
        Update::Slot(slot) if slot.number >= HISTORY_SLOTS => {
            Err(Invalid(format!("there are only {HISTORY_SLOTS} history slots")))
        }
        Update::Slot(slot) => convert::at_most(slot.content.len(), 1 << 20, "bytes in a slot"),
        Update::Checkpoint(_) | Update::ClusterTime(_) => Ok(()),
    }
}

fn check_run(run: &pb::PodRun) -> Result<(), Invalid> {
    convert::id(&run.key, "key")?;
    convert::at_most(run.resources.len(), MAX_RESOURCES, "resources")?;
    for name in run.resources.keys() {
        convert::id(name, "resource name")?;
    }
    for text in [&run.job, &run.queue, &run.user, &run.flavor] {
        convert::at_most(text.len(), MAX_NAME_BYTES, "bytes in a name")?;
    }
    match run.resources.values().any(|amount| *amount < 0) {
        true => Err(Invalid::new("a run has a negative amount")),
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests;
