//! The Berth core: gRPC and HTTP listeners, and the threads that own the engines.
//!
//! A request is checked and converted on the runtime (`session`, `si`, `convert`) and sent in
//! batches to its `partition`'s thread. Outputs come back through the `cluster`'s pump into an
//! `outbox`, and become protobuf only as the client reads them. Queries read snapshots.

mod accounting;
mod admin;
mod background;
mod clock;
mod cluster;
mod convert;
mod federation;
mod file_watch;
mod forgotten;
mod grpc;
mod history;
mod http_server;
mod inspect;
mod limits;
mod listener;
mod meters;
mod outbox;
mod partition;
pub mod queue_file;
mod queue_source;
mod readers;
mod registry;
mod security;
mod session;
mod si;
mod start;
mod trace;
mod web;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::federation::FederationOptions;
pub use self::file_watch::FileWatch;
pub use self::http_server::HttpsServer;
pub use self::limits::Limits;
pub use self::security::{Security, TlsFiles};
pub use self::start::{Core, Options, StartError};

/// Each check gives a reason if it fails.
type Readiness = Arc<Mutex<Vec<Box<dyn Fn() -> Result<(), String> + Send>>>>;

/// What every service of one core shares.
struct Shared {
    registry: Arc<registry::Registry>,
    federation: federation::Federation,
    history: history::History,
    readers: readers::Readers,
    queues: watch::Receiver<queue_source::CoreQueues>,
    limits: Limits,
    /// What the rest of the process adds to `/metrics`.
    metrics: Arc<Mutex<prometheus_client::registry::Registry>>,
    /// What the rest of the process adds to `/readyz`.
    readiness: Readiness,
    shutdown: CancellationToken,
}

fn shutting_down() -> tonic::Status {
    tonic::Status::unavailable("the core is shutting down")
}

/// Locks despite poison: one client's panic must not lock the others out.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
