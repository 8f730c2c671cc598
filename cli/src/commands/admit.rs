//! `berth admit`.

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use berth_server::{HttpsServer, TlsFiles, queue_file};
use berth_shim::admission::{Pattern, Policy};
use clap::builder::NonEmptyStringValueParser;

use super::core::{address, stop_signal};
use crate::output;

#[derive(clap::Args)]
#[group(id = "admit-command")]
pub struct Args {
    /// Where to serve HTTPS; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9089", value_parser = address)]
    listen: SocketAddr,
    /// The webhook's certificate chain (PEM); reloaded when it changes
    #[arg(long, value_name = "FILE")]
    tls_cert: PathBuf,
    /// The key of --tls-cert (PEM)
    #[arg(long, value_name = "FILE")]
    tls_key: PathBuf,
    /// Berth's own namespace: its ConfigMaps are checked, and its pods are left alone
    #[arg(long, value_name = "NS", value_parser = NonEmptyStringValueParser::new())]
    namespace: String,
    /// The spec.schedulerName of Berth's pods; may be repeated, and routing writes the first
    #[arg(long, value_name = "NAME", default_value = "berth", value_parser = NonEmptyStringValueParser::new())]
    scheduler_name: Vec<String>,
    /// Send the default scheduler's pods in matching namespaces to Berth; may be repeated
    #[arg(long, value_name = "REGEX")]
    route_namespace: Vec<Pattern>,
    /// An exception to --route-namespace; may be repeated
    #[arg(long, value_name = "REGEX")]
    no_route_namespace: Vec<Pattern>,
    /// A user who may submit pods in another's name; may be repeated
    #[arg(long, value_name = "REGEX")]
    trusted_user: Vec<Pattern>,
    /// A group whose members may do so; may be repeated
    #[arg(long, value_name = "REGEX")]
    trusted_group: Vec<Pattern>,
    /// How long to go on answering after SIGTERM, while the Service stops sending here
    #[arg(long, value_name = "SECONDS", default_value_t = 5, value_parser = clap::value_parser!(u64).range(..=600))]
    drain_seconds: u64,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let stop = stop_signal();
    let mut policy = Policy::new(args.namespace, check_queues);
    policy.scheduler_names = args.scheduler_name;
    policy.routed_namespaces = args.route_namespace;
    policy.unrouted_namespaces = args.no_route_namespace;
    policy.trusted_users = args.trusted_user;
    policy.trusted_groups = args.trusted_group;

    let tls = TlsFiles { certificate: args.tls_cert, key: args.tls_key, client_ca: None };
    let server = HttpsServer::start(args.listen, tls, policy.into_router()).await?;
    {
        let mut out = output::stdout();
        writeln!(out, "{}", serde_json::json!({"https": server.address()}))?;
        out.flush()?;
    }
    stop.await;
    tokio::time::sleep(Duration::from_secs(args.drain_seconds)).await;
    Ok(())
}

pub fn check_queues(text: &str) -> Result<Vec<String>, String> {
    let file =
        queue_file::parse(text).map_err(|problems| problems.to_string().trim_end().to_owned())?;
    Ok(file.warnings.iter().map(|it| format!("line {}: {}", it.line, it.message)).collect())
}
