//! Probes and metrics of a shim that runs apart from the core.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{Health, Metrics};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const MAX_CONNECTIONS: usize = 128;
/// For a connection's one request and its answer.
const DEADLINE: Duration = Duration::from_secs(10);
/// Accepting fails when file descriptors run out, and trying again at once would only spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves `/healthz`, `/readyz` and `/metrics` until dropped.
pub async fn serve_probes(listener: TcpListener, metrics: Metrics) -> io::Result<()> {
    let mut registry = Registry::with_prefix("berth");
    metrics.register(&mut registry);
    serve(listener, registry, metrics.health).await
}

pub(crate) async fn serve(
    listener: TcpListener,
    registry: Registry,
    health: Health,
) -> io::Result<()> {
    let registry = Arc::new(registry);
    let ready = async move || match health.check() {
        Ok(()) => Ok("ok\n"),
        Err(reasons) => Err((StatusCode::SERVICE_UNAVAILABLE, reasons)),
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
    answer(listener, routes).await
}

/// Anyone may connect, so the oldest connection gives way rather than keep a kubelet out.
async fn answer(listener: TcpListener, routes: Router) -> ! {
    let service = TowerToHyperService::new(routes);
    let mut http = http1::Builder::new();
    http.keep_alive(false);
    let mut connections = VecDeque::<AbortOnDropHandle<_>>::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                connections.retain(|connection| !connection.is_finished());
                if connections.len() == MAX_CONNECTIONS {
                    connections.pop_front();
                }
                let exchange = http.serve_connection(TokioIo::new(stream), service.clone());
                let task = tokio::spawn(timeout(DEADLINE, exchange));
                connections.push_back(AbortOnDropHandle::new(task));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;

    use super::*;

    async fn rest_of(stream: &mut TcpStream) -> String {
        let mut text = String::new();
        stream.read_to_string(&mut text).await.unwrap();
        text
    }

    #[tokio::test]
    async fn silent_clients_keep_no_probe_out_and_are_dropped() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve_probes(listener, Metrics::default()));
        let mut silent = Vec::new();
        for _ in 0..MAX_CONNECTIONS {
            silent.push(TcpStream::connect(address).await.unwrap());
        }
        let mut probe = TcpStream::connect(address).await.unwrap();
        probe.write_all(b"GET /healthz HTTP/1.1\r\nhost: berth\r\n\r\n").await.unwrap();
        assert!(rest_of(&mut probe).await.starts_with("HTTP/1.1 200"));

        assert_eq!(timeout(DEADLINE / 2, rest_of(&mut silent[0])).await.as_deref(), Ok(""));
        assert!(silent[1].try_read(&mut [0]).is_err(), "only the oldest gives way");
        tokio::time::pause();
        tokio::time::advance(DEADLINE).await;
        tokio::time::resume();
        assert_eq!(timeout(DEADLINE / 2, rest_of(&mut silent[1])).await.as_deref(), Ok(""));
    }
}
