//! Updates on their way to the core, cut into batches.

use std::collections::{BTreeMap, VecDeque};

use berth_proto::berth::v1::{self as pb, update::Update};
use bytes::Bytes;
use prost::Message;

use crate::translate::Profiles;

/// Small enough that the core works on one batch while the next is encoded, and far below the
/// largest message.
const MAX_UPDATES: usize = 1_024;
const MAX_BYTES: usize = 1 << 20;

/// A `pb::Batch` whose profiles and updates are encoded already. A new session holds one for every pod at once.
#[derive(Message)]
pub(crate) struct Batch {
    #[prost(message, optional, boxed, tag = "1")]
    pub hello: Option<Box<pb::Hello>>,
    #[prost(bytes = "bytes", repeated, tag = "3")]
    pub profiles: Vec<Bytes>,
    #[prost(bytes = "vec", repeated, tag = "4")]
    pub updates: Vec<Vec<u8>>,
    #[prost(btree_map = "string, string", tag = "5")]
    pub trace: BTreeMap<String, String>,
}

impl Batch {
    pub fn encode_update(update: Update) -> Vec<u8> {
        pb::Update { update: Some(update) }.encode_to_vec()
    }

    pub fn decode_profiles(&self) -> impl Iterator<Item = pb::Profile> {
        self.profiles.iter().map(|it| pb::Profile::decode(&**it).unwrap_or_default())
    }

    pub fn decode_updates(&self) -> impl Iterator<Item = Update> {
        self.updates.iter().filter_map(|it| pb::Update::decode(&**it).ok()?.update)
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    sealed: VecDeque<Batch>,
    updates: Vec<Vec<u8>>,
    bytes: usize,
    /// Of the open batch. Intern an update's profiles directly before pushing it.
    pub profiles: Profiles,
}

impl Outbox {
    pub fn push(&mut self, update: Update) {
        let encoded = Batch::encode_update(update);
        self.bytes += encoded.len();
        self.updates.push(encoded);
        if self.updates.len() >= MAX_UPDATES
            || self.bytes + self.profiles.encoded_len() >= MAX_BYTES
        {
            self.seal();
        }
    }

    pub fn pop(&mut self) -> Option<Batch> {
        if self.sealed.is_empty() && !self.updates.is_empty() {
            self.seal();
        }
        self.sealed.pop_front()
    }

    /// Offers the full batches in order, until one is given back.
    pub fn offer(&mut self, take: &mut impl FnMut(Batch) -> Option<Batch>) {
        while let Some(batch) = self.sealed.pop_front() {
            if let Some(batch) = take(batch) {
                return self.sealed.push_front(batch);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.sealed.len() + usize::from(!self.updates.is_empty())
    }

    fn seal(&mut self) {
        let (profiles, updates) = (self.profiles.take(), std::mem::take(&mut self.updates));
        self.sealed.push_back(Batch { profiles, updates, ..Default::default() });
        self.bytes = 0;
    }
}
