//! Bulk counts over nodes and pods, for counting room.
//!
//! Each follows a state by what differs from the last that it saw, so that a new snapshot of a
//! busy cluster costs what changed in it.

mod free;
mod replicas;

pub(crate) use free::FreeRoom;
pub(crate) use replicas::ReplicaIndex;
