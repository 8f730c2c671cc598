//! The HTTP listener.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::routing::get;
use axum::{Router, middleware};
use http::StatusCode;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::task::JoinSet;

use crate::Shared;
use crate::listener::Listener;
use crate::security::Token;

/// Also closes a connection that has been idle for this long.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) async fn serve(mut listener: Listener, shared: Arc<Shared>, token: Option<Token>) {
    let service = TowerToHyperService::new(router(shared, token));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    let mut connections = JoinSet::new();
    loop {
        let connection = TokioIo::new(listener.accept().await);
        connections.spawn(http.serve_connection(connection, service.clone()));
        while connections.try_join_next().is_some() {}
    }
}

fn router(shared: Arc<Shared>, token: Option<Token>) -> Router {
    let mut guarded = Router::new().fallback(async || (StatusCode::NOT_FOUND, "not found\n"));
    if let Some(token) = token {
        guarded = guarded.layer(middleware::from_fn_with_state(token, Token::require));
    }
    // The kubelet's probes carry no token.
    guarded.route("/healthz", get(async || "ok\n")).route("/readyz", get(ready)).with_state(shared)
}

async fn ready(State(shared): State<Arc<Shared>>) -> (StatusCode, &'static str) {
    if shared.shutdown.is_cancelled() {
        return (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n");
    }
    (StatusCode::OK, "ok\n")
}
