//! Clusters, partitions, their placement rules and their history.

use std::collections::BTreeMap;

use berth_engine::PodPhase;
use berth_engine::config::{NameMatcher, PlacementRule, QueueSource};

use super::node::percentages;
use super::object::Object;
use crate::web::request::{Call, Reply, Scope, amounts};
use crate::web::timeline::Sample;
use crate::web::totals::NodeTotals;

pub(super) async fn clusters(call: Call) -> Reply {
    call.answer(|call| Ok(Vec::from_iter(call.partitions()?.iter().map(cluster)))).await
}

pub(super) async fn all(call: Call) -> Reply {
    call.answer(|call| Ok(Vec::from_iter(call.partitions()?.iter().map(partition)))).await
}

pub(super) async fn placement_rules(call: Call) -> Reply {
    call.read(|_, scope| Ok(rules(scope))).await
}

pub(super) async fn application_history(call: Call) -> Reply {
    history(call, "totalApplications", |sample| sample.applications).await
}

pub(super) async fn container_history(call: Call) -> Reply {
    history(call, "totalContainers", |sample| sample.running).await
}

async fn history(call: Call, key: &'static str, count: fn(&Sample) -> u32) -> Reply {
    call.answer(move |call| {
        let point = |sample: &Sample| {
            Object::new().with("timestamp", sample.time.0).with(key, count(sample).to_string())
        };
        Ok(Vec::from_iter(call.web.timelines.minutes(&call.cluster()?.id).iter().map(point)))
    })
    .await
}

pub(super) fn cluster(scope: &Scope) -> Object {
    let build = Object::new()
        .with("rmId", &scope.cluster.id)
        .with("buildVersion", env!("CARGO_PKG_VERSION"));
    Object::new()
        .with("startTime", scope.cluster.meters().started.0)
        .with("rmBuildInformation", [build])
        .with("partition", &scope.partition)
        .with("clusterName", "kubernetes")
}

pub(super) fn partition(Scope { cluster, partition, snapshot }: &Scope) -> Object {
    let (config, nodes) = (snapshot.config(), NodeTotals::of(snapshot));
    let allocated = amounts(&snapshot.queues()[0].allocated);
    let capacity = Object::new()
        .with("capacity", &nodes.allocatable)
        .with("usedCapacity", &allocated)
        .with("utilization", percentages(&allocated, &nodes.allocatable));
    let weights = match config.node_order.weights.as_slice() {
        [] => BTreeMap::from([("memory", 1.0), ("vcore", 1.0)]),
        set => set.iter().map(|(resource, weight)| (resource.as_str(), *weight)).collect(),
    };
    let policy = config.node_order.policy().name();
    let mut applications = BTreeMap::from([("total".to_owned(), 0u64)]);
    let past = snapshot.finished_applications().chain(snapshot.rejected_applications());
    for application in snapshot.applications().chain(past) {
        for key in [format!("{:?}", application.state), "total".to_owned()] {
            *applications.entry(key).or_default() += 1;
        }
    }
    let placed = snapshot.pods().filter(|pod| pod.phase() >= PodPhase::Binding);
    let (state, since) = match cluster.ending().time() {
        None => ("Active", cluster.meters().started),
        Some(ended) => ("Stopped", ended),
    };
    Object::new()
        .with("clusterId", &cluster.id)
        .with("name", partition)
        .always("capacity", capacity)
        .with(
            "nodeSortingPolicy",
            Object::new().with("type", policy).with("resourceWeights", weights),
        )
        .with("preemptionEnabled", config.preemption)
        .with("quotaPreemptionEnabled", config.quota_preemption)
        .with("totalNodes", nodes.count)
        .with("applications", applications)
        .with("totalContainers", placed.filter(|pod| pod.application().is_some()).count())
        .with("state", state)
        .with("lastStateTransitionTime", since.0)
}

pub(super) fn rules(scope: &Scope) -> Vec<Object> {
    scope.snapshot.config().placement_rules.iter().map(rule).collect()
}

fn rule(PlacementRule { source, create, filter, parent }: &PlacementRule) -> Object {
    let mut parameters = Object::new().with("create", create.to_string());
    parameters = match source {
        QueueSource::Tag(tag) => parameters.with("tagName", tag),
        QueueSource::Fixed(queue) => parameters
            .with("queue", queue)
            .with("qualified", queue.starts_with("root.").to_string()),
        QueueSource::Provided | QueueSource::User => parameters,
    };
    let listed = |object: Object, list, expression, names: &Option<NameMatcher>| match names {
        Some(NameMatcher::Names(names)) => object.with(list, names),
        Some(NameMatcher::Pattern(pattern)) => object.with(expression, pattern.as_str()),
        None => object,
    };
    let mut described = Object::new().with("type", if filter.deny { "deny" } else { "allow" });
    described = listed(described, "userList", "userExp", &filter.users);
    described = listed(described, "groupList", "groupExp", &filter.groups);
    Object::new()
        .with("name", source.name())
        .with("parameters", parameters)
        .with("filter", (*filter != Default::default()).then_some(described))
        .with("parentRule", parent.as_deref().map(rule))
}
