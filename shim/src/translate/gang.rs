//! The ways in which people declare gangs.

use berth_proto::berth::v1 as pb;
use smol_str::SmolStr;

use super::task_groups::{self, GROUP_NAME, TASK_GROUPS};
use super::{Profiles, Template, application_id};
use crate::objects::{Kind, ObjectMeta, Pod, PodGroup};

const KUEUE_NAME: &str = "kueue.x-k8s.io/pod-group-name";
const KUEUE_COUNT: &str = "kueue.x-k8s.io/pod-group-total-count";
const COSCHEDULING_LABELS: [&str; 2] =
    ["scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io"];
const VOLCANO_ANNOTATIONS: [&str; 2] =
    ["scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"];

/// Highest precedence first, each with whether it is only a preference.
pub(super) const TOPOLOGY_ANNOTATIONS: [(&str, bool); 4] = [
    ("berth.dev/gang-topology-required", false),
    ("kueue.x-k8s.io/podset-required-topology", false),
    ("berth.dev/gang-topology-preferred", true),
    ("kueue.x-k8s.io/podset-preferred-topology", true),
];

/// As many pods as Kubernetes supports in a cluster.
const MAX_MEMBERS: u32 = 150_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GangMember {
    /// `NAMESPACE/KIND/NAME`.
    pub id: String,
    /// Empty in a gang declared by count, and for a pod that declares task groups but joins none.
    pub group: SmolStr,
    pub source: GangSource,
}

/// Where a gang's declaration is to be found.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum GangSource {
    /// On some pod of the application.
    TaskGroups,
    /// On every member.
    Count,
    /// In the named object, in the pod's namespace.
    PodGroup(Kind, SmolStr),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GangDeclaration {
    pub id: String,
    pub groups: Vec<GroupDeclaration>,
    pub hard: bool,
    /// 0 takes the core's default.
    pub timeout_millis: i64,
    pub topology: Option<GangTopology>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupDeclaration {
    pub name: SmolStr,
    pub min_members: u32,
    pub template: Option<Template>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GangTopology {
    pub key: SmolStr,
    pub preferred: bool,
}

impl GangDeclaration {
    /// Puts the declaration as the core takes it, with no member counted as finished.
    pub fn message(&self, profiles: &mut Profiles) -> pb::Gang {
        let groups = self.groups.iter().map(|group| pb::TaskGroup {
            name: group.name.as_str().into(),
            min_members: group.min_members,
            profile: group.template.as_ref().map_or(0, |it| profiles.intern(it.profile.clone())),
            ..Default::default()
        });
        let topology = self.topology.as_ref();
        pb::Gang {
            id: self.id.clone(),
            groups: groups.collect(),
            hard: self.hard,
            timeout_millis: self.timeout_millis,
            topology_key: topology.map(|it| it.key.as_str().into()).unwrap_or_default(),
            topology_preferred: topology.is_some_and(|it| it.preferred),
            ..Default::default()
        }
    }

    /// Takes in what a later member adds, so that the order of arrival does not matter: a topology,
    /// or a larger count. Returns whether anything changed.
    pub(crate) fn amend_by(&mut self, pod: &Pod, source: &GangSource) -> bool {
        let is_pod_groups = matches!(source, GangSource::PodGroup(..));
        let topology = gang_topology(&pod.metadata).filter(|new| {
            self.topology.as_ref().is_none_or(|old| {
                !is_pod_groups && (new.preferred, &new.key) < (old.preferred, &old.key)
            })
        });
        let count = self.other_count(pod, source).filter(|(known, own)| own > known);
        let is_amended = topology.is_some() || count.is_some();
        self.topology = topology.or(self.topology.take());
        if let Some((group, (_, own))) = self.groups.first_mut().zip(count) {
            group.min_members = own;
        }
        is_amended
    }

    /// A warning for a member whose count is not its gang's.
    pub(crate) fn disagreement_with(&self, pod: &Pod, source: &GangSource) -> Option<String> {
        let (known, own) = self.other_count(pod, source)?;
        let cause = format!("it is {own} here and {known} on another member; the larger counts");
        Some(malformed(KUEUE_COUNT, &cause))
    }

    /// The gang's count and the pod's, if they differ.
    fn other_count(&self, pod: &Pod, source: &GangSource) -> Option<(u32, u32)> {
        let own = (*source == GangSource::Count).then(|| gang_of_pod(pod).ok())???;
        Some((self.groups.first()?.min_members, own.groups.first()?.min_members))
            .filter(|(known, own)| known != own)
    }

    fn by_count(id: String, min_members: u32, declarer: &ObjectMeta) -> Self {
        let groups = vec![GroupDeclaration { min_members, ..Default::default() }];
        Self { id, groups, topology: gang_topology(declarer), ..Self::default() }
    }
}

/// The gang that the pod joins. The error is a warning for a malformed declaration.
pub fn gang_member(pod: &Pod) -> Result<Option<GangMember>, String> {
    let Some(member) = claimed_membership(pod) else { return Ok(None) };
    if let Some(gang) = gang_of_pod(pod)?
        && !member.group.is_empty()
        && !gang.groups.iter().any(|group| group.name == member.group)
    {
        let cause = format!("{:?} is not among the groups in {TASK_GROUPS}", member.group);
        return Err(malformed(GROUP_NAME, &cause));
    }
    Ok(Some(member))
}

/// The gang that the pod itself declares.
pub fn gang_of_pod(pod: &Pod) -> Result<Option<GangDeclaration>, String> {
    let Some(GangMember { id, source, .. }) = claimed_membership(pod) else { return Ok(None) };
    let annotations = &pod.metadata.annotations;
    match source {
        GangSource::TaskGroups => (annotations.text(TASK_GROUPS))
            .map(|json| task_groups::declaration(id, json, pod))
            .transpose()
            .map_err(|cause| malformed(TASK_GROUPS, &cause)),
        GangSource::Count => {
            let count = annotations.text(KUEUE_COUNT).ok_or_else(|| "it is missing".to_owned());
            let count = count
                .and_then(|text| text.parse().map_err(|_| format!("{text:?} is not a number")))
                .and_then(member_count)
                .map_err(|cause| malformed(KUEUE_COUNT, &cause))?;
            Ok(Some(GangDeclaration::by_count(id, count, &pod.metadata)))
        }
        GangSource::PodGroup(..) => Ok(None),
    }
}

pub fn gang_of_pod_group(kind: Kind, group: &PodGroup) -> Result<GangDeclaration, String> {
    let PodGroup { metadata, spec } = group;
    // Both projects let a group leave its minimum out.
    let count =
        member_count(if spec.min_member == 0 { 1 } else { spec.min_member }).map_err(|cause| {
            format!("spec.minMember of PodGroup {} is malformed: {cause}", metadata.name)
        })?;
    let id = gang_id(metadata, &GangSource::PodGroup(kind, metadata.name.clone()), &metadata.name);
    Ok(GangDeclaration {
        timeout_millis: spec.schedule_timeout_seconds.max(0).saturating_mul(1000),
        ..GangDeclaration::by_count(id, count, metadata)
    })
}

/// What the annotations of a pod or a PodGroup ask for.
pub fn gang_topology(object: &ObjectMeta) -> Option<GangTopology> {
    TOPOLOGY_ANNOTATIONS.iter().find_map(|&(annotation, preferred)| {
        Some(GangTopology { key: object.annotations.text(annotation)?.trim().into(), preferred })
    })
}

fn claimed_membership(pod: &Pod) -> Option<GangMember> {
    let ObjectMeta { labels, annotations, .. } = &pod.metadata;
    let member = |source, name: &str, group: &str| {
        let id = gang_id(&pod.metadata, &source, name);
        Some(GangMember { id, group: group.into(), source })
    };
    let group = annotations.text(GROUP_NAME);
    if group.is_some() || annotations.text(TASK_GROUPS).is_some() {
        return member(GangSource::TaskGroups, &application_id(pod), group.unwrap_or_default());
    }
    if let Some(name) = labels.text(KUEUE_NAME) {
        return member(GangSource::Count, name, "");
    }
    if let Some(name) = COSCHEDULING_LABELS.iter().find_map(|key| labels.text(key)) {
        return member(GangSource::PodGroup(Kind::CoschedulingPodGroup, name.into()), name, "");
    }
    let name = VOLCANO_ANNOTATIONS.iter().find_map(|key| annotations.text(key))?;
    member(GangSource::PodGroup(Kind::VolcanoPodGroup, name.into()), name, "")
}

fn gang_id(object: &ObjectMeta, source: &GangSource, name: &str) -> String {
    let kind = match source {
        GangSource::TaskGroups => "application",
        GangSource::Count => "kueue",
        GangSource::PodGroup(Kind::VolcanoPodGroup, _) => "volcano",
        GangSource::PodGroup(..) => "podgroup",
    };
    format!("{}/{kind}/{name}", object.namespace)
}

pub(super) fn member_count(count: i64) -> Result<u32, String> {
    u32::try_from(count)
        .ok()
        .filter(|count| (1..=MAX_MEMBERS).contains(count))
        .ok_or_else(|| format!("{count} is not between 1 and {MAX_MEMBERS}"))
}

fn malformed(annotation: &str, cause: &str) -> String {
    format!("Annotation {annotation} is malformed, so the pod runs without a gang: {cause}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::translate::from_yaml;

    fn pod(metadata: &str) -> Pod {
        from_yaml(&format!("metadata: {{namespace: ns, {metadata}}}"))
    }

    #[test]
    fn gangs_of_one_name_but_different_kinds_are_distinct() {
        let ids = [
            "labels: {applicationId: g}, annotations: {yunikorn.apache.org/task-group-name: a}",
            "labels: {kueue.x-k8s.io/pod-group-name: g},
             annotations: {kueue.x-k8s.io/pod-group-total-count: '2'}",
            "labels: {scheduling.x-k8s.io/pod-group: g}",
            "annotations: {scheduling.k8s.io/group-name: g}",
        ]
        .map(|metadata| gang_member(&pod(metadata)).unwrap().unwrap().id);
        assert_eq!(ids, ["ns/application/g", "ns/kueue/g", "ns/podgroup/g", "ns/volcano/g"]);
        assert_eq!(gang_member(&pod("name: plain")), Ok(None));
    }

    #[test]
    fn a_pod_group_declares_the_gang_that_its_pods_join() {
        let group = from_yaml(
            "{spec: {minMember: 3, scheduleTimeoutSeconds: 10}, metadata: {name: g, namespace: ns,
              annotations: {kueue.x-k8s.io/podset-preferred-topology: rack}}}",
        );
        let gang = gang_of_pod_group(Kind::CoschedulingPodGroup, &group).unwrap();
        let gang = gang.message(&mut Profiles::default());
        assert_eq!((&*gang.id, gang.groups[0].min_members), ("ns/podgroup/g", 3));
        assert_eq!((&*gang.topology_key, gang.topology_preferred), ("rack", true));
        assert_eq!(gang.timeout_millis, 10_000);
    }

    #[test]
    fn a_bad_count_is_a_warning_and_no_gang() {
        for (count, cause) in [("null", "missing"), ("two", "not a number"), ("'0'", "between")] {
            let pod = pod(&format!(
                "labels: {{{KUEUE_NAME}: g}}, annotations: {{{KUEUE_COUNT}: {count}}}"
            ));
            let warning = gang_member(&pod).unwrap_err();
            assert!(warning.contains(cause), "{warning}");
        }
    }
}
