//! The same measure for accelerators that are claimed as devices, whole, in shares or in cuts.
//!
//! Here each accelerator has a free part of its own, and a pod's share must fit within one of them.

use super::{EVEN_WEIGHT, SEEN_WEIGHT, Stranding, quotient, short_of_even};
use crate::cluster::filter::devices::{Parts, PodSize, Prospects, Room, WHOLE};
use crate::cluster::index::Carriers;
use crate::cluster::state::{NodeSet, Shape};
use crate::ids::ResourceId;

/// What is of no use to the next pod of a size weighs this many times what would be left after the
/// node was filled with such pods. With 1, or without the latter, the openb trace packs worse.
const NEXT_POD_WEIGHT: i64 = 4;

/// Lists the groups of alike nodes that have room and meet `nodes`.
pub(super) fn rank<'a>(
    prospects: &'a Prospects,
    shape: &Shape,
    nodes: &NodeSet,
) -> impl Iterator<Item = (Stranding, &'a Carriers)> {
    let request = [ResourceId::VCORE, ResourceId::MEMORY].map(|it| shape.size.get(it));
    prospects.rooms.iter().filter_map(move |(room, carriers)| {
        let free = [0, 1].map(|at| room.free[at] - request[at]);
        (free.iter().all(|it| *it >= 0) && carriers.meet(nodes)).then(|| {
            let measure = |free, parts| fragmentation(room, free, parts, &prospects.mix);
            let rise = measure(free, &room.after) - measure(room.free, &room.before);
            let tightness = [sum(&room.after), free[0], free[1]];
            (
                Stranding {
                    rise,
                    free: if prospects.uses_accelerators { tightness } else { [0; 3] },
                },
                carriers,
            )
        })
    })
}

fn sum(parts: &Parts) -> i64 {
    parts.iter().map(|(part, units)| i64::from(*part) * i64::from(*units)).sum()
}

fn fragmentation(room: &Room, free: [i64; 2], parts: &Parts, mix: &[(usize, PodSize)]) -> i128 {
    let (all, mut pods, mut stranded) = (sum(parts), 0, 0);
    if all == 0 {
        return 0;
    }
    let runs = parts.iter().map(|(part, units)| (*part, i64::from(*units)));
    for (count, size) in mix {
        let shares: i64 =
            runs.clone().map(|(part, units)| i64::from(part / size.part) * units).sum();
        let wanted = free.iter().zip(size.request).filter(|(_, need)| *need > 0);
        let copies =
            wanted.map(|(free, need)| free / need).fold(shares / i64::from(size.units), i64::min);
        let too_small = runs.clone().filter(|(part, _)| copies == 0 || *part < size.part);
        let useless: i64 = too_small.map(|(part, units)| i64::from(part) * units).sum();
        let left = all - copies * i64::from(size.units) * i64::from(size.part);
        stranded += *count as i64 * (NEXT_POD_WEIGHT * useless + left);
        pods += *count as i64;
    }
    let units: i64 = runs.map(|it| it.1).sum();
    let total = [room.allocatable[0], room.allocatable[1], units * i64::from(WHOLE)];
    let uneven = short_of_even(&[free[0], free[1], all], &total);
    let parts = [
        (SEEN_WEIGHT * i128::from(stranded), NEXT_POD_WEIGHT * pods),
        (EVEN_WEIGHT * uneven, WHOLE.into()),
    ];
    parts.into_iter().filter_map(|(sum, count)| quotient(sum, count)).sum()
}
