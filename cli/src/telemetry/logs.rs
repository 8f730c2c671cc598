//! Log lines: text in which users' strings cannot forge a line, or JSON.

use std::fmt;
use std::io::{IsTerminal, stderr};

use tracing::field::Field;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::{FilterExt, filter_fn};
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, Layer, Registry};

use crate::output::printable;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(super) enum Format {
    #[default]
    Text,
    Json,
}

pub(super) fn check_filter(text: &str) -> Result<String, String> {
    EnvFilter::try_new(text).map(|_| text.to_owned()).map_err(|error| error.to_string())
}

pub(super) fn layer(filter: &str, format: Format) -> impl Layer<Registry> + use<> {
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr);
    let lines = match format {
        Format::Json => lines.json().flatten_event(true).boxed(),
        Format::Text => {
            let is_coloured = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
            lines.with_ansi(is_coloured).fmt_fields(debug_fn(field).delimited(" ")).boxed()
        }
    };
    lines.with_filter(EnvFilter::new(filter).and(filter_fn(is_loggable)))
}

fn field(line: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    let value = printable(&format!("{value:?}"));
    match field.name() {
        "message" => line.write_str(&value),
        name => write!(line, "{name}={value}"),
    }
}

/// Keeps libraries' debug output out of the log, since it can quote headers, and so tokens.
/// Spans are for traces, and cost nothing while those are off.
fn is_loggable(metadata: &Metadata<'_>) -> bool {
    metadata.is_event()
        && (metadata.target().starts_with("berth") || *metadata.level() <= Level::INFO)
}
