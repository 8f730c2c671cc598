//! Chooses clusters and divides replicas between them, free of I/O, clocks and locks.
//!
//! For one [`Placement`]: ask each cluster's [`PendingClaims`] for its [`Room`], [`decide`] over the
//! resulting [`Fleet`], then let each [`claim`](PendingClaims::claim) its share.

mod assign;
mod claims;
mod decide;
mod decision;
mod divide;
mod filter;
mod fleet;
mod placement;

pub use claims::PendingClaims;
pub use decide::decide;
pub use decision::{Decision, PassedOver, Reason, State};
pub use fleet::{Fleet, Health, Member, Room};
pub use placement::{
    ClusterToleration, Division, Invalid, MAX_REPLICAS, Placement, Share, Spread, Workload,
};
