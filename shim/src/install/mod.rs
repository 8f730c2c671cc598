//! What an installation needs of its cluster.

mod authority;
mod check;
mod secrets;

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use kube::Client;
use rustls::crypto::CryptoProvider;
use serde_json::Value;

pub use check::{Check, Finding, Severity};
pub use secrets::Secrets;

use crate::live::client::{self, Failure};

const DEADLINE: Duration = Duration::from_secs(30);

#[allow(deprecated, reason = "ring is the only provider in the build")]
pub(crate) fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// `None` if there is no such object.
async fn find(client: &Client, path: &str) -> Result<Option<Value>, Failure> {
    match client::json(client, Method::GET, path, &Value::Null, DEADLINE).await {
        Err(failure) if failure.code == 404 => Ok(None),
        other => other.map(Some),
    }
}
