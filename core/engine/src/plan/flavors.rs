//! Plans for a unit whose charge depends on the nodes that it gets.
//!
//! To take free room it is kept off the flavors that it may no longer use. To preempt it must know
//! its charge beforehand, so it is planned once for each choice of flavors.

use super::status::{Detail, WaitStatus};
use super::{Planner, PreemptionCause, PreemptionPlan, VictimCostCache};
use crate::cluster::{FlavorChoice, FlavorQuota};
use crate::ids::{AppId, PodId, ResourceId};
use crate::queue::{Limit, QueueState};
use crate::resource::{Size, saturate};
use crate::workloads::Request;

/// More limits than this would not fit in an event.
const LIMITS_DESCRIBED: usize = 3;

/// Whether the application has a limit on the flavor, or a guarantee of it.
fn is_bounded_or_owed(queues: &QueueState, app: AppId, flavor: ResourceId) -> bool {
    let mut path = queues.ancestors(queues.leaf_of(app));
    queues.left_for(app, flavor).is_some()
        || path.any(|it| queues.guaranteed(it).iter().any(|it| it.0 == flavor))
}

impl Planner<'_> {
    /// What a placed or nominated pod is charged.
    pub(super) fn charge_of(&self, pod: PodId) -> &Size {
        self.pod(pod).charged(self.cluster.size_of(pod))
    }

    /// What the pod's application may still use of each flavor. `None` if nothing bounds any.
    fn flavor_quota(&self, pod: PodId) -> Option<FlavorQuota> {
        let app = self.pod(pod).app()?;
        FlavorQuota::of(self.cluster.flavors(), |flavor| self.queues.left_for(app, flavor.id))
    }

    /// Runs `plan` on the nodes of the flavors that the pod's application may still use.
    pub(super) fn within_flavors<T>(&mut self, pod: PodId, plan: impl FnOnce(&mut Self) -> T) -> T {
        self.under(self.flavor_quota(pod), plan)
    }

    /// Runs `plan` on the nodes of every flavor.
    pub(super) fn in_any_flavor<T>(&mut self, plan: impl FnOnce(&mut Self) -> T) -> T {
        self.under(None, plan)
    }

    fn under<T>(&mut self, quota: Option<FlavorQuota>, plan: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.cluster.set_flavor_quota(quota);
        let outcome = plan(self);
        self.cluster.set_flavor_quota(before);
        outcome
    }

    /// Lists the sets of flavors that the unit could be charged, each with the request that it then is.
    fn flavor_choices(&mut self, request: &Request) -> Vec<(FlavorChoice, Request)> {
        let (runs, queues) = (self.runs_of_one_shape(&request.members), self.queues);
        let app = self.pod(request.lead).app();
        let matters = |flavor| app.is_some_and(|app| is_bounded_or_owed(queues, app, flavor));
        self.work += self.cluster.present_count() / 4;
        let choices = self.cluster.flavor_choices(&runs, &request.size, matters).into_iter();
        choices.map(|(choice, size)| (choice, Request { size, ..request.clone() })).collect()
    }

    /// Finds nodes and victims for the whole unit, in the flavors where that costs least, and changes
    /// nothing.
    pub(crate) fn plan_preemption(
        &mut self,
        request: &Request,
        cause: PreemptionCause,
        cache: &mut VictimCostCache,
    ) -> Option<PreemptionPlan> {
        let has_flavors = request.members.iter().any(|pod| self.cluster.has_flavors(*pod));
        let Some(app) = self.pod(request.lead).app().filter(|_| has_flavors) else {
            return self.plan_victims(request, cause, cache);
        };
        let (mut plans, mut protections) = (Vec::new(), None);
        let choices = self.flavor_choices(request);
        let has_parts = request.members.len() > 1
            || (choices.len() > 1 && self.cluster.asks_for_devices(request.lead));
        for (flavors, request) in choices {
            if self.may_preempt_for(app, &request.size) {
                let (quota, cache) = (
                    FlavorQuota::Only(flavors),
                    cache.by_flavors.entry(flavors.flavors()).or_default(),
                );
                let plan =
                    self.under(Some(quota), |it| it.plan_as_charged(&request, app, cause, cache));
                plans.extend(
                    plan.map(|plan| ((self.resort, self.cost(cause, &plan.victims)), plan)),
                );
                if !self.protections.waivers.is_empty() || self.protections.budget.is_some() {
                    protections.get_or_insert_with(|| self.protections.clone());
                }
            }
        }
        let cheapest = plans.into_iter().min_by_key(|(cost, _)| *cost).map(|(_, plan)| plan);
        // A gang, or a pod's requests for devices, may still fit across several choices.
        let may_mix = cheapest.is_none() && has_parts;
        let mixed = may_mix.then(|| {
            self.plan_across_guarantees(request, app, cause).or_else(|| {
                self.within_flavors(request.lead, |it| {
                    it.plan_as_charged(request, app, cause, cache)
                })
            })
        });
        self.protections = protections.unwrap_or_else(|| self.protections.clone());
        cheapest.or(mixed.flatten())
    }

    /// Only a queue's max gives way to preemption.
    fn may_preempt_for(&self, app: AppId, size: &Size) -> bool {
        matches!(self.queues.limit_for(app, size), None | Some(Limit::QueueMax(_)))
    }

    /// Plans again if the devices that a plan chose cost more than it was allowed victims for.
    fn plan_as_charged(
        &mut self,
        request: &Request,
        app: AppId,
        cause: PreemptionCause,
        cache: &mut VictimCostCache,
    ) -> Option<PreemptionPlan> {
        let plan = self.plan_victims(request, cause, cache)?;
        let Some(size) = self.outgrown(&request.size, app, &plan) else { return Some(plan) };
        self.may_preempt_for(app, &size).then_some(())?;
        let request = Request { size, ..request.clone() };
        let plan = self.plan_victims(&request, cause, &mut VictimCostCache::default())?;
        self.outgrown(&request.size, app, &plan).is_none().then_some(plan)
    }

    /// Raises a size to what a plan's devices cost. `None` if it covers that already.
    fn outgrown(&self, size: &Size, app: AppId, plan: &PreemptionPlan) -> Option<Size> {
        let mut grown = None;
        for flavor in self.cluster.flavors().iter().map(|it| it.id) {
            let excess =
                plan.charges.iter().map(|it| it.1.get(flavor)).sum::<i64>() - size.get(flavor);
            if excess > 0 && is_bounded_or_owed(self.queues, app, flavor) {
                grown.get_or_insert_with(|| size.clone()).add(flavor, excess);
            }
        }
        grown
    }

    /// Plans for a gang that its queues' guarantees of several flavors hold together. It is taken to ask
    /// for all that is left of each, and is placed within that.
    fn plan_across_guarantees(
        &mut self,
        request: &Request,
        app: AppId,
        cause: PreemptionCause,
    ) -> Option<PreemptionPlan> {
        let (queues, mut size) = (self.queues, request.size.clone());
        let mut owed = Vec::new();
        for flavor in self.cluster.node_flavors() {
            let unused = queues.ancestors(queues.leaf_of(app)).filter_map(|queue| {
                let guarantee = self.guarantee_of(&[queue], flavor.id)?;
                Some(saturate(i128::from(guarantee) - self.projected(queue, flavor.id, &[])))
            });
            let most = request
                .size
                .get(flavor.resource)
                .min(queues.left_for(app, flavor.id).unwrap_or(i64::MAX));
            owed.extend(unused.min().map(|unused| (flavor.id, unused.min(most).max(0))));
        }
        for &(flavor, amount) in
            owed.iter().filter(|(flavor, amount)| *amount > request.size.get(*flavor))
        {
            size.add(flavor, amount - request.size.get(flavor));
        }
        owed.iter().filter(|(_, amount)| *amount > 0).nth(1)?;
        let mut quota = FlavorQuota::of(self.cluster.flavors(), |flavor| {
            let owed = owed.iter().find(|it| it.0 == flavor.id).map(|it| it.1);
            owed.or_else(|| queues.left_for(app, flavor.id))
        })?;
        quota.keep_to(self.cluster.node_flavors(), &size);
        let (request, cache) =
            (Request { size, ..request.clone() }, &mut VictimCostCache::default());
        self.under(Some(quota), |it| it.plan_as_charged(&request, app, cause, cache))
    }

    /// Finds the limit on each choice of flavors that has one, and whether every choice has.
    pub(super) fn flavor_limits(
        &mut self,
        request: &Request,
        app: AppId,
    ) -> (Vec<(Limit, Size)>, bool) {
        if self.flavor_quota(request.lead).is_none() {
            return (Vec::new(), false);
        }
        let choices = self.flavor_choices(request);
        let limit =
            |(_, it): &(_, Request)| Some((self.queues.limit_for(app, &it.size)?, it.size.clone()));
        let limits = Vec::from_iter(choices.iter().filter_map(limit));
        let is_all_barred = limits.len() == choices.len();
        (limits, is_all_barred)
    }

    /// Each limit is on the unit as it would be charged if it went wholly to one choice of flavors.
    pub(super) fn describe_limits(&self, limits: &[(Limit, Size)], app: AppId) -> Vec<String> {
        let describe = |(limit, size): &(Limit, Size)| {
            let flavors = self.cluster.flavors().iter().filter(|it| {
                self.queues.left_for(app, it.id).is_some_and(|left| left < size.get(it.id))
            });
            let names =
                Vec::from_iter(flavors.map(|it| self.cluster.resources().name(it.id).as_str()));
            match (names.join(" and "), self.describe_limit(*limit, app, size)) {
                (names, limit) if names.is_empty() => limit,
                (names, limit) => format!("{limit} That is if it ran wholly on {names}."),
            }
        };
        limits.iter().take(LIMITS_DESCRIBED).map(describe).collect()
    }

    /// Says which limits on flavors hold a unit back, if it has room or could have it without them.
    pub(super) fn flavor_status(&mut self, request: &Request, app: AppId) -> Option<WaitStatus> {
        let (limits, is_all_barred) = self.flavor_limits(request, app);
        let (first, _) = *limits.first()?;
        let passed = self.passed_by(request);
        if self.would_place(request, passed.clone()).is_some() {
            return None;
        }
        if !is_all_barred {
            self.would_place_in_any_flavor(request, passed)?;
        }
        let mut notes = Vec::new();
        if self.detail != Detail::Cause {
            notes = self.describe_limits(&limits, app);
            notes.dedup();
            if !is_all_barred {
                notes.push("The nodes that it may still use have no room.".to_owned());
                notes.push(self.preemption_outlook(request));
            }
        }
        let settings = limits.iter().map(|(limit, size)| self.queues.setting_of(*limit, app, size));
        let cause = (Vec::from_iter(settings), is_all_barred, request.members.len());
        Some(self.held_by(first, cause, notes.join(" ")))
    }
}
