//! Workloads that only make another: a CronJob its next Job, and a TrainJob its JobSet.

use std::sync::Arc;

use foldhash::HashSet;
use smol_str::{SmolStr, format_smolstr};

use super::{owner, reference_to};
use crate::manifest::input::{Input, Parent};
use crate::objects::workloads::TrainingRuntime;
use crate::objects::{Kind, Object};

pub(super) fn add_children(input: &mut Input) {
    let is_running = |job: &&Object| job.adapter().is_some_and(|it| !it.traits().has_ended);
    let running = input.objects.all(Kind::Job).filter(is_running).map(Object::metadata);
    let running = running.filter_map(|job| Some((job.namespace.clone(), owner(job)?.name.clone())));
    let running: HashSet<_> = running.collect();
    for ((_, (namespace, name)), (order, parent)) in std::mem::take(&mut input.parents) {
        let mut child = match &parent {
            Parent::CronJob(cron) if cron.spec.suspend => {
                input.remark(format!("CronJob {name} is suspended, and gives no pods"));
                continue;
            }
            Parent::CronJob(cron) => {
                if !cron.status.active.is_empty()
                    || running.contains(&(namespace.clone(), name.clone()))
                {
                    continue;
                }
                let mut job = cron.spec.job_template.clone();
                job.metadata.name = format_smolstr!("{name}-next");
                job.metadata.owner_references =
                    vec![reference_to("batch/v1", "CronJob", &cron.metadata)].into();
                Object::Job(Arc::new(job))
            }
            Parent::TrainJob(_) if input.objects.get(Kind::JobSet, &namespace, &name).is_some() => {
                continue;
            }
            Parent::TrainJob(job) if job.spec.suspend => {
                input.remark(format!("TrainJob {name} is suspended, and gives no pods"));
                continue;
            }
            Parent::TrainJob(job) => {
                let wanted = &job.spec.runtime;
                let scope = if wanted.kind == "TrainingRuntime" {
                    namespace.clone()
                } else {
                    SmolStr::default()
                };
                let runtime =
                    input.policies.training_runtimes.get(&(scope, wanted.name.clone())).cloned();
                let runtime = runtime.unwrap_or_else(|| {
                    let topic =
                        "training runtimes not in the input make only the TrainJob's own nodes";
                    input.note(topic, wanted.name.clone());
                    TrainingRuntime::plain()
                });
                Object::JobSet(Arc::new(job.job_set(&runtime)))
            }
        };
        child.metadata_mut().namespace = namespace;
        let key = (child.kind(), child.metadata().namespace.clone(), child.metadata().name.clone());
        input.orders.entry(key.clone()).or_insert(order);
        input.objects.0.entry(key).or_insert(child);
    }
}
