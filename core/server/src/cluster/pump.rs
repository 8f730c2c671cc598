//! Takes replies off the engine threads, so that those take no lock that a reader can hold.

use std::sync::Arc;

use berth_engine::model::Output;
use tokio::sync::mpsc;
use tonic::{Code, Status};

use super::ClusterState;
use crate::Shared;
use crate::outbox::{Outbox, Parcel};

#[must_use = "a session lives for as long as its pump runs"]
pub(crate) struct Pump {
    shared: Arc<Shared>,
    cluster: Arc<ClusterState>,
    transit: mpsc::Receiver<Parcel>,
}

impl Pump {
    pub(super) fn new(
        shared: Arc<Shared>,
        cluster: Arc<ClusterState>,
        transit: mpsc::Receiver<Parcel>,
    ) -> Self {
        Self { shared, cluster, transit }
    }

    /// Records events and delivers parcels until the session ends, then stops its partitions.
    /// On a virtual clock nothing is late, so it keeps step with the reader of `outbox`.
    pub(crate) async fn run(
        mut self,
        outbox: Option<&Outbox>,
        deliver: impl Fn(Parcel) -> Result<(), Status>,
    ) {
        let cluster = &self.cluster;
        let carry = async {
            while let Some(parcel) = self.transit.recv().await {
                cluster.meters().count_outputs(&parcel);
                let events = parcel.outputs.iter().filter_map(|output| match output {
                    Output::Event(event) => Some(event),
                    _ => None,
                });
                self.shared.history.record(cluster, &parcel.partition, events);
                if let Some(outbox) = outbox.filter(|_| !cluster.meters().real_clock) {
                    outbox.keep_step().await;
                }
                if let Err(overflow) = deliver(parcel) {
                    cluster.ending().end(overflow);
                    break;
                }
            }
            std::future::pending().await
        };
        let cause = tokio::select! {
            cause = cluster.ending().ended() => cause,
            never = carry => never,
        };
        drop(self.transit);
        cluster.stop_partitions().await;
        self.shared.registry.retire(cluster);
        let (id, why) = (&cluster.id, cause.message());
        match cause.code() {
            Code::Internal | Code::ResourceExhausted | Code::OutOfRange | Code::InvalidArgument => {
                tracing::error!(cluster = ?id, ?why, "a cluster's session failed");
            }
            _ => tracing::info!(cluster = ?id, ?why, "a cluster disconnected"),
        }
    }
}
