//! Series that exist only during a scrape.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::meters::Histogram;

type Labels<'a> = &'a [(&'static str, &'a str)];

/// Takes samples in any order, and keeps each family's together.
#[derive(Debug, Default)]
pub(super) struct Scrape {
    /// Put on every sample.
    pub(super) common: Vec<(&'static str, String)>,
    families: BTreeMap<String, Family>,
}

#[derive(Debug)]
struct Family {
    kind: MetricType,
    help: &'static str,
    samples: Vec<(Vec<(&'static str, String)>, Sample)>,
}

#[derive(Debug)]
pub(super) enum Sample {
    Whole(i64),
    Fraction(f64),
    /// Gets the suffix `_total`.
    Total(u64),
    /// The sum, and each bucket's bound and count.
    Histogram(f64, Vec<(f64, u64)>),
}

impl Scrape {
    pub(super) fn gauge(
        &mut self,
        name: &str,
        help: &'static str,
        labels: Labels,
        value: impl TryInto<i64>,
    ) {
        let sample = Sample::Whole(value.try_into().unwrap_or(i64::MAX));
        self.add(name, MetricType::Gauge, help, labels, sample);
    }

    /// Adds a family that is described even while it has no series.
    pub(super) fn gauges<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &'static str,
        series: impl Iterator<Item = ([(&'static str, &'a str); N], i64)>,
    ) {
        self.family(name, MetricType::Gauge, help);
        series.for_each(|(labels, value)| self.gauge(name, help, &labels, value));
    }

    pub(super) fn counter(&mut self, name: &str, help: &'static str, labels: Labels, value: u64) {
        self.add(name, MetricType::Counter, help, labels, Sample::Total(value));
    }

    pub(super) fn histogram(&mut self, name: &str, help: &'static str, histogram: &Histogram) {
        let sample = Sample::Histogram(histogram.seconds(), histogram.buckets());
        self.add(name, MetricType::Histogram, help, &[], sample);
    }

    pub(super) fn add(
        &mut self,
        name: &str,
        kind: MetricType,
        help: &'static str,
        labels: Labels,
        sample: Sample,
    ) {
        let common = self.common.iter().map(|(key, value)| (*key, value.as_str()));
        // Prometheus's lexer takes a NUL for the end of its input.
        let labels = common
            .chain(labels.iter().copied())
            .map(|(key, value)| (key, value.replace('\0', "\u{fffd}")));
        let labels = labels.collect();
        self.family(name, kind, help).samples.push((labels, sample));
    }

    fn family(&mut self, name: &str, kind: MetricType, help: &'static str) -> &mut Family {
        self.families.entry(name.to_owned()).or_insert(Family { kind, help, samples: Vec::new() })
    }

    /// Writes the series as text, without the line that ends OpenMetrics.
    pub(super) fn finish(self, prefix: &str) -> String {
        let (mut registry, mut out) = (Registry::with_prefix(prefix), String::new());
        registry.register_collector(Box::new(self));
        // Writing to a string cannot fail.
        let _ = text::encode_registry(&mut out, &registry);
        out
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, Family { kind, help, samples }) in &self.families {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, sample) in samples {
                let mut series = family.encode_family(labels)?;
                match sample {
                    Sample::Whole(value) => series.encode_gauge(value),
                    Sample::Fraction(value) => series.encode_gauge(value),
                    Sample::Total(value) => {
                        series.encode_counter::<NoLabelSet, _, f64>(value, None)
                    }
                    Sample::Histogram(sum, buckets) => {
                        let count = buckets.iter().map(|(_, count)| count).sum();
                        series.encode_histogram::<NoLabelSet>(*sum, count, buckets, None)
                    }
                }?;
            }
        }
        Ok(())
    }
}
