//! A point in a session's stream that every partition must reach.

use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};

use berth_engine::model::{Name, Time};
use berth_proto::berth::v1 as pb;

use crate::outbox::Parcel;

const NO_DEADLINE: i64 = i64::MAX;

pub(crate) struct SyncPoint {
    /// `None` marks the end of the stream.
    pub(super) request: Option<pb::Sync>,
    partition: Name,
    awaited: AtomicUsize,
    next_deadline: AtomicI64,
}

impl SyncPoint {
    pub(crate) fn new(request: Option<pb::Sync>, partition: Name, partitions: usize) -> Self {
        Self { request, partition, awaited: partitions.into(), next_deadline: NO_DEADLINE.into() }
    }

    /// Notes that a partition's replies are sent. The last to arrive gets the answer to send.
    pub(super) fn arrive(&self, deadline: Option<Time>) -> Option<Parcel> {
        self.next_deadline.fetch_min(deadline.map_or(NO_DEADLINE, |at| at.0), Ordering::Relaxed);
        if self.awaited.fetch_sub(1, Ordering::AcqRel) > 1 {
            return None;
        }
        let Some(request) = self.request else {
            return Some(Parcel { is_last: true, ..Parcel::default() });
        };
        let earliest = self.next_deadline.load(Ordering::Relaxed);
        let next_deadline = (earliest != NO_DEADLINE).then_some(earliest);
        let synced = pb::reply::Reply::Synced(pb::Synced { id: request.id, next_deadline });
        Some(Parcel::of_answers(self.partition.clone(), vec![synced]))
    }
}
