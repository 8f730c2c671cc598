//! The Kubernetes objects that a scheduler reads, with only the fields that it needs.
//!
//! They decode both the live watch and manifests. An absent string is empty, as in Go, and
//! enumerations stay strings so that a value from a newer Kubernetes does not lose the object.

mod admission;
mod by_uid;
mod cluster;
pub(crate) mod decode;
mod devices;
mod groups;
mod image;
mod map;
mod meta;
mod pod;
pub(crate) mod protobuf;
mod quantity;
mod shared;
mod storage;
pub mod workloads;

use std::any::Any;
use std::sync::Arc;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub use admission::*;
pub(crate) use by_uid::ByUid;
pub use cluster::*;
pub(crate) use decode::objects;
pub use decode::{Present, Unknown};
pub use devices::*;
pub use groups::*;
pub use image::*;
pub use map::Map;
pub use meta::*;
pub use pod::*;
pub use quantity::{Quantity, QuantityError, QuantityText};
pub use shared::{Shared, SharedList};
pub use storage::*;

macro_rules! kinds {
    ($($kind:ident($type:ty): $api_version:literal, $name:literal, $plural:literal, $namespaced:literal;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $($kind,)+
        }

        /// Cheap to clone.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Object {
            $($kind(Arc<$type>),)+
        }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind,)+];

            pub fn api_version(self) -> &'static str {
                match self { $(Self::$kind => $api_version,)+ }
            }

            /// As an object's `kind` field spells it.
            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => $name,)+ }
            }

            /// As a URL spells it.
            pub fn plural(self) -> &'static str {
                match self { $(Self::$kind => $plural,)+ }
            }

            pub fn is_namespaced(self) -> bool {
                match self { $(Self::$kind => $namespaced,)+ }
            }
        }

        impl Object {
            pub fn decode<'de, D: Deserializer<'de>>(kind: Kind, input: D) -> Result<Self, D::Error> {
                match kind {
                    $(Kind::$kind => decode::shared(input).map(Self::$kind),)+
                }
            }

            pub fn kind(&self) -> Kind {
                match self { $(Self::$kind(_) => Kind::$kind,)+ }
            }

            pub fn metadata(&self) -> &ObjectMeta {
                match self { $(Self::$kind(object) => &object.metadata,)+ }
            }

            /// The object, if `T` is the type of its kind.
            pub fn downcast<T: Any>(&self) -> Option<&T> {
                match self { $(Self::$kind(object) => <dyn Any>::downcast_ref(&**object),)+ }
            }

            /// Gives the metadata to change, and copies the object if it is shared.
            pub fn metadata_mut(&mut self) -> &mut ObjectMeta {
                match self { $(Self::$kind(object) => &mut Arc::make_mut(object).metadata,)+ }
            }
        }
    };
}

// An object comes after those that it refers to.
kinds! {
    ConfigMap(ConfigMap): "v1", "ConfigMap", "configmaps", true;
    Namespace(Namespace): "v1", "Namespace", "namespaces", false;
    PriorityClass(PriorityClass): "scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", false;
    Node(Node): "v1", "Node", "nodes", false;
    StorageClass(StorageClass): "storage.k8s.io/v1", "StorageClass", "storageclasses", false;
    CsiDriver(CsiDriver): "storage.k8s.io/v1", "CSIDriver", "csidrivers", false;
    CsiNode(CsiNode): "storage.k8s.io/v1", "CSINode", "csinodes", false;
    CsiStorageCapacity(CsiStorageCapacity): "storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities", true;
    PersistentVolume(PersistentVolume): "v1", "PersistentVolume", "persistentvolumes", false;
    PersistentVolumeClaim(PersistentVolumeClaim): "v1", "PersistentVolumeClaim", "persistentvolumeclaims", true;
    VolumeAttachment(VolumeAttachment): "storage.k8s.io/v1", "VolumeAttachment", "volumeattachments", false;
    PodDisruptionBudget(PodDisruptionBudget): "policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", true;
    // From here up to Pod, they are optional. These bear on devices.
    DeviceClass(DeviceClass): "resource.k8s.io/v1", "DeviceClass", "deviceclasses", false;
    ResourceSlice(ResourceSlice): "resource.k8s.io/v1", "ResourceSlice", "resourceslices", false;
    DeviceTaintRule(DeviceTaintRule): "resource.k8s.io/v1", "DeviceTaintRule", "devicetaintrules", false;
    DeviceTaintRuleV1Beta2(DeviceTaintRule): "resource.k8s.io/v1beta2", "DeviceTaintRule", "devicetaintrules", false;
    DeviceTaintRuleV1Alpha3(DeviceTaintRule): "resource.k8s.io/v1alpha3", "DeviceTaintRule", "devicetaintrules", false;
    ResourceClaimTemplate(ResourceClaimTemplate): "resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates", true;
    ResourceClaim(ResourceClaim): "resource.k8s.io/v1", "ResourceClaim", "resourceclaims", true;
    // These bear only on a Placement's room, and on pods that are read from manifests.
    LimitRange(LimitRange): "v1", "LimitRange", "limitranges", true;
    RuntimeClass(RuntimeClass): "node.k8s.io/v1", "RuntimeClass", "runtimeclasses", false;
    // The others bear only on gangs.
    CoschedulingPodGroup(PodGroup): "scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups", true;
    VolcanoPodGroup(PodGroup): "scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups", true;
    Workload(Workload): "scheduling.k8s.io/v1alpha1", "Workload", "workloads", true;
    CompositePodGroup(PodGroup): "scheduling.k8s.io/v1alpha3", "CompositePodGroup", "compositepodgroups", true;
    PodGroup(PodGroup): "scheduling.k8s.io/v1beta1", "PodGroup", "podgroups", true;
    PodGroupV1Alpha3(PodGroup): "scheduling.k8s.io/v1alpha3", "PodGroup", "podgroups", true;
    PodGroupV1Alpha2(PodGroup): "scheduling.k8s.io/v1alpha2", "PodGroup", "podgroups", true;
    Topology(Topology): "kueue.x-k8s.io/v1beta2", "Topology", "topologies", false;
    TopologyV1Beta1(Topology): "kueue.x-k8s.io/v1beta1", "Topology", "topologies", false;
    ResourceQuota(ResourceQuota): "v1", "ResourceQuota", "resourcequotas", true;
    JobSet(workloads::JobSet): "jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets", true;
    LeaderWorkerSet(workloads::LeaderWorkerSet): "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets", true;
    RayJob(workloads::RayJob): "ray.io/v1", "RayJob", "rayjobs", true;
    RayCluster(workloads::RayCluster): "ray.io/v1", "RayCluster", "rayclusters", true;
    PyTorchJob(workloads::KubeflowJob): "kubeflow.org/v1", "PyTorchJob", "pytorchjobs", true;
    TfJob(workloads::KubeflowJob): "kubeflow.org/v1", "TFJob", "tfjobs", true;
    XgBoostJob(workloads::KubeflowJob): "kubeflow.org/v1", "XGBoostJob", "xgboostjobs", true;
    PaddleJob(workloads::KubeflowJob): "kubeflow.org/v1", "PaddleJob", "paddlejobs", true;
    JaxJob(workloads::KubeflowJob): "kubeflow.org/v1", "JAXJob", "jaxjobs", true;
    MpiJob(workloads::KubeflowJob): "kubeflow.org/v2beta1", "MPIJob", "mpijobs", true;
    MpiJobV1(workloads::KubeflowJob): "kubeflow.org/v1", "MPIJob", "mpijobs", true;
    SparkApplication(workloads::SparkApplication): "sparkoperator.k8s.io/v1beta2", "SparkApplication", "sparkapplications", true;
    StatefulSet(workloads::StatefulSet): "apps/v1", "StatefulSet", "statefulsets", true;
    Job(workloads::Job): "batch/v1", "Job", "jobs", true;
    VolcanoJob(workloads::VolcanoJob): "batch.volcano.sh/v1alpha1", "Job", "jobs", true;
    Pod(Pod): "v1", "Pod", "pods", true;
}

impl Kind {
    /// Whether a cluster may lack it, or gain it later: its CRD is not installed, or its API is
    /// turned off. It is then taken to have no objects, and is looked for again now and then.
    pub fn is_optional(self) -> bool {
        (Self::DeviceClass..Self::Pod).contains(&self)
    }

    pub fn is_of_admission(self) -> bool {
        matches!(self, Self::LimitRange | Self::RuntimeClass)
    }

    pub fn is_of_devices(self) -> bool {
        (Self::DeviceClass..=Self::ResourceClaim).contains(&self)
    }
}

impl Object {
    /// Names the fields of its spec that Berth has never heard of, and goes on without.
    pub fn unknown_fields(&self) -> impl Iterator<Item = String> {
        let unknown = match self {
            Self::Pod(pod) => Some(&pod.spec.unknown),
            Self::Node(node) => Some(&node.spec.unknown),
            Self::CsiDriver(driver) => Some(&driver.spec.unknown),
            Self::DeviceTaintRule(rule)
            | Self::DeviceTaintRuleV1Beta2(rule)
            | Self::DeviceTaintRuleV1Alpha3(rule) => Some(&rule.spec.unknown),
            _ => None,
        };
        unknown.into_iter().flat_map(|unknown| unknown.under("spec"))
    }

    pub fn from_json(kind: Kind, json: &str) -> serde_json::Result<Self> {
        Self::decode(kind, &mut serde_json::Deserializer::from_str(json))
    }

    /// Decodes a message that has been taken out of Kubernetes' envelope.
    pub fn from_protobuf(kind: Kind, message: &[u8]) -> serde_json::Result<Self> {
        Self::decode(kind, protobuf::Decoded::new(kind, message)?.as_json())
    }

    /// Decodes a parsed object. A failure says which field was at fault.
    pub fn from_value(
        kind: Kind,
        json: &Value,
    ) -> Result<Self, serde_path_to_error::Error<serde_json::Error>> {
        let mut track = serde_path_to_error::Track::new();
        let decoded = Self::decode(kind, serde_path_to_error::Deserializer::new(json, &mut track));
        decoded.map_err(|cause| serde_path_to_error::Error::new(track.path(), cause))
    }

    /// Keeps the metadata of an object that cannot be decoded, with the field and the cause, so that
    /// the pods that depend on it can wait and say why.
    pub fn undecodable(kind: Kind, json: &Value) -> Option<Self> {
        let error = Self::from_value(kind, json).err()?;
        let fault = format!("{}: {:.200}", error.path(), error.inner().to_string());
        let mut object = Self::from_json(kind, "{}").ok()?;
        *object.metadata_mut() = Namespace::deserialize(json).ok()?.metadata;
        object.metadata_mut().annotations.insert(meta::DECODING_FAULT, fault);
        Some(object)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_is_absent_and_unknown_fields_are_skipped() {
        let json = r#"{"metadata": {"name": "p", "labels": null, "creationTimestamp": null,
            "annotations": {"example.com/big": "x", "berth.dev/a": "b"}},
            "spec": {"containers": null, "dnsPolicy": {"a": [1]}, "priority": 3}, "status": null}"#;
        let pod: Pod = serde_json::from_str(json).unwrap();
        assert_eq!(pod.metadata.name, "p");
        assert_eq!(*pod.metadata.annotations, Map::from_iter([("berth.dev/a", "b")]));
        assert_eq!(*pod.spec, PodSpec { priority: Some(3), ..PodSpec::default() });
    }

    #[test]
    fn the_latest_writer_of_taints_is_kept() {
        let json = r#"{"metadata": {"managedFields": [
            {"manager": "admin", "time": "2026-01-02T00:00:00Z", "fieldsV1": {"f:spec": {"f:taints": {}}}},
            {"manager": "older", "time": "2026-01-01T00:00:00Z", "fieldsV1": {"f:spec": {"f:taints": {}}}},
            {"manager": "kubelet", "time": "2026-01-03T00:00:00Z", "fieldsV1": {"f:status": {}}}]}}"#;
        let node = Object::from_json(Kind::Node, json).unwrap();
        assert_eq!(&*node.metadata().taints_manager.0, "admin");
    }
}
