//! When the names of resources that nothing uses are forgotten.

use std::time::Duration;

use super::state::State;
use crate::model::{Input, Time};
use crate::resource::ResourceSet;

/// A sweep visits every shape, queue and application, so tenants cannot cause them more often.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct NameSweeper {
    last: Time,
}

impl NameSweeper {
    /// Sweeps if that is due. Between inputs, every id in use is in the records.
    #[inline]
    pub fn sweep_before(&mut self, state: &mut State, input: &Input) {
        let table = state.cluster.resources();
        if (table.has_grown() || table.is_full_for_pods())
            && (state.now().since(self.last) >= SWEEP_INTERVAL
                || (table.has_grown() && matches!(input, Input::Node(_))))
        {
            self.sweep(state);
        }
    }

    #[cold]
    fn sweep(&mut self, state: &mut State) {
        self.last = state.now();
        let mut used = ResourceSet::default();
        state.queues.list_bounded_resources(&mut used);
        state.cluster.sweep_resources(&mut used);
        state.queues.retain_peaks(&used);
    }
}
