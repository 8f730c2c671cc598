//! What is left of a forgotten cluster, for the Placements that still list it.

use std::collections::HashMap;

use berth_engine::model::{Labels, Name, Time};

pub(crate) struct Remnant {
    pub(crate) labels: Labels,
    pub(crate) last_seen: Time,
}

pub(crate) struct Forgotten {
    remnants: HashMap<Name, Remnant>,
    limit: usize,
    /// No cluster of which nothing is left was seen after this.
    pub(crate) horizon: Time,
}

impl Forgotten {
    pub(crate) fn new(limit: usize) -> Self {
        Self { remnants: HashMap::new(), limit, horizon: Time::default() }
    }

    pub(crate) fn get(&self, id: &str) -> Option<&Remnant> {
        self.remnants.get(id)
    }

    pub(crate) fn add(&mut self, id: Name, remnant: Remnant) {
        self.remnants.insert(id, remnant);
        if self.remnants.len() > self.limit
            && let Some((last_seen, id)) =
                self.remnants.iter().map(|(id, it)| (it.last_seen, id.clone())).min()
        {
            self.remnants.remove(&id);
            self.horizon = self.horizon.max(last_seen);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_remnant_that_is_dropped_moves_the_horizon() {
        let mut forgotten = Forgotten::new(2);
        let mut add = |id: &str, seen| {
            forgotten.add(id.into(), Remnant { labels: Labels::default(), last_seen: Time(seen) });
            forgotten.horizon.0
        };
        assert_eq!([add("a", 5), add("b", 3), add("a", 9), add("c", 7)], [0, 0, 0, 3]);
        assert!(forgotten.get("b").is_none() && forgotten.get("c").is_some());
    }
}
