//! Picks the fewest and cheapest victims that cover a shortfall.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::eligibility::PreemptorContext;
use super::resorts::Resort;
use super::{Planner, PreemptionCause};
use crate::cluster::NodeSet;
use crate::ids::{NodeId, PodId, ResourceId};
use crate::model::{Assignment, Name, Time};
use crate::workloads::{Evidence, GangId, PodRecord};

/// A pod's share of the cluster is counted in this many parts.
const WHOLE_CLUSTER: u64 = 1 << 60;

pub(super) type Shortfall = SmallVec<[(ResourceId, i64); 4]>;

/// What gives the asker a right to one victim's room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    Priority,
    Guarantee,
    Expendable,
    /// The victim is past its soft limit.
    Overrun,
    Critical,
    RequiredNode,
    QuotaCut,
    Moved,
    Draining,
}

#[derive(Clone, Debug)]
pub(crate) struct Victim {
    pub(crate) pod: PodId,
    pub(crate) node: NodeId,
    pub(crate) basis: Basis,
    /// The disruption budget that forbids its eviction.
    pub(crate) past_budget: Option<Name>,
    /// What it has on the node, and gets back if it is reprieved.
    pub(super) assignment: Assignment,
    /// Set when it goes because its whole gang does.
    pub(super) whole_gang: Option<GangId>,
    /// Its going takes a queue below its guarantee.
    pub(super) straddles: bool,
}

/// What a reservation has seen of the nodes since it was made.
pub(crate) struct DrainingNodes {
    /// Where pods have lately ended.
    pub(crate) active: NodeSet,
    pub(crate) own: NodeSet,
}

/// No victim comes from a dearer tier while cheaper ones suffice. Fields are in order of weight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Tier {
    /// For a reservation, when the pod is expected to end.
    ends: Time,
    past_budget: bool,
    in_time: bool,
    opted_out: bool,
    priority: i32,
    foreign: bool,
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
    /// Those that a budget protects. For a move those not marked, and for a reservation those on
    /// nodes where nothing ends.
    unwilling: u32,
    /// For a reservation, when the last is expected to end: first with no heed to predictions on its
    /// own nodes, which are too rough to give up drained room for, and then with.
    clear_at: [Time; 2],
    /// For a move all, so that the fewest go.
    opted_out: u32,
    top_priority: Option<i32>,
    foreign: bool,
    whole_gang: bool,
    straddles: bool,
    lost_work: u128,
    count: u32,
    originators: u32,
    /// Of the oldest victim.
    newest: Option<Reverse<(Time, u64)>>,
    /// A reservation would have to move for them.
    elsewhere: bool,
}

/// Whether the pod goes only when no other will do. A DaemonSet's would come straight back.
fn has_opted_out(pod: &PodRecord) -> bool {
    !pod.expendable && (!pod.preemptible || pod.required_node().is_some())
}

impl Planner<'_> {
    /// The eligible ones of `pods`, cheapest first.
    pub(super) fn candidates_among(
        &mut self,
        context: &mut PreemptorContext,
        pods: Vec<PodId>,
        victims: &[Victim],
    ) -> Vec<Candidate> {
        // Working out when a pod ends costs as much again as looking at it.
        self.work += pods.len() * (1 + usize::from(context.cause == PreemptionCause::Draining));
        let mut candidates = Vec::with_capacity(pods.len());
        for id in pods {
            let Some(basis) = self.eligibility(context, id, victims) else { continue };
            let pod = self.pod(id);
            let tier = match context.cause {
                PreemptionCause::Draining => Tier { ends: self.known_end(id).0, ..Tier::default() },
                PreemptionCause::Moving { .. } => {
                    Tier { opted_out: !pod.movable, ..Tier::default() }
                }
                _ => Tier {
                    past_budget: self.resort == Resort::PastBudgets
                        && self.objection(id, victims).is_some(),
                    ends: Time::default(),
                    in_time: basis != Basis::Overrun,
                    opted_out: has_opted_out(pod),
                    priority: pod.priority,
                    foreign: pod.app().is_none(),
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
        let mut cost = Cost { count: victims.len() as u32, ..Cost::default() };
        for victim in victims {
            if cause == PreemptionCause::Draining {
                self.add_wait(&mut cost, victim);
                continue;
            }
            let pod = self.pod(victim.pod);
            let is_moved = victim.basis == Basis::Moved;
            cost.unwilling += u32::from(victim.past_budget.is_some() || (is_moved && !pod.movable));
            cost.opted_out += u32::from(is_moved || has_opted_out(pod));
            let priority = Some(pod.priority).filter(|_| victim.basis != Basis::Overrun);
            cost.top_priority = cost.top_priority.max(priority);
            cost.foreign |= pod.app().is_none();
            cost.whole_gang |= victim.whole_gang.is_some() && self.weighs_lost_work(cause);
            cost.straddles |= victim.straddles;
            cost.lost_work = cost.lost_work.saturating_add(self.lost_work(cause, victim.pod));
            cost.originators += u32::from(pod.originator);
            cost.newest = cost.newest.max(Some(Reverse((pod.started, pod.sequence))));
        }
        cost
    }

    /// Adds to a reservation's cost that it must wait for this pod.
    fn add_wait(&self, cost: &mut Cost, victim: &Victim) {
        let ((end, evidence), node) = (self.known_end(victim.pod), victim.node.index());
        let mut sure_end = end;
        if let Some(DrainingNodes { active, own }) = &self.draining {
            cost.unwilling += u32::from(evidence != Evidence::Limit && !active.contains(node));
            cost.elsewhere |= !own.contains(node);
            if evidence == Evidence::Prediction && own.contains(node) {
                sure_end = self.workloads.now;
            }
        }
        cost.clear_at = [cost.clear_at[0].max(sure_end), cost.clear_at[1].max(end)];
    }

    /// The pod's expected end, or the end of time if only its age speaks for one.
    fn known_end(&self, pod: PodId) -> (Time, Evidence) {
        let end = self.end_of(pod).filter(|end| end.evidence != Evidence::Age);
        end.map_or((Time(i64::MAX), Evidence::Age), |end| (end.at, end.evidence))
    }

    fn weighs_lost_work(&self, cause: PreemptionCause) -> bool {
        self.workloads.options.policy.weighs_lost_work
            && !matches!(cause, PreemptionCause::Draining | PreemptionCause::Moving { .. })
    }

    /// The pod's largest share of the cluster, times the seconds that it has run, rounded up.
    fn lost_work(&self, cause: PreemptionCause, pod: PodId) -> u128 {
        if !self.weighs_lost_work(cause) {
            return 0;
        }
        let seconds = self.costs_at.since(self.pod(pod).started).as_secs() + 1;
        u128::from(self.largest_share(pod)) * u128::from(seconds)
    }

    pub(super) fn largest_share(&self, pod: PodId) -> u64 {
        // Only queues count devices.
        let (size, capacity) = match self.cluster.asks_for_devices(pod) {
            true => (self.charge_of(pod), self.queues.capacity()),
            false => (self.cluster.size_of(pod), self.cluster.capacity()),
        };
        let shares = size.iter().map(|(resource, amount)| {
            let all = u64::try_from(capacity.get(resource)).unwrap_or(u64::MAX);
            (WHOLE_CLUSTER / all.max(1)).saturating_mul(amount.unsigned_abs())
        });
        shares.max().unwrap_or(0)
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

    /// Takes, step by step, the pod that covers most of what is left for the work that it loses, and
    /// of equals the one that covers most and wastes least.
    fn cover_greedily(
        &mut self,
        context: &mut PreemptorContext,
        shortfall: &Shortfall,
        candidates: &[Candidate],
        victims: &mut Vec<Victim>,
    ) -> bool {
        let mut left = shortfall.clone();
        let with_loss = |candidate: &Candidate| {
            let gang = self.pod(candidate.pod).gang.filter(|_| candidate.tier.whole_gang);
            let members = gang.map_or(1, |gang| self.workloads.gang(gang).members.len());
            (candidate.pod, self.lost_work(context.cause, candidate.pod) as f64 * members as f64)
        };
        let mut pool: Vec<(PodId, f64)> = candidates.iter().map(with_loss).collect();
        while !left.is_empty() {
            let merit = |&(pod, loss): &(PodId, f64)| {
                let size = self.charge_of(pod);
                let (covered, thrift) =
                    left.iter().fold((0.0, 0.0), |(covered, thrift), &(id, needed)| {
                        let share = size.get(id) as f64 / needed as f64;
                        (covered + share.min(1.0), thrift - share)
                    });
                // Rounded, so that the error of a division decides nothing.
                (if loss > 0.0 { (covered / loss) as f32 } else { f32::MAX }, covered, thrift)
            };
            let merits = pool.iter().map(merit).enumerate().filter(|(_, merit)| merit.1 > 0.0);
            let Some((best, _)) =
                merits.reduce(|best, next| if next.1 > best.1 { next } else { best })
            else {
                return false;
            };
            self.work += pool.len() / 8;
            let (pod, before) = (pool.remove(best).0, victims.len());
            if self.take(context, pod, victims) {
                for victim in &victims[before..] {
                    let pooled = victim
                        .whole_gang
                        .and_then(|_| pool.iter().position(|it| it.0 == victim.pod));
                    if pooled.map(|position| pool.remove(position)).is_some() || victim.pod == pod {
                        self.deduct(&mut left, victim.pod);
                    }
                }
            }
        }
        true
    }

    pub(super) fn deduct(&self, shortfall: &mut Shortfall, pod: PodId) {
        let size = self.charge_of(pod);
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
            let kind = (victim.past_budget.is_none(), !has_opted_out(pod));
            (kind, Reverse(pod.priority), !pod.originator, pod.started, pod.sequence)
        });
        let mut gangs_tried = Vec::new();
        for victim in order {
            let gang = workloads.pod(victim.pod).gang;
            let whole = gang.filter(|_| victims.iter().any(|other| other.whole_gang == gang));
            if whole.is_some() && gangs_tried.contains(&whole) {
                continue;
            }
            gangs_tried.extend(whole.map(Some));
            let is_together = |other: &Victim| {
                other.pod == victim.pod
                    || (whole.is_some() && workloads.pod(other.pod).gang == whole)
            };
            let together = (from..victims.len()).filter(|at| is_together(&victims[*at]));
            let together = Vec::from_iter(together);
            // Part of this gang went for an earlier member, so the rest cannot stay.
            if together.is_empty()
                || (whole.is_some() && victims[..from].iter().any(|it| it.whole_gang == whole))
            {
                continue;
            }
            let kept = victims.len() - together.len();
            let swaps = together.iter().copied().zip(kept..victims.len());
            swaps.clone().rev().for_each(|(at, end)| victims.swap(at, end));
            let (rest, back) = victims.split_at(kept);
            let reprieved = self.attempt(|planner| {
                back.iter().for_each(|victim| {
                    planner.cluster.restore(victim.pod, victim.node, victim.assignment.clone())
                });
                still_works(planner, back, rest).then_some(())
            });
            swaps.for_each(|(at, end)| victims.swap(at, end));
            if reprieved.is_some() {
                together.into_iter().rev().for_each(|at| _ = victims.remove(at));
            }
        }
    }
}
