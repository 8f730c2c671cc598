//! Pods.

use jiff::Timestamp;
use smol_str::SmolStr;

use super::{
    ClaimedResources, DiskSource, ExtendedClaim, ImageId, LabelSelector, Map, Named, ObjectMeta,
    PersistentVolumeClaim, PodClaim, Quantity, Requirement, Shared, objects,
};

pub type ResourceList = Map<Quantity>;

objects! {
    pub struct Pod {
        "metadata" => metadata: ObjectMeta,
        "spec" => spec: Shared<PodSpec>,
        "status" => status: Shared<PodStatus>,
    }

    pub struct PodSpec {
        "nodeName" => node_name: SmolStr,
        "schedulerName" => scheduler_name: SmolStr,
        "priority" => priority: Option<i32>,
        "priorityClassName" => priority_class_name: SmolStr,
        "preemptionPolicy" => preemption_policy: SmolStr,
        "runtimeClassName" => runtime_class_name: SmolStr,
        "containers" => containers: Vec<Container>,
        "initContainers" => init_containers: Vec<Container>,
        "overhead" => overhead: ResourceList,
        "resources" => resources: Resources,
        "terminationGracePeriodSeconds" => termination_grace_period_seconds: i64,
        "activeDeadlineSeconds" => active_deadline_seconds: Option<i64>,
        "hostNetwork" => host_network: bool,
        "hostUsers" => host_users: Option<bool>,
        "nodeSelector" => node_selector: Map,
        "affinity" => affinity: Option<Box<Affinity>>,
        "tolerations" => tolerations: Vec<Toleration>,
        "topologySpreadConstraints" => topology_spread_constraints: Vec<SpreadConstraint>,
        "volumes" => volumes: Vec<Volume>,
        "schedulingGates" => scheduling_gates: Vec<Named>,
        "resourceClaims" => resource_claims: Vec<PodClaim>,
        "workloadRef" => workload_ref: Option<Box<super::WorkloadRef>>,
        "schedulingGroup" => scheduling_group: Option<Box<super::SchedulingGroup>>,
        "imagePullSecrets" => image_pull_secrets: Vec<Named>,
        _ => unknown: [
            "automountServiceAccountToken", "dnsConfig", "dnsPolicy",
            "enableServiceLinks", "ephemeralContainers", "evictionResponders", "hostAliases", "hostIPC",
            "hostPID", "hostname", "hostnameOverride", "os", "readinessGates", "restartPolicy",
            "securityContext", "serviceAccount", "serviceAccountName", "setHostnameAsFQDN",
            "shareProcessNamespace", "subdomain",
        ],
    }

    pub struct Container {
        "name" => name: SmolStr,
        "resources" => resources: Resources,
        "image" => image: ImageId,
        "ports" => ports: Vec<ContainerPort>,
        "restartPolicy" => restart_policy: SmolStr,
        "restartPolicyRules" => restart_policy_rules: Vec<RestartRule>,
        "volumeMounts" => volume_mounts: Vec<VolumeMount>,
    }

    pub struct RestartRule {
        "action" => action: SmolStr,
    }

    pub struct VolumeMount {
        "bindMountOptions" => bind_mount_options: Vec<SmolStr>,
    }

    pub struct Resources {
        "requests" => requests: ResourceList,
        "limits" => limits: ResourceList,
    }

    pub struct ContainerPort {
        "containerPort" => container_port: i32,
        "hostPort" => host_port: i32,
        "hostIP" => host_ip: SmolStr,
        "protocol" => protocol: SmolStr,
    }

    pub struct Toleration {
        "key" => key: SmolStr,
        "operator" => operator: SmolStr,
        "value" => value: SmolStr,
        "effect" => effect: SmolStr,
        _ => unknown: ["tolerationSeconds"],
    }

    pub struct Affinity {
        "nodeAffinity" => node_affinity: NodeAffinity,
        "podAffinity" => pod_affinity: PodAffinity,
        "podAntiAffinity" => pod_anti_affinity: PodAffinity,
        _ => unknown: [],
    }

    pub struct NodeAffinity {
        "requiredDuringSchedulingIgnoredDuringExecution" => required: Option<NodeSelector>,
        "preferredDuringSchedulingIgnoredDuringExecution" => preferred: Vec<PreferredNodeTerm>,
        _ => unknown: [],
    }

    pub struct NodeSelector {
        "nodeSelectorTerms" => terms: Vec<NodeSelectorTerm>,
    }

    pub struct NodeSelectorTerm {
        "matchExpressions" => match_expressions: Vec<Requirement>,
        "matchFields" => match_fields: Vec<Requirement>,
    }

    pub struct PreferredNodeTerm {
        "weight" => weight: i32,
        "preference" => preference: NodeSelectorTerm,
    }

    pub struct PodAffinity {
        "requiredDuringSchedulingIgnoredDuringExecution" => required: Vec<PodAffinityTerm>,
        "preferredDuringSchedulingIgnoredDuringExecution" => preferred: Vec<PreferredPodTerm>,
        _ => unknown: [],
    }

    pub struct PodAffinityTerm {
        "labelSelector" => label_selector: Option<LabelSelector>,
        "namespaces" => namespaces: Vec<SmolStr>,
        "namespaceSelector" => namespace_selector: Option<LabelSelector>,
        "topologyKey" => topology_key: SmolStr,
        "matchLabelKeys" => match_label_keys: Vec<SmolStr>,
        "mismatchLabelKeys" => mismatch_label_keys: Vec<SmolStr>,
        _ => unknown: [],
    }

    pub struct PreferredPodTerm {
        "weight" => weight: i32,
        "podAffinityTerm" => term: PodAffinityTerm,
    }

    pub struct SpreadConstraint {
        "maxSkew" => max_skew: i32,
        "topologyKey" => topology_key: SmolStr,
        "whenUnsatisfiable" => when_unsatisfiable: SmolStr,
        "labelSelector" => label_selector: Option<LabelSelector>,
        "minDomains" => min_domains: Option<i32>,
        "nodeAffinityPolicy" => node_affinity_policy: SmolStr,
        "nodeTaintsPolicy" => node_taints_policy: SmolStr,
        "matchLabelKeys" => match_label_keys: Vec<SmolStr>,
        _ => unknown: [],
    }

    pub struct Volume {
        "name" => name: SmolStr,
        "persistentVolumeClaim" => persistent_volume_claim: Option<ClaimSource>,
        "ephemeral" => ephemeral: Option<Box<EphemeralSource>>,
        "gcePersistentDisk" => gce_persistent_disk: Option<Box<DiskSource>>,
        "awsElasticBlockStore" => aws_elastic_block_store: Option<Box<DiskSource>>,
        "azureDisk" => azure_disk: Option<Box<DiskSource>>,
        "cinder" => cinder: Option<Box<DiskSource>>,
        "portworxVolume" => portworx_volume: Option<Box<DiskSource>>,
        "iscsi" => iscsi: Option<Box<DiskSource>>,
        "rbd" => rbd: Option<Box<DiskSource>>,
    }

    pub struct ClaimSource {
        "claimName" => claim_name: SmolStr,
    }

    pub struct EphemeralSource {
        "volumeClaimTemplate" => volume_claim_template: PersistentVolumeClaim,
    }

    pub struct PodStatus {
        "phase" => phase: SmolStr,
        "nominatedNodeName" => nominated_node_name: SmolStr,
        "startTime" => start_time: Option<Timestamp>,
        "conditions" => conditions: Vec<Condition>,
        "containerStatuses" => container_statuses: Vec<ContainerStatus>,
        "initContainerStatuses" => init_container_statuses: Vec<ContainerStatus>,
        "resources" => resources: Option<Box<Resources>>,
        "allocatedResources" => allocated_resources: ResourceList,
        "resourceClaimStatuses" => resource_claim_statuses: Vec<PodClaim>,
        "extendedResourceClaimStatus" => extended_claim: Option<Box<ExtendedClaim>>,
        "nodeAllocatableResourceClaimStatuses" => claimed_resources: Vec<ClaimedResources>,
    }

    pub struct Condition {
        "type" => kind: SmolStr,
        "status" => status: SmolStr,
        "reason" => reason: SmolStr,
        "message" => message: SmolStr,
        "lastTransitionTime" => last_transition_time: Option<Timestamp>,
    }

    pub struct ContainerStatus {
        "name" => name: SmolStr,
        "resources" => resources: Option<Resources>,
        "allocatedResources" => allocated_resources: ResourceList,
        "state" => state: ContainerState,
    }

    pub struct ContainerState {
        "terminated" => terminated: Termination,
    }

    pub struct Termination {
        "finishedAt" => finished_at: Option<Timestamp>,
    }
}

impl Pod {
    /// The node that the API server shows it bound to.
    pub fn node(&self) -> Option<&str> {
        Some(self.spec.node_name.as_str()).filter(|node| !node.is_empty())
    }

    /// It has ended, and holds nothing on its node.
    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn is_gated(&self) -> bool {
        !self.spec.scheduling_gates.is_empty()
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(|condition| condition.status == "True")
    }

    pub fn scheduled_condition(&self) -> Option<&Condition> {
        self.condition("PodScheduled")
    }

    /// The condition that says why it is not scheduled.
    pub fn waiting_condition(&self) -> Option<&Condition> {
        self.scheduled_condition().filter(|condition| condition.status == "False")
    }

    /// Whether a kubelet runs it from a file, so that no scheduler had a say.
    pub fn is_static(&self) -> bool {
        self.node().is_some() && self.metadata.owner_references.iter().any(|it| it.kind == "Node")
    }
}

impl Container {
    /// For an init container: it keeps running beside the main ones.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl Volume {
    /// The claim behind this volume of the named pod, if it has one.
    pub fn claim_name(&self, pod: &str) -> Option<SmolStr> {
        let ephemeral = self.ephemeral.as_ref().map(|_| format!("{pod}-{}", self.name).into());
        self.persistent_volume_claim.as_ref().map(|claim| claim.claim_name.clone()).or(ephemeral)
    }
}
