//! What can be set about a shim.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_proto::berth::v1 as pb;

use crate::objects::Pod;
use crate::rate::Time;

/// That of `system-cluster-critical`. No class that a user creates can reach it.
const SYSTEM_CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// Gives a queue file's warnings, or its errors.
pub type QueueCheck = fn(&str) -> Result<Vec<String>, String>;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    pub cluster_id: String,
    pub cluster_labels: BTreeMap<String, String>,
    pub cluster_taints: Vec<pb::Taint>,
    /// The values of `spec.schedulerName` that make a pod ours. With none, every pod is.
    pub scheduler_names: Vec<String>,
    /// Pods that are unbound or name no scheduler are ours too, as no other scheduler will take them.
    pub adopts_pods: bool,
    /// Where a system-critical priority is believed, besides `kube-system`.
    pub trusted_namespaces: Vec<String>,
    /// Pods of a lower priority are expendable, as Cluster Autoscaler's flag of that name says.
    pub expendable_pods_priority_cutoff: i32,
    /// Where the ConfigMaps and the Lease are.
    pub namespace: String,
    /// Stands for the cluster id in the name of the Lease.
    pub lease_id: Option<String>,
    /// Names this process in events and in the Lease.
    pub instance: String,
    /// The text of the queue file. Empty takes the core's.
    pub queues: String,
    /// Take the queue file from the ConfigMaps instead.
    pub queues_from_config_maps: bool,
    /// Lets a standby, which has no core to ask, keep the last good file for when it leads.
    pub check_queues: Option<QueueCheck>,
    pub disable_eviction: bool,
    pub hide_node_details: bool,
    /// Statuses and events name nothing of another namespace.
    pub hide_other_tenants: bool,
    /// Each namespace that has pods of ours gets a ConfigMap that says where they stand.
    pub publishes_status: bool,
    /// Something checks the user that each pod names, so the core need not warn of it.
    pub identity_verified: bool,
    /// The image of placeholder pods. With none, no placeholders are made.
    pub placeholder_image: Option<String>,
    /// The cluster is a set of manifests, so an object that is not there is not on its way either.
    pub is_snapshot: bool,
    /// Report what runs to the core's ledger, and store its history in ConfigMaps.
    pub keeps_history: bool,
    /// On a virtual clock, tell no pod why it waits until the cluster has no change to come.
    pub defers_reasons: bool,
    /// A run on files that shows no events, or no pod's status, need not make them.
    pub writes_events: bool,
    pub writes_reasons: bool,
    /// Where a virtual clock starts.
    pub start: Time,
    pub limits: Limits,
}

/// A rate of 0 is no limit.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limits {
    pub binds_in_flight: usize,
    /// Of volume writes, nominations, evictions and placeholders together.
    pub preparations_in_flight: usize,
    /// Of status patches and events together.
    pub reports_in_flight: usize,
    pub evictions_per_second: u32,
    pub statuses_per_second: u32,
    pub events_per_second: u32,
    /// How late a write can land after the shim has hung up on it.
    pub write_deadline: Duration,
    pub volume_timeout: Duration,
    /// The longest grace period that a pod gets when Berth removes it.
    pub victim_grace: Duration,
    /// How often the core's books are checked.
    pub audit_interval: Option<Duration>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            cluster_id: "mycluster".to_owned(),
            cluster_labels: BTreeMap::new(),
            cluster_taints: Vec::new(),
            scheduler_names: vec!["berth".to_owned()],
            adopts_pods: false,
            trusted_namespaces: Vec::new(),
            expendable_pods_priority_cutoff: -10,
            namespace: "default".to_owned(),
            lease_id: None,
            instance: "berth".to_owned(),
            queues: String::new(),
            queues_from_config_maps: false,
            check_queues: None,
            disable_eviction: false,
            hide_node_details: false,
            hide_other_tenants: true,
            publishes_status: true,
            identity_verified: false,
            placeholder_image: Some(Self::PLACEHOLDER_IMAGE.to_owned()),
            is_snapshot: false,
            keeps_history: false,
            defers_reasons: false,
            writes_events: true,
            writes_reasons: true,
            start: 0,
            limits: Limits::default(),
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            // Enough to keep an API server busy, and under the share that its flow control gives one client.
            binds_in_flight: 64,
            preparations_in_flight: 16,
            reports_in_flight: 32,
            evictions_per_second: 50,
            statuses_per_second: 100,
            events_per_second: 100,
            write_deadline: Duration::from_secs(5),
            volume_timeout: Duration::from_secs(600),
            victim_grace: Duration::from_secs(600),
            audit_interval: Some(Duration::from_secs(300)),
        }
    }
}

impl Options {
    pub const PLACEHOLDER_IMAGE: &str = "registry.k8s.io/pause:3.10";

    /// Whether pods of this `spec.schedulerName` are ours.
    pub(crate) fn serves(&self, name: &str) -> bool {
        self.adopts_pods
            || self.scheduler_names.is_empty()
            || self.scheduler_names.iter().any(|own| own == name)
    }

    /// Whether the pod is ours to place, or to charge.
    pub(crate) fn schedules(&self, pod: &Pod) -> bool {
        let name = &pod.spec.scheduler_name;
        let is_adopted = self.adopts_pods && (pod.node().is_none() || name.is_empty());
        if is_adopted || self.scheduler_names.is_empty() {
            return !pod.is_static();
        }
        self.scheduler_names.iter().any(|ours| ours == name)
    }

    /// Whether the pod is system-critical, in a namespace that is trusted to say so.
    pub(crate) fn is_critical(&self, pod: &Pod) -> bool {
        let namespace = &pod.metadata.namespace;
        pod.spec.priority >= Some(SYSTEM_CRITICAL_PRIORITY)
            && (namespace == "kube-system"
                || self.trusted_namespaces.iter().any(|it| it == namespace))
    }

    /// For a cluster of manifests: every pod is ours, nothing is rate-limited, and no pod is made up.
    pub fn offline() -> Self {
        let limits = Limits {
            evictions_per_second: 0,
            statuses_per_second: 0,
            events_per_second: 0,
            audit_interval: None,
            ..Limits::default()
        };
        Self {
            scheduler_names: Vec::new(),
            adopts_pods: true,
            placeholder_image: None,
            is_snapshot: true,
            hide_other_tenants: false,
            identity_verified: true,
            limits,
            ..Self::default()
        }
    }
}
