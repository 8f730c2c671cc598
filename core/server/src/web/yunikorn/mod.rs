//! YuniKorn's REST API, with its field names and units.

mod application;
mod config;
mod dump;
mod events;
mod health;
mod node;
mod object;
mod partition;
mod queue;
mod usage;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};

use super::Web;
use crate::queue_file;

pub(super) fn routes() -> Router<Arc<Web>> {
    let partition = Router::new()
        .route("/placementrules", get(partition::placement_rules))
        .route("/queues", get(queue::tree))
        .route("/queue/{queue}", get(queue::one))
        .route("/queue/{queue}/applications", get(application::in_queue))
        .route("/queue/{queue}/applications/{state}", get(application::in_queue))
        .route("/queue/{queue}/application/{application}", get(application::one))
        .route("/applications/{state}", get(application::in_state))
        .route("/application/{application}", get(application::one))
        .route("/nodes", get(node::all))
        .route("/node/{node}", get(node::one))
        .route("/usage/users", get(usage::users))
        .route("/usage/user/{user}", get(usage::user))
        .route("/usage/groups", get(usage::groups))
        .route("/usage/group/{group}", get(usage::group));
    let validate = post(config::validate).layer(DefaultBodyLimit::max(queue_file::MAX_BYTES));
    let version_1 = Router::new()
        .nest("/partition/{partition}", partition)
        .route("/clusters", get(partition::clusters))
        .route("/partitions", get(partition::all))
        .route("/config", get(config::in_force))
        .route("/validate-conf", validate)
        .route("/scheduler/healthcheck", get(health::check))
        .route("/scheduler/node-utilizations", get(node::utilizations))
        .route("/history/apps", get(partition::application_history))
        .route("/history/containers", get(partition::container_history))
        .route("/events/batch", get(events::batch))
        .route("/events/stream", get(events::stream))
        .route("/metrics", get(super::metrics::yunikorn))
        .route("/fullstatedump", get(dump::moved));
    Router::new().nest("/ws/v1", version_1).route("/debug/fullstatedump", get(dump::state))
}
