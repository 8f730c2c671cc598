//! Work on snapshots, kept off the runtime's threads and bounded so that it cannot starve the engines.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::stream::{self, BoxStream, StreamExt};
use tokio::runtime::Handle;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::limits;

/// Queries that compute at once. One that waits for its client gives its turn up.
const CONCURRENT_READS: usize = 16;
/// Each holds a thread and a snapshot.
const OPEN_LISTINGS: usize = 128;
/// How long a query waits for its turn.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client may leave a listing unread, and how long once others are waiting for its place.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const CROWDED_STALL_TIMEOUT: Duration = Duration::from_secs(1);
const BUFFERED_ITEMS: usize = 256;

#[derive(Clone)]
pub(crate) struct Readers {
    turns: Arc<Semaphore>,
    listings: Arc<Semaphore>,
}

/// Where a reader puts its results.
pub(crate) struct Sink<T> {
    items: mpsc::Sender<T>,
    runtime: Handle,
    readers: Readers,
    turn: Cell<Option<OwnedSemaphorePermit>>,
}

impl Readers {
    pub(crate) fn new() -> Self {
        Self {
            turns: Arc::new(Semaphore::new(CONCURRENT_READS)),
            listings: Arc::new(Semaphore::new(OPEN_LISTINGS)),
        }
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
        let place = acquire(&self.listings, "open listings", OPEN_LISTINGS).await?;
        let turn = Cell::new(Some(self.turn().await?));
        let (items, results) = mpsc::channel(BUFFERED_ITEMS);
        let sink = Sink { items, runtime: Handle::current(), readers: self.clone(), turn };
        let done = spawn(place, move || read(&sink));
        let failure = stream::once(done).filter_map(|done| async { done.flatten().err().map(Err) });
        Ok(ReceiverStream::new(results).map(Ok).chain(failure).boxed())
    }

    async fn turn(&self) -> Result<OwnedSemaphorePermit, Status> {
        acquire(&self.turns, "queries at once", CONCURRENT_READS).await
    }

    fn patience(&self) -> Duration {
        if self.listings.available_permits() == 0 { CROWDED_STALL_TIMEOUT } else { STALL_TIMEOUT }
    }
}

async fn acquire(
    permits: &Arc<Semaphore>,
    what: &str,
    limit: usize,
) -> Result<OwnedSemaphorePermit, Status> {
    let permit = timeout(QUEUE_TIMEOUT, permits.clone().acquire_owned()).await;
    permit.ok().and_then(Result::ok).ok_or_else(|| limits::exceeded(what, limit))
}

fn spawn<T: Send + 'static>(
    permit: OwnedSemaphorePermit,
    read: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Result<T, Status>> {
    let task = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        read()
    });
    async { task.await.map_err(|failure| Status::internal(format!("the query failed: {failure}"))) }
}

impl<T> Sink<T> {
    /// Fails once the client has gone or stopped reading.
    pub(crate) fn send_all(&self, items: impl IntoIterator<Item = T>) -> Result<(), Status> {
        items.into_iter().try_for_each(|item| match self.items.try_send(item) {
            Ok(()) => Ok(()),
            Err(TrySendError::Full(item) | TrySendError::Closed(item)) => {
                self.runtime.block_on(self.wait_to_send(item))
            }
        })
    }

    async fn wait_to_send(&self, item: T) -> Result<(), Status> {
        self.turn.set(None);
        let stalled = Instant::now();
        loop {
            match timeout(CROWDED_STALL_TIMEOUT, self.items.reserve()).await {
                Ok(room) => {
                    room.map_err(|_| Status::cancelled("the client went away"))?.send(item);
                    self.turn.set(Some(self.readers.turn().await?));
                    return Ok(());
                }
                Err(_) if stalled.elapsed() < self.readers.patience() => {}
                Err(_) => {
                    let seconds = stalled.elapsed().as_secs();
                    let message = format!("the client read nothing for {seconds}s");
                    return Err(Status::deadline_exceeded(message));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn listings_that_nobody_reads_give_way_to_one_that_is_read() {
        let readers = Readers::new();
        let mut unread = Vec::new();
        for _ in 0..OPEN_LISTINGS {
            unread.push(readers.stream(|sink| sink.send_all(0..u64::MAX)).await.unwrap());
        }
        assert_eq!(readers.run(|| 7).await.unwrap(), 7);
        let count = 4 * BUFFERED_ITEMS;
        let read = readers.stream(move |sink| sink.send_all(0..count)).await.unwrap();
        let items: Vec<usize> = read.map(Result::unwrap).collect().await;
        assert_eq!(items, Vec::from_iter(0..count));
    }
}
