//! Berth's own routes, which the dashboard reads. `openapi.yaml` describes them.

mod applications;
mod events;
mod fleet;
mod nodes;
mod overview;
mod page;
mod pods;
mod queues;

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use tonic::Status;

pub(super) use self::applications::Gang;
pub(super) use self::pods::Cause;
use super::Web;
use super::request::{Call, Reply};

pub(super) fn routes() -> Router<Arc<Web>> {
    let routes = Router::new()
        .route("/overview", get(overview::get))
        .route("/queues", get(queues::list))
        .route("/causes", get(pods::causes))
        .route("/pods", get(pods::list))
        .route("/explanation", get(pods::explanation))
        .route("/explanations", get(pods::explanations))
        .route("/applications", get(applications::list))
        .route("/gangs", get(applications::gangs))
        .route("/nodes", get(nodes::list))
        .route("/nodes/{node}", get(nodes::one))
        .route("/idle", get(nodes::idle))
        .route("/events", get(events::list))
        .route("/clusters", get(fleet::clusters))
        .route("/placements", get(fleet::placements))
        .route("/openapi.json", get(document));
    Router::new().nest("/api/v1", routes)
}

async fn document(call: Call) -> Reply {
    call.answer(|_| {
        let document = serde_saphyr::from_str::<serde_json::Value>(include_str!("openapi.yaml"));
        Ok(document.map_err(|error| Status::internal(error.to_string()))?)
    })
    .await
}

/// Converts to whole Unix milliseconds, which every JSON reader holds exactly.
fn milliseconds(time: berth_engine::model::Time) -> i64 {
    time.0 / 1_000_000
}
