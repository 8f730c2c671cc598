//! Says in words why a limit holds a request.

use std::cmp::Reverse;

use super::Limit;
use super::limits::{Account, ExactLimit};
use super::quota::Quota;
use super::state::{App, QueueState};
use crate::config::WILDCARD;
use crate::ids::{AppId, QueueId, ResourceId};
use crate::model::{Name, Resources};
use crate::resource::{ResourceTable, Size, Totals, saturate};

/// Enough to know whom to talk to.
const HOLDERS_NAMED: usize = 3;

/// Naming holders reads every application, so with more than this only queues are named.
const MAX_APPLICATIONS_SEARCHED: usize = 20_000;

const AHEAD: &str = "pods waiting ahead of this one take the rest";

impl QueueState {
    /// Whole sentences: the limit, its usage, the request, and who holds it.
    pub(crate) fn describe_limit(
        &self,
        limit: Limit,
        app: AppId,
        size: &Size,
        resources: &ResourceTable,
    ) -> String {
        let Some(exact) = self.exact_limit_of(limit, app, size) else {
            return "A limit that has just been lifted held it back.".to_owned();
        };
        let (subject, max, used, max_running, running) = match exact {
            ExactLimit::Paused(id) => {
                return format!(
                    "Queue {} is paused (its property paused), and starts no work.",
                    self.path(id)
                );
            }
            ExactLimit::QueueMax(id) | ExactLimit::QueueApplications(id) => {
                let queue = self.queue(id);
                let spec = &queue.spec;
                let subject = format!("Queue {}", spec.path);
                (subject, &spec.max, &queue.committed, spec.max_applications, queue.running)
            }
            ExactLimit::AccountMax(id) | ExactLimit::AccountApplications(id) => {
                let meter = self.meter(id);
                let path = self.path(meter.queue);
                let subject = match &meter.account {
                    Account::User(user) => format!("In queue {path}, user {user}"),
                    Account::Group(group) if group == WILDCARD => {
                        format!("In queue {path}, group * (shared by all groups not named)")
                    }
                    Account::Group(group) => format!("In queue {path}, group {group}"),
                };
                let allowance = &meter.allowance;
                (
                    subject,
                    &allowance.max,
                    &meter.committed,
                    allowance.max_applications,
                    meter.running,
                )
            }
        };
        if exact.counts_applications() {
            let plural = if max_running == 1 { "" } else { "s" };
            let ahead = if running < max_running { format!("; {AHEAD}") } else { String::new() };
            let holders = self.holders(exact, None, resources);
            return format!(
                "{subject} may run {max_running} application{plural} at once and runs {running}{ahead}.{holders}"
            );
        }

        let binding = binding_resources(max, used, size);
        let list = |amount: &dyn Fn(ResourceId) -> i64| {
            resources.named(binding.iter().map(|resource| (*resource, amount(*resource))))
        };
        let verdict = if !max.admits(&Totals::default(), size) {
            ", more than the limit itself".to_owned()
        } else if max.admits(used, size) {
            format!(", and {AHEAD}")
        } else {
            String::new()
        };
        format!(
            "{subject} is limited to {} and uses {}; this needs {}{verdict}.{}",
            list(&|resource| max.get(resource).unwrap_or(0)),
            list(&|resource| saturate(used.get(resource))),
            list(&|resource| size.get(resource)),
            self.holders(exact, binding.first().copied(), resources),
        )
    }

    /// A sentence on who holds most of `resource`, or with none who runs. Empty if no one does.
    fn holders(
        &self,
        exact: ExactLimit,
        resource: Option<ResourceId>,
        table: &ResourceTable,
    ) -> String {
        let amount = |allocated: &Totals, running: u64| match resource {
            Some(resource) => saturate(allocated.get(resource)),
            None => saturate(running.into()),
        };
        let in_apps = |member: &dyn Fn(&App) -> bool| {
            let searched =
                if self.apps.len() <= MAX_APPLICATIONS_SEARCHED { usize::MAX } else { 0 };
            let members = self.live_apps().take(searched).filter(|(_, app)| member(app));
            let held = |app: &App| amount(&app.allocated, app.counted.into());
            members.map(|(_, app)| (Reverse(held(app)), &app.identity().id)).collect()
        };
        let of_child = |child: &QueueId| {
            let child = self.queue(*child);
            (Reverse(amount(&child.allocated, child.running)), &child.spec.path)
        };
        let mut holders: Vec<(Reverse<i64>, &Name)> = match exact {
            ExactLimit::Paused(_) => Vec::new(),
            ExactLimit::QueueMax(id) | ExactLimit::QueueApplications(id) => match self.queue(id) {
                queue if queue.spec.leaf => in_apps(&|app| app.leaf == id),
                queue => queue.children.iter().map(of_child).collect(),
            },
            ExactLimit::AccountMax(id) | ExactLimit::AccountApplications(id) => {
                in_apps(&|app| app.meters.contains(&id))
            }
        };
        holders.retain(|(amount, _)| amount.0 > 0);
        holders.sort_unstable();
        let name = |(Reverse(amount), name): &(Reverse<i64>, &Name)| match resource {
            Some(resource) => {
                format!(
                    "{name} ({})",
                    Resources::from_iter([(table.name(resource).clone(), *amount)])
                )
            }
            None => name.to_string(),
        };
        let named = holders.iter().take(HOLDERS_NAMED).map(name).collect::<Vec<_>>().join(", ");
        match holders.len() {
            0 => String::new(),
            1..=HOLDERS_NAMED => format!(" Held by {named}."),
            all => format!(" Held by {named} and {} more.", all - HOLDERS_NAMED),
        }
    }
}

/// The resources that the request exceeds, or else all that it shares with the limit.
fn binding_resources(max: &Quota, used: &Totals, size: &Size) -> Vec<ResourceId> {
    let exceeded: Vec<_> = max.exceeded(used, size).collect();
    if !exceeded.is_empty() {
        return exceeded;
    }
    size.iter().map(|(resource, _)| resource).filter(|id| max.get(*id).is_some()).collect()
}
