//! Finishing the eviction of a gang once it has begun.
//!
//! Evictions are not atomic, so every member is marked before the first goes. Any shim that finds a
//! marked pod whose gang has lost a member evicts it, whatever has become of the preemptor.
//!
//! The core knows nothing of that, and may replace the lost member. The gang is mended or evicted,
//! whichever starts first: doing both would leave the replacement to run alone.

use std::collections::BTreeMap;

use berth_proto::berth::v1 as pb;

use super::binds::Binds;
use super::cache::{Cache, Record, Uid};
use super::context::{Context, Mode};
use super::gangs::Gangs;
use super::task::{Preparation, Removal, Task};
use crate::backend::{Outcome, VictimMark, Write};
use crate::rate::{SECOND, Time, backoff};

/// Kubernetes clears the condition of a pod that is still there after as long.
const MARK_LIFETIME: Time = 120 * SECOND;
const REVIEW_INTERVAL: Time = SECOND;
/// After this many, the eviction goes ahead, and only this process can finish it.
const MAX_FAILURES: u32 = 4;

#[derive(Default)]
pub(super) struct Victims {
    /// They outlast sessions.
    marked: BTreeMap<Uid, Victim>,
    /// Marks that are queued, in flight or to be tried again. Evictions wait for them.
    unwritten: usize,
    /// The gangs whose eviction the shim is finishing, each with whether the last review saw a victim
    /// run. One stays a review longer, for the decisions that the core made before it heard.
    finishing: BTreeMap<String, bool>,
    is_review_due: bool,
    epoch: u64,
}

struct Victim {
    mark: VictimMark,
    /// Its eviction is queued, in flight or to be tried again.
    is_leaving: bool,
    /// The eviction of some member of its gang may have been sent.
    has_begun: bool,
}

impl Victims {
    pub fn close_session(&mut self) {
        self.marked.values_mut().for_each(|victim| victim.is_leaving = false);
        (self.unwritten, self.is_review_due) = (0, false);
    }

    /// Takes every eviction as begun if the term has changed, since another leader may have begun it.
    pub fn note_epoch(&mut self, epoch: u64) {
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.marked.values_mut().for_each(|victim| victim.has_begun = true);
        }
    }

    pub fn are_being_marked(&self) -> bool {
        self.unwritten > 0
    }

    /// Whether the decision replaces members of a gang whose others are about to go.
    pub fn forestalls(&self, decision: &pb::Decision, gangs: &Gangs) -> bool {
        let is_finished = |uid| gangs.id_of(&uid).is_some_and(|id| self.finishing.contains_key(id));
        !self.finishing.is_empty()
            && is_finished(Uid::from(&decision.key))
            && gangs.minimum_of(&decision.key) > Some(decision.gang_decisions)
    }

    /// Notes that the pod's eviction was given up, for now.
    pub fn note_staying(&mut self, uid: &Uid) {
        self.marked.get_mut(uid).into_iter().for_each(|victim| victim.is_leaving = false);
    }

    /// Gives up on a pod that the cluster will not let be evicted.
    pub fn forget(&mut self, uid: &Uid) {
        self.marked.remove(uid);
    }

    /// Queues a mark for each of these pods, which are about to go together.
    pub fn mark(&mut self, members: Vec<&mut Removal>, strength: u32, cx: &mut Context) {
        // What is left of a gang that an earlier preemption broke does not make a whole one.
        let earlier = members.iter().filter_map(|removal| self.marked.get(&removal.uid));
        let gang_size = earlier.clone().map(|it| it.mark.gang_size).fold(strength, u32::max);
        // All members share this, those that came since an earlier preemption too.
        let has_begun = earlier.clone().any(|victim| victim.has_begun);
        for removal in members {
            removal.is_marked = true;
            let (uid, is_past_budget) = (removal.uid.clone(), removal.is_past_budget);
            let mark = VictimMark { gang_size, is_past_budget, time: cx.now };
            self.marked.insert(uid.clone(), Victim { mark, is_leaving: true, has_begun });
            self.unwritten += 1;
            cx.preparations.push_back(Preparation::MarkVictim { uid, failures: 0 });
        }
        self.review_soon(cx);
    }

    /// Notes that from now on, the loss of a member of the pod's gang means that the others must follow.
    pub fn note_eviction_sent(&mut self, uid: &Uid, gangs: &Gangs, cache: &Cache) {
        let is_first = self.marked.get(uid).is_some_and(|victim| !victim.has_begun);
        let Some(id) = gangs.id_of(uid).filter(|_| is_first) else { return };
        for member in gangs.running_members(id, cache) {
            self.marked.entry(member).and_modify(|victim| victim.has_begun = true);
        }
    }

    pub fn write(&mut self, uid: &Uid, cache: &Cache) -> Option<Write> {
        let found = cache.pods.get(uid).zip(self.marked.get(uid));
        self.unwritten -= usize::from(found.is_none());
        found.map(|(record, victim)| Write::MarkVictim { pod: record.target(), mark: victim.mark })
    }

    pub fn written(&mut self, uid: Uid, failures: u32, outcome: Outcome, cx: &mut Context) {
        let failures = failures + 1;
        if outcome.may_pass(&[409]) && failures < MAX_FAILURES {
            let again = Preparation::MarkVictim { uid, failures };
            return cx.after(backoff(failures), Task::Prepare(again));
        }
        self.unwritten -= 1;
        if !matches!(outcome, Outcome::Done { .. } | Outcome::Refused { code: 404, .. }) {
            tracing::warn!(%uid, error = outcome.into_message(), "cannot mark a gang's victim");
        }
    }

    /// Takes over the marks that the pods carry, as a session begins.
    pub fn adopt(&mut self, gangs: &Gangs, cache: &Cache, cx: &mut Context) {
        if cx.mode != Mode::Schedule {
            return;
        }
        for uid in gangs.active_members() {
            if let Some(mark) = cache.pods.get(uid).and_then(|it| VictimMark::on(&it.pod)) {
                let victim = Victim { mark, is_leaving: false, has_begun: true };
                self.marked.entry(uid.clone()).or_insert(victim);
            }
        }
        self.review_soon(cx);
    }

    /// Evicts the marked pods whose gang has lost a member, and drops the marks that have lapsed.
    pub fn review(&mut self, gangs: &Gangs, binds: &Binds, cache: &Cache, cx: &mut Context) {
        self.is_review_due = false;
        self.marked.retain(|uid, victim| {
            let is_current = cx.now.saturating_sub(victim.mark.time) < MARK_LIFETIME;
            is_current && cache.pods.get(uid).is_some_and(Record::is_running)
        });
        self.finishing.retain(|_, is_seen| std::mem::take(is_seen));
        let mut strengths = foldhash::HashMap::default();
        for (uid, victim) in self.marked.iter_mut().filter(|(_, it)| it.has_begun) {
            let Some(id) = gangs.id_of(uid) else { continue };
            if victim.is_leaving {
                self.finishing.get_mut(id).into_iter().for_each(|is_seen| *is_seen = true);
                continue;
            }
            // It is unknown while a member is being bound.
            let strength = strengths.entry(id).or_insert_with(|| {
                let is_mending = gangs.members_of(id).any(|uid| binds.has_attempt(uid));
                (!is_mending).then(|| gangs.strength(id, cache))
            });
            if strength.is_some_and(|it| it < victim.mark.gang_size) {
                self.finishing.insert(id.to_owned(), true);
                victim.is_leaving = true;
                let removal =
                    Removal::eviction(uid.clone(), Default::default(), victim.mark.is_past_budget);
                cx.defer(Task::Remove(Removal { is_marked: true, ..removal }));
            }
        }
        self.review_soon(cx);
    }

    fn review_soon(&mut self, cx: &mut Context) {
        let has_work = !(self.marked.is_empty() && self.finishing.is_empty());
        if has_work && !std::mem::replace(&mut self.is_review_due, true) {
            cx.after(REVIEW_INTERVAL, Task::ReviewVictims);
        }
    }
}
