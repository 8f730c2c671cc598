//! What the volume controllers and provisioners would do, done at once.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::Purpose;
use super::input::{Input, Name, Objects, is_stored, uid};
use crate::objects::{
    BIND_COMPLETED, ClaimRef, CsiSource, Kind, NodeSelector, NodeSelectorTerm, Object, ObjectMeta,
    OwnerReference, PersistentVolume, PersistentVolumeClaim, Requirement, SELECTED_NODE,
    StorageClass,
};
use crate::translate::storage::class as translate_class;

const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
const ZONE: &str = "topology.kubernetes.io/zone";

pub(super) fn claim_from(
    template: &PersistentVolumeClaim,
    namespace: &SmolStr,
    name: &SmolStr,
) -> PersistentVolumeClaim {
    let metadata = ObjectMeta {
        namespace: namespace.clone(),
        name: name.clone(),
        annotations: template.metadata.annotations.clone(),
        ..Default::default()
    };
    PersistentVolumeClaim { metadata, spec: template.spec.clone(), ..Default::default() }
}

/// Unless the input has one of that name.
pub(super) fn add_claim(input: &mut Input, claim: PersistentVolumeClaim) {
    let ObjectMeta { namespace, name, .. } = &claim.metadata;
    if input.objects.get(Kind::PersistentVolumeClaim, namespace, name).is_none() {
        input.made_claims.insert((namespace.clone(), name.clone()));
        input.objects.insert(Object::PersistentVolumeClaim(Arc::new(claim)));
    }
}

/// Claims from an API server have met the real controllers, and those that still wait stay so.
pub(super) fn prepare(input: &mut Input, purpose: Purpose) {
    add_ephemeral_claims(input, purpose);
    let default_class = default_class(&input.objects);
    let mut volumes = Offered::default();
    for object in input.objects.0.values_mut() {
        match object {
            Object::PersistentVolume(volume) => {
                if matches!(&*volume.status.phase, "" | "Pending") && !is_stored(&volume.metadata) {
                    Arc::make_mut(volume).status.phase = "Available".into();
                }
                // A dump's bound volumes, which can be many, are of no use to a new claim.
                if volume.status.phase == "Available" || !is_stored(&volume.metadata) {
                    volumes.insert(listing(volume));
                }
            }
            Object::PersistentVolumeClaim(claim)
                if !is_stored(&claim.metadata) && claim.storage_class().is_none() =>
            {
                Arc::make_mut(claim).spec.storage_class_name.clone_from(&default_class);
            }
            _ => {}
        }
    }
    let claims = input.objects.all(Kind::PersistentVolumeClaim).filter_map(|object| match object {
        Object::PersistentVolumeClaim(claim) if !claim.is_bound() => Some(claim.clone()),
        _ => None,
    });
    let mut claims: Vec<_> = claims.collect();
    // A volume that a claim names must not go to another first.
    claims.sort_by_key(|claim| claim.spec.volume_name.is_empty());
    for claim in claims {
        let name = (claim.metadata.namespace.clone(), claim.metadata.name.clone());
        let may_provision = purpose == Purpose::Schedule || input.made_claims.contains(&name);
        let selected = claim.metadata.annotations.text(SELECTED_NODE);
        let is_settled = is_stored(&claim.metadata) || claim.status.phase == "Pending";
        let existing = (!is_settled).then(|| existing_volume(&claim, &volumes, &input.objects));
        let is_due = selected.is_some() || !is_settled && is_immediate(&claim, &input.objects);
        let chosen = existing.flatten().or_else(|| {
            (may_provision && is_due).then(|| provision(&claim, selected, &input.objects))?
        });
        chosen.iter().for_each(|volume| _ = volumes.remove(&listing(volume)));
        for object in chosen.into_iter().flat_map(|volume| bind(volume, &claim)) {
            input.objects.insert(object);
        }
    }
}

fn add_ephemeral_claims(input: &mut Input, purpose: Purpose) {
    let mut claims = Vec::new();
    for entry in input.pods.iter().filter(|it| purpose == Purpose::Schedule || !it.is_stored) {
        let pod = &entry.pod.metadata;
        for volume in &entry.pod.spec.volumes {
            let Some((source, name)) = volume.ephemeral.as_ref().zip(volume.claim_name(&pod.name))
            else {
                continue;
            };
            let mut claim = claim_from(&source.volume_claim_template, &pod.namespace, &name);
            claim.metadata.owner_references.to_mut().push(OwnerReference {
                api_version: "v1".into(),
                kind: "Pod".into(),
                name: pod.name.clone(),
                uid: pod.uid.clone(),
                controller: true,
            });
            claims.push(claim);
        }
    }
    claims.into_iter().for_each(|claim| add_claim(input, claim));
}

/// The newest of those marked as the default.
fn default_class(objects: &Objects) -> Option<SmolStr> {
    let classes = objects.all(Kind::StorageClass).filter_map(Object::downcast::<StorageClass>);
    let defaults = classes.filter(|class| class.is_default()).map(|class| &class.metadata);
    defaults.min_by_key(|it| Reverse(it.creation_timestamp)).map(|it| it.name.clone())
}

pub(super) fn volume<'a>(objects: &'a Objects, name: &str) -> Option<&'a PersistentVolume> {
    let Object::PersistentVolume(volume) = objects.get(Kind::PersistentVolume, "", name)? else {
        return None;
    };
    Some(volume)
}

fn class_of<'a>(claim: &PersistentVolumeClaim, objects: &'a Objects) -> Option<&'a StorageClass> {
    let Object::StorageClass(class) =
        objects.get(Kind::StorageClass, "", claim.storage_class()?)?
    else {
        return None;
    };
    Some(class)
}

fn is_immediate(claim: &PersistentVolumeClaim, objects: &Objects) -> bool {
    class_of(claim, objects).is_none_or(|class| !class.waits_for_first_consumer())
}

/// Volumes by the claim that they name or else their class, and then by size and name.
type Offered = BTreeSet<(Name, i64, SmolStr)>;

fn listing(volume: &PersistentVolume) -> (Name, i64, SmolStr) {
    let group = match &volume.spec.claim_ref {
        Some(claim) => (claim.namespace.clone(), claim.name.clone()),
        None => (SmolStr::default(), volume.storage_class().into()),
    };
    (group, volume.bytes(), volume.metadata.name.clone())
}

/// The volume that the claim names, or that names the claim, or else the smallest that suits it.
fn existing_volume(
    claim: &PersistentVolumeClaim,
    offered: &Offered,
    objects: &Objects,
) -> Option<PersistentVolume> {
    let is_ours =
        |it: &ClaimRef| it.namespace == claim.metadata.namespace && it.name == claim.metadata.name;
    if !claim.spec.volume_name.is_empty() {
        let named = volume(objects, &claim.spec.volume_name);
        return named.filter(|it| it.spec.claim_ref.as_ref().is_none_or(is_ours)).cloned();
    }
    let large_enough = |group: Name| {
        let from = offered.range((group.clone(), claim.bytes(), SmolStr::default())..);
        from.take_while(move |it| it.0 == group).filter_map(|(.., name)| volume(objects, name))
    };
    let reserved =
        large_enough((claim.metadata.namespace.clone(), claim.metadata.name.clone())).next();
    let class = (SmolStr::default(), claim.storage_class().unwrap_or_default().into());
    let free =
        || is_immediate(claim, objects).then(|| large_enough(class).find(|it| suits(it, claim)))?;
    reserved.or_else(free).cloned()
}

fn suits(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> bool {
    volume.spec.claim_ref.is_none()
        && volume.status.phase == "Available"
        && !volume.metadata.is_deleting()
        && volume.storage_class() == claim.storage_class().unwrap_or_default()
        && (volume.spec.volume_mode == "Block") == (claim.spec.volume_mode == "Block")
        && claim.spec.access_modes.iter().all(|mode| volume.spec.access_modes.contains(mode))
        && claim.spec.selector.as_ref().is_none_or(|it| it.matches(&volume.metadata.labels))
}

/// A new volume for the claim, reachable from `node`. `None` if its class makes none.
pub(super) fn provision(
    claim: &PersistentVolumeClaim,
    node: Option<&str>,
    objects: &Objects,
) -> Option<PersistentVolume> {
    let class = class_of(claim, objects).filter(|class| class.provisioner != NO_PROVISIONER)?;
    if !claim.spec.volume_name.is_empty() {
        return None;
    }
    let driver = SmolStr::from(translate_class(class).driver);
    let mut volume = PersistentVolume::default();
    volume.metadata.name = format_smolstr!("pvc-{}", uid("PersistentVolumeClaim", &claim.metadata));
    volume.metadata.uid = uid("PersistentVolume", &volume.metadata);
    let spec = &mut volume.spec;
    spec.capacity = claim.spec.resources.requests.clone();
    spec.access_modes = claim.spec.access_modes.clone();
    spec.storage_class_name = class.metadata.name.clone();
    spec.volume_mode = claim.spec.volume_mode.clone();
    let terms = match node {
        Some(node) => vec![topology_of(node, class, &driver, objects)?],
        None => {
            class.allowed_topologies.iter().map(|it| it.match_label_expressions.clone()).collect()
        }
    };
    let terms = terms.into_iter().filter(|rules| !rules.is_empty()).map(|mut rules| {
        rules.iter_mut().for_each(|rule| rule.operator = "In".into());
        NodeSelectorTerm { match_expressions: rules, ..Default::default() }
    });
    spec.node_affinity.required =
        Some(NodeSelector { terms: terms.collect() }).filter(|it| !it.terms.is_empty());
    spec.csi = Some(CsiSource { driver, volume_handle: volume.metadata.name.clone() });
    Some(volume)
}

/// The node's values of the driver's topology keys, or else of the class's, or else its zone.
fn topology_of(
    node: &str,
    class: &StorageClass,
    driver: &str,
    objects: &Objects,
) -> Option<Vec<Requirement>> {
    let labels = &objects.get(Kind::Node, "", node)?.metadata().labels;
    let installed = match objects.get(Kind::CsiNode, "", node) {
        Some(Object::CsiNode(node)) => node.spec.drivers.iter().find(|it| it.name == driver),
        _ => None,
    };
    let keys = match (installed, class.allowed_topologies.first()) {
        (Some(driver), _) => driver.topology_keys.clone(),
        (None, Some(term)) => {
            term.match_label_expressions.iter().map(|it| it.key.clone()).collect()
        }
        (None, None) => vec![ZONE.into()],
    };
    let rule = |key: SmolStr| {
        Some(Requirement { values: vec![labels.get(&key)?.clone()], key, ..Default::default() })
    };
    Some(keys.into_iter().filter_map(rule).collect())
}

/// The volume and the claim, each naming the other.
pub(super) fn bind(mut volume: PersistentVolume, claim: &PersistentVolumeClaim) -> [Object; 2] {
    let mut claim = claim.clone();
    let ObjectMeta { namespace, name, uid, .. } = claim.metadata.clone();
    volume.spec.claim_ref = Some(ClaimRef { namespace, name, uid });
    volume.status.phase = "Bound".into();
    claim.spec.volume_name = volume.metadata.name.clone();
    claim.metadata.annotations.insert(BIND_COMPLETED, "yes");
    claim.status.phase = "Bound".into();
    [Object::PersistentVolume(Arc::new(volume)), Object::PersistentVolumeClaim(Arc::new(claim))]
}
