//! The load driver behind `berth load`.
//!
//! A `workload`, a `scenario` or a `trace` becomes a `plan` for each `client`, which plays it over
//! a `link` and keeps a journal. `check` checks the journal, and `report` sums the run up.

mod check;
mod client;
mod drive;
mod federation;
pub mod html;
mod link;
mod plan;
mod report;
mod scenario;
mod trace;
mod usage;
mod workload;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_proto::client::CoreAddress;
use clap::ValueEnum;
use futures::future::LocalBoxFuture;
use tokio_util::sync::CancellationToken;

pub use self::check::{Rule, Violation};
pub use self::report::{Latency, Moment, Report};
pub use self::workload::{Scale, Workload};
use crate::plan::{GpuSource, Plan};
use crate::scenario::Scenario;
use crate::trace::Trace;

pub const MAX_NODES: u32 = 1_000_000;
pub const MAX_ASKS: u32 = 20_000_000;
/// Each is a thread.
pub const MAX_CLIENTS: u32 = 1_000;

/// What to send.
pub enum Source {
    /// Its nodes and asks are divided among the clients.
    Workload(Workload, Scale),
    /// Each client plays all of it, as for a trace.
    Scenario(PathBuf),
    Trace {
        paths: Vec<PathBuf>,
        /// How many GPUs the pods ask for, as a percentage of all.
        fill_percent: u32,
        /// Keeps a share of a GPU as a share of one device, and does not round it up.
        gpu_shares: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Protocol {
    #[value(name = "berth.v1", alias = "berth")]
    Berth,
    #[value(name = "si.v1", alias = "si")]
    Si,
}

/// What to send it to.
#[derive(Clone)]
pub enum Target {
    /// Each client is a cluster of its own.
    Core {
        address: CoreAddress,
        protocol: Protocol,
        node_order: String,
        /// The core's process, if it exists for this run alone.
        own_process: Option<u32>,
    },
    /// The clients are connections that share one plan.
    ApiServer { kubeconfig: PathBuf, scheduler_name: String },
}

pub struct Options {
    pub source: Source,
    pub target: Target,
    /// The cluster's id, or the namespace. With several clusters, each adds its number.
    pub name: String,
    pub clients: u32,
    /// Asks a second, over all clients. `None` is a burst.
    pub rate: Option<f64>,
    pub seed: u64,
    /// How long the scheduler may do nothing before the run ends.
    pub patience: Duration,
}

/// A name that no other run and no real cluster has.
pub fn fresh_name() -> String {
    format!("berth-load-{:08x}", fastrand::u32(..))
}

/// Shows a progress bar if stderr is a terminal. On `stop` it cleans up, and then fails.
pub fn run(options: Options, stop: CancellationToken) -> LocalBoxFuture<'static, Result<Report>> {
    Box::pin(measure(options, stop))
}

async fn measure(options: Options, stop: CancellationToken) -> Result<Report> {
    let measurement = if let Source::Workload(Workload::Federation, scale) = options.source {
        drive::unless_stopped(&stop, federation::run(&options, scale))
            .await?
            .context("interrupted")?
    } else {
        drive::run(&options, &options.plans()?, &stop).await?
    };
    Ok(Report::new(&options, measurement))
}

impl Options {
    fn plans(&self) -> Result<Vec<Arc<Plan>>> {
        let (count, plain_si) = match self.target {
            Target::Core { protocol, .. } => (self.clients, protocol == Protocol::Si),
            Target::ApiServer { .. } => (1, false),
        };
        let seeds = (0..count).map(|client| (client, self.seed.wrapping_add(client.into())));
        let plans: Result<Vec<Plan>> = match &self.source {
            Source::Workload(workload, scale) => {
                ensure!(scale.nodes >= count, "each of {count} clients needs a node");
                let plan = |(client, seed)| {
                    let [nodes, asks, blocked] = [scale.nodes, scale.asks, scale.blocked]
                        .map(|total| workload::share(total, count, client));
                    let scale = Scale { nodes, asks, blocked, ..*scale };
                    Ok(workload.scenario(scale, plain_si)?.plan(seed))
                };
                seeds.map(plan).collect()
            }
            Source::Scenario(path) => {
                let scenario = Scenario::read(path)?;
                seeds.map(|(_, seed)| Ok(scenario.plan(seed))).collect()
            }
            Source::Trace { paths, fill_percent, gpu_shares } => {
                let trace = Trace::read(paths, *gpu_shares)?;
                seeds.map(|(_, seed)| trace.plan(*fill_percent, seed)).collect()
            }
        };
        let plans = plans?;
        ensure!(
            matches!(self.target, Target::Core { .. })
                || !plans.iter().flat_map(Plan::kinds).any(|kind| kind.replicas),
            "replicas are spread over real hosts and zones, which fake nodes are not; use a core"
        );
        ensure!(
            matches!(self.target, Target::Core { protocol: Protocol::Berth, .. })
                || plans.iter().all(|plan| plan.gpu_source == GpuSource::Plugin),
            "devices and claims are sent only to a core, over berth.v1"
        );
        if plain_si {
            plans.iter().try_for_each(link::si::check_plan)?;
        }
        Ok(plans.into_iter().map(Arc::new).collect())
    }

    fn workload_name(&self) -> String {
        match &self.source {
            Source::Workload(workload, _) => name_of(workload),
            Source::Scenario(path) => path.display().to_string(),
            Source::Trace { .. } => "trace".into(),
        }
    }

    fn protocol_name(&self) -> String {
        match &self.target {
            Target::Core { protocol, .. } => name_of(protocol),
            Target::ApiServer { .. } => "kubernetes".into(),
        }
    }
}

fn name_of(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}
