//! W3C trace context, which travels with batches and their replies.

use std::collections::{BTreeMap, HashMap};

use opentelemetry::global;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::convert::clipped;

const HEADERS: [&str; 2] = ["traceparent", "tracestate"];

/// Empty for work that nobody traces.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trace(HashMap<String, String>);

impl Trace {
    pub(crate) fn from_message(message: &BTreeMap<String, String>) -> Self {
        let header = |key: &str| Some((key.to_owned(), clipped(message.get(key)?).to_owned()));
        Self(HEADERS.into_iter().filter_map(header).collect())
    }

    pub(crate) fn to_message(&self) -> BTreeMap<String, String> {
        self.0.clone().into_iter().collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Makes `span` a child of this context, and this context the span's.
    /// While traces are not exported, the context passes through unchanged.
    pub(crate) fn continue_in(&mut self, span: &Span) {
        global::get_text_map_propagator(|propagator| {
            if span.set_parent(propagator.extract(&self.0)).is_ok() {
                propagator.inject_context(&span.context(), &mut self.0);
            }
        });
    }
}
