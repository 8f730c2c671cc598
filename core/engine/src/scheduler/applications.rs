//! Applications, admitted or not, and the queue file that decides which.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Engine;
use crate::config::PartitionConfig;
use crate::event::{Cause, Event, ObjectKind, ObjectRef};
use crate::ids::PodId;
use crate::ledger::{Owner, PodState, Refusal};
use crate::model::{Application, Name, Output};

/// An application that no queue admits. A session keeps it, in case the queue file changes.
pub(super) struct Unadmitted {
    application: Application,
    refusal: Arc<Refusal>,
    pods: BTreeSet<PodId>,
}

impl Engine {
    pub(super) fn add_application(&mut self, application: Application) {
        if let Some(app) = self.queues.find_application(&application.id).filter(|_| !self.is_si()) {
            let queue = self.queues.path(self.queues.leaf_of(app)).clone();
            return self.outputs.push(Output::ApplicationAccepted { id: application.id, queue });
        }
        let (id, now) = (application.id.clone(), self.now());
        let earlier = self.unadmitted.remove(&id);
        let pods = earlier.as_ref().map(|earlier| earlier.pods.clone()).unwrap_or_default();
        let owner =
            match self.queues.add_application(&application, self.cluster.resources_mut(), now) {
                Ok(app) => {
                    self.declare_placeholder_gang(&application);
                    Owner::App(app)
                }
                Err(reason) => {
                    if let Some(earlier) =
                        earlier.filter(|earlier| earlier.refusal.reason == reason)
                    {
                        self.unadmitted.insert(id, Unadmitted { application, ..earlier });
                        return;
                    }
                    self.reject(&id, &reason);
                    if self.is_si() {
                        return;
                    }
                    let refusal = Arc::new(Refusal { application: id.clone(), reason });
                    let kept =
                        Unadmitted { application, refusal: refusal.clone(), pods: BTreeSet::new() };
                    self.unadmitted.insert(id, kept);
                    Owner::Unadmitted(refusal)
                }
            };
        for pod in pods {
            self.rewrite(pod, |engine| {
                engine.ledger.pod_mut(pod).owner = owner.clone();
                engine.join_owner(pod);
            });
        }
    }

    fn reject(&mut self, id: &Name, reason: &str) {
        self.outputs
            .push(Output::ApplicationRejected { id: id.clone(), reason: reason.to_owned() });
        self.outputs.push(Output::Event(Event {
            time: self.now(),
            regarding: ObjectRef::named(ObjectKind::Application, id.clone()),
            cause: Cause::ApplicationRejected { reason: reason.into() },
        }));
    }

    pub(super) fn remove_application(&mut self, id: &Name) {
        self.remove_pods(self.pods_of(id), "the application was removed");
        self.unadmitted.remove(id);
        if let Some(app) = self.queues.find_application(id) {
            self.queues.remove_application(app, self.now());
        }
        if self.is_si() {
            self.retract_gang(id);
        }
    }

    pub(super) fn configure(&mut self, config: Arc<PartitionConfig>) {
        let now = self.now();
        self.cluster.set_node_order(&config.node_order);
        self.queues.configure(config, self.cluster.resources_mut(), now);
        let waiting: Vec<_> =
            self.unadmitted.values().map(|kept| kept.application.clone()).collect();
        waiting.into_iter().for_each(|application| self.add_application(application));
        self.changes += 1;
        self.preemption.forget_rankings();
        self.watch_all_quotas();
    }

    pub(super) fn owner_named(&self, application: &Name) -> Result<Owner, String> {
        if application.is_empty() {
            return Ok(Owner::Foreign);
        }
        let unadmitted =
            || self.unadmitted.get(application).map(|kept| Owner::Unadmitted(kept.refusal.clone()));
        let owner = self.queues.find_application(application).map(Owner::App).or_else(unadmitted);
        owner.ok_or_else(|| format!("there is no application {application}"))
    }

    /// Empty for another scheduler's pod.
    pub(super) fn application_of(&self, id: PodId) -> Name {
        match &self.ledger.pod(id).owner {
            Owner::Foreign => Name::default(),
            Owner::App(app) => self.queues.application_id(*app).clone(),
            Owner::Unadmitted(refusal) => refusal.application.clone(),
        }
    }

    /// Those on no node come first, so that removing them in order places none on the way.
    pub(super) fn pods_of(&self, application: &Name) -> Vec<PodId> {
        let mut pods: Vec<_> = match self.queues.find_application(application) {
            Some(app) => self.directory.pods_of(app).to_vec(),
            None => self
                .unadmitted
                .get(application)
                .into_iter()
                .flat_map(|kept| &kept.pods)
                .copied()
                .collect(),
        };
        pods.sort_by_key(|pod| self.ledger.pod(*pod).state == PodState::Bound);
        pods
    }

    pub(super) fn join_owner(&mut self, id: PodId) {
        match &self.ledger.pod(id).owner {
            Owner::Foreign => {}
            Owner::App(app) => {
                self.directory.list(*app, id);
                self.queues.pod_added(*app, self.ledger.now);
            }
            Owner::Unadmitted(refusal) => {
                self.unadmitted
                    .get_mut(&refusal.application)
                    .into_iter()
                    .for_each(|kept| _ = kept.pods.insert(id));
            }
        }
    }

    pub(super) fn leave_owner(&mut self, id: PodId) {
        match &self.ledger.pod(id).owner {
            Owner::Foreign => {}
            Owner::App(app) => {
                self.directory.unlist(*app, id);
                self.queues.pod_removed(*app, self.ledger.now);
            }
            Owner::Unadmitted(refusal) => {
                self.unadmitted
                    .get_mut(&refusal.application)
                    .into_iter()
                    .for_each(|kept| _ = kept.pods.remove(&id));
            }
        }
    }
}
