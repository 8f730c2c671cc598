//! A validated queue file.
// SKELETON: the queue owner completes these. The fields present are relied on elsewhere.

use crate::model::Name;

#[derive(Clone, Debug, PartialEq)]
pub struct PartitionConfig {
    pub name: Name,
    pub node_order: NodeOrder,
    pub preemption: bool,
    pub quota_preemption: bool,
}

/// With no queue file: one queue per namespace, with priority preemption.
impl Default for PartitionConfig {
    fn default() -> Self {
        Self {
            name: "default".into(),
            node_order: NodeOrder::default(),
            preemption: true,
            quota_preemption: false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeOrder {
    pub policy: NodePolicy,
    /// Empty weighs `vcore` and `memory` equally.
    pub weights: Vec<(Name, f64)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodePolicy {
    #[default]
    Fair,
    BinPacking,
    /// Avoids stranding GPUs behind exhausted CPU or memory.
    Fragmentation,
}
