//! The pods of a workload that are made from one template.

use std::borrow::Cow;
use std::collections::BTreeSet;

use smol_str::SmolStr;

use crate::objects::{LabelSelector, Pod, PodAffinityTerm, Requirement};

#[derive(Clone, Debug, Default)]
pub struct Role<'a> {
    pub name: SmolStr,
    pub template: Cow<'a, Pod>,
    /// Where the workload has the template, for errors. Empty if the operator supplies it.
    pub field: String,
    /// How many run at once.
    pub count: u32,
    /// How many of those the workload cannot do without. The others are elastic.
    pub min: u32,
    /// How many must succeed in all. With `None`, no more are made once one has.
    pub completions: Option<u32>,
    /// By the workload's status.
    pub succeeded: u32,
    /// The roles that the operator waits for before it creates this one.
    pub after: Vec<(SmolStr, Until)>,
    /// In each run of this many ranks, the others are created only once the first is bound.
    pub leader_every: Option<u32>,
    pub slice: Option<Slice>,
    /// Above the minimum, members are of use only in runs of this many ranks.
    pub elastic_run: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    Ready,
    Complete,
}

/// Runs of consecutive ranks that belong together, such as the pods of each Job of a JobSet.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    /// Roles that give the same name share their slices.
    pub name: SmolStr,
    pub size: u32,
    /// How many places of the first slice another role takes.
    pub offset: u32,
    /// A node label, within one value of which each must land.
    pub domain: Option<SmolStr>,
}

impl<'a> Role<'a> {
    /// All of them are needed, and are created at once.
    pub(super) fn new(name: &str, count: u32, template: &'a Pod, field: String) -> Self {
        Self { template: Cow::Borrowed(template), field, ..Self::without_template(name, count) }
    }

    pub(super) fn without_template(name: &str, count: u32) -> Self {
        Self { name: name.into(), count, min: count, completions: Some(count), ..Self::default() }
    }

    /// Whether the operator creates this rank only once an earlier one is bound.
    pub fn is_follower(&self, rank: u32) -> bool {
        self.leader_every.is_some_and(|run| !rank.is_multiple_of(run))
    }
}

/// Makes the roles' minimums add up to `total`, as far as their counts allow. Earlier roles go first.
pub(super) fn share_minimum(roles: &mut [Role], total: u32) {
    let mut left = total;
    for role in roles.iter_mut() {
        role.min = role.min.min(left);
        left -= role.min;
    }
    for role in roles {
        let more = role.count.saturating_sub(role.min).min(left);
        role.min += more;
        left -= more;
    }
}

/// Which roles run together: those that wait for the same roles to complete.
pub struct Stages(Vec<usize>);

impl Stages {
    pub fn of(roles: &[Role]) -> Self {
        let mut completed: Vec<BTreeSet<usize>> = Vec::with_capacity(roles.len());
        for (index, role) in roles.iter().enumerate() {
            let mut own = BTreeSet::new();
            for (name, until) in &role.after {
                if let Some(earlier) = roles[..index].iter().position(|it| it.name == *name) {
                    own.extend(&completed[earlier]);
                    own.extend((*until == Until::Complete).then_some(earlier));
                }
            }
            completed.push(own);
        }
        // A role that must be ready for a later one, and that none waits to end, runs with it.
        for (index, role) in roles.iter().enumerate().rev() {
            let is_awaited =
                |it: &usize| role.after.iter().any(|(name, _)| *name == roles[*it].name);
            for earlier in (0..index).filter(is_awaited) {
                let ends = completed.iter().any(|set| set.contains(&earlier));
                if !ends && completed[earlier].is_subset(&completed[index]) {
                    completed[earlier] = completed[index].clone();
                }
            }
        }
        let first_alike = |own| completed.iter().position(|other| other == own).unwrap_or(0);
        Self(completed.iter().map(first_alike).collect())
    }

    /// The first role of the stage that this one is in.
    pub fn first(&self, role: usize) -> usize {
        self.0[role]
    }

    /// Whether the role is created only once another of its own stage runs.
    pub fn is_late(&self, roles: &[Role], role: usize) -> bool {
        let is_awaited = |other: &Role| roles[role].after.iter().any(|it| it.0 == other.name);
        let mut stages = roles.iter().zip(&self.0);
        stages.any(|(other, stage)| *stage == self.0[role] && other.count > 0 && is_awaited(other))
    }
}

/// Keeps every pod with another value of `label` out of the pod's domain, as the webhooks of JobSet
/// and LeaderWorkerSet do.
pub(super) fn claim_domain(pod: &mut Pod, domain: &str, label: &str, value: SmolStr) {
    pod.metadata.labels.insert(label, value.clone());
    let rule = |operator: &str, values| Requirement {
        key: label.into(),
        operator: operator.into(),
        values,
    };
    let match_expressions = vec![rule("Exists", Vec::new()), rule("NotIn", vec![value])];
    pod.spec.affinity.get_or_insert_default().pod_anti_affinity.required.push(PodAffinityTerm {
        label_selector: Some(LabelSelector { match_expressions, ..Default::default() }),
        topology_key: domain.into(),
        ..Default::default()
    });
}
