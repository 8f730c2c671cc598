//! An accepted connection.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Sleep;
use tonic::transport::server::Connected;

use crate::security::Access;

/// How long a peer may accept no byte before its connection, and the answer it holds, are dropped.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);

trait Io: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Io for T {}

pub(crate) struct Connection {
    io: Pin<Box<dyn Io>>,
    access: Access,
    /// Runs while a write is waiting for the peer.
    stall: Option<Pin<Box<Sleep>>>,
    _slot: Option<OwnedSemaphorePermit>,
}

impl Connection {
    pub(super) fn new(
        io: impl AsyncRead + AsyncWrite + Send + 'static,
        access: Access,
        slot: Option<OwnedSemaphorePermit>,
    ) -> Self {
        Self { io: Box::pin(io), access, stall: None, _slot: slot }
    }

    fn unless_stalled<T>(
        &mut self,
        write: Poll<io::Result<T>>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<T>> {
        if write.is_ready() {
            self.stall = None;
            return write;
        }
        let stall = self.stall.get_or_insert_with(|| Box::pin(tokio::time::sleep(WRITE_TIMEOUT)));
        ready!(stall.as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

/// Puts the caller's access among the extensions of each of its requests.
impl Connected for Connection {
    type ConnectInfo = Access;

    fn connect_info(&self) -> Access {
        self.access.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.io.as_mut().poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let write = self.io.as_mut().poll_write(context, bytes);
        self.unless_stalled(write, context)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = self.io.as_mut().poll_write_vectored(context, slices);
        self.unless_stalled(write, context)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        // A socket's flush succeeds at once, and says nothing of a write that is stalled.
        match self.io.as_mut().poll_flush(context) {
            Poll::Pending => self.unless_stalled(Poll::Pending, context),
            flushed => flushed,
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let write = self.io.as_mut().poll_shutdown(context);
        self.unless_stalled(write, context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_peer_may_read_slowly_but_not_stop() {
        let (mut peer, near) = tokio::io::duplex(1);
        let mut connection = Connection::new(near, Access::default(), None);
        let trickle = async {
            for _ in 0..4 {
                tokio::time::sleep(WRITE_TIMEOUT / 2).await;
                peer.read_u8().await.unwrap();
            }
        };
        tokio::join!(connection.write_all(b"slow"), trickle).0.unwrap();
        let stalled = connection.write_all(b"never read").await.unwrap_err();
        assert_eq!(stalled.kind(), io::ErrorKind::TimedOut);
    }
}
