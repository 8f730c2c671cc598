//! `berth core`.

use std::io::Write;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use berth_server::{Core, Limits, Options, Security, TlsFiles};
use tokio::signal::unix::{SignalKind, signal};

use crate::output;
use crate::peers::PeerFlags;

#[derive(clap::Args)]
#[group(id = "core-command")]
pub struct Args {
    /// The queue file for clients that bring none; reloaded when it changes
    #[arg(long, value_name = "FILE")]
    queues: Option<PathBuf>,
    #[command(flatten)]
    core: CoreFlags,
}

/// The flags of every command that runs a core for others to reach.
#[derive(clap::Args)]
pub struct CoreFlags {
    /// Where to serve gRPC; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9090", value_parser = address)]
    listen: SocketAddr,
    /// Where to serve HTTP; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9080", value_parser = address)]
    http: SocketAddr,

    /// The core's certificate chain (PEM); puts gRPC and HTTP behind TLS
    #[arg(long, value_name = "FILE", requires = "tls_key", help_heading = "Security")]
    tls_cert: Option<PathBuf>,
    /// The key of --tls-cert (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = "Security")]
    tls_key: Option<PathBuf>,
    /// The authority whose certificates gRPC clients must show (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = "Security")]
    tls_client_ca: Option<PathBuf>,
    /// A file with the bearer token that HTTP requires
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    http_token_file: Option<PathBuf>,
    /// Allow listening beyond loopback without authentication
    #[arg(long, help_heading = "Security")]
    insecure: bool,

    /// Sessions and si.v1 registrations
    #[arg(long, value_name = "N", default_value_t = Limits::default().clusters, help_heading = "Limits")]
    max_clusters: usize,
    /// Connections on each listener
    #[arg(long, value_name = "N", default_value_t = Limits::default().connections, help_heading = "Limits")]
    max_connections: usize,
    /// gRPC calls in progress
    #[arg(long, value_name = "N", default_value_t = Limits::default().streams, help_heading = "Limits")]
    max_streams: usize,
    /// Pods, nodes, applications, gangs and shared objects in one partition
    #[arg(long, value_name = "N", default_value_t = Limits::default().objects, help_heading = "Limits")]
    max_objects: usize,
    /// Replies that a client may leave unread before its session ends
    #[arg(long, value_name = "N", default_value_t = Limits::default().unread_replies, help_heading = "Limits")]
    max_unread_replies: usize,
    /// Events kept for `berth get events`
    #[arg(long, value_name = "N", default_value_t = Limits::default().events, help_heading = "Limits")]
    max_events: usize,
    /// How long a disconnected cluster is remembered; 0 is for ever
    #[arg(long, value_name = "N", default_value_t = 86_400, help_heading = "Limits")]
    forget_seconds: u64,

    #[command(flatten)]
    peers: PeerFlags,
}

impl CoreFlags {
    /// Starts the core, and says on stdout where it listens.
    pub async fn start(self, queues: Option<PathBuf>) -> anyhow::Result<Core> {
        let tls = self.tls_cert.zip(self.tls_key).map(|(certificate, key)| TlsFiles {
            certificate,
            key,
            client_ca: self.tls_client_ca,
        });
        let mut core = Core::start(Options {
            listen: self.listen,
            http: Some(self.http),
            queues,
            federation: self.peers.options(),
            security: Security { tls, http_token: self.http_token_file, insecure: self.insecure },
            limits: Limits {
                clusters: self.max_clusters,
                connections: self.max_connections,
                streams: self.max_streams,
                objects: self.max_objects,
                unread_replies: self.max_unread_replies,
                events: self.max_events,
                ..Limits::default()
            },
        })
        .await?;
        if self.forget_seconds > 0 {
            core.forget_clusters_after(Duration::from_secs(self.forget_seconds));
        }
        let addresses = serde_json::json!({"grpc": core.grpc_addr(), "http": core.http_addr()});
        let mut out = output::stdout();
        writeln!(out, "{addresses}")?;
        out.flush()?;
        Ok(core)
    }
}

/// `HOST:PORT`, or `:PORT` for every interface.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let text = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.to_owned() };
    let addresses = text.to_socket_addrs().map_err(|error| format!("{error}; give HOST:PORT"))?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the host has no address".to_owned())
}

/// Resolves on SIGTERM or Ctrl-C. Both are caught from this call on, before it is awaited.
pub fn stop_signal() -> impl Future<Output = ()> {
    let [terminate, interrupt] = [SignalKind::terminate(), SignalKind::interrupt()].map(|kind| {
        let caught = signal(kind);
        async {
            match caught {
                Ok(mut signals) => drop(signals.recv().await),
                // The signal keeps its default effect, which also stops the process.
                Err(_) => std::future::pending().await,
            }
        }
    });
    async {
        tokio::select! {
            () = terminate => {}
            () = interrupt => {}
        }
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let stop = stop_signal();
    let core = args.core.start(args.queues).await?;
    stop.await;
    core.shutdown().await;
    Ok(())
}
