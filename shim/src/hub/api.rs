//! The hub's requests, none of which starts after its right to write has lapsed.

use std::time::Duration;

use http::Method;
use kube::Client;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;

pub(super) use crate::live::client::text;
use crate::live::client::{self, Failure};
use crate::live::lease::Role;

const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Api {
    pub(super) client: Client,
    /// `None` without an election.
    pub(super) role: Option<watch::Receiver<Role>>,
}

impl Api {
    pub(super) fn leads(&self) -> bool {
        self.role.as_ref().is_none_or(
            |role| matches!(*role.borrow(), Role::Leader { until, .. } if Instant::now() < until),
        )
    }

    pub(super) async fn get(&self, path: &str) -> Result<Value, Failure> {
        self.send(Method::GET, path, &Value::Null).await
    }

    /// `PATCH` is a merge patch.
    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<Value, Failure> {
        if !self.leads() {
            return Err(Failure::new(409, "this hub no longer leads"));
        }
        client::json(&self.client, method, path, body, DEADLINE).await
    }
}
