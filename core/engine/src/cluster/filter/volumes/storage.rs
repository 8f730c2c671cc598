//! Volumes, claims and classes, and what placed pods have made of them.

use std::sync::Arc;

use imbl::{HashMap, HashSet, OrdMap};

use crate::cluster::framework::PlacedPod;
use crate::cluster::state::PodsByNode;
use crate::cow_vec::CowVec;
use crate::ids::{NodeId, PodId};
use crate::model::{
    Assignment, Attachment, Claim, ClaimUse, Name, ObjectBody, Profile, SharedObject,
    StorageCapacity, StorageClass, Volume,
};

/// A namespace and a name.
pub(super) type Key = (Name, Name);

/// A part of storage that a waiting pod depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Part {
    Claim(Key),
    Volume(Name),
    /// The class itself, its volumes and its capacity.
    Class(Name),
    Driver(Name),
    /// Which driver and handle the volumes of running pods count under.
    Handles,
}

/// The key of a group that belongs to no namespace, such as a class's or a node's.
pub(super) fn group(name: &Name) -> Key {
    (Name::default(), name.clone())
}

/// A volume is listed under its claim or, while it is free, its class. A new claim then need not
/// look through the volumes of every other.
fn volume_group(volume: &Volume) -> Key {
    match &volume.claim {
        Some(claim) => (claim.namespace.clone(), claim.name.clone()),
        None => group(&volume.storage_class),
    }
}

/// Objects that can also be listed by a group, such as their class, in name order.
#[derive(Clone)]
pub(super) struct Grouped<T> {
    by_key: HashMap<Key, Arc<T>>,
    by_group: HashMap<Key, OrdMap<Key, Arc<T>>>,
}

impl<T> Default for Grouped<T> {
    fn default() -> Self {
        Self { by_key: HashMap::new(), by_group: HashMap::new() }
    }
}

impl<T> Grouped<T> {
    /// Returns the old object and the new.
    fn set(&mut self, key: Key, new: Option<T>, group: fn(&T) -> Key) -> [Option<Arc<T>>; 2] {
        let (old, new) = (self.by_key.remove(&key), new.map(Arc::new));
        if let Some(old) = &old
            && let Some(members) = self.by_group.get_mut(&group(old))
        {
            members.remove(&key);
            if members.is_empty() {
                self.by_group.remove(&group(old));
            }
        }
        if let Some(new) = &new {
            self.by_group.entry(group(new)).or_default().insert(key.clone(), new.clone());
            self.by_key.insert(key, new.clone());
        }
        [old, new]
    }

    pub(super) fn group_len(&self, group: &Key) -> usize {
        self.by_group.get(group).map_or(0, OrdMap::len)
    }

    pub(super) fn group(&self, group: &Key) -> impl Iterator<Item = (&Name, &Arc<T>)> + use<'_, T> {
        self.by_group.get(group).into_iter().flatten().map(|((_, name), object)| (name, object))
    }
}

/// A placed pod's use of a claim.
#[derive(Clone, Debug)]
pub(super) struct Mount {
    pub(super) node: NodeId,
    pub(super) ephemeral: bool,
    /// A volume is to be provisioned for the claim on that node.
    pub(super) provisions: bool,
}

/// A free volume that was chosen for a claim, until the last pod that chose it leaves.
#[derive(Clone, Debug)]
pub(super) struct AssumedVolume {
    pub(super) claim: Key,
    pods: u32,
}

#[derive(Clone, Default)]
pub(crate) struct Storage {
    pub(super) volumes: Grouped<Volume>,
    pub(super) capacities: Grouped<StorageCapacity>,
    pub(super) attachments: Grouped<Attachment>,
    pub(super) claims: HashMap<Key, Arc<Claim>>,
    pub(super) classes: HashMap<Name, Arc<StorageClass>>,
    pub(super) attach_limits: HashMap<Name, Vec<(Name, u32)>>,
    pub(super) reports_capacity: HashMap<Name, ()>,

    mounts: HashMap<Key, OrdMap<PodId, Mount>>,
    /// By volume.
    pub(super) assumed: HashMap<Name, AssumedVolume>,
    /// Only those that have claims.
    gang_members: HashSet<PodId>,
    /// The placed pods that have claims or disks.
    pub(super) users: PodsByNode,
    /// By node, how many claims and disks they name, repeats included.
    counts: CowVec<usize>,
}

/// Sets or removes an entry. Returns whether that changed anything.
fn set<K: std::hash::Hash + Eq + Clone, V: Clone + PartialEq>(
    map: &mut HashMap<K, V>,
    key: K,
    new: Option<V>,
) -> bool {
    let changed = map.get(&key) != new.as_ref();
    match new {
        Some(new) => map.insert(key, new),
        None => map.remove(&key),
    };
    changed
}

impl Storage {
    pub(super) fn volume(&self, name: &Name) -> Option<&Arc<Volume>> {
        self.volumes.by_key.get(&(Name::default(), name.clone()))
    }

    /// Finds a claim, or the request that stands for it.
    pub(super) fn claim<'a>(&'a self, key: &Key, used: &'a ClaimUse) -> Option<&'a Arc<Claim>> {
        used.request.as_ref().or_else(|| self.claims.get(key))
    }

    pub(super) fn mounts_of(&self, claim: &Key) -> impl Iterator<Item = &Mount> + use<'_> {
        self.mounts.get(claim).into_iter().flat_map(OrdMap::values)
    }

    /// Whether a gang's member on that node is having a volume provisioned for the claim.
    pub(super) fn is_provisioned_for_gang(
        &self,
        claim: &Key,
        is_there: impl Fn(NodeId) -> bool,
    ) -> bool {
        let mut mounts = self.mounts.get(claim).into_iter().flatten();
        mounts
            .any(|(pod, it)| it.provisions && is_there(it.node) && self.gang_members.contains(pod))
    }

    pub(super) fn count_on(&self, node: NodeId) -> usize {
        self.counts.get(node.index()).copied().unwrap_or(0)
    }

    pub(super) fn set_in_gang(&mut self, pod: PodId, in_gang: bool) {
        if in_gang {
            self.gang_members.insert(pod);
        } else if !self.gang_members.is_empty() {
            self.gang_members.remove(&pod);
        }
    }

    pub(super) fn mount(
        &mut self,
        PlacedPod { pod, node, assignment, .. }: PlacedPod,
        profile: &Profile,
    ) {
        let choices = &assignment.volumes;
        self.users.insert(node, pod);
        *self.counts.entry(node.index()) += profile.rules.claims.len() + profile.rules.disks.len();
        for used in &profile.rules.claims {
            let provisions = choices.iter().any(|it| it.claim == used.name && it.volume.is_none());
            let mount = Mount { node, ephemeral: used.is_ephemeral(), provisions };
            self.mounts
                .entry((profile.namespace.clone(), used.name.clone()))
                .or_default()
                .insert(pod, mount);
        }
        for choice in choices {
            if let Some(volume) = &choice.volume {
                let claim = (profile.namespace.clone(), choice.claim.clone());
                self.assumed
                    .entry(volume.clone())
                    .or_insert(AssumedVolume { claim, pods: 0 })
                    .pods += 1;
            }
        }
    }

    pub(super) fn unmount(
        &mut self,
        PlacedPod { pod, node, assignment, .. }: PlacedPod,
        profile: &Profile,
    ) {
        self.users.remove(node, pod);
        self.counts[node.index()] -= profile.rules.claims.len() + profile.rules.disks.len();
        for used in &profile.rules.claims {
            let claim = (profile.namespace.clone(), used.name.clone());
            if self
                .mounts
                .get_mut(&claim)
                .is_some_and(|mounts| mounts.remove(&pod).is_some() && mounts.is_empty())
            {
                self.mounts.remove(&claim);
            }
        }
        for volume in assignment.volumes.iter().flat_map(|it| &it.volume) {
            let Some(assumed) = self.assumed.get_mut(volume) else { continue };
            assumed.pods -= 1;
            if assumed.pods == 0 {
                self.assumed.remove(volume);
            }
        }
    }

    /// Lists what changes for others when a pod comes or goes with this assignment.
    pub(super) fn parts_used(
        &self,
        profile: &Profile,
        it: &Assignment,
    ) -> impl Iterator<Item = Part> {
        let claims = profile.rules.claims.iter();
        let claims = claims.map(|used| Part::Claim((profile.namespace.clone(), used.name.clone())));
        let volumes = it.volumes.iter().filter_map(|choice| self.volume(choice.volume.as_ref()?));
        claims.chain(volumes.map(|volume| Part::Class(volume.storage_class.clone())))
    }

    /// Applies a change. Returns what it bears on, and the nodes that it may have opened.
    pub(super) fn update(&mut self, object: SharedObject) -> (Vec<Part>, Vec<Name>) {
        let SharedObject { namespace, name, deleted, body } = object;
        let (key, live) = ((namespace, name.clone()), !deleted);
        let (mut parts, mut nodes) = (Vec::new(), Vec::new());
        match body {
            ObjectBody::Claim(claim) => {
                if set(&mut self.claims, key.clone(), live.then(|| Arc::new(claim))) {
                    parts.extend(self.mounts.contains_key(&key).then_some(Part::Handles));
                    parts.push(Part::Claim(key));
                }
            }
            ObjectBody::Volume(volume) => {
                let key = (Name::default(), name.clone());
                let [old, new] = self.volumes.set(key, live.then_some(volume), volume_group);
                if old != new {
                    let handle = |volume: &Option<Arc<Volume>>| {
                        volume.as_ref().map(|v| (v.driver.clone(), v.handle.clone()))
                    };
                    parts.extend((handle(&old) != handle(&new)).then_some(Part::Handles));
                    parts.extend(
                        old.iter()
                            .chain(&new)
                            .map(|volume| Part::Class(volume.storage_class.clone())),
                    );
                    let reserved = old.iter().chain(&new).filter(|it| it.claim.is_some());
                    parts.extend(reserved.map(|volume| Part::Claim(volume_group(volume))));
                    parts.push(Part::Volume(name));
                }
            }
            ObjectBody::StorageClass(class) => {
                if set(&mut self.classes, name.clone(), live.then(|| Arc::new(class))) {
                    parts.extend([Part::Class(name), Part::Handles]);
                }
            }
            ObjectBody::StorageDriver { reports_capacity } => {
                if set(
                    &mut self.reports_capacity,
                    name.clone(),
                    (live && reports_capacity).then_some(()),
                ) {
                    parts.push(Part::Driver(name));
                }
            }
            ObjectBody::StorageCapacity(capacity) => {
                let [old, new] = self
                    .capacities
                    .set(key, live.then_some(capacity), |capacity| group(&capacity.storage_class));
                let changed = old.iter().chain(&new).filter(|_| old != new);
                parts.extend(changed.map(|capacity| Part::Class(capacity.storage_class.clone())));
            }
            ObjectBody::AttachLimits(limits) => {
                if set(&mut self.attach_limits, name.clone(), live.then_some(limits)) {
                    nodes.push(name);
                }
            }
            ObjectBody::Attachment(attachment) => {
                let [old, new] =
                    self.attachments
                        .set(key, live.then_some(attachment), |attachment| group(&attachment.node));
                nodes.extend(
                    old.iter()
                        .chain(&new)
                        .filter(|_| old != new)
                        .map(|attachment| attachment.node.clone()),
                );
            }
            ObjectBody::Namespace(_) | ObjectBody::DisruptionBudget(_) => {}
        }
        (parts, nodes)
    }
}
