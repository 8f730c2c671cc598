//! A core on loopback, and clients that speak to it as real ones do.

pub mod certificates;
pub mod manager;
pub mod shim;

use std::time::Duration;

use berth_proto::berth::v1 as pb;
use berth_proto::client::{Connection, CoreAddress};
use berth_proto::si::v1 as si;
use berth_server::{Core, Limits, Options};
use tonic::{Code, Response, Status, Streaming};

/// Generous, since it only ever ends a test that has failed.
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn core() -> Core {
    core_with(Limits::default()).await
}

pub async fn core_with(limits: Limits) -> Core {
    Core::start(Options { limits, ..Options::default() }).await.unwrap()
}

/// A TCP connection of its own.
pub async fn connect(core: &Core) -> Connection {
    CoreAddress::new(core.url()).connect().await.unwrap()
}

pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(PATIENCE, future).await;
    outcome.unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}

pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            if let Some(found) = probe().await {
                return found;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    soon(what, poll).await
}

pub async fn collect<T>(call: Result<Response<Streaming<T>>, Status>) -> Result<Vec<T>, Status> {
    let (mut stream, mut items) = (call?.into_inner(), Vec::new());
    while let Some(item) = soon("a listing", stream.message()).await? {
        items.push(item);
    }
    Ok(items)
}

/// Reads on until the stream fails.
pub async fn failure<T>(stream: &mut Streaming<T>) -> Status {
    loop {
        match soon("the stream to fail", stream.message()).await {
            Ok(Some(_)) => {}
            Ok(None) => panic!("the stream ended without an error"),
            Err(status) => return status,
        }
    }
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T, Status>, code: Code, words: &str) {
    let Err(status) = outcome else { panic!("expected {code:?} with {words:?}") };
    assert_status(&status, code, words);
}

#[track_caller]
pub fn assert_status(status: &Status, code: Code, words: &str) {
    assert!(status.code() == code && status.message().contains(words), "{words:?}: {status:?}");
}

/// Each rejection is of the id given, and its reason holds the words given.
#[track_caller]
pub fn assert_reasons(mut rejections: Vec<(String, String)>, expected: &[(&str, &str)]) {
    let mut expected = expected.to_vec();
    rejections.sort();
    expected.sort();
    let agree = rejections.iter().zip(&expected).all(|((id, reason), (wanted, words))| {
        id == wanted && reason.to_lowercase().contains(words)
    });
    assert!(agree && rejections.len() == expected.len(), "{rejections:#?} is not {expected:#?}");
}

pub fn scope(cluster: &str) -> pb::Scope {
    pb::Scope { cluster_id: cluster.into(), partition: String::new() }
}

pub async fn nodes(core: &Connection, cluster: &str) -> Result<Vec<pb::NodeInfo>, Status> {
    collect(core.inspector().list_nodes(scope(cluster)).await).await
}

pub async fn clusters(core: &Connection) -> pb::ClusterList {
    core.federation().list_clusters(pb::ListClustersRequest::default()).await.unwrap().into_inner()
}

pub async fn forget(core: &Connection, cluster: &str) -> Result<(), Status> {
    let request = pb::ForgetClusterRequest { cluster_id: cluster.into() };
    core.admin().forget_cluster(request).await.map(drop)
}

/// Moves the job of a pod in the namespace of [`shim::profile`], and says how many pods that is.
pub async fn move_to_front(core: &Connection, cluster: &str, pod: &str) -> Result<u32, Status> {
    let (scope, namespace) = (Some(scope(cluster)), shim::profile().namespace);
    let request = pb::MoveToFrontRequest { scope, namespace, name: pod.into() };
    Ok(core.admin().move_to_front(request).await?.into_inner().pods)
}

pub async fn queues(core: &Connection, cluster: &str) -> Vec<pb::QueueInfo> {
    collect(core.inspector().list_queues(scope(cluster)).await).await.unwrap()
}

pub fn cores(count: i64) -> Option<si::Resource> {
    Some([("vcore", count * 1_000)].into_iter().collect())
}

pub fn cores_in(resource: Option<&si::Resource>) -> i64 {
    resource.and_then(|all| all.resources.get("vcore")).map_or(0, |amount| amount.value / 1_000)
}

/// In the namespace `team`, and so by default in `root.team`.
pub fn application(id: &str) -> si::AddApplicationRequest {
    si::AddApplicationRequest {
        application_id: id.into(),
        ugi: Some(si::UserGroupInformation { user: "sue".into(), groups: vec!["dev".into()] }),
        tags: [("namespace".into(), "team".into())].into(),
        ..Default::default()
    }
}

pub fn ask(key: &str, application: &str, size: i64) -> si::Allocation {
    si::Allocation {
        allocation_key: key.into(),
        application_id: application.into(),
        resource_per_alloc: cores(size),
        ..Default::default()
    }
}

/// A queue file in which `root.team` may have this many cores.
pub fn team_limited_to(cores: u32) -> String {
    format!(
        "partitions:
- name: default
  placementrules: [{{name: tag, value: namespace}}]
  queues:
  - name: root
    submitacl: '*'
    queues: [{{name: team, resources: {{max: {{vcore: {cores}}}}}}}]
"
    )
}

pub const TWO_PARTITIONS: &str = "partitions:
- name: default
  placementrules: &rules [{name: tag, value: namespace, create: true}]
  queues: &queues [{name: root, submitacl: '*'}]
- {name: gpu, placementrules: *rules, queues: *queues}
";
