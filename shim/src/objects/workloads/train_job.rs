//! Kubeflow's TrainJob, which becomes a JobSet. A live cluster has that, so only `simulate` reads these.

use smol_str::SmolStr;

use super::jobset::{JobSet, ReplicatedJob};
use crate::objects::{Container, Map, Named, ObjectMeta, Pod, Resources, objects};

/// The name of the Job that trains, and of its container.
const NODE: &str = "node";
const STEP: &str = "trainer.kubeflow.org/trainjob-ancestor-step";

objects! {
    pub struct TrainJob {
        "metadata" => metadata: ObjectMeta,
        "spec" => spec: TrainJobSpec,
    }

    pub struct TrainJobSpec {
        "runtimeRef" => runtime: RuntimeRef,
        "trainer" => trainer: Trainer,
        "annotations" => annotations: Map,
        "podTemplateOverrides" => overrides: Vec<Override>,
        "suspend" => suspend: bool,
    }

    pub struct RuntimeRef {
        "name" => name: SmolStr,
        "kind" => kind: SmolStr,
    }

    pub struct Trainer {
        "numNodes" => nodes: Option<u32>,
        "resourcesPerNode" => resources: Option<Resources>,
    }

    pub struct Override {
        "targetJobs" => targets: Vec<Named>,
        "metadata" => metadata: ObjectMeta,
        "spec" => spec: crate::objects::PodSpec,
    }

    /// A TrainingRuntime or a ClusterTrainingRuntime.
    pub struct TrainingRuntime {
        "metadata" => metadata: ObjectMeta,
        "spec" => spec: RuntimeSpec,
    }

    pub struct RuntimeSpec {
        "mlPolicy" => policy: MlPolicy,
        "template" => template: JobSet,
    }

    pub struct MlPolicy {
        "numNodes" => nodes: Option<u32>,
        "mpi" => mpi: MpiPolicy,
    }

    pub struct MpiPolicy {
        "runLauncherAsNode" => launcher_is_node: bool,
    }
}

impl TrainingRuntime {
    /// What the shipped PyTorch runtime comes to: one Job of trainers that ask for nothing.
    pub fn plain() -> Self {
        let mut pod = Pod::default();
        pod.spec.containers.push(Container { name: NODE.into(), ..Default::default() });
        let mut job = ReplicatedJob { name: NODE.into(), ..Default::default() };
        job.template.spec.template = Some(Box::new(pod));
        let mut runtime = Self::default();
        runtime.spec.template.spec.jobs.push(job);
        runtime
    }
}

impl TrainJob {
    /// The JobSet that the trainer's controller makes of it.
    pub fn job_set(&self, runtime: &TrainingRuntime) -> JobSet {
        let (spec, policy) = (&self.spec, &runtime.spec.policy);
        let mut set = runtime.spec.template.clone();
        set.spec.suspend = spec.suspend;
        set.metadata.name = self.metadata.name.clone();
        set.metadata.namespace = self.metadata.namespace.clone();
        overlay(&mut set.metadata.annotations, &spec.annotations);

        let nodes = spec.trainer.nodes.or(policy.nodes).unwrap_or(1);
        let has_node_job = set.spec.jobs.iter().any(|job| job.name == NODE);
        for job in &mut set.spec.jobs {
            // Under MPI, the launcher is the Job that has this label.
            let is_labelled = job.template.metadata.labels.text(STEP) == Some("trainer");
            let is_nodes = job.name == NODE || (is_labelled && !has_node_job);
            if is_nodes {
                let count = nodes.saturating_sub(policy.mpi.launcher_is_node.into()).max(1);
                (job.template.spec.parallelism, job.template.spec.completions) =
                    (Some(count), Some(count));
            }
            let Some(pod) = &mut job.template.spec.template else { continue };
            let trains = is_nodes || (is_labelled && policy.mpi.launcher_is_node);
            let container = pod.spec.containers.iter_mut().find(|it| trains && it.name == NODE);
            if let Some((container, resources)) = container.zip(spec.trainer.resources.as_ref()) {
                container.resources = resources.clone();
            }
            let is_for_job = |it: &&Override| it.targets.iter().any(|it| it.name == job.name);
            spec.overrides.iter().filter(is_for_job).for_each(|it| it.apply_to(pod));
        }
        set
    }
}

impl Override {
    fn apply_to(&self, pod: &mut Pod) {
        overlay(&mut pod.metadata.labels, &self.metadata.labels);
        overlay(&mut pod.metadata.annotations, &self.metadata.annotations);
        overlay(&mut pod.spec.node_selector, &self.spec.node_selector);
        pod.spec.tolerations.extend(self.spec.tolerations.iter().cloned());
        pod.spec.affinity = self.spec.affinity.clone().or(pod.spec.affinity.take());
    }
}

pub(super) fn overlay(map: &mut Map, more: &Map) {
    more.iter().for_each(|(key, value)| map.insert(key, value.clone()));
}
