//! Health, reflection and the listings.

use berth_proto::RawCodec;
use berth_proto::berth::v1 as pb;
use berth_proto::berth::v1::reply::Reply;
use berth_proto::berth::v1::update::Update;
use berth_proto::si::v1 as si;
use prost::Message;
use tokio_stream::StreamExt;
use tonic::client::Grpc;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::{Code, Request, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::support::shim::{Replies, Shim, batch, complete, hello, node, pending, pod};
use crate::support::{
    application, assert_refused, collect, connect, core, cores_in, nodes, queues, soon,
};

const SERVICES: [&str; 5] = [
    "si.v1.Scheduler",
    "berth.v1.Sessions",
    "berth.v1.Inspector",
    "berth.v1.Admin",
    "berth.v1.Federation",
];

#[tokio::test]
async fn health_is_reported_for_the_core_and_each_service() {
    let core = core().await;
    let mut health = HealthClient::new(connect(&core).await.channel());
    for service in SERVICES.into_iter().chain([""]) {
        let answer = health.check(HealthCheckRequest { service: service.into() }).await;
        assert_eq!(answer.unwrap().into_inner().status(), ServingStatus::Serving, "{service}");
    }
    let unknown = health.check(HealthCheckRequest { service: "other".into() }).await;
    assert_refused(unknown, Code::NotFound, "");
}

#[tokio::test]
async fn a_gzipped_request_is_accepted_and_bounded_by_its_unpacked_size() {
    let core = core().await;
    let mut scheduler = connect(&core).await.si().send_compressed(Gzip);
    let register = |rm_id| si::RegisterResourceManagerRequest { rm_id, ..Default::default() };
    scheduler.register_resource_manager(register("rm".into())).await.unwrap();
    let flood = register("x".repeat(berth_proto::MAX_MESSAGE_BYTES));
    assert_refused(scheduler.register_resource_manager(flood).await, Code::ResourceExhausted, "");
}

macro_rules! reflection_test {
    ($name:ident, $version:ident) => {
        #[tokio::test]
        async fn $name() {
            use tonic_reflection::pb::$version::ServerReflectionRequest;
            use tonic_reflection::pb::$version::server_reflection_client::ServerReflectionClient;
            use tonic_reflection::pb::$version::server_reflection_request::MessageRequest;
            use tonic_reflection::pb::$version::server_reflection_response::MessageResponse;

            let core = core().await;
            let mut client = ServerReflectionClient::new(connect(&core).await.channel());
            let questions = SERVICES.map(|service| ServerReflectionRequest {
                host: String::new(),
                message_request: Some(MessageRequest::FileContainingSymbol(service.into())),
            });
            let call = client.server_reflection_info(tokio_stream::iter(questions)).await;
            let files = collect(call).await.unwrap().into_iter().filter(|answer| {
                matches!(answer.message_response, Some(MessageResponse::FileDescriptorResponse(_)))
            });
            assert_eq!(files.count(), SERVICES.len());
        }
    };
}
reflection_test!(reflection_describes_every_service, v1);
reflection_test!(the_older_reflection_describes_every_service, v1alpha);

#[tokio::test]
async fn listings_show_what_the_session_has_sent() {
    let core = core().await;
    assert_refused(nodes(&connect(&core).await, "").await, Code::NotFound, "no cluster");
    let mut shim = Shim::ready(&core, hello("east"), 4).await;
    let tags = [("namespace".into(), "team2".into())].into();
    let neighbour = si::AddApplicationRequest { tags, ..application("another") };
    let state =
        [node("a0", 0), Update::AddApplication(neighbour), pending("a", 3), pending("b", 2)];
    shim.tell(state).await;

    let nodes = nodes(&shim.core, "").await.unwrap();
    let usage = nodes.iter().map(|node| (node.name.as_str(), cores_in(node.used.as_ref())));
    assert_eq!(usage.collect::<Vec<_>>(), [("a0", 0), ("n1", 3)]);
    let team = queues(&shim.core, "east").await.into_iter().find(|it| it.path == "root.team");
    let team = team.unwrap();
    assert_eq!([&team.allocated, &team.pending].map(|it| cores_in(it.as_ref())), [3, 2]);

    for (queue, expected) in [("ROOT", &["another", "app"][..]), ("root.team", &["app"])] {
        let request = pb::ListApplicationsRequest { queue: queue.into(), ..Default::default() };
        let found = collect(shim.core.inspector().list_applications(request).await).await.unwrap();
        assert_eq!(found.iter().map(|app| &app.id).collect::<Vec<_>>(), expected);
    }

    let explain = async |name: &str| {
        let (namespace, name) = ("team".into(), name.into());
        let request = pb::ExplainRequest { namespace, name, ..Default::default() };
        collect(shim.core.inspector().explain(request).await).await
    };
    assert!(explain("b").await.unwrap()[0].summary.starts_with("0/2 nodes are available"));
    assert_refused(explain("c").await, Code::NotFound, "team/c");
}

/// Opens a gzipped session that says hello and sends these bytes. Gives the replies to its end or a `Synced`.
async fn gzipped_session(batch: Vec<u8>) -> Result<Replies, Status> {
    let core = core().await;
    let mut client = Grpc::new(connect(&core).await.channel()).send_compressed(Gzip);
    client.ready().await.unwrap();
    let greeting = pb::Batch { hello: Some(hello("east")), ..Default::default() }.encode_to_vec();
    let sent = tokio_stream::iter([greeting, batch]).chain(tokio_stream::pending());
    let path = "/berth.v1.Sessions/Open".parse().unwrap();
    let mut stream = client.streaming(Request::new(sent), path, RawCodec).await?.into_inner();
    let mut all = Vec::new();
    while !matches!(all.last(), Some(Reply::Synced(_))) {
        let message = soon("a reply", stream.message()).await?.expect("the session stays open");
        all.extend(
            pb::Replies::decode(message).unwrap().replies.into_iter().flat_map(|it| it.reply),
        );
    }
    Ok(Replies(all))
}

#[tokio::test]
async fn an_update_in_a_gzipped_batch_inherits_nothing_from_the_one_before_it() {
    let gated = Update::Ask(pb::Ask { gated: true, ..pod("gated", 1) });
    let app = Update::AddApplication(application("app"));
    let sync = Update::Sync(pb::Sync::default());
    let sent = batch([node("n1", 4), app, complete(), gated, pending("plain", 1), sync]);
    assert_eq!(gzipped_session(sent.encode_to_vec()).await.unwrap().placed(), ["plain@n1"]);
}

#[tokio::test]
async fn an_update_that_is_not_protobuf_ends_its_session() {
    // Field 4, of one byte that begins a number and never ends it.
    let status = gzipped_session(vec![0x22, 1, 0xff]).await.unwrap_err();
    assert_eq!(status.code(), Code::Internal, "{status}");
}
