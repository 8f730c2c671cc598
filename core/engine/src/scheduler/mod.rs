//! The engine's turn: inputs in, decisions out.
#![allow(unused)] // SKELETON

use std::sync::Arc;

use crate::config::PartitionConfig;
use crate::model::{Input, Output, Time};
use crate::snapshot::Snapshot;

/// The protocol whose conventions the engine follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    /// berth.v1: waits for `StateComplete`, holds decisions until their `BindResult`, says why pods wait.
    #[default]
    Session,
    /// si.v1: a decision is final, and releases and existing allocations are echoed.
    Si,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub dialect: Dialect,
    /// Mirrors the cluster and allocates nothing.
    pub observe_only: bool,
    pub disable_eviction: bool,
    pub hide_node_details: bool,
}

pub struct Engine {}

impl Engine {
    pub fn new(options: Options, config: Arc<PartitionConfig>) -> Self {
        todo!()
    }
    pub fn apply(&mut self, input: Input, now: Time) {
        todo!()
    }
    /// Does about `budget` allocations' worth of work. Returns whether more is left to do at `now`.
    pub fn schedule(&mut self, now: Time, budget: usize) -> bool {
        todo!()
    }
    pub fn take_outputs(&mut self) -> Vec<Output> {
        todo!()
    }
    /// When `schedule` next has work without further input.
    pub fn next_deadline(&self) -> Option<Time> {
        todo!()
    }
    pub fn snapshot(&mut self) -> Snapshot {
        todo!()
    }
}
