//! Publishing the core's events on the Kubernetes objects that they regard.

mod jobs;
mod queue;

use berth_proto::berth::v1::{self as pb, object_ref};

use super::asks::Asks;
use super::cache::Cache;
use super::config::QueueConfig;
use super::context::Context;
use crate::events::{Reference, Reporter};
use crate::objects::{ConfigMap, Kind, ObjectMeta, PodDisruptionBudget};
use crate::{Metrics, Options};
pub(super) use queue::{EventQueue, Posting};

pub(super) struct Events {
    reporter: Reporter,
    jobs: jobs::JobEvents,
    pub queue: EventQueue,
}

impl Events {
    pub fn new(options: &Options, metrics: Metrics) -> Self {
        let queue = EventQueue::new(options.limits.events_per_second, metrics);
        Self {
            reporter: Reporter::new("berth", &options.instance),
            jobs: Default::default(),
            queue,
        }
    }

    /// Queues the event. Routine news of applications and queues has no object, and stays in the core.
    pub fn publish(
        &mut self,
        mut event: pb::Event,
        asks: &Asks,
        config: &QueueConfig,
        cache: &Cache,
        cx: &mut Context,
    ) {
        if !cx.options.writes_events {
            return;
        }
        if cx.options.hide_other_tenants && !event.tenant_note.is_empty() {
            (event.note, event.related) = (std::mem::take(&mut event.tenant_note), None);
        }
        let for_jobs = self.jobs.copies_of(&event, cache, cx);
        let is_warning = event.severity() == pb::event::Severity::Warning;
        let reference = |it: pb::ObjectRef| match it.kind() {
            object_ref::Kind::Pod => Some(named(Kind::Pod, &it.namespace, &it.name, &it.uid)),
            object_ref::Kind::Node => Some(named(Kind::Node, "", &it.name, &it.uid)),
            object_ref::Kind::Application if is_warning => {
                let first = asks.applications.pods_of(&it.name).next()?;
                Some(stored(Kind::Pod, &cache.pods.get(first)?.pod.metadata))
            }
            object_ref::Kind::DisruptionBudget => {
                let kind = Kind::PodDisruptionBudget;
                let budget: &PodDisruptionBudget = cache.get(kind, &it.namespace, &it.name)?;
                Some(stored(kind, &budget.metadata))
            }
            object_ref::Kind::Configuration => Some(queue_file(config, cache, &cx.options)),
            _ => None,
        };
        let related = event.related.take().and_then(reference);
        if let Some(regarding) = event.regarding.take().and_then(reference) {
            self.queue.push(self.reporter.event(event, regarding, related));
        }
        for (job, event) in for_jobs {
            self.queue.push(self.reporter.event(event, job, None));
        }
    }

    /// Repeats the event of each job that still waits, before the API server forgets it.
    pub fn repeat_for_jobs(&mut self, cache: &Cache, cx: &mut Context) {
        for (job, event) in self.jobs.due(cache, cx) {
            self.queue.push(self.reporter.event(event, job, None));
        }
    }

    pub fn close_session(&mut self) {
        self.jobs = Default::default();
    }
}

fn queue_file(config: &QueueConfig, cache: &Cache, options: &Options) -> Reference {
    let Options { namespace, cluster_id, .. } = options;
    match config.source.and_then(|name| cache.get::<ConfigMap>(Kind::ConfigMap, namespace, name)) {
        Some(map) => stored(Kind::ConfigMap, &map.metadata),
        None => Reference {
            api_version: "berth.dev/v1alpha1",
            kind: "QueueFile",
            ..named(Kind::ConfigMap, namespace, cluster_id, "")
        },
    }
}

fn stored(kind: Kind, object: &ObjectMeta) -> Reference {
    named(kind, &object.namespace, &object.name, &object.uid)
}

fn named(kind: Kind, namespace: &str, name: &str, uid: &str) -> Reference {
    let (namespace, name, uid) = (namespace.into(), name.into(), uid.into());
    Reference { api_version: kind.api_version(), kind: kind.name(), namespace, name, uid }
}
