//! One shape's claims, resolved against the storage objects as they stand.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::attach::{self, Handle};
use super::binding::{self, Unbound};
use super::migration::{BETA_REGION, BETA_ZONE, REGION, Rewritten, ZONE};
use super::reason::Reason;
use super::stocked::Stocked;
use super::storage::{Key, Part, Storage};
use crate::cluster::framework::{Check, Consulted, CopyLimit, ReasonSink, stop_at_first};
use crate::cluster::index::Context;
use crate::cluster::sleepers::Topic;
use crate::cluster::state::{ClusterState, Node, NodeSet, Shape, keep, reaches};
use crate::ids::{NodeId, PodId};
use crate::model::{Claim, ClaimUse, Labels, Name, Volume};

/// The labels that tie a volume to a zone or region, each with the one a node may have instead.
const ZONE_LABELS: [(&str, &str); 4] =
    [(BETA_ZONE, ZONE), (BETA_REGION, REGION), (ZONE, ZONE), (REGION, REGION)];

/// A fault in a claim that rules out every node. Earlier ones are reported first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ClaimFault {
    Missing(Name),
    NotYetCreated(Name),
    Lost { claim: Name, volume: Name },
    Deleting(Name),
    NotOwned { namespace: Name, claim: Name, pod: Name },
    Unbound { claim: Name, class: Name, class_exists: bool },
    VolumeMissing { claim: Name, volume: Name },
}

impl ClaimFault {
    pub(crate) fn claim(&self) -> &Name {
        match self {
            Self::Missing(claim) | Self::NotYetCreated(claim) | Self::Deleting(claim) => claim,
            Self::Lost { claim, .. }
            | Self::NotOwned { claim, .. }
            | Self::Unbound { claim, .. }
            | Self::VolumeMissing { claim, .. } => claim,
        }
    }

    /// Says which of kube-scheduler's passes over the claims finds it.
    fn pass(&self) -> u8 {
        match self {
            Self::Missing(_) => 0,
            Self::Unbound { .. } => 2,
            Self::VolumeMissing { .. } => 3,
            _ => 1,
        }
    }
}

pub(crate) struct Bound {
    pub(crate) claim: Name,
    pub(crate) volume: Option<Arc<Volume>>,
    pub(crate) rewritten: Option<Rewritten>,
    /// kube-scheduler does not check the zone labels of an ephemeral volume.
    ephemeral: bool,
}

impl Bound {
    /// Lists each zone or region label of the volume, with the values that it allows.
    pub(crate) fn zones(&self) -> impl Iterator<Item = ((&'static str, &'static str), Vec<&str>)> {
        let volume = self.volume.as_ref().filter(|_| !self.ephemeral);
        ZONE_LABELS.into_iter().filter_map(move |keys| {
            let zones: Vec<&str> = volume?.labels.get(keys.0)?.split("__").map(str::trim).collect();
            (!zones.contains(&"")).then_some((keys, zones))
        })
    }

    /// Whether the node is in the volume's zones. One with no zone labels at all is taken to be in a cluster of one zone.
    fn in_zone(&self, node: &Labels) -> bool {
        let matches = |((key, newer), zones): ((&str, &str), Vec<&str>)| {
            node.get(key).or(node.get(newer)).is_some_and(|zone| zones.contains(&zone.as_str()))
        };
        self.zones().all(matches) || ZONE_LABELS.iter().all(|(key, _)| node.get(key).is_none())
    }

    fn reaches(&self, storage: &Storage, node: &Node) -> bool {
        let Some(volume) = &self.volume else { return false };
        let rewritten = self.rewritten.as_ref().filter(|it| it.holds_on(storage, &node.name));
        reaches(rewritten.map(|it| &it.nodes).or(volume.required_nodes.as_ref()), &node.labels)
    }

    pub(super) fn serves(&self, storage: &Storage, node: &Node) -> bool {
        self.in_zone(&node.labels) && self.reaches(storage, node)
    }
}

#[derive(Default)]
pub(crate) struct VolumePlan {
    pub(crate) fault: Option<ClaimFault>,
    pub(crate) bound: Vec<Bound>,
    /// Those being provisioned already, then the others from smallest to largest.
    pub(crate) unbound: Vec<Unbound>,
    /// `ReadWriteOncePod` claims, and whether a placed pod uses each.
    pub(crate) exclusive: Vec<(Name, bool)>,
    /// Nothing provisions those, and no free volume is large enough for one of them.
    pub(super) is_exhausted: bool,
    /// What the plan rests on.
    parts: Vec<Part>,
    pub(super) handles: Vec<Handle>,
}

impl VolumePlan {
    pub(super) fn new(state: &ClusterState, storage: &Storage, shape: &Shape) -> Self {
        let mut plan = Self::default();
        let mut faults = Vec::new();
        for (position, used) in shape.rules.claims.iter().enumerate() {
            if shape.rules.claims[..position].contains(used) {
                continue;
            }
            let key = (shape.namespace.clone(), used.name.clone());
            let added = match storage.claim(&key, used) {
                Some(claim) => plan.add(state, storage, &key, used, claim),
                None if used.is_ephemeral() => Err(ClaimFault::NotYetCreated(used.name.clone())),
                None => Err(ClaimFault::Missing(used.name.clone())),
            };
            faults.extend(added.err());
            plan.parts.push(Part::Claim(key));
        }
        plan.fault = faults.into_iter().min_by_key(ClaimFault::pass);
        plan.unbound.sort_by_key(Unbound::turn);
        plan.is_exhausted = !plan.unbound.iter().any(Unbound::can_provision)
            && plan.unbound.iter().any(|claim| claim.has_no_volume(storage));
        plan.handles = attach::handles(storage, &shape.namespace, &shape.rules).collect();
        plan.handles.sort();
        plan.handles.dedup();
        if plan.fault.is_none() && !plan.handles.is_empty() {
            plan.parts.push(Part::Handles);
        }
        plan
    }

    /// Lists the classes of which a node must have a free volume.
    pub(super) fn stock_needed(&self) -> impl Iterator<Item = &Name> {
        self.unbound.iter().filter(|it| it.needs_free_volume()).map(|it| &it.claim.storage_class)
    }

    fn add(
        &mut self,
        state: &ClusterState,
        storage: &Storage,
        key: &Key,
        used: &ClaimUse,
        claim: &Arc<Claim>,
    ) -> Result<(), ClaimFault> {
        let (name, ephemeral) = (used.name.clone(), used.is_ephemeral());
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
            self.parts.push(Part::Volume(claim.volume.clone()));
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
        self.parts.push(Part::Class(claim.storage_class.clone()));
        match storage.classes.get(&claim.storage_class) {
            // An expected claim of a class that binds at once will have a volume that the class can give.
            Some(class)
                if (class.wait_for_first_consumer || claim.is_expected)
                    && claim.volume.is_empty() =>
            {
                self.parts.push(Part::Driver(class.provisioner.clone()));
                self.unbound.push(Unbound::new(state, storage, key, claim, class));
                Ok(())
            }
            class => Err(ClaimFault::Unbound {
                claim: name,
                class: claim.storage_class.clone(),
                class_exists: class.is_some(),
            }),
        }
    }
}

pub(crate) struct VolumeCheck<'a> {
    pub(super) storage: &'a Storage,
    pub(super) stocked: &'a Stocked,
    pub(super) shape: &'a Shape,
    pub(super) plan: &'a VolumePlan,
}

impl VolumeCheck<'_> {
    /// These bounds hold whatever other pods do and whichever nodes migrate.
    fn lasting_bounds(&self, cx: Context, mut bound: impl FnMut(NodeSet)) {
        if self.plan.fault.is_some() {
            return bound(cx.state.no_nodes());
        }
        let reached = |bound: &Bound| {
            let mut nodes = cx.reached(bound.volume.as_ref()?.required_nodes.as_ref()?);
            bound.rewritten.iter().for_each(|it| nodes.union_with(&cx.reached(&it.nodes)));
            Some(nodes)
        };
        self.plan.bound.iter().filter_map(reached).for_each(bound);
    }

    /// Whether [`check`](Self::check) finds on every node that no volume is free, and nothing else.
    pub(super) fn lacks_only_free_volumes(&self) -> bool {
        let VolumePlan { fault, bound, exclusive, is_exhausted, handles, unbound: _, parts: _ } =
            self.plan;
        let has_no_others =
            bound.is_empty() && handles.is_empty() && self.shape.rules.disks.is_empty();
        *is_exhausted && fault.is_none() && exclusive.is_empty() && has_no_others
    }

    pub(super) fn check(
        &self,
        state: &ClusterState,
        id: NodeId,
        held: &[PodId],
        sink: &mut impl ReasonSink<Reason>,
    ) -> ControlFlow<()> {
        let (&Self { storage, shape, plan, .. }, node) = (self, state.node(id));
        sink.fail_if(plan.fault.is_some(), Reason::Fault)?;

        let shares_disk = shape.rules.disks.iter().any(|ours| {
            let neighbours = storage.users.on(id).iter().chain(held);
            let mut theirs = neighbours.flat_map(|pod| &state.pod_shape(*pod).rules.disks);
            theirs.any(|theirs| attach::conflict(ours, theirs))
        });
        sink.fail_if(shares_disk, Reason::DiskInUse)?;

        let held_for_another = |claim: &Name| {
            held.iter().map(|pod| state.profile_of(*pod)).any(|other| {
                other.namespace == shape.namespace
                    && other.rules.claims.iter().any(|used| used.name == *claim)
            })
        };
        let taken = plan.exclusive.iter().any(|(claim, in_use)| *in_use || held_for_another(claim));
        sink.fail_if(taken, Reason::ClaimInUse)?;

        // A held pod may bring the very volume that is wanted, but it may also never come.
        let is_over = |held| attach::exceeds_limit(state, storage, id, &plan.handles, held);
        sink.fail_if(is_over(&[]) || !held.is_empty() && is_over(held), Reason::AttachLimit)?;
        if let Some(volume) = attach::lacks_driver(storage, &node.name, &plan.handles) {
            sink(Reason::NoDriver(volume))?;
        }
        if let Some(bound) = plan.bound.iter().find(|bound| !bound.reaches(storage, node)) {
            sink(if bound.volume.is_some() { Reason::Affinity } else { Reason::VolumeMissing })?;
        }
        if plan.is_exhausted {
            sink(Reason::NoVolumeToBind)?;
        } else if let Err(reason) = binding::choose(storage, &plan.unbound, node) {
            sink(reason)?;
        }
        sink.fail_if(!plan.bound.iter().all(|bound| bound.in_zone(&node.labels)), Reason::Zone)
    }
}

impl<'a> Check<'a> for VolumeCheck<'_> {
    const SUBJECT: &'static str = "volumes";
    const CONSULTED: Consulted = Consulted::Always;

    fn passes(&self, cx: Context, node: NodeId, held: &[PodId]) -> bool {
        self.check(cx.state, node, held, &mut stop_at_first).is_continue()
    }

    fn bounds(&self, cx: Context, mut bound: impl FnMut(NodeSet)) {
        if self.plan.is_exhausted {
            return bound(cx.state.no_nodes());
        }
        let stocked = self.plan.stock_needed().filter_map(|class| self.stocked.nodes(class));
        stocked.cloned().for_each(&mut bound);
        self.lasting_bounds(cx, bound);
    }

    fn keep_candidates(&self, cx: Context, nodes: &mut NodeSet) {
        // A pod gives a volume back only if its claim is not bound to it yet.
        if self.plan.is_exhausted && self.storage.assumed.is_empty() {
            return nodes.clear();
        }
        self.lasting_bounds(cx, |bound| nodes.intersect_with(&bound));
        let is_zonal = |bound: &&Bound| bound.zones().next().is_some() || bound.rewritten.is_some();
        for bound in self.plan.bound.iter().filter(is_zonal) {
            keep(nodes, |node| bound.serves(self.storage, cx.state.node(node)));
        }
    }

    fn watch(&self, cx: Context, nodes: &mut NodeSet, topics: &mut Vec<Topic>) {
        self.lasting_bounds(cx, |bound| nodes.intersect_with(&bound));
        topics.extend(self.plan.parts.iter().map(Topic::of));
    }

    fn limit_copies(&mut self, _: Context<'a>, _: u32) -> CopyLimit<'a> {
        CopyLimit::Unknown
    }
}
