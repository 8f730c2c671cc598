//! The result of a simulation, in the shape of its JSON.

use std::borrow::Cow;
use std::collections::HashSet;

use berth_proto::berth::v1 as pb;
use berth_shim::events::KubeEvent;
use berth_shim::manifest::Record;
use berth_shim::objects::{AllocatedDevice, Pod};
use berth_shim::{PodFate, Simulation};
use serde::{Serialize, Serializer};

use crate::commands::get::queues;

#[derive(Serialize)]
pub(super) struct Outcome<'a> {
    /// Every pod that was unbound.
    pub pods: Vec<PodOutcome<'a>>,
    pub evicted: Vec<Evicted<'a>>,
    pub events: Vec<&'a KubeEvent>,
    #[serde(serialize_with = "as_get_queues")]
    pub queues: &'a [pb::QueueInfo],
}

#[derive(Serialize)]
pub(super) struct PodOutcome<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub node: Option<&'a str>,
    pub queue: &'a str,
    pub reason: &'a str,
    pub message: Cow<'a, str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<Device<'a>>,
}

#[derive(Serialize)]
pub(super) struct Device<'a> {
    pub request: &'a str,
    pub driver: &'a str,
    pub pool: &'a str,
    pub device: &'a str,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Evicted<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub node: Option<&'a str>,
}

impl<'a> Outcome<'a> {
    pub fn new(
        simulation: &'a Simulation,
        record: &'a Record,
        queues: &'a [pb::QueueInfo],
    ) -> Self {
        let gone: HashSet<&str> = record.evicted.iter().map(|pod| &*pod.metadata.uid).collect();
        let pods = record.pending.iter().map(|pod| {
            let uid = &pod.metadata.uid;
            let devices = record.devices.get(uid).into_iter().flatten().map(|it| {
                let AllocatedDevice { request, driver, pool, device, .. } = it;
                Device { request, driver, pool, device }
            });
            let (fate, is_gone) = (simulation.fate(uid), gone.contains(uid.as_str()));
            PodOutcome { devices: devices.collect(), ..PodOutcome::new(pod, fate, is_gone) }
        });
        let mut pods: Vec<_> = pods.collect();
        // A stable sort merges the runs that are in order already, as replicas are.
        pods.sort_by_key(|pod| (pod.namespace, pod.name));
        let evicted = record.evicted.iter().map(|pod| Evicted {
            namespace: &pod.metadata.namespace,
            name: &pod.metadata.name,
            node: pod.node(),
        });
        let mut evicted: Vec<_> = evicted.collect();
        evicted.sort_unstable();
        Self { pods, evicted, events: record.events.values().collect(), queues }
    }
}

impl<'a> PodOutcome<'a> {
    fn new(pod: &'a Pod, fate: Option<PodFate<'a>>, is_gone: bool) -> Self {
        let (waited, why) = fate.map_or(("", ""), |fate| (fate.reason, fate.message));
        let (reason, message) = match pod.node() {
            Some(node) if is_gone => {
                ("Evicted", format!("It was bound to {node}, and then removed.").into())
            }
            Some(_) => ("", Cow::default()),
            None if pod.is_gated() => {
                let gates: Vec<&str> =
                    pod.spec.scheduling_gates.iter().map(|it| &*it.name).collect();
                (
                    "SchedulingGated",
                    format!("Scheduling gates hold the pod: {}.", gates.join(", ")).into(),
                )
            }
            // Its gang gave up, which is said after why it waited.
            None if pod.is_finished() => match pod.scheduled_condition() {
                Some(end) if waited.is_empty() => (&*end.reason, end.message.as_str().into()),
                Some(end) => (waited, format!("{why} The pod then failed: {}", end.message).into()),
                None => (waited, why.into()),
            },
            None => (waited, why.into()),
        };
        Self {
            namespace: &pod.metadata.namespace,
            name: &pod.metadata.name,
            node: pod.node().filter(|_| !is_gone),
            queue: fate.map_or("", |fate| fate.queue),
            reason,
            message,
            devices: Vec::new(),
        }
    }
}

fn as_get_queues<S: Serializer>(list: &[pb::QueueInfo], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(list.iter().map(queues::to_json))
}
