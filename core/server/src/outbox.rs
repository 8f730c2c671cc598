//! Replies on their way from the engines to a client.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use berth_engine::model::{Name, Output};
use berth_proto::berth::v1::reply::Reply;
use tokio::sync::Notify;
use tokio::time::timeout;
use tonic::Status;

use crate::trace::Trace;
use crate::{limits, lock};

/// A message is closed at either size. Stock gRPC clients refuse one above 4 MiB, and a smaller
/// one reaches the client while the next is being written.
const MESSAGE_BYTES: usize = 1 << 20;
const MESSAGE_REPLIES: usize = 1_024;
/// About what an output takes in memory.
const BYTES_PER_REPLY: usize = 256;
/// How far [`Outbox::keep_step`] lets a writer get ahead, and how long it waits for the next read.
const LEAD: usize = 16 * MESSAGE_REPLIES;
const READ_PATIENCE: Duration = Duration::from_millis(100);

/// Replies that travel together. They stay typed, and so small, until the client is ready for them.
#[derive(Default)]
pub(crate) struct Parcel {
    pub(crate) partition: Name,
    pub(crate) trace: Trace,
    pub(crate) outputs: VecDeque<Output>,
    /// The berth.v1 replies that no engine gives. They follow the outputs.
    pub(crate) answers: VecDeque<Reply>,
    /// The session ends once this is delivered.
    pub(crate) is_last: bool,
}

impl Parcel {
    pub(crate) fn of_outputs(partition: Name, outputs: Vec<Output>) -> Self {
        Self { partition, outputs: outputs.into(), ..Self::default() }
    }

    pub(crate) fn of_answers(partition: Name, answers: Vec<Reply>) -> Self {
        Self { partition, answers: answers.into(), ..Self::default() }
    }

    pub(crate) fn len(&self) -> usize {
        self.outputs.len() + self.answers.len()
    }

    /// Measures the parcel in replies. An answer, unlike an output, can count as several.
    fn weight(&self) -> usize {
        let bytes: usize = self.answers.iter().map(Reply::encoded_len).sum();
        self.len() + bytes / BYTES_PER_REPLY
    }
}

/// How full the message being written is.
#[derive(Default)]
pub(crate) struct MessageSize {
    bytes: usize,
    replies: usize,
}

impl MessageSize {
    pub(crate) fn expected_replies(parcel: &Parcel) -> usize {
        parcel.len().min(MESSAGE_REPLIES)
    }

    pub(crate) fn add(&mut self, encoded_len: usize) {
        self.bytes += encoded_len;
        self.replies += 1;
    }

    pub(crate) fn has_room(&self) -> bool {
        self.bytes < MESSAGE_BYTES && self.replies < MESSAGE_REPLIES
    }
}

/// Holds what a client has yet to read. Writing never waits for the client.
pub(crate) struct Outbox {
    backlog: Mutex<Backlog>,
    filled: Notify,
    read: Notify,
    limit: usize,
}

#[derive(Default)]
struct Backlog {
    /// Each with what it still adds to `replies`.
    parcels: VecDeque<(Parcel, usize)>,
    replies: usize,
    /// The client has read nothing since it was waited for in vain.
    is_stalled: bool,
}

impl Outbox {
    pub(crate) fn new(limit: usize) -> Self {
        Self { backlog: Mutex::default(), filled: Notify::new(), read: Notify::new(), limit }
    }

    /// Fails when the client has fallen too far behind, which must end its session.
    pub(crate) fn push(&self, parcel: Parcel) -> Result<(), Status> {
        let weight = parcel.weight();
        let mut backlog = lock(&self.backlog);
        if backlog.replies + weight > self.limit {
            return Err(limits::exceeded("unread replies", self.limit));
        }
        backlog.replies += weight;
        backlog.parcels.push_back((parcel, weight));
        drop(backlog);
        self.filled.notify_waiters();
        Ok(())
    }

    /// Waits while the client is far behind, for as long as it goes on reading.
    pub(crate) async fn keep_step(&self) {
        loop {
            let read = self.read.notified();
            let Backlog { replies, is_stalled, .. } = *lock(&self.backlog);
            if replies <= LEAD || is_stalled {
                return;
            }
            if timeout(READ_PATIENCE, read).await.is_err() {
                lock(&self.backlog).is_stalled = true;
            }
        }
    }

    /// Waits for a parcel, and lets `write` take a message's worth from its front. Cancelling loses nothing.
    pub(crate) async fn next<M>(&self, write: impl Fn(&mut Parcel) -> M) -> M {
        loop {
            let filled = self.filled.notified();
            if let Some(message) = self.take(&write) {
                self.read.notify_waiters();
                return message;
            }
            filled.await;
        }
    }

    fn take<M>(&self, write: impl Fn(&mut Parcel) -> M) -> Option<M> {
        let backlog = &mut *lock(&self.backlog);
        let (parcel, weight) = backlog.parcels.front_mut()?;
        let before = parcel.len();
        let message = write(parcel);
        let freed = if parcel.len() == 0 { *weight } else { before - parcel.len() };
        *weight -= freed;
        (backlog.replies, backlog.is_stalled) = (backlog.replies - freed, false);
        if parcel.len() == 0 {
            backlog.parcels.pop_front();
        }
        Some(message)
    }

    /// Frees what a session that has ended will never deliver.
    pub(crate) fn clear(&self) {
        let _unread = std::mem::take(&mut *lock(&self.backlog));
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_writer_keeps_step_with_a_client_that_reads_and_passes_one_that_does_not() {
        let outbox = Outbox::new(usize::MAX);
        let parcel = |count| {
            Parcel::of_answers(Name::default(), vec![Reply::Synced(Default::default()); count])
        };
        let read = || outbox.next(|parcel| parcel.answers.clear());
        for count in [1, 1, 1, LEAD / 2, LEAD / 2] {
            outbox.push(parcel(count)).unwrap();
        }
        let start = tokio::time::Instant::now();
        outbox.keep_step().await;
        outbox.keep_step().await;
        assert_eq!(start.elapsed(), READ_PATIENCE, "it is waited for once");

        read().await;
        let mut step = Box::pin(outbox.keep_step());
        for _ in 0..3 {
            assert_eq!((&mut step).now_or_never(), None);
            read().await;
        }
        assert_eq!(step.now_or_never(), Some(()));
    }
}
