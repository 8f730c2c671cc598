//! YuniKorn's scheduler and queue metrics, for one cluster. They have no label for the partition.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_engine::QueueView;
use berth_engine::model::{AppState, Name};
use prometheus_client::metrics::MetricType;

use super::scrape::{Sample, Scrape};
use super::{MAX_RESOURCES, reported_queues};
use crate::cluster::ClusterState;
use crate::meters::Outputs;
use crate::web::request::{Scope, amounts};
use crate::web::totals::{APPLICATION_STATES, NodeTotals, being_preempted, node_deciles};

/// Sums over partitions, since their queues may share a path.
#[derive(Default)]
struct Sums {
    /// By queue and state.
    applications: BTreeMap<(Name, AppState), u64>,
    /// By queue, state and resource.
    resources: BTreeMap<(Name, &'static str, Name), i128>,
    /// Allocated and released, by the queue's part of a metric's name.
    containers: BTreeMap<String, [u64; 2]>,
    deciles: BTreeMap<String, [usize; 10]>,
    states: BTreeMap<AppState, u64>,
    releases: u64,
    nodes: u64,
    cordoned: u64,
}

pub(super) fn write(cluster: &Arc<ClusterState>) -> String {
    let (scopes, mut sums) = (Scope::all_of(cluster), Sums::default());
    scopes.iter().for_each(|scope| sums.add(scope, scopes.len()));
    let (mut scrape, outputs) = (Scrape::default(), cluster.meters().outputs());
    scheduler(&mut scrape, &sums, &outputs);
    for name in ["scheduling_latency", "scheduling_cycle"] {
        let help = "From an update's arrival until the engine has scheduled with it, in seconds.";
        scrape.histogram(
            &format!("scheduler_{name}_milliseconds"),
            help,
            &cluster.meters().decision,
        );
    }
    queues(&mut scrape, &sums, &outputs);
    scrape.finish("yunikorn")
}

impl Sums {
    fn add(&mut self, scope: &Scope, partitions: usize) {
        let (snapshot, nodes) = (&scope.snapshot, NodeTotals::of(&scope.snapshot));
        (self.nodes, self.cordoned) = (self.nodes + nodes.count, self.cordoned + nodes.cordoned);
        for (resource, deciles) in node_deciles(snapshot).iter().rev().take(MAX_RESOURCES) {
            let counts = self.deciles.entry(identifier(resource)).or_default();
            counts.iter_mut().zip(deciles).for_each(|(count, nodes)| *count += nodes.len());
        }
        self.releases += snapshot.releases();
        let preempting = being_preempted(snapshot);
        for queue in reported_queues(scope, partitions).0 {
            let QueueView { path, .. } = &queue;
            let max = if queue.parent.is_none() {
                nodes.allocatable.clone()
            } else {
                amounts(&queue.max)
            };
            let limit = (queue.max_applications > 0)
                .then(|| ("apps".into(), queue.max_applications as i64));
            for (state, values) in [
                ("guaranteed", amounts(&queue.guaranteed)),
                ("max", max),
                ("allocated", amounts(&queue.allocated)),
                ("pending", amounts(&queue.pending)),
                ("preempting", preempting.get(path.as_str()).cloned().unwrap_or_default()),
                ("maxRunningApps", limit.into_iter().collect()),
            ] {
                for (resource, amount) in values.into_iter().rev().take(MAX_RESOURCES) {
                    *self.resources.entry((path.clone(), state, resource)).or_default() +=
                        i128::from(amount);
                }
            }
            if queue.leaf {
                let [allocated, released] = self.containers.entry(identifier(path)).or_default();
                (*allocated, *released) =
                    (*allocated + queue.allocations, *released + queue.releases);
                self.applications.entry((path.clone(), AppState::Running)).or_default();
            }
        }
        for application in snapshot.applications() {
            *self.states.entry(application.state).or_default() += 1;
            if self.applications.contains_key(&(application.queue.clone(), AppState::Running)) {
                *self.applications.entry((application.queue, application.state)).or_default() += 1;
            }
        }
    }
}

fn scheduler(scrape: &mut Scrape, sums: &Sums, outputs: &Outputs) {
    let attempts = [
        ("allocated", outputs.allocations),
        ("released", sums.releases),
        ("rejected", outputs.asks_rejected),
    ];
    for (state, count) in attempts {
        let name = "scheduler_container_allocation_attempt_total";
        counter(scrape, name, "Pods, by what became of them.", &[("state", state)], count);
    }
    let (accepted, rejected) = (outputs.applications_accepted, outputs.applications_rejected);
    for (result, count) in
        [("new", accepted + rejected), ("accepted", accepted), ("rejected", rejected)]
    {
        let name = "scheduler_application_submission_total";
        counter(scrape, name, "Applications submitted.", &[("result", result)], count);
    }
    for (state, name) in APPLICATION_STATES {
        let count = match state {
            AppState::Completed | AppState::Failed => {
                outputs.entered.get(&state).copied().unwrap_or(0)
            }
            AppState::Rejected => rejected,
            _ => sums.states.get(&state).copied().unwrap_or(0),
        };
        let help = "Applications in each state; for a final state, all that have reached it.";
        scrape.gauge(
            "scheduler_application_total",
            help,
            &[("state", &name.to_lowercase())],
            count,
        );
    }
    let nodes =
        [("active", sums.nodes), ("draining", sums.cordoned), ("failed", outputs.nodes_rejected)];
    for (state, count) in nodes {
        scrape.gauge("scheduler_node", "Nodes.", &[("state", state)], count);
    }
    for (resource, counts) in &sums.deciles {
        for (tenth, count) in counts.iter().enumerate() {
            let range = match tenth {
                0 => "[0,10%]".to_owned(),
                _ => format!("({tenth}0%,{}0%]", tenth + 1),
            };
            let name = format!("scheduler_{resource}_node_usage_total");
            scrape.gauge(
                &name,
                "Nodes, by how much of the resource is used.",
                &[("range", &range)],
                *count,
            );
        }
    }
}

fn queues(scrape: &mut Scrape, sums: &Sums, outputs: &Outputs) {
    let lower = |state: &AppState| format!("{state:?}").to_lowercase();
    for ((queue, state), count) in &sums.applications {
        let help = "A queue's applications in each state.";
        scrape.gauge("queue_app", help, &[("queue", queue), ("state", &lower(state))], *count);
    }
    for ((queue, state), count) in &outputs.transitions {
        if sums.applications.contains_key(&(queue.clone(), AppState::Running)) {
            let help = "How often a queue's applications have entered each state.";
            counter(
                scrape,
                "queue_app_total",
                help,
                &[("queue", queue), ("state", &lower(state))],
                *count,
            );
        }
    }
    for ((queue, state, resource), amount) in &sums.resources {
        let labels = [("queue", queue.as_str()), ("resource", resource), ("state", state)];
        scrape.gauge("queue_resource", "A queue's resources.", &labels, *amount);
    }
    for (queue, counts) in &sums.containers {
        for (state, count) in ["allocated", "released"].into_iter().zip(counts) {
            let name = format!("{queue}_queue_container");
            counter(
                scrape,
                &name,
                "The queue's pods, by what became of them.",
                &[("state", state)],
                *count,
            );
        }
    }
}

/// Adds a counter under its whole name, as the format before OpenMetrics has it.
fn counter(
    scrape: &mut Scrape,
    name: &str,
    help: &'static str,
    labels: &[(&'static str, &str)],
    count: u64,
) {
    scrape.add(name, MetricType::Counter, help, labels, Sample::Whole(count as i64));
}

/// Replaces what a metric's name cannot hold with `_`.
fn identifier(name: &str) -> String {
    name.replace(|it: char| !it.is_ascii_alphanumeric() && it != ':', "_")
}
