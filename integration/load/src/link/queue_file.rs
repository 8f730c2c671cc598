//! A plan's queues, as the text of a queue file.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::plan::{Amounts, Plan};

#[derive(Default)]
struct Tree<'a>(BTreeMap<&'a str, Tree<'a>>);

/// Writes the queue file in JSON, which is also YAML. An empty node order is the default.
pub(crate) fn queue_file(plan: &Plan, node_order: &str) -> String {
    let mut tree = Tree::default();
    let used = plan.jobs.iter().map(|job| &job.kind.queue);
    for path in plan.quotas.keys().chain(used) {
        path.split('.').fold(&mut tree, |parent, name| parent.0.entry(name).or_default());
    }
    let root = json!({"name": "root", "submitacl": "*", "queues": children(plan, &tree, "")});
    let partition =
        json!({"name": "default", "nodesortpolicy": {"type": node_order}, "queues": [root]});
    json!({"partitions": [partition]}).to_string()
}

fn children(plan: &Plan, tree: &Tree<'_>, prefix: &str) -> Vec<Value> {
    let child = |(name, below): (&&str, &Tree<'_>)| {
        let path = format!("{prefix}{name}");
        let mut queue = json!({"name": name});
        if below.0.is_empty() {
            // The shortest wait before preempting, so that the run measures work and not a timer.
            queue["properties"] =
                json!({"preemption.priority": "enabled", "preemption.delay": "1ms"});
        } else {
            queue["queues"] = children(plan, below, &format!("{path}.")).into();
        }
        let quota = plan.quotas.get(&path).copied().unwrap_or_default();
        for (key, amounts) in [("guaranteed", quota.guaranteed), ("max", quota.max)] {
            if let Some(amounts) = quantities(amounts) {
                queue["resources"][key] = amounts;
            }
        }
        if let Some(most) = quantities(quota.user_max) {
            queue["limits"] = json!([{"limit": "each user", "users": ["*"], "maxresources": most}]);
        }
        queue
    };
    tree.0.iter().map(child).collect()
}

fn quantities(amounts: Amounts) -> Option<Value> {
    let text = |name, amount| format!("{amount}{}", if name == "vcore" { "m" } else { "" });
    let all = amounts.named().map(|(name, amount)| (name, text(name, amount)));
    (amounts != Amounts::default()).then(|| all.collect())
}
