//! Getting kube-scheduler's verdict on each pending pod of a cluster.
//!
//! It runs with an extender that notes the nodes offered to it and refuses them all. Nothing is
//! bound, so every pod is judged against the same cluster.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::{Json, Router, routing::post};
use berth_harness::{ControlPlane, PATIENCE, key_of};
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::{Verdict, Verdicts};
use crate::random::{self, Cluster};

/// A pod, and the nodes that passed every filter for it.
type Offer = (String, Vec<String>);

pub struct Judge {
    plane: ControlPlane,
    kubeconfig: String,
}

impl Judge {
    pub async fn start() -> Self {
        // Without the watch cache, a scheduler that has just started cannot list a stale cluster.
        let plane = ControlPlane::start_with(&["--watch-cache=false"]).await;
        random::prepare(&plane.api).await;
        // It may not write events, which would cost as much as the verdicts.
        let status = json!({"apiGroups": [""], "resources": ["pods/status"], "verbs": ["patch"]});
        let kubeconfig = plane.reader_kubeconfig("judge", &[status]).await;
        Self { plane, kubeconfig }
    }

    /// The cluster as the API server holds it, and the verdicts.
    pub async fn judge(&self, cluster: &Cluster) -> (Value, Verdicts) {
        let api = &self.plane.api;
        random::install(api, cluster).await;
        let dump = random::dump(api).await;
        let is_pending = |it: &&Value| it["kind"] == "Pod" && it["spec"]["nodeName"].is_null();
        let pending = cluster.objects.iter().filter(is_pending).count();
        let verdicts = tokio::time::timeout(PATIENCE, self.verdicts(pending)).await;
        random::clear(api, cluster).await;
        (dump, verdicts.expect("kube-scheduler judges every pod"))
    }

    async fn verdicts(&self, pending: usize) -> Verdicts {
        let (sender, mut offers) = mpsc::unbounded_channel();
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a loopback port");
        let url = format!("http://{}", listener.local_addr().expect("an address"));
        let routes = Router::new().route("/filter", post(refuse_all)).with_state(sender);
        let extender = tokio::spawn(axum::serve(listener, routes).into_future());

        let api = &self.plane.api;
        let list = api.get("/api/v1/pods?limit=1").await;
        let version = list["metadata"]["resourceVersion"].as_str().expect("a version");
        let changes = api.watch(&format!("/api/v1/pods?resourceVersion={version}")).await;
        let mut changes = changes.expect("a watch on pods");
        let _scheduler = self.plane.kube_scheduler(json!({
            "clientConnection": {"kubeconfig": self.kubeconfig},
            "percentageOfNodesToScore": 100,
            "parallelism": 1,
            "profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
            "extenders": [{
                "urlPrefix": url,
                "filterVerb": "filter",
                "nodeCacheCapable": true,
                "httpTimeout": format!("{}s", PATIENCE.as_secs()),
            }],
        }));

        let mut verdicts = BTreeMap::new();
        while verdicts.len() < pending {
            let pod = &changes.next().await.expect("the watch stays open")["object"];
            let condition = &pod["status"]["conditions"][0];
            // An internal error has a message, but it is no tally.
            let tally =
                condition["message"].as_str().filter(|_| condition["reason"] == "Unschedulable");
            let verdict = Verdict { feasible_nodes: Vec::new(), summary: tally.map(str::to_owned) };
            verdicts.insert(key_of(pod), verdict);
        }
        extender.abort();
        while let Ok((pod, mut feasible_nodes)) = offers.try_recv() {
            feasible_nodes.sort();
            verdicts.insert(pod, Verdict { feasible_nodes, summary: Some(String::new()) });
        }
        verdicts
    }
}

async fn refuse_all(
    State(offers): State<mpsc::UnboundedSender<Offer>>,
    Json(mut request): Json<Value>,
) -> Json<Value> {
    let nodes: Vec<String> = serde_json::from_value(request["NodeNames"].take()).expect("names");
    let refusals: BTreeMap<_, _> = nodes.iter().map(|node| (node, "noted")).collect();
    let answer = json!({"NodeNames": [], "FailedAndUnresolvableNodes": refusals});
    // Nobody listens once every pod has its verdict.
    let _ = offers.send((key_of(&request["Pod"]), nodes));
    Json(answer)
}
