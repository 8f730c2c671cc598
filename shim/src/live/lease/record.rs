//! Reading and writing one Lease, always by compare-and-swap.

use std::time::Duration;

use http::Method;
use kube::Client;
use serde_json::{Value, json};

use super::LeaseOptions;
use crate::live::client::{self, Failure};

/// The whole object, so that a write keeps what others have put on it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Record(Value);

impl Record {
    /// Empty once the holder has let go.
    pub fn holder(&self) -> &str {
        self.spec()["holderIdentity"].as_str().unwrap_or_default()
    }

    pub fn epoch(&self) -> u64 {
        self.spec()["leaseTransitions"].as_u64().unwrap_or(0)
    }

    pub fn duration(&self) -> Option<Duration> {
        self.spec()["leaseDurationSeconds"].as_u64().map(Duration::from_secs)
    }

    /// Changes with every renewal.
    pub fn spec(&self) -> &Value {
        &self.0["spec"]
    }
}

pub(super) struct Store {
    pub client: Client,
    pub options: LeaseOptions,
    /// RBAC cannot see a name in a POST, so such a Lease is created by a PUT.
    pub is_granted_by_name: bool,
}

impl Store {
    pub async fn read(&self) -> Result<Option<Record>, Failure> {
        match self.send(Method::GET, &self.path(), &Value::Null).await {
            Err(failure) if failure.code == 404 => Ok(None),
            other => other.map(Some),
        }
    }

    /// Fails with 409 unless the Lease is still as `current` shows it.
    pub async fn write(
        &self,
        current: Option<&Record>,
        holder: &str,
        epoch: u64,
        duration: Duration,
    ) -> Result<Record, Failure> {
        let mut lease = current.map_or_else(
            || {
                let metadata = json!({"name": self.options.name});
                json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata})
            },
            |current| current.0.clone(),
        );
        let now = json!(format!("{:.6}", jiff::Timestamp::now()));
        let kept = current.filter(|current| current.holder() == holder);
        lease["spec"] = json!({
            "holderIdentity": holder,
            "leaseDurationSeconds": duration.as_secs_f64().ceil() as u64,
            "leaseTransitions": epoch.min(i32::MAX.unsigned_abs().into()),
            "acquireTime": kept.map_or(&now, |current| &current.spec()["acquireTime"]),
            "renewTime": now,
        });
        match current {
            Some(_) => self.send(Method::PUT, &self.path(), &lease).await,
            None if self.is_granted_by_name => self.send(Method::PUT, &self.path(), &lease).await,
            None => self.send(Method::POST, &self.collection(), &lease).await,
        }
    }

    async fn send(&self, method: Method, path: &str, body: &Value) -> Result<Record, Failure> {
        client::json(&self.client, method, path, body, self.options.duration / 4).await.map(Record)
    }

    fn collection(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.options.namespace)
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection(), self.options.name)
    }
}
