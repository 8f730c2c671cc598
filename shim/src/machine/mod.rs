//! The shim's logic, with no I/O and no clock.
//!
//! A driver tells it the time, the backend's reports and the core's replies, and then asks it for
//! batches, writes and its next deadline. The live shim and `simulate` differ only in their drivers.

mod applications;
mod audit;
mod binding;
mod config;
mod evictions;
mod gangs;
mod mirror;
mod outbox;
mod placeholders;
mod pods;
mod session;
mod shadow;
mod status;
mod victims;
mod volumes;
mod writes;

use std::collections::BTreeMap;

use berth_proto::berth::v1 as pb;
use smol_str::SmolStr;

use crate::backend::{Report, Time};
use crate::events::{EventQueue, Reporter};
use crate::objects::{Kind, Object};
use crate::{Metrics, Options};
pub(crate) use config::{CONFIG_MAPS, entry as config_entry};
pub(crate) use session::{CatchUp, Mode};
pub use shadow::{Disagreement, DisagreementKind};

/// A pod's UID, which is also its key in the core.
type Uid = SmolStr;

pub(crate) struct Shim {
    options: Options,
    mode: Mode,
    metrics: Metrics,
    now: Time,
    /// By time, then by order of setting. None is cancelled: each checks that it still applies.
    timers: BTreeMap<(Time, u64), Timer>,
    serial: u64,

    mirror: mirror::Mirror,
    pods: pods::Pods,
    applications: applications::Applications,
    gangs: gangs::Gangs,
    config: config::QueueConfig,

    session: session::Session,
    outbox: outbox::Outbox,
    audit: audit::Audit,
    shadow: shadow::Shadow,

    binding: binding::Binding,
    volume_waiters: volumes::Waiters,
    evictions: evictions::Evictions,
    victims: victims::Victims,
    writes: writes::Writes,
    reporter: Reporter,
    events: EventQueue,
}

enum Timer {
    /// A predecessor's binds can no longer land.
    Outwaited,
    Audit,
    Namespace(SmolStr),
    RetryBind(Uid),
    RetryVolumes(Uid),
    VolumeTimeout(Uid, u64),
    RetryStatus(Uid),
    RetryRemoval(evictions::Removal),
    RetryMark(Uid, u32),
    Victims,
    Placeholders(String),
    Shadow(Uid),
}

impl Shim {
    pub fn new(options: Options, mode: Mode, metrics: Metrics, now: Time) -> Self {
        Self {
            mode,
            now,
            timers: BTreeMap::new(),
            serial: 0,
            mirror: Default::default(),
            pods: Default::default(),
            applications: Default::default(),
            gangs: Default::default(),
            config: config::QueueConfig::new(options.queues.clone()),
            session: Default::default(),
            outbox: Default::default(),
            audit: Default::default(),
            shadow: Default::default(),
            binding: Default::default(),
            volume_waiters: Default::default(),
            evictions: evictions::Evictions::new(options.limits.evictions_per_second),
            victims: Default::default(),
            writes: writes::Writes::new(&options.limits),
            reporter: Reporter::new("berth", &options.instance),
            events: EventQueue::new(options.limits.events_per_second, metrics.clone()),
            metrics,
            options,
        }
    }

    /// For a run that ends, and whose result is its events.
    pub fn keep_every_event(&mut self) {
        self.events.lift_bound();
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// Moves the clock forward, and does what has come due.
    pub fn advance_to(&mut self, now: Time) {
        self.now = self.now.max(now);
        while let Some(entry) = self.timers.first_entry()
            && entry.key().0 <= self.now
        {
            match entry.remove() {
                Timer::Outwaited => self.outwaited(),
                Timer::Audit => self.start_audit(),
                Timer::Namespace(name) => self.admit_early_pods(&name),
                Timer::RetryBind(uid) => self.advance_flight(&uid),
                Timer::RetryVolumes(uid) => self.check_volumes(&uid),
                Timer::VolumeTimeout(uid, decision) => self.volumes_timed_out(&uid, decision),
                Timer::RetryStatus(uid) => self.queue_status(&uid),
                Timer::RetryRemoval(removal) => self.queue_removal(removal),
                Timer::RetryMark(uid, failures) => self.victims.retry(uid, failures),
                Timer::Victims => self.review_victims(),
                Timer::Placeholders(gang) => self.tend_placeholders(&gang),
                Timer::Shadow(uid) => self.queue_check(uid),
            }
        }
    }

    /// When there is next something to do, if nothing is reported before then.
    pub fn next_deadline(&self) -> Option<Time> {
        let timer = self.timers.first_key_value().map(|(&(time, _), _)| time);
        timer.into_iter().chain(self.next_write_at()).min()
    }

    pub fn report(&mut self, report: Report) {
        match report {
            Report::Listing(kind) => self.mirror.begin_list(kind),
            Report::Listed(kind) => {
                if kind == Kind::Pod {
                    self.forget_unlisted_pods();
                }
                for object in self.mirror.end_list(kind) {
                    self.object_deleted(&object);
                }
                self.vet_queues();
                self.send_state_when_ready();
            }
            Report::Applied(Object::Pod(pod)) => self.pod_applied(pod),
            Report::Deleted(Object::Pod(pod)) => self.pod_deleted(&pod.metadata.uid),
            Report::Applied(object) => self.object_applied(object),
            Report::Deleted(object) => self.object_deleted(&object),
            Report::Written(id, outcome) => self.written(id, outcome),
        }
    }

    pub fn poll_batch(&mut self) -> Option<pb::Batch> {
        self.outbox.pop()
    }

    /// How many batches wait for the core.
    pub fn backlog(&self) -> usize {
        self.outbox.len()
    }

    fn after(&mut self, delay: Time, timer: Timer) {
        let serial = self.next_serial();
        self.timers.insert((self.now.saturating_add(delay), serial), timer);
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Without a live session there is nobody to tell: the next one starts from the whole state.
    fn send(&mut self, update: pb::update::Update) {
        if self.is_live() {
            self.outbox.push(update);
        }
    }
}

/// Whether resourceVersion `a` is later than `b`. They are decimal numbers of any length.
fn is_newer(a: &str, b: &str) -> bool {
    (a.len(), a) > (b.len(), b)
}

#[cfg(test)]
mod tests;
