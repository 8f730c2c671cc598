//! The few kinds of request that the driver makes of an API server.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::{AsyncBufReadExt, StreamExt};
use http::{Method, Request};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(90);
/// How often a request that the server turned away for load is sent.
const ATTEMPTS: u32 = 20;
const PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(super) struct Api(pub(super) kube::Client);

pub(super) struct Answer {
    pub(super) code: u16,
    pub(super) body: bytes::Bytes,
}

impl Answer {
    pub(super) fn message(&self) -> String {
        let status = serde_json::from_slice::<Value>(&self.body).unwrap_or_default();
        status["message"].as_str().map_or_else(|| format!("HTTP {}", self.code), String::from)
    }
}

/// As much of a pod's or an event's change as the driver reads.
#[derive(Deserialize)]
pub(super) struct Change {
    #[serde(rename = "type")]
    pub(super) kind: String,
    pub(super) object: Object,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Object {
    pub(super) metadata: Names,
    pub(super) spec: Names,
    pub(super) involved_object: Names,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Names {
    pub(super) name: String,
    pub(super) node_name: String,
    resource_version: String,
}

impl Api {
    pub(super) async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Answer> {
        let exchange = async || {
            let request = Request::builder().method(&method).uri(path);
            let request = request.header("content-type", "application/json");
            let body = if body.is_null() { Vec::new() } else { serde_json::to_vec(body)? };
            let response = self.0.send(request.body(body.into())?).await?;
            let code = response.status().as_u16();
            anyhow::Ok(Answer { code, body: response.into_body().collect().await?.to_bytes() })
        };
        for _ in 0..ATTEMPTS {
            let answer = tokio::time::timeout(TIMEOUT, exchange()).await;
            let answer = answer.unwrap_or_else(|_| Err(anyhow!("no answer in {TIMEOUT:?}")));
            match answer.map_err(|error| anyhow!("{method} {path}: {}", error.root_cause()))? {
                Answer { code: 429, .. } => tokio::time::sleep(PAUSE).await,
                answer => return Ok(answer),
            }
        }
        bail!("{method} {path}: the API server is too busy")
    }

    /// Succeeds also on the codes in `harmless`.
    pub(super) async fn require(
        &self,
        method: Method,
        path: &str,
        body: &Value,
        harmless: &[u16],
    ) -> Result<Answer> {
        let answer = self.call(method.clone(), path, body).await?;
        if !(200..300).contains(&answer.code) && !harmless.contains(&answer.code) {
            bail!("{method} {path}: {}", answer.message());
        }
        Ok(answer)
    }

    pub(super) async fn create(&self, path: &str, object: &Value) -> Result<()> {
        self.require(Method::POST, path, object, &[]).await.map(drop)
    }

    /// The version from which a watch of this collection, which is empty, misses nothing.
    pub(super) async fn version(&self, path: &str) -> Result<String> {
        let list = self.require(Method::GET, path, &Value::Null, &[]).await?;
        Ok(serde_json::from_slice::<Object>(&list.body)?.metadata.resource_version)
    }

    /// Resumes when the server ends the watch, and returns only on failure. `path` has a query.
    pub(super) async fn watch(
        &self,
        path: &str,
        mut version: String,
        mut hear: impl FnMut(Change),
    ) -> Result<()> {
        loop {
            let uri = format!("{path}&watch=1&allowWatchBookmarks=true&resourceVersion={version}");
            let stream = self.0.request_stream(Request::get(uri).body(Vec::new())?).await;
            let mut lines =
                std::pin::pin!(stream.with_context(|| format!("watching {path}"))?.lines());
            while let Some(Ok(line)) = lines.next().await {
                // A line that was cut short comes again.
                let Ok(change) = serde_json::from_str::<Change>(&line) else { break };
                if change.kind == "ERROR" {
                    bail!("watching {path}: {}", change.object.message);
                }
                version.clone_from(&change.object.metadata.resource_version);
                hear(change);
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}
