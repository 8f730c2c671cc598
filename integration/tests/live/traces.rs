//! One trace follows a pod from the shim, through the core, to its bind.

use std::sync::{Arc, Mutex};

use berth_harness::{Addresses, ControlPlane, Process, berth_command, eventually, node, pod};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::Span;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

/// Each span, with its service's name.
#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<(String, Span)>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        for group in request.into_inner().resource_spans {
            let service = attribute(&group.resource.unwrap_or_default().attributes, "service.name");
            let spans = group.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.0.lock().unwrap().extend(spans.map(|span| (service.clone(), span)));
        }
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

impl Collector {
    async fn find(&self, wanted: impl Fn(&Span) -> bool) -> (String, Span) {
        let look = async || self.0.lock().unwrap().iter().find(|(_, span)| wanted(span)).cloned();
        eventually("a span", look).await
    }
}

fn attribute(attributes: &[KeyValue], key: &str) -> String {
    match attributes.iter().find(|it| it.key == key).and_then(|it| it.value.clone()?.value) {
        Some(any_value::Value::StringValue(text)) => text,
        _ => String::new(),
    }
}

#[tokio::test]
async fn one_trace_id_runs_through_shim_core_and_bind() {
    let collector = Collector::default();
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let endpoint = format!("http://{}", incoming.local_addr().unwrap());
    let service = TraceServiceServer::new(collector.clone());
    tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
    let start = |args: &[&str]| {
        let mut command = berth_command(args);
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint).env("OTEL_SERVICE_NAME", args[0]);
        command.env("OTEL_BSP_SCHEDULE_DELAY", "50");
        Process::start(command)
    };

    let plane = ControlPlane::borrow().await;
    let mut core = start(&["core", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]);
    let url = Addresses::of(&mut core).await.grpc;
    let _shim = start(&["shim", "--core", &url, "--kubeconfig", plane.shim_kubeconfig()]);
    plane.api.create(node("n1", "4")).await;
    plane.api.create(pod("traced", "1")).await;

    let mut chain = vec![collector.find(|it| attribute(&it.attributes, "pod") == "traced").await];
    while let Some((_, child)) = chain.last().filter(|(_, it)| !it.parent_span_id.is_empty()) {
        let is_parent =
            |it: &Span| it.span_id == child.parent_span_id && it.trace_id == child.trace_id;
        chain.push(collector.find(is_parent).await);
    }
    let steps: Vec<_> = chain.iter().rev().map(|(service, it)| (&**service, &*it.name)).collect();
    assert_eq!(steps, [("shim", "shim.batch"), ("core", "core.batch"), ("shim", "shim.bind")]);
}
