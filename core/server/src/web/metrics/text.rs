//! Prometheus's text formats, for series that exist only during a scrape.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use crate::meters::Histogram;

pub(super) type Labels<'a> = &'a [(&'a str, &'a str)];

/// Samples may come in any order; each family's are written together.
pub(super) struct Text<'a> {
    prefix: &'static str,
    /// OpenMetrics names a counter's family without the `_total` of its samples.
    open_metrics: bool,
    /// Put on every sample.
    pub(super) common: Vec<(&'a str, &'a str)>,
    families: BTreeMap<String, String>,
}

impl Text<'_> {
    pub(super) fn new(prefix: &'static str, open_metrics: bool) -> Self {
        Self { prefix, open_metrics, common: Vec::new(), families: BTreeMap::new() }
    }

    pub(super) fn gauge(&mut self, name: &str, help: &str, labels: Labels, value: impl Display) {
        self.sample((name, "gauge", help), name, labels, value);
    }

    pub(super) fn counter(&mut self, name: &str, help: &str, labels: Labels, value: u64) {
        let family = name.strip_suffix("_total").filter(|_| self.open_metrics).unwrap_or(name);
        self.sample((family, "counter", help), name, labels, value);
    }

    pub(super) fn histogram(&mut self, name: &str, help: &str, histogram: &Histogram) {
        let (family, mut count) = ((name, "histogram", help), 0);
        for (bound, below) in histogram.cumulative() {
            let bound = if bound.is_finite() { format!("{bound:?}") } else { "+Inf".to_owned() };
            self.sample(family, &format!("{name}_bucket"), &[("le", &bound)], below);
            count = below;
        }
        self.sample(family, &format!("{name}_sum"), &[], histogram.seconds());
        self.sample(family, &format!("{name}_count"), &[], count);
    }

    pub(super) fn finish(self) -> String {
        self.families.into_values().collect()
    }

    fn sample(
        &mut self,
        (family, kind, help): (&str, &str, &str),
        name: &str,
        labels: Labels,
        value: impl Display,
    ) {
        let prefix = self.prefix;
        let text = self.families.entry(family.to_owned()).or_insert_with(|| {
            format!("# HELP {prefix}{family} {help}\n# TYPE {prefix}{family} {kind}\n")
        });
        text.extend([prefix, name]);
        for (position, (key, value)) in self.common.iter().chain(labels).enumerate() {
            text.extend([if position == 0 { "{" } else { "," }, key, "=\""]);
            value.chars().for_each(|character| match character {
                '\n' => text.push_str("\\n"),
                '"' | '\\' => text.extend(['\\', character]),
                // Prometheus's lexer takes a NUL for the end of its input.
                '\0' => text.push(char::REPLACEMENT_CHARACTER),
                _ => text.push(character),
            });
            text.push('"');
        }
        let close = if self.common.is_empty() && labels.is_empty() { "" } else { "}" };
        let _ = writeln!(text, "{close} {value}");
    }
}
