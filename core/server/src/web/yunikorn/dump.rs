//! All that the core knows of one cluster, to attach to a bug report.

use axum::response::IntoResponse;
use http::{StatusCode, Uri, header};

use super::config::Spelling;
use super::object::Object;
use super::{application, events, node, partition, queue};
use crate::clock;
use crate::web::api;
use crate::web::request::{Call, Reply, Scope};

const EVENTS: u64 = 2_000;
const WAITING_GROUPS: usize = 500;

pub(super) async fn moved(uri: Uri) -> impl IntoResponse {
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    (StatusCode::MOVED_PERMANENTLY, [(header::LOCATION, format!("/debug/fullstatedump{query}"))])
}

pub(super) async fn state(call: Call) -> Reply {
    let cluster = call.cluster()?;
    let file = cluster.queue_file().await;
    call.answer(move |call| {
        let (shared, scopes) = (&call.web.shared, Scope::all_of(&cluster));
        let each = |write: fn(&Scope) -> Object| Vec::from_iter(scopes.iter().map(write));
        let applications = scopes.iter().flat_map(|scope| {
            let snapshot = &scope.snapshot;
            let past = snapshot.finished_applications().chain(snapshot.rejected_applications());
            application::objects(scope, snapshot.applications().chain(past).collect())
        });
        let end = shared.history.end();
        let events = events::records(shared, Some(&cluster.id), end.saturating_sub(EVENTS)..end);
        Ok(Object::new()
            .with("timestamp", clock::now().0)
            .with("clusterInfo", each(partition::cluster))
            .with("config", Spelling::Go.file(&file))
            .with("partitions", each(partition::partition))
            .with("queues", each(queue::whole_tree))
            .with("placementRules", each(|it| of(it).with("rules", partition::rules(it))))
            .with("nodes", each(|it| of(it).with("nodesInfo", node::objects(it, None))))
            .always("applications", Vec::from_iter(applications))
            .with("waiting", each(waiting))
            .always("events", events))
    })
    .await
}

fn of(scope: &Scope) -> Object {
    Object::new().with("partitionName", &scope.partition)
}

fn waiting(scope: &Scope) -> Object {
    let groups = scope.snapshot.waiting();
    let causes = groups.iter().take(WAITING_GROUPS).map(|group| api::Cause::new(scope, group));
    of(scope)
        .with("causes", Vec::from_iter(causes))
        .with("gangs", Vec::from_iter(scope.snapshot.gangs().map(api::Gang::from)))
}
