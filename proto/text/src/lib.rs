//! Reads users' files: bytes as text, and YAML and tables that remember their places.

pub mod quantity;
pub mod table;
pub mod yaml;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// A place in a text. Both count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };

    /// Finds the first `character` in the text.
    fn of(character: char, text: &str) -> Option<Self> {
        let (before, _) = text.split_once(character)?;
        let column = before.chars().rev().take_while(|it| *it != '\n').count() + 1;
        Some(Self { line: before.split('\n').count(), column })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("line {}: {cause}", at.line)]
pub struct Error {
    pub at: Position,
    pub cause: String,
}

impl Error {
    fn new(at: Position, cause: impl Into<String>) -> Self {
        Self { at, cause: cause.into() }
    }
}

/// Reads a source to its end, unless it holds over `max_bytes`.
pub fn read(source: impl Read, max_bytes: usize) -> io::Result<Vec<u8>> {
    read_into(Vec::new(), source, max_bytes)
}

/// Does the same for a file, whose size is known: a buffer that grew would take over twice the memory.
pub fn read_file(path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    bytes.try_reserve_exact(file.metadata()?.len().min(max_bytes as u64) as usize + 1)?;
    read_into(bytes, file, max_bytes)
}

fn read_into(mut bytes: Vec<u8>, source: impl Read, max_bytes: usize) -> io::Result<Vec<u8>> {
    if source.take(max_bytes as u64 + 1).read_to_end(&mut bytes)? > max_bytes {
        return Err(io::Error::other(format!("it is over {} MiB", max_bytes >> 20)));
    }
    Ok(bytes)
}

/// Decodes UTF-8, or the encoding that a byte order mark names.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Error> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        (text, encoding, true) => {
            let at = Position::of(char::REPLACEMENT_CHARACTER, &text).unwrap_or(Position::START);
            Err(Error::new(at, format!("this is not {}; save it as UTF-8", encoding.name())))
        }
    }
}

/// Puts a user's text in quotes, escaped, and cut short if it is long.
pub fn quote(text: &str) -> String {
    const MAX_BYTES: usize = 100;
    let ellipsis = if text.len() > MAX_BYTES { "..." } else { "" };
    format!("{:?}{ellipsis}", &text[..text.floor_char_boundary(MAX_BYTES)])
}

/// Finds the name that was probably meant, unless none is close. Letter case does not count.
pub fn nearest<'a>(written: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // A comparison costs the product of two lengths, and no name is longer than this.
    const MAX_BYTES: usize = 512;
    let written = Some(written).filter(|it| it.len() <= MAX_BYTES)?.to_lowercase();
    let most_edits = (written.len() / 3).clamp(1, 4);
    let alike = names.into_iter().filter(|name| name.len().abs_diff(written.len()) <= most_edits);
    let edits = alike.map(|name| (strsim::osa_distance(&written, &name.to_lowercase()), name));
    edits.min().filter(|(edits, _)| *edits <= most_edits).map(|(_, name)| name)
}

/// Says that nothing has this name, and which of `names` was probably meant.
pub fn no_such<'a>(kind: &str, written: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    match nearest(written, names) {
        Some(meant) => format!("there is no {kind} {written}; did you mean {meant}?"),
        None => format!("there is no {kind} {written}"),
    }
}
