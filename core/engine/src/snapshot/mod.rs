//! An immutable view of one partition, for any thread to read.

mod explain;
mod room;

pub use explain::{ExplainError, Explanation};
pub use room::{Fit, Replicas, Template, Vacancy};

use crate::cluster::ClusterState;
use crate::cluster::view::NodeView;
use crate::ledger::Ledger;
use crate::queue::Books;
use crate::queue::view::QueueView;

#[derive(Clone)]
pub struct Snapshot {
    cluster: ClusterState,
    books: Books,
    ledger: Ledger,
}

impl Snapshot {
    pub(crate) fn new(cluster: ClusterState, books: Books, ledger: Ledger) -> Self {
        Self { cluster, books, ledger }
    }

    pub fn is_state_complete(&self) -> bool {
        self.ledger.state_complete
    }

    /// Parents come before their children.
    pub fn queues(&self) -> Vec<QueueView> {
        let queues = self.books.queues().into_iter();
        queues.map(|queue| self.books.queue_view(queue, self.cluster.resources())).collect()
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeView> + '_ {
        self.cluster.nodes().map(|node| self.cluster.node_view(node))
    }
}
