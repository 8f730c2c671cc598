//! What every concern of the scheduler shares. Nothing here knows of any of them.

mod flavors;
mod overruns;
mod pace;
mod pod_set;
mod timers;
mod transitions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub(super) use self::pace::{Pace, Retries, WORK_PER_ALLOCATION, pause_for};
use self::pod_set::PodSet;
use self::timers::Timers;
pub(super) use self::timers::{Timer, backoff};
use crate::cluster::Cluster;
use crate::config::{NodePolicy, PartitionConfig};
use crate::event::{Cause, Event, ObjectKind, ObjectRef};
use crate::ids::{PodId, QueueId, slot};
use crate::model::{Charge, Name, Options, Output, Policy, Time};
use crate::plan::Planner;
use crate::queue::{Limit, Queues, SchedulingKey};
use crate::resource::Size;
use crate::workloads::{GangId, PodRecord, Request, Role, Unit, Workloads};

#[derive(Default)]
pub(super) struct State {
    pub cluster: Cluster,
    pub queues: Queues,
    pub workloads: Workloads,
    pub timers: Timers,
    pub outputs: Vec<Output>,
    /// Units that wait for more than one node's room, so that the cluster cannot wake them itself.
    pub ungrouped: Retries,
    /// Keys that no placed pod is below, by their priority. They wake once one is, is movable or overruns.
    pub outranked: BTreeMap<i32, BTreeSet<SchedulingKey>>,
    pub gangs_to_review: BTreeSet<GangId>,
    pub waiting: WaitingPods,
    /// The pods whose bind is under way.
    pub decided: PodSet,
    /// Rises with anything that could make a failed plan succeed.
    pub changes: u64,
    /// Rises when a pod that is not expected to end leaves a node, or comes to one that is held.
    pub endless_changes: u64,
    /// Rises with each reservation that is made or moved.
    pub holds_made: u64,
    /// Done in this turn, in pods and nodes looked at.
    pub work: usize,
    /// How many placed pods have each priority.
    priorities: BTreeMap<i32, u32>,
    /// When the `Overrun` timer of each pod that has one fires.
    limit_timers: FxHashMap<PodId, Time>,
    last_decision: u64,
    /// The pods of a job share it.
    last_charge: Arc<Size>,
    /// The same with names, which hold until the next input or turn.
    last_reported: Option<(Size, Arc<Charge>)>,
}

/// The pods that are owed a reason for waiting.
#[derive(Default)]
pub(super) struct WaitingPods {
    pub all: PodSet,
    /// Those that began to wait after limits were last counted.
    pub arrivals: PodSet,
    /// By pod, the cause that it was last told.
    told: Vec<Option<u64>>,
    /// A new hold changes their causes, though it helps nobody.
    pub holds_changed: bool,
}

impl WaitingPods {
    pub fn told(&self, id: PodId) -> Option<u64> {
        *self.told.get(id.index())?
    }

    pub fn tell(&mut self, id: PodId, cause: u64) {
        *slot(&mut self.told, id.index()) = Some(cause);
    }

    pub fn forget(&mut self, id: PodId) {
        self.told.get_mut(id.index()).into_iter().for_each(|told| *told = None);
    }
}

/// Puts the node order in force. Returns the queue file with the order that the policy implies.
fn order_nodes(
    cluster: &mut Cluster,
    mut config: Arc<PartitionConfig>,
    policy: &Policy,
) -> Arc<PartitionConfig> {
    if policy.orders_as_yunikorn && config.node_order.named.is_none() {
        Arc::make_mut(&mut config).node_order.named = Some(NodePolicy::Fair);
    }
    cluster.set_node_order(&config.node_order, policy.orders_as_yunikorn);
    config
}

impl State {
    pub fn new(options: Options, config: Arc<PartitionConfig>) -> Self {
        let mut cluster = Cluster::default();
        cluster.set_flavors(&config.flavors);
        let config = order_nodes(&mut cluster, config, &options.policy);
        let queues = Queues::new(config, options.policy, cluster.resources_mut());
        Self { cluster, queues, workloads: Workloads::new(options), ..Self::default() }
    }

    /// Puts a new queue file in force.
    pub fn configure(&mut self, config: Arc<PartitionConfig>) {
        let config = order_nodes(&mut self.cluster, config, &self.workloads.options.policy);
        self.queues.configure(config, self.cluster.resources_mut(), self.workloads.now);
        self.changes += 1;
    }

    pub fn collect_queue_outputs(&mut self) {
        self.queues.drain_outputs(&mut self.outputs);
    }

    pub fn policy(&self) -> &Policy {
        &self.workloads.options.policy
    }

    pub fn is_scheduling(&self) -> bool {
        self.workloads.state_complete && !self.workloads.options.observe_only
    }

    pub fn now(&self) -> Time {
        self.workloads.now
    }

    /// Moves the clock on. A wall clock can step back, and the engine's does not.
    pub fn set_clock(&mut self, now: Time) {
        self.last_reported = None;
        self.workloads.now = self.workloads.now.max(now);
        self.queues.set_clock(self.workloads.now);
    }

    pub fn pod(&self, id: PodId) -> &PodRecord {
        self.workloads.pod(id)
    }

    /// The leaf of a pod that a queue has admitted.
    pub fn leaf_of(&self, pod: PodId) -> QueueId {
        self.pod(pod).app().map(|app| self.queues.leaf_of(app)).unwrap_or_default()
    }

    /// The id of the pod's application, or an empty one for another scheduler's pod.
    pub fn application_of(&self, id: PodId) -> Name {
        self.pod(id).application(&self.queues).cloned().unwrap_or_default()
    }

    /// What a unit asks for. `None` for a gang that is not in line.
    pub fn request_for(&mut self, unit: Unit) -> Option<Arc<Request>> {
        match unit {
            Unit::Gang(gang) => self.workloads.gang(gang).request.clone(),
            Unit::Pod(pod) => Some(Arc::new(self.plan(|planner| planner.request_of(pod)))),
        }
    }

    /// The limit that holds the request back as things stand.
    pub fn limit_on(&self, request: &Request) -> Option<Limit> {
        self.queues.limit_for(self.pod(request.lead).app()?, &request.size)
    }

    /// Runs the planner, and counts its work.
    pub fn plan<T>(&mut self, plan: impl FnOnce(&mut Planner<'_>) -> T) -> T {
        let mut planner = Planner::new(&mut self.cluster, &self.queues, &self.workloads);
        let answer = plan(&mut planner);
        self.work += planner.all_work() + WORK_PER_ALLOCATION;
        answer
    }

    /// Has an ungrouped unit, whose plan took `work`, tried again once something has changed.
    pub fn retry_later(&mut self, key: SchedulingKey, lead: PodId, work: usize) {
        self.ungrouped.fail(key, self.leaf_of(lead), work, self.changes, self.now());
    }

    /// Orders leaves as the line would order this lead's unit among those of other leaves.
    pub fn place_of_leaf(&self, lead: PodId) -> impl Ord + use<> {
        let pod = self.pod(lead);
        self.queues.place_of_leaf(self.leaf_of(lead), pod.priority, pod.created)
    }

    /// Has the gang reviewed before the line next moves.
    pub fn mark_gang(&mut self, id: GangId) {
        // A timer may outlive its gang, whose slot is then blank.
        if !self.workloads.gang(id).name.is_empty() {
            self.gangs_to_review.insert(id);
        }
    }

    pub fn mark_gang_of(&mut self, id: PodId) {
        self.pod(id).gang.into_iter().for_each(|gang| self.mark_gang(gang));
    }

    pub fn set_gang_deadline(&mut self, id: GangId, deadline: Option<Time>) {
        let old = self.workloads.gang(id).deadline;
        if old != deadline {
            old.into_iter().for_each(|due| self.timers.cancel(due, Timer::Gang(id)));
            deadline.into_iter().for_each(|due| self.timers.set(due, Timer::Gang(id)));
            self.workloads.gang_mut(id).deadline = deadline;
        }
    }

    pub fn reference(&self, id: PodId) -> ObjectRef {
        let pod = self.pod(id);
        let namespace = self.cluster.profile_of(id).namespace.clone();
        let name = if pod.name.is_empty() { pod.key.as_str().into() } else { pod.name.clone() };
        ObjectRef { kind: ObjectKind::Pod, namespace, name, uid: pod.key.clone() }
    }

    /// Raises an event about the pod, unless it is an absent member.
    pub fn raise(&mut self, id: PodId, cause: Cause) {
        if self.pod(id).role != Role::Absent {
            let event = Event { time: self.now(), regarding: self.reference(id), cause };
            self.outputs.push(Output::Event(event));
        }
    }
}
