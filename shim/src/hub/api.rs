//! The hub's requests, none of which starts after its right to write has lapsed.

use std::time::Duration;

use http::Method;
use kube::Client;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::lease::Role;
use crate::live::client::{self, Failure, JSON};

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
        let format = if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = client::request(method, path, format, body)?;
        let reply = client::call(&self.client, request, DEADLINE).await?;
        serde_json::from_slice(&reply).map_err(Failure::no_reply)
    }
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
