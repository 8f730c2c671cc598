//! Readying what a pod has claimed, before it is bound.

mod step;
mod volumes;

use std::collections::BTreeSet;

use berth_proto::berth::v1 as pb;
use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;

use super::cache::{Cache, Key, Record, Uid, is_newer};
use super::context::Context;
use super::task::{Preparation, StepId, Task};
use crate::backend::{Outcome, Write};
use crate::rate::{Time, backoff, nanos};
use step::{Progress, Step};

const MAX_FAILURES: u32 = 6;

/// Lists the steps that a decision needs, of every kind.
fn steps(decision: &pb::Decision) -> impl Iterator<Item = Box<dyn Step>> {
    decision.volumes.iter().map(|choice| Box::new(choice.clone()) as Box<dyn Step>)
}

#[derive(Default)]
pub(super) struct Prebinds {
    pods: HashMap<Uid, Prebind>,
    /// Which pods wait on which objects.
    waiters: BTreeSet<(Key, Uid)>,
}

struct Prebind {
    decision: u64,
    namespace: SmolStr,
    node: SmolStr,
    steps: Vec<(Box<dyn Step>, Request)>,
    reads: BTreeSet<Key>,
    deadline: Time,
}

/// How far a step's write has got.
enum Request {
    Due {
        at: Time,
        failures: u32,
    },
    Queued {
        failures: u32,
    },
    /// Another member of the gang makes it, for the same claim.
    Delegated,
    Made {
        version: SmolStr,
    },
    Failed(String),
}

pub(super) enum Readiness {
    Ready,
    Overtaken,
    Failed(String),
}

impl Prebinds {
    /// Takes on the decision's steps, and returns whether it has any. `gang` has the claims that
    /// other members are readying.
    pub fn start(
        &mut self,
        record: &Record,
        decision: &pb::Decision,
        mut gang: Option<&mut HashSet<Key>>,
        cx: &mut Context,
    ) -> bool {
        let namespace = record.pod.metadata.namespace.clone();
        let with_request = |step: Box<dyn Step>| {
            let is_first = gang.as_mut().is_none_or(|it| it.insert(step.claim(&namespace)));
            let due = Request::Due { at: Time::MIN, failures: 0 };
            (step, if is_first { due } else { Request::Delegated })
        };
        let steps: Vec<_> = steps(decision).map(with_request).collect();
        if steps.is_empty() {
            return false;
        }
        let timeout = nanos(cx.options.limits.volume_timeout);
        cx.after(timeout, Task::CheckPrebind(record.uid().clone()));
        let (node, decision) = (decision.node.as_str().into(), decision.id);
        let (reads, deadline) = (BTreeSet::new(), cx.now.saturating_add(timeout));
        let prebind = Prebind { decision, namespace, node, steps, reads, deadline };
        self.pods.insert(record.uid().clone(), prebind);
        true
    }

    /// The node that the pod's claims are being readied for.
    pub fn node_of(&self, uid: &Uid) -> Option<&SmolStr> {
        Some(&self.pods.get(uid)?.node)
    }

    pub fn end(&mut self, uid: &Uid) {
        for key in self.pods.remove(uid).into_iter().flat_map(|prebind| prebind.reads) {
            self.waiters.remove(&(key, uid.clone()));
        }
    }

    /// Has the pods that wait on a changed object checked again.
    pub fn wake(&self, key: &Key, cx: &mut Context) {
        let from = self.waiters.range((key.clone(), Uid::default())..);
        for (_, uid) in from.take_while(|(other, _)| other == key) {
            cx.defer(Task::CheckPrebind(uid.clone()));
        }
    }

    /// Queues the pod's writes that are due. Returns how its prebind has ended, if it now has.
    pub fn check(&mut self, uid: &Uid, cache: &Cache, cx: &mut Context) -> Option<Readiness> {
        let prebind = self.pods.get_mut(uid)?;
        let readiness = prebind.advance(uid, cache, cx);
        for (step, _) in &prebind.steps {
            let others = step.also_reads(&prebind.namespace, cache);
            for key in others.into_iter().chain([step.claim(&prebind.namespace)]) {
                self.waiters.insert((key.clone(), uid.clone()));
                prebind.reads.insert(key);
            }
        }
        readiness.inspect(|_| self.end(uid))
    }

    pub fn write(&self, id: &StepId, cache: &Cache) -> Option<Write> {
        let prebind = self.pods.get(&id.uid).filter(|it| it.decision == id.decision)?;
        let (step, Request::Queued { .. }) = prebind.steps.get(id.index)? else { return None };
        match step.progress(&prebind.namespace, cache.node(&prebind.node)?, cache) {
            Progress::Unrequested { write, .. } => Some(*write),
            _ => None,
        }
    }

    pub fn written(&mut self, id: StepId, outcome: Outcome, cx: &mut Context) {
        let prebind = self.pods.get_mut(&id.uid).filter(|it| it.decision == id.decision);
        let Some((_, request)) = prebind.and_then(|it| it.steps.get_mut(id.index)) else { return };
        let Request::Queued { failures } = *request else { return };
        let (failures, mut delay) = (failures + 1, 0);
        *request = match outcome {
            Outcome::Done { version } => Request::Made { version },
            _ if outcome.may_pass(&[404, 409]) && failures < MAX_FAILURES => {
                delay = backoff(failures);
                Request::Due { at: cx.now.saturating_add(delay), failures }
            }
            _ => Request::Failed(outcome.into_message()),
        };
        cx.after(delay, Task::CheckPrebind(id.uid));
    }
}

impl Prebind {
    fn advance(&mut self, uid: &Uid, cache: &Cache, cx: &mut Context) -> Option<Readiness> {
        let Some(node) = cache.node(&self.node) else { return Some(Readiness::Overtaken) };
        let mut is_ready = true;
        for (index, (step, request)) in self.steps.iter_mut().enumerate() {
            match (step.progress(&self.namespace, node, cache), &*request) {
                (_, Request::Failed(cause)) => {
                    let (_, _, claim) = step.claim(&self.namespace);
                    return Some(Readiness::Failed(format!("claim {claim}: {cause}")));
                }
                (Progress::Ready, _) => continue,
                (Progress::Overtaken, _) => return Some(Readiness::Overtaken),
                (Progress::Requested { seen }, _) => *request = Request::Made { version: seen },
                (Progress::Unrequested { .. }, &Request::Due { at, failures }) if at <= cx.now => {
                    *request = Request::Queued { failures };
                    let id = StepId { uid: uid.clone(), decision: self.decision, index };
                    cx.preparations.push_back(Preparation::Prebind(id));
                }
                // This is how a provisioner says that it cannot serve the node.
                (Progress::Unrequested { seen, .. }, Request::Made { version })
                    if !version.is_empty() && is_newer(&seen, version) =>
                {
                    return Some(Readiness::Failed(step.turned_down()));
                }
                (Progress::Unrequested { .. } | Progress::Unseen, _) => {}
            }
            is_ready = false;
        }
        if is_ready || cx.now < self.deadline {
            return is_ready.then_some(Readiness::Ready);
        }
        let claims: Vec<_> = self.steps.iter().map(|(it, _)| it.claim(&self.namespace).2).collect();
        let (claims, timeout) = (claims.join(", "), cx.options.limits.volume_timeout);
        Some(Readiness::Failed(format!("claims {claims} were not all bound within {timeout:?}")))
    }
}
