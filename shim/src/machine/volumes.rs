//! Readying a pod's volumes before it is bound.

use std::collections::BTreeSet;

use berth_proto::berth::v1::{self as pb, bind_result::Outcome as Ending};
use smol_str::SmolStr;

use super::binding::Stage;
use super::mirror::{Key, Mirror, target};
use super::writes::Preparation;
use super::{Shim, Timer, Uid, is_newer};
use crate::backend::{Outcome, Time, Write};
use crate::objects::{
    Kind, Node, NodeSelectorTerm, Object, ObjectMeta, PersistentVolume, SELECTED_NODE,
};
use crate::rate::{backoff, nanos};
use crate::translate::in_tree;

const MAX_FAILURES: u32 = 6;

/// Which pods wait on which claims and volumes.
#[derive(Default)]
pub(super) struct Waiters {
    entries: BTreeSet<(Key, Uid)>,
    /// Pods whose claim is bound to a volume that the watch has not shown yet.
    unseen_volume: BTreeSet<Uid>,
}

impl Waiters {
    pub fn remove(&mut self, uid: &Uid, namespace: &SmolStr, steps: &[VolumeStep]) {
        for key in steps.iter().flat_map(|step| step.keys(namespace)) {
            self.entries.remove(&(key, uid.clone()));
        }
        self.unseen_volume.remove(uid);
    }
}

pub(super) struct VolumeStep {
    pub choice: pb::VolumeChoice,
    request: Request,
    failures: u32,
}

/// Our write that sets the volume controller or a provisioner going.
#[derive(Clone, PartialEq)]
enum Request {
    Due {
        at: Time,
    },
    Queued,
    /// Another member of the gang makes it, for the same claim.
    Delegated,
    /// In this version of the object.
    Made {
        version: SmolStr,
    },
}

enum Progress {
    Ready,
    VolumeUnseen,
    /// The object shows the request, in this version.
    Requested(SmolStr),
    /// The object, as `seen`, does not show it.
    Unrequested {
        write: Box<Write>,
        seen: SmolStr,
    },
    /// The cluster has changed under the decision. The core has been told how.
    Overtaken,
}

impl VolumeStep {
    pub fn new(choice: pb::VolumeChoice) -> Self {
        Self { choice, request: Request::Due { at: Time::MIN }, failures: 0 }
    }

    pub fn delegate(&mut self) {
        self.request = Request::Delegated;
    }

    fn keys(&self, namespace: &SmolStr) -> impl Iterator<Item = Key> + use<> {
        let claim = (Kind::PersistentVolumeClaim, namespace.clone(), (&self.choice.claim).into());
        let volume =
            (Kind::PersistentVolume, SmolStr::default(), SmolStr::from(&self.choice.volume));
        [claim, volume].into_iter().filter(|(_, _, name)| !name.is_empty())
    }

    fn progress(&self, mirror: &Mirror, namespace: &str, node: &str) -> Progress {
        let claim = mirror.get(Kind::PersistentVolumeClaim, namespace, &self.choice.claim);
        let (Some(Object::PersistentVolumeClaim(claim)), Some(node)) = (claim, mirror.node(node))
        else {
            return Progress::Overtaken;
        };
        let volume = |name: &str| match mirror.get(Kind::PersistentVolume, "", name) {
            Some(Object::PersistentVolume(volume)) => Some(volume),
            _ => None,
        };
        if claim.metadata.is_deleting() {
            return Progress::Overtaken;
        }
        let selected = claim.metadata.annotations.text(SELECTED_NODE);
        let is_for_another_node = selected.is_some_and(|name| name != node.metadata.name);
        if claim.is_bound() {
            return match volume(&claim.spec.volume_name) {
                Some(volume) if is_migrated(volume, node, mirror) => Progress::Overtaken,
                Some(volume) if is_for_another_node && is_zonal(volume) => Progress::Overtaken,
                Some(volume) if reaches(volume, node) => Progress::Ready,
                Some(_) => Progress::Overtaken,
                None => Progress::VolumeUnseen,
            };
        }
        let version = |object: &ObjectMeta| object.resource_version.clone();
        if self.choice.volume.is_empty() {
            return match selected {
                Some(_) if is_for_another_node && !claim.is_shared() => Progress::Overtaken,
                Some(_) => Progress::Requested(version(&claim.metadata)),
                None => {
                    let (node, seen) = (node.metadata.name.clone(), version(&claim.metadata));
                    let write = Write::SelectNode { claim: target(&claim.metadata), node };
                    Progress::Unrequested { write: write.into(), seen }
                }
            };
        }
        let Some(volume) = volume(&self.choice.volume) else { return Progress::Overtaken };
        match &volume.spec.claim_ref {
            Some(holder) if holder.namespace == namespace && holder.name == claim.metadata.name => {
                Progress::Requested(version(&volume.metadata))
            }
            Some(_) => Progress::Overtaken,
            None => {
                let (volume, claim) = (target(&volume.metadata), target(&claim.metadata));
                let seen = volume.version.clone();
                Progress::Unrequested { write: Write::ReserveVolume { volume, claim }.into(), seen }
            }
        }
    }
}

impl Shim {
    pub(super) fn start_volumes(&mut self, uid: &Uid) {
        let Some(record) = self.pods.records.get(uid) else { return };
        let Some(flight) = record.flight.as_ref().filter(|flight| !flight.volumes.is_empty())
        else {
            return self.volumes_ready(uid);
        };
        let keys = flight.volumes.iter().flat_map(|step| step.keys(&record.pod.metadata.namespace));
        self.volume_waiters.entries.extend(keys.map(|key| (key, uid.clone())));
        let timeout = Timer::VolumeTimeout(uid.clone(), flight.decision);
        self.after(nanos(self.options.limits.volume_timeout), timeout);
        self.check_volumes(uid);
    }

    pub(super) fn storage_changed(&mut self, key: &Key) {
        let from = self.volume_waiters.entries.range((key.clone(), Uid::default())..);
        let mut waiters: Vec<Uid> =
            from.take_while(|(other, _)| other == key).map(|(_, uid)| uid.clone()).collect();
        if key.0 == Kind::PersistentVolume {
            waiters.extend(std::mem::take(&mut self.volume_waiters.unseen_volume));
        }
        waiters.iter().for_each(|uid| self.check_volumes(uid));
    }

    pub(super) fn check_volumes(&mut self, uid: &Uid) {
        let Some(record) = self.pods.records.get_mut(uid) else { return };
        let Some(flight) = record.flight.as_mut().filter(|it| it.stage == Stage::Volumes) else {
            return;
        };
        let mut is_ready = true;
        for (index, step) in flight.volumes.iter_mut().enumerate() {
            match step.progress(&self.mirror, &record.pod.metadata.namespace, &flight.node) {
                Progress::Ready => continue,
                Progress::Overtaken => return self.withdraw(uid),
                Progress::VolumeUnseen => {
                    self.volume_waiters.unseen_volume.insert(uid.clone());
                }
                Progress::Requested(version) => step.request = Request::Made { version },
                Progress::Unrequested { seen, .. } => match &step.request {
                    Request::Due { at } if *at <= self.now => {
                        step.request = Request::Queued;
                        let (uid, decision) = (uid.clone(), flight.decision);
                        self.writes.preparations.push_back(Preparation::Volume {
                            uid,
                            decision,
                            index,
                        });
                    }
                    // This is how a provisioner says that it cannot serve the node.
                    Request::Made { version }
                        if !version.is_empty() && is_newer(&seen, version) =>
                    {
                        let claim = &step.choice.claim;
                        let message =
                            format!("the request for a volume for claim {claim} was turned down");
                        return self.give_up(uid, Ending::Refused, message);
                    }
                    _ => {}
                },
            }
            is_ready = false;
        }
        if is_ready {
            self.volumes_ready(uid);
        }
    }

    pub(super) fn volume_write(&mut self, uid: &Uid, decision: u64, index: usize) -> Option<Write> {
        let record = self.pods.records.get(uid)?;
        let flight = record.flight.as_ref().filter(|flight| flight.decision == decision)?;
        let step = flight.volumes.get(index).filter(|step| step.request == Request::Queued)?;
        match step.progress(&self.mirror, &record.pod.metadata.namespace, &flight.node) {
            Progress::Unrequested { write, .. } => Some(*write),
            _ => None,
        }
    }

    pub(super) fn volume_written(
        &mut self,
        uid: &Uid,
        decision: u64,
        index: usize,
        outcome: Outcome,
    ) {
        let now = self.now;
        let flight = self.flight(uid).filter(|flight| flight.decision == decision);
        let step = flight.and_then(|flight| flight.volumes.get_mut(index));
        let Some(step) = step.filter(|step| step.request == Request::Queued) else { return };
        if let Outcome::Done { version } = outcome {
            step.request = Request::Made { version };
            return self.check_volumes(uid);
        }
        step.failures += 1;
        let may_pass =
            outcome.is_transient() || matches!(outcome, Outcome::Refused { code: 404 | 409, .. });
        if may_pass && step.failures < MAX_FAILURES {
            let delay = backoff(step.failures);
            step.request = Request::Due { at: now.saturating_add(delay) };
            return self.after(delay, Timer::RetryVolumes(uid.clone()));
        }
        let message = format!("claim {}: {}", step.choice.claim, outcome.into_message());
        self.give_up(uid, Ending::Refused, message);
    }

    pub(super) fn volumes_timed_out(&mut self, uid: &Uid, decision: u64) {
        let timeout = self.options.limits.volume_timeout;
        let flight =
            self.flight(uid).filter(|it| it.decision == decision && it.stage == Stage::Volumes);
        let Some(flight) = flight else { return };
        let claims: Vec<&str> =
            flight.volumes.iter().map(|step| step.choice.claim.as_str()).collect();
        let message = format!("claims {} were not all bound within {timeout:?}", claims.join(", "));
        self.give_up(uid, Ending::Refused, message);
    }
}

/// The node then reads the volume's zone in its driver's terms, which only the core works out.
fn is_migrated(volume: &PersistentVolume, node: &Node, mirror: &Mirror) -> bool {
    let Some(Object::CsiNode(node)) = mirror.get(Kind::CsiNode, "", &node.metadata.name) else {
        return false;
    };
    in_tree::of_volume(volume)
        .is_some_and(|(plugin, _)| in_tree::migrated_on(node).any(|name| name == plugin.name))
}

/// The core checks such labels, as it does for any bound claim.
fn is_zonal(volume: &PersistentVolume) -> bool {
    volume.metadata.labels.iter().any(|(key, _)| {
        matches!(
            key.split_once('/'),
            Some((
                "topology.kubernetes.io" | "failure-domain.beta.kubernetes.io",
                "zone" | "region"
            ))
        )
    })
}

fn reaches(volume: &PersistentVolume, node: &Node) -> bool {
    let labels = &node.metadata.labels;
    let holds = |term: &NodeSelectorTerm| {
        term.match_expressions.iter().all(|rule| rule.matches(labels.get(&rule.key)))
    };
    volume
        .spec
        .node_affinity
        .required
        .as_ref()
        .is_none_or(|required| required.terms.iter().any(holds))
}
