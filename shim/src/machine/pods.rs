//! The cluster's pods, and keeping the core told of them.

use std::hash::BuildHasher;
use std::sync::Arc;

use berth_proto::berth::v1::{self as pb, update::Update};
use berth_proto::si::v1 as si;
use foldhash::HashMap;
use prost::Message;
use smol_str::SmolStr;

use super::applications::name_of;
use super::binding::Flight;
use super::gangs::Membership;
use super::status::StatusWrites;
use super::{Mode, Shim, Timer, Uid, is_newer, mirror};
use crate::backend::{Target, Time, Why};
use crate::objects::{Kind, Object, Pod};
use crate::rate::SECOND;
use crate::translate;

/// How far the watch of namespaces may trail that of pods.
const NAMESPACE_LAG: Time = 2 * SECOND;

#[derive(Default)]
pub(super) struct Pods {
    pub records: HashMap<Uid, Record>,
    /// By namespace, pods seen before it. It may set their queue's quota, so they wait for it.
    early: HashMap<SmolStr, Vec<Uid>>,
    hasher: foldhash::quality::RandomState,
}

pub(super) struct Record {
    pub pod: Arc<Pod>,
    /// The latest known, which after a patch of ours is ahead of the watch.
    pub version: SmolStr,
    /// Where it is known to be bound, which after a bind of ours is ahead of the watch.
    pub node: SmolStr,
    pub arrival: u64,
    list: u64,
    pub told: Option<Told>,
    pub membership: Option<Box<Membership>>,
    pub flight: Option<Box<Flight>>,
    pub status: StatusWrites,
}

/// What the core knows of a pod in this session.
pub(super) struct Told {
    /// Of everything but the node, so that an update that matters to nobody sends nothing.
    fingerprint: u64,
    pub node: SmolStr,
    /// Empty for another scheduler's pod.
    pub application: SmolStr,
    pub rejected: bool,
}

impl Record {
    pub fn target(&self) -> Target {
        Target { version: self.version.clone(), ..mirror::target(&self.pod.metadata) }
    }

    /// Whether it could be bound.
    pub fn is_pending(&self) -> bool {
        self.node.is_empty() && !self.pod.is_finished() && !self.pod.metadata.is_deleting()
    }
}

impl Pods {
    pub fn forget_session(&mut self) {
        self.early.clear();
        for record in self.records.values_mut() {
            (record.told, record.membership) = (None, None);
            record.status.forget_session();
        }
    }

    /// The pods that pass the filter, in order of arrival.
    pub fn select(&self, wanted: impl Fn(&Record) -> bool) -> Vec<Uid> {
        let mut found: Vec<_> = self.records.iter().filter(|(_, record)| wanted(record)).collect();
        found.sort_unstable_by_key(|(_, record)| record.arrival);
        found.into_iter().map(|(uid, _)| uid.clone()).collect()
    }
}

impl Shim {
    pub(super) fn pod_applied(&mut self, pod: Arc<Pod>) {
        let uid = pod.metadata.uid.clone();
        let (list, arrival) = (self.mirror.list_number(Kind::Pod), self.next_serial());
        let holds_back = self.mode == Mode::Shadow && self.is_live();
        let record = self.pods.records.entry(uid.clone()).or_insert_with(|| Record {
            pod: pod.clone(),
            version: SmolStr::default(),
            node: SmolStr::default(),
            arrival,
            list,
            told: None,
            membership: None,
            flight: None,
            status: StatusWrites::default(),
        });
        record.list = list;
        // The watch trails our own patches. A list is believed even so, since etcd may have been restored.
        let version = &pod.metadata.resource_version;
        if is_newer(&record.version, version) && !self.mirror.is_listing(Kind::Pod) {
            return;
        }
        if !holds_back && (pod.node().is_some() || record.pod.node().is_some()) {
            record.node = pod.spec.node_name.clone();
        }
        record.version = version.clone();
        record.pod = pod;
        if holds_back {
            self.shadow_pod_changed(&uid);
        }
        if !self.hold_if_early(&uid) {
            self.sync_pod(&uid);
        }
        self.advance_flight(&uid);
        self.queue_status(&uid);
    }

    fn hold_if_early(&mut self, uid: &Uid) -> bool {
        let is_known = |namespace: &str| self.mirror.get(Kind::Namespace, "", namespace).is_some();
        let record = self.pods.records.get(uid).filter(|it| it.told.is_none() && it.is_pending());
        let Some(namespace) = record.map(|it| it.pod.metadata.namespace.clone()) else {
            return false;
        };
        // Manifests need not declare their namespaces.
        if !self.is_live()
            || self.mode != Mode::Schedule
            || is_known(&namespace)
            || !is_known("kube-system")
        {
            return false;
        }
        let early = self.pods.early.entry(namespace.clone()).or_default();
        early.push(uid.clone());
        if early.len() == 1 {
            self.after(NAMESPACE_LAG, Timer::Namespace(namespace));
        }
        true
    }

    pub(super) fn admit_early_pods(&mut self, namespace: &str) {
        for uid in self.pods.early.remove(namespace).into_iter().flatten() {
            self.sync_pod(&uid);
        }
    }

    pub(super) fn pod_deleted(&mut self, uid: &Uid) {
        self.release(uid);
        self.set_membership(uid, None);
        self.shadow_pod_left(uid);
        self.pods.records.remove(uid);
    }

    pub(super) fn forget_unlisted_pods(&mut self) {
        let list = self.mirror.list_number(Kind::Pod);
        for uid in self.pods.select(|record| record.list != list) {
            self.pod_deleted(&uid);
        }
    }

    /// Oldest first, since an application's first pod fixes its queue and user.
    pub(super) fn send_pods(&mut self) {
        let mut order = Vec::with_capacity(self.pods.records.len());
        for (uid, record) in &mut self.pods.records {
            if record.node.is_empty() {
                record.node = record.pod.spec.node_name.clone();
            }
            order.push((record.pod.metadata.creation_timestamp, record.arrival, uid.clone()));
        }
        order.sort_unstable();
        let running = self.pods.records.values().filter(|record| {
            (!record.node.is_empty() || record.flight.is_some()) && !record.pod.is_finished()
        });
        let forced: foldhash::HashSet<_> = running
            .filter(|record| self.is_ours(&record.pod))
            .map(|record| name_of(&record.pod))
            .collect();
        for (_, _, uid) in &order {
            self.tell(uid, &|pod| forced.contains(&name_of(pod)));
            if self.mode == Mode::Shadow {
                self.shadow_pod_changed(uid);
            }
        }
        self.resume_flights();
    }

    pub(super) fn is_ours(&self, pod: &Pod) -> bool {
        match self.options.scheduler_names.as_slice() {
            [] => !is_static(pod),
            names => names.iter().any(|name| *name == pod.spec.scheduler_name),
        }
    }

    pub(super) fn has_pending_pods(&self) -> bool {
        self.pods.records.values().any(|record| record.is_pending() && self.is_ours(&record.pod))
    }

    /// Brings the core up to date with the pod, if it is not.
    pub(super) fn sync_pod(&mut self, uid: &Uid) {
        self.tell(uid, &|_| false);
    }

    fn tell(&mut self, uid: &Uid, is_forced: &dyn Fn(&Pod) -> bool) {
        self.settle_if_bound(uid);
        let Some(record) = self.pods.records.get(uid).filter(|_| self.is_live()) else { return };
        let (pod, is_bound) = (record.pod.clone(), !record.node.is_empty());
        let is_ours = self.is_ours(&pod);
        let takes_room = is_bound && !pod.is_finished();
        let wants_room =
            record.is_pending() && (is_ours || !pod.status.nominated_node_name.is_empty());
        if !takes_room && !wants_room {
            return self.retire(uid, &pod, is_ours);
        }

        // A running pod cannot leave its queue by changing its labels.
        let application = match &record.told {
            Some(told) if is_bound => told.application.clone(),
            _ if is_ours => self.applications.id_for(&pod),
            _ => SmolStr::default(),
        };
        let (mut ask, profile) = (self.ask(&pod, &application), translate::profile(&pod));
        let membership = self.membership(&pod, &mut ask);
        let fingerprint = self.fingerprint(&mut ask, &profile);
        let Some(record) = self.pods.records.get(uid) else { return };
        match &record.told {
            Some(told) if told.fingerprint == fingerprint && told.node == record.node => return,
            // The decision was for the pod as it was. The core hears of the change once that is settled.
            Some(_) if record.flight.is_some() => return self.withdraw(uid),
            Some(told) if told.application != application => self.release(uid),
            _ => {}
        }

        let is_originator = self.join_application(uid, &application, is_bound || is_forced(&pod));
        let declares = self.join_gang(uid, membership.clone());
        let Some(record) = self.pods.records.get_mut(uid) else { return };
        let allocation = ask.allocation.get_or_insert_default();
        allocation.originator = is_originator;
        allocation.node_id = record.node.to_string();
        if let Some(flight) = &record.flight {
            flight.replay(&mut ask);
        }
        let node = record.node.clone();
        record.told =
            Some(Told { fingerprint, node, application: application.clone(), rejected: false });
        ask.profile = self.outbox.profiles.intern(profile);
        self.outbox.push(Update::Ask(ask));
        self.set_membership(uid, membership);
        if declares {
            self.recruit(&application);
        }
    }

    /// The pod neither takes room nor wants any.
    fn retire(&mut self, uid: &Uid, pod: &Pod, is_ours: bool) {
        // The gang learns first that the member has finished, or the core would hold room for it.
        let finished = is_ours.then(|| self.finished_membership(pod)).flatten();
        self.join_gang(uid, finished.clone());
        self.release(uid);
        self.set_membership(uid, finished);
    }

    fn ask(&self, pod: &Pod, application: &str) -> pb::Ask {
        let class = match self.mirror.get(Kind::PriorityClass, "", &pod.spec.priority_class_name) {
            Some(Object::PriorityClass(class)) => Some(&**class),
            _ => None,
        };
        translate::ask(pod, application, class)
    }

    /// Leaves out what follows from a bind, and nominations that the core made itself.
    fn fingerprint(&self, ask: &mut pb::Ask, profile: &pb::Profile) -> u64 {
        let allocation = ask.allocation.get_or_insert_default();
        allocation.node_id.clear();
        let is_own_nomination =
            self.mode == Mode::Schedule && !allocation.application_id.is_empty();
        let started = std::mem::take(&mut ask.started_unix_nanos);
        let nominated = std::mem::take(&mut ask.nominated_node);
        let mut bytes = ask.encode_to_vec();
        bytes.extend(profile.encode_to_vec());
        let fingerprint =
            self.pods.hasher.hash_one((bytes, (!is_own_nomination).then_some(&nominated)));
        (ask.started_unix_nanos, ask.nominated_node) = (started, nominated);
        fingerprint
    }

    /// Takes the pod off the core's books, and its application too if it was the last.
    fn release(&mut self, uid: &Uid) {
        let Some(record) = self.pods.records.get_mut(uid) else { return };
        let (told, arrival) = (record.told.take(), record.arrival);
        if let Some(Told { application: id, .. }) = told {
            self.send(Update::Release(si::AllocationRelease {
                application_id: id.to_string(),
                termination_type: si::TerminationType::StoppedByRm.into(),
                allocation_key: uid.to_string(),
                ..Default::default()
            }));
            self.leave_application(id, arrival);
        }
        self.end_flight(uid);
    }

    pub(super) fn ask_rejected(&mut self, uid: &Uid, message: String) {
        let Some(told) = self.pods.records.get_mut(uid).and_then(|it| it.told.as_mut()) else {
            return;
        };
        told.rejected = true;
        if self.mode == Mode::Schedule && !told.application.is_empty() {
            let reason = pb::waiting::Reason::Unsupported.condition_reason();
            self.mark_waiting(uid, Why { reason, message });
        }
    }
}

/// A kubelet runs it from a file; no scheduler had a say.
pub(super) fn is_static(pod: &Pod) -> bool {
    pod.node().is_some() && pod.metadata.owner_references.iter().any(|owner| owner.kind == "Node")
}
