//! Reads a queue file's text.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use super::MAX_BYTES;

/// Reads a file as text. An error names the path.
pub fn read(path: &Path) -> io::Result<String> {
    File::open(path).and_then(read_from).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display()))
    })
}

/// As [`read`], for a file that has changed. One that has become empty was far more likely cut
/// short than meant, and the defaults would lift every limit and ACL.
pub fn read_again(path: &Path) -> io::Result<String> {
    let text = read(path)?;
    if text.trim().is_empty() {
        let cause =
            format!("{} has become empty; for the defaults, write a comment in it", path.display());
        return Err(io::Error::new(ErrorKind::InvalidData, cause));
    }
    Ok(text)
}

/// As [`read`], from any source.
pub fn read_from(source: impl Read) -> io::Result<String> {
    let bytes = berth_text::read(source, MAX_BYTES)?;
    Ok(berth_text::decode(&bytes).map_err(io::Error::other)?.into_owned())
}
