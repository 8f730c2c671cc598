//! Probes and metrics of a shim that runs apart from the core.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use crate::Metrics;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Serves `/healthz`, `/readyz` and `/metrics` until dropped.
pub async fn serve_probes(listener: TcpListener, metrics: Metrics) -> io::Result<()> {
    let mut registry = Registry::with_prefix("berth");
    metrics.register(&mut registry);
    serve(listener, registry, metrics.ready, "not in step with the cluster and the core\n").await
}

pub(crate) async fn serve(
    listener: TcpListener,
    registry: Registry,
    ready: Gauge,
    unready: &'static str,
) -> io::Result<()> {
    let registry = Arc::new(registry);
    let ready = async move || match ready.get() {
        0 => (StatusCode::SERVICE_UNAVAILABLE, unready),
        _ => (StatusCode::OK, "ok\n"),
    };
    let scrape = async move || {
        let mut text = String::new();
        encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok::<_, StatusCode>(([(header::CONTENT_TYPE, OPEN_METRICS)], text))
    };
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape));
    axum::serve(listener, routes).await
}
