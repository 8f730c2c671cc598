//! Volcano's Job. Each task is a role.

use std::collections::BTreeSet;

use smol_str::{SmolStr, ToSmolStr, format_smolstr};

use super::role::share_minimum;
use super::{Adapter, Position, Role, Traits, Until, name_and_own, number};
use crate::objects::{NetworkTopology, ObjectMeta, Pod, PodSpec, VOLCANO_TASK, objects};

const INDEX: &str = "volcano.sh/task-index";
const VERSION: &str = "volcano.sh/job-version";

objects! {
    pub struct VolcanoJob {
        "metadata" => metadata: ObjectMeta,
        "spec" => spec: VolcanoJobSpec,
        "status" => status: VolcanoJobStatus,
    }

    pub struct VolcanoJobSpec {
        "tasks" => tasks: Vec<Task>,
        "minAvailable" => min_available: u32,
        "schedulerName" => scheduler_name: SmolStr,
        "priorityClassName" => priority_class_name: SmolStr,
        "queue" => queue: SmolStr,
        "networkTopology" => network_topology: Option<NetworkTopology>,
    }

    pub struct Task {
        "name" => name: SmolStr,
        "replicas" => replicas: u32,
        "minAvailable" => min_available: Option<u32>,
        "template" => template: Pod,
        "dependsOn" => depends_on: TaskNames,
        "partitionPolicy" => partitions: Partitions,
    }

    pub struct Partitions {
        "partitionSize" => size: u32,
        "minPartitions" => min: u32,
        "networkTopology" => network_topology: Option<NetworkTopology>,
    }

    pub struct TaskNames {
        "name" => names: Vec<SmolStr>,
    }

    pub struct VolcanoJobStatus {
        "state" => state: VolcanoJobState,
        "version" => version: u32,
    }

    pub struct VolcanoJobState {
        "phase" => phase: SmolStr,
    }
}

impl Adapter for VolcanoJob {
    fn roles(&self) -> Result<Vec<Role<'_>>, String> {
        let spec = &self.spec;
        let role = |(index, task): (usize, &'_ Task)| {
            let mut template = task.template.clone();
            let PodSpec { scheduler_name, priority_class_name, .. } = &mut *template.spec;
            for (own, jobs) in [
                (scheduler_name, &spec.scheduler_name),
                (priority_class_name, &spec.priority_class_name),
            ] {
                if own.is_empty() {
                    own.clone_from(jobs);
                }
            }
            let name = match task.name.is_empty() {
                true => format_smolstr!("default{index}"),
                false => task.name.clone(),
            };
            let Partitions { size, min: partitions, .. } = task.partitions;
            let own =
                task.min_available.or((partitions > 0).then(|| partitions.saturating_mul(size)));
            Role {
                elastic_run: (size > 1).then_some(size),
                template: std::borrow::Cow::Owned(template),
                field: format!("spec.tasks[{index}].template"),
                min: task.replicas.min(own.unwrap_or(u32::MAX)),
                after: task.depends_on.names.iter().map(|it| (it.clone(), Until::Ready)).collect(),
                ..Role::without_template(&name, task.replicas)
            }
        };
        let mut roles: Vec<_> = spec.tasks.iter().enumerate().map(role).collect();
        // A minimum below the tasks' own goes first to those that the others wait for.
        roles.sort_by_key(|role| !role.after.is_empty());
        if spec.min_available > 0 {
            let own = Vec::from_iter(roles.iter().map(|role| role.min));
            share_minimum(&mut roles, spec.min_available);
            // A task is created only once those that it depends on have their own minimum.
            let awaited =
                BTreeSet::from_iter(spec.tasks.iter().flat_map(|it| &it.depends_on.names));
            for (role, own) in roles.iter_mut().zip(own) {
                role.min = role.min.max(if awaited.contains(&role.name) { own } else { 0 });
            }
        }
        for role in &mut roles {
            let whole = role.min.checked_next_multiple_of(role.elastic_run.unwrap_or(1));
            role.min = whole.unwrap_or(u32::MAX).min(role.count);
        }
        Ok(roles)
    }

    fn position(&self, pod: &Pod) -> Option<Position> {
        let ObjectMeta { labels, annotations, .. } = &pod.metadata;
        Some(Position {
            role: annotations.text(VOLCANO_TASK).or(labels.text(VOLCANO_TASK))?.into(),
            rank: number(pod, INDEX),
            attempt: annotations.text(VERSION).filter(|it| *it != "0").unwrap_or_default().into(),
            ..Default::default()
        })
    }

    fn stamp(&self, _: u32, role: &Role, rank: u32, pod: &mut Pod) {
        let ObjectMeta { labels, annotations, .. } = &mut pod.metadata;
        labels.insert("volcano.sh/job-name", self.metadata.name.clone());
        labels.insert(VOLCANO_TASK, role.name.clone());
        labels.insert(INDEX, rank.to_smolstr());
        annotations.insert(VERSION, self.status.version.to_smolstr());
        name_and_own(pod, format_smolstr!("{}-{}-{rank}", self.metadata.name, role.name), None);
    }

    fn traits(&self) -> Traits<'_> {
        let phase = self.status.state.phase.as_str();
        let partitions =
            self.spec.tasks.iter().find_map(|task| task.partitions.network_topology.as_ref());
        let partitions = partitions.map(|_| "spec.tasks[].partitionPolicy.networkTopology");
        Traits {
            is_suspended: matches!(phase, "Aborting" | "Aborted"),
            has_ended: matches!(phase, "Completed" | "Failed" | "Terminated"),
            is_resizable: true,
            queue: &self.spec.queue,
            ignored: self
                .spec
                .network_topology
                .as_ref()
                .map(|_| "spec.networkTopology")
                .or(partitions),
            ..Default::default()
        }
    }
}
