//! Room that has been promised to placements whose pods have not appeared yet.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use berth_engine::model::{Labels, Name, Resources, Time};
use berth_engine::{CapacityEstimator, Replicas, Snapshot, Template};

use crate::fleet::Room;
use crate::placement::Placement;

/// Placements remembered per cluster. Beyond this, further ones are decided without claims.
const MAX_HOLDINGS: usize = 100_000;

/// How long an unused view is kept. It pins a snapshot and gathers caches.
const VIEW_LIFETIME: Duration = Duration::from_secs(120);

/// A namespace and a name.
type Owner = (Name, Name);

/// One cluster's claims.
///
/// A claim takes room as its pods would, and shrinks as pods that look like them are placed, so
/// that a replica is never counted twice. What is left of it expires.
#[derive(Default)]
pub struct PendingClaims {
    lifetime: Duration,
    /// What each placement was last given. Forgotten unless it is decided again.
    holdings: HashMap<Owner, Holding>,
    /// Oldest first.
    claims: Vec<Claim>,
    /// How many pods of each claimed likeness were placed, when last counted.
    seen: HashMap<Likeness, u32>,
    /// No claim expires before this.
    next_expiry: Time,
    /// What `vacancy` shows, and when it was last asked about.
    snapshot: Option<(Arc<Snapshot>, Time)>,
    vacancy: CapacityEstimator,
    /// How much of each of the first claims fitted when it was laid on `vacancy`.
    laid: Vec<u32>,
    /// A claim that is laid has changed since.
    laid_is_stale: bool,
}

struct Holding {
    template: Template,
    replicas: u32,
    until: Time,
}

struct Claim {
    owner: Owner,
    template: Template,
    awaited: u32,
    until: Time,
}

/// All that tells one template's pods from another's.
#[derive(PartialEq, Eq, Hash)]
struct Likeness(Labels, Resources, Option<Name>);

impl Likeness {
    fn of(template: &Template) -> Self {
        let profile = &template.profile;
        let namespace = (!template.any_namespace).then(|| profile.namespace.clone());
        Self(profile.labels.clone(), profile.request.clone(), namespace)
    }
}

impl PendingClaims {
    /// A claim lasts for `lifetime` from when it last grew.
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, ..Self::default() }
    }

    /// The cluster's room for a placement, to which the previous decision gave `before` replicas.
    pub fn room(
        &mut self,
        snapshot: &Arc<Snapshot>,
        placement: &Placement,
        before: u32,
        now: Time,
    ) -> Room {
        let Some(workload) = &placement.workload else { return Room::default() };
        let (owner, template) = (owner(placement), &workload.template);
        self.catch_up(snapshot, now);
        if self.holdings.get(&owner).is_some_and(|holding| holding.template != *template) {
            self.forget(&owner);
        }
        let replicas = self.vacancy.replicas(template);
        let running = self.running(&owner, template, replicas, before);

        self.lay_claims(snapshot);
        let own = running.saturating_add(self.position(&owner).map_or(0, |at| self.laid[at]));
        let vacancy = &mut self.vacancy;
        let fit = vacancy.fit(template, workload.replicas.saturating_sub(own));
        let reach = own.saturating_add(fit.copies);

        // With none of its pods in sight, any pod could be one: only the nodes' size is evidence.
        let labelled = !template.profile.labels.is_empty();
        let in_sight = replicas.waiting > 0 || (labelled && replicas.placed > 0);
        let presumed = if before > reach && !in_sight { vacancy.ceiling(template) } else { 0 };
        let keeps = before.min(reach.max(presumed));
        Room { keeps, holds: reach.max(keeps), shortage: fit.shortage }
    }

    /// Records that the placement now has `replicas` here, and claims room for those to come.
    pub fn claim(
        &mut self,
        snapshot: &Arc<Snapshot>,
        placement: &Placement,
        before: u32,
        replicas: u32,
        now: Time,
    ) {
        let owner = owner(placement);
        let Some(workload) = placement.workload.as_ref().filter(|_| replicas > 0) else {
            return self.forget(&owner);
        };
        if self.holdings.len() >= MAX_HOLDINGS && !self.holdings.contains_key(&owner) {
            return;
        }
        self.catch_up(snapshot, now);
        let (template, until) = (&workload.template, now + self.lifetime);
        let held = self.holdings.get(&owner).map_or(0, |holding| holding.replicas);
        let known = held.min(before);
        if replicas > known {
            let present = self.vacancy.replicas(template);
            let absent = replicas.saturating_sub(self.running(&owner, template, present, before));
            let awaited = absent.min(self.awaited(&owner).saturating_add(replicas - known));
            self.seen.entry(Likeness::of(template)).or_insert(present.placed);
            self.set_claim(&owner, template, awaited, Some(until));
        } else if replicas < held {
            let awaited = self.awaited(&owner).saturating_sub(held - replicas);
            self.set_claim(&owner, template, awaited, None);
        }
        self.holdings.insert(owner, Holding { template: template.clone(), replicas, until });
    }

    pub fn release(&mut self, namespace: &str, name: &str) {
        self.forget(&(namespace.into(), name.into()));
    }

    /// Drops what has expired. Returns whether anything is still remembered.
    pub fn sweep(&mut self, now: Time) -> bool {
        self.retain_claims(|claim| claim.until > now);
        self.holdings.retain(|_, holding| holding.until > now);
        if self.snapshot.take_if(|(_, asked)| now.since(*asked) >= VIEW_LIFETIME).is_some() {
            self.vacancy = CapacityEstimator::default();
        }
        self.snapshot.is_some() || !self.holdings.is_empty()
    }

    fn lay_claims(&mut self, snapshot: &Snapshot) {
        if std::mem::take(&mut self.laid_is_stale) && !self.laid.is_empty() {
            self.vacancy.reset(snapshot);
            self.laid.clear();
        }
        for claim in &self.claims[self.laid.len()..] {
            self.laid.push(self.vacancy.assume(&claim.template, claim.awaited));
        }
    }

    fn forget(&mut self, owner: &Owner) {
        if self.holdings.remove(owner).is_some() {
            self.retain_claims(|claim| claim.owner != *owner);
        }
    }

    fn retain_claims(&mut self, keep: impl FnMut(&Claim) -> bool) {
        let before = self.claims.len();
        self.claims.retain(keep);
        self.laid_is_stale |= self.claims.len() < before;
    }

    fn position(&self, owner: &Owner) -> Option<usize> {
        self.holdings.get(owner)?;
        self.claims.iter().position(|claim| claim.owner == *owner)
    }

    fn awaited(&self, owner: &Owner) -> u32 {
        self.position(owner).map_or(0, |at| self.claims[at].awaited)
    }

    /// Sets how many replicas a claim awaits. Without `until`, only changes a claim that exists.
    fn set_claim(&mut self, owner: &Owner, template: &Template, awaited: u32, until: Option<Time>) {
        match (self.position(owner), until) {
            (Some(at), _) => {
                let claim = &mut self.claims[at];
                claim.until = until.unwrap_or(claim.until);
                self.laid_is_stale |= std::mem::replace(&mut claim.awaited, awaited) != awaited;
            }
            (None, Some(until)) if awaited > 0 => {
                let (owner, template) = (owner.clone(), template.clone());
                self.claims.push(Claim { owner, template, awaited, until });
                self.next_expiry = self.next_expiry.min(until);
            }
            (None, _) => {}
        }
    }

    /// How many of the placed pods that look like the template's are this placement's.
    fn running(&self, owner: &Owner, template: &Template, replicas: Replicas, before: u32) -> u32 {
        let held = self.holdings.get(owner).map_or(0, |holding| holding.replicas);
        let given = replicas.placed.min(before.max(held).saturating_sub(self.awaited(owner)));
        if replicas.identical <= given || template.profile.labels.is_empty() {
            return given;
        }
        // Labelled pods that no other placement accounts for were deployed before this one was.
        let likeness = Likeness::of(template);
        let twins = self.holdings.iter().filter(|(other, holding)| {
            *other != owner
                && holding.template.profile.labels == likeness.0
                && Likeness::of(&holding.template) == likeness
        });
        let theirs = twins.fold(0u32, |sum, (_, holding)| sum.saturating_add(holding.replicas));
        given.max(replicas.identical.saturating_sub(theirs))
    }

    /// Credits the pods placed since the last snapshot to the oldest claims that await their like.
    fn catch_up(&mut self, snapshot: &Arc<Snapshot>, now: Time) {
        let known = self.snapshot.replace((snapshot.clone(), now));
        let is_new = known.is_none_or(|(known, _)| !Arc::ptr_eq(&known, snapshot));
        if is_new {
            self.vacancy.reset(snapshot);
            self.laid.clear();
            let mut counts = HashMap::new();
            for claim in &mut self.claims {
                let entry = counts.entry(Likeness::of(&claim.template));
                let (_, arrived) = entry.or_insert_with_key(|likeness| {
                    let placed = self.vacancy.replicas(&claim.template).placed;
                    (placed, placed.saturating_sub(*self.seen.get(likeness).unwrap_or(&placed)))
                });
                let credited = claim.awaited.min(*arrived);
                claim.awaited -= credited;
                *arrived -= credited;
            }
            self.seen = counts.into_iter().map(|(like, (placed, _))| (like, placed)).collect();
        }
        if is_new || now >= self.next_expiry {
            self.retain_claims(|claim| claim.awaited > 0 && claim.until > now);
            let expiries = self.claims.iter().map(|claim| claim.until);
            self.next_expiry = expiries.min().unwrap_or(Time(i64::MAX));
        }
    }
}

fn owner(placement: &Placement) -> Owner {
    (placement.namespace.clone(), placement.name.clone())
}
