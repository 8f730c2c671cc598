//! An immutable view of one partition, for any thread to read.
#![allow(unused)] // SKELETON

use crate::cluster::view::{NodeReport, NodeView};
use crate::model::{Name, WaitReason};
use crate::queue::view::QueueView;

#[derive(Clone)]
pub struct Snapshot {}

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Explanation {
    pub namespace: Name,
    pub name: Name,
    pub queue: Name,
    pub reason: Option<WaitReason>,
    pub place_in_line: Option<u32>,
    pub nodes: NodeReport,
    pub node_reasons: Vec<String>,
    /// Quota, gang, reservation and preemption facts, a sentence each.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ExplainError {
    #[error("there is no pod {0}")]
    NoSuchPod(String),
    #[error("pod {pod} is not pending: it is on node {node}")]
    NotPending { pod: String, node: Name },
    #[error("there is no node {0}")]
    NoSuchNode(String),
}

impl Snapshot {
    pub fn is_state_complete(&self) -> bool {
        todo!()
    }
    /// Parents come before their children.
    pub fn queues(&self) -> Vec<QueueView> {
        todo!()
    }
    pub fn nodes(&self) -> impl Iterator<Item = NodeView> + '_ {
        std::iter::empty()
    }
    /// With `node`, also gives every reason for that node.
    pub fn explain(
        &self,
        namespace: &str,
        name: &str,
        node: Option<&str>,
    ) -> Result<Explanation, ExplainError> {
        todo!()
    }
    /// Every pending pod, each on its own, sorted by namespace and name.
    pub fn explain_all<'a>(
        &'a self,
        node: Option<&'a str>,
    ) -> Result<impl Iterator<Item = Explanation> + 'a, ExplainError> {
        Ok(std::iter::empty())
    }
}
