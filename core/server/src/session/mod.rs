//! berth.v1's ordered session.

mod batch;
mod reply;
mod update;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use berth_engine::model::{Name, Time};
use berth_engine::{Options, Policy};
use berth_federation::Admission;
use berth_proto::berth::v1 as pb;
use berth_proto::berth::v1::hello::Mode;
use berth_proto::{MAX_MESSAGE_BYTES, RawCodec, SIMULATED_TAINT};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use prost::Message;
use prost::bytes::Bytes;
use tonic::codec::CompressionEncoding;
use tonic::{Request, Response, Status, Streaming};

use self::batch::Batch;
pub(crate) use self::update::{gang, inputs};
use crate::Shared;
use crate::cluster::{ClusterState, Introduction};
use crate::convert::{self, Invalid};
use crate::limits::MAX_LIST_ITEMS;
use crate::outbox::Outbox;
use crate::partition::EndOnDrop;
use crate::security::Access;

/// Until it says hello, a stream belongs to no cluster and so is under no cluster's limits.
const HELLO_TIMEOUT: Duration = Duration::from_secs(60);

/// Encoded `Replies`.
type ReplyStream = BoxStream<'static, Result<Vec<u8>, Status>>;

/// Serves `Sessions.Open`. The generated service would hold every update and reply of a message at
/// once, which is more than a processor's cache.
pub(crate) async fn open(
    State(shared): State<Arc<Shared>>,
    request: axum::extract::Request,
) -> http::Response<tonic::body::Body> {
    // It answers before the first batch, since many clients send nothing until the call returns.
    let answer = tower::service_fn(|request: Request<Streaming<Bytes>>| {
        let session = start(shared.clone(), Access::of(&request), request.into_inner());
        std::future::ready(Ok(Response::new(stream::once(session).try_flatten().boxed())))
    });
    let mut grpc = tonic::server::Grpc::new(RawCodec)
        .accept_compressed(CompressionEncoding::Gzip)
        .max_decoding_message_size(MAX_MESSAGE_BYTES);
    grpc.streaming(answer, request).await
}

async fn start(
    shared: Arc<Shared>,
    access: Access,
    mut batches: Streaming<Bytes>,
) -> Result<ReplyStream, Status> {
    let first = tokio::select! {
        first = tokio::time::timeout(HELLO_TIMEOUT, batches.message()) => first,
        () = shared.shutdown.cancelled() => return Err(crate::shutting_down()),
    };
    let first = first
        .map_err(|_| Status::deadline_exceeded(format!("no hello came in {HELLO_TIMEOUT:?}")))??
        .unwrap_or_default();
    let mut first = Batch::read(first)?;
    let hello =
        first.head.hello.take().ok_or_else(|| Invalid::new("the first batch has no hello"))?;
    let introduction = introduction(&hello)?;
    access.may_write(&introduction.id)?;
    let (cluster, pump) = ClusterState::open(&shared, introduction, &hello.queues).await?;
    if !hello.identity_verified && hello.mode() == Mode::Schedule {
        cluster.doubt_identity().await;
    }

    let outbox = Arc::new(Outbox::new(shared.limits.unread_replies));
    let replies = Replies {
        _end: cluster.ending().on_drop(),
        cluster: cluster.clone(),
        outbox: outbox.clone(),
    };
    let welcome = pb::Welcome {
        version: env!("CARGO_PKG_VERSION").into(),
        cluster_id: cluster.id.to_string(),
    };
    tokio::spawn(async move {
        pump.run(Some(&outbox), |parcel| outbox.push(parcel)).await;
        outbox.clear();
    });
    tokio::spawn(async move {
        tokio::select! {
            biased;
            _ = cluster.ending().ended() => {}
            read = read(&shared, &cluster, first, batches) => {
                read.unwrap_or_else(|failure| cluster.ending().end(failure));
            }
        }
    });
    let welcome = pb::Replies { welcome: Some(welcome), ..pb::Replies::default() };
    Ok(stream::iter([Ok(welcome.encode_to_vec())])
        .chain(stream::try_unfold(replies, Replies::next))
        .boxed())
}

fn introduction(hello: &pb::Hello) -> Result<Introduction, Invalid> {
    let mode = Mode::try_from(hello.mode).map_err(|_| Invalid::unknown("mode", hello.mode))?;
    let mut admission = Admission::default();
    let scheduler = |name: &String| convert::name(name, "scheduler name");
    admission.schedulers =
        convert::list(&hello.scheduler_names, MAX_LIST_ITEMS, "scheduler names", scheduler)?;
    admission.knows_classes = hello.sends_all_classes;
    let simulated = hello.virtual_clock.map(|_| pb::Taint::no_schedule(SIMULATED_TAINT));
    let taints = Vec::from_iter(hello.cluster_taints.iter().cloned().chain(simulated));
    Ok(Introduction {
        admission,
        id: convert::id(&hello.cluster_id, "cluster id")?,
        uid: convert::name(&hello.cluster_uid, "cluster UID")?,
        epoch: hello.epoch,
        labels: convert::labels(&hello.cluster_labels)?,
        taints: convert::taints(&taints)?,
        options: Options {
            policy: Policy::SESSION,
            observe_only: mode == Mode::Observe,
            disable_eviction: hello.disable_eviction,
            pods_never_end: hello.pods_never_end,
            virtual_clock: hello.virtual_clock.is_some(),
            hide_node_details: hello.hide_node_details,
            hide_other_tenants: hello.hide_other_tenants,
        },
        is_shadow: hello.shadow && mode == Mode::Observe,
        virtual_time: hello.virtual_clock.map(Time),
    })
}

async fn read(
    shared: &Shared,
    cluster: &Arc<ClusterState>,
    first: Batch,
    mut batches: Streaming<Bytes>,
) -> Result<(), Status> {
    let requests = &mut Arc::default();
    batch::dispatch(shared, cluster, first, requests).await?;
    while let Some(batch) = batches.message().await? {
        let batch = Batch::read(batch)?;
        if batch.head.hello.is_some() {
            return Err(Status::invalid_argument("only the first batch may carry a hello"));
        }
        batch::dispatch(shared, cluster, batch, requests).await?;
    }
    cluster.sync(None, Name::default()).await;
    Ok(())
}

struct Replies {
    cluster: Arc<ClusterState>,
    outbox: Arc<Outbox>,
    _end: EndOnDrop,
}

impl Replies {
    async fn next(self) -> Result<Option<(Vec<u8>, Self)>, Status> {
        let ending = self.cluster.ending();
        // The end comes first: a shim that has been fenced off must get no further decision.
        let message = tokio::select! {
            biased;
            cause = ending.ended() => return Err(cause),
            message = self.outbox.next(reply::write) => message,
        };
        if message.is_none() {
            ending.end(Status::ok("the client closed its session"));
        }
        Ok(message.map(|message| (message, self)))
    }
}
