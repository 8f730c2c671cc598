//! Checking another scheduler's work.
//!
//! Its binds land out of order, and nodes and pods are watched apart. So a bind is kept from the
//! core until the core agrees with it, and only one that stays wrong for a while is reported.

use std::collections::VecDeque;

use berth_proto::berth::v1::{self as pb, update::Update};
use foldhash::HashMap;
use serde::Serialize;
use smol_str::SmolStr;

use super::pods::is_static;
use super::{Mode, Shim, Timer, Uid, status};
use crate::backend::Time;
use crate::objects::{Kind, Pod};
use crate::rate::SECOND;

/// How long what the other scheduler knew may take to reach us.
const SETTLE: Time = 3 * SECOND;
/// How old what it knew may be by the time that its bind reaches us.
const RACE: Time = 3 * SECOND;
/// Longer than kube-scheduler's longest back-off.
const PATIENCE: Time = 12 * SECOND;
const BIND_RECHECK: Time = SECOND / 4;
const FITTING_RECHECK: Time = 2 * SECOND;
const WAITING_RECHECK: Time = 15 * SECOND;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Disagreement {
    pub kind: DisagreementKind,
    pub namespace: String,
    pub name: String,
    /// Where the pod was bound, or where it could be.
    pub node: String,
    /// Why Berth would not have bound it there.
    pub reasons: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum DisagreementKind {
    WouldRefuse,
    CouldPlace,
}

#[derive(Default)]
pub(super) struct Shadow {
    cases: HashMap<Uid, Case>,
    /// One check at a time, so that each sees the binds accepted before it.
    asked: Option<(Uid, SmolStr)>,
    due: VecDeque<Uid>,
    node_changes: Changes,
    /// When a pod last came to a node or left one. Affinity can look into any namespace.
    pods_changed: Option<Time>,
    found: VecDeque<Disagreement>,
}

/// When each node last changed.
#[derive(Default)]
struct Changes(HashMap<SmolStr, Time>);

#[derive(Default)]
struct Case {
    first_seen: Time,
    bind: Option<Bind>,
    fits_since: Option<Time>,
    /// It is being checked for as long as it is left unschedulable.
    is_watched: bool,
    is_due: bool,
}

struct Bind {
    seen: Time,
    /// Something changed between the other scheduler's decision and its bind, or may have.
    node_raced: bool,
    pods_raced: bool,
}

impl Changes {
    fn note(&mut self, name: &SmolStr, now: Time) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, time| now.saturating_sub(*time) <= RACE);
        }
        self.0.insert(name.clone(), now);
    }

    fn since(&self, name: &str, time: Time) -> bool {
        self.0.get(name).is_some_and(|changed| *changed >= time)
    }
}

impl Shim {
    pub fn poll_disagreement(&mut self) -> Option<Disagreement> {
        self.shadow.found.pop_front()
    }

    pub(super) fn shadow_node_changed(&mut self, name: &SmolStr) {
        if self.mode == Mode::Shadow {
            self.shadow.node_changes.note(name, self.now);
        }
    }

    pub(super) fn shadow_pod_left(&mut self, uid: &Uid) {
        self.shadow.cases.remove(uid);
        if self.mode == Mode::Shadow
            && self.pods.records.get(uid).is_some_and(|it| it.pod.node().is_some())
        {
            self.shadow.pods_changed = Some(self.now);
        }
    }

    pub(super) fn shadow_pod_changed(&mut self, uid: &Uid) {
        let (shadow, now) = (&mut self.shadow, self.now);
        let Some(record) = self.pods.records.get_mut(uid) else { return };
        let pod = &record.pod;
        // After a list, the state in which the bind was made is lost.
        let is_late = pod.node().is_some() && self.mirror.is_listing(Kind::Pod);
        if !record.is_pending() || is_static(pod) || is_late {
            record.node = pod.spec.node_name.clone();
            if shadow.cases.remove(uid).is_some() || pod.is_finished() || pod.metadata.is_deleting()
            {
                shadow.pods_changed = Some(now);
            }
            return;
        }
        let was_pending = shadow.cases.contains_key(uid);
        let case =
            shadow.cases.entry(uid.clone()).or_insert(Case { first_seen: now, ..Case::default() });
        if let Some(node) = pod.node().filter(|_| case.bind.is_none()) {
            let decided = case.first_seen.max(now.saturating_sub(RACE));
            case.bind = Some(Bind {
                seen: now,
                node_raced: was_pending && shadow.node_changes.since(node, decided),
                pods_raced: was_pending && shadow.pods_changed >= Some(decided),
            });
            shadow.pods_changed = Some(now);
            self.sync_pod(uid);
            self.queue_check(uid.clone());
        } else if is_unschedulable(pod) && !std::mem::replace(&mut case.is_watched, true) {
            self.after(FITTING_RECHECK, Timer::Shadow(uid.clone()));
        }
    }

    pub(super) fn queue_check(&mut self, uid: Uid) {
        let Some(case) = self.shadow.cases.get_mut(&uid) else { return };
        if !std::mem::replace(&mut case.is_due, true) {
            self.shadow.due.push_back(uid);
        }
        self.ask_next_check();
    }

    fn ask_next_check(&mut self) {
        while self.shadow.asked.is_none()
            && let Some(uid) = self.shadow.due.pop_front()
        {
            let Some(case) = self.shadow.cases.get_mut(&uid) else { continue };
            let Some(record) = self.pods.records.get(&uid) else { continue };
            case.is_due = false;
            let node = record.pod.spec.node_name.clone();
            self.send(Update::Check(pb::Check { key: uid.to_string(), node: node.to_string() }));
            self.shadow.asked = Some((uid, node));
        }
    }

    pub(super) fn judged(&mut self, verdict: pb::Verdict) {
        match self.shadow.asked.take() {
            Some((uid, node)) if node.is_empty() => self.judge_waiting(uid, verdict),
            Some((uid, node)) => self.judge_bind(uid, node, verdict),
            None => {}
        }
        self.ask_next_check();
    }

    fn judge_bind(&mut self, uid: Uid, node: SmolStr, verdict: pb::Verdict) {
        let Some(bind) = self.shadow.cases.get(&uid).and_then(|case| case.bind.as_ref()) else {
            return;
        };
        if !verdict.fits {
            if self.now < bind.seen.saturating_add(SETTLE) {
                return self.after(BIND_RECHECK, Timer::Shadow(uid));
            }
            let is_excused = bind.node_raced || (bind.pods_raced && verdict.depends_on_order);
            if !is_excused {
                let verdict = pb::Verdict { node: node.to_string(), ..verdict };
                self.disagree(&uid, DisagreementKind::WouldRefuse, verdict);
            }
        }
        self.shadow.cases.remove(&uid);
        if let Some(record) = self.pods.records.get_mut(&uid) {
            record.node = node;
        }
        self.sync_pod(&uid);
    }

    fn judge_waiting(&mut self, uid: Uid, verdict: pb::Verdict) {
        let Some(case) = self.shadow.cases.get_mut(&uid).filter(|case| case.bind.is_none()) else {
            return;
        };
        case.is_watched = self.pods.records.get(&uid).is_some_and(|it| is_unschedulable(&it.pod));
        if !verdict.fits || !case.is_watched {
            case.fits_since = None;
        } else if self.now.saturating_sub(*case.fits_since.get_or_insert(self.now)) >= PATIENCE {
            // It stays marked as watched, so it is reported once.
            return self.disagree(&uid, DisagreementKind::CouldPlace, verdict);
        }
        if case.is_watched {
            let delay = if verdict.fits { FITTING_RECHECK } else { WAITING_RECHECK };
            self.after(delay, Timer::Shadow(uid));
        }
    }

    fn disagree(&mut self, uid: &Uid, kind: DisagreementKind, verdict: pb::Verdict) {
        let Some(record) = self.pods.records.get(uid) else { return };
        self.metrics.disagreements.inc();
        self.shadow.found.push_back(Disagreement {
            kind,
            namespace: record.pod.metadata.namespace.to_string(),
            name: record.pod.metadata.name.to_string(),
            node: verdict.node,
            reasons: verdict.reasons,
        });
    }
}

/// The other scheduler has given up on it for now, and is not making room for it.
fn is_unschedulable(pod: &Pod) -> bool {
    pod.node().is_none()
        && pod.status.nominated_node_name.is_empty()
        && status::waiting(pod).is_some_and(|condition| condition.reason == "Unschedulable")
}
