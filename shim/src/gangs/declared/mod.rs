//! Gangs that pods name: Kueue's pod groups, and the PodGroups of Kubernetes, coscheduling and Volcano.

mod native;
mod resources;
mod volcano;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use smol_str::{SmolStr, format_smolstr};

use super::census::Census;
use super::declaration::Declaration;
use super::member::{
    Claim, Member, Source, Step, Surroundings, count_in, malformed, member_count, read,
};
use super::topology::{self, Reach};
use super::tree::Tree;
use crate::objects::{Kind, ObjectMeta, Pod, PodGroup, VOLCANO_TASK};
use crate::translate::size;

const KUEUE_NAME: &str = "kueue.x-k8s.io/pod-group-name";
const KUEUE_COUNT: &str = "kueue.x-k8s.io/pod-group-total-count";
const KUEUE_FAST: &str = "kueue.x-k8s.io/pod-group-fast-admission";
const KUEUE_ROLE: &str = "kueue.x-k8s.io/role-hash";
const KUEUE_RANK_LABEL: &str = "kueue.x-k8s.io/pod-group-pod-index-label";
const COSCHEDULING_LABELS: [&str; 2] =
    ["scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io"];
const VOLCANO_ANNOTATIONS: [&str; 2] =
    ["scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"];
const RANK_LABELS: [&str; 6] = [
    "kueue.x-k8s.io/pod-group-pod-index",
    "batch.kubernetes.io/job-completion-index",
    "training.kubeflow.org/replica-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "volcano.sh/task-index",
    "apps.kubernetes.io/pod-index",
];

/// A way to declare a gang, with the name that the pod gives.
enum Style<'a> {
    Native,
    Kueue(&'a str),
    PodGroup(Kind, &'a str),
}

/// The first way in which the pod names a gang.
fn style(pod: &Pod) -> Option<Style<'_>> {
    let ObjectMeta { labels, annotations, .. } = &pod.metadata;
    let coscheduling = || COSCHEDULING_LABELS.iter().find_map(|key| labels.text(key));
    let volcano = || VOLCANO_ANNOTATIONS.iter().find_map(|key| annotations.text(key));
    (native::is_named_by(pod).then_some(Style::Native))
        .or_else(|| labels.text(KUEUE_NAME).or(annotations.text(KUEUE_NAME)).map(Style::Kueue))
        .or_else(|| Some(Style::PodGroup(Kind::CoschedulingPodGroup, coscheduling()?)))
        .or_else(|| Some(Style::PodGroup(Kind::VolcanoPodGroup, volcano()?)))
}

pub(super) fn is_named_by(pod: &Pod) -> bool {
    style(pod).is_some()
}

/// As [`is_named_by`], and checks what the pod says itself.
pub(super) fn check(pod: &Pod) -> Result<bool, String> {
    if let Some(Style::Kueue(_)) = style(pod) {
        kueue_count(&pod.metadata)?;
    }
    Ok(is_named_by(pod))
}

fn kueue_count(pod: &ObjectMeta) -> Result<u32, String> {
    count_in(pod, KUEUE_COUNT)?.ok_or_else(|| malformed(KUEUE_COUNT, "it is missing"))
}

pub(super) fn member(
    pod: &Pod,
    around: &dyn Surroundings,
    warnings: &mut Vec<String>,
) -> Result<Option<Claim>, String> {
    let metadata = &pod.metadata;
    let (mut leaf, mut holds_more) = (None, false);
    let mut member = match style(pod) {
        None => return Ok(None),
        Some(Style::Native) => match native::member(pod, around)? {
            Some(member) => member,
            None => return Ok(None),
        },
        Some(Style::Kueue(name)) => {
            let mut member = Member::of(metadata, "kueue", name, Source::Declared);
            let count = kueue_count(metadata)?;
            // The later pods of such a group are created only once the first runs.
            holds_more = metadata.annotations.text(KUEUE_FAST) == Some("true");
            member.wish.count = if holds_more { 1 } else { count };
            member
        }
        Some(Style::PodGroup(kind, name)) => {
            let style = if kind == Kind::VolcanoPodGroup { "volcano" } else { "podgroup" };
            let mut member = Member::of(metadata, style, name, Source::Declared);
            member.pod_groups.push((kind, name.into()));
            if let Some(group) = pod_group(around, kind, &metadata.namespace, name)? {
                // Both projects let a group leave its minimum out.
                member.wish.count =
                    count_of(group.spec.min_member, "spec.minMember", group)?.max(1);
                holds_more = !group.spec.min_resources.is_empty();
                leaf = volcano::join(&mut member, pod, group, warnings);
            }
            member
        }
    };
    member.wish.reach = member.wish.reach.and(Reach::of_pod(metadata));
    let named = metadata.annotations.text(KUEUE_RANK_LABEL);
    let mut ranks =
        named.into_iter().chain(RANK_LABELS).filter_map(|key| metadata.labels.text(key));
    member.rank = ranks.next().and_then(|rank| rank.parse().ok());
    if topology::shapes_role(metadata) {
        let role = role(pod);
        member.path.extend(topology::steps(&role, metadata, None)?);
        leaf.get_or_insert(role);
    }
    let leaf = leaf.or_else(|| (!member.path.is_empty()).then(|| "pods".into()));
    member.path.extend(leaf.map(Step::named));
    Ok(Some(Claim { member, holds_more }))
}

impl Member {
    /// A warning, if its count is not that of the other members of its Kueue pod group.
    pub fn disagreement_with(&self, census: &Census) -> Option<String> {
        let (own, known) = (self.wish.count, census.count());
        let cause = format!("it is {own} here and {known} on another member; the larger counts");
        let differs = self.gang.split('/').nth(1) == Some("kueue") && known > 0 && known != own;
        differs.then(|| malformed(KUEUE_COUNT, &cause))
    }
}

/// Names the pod's role. Where nothing else does, pods that ask for the same have one, as in Kueue.
fn role(pod: &Pod) -> SmolStr {
    let (annotations, spec) = (&pod.metadata.annotations, &pod.spec);
    let named = annotations.text(KUEUE_ROLE).or(annotations.text(VOLCANO_TASK));
    named.map(SmolStr::from).unwrap_or_else(|| {
        let requests = size::container_totals(spec, |it| it.resources.requests.clone());
        let shape = (requests, &spec.node_selector, &spec.priority_class_name);
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(shape) as u32;
        format_smolstr!("role-{hash:08x}")
    })
}

pub(super) fn declaration<'a>(
    member: &Member,
    first: &'a Pod,
    others: impl Iterator<Item = &'a Pod>,
    census: &Census,
    around: &dyn Surroundings,
) -> Option<Declaration> {
    let mut gang = Declaration { id: member.gang.clone(), retry: true, ..Declaration::default() };
    let (mut tree, mut count, mut reach) = (Tree::default(), census.count(), census.reach());
    tree.add_members(census);
    let mut rest = None;
    if let Some((kind, name)) = member.pod_groups.last() {
        let group = pod_group(around, *kind, &first.metadata.namespace, name).ok()??;
        volcano::add_policies(&mut tree, group);
        tree.apply_steps();
        volcano::tasks(group).for_each(|(task, min)| tree.require_of(task, min));
        // Members hear of a change one by one, so the group's own count is the one to trust.
        if !native::is_named_by(first) {
            count = member_count(group.spec.min_member).ok()?.max(1);
        }
        if !census.is_established && census.present >= count && !group.spec.min_resources.is_empty()
        {
            let pods = [first].into_iter().chain(others);
            let covered = resources::cover(&group.spec.min_resources, first, pods);
            (count, rest) = (count.max(covered.members), covered.rest);
        }
        gang.timeout_millis = group.spec.schedule_timeout_seconds.max(0).saturating_mul(1000);
        reach = Reach::of_object(&group.metadata).or(reach);
    } else if count == 0 {
        return None;
    }
    tree.require(count.max(1));
    rest.into_iter().for_each(|rest| rest.add_to(&mut tree));
    gang.groups = tree.into_groups();
    Some(gang.within(reach, around))
}

fn pod_group<'a>(
    around: &'a dyn Surroundings,
    kind: Kind,
    namespace: &str,
    name: &str,
) -> Result<Option<&'a PodGroup>, String> {
    Ok(read(around, kind, namespace, name)?.and_then(|object| object.downcast()))
}

fn count_of(count: i64, field: &str, group: &PodGroup) -> Result<u32, String> {
    let name = &group.metadata.name;
    member_count(count).map_err(|cause| format!("{field} of PodGroup {name} is malformed: {cause}"))
}

/// The queue that Volcano's `queue` names. Every group has `default` unless it says otherwise.
pub(super) fn volcano_queue(queue: &str) -> Option<SmolStr> {
    (!matches!(queue, "" | "default")).then(|| queue.into())
}

/// The warning for Volcano's network topology, whose tiers are not node labels.
pub(super) fn ignored(field: &str) -> String {
    format!("{field} is not followed; name a node label in the annotation {}", topology::REQUIRED)
}
