//! Kubeflow's PyTorchJob, TFJob, XGBoostJob, PaddleJob, JAXJob and MPIJob, which differ in one field's name.

use smol_str::{SmolStr, StrExt, ToSmolStr, format_smolstr};

use super::role::share_minimum;
use super::{Adapter, Position, Role, Traits, Until, holds_any, name_and_own, number};
use crate::objects::{Condition, Kind, Map, ObjectMeta, Pod, objects};

pub(super) const NAME: &str = "training.kubeflow.org/job-name";
pub(super) const JOB_ROLE: &str = "training.kubeflow.org/job-role";
const REPLICA_TYPE: &str = "training.kubeflow.org/replica-type";
const INDEX: &str = "training.kubeflow.org/replica-index";
const LAUNCHER: &str = "launcher";
const WORKER: &str = "worker";

objects! {
    pub struct KubeflowJob {
        "metadata" => metadata: ObjectMeta,
        "spec" => spec: KubeflowSpec,
        "status" => status: KubeflowStatus,
    }

    pub struct KubeflowSpec {
        "pytorchReplicaSpecs" => pytorch: Map<Replicas>,
        "tfReplicaSpecs" => tensorflow: Map<Replicas>,
        "xgbReplicaSpecs" => xgboost: Map<Replicas>,
        "paddleReplicaSpecs" => paddle: Map<Replicas>,
        "jaxReplicaSpecs" => jax: Map<Replicas>,
        "mpiReplicaSpecs" => mpi: Map<Replicas>,
        "runPolicy" => run_policy: RunPolicy,
        "elasticPolicy" => elastic_policy: ElasticPolicy,
        "launcherCreationPolicy" => launcher_creation_policy: SmolStr,
        "runLauncherAsWorker" => launcher_is_worker: bool,
    }

    pub struct Replicas {
        "replicas" => replicas: Option<u32>,
        "template" => template: Pod,
    }

    pub struct RunPolicy {
        "schedulingPolicy" => scheduling: SchedulingPolicy,
        "suspend" => suspend: bool,
    }

    pub struct SchedulingPolicy {
        "minAvailable" => min_available: Option<u32>,
    }

    pub struct ElasticPolicy {
        "minReplicas" => min_replicas: Option<u32>,
    }

    pub struct KubeflowStatus {
        "conditions" => conditions: Vec<Condition>,
        "replicaStatuses" => replicas: Map<ReplicaStatus>,
    }

    pub struct ReplicaStatus {
        "succeeded" => succeeded: u32,
    }
}

impl KubeflowJob {
    /// The index of the role's first pod.
    fn first_index(&self, role: &str) -> u32 {
        u32::from(self.spec.launcher_is_worker && role == WORKER)
    }
}

impl Adapter for KubeflowJob {
    fn roles(&self) -> Result<Vec<Role<'_>>, String> {
        let spec = &self.spec;
        let fields = [
            ("pytorch", &spec.pytorch),
            ("tf", &spec.tensorflow),
            ("xgb", &spec.xgboost),
            ("paddle", &spec.paddle),
            ("jax", &spec.jax),
            ("mpi", &spec.mpi),
        ];
        let mut roles = Vec::new();
        for (prefix, specs) in fields {
            for (name, Replicas { replicas, template }) in specs.iter() {
                let field = format!("spec.{prefix}ReplicaSpecs.{name}.template");
                roles.push(Role {
                    succeeded: self.status.replicas.get(name).map_or(0, |it| it.succeeded),
                    ..Role::new(&name.to_ascii_lowercase(), replicas.unwrap_or(1), template, field)
                });
            }
        }
        roles.sort_by_key(|role| role.name == WORKER);
        if let Some((workers, others)) = roles.split_last_mut().filter(|it| it.0.name == WORKER) {
            workers.min = workers.count.min(spec.elastic_policy.min_replicas.unwrap_or(u32::MAX));
            let waits = spec.launcher_creation_policy == "WaitForWorkersReady";
            for launcher in others.iter_mut().filter(|role| waits && role.name == LAUNCHER) {
                launcher.after.push((WORKER.into(), Until::Ready));
            }
        }
        // A launcher that waits for every worker leaves none of them elastic.
        let is_awaited = roles.iter().any(|role| !role.after.is_empty());
        if let Some(total) = spec.run_policy.scheduling.min_available.filter(|_| !is_awaited) {
            share_minimum(&mut roles, total);
        }
        Ok(roles)
    }

    fn position(&self, pod: &Pod) -> Option<Position> {
        let labels = &pod.metadata.labels;
        let role =
            labels.text(REPLICA_TYPE).or(labels.text(JOB_ROLE))?.to_ascii_lowercase_smolstr();
        let index = number(pod, INDEX).or((role == LAUNCHER).then_some(0));
        let rank = index.and_then(|index| index.checked_sub(self.first_index(&role)));
        Some(Position { role, rank, ..Default::default() })
    }

    fn stamp(&self, _: u32, role: &Role, rank: u32, pod: &mut Pod) {
        let (name, labels) = (&self.metadata.name, &mut pod.metadata.labels);
        labels.insert(NAME, name.clone());
        labels.insert(if self.spec.mpi.is_empty() { REPLICA_TYPE } else { JOB_ROLE }, &*role.name);
        if role.name == LAUNCHER && !self.spec.mpi.is_empty() {
            let job = format_smolstr!("{name}-{LAUNCHER}");
            return name_and_own(pod, job.clone(), Some((Kind::Job, &job)));
        }
        labels.insert(INDEX, rank.saturating_add(self.first_index(&role.name)).to_smolstr());
        name_and_own(pod, format_smolstr!("{name}-{}-{rank}", role.name), None);
    }

    fn traits(&self) -> Traits<'_> {
        Traits {
            is_suspended: self.spec.run_policy.suspend,
            has_ended: holds_any(&self.status.conditions, &["Succeeded", "Failed"]),
            is_resizable: true,
            ..Default::default()
        }
    }
}
