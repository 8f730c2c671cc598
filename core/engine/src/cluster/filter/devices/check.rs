//! The rule as it bears on one shape.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;

use smallvec::SmallVec;

use super::answers::Answers;
use super::charges::FlavorLimit;
use super::claims::Claims;
use super::inventory::Inventory;
use super::need::{Fault, Need};
use super::pool::PoolId;
use super::scene::{Chosen, Load, Scene};
use super::wants::Wants;
use super::{ANY_DEVICE, ANY_SHARE};
use crate::cluster::framework::{Check, Consulted, CopyCounter, CopyLimit};
use crate::cluster::index::Context;
use crate::cluster::sleepers::Topic;
use crate::cluster::state::{ClusterState, NodeSet, Shape, both, keep};
use crate::ids::{NodeId, PodId};
use crate::model::{DeviceClaimUse, Reach};

pub(crate) struct DeviceCheck<'a> {
    pub(super) state: &'a ClusterState,
    pub(super) inventory: &'a Inventory,
    pub(super) claims: &'a Claims,
    pub(super) limits: &'a [FlavorLimit],
    pub(super) shape: &'a Shape,
    pub(super) need: Need<'a>,
    /// With its claim, unless it is of an extended resource.
    pub(super) fault: Option<(Option<&'a DeviceClaimUse>, Fault)>,
    pub(super) wants: Arc<Wants>,
    /// Nodes are answered for only when they are asked about.
    pub(super) answers: RefCell<&'a mut Answers>,
    pub(super) sheet: usize,
}

impl<'a> DeviceCheck<'a> {
    pub(super) fn scene(&self, node: NodeId) -> Scene<'a> {
        Scene::new(self.state, self.inventory, node)
    }

    /// Whether each copy of the pod needs devices of its own for all its claims.
    pub(super) fn shares_no_claim(&self) -> bool {
        self.shape.rules.device_claims.iter().all(|it| it.name.is_empty())
    }

    /// Whether the claims that are allocated already can be used on the node.
    pub(super) fn reaches(&self, node: NodeId) -> bool {
        self.need.beyond(self.state.node(node)).next().is_none()
    }

    /// Chooses devices that leave the `held` pods theirs. If those cannot have theirs yet, it keeps
    /// off every unit that they might get.
    pub(super) fn choose(&self, scene: Scene, held: &[PodId]) -> Option<SmallVec<[Chosen<'_>; 1]>> {
        let (answers, scene) =
            (&mut **self.answers.borrow_mut(), Scene { limits: self.limits, ..scene });
        if held.is_empty() {
            return answers.choose(&scene, &self.wants, &[]).filter(|it| scene.has_required(it));
        }
        let (mut others, mut counted) = (Vec::new(), Vec::new());
        let mut is_first_use = |shape: &'a Shape, used: &'a DeviceClaimUse| {
            let key = (&shape.namespace, &used.name);
            used.name.is_empty() || (!counted.contains(&key)).then(|| counted.push(key)).is_some()
        };
        self.need.open.iter().for_each(|it| _ = is_first_use(self.shape, it));
        for shape in held.iter().map(|pod| self.state.pod_shape(*pod)) {
            if self.state.has_devices(shape) {
                let Need { mut demand, open, .. } = Need::of(self.state, self.claims, shape);
                let mut open = open.into_iter();
                demand.claims.retain(|_| open.next().is_some_and(|used| is_first_use(shape, used)));
                let sheet = answers.open(self.state, self.inventory, &demand);
                others.push(answers.sheet(sheet).wants.clone());
            }
        }
        if let Some(chosen) = answers.choose(&scene, &self.wants, &others) {
            return scene.has_required(&chosen).then_some(chosen);
        }
        others.first()?;
        let empty = Scene { load: Load::Empty, ..scene };
        let may_get = |wants: &Wants, place| {
            let mut options =
                (0..wants.options.len()).filter(|it| !wants.options[*it].option.admin_access);
            options
                .any(|it| empty.serves(&wants.options[it]) && empty.offer(wants, it, place).is_ok())
        };
        let theirs = self
            .inventory
            .devices_on(scene.node)
            .filter(|it| others.iter().any(|wants| may_get(wants, *it)));
        let avoided =
            Vec::from_iter(theirs.map(|(id, stock, device)| (id, stock.pool.devices[device].unit)));
        answers
            .choose(&Scene { avoided: &avoided, ..scene }, &self.wants, &[])
            .filter(|it| scene.has_required(it))
    }
}

impl<'a> Check<'a> for DeviceCheck<'a> {
    const SUBJECT: &'static str = "devices";
    const CONSULTED: Consulted = Consulted::Always;

    fn passes(&self, _: Context, node: NodeId, held: &[PodId]) -> bool {
        let scene = self.scene(node);
        self.fault.is_none()
            && self.reaches(node)
            && self.answers.borrow_mut().fits(self.sheet, &scene)
            && ((held.is_empty() && self.limits.is_empty()) || self.choose(scene, held).is_some())
    }

    fn bounds(&self, cx: Context, mut bound: impl FnMut(NodeSet)) {
        if self.fault.is_some() {
            return bound(cx.state.no_nodes());
        }
        let mut reached = Cow::Borrowed(&*cx.state.present);
        for selector in self.need.allocated.iter().filter_map(|it| it.1.reach.selector()) {
            reached.to_mut().intersect_with(&cx.selected(&Default::default(), Some(&selector)));
        }
        let mut answers = self.answers.borrow_mut();
        let sheet = answers.complete(self.sheet, cx.state, self.inventory, &reached);
        bound(both(&reached, &sheet.fitting));
    }

    fn keep_candidates(&self, _: Context, nodes: &mut NodeSet) {
        keep(nodes, |node| {
            let scene = self.scene(node);
            self.fault.is_none()
                && self.reaches(node)
                && self.answers.borrow_mut().is_capable(self.sheet, &scene)
                && (self.limits.is_empty()
                    || self.choose(Scene { load: Load::Empty, ..scene }, &[]).is_some())
        });
    }

    fn watch(&self, _: Context, _: &mut NodeSet, topics: &mut Vec<Topic>) {
        topics.push(Topic::of(ANY_DEVICE));
        if self.wants.options.iter().any(|it| it.option.count.is_none()) {
            topics.push(Topic::of(ANY_SHARE));
        }
        let names =
            self.shape.rules.device_claims.iter().flat_map(|it| [&it.name, &it.template_name]);
        let named = names.filter(|name| !name.is_empty());
        topics.extend(named.map(|name| super::claim_topic(&self.shape.namespace, name)));
    }

    fn limit_copies(&mut self, cx: Context<'a>, enough: u32) -> CopyLimit<'a> {
        let is_local = |id: PoolId| {
            let segments = &self.inventory.stock(id).pool.segments;
            matches!(&segments[..], [only] if matches!(only.reach, Reach::Node(_)))
        };
        let mut pools =
            self.inventory.stocks().map(|(id, _)| id).filter(|id| self.wants.bears_on(*id));
        let is_simple = self.shares_no_claim()
            && cx.state.hold_count == 0
            && self.limits.is_empty()
            && pools.all(is_local);
        if !is_simple {
            return CopyLimit::Unknown;
        }
        let (state, inventory, wants) = (self.state, self.inventory, self.wants.clone());
        CopyLimit::AcrossNodes(Box::new(Copies {
            state,
            inventory,
            wants,
            enough,
            sum: 0,
            answers: Answers::default(),
        }))
    }
}

/// Counts the copies of a pod whose claims are its own, and whose devices are on single nodes.
struct Copies<'a> {
    state: &'a ClusterState,
    inventory: &'a Inventory,
    wants: Arc<Wants>,
    enough: u32,
    sum: u32,
    answers: Answers,
}

impl CopyCounter for Copies<'_> {
    fn is_done(&self) -> bool {
        self.sum >= self.enough
    }

    fn wants(&self, _: NodeId) -> bool {
        true
    }

    fn add(&mut self, node: NodeId, copies: u32) -> Option<()> {
        let scene = Scene::new(self.state, self.inventory, node);
        self.sum +=
            self.answers.count_copies(&scene, &self.wants, copies.min(self.enough - self.sum));
        Some(())
    }

    fn copies(&self) -> u32 {
        self.sum
    }
}
