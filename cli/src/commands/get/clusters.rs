//! `berth get clusters`.

use berth_proto::berth::v1 as pb;
use serde_json::{Value, json};

use super::{Query, cells, failed, keep_named};

#[derive(clap::Args)]
#[group(id = "get-clusters")]
pub(super) struct Args {
    /// Only these clusters
    #[arg(value_name = "NAME")]
    names: Vec<String>,
}

pub(super) async fn run(mut args: Args, query: &Query) -> anyhow::Result<()> {
    let list = query.core.federation().list_clusters(pb::ListClustersRequest::default()).await;
    let pb::ClusterList { mut clusters, unreachable_peers, .. } =
        list.map_err(failed)?.into_inner();
    for peer in unreachable_peers {
        eprintln!("warning: peer {} does not answer", crate::output::printable(&peer));
    }
    args.names.extend(Some(query.scope.cluster_id.clone()).filter(|id| !id.is_empty()));
    keep_named(&mut clusters, &args.names, "cluster", |cluster| &cluster.name)?;
    let header = ["NAME", "HEALTH", "NODES", "LAST SEEN", "LABELS", "TAINTS", "PEER"];
    query.print("clusters", &clusters, json, &header, row)
}

fn json(cluster: &pb::MemberCluster) -> Value {
    json!({
        "name": cluster.name,
        "health": cluster.health().name(),
        "nodes": cluster.nodes,
        "lastSeen": cells::timestamp(cluster.last_seen_unix_nanos),
        "labels": cluster.labels,
        "taints": taints(cluster).map(cells::taint).collect::<Value>(),
        "peer": cluster.peer,
    })
}

fn row(cluster: &pb::MemberCluster) -> Vec<String> {
    vec![
        cluster.name.clone(),
        cluster.health().name().to_owned(),
        cluster.nodes.to_string(),
        cells::age(cluster.last_seen_unix_nanos),
        cells::list(cluster.labels.iter().map(|(key, value)| format!("{key}={value}"))),
        cells::list(taints(cluster).map(ToString::to_string)),
        cells::list(Some(cluster.peer.clone())),
    ]
}

fn taints(cluster: &pb::MemberCluster) -> impl Iterator<Item = &pb::Taint> {
    cluster.taints.iter().filter_map(|aged| aged.taint.as_ref())
}
