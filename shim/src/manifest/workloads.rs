//! The pods that controllers would create for Deployments, ReplicaSets, StatefulSets and Jobs.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smol_str::{SmolStr, ToSmolStr, format_smolstr};

use super::input::{Input, Name, PodEntry, uid};
use super::{LoadError, MAX_PODS, daemons, volumes};
use crate::objects::{
    ClaimSource, Condition, LabelSelector, ObjectMeta, OwnerReference, PersistentVolumeClaim, Pod,
    Volume, objects,
};

const TEMPLATE_HASH: &str = "pod-template-hash";
const REVISION_HASH: &str = "controller-revision-hash";

/// StatefulSets come first, since their pods' names are not free to choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum WorkloadKind {
    StatefulSet,
    Deployment,
    ReplicaSet,
    DaemonSet,
    Job,
}

impl WorkloadKind {
    pub const ALL: [Self; 5] =
        [Self::StatefulSet, Self::Deployment, Self::ReplicaSet, Self::DaemonSet, Self::Job];

    pub fn name(self) -> &'static str {
        match self {
            Self::StatefulSet => "StatefulSet",
            Self::Deployment => "Deployment",
            Self::ReplicaSet => "ReplicaSet",
            Self::DaemonSet => "DaemonSet",
            Self::Job => "Job",
        }
    }

    pub fn api_version(self) -> &'static str {
        if self == Self::Job { "batch/v1" } else { "apps/v1" }
    }
}

objects! {
    pub(super) struct Workload {
        "metadata" => metadata: ObjectMeta,
        "spec" => spec: WorkloadSpec,
        "status" => status: WorkloadStatus,
    }

    pub(super) struct WorkloadSpec {
        "template" => template: Option<Pod>,
        "selector" => selector: Option<LabelSelector>,
        "replicas" => replicas: Option<u32>,
        "ordinals" => ordinals: Ordinals,
        "volumeClaimTemplates" => claim_templates: Vec<PersistentVolumeClaim>,
        "parallelism" => parallelism: Option<u32>,
        "completions" => completions: Option<u32>,
        "completionMode" => completion_mode: SmolStr,
        "suspend" => suspend: bool,
    }

    pub(super) struct Ordinals {
        "start" => start: u32,
    }

    pub(super) struct WorkloadStatus {
        "succeeded" => succeeded: u32,
        "conditions" => conditions: Vec<Condition>,
    }
}

/// The pods of the input, by who they may belong to.
#[derive(Default)]
struct Owned<'a> {
    /// By the owner's kind, namespace and name.
    pods: HashMap<(&'a str, &'a str, &'a str), Vec<&'a Pod>>,
    /// By namespace.
    orphans: HashMap<&'a str, Vec<&'a Pod>>,
}

impl<'a> Owned<'a> {
    fn index(input: &'a Input) -> Self {
        let mut owned = Self::default();
        for PodEntry { pod, .. } in &input.pods {
            let namespace = pod.metadata.namespace.as_str();
            let Some(owner) = owner(&pod.metadata) else {
                owned.orphans.entry(namespace).or_default().push(pod);
                continue;
            };
            let deployment = deployment_of(pod, owner, input).map(|name| ("Deployment", name));
            for (kind, name) in deployment.into_iter().chain([(&*owner.kind, &*owner.name)]) {
                owned.pods.entry((kind, namespace, name)).or_default().push(pod);
            }
        }
        owned
    }

    fn of(&self, kind: WorkloadKind, workload: &'a Workload, template: &Pod) -> Vec<&'a Pod> {
        let ObjectMeta { namespace, name, .. } = &workload.metadata;
        let mut pods = self.pods.get(&(kind.name(), namespace, name)).cloned().unwrap_or_default();
        // A pod with no owner counts if the controller would adopt it, or it is named as theirs.
        let adopts = matches!(kind, WorkloadKind::ReplicaSet | WorkloadKind::DaemonSet);
        let is_theirs = |pod: &&&Pod| {
            let suffix =
                pod.metadata.name.strip_prefix(name.as_str()).and_then(|it| it.strip_prefix('-'));
            let labels = &pod.metadata.labels;
            match &workload.spec.selector {
                Some(selector) => (adopts || suffix.is_some()) && selector.matches(labels),
                None => {
                    suffix.is_some()
                        && template
                            .metadata
                            .labels
                            .iter()
                            .all(|(key, value)| labels.get(key) == Some(value))
                }
            }
        };
        pods.extend(self.orphans.get(namespace.as_str()).into_iter().flatten().filter(is_theirs));
        pods
    }
}

pub(super) fn owner(metadata: &ObjectMeta) -> Option<&OwnerReference> {
    metadata.controller().or(metadata.owner_references.first())
}

/// A dump may lack the ReplicaSet between a pod and its Deployment. It is named `NAME-HASH`.
fn deployment_of<'a>(pod: &Pod, set: &'a OwnerReference, input: &'a Input) -> Option<&'a str> {
    if set.kind != "ReplicaSet" {
        return None;
    }
    let name = (pod.metadata.namespace.clone(), set.name.clone());
    match input.workloads.get(&(WorkloadKind::ReplicaSet, name)) {
        Some((_, set)) => {
            owner(&set.metadata).filter(|it| it.kind == "Deployment").map(|it| &*it.name)
        }
        None => set.name.rsplit_once('-').map(|(deployment, _)| deployment),
    }
}

pub(super) fn is_active(pod: &Pod) -> bool {
    !pod.is_finished() && !pod.metadata.is_deleting()
}

pub(super) fn expand(input: &mut Input) -> Result<(), LoadError> {
    if input.workloads.is_empty() {
        return Ok(());
    }
    let owned = Owned::index(input);
    let names = input
        .pods
        .iter()
        .map(|it| (it.pod.metadata.namespace.clone(), it.pod.metadata.name.clone()));
    let mut maker = Maker { taken: names.collect(), pods: Vec::new(), claims: Vec::new() };
    for (&(kind, _), (order, workload)) in &input.workloads {
        let Some(template) = &workload.spec.template else { continue };
        if workload.metadata.is_deleting() || is_run_by_another(kind, workload, input) {
            continue;
        }
        let existing = owned.of(kind, workload, template);
        let plan = Plan {
            kind,
            workload,
            order: *order,
            template: labelled(kind, workload, template, &existing),
        };
        match kind {
            WorkloadKind::DaemonSet => {
                let nodes = daemons::uncovered_nodes(&plan.template, &existing, &input.objects);
                maker.make(&plan, nodes.len(), 0.., |pod, made, _| daemons::pin(pod, nodes[made]))
            }
            WorkloadKind::StatefulSet => maker.make_stateful(&plan),
            WorkloadKind::Job => maker.make_job(&plan, &existing),
            WorkloadKind::Deployment | WorkloadKind::ReplicaSet => {
                let wanted = workload.spec.replicas.unwrap_or(1) as usize;
                let active = existing.iter().filter(|pod| is_active(pod)).count();
                maker.make(&plan, wanted.saturating_sub(active), 0.., |_, _, _| {})
            }
        }?;
    }
    let Maker { pods, claims, .. } = maker;
    input.pods.extend(pods);
    claims.into_iter().for_each(|claim| volumes::add_claim(input, claim));
    Ok(())
}

fn is_run_by_another(kind: WorkloadKind, workload: &Workload, input: &Input) -> bool {
    let deployment = owner(&workload.metadata).filter(|owner| owner.kind == "Deployment");
    kind == WorkloadKind::ReplicaSet
        && deployment.is_some_and(|owner| {
            let name = (workload.metadata.namespace.clone(), owner.name.clone());
            input.workloads.contains_key(&(WorkloadKind::Deployment, name))
        })
}

/// The template, with what its controller adds to every pod.
fn labelled(kind: WorkloadKind, workload: &Workload, template: &Pod, existing: &[&Pod]) -> Pod {
    let ObjectMeta { namespace, name, .. } = &workload.metadata;
    let own_uid = Some(workload.metadata.uid.clone()).filter(|uid| !uid.is_empty());
    let own_uid = own_uid.unwrap_or_else(|| uid(kind.name(), &workload.metadata));
    let mut labels = template.metadata.labels.clone();
    let mut spec = template.spec.clone();
    // Rules with `matchLabelKeys` must see new pods as the same revision as the newest that runs.
    let revision = |key| {
        let newest = existing.iter().max_by_key(|pod| pod.metadata.creation_timestamp);
        newest
            .and_then(|pod| pod.metadata.labels.get(key).cloned())
            .unwrap_or_else(|| uid(kind.name(), &workload.metadata)[..8].into())
    };
    match kind {
        WorkloadKind::Deployment => labels.insert(TEMPLATE_HASH, revision(TEMPLATE_HASH)),
        WorkloadKind::ReplicaSet => {}
        WorkloadKind::StatefulSet => labels.insert(REVISION_HASH, revision(REVISION_HASH)),
        WorkloadKind::DaemonSet => {
            labels.insert(REVISION_HASH, revision(REVISION_HASH));
            daemons::add_tolerations(&mut spec);
        }
        WorkloadKind::Job => {
            for prefix in ["", "batch.kubernetes.io/"] {
                labels.insert_default(&format!("{prefix}job-name"), name.clone());
                labels.insert_default(&format!("{prefix}controller-uid"), own_uid.clone());
            }
        }
    }
    let owner = OwnerReference {
        api_version: kind.api_version().into(),
        kind: kind.name().into(),
        name: name.clone(),
        uid: own_uid,
        controller: true,
    };
    let metadata = ObjectMeta {
        namespace: namespace.clone(),
        labels,
        annotations: template.metadata.annotations.clone(),
        owner_references: vec![owner],
        ..Default::default()
    };
    Pod { metadata, spec, ..Default::default() }
}

struct Plan<'a> {
    kind: WorkloadKind,
    workload: &'a Workload,
    order: usize,
    template: Pod,
}

struct Maker {
    taken: HashSet<Name>,
    pods: Vec<PodEntry>,
    claims: Vec<PersistentVolumeClaim>,
}

impl Maker {
    /// Makes up to `count` pods, under the first free names. `finish` is told how many came
    /// before, and the index in the name.
    fn make(
        &mut self,
        plan: &Plan,
        count: usize,
        indexes: impl Iterator<Item = u64>,
        mut finish: impl FnMut(&mut Pod, usize, u64),
    ) -> Result<(), LoadError> {
        let ObjectMeta { namespace, name, .. } = &plan.workload.metadata;
        if self.pods.len() + count > MAX_PODS {
            let kind = plan.kind.name();
            return Err(LoadError(format!(
                "{kind} {namespace}/{name}: with its {count} pods, workloads make over {MAX_PODS}"
            )));
        }
        let names = indexes.map(|index| (index, format_smolstr!("{name}-{index}")));
        let free = names.filter(|(_, name)| self.taken.insert((namespace.clone(), name.clone())));
        for (made, (index, name)) in free.take(count).enumerate() {
            let mut pod = plan.template.clone();
            pod.metadata.name = name;
            pod.metadata.uid = uid("Pod", &pod.metadata);
            finish(&mut pod, made, index);
            self.pods.push(PodEntry { pod: Arc::new(pod), order: plan.order, is_stored: false });
        }
        Ok(())
    }

    fn make_stateful(&mut self, plan: &Plan) -> Result<(), LoadError> {
        let spec = &plan.workload.spec;
        let (first, count) = (u64::from(spec.ordinals.start), spec.replicas.unwrap_or(1));
        let mut claims = Vec::new();
        self.make(plan, count as usize, first..first + u64::from(count), |pod, _, index| {
            let ObjectMeta { namespace, name, labels, .. } = &mut pod.metadata;
            labels.insert("statefulset.kubernetes.io/pod-name", name.clone());
            labels.insert("apps.kubernetes.io/pod-index", index.to_smolstr());
            for template in &spec.claim_templates {
                let volume = template.metadata.name.clone();
                let claim_name = format_smolstr!("{volume}-{name}");
                claims.push(volumes::claim_from(template, namespace, &claim_name));
                pod.spec.volumes.retain(|other| other.name != volume);
                let source = Some(ClaimSource { claim_name });
                pod.spec.volumes.push(Volume {
                    name: volume,
                    persistent_volume_claim: source,
                    ..Default::default()
                });
            }
        })?;
        self.claims.extend(claims);
        Ok(())
    }

    fn make_job(&mut self, plan: &Plan, existing: &[&Pod]) -> Result<(), LoadError> {
        const INDEX: &str = "batch.kubernetes.io/job-completion-index";
        let Workload { spec, status, .. } = plan.workload;
        let has_ended = status.conditions.iter().any(|condition| {
            let ends = ["Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"];
            condition.status == "True" && ends.contains(&condition.kind.as_str())
        });
        let succeeded = existing.iter().filter(|pod| pod.status.phase == "Succeeded").count();
        let succeeded = succeeded.max(status.succeeded as usize);
        let parallelism = spec.parallelism.unwrap_or(1) as usize;
        let wanted = match spec.completions {
            _ if spec.suspend || has_ended => 0,
            Some(completions) => parallelism.min((completions as usize).saturating_sub(succeeded)),
            None if succeeded > 0 => 0,
            None => parallelism,
        };
        let active = existing.iter().filter(|pod| is_active(pod)).count();
        let used = existing.iter().filter(|pod| pod.status.phase != "Failed");
        let used: HashSet<u64> =
            used.filter_map(|pod| pod.metadata.labels.get(INDEX)?.parse().ok()).collect();
        let indexes = (0..).filter(|index| !used.contains(index));
        self.make(plan, wanted.saturating_sub(active), indexes, |pod, _, index| {
            if spec.completion_mode == "Indexed" {
                pod.metadata.labels.insert(INDEX, index.to_smolstr());
            }
        })
    }
}
