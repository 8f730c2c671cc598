//! One session's gRPC stream.

use berth_proto::BoundedCodec;
use berth_proto::berth::v1 as pb;
use berth_proto::client::Connection;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::machine::Batch;

/// Batches handed to the transport. While it is full, updates gather into larger batches.
const WINDOW: usize = 2;

pub(super) struct Link {
    pub batches: mpsc::Sender<Batch>,
    pub replies: Streaming<pb::Replies>,
}

impl Link {
    pub async fn open(connection: &Connection, hello: pb::Hello) -> Result<Self, Status> {
        let (batches, outgoing) = mpsc::channel(WINDOW);
        let first = Batch { hello: Some(hello.into()), ..Default::default() };
        batches.try_send(first).map_err(|_| ended())?;
        let replies =
            connection.open_session(ReceiverStream::new(outgoing), BoundedCodec::default()).await?;
        Ok(Self { batches, replies })
    }
}

pub(super) async fn receive(replies: &mut Streaming<pb::Replies>) -> Result<pb::Replies, Status> {
    replies.message().await?.ok_or_else(ended)
}

fn ended() -> Status {
    Status::unavailable("the core ended the session")
}

/// Starts the trace that follows the batch through the core and on to its binds.
pub(super) fn traced(mut batch: Batch) -> Batch {
    let span = tracing::info_span!(parent: None, "shim.batch", updates = batch.updates.len());
    let mut carrier = std::collections::HashMap::new();
    opentelemetry::global::get_text_map_propagator(|propagator| {
        propagator.inject_context(&span.context(), &mut carrier);
    });
    batch.trace.extend(carrier);
    batch
}
