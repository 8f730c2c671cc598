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
    let mut provider = rustls::crypto::ring::default_provider();
    // A handshake computes with the first group, and each request in flight has a connection of its own.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    Arc::new(provider)
}

/// `None` if there is no such object.
async fn find(client: &Client, path: &str) -> Result<Option<Value>, Failure> {
    match client::json(client, Method::GET, path, &Value::Null, DEADLINE).await {
        Err(failure) if failure.code == 404 => Ok(None),
        other => other.map(Some),
    }
}
