//! Indexes over the state. Each is built on first use and then kept up to date.

mod nodes;
mod order;
pub(crate) mod scan;
mod search;
mod selectors;
mod usage;

pub(crate) use nodes::{Carriers, Context, DomainId, NodeIndex, Topology, TopologyId};
pub(crate) use order::{Key, NodeOrderIndex};
pub(crate) use search::{Mask, Query};
pub(crate) use selectors::{ByLabel, SelectorIndex};
pub(crate) use usage::{FULL, RANK_BITS};
