//! Hands the time, the cluster's reports and the core's replies to the parts that they concern.

use std::sync::Arc;

use berth_proto::berth::v1::{self as pb, reply::Reply, update::Update};

use super::cache::{self, Uid};
use super::runs::Owners;
use super::task::Task;
use super::{Batch, Mode, Shim, history};
use crate::backend::{Report, Time, Why};
use crate::objects::{Kind, Object, Pod};

impl Shim {
    /// Moves the clock forward, and does what has come due.
    pub fn advance_to(&mut self, now: Time) {
        self.cx.now = self.cx.now.max(now);
        if self.history.next_at().is_some_and(|due| due <= self.cx.now) {
            self.history.ask(&mut self.cx);
        }
        self.run_tasks();
    }

    pub(super) fn run_tasks(&mut self) {
        while let Some(task) = self.cx.pop_due_task() {
            let Self { cx, cache, asks, gangs, binds, evictions, statuses, .. } = self;
            match task {
                Task::Outwaited => self.session.outwaited(cx),
                Task::Audit => self.audit.start(asks, cache, cx),
                Task::SyncPod(uid) => asks.sync(&uid, gangs, binds, cache, cx),
                Task::AdmitEarlyPods(namespace) => asks.admit_early_pods(&namespace, cx),
                Task::AdvanceBind(uid) => binds.advance(&uid, cache, cx),
                Task::CheckPrebind(uid) => binds.check_prebind(&uid, cache, cx),
                Task::ReleaseClaims(pod) => self.claims.release(&pod, &[], cache, cx),
                Task::TendClaim(key) => self.claims.tend(&key, binds, cache, cx),
                Task::Fence(uid, node) => statuses.fence(&uid, &node, cache, cx),
                Task::Nominate(uid, node) => statuses.nominate(&uid, node, cache, cx),
                Task::QueueStatus(uid) => statuses.enqueue(&uid, cache, cx),
                Task::Remove(removal) => evictions.enqueue(removal, cx),
                Task::Prepare(preparation) => cx.preparations.push_back(preparation),
                Task::ReviewVictims => evictions.victims.review(gangs, binds, cache, cx),
                Task::ReviewGang(gang) => gangs.review(&gang, cache, cx),
                Task::ExpireHistory(gang) => gangs.expire_history(&gang, cx),
                Task::TendPlaceholders(gang) => gangs.tend_placeholders(&gang, cx),
                Task::ShadowCheck(uid) => self.shadow.enqueue(uid, cache, cx),
                Task::Publish(event) => self.events.publish(*event, asks, &self.config, cache, cx),
                Task::RepeatJobEvents => self.events.repeat_for_jobs(cache, cx),
            }
        }
    }

    pub fn set_queues(&mut self, text: String) {
        self.config.set(text, &self.cache, &mut self.cx);
    }

    /// Notes that the core refused the queue file that a session was opened with. Returns whether
    /// that file had been taken for good.
    pub fn queues_refused(&mut self, error: &str) -> bool {
        let was_good = self.config.refused(error, &mut self.cx);
        self.run_tasks();
        was_good
    }

    pub fn report(&mut self, report: Report) {
        // A run on files says so in its notes.
        if let (Report::Applied(object), false) = (&report, self.cx.options.is_snapshot) {
            self.unknown_fields.note(object);
        }
        match report {
            Report::Listing(kind) => self.cache.begin_list(kind),
            Report::Forbidden(kind, refusal) => self.cache.refuse(kind, refusal),
            Report::Unserved(kind) => self.cache.note_unserved(kind),
            Report::CaughtUp(kind) => self.cache.catch_up(kind),
            Report::Listed(kind) => {
                self.cache.end_list(kind).iter().for_each(|object| self.deleted(object));
                self.config.vet(&self.cache, &self.cx);
                self.gangs.access_changed(kind, &self.cache, &mut self.cx);
                self.asks.note_device_access(&self.cache, &mut self.cx);
            }
            Report::Applied(Object::Pod(pod)) => self.pod_applied(pod),
            Report::Applied(object) => self.object_applied(&object),
            Report::Deleted(object) => self.deleted(&object),
            Report::ServerTime(time) => self.history.skew = Some(time.saturating_sub(self.cx.now)),
            Report::Slow(id) => self.lanes.set_aside(id, &self.cache, &self.cx),
            Report::Written(id, outcome) => self.written(id, outcome),
        }
        self.run_tasks();
        self.send_state_when_ready(Some);
    }

    fn pod_applied(&mut self, pod: Arc<Pod>) {
        let Self { cx, cache, asks, gangs, binds, .. } = self;
        let (uid, is_shadow) = (pod.metadata.uid.clone(), cx.mode == Mode::Shadow && cx.is_live);
        if !cache.apply_pod(pod, is_shadow) {
            return;
        }
        if is_shadow {
            self.shadow.pod_changed(&uid, cache, cx);
        }
        if !asks.hold_if_early(&uid, cache, cx) {
            asks.sync(&uid, gangs, binds, cache, cx);
        }
        self.runs.pod_changed(&uid, Owners { asks, gangs, cache }, cx);
        binds.advance(&uid, cache, cx);
        binds.prebinds.wake_pod(&uid, cx);
        self.statuses.enqueue(&uid, cache, cx);
    }

    fn deleted(&mut self, object: &Object) {
        match object {
            Object::Pod(pod) => self.pod_deleted(&pod.metadata.uid),
            other => self.object_deleted(other),
        }
        self.run_tasks();
    }

    fn pod_deleted(&mut self, uid: &Uid) {
        let Some(record) = self.cache.pods.swap_remove(uid) else { return };
        let owners = Owners { asks: &self.asks, gangs: &self.gangs, cache: &self.cache };
        self.runs.pod_deleted(&record, owners, &mut self.cx);
        self.asks.release(&record, &mut self.cx);
        self.binds.end(&record, &self.cache, &mut self.cx);
        self.gangs.pod_deleted(&record, &self.cache, &mut self.cx);
        self.statuses.forget(uid);
        self.shadow.pod_left(&record.pod, self.cx.now);
    }

    fn object_applied(&mut self, object: &Object) {
        let old = self.cache.insert(object.clone());
        let assumed = self.claims.changed(object, &mut self.cache, &mut self.cx);
        if self.cx.is_live {
            let told = assumed.as_ref().or(old.as_ref());
            if let Some(update) = cache::announcement(object)
                && told.and_then(cache::announcement).as_ref() != Some(&update)
            {
                self.cx.send(update);
                if let (Object::Node(node), Some(_)) = (object, &old) {
                    self.shadow.node_changed(&node.metadata.name, &self.cx);
                }
            }
            let (metadata, before) = (object.metadata(), old.as_ref().map(Object::metadata));
            match object.kind() {
                Kind::Namespace => {
                    self.asks.namespace_applied(metadata, before, &self.cache, &mut self.cx);
                }
                Kind::PodDisruptionBudget if before.is_none() => {
                    super::asks::budget_added(&metadata.namespace, &self.cache, &mut self.cx);
                }
                _ if let Some(old) = old.as_ref().filter(|_| object.adapter().is_some()) => {
                    super::asks::workload_changed(object, old, &self.cache, &mut self.cx);
                }
                _ => {}
            }
            self.gangs.object_applied(object, &self.cache, &mut self.cx);
        }
        self.object_changed(object);
    }

    fn object_deleted(&mut self, object: &Object) {
        if !self.cache.remove(object) {
            return;
        }
        self.gangs.statuses.object_deleted(object);
        self.claims.changed(object, &mut self.cache, &mut self.cx);
        if let Object::Node(node) = object {
            self.cx.send(Update::RemoveNode(node.metadata.name.to_string()));
            self.shadow.node_changed(&node.metadata.name, &self.cx);
        } else if let Some(twin) = self.cache.twin_of(object).and_then(cache::announcement) {
            self.cx.send(twin);
        } else if let Some(removal) = crate::translate::shared_object(object, true) {
            self.cx.send(Update::Object(Box::new(removal)));
        }
        self.object_changed(object);
    }

    fn object_changed(&mut self, object: &Object) {
        match object.kind() {
            Kind::ConfigMap => {
                if !history::slot_changed(&object.metadata().name, &self.cache, &mut self.cx) {
                    self.config.read_config_maps(&self.cache, &mut self.cx);
                }
            }
            Kind::Namespace => self.asks.admit_early_pods(&object.metadata().name, &mut self.cx),
            _ => self.binds.prebinds.wake(&cache::key(object), &mut self.cx),
        }
    }

    /// Takes the core's welcome. If the cluster can be sent now, `send` is offered each batch as
    /// it fills, so that the core can work meanwhile. A batch that it gives back waits to be polled.
    pub fn welcome(&mut self, send: impl FnMut(Batch) -> Option<Batch>) {
        if self.session.welcome(&mut self.cx) {
            self.config.welcomed();
            self.send_state_when_ready(send);
        }
    }

    pub fn replies(&mut self, replies: pb::Replies) {
        if replies.welcome.is_some() {
            self.welcome(Some);
        }
        let trace = Arc::new(replies.trace);
        for reply in replies.replies.into_iter().filter_map(|reply| reply.reply) {
            let Self { cx, cache, asks, gangs, binds, evictions, statuses, .. } = self;
            match reply {
                Reply::Configured(answer) => {
                    if answer.error.is_empty() {
                        asks.applications.announce_all(cache, cx);
                    }
                    self.config.answered(answer);
                }
                Reply::Application(status) => {
                    let id = status.update.as_ref().map(|it| it.application_id.clone());
                    asks.applications.placed(status);
                    let owners = Owners { asks, gangs, cache };
                    self.runs.application_placed(&id.unwrap_or_default(), owners, cx);
                }
                Reply::Charged(it) => self.runs.charged(it, Owners { asks, gangs, cache }, cx),
                Reply::Checkpoint(checkpoint) => self.history.answered(checkpoint, cache, cx),
                Reply::PlacementNote(note) => asks.applications.take_note(note, cache, cx),
                Reply::Rejection(rejection) => self.rejected(rejection),
                Reply::Books(books) => self.audit.compare(books, asks, cx),
                Reply::Verdict(verdict) => {
                    if let Some(uid) = self.shadow.take_verdict(verdict, cache, cx) {
                        asks.sync(&uid, gangs, binds, cache, cx);
                    }
                    self.shadow.ask_next(cache, cx);
                }
                _ if cx.mode != Mode::Schedule => {}
                Reply::Decision(decision) => {
                    let charge = asks.charge_for(&decision, gangs);
                    let is_too_late = evictions.victims.forestalls(&decision, gangs);
                    if let Some(uid) = binds.start(decision, charge, &trace, cache, cx) {
                        statuses.cancel(&uid);
                        if is_too_late {
                            binds.refuse(&uid, "the rest of its gang is being evicted", cache, cx);
                        }
                    }
                }
                Reply::Withdrawal(withdrawal) => binds.withdrawn(&withdrawal, cache, cx),
                Reply::Waiting(waiting) => {
                    let reason = waiting.reason();
                    let uid = Uid::from(waiting.key);
                    self.release_claims(&uid, &waiting.pinning_claims);
                    self.mark_waiting(&uid, reason, waiting.message);
                }
                Reply::Estimate(estimate) => statuses.mark_estimate(estimate, cache, cx),
                Reply::Nomination(pb::Nomination { key, node }) => {
                    let uid = Uid::from(key);
                    evictions.nominated(&uid, &node, binds, cache);
                    statuses.nominate(&uid, node.into(), cache, cx);
                }
                Reply::Evict(release) => evictions.release(release, statuses, binds, cache, cx),
                Reply::DeleteVictim(victim) => {
                    evictions.preempt(victim.allocation_key.into(), true, binds, cache, cx);
                }
                Reply::AbsentMembers(absent) => gangs.members_absent(absent, cx),
                Reply::Event(event) => self.events.publish(event, asks, &self.config, cache, cx),
                Reply::Synced(_) => {}
            }
            self.run_tasks();
        }
    }

    fn rejected(&mut self, rejection: pb::Rejection) {
        let (kind, pb::Rejection { id, reason, .. }) = (rejection.kind(), rejection);
        if kind == pb::rejection::Kind::Application {
            // Its pods are told, and it is tried again when the queues change.
            return tracing::debug!(id, reason, "no queue admits an application");
        }
        self.cx.metrics.bad_objects.inc();
        tracing::warn!(kind = kind.as_str_name(), id, reason, "the core rejected an object");
        let id = Uid::from(id);
        if kind == pb::rejection::Kind::Node {
            self.audit.excuse_node(id);
        } else if kind == pb::rejection::Kind::Ask
            && self.asks.note_rejected(&id)
            && self.cx.mode == Mode::Schedule
        {
            self.mark_waiting(&id, pb::waiting::Reason::Unsupported, reason);
        }
    }

    /// Frees what an earlier attempt has left allocated for a pod that now waits, since it may keep
    /// out the very pods that this one waits for.
    fn release_claims(&mut self, uid: &Uid, pinning: &[String]) {
        if self.binds.is_undecided(uid, &self.cache)
            && let Some(pod) = self.cache.pods.get(uid).map(|record| record.pod.clone())
        {
            self.claims.release(&pod, pinning, &mut self.cache, &mut self.cx);
        }
    }

    fn mark_waiting(&mut self, uid: &Uid, reason: pb::waiting::Reason, message: String) {
        if !self.binds.has_attempt(uid) {
            self.gangs.note_waiting(uid, (reason, &message), &mut self.cx);
            let why = Why { reason: reason.condition_reason(), message };
            self.statuses.mark_waiting(uid, why, &self.cache, &mut self.cx);
        }
    }

    /// Sends the whole cluster, once a new session has caught up and every kind is listed.
    fn send_state_when_ready(&mut self, mut send: impl FnMut(Batch) -> Option<Batch>) {
        if !self.session.go_live(&self.cache, &mut self.cx) {
            return;
        }
        self.config.offer(&mut self.cx);
        self.cache.announcements().for_each(|update| self.cx.send(update));
        for uid in self.asks.begin_replay(&self.binds, &mut self.cache, &self.cx) {
            self.asks.sync(&uid, &mut self.gangs, &mut self.binds, &self.cache, &mut self.cx);
            if self.cx.mode == Mode::Shadow {
                self.shadow.pod_changed(&uid, &mut self.cache, &mut self.cx);
            }
            self.run_tasks();
            self.cx.outbox.offer(&mut send);
        }
        self.gangs.review_all(&self.cache, &mut self.cx);
        self.binds.advance_all(&self.cache, &mut self.cx);
        self.claims.resume(&self.cache, &mut self.cx);
        self.run_tasks();
        self.history.replay(&self.cache, &mut self.cx);
        let owners = Owners { asks: &self.asks, gangs: &self.gangs, cache: &self.cache };
        self.runs.replay(owners, &mut self.cx);
        self.cx.send(Update::StateComplete(pb::StateComplete {}));
        self.history.ask(&mut self.cx);
        self.evictions.victims.adopt(&self.gangs, &self.cache, &mut self.cx);
        super::audit::schedule(&mut self.cx);
        tracing::info!(pods = self.cache.pods.len(), "sending the cluster to the core");
    }
}
