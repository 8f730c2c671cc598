//! berth.v1's service for operators.

use std::sync::Arc;

use berth_engine::model::Uid;
use berth_engine::model::{Input, Name};
use berth_engine::{PodPhase, Snapshot};
use berth_proto::berth::v1 as pb;
use berth_proto::berth::v1::admin_server::Admin;
use tonic::{Request, Response, Status};

use crate::partition::Command;
use crate::security::Access;
use crate::{Shared, convert};

pub(crate) struct AdminService(pub(crate) Arc<Shared>);

#[tonic::async_trait]
impl Admin for AdminService {
    async fn set_taints(
        &self,
        request: Request<pb::SetTaintsRequest>,
    ) -> Result<Response<pb::SetTaintsResponse>, Status> {
        let access = Access::of(&request);
        let request = request.into_inner();
        let scope = request.scope.unwrap_or_default();
        let cluster = self.0.registry.find(&access, &scope.cluster_id)?;
        access.may_write(&cluster.owner)?;
        let node = convert::id(&request.node, "node name")?;
        let source =
            convert::optional(&request.source, "source")?.unwrap_or(Name::new_static("operator"));
        let taints = convert::taints(&request.taints)?;

        // A misspelt name would taint nothing. Taints can still be taken off a node that has gone.
        if !taints.is_empty() {
            let (snapshot, wanted) =
                (cluster.fresh_snapshot(&scope.partition).await?, node.clone());
            let exists = move || snapshot.nodes().any(|node| node.name == wanted);
            if !self.0.readers.run(exists).await? {
                return Err(Status::not_found(format!("there is no node {node}")));
            }
        }
        cluster.operator_taints().set(&node, &source, &taints)?;
        // A newer session may have begun, and read its nodes, since `cluster` was looked up.
        let current = self.0.registry.get(&cluster.id).unwrap_or(cluster);
        for partition in current.partitions().iter() {
            partition.send(Command::Retaint { node: node.clone(), source: source.clone() }).await;
        }
        tracing::info!(cluster = ?current.id, ?node, ?source, taints = taints.len(), "an operator set taints");
        Ok(Response::new(pb::SetTaintsResponse {}))
    }

    async fn forget_cluster(
        &self,
        request: Request<pb::ForgetClusterRequest>,
    ) -> Result<Response<pb::ForgetClusterResponse>, Status> {
        let id = convert::id(&request.get_ref().cluster_id, "cluster id")?;
        Access::of(&request).may_write(&id)?;
        self.0.registry.forget(&id)?;
        Ok(Response::new(pb::ForgetClusterResponse {}))
    }

    async fn move_to_front(
        &self,
        request: Request<pb::MoveToFrontRequest>,
    ) -> Result<Response<pb::MoveToFrontResponse>, Status> {
        let access = Access::of(&request);
        let request = request.into_inner();
        let scope = request.scope.unwrap_or_default();
        let cluster = self.0.registry.find(&access, &scope.cluster_id)?;
        access.may_write(&cluster.owner)?;
        if !cluster.is_connected() {
            return Err(Status::failed_precondition(format!(
                "cluster {} is not connected",
                cluster.id
            )));
        }
        let namespace = convert::name(&request.namespace, "namespace")?;
        let name = convert::optional(&request.name, "pod name")?;
        let (snapshot, pod) = (cluster.fresh_snapshot(&scope.partition).await?, name.clone());
        let find = move || pod.map_or(Ok(Vec::new()), |name| job_of(&snapshot, &namespace, &name));
        let keys = self.0.readers.run(find).await??;
        let pods = keys.len() as u32;
        cluster
            .partition(&scope.partition)?
            .send(Command::apply(vec![Input::MoveToFront(keys.iter().map(Uid::new).collect())]))
            .await;
        tracing::info!(cluster = ?cluster.id, namespace = ?request.namespace, ?name, pods, "an operator moved a job to the front");
        Ok(Response::new(pb::MoveToFrontResponse { pods }))
    }
}

/// Lists the keys of a waiting pod and of those that wait with it, in its gang or else in its Job.
fn job_of(snapshot: &Snapshot, namespace: &str, name: &str) -> Result<Vec<Name>, Status> {
    let mut waiting = snapshot.pods().filter(|pod| pod.phase() == PodPhase::Waiting);
    let pod = waiting.find(|pod| pod.profile().namespace == namespace && pod.name() == name);
    let pod =
        pod.ok_or_else(|| Status::not_found(format!("no pod {namespace}/{name} is waiting")))?;
    Ok(snapshot.waiting_with(pod))
}
