//! The workloads whose pods start together, with one adapter for each kind.
//!
//! An adapter says which roles its workload has, in what order the operator creates them, and how a
//! pod shows its role. The live shim derives gangs from that, and `simulate` makes pods.

mod job;
mod jobset;
mod kubeflow;
mod leader_worker_set;
mod ray;
mod role;
mod spark;
mod stateful_set;
mod train_job;
mod volcano;

use smol_str::SmolStr;

pub use job::{CronJob, Job, JobSpec};
pub use jobset::JobSet;
pub use kubeflow::KubeflowJob;
pub use leader_worker_set::LeaderWorkerSet;
pub use ray::{RayCluster, RayJob};
pub use role::{Role, Slice, Stages, Until};
pub use spark::SparkApplication;
pub use stateful_set::StatefulSet;
pub use train_job::{TrainJob, TrainingRuntime};
pub use volcano::VolcanoJob;

use super::{Condition, Kind, Object, ObjectMeta, OwnerReference, Pod};

/// More than any operator's users bring, and few enough to go through for each pod.
const MAX_ROLES: usize = 256;

pub trait Adapter {
    /// Its roles, in order of rank. The error is a field and what is wrong with it.
    fn roles(&self) -> Result<Vec<Role<'_>>, String>;

    /// Where a pod of this workload stands in it. `None` for a helper that is in no role.
    fn position(&self, pod: &Pod) -> Option<Position>;

    /// Gives a pod, made from the role's template, what the operator adds: a name, labels and an
    /// owner. An owner with no kind is the workload itself.
    fn stamp(&self, copy: u32, role: &Role, rank: u32, pod: &mut Pod);

    fn traits(&self) -> Traits<'_>;
}

/// What holds for a workload as a whole.
#[derive(Clone, Debug, Default)]
pub struct Traits<'a> {
    pub is_suspended: bool,
    pub has_ended: bool,
    /// It is a gang only if `berth.dev/gang` says so.
    pub is_opt_in: bool,
    /// It may run with fewer pods than it asks for, as when it has been scaled up.
    pub is_resizable: bool,
    /// How many times its roles are repeated, each time as a gang of its own. `None` means once.
    pub copies: Option<u32>,
    /// A node label, within one value of which each copy must land.
    pub domain: Option<&'a str>,
    pub queue: &'a str,
    /// A field that bears on placement and that Berth does not follow.
    pub ignored: Option<&'static str>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Position {
    pub role: SmolStr,
    pub rank: Option<u32>,
    pub copy: u32,
    /// Differs between pods that never run together, such as those before and after a restart.
    pub attempt: SmolStr,
    /// The role's size when the pod was made, if the workload may say otherwise by now.
    pub size: Option<u32>,
}

impl Object {
    pub fn adapter(&self) -> Option<&dyn Adapter> {
        Some(match self {
            Self::Job(it) => &**it,
            Self::StatefulSet(it) => &**it,
            Self::JobSet(it) => &**it,
            Self::LeaderWorkerSet(it) => &**it,
            Self::RayCluster(it) => &**it,
            Self::RayJob(it) => &**it,
            Self::PyTorchJob(it)
            | Self::TfJob(it)
            | Self::XgBoostJob(it)
            | Self::PaddleJob(it)
            | Self::JaxJob(it)
            | Self::MpiJob(it)
            | Self::MpiJobV1(it) => &**it,
            Self::SparkApplication(it) => &**it,
            Self::VolcanoJob(it) => &**it,
            _ => return None,
        })
    }
}

impl Kind {
    /// The kinds that have an adapter.
    pub const WORKLOADS: [Self; 15] = [
        Self::StatefulSet,
        Self::Job,
        Self::JobSet,
        Self::LeaderWorkerSet,
        Self::RayCluster,
        Self::RayJob,
        Self::PyTorchJob,
        Self::TfJob,
        Self::XgBoostJob,
        Self::PaddleJob,
        Self::JaxJob,
        Self::MpiJob,
        Self::MpiJobV1,
        Self::SparkApplication,
        Self::VolcanoJob,
    ];

    /// This kind in each version that Berth reads.
    pub fn versions(self) -> impl Iterator<Item = Self> {
        let is_same = move |it: &Self| it.name() == self.name() && it.group() == self.group();
        Self::ALL.iter().copied().filter(is_same)
    }

    pub fn group(self) -> &'static str {
        group_of(self.api_version())
    }
}

fn group_of(api_version: &str) -> &str {
    api_version.rsplit_once('/').map_or("", |(group, _)| group)
}

/// The adapter's roles, if there are not too many and each waits only for others of them.
pub fn checked_roles(adapter: &dyn Adapter) -> Result<Vec<Role<'_>>, String> {
    let roles = adapter.roles()?;
    if roles.len() > MAX_ROLES {
        return Err(format!("it has {} roles, and the limit is {MAX_ROLES}", roles.len()));
    }
    for (index, role) in roles.iter().enumerate() {
        if roles[..index].iter().any(|earlier| earlier.name == role.name) {
            return Err(format!("two roles are named {:?}", role.name));
        }
        let is_other =
            |name: &SmolStr| *name != role.name && roles.iter().any(|it| it.name == *name);
        if let Some((name, _)) = role.after.iter().find(|(name, _)| !is_other(name)) {
            return Err(format!("{:?} depends on {name:?}, which is no other role", role.name));
        }
    }
    Ok(roles)
}

/// The way up from a pod, or from a workload that another one made.
#[derive(Default)]
pub struct Lineage<'a> {
    /// The highest workload that was found.
    pub top: Option<&'a Object>,
    /// The one above it, or above the pod, that was not.
    pub missing: Option<(Kind, SmolStr)>,
}

/// Follows an object's owners. `find` looks a workload up in the object's namespace.
pub fn lineage<'a>(
    metadata: &ObjectMeta,
    find: impl Fn(Kind, &str) -> Option<&'a Object>,
) -> Lineage<'a> {
    // A RayJob's submitter is two steps below it. The bound ends a circle of owners.
    const MAX_STEPS: usize = 3;
    let mut lineage = Lineage::default();
    let mut next = labelled_owner(metadata).or_else(|| controller(metadata));
    for _ in 0..MAX_STEPS {
        let Some((kind, name)) = next else { break };
        // What a RayJob makes may bear its name, and need not be there to lead to it.
        let is_rays = matches!(kind, Kind::Job | Kind::RayCluster);
        let found = kind.versions().find_map(|version| find(version, &name));
        let Some(found) = found.or_else(|| is_rays.then(|| find(Kind::RayJob, &name))?) else {
            lineage.missing = Some((kind, name));
            break;
        };
        lineage.top = Some(found);
        next = controller(found.metadata());
    }
    lineage
}

/// The workload that an operator names in a label, where Jobs, StatefulSets or pods lie between.
fn labelled_owner(metadata: &ObjectMeta) -> Option<(Kind, SmolStr)> {
    let labels = &metadata.labels;
    let is_launcher = labels.text(kubeflow::JOB_ROLE) == Some("launcher");
    [
        (Kind::JobSet, labels.text(jobset::NAME)),
        (Kind::LeaderWorkerSet, labels.text(leader_worker_set::NAME)),
        (Kind::SparkApplication, labels.text(spark::NAME)),
        (Kind::MpiJob, labels.text(kubeflow::NAME).filter(|_| is_launcher)),
    ]
    .into_iter()
    .find_map(|(kind, name)| Some((kind, name?.into())))
}

/// The workload that controls an object.
pub fn controller(metadata: &ObjectMeta) -> Option<(Kind, SmolStr)> {
    let owner = metadata.controller().or(metadata.owner_references.first())?;
    let is_meant = |kind: &Kind| {
        kind.name() == owner.kind
            && (owner.api_version.is_empty() || kind.group() == group_of(&owner.api_version))
    };
    Some((Kind::WORKLOADS.into_iter().find(is_meant)?, owner.name.clone()))
}

/// Names a pod and its controller. With no kind, that is the workload itself.
fn name_and_own(pod: &mut Pod, name: SmolStr, owner: Option<(Kind, &str)>) {
    pod.metadata.name = name;
    let mut reference = OwnerReference { controller: true, ..Default::default() };
    if let Some((kind, name)) = owner {
        reference.api_version = kind.api_version().into();
        (reference.kind, reference.name) = (kind.name().into(), name.into());
    }
    pod.metadata.owner_references = vec![reference].into();
}

/// A label, or else an annotation, that holds a number.
fn number(pod: &Pod, key: &str) -> Option<u32> {
    pod.metadata.labels.text(key).or_else(|| pod.metadata.annotations.text(key))?.parse().ok()
}

fn holds_any(conditions: &[Condition], kinds: &[&str]) -> bool {
    conditions.iter().any(|it| it.status == "True" && kinds.contains(&it.kind.as_str()))
}
