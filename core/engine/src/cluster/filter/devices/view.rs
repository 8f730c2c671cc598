//! What scoring, the scheduler and readers ask about devices.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::inventory::CLASS_RESOURCE;
use super::need::Demand;
use super::scene::{Load, Scene};
use super::{DeviceFlavor, Devices, PodSize, Rooms, WHOLE};
use crate::cluster::index::Context;
use crate::cluster::state::{NodeSet, Shape};
use crate::cluster::view::DeviceCount;
use crate::ids::{NodeId, PodId};
use crate::model::Name;

/// A node that has devices for this many copies of a pod is taken to have them for any number.
const MAX_COUNTED: u64 = 256;
/// Preemption weighs this many holders of network-attached devices, which is all of one claim's.
const MAX_REMOTE_HOLDERS: usize = 256;

/// What the nodes would give a shape.
#[derive(Default)]
pub(crate) struct Prospects {
    /// The nodes that have its devices, best devices first. Empty if all are as good.
    pub(crate) grades: Vec<NodeSet>,
    pub(crate) uses_accelerators: bool,
    pub(crate) rooms: Arc<Rooms>,
    /// The commonest sizes among the placed pods, each with its number of pods.
    pub(crate) mix: Arc<[(usize, PodSize)]>,
}

impl Devices {
    pub(crate) fn work(&self) -> usize {
        self.answers.work
    }

    /// The nodes that have accelerators of their own.
    pub(crate) fn accelerator_nodes(&self) -> &Arc<NodeSet> {
        &self.inventory.accelerator_nodes
    }

    /// Works out what the nodes would give a shape. One that asks for no device is told only the room.
    pub(crate) fn prospects(&mut self, cx: Context, shape: &Shape) -> Prospects {
        let (number, nodes) = match cx.state.has_devices(shape) {
            true => (self.check(cx, shape).sheet, &cx.state.present),
            false => {
                let number = self.answers.open(cx.state, &self.inventory, &Demand::default());
                (number, &self.inventory.accelerator_nodes)
            }
        };
        let sheet = self.answers.complete(number, cx.state, &self.inventory, nodes);
        let grades = sheet.grades.values().filter(|_| sheet.grades.len() > 1).map(|carriers| {
            let mut nodes = cx.state.no_nodes();
            carriers.add_to(&mut nodes);
            nodes
        });
        Prospects {
            grades: grades.collect(),
            uses_accelerators: sheet.wants.uses_accelerators,
            rooms: sheet.rooms.clone(),
            mix: self.mix.commonest.clone(),
        }
    }

    /// Gives a function that lowers a number of copies of the pod on a node to what its devices allow,
    /// as they are or `when_empty`.
    pub(crate) fn copy_bound<'a>(
        &'a mut self,
        cx: Context<'a>,
        pod: PodId,
        when_empty: bool,
    ) -> impl Fn(NodeId, u64) -> u64 + 'a {
        let check = cx.state.asks_for_devices(pod).then(|| self.check(cx, cx.state.pod_shape(pod)));
        let check = check.filter(|it| it.shares_no_claim());
        move |node, copies| {
            let Some(check) = &check else { return copies };
            let scene = Scene {
                load: if when_empty { Load::Empty } else { Load::Actual },
                ..check.scene(node)
            };
            let counted = check.answers.borrow_mut().copies(
                check.sheet,
                &scene,
                copies.min(MAX_COUNTED) as u32,
            );
            if u64::from(counted) == MAX_COUNTED { copies } else { counted.into() }
        }
    }

    /// Whether the pod could do with other devices than it prefers.
    pub(crate) fn has_alternatives(&mut self, cx: Context, pod: PodId) -> bool {
        self.check(cx, cx.state.pod_shape(pod)).wants.has_alternatives()
    }

    /// Lists the pods on other nodes that have devices which the pod could use on this one.
    pub(crate) fn remote_holders(&mut self, cx: Context, pod: PodId, node: NodeId) -> Vec<PodId> {
        let check = self.check(cx, cx.state.pod_shape(pod));
        let pools =
            check.inventory.segments_on(node).iter().filter(|it| check.wants.bears_on(it.0));
        let holdings = pools.flat_map(|it| check.inventory.stock(it.0).holdings.iter());
        let pods = holdings.flat_map(|it| check.claims.pods_behind(&it.holder)).copied();
        let remote = pods.filter(|it| cx.state.node_of(*it) != Some(node)).take(MAX_REMOTE_HOLDERS);
        BTreeSet::from_iter(remote).into_iter().collect()
    }

    /// Lists each class, with the extended resources that it serves.
    pub(crate) fn classes(&self) -> impl Iterator<Item = (&Name, Name, Option<&Name>)> {
        self.inventory.classes.iter().map(|(name, class)| {
            let resource = &class.extended_resource;
            let serves =
                resource.contains('/') && self.inventory.class_serving(resource) == Some(name);
            (name, format!("{CLASS_RESOURCE}{name}").into(), serves.then_some(resource))
        })
    }

    pub(in crate::cluster) fn set_flavors(&mut self, flavors: Vec<DeviceFlavor>) -> bool {
        let is_changed = *self.flavors != flavors;
        self.flavors = flavors.into();
        is_changed
    }

    /// Whether the node reaches a device whose pods have gone, and whose claim is about to lose it.
    pub(crate) fn is_any_coming_free(&self, node: NodeId) -> bool {
        let mut coming = self.claims.coming_free().filter_map(|it| self.inventory.locate(it));
        coming.any(|(stock, device)| {
            stock.nodes_affected(stock.pool.devices[device].segment).any(|it| it == node)
        })
    }

    /// Lists the pod's claims that are allocated, confine it to some nodes, and that no other pod has.
    pub(crate) fn claims_that_may_pin(&self, cx: Context, pod: PodId) -> Vec<(Name, NodeSet)> {
        let uid = self.claims.user(pod).map(|it| &it.uid);
        let unshared =
            self.claims.of_pod(pod).filter(|it| it.placed.is_empty()).filter_map(|entry| {
                let claim = entry
                    .claim
                    .as_ref()
                    .filter(|it| it.reserved_for.iter().all(|it| Some(it) == uid))?;
                let nodes = claim.allocation.as_ref()?.reach.selector()?;
                Some((entry.key.1.clone(), cx.selected(&Default::default(), Some(&nodes))))
            });
        unshared.collect()
    }

    /// Lists the node's accelerators: the driver of each, and whether no part of it is taken.
    pub(crate) fn accelerators_on(&self, node: NodeId) -> impl Iterator<Item = (&Name, bool)> {
        self.inventory.segments_on(node).iter().flat_map(|&(id, segment)| {
            let stock = self.inventory.stock(id);
            let is_free = |unit: &usize| stock.usage.free_part(&stock.pool, *unit) == WHOLE;
            stock.pool.segments[segment]
                .accelerators
                .iter()
                .map(move |it| (&stock.pool.driver, is_free(it)))
        })
    }

    /// Counts the devices that the pod's first choices ask for, if accelerators can meet any.
    pub(crate) fn accelerators_asked(&mut self, cx: Context, pod: PodId) -> i64 {
        if !cx.state.asks_for_devices(pod) {
            return 0;
        }
        let wants = self.check(cx, cx.state.pod_shape(pod)).wants;
        let firsts = wants.options.iter().filter(|it| wants.uses_accelerators && it.place.1 == 0);
        firsts.map(|it| i64::from(it.option.count.unwrap_or(1))).sum()
    }

    /// Counts by class the devices that one node reaches or, with `None`, that any does.
    pub(crate) fn counts(&self, node: Option<NodeId>) -> Vec<DeviceCount> {
        let mut counts = BTreeMap::<&Name, [u32; 3]>::new();
        let on_node = node.into_iter().flat_map(|node| self.inventory.devices_on(node));
        let anywhere =
            self.inventory.stocks().take_while(|_| node.is_none()).flat_map(|(id, stock)| {
                let devices = stock.pool.devices.iter().enumerate();
                devices
                    .filter(|it| !stock.nodes[it.1.segment].is_empty())
                    .map(move |(at, _)| (id, stock, at))
            });
        for (_, stock, device) in on_node.chain(anywhere) {
            let is_used = stock.usage.of(device).is_used();
            let is_free = !is_used
                && stock.marks.taints[device].is_empty()
                && stock.pool.devices[device].unsupported.is_empty()
                && stock.usage.short_counter(&stock.pool, device).is_none();
            for (class, _) in stock.marks.classes.iter().filter(|it| it.1.passed.contains(device)) {
                let [total, allocated, free] = counts.entry(class).or_default();
                (*total, *allocated, *free) =
                    (*total + 1, *allocated + u32::from(is_used), *free + u32::from(is_free));
            }
        }
        let count = |(class, [total, allocated, free]): (&Name, [u32; 3])| DeviceCount {
            class: class.clone(),
            total,
            allocated,
            free,
        };
        counts.into_iter().map(count).collect()
    }
}
