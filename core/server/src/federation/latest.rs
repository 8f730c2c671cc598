//! The latest decisions, for people to look at. No decision reads them.

use std::collections::BTreeMap;

use berth_proto::berth::v1 as pb;
use prost::Message;

const MAX_DECISIONS: usize = 2_000;
/// Encoded. A decision gives a reason for every cluster of the fleet.
const MAX_BYTES: usize = 32 << 20;

/// A namespace and a name.
type Key = (String, String);

#[derive(Default)]
pub(super) struct Latest {
    decisions: BTreeMap<Key, (u64, pb::PlacementDecision)>,
    by_age: BTreeMap<u64, Key>,
    recorded: u64,
    bytes: usize,
}

impl Latest {
    pub(super) fn list(&self) -> Vec<pb::PlacementDecision> {
        self.decisions.values().map(|(_, decision)| decision.clone()).collect()
    }

    pub(super) fn record(&mut self, decision: &pb::PlacementDecision) {
        self.forget(&decision.namespace, &decision.name);
        let key = (decision.namespace.clone(), decision.name.clone());
        self.recorded += 1;
        self.bytes += decision.encoded_len();
        self.by_age.insert(self.recorded, key.clone());
        self.decisions.insert(key, (self.recorded, decision.clone()));
        while (self.decisions.len() > MAX_DECISIONS || self.bytes > MAX_BYTES)
            && let Some((_, (namespace, name))) = self.by_age.pop_first()
        {
            self.forget(&namespace, &name);
        }
    }

    pub(super) fn forget(&mut self, namespace: &str, name: &str) {
        if let Some((age, decision)) = self.decisions.remove(&(namespace.into(), name.into())) {
            self.by_age.remove(&age);
            self.bytes -= decision.encoded_len();
        }
    }
}
