//! From a decision to its result.
//!
//! Every bind names the pod's resourceVersion. So one whose reply was lost is known to be dead as
//! soon as the pod is seen unbound at a later version, and a status patch can bring that about.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use berth_proto::berth::v1::{self as pb, bind_result::Outcome as Ending, update::Update};
use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;

use super::volumes::VolumeStep;
use super::{Shim, Timer, Uid, is_newer};
use crate::backend::{Outcome, Time, Write, WriteId};
use crate::rate::{backoff, nanos};

/// Failures that are not plainly the pod's fault, before it gives its room back all the same.
const MAX_FAILURES: u32 = 5;

#[derive(Default)]
pub(super) struct Binding {
    pub queue: VecDeque<Uid>,
    /// The pods that have a flight.
    flying: HashSet<Uid>,
    /// Decisions that were committed together and wait for one another, by the first one's id.
    cohorts: HashMap<u64, Cohort>,
    /// The cohort whose decisions are arriving, and how many are still to come.
    arriving: Option<(u64, u32)>,
    /// When the last bind with an unknown outcome can no longer land.
    doubt_until: Time,
    stopping: bool,
}

#[derive(Default)]
struct Cohort {
    members: Vec<Uid>,
    unready: u32,
    /// The first member with a claim asks for its volume, on behalf of all.
    claims: HashSet<String>,
}

/// A decision that the core has not yet had its answer to.
pub(super) struct Flight {
    pub decision: u64,
    pub node: SmolStr,
    node_uid: SmolStr,
    pub volumes: Vec<VolumeStep>,
    cohort: Option<u64>,
    trace: Arc<BTreeMap<String, String>>,
    pub stage: Stage,
    /// The version named by a bind that may have landed, or may yet.
    doubt: Option<SmolStr>,
    attempts: u32,
    failures: u32,
    /// No more binds are sent, and this is reported once there is no doubt.
    giving_up: Option<(Ending, String)>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Stage {
    Volumes,
    Cohort,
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

impl Flight {
    pub fn replay(&self, ask: &mut pb::Ask) {
        ask.allocation.get_or_insert_default().node_id = self.node.to_string();
        ask.decision_in_flight = self.decision;
        ask.volumes_in_flight = self.volumes.iter().map(|step| step.choice.clone()).collect();
    }

    fn may_have_bound(&self) -> bool {
        self.doubt.is_some() || matches!(self.stage, Stage::Sent { .. })
    }
}

impl Shim {
    pub(super) fn decided(
        &mut self,
        decision: pb::Decision,
        trace: &Arc<BTreeMap<String, String>>,
    ) {
        let (uid, cohort) = (Uid::from(&decision.key), self.cohort_of(&decision));
        let is_whole = cohort.is_none_or(|id| self.binding.cohorts.contains_key(&id));
        let record = self.pods.records.get_mut(&uid);
        let node = record.as_ref().map(|record| record.node.clone()).unwrap_or_default();
        let Some(record) = record.filter(|it| is_whole && it.is_pending() && it.flight.is_none())
        else {
            let ending =
                if node.is_empty() { Ending::Withdrawn } else { bound_to(&node, &decision.node) };
            self.answer(&uid, decision.id, ending, &node, String::new());
            return self.break_cohort(cohort);
        };
        record.status.decided();
        let mut volumes: Vec<_> = decision.volumes.into_iter().map(VolumeStep::new).collect();
        if let Some(cohort) = cohort.and_then(|id| self.binding.cohorts.get_mut(&id)) {
            cohort.members.push(uid.clone());
            let shared =
                volumes.iter_mut().filter(|it| !cohort.claims.insert(it.choice.claim.clone()));
            shared.for_each(VolumeStep::delegate);
        }
        record.flight = Some(Box::new(Flight {
            decision: decision.id,
            node: decision.node.into(),
            node_uid: decision.node_uid.into(),
            volumes,
            cohort,
            trace: trace.clone(),
            stage: Stage::Volumes,
            doubt: None,
            attempts: 0,
            failures: 0,
            giving_up: None,
        }));
        self.binding.flying.insert(uid.clone());
        self.start_volumes(&uid);
    }

    fn cohort_of(&mut self, decision: &pb::Decision) -> Option<u64> {
        let size = Some(decision.gang_decisions).filter(|&size| size > 1)?;
        let (id, to_come) = self.binding.arriving.take().unwrap_or_else(|| {
            self.binding.cohorts.insert(decision.id, Cohort { unready: size, ..Cohort::default() });
            (decision.id, size)
        });
        self.binding.arriving = (to_come > 1).then_some((id, to_come - 1));
        Some(id)
    }

    pub(super) fn volumes_ready(&mut self, uid: &Uid) {
        let Some(flight) = self.flight(uid) else { return };
        flight.stage = Stage::Cohort;
        let Some(id) = flight.cohort else { return self.queue_bind(uid) };
        let Some(cohort) = self.binding.cohorts.get_mut(&id) else { return };
        cohort.unready = cohort.unready.saturating_sub(1);
        if cohort.unready == 0 {
            for member in self.binding.cohorts.remove(&id).into_iter().flat_map(|it| it.members) {
                self.queue_bind(&member);
            }
        }
    }

    /// One member has dropped out before any was bound, so none is.
    fn break_cohort(&mut self, id: Option<u64>) {
        let cohort = id.and_then(|id| self.binding.cohorts.remove(&id));
        for member in cohort.into_iter().flat_map(|cohort| cohort.members) {
            self.withdraw(&member);
        }
    }

    fn queue_bind(&mut self, uid: &Uid) {
        if let Some(flight) = self.flight(uid) {
            flight.stage = Stage::Queued;
            self.binding.queue.push_back(uid.clone());
        }
    }

    /// The next bind to send, as write `id`.
    pub(super) fn next_bind(&mut self, id: WriteId) -> Option<(Uid, Write)> {
        while let Some(uid) = self.binding.queue.pop_front() {
            let Some(record) = self.pods.records.get_mut(&uid) else { continue };
            let pod = record.target();
            let Some(flight) = record.flight.as_mut().filter(|it| it.stage == Stage::Queued) else {
                continue;
            };
            let node = self.mirror.node(&flight.node).map(|node| &node.metadata.uid);
            // Stopping between a gang's binds would leave it partial.
            let is_too_late =
                self.binding.stopping && (flight.cohort.is_none() || flight.attempts > 0);
            if node != Some(&flight.node_uid) {
                self.withdraw(&uid);
            } else if record.status.in_flight || is_too_late {
                // Our own patch would make the bind conflict. Its outcome resumes the flight.
                flight.stage = Stage::Paused { until: self.now, version: pod.version };
            } else {
                flight.stage = Stage::Sent { write: id, version: pod.version.clone() };
                flight.attempts = flight.attempts.saturating_add(1);
                let (node, trace) = (flight.node.clone(), (*flight.trace).clone());
                return Some((uid, Write::Bind { pod, node, trace }));
            }
        }
        None
    }

    pub(super) fn bind_written(&mut self, uid: &Uid, id: WriteId, outcome: Outcome) {
        let Some(record) = self.pods.records.get_mut(uid) else { return };
        let Some(flight) = record.flight.as_mut() else { return };
        let version = match &flight.stage {
            Stage::Sent { write, version } if *write == id => version.clone(),
            _ => return,
        };
        let (message, is_final) = match outcome {
            Outcome::Done { .. } => {
                record.node = flight.node.clone();
                return self.sync_pod(uid);
            }
            Outcome::Unknown { message } => {
                let deadline = nanos(self.options.limits.write_deadline);
                self.binding.doubt_until = self.now.saturating_add(deadline);
                if flight.doubt.replace(version.clone()).is_none() {
                    let decision = flight.decision;
                    self.answer(uid, decision, Ending::Unknown, "", message.clone());
                }
                (Some(message), false)
            }
            // The pod has moved on and the watch will say how, or the server is out of reach.
            Outcome::Refused { code, message } if code == 0 || is_stale(code, &message) => {
                (None, false)
            }
            Outcome::Refused { code, message } => (Some(message), !matches!(code, 401 | 409 | 429)),
        };
        let now = self.now;
        let Some(flight) = self.flight(uid) else { return };
        flight.failures += u32::from(message.is_some());
        if let Some(message) = message.filter(|_| is_final || flight.failures >= MAX_FAILURES) {
            flight.giving_up.get_or_insert((Ending::Refused, message));
        }
        let delay = backoff(flight.attempts);
        flight.stage = Stage::Paused { until: now.saturating_add(delay), version };
        self.after(delay, Timer::RetryBind(uid.clone()));
        self.advance_flight(uid);
    }

    /// Takes the next step that the pod's state and the time allow.
    pub(super) fn advance_flight(&mut self, uid: &Uid) {
        let Some(record) = self.pods.records.get_mut(uid) else { return };
        let Some(flight) = record.flight.as_mut() else { return };
        if matches!(flight.stage, Stage::Sent { .. }) {
            return;
        }
        flight.doubt.take_if(|version| is_newer(&record.version, version));
        if flight.doubt.is_none()
            && let Some((ending, message)) = flight.giving_up.take()
        {
            self.settle(uid, ending, message);
            self.sync_pod(uid);
        } else if flight.giving_up.is_some() {
            let node = flight.node.clone();
            self.fence(uid, &node);
        } else if let Stage::Paused { until, version } = &flight.stage
            && (*until <= self.now || is_newer(&record.version, version))
            && !record.status.in_flight
        {
            self.queue_bind(uid);
        }
    }

    pub(super) fn withdrawn(&mut self, withdrawal: &pb::Withdrawal) {
        let uid = Uid::from(&withdrawal.key);
        if self.flight(&uid).is_some_and(|flight| flight.decision == withdrawal.decision) {
            self.withdraw(&uid);
        }
    }

    pub(super) fn withdraw(&mut self, uid: &Uid) {
        self.give_up(uid, Ending::Withdrawn, String::new());
    }

    pub(super) fn give_up(&mut self, uid: &Uid, ending: Ending, message: String) {
        if let Some(flight) = self.flight(uid) {
            flight.giving_up.get_or_insert((ending, message));
            self.advance_flight(uid);
        }
    }

    pub(super) fn settle_if_bound(&mut self, uid: &Uid) {
        let Some(record) = self.pods.records.get_mut(uid) else { return };
        let Some(flight) = record.flight.as_ref().filter(|_| !record.node.is_empty()) else {
            return;
        };
        let ending = bound_to(&record.node, &flight.node);
        if let Some(told) = &mut record.told {
            told.node = record.node.clone();
        }
        self.settle(uid, ending, String::new());
    }

    fn settle(&mut self, uid: &Uid, ending: Ending, message: String) {
        let Some(record) = self.pods.records.get(uid) else { return };
        let Some(flight) = &record.flight else { return };
        let (decision, node) = (flight.decision, record.node.clone());
        self.answer(uid, decision, ending, &node, message);
        self.end_flight(uid);
    }

    /// Without a word to the core.
    pub(super) fn end_flight(&mut self, uid: &Uid) {
        let Some(record) = self.pods.records.get_mut(uid) else { return };
        let Some(flight) = record.flight.take() else { return };
        self.volume_waiters.remove(uid, &record.pod.metadata.namespace, &flight.volumes);
        self.binding.flying.remove(uid);
        self.break_cohort(flight.cohort.filter(|_| flight.attempts == 0));
    }

    fn answer(&mut self, uid: &Uid, decision: u64, ending: Ending, node: &str, message: String) {
        let counter = match ending {
            Ending::Bound => &self.metrics.binds_bound,
            Ending::Refused => &self.metrics.binds_refused,
            Ending::BoundElsewhere => &self.metrics.binds_elsewhere,
            Ending::Withdrawn => &self.metrics.binds_withdrawn,
            Ending::Unknown | Ending::Unspecified => &self.metrics.binds_unknown,
        };
        counter.inc();
        let node = if ending == Ending::BoundElsewhere { node.to_owned() } else { String::new() };
        let (key, outcome) = (uid.to_string(), ending.into());
        self.send(Update::BindResult(pb::BindResult { decision, key, outcome, node, message }));
    }

    pub(super) fn flight(&mut self, uid: &Uid) -> Option<&mut Flight> {
        self.pods.records.get_mut(uid)?.flight.as_deref_mut()
    }

    fn flying(&self) -> Vec<Uid> {
        let mut flying: Vec<_> = self.binding.flying.iter().cloned().collect();
        flying.sort_unstable();
        flying
    }

    pub(super) fn drop_unsent_flights(&mut self) {
        self.binding.cohorts.clear();
        self.binding.arriving = None;
        for uid in self.flying() {
            match self.flight(&uid) {
                Some(flight) if flight.may_have_bound() => flight.cohort = None,
                _ => self.end_flight(&uid),
            }
        }
    }

    pub(super) fn withdraw_flights(&mut self) {
        self.flying().iter().for_each(|uid| self.withdraw(uid));
    }

    pub(super) fn resume_flights(&mut self) {
        self.flying().iter().for_each(|uid| self.advance_flight(uid));
    }

    /// From now on no bind is sent, except to finish a gang.
    pub fn stop_binding(&mut self) {
        self.binding.stopping = true;
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.binding.stopping
    }

    /// Whether every bind that was sent has landed or never will.
    pub fn binds_are_over(&self) -> bool {
        let in_doubt = |uid| {
            let flight = self.pods.records.get(uid).and_then(|record| record.flight.as_ref());
            flight.is_some_and(|flight| flight.doubt.is_some())
        };
        self.writes.binds_in_flight() == 0
            && (self.binding.doubt_until <= self.now || !self.binding.flying.iter().any(in_doubt))
    }
}

fn bound_to(actual: &str, decided: &str) -> Ending {
    if actual == decided { Ending::Bound } else { Ending::BoundElsewhere }
}

/// Whether the refusal says that the pod is no longer as we saw it.
fn is_stale(code: u16, message: &str) -> bool {
    let signs = ["recondition failed", "has been modified", "already assigned", "being deleted"];
    code == 404 || (code == 409 && signs.iter().any(|sign| message.contains(sign)))
}
