//! Sentences for a terminal.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use unicode_width::UnicodeWidthStr;

use crate::output::printable;

/// `$COLUMNS`, or 100 on a terminal. A pipe gets whole lines, for `grep`.
static WIDTH: LazyLock<usize> = LazyLock::new(|| {
    let asked = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    asked.unwrap_or(if io::stdout().is_terminal() { 100 } else { usize::MAX })
});

/// Writes `text` after `lead`, with later lines indented as far.
pub fn paragraph(out: &mut impl Write, lead: &str, text: &str) -> io::Result<()> {
    let indent = " ".repeat(lead.width());
    let options = textwrap::Options::new(*WIDTH)
        .initial_indent(lead)
        .subsequent_indent(&indent)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    writeln!(out, "{}", textwrap::fill(&printable(text), options))
}

/// As in `1 pod` and `2 pods`.
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few names, and how many more there are.
pub fn some_of(names: &[String]) -> String {
    const SHOWN: usize = 6;
    match names.split_at_checked(SHOWN) {
        Some((first, rest)) if rest.len() > 1 => {
            format!("{} and {} more", first.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}
