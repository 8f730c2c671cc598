//! Seeded choices, in a form that nests inside `json!`.

use std::cell::RefCell;
use std::ops::RangeInclusive;

pub struct Dice(RefCell<fastrand::Rng>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(RefCell::new(fastrand::Rng::with_seed(seed)))
    }

    pub fn number(&self, range: RangeInclusive<u32>) -> u32 {
        self.0.borrow_mut().u32(range)
    }

    pub fn chance(&self, percent: u32) -> bool {
        self.number(1..=100) <= percent
    }

    pub fn pick<T: Clone>(&self, options: &[T]) -> T {
        options[self.number(1..=options.len() as u32) as usize - 1].clone()
    }

    /// `None` becomes `null`, which the API server takes for an absent field.
    pub fn maybe<T>(&self, percent: u32, make: impl FnOnce() -> T) -> Option<T> {
        self.chance(percent).then(make)
    }

    pub fn several<T>(&self, count: RangeInclusive<u32>, make: impl FnMut(u32) -> T) -> Vec<T> {
        (0..self.number(count)).map(make).collect()
    }

    /// Some of the options, each at most once, in any order.
    pub fn distinct<T: Clone>(&self, count: RangeInclusive<u32>, options: &[T]) -> Vec<T> {
        let mut options = options.to_vec();
        self.0.borrow_mut().shuffle(&mut options);
        options.truncate(self.number(count) as usize);
        options
    }
}
