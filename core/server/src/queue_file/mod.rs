//! Reads YuniKorn's `queues.yaml`, reporting every problem with its place.

mod access;
mod config_map;
mod fields;
mod limits;
mod partition;
mod problem;
mod queue;
mod resources;
mod rules;
mod text;
mod yaml;

use std::sync::Arc;

use berth_engine::config::PartitionConfig;
use sha2::{Digest, Sha256};

use problem::{Position, Report};
pub use problem::{Problem, Problems};
pub use text::{read, read_again, read_from};

/// A ConfigMap holds 1 MiB, or about ten times that compressed.
pub(crate) const MAX_BYTES: usize = 16 << 20;

/// A valid queue file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueueFile {
    /// At least one.
    pub partitions: Vec<Arc<PartitionConfig>>,
    /// What is legal and probably not what was meant.
    pub warnings: Vec<Problem>,
    /// Upper-case hex SHA-256 of the text, less any `checksum` entry.
    pub checksum: String,
}

/// What an empty file gives.
impl Default for QueueFile {
    fn default() -> Self {
        Self { partitions: vec![Arc::default()], warnings: Vec::new(), checksum: checksum("") }
    }
}

/// Empty text gives the default configuration. A ConfigMap manifest stands for its `queues.yaml`.
pub fn parse(text: &str) -> Result<QueueFile, Problems> {
    let mut report = Report::default();
    let mut text: Arc<str> = text.strip_prefix('\u{feff}').unwrap_or(text).into();
    let mut documents = yaml::parse(&text, &mut report);
    if config_map::is_manifest(&documents) {
        text = config_map::unwrap(&text, &documents, &mut report).into();
        documents = yaml::parse(&text, &mut report);
    }
    let partitions = match documents.as_slice() {
        [] => {
            if !report.has_errors() {
                report.warn(Position::START, "the file sets nothing, so the defaults apply");
            }
            vec![PartitionConfig::default()]
        }
        [document, extra @ ..] => {
            if let Some(second) = extra.first() {
                report.error(second.at, "a queue file is one YAML document, and this is a second");
            }
            partition::read_all(document, &mut report)
        }
    };
    Ok(QueueFile {
        warnings: report.finish()?,
        partitions: partitions.into_iter().map(Arc::new).collect(),
        checksum: checksum(&text),
    })
}

fn checksum(text: &str) -> String {
    let mut hash = Sha256::new();
    let lines = text.split_inclusive('\n').filter(|line| !line.starts_with("checksum:"));
    lines.for_each(|line| hash.update(line));
    format!("{:X}", hash.finalize())
}

#[cfg(test)]
mod tests;
