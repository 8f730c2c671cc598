//! Removing the pods that the core asks to have removed.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use berth_proto::berth::v1::{self as pb, update::Update};
use berth_proto::si::v1::{self as si, TerminationType};

use super::binds::Binds;
use super::cache::{Cache, Uid};
use super::context::Context;
use super::gangs::Gangs;
use super::status::Statuses;
use super::task::{Preparation, Removal, Task};
use super::victims::Victims;
use crate::backend::{Outcome, Why, Write};
use crate::objects::{Pod, unix_nanos};
use crate::rate::{RateLimit, SECOND, Time, backoff, nanos};

/// After this many, an eviction is reported as refused, so that the core can plan another way.
const MAX_FAILURES: u32 = 4;
const EVICTION_IS_OFF: &str = "eviction is turned off";

pub(super) struct Evictions {
    queue: VecDeque<Removal>,
    limit: RateLimit,
    /// The nominations since the last eviction.
    nominated: Vec<Uid>,
    /// Those that the current run of evictions is for.
    preemptors: Arc<[Uid]>,
    /// Victims that nobody needed gone, of gangs that are not whole. The core asks for one again if
    /// its stand-ins' room has been taken, and then for no preemptor's sake.
    spared: BTreeSet<Uid>,
    pub victims: Victims,
}

impl Evictions {
    pub fn new(per_second: u32) -> Self {
        let (queue, nominated, preemptors, spared, victims) = Default::default();
        let limit = RateLimit::new(per_second, per_second);
        Self { queue, limit, nominated, preemptors, spared, victims }
    }

    pub fn close_session(&mut self) {
        (self.queue, self.nominated, self.preemptors, self.spared) = Default::default();
        self.victims.close_session();
    }

    /// Notes that the evictions which follow are for this pod. An empty `node` takes that back.
    pub fn nominated(&mut self, uid: &Uid, node: &str, binds: &Binds, cache: &Cache) {
        if node.is_empty() {
            return self.nominated.retain(|other| other != uid);
        }
        // Nominations that need no victims would otherwise pile up here.
        if self.nominated.len().is_power_of_two() {
            self.nominated.retain(|other| binds.is_undecided(other, cache));
        }
        self.nominated.push(uid.clone());
    }

    /// Evicts, deletes or fails the pod, according to why the core wants it gone.
    pub fn release(
        &mut self,
        release: si::AllocationRelease,
        statuses: &mut Statuses,
        binds: &Binds,
        cache: &Cache,
        cx: &mut Context,
    ) {
        let uid = Uid::from(&release.allocation_key);
        let Some(record) = cache.pods.get(&uid) else { return };
        let is_placeholder = crate::gangs::is_placeholder(&record.pod);
        match release.termination_type() {
            TerminationType::Timeout if !is_placeholder && binds.is_undecided(&uid, cache) => {
                let why = Why { reason: "ResourceReservationTimeout", message: release.message };
                statuses.mark_failed(&uid, why, cache, cx);
            }
            TerminationType::Timeout if !is_placeholder && cx.options.disable_eviction => {
                self.refuse(&uid, EVICTION_IS_OFF.to_owned(), cx);
            }
            TerminationType::Timeout | TerminationType::PlaceholderReplaced => {
                self.enqueue(Removal::deletion(uid), cx);
            }
            _ => self.preempt(uid, false, binds, cache, cx),
        }
    }

    /// Queues a victim, for the pods that were last nominated.
    pub fn preempt(
        &mut self,
        uid: Uid,
        is_past_budget: bool,
        binds: &Binds,
        cache: &Cache,
        cx: &mut Context,
    ) {
        if self.spared.remove(&uid) {
            return self.enqueue(Removal::eviction(uid, Arc::default(), is_past_budget), cx);
        }
        let waits = |uid: &Uid| binds.is_undecided(uid, cache);
        if !self.nominated.is_empty() {
            self.preemptors = self.nominated.drain(..).filter(waits).collect();
        } else if !self.preemptors.iter().any(waits) {
            self.preemptors = Arc::default();
        }
        self.enqueue(Removal::eviction(uid, self.preemptors.clone(), is_past_budget), cx);
    }

    pub fn enqueue(&mut self, removal: Removal, cx: &mut Context) {
        match removal.preemptors {
            Some(_) => self.queue.push_back(removal),
            None => cx.preparations.push_back(Preparation::Removal(removal)),
        }
    }

    /// When the next eviction may go, unless it waits for a nomination or a mark to be written.
    pub fn next_at(&self, statuses: &Statuses) -> Option<Time> {
        let preemptors = self.queue.front()?.preemptors.as_deref().unwrap_or_default();
        let is_blocked = preemptors.iter().any(|uid| statuses.is_nominating(uid))
            || self.victims.are_being_marked();
        (!is_blocked).then(|| self.limit.ready_at())
    }

    /// Takes the next eviction to send, and refuses those before it that have lost their point.
    pub fn next(
        &mut self,
        statuses: &Statuses,
        gangs: &Gangs,
        binds: &Binds,
        cache: &Cache,
        cx: &mut Context,
    ) -> Option<(Removal, Write)> {
        while self.next_at(statuses)? <= cx.now {
            let removal = self.queue.pop_front()?;
            let preemptors = removal.preemptors.as_deref().unwrap_or_default();
            let waits = |uid| binds.is_undecided(uid, cache);
            let cause = if cx.options.disable_eviction {
                EVICTION_IS_OFF
            } else if preemptors.iter().any(|uid| statuses.failed_to_nominate(uid)) {
                "the preempting pod's nomination could not be written"
            } else if !preemptors.is_empty() && !preemptors.iter().any(waits) {
                self.spare(&removal.uid, gangs, cache);
                "the room is no longer needed"
            } else if let Some((members, strength)) = self.to_mark(&removal, gangs, cache) {
                self.queue.push_front(removal);
                let removals = self.queue.iter_mut().filter(|it| members.contains(&it.uid));
                self.victims.mark(removals.collect(), strength, cx);
                continue;
            } else {
                let Some(write) = write(&removal, cache, cx) else { continue };
                self.limit.spend(cx.now);
                self.victims.note_eviction_sent(&removal.uid, gangs, cache);
                return Some((removal, write));
            };
            self.refuse(&removal.uid, cause.to_owned(), cx);
        }
        None
    }

    fn spare(&mut self, uid: &Uid, gangs: &Gangs, cache: &Cache) {
        let is_short = |uid: &Uid| {
            gangs
                .id_of(uid)
                .is_some_and(|id| Some(gangs.strength(id, cache)) < gangs.minimum_of(uid))
        };
        if is_short(uid) {
            if self.spared.len().is_power_of_two() {
                self.spared.retain(is_short);
            }
            self.spared.insert(uid.clone());
        }
    }

    /// Finds the pods to mark before the victim goes, and their gang's strength: all its running
    /// members if it goes whole, or else the victim alone if it is to be deleted.
    fn to_mark(
        &self,
        removal: &Removal,
        gangs: &Gangs,
        cache: &Cache,
    ) -> Option<(BTreeSet<Uid>, u32)> {
        if removal.is_marked {
            return None;
        }
        let whole_gang = gangs.id_of(&removal.uid).and_then(|id| {
            let members = Some(gangs.running_members(id, cache)).filter(|it| it.len() > 1)?;
            let queued: BTreeSet<_> =
                self.queue.iter().chain([removal]).map(|it| &it.uid).collect();
            let is_whole =
                members.contains(&removal.uid) && members.iter().all(|uid| queued.contains(uid));
            is_whole.then(|| (members.into_iter().collect(), gangs.strength(id, cache)))
        });
        whole_gang.or_else(|| removal.is_past_budget.then(|| ([removal.uid.clone()].into(), 0)))
    }

    pub fn written(&mut self, mut removal: Removal, outcome: Outcome, cx: &mut Context) {
        let may_pass = match &outcome {
            Outcome::Done { .. } => {
                cx.metrics.evictions_done.inc();
                return;
            }
            // The pod is gone, and the watch will say so.
            Outcome::Refused { code: 404, .. } => return,
            Outcome::Refused { code: 409, message } if message.contains("UID") => return,
            Outcome::Refused { code: 429, message } => !message.contains("disruption budget"),
            other => other.may_pass(&[409]),
        };
        removal.failures = removal.failures.saturating_add(1);
        if may_pass && (removal.preemptors.is_none() || removal.failures < MAX_FAILURES) {
            return cx.after(backoff(removal.failures), Task::Remove(removal));
        }
        if !may_pass {
            self.victims.forget(&removal.uid);
        }
        self.refuse(&removal.uid, outcome.into_message(), cx);
    }

    fn refuse(&mut self, uid: &Uid, message: String, cx: &mut Context) {
        cx.metrics.evictions_refused.inc();
        self.victims.note_staying(uid);
        cx.send(Update::EvictionRefused(pb::EvictionRefused { key: uid.to_string(), message }));
    }
}

/// Makes the removal's write, unless the pod is due to be gone soon enough already. Its grace period
/// is cut to the limit, or it could keep its room for as long as it liked.
pub(super) fn write(removal: &Removal, cache: &Cache, cx: &Context) -> Option<Write> {
    let (record, limit) = (cache.pods.get(&removal.uid)?, nanos(cx.options.limits.victim_grace));
    let Pod { metadata, spec, .. } = &*record.pod;
    let is_slow = match metadata.deletion_timestamp.map(unix_nanos) {
        Some(due) if due <= cx.now.saturating_add(limit) => return None,
        Some(_) => true,
        None => spec.termination_grace_period_seconds > limit / SECOND,
    };
    let (pod, grace_seconds) = (record.target(), is_slow.then_some(limit / SECOND));
    Some(match removal.preemptors.is_some() && !removal.is_past_budget {
        true => Write::Evict { pod, grace_seconds },
        false => Write::Delete { pod, grace_seconds },
    })
}
