//! Where a gang and its roles ask to land, and which levels the cluster has.

use smol_str::{SmolStr, format_smolstr};

use super::member::{Cut, Step, Surroundings, count_in, malformed};
use crate::objects::workloads::Slice;
use crate::objects::{Kind, ObjectMeta, Topology, objects};

pub(super) const REQUIRED: &str = "berth.dev/gang-topology-required";
pub(super) const PREFERRED: &str = "berth.dev/gang-topology-preferred";
const ROLE_REQUIRED: &str = "kueue.x-k8s.io/podset-required-topology";
const ROLE_PREFERRED: &str = "kueue.x-k8s.io/podset-preferred-topology";
const ROLE_SET: &str = "kueue.x-k8s.io/podset-group-name";
const SLICE_LEVEL: &str = "kueue.x-k8s.io/podset-slice-required-topology";
const SLICE_SIZE: &str = "kueue.x-k8s.io/podset-slice-size";
const SLICE_LAYERS: &str = "kueue.x-k8s.io/podset-slice-required-topology-constraints";
/// Kueue's limit.
const MAX_LAYERS: usize = 3;

pub(super) const HOSTNAME: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";

/// The labels of GKE, EKS and NVIDIA's Topograph, old and new, each widest first.
const NETWORKS: [&[&str]; 4] = [
    &[
        "cloud.google.com/gce-topology-block",
        "cloud.google.com/gce-topology-subblock",
        "cloud.google.com/gce-topology-host",
    ],
    &[
        "topology.k8s.aws/network-node-layer-1",
        "topology.k8s.aws/network-node-layer-2",
        "topology.k8s.aws/network-node-layer-3",
        "topology.k8s.aws/network-node-layer-4",
    ],
    &[
        "network.topology.nvidia.com/core",
        "network.topology.nvidia.com/spine",
        "network.topology.nvidia.com/leaf",
    ],
    &[
        "fabric.topograph.run/tier-3",
        "fabric.topograph.run/tier-2",
        "fabric.topograph.run/tier-1",
        "fabric.topograph.run/tier-0",
    ],
];
/// The names of an NVLink domain, which lies within any of those networks.
const NVLINK: [&str; 4] = [
    "topology.k8s.aws/ultraserver-id",
    "network.topology.nvidia.com/accelerator",
    "accelerator.topograph.run/domain",
    "nvidia.com/gpu.clique",
];

/// A node label, within one value of which a group is to land.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Level {
    pub key: SmolStr,
    pub preferred: bool,
}

/// The levels that are asked of a whole gang.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Reach {
    pub required: Option<SmolStr>,
    pub preferred: Option<SmolStr>,
}

objects! {
    struct Layer {
        "topology" => key: SmolStr,
        "size" => size: u32,
    }
}

fn key_in(metadata: &ObjectMeta, annotation: &str) -> Option<SmolStr> {
    metadata.annotations.text(annotation).map(str::trim).filter(|it| !it.is_empty()).map(Into::into)
}

impl Level {
    pub(super) fn required(key: impl Into<SmolStr>) -> Self {
        Self { key: key.into(), preferred: false }
    }

    /// What Kueue's annotations ask for one role.
    pub(super) fn of_role(template: &ObjectMeta) -> Option<Self> {
        let preferred = || Some(Self { key: key_in(template, ROLE_PREFERRED)?, preferred: true });
        key_in(template, ROLE_REQUIRED).map(Self::required).or_else(preferred)
    }
}

impl Reach {
    /// What a pod asks for its whole gang.
    pub fn of_pod(pod: &ObjectMeta) -> Self {
        Self { required: key_in(pod, REQUIRED), preferred: key_in(pod, PREFERRED) }
    }

    /// What a PodGroup or a workload asks. There, Kueue's annotations can only mean the whole.
    pub fn of_object(object: &ObjectMeta) -> Self {
        let (required, preferred) = (key_in(object, ROLE_REQUIRED), key_in(object, ROLE_PREFERRED));
        Self::of_pod(object).and(Self { required, preferred })
    }

    /// Takes from `other` what this leaves open.
    pub fn and(self, other: Self) -> Self {
        Self {
            required: self.required.or(other.required),
            preferred: self.preferred.or(other.preferred),
        }
    }

    /// This if it asks anything, or else `other`.
    pub fn or(self, other: Self) -> Self {
        if self == Self::default() { other } else { self }
    }
}

/// The groups that lie above one role's members, widest first. `own` is how the operator cuts it.
pub(super) fn steps(
    role: &str,
    template: &ObjectMeta,
    own: Option<&Slice>,
) -> Result<Vec<Step>, String> {
    let slices = |name: &str, size, offset, key: SmolStr| Step {
        cut: Cut::Slices { size, offset },
        level: Some(Level::required(key)),
        ..Step::named(name)
    };
    let mut steps = Vec::new();
    if let Some(Slice { name, size, offset, domain: Some(key) }) = own {
        steps.push(slices(name, *size, *offset, key.clone()));
    }
    for Layer { key, size } in layers(template, own)? {
        steps.push(slices(role, size, 0, key));
    }
    steps.sort_by_key(|step| std::cmp::Reverse(step.end_of(0)));
    if let Some(level) = Level::of_role(template) {
        let set = template.annotations.text(ROLE_SET).unwrap_or(role);
        steps.insert(0, Step { level: Some(level), ..Step::named(format_smolstr!("{set}[all]")) });
    }
    Ok(steps)
}

/// Whether the template has any of the annotations that [`steps`] reads.
pub(super) fn shapes_role(template: &ObjectMeta) -> bool {
    let keys = [ROLE_REQUIRED, ROLE_PREFERRED, SLICE_LEVEL, SLICE_LAYERS];
    keys.into_iter().any(|key| key_in(template, key).is_some())
}

fn layers(template: &ObjectMeta, own: Option<&Slice>) -> Result<Vec<Layer>, String> {
    if let Some(key) = key_in(template, SLICE_LEVEL) {
        let size = count_in(template, SLICE_SIZE)?.or(own.map(|slice| slice.size));
        let size = size.ok_or_else(|| malformed(SLICE_LEVEL, &format!("it needs {SLICE_SIZE}")))?;
        return Ok(vec![Layer { key, size }]);
    }
    let Some(json) = template.annotations.text(SLICE_LAYERS) else { return Ok(Vec::new()) };
    let fault = |cause: &str| malformed(SLICE_LAYERS, cause);
    let layers: Vec<Layer> = serde_json::from_str(json).map_err(|it| fault(&it.to_string()))?;
    if layers.len() > MAX_LAYERS {
        return Err(fault(&format!("it has more than {MAX_LAYERS} layers")));
    } else if layers.iter().any(|layer| layer.size == 0 || layer.key.is_empty()) {
        return Err(fault("each layer needs a topology and a size"));
    } else if layers.windows(2).any(|pair| !pair[0].size.is_multiple_of(pair[1].size)) {
        return Err(fault("each size must divide the one before it"));
    }
    Ok(layers)
}

/// The cluster's levels around those that a gang names, widest first, and whether a level's values
/// repeat under different wider domains. Kueue's Topology outranks the well-known labels.
pub(super) fn levels(keys: &[&SmolStr], around: &dyn Surroundings) -> (Vec<SmolStr>, bool) {
    // Every list of levels may end in the host, so that one tells the least.
    let weight = |key: &str| if key == HOSTNAME { 1 } else { 2 };
    let score = |levels: &[SmolStr]| -> u32 {
        keys.iter().filter(|key| levels.contains(key)).map(|key| weight(key)).sum()
    };
    let topologies = Kind::Topology.versions().flat_map(|kind| around.list(kind, ""));
    let declared = topologies.filter_map(|object| object.downcast::<Topology>());
    let declared =
        declared.map(|it| (it.spec.levels.iter().map(|it| it.label.clone()).collect(), true));
    let networks = NETWORKS.into_iter().flatten().chain(&NVLINK);
    let known = [&ZONE].into_iter().chain(networks).chain([&HOSTNAME]);
    let known = (known.map(|key| SmolStr::new_static(key)).collect(), false);
    let mut best = (Vec::new(), false);
    for candidate in declared.chain([known]) {
        let candidate: (Vec<SmolStr>, bool) = candidate;
        if score(&candidate.0) > score(&best.0) {
            best = candidate;
        }
    }
    best
}
