//! Refusing a ConfigMap whose queue file the core would refuse.

use serde::Deserialize;

use super::Policy;
use super::review::{Request, Verdict};
use crate::machine::{CONFIG_MAPS, config_entry};
use crate::objects::ConfigMap;

pub(super) fn judge(policy: &Policy, request: &Request) -> Verdict {
    let name = request.object["metadata"]["name"].as_str().unwrap_or_default();
    if request.namespace != policy.namespace || !CONFIG_MAPS.contains(&name) {
        return Verdict::default();
    }
    let map = match ConfigMap::deserialize(&request.object) {
        Ok(map) => map,
        Err(cause) => return Verdict::refuse(format!("the ConfigMap cannot be read: {cause}")),
    };
    let group = config_entry(&map, "service.policyGroup").and_then(Result::ok);
    let key = format!("{}.yaml", group.as_deref().unwrap_or("queues"));
    match config_entry(&map, &key).map(|text| (policy.check_queues)(&text?)) {
        None => Verdict::default(),
        Some(Ok(warnings)) => {
            let warnings = warnings.iter().map(|warning| format!("{key}: {warning}")).collect();
            Verdict { warnings, ..Verdict::default() }
        }
        Some(Err(errors)) => Verdict::refuse(format!("{key} is not valid: {errors}")),
    }
}
