//! Notices when files change, however they are replaced.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

/// Polling, unlike inotify, sees through the symbolic links by which Kubernetes swaps a mounted file.
const INTERVAL: Duration = Duration::from_millis(250);

/// `None` for a file that cannot be read.
type Stamp = Option<(PathBuf, SystemTime, u64)>;

pub struct FileWatch {
    paths: Vec<PathBuf>,
    seen: Vec<Stamp>,
}

impl FileWatch {
    /// Starts watching. Call it before reading the files, so that no change falls in between.
    pub async fn new(paths: Vec<PathBuf>) -> Self {
        Self { seen: stamps(&paths).await, paths }
    }

    /// Waits until the files have changed and then stood still, so that none is read half-written.
    pub async fn changed(&mut self) {
        let mut previous = self.seen.clone();
        loop {
            tokio::time::sleep(INTERVAL).await;
            let current = stamps(&self.paths).await;
            if current != self.seen && current == previous {
                self.seen = current;
                return;
            }
            previous = current;
        }
    }
}

async fn stamps(paths: &[PathBuf]) -> Vec<Stamp> {
    let stamp = |path: &PathBuf| {
        let target = path.canonicalize().ok()?;
        let metadata = target.metadata().ok().filter(|metadata| metadata.is_file())?;
        Some((target, metadata.modified().ok()?, metadata.len()))
    };
    let paths = paths.to_vec();
    tokio::task::spawn_blocking(move || paths.iter().map(stamp).collect()).await.unwrap_or_default()
}
