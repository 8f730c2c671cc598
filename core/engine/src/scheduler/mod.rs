//! The engine: it routes each input, and each step of a turn, to the concern that owns it.
//!
//! A concern keeps its own state private. What else it may touch is in its signatures: `State`, or
//! `Pods` if it moves pods. Each layer imports only from those below it.
//!
//! | Layer | Module | Owns |
//! |---|---|---|
//! | 4 | `turn`, `applications`, `asks`, `nodes_and_objects`, `binding`, `devices`, `reports`, `resource_names` | One kind of input or output each |
//! | 3 | `gangs`, `preemption`, `backfill` | What is done for those that do not simply fit |
//! | 2 | `pods` | A pod's transitions, with all that each must undo |
//! | 1 | `holds` | Reservations and nominations |
//! | 0 | `state` | The cluster, the queues, the workloads, timers and outputs |

mod applications;
mod asks;
mod backfill;
mod binding;
mod cached_status;
mod devices;
mod gangs;
mod holds;
mod nodes_and_objects;
mod pods;
mod preemption;
mod quota_names;
mod reports;
mod requeue;
mod resource_names;
mod state;
mod turn;

use std::sync::Arc;

use self::applications::Applications;
use self::backfill::Backfill;
use self::binding::Conflicts;
use self::nodes_and_objects::NodesAndObjects;
use self::pods::Pods;
use self::preemption::{Preemption, QuotaCuts};
use self::reports::Reports;
use self::resource_names::NameSweeper;
use self::state::State;
use crate::config::PartitionConfig;
use crate::model::Uid;
use crate::model::{Input, Name, Options, Output, Time};
use crate::prefetch::prefetch;
use crate::snapshot::Snapshot;
use crate::workloads::{PodState, Role};

const MAX_OUTPUTS_RESERVED: usize = 16_384;

/// One partition's scheduler.
#[derive(Default)]
pub struct Engine {
    pods: Pods,
    applications: Applications,
    nodes: NodesAndObjects,
    conflicts: Conflicts,
    preemption: Preemption,
    backfill: Backfill,
    quota_cuts: QuotaCuts,
    reports: Reports,
    name_sweeper: NameSweeper,
}

/// How many of each thing an engine holds, for the caller's limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ObjectCounts {
    pub pods: usize,
    pub nodes: usize,
    pub applications: usize,
    pub gangs: usize,
    pub objects: usize,
}

impl Engine {
    pub fn new(options: Options, config: Arc<PartitionConfig>) -> Self {
        Self { pods: Pods::new(State::new(options, config)), ..Self::default() }
    }

    pub fn apply(&mut self, input: Input, now: Time) {
        let pods = &mut self.pods;
        pods.set_clock(now);
        self.preemption.note_input();
        self.name_sweeper.sweep_before(pods, &input);
        match input {
            Input::Ask(ask) => asks::ask(pods, &self.applications, &mut self.preemption, ask),
            Input::Release { application, key, kind } => {
                asks::release(pods, &application, &key, kind)
            }
            Input::BindResult { decision, key, outcome } => {
                binding::note_result(pods, decision, &key, outcome)
            }
            Input::AddApplication(application) => self.applications.add(pods, *application),
            Input::RemoveApplication(id) => self.applications.remove(pods, &id),
            Input::Node(update) => self.nodes.update_node(pods, &mut self.conflicts, *update),
            Input::RemoveNode(name) => self.nodes.remove_node(pods, &mut self.conflicts, &name),
            Input::Object(object) => self.nodes.update_object(pods, &mut self.quota_cuts, *object),
            Input::Gang(gang) => gangs::declare(pods, *gang),
            Input::RemoveGang(name) => gangs::retract(pods, &name),
            Input::EvictionRefused { key, message } => {
                preemption::eviction_refused(pods, &mut self.quota_cuts, &key, message)
            }
            Input::MoveToFront(keys) => requeue::move_to_front(pods, &keys),
            Input::History(history) => {
                let State { queues, cluster, changes, .. } = &mut pods.state;
                queues.restore_usage(&history.usage, cluster.resources());
                queues.restore_runs(history.runs);
                *changes += 1;
            }
            Input::StateComplete => {
                pods.workloads.state_complete = true;
                self.quota_cuts.watch_all(pods);
            }
            Input::Configure(config) => {
                requeue::configure(pods, config);
                self.applications.readmit(pods);
                self.preemption.forget_costs();
                self.quota_cuts.watch_all(pods);
            }
            Input::Check { key, node } => asks::check(pods, key, node),
            Input::ReportWaiting => self.reports.repeat_all(),
        }
        while let Some((pod, node)) = pods.take_forced() {
            self.conflicts.note_forced(pods, pod, node);
            self.quota_cuts.watch_queues_of(pods, pod);
        }
        pods.collect_queue_outputs();
    }

    /// Applies each input in turn, reading ahead the records that the next ones need.
    pub fn apply_all(&mut self, inputs: Vec<Input>, now: Time) {
        let mut inputs = inputs.into_iter();
        while inputs.len() > 0 {
            let count = inputs.len().min(pods::LOOKAHEAD);
            let (next, later) = inputs.as_slice().split_at(count);
            self.pods.look_ahead(next);
            // Another core wrote them.
            later.iter().take(pods::LOOKAHEAD).for_each(prefetch);
            inputs.by_ref().take(count).for_each(|input| self.apply(input, now));
        }
    }

    /// Does about `budget` allocations' worth of work. Returns whether more is left to do at `now`.
    pub fn schedule(&mut self, now: Time, budget: usize) -> bool {
        let pods = &mut self.pods;
        pods.set_clock(now);
        applications::run_timers(pods);
        pods.check_deletions();
        self.nodes.refresh_capacity(pods);
        turn::requeue_reshaped(pods);
        if pods.workloads.state_complete && pods.workloads.options.observe_only {
            // A mirror places nothing, but its gangs stand in line so that they can be explained.
            gangs::review_marked(pods);
        }
        let more = pods.is_scheduling() && self.take_turn(budget);
        self.pods.collect_queue_outputs();
        more
    }

    /// Puts off telling pods why they wait, which in a long line costs more than scheduling them.
    pub fn defer_reasons(&mut self, is_deferred: bool) {
        self.reports.is_deferred = is_deferred;
    }

    pub fn take_outputs(&mut self) -> Vec<Output> {
        // The next turn probably says as much, and growing the list would copy it several times.
        let next = Vec::with_capacity(self.pods.outputs.len().min(MAX_OUTPUTS_RESERVED));
        std::mem::replace(&mut self.pods.outputs, next)
    }

    /// When `schedule` next has work without further input.
    pub fn next_deadline(&self) -> Option<Time> {
        let pods = &self.pods;
        let own = [
            pods.timers.next(),
            pods.ungrouped.next_due(pods.changes),
            self.preemption.next_due(pods),
            pods.reservations.next_due(),
            self.backfill.next_due(pods),
            self.reports.next_due(pods),
        ];
        let own = own.into_iter().flatten().filter(|_| pods.is_scheduling());
        own.chain(pods.queues.next_deadline()).chain(pods.next_deletion_check()).min()
    }

    pub fn snapshot(&mut self) -> Snapshot {
        let state = &mut self.pods.state;
        self.nodes.refresh_capacity(state);
        Snapshot::new(state.cluster.freeze(), state.queues.freeze(), state.workloads.clone())
    }

    /// Each pod's key, with its node once the cluster has confirmed it.
    pub fn pod_nodes(&self) -> impl Iterator<Item = (&Uid, Option<&Name>)> {
        let State { cluster, workloads, .. } = &self.pods.state;
        workloads.pods().filter(|(_, pod)| pod.role != Role::Absent).map(|(id, pod)| {
            let node = cluster.node_of(id).filter(|_| pod.state == PodState::Bound);
            (&pod.key, node.map(|node| cluster.node_name(node)))
        })
    }

    pub fn node_names(&self) -> impl Iterator<Item = &Name> {
        self.pods.cluster.nodes().map(|node| self.pods.cluster.node_name(node))
    }

    pub fn object_counts(&self) -> ObjectCounts {
        ObjectCounts {
            pods: self.pods.count(),
            nodes: self.pods.cluster.present_count(),
            applications: self.applications.count(&self.pods),
            gangs: self.pods.gang_count(),
            objects: self.nodes.object_count(),
        }
    }
}
