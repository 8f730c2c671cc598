//! Every scheduling decision Berth makes, free of I/O, clocks and locks.
//!
//! One thread owns an [`Engine`] and repeats: [`Engine::apply_all`] a batch of inputs,
//! [`Engine::schedule`], drain [`Engine::take_outputs`], then sleep until more input or
//! [`Engine::next_deadline`]. Other threads read a [`Snapshot`].

// The tests of `cluster` share the naive scheduler, which names this crate.
#[cfg(test)]
extern crate self as berth_engine;

mod cluster;
mod cow_vec;
mod event;
mod ids;
mod ledger;
pub mod model;
mod plan;
mod queue;
mod resource;
mod scheduler;
mod snapshot;

pub use cluster::view::*;
pub use event::{Cause, Event, MAX_NOTE_BYTES, ObjectKind, ObjectRef, Severity};
pub use model::{Dialect, Options};
pub use queue::config;
pub use queue::view::*;
pub use scheduler::{Census, Engine};
pub use snapshot::*;
