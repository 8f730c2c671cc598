//! How and when a session ended, for every task and thread that serves it.

use std::sync::Arc;
use std::sync::OnceLock;

use berth_engine::model::Time;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::clock;

pub(crate) struct Ending {
    /// Also cancelled when the core shuts down.
    signal: CancellationToken,
    cause: OnceLock<(Status, Time)>,
}

impl Ending {
    pub(crate) fn new(shutdown: &CancellationToken) -> Self {
        Self { signal: shutdown.child_token(), cause: OnceLock::new() }
    }

    /// Ends the session. Only the first cause counts.
    pub(crate) fn end(&self, cause: Status) {
        if !self.has_ended() {
            let _ = self.cause.set((cause, clock::now()));
            self.signal.cancel();
        }
    }

    /// Reads an atomic in the common case, since engine threads ask on every turn.
    pub(crate) fn has_ended(&self) -> bool {
        self.cause.get().is_some()
    }

    pub(crate) fn time(&self) -> Option<Time> {
        self.cause.get().map(|(_, time)| *time)
    }

    pub(crate) fn cause(&self) -> Option<&Status> {
        self.cause.get().map(|(cause, _)| cause)
    }

    pub(crate) async fn ended(&self) -> Status {
        self.signal.cancelled().await;
        self.cause.get_or_init(|| (crate::shutting_down(), clock::now())).0.clone()
    }

    /// Ends the session when the returned value is dropped.
    pub(crate) fn on_drop(self: &Arc<Self>) -> EndOnDrop {
        EndOnDrop(self.clone())
    }
}

pub(crate) struct EndOnDrop(Arc<Ending>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.end(Status::cancelled("the client went away"));
    }
}
