//! Pods as they arrive and change.

use std::sync::Arc;

use super::Engine;
use crate::event::Cause;
use crate::ids::PodId;
use crate::ledger::{Departure, Owner, Pod, PodState, Role};
use crate::model::{
    Ask, AskExtras, Assignment, Name, NodeSelector, NodeTerm, Operator, Output, Profile,
    Requirement,
};

type InFlight = Option<(u64, Assignment)>;

impl Engine {
    pub(super) fn ask(&mut self, mut ask: Ask) {
        if let Some(node) = ask.extras.as_ref().and_then(|extras| extras.required_node.as_ref()) {
            confine_to(&mut ask.profile, node);
        }
        let outcome =
            self.vet(&ask).and_then(|owner| match self.directory.find(&self.ledger, &ask.key) {
                Some(id) => self.update_pod(id, owner, &mut ask),
                None => {
                    self.add_pod(owner, &mut ask);
                    Ok(())
                }
            });
        if let Err(reason) = outcome {
            self.outputs.push(Output::AskRejected {
                application: ask.application,
                key: ask.key,
                reason,
            });
        }
    }

    fn vet(&self, ask: &Ask) -> Result<Owner, String> {
        let owner = self.owner_named(&ask.application)?;
        if !self.is_si() {
            return Ok(owner);
        }
        let lacks_group =
            ask.extras.as_ref().is_some_and(|it| it.placeholder && it.task_group.is_empty());
        match &ask.node {
            Some(node) if self.cluster.find_node(node).is_none() => {
                Err(format!("there is no node {node}"))
            }
            None if matches!(owner, Owner::Foreign) => {
                Err("a foreign allocation needs a node".to_owned())
            }
            _ if lacks_group => Err("a placeholder needs a task group".to_owned()),
            _ => Ok(owner),
        }
    }

    fn add_pod(&mut self, owner: Owner, ask: &mut Ask) {
        let (warnings, in_flight) = take_news(ask);
        let now = self.now();
        let extras = ask.extras.take().map(Arc::<AskExtras>::from);
        let is_placeholder = extras.as_ref().is_some_and(|extras| extras.placeholder);
        let pod = Pod {
            key: ask.key.clone(),
            name: std::mem::take(&mut ask.name),
            owner,
            role: if is_placeholder { Role::Placeholder } else { Role::Real },
            priority: ask.priority,
            created: ask.created.map_or(now, |created| created.min(now)),
            preemptible: ask.preemptible,
            may_preempt: ask.may_preempt,
            originator: ask.originator,
            gated: ask.gated,
            extras,
            ..Pod::default()
        };
        let id = self.register(pod, &ask.profile);
        if ask.terminating {
            self.set_departure(id, Departure::Terminating);
        }
        self.warn(id, warnings);
        match &ask.node {
            Some(node) => self.accept_placement(id, node, in_flight),
            None => {
                self.note_earlier_nomination(id);
                self.await_turn(id);
            }
        }
    }

    /// Enters a pod in every record, idle.
    pub(super) fn register(&mut self, pod: Pod, profile: &Arc<Profile>) -> PodId {
        let (id, sequence) = self.directory.add(&pod.key);
        self.cluster.add_pod(id, profile, pod.priority);
        *self.ledger.pod_mut(id) = Pod { sequence, state: PodState::Idle, ..pod };
        self.join_owner(id);
        if self.ledger.pod(id).extras.is_some() {
            self.join_gang(id);
        }
        id
    }

    fn update_pod(&mut self, id: PodId, owner: Owner, ask: &mut Ask) -> Result<(), String> {
        let (warnings, in_flight) = take_news(ask);
        if self.is_si() {
            self.resize(id, ask)?;
        } else {
            self.revise(id, owner, ask);
            self.warn(id, warnings);
        }
        let is_final = self.is_si() && self.ledger.pod(id).state.is_placed();
        if let Some(node) = ask.node.as_ref().filter(|_| !is_final) {
            self.accept_placement(id, node, in_flight);
        }
        Ok(())
    }

    /// All that si.v1 lets a known key change.
    fn resize(&mut self, id: PodId, ask: &Ask) -> Result<(), String> {
        let (application, old) = (self.application_of(id), self.cluster.profile_of(id));
        if application != ask.application {
            let holder = if application.is_empty() {
                "a foreign allocation".to_owned()
            } else {
                format!("application {application}")
            };
            return Err(format!("duplicate key: {} belongs to {holder}", ask.key));
        }
        if old.request != ask.profile.request {
            let profile =
                Arc::new(Profile { request: ask.profile.request.clone(), ..Profile::clone(old) });
            self.rewrite(id, |engine| engine.reshape(id, &profile));
        }
        Ok(())
    }

    fn revise(&mut self, id: PodId, owner: Owner, ask: &mut Ask) {
        if ask.terminating {
            self.set_departure(id, Departure::Terminating);
        }
        let extras = ask.extras.take().map(Arc::<AskExtras>::from);
        let pod = self.ledger.pod(id);
        let changes_owner = self.application_of(id) != ask.application;
        let changes_shape =
            pod.priority != ask.priority || *self.cluster.profile_of(id) != ask.profile;
        let bearing = |extras| bearing_of(extras, matches!(owner, Owner::Foreign));
        let changes_standing = (pod.gated, pod.may_preempt) != (ask.gated, ask.may_preempt)
            || bearing(&pod.extras) != bearing(&extras);

        let started = extras.as_ref().and_then(|extras| extras.started);
        let pod = self.ledger.pod_mut(id);
        (pod.preemptible, pod.originator) = (ask.preemptible, ask.originator);
        pod.started = started.unwrap_or(pod.started);
        if !(changes_owner || changes_shape || changes_standing) {
            return;
        }
        self.rewrite(id, |engine| {
            let changes_gang =
                changes_owner || gang_in(&engine.ledger.pod(id).extras) != gang_in(&extras);
            if changes_gang {
                engine.leave_gang(id);
            }
            let pod = engine.ledger.pod_mut(id);
            (pod.priority, pod.gated, pod.may_preempt) = (ask.priority, ask.gated, ask.may_preempt);
            pod.extras = extras;
            if changes_owner {
                engine.leave_owner(id);
                engine.ledger.pod_mut(id).owner = owner;
                engine.join_owner(id);
            }
            if changes_gang {
                engine.join_gang(id);
            }
            if changes_shape {
                engine.reshape(id, &ask.profile);
            }
        });
    }

    /// Makes a change while the pod is idle, and then puts it back on its node or in line.
    pub(super) fn rewrite(&mut self, id: PodId, change: impl FnOnce(&mut Self)) {
        let (state, node) = (self.ledger.pod(id).state, self.cluster.node_of(id));
        let (size, assignment) = (self.cluster.size_of(id).clone(), self.cluster.assignment_of(id));
        self.stand_down(id);
        change(self);
        let Some(node) = node else { return self.await_turn(id) };
        self.cluster.restore(id, node, assignment);
        self.occupy(id, state);
        if size != *self.cluster.size_of(id) {
            self.note_forced(id, node);
        }
    }

    pub(super) fn reshape(&mut self, id: PodId, profile: &Arc<Profile>) {
        let pod = self.ledger.pod(id);
        self.cluster.remove_pod(id);
        self.cluster.add_pod(id, profile, pod.priority);
        if pod.departure == Departure::Terminating {
            self.cluster.set_terminating(id);
        }
    }

    /// What the cluster shows is accepted, whatever the room and the quota.
    pub(super) fn accept_placement(&mut self, id: PodId, name: &Name, in_flight: InFlight) {
        let node = self.cluster.node_slot(name);
        let state = self.ledger.pod(id).state;
        if self.cluster.node_of(id) == Some(node) {
            match in_flight {
                None if state != PodState::Bound => self.confirm(id),
                _ => {}
            }
            return;
        }
        if state != PodState::Idle {
            self.stand_down(id);
        }
        let (state, assignment) = match in_flight {
            Some((decision, assignment)) => {
                (PodState::Decided { decision, withdrawn: false }, assignment)
            }
            None => (PodState::Bound, Assignment::default()),
        };
        self.cluster.restore(id, node, assignment);
        let now = self.now();
        let pod = self.ledger.pod_mut(id);
        pod.started = pod.extras.as_ref().and_then(|extras| extras.started).unwrap_or(now);
        self.occupy(id, state);
        self.touch_gang_of(id);
        self.note_forced(id, node);
        if self.is_si() && self.ledger.pod(id).app().is_some() {
            self.announce(id, node, 0);
        }
    }

    fn warn(&mut self, id: PodId, warnings: Vec<String>) {
        for message in warnings {
            self.raise(id, Cause::InvalidDeclaration { message: message.into() });
        }
    }
}

/// The parts of an ask that are acted on once, and not kept.
fn take_news(ask: &mut Ask) -> (Vec<String>, InFlight) {
    let news = ask
        .extras
        .as_mut()
        .map(|extras| (std::mem::take(&mut extras.warnings), extras.in_flight.take()));
    news.unwrap_or_default()
}

fn gang_in(extras: &Option<Arc<AskExtras>>) -> Option<&Name> {
    extras.as_ref()?.gang.as_ref()
}

/// The extras that decide how a pod waits. Our own pods' nominations are ours to change.
fn bearing_of(extras: &Option<Arc<AskExtras>>, is_foreign: bool) -> [Option<&Name>; 4] {
    let Some(extras) = extras else { return [None; 4] };
    let group = Some(&extras.task_group).filter(|group| !group.is_empty());
    let nominated = extras.nominated_node.as_ref().filter(|_| is_foreign);
    [extras.gang.as_ref(), group, extras.required_node.as_ref(), nominated]
}

/// Gives the profile the affinity that a DaemonSet's pods come with, if it lacks it.
fn confine_to(profile: &mut Arc<Profile>, node: &Name) {
    let by_name = Requirement {
        key: "metadata.name".into(),
        operator: Operator::In,
        values: vec![node.clone()],
    };
    let is_confined =
        |selector: &NodeSelector| selector.terms.iter().all(|term| term.fields.contains(&by_name));
    if profile.rules.required_nodes.as_ref().is_some_and(is_confined) {
        return;
    }
    let rules = Arc::make_mut(&mut Arc::make_mut(profile).rules);
    let selector = rules
        .required_nodes
        .get_or_insert_with(|| NodeSelector { terms: vec![NodeTerm::default()] });
    selector.terms.iter_mut().for_each(|term| term.fields.push(by_name.clone()));
}
