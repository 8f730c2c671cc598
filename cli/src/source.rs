//! The cluster that a command asks about: manifests, or one that a running core has.

use std::path::PathBuf;

use berth_proto::berth::v1 as pb;
use berth_proto::client::Connection;
use berth_server::Core;
use berth_shim::manifest::Purpose;
use clap::ArgGroup;

use crate::connect::CoreArgs;
use crate::offline::OfflineFlags;

#[derive(clap::Args)]
#[group(id = "source-flags")]
#[command(group = ArgGroup::new("source").args(["files", "core"]).required(true))]
#[command(mut_arg("core", |core| core.conflicts_with("offline")))]
pub struct Source {
    /// Manifests or `kubectl get -o yaml|json` dumps: files, folders, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1..)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    core: CoreArgs,
    /// Which cluster, if the core has several
    #[arg(long, visible_alias = "cluster", value_name = "ID", conflicts_with = "files")]
    cluster_id: Option<String>,
    /// Which partition [default: default]
    #[arg(long, value_name = "NAME", conflicts_with = "files")]
    partition: Option<String>,
    #[command(flatten)]
    offline: OfflineFlags,
}

impl Source {
    /// Asks the running core, or one that is started to look at the manifests and schedules nothing.
    pub async fn ask<T>(
        self,
        ask: impl AsyncFnOnce(&Connection, pb::Scope) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let scope =
            |cluster_id| pb::Scope { cluster_id, partition: self.partition.unwrap_or_default() };
        if let Some(address) = self.core.address() {
            return ask(&address.connect().await?, scope(self.cluster_id.unwrap_or_default()))
                .await;
        }
        let (mut cluster, options) = self.offline.load(&self.files, Purpose::Observe)?;
        let core = Core::start(berth_server::Options::default()).await?;
        let connection = core.address().connect().await?;
        let session = berth_shim::observe(&connection, &mut cluster, options).await?;
        ask(&connection, scope(session.cluster_id.clone())).await
    }
}
