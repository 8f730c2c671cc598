//! Results on stdout: JSON, YAML, or text in which users' strings cannot act on the terminal.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::LazyLock;

use serde::Serialize;
use unicode_width::UnicodeWidthStr;

pub const USUAL_WIDTH: usize = 100;
/// Between two columns.
pub const GAP: usize = 3;

/// `$COLUMNS`, or 100 on a terminal. A pipe gets whole lines, for `grep`.
pub static WIDTH: LazyLock<usize> = LazyLock::new(|| {
    let asked = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    asked.unwrap_or(if io::stdout().is_terminal() { USUAL_WIDTH } else { usize::MAX })
});

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    #[value(alias = "table")]
    Text,
    /// Text, with every column that a table has
    Wide,
    Json,
    Yaml,
}

impl Format {
    /// Whether a program will read the result.
    pub fn is_data(self) -> bool {
        matches!(self, Self::Json | Self::Yaml)
    }

    /// Prints one document: YAML if that was asked for, else JSON.
    pub fn print(self, value: &impl Serialize) -> io::Result<()> {
        let mut out = stdout();
        if self == Self::Yaml {
            out.write_all(yaml(value)?.as_bytes())?;
        } else {
            serde_json::to_writer_pretty(&mut out, value)?;
            writeln!(out)?;
        }
        out.flush()
    }

    /// Writes one item of a stream: a YAML document, or a line of JSON.
    pub fn write_item(self, out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
        match self {
            Self::Yaml => write!(out, "---\n{}", yaml(value)?),
            _ => writeln!(out, "{}", serde_json::to_string(value)?),
        }
    }
}

/// Goes by way of JSON, so that both formats hold the same values.
fn yaml(value: &impl Serialize) -> io::Result<String> {
    serde_saphyr::to_string(&serde_json::to_value(value)?).map_err(io::Error::other)
}

#[derive(clap::Args)]
pub struct OutputArgs {
    /// The format of the result
    #[arg(short = 'o', long = "output", value_enum, default_value_t, global = true)]
    pub format: Format,
}

pub fn stdout() -> impl Write {
    BufWriter::new(io::stdout().lock())
}

/// The reader of our output went away, as `head` does.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// One line, with control and direction characters spelled out.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    push_printable(&mut safe, text);
    safe
}

fn push_printable(safe: &mut String, text: &str) {
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return safe.push_str(text);
    }
    for character in text.chars() {
        if character.is_control()
            || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
}

pub fn printable_lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// Puts `text` after `lead`, and breaks it at spaces into lines that are indented as far.
pub fn hanging(lead: &str, text: &str, width: usize) -> String {
    let indent = " ".repeat(lead.width());
    let options = textwrap::Options::new(width)
        .initial_indent(lead)
        .subsequent_indent(&indent)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::fill(text, options)
}

/// How wide printable text is on a terminal.
fn columns(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.width() }
}

/// Columns in kubectl's manner.
#[derive(Default)]
pub struct Table {
    /// A line each, with tabs between the cells, which have no control characters.
    rows: String,
    /// Of every row so far, drained ones too.
    widths: Vec<usize>,
}

impl Table {
    pub fn new(header: &[&str]) -> Self {
        let mut table = Self::default();
        table.row(header);
        table
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        for (column, cell) in cells.into_iter().enumerate() {
            self.rows.extend((column > 0).then_some('\t'));
            let start = self.rows.len();
            push_printable(&mut self.rows, cell.as_ref());
            self.widths.resize(self.widths.len().max(column + 1), 0);
            self.widths[column] = columns(&self.rows[start..]).max(self.widths[column]);
        }
        self.rows.push('\n');
    }

    /// Writes the rows so far and forgets them, for a table that goes on.
    pub fn drain(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.write(out)?;
        self.rows.clear();
        Ok(())
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        self.write_within(out, *WIDTH)
    }

    /// Wraps the last column, under itself or, if the others leave it too little room, under the row.
    fn write_within(&self, out: &mut impl Write, width: usize) -> io::Result<()> {
        const NARROWEST_PROSE: usize = 20;
        let mut lead = String::new();
        for row in self.rows.lines() {
            let mut cells = row.split('\t');
            let last = cells.next_back().unwrap_or_default();
            lead.clear();
            for (cell, width) in cells.zip(&self.widths) {
                lead.push_str(cell);
                lead.extend(std::iter::repeat_n(' ', width - columns(cell) + GAP));
            }
            let room = width.saturating_sub(columns(&lead));
            match columns(last) > room.max(NARROWEST_PROSE) && last.contains(' ') {
                false => lead.push_str(last),
                true if room >= NARROWEST_PROSE => lead = hanging(&lead, last, width),
                true => lead = format!("{}\n{}", lead.trim_end(), hanging("    ", last, width)),
            }
            writeln!(out, "{}", lead.trim_end())?;
        }
        out.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_aligns_wide_characters_and_disarms_escapes() {
        let mut table = Table::new(&["NAME", "NODE"]);
        table.row(["日本語", "n1"]);
        table.row(["a\x1b", "x\ny"]);
        let mut out = Vec::new();
        table.write_within(&mut out, 100).unwrap();
        assert_eq!(
            String::from_utf8(out).unwrap(),
            "NAME      NODE\n日本語    n1\na\\u{1b}   x\\ny\n"
        );
    }

    #[test]
    fn the_last_column_wraps_under_itself() {
        let mut table = Table::new(&["NAME", "MESSAGE"]);
        table.row(["a", "no node has eight free devices left"]);
        let mut out = Vec::new();
        table.write_within(&mut out, 30).unwrap();
        let text = String::from_utf8(out).unwrap();
        assert_eq!(text, "NAME   MESSAGE\na      no node has eight free\n       devices left\n");

        let mut out = Vec::new();
        table.write_within(&mut out, 24).unwrap();
        let text = String::from_utf8(out).unwrap();
        assert_eq!(text, "NAME   MESSAGE\na\n    no node has eight\n    free devices left\n");
    }
}
