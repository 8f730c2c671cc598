//! Sets of nodes.

use crate::ids::NodeId;

/// A bit per `NodeId`.
pub(crate) type NodeSet = fixedbitset::FixedBitSet;

pub(crate) fn members(set: &NodeSet) -> impl Iterator<Item = NodeId> + '_ {
    set.ones().map(|index| NodeId(index as u32))
}

pub(crate) fn both(a: &NodeSet, b: &NodeSet) -> NodeSet {
    let mut nodes = a.clone();
    nodes.intersect_with(b);
    nodes
}

/// Drops the nodes that fail the test.
pub(crate) fn keep(nodes: &mut NodeSet, test: impl Fn(NodeId) -> bool) {
    for (block, word) in nodes.as_mut_slice().iter_mut().enumerate() {
        let mut untried = *word;
        while untried != 0 {
            let offset = untried.trailing_zeros();
            untried &= untried - 1;
            *word ^= usize::from(!test(NodeId(block as u32 * usize::BITS + offset))) << offset;
        }
    }
}
