//! `berth get nodes`.

use berth_proto::berth::v1 as pb;
use serde_json::{Value, json};

use super::cells::{amount, amounts, list, taint};
use super::{Query, collect, keep_named};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only these nodes
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Only nodes whose labels pass each of KEY=VALUE, KEY!=VALUE, KEY and !KEY
    #[arg(long, short = 'l', value_name = "TEST,...", value_delimiter = ',', value_parser = LabelTest::parse)]
    selector: Vec<LabelTest>,
    /// Add a column of labels
    #[arg(long)]
    show_labels: bool,
}

#[derive(Clone)]
struct LabelTest {
    key: String,
    /// `None` stands for any.
    value: Option<String>,
    negated: bool,
}

impl LabelTest {
    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (key, value, negated) = match (text.split_once("!="), text.split_once('=')) {
            (Some((key, value)), _) => (key, Some(value), true),
            (_, Some((key, value))) => (key, Some(value.strip_prefix('=').unwrap_or(value)), false),
            _ => text.strip_prefix('!').map_or((text, None, false), |key| (key, None, true)),
        };
        let key = key.trim();
        if key.is_empty() || key.contains([' ', '(', ')', '!']) {
            return Err("give KEY=VALUE, KEY!=VALUE, KEY or !KEY".into());
        }
        Ok(Self { key: key.into(), value: value.map(|value| value.trim().into()), negated })
    }

    fn passes(&self, node: &pb::NodeInfo) -> bool {
        let actual = node.labels.get(&self.key);
        let has = actual.is_some() && (self.value.is_none() || self.value.as_ref() == actual);
        has != self.negated
    }
}

/// These have columns of their own, or are seldom what a pod waits for.
const COMMON: [&str; 4] = ["vcore", "memory", "pods", "ephemeral-storage"];

pub(super) async fn run(args: Args, query: &Query) -> anyhow::Result<()> {
    let mut nodes = collect(query.core.inspector().list_nodes(query.scope.clone()).await).await?;
    keep_named(&mut nodes, &args.names, "node", |node| &node.name)?;
    nodes.retain(|node| args.selector.iter().all(|test| test.passes(node)));
    let mut header = vec!["NAME", "STATUS", "PODS", "CPU", "MEMORY", "OTHER", "TAINTS"];
    header.extend(args.show_labels.then_some("LABELS"));
    query.print("nodes", &nodes, to_json, &header, |node| row(node, args.show_labels))
}

fn row(node: &pb::NodeInfo, with_labels: bool) -> Vec<String> {
    let (allocatable, used) = (amounts(node.allocatable.as_ref()), amounts(node.used.as_ref()));
    let usage = |resource: &str| {
        let [used, total] = [&used, &allocatable].map(|of| of.get(resource).copied().unwrap_or(0));
        format!("{}/{}", amount(resource, used), amount(resource, total))
    };
    let others = allocatable.iter().filter(|(name, total)| **total > 0 && !COMMON.contains(name));
    let status = if node.cordoned { "Cordoned" } else { "Schedulable" };
    let mut cells = vec![
        node.name.clone(),
        if node.held { format!("{status},Held") } else { status.to_owned() },
        node.pods.to_string(),
        usage("vcore"),
        usage("memory"),
        list(others.map(|(name, _)| format!("{name}={}", usage(name)))),
        list(node.taints.iter().map(ToString::to_string)),
    ];
    if with_labels {
        cells.push(list(node.labels.iter().map(|(key, value)| format!("{key}={value}"))));
    }
    cells
}

fn to_json(node: &pb::NodeInfo) -> Value {
    json!({
        "name": node.name,
        "uid": node.uid,
        "labels": node.labels,
        "taints": node.taints.iter().map(taint).collect::<Vec<_>>(),
        "cordoned": node.cordoned,
        "held": node.held,
        "pods": node.pods,
        "allocatable": amounts(node.allocatable.as_ref()),
        "used": amounts(node.used.as_ref()),
    })
}
