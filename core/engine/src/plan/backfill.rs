//! Lends reserved room to units that are expected to be gone when the reservation falls due.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::{Placements, Planner};
use crate::ids::PodId;
use crate::model::{Time, duration_text};
use crate::workloads::{Evidence, Request, Reservation};

/// For how long a reservation's room may be lent.
pub(crate) struct Window {
    held: Arc<Reservation>,
    length: Duration,
    /// The time from which it may grow, as a pod that it waits for overruns.
    overruns_at: Option<Time>,
    /// When the holder may next preempt, which the window does not outlast.
    preempts_at: Option<Time>,
}

impl Window {
    /// When time alone could first make it this long, if it is shorter.
    pub(crate) fn opens_for(&self, run: Duration) -> Option<Time> {
        let grown = self.overruns_at.map(|from| from + run);
        self.preempts_at.or(grown).filter(|_| run > self.length)
    }
}

impl Planner<'_> {
    /// Finds the window of each reservation.
    pub(crate) fn windows(&mut self) -> Vec<Window> {
        let Self { workloads, .. } = *self;
        let lent = workloads.reservations.values().filter(|_| workloads.options.policy.backfills);
        lent.map(|held| self.window(held)).collect()
    }

    fn window(&mut self, held: &Arc<Reservation>) -> Window {
        let placements = held.placements(self.cluster);
        let due = self.clearance(held, placements, |pod| held.awaited.contains(&pod.sequence));
        let preempts_at = self.next_cause(&held.request).filter(|at| *at < due.at);
        let length = preempts_at.unwrap_or(due.at).since(self.workloads.now);
        Window { held: held.clone(), length, overruns_at: due.overruns_at, preempts_at }
    }

    /// The arrival numbers of the pods that a reservation of these nodes waits for: those that it
    /// waited for `before`, and all on nodes that are new to it.
    pub(crate) fn awaited(&self, to: &Placements, before: Option<&Reservation>) -> FxHashSet<u64> {
        let kept = FxHashSet::from_iter(before.iter().flat_map(|it| it.nodes(self.cluster)));
        let mut awaited = FxHashSet::default();
        for node in FxHashSet::from_iter(to.iter().map(|(_, node)| *node)) {
            let before = before.filter(|_| kept.contains(&node));
            let pods = self.cluster.pods_on(node).iter().map(|pod| self.pod(*pod).sequence);
            awaited.extend(pods.filter(|pod| before.is_none_or(|it| it.awaited.contains(pod))));
        }
        awaited
    }

    /// Whether the pod, on its own, would have a node if no room were reserved.
    pub(crate) fn fits_in_reserved_room(&mut self, pod: PodId) -> bool {
        self.work += 8 + self.cluster.present_count() / 64;
        let all = self.workloads.reserving_leaves();
        self.passing(all, |planner| planner.cluster.choose(pod, None).is_some())
    }

    /// Places the unit in the room of the reservations that it passes, or is gone in time for.
    /// Also gives when it is to be gone, if it has any of the second kind on the word of its limits.
    pub(crate) fn backfill(
        &mut self,
        request: &Request,
        windows: &[Window],
    ) -> Option<(Placements, Option<Time>)> {
        let run = self.workloads.expected_run_of(request, self.queues);
        let mut passed = self.passed_by(request);
        let lenders = windows.iter().filter(|Window { held, length, .. }| {
            run.is_some_and(|run| run <= *length && !length.is_zero())
                && held.request.lead != request.lead
                && self.leaves_quota_for(request, &held.request)
        });
        let lenders = Vec::from_iter(lenders.filter(|window| !passed.contains(&window.held.leaf)));
        passed.extend(lenders.iter().map(|window| window.held.leaf));
        if passed.is_empty() {
            return None;
        }
        let place = |planner: &mut Self| planner.passing(passed, |planner| planner.place(request));
        let placements = self.attempt_in_quota(request, place)?;
        let lent = FxHashSet::from_iter(lenders.iter().flat_map(|it| it.held.nodes(self.cluster)));
        let has_limit = |(pod, _): &(PodId, _)| {
            matches!(self.workloads.expected_run(*pod, self.queues), Some((_, Evidence::Limit)))
        };
        let is_loan = placements.iter().any(|(_, node)| lent.contains(node))
            && placements.iter().all(has_limit);
        Some((placements, run.filter(|_| is_loan).map(|run| self.workloads.now + run)))
    }

    /// Whether the holder stays within its limits beside the request. If not, it would lose its hold.
    fn leaves_quota_for(&self, request: &Request, holder: &Request) -> bool {
        let [own, holder] = [request, holder].map(|it| Some((self.pod(it.lead).app()?, &it.size)));
        own.zip(holder).is_none_or(|(own, holder)| {
            !self.queues.is_limited(holder.0) || self.queues.limit_on_all(&[own, holder]).is_none()
        })
    }

    /// Says how time bears on a pod that is in line: how short it would have to be to use reserved
    /// room, and whether past usage puts it behind.
    pub(crate) fn time_notes(&mut self, id: PodId) -> Vec<String> {
        let (lead, unit) = (self.workloads.lead_of(id), self.workloads.unit_of(id));
        let pod = self.pod(lead);
        let (Some(app), Some(request)) = (pod.app(), self.request_in_line(unit)) else {
            return Vec::new();
        };
        let is_holder = self.workloads.reservations.contains_key(&unit);
        let lending = (!is_holder && !pod.is_endless()).then(|| self.backfill_note(&request));
        let usage = (!is_holder).then(|| self.queues.describe_past_usage(app, pod.created));
        lending.into_iter().chain(usage).flatten().collect()
    }

    /// Finds how short a unit that only reservations keep out would have to be to use their room.
    pub(super) fn lendable(&mut self, request: &Request) -> Option<Duration> {
        let mut passed = self.passed_by(request);
        let all = Some(self.workloads.reserving_leaves()).filter(|all| all.len() > passed.len())?;
        if self.would_place(request, all).is_none()
            || self.would_place(request, passed.clone()).is_some()
        {
            return None;
        }
        let mut windows = self.windows();
        windows.sort_by_key(|window| window.length);
        windows.iter().rev().find_map(|window| {
            passed.push(window.held.leaf);
            self.would_place(request, passed.clone()).map(|_| window.length)
        })
    }

    fn backfill_note(&mut self, request: &Request) -> Option<String> {
        let length = self.lendable(request)?;
        let own = match self.workloads.expected_run_of(request, self.queues) {
            _ if length.as_secs() == 0 => return None,
            Some(run) if run <= length => return None,
            Some(run) => format!("is expected to run for {}", duration_text(run)),
            None => "has no time limit, and its owner has no recent jobs".to_owned(),
        };
        Some(format!(
            "Reserved room is lent to work that ends within {}, and this {own}. With a limit no longer than that (berth.dev/max-runtime) it could start now.",
            duration_text(length)
        ))
    }
}
