//! Work on snapshots, kept off the runtime's threads and bounded so that it cannot starve the engines.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::limits;

/// Each holds a thread and a snapshot.
const CONCURRENT_READS: usize = 16;
/// How long a query waits for its turn.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a client may keep its turn without reading.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const BUFFERED_ITEMS: usize = 64;

pub(crate) struct Readers {
    turns: Arc<Semaphore>,
}

/// Where a reader puts its results.
pub(crate) struct Sink<T> {
    items: mpsc::Sender<T>,
    runtime: Handle,
}

impl Readers {
    pub(crate) fn new() -> Self {
        Self { turns: Arc::new(Semaphore::new(CONCURRENT_READS)) }
    }

    /// Runs `read` on a thread that may block.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Status> {
        spawn(self.turn().await?, read).await
    }

    /// Streams what `read` sends, no faster than the client takes it.
    pub(crate) async fn stream<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Sink<T>) -> Result<(), Status> + Send + 'static,
    ) -> Result<BoxStream<'static, Result<T, Status>>, Status> {
        let (items, results) = mpsc::channel(BUFFERED_ITEMS);
        let sink = Sink { items, runtime: Handle::current() };
        let done = spawn(self.turn().await?, move || read(&sink));
        let failure = stream::once(done).filter_map(|done| async { done.flatten().err().map(Err) });
        Ok(ReceiverStream::new(results).map(Ok).chain(failure).boxed())
    }

    async fn turn(&self) -> Result<OwnedSemaphorePermit, Status> {
        let turn = tokio::time::timeout(QUEUE_TIMEOUT, self.turns.clone().acquire_owned()).await;
        let turn = turn.ok().and_then(Result::ok);
        turn.ok_or_else(|| limits::exceeded("queries at once", CONCURRENT_READS))
    }
}

fn spawn<T: Send + 'static>(
    turn: OwnedSemaphorePermit,
    read: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Result<T, Status>> {
    let task = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        read()
    });
    async { task.await.map_err(|failure| Status::internal(format!("the query failed: {failure}"))) }
}

impl<T> Sink<T> {
    /// Fails once the client has gone or stopped reading.
    pub(crate) fn send_all(&self, items: impl IntoIterator<Item = T>) -> Result<(), Status> {
        items.into_iter().try_for_each(|item| {
            self.runtime.block_on(self.items.send_timeout(item, STALL_TIMEOUT)).map_err(|_| {
                Status::deadline_exceeded(format!("the client read nothing for {STALL_TIMEOUT:?}"))
            })
        })
    }
}
