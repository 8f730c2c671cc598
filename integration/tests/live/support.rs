//! What several scenarios ask of the cluster.

use std::time::Duration;

use berth_harness::{Api, Build, eventually, pod};
use serde_json::{Value, json};

pub const PODS: &str = "/api/v1/pods";
pub const EVENTS: &str = "/apis/events.k8s.io/v1/events";
pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";

/// Far above what Berth needs on a loaded machine, and below any periodic retry worth the name.
pub const PROMPTLY: Duration = Duration::from_secs(20);

/// Gives Berth the time to do something that it must not do.
pub async fn linger() {
    tokio::time::sleep(Duration::from_secs(3)).await;
}

/// Pods named `PREFIX-INDEX`.
pub fn pods(prefix: &str, count: usize, cpu: &str) -> impl Iterator<Item = Value> {
    (0..count).map(move |index| pod(&format!("{prefix}-{index}"), cpu))
}

pub fn tainted(node: Value, key: &str, value: &str) -> Value {
    node.spec(json!({"taints": [{"key": key, "value": value, "effect": "NoSchedule"}]}))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn is_bound(pod: &Value) -> bool {
    pod["spec"]["nodeName"].is_string()
}

/// Waits until exactly `count` pods are bound and the others say that they wait.
/// Gives the bound pods and the waiting ones.
pub async fn settled(api: &Api, count: usize) -> (Vec<Value>, Vec<Value>) {
    eventually(&format!("{count} pods to be bound and the rest to wait"), async || {
        let (bound, waiting): (Vec<_>, Vec<_>) =
            api.list(PODS).await.into_iter().partition(is_bound);
        assert!(bound.len() <= count, "{} pods are bound where {count} fit", bound.len());
        let explained =
            waiting.iter().all(|pod| pod["status"]["conditions"][0]["status"] == "False");
        (bound.len() == count && explained).then_some((bound, waiting))
    })
    .await
}

#[track_caller]
pub fn assert_mentions(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "{part:?} is missing from {message:?}");
    }
}

/// The whole reply, with its status line, or `None` while nothing listens.
pub async fn http_get(address: &str, path: &str) -> Option<String> {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let mut stream = tokio::net::TcpStream::connect(address).await.ok()?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.ok()?;
    Some(reply)
}
