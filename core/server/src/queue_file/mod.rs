//! Reads YuniKorn's `queues.yaml`.
// SKELETON: every text gives the default.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use berth_engine::config::PartitionConfig;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueueFile {
    pub partitions: Vec<Arc<PartitionConfig>>,
    pub warnings: Vec<Problem>,
    pub checksum: String,
    pub text: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
#[non_exhaustive]
pub struct Problem {
    pub line: u32,
    pub column: u32,
    pub message: String,
}

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub struct Problems {
    pub errors: Vec<Problem>,
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.errors.iter().try_for_each(|error| writeln!(f, "{error}"))
    }
}

pub fn parse(text: &str) -> Result<QueueFile, Problems> {
    Ok(QueueFile {
        partitions: vec![Arc::default()],
        warnings: Vec::new(),
        checksum: String::new(),
        text: text.into(),
    })
}

/// The text of a file. An error names the path.
pub fn read(path: &Path) -> std::io::Result<String> {
    std::fs::read_to_string(path)
}
