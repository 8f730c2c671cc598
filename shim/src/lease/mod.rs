//! Leader election on a Kubernetes Lease. Only this process's monotonic clock is trusted.

mod marker;
mod record;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use kube::Client;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::live::client::Failure;
pub(crate) use marker::Marker;
use record::{Record, Store};

/// How often a standby reads the Lease, which bounds the delay of a handover.
const POLL_INTERVAL: Duration = Duration::from_millis(400);
/// How long a candidate that defers leaves a free Lease to the others.
const DEFERRAL: Duration = Duration::from_secs(3);
const RENEWALS_PER_LEASE: u32 = 8;

#[derive(Clone, Debug)]
pub struct LeaseOptions {
    pub namespace: String,
    pub name: String,
    /// Unique to this process.
    pub identity: String,
    pub duration: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Standby,
    /// `epoch` rises with every change of leader. No write may start after `until`, which leaves
    /// the last third of the Lease for writes to land before anyone else can lead.
    Leader {
        epoch: u64,
        until: Instant,
    },
}

/// A candidacy. Dropping it lets the Lease run out; [`Election::resign`] hands it over.
pub struct Election {
    role: watch::Receiver<Role>,
    least_epoch: Arc<AtomicU64>,
    defers: Arc<AtomicBool>,
    resign: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Election {
    /// Returns after the first attempt to lead.
    pub async fn start(client: Client, options: LeaseOptions) -> Self {
        let (publish, role) = watch::channel(Role::Standby);
        let least_epoch = Arc::new(AtomicU64::new(1));
        let defers = Arc::new(AtomicBool::new(false));
        let mut candidate = Candidate {
            store: Store { client, options },
            publish,
            least_epoch: least_epoch.clone(),
            defers: defers.clone(),
            seen: None,
            failures: 0,
        };
        let (resign, mut resigned) = oneshot::channel();
        let mut pause = candidate.turn().await;
        let task = tokio::spawn(async move {
            // A turn is never cancelled, so that the candidate knows whether it holds the Lease.
            loop {
                tokio::select! {
                    () = sleep(pause) => pause = candidate.turn().await,
                    asked = &mut resigned => match asked {
                        Ok(()) => return candidate.release().await,
                        Err(_) => return,
                    },
                }
            }
        });
        Self { role, least_epoch, defers, resign, task }
    }

    pub fn role(&self) -> watch::Receiver<Role> {
        self.role.clone()
    }

    /// Someone remembers a leader of this epoch, as the core does after the Lease has been deleted.
    /// The next renewal goes above it.
    pub fn outrank(&self, epoch: u64) {
        self.least_epoch.fetch_max(epoch.saturating_add(1), Ordering::Relaxed);
    }

    /// A candidate that could not schedule yet leads only if no other will.
    pub(crate) fn defer(&self, defers: bool) {
        self.defers.store(defers, Ordering::Relaxed);
    }

    /// Lets a standby lead at once. Call it only when none of this leader's writes can still land.
    pub async fn resign(self) {
        if self.resign.send(()).is_ok() {
            let _ = self.task.await;
        }
    }
}

struct Candidate {
    store: Store,
    publish: watch::Sender<Role>,
    least_epoch: Arc<AtomicU64>,
    defers: Arc<AtomicBool>,
    /// The Lease as last seen, and since when it has been so.
    seen: Option<(Record, Instant)>,
    failures: u32,
}

impl Candidate {
    /// Returns how long to wait for the next turn.
    async fn turn(&mut self) -> Duration {
        let before = *self.publish.borrow();
        let (role, pause) = match self.contend().await {
            Ok(role) => {
                self.failures = 0;
                let renewal = self.store.options.duration / RENEWALS_PER_LEASE;
                (role, if role == Role::Standby { POLL_INTERVAL } else { renewal })
            }
            Err(failure) => {
                self.failures = self.failures.saturating_add(1);
                if failure.code != 409 && self.failures.is_power_of_two() {
                    tracing::warn!(error = failure.message, "cannot read or write the Lease");
                }
                let lapsed =
                    matches!(before, Role::Leader { until, .. } if until <= Instant::now());
                (if lapsed { Role::Standby } else { before }, POLL_INTERVAL)
            }
        };
        match (before, role) {
            (Role::Standby, Role::Leader { epoch, .. }) => tracing::info!(epoch, "leading"),
            (Role::Leader { .. }, Role::Standby) => tracing::warn!("no longer leading"),
            _ => {}
        }
        self.publish.send_if_modified(|current| std::mem::replace(current, role) != role);
        pause
    }

    async fn contend(&mut self) -> Result<Role, Failure> {
        let LeaseOptions { identity, duration, .. } = &self.store.options;
        let current = self.store.read().await?;
        if let Some(current) = &current
            && self.seen.as_ref().is_none_or(|(seen, _)| seen.spec() != current.spec())
        {
            self.seen = Some((current.clone(), Instant::now()));
        }
        // A Lease that has been deleted is still honoured as it was last seen.
        let epoch = match &self.seen {
            None => 0,
            Some((seen, _)) if seen.holder() == identity => seen.epoch(),
            Some((seen, since)) => {
                let held_for = match seen.holder() {
                    "" => Duration::ZERO,
                    _ => seen.duration().unwrap_or(*duration),
                };
                let deferral = DEFERRAL * self.defers.load(Ordering::Relaxed).into();
                if since.elapsed() < held_for.saturating_add(deferral) {
                    return Ok(Role::Standby);
                }
                seen.epoch().saturating_add(1)
            }
        };
        let epoch = epoch.max(self.least_epoch.load(Ordering::Relaxed));
        let asked = Instant::now();
        let held = self.store.write(current.as_ref(), identity, epoch).await?;
        self.seen = Some((held, asked));
        Ok(Role::Leader { epoch, until: asked + *duration * 2 / 3 })
    }

    async fn release(&self) {
        self.publish.send_replace(Role::Standby);
        let release = async {
            if let Some(lease) = self.store.read().await?
                && lease.holder() == self.store.options.identity
            {
                self.store.write(Some(&lease), "", lease.epoch()).await?;
            }
            Ok::<_, Failure>(())
        };
        if let Err(failure) = release.await {
            tracing::warn!(error = failure.message, "cannot hand the Lease over; it will run out");
        }
    }
}

#[cfg(test)]
mod tests;
