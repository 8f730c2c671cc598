//! Nodes that already have the pod's images.

use rustc_hash::FxHashMap;

use super::contract::{MAX_SCORE, Preferences, Score, Strength};
use crate::cluster::state::{ClusterState, NodeSet, Shape};
use crate::ids::NodeId;
use crate::model::ImageId;

/// A cached image saves seconds, and a scattered accelerator can cost hours.
pub(super) const IMAGE_LOCALITY: Score =
    Score { name: "image locality", weight: 1, award, normalise, strength: Strength::Weak };

/// kube-scheduler's range: less than the first scores nothing, and the second for each container all.
const MIN_BYTES: i64 = 23 << 20;
const MAX_BYTES: i64 = 1000 << 20;
/// Images followed at once. Starting on another visits every node.
const MAX_IMAGES: usize = 1024;

/// The nodes that have each image that a pod has lately asked for, and its size.
#[derive(Default)]
pub(crate) struct ImageIndex(FxHashMap<ImageId, (NodeSet, i64)>);

impl ImageIndex {
    pub(crate) fn node_changed(&mut self, state: &ClusterState, node: NodeId) {
        self.0.iter_mut().for_each(|(image, known)| note(state, node, *image, known));
    }

    fn of(&mut self, state: &ClusterState, image: ImageId) -> &(NodeSet, i64) {
        if self.0.len() > MAX_IMAGES {
            self.0.clear();
        }
        self.0.entry(image).or_insert_with(|| {
            let mut known = (state.no_nodes(), 0);
            state.nodes().for_each(|node| note(state, node, image, &mut known));
            known
        })
    }
}

fn note(state: &ClusterState, node: NodeId, image: ImageId, (nodes, bytes): &mut (NodeSet, i64)) {
    let images = state.images.get(node.index()).map_or(&[][..], |images| images);
    let found = images.binary_search_by_key(&image, |it| it.0).ok().map(|at| images[at].1);
    nodes.grow(node.index() + 1);
    nodes.set(node.index(), found.is_some());
    *bytes = found.unwrap_or(*bytes);
}

fn award(pod: &mut Preferences, award: &mut dyn FnMut(i64, NodeSet)) {
    let state = pod.cx.state;
    for image in pod.shape.rules.images.iter().filter(|_| state.images.len() > 0) {
        let (nodes, bytes) = pod.images.of(state, *image);
        let (holders, total) = (nodes.count_ones(..), state.present_count());
        // An image on few nodes counts for little, or they would draw every pod.
        let scaled = (*bytes as f64 * (holders as f64 / total as f64)) as i64;
        if holders > 0 {
            award(scaled.min(1 << 40), nodes.clone());
        }
    }
}

fn normalise(scores: &mut [i64], shape: &Shape) {
    let most = MAX_BYTES * shape.rules.images.len().max(1) as i64;
    for score in scores {
        *score = MAX_SCORE * ((*score).clamp(MIN_BYTES, most) - MIN_BYTES) / (most - MIN_BYTES);
    }
}
