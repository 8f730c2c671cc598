//! Nodes. A list leaves out their labels, which would be most of its size.

use std::collections::BTreeMap;

use berth_engine::NodeView;
use berth_engine::model::Name;
use serde::Serialize;

use super::page::{Paging, Search};
use crate::web::request::{Amounts, Call, Failure, Reply, amounts};

#[derive(Serialize)]
struct Node {
    name: Name,
    cordoned: bool,
    reserved: bool,
    pods: u32,
    allocatable: Amounts,
    used: Amounts,
    taints: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    labels: Option<BTreeMap<Name, Name>>,
}

impl From<NodeView> for Node {
    fn from(node: NodeView) -> Self {
        Self {
            name: node.name,
            cordoned: node.cordoned,
            reserved: node.held,
            pods: node.pods,
            allocatable: amounts(&node.allocatable),
            used: amounts(&node.used),
            taints: node.taints.iter().map(ToString::to_string).collect(),
            labels: None,
        }
    }
}

pub(super) async fn list(call: Call) -> Reply {
    call.read(|call, scope| {
        let search = Search::of(call)?;
        let wanted = |node: &NodeView| {
            let labels = node.labels.iter().map(|(key, value)| format!("{key}={value}"));
            let texts = labels.chain(node.taints.iter().map(ToString::to_string));
            search.is_empty() || {
                let texts = Vec::from_iter(texts);
                search.finds(texts.iter().map(String::as_str).chain([node.name.as_str()]))
            }
        };
        let nodes = scope.snapshot.nodes().filter(wanted).collect();
        Paging::of(call)?.by_name(nodes, |node| ("", &node.name), Node::from)
    })
    .await
}

pub(super) async fn one(call: Call) -> Reply {
    call.read(|call, scope| {
        let name = call.text("node");
        let node = scope.snapshot.nodes().find(|node| node.name == name);
        let node = node.ok_or_else(|| Failure::no_such("node", name))?;
        let labels = node.labels.iter().map(|(key, value)| (key.clone(), value.clone())).collect();
        Ok(Node { labels: Some(labels), ..node.into() })
    })
    .await
}

pub(super) async fn idle(call: Call) -> Reply {
    call.read(|call, scope| {
        Paging::of(call)?.by_position(scope.snapshot.idle_accelerators(), crate::inspect::idle)
    })
    .await
}
