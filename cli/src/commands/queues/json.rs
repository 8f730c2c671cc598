//! A checked queue file as JSON. Amounts are in si.v1's units.

use berth_engine::config::{
    Acl, FlavorConfig, LimitConfig, PartitionConfig, PlacementRule, QueueConfig, QueueSettings,
    ROOT,
};
use berth_engine::model::Resources;
use berth_server::queue_file::{Problem, QueueFile};
use serde_json::{Value, json};

pub fn verdict(file: Option<&QueueFile>, errors: &[Problem], warnings: &[Problem]) -> Value {
    let partitions = file.iter().flat_map(|file| &file.partitions);
    json!({
        "valid": file.is_some(),
        "errors": errors,
        "warnings": warnings,
        "partitions": partitions.map(|config| partition(config)).collect::<Value>(),
    })
}

fn partition(config: &PartitionConfig) -> Value {
    let mut queues = Vec::new();
    add_queue(&mut queues, &config.root, ROOT);
    let weights = config.node_order.weights.iter().map(|(name, weight)| (name.as_str(), *weight));
    json!({
        "name": config.name,
        "nodeSortPolicy": config.node_order.policy().name(),
        "resourceWeights": weights.collect::<Value>(),
        "preemption": config.preemption,
        "quotaPreemption": config.quota_preemption,
        "placementRules": config.placement_rules.iter().map(rule).collect::<Value>(),
        "flavors": config.flavors.iter().map(flavor).collect::<Value>(),
        "queues": queues,
    })
}

fn flavor(config: &FlavorConfig) -> Value {
    let labels = config.node_selector.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    json!({"name": config.name, "resource": config.resource, "nodeSelector": labels.collect::<Value>()})
}

fn rule(config: &PlacementRule) -> Value {
    json!({
        "name": config.source.name(),
        "value": config.source.value(),
        "create": config.create,
        "filter": config.filter.to_string(),
        "parent": config.parent.as_deref().map(rule),
    })
}

/// Adds a queue and those below it. Parents come before their children.
fn add_queue(queues: &mut Vec<Value>, config: &QueueConfig, path: &str) {
    let mut queue = settings(&config.settings);
    queue["path"] = path.into();
    queue["leaf"] = config.is_leaf().into();
    queue["submitAcl"] = acl(&config.submit_acl);
    queue["adminAcl"] = acl(&config.admin_acl);
    queue["limits"] = config.limits.iter().map(limit).collect();
    queue["childTemplate"] = config.child_template.as_ref().map(settings).into();
    queues.push(queue);
    for child in &config.children {
        add_queue(queues, child, &format!("{path}.{}", child.name));
    }
}

fn settings(config: &QueueSettings) -> Value {
    json!({
        "guaranteed": amounts(&config.guaranteed),
        "max": amounts(&config.max),
        "maxApplications": config.max_applications,
        "properties": config.properties,
    })
}

fn acl(config: &Acl) -> Value {
    json!({"everyone": config.everyone, "users": config.users, "groups": config.groups})
}

fn limit(config: &LimitConfig) -> Value {
    json!({
        "users": config.users,
        "groups": config.groups,
        "max": amounts(&config.max),
        "maxApplications": config.max_applications,
    })
}

fn amounts(resources: &Resources) -> Value {
    resources.iter().map(|(name, amount)| (name.as_str(), amount)).collect()
}
