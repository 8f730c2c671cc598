//! Shapes: pods that every rule treats alike.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::Cluster;
use super::framework::ClusterEvent;
use super::state::{PodSlot, REPLICA_OF, Shape};
use crate::ids::{PodId, ShapeId, slot};
use crate::model::{Name, Profile, Rules};
use crate::resource::Size;

/// Profiles remembered by address. A batch seldom interleaves more kinds of pod than this.
const RECENT_PROFILES: usize = 1024;
/// Keys stay read after their last selector has gone, up to this many, because starting to read
/// one visits every pod.
const IDLE_READ_KEYS: usize = 256;

/// In an overlay this knows only the shapes made there. A repeat of an inherited one does no harm.
#[derive(Default)]
pub(super) struct ShapeIndex {
    /// By hash, which is costly to work out, and so is also kept by id.
    ids: HashMap<u64, SmallVec<[ShapeId; 2]>>,
    hashes: Vec<u64>,
    /// The one that was last found by its hash, which the next pod of a job has too.
    last: Option<ShapeId>,
    free: Vec<ShapeId>,
    recent: Vec<Option<Recent>>,
    /// How often each id has been given up, which tells a stale `Recent`.
    generations: Vec<u32>,
    reshaped: Vec<PodId>,
    /// The shapes that `reshaped` pods had. The line still files them so, and each is kept alive
    /// until it has been told, or a new shape could take over the id and its sleep.
    outgrown: Vec<ShapeId>,
    keys_in_use: usize,
}

impl ShapeIndex {
    /// Forgets the profiles, for when one may have come to mean another shape.
    pub(super) fn forget_recent(&mut self) {
        self.recent.clear();
    }

    fn unlist(&mut self, id: ShapeId) {
        let hash = *slot(&mut self.hashes, id.index());
        let mut alike = self.ids.remove(&hash).unwrap_or_default();
        alike.retain(|other| *other != id);
        self.ids.extend((!alike.is_empty()).then_some((hash, alike)));
        self.last = None;
    }
}

struct Recent {
    /// Owned, so that its address cannot come to mean another profile.
    profile: Arc<Profile>,
    priority: i32,
    shape: ShapeId,
    generation: u32,
}

/// Lists the keys of the pod labels that these rules read.
fn keys_read_by(rules: &Rules) -> impl Iterator<Item = &Name> {
    let preferred = rules.preferred_pods.iter().map(|preferred| &preferred.term);
    let terms = rules.affinity.iter().chain(&rules.anti_affinity).chain(preferred);
    let selectors =
        terms.map(|term| &term.selector).chain(rules.spread.iter().map(|rule| &rule.selector));
    selectors.flatten().flat_map(|selector| &selector.requirements).map(|rule| &rule.key)
}

impl Cluster {
    /// Takes the pods on no node whose shape has changed: a selector began to read one of their
    /// labels, or an object that they name has changed.
    pub(crate) fn take_reshaped(&mut self) -> Vec<PodId> {
        self.rekey_stale();
        if self.shapes.reshaped.is_empty() {
            return Vec::new();
        }
        for shape in std::mem::take(&mut self.shapes.outgrown) {
            self.release_shape(shape);
        }
        let mut pods = std::mem::take(&mut self.shapes.reshaped);
        pods.retain(|pod| {
            self.state.pods[pod.index()].profile.is_some() && self.node_of(*pod).is_none()
        });
        pods.sort_unstable();
        pods.dedup();
        pods
    }

    /// Calls `look` with a shape that is exactly this profile, names and all.
    pub(super) fn with_shape<T>(
        &mut self,
        profile: Profile,
        priority: i32,
        look: impl FnOnce(&mut Self, ShapeId) -> T,
    ) -> T {
        let size = self.state.resources.size(&profile.request);
        let shape = self.shape_for(&profile, profile.rules.clone(), size, priority);
        self.state.shapes[shape.index()].pods += 1;
        let seen = look(self, shape);
        self.release_shape(shape);
        seen
    }

    pub(super) fn intern_shape(&mut self, profile: &Arc<Profile>, priority: i32) -> ShapeId {
        let position = Arc::as_ptr(profile).addr() / size_of::<Profile>() % RECENT_PROFILES;
        if let Some(Some(recent)) = self.shapes.recent.get(position)
            && Arc::ptr_eq(&recent.profile, profile)
            && recent.priority == priority
            && self.shapes.generations[recent.shape.index()] == recent.generation
        {
            return recent.shape;
        }
        let size = self.state.resources.size(&profile.request);
        if keys_read_by(&profile.rules).any(|key| !self.state.read_keys.contains(key)) {
            self.start_reading(&profile.rules);
        }
        let rules = self.generalised(profile);
        let is_general = !Arc::ptr_eq(&rules, &profile.rules);
        let shape = self.shape_for(profile, rules, size, priority);
        if is_general {
            return shape;
        }
        let generation = *slot(&mut self.shapes.generations, shape.index());
        *slot(&mut self.shapes.recent, position) =
            Some(Recent { profile: profile.clone(), priority, shape, generation });
        shape
    }

    fn generalised(&self, profile: &Profile) -> Arc<Rules> {
        let mut rules = profile.rules.clone();
        self.filters.generalise(profile, &mut rules);
        rules
    }

    /// Whether the pod's shape leaves out names that its messages need. Those about devices need none.
    pub(super) fn is_generalised(&self, pod: PodId) -> bool {
        self.pod_shape(pod).rules.claims != self.profile_of(pod).rules.claims
    }

    /// Finds new shapes for the pods that the filters have named.
    pub(super) fn rekey_stale(&mut self) {
        while let Some(pod) = self.sleepers.stale_keys.pop() {
            let Some(profile) = self.state.pods[pod.index()].profile.clone() else { continue };
            let old = self.shape_of(pod);
            let (rules, shape) = (self.generalised(&profile), self.state.shape(old));
            if rules != shape.rules {
                let new = self.shape_for(&profile, rules, shape.size.clone(), shape.priority);
                self.reshape(pod, old, new);
            }
        }
    }

    fn shape_for(
        &mut self,
        profile: &Profile,
        rules: Arc<Rules>,
        size: Size,
        priority: i32,
    ) -> ShapeId {
        let read = profile.labels.iter().filter(|(key, _)| self.state.read_keys.contains(*key));
        let owner = (!rules.replica_of.is_empty()).then_some((&REPLICA_OF, &rules.replica_of));
        let labels = owner.into_iter().chain(read).map(|(k, v)| (k.clone(), v.clone())).collect();
        let namespace = profile.namespace.clone();
        let shape = Shape { size, priority, namespace, labels, rules };
        if let Some(last) = self.shapes.last.filter(|id| **self.state.shape(*id) == shape) {
            return last;
        }
        let hash = self.shapes.ids.hasher().hash_one(&shape);
        let mut alike = self.shapes.ids.get(&hash).into_iter().flatten();
        if let Some(id) = alike.find(|id| **self.state.shape(**id) == shape) {
            return *self.shapes.last.insert(*id);
        }
        let id = self.shapes.free.pop().unwrap_or(ShapeId(self.state.shapes.len() as u32));
        self.set_shape(id, shape, hash);
        id
    }

    fn set_shape(&mut self, id: ShapeId, shape: Shape, hash: u64) {
        let shape = Arc::new(shape);
        self.state.shapes.entry(id.index()).shape = Some(shape.clone());
        self.notify(ClusterEvent::ShapeAdded(id, &shape));
        self.shapes.ids.entry(hash).or_default().push(id);
        *slot(&mut self.shapes.hashes, id.index()) = hash;
    }

    pub(super) fn release_shape(&mut self, id: ShapeId) {
        let entry = &mut self.state.shapes[id.index()];
        entry.pods -= 1;
        let unused = entry.pods == 0;
        let Some(shape) = entry.shape.take_if(|_| unused) else { return };
        self.shapes.unlist(id);
        self.shapes.free.push(id);
        let generation = slot(&mut self.shapes.generations, id.index());
        *generation = generation.wrapping_add(1);
        self.admitted.forget_shape(id);
        self.notify(ClusterEvent::ShapeRemoved(id, &shape));
        self.sleepers.remove(id);
    }

    /// Adds the keys that `rules` read to every shape, which divides the pods that differ in them.
    fn start_reading(&mut self, rules: &Rules) {
        if self.state.read_keys.len() > 2 * self.shapes.keys_in_use + IDLE_READ_KEYS {
            let in_use = self.state.live_shapes().flat_map(|(_, shape)| keys_read_by(&shape.rules));
            self.state.read_keys = Arc::new(in_use.cloned().collect());
            self.shapes.keys_in_use = self.state.read_keys.len();
        }
        let new: BTreeSet<&Name> =
            keys_read_by(rules).filter(|key| !self.state.read_keys.contains(*key)).collect();
        Arc::make_mut(&mut self.state.read_keys).extend(new.iter().copied().cloned());
        self.shapes.forget_recent();

        let mut labelled = BTreeMap::<ShapeId, Vec<PodId>>::new();
        for (pod, PodSlot { shape, .. }) in self.state.live_pods() {
            if new.iter().any(|key| self.profile_of(pod).labels.get(key).is_some()) {
                labelled.entry(*shape).or_default().push(pod);
            }
        }
        for (shape, pods) in labelled {
            let labels = |pod: &PodId| &self.profile_of(*pod).labels;
            let first = labels(&pods[0]).clone();
            let agrees = |pod| new.iter().all(|key| labels(pod).get(key) == first.get(key));
            if pods.len() == self.state.shapes[shape.index()].pods as usize
                && pods.iter().all(agrees)
            {
                self.relabel(shape, first.iter().filter(|(key, _)| new.contains(key)));
            } else {
                self.divide(shape, pods);
            }
        }
    }

    /// Adds labels that all of a shape's pods have. They keep their places in line, and their sleep.
    fn relabel<'a>(&mut self, id: ShapeId, labels: impl Iterator<Item = (&'a Name, &'a Name)>) {
        let old = self.state.shape(id).clone();
        let mut all = Vec::from_iter(labels.map(|(key, value)| (key.clone(), value.clone())));
        all.extend(old.labels.iter().map(|(key, value)| (key.clone(), value.clone())));
        let shape = Shape { labels: all.into_iter().collect(), ..Shape::clone(&old) };
        let hash = self.shapes.ids.hasher().hash_one(&shape);
        self.shapes.unlist(id);
        self.set_shape(id, shape, hash);
    }

    /// Gives these pods of a shape the shapes that their own labels make.
    fn divide(&mut self, old: ShapeId, pods: Vec<PodId>) {
        // Pods mostly share their profiles, and finding a shape is costly.
        let mut successors = HashMap::default();
        for pod in pods {
            let new = *successors.entry(Arc::as_ptr(self.profile_of(pod))).or_insert_with(|| {
                let (profile, shape) = (self.profile_of(pod).clone(), self.state.shape(old));
                self.shape_for(&profile, shape.rules.clone(), shape.size.clone(), shape.priority)
            });
            if new != old {
                self.reshape(pod, old, new);
            }
        }
    }

    fn reshape(&mut self, pod: PodId, old: ShapeId, new: ShapeId) {
        self.state.shapes[new.index()].pods += 1;
        self.state.pods[pod.index()].shape = new;
        if self.node_of(pod).is_some() {
            self.notify(ClusterEvent::Reshaped(pod, old));
            self.release_shape(old);
        } else {
            self.shapes.reshaped.push(pod);
            self.shapes.outgrown.push(old);
        }
    }
}
