//! Seeing one write through: for as long as the Lease allows, and no sooner again than the server asks.

use std::collections::BTreeSet;
use std::future::pending;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use kube::Client;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::client::Failure;
use super::write::perform;
use crate::Health;
use crate::backend::{Outcome, Report, Write, WriteId};
use crate::live::lease::Term;

/// Far longer than a busy API server takes over a bind.
const SLOW: Duration = Duration::from_secs(1);

pub(super) struct Writer {
    pub client: Client,
    /// `None` without an election.
    pub term: Option<Term>,
    /// The least time between the last write that the Lease allows and a successor's first.
    pub margin: Duration,
    pub health: Health,
    pub reports: mpsc::Sender<Report>,
    /// The admission webhooks and policies whose first denial has been logged.
    pub deniers: Mutex<BTreeSet<String>>,
}

impl Writer {
    pub async fn write(&self, id: WriteId, write: Write, allowed_at: Instant) -> Outcome {
        // The process has been frozen since the Lease allowed it.
        if allowed_at.elapsed() > self.margin / 2 {
            return Outcome::Refused { code: 0, message: "held up for too long to be sent".into() };
        }
        let is_bind = matches!(write, Write::Bind { .. });
        let report_if_slow = async {
            sleep(SLOW).await;
            // The receiver goes only with the cluster, which ends this task too.
            let _ = self.reports.send(Report::Slow(id)).await;
            pending().await
        };
        let exchange = async {
            match self.send(write, is_bind).await {
                Ok(outcome) => outcome,
                Err(failure) => failure.obeyed().await.into(),
            }
        };
        tokio::select! {
            biased;
            outcome = exchange => outcome,
            never = report_if_slow, if is_bind => never,
        }
    }

    async fn send(&self, write: Write, is_bind: bool) -> Result<Outcome, Failure> {
        let (attempt, commits, began) = (attempt(&write), write.commits(), Instant::now());
        // An event can do no harm, and the last ones are written after the handover.
        let term = self.term.as_ref().filter(|_| !matches!(write, Write::Event(_)));
        let result = match term {
            None => perform(&self.client, write).await,
            Some(term) => tokio::select! {
                biased;
                // Hanging up makes the API server drop the request.
                () = term.ended() => return Err(Failure::no_reply("the Lease ran out first")),
                result = perform(&self.client, write) => result,
                never = self.cover_if_slow(term), if commits => never,
            },
        };
        match (attempt, &result) {
            (Some(attempt), Err(failure)) if is_unhealthy(failure, is_bind) => {
                self.health.failed_for_now(attempt, failure, began);
            }
            (Some(attempt), _) => self.health.succeeded(attempt),
            (None, Err(failure)) => self.health.warn_once(failure),
            (None, Ok(_)) => {}
        }
        result.inspect_err(|failure| self.log_first_denial(failure))
    }

    fn log_first_denial(&self, failure: &Failure) {
        let Some(denier) = failure.denied_by.clone() else { return };
        if self.deniers.lock().unwrap_or_else(PoisonError::into_inner).insert(denier) {
            tracing::warn!(error = failure.message, "an admission rule denies a write");
        }
    }

    async fn cover_if_slow<T>(&self, term: &Term) -> T {
        sleep(self.margin / 2).await;
        let _cover = term.cover_slow_bind();
        pending().await
    }
}

/// Whether a failure counts against readiness. A denial never does: the rule may be one tenant's.
fn is_unhealthy(failure: &Failure, is_bind: bool) -> bool {
    let is_overloaded = is_bind && matches!(failure.code, 429 | 500..);
    failure.denied_by.is_none() && (failure.is_of_access() || is_overloaded)
}

/// Names a write without which some pods can never be scheduled.
fn attempt(write: &Write) -> Option<&'static str> {
    match write {
        Write::Bind { .. } => Some("bind pods"),
        Write::Evict { .. } => Some("evict pods"),
        Write::Status { .. } => Some("write pods' status"),
        Write::SelectNode { .. } => Some("patch volume claims"),
        Write::ReserveVolume { .. } => Some("patch volumes"),
        Write::Claim { .. } => Some("write resource claims"),
        _ => None,
    }
}
