//! `berth hub`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use berth_shim::hub::{Dialect, Hub, HubMetrics};
use clap::value_parser;
use tokio::net::TcpListener;

use super::core::{address, stop_signal};
use super::shim::{host_name, namespace};
use crate::connect::{CoreArgs, require_core};

#[derive(clap::Args)]
#[group(id = "hub-command")]
#[command(mut_arg("core", require_core))]
pub struct Args {
    #[command(flatten)]
    core: CoreArgs,
    /// The hub cluster's kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Also keep each list in this API's PlacementDecision objects; may be repeated
    #[arg(long, value_name = "API", value_delimiter = ',')]
    publish: Vec<Publish>,
    /// Write only while holding a Lease, so that standbys can run
    #[arg(long)]
    leader_elect: bool,
    /// How long a silent leader keeps the Lease
    #[arg(long, value_name = "SECONDS", default_value_t = 15, value_parser = value_parser!(u64).range(3..=3600))]
    lease_seconds: u64,
    /// Where the Lease is; Placements are read in every namespace [default: the pod's namespace, else default]
    #[arg(long, value_name = "NS", value_parser = namespace)]
    namespace: Option<String>,
    /// Where to serve /healthz, /readyz and /metrics, which need no credentials
    #[arg(long, value_name = "ADDR", value_parser = address)]
    http: Option<SocketAddr>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Publish {
    /// Open Cluster Management
    Ocm,
    /// SIG-Multicluster
    Multicluster,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let stop = stop_signal();
    let core = args.core.required()?;
    // The hub outwaits a core that is down, so a wrong URL or TLS file must be caught here.
    core.connect_lazy()?;
    let client = berth_shim::connect(args.kubeconfig.as_deref()).await?;
    let metrics = HubMetrics::default();
    if let Some(address) = args.http {
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
        tracing::info!(address = %listener.local_addr()?, "serving the hub's probes");
        tokio::spawn(metrics.clone().serve(listener));
    }
    let dialect = |publish: &Publish| match publish {
        Publish::Ocm => Dialect::Ocm,
        Publish::Multicluster => Dialect::Multicluster,
    };
    let hub = Hub {
        core,
        instance: host_name().unwrap_or_else(|| "berth".to_owned()),
        namespace: args.namespace.unwrap_or_else(|| client.default_namespace().to_owned()),
        lease: args.leader_elect.then(|| Duration::from_secs(args.lease_seconds)),
        publish: args.publish.iter().map(dialect).collect(),
        client,
        metrics,
    };
    hub.run(Box::pin(stop)).await;
    Ok(())
}
