//! The hub's counters and probes.

use std::io;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use crate::Health;

/// Clones share their values.
#[derive(Clone, Debug, Default)]
pub struct HubMetrics {
    pub(super) decisions: Counter,
    pub(super) write_failures: Counter,
    pub(super) leader: Gauge,
    pub(super) health: Health,
}

impl HubMetrics {
    /// Serves `/healthz`, `/readyz` and `/metrics` until dropped.
    pub async fn serve(self, listener: TcpListener) -> io::Result<()> {
        let mut registry = Registry::with_prefix("berth_hub");
        registry.register("decisions", "Placements decided, changed or not", self.decisions);
        registry.register("write_failures", "Decisions not stored in full", self.write_failures);
        registry.register("leader", "Whether this hub writes", self.leader);
        registry.register("ready", "Whether it can read and write", self.health.clone());
        crate::probes::serve(listener, registry, self.health).await
    }
}
