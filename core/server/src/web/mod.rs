//! The HTTP listener.

use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Router, middleware};
use http::StatusCode;

use crate::Shared;
use crate::listener::Listener;
use crate::security::Token;

pub(crate) async fn serve(listener: Listener, shared: Arc<Shared>, token: Option<Token>) {
    crate::http_server::serve(listener, router(shared, token)).await;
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
