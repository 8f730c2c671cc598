//! The core's own queue file, which serves clients that bring none.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::watch;

use crate::file_watch::FileWatch;
use crate::limits::MAX_PARTITIONS;
use crate::queue_file::QueueFile;
use crate::{StartError, queue_file};

pub(crate) type Configs = Arc<QueueFile>;

pub(crate) struct Queues {
    pub(crate) configs: Configs,
    pub(crate) warnings: Vec<String>,
}

#[derive(Clone, Default)]
pub(crate) struct CoreQueues {
    pub(crate) last_good: Configs,
    /// Why the file, as it now stands, was refused.
    pub(crate) error: Option<Arc<str>>,
}

/// Parses off the runtime's threads. The error has a line for each problem.
pub(crate) async fn parse(text: String) -> Result<Queues, String> {
    let file = tokio::task::spawn_blocking(move || queue_file::parse(&text))
        .await
        .map_err(|failure| failure.to_string())?
        .map_err(|problems| problems.to_string().trim_end().to_owned())?;
    match file.partitions.len() {
        1..=MAX_PARTITIONS => Ok(Queues {
            warnings: file.warnings.iter().map(ToString::to_string).collect(),
            configs: file.into(),
        }),
        count => Err(format!("it has {count} partitions; the limit is 1 to {MAX_PARTITIONS}")),
    }
}

pub(crate) struct QueueSource {
    path: PathBuf,
    changes: FileWatch,
}

impl QueueSource {
    pub(crate) async fn open(path: PathBuf) -> Result<(Self, CoreQueues), StartError> {
        let changes = FileWatch::new(vec![path.clone()]).await;
        let last_good = load(&path, queue_file::read).await.map_err(StartError::Queues)?;
        Ok((Self { path, changes }, CoreQueues { last_good, error: None }))
    }

    pub(crate) async fn keep_current(mut self, queues: watch::Sender<CoreQueues>) {
        loop {
            self.changes.changed().await;
            match load(&self.path, queue_file::read_again).await {
                Ok(last_good) => {
                    tracing::info!(path = ?self.path, "reloaded the queue file");
                    queues.send_replace(CoreQueues { last_good, error: None });
                }
                Err(error) => {
                    tracing::error!(
                        ?error,
                        "the queue file was refused; the last good one stays in force"
                    );
                    queues.send_modify(|queues| queues.error = Some(error.into()));
                }
            }
        }
    }
}

async fn load(path: &Path, read: fn(&Path) -> std::io::Result<String>) -> Result<Configs, String> {
    let text = read(path).map_err(|error| error.to_string())?;
    let queues = parse(text).await.map_err(|error| format!("{}: {error}", path.display()))?;
    for warning in &queues.warnings {
        tracing::warn!(?path, ?warning, "the queue file has a doubtful setting");
    }
    Ok(queues.configs)
}
