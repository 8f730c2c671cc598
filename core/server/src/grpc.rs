//! The gRPC listener: its services, and the layers around them.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use berth_proto::berth::v1::admin_server::AdminServer;
use berth_proto::berth::v1::federation_server::{self, FederationServer};
use berth_proto::berth::v1::inspector_server::InspectorServer;
use berth_proto::berth::v1::{admin_server, inspector_server, sessions_server};
use berth_proto::si::v1::scheduler_server::{self, SchedulerServer};
use berth_proto::{
    CONNECTION_WINDOW_BYTES, DESCRIPTORS, MAX_FRAME_BYTES, MAX_MESSAGE_BYTES, SESSION_PATH,
    STREAM_WINDOW_BYTES,
};
use http_body_util::BodyExt;
use tokio::sync::Semaphore;
use tonic::codec::CompressionEncoding;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server;
use tower::ServiceBuilder;

use crate::admin::AdminService;
use crate::federation::FederationService;
use crate::inspect::InspectorService;
use crate::listener::Listener;
use crate::security::Access;
use crate::si::SiService;
use crate::{Shared, limits, session};

/// Until a call's first answer. Streams may then stay open for ever.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Together, how long a client can be gone without a word before its cluster counts as disconnected.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
const STREAMS_PER_CONNECTION: u32 = 1_024;

pub(crate) async fn serve(listener: Listener, shared: Arc<Shared>) {
    let connections = futures::stream::unfold(listener, |mut listener| async {
        Some((Ok::<_, Infallible>(listener.accept().await), listener))
    });
    let routes = layered(routes(&shared).await, &shared);
    let served = Server::builder()
        .timeout(CALL_TIMEOUT)
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .serve_with_incoming_shutdown(routes, connections, shared.shutdown.cancelled())
        .await;
    if let Err(error) = served {
        tracing::error!(%error, "the gRPC listener failed");
    }
}

async fn routes(shared: &Arc<Shared>) -> Routes {
    let (health, health_service) = tonic_health::server::health_reporter();
    for service in [
        scheduler_server::SERVICE_NAME,
        sessions_server::SERVICE_NAME,
        inspector_server::SERVICE_NAME,
        admin_server::SERVICE_NAME,
        federation_server::SERVICE_NAME,
    ] {
        health.set_service_status(service, ServingStatus::Serving).await;
    }
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let si = SchedulerServer::new(SiService::new(shared.clone()));
    let federation = FederationServer::new(FederationService(shared.clone()));
    // tonic's generated servers share no trait.
    macro_rules! routes {
        ($($service:expr,)+) => {
            Routes::default()$(.add_service($service.accept_compressed(CompressionEncoding::Gzip)))+
        };
    }
    routes![
        health_service,
        reflection().build_v1().expect("the descriptors come from the build"),
        reflection().build_v1alpha().expect("the descriptors come from the build"),
        si.max_decoding_message_size(MAX_MESSAGE_BYTES),
        InspectorServer::new(InspectorService(shared.clone())),
        federation.max_decoding_message_size(MAX_MESSAGE_BYTES),
        AdminServer::new(AdminService(shared.clone())),
    ]
}

/// Outermost first. The cluster that a call concerns is inside its messages, so its handler has the
/// last word on access.
fn layered(routes: Routes, shared: &Arc<Shared>) -> Routes {
    let layers = ServiceBuilder::new()
        .layer(middleware::from_fn(authorize))
        .layer(middleware::from_fn_with_state(StreamLimit::new(shared), StreamLimit::enforce));
    let sessions = axum::routing::post(session::open).with_state(shared.clone());
    routes.into_axum_router().route(SESSION_PATH, sessions).layer(layers).into()
}

/// Turns a caller away from a service that it has no use of, before any message is read.
async fn authorize(request: Request, next: Next) -> Response {
    let access = request.extensions().get::<Access>().cloned().unwrap_or_default();
    let verdict = match request.uri().path().split('/').nth(1).unwrap_or_default() {
        health_server::SERVICE_NAME => Ok(()),
        scheduler_server::SERVICE_NAME
        | sessions_server::SERVICE_NAME
        | admin_server::SERVICE_NAME => access.may_write_some(),
        _ => access.may_read_some(),
    };
    match verdict {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_http(),
    }
}

/// Counts a call until its response ends. tower's own limit stops counting at the headers.
#[derive(Clone)]
struct StreamLimit {
    limit: usize,
    slots: Arc<Semaphore>,
}

impl StreamLimit {
    fn new(shared: &Shared) -> Self {
        let limit = shared.limits.streams;
        Self { limit, slots: Arc::new(Semaphore::new(limit.min(Semaphore::MAX_PERMITS))) }
    }

    async fn enforce(State(streams): State<Self>, request: Request, next: Next) -> Response {
        let Ok(slot) = streams.slots.try_acquire_owned() else {
            return limits::exceeded("streams", streams.limit).into_http();
        };
        next.run(request).await.map(|body| {
            Body::new(body.map_err(move |error| {
                let _held_by_the_body = &slot;
                error
            }))
        })
    }
}
