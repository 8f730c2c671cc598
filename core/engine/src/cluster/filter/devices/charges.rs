//! What queues are charged for devices.
//!
//! A device, or a share of one, counts as one under each class that selects it, whichever was asked
//! for. Admin access counts as nothing. A claim that pods share is charged once, to one of them.

use std::collections::BTreeMap;

use super::Devices;
use super::check::DeviceCheck;
use super::claims::Entry;
use super::inventory::Stock;
use super::need::distinct;
use super::scene::{Load, Scene};
use super::wants::{Wanted, Wants};
use crate::cluster::index::Context;
use crate::cluster::state::ClusterState;
use crate::ids::{NodeId, PodId, ResourceId};
use crate::model::{AllocatedDevice, ChosenFor, DeviceOption, DeviceRequests, Labels, Name};
use crate::resource::Size;

/// Of more sets of flavors than this, only the smallest are planned for on their own.
const MAX_FLAVOR_SETS: usize = 64;

/// By set of flavors, as bits: the fewest devices of each that it adds to the least charge.
type FlavorSets = BTreeMap<u64, Vec<i64>>;

/// A name under which queues count the devices of a class, on the nodes that have some labels.
#[derive(Clone, PartialEq)]
pub(crate) struct DeviceFlavor {
    pub(crate) id: ResourceId,
    /// A request for this extended resource has been charged the flavor already.
    pub(crate) resource: ResourceId,
    pub(crate) class: Name,
    pub(crate) node_selector: Labels,
}

/// How many more devices of a flavor a pod may be given.
pub(crate) struct FlavorLimit {
    pub(crate) flavor: DeviceFlavor,
    pub(crate) left: i64,
    /// It must be given some.
    pub(crate) is_required: bool,
}

impl DeviceFlavor {
    fn is_on(&self, state: &ClusterState, node: NodeId) -> bool {
        self.node_selector.iter().all(|(key, it)| state.node(node).labels.get(key) == Some(it))
    }

    /// Whether picking this device for the option adds one to the flavor.
    pub(super) fn counts_pick(
        &self,
        scene: &Scene,
        wanted: &Wanted,
        stock: &Stock,
        device: usize,
    ) -> bool {
        !wanted.option.admin_access
            && wanted.resource != Some(self.resource)
            && stock.is_in_class(device, &self.class)
            && self.is_on(scene.state, scene.node)
    }

    /// Counts what requests for its extended resource add to the flavor, apart from any pick.
    pub(super) fn requested(&self, scene: &Scene, wants: &Wants) -> i128 {
        let own = wants.options.iter().filter(|it| it.resource == Some(self.resource));
        let here = own.filter(|_| self.is_on(scene.state, scene.node));
        here.filter_map(|it| it.option.count).map(i128::from).sum()
    }

    /// Counts what an option adds to the flavor whichever devices it gets.
    fn least_of(&self, option: &DeviceOption) -> i64 {
        match option.class == self.class && !option.admin_access {
            true => option.count.unwrap_or(1).into(),
            false => 0,
        }
    }

    /// Does the same for a claim.
    fn least_for(&self, spec: &DeviceRequests) -> i64 {
        let requests = spec.requests.iter();
        requests.filter_map(|it| it.options.iter().map(|it| self.least_of(it)).min()).sum()
    }
}

/// Files a set, or lowers the counts that it has.
fn add_set(sets: &mut FlavorSets, bits: u64, counts: impl Iterator<Item = i64> + Clone) {
    let known = sets.entry(bits).or_insert_with(|| counts.clone().collect());
    known.iter_mut().zip(counts).for_each(|(known, count)| *known = count.min(*known));
}

/// Lists the sets that the devices of one request could be of, given its options with their numbers.
fn sets_of_request(
    check: &DeviceCheck,
    options: &[(usize, &Wanted)],
    flavors: &[(u64, DeviceFlavor)],
) -> FlavorSets {
    let least = Vec::from_iter(flavors.iter().map(|(_, flavor)| {
        let is_counted = |it: &Wanted| it.resource.is_none() && flavor.node_selector.is_empty();
        let each = options.iter().filter(|it| is_counted(it.1));
        each.map(|it| flavor.least_of(&it.1.option)).min().unwrap_or(0)
    }));
    let mut sets = FlavorSets::new();
    for scene in check.state.nodes().map(|node| Scene { load: Load::Empty, ..check.scene(node) }) {
        for &(number, wanted) in options {
            let devices = scene.inventory.devices_on(scene.node).filter(|_| scene.serves(wanted));
            let offered = devices.filter(|it| scene.offer(&check.wants, number, *it).is_ok());
            let bits = offered.map(|(_, stock, device)| {
                let own =
                    flavors.iter().filter(|it| it.1.counts_pick(&scene, wanted, stock, device));
                own.fold(0, |bits, it| bits | it.0)
            });
            let bits = Vec::from_iter(bits.chain((!scene.serves(wanted)).then_some(0)));
            let count = wanted.option.count.map_or(bits.len() as i64, i64::from);
            for bits in bits {
                let each = flavors.iter().map(|it| if it.0 & bits == 0 { 0 } else { count });
                add_set(&mut sets, bits, each.zip(&least).map(|(it, least)| (it - least).max(0)));
            }
        }
    }
    sets
}

impl Entry {
    /// Whether the pod is the one that is charged for the claim, or would be if it were placed.
    fn is_paid_by(&self, pod: PodId) -> bool {
        self.payer.or(self.placed.first().copied()).is_none_or(|payer| payer == pod)
    }
}

impl Devices {
    pub(crate) fn flavors(&self) -> &[DeviceFlavor] {
        &self.flavors
    }

    /// Adds what a pod's devices cost: those that it has if it is on `node`, and else the least that it
    /// could get there, or anywhere. Claims that `is_counted` already cost nothing.
    pub(crate) fn add_charge(
        &self,
        state: &ClusterState,
        (pod, node): (PodId, Option<NodeId>),
        mut is_counted: impl FnMut(&(Name, Name)) -> bool,
        charge: &mut Size,
    ) {
        let (profile, size) = (state.profile_of(pod), state.size_of(pod));
        let here = self.flavors.iter().filter(|flavor| {
            node.map_or(flavor.node_selector.is_empty(), |node| flavor.is_on(state, node))
        });
        let mut add = |count: &dyn Fn(&DeviceFlavor) -> i64| {
            here.clone()
                .map(|it| (it.id, count(it)))
                .filter(|it| it.1 > 0)
                .for_each(|(id, it)| charge.add(id, it));
        };
        let count_devices =
            |flavor: &DeviceFlavor, results: &[AllocatedDevice], is_extended: bool| {
                let is_in_class = |it: &AllocatedDevice| {
                    let place = self.inventory.locate(it);
                    place.is_some_and(|(stock, device)| stock.is_in_class(device, &flavor.class))
                };
                let counts = |it: &&AllocatedDevice| {
                    !(it.admin_access || (is_extended && size.get(flavor.resource) > 0))
                        && (it.class == flavor.class || is_in_class(it))
                };
                results.iter().filter(counts).count() as i64
            };
        let is_placed = node.is_some() && state.node_of(pod) == node;
        let mut entries = self.claims.of_pod(pod);
        for used in distinct(&profile.rules) {
            if used.name.is_empty() {
                let spec =
                    self.claims.template_of(&profile.namespace, used).ok().filter(|_| !is_placed);
                spec.into_iter().for_each(|spec| add(&|flavor| flavor.least_for(spec)));
                continue;
            }
            let entry = entries.next().filter(|it| it.is_paid_by(pod) && !is_counted(&it.key));
            let Some(entry) = entry else { continue };
            // The least stands in for devices whose slice has gone.
            let asked = entry.claim.as_ref().filter(|_| !used.extended).map(|it| &it.spec);
            let results = entry.allocation().map_or(&[][..], |it| &it.devices);
            add(&|flavor| {
                count_devices(flavor, results, used.extended)
                    .max(asked.map_or(0, |it| flavor.least_for(it)))
            });
        }
        let has_own_claim = profile.rules.device_claims.iter().any(|used| used.extended);
        for choice in
            state.assigned(pod).filter(|_| is_placed).into_iter().flat_map(|it| &it.devices)
        {
            let is_extended = choice.claim == ChosenFor::ExtendedResources;
            if choice.claim == ChosenFor::Template || (is_extended && !has_own_claim) {
                add(&|flavor| count_devices(flavor, &choice.allocation.devices, is_extended));
            }
        }
    }

    /// Lists the sets of these flavors that the devices of runs of alike pods could be of.
    pub(crate) fn flavor_sets(
        &mut self,
        cx: Context,
        runs: &[&[PodId]],
        flavors: &[(u64, DeviceFlavor)],
    ) -> FlavorSets {
        let (mut sets, mut shared) = (FlavorSets::from([(0, vec![0; flavors.len()])]), Vec::new());
        for run in
            runs.iter().filter(|run| !flavors.is_empty() && cx.state.asks_for_devices(run[0]))
        {
            let check = self.check(cx, cx.state.pod_shape(run[0]));
            let name_of = |claim: usize| {
                check.need.open.get(claim).map(|it| &it.name).filter(|it| !it.is_empty())
            };
            let options = Vec::from_iter(check.wants.options.iter().enumerate());
            for request in options.chunk_by(|a, b| a.1.is_of_same_request(b.1)) {
                let copies = match name_of(request[0].1.claim) {
                    Some(name) if shared.contains(name) => continue,
                    Some(_) => 1,
                    None => run.len() as i64,
                };
                let own = sets_of_request(&check, request, flavors);
                if own.is_empty() {
                    continue;
                }
                for (bits, counts) in std::mem::take(&mut sets) {
                    for (more_bits, more) in &own {
                        let sums = counts.iter().zip(more).map(|(it, more)| it + more * copies);
                        add_set(&mut sets, bits | more_bits, sums);
                    }
                }
                let mut all = Vec::from_iter(sets);
                all.sort_by_key(|(bits, _)| bits.count_ones());
                sets = all.into_iter().take(MAX_FLAVOR_SETS).collect();
            }
            shared.extend((0..check.need.open.len()).filter_map(name_of).cloned());
        }
        sets
    }

    /// Counts the devices of a flavor that present nodes reach, and those that claims hold.
    pub(crate) fn flavor_totals(&self, state: &ClusterState, flavor: &DeviceFlavor) -> [i128; 2] {
        let mut totals = [0, 0];
        for (_, stock) in self.inventory.stocks() {
            for device in
                stock.marks.classes.get(&flavor.class).into_iter().flat_map(|it| it.passed.ones())
            {
                if stock.nodes[stock.pool.devices[device].segment]
                    .iter()
                    .any(|it| flavor.is_on(state, *it))
                {
                    totals =
                        [totals[0] + 1, totals[1] + i128::from(stock.usage.of(device).is_used())];
                }
            }
        }
        totals
    }
}
