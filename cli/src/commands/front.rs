//! `berth front`.

use std::io::Write;

use anyhow::anyhow;
use berth_proto::berth::v1 as pb;
use berth_proto::client::describe;

use crate::connect::{CoreArgs, require_core};
use crate::output::{self, Format, OutputArgs};
use crate::prose::count;

#[derive(clap::Args)]
#[group(id = "front-command")]
#[command(mut_arg("core", require_core))]
pub struct Args {
    /// A waiting pod; the waiting pods of its gang, or else of its Job, go with it
    #[arg(value_name = "NAMESPACE/POD", required_unless_present = "clear", value_parser = pod)]
    pod: Option<(String, String)>,
    /// Send the job that is at the front back to its own place
    #[arg(long, conflicts_with = "pod")]
    clear: bool,
    #[command(flatten)]
    core: CoreArgs,
    /// Which cluster, if the core has several
    #[arg(long, visible_alias = "cluster", value_name = "ID")]
    cluster_id: Option<String>,
    /// Which partition [default: default]
    #[arg(long, value_name = "NAME")]
    partition: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
}

fn pod(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('/').unwrap_or(("default", text)) {
        (_, "") => Err("give the pod's name"),
        (namespace, name) => Ok((namespace.into(), name.into())),
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let core = args.core.required()?.connect().await?;
    let (namespace, name) = args.pod.unwrap_or_default();
    let scope = Some(pb::Scope {
        cluster_id: args.cluster_id.unwrap_or_default(),
        partition: args.partition.unwrap_or_default(),
    });
    let reply = core.admin().move_to_front(pb::MoveToFrontRequest { scope, namespace, name }).await;
    let pods = reply.map_err(|status| anyhow!(describe(&status)))?.into_inner().pods;
    let mut out = output::stdout();
    match args.output.format {
        Format::Json => writeln!(out, "{:#}", serde_json::json!({"pods": pods}))?,
        Format::Text if args.clear => writeln!(out, "No job is at the front.")?,
        Format::Text => writeln!(out, "Moved {} to the front.", count(pods as usize, "pod"))?,
    }
    Ok(out.flush()?)
}
