//! The taints that operators have set on a cluster's nodes. They outlive its sessions.

use arc_swap::ArcSwap;
use berth_engine::model::{Input, Name, NodeMode, NodeUpdate, Taint, TaintUpdate};
use imbl::OrdMap;
use tonic::Status;

use crate::limits::{self, MAX_OPERATOR_TAINT_SETS};

/// By node, then source. Engine threads read it without a lock.
#[derive(Default)]
pub(crate) struct OperatorTaints(ArcSwap<OrdMap<(Name, Name), Vec<Taint>>>);

impl OperatorTaints {
    pub(crate) fn set(&self, node: &Name, source: &Name, taints: &[Taint]) -> Result<(), Status> {
        let key = (node.clone(), source.clone());
        let sets = self.0.load();
        if sets.len() >= MAX_OPERATOR_TAINT_SETS && !taints.is_empty() && !sets.contains_key(&key) {
            return Err(limits::exceeded("sets of operators' taints", MAX_OPERATOR_TAINT_SETS));
        }
        self.0.rcu(|sets| match taints {
            [] => sets.without(&key),
            _ => sets.update(key.clone(), taints.to_vec()),
        });
        Ok(())
    }

    /// The input that brings one source's taints on a node up to date.
    pub(crate) fn update(&self, node: &Name, source: &Name) -> Input {
        let taints = self.0.load().get(&(node.clone(), source.clone())).cloned();
        input(node, source, taints.unwrap_or_default())
    }

    /// An input for each source that has taints on the node.
    pub(crate) fn on(&self, node: &Name) -> Vec<Input> {
        let sets = self.0.load();
        sets.range((node.clone(), Name::default())..)
            .take_while(|((tainted, _), _)| tainted == node)
            .map(|((_, source), taints)| input(node, source, taints.clone()))
            .collect()
    }
}

fn input(node: &Name, source: &Name, taints: Vec<Taint>) -> Input {
    Input::Node(Box::new(NodeUpdate {
        name: node.clone(),
        mode: NodeMode::Update,
        taints: Some(TaintUpdate { source: source.clone(), manager: source.clone(), taints }),
        ..NodeUpdate::default()
    }))
}
