//! Bulk counts over nodes and pods, for counting room.
//!
//! Each follows a state by what differs from the last that it saw, so that a new snapshot of a
//! busy cluster costs what changed in it.

mod free;
mod roll;

use std::sync::Arc;

use foldhash::HashSet;

use super::judge::Holds;
use super::{Cluster, ClusterState, NodeSet, members};
use crate::cow_vec::Shared;
use crate::ids::{NodeId, PodId};
use crate::model::Selector;
use crate::resource::Size;
pub(crate) use free::FreeRoom;
pub(crate) use roll::Roll;

impl ClusterState {
    pub(crate) fn present_count(&self) -> usize {
        self.present.count_ones(..)
    }

    /// No pod has this id or a higher one.
    pub(crate) fn first_unused_pod(&self) -> PodId {
        PodId(self.pods.len() as u32)
    }

    /// How many pods of this size these nodes would hold if they were empty.
    pub(crate) fn copies_on_empty(&self, size: &Size, nodes: &NodeSet) -> u64 {
        let on = |node| {
            let allocatable = &self.node(node).allocatable;
            let copies = size.iter().map(|(resource, amount)| allocatable.get(resource) / amount);
            copies.min().map_or(u64::MAX, |copies| copies.max(0) as u64)
        };
        members(nodes).map(on).fold(0, u64::saturating_add)
    }
}

impl Cluster {
    /// Starts an overlay afresh. If no node has changed, it keeps what it knows of the nodes.
    pub(crate) fn restart_from(&mut self, frozen: &super::FrozenCluster, free: &mut FreeRoom) {
        let old = std::mem::replace(self, frozen.overlay());
        // The shared set shows that both versions count the same engine's changes.
        let is_same_engine = Arc::ptr_eq(&old.state.present, &self.present);
        if !is_same_engine || (old.layout_version, &old.order) != (self.layout_version, &self.order)
        {
            *free = FreeRoom::default();
            return;
        }
        (self.index, self.classes, self.ranking) = (old.index, old.classes, old.ranking);
        self.classes.forget_shapes();
        let (before, state) = (&old.state.loads, &self.state);
        for index in state.loads.unshared(before) {
            if !Shared::ptr_eq(&before[index], &state.loads[index]) {
                let node = NodeId(index as u32);
                self.ranking.node_changed(state, node, true);
                free.load_changed(state, node);
            }
        }
    }

    /// Counts copies of the pod without placing any, up to `enough`. `None` unless they
    /// affect each other only by their resources, their ports and one key of anti-affinity or spread.
    /// `free` has just counted their size on these nodes.
    pub(crate) fn copies_unplaced(
        &mut self,
        pod: PodId,
        nodes: &NodeSet,
        free: &FreeRoom,
        enough: u32,
    ) -> Option<u32> {
        let profile = self.profile_of(pod).clone();
        let rules = &profile.rules;
        let own = |selector: &Option<Selector>| {
            selector.as_ref().is_some_and(|selector| selector.matches(&profile.labels))
        };
        let mut apart = rules.anti_affinity.iter().filter(|term| own(&term.selector));
        let (apart, second) = (apart.next(), apart.next());
        let is_simple = second.is_none()
            && apart.is_none_or(|term| term.namespaces.contains(&profile.namespace))
            && !rules.affinity.iter().any(|term| own(&term.selector))
            && rules.claims.is_empty()
            && rules.disks.is_empty();
        if !is_simple {
            return None;
        }
        let mut judge = self.judge(self.state.shape_of(pod), Holds::Except(pod));
        let most_on_a_node = if rules.ports.is_empty() { u32::MAX } else { 1 };
        let roomy = members(nodes).filter(|node| free.copies_on(*node) > 0);
        let mut own_spread = || judge.peers.take_own_spread(judge.state, judge.shape, enough);
        match (own_spread(), own_spread(), apart) {
            (None, ..) => {}
            (Some(mut spread), None, None) => {
                for node in roomy {
                    if spread.is_satisfied() {
                        break;
                    } else if spread.wants(node) && judge.passes_the_rest(node) {
                        if spread.counts_holders(judge.state, node) {
                            return None;
                        }
                        spread.add_room(node, free.copies_on(node).min(most_on_a_node));
                    }
                }
                return Some(spread.copies());
            }
            _ => return None,
        }
        let (mut copies, mut domains) = (0_u32, HashSet::default());
        for node in roomy {
            if copies >= enough {
                break;
            } else if judge.passes_the_rest(node) {
                let labels = &judge.state.node(node).labels;
                copies = copies.saturating_add(
                    match apart.and_then(|it| labels.get(&it.topology_key)) {
                        Some(domain) => domains.insert(domain).into(),
                        None => free.copies_on(node).min(most_on_a_node),
                    },
                );
            }
        }
        Some(copies.min(enough))
    }

    /// The nodes that the pod's selectors and tolerations admit.
    pub(crate) fn admitted(&mut self, pod: PodId) -> &NodeSet {
        let shape = self.shape_of(pod);
        &self.classes.of(&self.state, &mut self.index, shape).admitted.nodes
    }
}
