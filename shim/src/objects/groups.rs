//! The objects in which gangs and topologies are declared.

use smol_str::SmolStr;

use super::{Condition, LabelSelector, Map, ObjectMeta, Present, ResourceList, objects};

/// A pod's role in a Volcano PodGroup, as an annotation or a label.
pub const VOLCANO_TASK: &str = "volcano.sh/task-spec";

objects! {
    /// The coscheduling plugin's, Volcano's, or Kubernetes' own, composite or not.
    pub struct PodGroup {
        "metadata" => metadata: ObjectMeta,
        "spec" => spec: PodGroupSpec,
        "status" => status: PodGroupStatus,
    }

    pub struct PodGroupSpec {
        "minMember" => min_member: i64,
        "minResources" => min_resources: ResourceList,
        /// Coscheduling only.
        "scheduleTimeoutSeconds" => schedule_timeout_seconds: i64,
        /// These five are Volcano's.
        "minTaskMember" => min_task_member: Map<u32>,
        "queue" => queue: SmolStr,
        "priorityClassName" => priority_class_name: SmolStr,
        "subGroupPolicy" => subgroup_policies: Vec<SubgroupPolicy>,
        "networkTopology" => network_topology: Option<NetworkTopology>,
        /// These three are Kubernetes'.
        "schedulingPolicy" => policy: GroupPolicy,
        "schedulingConstraints" => constraints: GroupConstraints,
        "parentCompositePodGroupName" => parent: SmolStr,
    }

    pub struct SubgroupPolicy {
        "name" => name: SmolStr,
        "labelSelector" => selector: Option<LabelSelector>,
        "matchLabelKeys" => match_label_keys: Vec<SmolStr>,
        "subGroupSize" => size: Option<u32>,
        "minSubGroups" => min_subgroups: u32,
        "networkTopology" => network_topology: Option<NetworkTopology>,
    }

    pub struct NetworkTopology {
        "mode" => mode: SmolStr,
    }

    pub struct GroupPolicy {
        "gang" => gang: Option<GangPolicy>,
        "basic" => basic: Option<Present>,
    }

    pub struct GangPolicy {
        "minCount" => min_count: i64,
        "minGroupCount" => min_group_count: u32,
    }

    pub struct GroupConstraints {
        "topology" => topology: Vec<TopologyConstraint>,
    }

    pub struct TopologyConstraint {
        "key" => key: SmolStr,
    }

    pub struct PodGroupStatus {
        "phase" => phase: SmolStr,
        "running" => running: u32,
        "succeeded" => succeeded: u32,
        "failed" => failed: u32,
        "conditions" => conditions: Vec<Condition>,
    }

    /// Kubernetes 1.35's, which holds its groups itself.
    pub struct Workload {
        "metadata" => metadata: ObjectMeta,
        "spec" => spec: WorkloadSpec,
    }

    pub struct WorkloadSpec {
        "podGroups" => groups: Vec<WorkloadGroup>,
    }

    pub struct WorkloadGroup {
        "name" => name: SmolStr,
        "policy" => policy: GroupPolicy,
    }

    /// How a pod names its group in Kubernetes 1.35.
    pub struct WorkloadRef {
        "name" => name: SmolStr,
        "podGroup" => group: SmolStr,
        "podGroupReplicaKey" => replica_key: SmolStr,
    }

    /// How a pod names its group from Kubernetes 1.36.
    pub struct SchedulingGroup {
        "podGroupName" => name: SmolStr,
    }

    /// Kueue's.
    pub struct Topology {
        "metadata" => metadata: ObjectMeta,
        "spec" => spec: TopologySpec,
    }

    pub struct TopologySpec {
        "levels" => levels: Vec<TopologyLevel>,
    }

    pub struct TopologyLevel {
        "nodeLabel" => label: SmolStr,
    }
}
