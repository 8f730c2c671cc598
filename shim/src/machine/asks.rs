//! Keeping the core told of the cluster's pods.

use std::hash::BuildHasher;

use berth_proto::berth::v1::{self as pb, update::Update};
use berth_proto::si::v1 as si;
use foldhash::HashMap;
use prost::Message;
use smol_str::SmolStr;

use super::applications::Applications;
use super::binds::Binds;
use super::cache::{Cache, Record, Uid};
use super::context::{Context, Mode};
use super::gangs::{self, Gangs};
use super::task::Task;
use crate::objects::{Kind, Namespace};
use crate::rate::{SECOND, Time};
use crate::translate;

/// How far the watch of namespaces may trail that of pods.
const NAMESPACE_LAG: Time = 2 * SECOND;

#[derive(Default)]
pub(super) struct Asks {
    sent: HashMap<Uid, LastSent>,
    pub applications: Applications,
    /// By namespace, pods seen before it. It may set their queue's quota, so they wait for it.
    early: HashMap<SmolStr, Vec<Uid>>,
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
    pub fn sent(&self) -> &HashMap<Uid, LastSent> {
        &self.sent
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

    /// Prepares to tell a new core of every pod, and returns them in the order to sync them:
    /// oldest first, since an application's first pod fixes its queue and user.
    pub fn begin_replay(&mut self, binds: &Binds, cache: &mut Cache, cx: &Context) -> Vec<Uid> {
        let mut order = Vec::with_capacity(cache.pods.len());
        for (uid, record) in &mut cache.pods {
            if record.node.is_empty() {
                record.node = record.pod.spec.node_name.clone();
            }
            let is_placed = !record.node.is_empty() || binds.has_attempt(uid);
            if is_placed && !record.pod.is_finished() && cx.options.schedules(&record.pod) {
                self.applications.force(&record.pod);
            }
            order.push((record.pod.metadata.creation_timestamp, record.arrival, uid.clone()));
        }
        order.sort_unstable();
        order.into_iter().map(|(_, _, uid)| uid).collect()
    }

    pub fn end_replay(&mut self) {
        self.applications.force_no_more();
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
        if !cx.is_live {
            return;
        }
        let is_ours = cx.options.schedules(pod);
        let takes_room = !node.is_empty() && !pod.is_finished();
        let wants_room =
            record.is_pending() && (is_ours || !pod.status.nominated_node_name.is_empty());
        if !takes_room && !wants_room {
            // The gang learns first that the member has finished, or the core would hold room for it.
            let finished = is_ours.then(|| gangs::finished_membership(pod)).flatten();
            gangs.join(record, finished.as_ref(), cache, cx);
            self.release(record, cx);
            binds.end(uid, cache, cx);
            return gangs.set_membership(record, finished, cx);
        }

        // A running pod cannot leave its queue by changing its labels.
        let application = match self.sent.get(uid) {
            Some(sent) if takes_room => sent.application.clone(),
            _ if is_ours => self.applications.id_for(pod),
            _ => SmolStr::default(),
        };
        let class = cache.get(Kind::PriorityClass, "", &pod.spec.priority_class_name);
        let mut ask = translate::ask(pod, &application, class);
        let profile = translate::profile(pod);
        let membership = match application.is_empty() {
            true => None,
            false => gangs.membership(pod, cache, &mut ask.warnings),
        };
        // The core made the nominations of its own pods, so they are no news to it.
        let is_own = cx.mode == Mode::Schedule && !application.is_empty();
        let nominated = (!is_own).then_some(&pod.status.nominated_node_name);
        let encoded = (ask.encode_to_vec(), profile.encode_to_vec());
        let fingerprint = self.hasher.hash_one((encoded, &membership, nominated));
        match self.sent.get(uid) {
            Some(sent) if sent.fingerprint == fingerprint && sent.node == *node => return,
            // The decision was for the pod as it was. The core hears of the change once that is settled.
            Some(_) if binds.has_attempt(uid) => return binds.withdraw(uid, cache, cx),
            Some(sent) if sent.application != application => self.release(record, cx),
            _ => {}
        }

        let originator = self.applications.join(record, &application, cache, cx);
        if gangs.join(record, membership.as_ref(), cache, cx) {
            // Members that came before their application's task groups now join the gang.
            let pods = self.applications.pods_of(&application);
            pods.for_each(|uid| cx.defer(Task::SyncPod(uid.clone())));
        }
        let decision = binds.decision(uid);
        let allocation = si::Allocation {
            originator,
            node_id: decision.map_or(node.as_str(), |it| &it.node).into(),
            task_group_name: membership.iter().map(|it| it.member.group.as_str()).collect(),
            placeholder: membership.is_some() && translate::is_placeholder(pod),
            ..ask.allocation.take().unwrap_or_default()
        };
        let ask = pb::Ask {
            allocation: Some(allocation),
            profile: cx.outbox.profiles.intern(profile),
            gang: membership.iter().map(|it| it.member.id.as_str()).collect(),
            started_unix_nanos: translate::started(pod),
            nominated_node: pod.status.nominated_node_name.to_string(),
            decision_in_flight: decision.map_or(0, |it| it.id),
            volumes_in_flight: decision.map(|it| it.volumes.clone()).unwrap_or_default(),
            ..ask
        };
        cx.send(Update::Ask(ask));
        let sent = LastSent { fingerprint, node: node.clone(), application, is_rejected: false };
        self.sent.insert(uid.clone(), sent);
        gangs.set_membership(record, membership, cx);
    }

    /// Takes the pod off the core's books, and its application too if it was the last.
    pub fn release(&mut self, record: &Record, cx: &mut Context) {
        let Some(LastSent { application, .. }) = self.sent.remove(record.uid()) else { return };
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
