//! Removing the pods that the core asks to have removed.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use berth_proto::berth::v1::{self as pb, update::Update};
use berth_proto::si::v1::{self as si, TerminationType};

use super::pods::Record;
use super::writes::Preparation;
use super::{Shim, Timer, Uid};
use crate::backend::{Outcome, Time, Why, Write};
use crate::rate::{RateLimit, backoff};
use crate::translate;

/// After this many, an eviction is reported as refused, so that the core can plan another way.
const MAX_FAILURES: u32 = 4;
const EVICTION_IS_OFF: &str = "eviction is turned off";

pub(super) struct Evictions {
    queue: VecDeque<Removal>,
    limit: RateLimit,
    /// The nominations since the last eviction.
    nominated: Vec<Uid>,
    /// Those that the current run of evictions is for.
    askers: Arc<[Uid]>,
}

pub(super) struct Removal {
    uid: Uid,
    /// The pods that an eviction makes room for. `None` for a plain deletion.
    askers: Option<Arc<[Uid]>>,
    failures: u32,
    /// It goes with the whole of its gang, whose members have been marked.
    is_marked: bool,
}

impl Removal {
    fn new(uid: Uid, askers: Option<Arc<[Uid]>>) -> Self {
        Self { uid, askers, failures: 0, is_marked: false }
    }
}

impl Evictions {
    pub fn new(per_second: u32) -> Self {
        let limit = RateLimit::new(per_second, per_second);
        Self { queue: VecDeque::new(), limit, nominated: Vec::new(), askers: Arc::default() }
    }

    pub fn clear(&mut self) {
        self.queue.clear();
        self.nominated.clear();
        self.askers = Arc::default();
    }
}

impl Shim {
    pub(super) fn nominated(&mut self, nomination: pb::Nomination) {
        let uid = Uid::from(nomination.key);
        let (records, nominated) = (&self.pods.records, &mut self.evictions.nominated);
        if nomination.node.is_empty() {
            nominated.retain(|other| *other != uid);
        } else {
            // Nominations that need no victims would otherwise pile up here.
            if nominated.len().is_power_of_two() {
                nominated.retain(|other| records.get(other).is_some_and(is_asking));
            }
            nominated.push(uid.clone());
        }
        self.mark_nominated(&uid, nomination.node.into());
    }

    pub(super) fn evict(&mut self, release: si::AllocationRelease) {
        let uid = Uid::from(&release.allocation_key);
        let Some(record) = self.pods.records.get(&uid) else { return };
        let is_placeholder = translate::is_placeholder(&record.pod);
        match release.termination_type() {
            TerminationType::Timeout if !is_placeholder && is_asking(record) => {
                let why = Why { reason: "ResourceReservationTimeout", message: release.message };
                self.mark_failed(&uid, why);
            }
            TerminationType::Timeout if !is_placeholder && self.options.disable_eviction => {
                self.refuse(&uid, EVICTION_IS_OFF.to_owned());
            }
            TerminationType::Timeout | TerminationType::PlaceholderReplaced => self.delete(uid),
            _ => {
                let Self { evictions, pods, .. } = self;
                let asks = |uid: &Uid| pods.records.get(uid).is_some_and(is_asking);
                if !evictions.nominated.is_empty() {
                    evictions.askers = evictions.nominated.drain(..).filter(asks).collect();
                } else if !evictions.askers.iter().any(asks) {
                    evictions.askers = Arc::default();
                }
                let askers = Some(evictions.askers.clone());
                self.queue_removal(Removal::new(uid, askers));
            }
        }
    }

    pub(super) fn delete(&mut self, uid: Uid) {
        self.queue_removal(Removal::new(uid, None));
    }

    /// For a member of a gang that has been evicted in part.
    pub(super) fn evict_stranded(&mut self, uid: Uid) {
        self.queue_removal(Removal { is_marked: true, ..Removal::new(uid, Some(Arc::default())) });
    }

    pub(super) fn queue_removal(&mut self, removal: Removal) {
        match removal.askers {
            Some(_) => self.evictions.queue.push_back(removal),
            None => self.writes.preparations.push_back(Preparation::Removal(removal)),
        }
    }

    /// When the next eviction may go, unless it waits for a nomination or a mark to be written.
    pub(super) fn next_eviction_at(&self) -> Option<Time> {
        let is_blocked =
            self.askers(self.evictions.queue.front()?).any(|it| it.status.is_nominating())
                || self.victims.are_being_marked();
        (!is_blocked).then(|| self.evictions.limit.ready_at())
    }

    pub(super) fn next_eviction(&mut self) -> Option<(Removal, Write)> {
        while self.next_eviction_at()? <= self.now {
            let removal = self.evictions.queue.pop_front()?;
            let had_askers = removal.askers.as_ref().is_some_and(|askers| !askers.is_empty());
            let obstacle = if self.options.disable_eviction {
                EVICTION_IS_OFF
            } else if self.askers(&removal).any(|asker| asker.status.nomination_refused) {
                "the preempting pod's nomination could not be written"
            } else if had_askers && !self.askers(&removal).any(is_asking) {
                "the room is no longer needed"
            } else if let Some(members) = self.whole_gang_queued_with(&removal) {
                self.evictions.queue.push_front(removal);
                let queued = self.evictions.queue.iter_mut();
                queued.for_each(|it| it.is_marked |= members.contains(&it.uid));
                self.mark_victims(members.into_iter().collect());
                continue;
            } else {
                let Some(write) = self.removal_write(&removal) else { continue };
                self.evictions.limit.spend(self.now);
                self.note_eviction_sent(&removal.uid);
                return Some((removal, write));
            };
            self.refuse(&removal.uid, obstacle.to_owned());
        }
        None
    }

    /// The running members of the victim's gang, if all of them are to go and none is marked yet.
    fn whole_gang_queued_with(&self, removal: &Removal) -> Option<BTreeSet<Uid>> {
        let members = (!removal.is_marked).then(|| self.running_gang_of(&removal.uid))??;
        let queued: BTreeSet<_> =
            self.evictions.queue.iter().chain([removal]).map(|it| &it.uid).collect();
        let is_whole =
            members.contains(&removal.uid) && members.iter().all(|uid| queued.contains(uid));
        is_whole.then(|| members.into_iter().collect())
    }

    fn askers<'a>(&'a self, removal: &'a Removal) -> impl Iterator<Item = &'a Record> {
        removal
            .askers
            .iter()
            .flat_map(|askers| &**askers)
            .filter_map(|uid| self.pods.records.get(uid))
    }

    /// `None` if the pod is already on its way out.
    pub(super) fn removal_write(&self, removal: &Removal) -> Option<Write> {
        let record =
            self.pods.records.get(&removal.uid).filter(|it| !it.pod.metadata.is_deleting())?;
        let pod = record.target();
        Some(if removal.askers.is_some() { Write::Evict { pod } } else { Write::Delete { pod } })
    }

    pub(super) fn removal_written(&mut self, mut removal: Removal, outcome: Outcome) {
        let may_pass = match &outcome {
            Outcome::Done { .. } => {
                self.metrics.evictions_done.inc();
                return;
            }
            // The pod is gone, and the watch will say so.
            Outcome::Refused { code: 404, .. } => return,
            Outcome::Refused { code: 409, message } if message.contains("UID") => return,
            Outcome::Refused { code: 429, message } => !message.contains("disruption budget"),
            Outcome::Refused { code: 409, .. } => true,
            other => other.is_transient(),
        };
        removal.failures = removal.failures.saturating_add(1);
        if may_pass && (removal.askers.is_none() || removal.failures < MAX_FAILURES) {
            self.after(backoff(removal.failures), Timer::RetryRemoval(removal));
        } else {
            if !may_pass {
                self.victims.forget(&removal.uid);
            }
            self.refuse(&removal.uid, outcome.into_message());
        }
    }

    fn refuse(&mut self, uid: &Uid, message: String) {
        self.metrics.evictions_refused.inc();
        self.victims.stays(uid);
        self.send(Update::EvictionRefused(pb::EvictionRefused { key: uid.to_string(), message }));
    }
}

/// Whether the pod still waits for room.
fn is_asking(record: &Record) -> bool {
    record.is_pending() && record.flight.is_none()
}
