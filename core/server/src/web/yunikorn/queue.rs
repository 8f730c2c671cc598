//! The queue tree.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_engine::QueueView;
use berth_engine::config::QueueSettings;
use berth_engine::model::{AppState, Name};

use super::node::percentages;
use super::object::Object;
use crate::web::request::{Amounts, Call, Failure, Reply, Scope, amounts};
use crate::web::totals::{NodeTotals, being_preempted};

const DEFAULT_PREEMPTION_DELAY: Duration = Duration::from_secs(30);

pub(super) async fn tree(call: Call) -> Reply {
    call.read(|_, scope| Ok(whole_tree(scope))).await
}

pub(super) async fn one(call: Call) -> Reply {
    call.read(|call, scope| {
        let (path, tree) = (path_in(call, scope)?, Tree::new(scope));
        Ok(tree.object(&tree.queues[&path], call.has("subtree")))
    })
    .await
}

pub(super) fn whole_tree(scope: &Scope) -> Object {
    let tree = Tree::new(scope);
    tree.object(&tree.queues["root"], true)
}

/// The path of the queue that the request names.
pub(super) fn path_in(call: &Call, scope: &Scope) -> Result<Name, Failure> {
    let asked = call.text("queue");
    if !asked.split('.').all(berth_engine::config::is_queue_name) {
        return Err(Failure::bad_request(format!("{asked:?} is not a queue's path")));
    }
    let mut paths = scope.snapshot.queues().into_iter().map(|queue| queue.path);
    paths.find(|path| path.eq_ignore_ascii_case(asked)).ok_or(Failure::no_such("queue", asked))
}

struct Tree<'a> {
    partition: &'a str,
    queues: BTreeMap<Name, QueueView>,
    cluster_size: Amounts,
    preempting: BTreeMap<&'a str, Amounts>,
    /// Per leaf, the applications that hold resources and do not run yet.
    allocating: BTreeMap<Name, Vec<Name>>,
}

impl<'a> Tree<'a> {
    fn new(Scope { partition, snapshot, .. }: &'a Scope) -> Self {
        let mut allocating = BTreeMap::<_, Vec<_>>::new();
        for application in snapshot.applications() {
            if application.state == AppState::Accepted && !application.allocated.is_empty() {
                allocating.entry(application.queue).or_default().push(application.id);
            }
        }
        Self {
            partition,
            queues: snapshot.queues().into_iter().map(|it| (it.path.clone(), it)).collect(),
            cluster_size: NodeTotals::of(snapshot).allocatable,
            preempting: being_preempted(snapshot),
            allocating,
        }
    }

    fn object(&self, queue: &QueueView, subtree: bool) -> Object {
        let is_root = queue.parent.is_none();
        let max = if is_root { self.cluster_size.clone() } else { amounts(&queue.max) };
        let (allocated, policies) = (amounts(&queue.allocated), &queue.policies);
        let below = queue.children.iter().filter(|_| subtree);
        let children = Vec::from_iter(below.map(|child| self.object(&self.queues[child], true)));
        let delay = policies.preemption_delay.unwrap_or(DEFAULT_PREEMPTION_DELAY);
        Object::new()
            .with("queuename", &queue.path)
            .with("status", if queue.draining { "Draining" } else { "Active" })
            .always("partition", self.partition)
            .with("parent", &queue.parent)
            .with("isLeaf", queue.leaf)
            .with("isManaged", !queue.dynamic)
            .with("maxResource", &max)
            .with("guaranteedResource", amounts(&queue.guaranteed))
            .with("allocatedResource", &allocated)
            .with("pendingResource", amounts(&queue.pending))
            .with("preemptingResource", self.preempting.get(queue.path.as_str()))
            .with("headroom", amounts(&queue.headroom))
            .with("absUsedCapacity", percentages(&allocated, &max))
            .with("properties", &queue.properties)
            .with("template", queue.template.as_deref().map(template))
            .with("children", children)
            .with("childNames", &queue.children)
            .with("maxRunningApps", Some(queue.max_applications).filter(|max| *max > 0))
            .with("runningApps", queue.running_applications)
            .with("allocatingAcceptedApps", self.allocating.get(&queue.path))
            .with("currentPriority", queue.priority.unwrap_or(i32::MIN))
            .with("sortingPolicy", policies.sort)
            .with("prioritySorting", policies.priority_first)
            .with("preemptionEnabled", policies.gives_victims)
            .with("isPreemptionFence", policies.preemption_fence)
            .with("preemptionDelay", go_duration(delay))
            .with(
                "quotaPreemptionDelay",
                go_duration(policies.quota_preemption_delay.unwrap_or_default()),
            )
            .with("isPriorityFence", policies.priority_fence)
            .with("priorityOffset", policies.priority_offset)
    }
}

fn template(settings: &QueueSettings) -> Object {
    Object::new()
        .with("maxApplications", Some(settings.max_applications).filter(|max| *max > 0))
        .with("maxResource", amounts(&settings.max))
        .with("guaranteedResource", amounts(&settings.guaranteed))
        .with("properties", &settings.properties)
}

/// As in `1h0m30s`.
fn go_duration(duration: Duration) -> String {
    let minutes = duration.as_secs() / 60;
    let rest = duration - Duration::from_secs(minutes * 60);
    match (minutes / 60, minutes % 60, rest.as_secs_f64()) {
        (0, 0, _) if !rest.is_zero() => format!("{rest:?}"),
        (0, 0, _) => "0s".to_owned(),
        (0, minutes, seconds) => format!("{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{hours}h{minutes}m{seconds}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_written_as_go_writes_them() {
        let written =
            [0, 250, 30_000, 90_500, 3_630_000].map(Duration::from_millis).map(go_duration);
        assert_eq!(written, ["0s", "250ms", "30s", "1m30.5s", "1h0m30s"]);
    }
}
