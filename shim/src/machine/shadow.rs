//! Checking another scheduler's work.
//!
//! Its binds land out of order, and nodes and pods are watched apart. So a bind is kept from the
//! core until the core agrees with it, and only one that stays wrong for a while is reported.

use std::collections::VecDeque;

use berth_proto::berth::v1::{self as pb, update::Update};
use foldhash::HashMap;
use serde::Serialize;
use smol_str::SmolStr;

use super::cache::{Cache, Uid};
use super::context::{Context, Mode};
use super::task::Task;
use crate::objects::{Kind, Pod};
use crate::rate::{SECOND, Time};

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
    /// When each node last changed, if that was lately.
    nodes_changed: HashMap<SmolStr, Time>,
    /// When a pod last came to a node or left one. Affinity can look into any namespace.
    pods_changed: Option<Time>,
    pub found: VecDeque<Disagreement>,
}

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

impl Shadow {
    pub fn node_changed(&mut self, name: &SmolStr, cx: &Context) {
        if cx.mode != Mode::Shadow {
            return;
        }
        if self.nodes_changed.len() == self.nodes_changed.capacity() {
            self.nodes_changed.retain(|_, time| cx.now.saturating_sub(*time) <= RACE);
        }
        self.nodes_changed.insert(name.clone(), cx.now);
    }

    pub fn pod_left(&mut self, pod: &Pod, now: Time) {
        self.cases.remove(&pod.metadata.uid);
        if pod.node().is_some() {
            self.pods_changed = Some(now);
        }
    }

    pub fn pod_changed(&mut self, uid: &Uid, cache: &mut Cache, cx: &mut Context) {
        let (now, is_listing) = (cx.now, cache.is_listing(Kind::Pod));
        let Some(record) = cache.pods.get_mut(uid) else { return };
        let pod = &record.pod;
        // After a list, the state in which the bind was made is lost.
        if !record.is_pending() || pod.is_static() || (pod.node().is_some() && is_listing) {
            record.node = pod.spec.node_name.clone();
            if self.cases.remove(uid).is_some() || pod.is_finished() || pod.metadata.is_deleting() {
                self.pods_changed = Some(now);
            }
            return;
        }
        let was_pending = self.cases.contains_key(uid);
        let case =
            self.cases.entry(uid.clone()).or_insert(Case { first_seen: now, ..Case::default() });
        if let Some(node) = pod.node().filter(|_| case.bind.is_none()) {
            let decided = case.first_seen.max(now.saturating_sub(RACE));
            case.bind = Some(Bind {
                seen: now,
                node_raced: was_pending && self.nodes_changed.get(node) >= Some(&decided),
                pods_raced: was_pending && self.pods_changed >= Some(decided),
            });
            self.pods_changed = Some(now);
            cx.defer(Task::ShadowCheck(uid.clone()));
        } else if is_unschedulable(pod) && !std::mem::replace(&mut case.is_watched, true) {
            cx.after(FITTING_RECHECK, Task::ShadowCheck(uid.clone()));
        }
    }

    pub fn enqueue(&mut self, uid: Uid, cache: &Cache, cx: &mut Context) {
        let Some(case) = self.cases.get_mut(&uid) else { return };
        if !std::mem::replace(&mut case.is_due, true) {
            self.due.push_back(uid);
        }
        self.ask_next(cache, cx);
    }

    pub fn ask_next(&mut self, cache: &Cache, cx: &mut Context) {
        while self.asked.is_none()
            && let Some(uid) = self.due.pop_front()
        {
            let Some((case, record)) = self.cases.get_mut(&uid).zip(cache.pods.get(&uid)) else {
                continue;
            };
            case.is_due = false;
            let node = record.pod.spec.node_name.clone();
            cx.send(Update::Check(pb::Check { key: uid.to_string(), node: node.to_string() }));
            self.asked = Some((uid, node));
        }
    }

    /// Weighs the core's answer to the last check. Returns the pod, if its bind is now to be sent on.
    pub fn take_verdict(
        &mut self,
        verdict: pb::Verdict,
        cache: &mut Cache,
        cx: &mut Context,
    ) -> Option<Uid> {
        let (uid, node) = self.asked.take()?;
        let record = cache.pods.get_mut(&uid)?;
        if node.is_empty() {
            self.weigh_waiting(&record.pod, verdict, cx);
            return None;
        }
        let bind = self.cases.get(&uid)?.bind.as_ref()?;
        if !verdict.fits && cx.now < bind.seen.saturating_add(SETTLE) {
            cx.after(BIND_RECHECK, Task::ShadowCheck(uid));
            return None;
        }
        let is_excused = bind.node_raced || (bind.pods_raced && verdict.depends_on_order);
        if !verdict.fits && !is_excused {
            let verdict = pb::Verdict { node: node.to_string(), ..verdict };
            self.disagree(&record.pod, DisagreementKind::WouldRefuse, verdict, cx);
        }
        self.cases.remove(&uid);
        record.node = node;
        Some(uid)
    }

    fn weigh_waiting(&mut self, pod: &Pod, verdict: pb::Verdict, cx: &mut Context) {
        let uid = &pod.metadata.uid;
        let Some(case) = self.cases.get_mut(uid).filter(|case| case.bind.is_none()) else { return };
        case.is_watched = is_unschedulable(pod);
        if !verdict.fits || !case.is_watched {
            case.fits_since = None;
        } else if cx.now.saturating_sub(*case.fits_since.get_or_insert(cx.now)) >= PATIENCE {
            // It stays marked as watched, so it is reported once.
            return self.disagree(pod, DisagreementKind::CouldPlace, verdict, cx);
        }
        if case.is_watched {
            let delay = if verdict.fits { FITTING_RECHECK } else { WAITING_RECHECK };
            cx.after(delay, Task::ShadowCheck(uid.clone()));
        }
    }

    fn disagree(&mut self, pod: &Pod, kind: DisagreementKind, verdict: pb::Verdict, cx: &Context) {
        cx.metrics.disagreements.inc();
        let (namespace, name) = (pod.metadata.namespace.to_string(), pod.metadata.name.to_string());
        let pb::Verdict { node, reasons, .. } = verdict;
        self.found.push_back(Disagreement { kind, namespace, name, node, reasons });
    }
}

/// Whether the other scheduler has given up on the pod for now, and is not making room for it.
fn is_unschedulable(pod: &Pod) -> bool {
    pod.node().is_none()
        && pod.status.nominated_node_name.is_empty()
        && pod.waiting_condition().is_some_and(|condition| condition.reason == "Unschedulable")
}
