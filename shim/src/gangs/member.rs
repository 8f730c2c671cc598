//! A pod's place in its gang.

use smol_str::{SmolStr, format_smolstr};

use super::topology::{Level, Reach};
use crate::objects::{Kind, Object, ObjectMeta, Pod, PriorityClass};
use crate::translate::{self, QUEUE};

/// As many pods as Kubernetes supports in a cluster.
pub(super) const MAX_MEMBERS: u32 = 150_000;
const HIGHEST_USER_PRIORITY: i32 = 1_000_000_000;

/// The cluster, as far as gangs depend on it.
pub trait Surroundings {
    fn find(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Object>;

    /// The objects of a kind in one namespace, which is empty for a kind that has none.
    fn list(&self, kind: Kind, namespace: &str) -> Vec<&Object>;

    /// Why objects of the kind cannot be read, if they cannot.
    fn fault(&self, kind: Kind) -> Option<String>;

    /// Whether an owner of this kind that was not found may yet turn up. A plain one is most likely no gang.
    fn awaits(&self, kind: Kind, is_plain: bool) -> bool;

    fn serves(&self, scheduler_name: &str) -> bool;
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Member {
    /// `NAMESPACE/KIND/NAME`.
    pub gang: String,
    pub source: Source,
    /// The UID of the workload that makes the gang, since another may come to have its name.
    pub owner: SmolStr,
    /// Finished pods make up only for members of their own role. Empty if any will do.
    pub role: SmolStr,
    pub rank: Option<u32>,
    /// The groups from the gang down to the pod's own. Empty in a gang declared by count alone.
    pub(super) path: Vec<Step>,
    pub wish: Wish,
    /// What the pod's group or owner asks for it.
    pub queue: Option<SmolStr>,
    pub priority_class: Option<SmolStr>,
    /// The PodGroups that it is in, its own first.
    pub pod_groups: Vec<(Kind, SmolStr)>,
}

/// Where a gang's declaration is to be found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Source {
    /// On some pod of the application.
    TaskGroups,
    /// On every member, or in a PodGroup.
    #[default]
    Declared,
    /// In the pod's owner.
    Derived,
    /// In an owner that has not been seen yet.
    Awaited,
    /// With the real members, for one of which this pod stands in.
    Placeholder,
}

/// What one member says of the whole gang.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Wish {
    /// 0 if it does not say.
    pub count: u32,
    pub(super) reach: Reach,
}

/// A declared membership.
pub(super) struct Claim {
    pub member: Member,
    /// The declaration says that members will come which its count leaves out.
    pub holds_more: bool,
}

/// One group on the way from a gang to a member.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Step {
    pub name: SmolStr,
    pub cut: Cut,
    pub level: Option<Level>,
    /// How many members under it are needed.
    pub min_members: u32,
    /// How many of the groups directly under it are needed. `None` means all.
    pub min_groups: Option<u32>,
}

/// How a step divides its members by rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Cut {
    #[default]
    Whole,
    /// Into runs of `size`, of which the first is short by `offset`.
    Slices { size: u32, offset: u32 },
    /// Into the first of each run of this many, and the others.
    Leaders(u32),
}

impl Member {
    pub(super) fn of(metadata: &ObjectMeta, kind: &str, name: &str, source: Source) -> Self {
        Self { gang: format!("{}/{kind}/{name}", metadata.namespace), source, ..Self::default() }
    }

    /// The name of the pod's own group.
    pub fn group(&self) -> SmolStr {
        let mut name = SmolStr::default();
        self.path.iter().for_each(|step| name = step.name_under(&name, self.rank.unwrap_or(0)));
        name
    }

    /// Whether its group depends on a rank that the pod does not show.
    pub fn lacks_rank(&self) -> bool {
        self.rank.is_none() && self.is_cut_by_rank()
    }

    pub fn is_cut_by_rank(&self) -> bool {
        self.path.iter().any(|step| step.cut != Cut::Whole)
    }

    /// Names the members among which its rank counts.
    pub fn ranked_among(&self) -> &str {
        self.path.last().map_or("", |step| &step.name)
    }

    /// The pod with the queue and priority that its group gives it, if that changes anything.
    pub fn dress(&self, pod: &Pod, around: &dyn Surroundings) -> Option<Pod> {
        let queue = self.queue.as_ref().filter(|_| translate::queue(pod).is_empty());
        let class = self.priority_class.as_ref().and_then(|name| {
            around.find(Kind::PriorityClass, "", name)?.downcast::<PriorityClass>()
        });
        // Admission, which guards the system's own classes, does not see a PodGroup's.
        let class = class.filter(|class| class.value <= HIGHEST_USER_PRIORITY);
        let mut pod = (queue.is_some() || class.is_some()).then(|| pod.clone())?;
        queue.into_iter().for_each(|it| pod.metadata.annotations.insert(QUEUE, it.clone()));
        pod.spec.priority = class.map(|class| class.value).or(pod.spec.priority);
        Some(pod)
    }
}

impl Step {
    pub fn named(name: impl Into<SmolStr>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// The full name of the group that holds this rank.
    pub fn name_under(&self, parent: &str, rank: u32) -> SmolStr {
        let (slash, name) = (if parent.is_empty() { "" } else { "/" }, &self.name);
        match self.cut {
            Cut::Slices { size, offset } => {
                format_smolstr!("{parent}{slash}{name}[{}]", rank.saturating_add(offset) / size)
            }
            Cut::Leaders(run) if rank.is_multiple_of(run) => {
                format_smolstr!("{parent}{slash}{name}[first]")
            }
            Cut::Whole | Cut::Leaders(_) => format_smolstr!("{parent}{slash}{name}"),
        }
    }

    /// The next rank after this one that is in another group.
    pub fn end_of(&self, rank: u32) -> u32 {
        match self.cut {
            Cut::Whole => u32::MAX,
            Cut::Leaders(run) if rank.is_multiple_of(run) => rank.saturating_add(1),
            Cut::Leaders(run) => rank.saturating_add(run - rank % run),
            Cut::Slices { size, offset } => {
                rank.saturating_add(size - rank.saturating_add(offset) % size)
            }
        }
    }
}

/// Checks a count of members, which may be 0.
pub(super) fn member_count(count: i64) -> Result<u32, String> {
    let checked = u32::try_from(count).ok().filter(|count| *count <= MAX_MEMBERS);
    checked.ok_or_else(|| format!("{count} is not between 0 and {MAX_MEMBERS}"))
}

/// Reads an annotation that holds a count of at least 1.
pub(super) fn count_in(metadata: &ObjectMeta, key: &str) -> Result<Option<u32>, String> {
    let Some(text) = metadata.annotations.text(key) else { return Ok(None) };
    let count: i64 = (text.trim().parse())
        .map_err(|_| malformed(key, &format!("{:?} is not a number", format!("{text:.64}"))))?;
    let checked = member_count(count).ok().filter(|count| *count > 0);
    let out_of_range = || malformed(key, &format!("{count} is not between 1 and {MAX_MEMBERS}"));
    checked.map(Some).ok_or_else(out_of_range)
}

pub(super) fn malformed(annotation: &str, cause: &str) -> String {
    format!("Annotation {annotation} is malformed: {cause}")
}

/// Finds an object in any version of its kind. The error says why it cannot be read.
pub(super) fn read<'a>(
    around: &'a dyn Surroundings,
    kind: Kind,
    namespace: &str,
    name: &str,
) -> Result<Option<&'a Object>, String> {
    let found = kind.versions().find_map(|version| around.find(version, namespace, name));
    let fault = match found {
        Some(object) => object.metadata().decoding_fault().map(str::to_owned),
        None => kind.versions().find_map(|version| around.fault(version)),
    };
    fault.map_or(Ok(found), |cause| Err(format!("{} {name} cannot be read: {cause}", kind.name())))
}
