//! A core of this process, with a shim on manifests for each cluster of a fleet file.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use berth_proto::berth::v1::member_cluster::Health;
use berth_proto::berth::v1::{self as pb};
use berth_proto::client::Connection;
use berth_server::{Core, Options, queue_file};
use berth_shim::manifest::{ManifestCluster, Purpose, WhatIf};
use berth_shim::{Cluster, Duty, Service};
use serde::Deserialize;
use tokio::task::JoinSet;

use crate::commands::shim::taint;
use crate::output::printable;

const MAX_FILE_BYTES: usize = 16 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FleetFile {
    clusters: Vec<Member>,
}

/// Paths are relative to the fleet file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Member {
    name: String,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    /// Each as `KEY[=VALUE]:EFFECT`.
    #[serde(default)]
    taints: Vec<String>,
    manifests: Vec<PathBuf>,
    queues: Option<PathBuf>,
}

pub(super) struct Fleet {
    pub(super) connection: Connection,
    _shims: JoinSet<anyhow::Result<()>>,
    _core: Core,
}

impl Fleet {
    /// Returns once every cluster is ready, and has scheduled the pending pods that it can.
    pub(super) async fn start(path: &Path) -> anyhow::Result<Self> {
        let members = read(path).with_context(|| path.display().to_string())?;
        let listen = (Ipv4Addr::LOCALHOST, 0).into();
        let core = Core::start(Options { listen, http: None, ..Options::default() }).await?;
        let (count, mut shims) = (members.len(), JoinSet::new());
        for member in members {
            let place = format!("{}: cluster {}", path.display(), member.name);
            let folder = path.parent().unwrap_or(Path::new(""));
            let (service, cluster) = member.load(folder).context(place.clone())?;
            let shim = service.run(cluster, core.address(), Box::pin(pending()));
            shims.spawn(async { shim.await.context(place) });
        }
        let connection = core.address().connect().await?;
        tokio::select! {
            settled = settle(&connection, count) => settled?,
            Some(ended) = shims.join_next() => {
                ended??;
                bail!("a shim stopped early");
            }
        }
        Ok(Self { connection, _shims: shims, _core: core })
    }
}

fn read(path: &Path) -> anyhow::Result<Vec<Member>> {
    parse(&berth_text::read_file(path, MAX_FILE_BYTES)?)
}

fn parse(bytes: &[u8]) -> anyhow::Result<Vec<Member>> {
    let FleetFile { clusters } = serde_saphyr::from_str(&berth_text::decode(bytes)?)?;
    let most = Options::default().limits.clusters;
    ensure!(clusters.len() <= most, "a core takes at most {most} clusters");
    let mut names = BTreeSet::new();
    for Member { name, .. } in &clusters {
        ensure!(!name.is_empty(), "a cluster's name is empty");
        ensure!(names.insert(name), "cluster {name} is listed twice");
    }
    Ok(clusters)
}

impl Member {
    fn load(self, folder: &Path) -> anyhow::Result<(Service, Cluster)> {
        let paths: Vec<_> = self.manifests.iter().map(|path| folder.join(path)).collect();
        let cluster = ManifestCluster::load(&paths, &WhatIf::default(), Purpose::Schedule)?;
        for note in cluster.notes() {
            eprintln!("note: {}", printable(&format!("cluster {}: {note}", self.name)));
        }
        let mut options = cluster.options();
        options.cluster_id = self.name;
        options.cluster_labels = self.labels;
        for text in &self.taints {
            options.cluster_taints.push(taint(text).map_err(|cause| anyhow!("{text}: {cause}"))?);
        }
        if let Some(path) = self.queues {
            options.queues = queue_file::read(&folder.join(path))?;
            options.queues_from_config_maps = false;
        }
        let service = Service::new(options, Duty::Schedule { lease: None });
        Ok((service, Cluster::Private(Box::new(cluster))))
    }
}

/// Waits until all are ready, and two looks in a row find the same pods on their nodes.
async fn settle(core: &Connection, count: usize) -> Result<(), tonic::Status> {
    let mut last = None;
    loop {
        let list = core.federation().list_clusters(pb::ListClustersRequest::default()).await?;
        let mut ready = list.into_inner().clusters;
        ready.retain(|cluster| cluster.health() == Health::Ready);
        if ready.len() == count {
            let mut nodes = Vec::new();
            for cluster in ready {
                let scope = pb::Scope { cluster_id: cluster.name, ..Default::default() };
                let mut stream = core.inspector().list_nodes(scope).await?.into_inner();
                while let Some(node) = stream.message().await? {
                    nodes.push(node);
                }
            }
            if last.replace(nodes) == last {
                return Ok(());
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

#[cfg(test)]
mod tests {
    use berth_fuzz::{damage, fuzz};

    #[test]
    fn fuzz_fleet_files() {
        let text = include_str!("../../../../examples/federation/fleet.yaml");
        fuzz(1_000, damage::document(text), |damaged| {
            let Ok(members) = super::parse(&damaged) else { return false };
            let names: super::BTreeSet<_> = members.iter().map(|member| &*member.name).collect();
            assert!(names.len() == members.len() && !names.contains(""));
            true
        });
    }
}
