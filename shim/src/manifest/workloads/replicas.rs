//! Workloads of interchangeable pods: Deployments, ReplicaSets, ReplicationControllers and DaemonSets.

use foldhash::HashMap;
use smol_str::format_smolstr;

use super::{
    Maker, Orphans, REVISION_HASH, blank, daemons, is_active, owner, reference_to, revision,
};
use crate::manifest::LoadError;
use crate::manifest::input::{Input, PodEntry};
use crate::manifest::offline_kinds::{Replicated, ReplicatedKind};
use crate::objects::{ObjectMeta, OwnerReference, Pod};

const TEMPLATE_HASH: &str = "pod-template-hash";

pub(super) fn make_all(
    input: &Input,
    orphans: &Orphans,
    maker: &mut Maker,
) -> Result<(), LoadError> {
    // By the owner's kind, namespace and name.
    let mut owned: HashMap<(&str, &str, &str), Vec<&Pod>> = HashMap::default();
    for PodEntry { pod, .. } in &input.pods {
        let Some(owner) = owner(&pod.metadata) else { continue };
        let deployment = deployment_of(pod, owner, input).map(|name| ("Deployment", name));
        for (kind, name) in deployment.into_iter().chain([(&*owner.kind, &*owner.name)]) {
            owned.entry((kind, &pod.metadata.namespace, name)).or_default().push(pod);
        }
    }
    for (&(kind, _), (order, workload)) in &input.replicated {
        let Replicated { metadata, spec } = &**workload;
        let Some(template) = &spec.template else { continue };
        if metadata.is_deleting() || is_run_by_another(kind, metadata, input) {
            continue;
        }
        let mut existing =
            owned.remove(&(kind.name(), &metadata.namespace, &metadata.name)).unwrap_or_default();
        let selector =
            spec.selector.as_ref().filter(|_| kind != ReplicatedKind::ReplicationController);
        let adopts = matches!(kind, ReplicatedKind::ReplicaSet | ReplicatedKind::DaemonSet);
        existing.extend(orphans.of(metadata, selector, template, adopts));
        let template = labelled(kind, metadata, template, &existing);

        let (count, nodes) = if kind == ReplicatedKind::DaemonSet {
            let nodes = daemons::uncovered_nodes(&template, &existing, &input.objects);
            (nodes.len(), nodes)
        } else {
            let active = existing.iter().filter(|pod| is_active(pod)).count();
            ((spec.replicas.unwrap_or(1) as usize).saturating_sub(active), Vec::new())
        };
        maker.check_room(kind.name(), metadata, count)?;
        maker.taken.reserve(count);
        let mut names = (0u64..).map(|index| format_smolstr!("{}-{index}", metadata.name));
        for made in 0..count {
            let mut pod = template.clone();
            names.any(|name| {
                pod.metadata.name = name;
                maker.claim_name(&mut pod)
            });
            nodes.get(made).into_iter().for_each(|node| daemons::pin(&mut pod, node));
            maker.add(pod, *order);
        }
    }
    Ok(())
}

/// Finds a pod's Deployment. A dump may lack the ReplicaSet between them, which is named `NAME-HASH`.
fn deployment_of<'a>(pod: &Pod, set: &'a OwnerReference, input: &'a Input) -> Option<&'a str> {
    if set.kind != "ReplicaSet" {
        return None;
    }
    let name = (pod.metadata.namespace.clone(), set.name.clone());
    match input.replicated.get(&(ReplicatedKind::ReplicaSet, name)) {
        Some((_, set)) => {
            owner(&set.metadata).filter(|it| it.kind == "Deployment").map(|it| &*it.name)
        }
        None => set.name.rsplit_once('-').map(|(deployment, _)| deployment),
    }
}

fn is_run_by_another(kind: ReplicatedKind, workload: &ObjectMeta, input: &Input) -> bool {
    let deployment = owner(workload).filter(|owner| owner.kind == "Deployment");
    kind == ReplicatedKind::ReplicaSet
        && deployment.is_some_and(|owner| {
            let name = (workload.namespace.clone(), owner.name.clone());
            input.replicated.contains_key(&(ReplicatedKind::Deployment, name))
        })
}

/// The template, with what its controller adds to every pod.
fn labelled(kind: ReplicatedKind, workload: &ObjectMeta, template: &Pod, existing: &[&Pod]) -> Pod {
    let mut pod = blank(template, &workload.namespace);
    let revision = |label| revision(label, kind.name(), workload, existing);
    let mut controller = reference_to(kind.api_version(), kind.name(), workload);
    match kind {
        ReplicatedKind::Deployment => {
            let hash = revision(TEMPLATE_HASH);
            let (namespace, name) =
                (workload.namespace.clone(), format_smolstr!("{}-{hash}", workload.name));
            let known = existing
                .iter()
                .filter_map(|pod| pod.metadata.controller())
                .find(|it| it.name == name);
            let uid = known.map(|set| set.uid.clone()).unwrap_or_default();
            let set = ObjectMeta { namespace, name, uid, ..Default::default() };
            controller = reference_to(kind.api_version(), ReplicatedKind::ReplicaSet.name(), &set);
            pod.metadata.labels.insert(TEMPLATE_HASH, hash);
        }
        ReplicatedKind::DaemonSet => {
            pod.metadata.labels.insert(REVISION_HASH, revision(REVISION_HASH));
            daemons::add_tolerations(&mut pod.spec);
        }
        ReplicatedKind::ReplicaSet | ReplicatedKind::ReplicationController => {}
    }
    pod.metadata.owner_references.to_mut().push(controller);
    pod
}
