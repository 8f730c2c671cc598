//! Accepts a bounded number of connections, and learns who is on each.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use berth_proto::MAX_FRAME_BYTES;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;
use tonic::transport::server::Connected;
use tonic::transport::{Channel, Uri};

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
                    return Connection { io: Box::pin(stream), access: Access::unlimited(), _slot: None };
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

    fn admit(&mut self, stream: TcpStream, peer: SocketAddr) {
        let Ok(slot) = self.slots.clone().try_acquire_owned() else {
            tracing::warn!(%peer, "the limit of {} connections is reached", self.limit);
            return;
        };
        let tls = self.tls.clone();
        self.handshakes.spawn(async move {
            let greeted =
                tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake(stream, tls, slot)).await;
            match greeted.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(connection) => return Some(connection),
                // A TCP probe connects and leaves.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                Err(error) => tracing::warn!(%peer, %error, "refused a connection"),
            }
            None
        });
    }
}

async fn handshake(
    stream: TcpStream,
    tls: Option<Tls>,
    slot: OwnedSemaphorePermit,
) -> io::Result<Connection> {
    stream.set_nodelay(true)?;
    let Some(tls) = tls else {
        return Ok(Connection {
            io: Box::pin(stream),
            access: Access::unlimited(),
            _slot: Some(slot),
        });
    };
    let stream = tls.acceptor().accept(stream).await?;
    // Where a certificate is required, the handshake has failed without one.
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let access = certificate.map_or_else(Access::unlimited, Access::of_certificate);
    Ok(Connection { io: Box::pin(stream), access, _slot: Some(slot) })
}

trait Io: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Io for T {}

pub(crate) struct Connection {
    io: Pin<Box<dyn Io>>,
    access: Access,
    _slot: Option<OwnedSemaphorePermit>,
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
        self.io.as_mut().poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.io.as_mut().poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io.as_mut().poll_shutdown(context)
    }
}
