//! A set of pods that knows at once whether it is empty.

use fixedbitset::FixedBitSet;

use crate::ids::PodId;

#[derive(Default)]
pub(crate) struct PodSet {
    bits: FixedBitSet,
    len: usize,
}

impl PodSet {
    pub fn set(&mut self, id: PodId, member: bool) {
        if self.bits.contains(id.index()) == member {
            return;
        }
        if id.index() >= self.bits.len() {
            self.bits.grow((id.index() + 1).next_power_of_two());
        }
        self.bits.set(id.index(), member);
        self.len = if member { self.len + 1 } else { self.len - 1 };
    }

    pub fn contains(&self, id: PodId) -> bool {
        self.bits.contains(id.index())
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = PodId> + '_ {
        self.bits.ones().take(self.len).map(|index| PodId(index as u32))
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.len) > 0 {
            self.bits.clear();
        }
    }
}
