//! One pool's devices, put together from its slices, and what is taken of them.

use std::collections::BTreeMap;
use std::ops::{Deref, Range};
use std::sync::Arc;

use smallvec::SmallVec;

use crate::cluster::framework::words::list;
use crate::cluster::state::is_accelerator_driver;
use crate::model::{
    AllocatedDevice, Attribute, Device, DeviceCapacity, DeviceSlice, Name, Quantity, Reach,
};

pub(super) type PoolId = usize;
/// An amount of each of a device's capacities, in their order.
pub(super) type Amounts = SmallVec<[i128; 1]>;

/// A unit is one piece of hardware: a device, or all those that draw on one counter set. Parts of it
/// are counted in thousandths.
pub(crate) const WHOLE: u16 = 1_000;

#[derive(Default)]
pub(super) struct Pool {
    pub(super) driver: Name,
    pub(super) name: Name,
    /// Differs for any two that have had one id.
    pub(super) version: u64,
    /// Ends "pool P ...". A pool that has one has no devices.
    pub(super) flaw: Option<String>,
    pub(super) devices: Vec<Published>,
    pub(super) segments: Vec<Segment>,
    pub(super) counters: Vec<Counter>,
    /// The counters of each set. Units from here on are single devices.
    sets: Vec<Range<usize>>,
    by_name: foldhash::HashMap<Name, usize>,
}

/// Consecutive devices that the same nodes reach.
pub(super) struct Segment {
    pub(super) reach: Reach,
    pub(super) devices: Range<usize>,
    /// Those of its devices, if they are one node's accelerators.
    pub(super) accelerators: Vec<usize>,
    /// They are whole units of one size and readiness, so no free one is a better choice than the first.
    pub(super) are_alike: bool,
}

pub(super) struct Counter {
    pub(super) name: Name,
    pub(super) value: i128,
}

pub(super) struct Published {
    slice: Arc<DeviceSlice>,
    position: usize,
    pub(super) segment: usize,
    /// How much it takes of which of the pool's counters.
    pub(super) draws: Vec<(usize, i128)>,
    pub(super) unit: usize,
    /// How much of its unit it is.
    part: u16,
    /// Its largest capacity.
    largest: Option<i128>,
}

impl Deref for Published {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.slice.devices[self.position]
    }
}

impl Pool {
    /// Reads the slices of the newest generation, in order of name.
    pub(super) fn new(
        (driver, name): (Name, Name),
        slices: &BTreeMap<Name, Arc<DeviceSlice>>,
        version: u64,
    ) -> Self {
        let newest = slices.values().map(|it| it.generation).max();
        let slices = Vec::from_iter(slices.values().filter(|it| Some(it.generation) == newest));
        let blank =
            || Self { driver: driver.clone(), name: name.clone(), version, ..Self::default() };
        let mut pool = blank();
        if let Err(flaw) = pool.fill(&slices) {
            pool = Self { flaw: Some(flaw), ..blank() };
            for slice in slices {
                let reaches = slice.devices.iter().flat_map(|it| &it.reach);
                slice.reach.iter().chain(reaches).for_each(|reach| _ = pool.segment_for(reach));
            }
        }
        pool
    }

    fn fill(&mut self, slices: &[&Arc<DeviceSlice>]) -> Result<(), String> {
        if let Some(slice) = slices.iter().find(|it| it.slice_count != slices.len() as i64) {
            return Err(format!(
                "is incomplete: it has {} of {} slices",
                slices.len(),
                slice.slice_count
            ));
        }
        if let Some(slice) = slices.iter().find(|it| !it.unsupported.is_empty()) {
            return Err(format!("is invalid: Berth cannot read {}", list(&slice.unsupported)));
        }
        let mut sets = BTreeMap::new();
        for set in slices.iter().flat_map(|it| &it.shared_counters) {
            if sets.insert(&set.name, self.sets.len()).is_some() {
                return Err(format!("is invalid: duplicate counter set {}", set.name));
            }
            self.sets.push(self.counters.len()..self.counters.len() + set.counters.len());
            let counter =
                |(name, value): &(Name, Quantity)| Counter { name: name.clone(), value: value.0 };
            self.counters.extend(set.counters.iter().map(counter));
        }
        for slice in slices {
            (0..slice.devices.len()).try_for_each(|position| self.add(slice, position, &sets))?;
        }
        for segment in &mut self.segments {
            let devices = &self.devices[segment.devices.clone()];
            let gist = |it: &Published| (it.size(None), it.binds_slowly);
            segment.are_alike = devices.iter().all(|it| {
                it.unit >= self.sets.len() && !it.shareable && gist(it) == gist(&devices[0])
            });
            if matches!(segment.reach, Reach::Node(_)) && is_accelerator_driver(&self.driver) {
                segment
                    .accelerators
                    .extend(segment.devices.clone().map(|it| self.devices[it].unit));
                segment.accelerators.sort_unstable();
                segment.accelerators.dedup();
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        slice: &Arc<DeviceSlice>,
        position: usize,
        sets: &BTreeMap<&Name, usize>,
    ) -> Result<(), String> {
        let (device, index) = (&slice.devices[position], self.devices.len());
        let invalid = |what: String| format!("is invalid: device {} {what}", device.name);
        if self.by_name.insert(device.name.clone(), index).is_some() {
            return Err(format!("is invalid: duplicate device name {}", device.name));
        }
        let reach = device.reach.as_ref().or(slice.reach.as_ref());
        let segment = self.segment_for(reach.ok_or_else(|| invalid("names no nodes".into()))?);
        self.segments[segment].devices.end += 1;
        let (mut draws, mut first_set) = (Vec::new(), None);
        for drawn in &device.consumes_counters {
            let missing = || invalid(format!("draws on a counter that set {} lacks", drawn.name));
            let set = *sets.get(&drawn.name).ok_or_else(missing)?;
            for (name, amount) in &drawn.counters {
                let counter = self.sets[set].clone().find(|it| self.counters[*it].name == *name);
                draws.push((counter.ok_or_else(missing)?, amount.0));
            }
            first_set.get_or_insert(set);
        }
        let drawn = |counter| draws.iter().find(|it| it.0 == counter).map_or(0, |it| it.1);
        let part = first_set.map_or(WHOLE, |set| self.part_of_set(set, drawn));
        let unit = first_set.unwrap_or(self.sets.len() + index);
        let (slice, largest) = (slice.clone(), device.capacity.iter().map(|it| it.1.value.0).max());
        self.devices.push(Published { slice, position, segment, draws, unit, part, largest });
        Ok(())
    }

    /// Gives the last segment, after starting a new one if its reach is another.
    fn segment_for(&mut self, reach: &Reach) -> usize {
        if self.segments.last().is_none_or(|last| last.reach != *reach) {
            let devices = self.devices.len()..self.devices.len();
            self.segments.push(Segment {
                reach: reach.clone(),
                devices,
                accelerators: Vec::new(),
                are_alike: false,
            });
        }
        self.segments.len() - 1
    }

    /// Averages the parts that these amounts are of a set's counters.
    fn part_of_set(&self, set: usize, amount: impl Fn(usize) -> i128) -> u16 {
        let counters = self.sets[set].clone().filter(|it| self.counters[*it].value > 0);
        let parts = counters.clone().map(|it| part(amount(it), self.counters[it].value));
        (parts.map(usize::from).sum::<usize>() / counters.count().max(1)) as u16
    }

    pub(super) fn find(&self, device: &str) -> Option<usize> {
        self.by_name.get(device).copied()
    }

    /// Finds a device's attribute by its full name.
    pub(super) fn attribute(&self, device: usize, name: &str) -> Option<&Attribute> {
        let bare = name.split_once('/').filter(|it| it.0 == self.driver).map(|it| it.1);
        let find = |name| self.devices[device].attributes.iter().find(|it| it.0 == name);
        find(name).or_else(|| find(bare?)).map(|it| &it.1)
    }
}

fn part(amount: i128, whole: i128) -> u16 {
    match amount {
        ..=0 => 0,
        _ if amount >= whole => WHOLE,
        _ => (amount as f64 / whole as f64 * f64::from(WHOLE)).round() as u16,
    }
}

impl Published {
    /// Works out what a request for these amounts takes of each capacity. `None` if the device is too
    /// small, or its policy allows no such amount.
    pub(super) fn consumption(&self, asked: &[(Name, Quantity)]) -> Option<Amounts> {
        if !asked.iter().all(|(name, _)| self.capacity.iter().any(|it| it.0 == *name)) {
            return None;
        }
        let amount = |(name, capacity): &(Name, DeviceCapacity)| {
            let asked = asked.iter().find(|it| it.0 == *name).map(|it| it.1);
            allowed(capacity, asked).filter(|it| *it <= capacity.value).map(|it| it.0)
        };
        self.capacity.iter().map(amount).collect()
    }

    /// Reads what an allocation takes of each capacity. `None` if it takes the whole device.
    pub(super) fn share_in(&self, result: &AllocatedDevice) -> Option<Amounts> {
        let consumed = result.share.as_ref()?;
        let amount = |name: &Name| consumed.iter().find(|it| it.0 == *name).map_or(0, |it| it.1.0);
        Some(self.capacity.iter().map(|it| amount(&it.0)).collect())
    }

    /// Gives the part of its unit that it takes, whole or as this share.
    pub(super) fn part_taken(&self, share: Option<&[i128]>) -> u16 {
        let Some(share) = share else { return self.part };
        let parts = share.iter().zip(&self.capacity);
        let largest = parts.map(|(amount, it)| part(*amount, it.1.value.0)).max().unwrap_or(WHOLE);
        (u32::from(self.part) * u32::from(largest) / u32::from(WHOLE)) as u16
    }

    /// Measures the device, or this share of it, by its largest capacity, which for a GPU is memory.
    pub(super) fn size(&self, share: Option<&[i128]>) -> i128 {
        share.map_or(self.largest, |it| it.iter().copied().max()).unwrap_or(self.part.into())
    }
}

/// Raises an amount to the next that the capacity's policy allows, if there is one.
fn allowed(capacity: &DeviceCapacity, asked: Option<Quantity>) -> Option<Quantity> {
    let Some(policy) = &capacity.policy else { return Some(asked.unwrap_or(capacity.value)) };
    let Some(asked) = asked else { return Some(policy.default.unwrap_or(capacity.value)) };
    let raised = match (policy.min, policy.step.filter(|it| it.0 > 0)) {
        (Some(min), Some(step)) if asked > min => {
            Quantity(min.0 + (asked.0 - min.0 + step.0 - 1) / step.0 * step.0)
        }
        (Some(min), _) => asked.max(min),
        _ if policy.valid_values.is_empty() => asked,
        _ => *policy.valid_values.iter().filter(|it| **it >= asked).min()?,
    };
    (policy.max.is_none_or(|max| raised <= max) || policy.default == Some(raised)).then_some(raised)
}

impl DeviceCapacity {
    /// Finds the most that a request may ask for and get no more than `room`, if that is above zero.
    pub(super) fn largest_within(&self, room: Quantity) -> Option<Quantity> {
        let Some(policy) = &self.policy else { return Some(room).filter(|it| it.0 > 0) };
        let room = policy.max.map_or(room, |max| max.min(room));
        let stepped = match (policy.min, policy.step.filter(|it| it.0 > 0)) {
            (Some(min), Some(step)) => Quantity(room.0 - (room.0 - min.0).rem_euclid(step.0)),
            _ => room,
        };
        let amounts = policy.valid_values.iter().copied().chain([stepped]);
        amounts.filter(|it| it.0 > 0 && *it <= room && allowed(self, Some(*it)) == Some(*it)).max()
    }
}

/// What is taken of one pool.
#[derive(Clone, Default)]
pub(super) struct Usage {
    /// By device.
    taken: Vec<Taken>,
    /// By counter.
    drawn: Vec<i128>,
}

#[derive(Clone, Default)]
pub(super) struct Taken {
    pub(super) whole: i32,
    pub(super) shares: i32,
    consumed: Amounts,
}

impl Taken {
    pub(super) fn is_used(&self) -> bool {
        self.whole + self.shares > 0
    }
}

impl Usage {
    /// It has nothing taken, and reads as such for any pool.
    pub(super) const NONE: &Self = &Self { taken: Vec::new(), drawn: Vec::new() };

    pub(super) fn of(&self, device: usize) -> &Taken {
        static NOTHING: Taken = Taken { whole: 0, shares: 0, consumed: Amounts::new_const() };
        self.taken.get(device).unwrap_or(&NOTHING)
    }

    /// Takes a device or a share of it (+1), or gives that back (-1). A device draws its counters once.
    pub(super) fn adjust(&mut self, pool: &Pool, device: usize, share: Option<&[i128]>, sign: i32) {
        self.taken.resize_with(pool.devices.len(), Taken::default);
        self.drawn.resize(pool.counters.len(), 0);
        let taken = &mut self.taken[device];
        let was_used = taken.is_used();
        match share {
            None => taken.whole += sign,
            Some(share) => {
                taken.shares += sign;
                taken.consumed.resize(share.len(), 0);
                let sums = taken.consumed.iter_mut().zip(share);
                sums.for_each(|(sum, amount)| *sum += i128::from(sign) * amount);
            }
        }
        if was_used != taken.is_used() {
            for (counter, amount) in &pool.devices[device].draws {
                self.drawn[*counter] += i128::from(sign) * amount;
            }
        }
    }

    pub(super) fn counter_left(&self, pool: &Pool, counter: usize) -> i128 {
        pool.counters[counter].value - self.drawn.get(counter).unwrap_or(&0)
    }

    /// Finds a counter that has too little left for the device to be taken anew.
    pub(super) fn short_counter(&self, pool: &Pool, device: usize) -> Option<usize> {
        let mut draws = pool.devices[device].draws.iter();
        draws.find(|(counter, amount)| *amount > self.counter_left(pool, *counter)).map(|it| it.0)
    }

    /// Gives what shares have left of each capacity.
    pub(super) fn room(&self, pool: &Pool, device: usize) -> Amounts {
        let consumed = |at| self.of(device).consumed.get(at).unwrap_or(&0);
        let capacity = pool.devices[device].capacity.iter().enumerate();
        capacity.map(|(at, it)| it.1.value.0 - consumed(at)).collect()
    }

    /// Whether claims have more of the device, or of its counters, than there is.
    pub(super) fn is_overdrawn(&self, pool: &Pool, device: usize) -> bool {
        let (taken, draws) = (self.of(device), &pool.devices[device].draws);
        (taken.whole > 0 && taken.whole + taken.shares > 1)
            || self.room(pool, device).iter().any(|left| *left < 0)
            || draws.iter().any(|(counter, _)| self.counter_left(pool, *counter) < 0)
    }

    /// Gives the part of a unit that is free.
    pub(super) fn free_part(&self, pool: &Pool, unit: usize) -> u16 {
        let Some(device) = unit.checked_sub(pool.sets.len()) else {
            return pool.part_of_set(unit, |counter| self.counter_left(pool, counter));
        };
        match self.of(device) {
            Taken { whole: 1.., .. } => 0,
            Taken { shares: 0, .. } => WHOLE,
            Taken { consumed, .. } => WHOLE - pool.devices[device].part_taken(Some(consumed)),
        }
    }
}
