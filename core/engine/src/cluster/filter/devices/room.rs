//! What packing sees of a node whose accelerators are claimed as devices.

use std::sync::Arc;

use indexmap::IndexMap;
use smallvec::SmallVec;

use super::inventory::Stock;
use super::scene::{Chosen, Scene};
use crate::cluster::index::Carriers;
use crate::ids::ResourceId;

/// A node that takes a pod.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Room {
    /// CPU and memory.
    pub(crate) allocatable: [i64; 2],
    pub(crate) free: [i64; 2],
    /// Without the pod, and with it.
    pub(crate) before: Parts,
    pub(crate) after: Parts,
}

/// The nodes with accelerators that take a pod, by their room.
pub(crate) type Rooms = IndexMap<Arc<Room>, Carriers, foldhash::fast::RandomState>;

/// Each part of an accelerator that is free, in order, with how many accelerators have just that.
pub(crate) type Parts = SmallVec<[(u16, i32); 4]>;

/// Counts so many more accelerators with this part free, or fewer.
fn count(parts: &mut Parts, part: u16, units: i32) {
    let at = parts.partition_point(|it| it.0 < part);
    match parts.get_mut(at).filter(|it| it.0 == part) {
        Some(it) if it.1 + units == 0 => _ = parts.remove(at),
        Some(it) => it.1 += units,
        None => parts.insert(at, (part, units)),
    }
}

impl Room {
    /// Measures the node, if it has accelerators.
    pub(super) fn of(
        Scene { state, inventory, node, .. }: &Scene,
        chosen: &[Chosen],
    ) -> Option<Self> {
        let mut before = Parts::new();
        for &(id, segment) in inventory.segments_on(*node) {
            let Stock { pool, usage, .. } = inventory.stock(id);
            let units = pool.segments[segment].accelerators.iter();
            let parts = SmallVec::<[_; 64]>::from_iter(units.map(|it| usage.free_part(pool, *it)));
            parts.chunk_by(u16::eq).for_each(|run| count(&mut before, run[0], run.len() as i32));
        }
        // By pool and unit, what the devices so far have left of it.
        let (mut after, mut left) = (before.clone(), SmallVec::<[_; 2]>::new());
        for it in chosen.iter().filter(|it| !it.wanted.option.admin_access) {
            let Stock { pool, usage, .. } = inventory.stock(it.pool);
            let device = &pool.devices[it.device];
            if pool.segments[device.segment].accelerators.is_empty() {
                continue;
            }
            let earlier = left.iter().rev().find(|(unit, _)| *unit == (it.pool, device.unit));
            let free = earlier.map_or(usage.free_part(pool, device.unit), |it| it.1);
            let rest = free.saturating_sub(device.part_taken(it.share.as_deref()));
            count(&mut after, free, -1);
            count(&mut after, rest, 1);
            left.push(((it.pool, device.unit), rest));
        }
        let resources = [ResourceId::VCORE, ResourceId::MEMORY];
        let allocatable = resources.map(|it| state.allocatable(*node, it));
        let free = resources.map(|it| state.free(*node, it).max(0));
        (!before.is_empty()).then_some(Self { allocatable, free, before, after })
    }
}
