//! The HTTP routes: REST, metrics, probes and the dashboard. They read snapshots, and no engine.

mod api;
mod dashboard;
mod host;
mod metrics;
mod request;
mod timeline;
mod totals;
mod yunikorn;

use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Router, middleware};
use http::{HeaderValue, Method, StatusCode, Uri, header};
use tower_http::CompressionLevel;
use tower_http::compression::CompressionLayer;
use tower_http::compression::predicate::{DefaultPredicate, NotForContentType, Predicate};
use tower_http::set_header::SetResponseHeaderLayer;

use self::request::Failure;
use crate::Shared;
use crate::listener::Listener;
use crate::security::Token;

/// A stream of events. Compressing it would hold each one back until more had come.
const JSON_LINES: &str = "application/x-ndjson";

struct Web {
    shared: Arc<Shared>,
    timelines: timeline::Timelines,
}

pub(crate) async fn serve(listener: Listener, shared: Arc<Shared>, token: Option<Token>) {
    let web = Arc::new(Web { shared, timelines: Default::default() });
    let routes = router(web.clone(), token, listener.address.ip().is_loopback());
    tokio::join!(crate::http_server::serve(listener, routes), timeline::keep_current(web));
}

fn router(web: Arc<Web>, token: Option<Token>, on_loopback: bool) -> Router {
    let mut guarded = Router::new()
        .merge(yunikorn::routes())
        .merge(api::routes())
        .route("/metrics", get(metrics::berth))
        .method_not_allowed_fallback(async |method: Method| {
            Failure(StatusCode::METHOD_NOT_ALLOWED, format!("this route does not take {method}"))
        })
        .fallback(async |uri: Uri| Failure::no_such("route", uri.path()));
    if let Some(token) = token {
        guarded = guarded.layer(middleware::from_fn_with_state(token, Token::require));
    } else if on_loopback {
        guarded = guarded.layer(middleware::from_fn(host::require_local));
    }
    let worth_it = DefaultPredicate::new().and(NotForContentType::const_new(JSON_LINES));
    let always =
        |name, value| SetResponseHeaderLayer::overriding(name, HeaderValue::from_static(value));
    // The kubelet's probes carry no token, nor does a browser until the dashboard has asked for it.
    guarded
        .merge(dashboard::routes())
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .layer(CompressionLayer::new().quality(CompressionLevel::Fastest).compress_when(worth_it))
        .layer(always(header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .layer(always(header::CACHE_CONTROL, "no-store"))
        .with_state(web)
}

async fn ready(State(web): State<Arc<Web>>) -> Result<&'static str, (StatusCode, String)> {
    let checked = match web.shared.shutdown.is_cancelled() {
        true => Err("shutting down\n".to_owned()),
        false => crate::lock(&web.shared.readiness).iter().try_for_each(|check| check()),
    };
    checked.map(|()| "ok\n").map_err(|reason| (StatusCode::SERVICE_UNAVAILABLE, reason))
}
