//! Claims that wait for their first consumer: match a volume that exists, or provision one.

use std::sync::Arc;

use super::reason::Reason;
use super::storage::{Key, Storage};
use crate::cluster::state::{ClusterState, Node, reaches};
use crate::model::{Claim, Name, StorageClass, Volume, VolumeChoice};

pub(super) const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
/// The access modes that let several nodes mount a volume.
const SHARED_MODES: [&str; 2] = ["ReadWriteMany", "ReadOnlyMany"];

pub(crate) struct Unbound {
    pub(crate) name: Name,
    pub(crate) claim: Arc<Claim>,
    /// The node for which a volume is already being provisioned, if the claim's users must go there.
    pub(crate) pinned_to: Option<Name>,
    /// A volume is being provisioned, so none that exists will do.
    is_under_way: bool,
    class: Arc<StorageClass>,
    /// The volume that is kept for the claim, which may then take no other.
    reserved: Option<(Name, Arc<Volume>)>,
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
        let reserved = reserved_volume(storage, key, claim).filter(|_| !is_under_way);
        Self {
            name: key.1.clone(),
            claim: claim.clone(),
            pinned_to,
            is_under_way,
            class: class.clone(),
            reserved,
        }
    }

    /// Orders the claims. Small ones choose first, so that each gets the smallest volume that will do.
    pub(super) fn turn(&self) -> Option<i64> {
        (!self.is_under_way).then_some(self.claim.bytes)
    }

    pub(crate) fn can_provision(&self) -> bool {
        !self.class.provisioner.is_empty() && self.class.provisioner != NO_PROVISIONER
    }

    pub(super) fn needs_free_volume(&self) -> bool {
        !self.can_provision() && self.reserved.is_none()
    }

    /// Whether no volume that exists could be its own, on any node.
    pub(super) fn has_no_volume(&self, storage: &Storage) -> bool {
        let free = storage.free_volumes.get(&self.claim.storage_class);
        self.reserved.is_none() && free.and_then(|it| it.largest()) < Some(self.claim.bytes)
    }

    fn provision(&self, storage: &Storage, node: &Node) -> Result<(), Reason> {
        if !self.can_provision() || !reaches(self.class.allowed_nodes.as_ref(), &node.labels) {
            return Err(Reason::NoVolumeToBind);
        }
        let serves = |key: &Key| {
            let nodes = storage.capacities.get(key).and_then(|pool| pool.nodes.as_ref());
            nodes.is_some_and(|nodes| nodes.matches(&node.labels))
        };
        let has_room = || {
            let pools = storage.pools.get(&self.claim.storage_class);
            pools.and_then(|it| it.smallest(&node.labels, self.claim.bytes, serves)).is_some()
        };
        let is_short =
            storage.reports_capacity.contains_key(&self.class.provisioner) && !has_room();
        if is_short { Err(Reason::NoCapacity) } else { Ok(()) }
    }

    /// Finds the smallest volume that the claim may take on the node, besides those `chosen`.
    fn volume_on(&self, storage: &Storage, node: &Node, chosen: &[VolumeChoice]) -> Option<Name> {
        let is_open = |name: &Name, volume: &Volume| {
            reaches(volume.required_nodes.as_ref(), &node.labels)
                && chosen.iter().all(|choice| choice.volume.as_ref() != Some(name))
        };
        if let Some((name, volume)) = &self.reserved {
            return is_open(name, volume).then(|| name.clone());
        }
        let claim = &*self.claim;
        let will_do = |(_, name): &Key| {
            storage.volume(name).is_some_and(|volume| {
                suits(volume, claim)
                    && claim.selector.as_ref().is_none_or(|it| it.matches(&volume.labels))
                    && claim.access_modes.iter().all(|mode| volume.access_modes.contains(mode))
                    && is_open(name, volume)
            })
        };
        let free = storage.free_volumes.get(&claim.storage_class).filter(|_| !self.is_under_way)?;
        free.smallest(&node.labels, claim.bytes, will_do).map(|(_, name)| name.clone())
    }
}

fn suits(volume: &Volume, claim: &Claim) -> bool {
    volume.storage_class == claim.storage_class
        && volume.bytes >= claim.bytes
        && volume.block == claim.block
        && volume.attributes_class == claim.attributes_class
        && !volume.deleting
}

/// Finds the volume that names the claim, or that a placed pod has chosen for it.
fn reserved_volume(storage: &Storage, key: &Key, claim: &Claim) -> Option<(Name, Arc<Volume>)> {
    let is_ours =
        |it: &Volume| it.claim.as_ref().is_some_and(|it| it.uid.is_empty() || it.uid == claim.uid);
    let naming = storage.volumes.group(key).filter(|(_, volume)| is_ours(volume));
    let chosen = storage.mounts_of(key).filter_map(|mount| {
        let name = mount.volume.as_ref()?;
        storage.assumed.get(name).filter(|assumed| assumed.claim == *key)?;
        Some((name, storage.volume(name).filter(|volume| volume.claim.is_none())?))
    });
    let (name, volume) = naming.chain(chosen).find(|(_, volume)| suits(volume, claim))?;
    Some((name.clone(), volume.clone()))
}

/// Chooses a volume for each claim on this node, no two the same.
pub(super) fn choose(
    storage: &Storage,
    claims: &[Unbound],
    node: &Node,
) -> Result<Vec<VolumeChoice>, Reason> {
    if claims
        .iter()
        .any(|claim| claim.pinned_to.as_ref().is_some_and(|pinned| *pinned != node.name))
    {
        return Err(Reason::NoVolumeToBind);
    }
    let mut choices: Vec<VolumeChoice> = Vec::new();
    for claim in claims {
        let volume = claim.volume_on(storage, node, &choices);
        if volume.is_none() {
            claim.provision(storage, node)?;
        }
        choices.push(VolumeChoice { claim: claim.name.clone(), volume });
    }
    Ok(choices)
}
