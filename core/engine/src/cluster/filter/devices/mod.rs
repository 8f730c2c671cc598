//! Dynamic Resource Allocation: a pod's claims, against the devices that each node reaches.
//!
//! | Module | Holds |
//! |---|---|
//! | `pool`, `inventory`, `claims` | The facts, and the books of what is taken |
//! | `prefetch` | Reading them ahead |
//! | `selector` | CEL |
//! | `need`, `wants` | What a shape asks for, and the devices that match it |
//! | `scene`, `search` | The problem that this poses on one node, and its solution |
//! | `answers` | Those solutions, kept until the node changes |
//! | `check`, `shortfall`, `explain`, `remedies` | The filter's contract |
//! | `charges`, `mix`, `room`, `view` | What queues, packing and readers need to know |

mod answers;
mod charges;
mod check;
mod claims;
mod explain;
mod inventory;
mod mix;
mod need;
mod pool;
mod prefetch;
mod remedies;
mod room;
mod scene;
mod search;
mod selector;
mod shortfall;
mod view;
mod wants;

use std::cell::RefCell;
use std::sync::Arc;

use answers::{Answers, Change};
pub(crate) use charges::{DeviceFlavor, FlavorLimit};
use check::DeviceCheck;
use claims::Claims;
use inventory::{Holder, Inventory, News};
use mix::Mix;
pub(crate) use mix::PodSize;
use need::{Need, distinct};
pub(crate) use pool::WHOLE;
pub(crate) use room::{Parts, Room, Rooms};
use scene::Scene;
pub(crate) use view::Prospects;

use super::Filters;
use crate::cluster::framework::{ClusterEvent, Coupling, Filter, NodeRule, PlacedPod};
use crate::cluster::index::Context;
use crate::cluster::sleepers::{Sleepers, Topic};
use crate::cluster::state::{ClusterState, Shape};
use crate::ids::{NodeId, PodId, ResourceId, ShapeId};
use crate::model::{
    Assignment, ChosenFor, DeviceChoice, DeviceClaim, DeviceClaimUse, Name, ObjectBody, Profile,
    Rules, SharedObject, snug,
};

/// Topics: a change to what is published or to a device that several nodes reach, and a share that is
/// taken, which may leave a full device out of "all".
const ANY_DEVICE: &str = "any device";
const ANY_SHARE: &str = "any share";
/// Users' expressions and the evaluator's errors are cut to this many characters in a message.
const MAX_QUOTED: usize = 160;

#[derive(Default)]
pub(crate) struct Devices {
    inventory: Inventory,
    claims: Claims,
    answers: Answers,
    mix: Mix,
    flavors: Arc<[DeviceFlavor]>,
    pub(in crate::cluster) limits: Vec<FlavorLimit>,
    pub(in crate::cluster) changes: DeviceChanges,
}

/// What the scheduler must act on. Pods may have moved or gone since.
#[derive(Default)]
pub(crate) struct DeviceChanges {
    /// Where an object has freed devices.
    pub(crate) freed: Vec<NodeId>,
    /// Placed pods whose devices have gone, or are another claim's too.
    pub(crate) overtaken: Vec<PodId>,
    /// Pods whose devices cost something else than they did.
    pub(crate) recharged: Vec<PodId>,
}

fn claim_topic(namespace: &Name, name: &Name) -> Topic {
    Topic::of(("device claim", namespace, name))
}

/// Fits text that a user wrote into a message.
fn one_line(text: &str) -> String {
    let words =
        text.split(|it: char| it.is_whitespace() || it.is_control()).filter(|it| !it.is_empty());
    let line = Vec::from_iter(words).join(" ");
    line.char_indices()
        .nth(MAX_QUOTED)
        .map_or(line.clone(), |(end, _)| format!("{}...", &line[..end]))
}

impl Filter for Devices {
    type Check<'a> = DeviceCheck<'a>;

    fn node_rule(_: &Rules) -> impl NodeRule {}

    fn coupling(_: &Rules) -> Coupling<'_> {
        Coupling::default()
    }

    fn generalise(&self, profile: &Profile, rules: &mut Arc<Rules>) {
        if !profile.rules.device_claims.is_empty() {
            self.claims.generalise(profile, rules);
        }
    }

    fn fork(&self) -> Self {
        Self {
            inventory: self.inventory.clone(),
            claims: self.claims.clone(),
            answers: self.answers.fork(),
            mix: self.mix.fork(),
            flavors: self.flavors.clone(),
            ..Self::default()
        }
    }

    #[inline]
    fn observe(&mut self, cx: Context, event: ClusterEvent, sleepers: &mut Sleepers) {
        match event {
            ClusterEvent::Placed(it) | ClusterEvent::Removed(it) => {
                if !(self.answers.is_empty()
                    && it.assignment.devices.is_empty()
                    && it.shape.rules.device_claims.is_empty())
                {
                    self.moved(cx, it, matches!(event, ClusterEvent::Placed(_)), sleepers);
                }
            }
            ClusterEvent::Settled(pod) => {
                if !self.inventory.classes.is_empty() || self.claims.user(pod).is_some() {
                    self.settle(cx, pod, sleepers);
                }
            }
            ClusterEvent::PodAdded(pod, profile) if !profile.rules.device_claims.is_empty() => {
                self.claims.add_user(pod, profile, &mut self.inventory);
                // A pod that had a claim to itself now shares it.
                let shared = self.claims.of_pod(pod).filter(|it| it.users.len() == 2);
                rekey_waiting(
                    cx,
                    shared.flat_map(|it| &it.users).filter(|it| **it != pod),
                    sleepers,
                );
                self.publish(cx, sleepers);
            }
            ClusterEvent::NodeChanged { node, .. } | ClusterEvent::NodeResized(node) => {
                self.inventory.relink(cx, node);
                self.publish(cx, sleepers);
            }
            ClusterEvent::PodAdded(..)
            | ClusterEvent::PodRemoved(_)
            | ClusterEvent::Terminating(..)
            | ClusterEvent::Reshaped(..)
            | ClusterEvent::InGang(..)
            | ClusterEvent::ShapeAdded(..)
            | ClusterEvent::ShapeRemoved(..)
            | ClusterEvent::NamespaceChanging(_)
            | ClusterEvent::TopologiesDropped => {}
        }
    }

    fn store(&mut self, cx: Context, object: &SharedObject, sleepers: &mut Sleepers) -> bool {
        let SharedObject { namespace, name, deleted, body } = object;
        let (inventory, selectors) = (&mut self.inventory, &mut self.answers.selectors);
        let is_changed = match body {
            ObjectBody::DeviceClass(it) => {
                let is_changed = inventory.set_class(name, (!deleted).then_some(it), selectors);
                if is_changed {
                    self.answers.clear();
                    sleepers.topic_changed(Topic::of(ANY_DEVICE));
                }
                is_changed
            }
            ObjectBody::DeviceSlice(it) => {
                inventory.set_slice(cx, name, (!deleted).then_some(it), selectors)
            }
            ObjectBody::DeviceTaintRule(it) => {
                inventory.set_rule(name, (!deleted).then_some(it), selectors)
            }
            ObjectBody::DeviceClaim(it) => {
                return self.store_claim(
                    cx,
                    (namespace.clone(), name.clone()),
                    (!deleted).then_some(it),
                    sleepers,
                );
            }
            ObjectBody::DeviceClaimTemplate(it) => {
                let (templates, key) =
                    (&mut self.claims.templates, (namespace.clone(), name.clone()));
                let old = if *deleted {
                    templates.remove(&key)
                } else {
                    templates.insert(key, it.clone())
                };
                sleepers.topic_changed(claim_topic(namespace, name));
                old.as_ref() != (!deleted).then_some(it)
            }
            _ => return false,
        };
        self.report(None);
        self.publish(cx, sleepers);
        is_changed
    }

    #[inline]
    fn prepare<'a>(&'a mut self, cx: Context<'a>, shape: ShapeId) -> Option<DeviceCheck<'a>> {
        let shape = cx.state.shape(shape);
        cx.state.has_devices(shape).then(|| self.check(cx, shape))
    }

    #[inline]
    fn assign(&mut self, cx: Context, pod: PodId, node: NodeId, assignment: &mut Assignment) {
        if cx.state.asks_for_devices(pod) {
            assignment.devices = self.choices(cx, pod, node);
        }
    }
}

fn rekey_waiting<'a>(
    cx: Context,
    pods: impl IntoIterator<Item = &'a PodId>,
    sleepers: &mut Sleepers,
) {
    pods.into_iter()
        .filter(|pod| cx.state.node_of(**pod).is_none())
        .for_each(|pod| sleepers.rekey(*pod));
}

impl Devices {
    /// Out of line, so that a pod with no claims pays nothing for it.
    #[inline(never)]
    fn check<'a>(&'a mut self, cx: Context<'a>, shape: &'a Shape) -> DeviceCheck<'a> {
        let (state, Self { inventory, claims, answers, limits, .. }) = (cx.state, self);
        let need = Need::of(state, claims, shape);
        answers.trim(state.present.len());
        let sheet = answers.open(state, inventory, &need.demand);
        let wants = answers.sheet(sheet).wants.clone();
        let fault = need.fault.clone().map(|(used, fault)| (Some(used), fault)).or_else(|| {
            let admitted = || Filters::admitted(cx, &shape.rules);
            let (claim, fault) = wants.fault(state, inventory, admitted, &mut answers.selectors)?;
            Some((need.open.get(claim).copied(), fault))
        });
        let answers = RefCell::new(answers);
        DeviceCheck { state, inventory, claims, limits, shape, need, fault, wants, answers, sheet }
    }

    /// Gives each of the pod's claims its allocation: the one that it has, or a new one.
    #[inline(never)]
    fn choices(&mut self, cx: Context, pod: PodId, node: NodeId) -> Vec<DeviceChoice> {
        let (state, shape) = (cx.state, cx.state.pod_shape(pod));
        let check = self.check(cx, shape);
        let (scene, held) = (check.scene(node), state.holders_against(node, state.asker(pod)));
        // The finer order may run out of steps where the filter's own did not.
        let choose = |held| {
            check
                .choose(Scene { is_final: true, ..scene }, held)
                .or_else(|| check.choose(scene, held))
        };
        let chosen = choose(&held).or_else(|| choose(&[]));
        let new = |claim: usize| {
            Some(scene.allocation(chosen.as_ref()?.iter().filter(|it| it.wanted.claim == claim)))
        };
        let mut entries = check.claims.of_pod(pod);
        let choice = |(own, general): (&DeviceClaimUse, &DeviceClaimUse)| {
            let claim = match own.name.as_str() {
                "" => ChosenFor::Template,
                _ => ChosenFor::Claim {
                    name: own.name.clone(),
                    uid: entries.next()?.claim.as_ref()?.uid.clone(),
                },
            };
            let open = check.need.open.iter().position(|it| std::ptr::eq(*it, general));
            let allocated = || {
                check
                    .need
                    .allocated
                    .iter()
                    .find(|it| std::ptr::eq(it.0, general))
                    .map(|it| it.1.clone())
            };
            Some(DeviceChoice { claim, allocation: open.map_or_else(allocated, new)? })
        };
        let uses = distinct(&state.profile_of(pod).rules).zip(distinct(&shape.rules));
        let mut choices = snug(uses.filter_map(choice));
        let extended = check.need.demand.extended.first().and_then(|_| new(check.need.open.len()));
        let extended = extended.filter(|it| !it.devices.is_empty());
        choices.extend(
            extended
                .map(|allocation| DeviceChoice { claim: ChosenFor::ExtendedResources, allocation }),
        );
        choices
    }

    #[inline(never)]
    fn moved(&mut self, cx: Context, it: PlacedPod, has_come: bool, sleepers: &mut Sleepers) {
        self.claims.moved(it, has_come, &mut self.inventory);
        // Packing reads the CPU and memory that are free beside accelerators.
        if self.inventory.accelerator_nodes.contains(it.node.index()) {
            self.answers.note(Change::Load(it.node), cx.state.present.len());
        }
        self.publish(cx, sleepers);
    }

    #[inline(never)]
    fn settle(&mut self, cx: Context, pod: PodId, sleepers: &mut Sleepers) {
        let (state, node) = (cx.state, cx.state.node_of(pod));
        let has_devices = node.is_some() && state.asks_for_devices(pod);
        self.mix.set(pod, has_devices.then(|| self.size_of(state, pod)).flatten());
        if self.claims.user(pod).is_none() {
            return;
        }
        self.claims.settle((pod, node), &mut self.inventory, &mut self.changes.recharged);
        let mut left = Vec::new();
        if state.pods[pod.index()].profile.is_none() {
            left = self.claims.remove_user(pod, &mut self.inventory);
        } else if node.is_none() {
            // Its claims may have been allocated while it was placed.
            sleepers.rekey(pod);
        }
        self.publish(cx, sleepers);
        left.into_iter().for_each(|id| self.claims.drop_if_blank(id));
    }

    /// Measures a placed pod for packing. `None` if it has no part of an accelerator.
    fn size_of(&self, state: &ClusterState, pod: PodId) -> Option<PodSize> {
        let assigned = state.assigned(pod).map(|it| it.devices.iter().map(|it| &it.allocation));
        let claimed =
            self.claims.of_pod(pod).flat_map(|it| &it.booked).filter(|_| assigned.is_none());
        let results =
            claimed.chain(assigned.clone().into_iter().flatten()).flat_map(|it| &it.devices);
        let parts = results.filter(|it| !it.admin_access).filter_map(|result| {
            let (stock, device) = self.inventory.locate(result)?;
            let device = &stock.pool.devices[device];
            stock.pool.segments[device.segment].accelerators.first()?;
            Some(device.part_taken(device.share_in(result).as_deref()))
        });
        let (units, part) = parts.fold((0, 0), |(units, most), part| (units + 1, part.max(most)));
        let request = [ResourceId::VCORE, ResourceId::MEMORY].map(|it| state.size_of(pod).get(it));
        (part > 0).then_some(PodSize { request, units, part })
    }

    fn store_claim(
        &mut self,
        cx: Context,
        key: claims::Key,
        claim: Option<&Arc<DeviceClaim>>,
        sleepers: &mut Sleepers,
    ) -> bool {
        let (id, old) = self.claims.set(key, claim, &mut self.inventory);
        fn gist(it: &Arc<DeviceClaim>) -> impl Eq {
            (&it.uid, &it.owner_uid, it.deleting, it.allocation.is_some(), &it.spec)
        }
        let (users, is_rebooked) = (&self.claims.entry(id).users, !self.claims.news.is_empty());
        if is_rebooked || old.as_ref().map(gist) != claim.map(gist) {
            rekey_waiting(cx, users, sleepers);
        }
        if is_rebooked || old.as_ref().map(|it| &it.spec) != claim.map(|it| &it.spec) {
            self.changes.recharged.extend(users);
        }
        self.claims.news.push(id);
        self.report(Some(Holder::Claim(id)));
        self.publish(cx, sleepers);
        self.claims.drop_if_blank(id);
        old.as_ref() != claim
    }

    /// Notes for the scheduler what an object has just done to the books. `cause` is that object.
    fn report(&mut self, cause: Option<Holder>) {
        let Self { inventory, claims, changes, .. } = self;
        for news in &inventory.news {
            match *news {
                News::Relinked(node) => changes.freed.push(node),
                News::Used { pool, device, is_freed: true, .. } => {
                    let stock = inventory.stock(pool);
                    changes.freed.extend(stock.nodes_affected(stock.pool.devices[device].segment));
                }
                News::Used { pool, device, .. }
                    if !inventory
                        .stock(pool)
                        .usage
                        .is_overdrawn(&inventory.stock(pool).pool, device) => {}
                News::Used { pool, .. } | News::Rebuilt(pool) => {
                    for holder in inventory.overtaken(pool).filter(|it| Some(*it) != cause) {
                        changes.overtaken.extend(claims.pods_behind(&holder));
                    }
                }
            }
            if let News::Rebuilt(pool) = *news {
                let holdings = inventory.stock(pool).holdings.iter();
                changes.recharged.extend(holdings.flat_map(|it| claims.pods_behind(&it.holder)));
            }
        }
    }

    /// Passes what has changed on to the answers and to the sleepers.
    fn publish(&mut self, cx: Context, sleepers: &mut Sleepers) {
        let mut all = std::mem::take(&mut self.inventory.news);
        for news in all.drain(..) {
            let (change, helps) = match news {
                News::Relinked(node) => (Change::Node(node), true),
                News::Rebuilt(pool) => (Change::Pool(pool), true),
                News::Used { pool, device, is_freed, is_share } => {
                    let segment = self.inventory.stock(pool).pool.devices[device].segment;
                    if is_share && !is_freed {
                        sleepers.topic_changed(Topic::of(ANY_SHARE));
                    }
                    let mut nodes = self.inventory.stock(pool).nodes_affected(segment);
                    match (nodes.next(), nodes.next()) {
                        (Some(only), None) => (Change::Load(only), is_freed),
                        _ => (Change::SharedLoad(pool, segment), is_freed),
                    }
                }
            };
            self.answers.note(change, cx.state.present.len());
            match change {
                _ if !helps => {}
                Change::Load(node) => sleepers.node_eased(node),
                _ => sleepers.topic_changed(Topic::of(ANY_DEVICE)),
            }
        }
        self.inventory.news = all;
        while let Some(id) = self.claims.news.pop() {
            if !sleepers.is_empty() {
                let (namespace, name) = &self.claims.entry(id).key;
                sleepers.topic_changed(claim_topic(namespace, name));
            }
        }
    }

    /// While `looks_ahead`, the devices that are coming free count as free.
    pub(in crate::cluster) fn look_ahead(
        &mut self,
        cx: Context,
        looks_ahead: bool,
        sleepers: &mut Sleepers,
    ) {
        self.claims.look_ahead(looks_ahead, &mut self.inventory);
        self.publish(cx, sleepers);
    }
}
