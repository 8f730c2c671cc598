//! Claims that wait for their first consumer: match a volume that exists, or provision one.

use std::sync::Arc;

use super::reason::Reason;
use super::storage::{Key, Storage, group};
use crate::cluster::index::SelectorIndex;
use crate::cluster::state::{ClusterState, Node, reaches};
use crate::model::{Claim, Name, Requirement, StorageCapacity, StorageClass, Volume, VolumeChoice};

const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
/// The access modes that let several nodes mount a volume.
const SHARED_MODES: [&str; 2] = ["ReadWriteMany", "ReadOnlyMany"];

/// Objects that each reach some nodes. Local storage has one per node, so they are indexed by label.
struct ByNode<T> {
    items: Vec<T>,
    index: SelectorIndex<usize>,
}

impl<T> ByNode<T> {
    fn new(items: Vec<T>, requirements: fn(&T) -> &[Requirement]) -> Self {
        let mut index = SelectorIndex::default();
        items
            .iter()
            .enumerate()
            .for_each(|(position, item)| index.insert(requirements(item), position));
        Self { items, index }
    }

    fn near<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a T> {
        self.index.near(&node.labels).map(|position| &self.items[position])
    }
}

pub(crate) struct Unbound {
    pub(crate) name: Name,
    pub(crate) claim: Arc<Claim>,
    /// The node for which a volume is already being provisioned, if the claim's users must go there.
    pub(crate) pinned_to: Option<Name>,
    /// A volume is being provisioned, so none that exists will do.
    is_under_way: bool,
    class: Arc<StorageClass>,
    /// The volumes that the claim may take: only the one reserved for it, if there is one.
    volumes: ByNode<(Name, Arc<Volume>)>,
    /// The pools with room for the claim. `None` if the driver reports no capacity.
    pools: Option<ByNode<Arc<StorageCapacity>>>,
}

impl Unbound {
    pub(super) fn new(
        state: &ClusterState,
        storage: &Storage,
        key: &Key,
        claim: &Arc<Claim>,
        class: &Arc<StorageClass>,
    ) -> Self {
        let pinned_to = match storage.mounts_of(key).find(|mount| mount.provisions) {
            _ if !claim.selected_node.is_empty() => Some(claim.selected_node.clone()),
            mount => mount.map(|mount| state.node_name(mount.node).clone()),
        };
        let is_under_way = pinned_to.is_some();
        // A gang cannot wait for one member to bind a claim that all need. The others go wherever the
        // class could have served them, and the shim binds none until the volume proves to reach all.
        let is_shared = claim.access_modes.iter().any(|mode| SHARED_MODES.contains(&mode.as_str()));
        let pinned_to = pinned_to.filter(|pinned| {
            !(is_shared && storage.is_provisioned_for_gang(key, |it| state.node_name(it) == pinned))
        });
        let volumes = if is_under_way { Vec::new() } else { usable_volumes(storage, key, claim) };
        let volumes = ByNode::new(volumes, |(_, volume)| match &volume.required_nodes {
            Some(selector) if selector.terms.len() == 1 => &selector.terms[0].labels,
            _ => &[],
        });
        let pools = storage.reports_capacity.contains_key(&class.provisioner).then(|| {
            let pools =
                storage.capacities.group(&group(&claim.storage_class)).map(|(_, pool)| pool);
            let roomy =
                pools.filter(|pool| pool.largest_volume.is_some_and(|bytes| bytes >= claim.bytes));
            ByNode::new(roomy.cloned().collect(), |pool| {
                pool.nodes.as_ref().map_or(&[], |nodes| &nodes.requirements)
            })
        });
        Self {
            name: key.1.clone(),
            claim: claim.clone(),
            pinned_to,
            is_under_way,
            class: class.clone(),
            volumes,
            pools,
        }
    }

    /// Orders the claims. Small ones choose first, so that each gets the smallest volume that will do.
    pub(super) fn turn(&self) -> Option<i64> {
        (!self.is_under_way).then_some(self.claim.bytes)
    }

    pub(crate) fn can_provision(&self) -> bool {
        !self.class.provisioner.is_empty() && self.class.provisioner != NO_PROVISIONER
    }

    fn provision(&self, node: &Node) -> Result<(), Reason> {
        if !self.can_provision() || !reaches(self.class.allowed_nodes.as_ref(), &node.labels) {
            return Err(Reason::NoVolumeToBind);
        }
        let serves = |pool: &Arc<StorageCapacity>| {
            pool.nodes.as_ref().is_some_and(|nodes| nodes.matches(&node.labels))
        };
        match &self.pools {
            Some(pools) if !pools.near(node).any(serves) => Err(Reason::NoCapacity),
            _ => Ok(()),
        }
    }
}

fn usable_volumes(storage: &Storage, key: &Key, claim: &Claim) -> Vec<(Name, Arc<Volume>)> {
    let mut usable = Vec::new();
    let volumes = &storage.volumes;
    for (name, volume) in volumes.group(key).chain(volumes.group(&group(&claim.storage_class))) {
        let suits = volume.storage_class == claim.storage_class
            && volume.bytes >= claim.bytes
            && volume.block == claim.block
            && volume.attributes_class == claim.attributes_class
            && !volume.deleting;
        if !suits {
            continue;
        }
        let reserved_for_it = match &volume.claim {
            Some(owner) => Some(
                (&owner.namespace, &owner.name) == (&key.0, &key.1)
                    && (owner.uid.is_empty() || owner.uid == claim.uid),
            ),
            None => storage.assumed.get(name).map(|assumed| assumed.claim == *key),
        };
        let on_offer = || {
            volume.available
                && claim.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
                && claim.access_modes.iter().all(|mode| volume.access_modes.contains(mode))
        };
        match reserved_for_it {
            Some(true) => return vec![(name.clone(), volume.clone())],
            None if on_offer() => usable.push((name.clone(), volume.clone())),
            _ => {}
        }
    }
    usable
}

/// Chooses a volume for each claim on this node, no two the same.
pub(super) fn choose(claims: &[Unbound], node: &Node) -> Result<Vec<VolumeChoice>, Reason> {
    if claims
        .iter()
        .any(|claim| claim.pinned_to.as_ref().is_some_and(|pinned| *pinned != node.name))
    {
        return Err(Reason::NoVolumeToBind);
    }
    let mut choices: Vec<VolumeChoice> = Vec::new();
    for claim in claims {
        let unclaimed =
            |name: &Name| choices.iter().all(|choice| choice.volume.as_ref() != Some(name));
        let smallest = (claim.volumes.near(node))
            .filter(|(name, volume)| {
                reaches(volume.required_nodes.as_ref(), &node.labels) && unclaimed(name)
            })
            .min_by_key(|(name, volume)| (volume.bytes, name));
        if smallest.is_none() {
            claim.provision(node)?;
        }
        choices.push(VolumeChoice {
            claim: claim.name.clone(),
            volume: smallest.map(|(name, _)| name.clone()),
        });
    }
    Ok(choices)
}
