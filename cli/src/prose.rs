//! Sentences for a terminal.

use std::fmt::Display;
use std::io::{self, Write};

use crate::output::{WIDTH, hanging, printable};

/// Writes `text` after `lead`, with later lines indented as far.
pub fn paragraph(out: &mut impl Write, lead: &str, text: &str) -> io::Result<()> {
    writeln!(out, "{}", hanging(lead, &printable(text), *WIDTH))
}

/// As in `1 pod` and `2 pods`.
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few names, and how many more there are.
pub fn some_of(names: &[impl Display]) -> String {
    const SHOWN: usize = 6;
    let join = |names: &[_]| Vec::from_iter(names.iter().map(ToString::to_string)).join(", ");
    match names.split_at_checked(SHOWN) {
        Some((first, rest)) if rest.len() > 1 => format!("{} and {} more", join(first), rest.len()),
        _ => join(names),
    }
}
