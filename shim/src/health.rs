//! Whether a shim or a hub can do its work, and if not, why.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;
use tokio::time::Instant;

use crate::live::client::Failure;

/// Failures count once they have gone on for this long, so that one lost request changes nothing.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long a write's failure counts if it is not repeated, as when its pod has gone. A refused
/// write is tried again less often than one that had no answer.
const MEMORY: Duration = Duration::from_secs(20);
const MEMORY_OF_REFUSAL: Duration = Duration::from_secs(180);

/// Clones share their state. As a metric, it is 1 while all is well.
#[derive(Clone, Debug, Default)]
pub struct Health(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    awaited: Option<&'static str>,
    /// By what was attempted, such as `watch pods`.
    faults: BTreeMap<String, Fault>,
    /// The missing rules that have been logged.
    warned: BTreeSet<String>,
}

impl Default for State {
    fn default() -> Self {
        Self { awaited: Some("the API server"), faults: BTreeMap::new(), warned: BTreeSet::new() }
    }
}

/// A run of failures with no success between them.
#[derive(Debug)]
struct Fault {
    since: Instant,
    /// `None` for what is tried until it succeeds.
    until: Option<Instant>,
    count: u32,
    is_lasting: bool,
    message: String,
}

impl Fault {
    fn is_current(&self) -> bool {
        self.until.is_none_or(|until| Instant::now() < until)
    }

    fn counts(&self) -> bool {
        self.is_lasting && self.is_current()
    }
}

impl Health {
    /// Says why the process is not ready, with a line for each reason.
    pub fn check(&self) -> Result<(), String> {
        self.check_api_server()?;
        self.state().awaited.map_or(Ok(()), |awaited| Err(format!("waiting for {awaited}\n")))
    }

    /// Says what the process cannot read or write, with a line for each.
    pub fn check_api_server(&self) -> Result<(), String> {
        let state = self.state();
        let faults = state.faults.iter().filter(|(_, fault)| fault.counts());
        let reasons: String =
            faults.map(|(attempt, it)| format!("cannot {attempt}: {}\n", it.message)).collect();
        if reasons.is_empty() { Ok(()) } else { Err(reasons) }
    }

    /// Sets what the process needs before it can work. `None` if it has all.
    pub(crate) fn awaits(&self, awaited: Option<&'static str>) {
        self.state().awaited = awaited;
    }

    pub(crate) fn succeeded(&self, attempt: &str) {
        if self.state().faults.remove(attempt).is_some_and(|fault| fault.counts()) {
            tracing::info!("can {attempt} again");
        }
    }

    /// Records a failure of what is tried until it succeeds.
    pub(crate) fn failed(&self, attempt: &str, failure: &Failure) {
        self.record(attempt, failure, Instant::now(), None);
    }

    /// Records a failure of what may never be tried again.
    pub(crate) fn failed_for_now(&self, attempt: &str, failure: &Failure, began: Instant) {
        let memory = if failure.code == 403 { MEMORY_OF_REFUSAL } else { MEMORY };
        self.record(attempt, failure, began, Some(Instant::now() + memory));
    }

    /// Logs a run of failures at ever longer intervals.
    fn record(&self, attempt: &str, failure: &Failure, began: Instant, until: Option<Instant>) {
        let mut state = self.state();
        let earlier = state.faults.remove(attempt).filter(Fault::is_current);
        let (since, count) =
            earlier.map_or((began, 1), |it| (it.since, it.count.saturating_add(1)));
        if count.is_power_of_two() {
            tracing::warn!(error = failure.message, "cannot {attempt}");
        }
        let is_lasting = failure.missing_rule.is_some() || since.elapsed() >= PATIENCE;
        let fault = Fault { since, until, count, is_lasting, message: failure.message.clone() };
        state.faults.insert(attempt.to_owned(), fault);
    }

    /// Logs the first refusal for want of each rule, where the rest of the work can go on without it.
    pub(crate) fn warn_once(&self, failure: &Failure) {
        if failure.missing_rule.clone().is_some_and(|rule| self.state().warned.insert(rule)) {
            tracing::warn!(error = failure.message, "a right is missing");
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl EncodeMetric for Health {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        encoder.encode_gauge(&i64::from(self.check().is_ok()))
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_failures_that_go_on_count_until_a_success_or_for_a_write_a_calm() {
        let (health, lost) = (Health::default(), Failure::no_reply("lost"));
        let fail = || {
            health.failed_for_now("bind", &lost, Instant::now());
            health.failed("watch", &lost);
        };
        assert_eq!(health.check().unwrap_err(), "waiting for the API server\n");
        health.awaits(None);
        fail();
        advance(PATIENCE).await;
        assert_eq!(health.check(), Ok(()));

        fail();
        assert_eq!(health.check().unwrap_err(), "cannot bind: lost\ncannot watch: lost\n");
        advance(MEMORY).await;
        assert_eq!(health.check().unwrap_err(), "cannot watch: lost\n");
        health.succeeded("watch");
        fail();
        assert_eq!(health.check(), Ok(()));
    }
}
