//! What a Volcano PodGroup says beyond its count.

use smol_str::{SmolStr, format_smolstr};

use super::{ignored, volcano_queue};
use crate::gangs::member::{Member, Step};
use crate::gangs::tree::Tree;
use crate::objects::{Pod, PodGroup, SubgroupPolicy, VOLCANO_TASK};

/// Gives the member its queue, priority and subgroup. Returns its task, if that has a minimum.
pub(super) fn join(
    member: &mut Member,
    pod: &Pod,
    group: &PodGroup,
    warnings: &mut Vec<String>,
) -> Option<SmolStr> {
    let (spec, labels) = (&group.spec, &pod.metadata.labels);
    member.queue = volcano_queue(&spec.queue);
    member.priority_class = Some(spec.priority_class_name.clone()).filter(|it| !it.is_empty());
    let policies = &spec.subgroup_policies;
    if spec.network_topology.is_some() || policies.iter().any(|it| it.network_topology.is_some()) {
        warnings.push(ignored(&format!("networkTopology of PodGroup {}", group.metadata.name)));
    }
    let subgroup = |policy: &SubgroupPolicy| {
        let values = policy.match_label_keys.iter().map(|key| labels.text(key));
        let values: Vec<_> = values.collect::<Option<_>>()?;
        let is_selected =
            policy.selector.as_ref().map_or(!values.is_empty(), |it| it.matches(labels));
        let own = Step::named(format_smolstr!("[{}]", values.join(",")));
        is_selected.then(|| [step(policy), Step { min_members: policy.size.unwrap_or(1), ..own }])
    };
    member.path.extend(policies.iter().find_map(subgroup).into_iter().flatten());
    let task = pod.metadata.annotations.text(VOLCANO_TASK).or(labels.text(VOLCANO_TASK))?;
    tasks(group).any(|(name, _)| name == task).then(|| task.into())
}

/// The tasks' own minimums. Volcano ignores them if they add up to more than the group's.
pub(super) fn tasks(group: &PodGroup) -> impl Iterator<Item = (&str, u32)> {
    let tasks = &group.spec.min_task_member;
    let total: i64 = tasks.iter().map(|(_, min)| i64::from(*min)).sum();
    tasks.iter().filter(move |_| total <= group.spec.min_member).map(|(name, min)| (name, *min))
}

/// Adds the policies that need subgroups, which may have no pod yet.
pub(super) fn add_policies(tree: &mut Tree, group: &PodGroup) {
    for policy in group.spec.subgroup_policies.iter().filter(|it| it.min_subgroups > 0) {
        tree.group(&[step(policy)], 0);
    }
}

fn step(policy: &SubgroupPolicy) -> Step {
    let name = format_smolstr!("{}[subgroups]", policy.name);
    Step { min_groups: Some(policy.min_subgroups), ..Step::named(name) }
}
