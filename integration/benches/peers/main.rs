//! Berth beside kube-scheduler and the API server's own limit, on one real control plane.
//! See docs/testing.md.

mod backlog;
mod idle;
mod race;
mod usage;

use berth_harness::{ControlPlane, Process};
use clap::{Parser, ValueEnum};
use serde_json::json;

#[derive(Parser)]
#[command(name = "peers")]
struct Args {
    #[arg(long, default_value_t = 1_000, value_parser = clap::value_parser!(u32).range(1..))]
    nodes: u32,
    /// The backlog, which exists before a scheduler starts.
    #[arg(long, default_value_t = 5_000, value_parser = clap::value_parser!(u32).range(2..))]
    pods: u32,
    #[arg(long, value_delimiter = ',', default_value = "plain")]
    workload: Vec<Workload>,
    #[arg(long, value_delimiter = ',', default_value = "ceiling,kube-scheduler,berth")]
    contenders: Vec<Contender>,
    #[arg(long, default_value_t = 1)]
    runs: u32,
    /// Do not wait for the last `Scheduled` event.
    #[arg(long)]
    skip_events: bool,
    /// Instead of racing, watch Berth for this long once it has explained pods that fit nowhere.
    #[arg(long, value_name = "SECONDS")]
    idle: Option<u64>,
    /// One more argument for `berth run`.
    #[arg(long, allow_hyphen_values = true, value_name = "ARG")]
    berth_arg: Vec<String>,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Workload {
    Plain,
    /// Each job of 100 pods is spread over 3 zones, with a skew of at most 1.
    Spread,
    /// No two pods of a job share a node.
    Anti,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Contender {
    /// Bindings posted blindly, with no events: what the API server can take.
    Ceiling,
    /// The default profile, with the client's rate limit lifted.
    KubeScheduler,
    Berth,
}

impl Args {
    /// Every scheduler answers to one name, so that all get the same pods.
    fn start(&self, contender: Contender, plane: &ControlPlane) -> Option<Process> {
        match contender {
            Contender::Ceiling => None,
            Contender::KubeScheduler => {
                Some(plane.kube_scheduler(json!({"profiles": [{"schedulerName": "berth"}]}), &[]))
            }
            Contender::Berth => Some(
                plane.berth_run(&self.berth_arg.iter().map(String::as_str).collect::<Vec<_>>()),
            ),
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let args = Args::parse();
    let plane = ControlPlane::start_with(&["--delete-collection-workers=16"]).await;
    eprintln!("creating {} nodes", args.nodes);
    plane.api.create_all(backlog::nodes(args.nodes)).await;
    match args.idle {
        Some(seconds) => idle::run(&args, &plane, seconds).await,
        None => race::run(&args, &plane).await,
    }
}
