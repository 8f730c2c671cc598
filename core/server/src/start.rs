//! Starting and stopping a core.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_proto::client::CoreAddress;
use futures::future::BoxFuture;
use prometheus_client::registry::Registry as Metrics;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use crate::federation::{Federation, FederationOptions};
use crate::history::History;
use crate::listener::Listener;
use crate::queue_source::{CoreQueues, QueueSource};
use crate::readers::Readers;
use crate::registry::Registry;
use crate::security::{Purpose, Security, Tls, Token};
use crate::{Limits, Shared, grpc, web};

/// How long clients get to read why their streams ended.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

/// The default serves gRPC on a free loopback port, and no HTTP.
#[derive(Clone, Debug)]
pub struct Options {
    pub listen: SocketAddr,
    pub http: Option<SocketAddr>,
    /// The queue file for clients that bring none. It is read again when it changes.
    pub queues: Option<PathBuf>,
    pub security: Security,
    pub limits: Limits,
    pub federation: FederationOptions,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            http: None,
            queues: None,
            security: Security::default(),
            limits: Limits::default(),
            federation: FederationOptions::default(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("listening on {address}, beyond loopback, needs {needs}, or else --insecure")]
    Exposed { address: SocketAddr, needs: &'static str },
    #[error("{0}")]
    Credentials(String),
    #[error("{0}")]
    Queues(String),
    #[error("--peer: {0}")]
    Peer(#[from] berth_proto::client::ConnectError),
}

/// A running core. Dropping it stops it.
pub struct Core {
    grpc_addr: SocketAddr,
    http_addr: Option<SocketAddr>,
    address: CoreAddress,
    metrics: Arc<Mutex<Metrics>>,
    readiness: crate::Readiness,
    stop: DropGuard,
    grpc: AbortOnDropHandle<()>,
    registry: Arc<Registry>,
    /// HTTP, and the tasks that reload files.
    background: JoinSet<()>,
    #[cfg(test)]
    pub(crate) shared: Arc<Shared>,
}

impl Core {
    /// Returns once the listeners accept connections.
    pub fn start(options: Options) -> BoxFuture<'static, Result<Self, StartError>> {
        Box::pin(Self::listen(options))
    }

    async fn listen(options: Options) -> Result<Self, StartError> {
        let Options { listen, http, queues, security, limits, federation } = options;
        security.check(listen, http)?;
        let mut background = JoinSet::new();
        let registry = Arc::new(Registry::new(limits.clone()));
        let shared = Arc::new(Shared {
            queues: follow_queues(queues, &mut background).await?,
            federation: Federation::start(federation, registry.clone(), &mut background)?,
            registry,
            history: History::new(limits.events),
            readers: Readers::new(),
            metrics: Arc::new(Mutex::new(Metrics::with_prefix("berth"))),
            readiness: Arc::default(),
            shutdown: CancellationToken::new(),
            limits,
        });
        let connections = shared.limits.connections;
        let tls = follow_tls(&security, Purpose::Grpc, &mut background).await?;
        let listener = Listener::bind(listen, tls, connections).await?;
        let mut http_addr = None;
        if let Some(address) = http {
            let tls = follow_tls(&security, Purpose::Http, &mut background).await?;
            let token = follow_token(&security, &mut background).await?;
            let listener = Listener::bind(address, tls, connections).await?;
            http_addr = Some(listener.address);
            background.spawn(web::serve(listener, shared.clone(), token));
        }
        Ok(Self {
            #[cfg(test)]
            shared: shared.clone(),
            grpc_addr: listener.address,
            http_addr,
            address: match security.tls {
                None => CoreAddress::new(format!("http://{}", listener.address)),
                Some(_) => CoreAddress::in_process(
                    format!("https://{}", listener.address),
                    listener.in_process_channel(),
                ),
            },
            metrics: shared.metrics.clone(),
            readiness: shared.readiness.clone(),
            registry: shared.registry.clone(),
            stop: shared.shutdown.clone().drop_guard(),
            grpc: AbortOnDropHandle::new(tokio::spawn(grpc::serve(listener, shared))),
            background,
        })
    }

    pub fn grpc_addr(&self) -> SocketAddr {
        self.grpc_addr
    }

    pub fn http_addr(&self) -> Option<SocketAddr> {
        self.http_addr
    }

    /// Where gRPC clients connect.
    pub fn url(&self) -> String {
        self.address.to_string()
    }

    /// How code in this process connects. It needs no certificate, even when others do.
    pub fn address(&self) -> CoreAddress {
        self.address.clone()
    }

    /// Serves more at `/metrics`, under the prefix `berth`.
    pub fn add_metrics(&self, register: impl FnOnce(&mut Metrics)) {
        register(&mut crate::lock(&self.metrics));
    }

    /// Fails `/readyz` whenever `check` fails, with its reason.
    pub fn add_readiness(&self, check: impl Fn() -> Result<(), String> + Send + 'static) {
        crate::lock(&self.readiness).push(Box::new(check));
    }

    /// Forgets each cluster that has been disconnected for this long, and for at least the fence.
    pub fn forget_clusters_after(&mut self, silence: Duration) {
        self.background.spawn(self.registry.clone().keep_forgetting(silence));
    }

    /// Ends every session with `UNAVAILABLE`, and closes the listeners.
    pub async fn shutdown(self) {
        drop(self.stop);
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, self.grpc).await;
    }
}

async fn follow_queues(
    path: Option<PathBuf>,
    background: &mut JoinSet<()>,
) -> Result<watch::Receiver<CoreQueues>, StartError> {
    let Some(path) = path else { return Ok(watch::channel(CoreQueues::default()).1) };
    let (source, first) = QueueSource::open(path).await?;
    let (sender, receiver) = watch::channel(first);
    background.spawn(source.keep_current(sender));
    Ok(receiver)
}

async fn follow_tls(
    security: &Security,
    purpose: Purpose,
    background: &mut JoinSet<()>,
) -> Result<Option<Tls>, StartError> {
    let Some(files) = security.tls.clone() else { return Ok(None) };
    let (tls, reload) = Tls::open(files, purpose).await?;
    background.spawn(reload);
    Ok(Some(tls))
}

async fn follow_token(
    security: &Security,
    background: &mut JoinSet<()>,
) -> Result<Option<Token>, StartError> {
    let Some(path) = security.http_token.clone() else { return Ok(None) };
    let (token, reload) = Token::open(path).await?;
    background.spawn(reload);
    Ok(Some(token))
}
