//! The session's replies, at the least cost to the machine that the driver shares with the core:
//! only the parts that matter here are decoded.

use berth_proto::berth::v1 as pb;
use berth_proto::si::v1 as si;
use bytes::Bytes;
use prost::{DecodeError, Message};

/// The number of the field `Replies.replies`.
const REPLIES: u32 = 3;
/// How a `Reply` that is an event starts.
const EVENT: u8 = 2 << 3 | 2;

#[derive(Message)]
struct Wrapper {
    #[prost(oneof = "Reply", tags = "1, 6, 7, 12")]
    reply: Option<Reply>,
}

#[derive(prost::Oneof)]
pub(super) enum Reply {
    #[prost(message, tag = "1")]
    Decision(Decision),
    #[prost(message, boxed, tag = "6")]
    Evict(Box<si::AllocationRelease>),
    #[prost(message, boxed, tag = "7")]
    Rejection(Box<pb::Rejection>),
    #[prost(message, tag = "12")]
    Synced(pb::Synced),
}

#[derive(Message)]
pub(super) struct Decision {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    #[prost(bytes = "bytes", tag = "2")]
    pub(super) key: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub(super) node: Bytes,
    #[prost(message, repeated, tag = "8")]
    pub(super) devices: Vec<pb::DeviceChoice>,
}

/// Lists the replies that matter in one message.
pub(super) fn replies(message: &Bytes) -> impl Iterator<Item = Result<Reply, DecodeError>> {
    let decode = |item: &[u8]| match item.first() {
        // Half of all replies are events.
        Some(&EVENT) => Ok(None),
        _ => Wrapper::decode(message.slice_ref(item)).map(|it| it.reply),
    };
    berth_proto::items(message, REPLIES).filter_map(move |item| item.and_then(decode).transpose())
}
