//! A file's bytes as text, however an editor or a shell encoded them.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use super::MAX_BYTES;

/// The text of a file in UTF-8 or UTF-16, with plain line ends. An error names the path.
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
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    let text = match bytes.as_slice() {
        all if all.len() > MAX_BYTES => Err(format!("it is over {} MiB", MAX_BYTES >> 20)),
        [0xff, 0xfe, ..] | [1..=127, 0, ..] => utf16(&bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=127, ..] => utf16(&bytes, u16::from_be_bytes),
        _ => utf8(&bytes),
    };
    let text = text.map_err(|cause| io::Error::new(ErrorKind::InvalidData, cause))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf8(bytes: &[u8]) -> Result<String, String> {
    str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
        format!("line {line} is not UTF-8; save the file as UTF-8")
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, rest) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
    let whole = text.ok().filter(|_| rest.is_empty());
    whole.ok_or_else(|| "it starts as UTF-16 and is damaged; save it as UTF-8".to_owned())
}
