//! Nodes, with the pods on them.

use std::collections::BTreeMap;

use berth_engine::model::Name;
use berth_engine::{NodeView, PodView};

use super::application;
use super::object::Object;
use crate::web::request::{Amounts, Call, Failure, Reply, Scope, add, amounts};
use crate::web::totals::node_deciles;

pub(super) async fn all(call: Call) -> Reply {
    call.read(|_, scope| Ok(objects(scope, None))).await
}

pub(super) async fn one(call: Call) -> Reply {
    call.read(|call, scope| {
        let name = call.text("node");
        objects(scope, Some(name)).pop().ok_or(Failure::no_such("node", name))
    })
    .await
}

pub(super) async fn utilizations(call: Call) -> Reply {
    call.answer(|call| Ok(Vec::from_iter(call.partitions()?.iter().map(utilization)))).await
}

/// Describes nodes, sorted by name.
pub(super) fn objects(scope: &Scope, only: Option<&str>) -> Vec<Object> {
    let wanted = scope.snapshot.nodes().filter(|node| only.is_none_or(|name| node.name == name));
    let mut nodes: BTreeMap<Name, _> =
        wanted.map(|node| (node.name.clone(), (node, Vec::new()))).collect();
    for pod in scope.snapshot.pods() {
        let name = pod.node().or_else(|| pod.reserved_node());
        if let Some((_, pods)) = name.and_then(|name| nodes.get_mut(name)) {
            pods.push(pod);
        }
    }
    nodes.into_values().map(|(node, pods)| object(&node, pods)).collect()
}

fn object(node: &NodeView, pods: Vec<PodView>) -> Object {
    let (placed, reserved): (Vec<_>, Vec<_>) = pods.into_iter().partition(|it| it.node().is_some());
    let (own, foreign): (Vec<_>, Vec<_>) =
        placed.into_iter().partition(|pod| pod.application().is_some());
    let total = |pods: &[PodView]| {
        let mut total = Amounts::new();
        pods.iter().for_each(|pod| add(&mut total, &pod.profile().request));
        total
    };
    let (capacity, allocated) = (amounts(&node.allocatable), total(&own));
    let left = |(name, amount): (&Name, i64)| {
        (name.clone(), amount.saturating_sub(node.used.get(name).unwrap_or(0)))
    };
    let label = |keys: [&str; 2]| keys.iter().find_map(|key| node.labels.get(key));
    let foreign_pod = |pod: &PodView| application::pod(*pod).with("preemptable", false);
    Object::new()
        .with("nodeID", &node.name)
        .with("hostName", label(["si/hostname", "kubernetes.io/hostname"]))
        .with("rackName", node.labels.get("si/rackname"))
        .with("attributes", BTreeMap::from_iter(node.labels.iter()))
        .with("capacity", &capacity)
        .with("allocated", &allocated)
        .with("occupied", total(&foreign))
        .with("available", Amounts::from_iter(node.allocatable.iter().map(left)))
        .with("utilized", percentages(&allocated, &capacity))
        .with("allocations", Vec::from_iter(own.into_iter().map(application::allocation)))
        .with("foreignAllocations", Vec::from_iter(foreign.iter().map(foreign_pod)))
        .with("schedulable", !node.cordoned)
        .with("isReserved", node.held)
        .with("reservations", Vec::from_iter(reserved.iter().map(|pod| pod.key())))
}

fn utilization(scope: &Scope) -> Object {
    let bucket = |(tenth, nodes): (usize, &Vec<Name>)| {
        Object::new()
            .with("bucketName", format!("{}-{}%", tenth * 10, tenth * 10 + 10))
            .with("numOfNodes", nodes.len())
            .with("nodeNames", nodes)
    };
    let resources = node_deciles(&scope.snapshot).into_iter().map(|(resource, deciles)| {
        let buckets = Vec::from_iter(deciles.iter().enumerate().map(bucket));
        Object::new().with("type", resource).with("utilization", buckets)
    });
    Object::new()
        .with("clusterId", &scope.cluster.id)
        .with("partition", &scope.partition)
        .with("utilizations", Vec::from_iter(resources))
}

/// Gives the share used of each bounded resource. Any use of a bound of zero is 100.
pub(super) fn percentages(used: &Amounts, bounds: &Amounts) -> Amounts {
    let percentage = |(name, amount): (&Name, &i64)| {
        let share = (i128::from(*amount) * 100).checked_div((*bounds.get(name)?).into());
        Some((name.clone(), share.unwrap_or(100).min(i32::MAX.into()) as i64))
    };
    used.iter().filter_map(percentage).collect()
}
