//! An overlay that follows an engine's snapshots, and keeps pods of its own meanwhile.
//!
//! A new snapshot costs the pods that came, moved or went, however many the mirror has added. Only
//! a change of nodes or shared objects makes it start again.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;
use rustc_hash::FxHashMap;

use super::capacity::FreeRoom;
use super::filter::Filters;
use super::state::{ClusterState, NodeSet, Placement, PodSlot, members};
use super::{Cluster, FrozenCluster};
use crate::ids::{IdPool, NodeId, PodId};
use crate::model::{Profile, Rules};
use crate::resource::Size;

/// Sums of room that are kept up to date. A fleet's workloads come in a few sizes.
const MAX_SUMS: usize = 64;
/// Correcting a sum for one node takes as long as summing about this many afresh.
const NODES_PER_CORRECTION: usize = 16;

#[derive(Default)]
pub(crate) struct Mirror {
    pub(crate) cluster: Cluster,
    /// The engine's state, as last followed.
    followed: ClusterState,
    /// Pods below this id have the same in the engine. The others have one from `ids`, above it.
    inherited: u32,
    ids: IdPool,
    own_ids: FxHashMap<PodId, PodId>,
    free: FreeRoom,
    /// The nodes that have changed since `free` and `sums` were brought up to date.
    changed: NodeSet,
    /// The oldest first.
    sums: Vec<Sum>,
}

/// How many pods of one size the nodes that some rules admit have the resources for.
struct Sum {
    digest: u64,
    rules: Arc<Rules>,
    size: Size,
    nodes: NodeSet,
    copies: u64,
}

/// What a new snapshot brought.
#[derive(Default)]
pub(crate) struct Moves {
    /// The nodes that got a pod or a hold.
    pub(crate) filled: NodeSet,
    pub(crate) any_left: bool,
}

impl Mirror {
    pub(crate) fn of(frozen: &FrozenCluster) -> Self {
        let (followed, inherited) = (frozen.state.clone(), frozen.first_unused_pod().0);
        Self { cluster: frozen.overlay(), followed, inherited, ..Self::default() }
    }

    /// Whether the snapshot differs from the last only in its pods.
    pub(crate) fn can_follow(&self, new: &FrozenCluster) -> bool {
        let old = &self.followed;
        // The shared set shows that both versions count the same engine's changes.
        Arc::ptr_eq(&old.present, &new.present)
            && (old.layout_version, old.nodes.len()) == (new.layout_version, new.nodes.len())
            && old.node_order == new.node_order
            && std::ptr::eq(old.flavors(), new.flavors())
            && old.resources.has_names_of(&new.resources)
    }

    /// Repeats the engine's moves, whether or not the mirror's own pods leave room for them.
    pub(crate) fn follow(&mut self, new: &FrozenCluster) -> Moves {
        let old = std::mem::replace(&mut self.followed, new.state.clone());
        let differs = |pod: &PodId| {
            let essence = |state: &ClusterState| {
                let slot = state.pods.get(pod.index())?;
                let profile = Arc::as_ptr(slot.profile.as_ref()?);
                Some((profile, slot.placement, slot.terminating, state.assignment_of(*pod)))
            };
            essence(&old) != essence(new)
        };
        let changed = new.pods.unshared(&old.pods).map(|index| PodId(index as u32));
        let (changed, mut moves) = (Vec::from_iter(changed.filter(differs)), Moves::default());
        for pod in &changed {
            let is_inherited =
                pod.0 < self.inherited && self.cluster.pods[pod.index()].profile.is_some();
            if let Some(own) = self.own_ids.remove(pod).or(is_inherited.then_some(*pod)) {
                moves.any_left |= self.cluster.pods[own.index()].placement != Placement::Nowhere;
                self.remove(own);
            }
        }
        for pod in changed {
            let Some(PodSlot { profile: Some(profile), placement, terminating, .. }) =
                new.pods.get(pod.index())
            else {
                continue;
            };
            let (Placement::On(node) | Placement::Held(node, _)) = *placement else { continue };
            let own = self.add(profile, new.pod_shape(pod).priority);
            self.own_ids.insert(pod, own);
            if *terminating {
                self.cluster.set_terminating(own);
            }
            match *placement {
                Placement::Held(_, rank) => self.cluster.hold(own, node, rank),
                _ => self.cluster.restore(own, node, new.assignment_of(pod)),
            }
            self.load_changed(node);
            moves.filled.grow_and_insert(node.index());
        }
        // Only a scheduler would act on these.
        self.cluster.take_reshaped();
        self.cluster.take_device_changes();
        moves
    }

    /// Registers a pod that is on no node.
    pub(crate) fn add(&mut self, profile: &Arc<Profile>, priority: i32) -> PodId {
        let pod = PodId(self.inherited + self.ids.take());
        self.cluster.add_pod(pod, profile.clone(), priority);
        pod
    }

    pub(crate) fn remove(&mut self, pod: PodId) {
        let node = self.cluster.node_of(pod).or_else(|| self.cluster.hold_of(pod));
        node.into_iter().for_each(|node| self.load_changed(node));
        self.cluster.remove_pod(pod);
        pod.0.checked_sub(self.inherited).into_iter().for_each(|id| self.ids.give_back(id));
    }

    /// Notes that a pod was put on the node, or taken off it, through `cluster`.
    pub(crate) fn load_changed(&mut self, node: NodeId) {
        self.changed.grow_and_insert(node.index());
    }

    pub(crate) fn find_placed(&self, wanted: impl Fn(&Profile) -> bool) -> Option<PodId> {
        let mut pods = self.cluster.live_pods().map(|(pod, _)| pod);
        pods.find(|pod| {
            self.cluster.node_of(*pod).is_some() && wanted(self.cluster.profile_of(*pod))
        })
    }

    /// Counts the copies that the rules about nodes alone, and free resources, allow.
    pub(crate) fn copies_by_resources(&mut self, profile: &Profile) -> u64 {
        self.correct_sums();
        let size = self.cluster.resources_mut().size(&profile.request);
        let digest = FixedState::default().hash_one((&size, Filters::node_rules(&profile.rules)));
        let is_same = |sum: &&Sum| {
            sum.digest == digest && sum.size == size && admit_the_same(&sum.rules, &profile.rules)
        };
        if let Some(sum) = self.sums.iter().find(is_same) {
            return sum.copies;
        }
        let Cluster { state, index, .. } = &self.cluster;
        let nodes = Filters::admitted(index.over(state), &profile.rules);
        let copies = self.free.copies(state, &size, &nodes);
        if self.sums.len() == MAX_SUMS {
            self.sums.remove(0);
        }
        self.sums.push(Sum { digest, rules: profile.rules.clone(), size, nodes, copies });
        copies
    }

    /// Gives the cluster with its free room, as of the last count by resources.
    pub(crate) fn with_free_room(&mut self) -> (&mut Cluster, &FreeRoom) {
        (&mut self.cluster, &self.free)
    }

    fn correct_sums(&mut self) {
        let changed = std::mem::take(&mut self.changed);
        if changed.count_ones(..) * NODES_PER_CORRECTION > self.cluster.nodes.len() {
            self.sums.clear();
        }
        for node in members(&changed) {
            let mut adjust = |free: &FreeRoom, by: fn(u64, u64) -> u64| {
                for sum in self.sums.iter_mut().filter(|sum| sum.nodes.contains(node.index())) {
                    sum.copies = by(sum.copies, free.copies_on(node, &sum.size).into());
                }
            };
            adjust(&self.free, u64::saturating_sub);
            self.free.load_changed(&self.cluster, node);
            adjust(&self.free, u64::saturating_add);
        }
    }
}

fn admit_the_same<'a>(a: &'a Rules, b: &'a Rules) -> bool {
    Filters::node_rules(a) == Filters::node_rules(b)
}
