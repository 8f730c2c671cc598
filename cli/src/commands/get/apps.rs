//! `berth get apps`.

use berth_proto::berth::v1 as pb;
use serde_json::{Value, json};

use super::cells::{NONE, age, amounts, resources, timestamp};
use super::{Query, collect, keep_named};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only these applications
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Only those in this queue or below it
    #[arg(long, value_name = "PATH")]
    queue: Option<String>,
    /// Only this user's
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Also those that finished or were rejected lately
    #[arg(long, short)]
    all: bool,
}

const HEADER: [&str; 7] = ["NAME", "QUEUE", "USER", "STATE", "ALLOCATED", "PENDING", "AGE"];

pub(super) async fn run(args: Args, query: &Query) -> anyhow::Result<()> {
    let request = pb::ListApplicationsRequest {
        scope: Some(query.scope.clone()),
        queue: args.queue.unwrap_or_default(),
        user: args.user.unwrap_or_default(),
        include_past: args.all || !args.ids.is_empty(),
    };
    let mut apps = collect(query.core.inspector().list_applications(request).await).await?;
    keep_named(&mut apps, &args.ids, "application", |app| &app.id)?;
    query.print("apps", &apps, to_json, &HEADER, row)
}

fn row(app: &pb::ApplicationInfo) -> Vec<String> {
    let or_none = |text: &str| if text.is_empty() { NONE } else { text }.to_owned();
    vec![
        app.id.clone(),
        or_none(&app.queue),
        or_none(&app.user),
        app.state.clone(),
        resources(app.allocated.as_ref()),
        resources(app.pending.as_ref()),
        age(app.submitted_unix_nanos),
    ]
}

fn to_json(app: &pb::ApplicationInfo) -> Value {
    json!({
        "id": app.id,
        "queue": app.queue,
        "user": app.user,
        "groups": app.groups,
        "state": app.state,
        "rejection": app.rejection,
        "allocated": amounts(app.allocated.as_ref()),
        "pending": amounts(app.pending.as_ref()),
        "submitted": timestamp(app.submitted_unix_nanos),
        "finished": timestamp(app.finished_unix_nanos),
    })
}
