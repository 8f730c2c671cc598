//! The nodes and pods of the benchmarks.

use berth_harness::{Build, ControlPlane, node, pod};
use serde_json::{Value, json};

const ZONE: &str = "topology.kubernetes.io/zone";
const ZONES: u32 = 3;
const JOB_SIZE: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Workload {
    Plain,
    /// Each job of 100 pods is spread over 3 zones, with a skew of at most 1.
    Spread,
    /// No two pods of a job share a node.
    Anti,
}

pub async fn cluster(node_count: u32) -> ControlPlane {
    let plane = ControlPlane::start().await;
    eprintln!("creating {node_count} nodes");
    plane.api.create_all(nodes(node_count)).await;
    plane
}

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

/// Dealt out evenly over the nodes.
pub fn bound_pods(count: u32, nodes: u32) -> impl Iterator<Item = Value> {
    (pods(count, Workload::Plain).zip(0..))
        .map(move |(pod, index)| pod.spec(json!({"nodeName": node_name(index % nodes)})))
}
