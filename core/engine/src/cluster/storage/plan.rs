//! One shape's claims, resolved against the storage objects as they stand.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::attach::{self, Handle};
use super::binding::{self, Unbound};
use super::migration::{BETA_REGION, BETA_ZONE, REGION, Rewritten, ZONE};
use super::{Key, Topic};
use crate::cluster::nodes::NodeIndex;
use crate::cluster::nodes::matching::reaches;
use crate::cluster::obstacle::{Obstacle, Verdict};
use crate::cluster::pods::Shape;
use crate::cluster::{ClusterState, NodeSet, members};
use crate::ids::{NodeId, PodId};
use crate::model::{Claim, ClaimUse, Labels, Name, Volume, VolumeChoice};

/// The labels that tie a volume to a zone or region, each with the one a node may have instead.
const ZONE_LABELS: [(&str, &str); 4] =
    [(BETA_ZONE, ZONE), (BETA_REGION, REGION), (ZONE, ZONE), (REGION, REGION)];

pub(super) fn is_ephemeral(used: &ClaimUse) -> bool {
    !used.owner_uid.is_empty() || !used.owner_name.is_empty()
}

/// A fault in a claim that rules out every node. Earlier ones are reported first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::cluster) enum ClaimFault {
    Missing(Name),
    NotYetCreated(Name),
    Lost { claim: Name, volume: Name },
    Deleting(Name),
    NotOwned { namespace: Name, claim: Name, pod: Name },
    Unbound { claim: Name, class: Name, class_exists: bool },
    VolumeMissing { claim: Name, volume: Name },
}

impl ClaimFault {
    pub(in crate::cluster) fn claim(&self) -> &Name {
        match self {
            Self::Missing(claim) | Self::NotYetCreated(claim) | Self::Deleting(claim) => claim,
            Self::Lost { claim, .. }
            | Self::NotOwned { claim, .. }
            | Self::Unbound { claim, .. }
            | Self::VolumeMissing { claim, .. } => claim,
        }
    }

    /// Which of kube-scheduler's passes over the claims finds it.
    fn pass(&self) -> u8 {
        match self {
            Self::Missing(_) => 0,
            Self::Unbound { .. } => 2,
            Self::VolumeMissing { .. } => 3,
            _ => 1,
        }
    }
}

/// In kube-scheduler's words.
impl fmt::Display for ClaimFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(claim) => write!(f, "persistentvolumeclaim {claim:?} not found"),
            Self::NotYetCreated(claim) => {
                write!(
                    f,
                    "waiting for ephemeral volume controller to create the persistentvolumeclaim {claim:?}"
                )
            }
            Self::Lost { claim, volume } => {
                write!(
                    f,
                    "persistentvolumeclaim {claim:?} bound to non-existent persistentvolume {volume:?}"
                )
            }
            Self::Deleting(claim) => write!(f, "persistentvolumeclaim {claim:?} is being deleted"),
            Self::NotOwned { namespace, claim, pod } => {
                write!(
                    f,
                    "PVC {namespace}/{claim} was not created for pod {namespace}/{pod} (pod is not owner)"
                )
            }
            Self::Unbound { .. } => f.write_str("pod has unbound immediate PersistentVolumeClaims"),
            Self::VolumeMissing { volume, .. } => {
                write!(f, "persistentvolume {volume:?} not found")
            }
        }
    }
}

pub(in crate::cluster) struct Bound {
    pub(in crate::cluster) claim: Name,
    pub(in crate::cluster) volume: Option<Arc<Volume>>,
    pub(in crate::cluster) rewritten: Option<Rewritten>,
    /// kube-scheduler does not check the zone labels of an ephemeral volume.
    ephemeral: bool,
}

impl Bound {
    /// Each zone or region label of the volume, with the values that it allows.
    pub(in crate::cluster) fn zones(
        &self,
    ) -> impl Iterator<Item = ((&'static str, &'static str), Vec<&str>)> {
        let volume = self.volume.as_ref().filter(|_| !self.ephemeral);
        ZONE_LABELS.into_iter().filter_map(move |keys| {
            let zones: Vec<&str> = volume?.labels.get(keys.0)?.split("__").map(str::trim).collect();
            (!zones.contains(&"")).then_some((keys, zones))
        })
    }

    /// A node with no zone labels at all is taken to be in a cluster of one zone.
    pub(in crate::cluster) fn in_zone(&self, node: &Labels) -> bool {
        let matches = |((key, newer), zones): ((&str, &str), Vec<&str>)| {
            node.get(key).or(node.get(newer)).is_some_and(|zone| zones.contains(&zone.as_str()))
        };
        self.zones().all(matches) || ZONE_LABELS.iter().all(|(key, _)| node.get(key).is_none())
    }

    pub(in crate::cluster) fn reaches(&self, state: &ClusterState, node: NodeId) -> bool {
        let (Some(volume), node) = (&self.volume, state.node(node)) else { return false };
        let rewritten =
            self.rewritten.as_ref().filter(|it| it.holds_on(&state.storage, &node.name));
        reaches(rewritten.map(|it| &it.nodes).or(volume.required_nodes.as_ref()), &node.labels)
    }
}

#[derive(Default)]
pub(in crate::cluster) struct VolumePlan {
    pub(in crate::cluster) fault: Option<ClaimFault>,
    pub(in crate::cluster) bound: Vec<Bound>,
    /// Those being provisioned already, then the others from smallest to largest.
    pub(in crate::cluster) unbound: Vec<Unbound>,
    /// `ReadWriteOncePod` claims, and whether a placed pod uses each.
    pub(in crate::cluster) exclusive: Vec<(Name, bool)>,
    pub(in crate::cluster) topics: Vec<Topic>,
    handles: Vec<Handle>,
}

impl VolumePlan {
    fn new(state: &ClusterState, shape: &Shape) -> Self {
        let mut plan = Self::default();
        let mut faults = Vec::new();
        for (position, used) in shape.rules.claims.iter().enumerate() {
            if shape.rules.claims[..position].contains(used) {
                continue;
            }
            let key = (shape.namespace.clone(), used.name.clone());
            let added = match state.storage.claims.get(&key) {
                Some(claim) => plan.add(state, &key, used, claim),
                None if is_ephemeral(used) => Err(ClaimFault::NotYetCreated(used.name.clone())),
                None => Err(ClaimFault::Missing(used.name.clone())),
            };
            faults.extend(added.err());
            plan.topics.push(Topic::Claim(key));
        }
        plan.fault = faults.into_iter().min_by_key(ClaimFault::pass);
        plan.unbound.sort_by_key(Unbound::turn);
        plan.handles = attach::handles(&state.storage, shape).collect();
        plan.handles.sort();
        plan.handles.dedup();
        if plan.fault.is_none() && !plan.handles.is_empty() {
            plan.topics.push(Topic::Handles);
        }
        plan
    }

    fn add(
        &mut self,
        state: &ClusterState,
        key: &Key,
        used: &ClaimUse,
        claim: &Arc<Claim>,
    ) -> Result<(), ClaimFault> {
        let (storage, name, ephemeral) = (&state.storage, used.name.clone(), is_ephemeral(used));
        if claim.lost {
            return Err(ClaimFault::Lost { claim: name, volume: claim.volume.clone() });
        }
        if claim.deleting {
            return Err(ClaimFault::Deleting(name));
        }
        if ephemeral && claim.owner_uid != used.owner_uid {
            return Err(ClaimFault::NotOwned {
                namespace: key.0.clone(),
                claim: name,
                pod: used.owner_name.clone(),
            });
        }
        if !ephemeral && claim.access_modes.iter().any(|mode| mode == "ReadWriteOncePod") {
            let in_use = storage
                .mounts_of(key)
                .any(|mount| !mount.ephemeral && state.is_present(mount.node));
            self.exclusive.push((name.clone(), in_use));
        }
        if claim.bound && !claim.volume.is_empty() {
            self.topics.push(Topic::Volume(claim.volume.clone()));
            let volume = storage.volume(&claim.volume).cloned();
            if volume.is_none() && !ephemeral {
                return Err(ClaimFault::VolumeMissing {
                    claim: name,
                    volume: claim.volume.clone(),
                });
            }
            let rewritten = volume.as_deref().and_then(Rewritten::of);
            self.bound.push(Bound { claim: name, volume, rewritten, ephemeral });
            return Ok(());
        }
        self.topics.push(Topic::Class(claim.storage_class.clone()));
        match storage.classes.get(&claim.storage_class) {
            Some(class) if class.wait_for_first_consumer && claim.volume.is_empty() => {
                self.topics.push(Topic::Driver(class.provisioner.clone()));
                self.unbound.push(Unbound::new(state, key, claim, class));
                Ok(())
            }
            class => Err(ClaimFault::Unbound {
                claim: name,
                class: claim.storage_class.clone(),
                class_exists: class.is_some(),
            }),
        }
    }

    /// Leaves out `fault`, which holds for every node alike.
    pub(in crate::cluster) fn check(
        &self,
        state: &ClusterState,
        shape: &Shape,
        id: NodeId,
        held: &[PodId],
        verdict: &mut impl Verdict,
    ) -> ControlFlow<()> {
        let node = state.node(id);
        let neighbours =
            || state.load(id).attached.iter().chain(held).map(|pod| state.pod_shape(*pod));
        let disks = &shape.rules.disks;
        let shares_disk = |other: &Shape| {
            disks
                .iter()
                .any(|ours| other.rules.disks.iter().any(|theirs| attach::conflict(ours, theirs)))
        };
        verdict.fail_if(!disks.is_empty() && neighbours().any(shares_disk), Obstacle::DiskInUse)?;

        let held_for_another = |claim: &Name| {
            let mut others = held.iter().map(|pod| state.pod_shape(*pod));
            others.any(|other| {
                other.namespace == shape.namespace
                    && other.rules.claims.iter().any(|used| used.name == *claim)
            })
        };
        let taken = self.exclusive.iter().any(|(claim, in_use)| *in_use || held_for_another(claim));
        verdict.fail_if(taken, Obstacle::ClaimInUse)?;

        // A held pod may bring the very volume that is wanted, but it may also never come.
        let over_limit_with = |held| attach::exceeds_limit(state, id, &self.handles, held);
        let over_limit = over_limit_with(&[]) || !held.is_empty() && over_limit_with(held);
        verdict.fail_if(over_limit, Obstacle::AttachLimit)?;
        if let Some(bound) = self.bound.iter().find(|bound| !bound.reaches(state, id)) {
            verdict(if bound.volume.is_some() {
                Obstacle::VolumeAffinity
            } else {
                Obstacle::VolumeMissing
            })?;
        }
        if let Err(obstacle) = binding::choose(&self.unbound, node) {
            verdict(obstacle)?;
        }
        verdict.fail_if(
            !self.bound.iter().all(|bound| bound.in_zone(&node.labels)),
            Obstacle::VolumeZone,
        )
    }

    /// Sets outside which no node passes, whatever other pods do and whichever nodes migrate.
    pub(in crate::cluster) fn bounds(
        &self,
        state: &ClusterState,
        index: &mut NodeIndex,
    ) -> Vec<NodeSet> {
        if self.fault.is_some() {
            return vec![state.no_nodes()];
        }
        let reached = |bound: &Bound| {
            let mut nodes = index.reached(state, bound.volume.as_ref()?.required_nodes.as_ref()?);
            if let Some(rewritten) = &bound.rewritten {
                nodes.union_with(&index.reached(state, &rewritten.nodes));
            }
            Some(nodes)
        };
        self.bound.iter().filter_map(reached).collect()
    }

    /// Drops the nodes that are within `bounds` and yet outside the bound volumes' zones.
    pub(in crate::cluster) fn keep_in_zone(&self, state: &ClusterState, nodes: &mut NodeSet) {
        let is_zonal = |bound: &&Bound| bound.zones().next().is_some() || bound.rewritten.is_some();
        for bound in self.bound.iter().filter(is_zonal) {
            let is_inside =
                |node| bound.in_zone(&state.node(node).labels) && bound.reaches(state, node);
            let outside: Vec<NodeId> = members(nodes).filter(|node| !is_inside(*node)).collect();
            outside.into_iter().for_each(|node| nodes.remove(node.index()));
        }
    }

    /// Empty if the claims cannot all be met on that node.
    pub(super) fn choices(&self, state: &ClusterState, node: NodeId) -> Vec<VolumeChoice> {
        binding::choose(&self.unbound, state.node(node)).unwrap_or_default()
    }
}

/// The plan made last, which the next call usually wants again.
#[derive(Default)]
pub(in crate::cluster) struct LastPlan {
    made_for: Option<(Arc<Shape>, u64, u64)>,
    plan: VolumePlan,
}

impl LastPlan {
    pub(in crate::cluster) fn of(
        &mut self,
        state: &ClusterState,
        shape: &Arc<Shape>,
    ) -> &VolumePlan {
        let (revision, layout) = (state.storage.revision, state.layout_version);
        let current = matches!(&self.made_for, Some((made, r, l)) if Arc::ptr_eq(made, shape) && (*r, *l) == (revision, layout));
        if !current {
            self.plan = VolumePlan::new(state, shape);
            self.made_for = Some((shape.clone(), revision, layout));
        }
        &self.plan
    }
}
