//! Volumes, claims and classes, and what placed pods have made of them.

use std::sync::Arc;

use crate::cow_vec::CowMap;
use imbl::{HashSet, OrdMap};

use super::by_node::{ByNode, Entry};
use crate::cluster::framework::PlacedPod;
use crate::cluster::state::PodsByNode;
use crate::cow_vec::CowVec;
use crate::ids::{NodeId, PodId};
use crate::model::{
    Attachment, Claim, ClaimUse, Name, NodeSelector, NodeTerm, ObjectBody, Profile, Requirement,
    SharedObject, StorageCapacity, StorageClass, Volume,
};

/// A namespace and a name.
pub(super) type Key = (Name, Name);

/// A part of storage that a waiting pod depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Part {
    Claim(Key),
    Volume(Name),
    Class(Name),
    Driver(Name),
    Pool(Key),
    /// Which driver and handle the volumes of running pods count under.
    Handles,
}

/// The key of a group that belongs to no namespace, such as a class's or a node's.
pub(super) fn group(name: &Name) -> Key {
    (Name::default(), name.clone())
}

fn claim_of(volume: &Volume) -> Option<Key> {
    volume.claim.as_ref().map(|claim| (claim.namespace.clone(), claim.name.clone()))
}

/// What a change bears on.
#[derive(Default)]
pub(super) struct Changes {
    pub(super) parts: Vec<Part>,
    /// The nodes that it may have opened.
    pub(super) nodes: Vec<Name>,
    /// Storage that has come on offer: its class, and the nodes that it serves if not all.
    pub(super) offers: Vec<(Name, Option<NodeSelector>)>,
}

/// Objects that can also be listed by a group, such as their node, in name order.
#[derive(Clone)]
pub(super) struct Grouped<T> {
    by_key: CowMap<Key, Arc<T>>,
    by_group: CowMap<Key, OrdMap<Key, Arc<T>>>,
}

impl<T> Default for Grouped<T> {
    fn default() -> Self {
        Self { by_key: CowMap::default(), by_group: CowMap::default() }
    }
}

impl<T> Grouped<T> {
    /// Returns the old object and the new.
    fn set(
        &mut self,
        key: Key,
        new: Option<T>,
        group: fn(&T) -> Option<Key>,
    ) -> [Option<Arc<T>>; 2] {
        let (old, new) = (self.by_key.remove(&key), new.map(Arc::new));
        if let Some(group) = old.as_deref().and_then(group)
            && let Some(members) = self.by_group.get_mut(&group)
        {
            members.remove(&key);
            if members.is_empty() {
                self.by_group.remove(&group);
            }
        }
        if let Some(new) = &new {
            if let Some(group) = group(new) {
                self.by_group.entry(group).or_default().insert(key.clone(), new.clone());
            }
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
    /// The free volume that was chosen for it.
    pub(super) volume: Option<Name>,
}

/// A free volume that was chosen for a claim, until the last pod that chose it leaves.
#[derive(Clone, Debug)]
pub(super) struct AssumedVolume {
    pub(super) claim: Key,
    pods: u32,
}

#[derive(Clone, Default)]
pub(crate) struct Storage {
    /// Grouped by the claim that they name.
    pub(super) volumes: Grouped<Volume>,
    /// By class, those that no claim has and no placed pod has chosen.
    pub(super) free_volumes: CowMap<Name, ByNode>,
    pub(super) capacities: CowMap<Key, Arc<StorageCapacity>>,
    /// The same by class, each with the size of the largest volume that it can make.
    pub(super) pools: CowMap<Name, ByNode>,
    pub(super) attachments: Grouped<Attachment>,
    pub(super) claims: CowMap<Key, Arc<Claim>>,
    pub(super) classes: CowMap<Name, Arc<StorageClass>>,
    pub(super) attach_limits: CowMap<Name, Vec<(Name, u32)>>,
    pub(super) reports_capacity: CowMap<Name, ()>,
    /// The drivers whose volumes go only to nodes that have them.
    pub(super) must_be_installed: CowMap<Name, ()>,

    mounts: CowMap<Key, OrdMap<PodId, Mount>>,
    /// By volume.
    pub(super) assumed: CowMap<Name, AssumedVolume>,
    /// Only those that have claims.
    gang_members: HashSet<PodId>,
    /// The placed pods that have claims or disks.
    pub(super) users: PodsByNode,
    /// By node, how many claims and disks they name, repeats included.
    counts: CowVec<usize>,
}

/// Sets or removes an entry. Returns whether that changed anything.
fn set<K: std::hash::Hash + Eq + Clone, V: Clone + PartialEq>(
    map: &mut CowMap<K, V>,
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

/// Puts an entry in the index of its class, or takes it out.
fn file(
    classes: &mut CowMap<Name, ByNode>,
    class: &Name,
    term: &[Requirement],
    entry: &Entry,
    is_listed: bool,
) {
    let index = classes.entry(class.clone()).or_default();
    if is_listed {
        index.insert(term, entry)
    } else {
        index.remove(term, entry)
    }
    if index.is_empty() {
        classes.remove(class);
    }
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
            let choice = choices.iter().find(|it| it.claim == used.name);
            let volume = choice.and_then(|it| it.volume.clone());
            let provisions = choice.is_some() && volume.is_none();
            let mount = Mount { node, ephemeral: used.is_ephemeral(), provisions, volume };
            self.mounts
                .entry((profile.namespace.clone(), used.name.clone()))
                .or_default()
                .insert(pod, mount);
        }
        for choice in choices {
            if let Some(volume) = &choice.volume {
                self.file_volume(volume, false);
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
    ) -> Changes {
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
        let mut changes = Changes::default();
        for volume in assignment.volumes.iter().flat_map(|it| &it.volume) {
            let Some(assumed) = self.assumed.get_mut(volume) else { continue };
            assumed.pods -= 1;
            if assumed.pods == 0 {
                self.assumed.remove(volume);
                changes.offers.extend(self.file_volume(volume, true));
            }
        }
        changes
    }

    /// Lists the volume among the free ones, or takes it out, if it is free. Returns what it offers.
    fn file_volume(
        &mut self,
        name: &Name,
        is_listed: bool,
    ) -> Option<(Name, Option<NodeSelector>)> {
        let is_free = |it: &&Arc<Volume>| it.available && it.claim.is_none() && !it.deleting;
        let volume =
            self.volume(name).filter(is_free).filter(|_| !self.assumed.contains_key(name))?.clone();
        let anywhere = [NodeTerm::default()];
        for term in volume.required_nodes.as_ref().map_or(&anywhere[..], |it| &it.terms) {
            let entry = (volume.bytes, group(name));
            file(&mut self.free_volumes, &volume.storage_class, &term.labels, &entry, is_listed);
        }
        is_listed.then(|| (volume.storage_class.clone(), volume.required_nodes.clone()))
    }

    /// Does the same for a pool, if it has room and serves any node.
    fn file_pool(&mut self, key: &Key, is_listed: bool) -> Option<(Name, Option<NodeSelector>)> {
        let pool = self.capacities.get(key)?;
        let (term, entry) =
            (&pool.nodes.as_ref()?.requirements, (pool.largest_volume?, key.clone()));
        file(&mut self.pools, &pool.storage_class, term, &entry, is_listed);
        let terms = vec![NodeTerm { labels: term.clone(), ..NodeTerm::default() }];
        Some((pool.storage_class.clone(), (!term.is_empty()).then_some(NodeSelector { terms })))
    }

    pub(super) fn update(&mut self, object: &SharedObject) -> Changes {
        let SharedObject { namespace, name, deleted, body } = object;
        let (key, name, live) = ((namespace.clone(), name.clone()), name.clone(), !deleted);
        let mut changes = Changes::default();
        let Changes { parts, nodes, offers } = &mut changes;
        match body {
            ObjectBody::Claim(claim) => {
                let is_changed =
                    set(&mut self.claims, key.clone(), live.then(|| Arc::new(claim.clone())));
                if is_changed {
                    parts.extend(self.mounts.contains_key(&key).then_some(Part::Handles));
                    parts.push(Part::Claim(key));
                }
            }
            ObjectBody::Volume(volume) => {
                let key = (Name::default(), name.clone());
                self.file_volume(&name, false);
                let [old, new] = self.volumes.set(key, live.then(|| volume.clone()), claim_of);
                let offer = self.file_volume(&name, true);
                if old != new {
                    let handle = |volume: &Option<Arc<Volume>>| {
                        volume.as_ref().map(|v| (v.driver.clone(), v.handle.clone()))
                    };
                    parts.extend((handle(&old) != handle(&new)).then_some(Part::Handles));
                    parts.extend(
                        old.iter().chain(&new).filter_map(|it| claim_of(it)).map(Part::Claim),
                    );
                    // A claim that it was chosen for may now take another.
                    parts.extend(self.assumed.get(&name).map(|it| Part::Claim(it.claim.clone())));
                    offers.extend(offer);
                    parts.push(Part::Volume(name));
                }
            }
            ObjectBody::StorageClass(class) => {
                let is_changed =
                    set(&mut self.classes, name.clone(), live.then(|| Arc::new(class.clone())));
                if is_changed {
                    parts.extend([Part::Class(name), Part::Handles]);
                }
            }
            &ObjectBody::StorageDriver { reports_capacity, must_be_installed } => {
                let note = |drivers, is_so: bool| {
                    set(drivers, name.clone(), (live && is_so).then_some(()))
                };
                if note(&mut self.must_be_installed, must_be_installed) {
                    parts.push(Part::Handles);
                }
                if note(&mut self.reports_capacity, reports_capacity) {
                    parts.push(Part::Driver(name));
                }
            }
            ObjectBody::StorageCapacity(capacity) => {
                self.file_pool(&key, false);
                let is_changed = set(
                    &mut self.capacities,
                    key.clone(),
                    live.then(|| Arc::new(capacity.clone())),
                );
                offers.extend(self.file_pool(&key, true).filter(|_| is_changed));
                parts.extend(is_changed.then_some(Part::Pool(key)));
            }
            ObjectBody::AttachLimits(limits) => {
                let is_changed =
                    set(&mut self.attach_limits, name.clone(), live.then(|| limits.clone()));
                nodes.extend(is_changed.then_some(name));
            }
            ObjectBody::Attachment(attachment) => {
                let [old, new] =
                    self.attachments
                        .set(key, live.then(|| attachment.clone()), |it| Some(group(&it.node)));
                nodes.extend(
                    old.iter()
                        .chain(&new)
                        .filter(|_| old != new)
                        .map(|attachment| attachment.node.clone()),
                );
            }
            _ => {}
        }
        changes
    }
}
