//! Indexes over the state. Each is built on first use and then kept up to date.

mod nodes;
mod order;
pub(crate) mod scan;
mod search;
mod selectors;

pub(crate) use nodes::{Context, DomainId, NodeIndex, Topology, TopologyId};
pub(crate) use order::NodeOrderIndex;
pub(crate) use search::Mask;
pub(crate) use selectors::{ByLabel, SelectorIndex};
