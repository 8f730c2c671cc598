//! Every scheduling decision Berth makes, free of I/O, clocks and locks.
//!
//! One thread owns an [`Engine`] and repeats: [`Engine::apply`] each of a batch of inputs,
//! [`Engine::schedule`], drain [`Engine::take_outputs`], then sleep until more input or
//! [`Engine::next_deadline`]. Other threads read a [`Snapshot`].

// The tests of `cluster` share the naive scheduler, which names this crate.
#[cfg(test)]
extern crate self as berth_engine;

mod cluster;
mod cow_vec;
mod ids;
mod key_table;
pub mod model;
mod opaque;
mod plan;
mod prefetch;
mod queue;
mod resource;
mod scheduler;
mod snapshot;
mod workloads;

pub use cluster::view::*;
use model::event;
pub use model::event::{Cause, Event, Grounds, MAX_NOTE_BYTES, ObjectKind, ObjectRef, Severity};
pub use model::{Options, Policy, config};
pub use queue::view::*;
pub use scheduler::{Engine, ObjectCounts};
pub use snapshot::*;
