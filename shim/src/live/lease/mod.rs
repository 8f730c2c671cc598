//! Leader election on Kubernetes Leases. Only this process's monotonic clock is trusted.
//!
//! Replicas contend for their own Lease. Its holder then needs the Lease of each scheduler name too,
//! which keeps out a Berth of another namespace or cluster id. It holds those in the name of its own
//! Lease, so a replica that takes over has no second wait.

mod record;
mod seat;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use kube::Client;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};

use crate::Health;
use crate::events::dns_name;
use crate::live::WRITE_TIMEOUT;
use crate::live::client::Failure;
use record::Store;
use seat::{Bid, Seat, Standing};

/// Where the Leases of scheduler names are.
pub(crate) const NAMES_NAMESPACE: &str = "kube-system";
/// How often a standby reads the Lease, which bounds the delay of a handover.
const POLL_INTERVAL: Duration = Duration::from_millis(400);
/// How long a candidate that defers leaves a free Lease to the others.
const DEFERRAL: Duration = Duration::from_secs(3);
/// However long its own Lease, a Berth that is gone keeps its names from others for only this long.
const MAX_NAME_DURATION: Duration = Duration::from_secs(60);
const ATTEMPT: &str = "read or write the Lease";

/// The Lease of a scheduler name.
pub(crate) fn lease_of(scheduler_name: &str) -> String {
    format!("{}.scheduler.berth.dev", dns_name(scheduler_name, 200))
}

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
    /// `epoch` rises with every change of leader. No write may go on after `until`, which leaves
    /// the last third of the Lease for the API server to drop it before anyone else can lead.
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
    slow_binds: Weak<()>,
    resign: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Election {
    /// Returns after the first attempt to lead.
    pub async fn start(
        client: Client,
        options: LeaseOptions,
        scheduler_names: &[String],
        health: Health,
    ) -> Self {
        let (publish, role) = watch::channel(Role::Standby);
        let least_epoch = Arc::new(AtomicU64::new(1));
        let defers = Arc::new(AtomicBool::new(false));
        // In one order for all, so that two Berths never wait for each other.
        let names: BTreeSet<_> = scheduler_names.iter().map(|name| lease_of(name)).collect();
        let names = names.into_iter().map(|name| {
            let options = LeaseOptions {
                namespace: NAMES_NAMESPACE.to_owned(),
                name,
                identity: format!("{}/{}", options.namespace, options.name),
                duration: options.duration.min(MAX_NAME_DURATION),
            };
            Seat::new(Store { client: client.clone(), options, is_granted_by_name: true })
        });
        let mut candidate = Candidate {
            names: names.collect(),
            own: Seat::new(Store { client, options, is_granted_by_name: false }),
            publish,
            least_epoch: least_epoch.clone(),
            defers: defers.clone(),
            slow_binds: Arc::new(()),
            health,
            announced: BTreeSet::new(),
        };
        let slow_binds = Arc::downgrade(&candidate.slow_binds);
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
        Self { role, least_epoch, defers, slow_binds, resign, task }
    }

    pub fn role(&self) -> watch::Receiver<Role> {
        self.role.clone()
    }

    pub(crate) fn term(&self) -> Term {
        Term { role: self.role(), slow_binds: self.slow_binds.clone() }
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

/// What a write needs of the election.
#[derive(Clone)]
pub(crate) struct Term {
    role: watch::Receiver<Role>,
    slow_binds: Weak<()>,
}

impl Term {
    /// Returns once this process may write no more.
    pub async fn ended(&self) {
        let mut role = self.role.clone();
        loop {
            let Role::Leader { until, .. } = *role.borrow_and_update() else { return };
            tokio::select! {
                biased;
                Ok(()) = role.changed() => {}
                () = sleep_until(until) => return,
            }
        }
    }

    /// While the result is kept, the Leases are renewed for as long as a bind can take. A leader
    /// that freezes or is cut off cannot hang up, so its successor must outwait that bind.
    pub fn cover_slow_bind(&self) -> Option<Arc<()>> {
        self.slow_binds.upgrade()
    }
}

struct Candidate {
    own: Seat,
    names: Vec<Seat>,
    publish: watch::Sender<Role>,
    least_epoch: Arc<AtomicU64>,
    defers: Arc<AtomicBool>,
    /// Has one more owner for each slow bind.
    slow_binds: Arc<()>,
    health: Health,
    /// The Leases whose holder has been logged since this process last led.
    announced: BTreeSet<String>,
}

impl Candidate {
    /// Returns how long to wait for the next turn.
    async fn turn(&mut self) -> Duration {
        let before = *self.publish.borrow();
        let (role, pause) = match self.contend().await {
            Ok(role) => {
                self.health.succeeded(ATTEMPT);
                let renewal = self.names.first().unwrap_or(&self.own).renewal_interval();
                (role, if role == Role::Standby { POLL_INTERVAL } else { renewal })
            }
            Err(mut failure) => {
                if failure.missing_rule.is_some() {
                    failure.message += "; only a lone copy may pass --leader-elect=false";
                }
                if failure.code != 409 {
                    self.health.failed(ATTEMPT, &failure);
                }
                let lapsed =
                    matches!(before, Role::Leader { until, .. } if until <= Instant::now());
                (if lapsed { Role::Standby } else { before }, POLL_INTERVAL)
            }
        };
        match (before, role) {
            (Role::Standby, Role::Leader { epoch, .. }) => tracing::info!(epoch, "leading"),
            (Role::Leader { .. }, Role::Standby) => {
                tracing::warn!("no longer leading");
                self.announced.clear();
            }
            _ => {}
        }
        self.publish.send_if_modified(|current| std::mem::replace(current, role) != role);
        pause
    }

    async fn contend(&mut self) -> Result<Role, Failure> {
        let mut bid = Bid {
            least_epoch: self.least_epoch.load(Ordering::Relaxed),
            least_duration: WRITE_TIMEOUT * (Arc::strong_count(&self.slow_binds) > 1).into(),
            deferral: DEFERRAL * self.defers.load(Ordering::Relaxed).into(),
        };
        let mut role = Role::Standby;
        for seat in std::iter::once(&mut self.own).chain(&mut self.names) {
            let standing = seat.contend(bid).await;
            let LeaseOptions { namespace, name, .. } = &seat.store.options;
            match (standing, &mut role) {
                (Ok(Standing::Held { epoch, until }), Role::Standby) => {
                    role = Role::Leader { epoch, until };
                    bid.least_epoch = 0;
                }
                (Ok(Standing::Held { until: end, .. }), Role::Leader { until, .. }) => {
                    *until = end.min(*until);
                }
                (Ok(Standing::Lost { holder }), _) => {
                    if !holder.is_empty() && self.announced.insert(name.clone()) {
                        tracing::info!(namespace, lease = name, holder, "standing by");
                    }
                    return Ok(Role::Standby);
                }
                // An account that has only its own namespace still keeps its replicas apart.
                (Err(failure), Role::Leader { .. }) if failure.code == 403 => {
                    self.health.warn_once(&failure);
                }
                (Err(failure), _) => return Err(failure),
            }
        }
        Ok(role)
    }

    async fn release(&self) {
        let role = self.publish.send_replace(Role::Standby);
        // Only the replica that leads may give up what is held in the name of all.
        let leads = matches!(role, Role::Leader { until, .. } if Instant::now() < until);
        for seat in self.names.iter().filter(|it| leads && it.is_held).chain([&self.own]) {
            if let Err(Failure { message: error, .. }) = seat.release().await {
                tracing::warn!(error, "cannot hand the Lease over; it will run out");
            }
        }
    }
}

#[cfg(test)]
mod tests;
