//! Updates on their way to the core, cut into batches.

use std::collections::VecDeque;

use berth_proto::berth::v1::{self as pb, update::Update};

use crate::translate::Profiles;

/// Small enough that the core works on one batch while the next is encoded, and far below the
/// largest message.
const MAX_UPDATES: usize = 1_024;
const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Outbox {
    sealed: VecDeque<pb::Batch>,
    updates: Vec<pb::Update>,
    bytes: usize,
    /// Of the open batch. Intern an update's profiles directly before pushing it.
    pub profiles: Profiles,
}

impl Outbox {
    pub fn push(&mut self, update: Update) {
        self.bytes += update.encoded_len();
        self.updates.push(pb::Update { update: Some(update) });
        if self.updates.len() >= MAX_UPDATES
            || self.bytes + self.profiles.encoded_len() >= MAX_BYTES
        {
            self.seal();
        }
    }

    pub fn pop(&mut self) -> Option<pb::Batch> {
        if self.sealed.is_empty() && !self.updates.is_empty() {
            self.seal();
        }
        self.sealed.pop_front()
    }

    pub fn len(&self) -> usize {
        self.sealed.len() + usize::from(!self.updates.is_empty())
    }

    fn seal(&mut self) {
        let (profiles, updates) = (self.profiles.take(), std::mem::take(&mut self.updates));
        self.sealed.push_back(pb::Batch { profiles, updates, ..Default::default() });
        self.bytes = 0;
    }
}
