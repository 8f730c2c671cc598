//! `berth get`.

mod apps;
mod cells;
mod clusters;
mod events;
mod nodes;
pub(super) mod queues;

use std::collections::BTreeSet;

use anyhow::{anyhow, bail};
use berth_proto::berth::v1 as pb;
use berth_proto::client::{Connection, describe};
use clap::error::ErrorKind;
use serde_json::{Value, json};
use tonic::{Response, Status, Streaming};

use crate::connect::CoreArgs;
use crate::output::{self, Format, OutputArgs, Table};

#[derive(clap::Args)]
#[group(id = "get-command")]
#[allow(clippy::duplicated_attributes, reason = "each names another argument")]
#[command(
    mut_arg("core", anywhere),
    mut_arg("core_ca", anywhere),
    mut_arg("core_cert", anywhere),
    mut_arg("core_key", anywhere)
)]
pub struct Args {
    #[command(subcommand)]
    kind: Kind,
    #[command(flatten)]
    core: CoreArgs,
    /// Which cluster, if the core has several
    #[arg(long, visible_alias = "cluster", value_name = "ID", global = true)]
    cluster_id: Option<String>,
    /// Which partition [default: default; for events, all]
    #[arg(long, value_name = "NAME", global = true)]
    partition: Option<String>,
    /// Leave out the table's first row
    #[arg(long, global = true)]
    no_headers: bool,
    #[command(flatten)]
    output: OutputArgs,
}

/// Lets a flag stand before or after the kind.
fn anywhere(flag: clap::Arg) -> clap::Arg {
    flag.global(true)
}

#[derive(clap::Subcommand)]
enum Kind {
    /// The queue tree, with what each queue holds and waits for
    #[command(aliases = ["queue", "q"])]
    Queues(queues::Args),
    /// Applications
    #[command(aliases = ["app", "applications", "application"])]
    Apps(apps::Args),
    /// Nodes, as the scheduler counts them
    #[command(aliases = ["node", "no"])]
    Nodes(nodes::Args),
    /// Recent events, oldest first
    #[command(aliases = ["event", "ev"])]
    Events(events::Args),
    /// The clusters that Placements choose from, those of peer cores too
    #[command(alias = "cluster")]
    Clusters(clusters::Args),
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let Some(address) = args.core.address() else {
        clap::Error::raw(ErrorKind::MissingRequiredArgument, "--core URL is required\n").exit();
    };
    let query = Query {
        core: address.connect().await?,
        scope: pb::Scope {
            cluster_id: args.cluster_id.unwrap_or_default(),
            partition: args.partition.unwrap_or_default(),
        },
        format: args.output.format,
        headers: !args.no_headers,
    };
    match args.kind {
        Kind::Queues(args) => queues::run(args, &query).await,
        Kind::Apps(args) => apps::run(args, &query).await,
        Kind::Nodes(args) => nodes::run(args, &query).await,
        Kind::Clusters(args) => clusters::run(args, &query).await,
        Kind::Events(args) => events::run(args, &query).await,
    }
}

/// Whom to ask, and how to show the answer.
struct Query {
    core: Connection,
    scope: pb::Scope,
    format: Format,
    headers: bool,
}

impl Query {
    fn table(&self, header: &[&str]) -> Table {
        if self.headers { Table::new(header) } else { Table::default() }
    }

    /// Prints `{plural: [..]}`, or a table.
    fn print<T>(
        &self,
        plural: &str,
        items: &[T],
        json: impl Fn(&T) -> Value,
        header: &[&str],
        row: impl Fn(&T) -> Vec<String>,
    ) -> anyhow::Result<()> {
        match self.format {
            Format::Json => {
                let items: Vec<Value> = items.iter().map(json).collect();
                output::print_json(&json!({ plural: items }))?;
            }
            Format::Text if items.is_empty() => eprintln!("No {plural} found."),
            Format::Text => {
                let mut table = self.table(header);
                items.iter().for_each(|item| table.row(row(item)));
                table.write(&mut output::stdout())?;
            }
        }
        Ok(())
    }
}

fn failed(status: Status) -> anyhow::Error {
    anyhow!(describe(&status))
}

pub(super) async fn collect<T>(
    call: Result<Response<Streaming<T>>, Status>,
) -> anyhow::Result<Vec<T>> {
    let mut stream = call.map_err(failed)?.into_inner();
    let mut items = Vec::new();
    while let Some(item) = stream.message().await.map_err(failed)? {
        items.push(item);
    }
    Ok(items)
}

/// Keeps the named items. With no names it keeps all. A name that nothing has is an error.
fn keep_named<T>(
    items: &mut Vec<T>,
    names: &[String],
    kind: &str,
    name_of: impl Fn(&T) -> &str,
) -> anyhow::Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    let wanted: BTreeSet<&str> = names.iter().map(String::as_str).collect();
    items.retain(|item| wanted.contains(name_of(item)));
    if let Some(missing) = wanted.difference(&items.iter().map(name_of).collect()).next() {
        bail!("there is no {kind} {missing}");
    }
    Ok(())
}
