//! The engine's turn: inputs in, decisions out.
//!
//! | Module | Decides |
//! |---|---|
//! | `asks`, `releases`, `applications`, `surroundings` | What each input does to the records |
//! | `standing` | How a pod moves between waiting and being on a node |
//! | `turn` | Who is served next |
//! | `binding` | What follows a decision |
//! | `gangs`, `preemption`, `reservation`, `quota_cut` | What is done for those that do not simply fit |
//! | `reports` | When a waiting pod is told why |
//! | `resource_names` | When the names of resources are forgotten |
//! | `lookahead` | What is read early, for speed alone |
//! | `pace`, `timers` | When costly or delayed work is due |

mod applications;
mod asks;
mod binding;
mod directory;
mod gangs;
mod key_table;
mod lookahead;
mod pace;
mod preemption;
mod quota_cut;
mod releases;
mod reports;
mod reservation;
mod resource_names;
mod standing;
mod surroundings;
mod timers;
mod turn;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::cluster::Cluster;
use crate::config::PartitionConfig;
use crate::event::{Cause, Event, ObjectKind, ObjectRef};
use crate::ids::PodId;
use crate::ledger::{Ledger, PodState, Role};
use crate::model::{Dialect, Options};
use crate::model::{Input, Name, Output, Time};
use crate::plan::Planner;
use crate::queue::Queues;
use crate::snapshot::Snapshot;

const MAX_OUTPUTS_RESERVED: usize = 4_096;

/// One partition's scheduler.
#[derive(Default)]
pub struct Engine {
    cluster: Cluster,
    queues: Queues,
    ledger: Ledger,
    directory: directory::Directory,
    unadmitted: BTreeMap<Name, applications::Unadmitted>,
    surroundings: surroundings::Surroundings,
    binding: binding::Binding,
    gangs: gangs::Gangs,
    preemption: preemption::Preemption,
    reservations: reservation::Reservations,
    overdrawn: quota_cut::Overdrawn,
    reports: reports::Reports,
    timers: timers::Timers,
    sweeps: resource_names::Sweeps,
    /// Units that wait for more than one node's room, so that the cluster cannot wake them itself.
    solos: pace::Retries,
    /// How many of our placed pods have each priority.
    priorities: BTreeMap<i32, u32>,
    /// Rises with anything that could make a failed plan succeed.
    changes: u64,
    /// Done in this turn, in pods and nodes looked at.
    work: usize,
    outputs: Vec<Output>,
}

/// How many of each thing an engine holds, for the caller's limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Census {
    pub pods: usize,
    pub nodes: usize,
    pub applications: usize,
    pub gangs: usize,
    pub objects: usize,
}

impl Engine {
    pub fn new(options: Options, config: Arc<PartitionConfig>) -> Self {
        let is_session = options.dialect == Dialect::Session;
        let mut engine = Self { ledger: Ledger::new(options), ..Self::default() };
        engine.ledger.state_complete = !is_session;
        engine.cluster.set_node_order(&config.node_order);
        engine.queues = Queues::new(config, is_session, engine.cluster.resources_mut());
        engine
    }

    pub fn apply(&mut self, input: Input, now: Time) {
        self.set_clock(now);
        self.preemption.note_input();
        self.sweep_resource_names_before(&input);
        match input {
            Input::Ask(ask) => self.ask(ask),
            Input::Release { application, key, kind } => self.release(&application, &key, kind),
            Input::BindResult { decision, key, outcome } => {
                self.bind_result(decision, &key, outcome)
            }
            Input::AddApplication(application) => self.add_application(*application),
            Input::RemoveApplication(id) => self.remove_application(&id),
            Input::Node(update) => self.update_node(*update),
            Input::RemoveNode(name) => self.remove_node(&name),
            Input::Object(object) => self.update_object(*object),
            Input::Gang(gang) => self.declare_gang(*gang),
            Input::RemoveGang(name) => self.retract_gang(&name),
            Input::EvictionRefused { key, message } => self.eviction_refused(&key, message),
            Input::StateComplete => {
                self.ledger.state_complete = true;
                self.watch_all_quotas();
            }
            Input::Configure(config) => self.configure(config),
            Input::Check { key, node } => self.check(key, node),
            Input::ReportWaiting => self.reports.repeat_all(),
        }
        self.queues.drain_outputs(&mut self.outputs);
    }

    /// As [`Engine::apply`] for each in turn, and quicker.
    pub fn apply_all(&mut self, inputs: Vec<Input>, now: Time) {
        let mut inputs = inputs.into_iter();
        while inputs.len() > 0 {
            let count = inputs.len().min(lookahead::LOOKAHEAD);
            self.look_ahead(&inputs.as_slice()[..count]);
            inputs.by_ref().take(count).for_each(|input| self.apply(input, now));
        }
    }

    /// Does about `budget` allocations' worth of work. Returns whether more is left to do at `now`.
    pub fn schedule(&mut self, now: Time, budget: usize) -> bool {
        self.set_clock(now);
        let outputs_from = self.outputs.len();
        self.queues.advance(self.now());
        self.queues.drain_outputs(&mut self.outputs);
        self.retract_gangs_of_ended(outputs_from);
        self.refresh_capacity();
        if self.ledger.state_complete && self.ledger.options.observe_only {
            // A mirror places nothing, but its gangs stand in line so that they can be explained.
            self.review_gangs();
        }
        let more = self.is_scheduling() && self.take_turn(budget);
        self.queues.drain_outputs(&mut self.outputs);
        more
    }

    pub fn take_outputs(&mut self) -> Vec<Output> {
        // The next turn probably says as much, and growing the list would copy it several times.
        let next = Vec::with_capacity(self.outputs.len().min(MAX_OUTPUTS_RESERVED));
        std::mem::replace(&mut self.outputs, next)
    }

    /// When `schedule` next has work without further input.
    pub fn next_deadline(&self) -> Option<Time> {
        let own = [
            self.timers.next(),
            self.solos.next_due(self.changes),
            self.preemption.next_due(self.changes),
            self.reservations.next_due(),
            self.reports.next_due(self.changes),
        ];
        let own = own.into_iter().flatten().filter(|_| self.is_scheduling());
        own.chain(self.queues.next_deadline()).min()
    }

    pub fn snapshot(&mut self) -> Snapshot {
        self.refresh_capacity();
        Snapshot::new(self.cluster.freeze(), self.queues.freeze(), self.ledger.clone())
    }

    /// Each pod's key, with its node once the cluster has confirmed it.
    pub fn books(&self) -> impl Iterator<Item = (&Name, Option<&Name>)> {
        self.ledger.pods().filter(|(_, pod)| pod.role != Role::Absent).map(|(id, pod)| {
            let node = self.cluster.node_of(id).filter(|_| pod.state == PodState::Bound);
            (&pod.key, node.map(|node| self.cluster.node_name(node)))
        })
    }

    pub fn node_names(&self) -> impl Iterator<Item = &Name> {
        self.cluster.nodes().map(|node| self.cluster.node_name(node))
    }

    pub fn census(&self) -> Census {
        Census {
            pods: self.directory.len(),
            nodes: self.surroundings.nodes,
            applications: self.queues.application_count() + self.unadmitted.len(),
            gangs: self.gangs.len(),
            objects: self.surroundings.object_count(),
        }
    }

    fn is_scheduling(&self) -> bool {
        self.ledger.state_complete && !self.ledger.options.observe_only
    }

    fn is_si(&self) -> bool {
        self.ledger.options.dialect == Dialect::Si
    }

    fn now(&self) -> Time {
        self.ledger.now
    }

    /// A wall clock can step back. The engine's does not.
    fn set_clock(&mut self, now: Time) {
        self.ledger.now = self.ledger.now.max(now);
    }

    /// Runs the planner, and returns its answer with the work that it took.
    fn plan<T>(&mut self, plan: impl FnOnce(&mut Planner<'_>) -> T) -> (T, usize) {
        let mut planner = Planner::new(&mut self.cluster, &self.queues, &self.ledger);
        let answer = plan(&mut planner);
        let work = planner.work + pace::WORK_PER_ALLOCATION;
        self.work += work;
        (answer, work)
    }

    fn reference(&self, id: PodId) -> ObjectRef {
        let pod = self.ledger.pod(id);
        let namespace = self.cluster.profile_of(id).namespace.clone();
        let name = if pod.name.is_empty() { &pod.key } else { &pod.name }.clone();
        ObjectRef { kind: ObjectKind::Pod, namespace, name, uid: pod.key.clone() }
    }

    /// An absent member has no pod for an event to regard.
    fn raise(&mut self, id: PodId, cause: Cause) {
        if self.ledger.pod(id).role != Role::Absent {
            let event = Event { time: self.now(), regarding: self.reference(id), cause };
            self.outputs.push(Output::Event(event));
        }
    }
}
