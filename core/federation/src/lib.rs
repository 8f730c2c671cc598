//! Chooses clusters and divides replicas between them, free of I/O, clocks and locks.
//!
//! For one [`Placement`]: ask each cluster's [`Ledger`] for its [`Room`], [`decide`] over the
//! resulting [`Fleet`], then let each ledger [`claim`](Ledger::claim) its share.

mod assign;
mod deal;
mod decide;
mod decision;
mod fleet;
mod ledger;
mod placement;
mod screen;

pub use decide::decide;
pub use decision::{Decision, PassedOver, Reason, State};
pub use fleet::{Fleet, Health, Member, Room};
pub use ledger::Ledger;
pub use placement::{
    ClusterToleration, Division, Invalid, MAX_REPLICAS, Placement, Share, Spread, Workload,
};
