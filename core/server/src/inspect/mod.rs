//! berth.v1's read-only service.

mod estimate;
mod events;
mod explain;
mod tenants;
mod views;
mod workloads;

use std::sync::Arc;

use berth_engine::{ApplicationView, Snapshot};
use berth_proto::berth::v1 as pb;
use berth_proto::berth::v1::inspector_server::Inspector;
use futures::stream::{BoxStream, StreamExt};
use tonic::{Request, Response, Status};

pub(crate) use self::explain::in_words as explain_error;
pub(crate) use self::views::{device_count, explanation, idle};
use crate::Shared;
use crate::readers::Sink;
use crate::security::Access;

type Listing<T> = BoxStream<'static, Result<T, Status>>;

pub(crate) struct InspectorService(pub(crate) Arc<Shared>);

#[tonic::async_trait]
impl Inspector for InspectorService {
    type ExplainStream = Listing<pb::Explanation>;
    type ListQueuesStream = Listing<pb::QueueInfo>;
    type ListNodesStream = Listing<pb::NodeInfo>;
    type ListApplicationsStream = Listing<pb::ApplicationInfo>;
    type ListPodsStream = Listing<pb::PodInfo>;
    type ListGangsStream = Listing<pb::GangInfo>;
    type ListIdleStream = Listing<pb::IdleAccelerators>;
    type EstimateStartsStream = Listing<pb::JobEstimate>;
    type ListTenantsStream = Listing<pb::Tenant>;
    type UsageStream = Listing<pb::UsageReport>;
    type WatchEventsStream = Listing<pb::EventPage>;

    async fn explain(
        &self,
        request: Request<pb::ExplainRequest>,
    ) -> Result<Response<Self::ExplainStream>, Status> {
        let access = Access::of(&request);
        let mut request = request.into_inner();
        let scope = request.scope.take().unwrap_or_default();
        self.list(&access, &scope, move |snapshot, sink| explain::send(snapshot, &request, sink))
            .await
    }

    async fn list_queues(
        &self,
        request: Request<pb::Scope>,
    ) -> Result<Response<Self::ListQueuesStream>, Status> {
        self.list(&Access::of(&request), request.get_ref(), |snapshot, sink| {
            sink.send_all(snapshot.queues().iter().map(views::queue))
        })
        .await
    }

    async fn list_nodes(
        &self,
        request: Request<pb::Scope>,
    ) -> Result<Response<Self::ListNodesStream>, Status> {
        self.list(&Access::of(&request), request.get_ref(), |snapshot, sink| {
            let mut nodes: Vec<_> = snapshot.nodes().collect();
            nodes.sort_by(|a, b| a.name.cmp(&b.name));
            sink.send_all(nodes.iter().map(views::node))
        })
        .await
    }

    async fn list_applications(
        &self,
        request: Request<pb::ListApplicationsRequest>,
    ) -> Result<Response<Self::ListApplicationsStream>, Status> {
        let access = Access::of(&request);
        let mut request = request.into_inner();
        let scope = request.scope.take().unwrap_or_default();
        self.list(&access, &scope, move |snapshot, sink| {
            sink.send_all(applications(snapshot, &request).iter().map(views::application))
        })
        .await
    }

    async fn list_pods(
        &self,
        request: Request<pb::ListInNamespaceRequest>,
    ) -> Result<Response<Self::ListPodsStream>, Status> {
        let access = Access::of(&request);
        let pb::ListInNamespaceRequest { scope, namespace } = request.into_inner();
        self.list(&access, &scope.unwrap_or_default(), move |snapshot, sink| {
            sink.send_all(workloads::pods(snapshot, &namespace))
        })
        .await
    }

    async fn list_gangs(
        &self,
        request: Request<pb::ListInNamespaceRequest>,
    ) -> Result<Response<Self::ListGangsStream>, Status> {
        let access = Access::of(&request);
        let pb::ListInNamespaceRequest { scope, namespace } = request.into_inner();
        self.list(&access, &scope.unwrap_or_default(), move |snapshot, sink| {
            sink.send_all(workloads::gangs(snapshot, &namespace))
        })
        .await
    }

    async fn describe_partition(
        &self,
        request: Request<pb::Scope>,
    ) -> Result<Response<pb::PartitionInfo>, Status> {
        let (access, scope) = (Access::of(&request), request.into_inner());
        let cluster = self.0.registry.find(&access, &scope.cluster_id)?;
        // Waiting for a fresh snapshot is left to the listing that follows.
        let snapshot = match cluster.snapshot(&scope.partition) {
            Some(snapshot) => snapshot,
            None => cluster.fresh_snapshot(&scope.partition).await?,
        };
        let list = move || {
            let flavors = snapshot.flavors().map(|(name, _)| name.clone());
            snapshot.accelerators().into_iter().chain(flavors).map(String::from).collect()
        };
        Ok(Response::new(pb::PartitionInfo {
            cluster_id: cluster.id.to_string(),
            connected: cluster.is_connected(),
            last_seen_unix_nanos: cluster.last_seen().0,
            accelerators: self.0.readers.run(list).await?,
        }))
    }

    async fn list_idle(
        &self,
        request: Request<pb::Scope>,
    ) -> Result<Response<Self::ListIdleStream>, Status> {
        self.list(&Access::of(&request), request.get_ref(), |snapshot, sink| {
            sink.send_all(snapshot.idle_accelerators().into_iter().map(idle))
        })
        .await
    }

    async fn estimate_starts(
        &self,
        request: Request<pb::EstimateRequest>,
    ) -> Result<Response<Self::EstimateStartsStream>, Status> {
        let access = Access::of(&request);
        let pb::EstimateRequest { scope, batches } = request.into_inner();
        self.list(&access, &scope.unwrap_or_default(), move |snapshot, sink| {
            sink.send_all(estimate::estimates(snapshot, &batches)?)
        })
        .await
    }

    async fn list_tenants(
        &self,
        request: Request<pb::ListTenantsRequest>,
    ) -> Result<Response<Self::ListTenantsStream>, Status> {
        let access = Access::of(&request);
        let pb::ListTenantsRequest { scope, earlier } = request.into_inner();
        self.list(&access, &scope.unwrap_or_default(), |snapshot, sink| {
            if !snapshot.is_state_complete() {
                return Err(Status::unavailable("the cluster is still being loaded"));
            }
            sink.send_all(crate::background::run(|| tenants::list(snapshot, earlier))?)
        })
        .await
    }

    async fn usage(
        &self,
        request: Request<pb::UsageRequest>,
    ) -> Result<Response<Self::UsageStream>, Status> {
        const ROWS_PER_MESSAGE: usize = 1_000;
        let cluster = self.0.registry.find(&Access::of(&request), &request.get_ref().cluster_id)?;
        let mut first = cluster.usage(&self.0.readers, request.into_inner()).await?;
        let rows = std::mem::take(&mut first.rows);
        let send = move |sink: &Sink<_>| {
            let more = |rows: &[_]| pb::UsageReport { rows: rows.to_vec(), ..Default::default() };
            sink.send_all([first].into_iter().chain(rows.chunks(ROWS_PER_MESSAGE).map(more)))
        };
        Ok(Response::new(self.0.readers.stream(send).await?))
    }

    async fn watch_events(
        &self,
        request: Request<pb::WatchEventsRequest>,
    ) -> Result<Response<Self::WatchEventsStream>, Status> {
        let access = Access::of(&request);
        Ok(Response::new(events::watch(self.0.clone(), &access, request.into_inner())?.boxed()))
    }
}

impl InspectorService {
    async fn list<T: Send + 'static>(
        &self,
        access: &Access,
        scope: &pb::Scope,
        read: impl FnOnce(&Snapshot, &Sink<T>) -> Result<(), Status> + Send + 'static,
    ) -> Result<Response<Listing<T>>, Status> {
        let cluster = self.0.registry.find(access, &scope.cluster_id)?;
        let snapshot = cluster.fresh_snapshot(&scope.partition).await?;
        Ok(Response::new(self.0.readers.stream(move |sink| read(&snapshot, sink)).await?))
    }
}

fn applications(
    snapshot: &Snapshot,
    request: &pb::ListApplicationsRequest,
) -> Vec<ApplicationView> {
    let mut applications: Vec<_> = snapshot.applications().collect();
    if request.include_past {
        applications.extend(snapshot.finished_applications());
        applications.extend(snapshot.rejected_applications());
    }
    let queue = request.queue.to_lowercase();
    applications.retain(|application| {
        let below = application.queue.strip_prefix(&queue);
        (queue.is_empty() || below.is_some_and(|rest| rest.is_empty() || rest.starts_with('.')))
            && (request.user.is_empty() || application.user == request.user)
    });
    applications.sort_by(|a, b| (&a.id, a.submitted).cmp(&(&b.id, b.submitted)));
    applications
}
