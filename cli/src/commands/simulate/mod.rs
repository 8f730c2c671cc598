//! `berth simulate`.

mod outcome;
mod replay;
mod text;

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;

use berth_proto::berth::v1 as pb;
use berth_server::Core;
use berth_shim::manifest::{ManifestCluster, Purpose};
use berth_shim::{Options, Simulation};

use super::core::{address, stop_signal};
use super::get::{collect, queues};
use crate::offline::{self, OfflineFlags};
use crate::output::{self, Format, OutputArgs};
use crate::progress::Progress;
use outcome::Outcome;

#[derive(clap::Args)]
#[group(id = "simulate-command")]
pub struct Args {
    /// Manifests or `kubectl get -o yaml|json` dumps: files, folders, or - for standard input
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Nodes that change and pods that arrive ten virtual seconds later; may be repeated
    #[arg(long, value_name = "PATH")]
    then: Vec<PathBuf>,
    /// Also list the events, which -o json always has
    #[arg(long)]
    events: bool,
    /// Never evict a pod
    #[arg(long)]
    disable_eviction: bool,
    /// Keep node names and taint keys out of the text that pods' owners can read
    #[arg(long)]
    hide_node_details: bool,
    /// Then serve the dashboard, REST and metrics on the result, until interrupted
    #[arg(long)]
    serve: bool,
    /// Where --serve listens, on loopback; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9080", value_parser = loopback, requires = "serve")]
    http: SocketAddr,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    offline: OfflineFlags,
    #[command(flatten)]
    replay: replay::Args,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let queue_file = args.offline.queues.clone();
    let (mut cluster, mut options) = args.offline.load(&args.paths, Purpose::Schedule)?;
    for path in &args.then {
        offline::report_notes(cluster.then(path)?);
    }
    options.keeps_history = args.serve;
    options.disable_eviction = args.disable_eviction;
    options.hide_node_details = args.hide_node_details;

    let http = args.serve.then_some(args.http);
    let core = Core::start(berth_server::Options { http, ..Default::default() }).await?;
    let (input, format) = ((cluster, options), args.output.format);
    // The core can be asked about the cluster for as long as this is kept.
    let _simulation = match &args.replay.jobs {
        Some(jobs) => {
            replay::run((&args.replay, jobs), &core, input, queue_file.as_deref(), format).await?
        }
        None => schedule(&core, input, args.events, format).await?,
    };
    if let Some(address) = core.http_addr() {
        let stop = stop_signal();
        writeln!(
            std::io::stderr(),
            "The dashboard is at http://{address}/ until you press Ctrl-C."
        )?;
        stop.await;
    }
    Ok(())
}

/// Schedules the pending pods, and says who went where.
async fn schedule(
    core: &Core,
    (mut cluster, mut options): (ManifestCluster, Options),
    events: bool,
    format: Format,
) -> anyhow::Result<Simulation> {
    let has_queue_file = options.queues_from_config_maps || !options.queues.is_empty();
    options.writes_events = events || matches!(format, Format::Json | Format::Yaml);
    options.writes_reasons = false;
    cluster.keep_record();
    let connection = core.address().connect().await?;
    let progress = Progress::show("Scheduling");
    let simulation = berth_shim::simulate(&connection, &mut cluster, options).await?;
    drop(progress);
    let scope = pb::Scope { cluster_id: simulation.cluster_id.clone(), ..Default::default() };
    let partition = connection.inspector().describe_partition(scope.clone()).await?.into_inner();
    let mut queues = collect(connection.inspector().list_queues(scope).await).await?;
    queues::sort(&mut queues);

    let record = cluster.into_record();
    let outcome = Outcome::new(&simulation, &record, &queues);
    let extras = text::Extras { queues: has_queue_file.then_some(partition.accelerators), events };
    match format {
        Format::Json | Format::Yaml => format.print(&outcome)?,
        Format::Text | Format::Wide => text::write(&mut output::stdout(), &outcome, extras)?,
    }
    Ok(simulation)
}

/// Accepts only a loopback address: a dump is as private as its cluster, and there is no token.
fn loopback(text: &str) -> Result<SocketAddr, String> {
    let address = address(text)?;
    address.ip().is_loopback().then_some(address).ok_or_else(|| "give a loopback address".into())
}
