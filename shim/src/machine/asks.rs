//! Keeping the core told of the cluster's pods.

use std::hash::BuildHasher;
use std::sync::Arc;

use berth_proto::berth::v1::{self as pb, update::Update};
use berth_proto::si::v1 as si;
use bytes::Bytes;
use foldhash::HashMap;
use prost::Message;
use smol_str::SmolStr;

use super::applications::{Applications, Choice};
use super::binds::Binds;
use super::cache::{Cache, Record, Uid};
use super::context::{Context, Mode};
use super::gangs::{Gangs, Reading};
use super::task::Task;
use super::unknown_fields;
use crate::gangs::{Member, is_placeholder};
use crate::objects::workloads::lineage;
use crate::objects::{ByUid, Kind, Namespace, Object, ObjectMeta, Pod};
use crate::rate::{SECOND, Time};
use crate::translate::{self, NamespaceQuota};

/// How far the watch of namespaces may trail that of pods.
const NAMESPACE_LAG: Time = 2 * SECOND;
const UNSERVED_CLAIMS: &str = "spec.resourceClaims (the cluster does not serve resource.k8s.io/v1)";

#[derive(Default)]
pub(super) struct Asks {
    sent: ByUid<LastSent>,
    pub applications: Applications,
    /// By namespace, pods seen before it. It may set their queue's quota, so they wait for it.
    early: HashMap<SmolStr, Vec<Uid>>,
    /// By namespace.
    quota_faults: HashMap<SmolStr, String>,
    /// Whether claims are unserved, and why devices cannot be read, as the pods were last told.
    device_access: (bool, Option<String>),
    /// Of the last pod that was translated, unless it is in a gang.
    last_profile: Option<(Arc<Pod>, Bytes)>,
    hasher: foldhash::quality::RandomState,
}

/// What the core knows of a pod in this session.
pub(super) struct LastSent {
    /// Of what no bind changes, so that an update that matters to nobody sends nothing.
    fingerprint: u64,
    pub node: SmolStr,
    /// Empty for another scheduler's pod.
    application: SmolStr,
    pub is_rejected: bool,
}

impl Asks {
    pub fn sent(&self) -> &ByUid<LastSent> {
        &self.sent
    }

    /// The application that the core has the pod in.
    pub fn application_of(&self, uid: &Uid) -> Option<&SmolStr> {
        Some(&self.sent.get(uid)?.application)
    }

    /// Holds a new pod back for a moment if its namespace is not known yet. Returns whether it did.
    pub fn hold_if_early(&mut self, uid: &Uid, cache: &Cache, cx: &mut Context) -> bool {
        let Some(record) = cache.pods.get(uid).filter(|it| it.is_pending()) else { return false };
        let namespace = &record.pod.metadata.namespace;
        let is_known = |name: &str| cache.get::<Namespace>(Kind::Namespace, "", name).is_some();
        let is_new = cx.is_live && cx.mode == Mode::Schedule && !self.sent.contains_key(uid);
        // Manifests need not declare their namespaces.
        if !is_new || is_known(namespace) || !is_known("kube-system") {
            return false;
        }
        let early = self.early.entry(namespace.clone()).or_default();
        early.push(uid.clone());
        if early.len() == 1 {
            cx.after(NAMESPACE_LAG, Task::AdmitEarlyPods(namespace.clone()));
        }
        true
    }

    pub fn admit_early_pods(&mut self, namespace: &str, cx: &mut Context) {
        let early = self.early.remove(namespace).into_iter().flatten();
        early.for_each(|uid| cx.defer(Task::SyncPod(uid)));
    }

    /// Has each placed pod keep its charge for the next session, whatever it comes to name.
    pub fn remember_charges(&self, binds: &Binds, cache: &mut Cache) {
        for (uid, sent) in self.sent.iter() {
            let Some(record) = cache.pods.get_mut(uid) else { continue };
            if binds.is_placed(record) {
                record.charge = self.applications.record_of(&sent.application).cloned();
            }
        }
    }

    /// Prepares to tell a new core of every pod, and returns them in the order to sync them:
    /// oldest first, since an application's first pod leads it.
    pub fn begin_replay(&mut self, binds: &Binds, cache: &mut Cache, cx: &Context) -> Vec<Uid> {
        self.device_access = (cache.is_unserved(Kind::ResourceClaim), cache.device_refusal());
        for record in cache.pods.values_mut().filter(|record| record.node.is_empty()) {
            record.node = record.pod.spec.node_name.clone();
        }
        self.sent.reserve(cache.pods.len());
        let mut order = Vec::from_iter(cache.pods.values());
        order.sort_by_cached_key(|record| (record.pod.metadata.creation_timestamp, record.arrival));
        let order = Vec::from_iter(order.into_iter().map(|record| record.uid().clone()));
        self.applications.restore(&order, |record| binds.is_placed(record), cache, cx);
        for namespace in cache.all(Kind::Namespace).map(Object::metadata) {
            self.note_quota_fault(&namespace.name, read_quota(Some(namespace)));
        }
        order
    }

    /// Passes on a change of the namespace's quota, and holds or frees its pods.
    pub fn namespace_applied(
        &mut self,
        new: &ObjectMeta,
        old: Option<&ObjectMeta>,
        cache: &Cache,
        cx: &mut Context,
    ) {
        let quota = read_quota(Some(new));
        if quota != read_quota(old) {
            self.applications.announce_in(&new.name, cache, cx);
        }
        self.note_quota_fault(&new.name, quota);
    }

    /// Holds or frees the pods that have claims, if a list has changed what can be read of devices.
    pub fn note_device_access(&mut self, cache: &Cache, cx: &mut Context) {
        let access = (cache.is_unserved(Kind::ResourceClaim), cache.device_refusal());
        if std::mem::replace(&mut self.device_access, access) != self.device_access && cx.is_live {
            let has_claims =
                |it: &Record| it.is_pending() && !it.pod.spec.resource_claims.is_empty();
            cache
                .select(has_claims)
                .iter()
                .for_each(|it| cx.defer(Task::SyncPod(it.uid().clone())));
        }
    }

    fn note_quota_fault(&mut self, namespace: &SmolStr, quota: NamespaceQuota) {
        match quota.fault {
            Some(fault) => self.quota_faults.insert(namespace.clone(), fault),
            None => self.quota_faults.remove(namespace),
        };
    }

    /// The record for a decision's bind to leave. `None` if its pod has changed application since.
    pub fn charge_for(&self, decision: &pb::Decision, gangs: &Gangs) -> Option<SmolStr> {
        let application = &self.sent.get(decision.key.as_str())?.application;
        let is_current = decision.application.is_empty() || decision.application == *application;
        let record = self.applications.record_of(application).filter(|_| is_current)?;
        Some(match gangs.minimum_of(&decision.key) {
            Some(minimum) => translate::with_gang_minimum(record, minimum),
            None => record.clone(),
        })
    }

    /// Brings the core up to date with the pod, if it is not.
    pub fn sync(
        &mut self,
        uid: &Uid,
        gangs: &mut Gangs,
        binds: &mut Binds,
        cache: &Cache,
        cx: &mut Context,
    ) {
        let Some(record @ Record { pod, node, .. }) = cache.pods.get(uid) else { return };
        if binds.finish_if_bound(record, cache, cx)
            && let Some(sent) = self.sent.get_mut(uid)
        {
            sent.node = node.clone();
        }
        gangs.note_progress(record, cx);
        if !cx.is_live {
            return;
        }
        let is_ours = cx.options.schedules(pod);
        let mut reading = if is_ours { gangs.read(record, cache, cx) } else { Reading::default() };
        let is_nominated = !pod.status.nominated_node_name.is_empty();
        if !record.needs_room() || (node.is_empty() && !is_ours && !is_nominated) {
            // The gang learns first that the member has finished, or the core would hold room for it.
            gangs.set_member(record, reading.member, cache, cx);
            self.release(record, cx);
            return binds.end(record, cache, cx);
        } else if reading.is_early && !self.sent.contains_key(uid) {
            return;
        }
        let dressed = reading.dress(record, cache, cx);
        let record @ Record { pod, .. } = dressed.as_ref().unwrap_or(record);

        let choice = match self.sent.get(uid) {
            // A running pod cannot leave its queue by changing its labels.
            Some(sent) if !node.is_empty() => Choice::Known(sent.application.clone()),
            _ if !is_ours => Choice::Known(SmolStr::default()),
            Some(_) => self.applications.choose(record, false),
            None => self.applications.choose(record, binds.is_placed(record)),
        };
        let application = choice.id().clone();
        let mut ask = self.describe(record, &application, cache, cx);
        let profile = self.profile(record, reading.member.as_ref(), &mut ask, gangs, cache);
        ask.faults.extend(reading.fault.take());
        ask.warnings.append(&mut reading.warnings);
        if let Some(member) = &reading.member {
            let allocation = ask.allocation.get_or_insert_default();
            (allocation.task_group_name, allocation.placeholder) =
                (member.group().into(), is_placeholder(pod));
            (ask.gang, ask.rank) = (member.gang.clone(), member.rank);
        }
        if !node.is_empty() {
            // What cannot be read never touches a pod that runs.
            ask.warnings.append(&mut ask.faults);
        }
        // The core made the nominations of its own pods, so they are no news to it.
        let is_own = cx.mode == Mode::Schedule && !application.is_empty();
        let nominated = (!is_own).then_some(&pod.status.nominated_node_name);
        let fingerprint = self.hasher.hash_one((ask.encode_to_vec(), &profile, nominated));
        match self.sent.get(uid) {
            Some(sent) if sent.fingerprint == fingerprint && sent.node == *node => {
                gangs.set_member(record, reading.member, cache, cx);
                return;
            }
            // The decision was for the pod as it was. The core hears of the change once that is settled.
            Some(_) if binds.has_attempt(uid) => return binds.withdraw(uid, cache, cx),
            Some(sent) if sent.application != application => self.release(record, cx),
            None if is_ours && node.is_empty() => unknown_fields::warn_of(record, cx),
            _ => {}
        }

        let originator = self.applications.join(record, choice, cache, cx);
        if gangs.set_member(record, reading.member, cache, cx) {
            // Members that came before their application's task groups now join the gang.
            let pods = self.applications.pods_of(&application);
            pods.for_each(|uid| cx.defer(Task::SyncPod(uid.clone())));
        }
        let decision = binds.decision(uid);
        let allocation = si::Allocation {
            originator,
            node_id: decision.map_or(node.as_str(), |it| &it.node).into(),
            ..ask.allocation.take().unwrap_or_default()
        };
        let ask = pb::Ask {
            allocation: Some(allocation),
            profile: cx.outbox.profiles.intern(profile),
            started_unix_nanos: translate::started(pod),
            nominated_node: pod.status.nominated_node_name.to_string(),
            decision_in_flight: decision.map_or(0, |it| it.id),
            volumes_in_flight: decision.map(|it| it.volumes.clone()).unwrap_or_default(),
            ..ask
        };
        cx.send(Update::Ask(ask));
        let sent = LastSent { fingerprint, node: node.clone(), application, is_rejected: false };
        self.sent.insert(uid.clone(), sent);
    }

    /// Encodes the pod's profile, less its claims for devices, which go in its ask.
    fn profile(
        &mut self,
        Record { pod, node, .. }: &Record,
        member: Option<&Member>,
        ask: &mut pb::Ask,
        gangs: &Gangs,
        cache: &Cache,
    ) -> Bytes {
        if let (Some((last, encoded)), None) = (&self.last_profile, member)
            && translate::share_profile(last, pod)
        {
            return encoded.clone();
        }
        let mut profile = translate::profile(pod);
        if node.is_empty() && !pod.spec.resource_claims.is_empty() {
            ask.faults.extend(cache.device_refusal());
            if cache.is_unserved(Kind::ResourceClaim) {
                profile.required_features.push(UNSERVED_CLAIMS.to_owned());
            }
        }
        member.into_iter().for_each(|member| gangs.disguise(member, &mut profile));
        ask.device_claims = std::mem::take(&mut profile.device_claims);
        let encoded = Bytes::from(profile.encode_to_vec());
        self.last_profile = member.is_none().then(|| (pod.clone(), encoded.clone()));
        encoded
    }

    /// Makes the part of the pod's ask that does not depend on its gang, or on where it is placed.
    fn describe(&self, record: &Record, application: &str, cache: &Cache, cx: &Context) -> pb::Ask {
        let (pod, namespace) = (&record.pod, &record.pod.metadata.namespace);
        let class = cache.get(Kind::PriorityClass, "", &pod.spec.priority_class_name);
        let quota_fault = self.quota_faults.get(namespace).filter(|_| record.node.is_empty());
        // Elsewhere health does not matter, and each change of it would cost a message.
        let health = (cache.count_budgets(namespace, 1) > 0).then(|| translate::health(pod));
        let mut ask = pb::Ask {
            quota_fault: quota_fault.cloned().unwrap_or_default(),
            health: health.unwrap_or_default().into(),
            critical: cx.options.is_critical(pod) || (application.is_empty() && pod.is_static()),
            expendable: pod.spec.priority.unwrap_or(0) < cx.options.expendable_pods_priority_cutoff,
            ..translate::ask(pod, application, class)
        };
        let find = |kind, name: &str| cache.object(&(kind, namespace.clone(), name.into()));
        let workload =
            (!application.is_empty()).then(|| lineage(&pod.metadata, find).top).flatten();
        if let Some(workload) = workload {
            translate::inherit_movable(&mut ask, pod, workload.metadata());
        }
        match translate::run_limit(pod, workload) {
            Ok(limit) => ask.limit = limit,
            Err(fault) => ask.faults.extend((!application.is_empty()).then_some(fault)),
        }
        ask
    }

    /// Takes the pod off the core's books, and its application too if it was the last.
    pub fn release(&mut self, record: &Record, cx: &mut Context) {
        let Some(LastSent { application, .. }) = self.sent.swap_remove(record.uid()) else {
            return;
        };
        cx.send(Update::Release(si::AllocationRelease {
            application_id: application.to_string(),
            termination_type: si::TerminationType::StoppedByRm.into(),
            allocation_key: record.uid().to_string(),
            ..Default::default()
        }));
        self.applications.leave(record, application, cx);
    }

    /// Notes that the core would not take the pod. Returns whether it is one of ours.
    pub fn note_rejected(&mut self, uid: &Uid) -> bool {
        let Some(sent) = self.sent.get_mut(uid) else { return false };
        sent.is_rejected = true;
        !sent.application.is_empty()
    }
}

/// Has the core told of the health of a namespace's pods, if a new budget is the first there.
pub(super) fn budget_added(namespace: &SmolStr, cache: &Cache, cx: &mut Context) {
    if cache.count_budgets(namespace, 2) == 1 {
        for record in cache.select(|record| record.pod.metadata.namespace == *namespace) {
            cx.defer(Task::SyncPod(record.uid().clone()));
        }
    }
}

/// Has a workload's pods read again, if it has changed in something that they take from it.
pub(super) fn workload_changed(new: &Object, old: &Object, cache: &Cache, cx: &mut Context) {
    let passed_on = |workload: &Object| {
        let (pod, mut ask) = (Pod::default(), pb::Ask::default());
        translate::inherit_movable(&mut ask, &pod, workload.metadata());
        (ask, translate::run_limit(&pod, Some(workload)))
    };
    if passed_on(new) == passed_on(old) {
        return;
    }
    let ObjectMeta { namespace, uid, .. } = new.metadata();
    let find = |kind, name: &str| cache.object(&(kind, namespace.clone(), name.into()));
    let is_its = |record: &Record| {
        record.pod.metadata.namespace == *namespace
            && lineage(&record.pod.metadata, find).top.is_some_and(|top| top.metadata().uid == *uid)
    };
    for record in cache.select(is_its) {
        cx.defer(Task::SyncPod(record.uid().clone()));
    }
}

fn read_quota(namespace: Option<&ObjectMeta>) -> NamespaceQuota {
    namespace.map(|it| NamespaceQuota::read(&it.name, &it.annotations)).unwrap_or_default()
}
