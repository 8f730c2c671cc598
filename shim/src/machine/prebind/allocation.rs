//! Writing out the core's choice of devices as a claim's `status.allocation`.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use berth_proto::berth::v1::{self as pb, requirement::Operator};
use serde_json::{Value, json};

use crate::backend::Time;
use crate::events::timestamp;
use crate::machine::cache::Cache;
use crate::objects::{Device, DeviceClass, DeviceToleration, Kind, ResourceClaim, ResourceSlice};

/// Finds a device in the latest generation of its pool that has it.
pub(super) fn published<'a>(chosen: &pb::AllocatedDevice, cache: &'a Cache) -> Option<&'a Device> {
    let names = cache.devices.slices_of(&chosen.driver, &chosen.pool);
    let slices = names.filter_map(|name| cache.get::<ResourceSlice>(Kind::ResourceSlice, "", name));
    let found = slices.filter_map(|ResourceSlice { spec, .. }| {
        Some((spec.pool.generation, spec.devices.iter().find(|it| it.name == chosen.device)?))
    });
    found.max_by_key(|(generation, _)| *generation).map(|(_, device)| device)
}

pub(super) fn allocation(
    claim: &ResourceClaim,
    chosen: &pb::DeviceAllocation,
    cache: &Cache,
    now: Time,
) -> Value {
    let results = chosen.devices.iter().enumerate().map(|(index, chosen)| {
        let pb::AllocatedDevice { request, driver, pool, device, .. } = chosen;
        let mut result =
            json!({"request": request, "driver": driver, "pool": pool, "device": device});
        if chosen.admin_access {
            result["adminAccess"] = true.into();
        }
        if let Some(option) = claim.option(request).filter(|it| !it.tolerations.is_empty()) {
            result["tolerations"] = option.tolerations.iter().map(toleration).collect();
        }
        if chosen.share {
            let identity = (&claim.metadata.uid, &claim.metadata.resource_version, index);
            result["shareID"] = uuid(identity).into();
            result["consumedCapacity"] = json!(chosen.consumed);
        }
        if let Some(device) =
            published(chosen, cache).filter(|it| !it.binding_conditions.is_empty())
        {
            result["bindingConditions"] = json!(device.binding_conditions);
            result["bindingFailureConditions"] = json!(device.binding_failure_conditions);
        }
        result
    });
    let mut allocation = json!({
        "devices": {"results": results.collect::<Value>(), "config": config(claim, chosen, cache)},
        "allocationTimestamp": format!("{:.0}", timestamp(now)),
    });
    if let Some(terms) = chosen.reach.as_ref().and_then(terms) {
        allocation["nodeSelector"] = json!({"nodeSelectorTerms": terms});
    }
    allocation
}

/// Lists the configuration of each class that is used, and then the claim's own. Drivers see it only here.
fn config(claim: &ResourceClaim, chosen: &pb::DeviceAllocation, cache: &Cache) -> Value {
    let mut classes: Vec<(&str, Vec<&str>)> = Vec::new();
    for request in chosen.devices.iter().map(|device| device.request.as_str()) {
        let class = claim.option(request).map_or("", |option| &option.device_class_name);
        match classes.iter_mut().find(|(name, _)| *name == class) {
            Some((_, requests)) if requests.contains(&request) => {}
            Some((_, requests)) => requests.push(request),
            None => classes.push((class, vec![request])),
        }
    }
    let of_classes = classes.iter().flat_map(|(name, requests)| {
        let class = cache.get::<DeviceClass>(Kind::DeviceClass, "", name);
        let config = class.into_iter().flat_map(|class| &class.spec.config);
        config.map(
            move |it| json!({"source": "FromClass", "requests": requests, "opaque": it.opaque}),
        )
    });
    let has_won =
        |path: &str| !path.contains('/') || chosen.devices.iter().any(|it| it.request == path);
    let own = (claim.spec.devices.config.iter())
        .filter(|it| it.requests.is_empty() || it.requests.iter().any(|path| has_won(path)))
        .map(|it| json!({"source": "FromClaim", "requests": it.requests, "opaque": it.opaque}));
    of_classes.chain(own).collect()
}

fn toleration(toleration: &DeviceToleration) -> Value {
    let DeviceToleration { key, operator, value, effect, seconds, .. } = toleration;
    let mut copy = json!({"key": key, "operator": operator, "value": value, "effect": effect});
    if let Some(seconds) = seconds {
        copy["tolerationSeconds"] = json!(seconds);
    }
    copy
}

fn terms(pb::Reach { node, nodes }: &pb::Reach) -> Option<Value> {
    if !node.is_empty() {
        let by_name = json!({"key": "metadata.name", "operator": "In", "values": [node]});
        return Some(json!([{"matchFields": [by_name]}]));
    }
    let term = |term: &pb::NodeTerm| json!({"matchExpressions": rules(&term.labels), "matchFields": rules(&term.fields)});
    Some(nodes.as_ref()?.terms.iter().map(term).collect())
}

fn rules(rules: &[pb::Requirement]) -> Value {
    let rule = |rule: &pb::Requirement| {
        let operator = match rule.operator() {
            Operator::In | Operator::Unspecified => "In",
            Operator::NotIn => "NotIn",
            Operator::Exists => "Exists",
            Operator::DoesNotExist => "DoesNotExist",
            Operator::Gt => "Gt",
            Operator::Lt => "Lt",
        };
        json!({"key": rule.key, "operator": operator, "values": rule.values})
    };
    rules.iter().map(rule).collect()
}

/// The same on every run, so that a simulation repeats.
pub(super) fn digest(identity: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(identity)
}

/// Makes a version 4 UUID that differs for each identity.
fn uuid(identity: impl Hash) -> String {
    let hex = format!("{:016x}{:016x}", digest((0, &identity)), digest((1, &identity)));
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}
