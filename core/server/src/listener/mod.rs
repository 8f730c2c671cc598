//! Accepts a bounded number of connections, and learns who is on each.

mod connection;

use std::collections::VecDeque;
use std::io;
use std::io::ErrorKind::{ConnectionReset, TimedOut, UnexpectedEof};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use berth_proto::MAX_FRAME_BYTES;
use hyper_util::rt::TokioIo;
use tokio::io::DuplexStream;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::{AbortHandle, JoinSet};
use tonic::transport::{Channel, Uri};

use self::connection::Connection;
use crate::StartError;
use crate::security::{Access, Tls};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Accepting fails when file descriptors run out, and trying again at once would only spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Listener {
    socket: TcpListener,
    pub(crate) address: SocketAddr,
    tls: Option<Tls>,
    limit: usize,
    slots: Arc<Semaphore>,
    /// They run side by side, so a slow one delays no other.
    handshakes: JoinSet<Option<Connection>>,
    /// The same handshakes, oldest first. Some may have finished.
    greeting: VecDeque<AbortHandle>,
    in_process: (mpsc::Sender<DuplexStream>, mpsc::Receiver<DuplexStream>),
}

impl Listener {
    pub(crate) async fn bind(
        address: SocketAddr,
        tls: Option<Tls>,
        limit: usize,
    ) -> Result<Self, StartError> {
        let failed = |cause| StartError::Listen { address, cause };
        let socket = TcpListener::bind(address).await.map_err(failed)?;
        Ok(Self {
            address: socket.local_addr().map_err(failed)?,
            socket,
            tls,
            limit,
            slots: Arc::new(Semaphore::new(limit.min(Semaphore::MAX_PERMITS))),
            handshakes: JoinSet::new(),
            greeting: VecDeque::new(),
            in_process: mpsc::channel(1),
        })
    }

    /// Reaches this listener through memory, so the process's own clients need no certificate.
    pub(crate) fn in_process_channel(&self) -> Channel {
        let listener = self.in_process.0.clone();
        let connector = tower::service_fn(move |_: Uri| {
            let listener = listener.clone();
            async move {
                let (client, server) = tokio::io::duplex(MAX_FRAME_BYTES as usize);
                listener.send(server).await.map_err(|_| io::ErrorKind::ConnectionRefused)?;
                io::Result::Ok(TokioIo::new(client))
            }
        });
        Channel::from_static("http://in-process").connect_with_connector_lazy(connector)
    }

    pub(crate) async fn accept(&mut self) -> Connection {
        loop {
            tokio::select! {
                Some(finished) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = finished {
                        return connection;
                    }
                }
                Some(stream) = self.in_process.1.recv() => {
                    return Connection::new(stream, Access::unlimited(), None);
                }
                accepted = self.socket.accept() => match accepted {
                    Ok((stream, peer)) => self.admit(stream, peer),
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
        }
    }

    /// When full, the connection that has been silent longest gives way, so that peers who prove
    /// nothing cannot keep out those who do.
    fn admit(&mut self, stream: TcpStream, peer: SocketAddr) {
        let slot = self.slots.clone().try_acquire_owned().ok();
        while self.greeting.pop_front_if(|oldest| oldest.is_finished()).is_some() {}
        if slot.is_none() {
            tracing::warn!(%peer, "the limit of {} connections is reached", self.limit);
            let Some(oldest) = self.greeting.pop_front() else { return };
            oldest.abort();
        }
        let (tls, slots) = (self.tls.clone(), self.slots.clone());
        let greet = async move {
            let slot = match slot {
                Some(slot) => slot,
                None => slots.acquire_owned().await.map_err(io::Error::other)?,
            };
            handshake(stream, tls, slot).await
        };
        self.greeting.push_back(self.handshakes.spawn(async move {
            let greeted = tokio::time::timeout(HANDSHAKE_TIMEOUT, greet).await;
            match greeted.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(connection) => return Some(connection),
                // A TCP probe connects and leaves, and a browser connects ahead of need.
                Err(error)
                    if matches!(error.kind(), UnexpectedEof | ConnectionReset | TimedOut) =>
                {
                    tracing::debug!(%peer, %error, "a connection said nothing");
                }
                Err(error) => tracing::warn!(%peer, %error, "refused a connection"),
            }
            None
        }));
    }
}

async fn handshake(
    stream: TcpStream,
    tls: Option<Tls>,
    slot: OwnedSemaphorePermit,
) -> io::Result<Connection> {
    stream.set_nodelay(true)?;
    let Some(tls) = tls else {
        // In both protocols the client speaks first.
        stream.peek(&mut [0]).await?;
        return Ok(Connection::new(stream, Access::unlimited(), Some(slot)));
    };
    let stream = tls.acceptor().accept(stream).await?;
    // Where a certificate is required, the handshake has failed without one.
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let access = certificate.map_or_else(Access::unlimited, Access::of_certificate);
    Ok(Connection::new(stream, access, Some(slot)))
}
