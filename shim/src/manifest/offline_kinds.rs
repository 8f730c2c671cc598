//! The kinds that only a cluster of manifests reads, since a live one has applied them already.

use smol_str::SmolStr;

use crate::objects::{LabelSelector, Map, ObjectMeta, Pod, ResourceList, Toleration, objects};

objects! {
    pub(super) struct LimitRange {
        "metadata" => metadata: ObjectMeta,
        "spec" => spec: LimitRangeSpec,
    }

    pub(super) struct LimitRangeSpec {
        "limits" => limits: Vec<Limit>,
    }

    pub(super) struct Limit {
        "type" => subject: SmolStr,
        "min" => min: ResourceList,
        "max" => max: ResourceList,
        "default" => default_limit: ResourceList,
        "defaultRequest" => default_request: ResourceList,
    }

    pub(super) struct RuntimeClass {
        "metadata" => metadata: ObjectMeta,
        "overhead" => overhead: Overhead,
        "scheduling" => scheduling: RuntimeScheduling,
    }

    pub(super) struct Overhead {
        "podFixed" => pod_fixed: ResourceList,
    }

    pub(super) struct RuntimeScheduling {
        "nodeSelector" => node_selector: Map,
        "tolerations" => tolerations: Vec<Toleration>,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ReplicatedKind {
    Deployment,
    ReplicaSet,
    ReplicationController,
    DaemonSet,
}

impl ReplicatedKind {
    pub const ALL: [Self; 4] =
        [Self::Deployment, Self::ReplicaSet, Self::ReplicationController, Self::DaemonSet];

    pub fn name(self) -> &'static str {
        match self {
            Self::Deployment => "Deployment",
            Self::ReplicaSet => "ReplicaSet",
            Self::ReplicationController => "ReplicationController",
            Self::DaemonSet => "DaemonSet",
        }
    }

    pub fn api_version(self) -> &'static str {
        if self == Self::ReplicationController { "v1" } else { "apps/v1" }
    }
}

objects! {
    pub(super) struct Replicated {
        "metadata" => metadata: ObjectMeta,
        "spec" => spec: ReplicatedSpec,
    }

    pub(super) struct ReplicatedSpec {
        "template" => template: Option<Pod>,
        /// A ReplicationController's is a plain map, and is not read.
        "selector" => selector: Option<LabelSelector>,
        "replicas" => replicas: Option<u32>,
    }
}
