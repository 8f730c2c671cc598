//! Picks the fewest and cheapest victims that cover a shortfall.

use std::cmp::Reverse;

use super::Planner;
use super::eligibility::{PreemptionCause, PreemptorContext, Shortfall};
use crate::ids::{NodeId, PodId};
use crate::model::{Assignment, Time};
use crate::workloads::GangId;

#[derive(Clone, Debug)]
pub(crate) struct Victim {
    pub(crate) pod: PodId,
    pub(crate) node: NodeId,
    /// What it has on the node, and gets back if it is reprieved.
    pub(super) assignment: Assignment,
    /// Set when it goes because its whole gang does.
    pub(super) whole_gang: Option<GangId>,
}

/// No victim comes from a dearer tier while cheaper ones suffice. Fields are in order of weight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Tier {
    opted_out: bool,
    priority: i32,
    whole_gang: bool,
    originator: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Candidate {
    tier: Tier,
    newest: Reverse<(Time, u64)>,
    pub(super) pod: PodId,
}

/// What a set of victims costs. Fields are in order of weight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    opted_out: usize,
    top_priority: Option<i32>,
    count: usize,
    originators: usize,
    /// Of the oldest victim, so that the least work is lost.
    newest: Option<Reverse<(Time, u64)>>,
}

impl Planner<'_> {
    /// The eligible ones of `pods`, cheapest first.
    pub(super) fn candidates_among(
        &mut self,
        context: &mut PreemptorContext,
        pods: Vec<PodId>,
        victims: &[Victim],
    ) -> Vec<Candidate> {
        self.work += pods.len();
        let mut candidates = Vec::new();
        for id in pods {
            if !self.is_eligible(context, id) {
                continue;
            }
            let pod = self.pod(id);
            let tier = match context.cause {
                PreemptionCause::Draining => Tier::default(),
                _ => Tier {
                    opted_out: !pod.preemptible,
                    priority: pod.priority,
                    whole_gang: self.takes_whole_gang(context, id, victims).is_some(),
                    originator: pod.originator,
                },
            };
            candidates.push(Candidate {
                tier,
                newest: Reverse((pod.started, pod.sequence)),
                pod: id,
            });
        }
        candidates.sort_unstable();
        candidates
    }

    pub(super) fn cost(&self, cause: PreemptionCause, victims: &[Victim]) -> Cost {
        if cause == PreemptionCause::Draining {
            return Cost { count: victims.len(), ..Cost::default() };
        }
        let pods = || victims.iter().map(|victim| self.pod(victim.pod));
        Cost {
            opted_out: pods().filter(|pod| !pod.preemptible).count(),
            top_priority: pods().map(|pod| pod.priority).max(),
            count: victims.len(),
            originators: pods().filter(|pod| pod.originator).count(),
            newest: pods().map(|pod| Reverse((pod.started, pod.sequence))).max(),
        }
    }

    /// Adds victims from `candidates` until they free `shortfall`, or adds none and fails.
    pub(super) fn cover(
        &mut self,
        context: &mut PreemptorContext,
        shortfall: &Shortfall,
        candidates: &[Candidate],
        victims: &mut Vec<Victim>,
    ) -> bool {
        if shortfall.is_empty() {
            return true;
        }
        let before = victims.len();
        let mut uncovered = shortfall.clone();
        let mut end = 0;
        for tier in candidates.chunk_by(|a, b| a.tier == b.tier) {
            end += tier.len();
            tier.iter().for_each(|candidate| self.deduct(&mut uncovered, candidate.pod));
            if uncovered.is_empty()
                && self.cover_greedily(context, shortfall, &candidates[..end], victims)
            {
                return true;
            }
            victims.truncate(before);
        }
        false
    }

    /// Each step takes the pod that covers most of what is left and, of equals, wastes least.
    fn cover_greedily(
        &mut self,
        context: &mut PreemptorContext,
        shortfall: &Shortfall,
        candidates: &[Candidate],
        victims: &mut Vec<Victim>,
    ) -> bool {
        let mut left = shortfall.clone();
        let mut pool: Vec<PodId> = candidates.iter().map(|candidate| candidate.pod).collect();
        while !left.is_empty() {
            let merit = |pod: PodId| {
                let size = self.cluster.size_of(pod);
                left.iter().fold((0.0, 0.0), |(covered, thrift), &(resource, needed)| {
                    let share = size.get(resource) as f64 / needed as f64;
                    (covered + share.min(1.0), thrift - share)
                })
            };
            let merits =
                pool.iter().map(|pod| merit(*pod)).enumerate().filter(|(_, merit)| merit.0 > 0.0);
            let Some((best, _)) =
                merits.reduce(|best, next| if next.1 > best.1 { next } else { best })
            else {
                return false;
            };
            self.work += pool.len() / 8;
            let (pod, before) = (pool.remove(best), victims.len());
            if self.take(context, pod, victims) {
                for victim in &victims[before..] {
                    let pooled = victim
                        .whole_gang
                        .and_then(|_| pool.iter().position(|pod| *pod == victim.pod));
                    if pooled.map(|position| pool.remove(position)).is_some() || victim.pod == pod {
                        self.deduct(&mut left, victim.pod);
                    }
                }
            }
        }
        true
    }

    pub(super) fn deduct(&self, shortfall: &mut Shortfall, pod: PodId) {
        let size = self.cluster.size_of(pod);
        shortfall.retain(|(resource, needed)| {
            *needed = needed.saturating_sub(size.get(*resource));
            *needed > 0
        });
    }

    /// Puts back, dearest first, each victim from `from` on without whom `still_works` holds.
    /// The victims are off their nodes. A gang that goes whole comes back whole or not at all.
    pub(super) fn reprieve(
        &mut self,
        victims: &mut Vec<Victim>,
        from: usize,
        mut still_works: impl FnMut(&mut Self, &[Victim], &[Victim]) -> bool,
    ) {
        let workloads = self.workloads;
        let mut order = victims[from..].to_vec();
        order.sort_by_key(|victim| {
            let pod = workloads.pod(victim.pod);
            (pod.preemptible, Reverse(pod.priority), !pod.originator, pod.started, pod.sequence)
        });
        let mut gangs_tried = Vec::new();
        for victim in order {
            let gang = workloads.pod(victim.pod).gang;
            let whole = gang.filter(|_| victims.iter().any(|other| other.whole_gang == gang));
            if whole.is_some() && gangs_tried.contains(&whole) {
                continue;
            }
            gangs_tried.extend(whole.map(Some));
            let (mut back, mut rest) = (Vec::new(), victims[..from].to_vec());
            for other in &victims[from..] {
                let together = other.pod == victim.pod
                    || (whole.is_some() && workloads.pod(other.pod).gang == whole);
                if together { &mut back } else { &mut rest }.push(other.clone());
            }
            // Part of this gang went for an earlier member, so the rest cannot stay.
            if back.is_empty()
                || (whole.is_some() && rest.iter().any(|other| other.whole_gang == whole))
            {
                continue;
            }
            let reprieved = self.attempt(|planner| {
                back.iter().for_each(|victim| {
                    planner.cluster.restore(victim.pod, victim.node, victim.assignment.clone())
                });
                still_works(planner, &back, &rest).then_some(())
            });
            if reprieved.is_some() {
                *victims = rest;
            }
        }
    }
}
