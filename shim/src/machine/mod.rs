//! The shim's logic, with no I/O and no clock.
//!
//! A driver tells it the time, the backend's reports and the core's replies, and then asks it for
//! batches, writes and its next deadline. The live shim and `simulate` differ only in their drivers.
//!
//! [`Shim`] only routes: `inputs` hands news to the parts, and `outputs` collects their writes. Each
//! part owns its state and is passed the parts that it uses. To reach any other, it leaves a task.

mod applications;
mod asks;
mod audit;
mod binds;
mod cache;
mod claims;
mod config;
mod context;
mod device_index;
mod events;
mod evictions;
mod fair_queue;
mod gangs;
mod history;
mod inputs;
mod lanes;
mod outbox;
mod outputs;
mod prebind;
mod runs;
mod session;
mod shadow;
mod status;
mod task;
mod unknown_fields;
mod victims;

use berth_proto::berth::v1 as pb;

use crate::rate::Time;
use crate::{Metrics, Options};
pub(crate) use config::{CONFIG_MAPS, LAST_GOOD, entry as config_entry};
pub(crate) use context::Mode;
pub(crate) use history::slot_name;
pub(crate) use outbox::Batch;
pub(crate) use session::CatchUp;
pub use shadow::{Disagreement, DisagreementKind};

pub(crate) struct Shim {
    cx: context::Context,
    cache: cache::Cache,
    session: session::Session,
    config: config::QueueConfig,
    asks: asks::Asks,
    gangs: gangs::Gangs,
    binds: binds::Binds,
    claims: claims::Claims,
    evictions: evictions::Evictions,
    statuses: status::Statuses,
    events: events::Events,
    runs: runs::Runs,
    history: history::History,
    audit: audit::Audit,
    shadow: shadow::Shadow,
    lanes: lanes::Lanes,
    unknown_fields: unknown_fields::UnknownFields,
}

impl Shim {
    pub fn new(options: Options, mode: Mode, metrics: Metrics, now: Time) -> Self {
        Self {
            cache: Default::default(),
            session: Default::default(),
            config: config::QueueConfig::new(options.queues.clone()),
            asks: Default::default(),
            gangs: Default::default(),
            binds: Default::default(),
            claims: Default::default(),
            evictions: evictions::Evictions::new(options.limits.evictions_per_second),
            statuses: status::Statuses::new(options.limits.statuses_per_second),
            events: events::Events::new(&options, metrics.clone()),
            runs: Default::default(),
            history: Default::default(),
            audit: Default::default(),
            shadow: Default::default(),
            lanes: lanes::Lanes::new(),
            unknown_fields: Default::default(),
            cx: context::Context::new(options, mode, metrics, now),
        }
    }

    /// Lifts the bound on unwritten events, for a run that ends and whose result is its events.
    pub fn keep_every_event(&mut self) {
        self.events.queue.lift_bound();
    }

    /// Makes room for this many more pods.
    pub fn reserve(&mut self, pods: usize) {
        self.cache.pods.reserve(pods);
    }

    pub fn now(&self) -> Time {
        self.cx.now
    }

    pub fn lead(&mut self, catch_up: CatchUp) {
        self.session.lead(catch_up);
    }

    pub fn allow_writes_until(&mut self, time: Time) {
        self.cx.may_write_until = time;
    }

    /// Gives up every decision not yet bound, since another leader may use its room.
    pub fn stand_by(&mut self) {
        self.close_session();
        self.binds.withdraw_all(&self.cache, &mut self.cx);
        self.run_tasks();
    }

    /// What it lacks before it could lead, if anything.
    pub fn awaited(&self) -> Option<&'static str> {
        if !self.cache.was_complete {
            return Some("the cluster to be listed");
        }
        let lacks_queues = self.cx.options.check_queues.is_some() && !self.config.has_good_file();
        lacks_queues.then_some("a valid queue file")
    }

    /// Sends no more binds, except to finish a gang.
    pub fn stop_binding(&mut self) {
        self.cx.is_stopping = true;
    }

    /// Has history stored now, ahead of its time.
    pub fn checkpoint(&mut self) {
        if self.history.is_stored() {
            self.history.ask(&mut self.cx);
        }
    }

    /// When history is next to be stored. It is no deadline, or a run on a virtual clock would never end.
    pub fn next_checkpoint(&self) -> Option<Time> {
        self.history.next_at()
    }

    pub fn history_is_stored(&self) -> bool {
        self.history.is_stored()
    }

    /// Opens a session, if enough is known to do so.
    pub fn hello(&mut self, epoch: u64) -> Option<pb::Hello> {
        let is_ready = self.cache.is_complete() && !self.cx.is_stopping;
        let queues = is_ready.then(|| self.config.open())??;
        self.evictions.victims.note_epoch(epoch);
        Some(self.session.hello(epoch, queues, &self.cache, &self.cx))
    }

    pub fn is_live(&self) -> bool {
        self.cx.is_live
    }

    /// Whether the session must be closed and another opened.
    pub fn is_broken(&self) -> bool {
        self.audit.has_found_drift()
    }

    /// Drops all that was owed to the core or asked by it, except binds that may have left.
    pub fn close_session(&mut self) {
        self.asks.remember_charges(&self.binds, &mut self.cache);
        self.cx.close_session();
        self.session.close();
        self.binds.close_session();
        self.evictions.close_session();
        self.statuses.close_session();
        self.lanes.close_session();
        self.gangs.close_session();
        self.history.close_session();
        self.events.close_session();
        (self.asks, self.audit, self.shadow) = Default::default();
    }
}

#[cfg(test)]
mod tests;
