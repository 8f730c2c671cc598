//! The part of a kubelet that a scheduler can see.

use std::time::Duration;

use futures::StreamExt;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::{Api, path_of};

/// Until dropped, reports each bound pod as running and ready, and fails and then removes each terminating one.
pub struct Kubelet(JoinHandle<()>);

impl Kubelet {
    pub fn start(api: &Api) -> Self {
        let api = api.clone();
        Self(tokio::spawn(async move {
            loop {
                if let Ok(mut changes) =
                    api.watch("/api/v1/pods?fieldSelector=spec.nodeName!=").await
                {
                    while let Some(change) = changes.next().await {
                        if change["type"] == "ADDED" || change["type"] == "MODIFIED" {
                            tend(&api, &change["object"]).await;
                        }
                    }
                }
                // The API server is restarting.
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }))
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Moves a pod on. If a request is refused the pod has changed, and the watch brings it again.
async fn tend(api: &Api, pod: &Value) {
    let metadata = &pod["metadata"];
    if !metadata["deletionTimestamp"].is_null() {
        if pod["status"]["phase"] == "Running" {
            let patch =
                json!({"metadata": {"uid": metadata["uid"]}, "status": {"phase": "Failed"}});
            let _ = api.insist("PATCH", &format!("{}/status", path_of(pod)), &patch).await;
        }
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
        let _ = api.insist("DELETE", &path_of(pod), &options).await;
    } else if pod["status"]["phase"] == "Pending" {
        let mut conditions = pod["status"]["conditions"].as_array().cloned().unwrap_or_default();
        conditions.push(json!({"type": "Ready", "status": "True"}));
        let patch = json!({
            "metadata": {"resourceVersion": metadata["resourceVersion"]},
            "status": {"phase": "Running", "conditions": conditions},
        });
        let _ = api.insist("PATCH", &format!("{}/status", path_of(pod)), &patch).await;
    }
}
