//! The life of a session with the core, and what the core says in it.

use std::sync::Arc;

use berth_proto::berth::v1::{self as pb, object_ref, reply::Reply, update::Update};
use smol_str::SmolStr;

use super::{Shim, Timer};
use crate::backend::{Time, Why};
use crate::events::Reference;
use crate::objects::{Kind, ObjectMeta};
use crate::rate::nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Schedule,
    /// Mirrors the cluster to the core, and writes nothing.
    Observe,
    /// Observes, and checks another scheduler's work.
    Shadow,
}

/// What a new leader must do before its view of the cluster can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CatchUp {
    #[default]
    Nothing,
    /// The view may be behind the last leader's binds.
    Refresh,
    /// Some of those binds may not even have landed yet.
    OutwaitAndRefresh,
}

#[derive(Default)]
pub(super) struct Session {
    stage: Stage,
    catch_up: CatchUp,
    /// Tells the outcomes of earlier sessions' writes from this one's.
    pub number: u64,
    broken: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Closed,
    Greeting,
    /// Until then, a predecessor's bind can land.
    Refreshing {
        doubt_until: Option<Time>,
    },
    Outwaiting {
        until: Time,
    },
    AwaitingLists,
    Live,
}

impl Shim {
    pub fn lead(&mut self, catch_up: CatchUp) {
        self.session.catch_up = self.session.catch_up.max(catch_up);
    }

    /// Another leader may use the room of every decision not yet bound.
    pub fn stand_by(&mut self) {
        self.close_session();
        self.withdraw_flights();
    }

    /// Whether a standby could take over: it has listed every kind, and has a queue file to start with.
    pub fn could_lead(&self) -> bool {
        self.mirror.was_complete
            && (self.options.check_queues.is_none() || self.config.has_good_file())
    }

    pub fn is_live(&self) -> bool {
        self.session.stage == Stage::Live
    }

    /// The session must be closed and another opened.
    pub fn is_broken(&self) -> bool {
        self.session.broken
    }

    /// Opens a session, if enough is known to do so.
    pub fn hello(&mut self, epoch: u64) -> Option<pb::Hello> {
        let queues =
            (self.mirror.is_complete() && !self.is_stopping()).then(|| self.config.open())??;
        self.session.stage = Stage::Greeting;
        self.victims.note_epoch(epoch);
        let identity = self.mirror.get(Kind::Namespace, "", "kube-system");
        let mode = match self.mode {
            Mode::Schedule => pb::hello::Mode::Schedule,
            Mode::Observe | Mode::Shadow => pb::hello::Mode::Observe,
        };
        Some(pb::Hello {
            cluster_id: self.options.cluster_id.clone(),
            cluster_uid: identity.map(|it| it.metadata().uid.to_string()).unwrap_or_default(),
            epoch,
            cluster_labels: self.options.cluster_labels.clone(),
            cluster_taints: self.options.cluster_taints.clone(),
            mode: mode.into(),
            queues,
            disable_eviction: self.options.disable_eviction,
            hide_node_details: self.options.hide_node_details,
            identity_verified: self.options.identity_verified,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            ..Default::default()
        })
    }

    /// Drops all that was owed to the core or asked by it, except binds that may have left.
    pub fn close_session(&mut self) {
        let Session { catch_up, number, .. } = self.session;
        self.session = Session { catch_up, number: number + 1, ..Session::default() };
        self.timers.retain(|_, timer| matches!(timer, Timer::RetryBind(_)));
        self.outbox = Default::default();
        self.applications = Default::default();
        self.gangs = Default::default();
        self.audit = Default::default();
        self.shadow = Default::default();
        self.volume_waiters = Default::default();
        self.evictions.clear();
        self.victims.forget_session();
        self.writes.clear_queues();
        self.drop_unsent_flights();
        self.pods.forget_session();
    }

    pub fn replies(&mut self, replies: pb::Replies) {
        if replies.welcome.is_some() && self.session.stage == Stage::Greeting {
            self.welcomed();
        }
        let trace = Arc::new(replies.trace);
        for reply in replies.replies.into_iter().filter_map(|reply| reply.reply) {
            match reply {
                Reply::Configured(answer) => self.configured(answer),
                Reply::Rejection(rejection) => self.rejected(rejection),
                Reply::Books(books) => self.compare_books(books),
                Reply::Verdict(verdict) => self.judged(verdict),
                _ if self.mode != Mode::Schedule => {}
                Reply::Decision(decision) => self.decided(decision, &trace),
                Reply::Withdrawal(withdrawal) => self.withdrawn(&withdrawal),
                Reply::Waiting(waiting) => {
                    let reason = waiting.reason().condition_reason();
                    self.mark_waiting(
                        &waiting.key.into(),
                        Why { reason, message: waiting.message },
                    );
                }
                Reply::Nomination(nomination) => self.nominated(nomination),
                Reply::Evict(release) => self.evict(release),
                Reply::AbsentMembers(absent) => self.members_absent(absent),
                Reply::Event(event) => self.publish(event),
                Reply::Application(_) | Reply::Synced(_) => {}
            }
        }
    }

    /// The core has now fenced off any earlier shim, so the wait for that one's binds starts here.
    fn welcomed(&mut self) {
        self.metrics.sessions.inc();
        self.config.welcomed();
        let deadline = self.now.saturating_add(nanos(self.options.limits.write_deadline));
        self.session.stage = match self.session.catch_up {
            CatchUp::Nothing => Stage::AwaitingLists,
            CatchUp::Refresh => Stage::Refreshing { doubt_until: None },
            CatchUp::OutwaitAndRefresh => Stage::Refreshing { doubt_until: Some(deadline) },
        };
        self.writes.refresh_wanted = self.session.stage != Stage::AwaitingLists;
        self.send_state_when_ready();
    }

    pub(super) fn refreshed(&mut self, began: Time) {
        let Stage::Refreshing { doubt_until } = self.session.stage else { return };
        // A bind can land late only on a pod that is still pending.
        match doubt_until.filter(|until| began < *until && self.has_pending_pods()) {
            Some(until) => {
                tracing::info!("waiting until the last shim's binds can no longer land");
                self.session.stage = Stage::Outwaiting { until };
                self.after(until.saturating_sub(self.now), Timer::Outwaited);
            }
            None => {
                self.session.stage = Stage::AwaitingLists;
                self.send_state_when_ready();
            }
        }
    }

    pub(super) fn outwaited(&mut self) {
        if matches!(self.session.stage, Stage::Outwaiting { until } if until <= self.now) {
            self.session.stage = Stage::Refreshing { doubt_until: None };
            self.writes.refresh_wanted = true;
        }
    }

    pub(super) fn send_state_when_ready(&mut self) {
        if self.session.stage != Stage::AwaitingLists || !self.mirror.is_complete() {
            return;
        }
        self.session.stage = Stage::Live;
        self.session.catch_up = CatchUp::Nothing;
        self.offer_queues();
        self.send_objects();
        self.send_pods();
        self.send(Update::StateComplete(pb::StateComplete {}));
        self.adopt_victims();
        self.schedule_audit();
        tracing::info!(pods = self.pods.records.len(), "sending the cluster to the core");
    }

    fn rejected(&mut self, rejection: pb::Rejection) {
        let (kind, pb::Rejection { id, reason, .. }) = (rejection.kind(), rejection);
        if kind == pb::rejection::Kind::Application {
            // Its pods are told, and it is tried again when the queues change.
            return tracing::debug!(id, reason, "no queue admits an application");
        }
        self.metrics.bad_objects.inc();
        tracing::warn!(kind = kind.as_str_name(), id, reason, "the core rejected an object");
        let id = SmolStr::from(id);
        match kind {
            pb::rejection::Kind::Ask => self.ask_rejected(&id, reason),
            pb::rejection::Kind::Node => self.audit.excuse_node(id),
            _ => {}
        }
    }

    pub(super) fn publish(&mut self, mut event: pb::Event) {
        let is_warning = event.severity() == pb::event::Severity::Warning;
        let related = event.related.take().and_then(|object| self.reference(object, is_warning));
        if let Some(regarding) =
            event.regarding.take().and_then(|it| self.reference(it, is_warning))
        {
            self.events.push(self.reporter.event(event, regarding, related));
        }
    }

    /// The Kubernetes object that stands for one of the core's. Routine news of applications and
    /// queues has none, and stays in the core.
    fn reference(&self, object: pb::ObjectRef, is_warning: bool) -> Option<Reference> {
        let named = |kind: Kind, namespace: &str, name: &str, uid: &str| Reference {
            api_version: kind.api_version(),
            kind: kind.name(),
            namespace: namespace.into(),
            name: name.into(),
            uid: uid.into(),
        };
        let of = |kind, it: &ObjectMeta| named(kind, &it.namespace, &it.name, &it.uid);
        let namespace = &self.options.namespace;
        match object.kind() {
            object_ref::Kind::Pod => {
                Some(named(Kind::Pod, &object.namespace, &object.name, &object.uid))
            }
            object_ref::Kind::Node => Some(named(Kind::Node, "", &object.name, &object.uid)),
            object_ref::Kind::Application if is_warning => {
                Some(of(Kind::Pod, &self.first_pod_of(&object.name)?.metadata))
            }
            object_ref::Kind::Configuration => {
                let source = self.config.source;
                let map = source.and_then(|name| self.mirror.get(Kind::ConfigMap, namespace, name));
                Some(match map {
                    Some(map) => of(Kind::ConfigMap, map.metadata()),
                    None => Reference {
                        api_version: "berth.dev/v1alpha1",
                        kind: "QueueFile",
                        ..named(Kind::ConfigMap, namespace, &self.options.cluster_id, "")
                    },
                })
            }
            _ => None,
        }
    }

    pub(super) fn break_session(&mut self) {
        self.session.broken = true;
    }
}
