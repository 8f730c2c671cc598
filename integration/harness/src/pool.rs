//! Control planes that pass from one test to the next, since starting one costs more than most tests.

use std::ops::Deref;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use futures::future::join_all;
use serde_json::json;
use tokio::sync::SemaphorePermit;

use crate::control_plane::take_slot;
use crate::{Api, ControlPlane, eventually};

static IDLE: Mutex<Vec<Idle>> = Mutex::new(Vec::new());

const CLUSTER_WIDE: [&str; 8] = [
    "/api/v1/nodes",
    "/api/v1/persistentvolumes",
    "/apis/storage.k8s.io/v1/storageclasses",
    "/apis/storage.k8s.io/v1/csinodes",
    "/apis/scheduling.k8s.io/v1/priorityclasses?fieldSelector=\
     metadata.name!=system-node-critical,metadata.name!=system-cluster-critical",
    "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases?labelSelector=\
     !apiserver.kubernetes.io/identity",
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings",
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies",
];
const NAMESPACED: [(&str, &str); 6] = [
    ("api/v1", "pods"),
    ("api/v1", "persistentvolumeclaims"),
    ("api/v1", "configmaps"),
    ("api/v1", "events"),
    ("apis/policy/v1", "poddisruptionbudgets"),
    ("apis/coordination.k8s.io/v1", "leases"),
];

/// A control plane that goes to another test when this one has passed. Declare it first, so that
/// the processes that use it have ended by then.
pub struct Pooled {
    plane: Option<ControlPlane>,
    _slot: SemaphorePermit<'static>,
}

/// Statics are never dropped, so a shell clears the plane away when this process closes its pipe.
struct Idle {
    plane: ControlPlane,
    sweeper: Child,
}

impl ControlPlane {
    /// One with none of the objects that a scheduler reads or writes, except namespaces and
    /// custom resources. A test that leaves finalizers or changes the plane itself must `start` one.
    pub async fn borrow() -> Pooled {
        let slot = take_slot().await;
        let idle = IDLE.lock().expect("the idle planes").pop();
        let plane = match idle {
            None => Self::launch(&["--delete-collection-workers=8"], None).await,
            Some(Idle { mut plane, mut sweeper }) => {
                sweeper.kill().and_then(|()| sweeper.wait()).expect("ending the sweeper");
                // The last client's connections went with its test's runtime.
                plane.api = Api::connect(plane.kubeconfig()).await;
                empty(&plane.api).await;
                plane
            }
        };
        Pooled { plane: Some(plane), _slot: slot }
    }
}

async fn empty(api: &Api) {
    let mut paths = CLUSTER_WIDE.map(String::from).to_vec();
    for namespace in api.list("/api/v1/namespaces").await {
        let name = namespace["metadata"]["name"].as_str().expect("a name");
        if !name.starts_with("kube-") {
            paths
                .extend(NAMESPACED.map(|(root, kind)| format!("/{root}/namespaces/{name}/{kind}")));
        }
    }
    let now = json!({"gracePeriodSeconds": 0});
    join_all(paths.iter().map(async |path| {
        eventually(&format!("{path} to be empty"), async || {
            let deleted = api.try_send("DELETE", path, &now).await.ok()?;
            deleted["items"][0].is_null().then_some(())
        })
        .await;
    }))
    .await;
}

impl Deref for Pooled {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        self.plane.as_ref().expect("the plane is held until this is dropped")
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        let Some(plane) = self.plane.take().filter(|_| !std::thread::panicking()) else { return };
        let [first, second] = plane.processes();
        let sweeper = Command::new("sh")
            .args(["-c", r#"read -r _; kill -9 "$1" "$2"; shift 2; sleep 1; rm -rf "$@""#, "sh"])
            .args([first.id(), second.id()].map(|id| id.to_string()))
            .args([first.folder(), second.folder(), plane.credentials.folder()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        if let Ok(sweeper) = sweeper {
            IDLE.lock().expect("the idle planes").push(Idle { plane, sweeper });
        }
    }
}
