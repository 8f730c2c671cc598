//! Warning of a queue file that believes pods about their users, when nothing checks them.

use std::sync::Arc;

use berth_engine::config::{
    Acl, PartitionConfig, PlacementRule, QueueConfig, QueueSource, UserFilter,
};

pub(super) fn warn_if_relied_on(cluster: &str, partitions: &[Arc<PartitionConfig>]) {
    if partitions.iter().any(|partition| relies_on_identity(partition)) {
        tracing::warn!(
            ?cluster,
            "the queue file has ACLs, limits or rules for users or groups, but nothing stamps \
             pods with their user: any pod can claim any user, or under the identity policy none; \
             run `berth admit`, and give the shim --identity-verified"
        );
    }
}

fn relies_on_identity(partition: &PartitionConfig) -> bool {
    queue_relies(&partition.root) || partition.placement_rules.iter().any(rule_relies)
}

fn queue_relies(queue: &QueueConfig) -> bool {
    let names_someone = |acl: &Acl| !acl.everyone && !acl.is_empty();
    names_someone(&queue.submit_acl)
        || names_someone(&queue.admin_acl)
        || !queue.limits.is_empty()
        || queue.children.iter().any(queue_relies)
}

fn rule_relies(rule: &PlacementRule) -> bool {
    let UserFilter { users, groups, .. } = &rule.filter;
    rule.source == QueueSource::User
        || users.is_some()
        || groups.is_some()
        || rule.parent.as_deref().is_some_and(rule_relies)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_that_tells_users_apart_relies_on_identity() {
        for (partition, expected) in [
            ("queues: [{name: root, submitacl: '*', queues: [{name: a}]}]", false),
            ("queues: [{name: root, queues: [{name: a, submitacl: ' dev'}]}]", true),
            ("queues: [{name: root, limits: [{users: ['*'], maxapplications: 1}]}]", true),
            (
                "queues: [{name: root}], placementrules: [{name: provided, create: true, parent: {name: user, create: true}}]",
                true,
            ),
        ] {
            let file =
                crate::queue_file::parse(&format!("partitions: [{{name: default, {partition}}}]"));
            assert_eq!(relies_on_identity(&file.unwrap().partitions[0]), expected, "{partition}");
        }
    }
}
