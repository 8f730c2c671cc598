mod completing;
mod reading;
mod writing;

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::{ManifestCluster, Purpose, WhatIf};
use crate::backend::{Backend, Report};
use crate::objects::{Object, Pod};

/// `containers`, for a pod whose size does not matter.
const ANY: &str = "containers: [{name: c}]";

/// An object in flow style, as a document.
fn doc(kind: &str, metadata: &str, rest: &str) -> String {
    let api_version = match kind {
        "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" => "apps/v1",
        "Job" => "batch/v1",
        "PriorityClass" => "scheduling.k8s.io/v1",
        "RuntimeClass" => "node.k8s.io/v1",
        "StorageClass" => "storage.k8s.io/v1",
        "PodDisruptionBudget" => "policy/v1",
        _ => "v1",
    };
    format!(
        "---\n{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: {metadata}}}, {rest}}}\n"
    )
}

fn try_load(bytes: impl AsRef<[u8]>) -> Result<ManifestCluster, String> {
    ManifestCluster::from_bytes("f", bytes.as_ref(), &WhatIf::default(), Purpose::Schedule)
        .map_err(|it| it.to_string())
}

fn load(documents: &[String]) -> ManifestCluster {
    try_load(documents.concat()).unwrap()
}

fn reports(cluster: &mut ManifestCluster) -> impl Iterator<Item = Report> {
    std::iter::from_fn(|| match cluster.poll_report(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(report) => Some(report),
        Poll::Pending => None,
    })
}

fn objects(cluster: &mut ManifestCluster) -> Vec<Object> {
    let applied = reports(cluster).filter_map(|report| match report {
        Report::Applied(object) => Some(object),
        _ => None,
    });
    applied.collect()
}

fn pods(cluster: &mut ManifestCluster) -> Vec<Arc<Pod>> {
    let pods = objects(cluster).into_iter().filter_map(|object| match object {
        Object::Pod(pod) => Some(pod),
        _ => None,
    });
    pods.collect()
}

fn pending(documents: &[String]) -> Vec<String> {
    let pods = pods(&mut load(documents));
    pods.iter()
        .filter(|pod| pod.node().is_none())
        .map(|pod| pod.metadata.name.to_string())
        .collect()
}
