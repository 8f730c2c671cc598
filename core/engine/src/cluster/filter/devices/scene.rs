//! One node's devices under some load, and the problem that a pod's wants pose there.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::charges::FlavorLimit;
use super::inventory::{Inventory, Stock};
use super::pool::{Amounts, Counter, PoolId, Segment, Usage};
use super::search::{Candidate, Constraint, Pick, Problem, Request, Slot, Way};
use super::wants::{Wanted, Wants};
use crate::cluster::state::{ClusterState, is_tolerated};
use crate::ids::NodeId;
use crate::model::{
    AllocatedDevice, Attribute, DeviceAllocation, Name, NodeSelector, NodeTerm, Quantity, Reach,
};
use crate::prefetch::prefetch;

#[derive(Clone, Copy)]
pub(super) struct Scene<'a> {
    pub(super) state: &'a ClusterState,
    pub(super) inventory: &'a Inventory,
    pub(super) node: NodeId,
    pub(super) load: Load<'a>,
    /// They bind only the first wants.
    pub(super) limits: &'a [FlavorLimit],
    /// Units to leave alone.
    pub(super) avoided: &'a [(PoolId, usize)],
    /// The answer will be used, so it is worth the time to find the cuts that block the fewest others.
    pub(super) is_final: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Load<'a> {
    Actual,
    Empty,
    /// The actual one, but for these pools.
    Changed(&'a BTreeMap<PoolId, Usage>),
}

/// Why a request cannot be met. Each comes later in the sieve than the one before, and so is nearer a fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Lack {
    Class,
    Pool,
    Selector(usize),
    Unsupported,
    Capacity,
    Taint,
    Taken,
    /// Shares have used up its capacity.
    Spent,
    Counters,
    /// The requests can be met one at a time, and not together.
    Together,
    Constraint(usize),
    Steps,
}

impl Lack {
    /// Whether a device that lacks this is among those that a request for all of them means.
    pub(super) fn is_within_all(self) -> bool {
        matches!(self, Self::Unsupported | Self::Taint | Self::Taken | Self::Counters)
    }
}

/// A problem, and which device each of its slots is.
#[derive(Default)]
pub(super) struct Posed {
    pub(super) problem: Problem,
    places: Vec<(PoolId, usize)>,
    /// Where each pool's counters start among the budgets.
    counters: SmallVec<[(PoolId, usize); 2]>,
    counter_names: indexmap::IndexSet<Name, foldhash::fast::FixedState>,
}

/// A device that an answer gives to the first wants.
pub(super) struct Chosen<'a> {
    pub(super) wanted: &'a Wanted,
    pub(super) pool: PoolId,
    pub(super) device: usize,
    pub(super) share: Option<Amounts>,
}

impl<'a> Scene<'a> {
    pub(super) fn new(state: &'a ClusterState, inventory: &'a Inventory, node: NodeId) -> Self {
        Self {
            state,
            inventory,
            node,
            load: Load::Actual,
            limits: &[],
            avoided: &[],
            is_final: false,
        }
    }

    pub(super) fn usage(&self, pool: PoolId) -> &'a Usage {
        let actual = &self.inventory.stock(pool).usage;
        match self.load {
            Load::Actual => actual,
            Load::Empty => Usage::NONE,
            Load::Changed(changed) => changed.get(&pool).unwrap_or(actual),
        }
    }

    /// Whether the request is for devices here, and not left to a device plugin.
    pub(super) fn serves(&self, wanted: &Wanted) -> bool {
        wanted.resource.is_none_or(|resource| self.state.listed(self.node, resource) == 0)
    }

    /// Whether the option asks for all devices, and a pool keeps it from knowing them all.
    pub(super) fn hides_some_of_all(&self, wanted: &Wanted) -> bool {
        wanted.option.count.is_none() && self.inventory.flawed_on(self.node).next().is_some()
    }

    /// Works out the share that an option would get of a device on its own, or `None` for all of it.
    pub(super) fn offer(
        &self,
        wants: &Wants,
        number: usize,
        (id, stock, index): (PoolId, &Stock, usize),
    ) -> Result<Option<Amounts>, Lack> {
        let option = &wants.options[number].option;
        let passed = wants.selectors_passed(number, (id, stock, index)).ok_or(Lack::Class)?;
        let fail_if = |failed: bool, lack| if failed { Err(lack) } else { Ok(()) };
        fail_if(passed < option.selectors.len(), Lack::Selector(passed))?;
        let (pool, device, usage) = (&*stock.pool, &stock.pool.devices[index], self.usage(id));
        let mut share = None;
        if device.shareable || !option.capacity.is_empty() {
            let amounts = device.consumption(&option.capacity).ok_or(Lack::Capacity)?;
            share = device.shareable.then_some(amounts);
        }
        let exceeds =
            |it: &Amounts| it.iter().zip(usage.room(pool, index)).any(|(it, room)| *it > room);
        let (is_spent, taken) = (share.as_ref().is_some_and(exceeds), usage.of(index));
        fail_if(is_spent && option.count.is_none(), Lack::Spent)?;
        fail_if(!device.unsupported.is_empty(), Lack::Unsupported)?;
        let is_tainted =
            stock.marks.taints[index].iter().any(|it| !is_tolerated(it, &option.tolerations));
        fail_if(is_tainted, Lack::Taint)?;
        let is_taken = taken.whole > 0 || (taken.shares > 0 && !device.shareable);
        fail_if(
            !option.admin_access && (is_taken || self.avoided.contains(&(id, device.unit))),
            Lack::Taken,
        )?;
        fail_if(is_spent, Lack::Spent)?;
        let has_drawn = device.shareable && taken.is_used();
        fail_if(!has_drawn && usage.short_counter(pool, index).is_some(), Lack::Counters)?;
        Ok(share)
    }

    /// Poses the problem of meeting all these wants at once.
    pub(super) fn pose(&self, all: &[&Wants]) -> Posed {
        let mut posed = Posed::default();
        let left = |it: &FlavorLimit| i128::from(it.left) - it.flavor.requested(self, all[0]);
        posed.problem.budgets.extend(self.limits.iter().map(left));
        let mut slots = SmallVec::<[usize; 16]>::new();
        let (mut claims, mut constraints) = (0, 0);
        for (position, wants) in all.iter().enumerate() {
            for (number, wanted) in wants.options.iter().enumerate() {
                let (count, candidates) =
                    self.candidates(wants, number, position == 0, &mut posed, &mut slots);
                let Problem { requests, options, .. } = &mut posed.problem;
                let (claim, at) = (claims + wanted.claim, options.len());
                options.push(Way {
                    claim,
                    count,
                    admin_access: wanted.option.admin_access,
                    candidates,
                    constraints: wanted.constraints.iter().map(|it| constraints + it).collect(),
                });
                match requests.last_mut() {
                    _ if !self.serves(wanted) => {}
                    Some(request) if wanted.place.1 > 0 => request.options.end += 1,
                    _ => requests.push(Request { claim, options: at..at + 1 }),
                }
            }
            claims += wants.options.last().map_or(0, |last| last.claim + 1);
            constraints += wants.constraints.len();
        }
        for (.., constraint) in all.iter().flat_map(|wants| &wants.constraints) {
            let mut known = indexmap::IndexSet::<&Attribute, foldhash::fast::FixedState>::default();
            let values = posed.places.iter().map(|(id, device)| {
                let values = match self
                    .inventory
                    .stock(*id)
                    .pool
                    .attribute(*device, &constraint.attribute)
                {
                    Some(Attribute::List(values)) => &values[..],
                    one => one.map_or(&[][..], std::slice::from_ref),
                };
                values.iter().map(|value| known.insert_full(value).0).collect()
            });
            let (distinct, values) = (constraint.distinct, values.collect());
            posed.problem.constraints.push(Constraint { distinct, values });
        }
        posed
    }

    /// Ranks a device, or this share of it. The best is the smallest, and then on the fullest unit.
    fn rank(
        &self,
        (id, stock, index): (PoolId, &Stock, usize),
        share: Option<&[i128]>,
    ) -> impl Ord + Copy + use<> {
        let (device, usage) = (&stock.pool.devices[index], self.usage(id));
        (
            device.binds_slowly,
            device.size(share),
            usage.free_part(&stock.pool, device.unit),
            (self.inventory.segments_on(self.node).iter().position(|it| it.0 == id), device.unit),
            if self.is_final { blocked_by(stock, usage, index) } else { 0 },
        )
    }

    /// Gives the best device, if the wants are for just one and nothing else binds the choice. That
    /// is the commonest case by far, and needs no search.
    pub(super) fn choose_lone<'w>(&self, wants: &'w Wants) -> Option<Option<Chosen<'w>>> {
        let [wanted] = &wants.options[..] else { return None };
        let is_free = wants.constraints.is_empty() && self.limits.is_empty();
        if !(is_free && wanted.option.count == Some(1) && self.serves(wanted)) {
            return None;
        }
        let (takes, mut best) = (!wanted.option.admin_access, None::<Chosen>);
        for &(pool, segment) in self.inventory.segments_on(self.node) {
            let (stock, usage) = (self.inventory.stock(pool), self.usage(pool));
            let Segment { devices, are_alike, .. } = &stock.pool.segments[segment];
            for device in devices.clone().filter(|it| !takes || usage.of(*it).whole == 0) {
                let Ok(share) = self.offer(wants, 0, (pool, stock, device)) else { continue };
                let rank = |it: &Chosen| {
                    let place = (it.pool, self.inventory.stock(it.pool), it.device);
                    self.rank(place, it.share.as_deref())
                };
                let offered = Chosen { wanted, pool, device, share };
                if best.as_ref().is_none_or(|best| rank(&offered) < rank(best)) {
                    best = Some(offered);
                }
                if takes && *are_alike {
                    // The next pod is likely to get the next device.
                    stock.pool.devices.get(device + 1).into_iter().for_each(|it| prefetch(&**it));
                    break;
                }
            }
        }
        Some(best)
    }

    /// Gives the number of devices that an option needs, and those that it may have, best first.
    /// `slots` is by reachable device, from 1.
    fn candidates(
        &self,
        wants: &Wants,
        number: usize,
        is_limited: bool,
        posed: &mut Posed,
        slots: &mut SmallVec<[usize; 16]>,
    ) -> (usize, Vec<Candidate>) {
        let wanted = &wants.options[number];
        if !self.serves(wanted) || self.hides_some_of_all(wanted) {
            return (0, Vec::new());
        }
        let (mut ranked, mut of_all) = (SmallVec::<[_; 8]>::new(), 0);
        for (position, place @ (_, stock, index)) in
            self.inventory.devices_on(self.node).enumerate()
        {
            let offer = self.offer(wants, number, place);
            of_all += usize::from(offer.as_ref().err().is_none_or(|lack| lack.is_within_all()));
            let Ok(share) = offer else { continue };
            if slots.len() <= position {
                slots.resize(position + 1, 0);
            }
            if slots[position] == 0 {
                slots[position] = self.add_slot(posed, place);
            }
            let limits = self.limits.iter().enumerate().filter(|(_, limit)| {
                is_limited && limit.flavor.counts_pick(self, wanted, stock, index)
            });
            let charges = Vec::from_iter(limits.map(|(budget, _)| budget));
            let is_required = charges.iter().any(|it| self.limits[*it].is_required);
            let rank = (!is_required, self.rank(place, share.as_deref()));
            ranked.push((rank, Candidate { device: slots[position] - 1, share, charges }));
        }
        if !ranked.is_sorted_by_key(|it| it.0) {
            ranked.sort_by_key(|it| it.0);
        }
        let count = wanted.option.count.map_or(of_all, |count| count as usize);
        (count, ranked.into_iter().map(|(_, candidate)| candidate).collect())
    }

    /// Adds a device to the problem, and returns how many that then has.
    fn add_slot(&self, posed: &mut Posed, (id, stock, index): (PoolId, &Stock, usize)) -> usize {
        let (pool, device, usage) = (&*stock.pool, &stock.pool.devices[index], self.usage(id));
        let mut draws = Vec::new();
        if !(device.draws.is_empty() || (device.shareable && usage.of(index).is_used())) {
            let budgets = &mut posed.problem.budgets;
            let first =
                posed.counters.iter().find(|it| it.0 == id).map_or(budgets.len(), |it| it.1);
            if first == budgets.len() {
                posed.counters.push((id, first));
                budgets.extend((0..pool.counters.len()).map(|it| usage.counter_left(pool, it)));
                let measure = |it: &Counter| posed.counter_names.insert_full(it.name.clone()).0;
                posed.problem.measures.extend(pool.counters.iter().map(measure));
            }
            draws.extend(device.draws.iter().map(|(counter, amount)| (first + counter, *amount)));
        }
        let room = if device.shareable { usage.room(pool, index) } else { Amounts::new() };
        posed.problem.devices.push(Slot { room, draws });
        posed.places.push((id, index));
        posed.places.len()
    }

    /// Whether the devices, if it is charged for any, are of every flavor that is required.
    pub(super) fn has_required(&self, chosen: &[Chosen]) -> bool {
        let is_charged = chosen.iter().any(|it| !it.wanted.option.admin_access);
        self.limits.iter().filter(|it| it.is_required && is_charged).all(
            |FlavorLimit { flavor, .. }| {
                chosen.iter().any(|it| {
                    flavor.counts_pick(self, it.wanted, self.inventory.stock(it.pool), it.device)
                })
            },
        )
    }

    /// Writes the devices of one claim up as its allocation.
    pub(super) fn allocation<'c>(
        &self,
        chosen: impl Iterator<Item = &'c Chosen<'c>> + Clone,
    ) -> Arc<DeviceAllocation> {
        let mut devices = Vec::with_capacity(chosen.clone().count());
        let (mut term, mut is_local) = (NodeTerm::default(), false);
        for Chosen { wanted, pool, device, share } in chosen {
            let pool = &self.inventory.stock(*pool).pool;
            let device = &pool.devices[*device];
            let named = |share: &Amounts| {
                device
                    .capacity
                    .iter()
                    .zip(share)
                    .map(|(it, amount)| (it.0.clone(), Quantity(*amount)))
                    .collect()
            };
            devices.push(AllocatedDevice {
                request: wanted.name.clone(),
                driver: pool.driver.clone(),
                pool: pool.name.clone(),
                device: device.name.clone(),
                admin_access: wanted.option.admin_access,
                share: share.as_ref().map(named),
                class: wanted.option.class.clone(),
            });
            is_local |= device.binds_to_node;
            match &pool.segments[device.segment].reach {
                Reach::All => {}
                Reach::Nodes(NodeSelector { terms }) if let [own] = &terms[..] => {
                    for (all, more) in
                        [(&mut term.labels, &own.labels), (&mut term.fields, &own.fields)]
                    {
                        all.extend(Vec::from_iter(
                            more.iter().filter(|it| !all.contains(it)).cloned(),
                        ));
                    }
                }
                Reach::Node(_) | Reach::Nodes(_) => is_local = true,
            }
        }
        let reach = match is_local {
            true => Reach::Node(self.state.node_name(self.node).clone()),
            false if term.is_blank() => Reach::All,
            false => Reach::Nodes(NodeSelector { terms: vec![term] }),
        };
        Arc::new(DeviceAllocation { devices, reach })
    }
}

impl Posed {
    /// Reads the part of an answer that is for the first wants.
    pub(super) fn chosen<'a>(&self, wants: &'a Wants, picks: &[Pick]) -> SmallVec<[Chosen<'a>; 1]> {
        let read = |pick: &Pick| {
            let (wanted, candidate) = (wants.options.get(pick.0)?, self.problem.candidate(*pick));
            let (pool, device) = self.places[candidate.device];
            Some(Chosen { wanted, pool, device, share: candidate.share.clone() })
        };
        picks.iter().filter_map(read).collect()
    }
}

/// Sums the sizes of the cuts that could be had now, and could not once this one is taken.
fn blocked_by(stock: &Stock, usage: &Usage, index: usize) -> u32 {
    let (pool, own) = (&*stock.pool, &stock.pool.devices[index]);
    if own.draws.is_empty() {
        return 0;
    }
    let drawn = |counter| own.draws.iter().find(|it| it.0 == counter).map_or(0, |it| it.1);
    let blocked = pool.segments[own.segment].devices.clone().filter(|&other| {
        let mut draws = pool.devices[other].draws.iter();
        pool.devices[other].unit == own.unit
            && usage.short_counter(pool, other).is_none()
            && draws.any(|(counter, amount)| {
                amount + drawn(*counter) > usage.counter_left(pool, *counter)
            })
    });
    blocked.map(|other| u32::from(pool.devices[other].part_taken(None))).sum()
}
