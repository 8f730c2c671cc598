//! Contending for one Lease.

use std::time::Duration;

use tokio::time::Instant;

use super::record::{Record, Store};
use crate::live::client::Failure;

const RENEWALS_PER_LEASE: u32 = 8;

pub(super) struct Seat {
    pub store: Store,
    /// The Lease as last seen, and since when it has been so.
    seen: Option<(Record, Instant)>,
    /// This process wrote what was last seen. A name's Lease has the same holder for every replica.
    pub is_held: bool,
}

/// What a candidate asks of a Lease at one turn.
#[derive(Clone, Copy)]
pub(super) struct Bid {
    pub least_epoch: u64,
    /// The least that others must wait, should this be the last renewal.
    pub least_duration: Duration,
    /// How long to leave a free Lease to others.
    pub deferral: Duration,
}

pub(super) enum Standing {
    Held {
        epoch: u64,
        until: Instant,
    },
    /// The holder is empty for a free Lease that was left to others.
    Lost {
        holder: String,
    },
}

impl Seat {
    pub fn new(store: Store) -> Self {
        Self { store, seen: None, is_held: false }
    }

    pub fn renewal_interval(&self) -> Duration {
        self.store.options.duration / RENEWALS_PER_LEASE
    }

    /// Takes the Lease if it is free, or renews it if that is due.
    pub async fn contend(&mut self, bid: Bid) -> Result<Standing, Failure> {
        let (identity, duration) = (&self.store.options.identity, self.store.options.duration);
        let held = |epoch, since| Ok(Standing::Held { epoch, until: since + duration * 2 / 3 });
        let announced = duration.max(bid.least_duration);
        if let Some((seen, since)) = &self.seen
            && self.is_held
            && since.elapsed() < self.renewal_interval()
            && seen.epoch() >= bid.least_epoch
        {
            return held(seen.epoch(), *since);
        }
        let current = self.store.read().await?;
        if let Some(current) = &current
            && self.seen.as_ref().is_none_or(|(seen, _)| seen.spec() != current.spec())
        {
            (self.seen, self.is_held) = (Some((current.clone(), Instant::now())), false);
        }
        // A Lease that has been deleted is still honoured as it was last seen.
        let epoch = match &self.seen {
            None => 0,
            Some((seen, _)) if seen.holder() == identity => seen.epoch(),
            Some((seen, since)) => {
                let held_for = match seen.holder() {
                    "" => Duration::ZERO,
                    _ => seen.duration().unwrap_or(duration),
                };
                if since.elapsed() < held_for.saturating_add(bid.deferral) {
                    return Ok(Standing::Lost { holder: seen.holder().to_owned() });
                }
                seen.epoch().saturating_add(1)
            }
        };
        let (epoch, asked) = (epoch.max(bid.least_epoch), Instant::now());
        let written = self.store.write(current.as_ref(), identity, epoch, announced).await?;
        (self.seen, self.is_held) = (Some((written, asked)), true);
        held(epoch, asked)
    }

    pub async fn release(&self) -> Result<(), Failure> {
        if let Some(lease) = self.store.read().await?
            && lease.holder() == self.store.options.identity
        {
            self.store.write(Some(&lease), "", lease.epoch(), self.store.options.duration).await?;
        }
        Ok(())
    }
}
