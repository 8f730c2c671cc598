//! From a decision to its result.
//!
//! Every bind names the pod's resourceVersion. So one whose reply was lost is known to be dead as
//! soon as the pod is seen unbound at a later version, and a status patch can bring that about.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use berth_proto::berth::v1::{self as pb, bind_result::Outcome as Ending, update::Update};
use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;

use super::cache::{Cache, Key, Record, Uid};
use super::context::Context;
use super::prebind::{Prebinds, Readiness, extended_claim_name};
use super::task::Task;
use crate::backend::{Outcome, Write, WriteId};
use crate::objects::is_newer;
use crate::rate::{Time, backoff, nanos};

/// Failures that are not plainly the pod's fault, before it gives its room back all the same.
const MAX_FAILURES: u32 = 5;

/// A decision's W3C trace context.
type Trace = Arc<BTreeMap<String, String>>;

#[derive(Default)]
pub(super) struct Binds {
    attempts: HashMap<Uid, Box<BindAttempt>>,
    pub prebinds: Prebinds,
    queue: VecDeque<Uid>,
    /// By the id of their first decision.
    barriers: HashMap<u64, GangBindBarrier>,
    /// The barrier whose decisions are arriving, and how many are still to come.
    arriving: Option<(u64, u32)>,
    /// When the last bind with an unknown outcome can no longer land.
    unknown_until: Time,
}

/// Decisions that were committed together, none of which is bound until all are ready.
#[derive(Default)]
struct GangBindBarrier {
    members: Vec<Uid>,
    unready: u32,
    /// The first member with a claim readies it, on behalf of all.
    claims: HashSet<Key>,
}

/// A decision that the core has not yet had its answer to.
#[derive(Default)]
struct BindAttempt {
    decision: pb::Decision,
    /// The record that the bind leaves on the pod.
    charge: SmolStr,
    barrier: Option<u64>,
    trace: Trace,
    stage: Stage,
    /// The version named by a bind that may have landed, or may yet.
    unknown_outcome: Option<SmolStr>,
    sends: u32,
    failures: u32,
    /// No more binds are sent, and this is reported once no outcome is unknown.
    giving_up: Option<(Ending, String)>,
}

#[derive(Default, PartialEq)]
enum Stage {
    /// In prebind, or at its gang's barrier.
    #[default]
    Unready,
    Queued,
    Sent {
        write: WriteId,
        version: SmolStr,
    },
    /// Until then, or until the pod has a later version.
    Paused {
        until: Time,
        version: SmolStr,
    },
}

impl Binds {
    pub fn decision(&self, uid: &Uid) -> Option<&pb::Decision> {
        self.attempts.get(uid).map(|attempt| &attempt.decision)
    }

    pub fn has_attempt(&self, uid: &Uid) -> bool {
        self.attempts.contains_key(uid)
    }

    /// Names the claim that the pod's decision makes for its extended resources, if it makes one.
    pub fn extended_claim(&self, record: &Record) -> Option<SmolStr> {
        extended_claim_name(&record.pod.metadata, self.decision(record.uid())?)
    }

    /// Whether the pod still waits for room.
    pub fn is_undecided(&self, uid: &Uid, cache: &Cache) -> bool {
        cache.pods.get(uid).is_some_and(Record::is_pending) && !self.has_attempt(uid)
    }

    /// Whether the pod has a node, or is being bound to one.
    pub fn is_placed(&self, record: &Record) -> bool {
        !record.node.is_empty() || self.has_attempt(record.uid())
    }

    pub fn backlog(&self) -> usize {
        self.queue.len()
    }

    /// Whether a bind whose reply was lost could still take effect.
    pub fn may_yet_land(&self, now: Time) -> bool {
        now < self.unknown_until && self.attempts.values().any(|it| it.unknown_outcome.is_some())
    }

    /// Takes on a decision and returns its pod, or answers at once that it comes too late, as it
    /// does if it has no `charge`.
    pub fn start(
        &mut self,
        decision: pb::Decision,
        charge: Option<SmolStr>,
        trace: &Trace,
        cache: &Cache,
        cx: &mut Context,
    ) -> Option<Uid> {
        let (uid, barrier) = (Uid::from(&decision.key), self.barrier_of(&decision));
        let is_whole = barrier.is_none_or(|id| self.barriers.contains_key(&id));
        let record = cache.pods.get(&uid);
        let is_in_time = is_whole && self.is_undecided(&uid, cache);
        let Some((record, charge)) = record.zip(charge).filter(|_| is_in_time) else {
            let node = record.map_or("", |record| &record.node);
            let ending =
                if node.is_empty() { Ending::Withdrawn } else { bound_to(node, &decision.node) };
            answer(&decision, ending, node, String::new(), cx);
            self.break_barrier(barrier, cache, cx);
            return None;
        };
        let gang = barrier.and_then(|id| self.barriers.get_mut(&id)).map(|barrier| {
            barrier.members.push(uid.clone());
            &mut barrier.claims
        });
        let has_steps = self.prebinds.start(record, &decision, gang, cx);
        let attempt =
            BindAttempt { decision, charge, barrier, trace: trace.clone(), ..Default::default() };
        self.attempts.insert(uid.clone(), Box::new(attempt));
        if has_steps {
            self.check_prebind(&uid, cache, cx);
        } else {
            self.pass_barrier(&uid);
        }
        Some(uid)
    }

    fn barrier_of(&mut self, decision: &pb::Decision) -> Option<u64> {
        let size = Some(decision.gang_decisions).filter(|&size| size > 1)?;
        let (id, to_come) = self.arriving.take().unwrap_or_else(|| {
            let barrier = GangBindBarrier { unready: size, ..Default::default() };
            self.barriers.insert(decision.id, barrier);
            (decision.id, size)
        });
        self.arriving = (to_come > 1).then_some((id, to_come - 1));
        Some(id)
    }

    pub fn check_prebind(&mut self, uid: &Uid, cache: &Cache, cx: &mut Context) {
        match self.prebinds.check(uid, cache, cx) {
            None => {}
            Some(Readiness::Ready) => self.pass_barrier(uid),
            Some(Readiness::Overtaken) => self.withdraw(uid, cache, cx),
            Some(Readiness::Failed(cause)) => self.give_up(uid, Ending::Refused, cause, cache, cx),
        }
    }

    /// Counts the pod as ready, and queues its bind once the rest of its gang is too.
    fn pass_barrier(&mut self, uid: &Uid) {
        let Some(attempt) = self.attempts.get(uid) else { return };
        let Some(id) = attempt.barrier else { return self.enqueue(uid) };
        let Some(barrier) = self.barriers.get_mut(&id) else { return };
        barrier.unready -= 1;
        if barrier.unready == 0 {
            for member in self.barriers.remove(&id).into_iter().flat_map(|it| it.members) {
                self.enqueue(&member);
            }
        }
    }

    /// Withdraws every member, since one has dropped out before any was bound.
    fn break_barrier(&mut self, id: Option<u64>, cache: &Cache, cx: &mut Context) {
        let barrier = id.and_then(|id| self.barriers.remove(&id));
        for member in barrier.into_iter().flat_map(|barrier| barrier.members) {
            self.withdraw(&member, cache, cx);
        }
    }

    fn enqueue(&mut self, uid: &Uid) {
        if let Some(attempt) = self.attempts.get_mut(uid) {
            attempt.stage = Stage::Queued;
            self.queue.push_back(uid.clone());
        }
    }

    /// Takes the next bind to send, as write `id`.
    pub fn next_write(
        &mut self,
        id: WriteId,
        cache: &Cache,
        cx: &mut Context,
    ) -> Option<(Uid, Write)> {
        while let Some(uid) = self.queue.pop_front() {
            let attempt = self.attempts.get_mut(&uid).filter(|it| it.stage == Stage::Queued);
            let Some((attempt, record)) = attempt.zip(cache.pods.get(&uid)) else { continue };
            let pb::Decision { node, node_uid, .. } = &attempt.decision;
            let version = record.version.clone();
            // Stopping between a gang's binds would leave it partial.
            let is_too_late = cx.is_stopping && (attempt.barrier.is_none() || attempt.sends > 0);
            if cache.node(node).is_none_or(|node| node.metadata.uid != node_uid) {
                self.withdraw(&uid, cache, cx);
            } else if record.patch_in_flight.is_some() || is_too_late {
                // Our own patch would make the bind conflict. Its outcome resumes the attempt.
                attempt.stage = Stage::Paused { until: cx.now, version };
            } else {
                attempt.stage = Stage::Sent { write: id, version };
                attempt.sends = attempt.sends.saturating_add(1);
                let (charge, trace) = (attempt.charge.clone(), (*attempt.trace).clone());
                let (pod, node) = (record.target(), node.into());
                return Some((uid, Write::Bind { pod, node, charge, trace }));
            }
        }
        None
    }

    pub fn written(
        &mut self,
        uid: &Uid,
        id: WriteId,
        outcome: Outcome,
        cache: &mut Cache,
        cx: &mut Context,
    ) {
        let Some((attempt, record)) = self.attempts.get_mut(uid).zip(cache.pods.get_mut(uid))
        else {
            return;
        };
        let version = match &attempt.stage {
            Stage::Sent { write, version } if *write == id => version.clone(),
            _ => return,
        };
        let (message, is_final) = match outcome {
            Outcome::Done { .. } => {
                record.node = attempt.decision.node.as_str().into();
                return cx.defer(Task::SyncPod(uid.clone()));
            }
            Outcome::Unknown { message } => {
                self.unknown_until = cx.now.saturating_add(nanos(cx.options.limits.write_deadline));
                if attempt.unknown_outcome.replace(version.clone()).is_none() {
                    answer(&attempt.decision, Ending::Unknown, "", message.clone(), cx);
                }
                (Some(message), false)
            }
            // The pod has moved on and the watch will say how, or the server is out of reach.
            Outcome::Refused { code, message } if code == 0 || is_stale(code, &message) => {
                (None, false)
            }
            Outcome::Refused { code, message } => (Some(message), !matches!(code, 401 | 409 | 429)),
        };
        attempt.failures += u32::from(message.is_some());
        if let Some(message) = message.filter(|_| is_final || attempt.failures >= MAX_FAILURES) {
            attempt.giving_up.get_or_insert((Ending::Refused, message));
        }
        let delay = backoff(attempt.sends);
        attempt.stage = Stage::Paused { until: cx.now.saturating_add(delay), version };
        cx.after(delay, Task::AdvanceBind(uid.clone()));
        self.advance(uid, cache, cx);
    }

    /// Takes the next step that the pod's state and the time allow.
    pub fn advance(&mut self, uid: &Uid, cache: &Cache, cx: &mut Context) {
        let attempt =
            self.attempts.get_mut(uid).filter(|it| !matches!(it.stage, Stage::Sent { .. }));
        let Some((attempt, record)) = attempt.zip(cache.pods.get(uid)) else { return };
        attempt.unknown_outcome.take_if(|version| is_newer(&record.version, version));
        if attempt.giving_up.is_some() && attempt.unknown_outcome.is_some() {
            cx.defer(Task::Fence(uid.clone(), attempt.decision.node.clone()));
        } else if let Some((ending, message)) = attempt.giving_up.take() {
            answer(&attempt.decision, ending, "", message, cx);
            self.end(record, cache, cx);
            cx.defer(Task::SyncPod(uid.clone()));
            // Autoscalers skip a pod that is nominated.
            if cx.is_live {
                cx.defer(Task::Nominate(uid.clone(), SmolStr::default()));
            }
        } else if let Stage::Paused { until, version } = &attempt.stage
            && (*until <= cx.now || is_newer(&record.version, version))
            && record.patch_in_flight.is_none()
        {
            self.enqueue(uid);
        }
    }

    pub fn withdrawn(&mut self, withdrawal: &pb::Withdrawal, cache: &Cache, cx: &mut Context) {
        let uid = Uid::from(&withdrawal.key);
        if self.decision(&uid).is_some_and(|decision| decision.id == withdrawal.decision) {
            self.withdraw(&uid, cache, cx);
        }
    }

    pub fn withdraw(&mut self, uid: &Uid, cache: &Cache, cx: &mut Context) {
        self.give_up(uid, Ending::Withdrawn, String::new(), cache, cx);
    }

    /// Has the core keep the pod's room, and decide again after a delay.
    pub fn refuse(&mut self, uid: &Uid, why: &str, cache: &Cache, cx: &mut Context) {
        self.give_up(uid, Ending::Refused, why.to_owned(), cache, cx);
    }

    fn give_up(&mut self, uid: &Uid, ending: Ending, why: String, cache: &Cache, cx: &mut Context) {
        if let Some(attempt) = self.attempts.get_mut(uid) {
            attempt.giving_up.get_or_insert((ending, why));
            self.advance(uid, cache, cx);
        }
    }

    /// Answers the pod's decision if the pod is now bound. Returns whether it did.
    pub fn finish_if_bound(&mut self, record: &Record, cache: &Cache, cx: &mut Context) -> bool {
        let decision = self.decision(record.uid()).filter(|_| !record.node.is_empty());
        let Some(decision) = decision else { return false };
        answer(decision, bound_to(&record.node, &decision.node), &record.node, String::new(), cx);
        self.end(record, cache, cx);
        true
    }

    /// Forgets the pod's attempt, without a word to the core.
    pub fn end(&mut self, record: &Record, cache: &Cache, cx: &mut Context) {
        let Some(attempt) = self.attempts.remove(record.uid()) else { return };
        self.prebinds.end(record.uid());
        if record.node.is_empty() && !attempt.decision.devices.is_empty() {
            cx.defer(Task::ReleaseClaims(record.pod.clone()));
        }
        self.break_barrier(attempt.barrier, cache, cx);
    }

    pub fn withdraw_all(&mut self, cache: &Cache, cx: &mut Context) {
        self.pods().iter().for_each(|uid| self.withdraw(uid, cache, cx));
    }

    pub fn advance_all(&mut self, cache: &Cache, cx: &mut Context) {
        self.pods().iter().for_each(|uid| self.advance(uid, cache, cx));
    }

    fn pods(&self) -> Vec<Uid> {
        let mut pods: Vec<_> = self.attempts.keys().cloned().collect();
        pods.sort_unstable();
        pods
    }

    /// Drops every attempt but those whose bind may have left.
    pub fn close_session(&mut self) {
        (self.prebinds, self.barriers, self.arriving) = Default::default();
        self.attempts.retain(|_, attempt| {
            attempt.barrier = None;
            attempt.unknown_outcome.is_some() || matches!(attempt.stage, Stage::Sent { .. })
        });
    }
}

/// Tells the core how its decision ended. `node` is where the pod is bound, if it is.
fn answer(decision: &pb::Decision, ending: Ending, node: &str, message: String, cx: &mut Context) {
    let counter = match ending {
        Ending::Bound => &cx.metrics.binds_bound,
        Ending::Refused => &cx.metrics.binds_refused,
        Ending::BoundElsewhere => &cx.metrics.binds_elsewhere,
        Ending::Withdrawn => &cx.metrics.binds_withdrawn,
        Ending::Unknown | Ending::Unspecified => &cx.metrics.binds_unknown,
    };
    counter.inc();
    let node = if ending == Ending::BoundElsewhere { node.to_owned() } else { String::new() };
    let (decision, key, outcome) = (decision.id, decision.key.clone(), ending.into());
    cx.send(Update::BindResult(pb::BindResult { decision, key, outcome, node, message }));
}

fn bound_to(actual: &str, decided: &str) -> Ending {
    if actual == decided { Ending::Bound } else { Ending::BoundElsewhere }
}

/// Whether the refusal says that the pod is no longer as we saw it.
fn is_stale(code: u16, message: &str) -> bool {
    let signs = ["recondition failed", "has been modified", "already assigned", "being deleted"];
    code == 404 || (code == 409 && signs.iter().any(|sign| message.contains(sign)))
}
