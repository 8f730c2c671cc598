//! Errors and warnings, each with its place in the file.

use std::collections::BTreeSet;
use std::fmt;

pub(super) use berth_text::{Position, quote};

/// Of errors, and apart from them of warnings. More than anyone fixes in one sitting.
const MAX_PROBLEMS: usize = 500;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error, serde::Serialize)]
#[error("line {line}, column {column}: {message}")]
#[non_exhaustive]
pub struct Problem {
    pub line: usize,
    pub column: usize,
    pub message: String,
}

/// Why a file was refused. Displays each error on a line of its own.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub struct Problems {
    /// In file order. At least one.
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<String> = self.errors.iter().map(Problem::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

/// Where the text being read lies in the file that the user has.
#[derive(Clone, Copy, Default)]
pub(super) enum Origin {
    #[default]
    WholeFile,
    /// An indented block that starts here.
    Block(Position),
    /// A quoted string that starts here. Its lines are not the file's.
    String(Position),
}

#[derive(Default)]
pub(super) struct Report {
    pub(super) origin: Origin,
    errors: BTreeSet<Problem>,
    warnings: BTreeSet<Problem>,
}

impl Report {
    pub(super) fn error(&mut self, at: Position, message: impl fmt::Display) {
        record(&mut self.errors, self.origin, at, &message);
    }

    pub(super) fn warn(&mut self, at: Position, message: impl fmt::Display) {
        record(&mut self.warnings, self.origin, at, &message);
    }

    pub(super) fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    /// The warnings, if there is no error.
    pub(super) fn finish(self) -> Result<Vec<Problem>, Problems> {
        let (errors, warnings) = (Vec::from_iter(self.errors), Vec::from_iter(self.warnings));
        if errors.is_empty() { Ok(warnings) } else { Err(Problems { errors, warnings }) }
    }
}

fn record(list: &mut BTreeSet<Problem>, origin: Origin, at: Position, message: &dyn fmt::Display) {
    let mut message = match list.len() {
        ..MAX_PROBLEMS => message.to_string(),
        MAX_PROBLEMS => format!("there are more like these; only {MAX_PROBLEMS} are listed"),
        _ => return,
    };
    let (line, column) = match origin {
        Origin::WholeFile => (at.line, at.column),
        Origin::Block(start) => (start.line + at.line - 1, start.column + at.column - 1),
        Origin::String(start) => {
            message = format!("at {}:{} of queues.yaml: {message}", at.line, at.column);
            (start.line, start.column)
        }
    };
    list.insert(Problem { line, column, message });
}

/// The candidate that `written` is most likely a slip for.
pub(super) fn closest<'a>(written: &str, candidates: &[&'a str]) -> Option<&'a str> {
    let bare = |text: &str| -> String {
        text.chars().filter(|c| c.is_alphanumeric()).take(64).collect::<String>().to_lowercase()
    };
    let written = bare(written);
    let distances = candidates.iter().map(|c| (strsim::osa_distance(&written, &bare(c)), *c));
    let (distance, candidate) = distances.min_by_key(|(distance, _)| *distance)?;
    (distance <= (candidate.len() / 4).clamp(1, 3)).then_some(candidate)
}

/// `; did you mean …?`, or nothing.
pub(super) fn suggestion(written: &str, candidates: &[&str]) -> String {
    closest(written, candidates).map(|c| format!("; did you mean `{c}`?")).unwrap_or_default()
}
