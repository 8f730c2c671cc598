//! The cluster and the pods that every contender gets.

use berth_harness::{Build, node, pod};
use serde_json::Value;

use crate::Workload;

const ZONE: &str = "topology.kubernetes.io/zone";
const ZONES: u32 = 3;
const JOB_SIZE: u32 = 100;

pub fn node_name(index: u32) -> String {
    format!("node-{index}")
}

pub fn nodes(count: u32) -> impl Iterator<Item = Value> {
    (0..count)
        .map(|index| node(&node_name(index), "32").label(ZONE, &format!("zone-{}", index % ZONES)))
}

pub fn pods(count: u32, workload: Workload) -> impl Iterator<Item = Value> {
    (0..count).map(move |index| {
        let job = format!("job-{}", index / JOB_SIZE);
        let pod = pod(&format!("pod-{index}"), "100m").request("memory", "128Mi");
        match workload {
            Workload::Plain => pod.label("job", &job),
            Workload::Spread => pod.spread(&job, ZONE),
            Workload::Anti => pod.apart(&job, "kubernetes.io/hostname"),
        }
    })
}
