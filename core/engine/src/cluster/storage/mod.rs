//! Volumes, claims and classes, and what placed pods have made of them.

mod attach;
mod binding;
mod migration;
mod plan;

use std::sync::Arc;

use imbl::{HashMap, HashSet, OrdMap};

use super::Cluster;
use super::pods::Shape;
use crate::ids::{NodeId, PodId};
use crate::model::{
    Attachment, Claim, Name, ObjectBody, SharedObject, StorageCapacity, StorageClass, Volume,
    VolumeChoice,
};
pub(super) use attach::conflict as disks_conflict;
pub(super) use plan::{ClaimFault, LastPlan, VolumePlan};

/// A namespace and a name.
type Key = (Name, Name);

/// A part of storage that a waiting pod depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Topic {
    Claim(Key),
    Volume(Name),
    /// The class itself, its volumes and its capacity.
    Class(Name),
    Driver(Name),
    /// Which driver and handle the volumes of running pods count under.
    Handles,
}

/// The key of a group that belongs to no namespace, such as a class's or a node's.
fn group(name: &Name) -> Key {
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
struct Grouped<T> {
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

    fn group_len(&self, group: &Key) -> usize {
        self.by_group.get(group).map_or(0, OrdMap::len)
    }

    fn group(&self, group: &Key) -> impl Iterator<Item = (&Name, &Arc<T>)> + use<'_, T> {
        self.by_group.get(group).into_iter().flatten().map(|((_, name), object)| (name, object))
    }
}

/// A placed pod's use of a claim.
#[derive(Clone, Debug)]
struct Mount {
    node: NodeId,
    ephemeral: bool,
    /// A volume is to be provisioned for the claim on that node.
    provisions: bool,
}

/// A free volume that was chosen for a claim, until the last pod that chose it leaves.
#[derive(Clone, Debug)]
struct Promise {
    claim: Key,
    pods: u32,
}

#[derive(Clone, Default)]
pub(super) struct Storage {
    volumes: Grouped<Volume>,
    capacities: Grouped<StorageCapacity>,
    attachments: Grouped<Attachment>,
    claims: HashMap<Key, Arc<Claim>>,
    classes: HashMap<Name, Arc<StorageClass>>,
    attach_limits: HashMap<Name, Vec<(Name, u32)>>,
    reports_capacity: HashMap<Name, ()>,

    mounts: HashMap<Key, OrdMap<PodId, Mount>>,
    choices: HashMap<PodId, Vec<VolumeChoice>>,
    /// By volume.
    promised: HashMap<Name, Promise>,
    /// Only those that have claims.
    gang_members: HashSet<PodId>,
    /// Rises with every change above, and never falls back.
    revision: u64,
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
    pub(super) fn choices_of(&self, pod: PodId) -> &[VolumeChoice] {
        self.choices.get(&pod).map_or(&[], Vec::as_slice)
    }

    fn volume(&self, name: &Name) -> Option<&Arc<Volume>> {
        self.volumes.by_key.get(&(Name::default(), name.clone()))
    }

    fn mounts_of(&self, claim: &Key) -> impl Iterator<Item = &Mount> + use<'_> {
        self.mounts.get(claim).into_iter().flat_map(OrdMap::values)
    }

    /// Whether a gang's member on that node is having a volume provisioned for the claim.
    fn is_provisioned_for_gang(&self, claim: &Key, is_there: impl Fn(NodeId) -> bool) -> bool {
        let mut mounts = self.mounts.get(claim).into_iter().flatten();
        mounts
            .any(|(pod, it)| it.provisions && is_there(it.node) && self.gang_members.contains(pod))
    }

    pub(super) fn mount(
        &mut self,
        pod: PodId,
        shape: &Shape,
        node: NodeId,
        choices: Vec<VolumeChoice>,
    ) {
        self.revision += 1;
        for used in &shape.rules.claims {
            let provisions = choices.iter().any(|it| it.claim == used.name && it.volume.is_none());
            let mount = Mount { node, ephemeral: plan::is_ephemeral(used), provisions };
            self.mounts
                .entry((shape.namespace.clone(), used.name.clone()))
                .or_default()
                .insert(pod, mount);
        }
        for choice in &choices {
            if let Some(volume) = &choice.volume {
                let claim = (shape.namespace.clone(), choice.claim.clone());
                self.promised.entry(volume.clone()).or_insert(Promise { claim, pods: 0 }).pods += 1;
            }
        }
        if !choices.is_empty() {
            self.choices.insert(pod, choices);
        }
    }

    pub(super) fn unmount(&mut self, pod: PodId, shape: &Shape) {
        self.revision += 1;
        for used in &shape.rules.claims {
            let claim = (shape.namespace.clone(), used.name.clone());
            if self
                .mounts
                .get_mut(&claim)
                .is_some_and(|mounts| mounts.remove(&pod).is_some() && mounts.is_empty())
            {
                self.mounts.remove(&claim);
            }
        }
        for volume in self.choices.remove(&pod).into_iter().flatten().filter_map(|it| it.volume) {
            let Some(promise) = self.promised.get_mut(&volume) else { continue };
            promise.pods -= 1;
            if promise.pods == 0 {
                self.promised.remove(&volume);
            }
        }
    }

    /// What changes for others when this placed pod comes or goes.
    pub(super) fn topics_of<'a>(
        &'a self,
        pod: PodId,
        shape: &'a Shape,
    ) -> impl Iterator<Item = Topic> + 'a {
        let claims = shape
            .rules
            .claims
            .iter()
            .map(|used| Topic::Claim((shape.namespace.clone(), used.name.clone())));
        let volumes =
            self.choices_of(pod).iter().filter_map(|choice| self.volume(choice.volume.as_ref()?));
        claims.chain(volumes.map(|volume| Topic::Class(volume.storage_class.clone())))
    }

    /// Applies a change. Returns what it bears on, and the nodes that it may have opened.
    fn update(&mut self, object: SharedObject) -> (Vec<Topic>, Vec<Name>) {
        let SharedObject { namespace, name, deleted, body } = object;
        let (key, live) = ((namespace, name.clone()), !deleted);
        let (mut topics, mut nodes) = (Vec::new(), Vec::new());
        match body {
            ObjectBody::Claim(claim) => {
                if set(&mut self.claims, key.clone(), live.then(|| Arc::new(claim))) {
                    topics.extend(self.mounts.contains_key(&key).then_some(Topic::Handles));
                    topics.push(Topic::Claim(key));
                }
            }
            ObjectBody::Volume(volume) => {
                let key = (Name::default(), name.clone());
                let [old, new] = self.volumes.set(key, live.then_some(volume), volume_group);
                if old != new {
                    let handle = |volume: &Option<Arc<Volume>>| {
                        volume.as_ref().map(|v| (v.driver.clone(), v.handle.clone()))
                    };
                    topics.extend((handle(&old) != handle(&new)).then_some(Topic::Handles));
                    topics.extend(
                        old.iter()
                            .chain(&new)
                            .map(|volume| Topic::Class(volume.storage_class.clone())),
                    );
                    topics.push(Topic::Volume(name));
                }
            }
            ObjectBody::StorageClass(class) => {
                if set(&mut self.classes, name.clone(), live.then(|| Arc::new(class))) {
                    topics.extend([Topic::Class(name), Topic::Handles]);
                }
            }
            ObjectBody::StorageDriver { reports_capacity } => {
                if set(
                    &mut self.reports_capacity,
                    name.clone(),
                    (live && reports_capacity).then_some(()),
                ) {
                    topics.push(Topic::Driver(name));
                }
            }
            ObjectBody::StorageCapacity(capacity) => {
                let [old, new] = self
                    .capacities
                    .set(key, live.then_some(capacity), |capacity| group(&capacity.storage_class));
                let changed = old.iter().chain(&new).filter(|_| old != new);
                topics.extend(changed.map(|capacity| Topic::Class(capacity.storage_class.clone())));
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
        self.revision += 1;
        (topics, nodes)
    }
}

impl Cluster {
    /// Never a disruption budget.
    pub(crate) fn update_object(&mut self, object: SharedObject) {
        if let ObjectBody::Namespace(labels) = object.body {
            let labels = (!object.deleted).then_some(labels);
            if self.state.namespaces.get(&object.name) != labels.as_ref() {
                // First, while the selectors still pick the pods that they have been keeping out.
                self.peers.declare_all(&self.state);
                self.forget_counts();
                set(&mut self.state.namespaces, object.name, labels);
                self.state.layout_changed();
            }
            return;
        }
        let (topics, nodes) = self.state.storage.update(object);
        if !topics.is_empty() || !nodes.is_empty() {
            self.state.layout_changed();
        }
        topics.into_iter().for_each(|topic| self.sleepers.topic_changed(topic));
        for name in nodes {
            if let Some(node) = self.find_node(&name) {
                self.sleepers.node_eased(node);
            }
        }
    }

    /// For a pod that is on no node.
    pub(crate) fn set_in_gang(&mut self, pod: PodId, in_gang: bool) {
        if in_gang && !self.state.pod_shape(pod).rules.claims.is_empty() {
            self.state.storage.gang_members.insert(pod);
        } else if !self.state.storage.gang_members.is_empty() {
            self.state.storage.gang_members.remove(&pod);
        }
    }

    pub(super) fn pick_volumes(&mut self, pod: PodId, node: NodeId) -> Vec<VolumeChoice> {
        let shape = self.state.shape(self.state.shape_of(pod));
        if shape.rules.claims.is_empty() {
            return Vec::new();
        }
        self.volume_plan.of(&self.state, shape).choices(&self.state, node)
    }
}
