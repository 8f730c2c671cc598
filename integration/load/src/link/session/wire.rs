//! The session call, at the least cost to the machine that the driver shares with the core:
//! batches go out as bytes, and of the replies only the parts that matter here are decoded.

use berth_proto::berth::v1 as pb;
use berth_proto::client::Connection;
use berth_proto::si::v1 as si;
use berth_proto::{MAX_MESSAGE_BYTES, RawCodec, SESSION_PATH};
use bytes::Bytes;
use futures::Stream;
use http::uri::PathAndQuery;
use prost::{DecodeError, Message};
use tonic::{Request, Status, Streaming};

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

pub(super) async fn open(
    core: &Connection,
    batches: impl Stream<Item = Vec<u8>> + Send + 'static,
) -> Result<Streaming<Bytes>, Status> {
    let mut grpc =
        tonic::client::Grpc::new(core.channel()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
    let path = PathAndQuery::from_static(SESSION_PATH);
    Ok(grpc.streaming(Request::new(batches), path, RawCodec).await?.into_inner())
}
