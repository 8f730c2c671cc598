//! Kubernetes' own Workload (1.35), PodGroup (1.36) and CompositePodGroup (1.37).

use super::count_of;
use crate::gangs::member::{Member, Source, Step, Surroundings, member_count, read};
use crate::gangs::topology::Level;
use crate::objects::{Kind, Pod, PodGroup, Workload, WorkloadRef};

/// Kubernetes' limit, PodGroups included.
const MAX_DEPTH: usize = 4;

pub(super) fn is_named_by(pod: &Pod) -> bool {
    pod.spec.workload_ref.is_some() || group_name(pod).is_some()
}

fn group_name(pod: &Pod) -> Option<&str> {
    Some(pod.spec.scheduling_group.as_ref()?.name.as_str()).filter(|name| !name.is_empty())
}

/// `None` if the pod's group asks for nothing. A pod whose group does not exist yet waits for it.
pub(super) fn member(pod: &Pod, around: &dyn Surroundings) -> Result<Option<Member>, String> {
    match (group_name(pod), &pod.spec.workload_ref) {
        (Some(name), _) => in_pod_group(pod, name, around),
        (None, Some(reference)) => in_workload(pod, reference, around),
        (None, None) => Ok(None),
    }
}

fn in_workload(
    pod: &Pod,
    WorkloadRef { name, group, replica_key }: &WorkloadRef,
    around: &dyn Surroundings,
) -> Result<Option<Member>, String> {
    let id = format!("{name}:{group}:{replica_key}");
    let mut member =
        Member::of(&pod.metadata, "workload", id.trim_end_matches(':'), Source::Declared);
    let workload = read(around, Kind::Workload, &pod.metadata.namespace, name)?;
    let Some(workload) = workload.and_then(|it| it.downcast::<Workload>()) else {
        return Ok(Some(member));
    };
    let declared = workload.spec.groups.iter().find(|it| it.name == *group);
    let declared = declared.ok_or_else(|| format!("Workload {name} has no pod group {group:?}"))?;
    let Some(gang) = &declared.policy.gang else { return Ok(None) };
    let malformed = |cause| format!("minCount of Workload {name} is malformed: {cause}");
    member.wish.count = member_count(gang.min_count).map_err(malformed)?.max(1);
    Ok(Some(member))
}

fn in_pod_group(
    pod: &Pod,
    name: &str,
    around: &dyn Surroundings,
) -> Result<Option<Member>, String> {
    // From the pod's own group up.
    let mut chain: Vec<(Kind, &PodGroup)> = Vec::new();
    let (mut kind, mut name) = (Kind::PodGroup, name);
    while !name.is_empty() {
        if chain.len() == MAX_DEPTH {
            return Err(format!("PodGroups are nested over {MAX_DEPTH} deep at {name}"));
        }
        let object = read(around, kind, &pod.metadata.namespace, name)?;
        let Some((found, group)) = object.and_then(|it| Some((it.kind(), it.downcast()?))) else {
            return Ok(Some(Member::of(&pod.metadata, "group", name, Source::Declared)));
        };
        chain.push((found, group));
        (kind, name) = (Kind::CompositePodGroup, &chain[chain.len() - 1].1.spec.parent);
    }
    let level = |group: &PodGroup| {
        Some(Level::required(group.spec.constraints.topology.first()?.key.clone()))
    };
    // Above the highest group that asks for anything, there is nothing to hold together.
    let asks = |group: &PodGroup| group.spec.policy.gang.is_some() || level(group).is_some();
    let Some(top) = chain.iter().rposition(|(_, group)| asks(group)) else { return Ok(None) };
    chain.truncate(top + 1);

    let style = if top == 0 { "group" } else { "composite" };
    let mut member =
        Member::of(&pod.metadata, style, &chain[top].1.metadata.name, Source::Declared);
    member.pod_groups = chain.iter().map(|(kind, it)| (*kind, it.metadata.name.clone())).collect();
    let own = chain[0].1;
    let count = own.spec.policy.gang.as_ref().map_or(1, |gang| gang.min_count);
    let count = count_of(count, "minCount", own)?.max(1);
    if top == 0 {
        member.wish.count = count;
        member.wish.reach.required = level(own).map(|level| level.key);
        return Ok(Some(member));
    }
    let step =
        |group: &PodGroup| Step { level: level(group), ..Step::named(group.metadata.name.clone()) };
    for (_, composite) in chain[1..].iter().rev() {
        let count = composite.spec.policy.gang.as_ref().map_or(1, |gang| gang.min_group_count);
        member.path.push(Step { min_groups: Some(count.max(1)), ..step(composite) });
    }
    member.path.push(Step { min_members: count, ..step(own) });
    Ok(Some(member))
}
