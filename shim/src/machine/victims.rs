//! Finishing the eviction of a gang once it has begun.
//!
//! Evictions are not atomic, so every member is marked before the first goes. Any shim that finds a
//! marked pod whose gang has lost a member evicts it, whatever has become of the pod that asked.

use std::collections::{BTreeMap, VecDeque};

use super::gangs::Gang;
use super::pods::Record;
use super::{Mode, Shim, Timer, Uid};
use crate::backend::{Outcome, Target, Time, VictimMark};
use crate::objects::unix_nanos;
use crate::rate::{SECOND, backoff};

/// Kubernetes clears the condition of a pod that is still there after as long.
const MARK_LIFETIME: Time = 120 * SECOND;
const REVIEW_INTERVAL: Time = SECOND;
/// After this many, the eviction goes ahead, and only this process can finish it.
const MAX_FAILURES: u32 = 4;

#[derive(Default)]
pub(super) struct Victims {
    /// Whether the driver polls for marks.
    writes_marks: bool,
    /// They outlast sessions.
    marked: BTreeMap<Uid, Victim>,
    /// With how often each has failed.
    to_write: VecDeque<(Uid, u32)>,
    /// Queued, in flight or to be tried again. Evictions wait for them.
    unwritten: usize,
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
    pub fn forget_session(&mut self) {
        self.marked.values_mut().for_each(|victim| victim.is_leaving = false);
        self.to_write.clear();
        (self.unwritten, self.is_review_due) = (0, false);
    }

    /// Between two terms, another leader may have begun any eviction.
    pub fn note_epoch(&mut self, epoch: u64) {
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.marked.values_mut().for_each(|victim| victim.has_begun = true);
        }
    }

    pub fn are_being_marked(&self) -> bool {
        self.unwritten > 0
    }

    pub fn retry(&mut self, uid: Uid, failures: u32) {
        self.to_write.push_back((uid, failures));
    }

    /// Its eviction was given up, for now.
    pub fn stays(&mut self, uid: &Uid) {
        self.marked.get_mut(uid).into_iter().for_each(|victim| victim.is_leaving = false);
    }

    /// The cluster will not let it be evicted.
    pub fn forget(&mut self, uid: &Uid) {
        self.marked.remove(uid);
    }
}

impl Shim {
    /// For a driver that calls [`Self::poll_mark`].
    pub fn write_victim_marks(&mut self) {
        self.victims.writes_marks = true;
    }

    /// The running members of the pod's gang, if there are several.
    pub(super) fn running_gang_of(&self, uid: &Uid) -> Option<Vec<Uid>> {
        let members: Vec<_> = self.running(self.gang_of(uid)?).cloned().collect();
        (members.len() > 1).then_some(members)
    }

    /// All of these are about to be evicted.
    pub(super) fn mark_victims(&mut self, members: Vec<Uid>) {
        let Some(gang) = members.first().and_then(|uid| self.gang_of(uid)) else { return };
        // What is left of a gang that an earlier preemption broke does not make a whole one.
        let earlier = members.iter().filter_map(|uid| self.victims.marked.get(uid));
        let size = earlier.map(|victim| victim.mark.gang_size).fold(self.strength(gang), u32::max);
        for uid in members {
            let mark = VictimMark { gang_size: size, time: self.now };
            let has_begun = self.victims.marked.get(&uid).is_some_and(|victim| victim.has_begun);
            self.victims.marked.insert(uid.clone(), Victim { mark, is_leaving: true, has_begun });
            if self.victims.writes_marks {
                self.victims.unwritten += 1;
                self.victims.to_write.push_back((uid, 0));
            }
        }
        self.review_victims_soon();
    }

    /// From now on, the loss of a member of its gang means that the others must follow.
    pub(super) fn note_eviction_sent(&mut self, uid: &Uid) {
        if self.victims.marked.get(uid).is_some_and(|victim| !victim.has_begun) {
            for member in self.running_gang_of(uid).into_iter().flatten() {
                self.victims.marked.entry(member).and_modify(|victim| victim.has_begun = true);
            }
        }
    }

    pub(super) fn next_mark(&mut self) -> Option<(Uid, u32, Target, VictimMark)> {
        while let Some((uid, failures)) = self.victims.to_write.pop_front() {
            match self.pods.records.get(&uid).zip(self.victims.marked.get(&uid)) {
                Some((record, victim)) => {
                    return Some((uid, failures, record.target(), victim.mark));
                }
                None => self.victims.unwritten -= 1,
            }
        }
        None
    }

    pub(super) fn mark_written(&mut self, uid: Uid, failures: u32, outcome: Outcome) {
        let may_pass =
            outcome.is_transient() || matches!(outcome, Outcome::Refused { code: 409, .. });
        if may_pass && failures + 1 < MAX_FAILURES {
            return self.after(backoff(failures + 1), Timer::RetryMark(uid, failures + 1));
        }
        self.victims.unwritten -= 1;
        if !matches!(outcome, Outcome::Done { .. } | Outcome::Refused { code: 404, .. }) {
            tracing::warn!(%uid, error = outcome.into_message(), "cannot mark a gang's victim");
        }
    }

    /// Takes over the marks that the pods carry, as a session begins.
    pub(super) fn adopt_victims(&mut self) {
        if self.mode != Mode::Schedule {
            return;
        }
        for uid in self.gangs.values().flat_map(|gang| gang.active.values()) {
            if let Some(mark) = self.pods.records.get(uid).and_then(mark_on) {
                let victim = Victim { mark, is_leaving: false, has_begun: true };
                self.victims.marked.entry(uid.clone()).or_insert(victim);
            }
        }
        self.review_victims_soon();
    }

    pub(super) fn review_victims(&mut self) {
        self.victims.is_review_due = false;
        let mut marked = std::mem::take(&mut self.victims.marked);
        marked.retain(|uid, victim| {
            let is_current = self.now.saturating_sub(victim.mark.time) < MARK_LIFETIME;
            is_current && self.pods.records.get(uid).is_some_and(is_running)
        });
        let (mut strengths, mut stranded) = (foldhash::HashMap::default(), Vec::new());
        for (uid, victim) in marked.iter_mut().filter(|(_, it)| it.has_begun && !it.is_leaving) {
            let Some(id) = self.gang_id_of(uid) else { continue };
            let strength = strengths
                .entry(id)
                .or_insert_with(|| self.gangs.get(id).map(|it| self.strength(it)));
            if strength.is_some_and(|strength| strength < victim.mark.gang_size) {
                victim.is_leaving = true;
                stranded.push(uid.clone());
            }
        }
        self.victims.marked = marked;
        stranded.into_iter().for_each(|uid| self.evict_stranded(uid));
        self.review_victims_soon();
    }

    fn review_victims_soon(&mut self) {
        if !self.victims.marked.is_empty()
            && !std::mem::replace(&mut self.victims.is_review_due, true)
        {
            self.after(REVIEW_INTERVAL, Timer::Victims);
        }
    }

    fn gang_id_of(&self, uid: &Uid) -> Option<&str> {
        Some(&self.pods.records.get(uid)?.membership.as_ref()?.member.id)
    }

    fn gang_of(&self, uid: &Uid) -> Option<&Gang> {
        self.gangs.get(self.gang_id_of(uid)?)
    }

    fn running<'a>(&'a self, gang: &'a Gang) -> impl Iterator<Item = &'a Uid> {
        gang.active.values().filter(|uid| self.pods.records.get(*uid).is_some_and(is_running))
    }

    /// A member that has finished is no loss.
    fn strength(&self, gang: &Gang) -> u32 {
        let finished = gang.groups.values().map(|group| group.finished);
        finished.fold(self.running(gang).count() as u32, u32::saturating_add)
    }
}

fn is_running(record: &Record) -> bool {
    !record.node.is_empty() && !record.pod.metadata.is_deleting() && !record.pod.is_finished()
}

fn mark_on(record: &Record) -> Option<VictimMark> {
    let condition = record.pod.condition(VictimMark::CONDITION).filter(|it| it.status == "True")?;
    VictimMark::read(&condition.message, unix_nanos(condition.last_transition_time?))
}
