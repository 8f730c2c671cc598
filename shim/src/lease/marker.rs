//! How a shim without leader election learns whether its predecessor stopped cleanly.

use std::time::Duration;

use kube::Client;

use super::LeaseOptions;
use super::record::{Record, Store};
use crate::live::client::Failure;

const RETRY: Duration = Duration::from_millis(500);

/// A Lease that is held from start to a clean stop, and never renewed.
pub(crate) struct Marker {
    store: Store,
    held: Option<Record>,
    /// Binds of an earlier process may still be on their way.
    pub follows_crash: bool,
}

impl Marker {
    /// Waits for the API server. Without the right to the Lease, it assumes the worst.
    pub async fn set(client: Client, options: LeaseOptions) -> Self {
        let store = Store { client, options };
        let mut failures = 0_u32;
        loop {
            match take(&store).await {
                Ok((held, follows_crash)) => {
                    return Self { store, held: Some(held), follows_crash };
                }
                Err(failure) if matches!(failure.code, 400 | 403 | 404 | 422) => {
                    let error = failure.message;
                    tracing::warn!(
                        error,
                        "cannot tell how the last shim stopped, so starting slowly"
                    );
                    return Self { store, held: None, follows_crash: true };
                }
                Err(failure) => {
                    failures = failures.saturating_add(1);
                    if failures.is_power_of_two() {
                        tracing::warn!(error = failure.message, "waiting for the API server");
                    }
                }
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// To be called once no bind can land any more.
    pub async fn clear(self) {
        if let Some(held) = self.held
            && let Err(failure) = self.store.write(Some(&held), "", held.epoch()).await
        {
            tracing::warn!(error = failure.message, "cannot record a clean stop");
        }
    }
}

async fn take(store: &Store) -> Result<(Record, bool), Failure> {
    let current = store.read().await?;
    let follows_crash = current.as_ref().is_some_and(|lease| !lease.holder().is_empty());
    Ok((store.write(current.as_ref(), &store.options.identity, 0).await?, follows_crash))
}
