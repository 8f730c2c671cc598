//! What the claim controller and the device drivers would do, done at once.

use std::sync::Arc;

use foldhash::HashMap;
use serde::Deserialize;
use smol_str::{SmolStr, format_smolstr};

use super::input::{Input, Objects, is_stored, uid};
use super::workloads::{is_active, reference_to};
use crate::backend::ClaimEdit;
use crate::objects::{
    Allocation, CLAIM_FINALIZER, ClaimStatus, Condition, Consumer, DeviceStatus, Kind, Object,
    ObjectMeta, Pod, PodClaim, ResourceClaim, ResourceClaimTemplate, ResourceSlice,
};

pub(super) fn find<'a>(
    objects: &'a Objects,
    namespace: &str,
    name: &str,
) -> Option<&'a ResourceClaim> {
    objects.get(Kind::ResourceClaim, namespace, name)?.downcast()
}

/// Completes the allocated claims that were written by hand, as a scheduler would have left them:
/// with the finalizer, and reserved for their bound pods. Pods must have their UIDs.
pub(super) fn complete(input: &mut Input) {
    let mut unallocated = Vec::new();
    for pod in input.pods.iter().filter(|it| !it.pod.spec.resource_claims.is_empty()) {
        let (is_dumped, pod) = (pod.is_stored, &pod.pod);
        let is_running = pod.node().is_some() && !pod.is_finished();
        for name in pod.claim_names() {
            let Some(claim) = find(&input.objects, &pod.metadata.namespace, name) else { continue };
            let (mut claim, own) = (claim.clone(), Consumer::pod(&pod.metadata));
            if claim.status.allocation.is_none() {
                unallocated.extend((is_running && !is_dumped).then(|| pod.metadata.name.clone()));
                continue;
            }
            let is_written = !is_stored(&claim.metadata);
            let is_own =
                |it: &&mut Consumer| it.uid == own.uid || (is_written && it.name == own.name);
            match claim.status.reserved_for.iter_mut().find(is_own) {
                Some(consumer) => *consumer = own,
                None if is_running => claim.status.reserved_for.push(own),
                None => continue,
            }
            if is_written && !claim.has_finalizer() {
                claim.metadata.finalizers.to_mut().push(CLAIM_FINALIZER.into());
            }
            input.objects.insert(Object::ResourceClaim(Arc::new(claim)));
        }
    }
    for pod in unallocated {
        input.note("bound pods hold no devices unless their claims are allocated", pod);
    }
}

/// Makes a claim from each template that a pod names, unless the pod has it already.
pub(super) fn generate(input: &mut Input) {
    let mut missing = Vec::new();
    let has_claims = |pod: &&mut Arc<Pod>| is_active(pod) && !pod.spec.resource_claims.is_empty();
    for pod in input.pods.iter_mut().map(|entry| &mut entry.pod).filter(has_claims) {
        let mut entries = pod.spec.resource_claims.clone();
        entries.retain(|entry| pod.claim_name(entry).is_none());
        for PodClaim { name, template_name, .. } in entries {
            let ObjectMeta { namespace, .. } = &pod.metadata;
            let template =
                input.objects.get(Kind::ResourceClaimTemplate, namespace, &template_name);
            let Some(template) = template.and_then(Object::downcast::<ResourceClaimTemplate>)
            else {
                missing.push(format_smolstr!("{namespace}/{template_name}"));
                continue;
            };
            let suffix = &uid(&name, &pod.metadata)[..5];
            let claim_name =
                format_smolstr!("{:.200}-{name:.40}-{suffix}", pod.metadata.name.as_str());
            let metadata = ObjectMeta {
                namespace: namespace.clone(),
                name: claim_name.clone(),
                owner_references: vec![reference_to("v1", "Pod", &pod.metadata)].into(),
                ..Default::default()
            };
            let claim =
                ResourceClaim { metadata, spec: template.spec.spec.clone(), ..Default::default() };
            input.objects.insert(Object::ResourceClaim(Arc::new(claim)));
            let status = PodClaim { name, claim_name, ..Default::default() };
            Arc::make_mut(pod).status.resource_claim_statuses.push(status);
        }
    }
    missing.sort_unstable();
    missing.dedup();
    for template in missing {
        input.note("ResourceClaimTemplates not in the input give no claims", template);
    }
}

pub(super) fn reserved_for<'a>(
    objects: &'a Objects,
    pod: &'a Pod,
) -> impl Iterator<Item = &'a ResourceClaim> {
    let claims = pod.claim_names().filter_map(|name| find(objects, &pod.metadata.namespace, name));
    claims.filter(|claim| claim.is_reserved_for(&pod.metadata.uid))
}

/// Gives the pod's claims as they are once it has left: without its reservation, and unallocated if
/// that was the last.
pub(super) fn released(objects: &Objects, pod: &Pod) -> Vec<Object> {
    let release = |claim: &ResourceClaim| {
        let mut claim = claim.clone();
        claim.status.reserved_for.retain(|consumer| consumer.uid != pod.metadata.uid);
        if claim.status.reserved_for.is_empty() && claim.has_finalizer() {
            claim.status = ClaimStatus::default();
            claim.metadata.finalizers.to_mut().retain(|finalizer| finalizer != CLAIM_FINALIZER);
        }
        Object::ResourceClaim(Arc::new(claim))
    };
    reserved_for(objects, pod).map(release).collect()
}

/// Gives the claim as an edit leaves it, with its binding conditions met. `None` if it is deleted.
pub(super) fn edited(claim: &ResourceClaim, edit: ClaimEdit) -> Option<ResourceClaim> {
    let mut claim = claim.clone();
    match edit {
        ClaimEdit::SetFinalizers(finalizers) => claim.metadata.finalizers = finalizers.into(),
        ClaimEdit::Allocate(allocation, first) => {
            claim.status.allocation = Allocation::deserialize(allocation).ok();
            claim.status.reserved_for = vec![first];
            let met = |kind: &SmolStr| Condition {
                kind: kind.clone(),
                status: "True".into(),
                ..Default::default()
            };
            let slow = claim.results().iter().filter(|it| !it.binding_conditions.is_empty());
            let statuses = slow.map(|it| DeviceStatus {
                driver: it.driver.clone(),
                pool: it.pool.clone(),
                device: it.device.clone(),
                share_id: it.share_id.clone(),
                conditions: it.binding_conditions.iter().map(met).collect(),
            });
            claim.status.devices = statuses.collect();
        }
        ClaimEdit::Reserve(consumers) => claim.status.reserved_for = consumers,
        ClaimEdit::Deallocate => claim.status = ClaimStatus::default(),
        ClaimEdit::Delete => return None,
    }
    Some(claim)
}

/// Lists the slices that only this node has, as pools that are complete without any others.
pub(super) fn slices_of(node: &str, objects: &Objects) -> Vec<ResourceSlice> {
    let slices = objects.all(Kind::ResourceSlice).filter_map(Object::downcast::<ResourceSlice>);
    let mut own: Vec<_> = slices.filter(|slice| slice.spec.node_name == node).cloned().collect();
    let pool = |it: &ResourceSlice| {
        (it.spec.driver.clone(), it.spec.pool.name.clone(), it.spec.pool.generation)
    };
    let mut counts = HashMap::<_, i64>::default();
    own.iter().for_each(|slice| *counts.entry(pool(slice)).or_default() += 1);
    own.iter_mut().for_each(|slice| slice.spec.pool.slice_count = counts[&pool(slice)]);
    own
}

/// Makes the slice that the same driver would publish on a copy of its node.
pub(super) fn slice_for(copy: &SmolStr, original: &ResourceSlice) -> Object {
    let mut spec = original.spec.clone();
    spec.pool.name = match spec.pool.name == spec.node_name {
        true => copy.clone(),
        false => format_smolstr!("{}-{copy}", spec.pool.name),
    };
    spec.node_name = copy.clone();
    let name = format_smolstr!("{}-{copy}", original.metadata.name);
    Object::ResourceSlice(Arc::new(ResourceSlice {
        metadata: ObjectMeta { name, ..Default::default() },
        spec,
    }))
}
