//! Chooses among the candidates and gives each its replicas.
//!
//! Work leaves a cluster that can no longer run it only when another takes it, so that a bad
//! template or a wave of failed nodes cannot empty the list.

use crate::deal::{Seat, deal};
use crate::placement::{Division, Placement, Workload};
use crate::screen::{Candidate, Silent};

pub(crate) struct Round<'a> {
    pub(crate) placement: &'a Placement,
    pub(crate) candidates: &'a [Candidate<'a>],
    pub(crate) silent: &'a [Silent<'a>],
    /// The rules of division were edited, so the previous decision does not bind this one.
    pub(crate) afresh: bool,
}

/// Per candidate: its replicas, if it is chosen.
pub(crate) type Assignment = Vec<Option<u32>>;

impl Round<'_> {
    pub(crate) fn assign(&self) -> Assignment {
        match &self.placement.workload {
            Some(workload) if workload.is_split() => self.split(workload),
            workload => self.copy(workload.as_ref()),
        }
    }

    /// How many clusters the placement asks for. `None` for any number.
    pub(crate) fn clusters_wanted(&self) -> Option<u32> {
        let number = self.placement.number_of_clusters;
        match &self.placement.workload {
            Some(workload) if workload.is_lone_gang() => Some(number.unwrap_or(1)),
            Some(workload) if workload.is_split() => number.map(|n| n.min(workload.replicas)),
            _ => number,
        }
    }

    fn max_skew(&self) -> Option<u32> {
        self.placement.spread.as_ref().map(|spread| spread.max_skew)
    }

    /// Deals on top of what the silent clusters hold, each counting for `held(it)`.
    fn deal_up_to<'s>(
        &'s self,
        seats: &mut Vec<Seat<'s>>,
        total: u64,
        held: impl Fn(&Silent<'_>) -> u32,
    ) {
        let live = seats.len();
        for silent in self.silent {
            // Without its label, nobody can tell what would keep the skew.
            let Some(domain) = silent.domain.or(self.max_skew().is_none().then_some("")) else {
                seats.truncate(live);
                return;
            };
            seats.push(Seat { domain, count: held(silent), ..Seat::default() });
        }
        let missing = total.saturating_sub(sum(seats));
        deal(seats, missing, self.max_skew());
        seats.truncate(live);
    }

    /// Keeps the incumbents that are `sound`, adds newcomers that are, and leaves any place still
    /// open to the other incumbents.
    fn choose(&self, sound: impl Fn(&Candidate<'_>) -> bool) -> Vec<bool> {
        let wanted = self.clusters_wanted().map_or(u64::MAX, u64::from);
        let mut seats: Vec<Seat<'_>> = (self.candidates.iter())
            .map(|candidate| Seat { domain: candidate.domain, ..Seat::default() })
            .collect();
        let open_to = |seats: &mut [Seat<'_>], admitted: &dyn Fn(&Candidate<'_>) -> bool| {
            for (seat, candidate) in seats.iter_mut().zip(self.candidates) {
                seat.limit = admitted(candidate).into();
            }
        };
        if !self.afresh {
            open_to(&mut seats, &|candidate| candidate.before.is_some() && sound(candidate));
            deal(&mut seats, wanted, None);
        }
        open_to(&mut seats, &sound);
        self.deal_up_to(&mut seats, wanted, |_| 1);
        open_to(&mut seats, &|candidate| candidate.before.is_some() && !sound(candidate));
        let open = wanted.saturating_sub(sum(&seats));
        deal(&mut seats, open, None);
        seats.iter().map(|seat| seat.count > 0).collect()
    }

    /// Chooses clusters that each run the whole workload.
    fn copy(&self, workload: Option<&Workload>) -> Assignment {
        let (each, gang) = workload.map_or((0, false), |found| (found.replicas, found.gang));
        // One that merely cannot grow stays, unless a gang needs all its members.
        let chosen = self.choose(|candidate| match candidate.before {
            Some(before) if before > 0 && !gang => candidate.keeps >= before.min(each),
            _ => candidate.holds >= each,
        });
        let replicas = |candidate: &Candidate<'_>| {
            let reachable = if gang && candidate.holds < each { 0 } else { candidate.holds };
            reachable.max(candidate.before.unwrap_or(0)).min(each)
        };
        let candidates = self.candidates.iter().zip(chosen);
        candidates.map(|(candidate, chosen)| chosen.then(|| replicas(candidate))).collect()
    }

    /// The chosen clusters share the replicas.
    fn split(&self, workload: &Workload) -> Assignment {
        let total = u64::from(workload.replicas);
        let counted = self.placement.number_of_clusters.is_some();
        let chosen = if counted {
            self.choose(|candidate| candidate.holds > 0)
        } else {
            vec![true; self.candidates.len()]
        };
        let members = || self.candidates.iter().zip(&chosen).filter(|(_, on)| **on).map(|on| on.0);
        let packed = workload.division == Division::Packed;
        let one_each = counted && !packed && self.silent.is_empty();
        let floor = |candidate: &Candidate<'_>| u32::from(one_each).min(candidate.holds);

        let mut seats: Vec<Seat<'_>> = members()
            .map(|candidate| Seat {
                domain: candidate.domain,
                count: floor(candidate).max(if self.afresh { 0 } else { candidate.keeps }),
                limit: candidate.holds,
                weight: if packed { 0 } else { candidate.weight.unwrap_or(candidate.holds) },
                last_resort: candidate.last_resort,
            })
            .collect();

        // Silent clusters are left out of this sum: replicas known to run never yield to theirs.
        if sum(&seats) > total {
            for (seat, candidate) in seats.iter_mut().zip(members()) {
                seat.limit = std::mem::replace(&mut seat.count, floor(candidate));
                seat.weight = if packed { 0 } else { candidate.weight.unwrap_or(seat.limit) };
            }
            let missing = total.saturating_sub(sum(&seats));
            deal(&mut seats, missing, None);
        } else {
            self.deal_up_to(&mut seats, total, |silent| silent.replicas);
            let silent: u64 = self.silent.iter().map(|silent| u64::from(silent.replicas)).sum();
            let homeless = total.saturating_sub(sum(&seats) + silent);
            for (seat, candidate) in seats.iter_mut().zip(members()) {
                seat.limit = candidate.before.unwrap_or(0);
            }
            deal(&mut seats, homeless, None);
        }

        let mut counts = seats.iter().map(|seat| seat.count);
        let next = |chosen: &bool| chosen.then(|| counts.next()).flatten().filter(|n| *n > 0);
        chosen.iter().map(next).collect()
    }
}

fn sum(seats: &[Seat<'_>]) -> u64 {
    seats.iter().map(|seat| u64::from(seat.count)).sum()
}
