//! `berth get queues`.

use berth_proto::berth::v1 as pb;
use serde_json::{Value, json};

use super::cells::{amounts, resources};
use super::{Query, collect, keep_named};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only these queues, by their full paths
    #[arg(value_name = "PATH")]
    paths: Vec<String>,
}

pub const HEADER: [&str; 8] =
    ["NAME", "TYPE", "APPS", "SHARE", "ALLOCATED", "PENDING", "GUARANTEED", "MAX"];

pub(super) async fn run(args: Args, query: &Query) -> anyhow::Result<()> {
    let mut queues = collect(query.core.inspector().list_queues(query.scope.clone()).await).await?;
    sort(&mut queues);
    let paths: Vec<String> = args.paths.iter().map(|path| path.to_lowercase()).collect();
    keep_named(&mut queues, &paths, "queue", |queue| &queue.path)?;
    query.print("queues", &queues, to_json, &HEADER, row)
}

/// Sorts queues as a tree. Each queue comes just before those below it.
pub fn sort(queues: &mut [pb::QueueInfo]) {
    queues.sort_by(|a, b| a.path.split('.').cmp(b.path.split('.')));
}

pub fn row(queue: &pb::QueueInfo) -> Vec<String> {
    let traits = [
        Some(if queue.leaf { "Leaf" } else { "Parent" }),
        queue.dynamic.then_some("Dynamic"),
        queue.draining.then_some("Draining"),
        queue.paused.then_some("Paused"),
    ];
    vec![
        queue.path.clone(),
        traits.into_iter().flatten().collect::<Vec<_>>().join(","),
        queue.applications.to_string(),
        format!("{:.0}%", queue.share * 100.0),
        resources(queue.allocated.as_ref()),
        resources(queue.pending.as_ref()),
        resources(queue.guaranteed.as_ref()),
        resources(queue.max.as_ref()),
    ]
}

pub fn to_json(queue: &pb::QueueInfo) -> Value {
    json!({
        "path": queue.path,
        "leaf": queue.leaf,
        "dynamic": queue.dynamic,
        "draining": queue.draining,
        "paused": queue.paused,
        "applications": queue.applications,
        "share": queue.share,
        "allocated": amounts(queue.allocated.as_ref()),
        "pending": amounts(queue.pending.as_ref()),
        "guaranteed": amounts(queue.guaranteed.as_ref()),
        "max": amounts(queue.max.as_ref()),
    })
}
