//! The shim's counters.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::Health;

/// Clones share their values.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Metrics {
    pub binds_bound: Counter,
    pub binds_refused: Counter,
    pub binds_unknown: Counter,
    pub binds_elsewhere: Counter,
    pub binds_withdrawn: Counter,
    pub evictions_done: Counter,
    pub evictions_refused: Counter,
    pub status_writes: Counter,
    pub events_written: Counter,
    pub events_dropped: Counter,
    pub bad_objects: Counter,
    pub sessions: Counter,
    pub drift: Counter,
    pub disagreements: Counter,
    pub leader: Gauge,
    pub shadow: Gauge,
    pub health: Health,
    pub bind_backlog: Gauge,
    pub status_backlog: Gauge,
    pub event_backlog: Gauge,
    /// Nanoseconds for which the shim's thread sleeps before it reads. It is not exported.
    pub(crate) gathering: Gauge,
}

impl Metrics {
    /// Adds every metric under the prefix `shim`.
    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("shim");
        let counters = [
            ("binds_bound", "Decisions that ended with the pod bound", &self.binds_bound),
            ("binds_refused", "Decisions that the API server refused", &self.binds_refused),
            (
                "binds_unknown",
                "Decisions whose outcome was for a time unknown",
                &self.binds_unknown,
            ),
            ("binds_elsewhere", "Decisions whose pod was bound elsewhere", &self.binds_elsewhere),
            ("binds_withdrawn", "Decisions given up before they bound", &self.binds_withdrawn),
            ("evictions_done", "Pods evicted or deleted for the core", &self.evictions_done),
            ("evictions_refused", "Evictions that did not go through", &self.evictions_refused),
            ("status_writes", "Patches of a pod's status", &self.status_writes),
            ("events_written", "Events that the API server accepted", &self.events_written),
            ("events_dropped", "Events lost to a full queue or a refusal", &self.events_dropped),
            ("bad_objects", "Objects that could not be read or were rejected", &self.bad_objects),
            ("sessions", "Sessions opened with the core", &self.sessions),
            ("drift", "Pods and nodes that the core had wrong", &self.drift),
            ("disagreements", "Disagreements found in shadow mode", &self.disagreements),
        ];
        for (name, help, counter) in counters {
            registry.register(name, help, counter.clone());
        }
        let help = "Whether the shim can read, write and reach the core, or could take over";
        registry.register("ready", help, self.health.clone());
        let gauges = [
            ("leader", "Whether this shim schedules the cluster", &self.leader),
            ("shadow", "Whether this shim only judges another scheduler", &self.shadow),
            ("bind_backlog", "Binds waiting to be sent", &self.bind_backlog),
            ("status_backlog", "Status patches waiting to be sent", &self.status_backlog),
            ("event_backlog", "Events waiting to be sent", &self.event_backlog),
        ];
        for (name, help, gauge) in gauges {
            registry.register(name, help, gauge.clone());
        }
    }
}
