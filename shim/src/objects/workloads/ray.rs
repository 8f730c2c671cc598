//! KubeRay's RayCluster, and RayJob, which is a cluster and a submitter.

use std::borrow::Cow;

use smol_str::{SmolStr, ToSmolStr, format_smolstr};

use super::{Adapter, Position, Role, Slice, Traits, Until, name_and_own, number};
use crate::objects::{Container, Kind, Map, ObjectMeta, Pod, Quantity, Resources, objects};

const CLUSTER: &str = "ray.io/cluster";
const NODE_TYPE: &str = "ray.io/node-type";
const GROUP: &str = "ray.io/group";
const REPLICA_INDEX: &str = "ray.io/worker-group-replica-index";
const HOST_INDEX: &str = "ray.io/replica-host-index";
const HEAD: &str = "headgroup";
const SUBMITTER: &str = "submittergroup";

objects! {
    pub struct RayCluster {
        "metadata" => metadata: ObjectMeta,
        "spec" => spec: RayClusterSpec,
    }

    pub struct RayClusterSpec {
        "headGroupSpec" => head: HeadGroup,
        "workerGroupSpecs" => workers: Vec<WorkerGroup>,
        "enableInTreeAutoscaling" => is_autoscaled: bool,
        "autoscalerOptions" => autoscaler: AutoscalerOptions,
        "suspend" => suspend: bool,
    }

    pub struct HeadGroup {
        "template" => template: Pod,
    }

    pub struct WorkerGroup {
        "groupName" => name: SmolStr,
        "template" => template: Pod,
        "replicas" => replicas: u32,
        "minReplicas" => min_replicas: u32,
        "maxReplicas" => max_replicas: Option<u32>,
        "numOfHosts" => hosts: Option<u32>,
        "suspend" => suspend: bool,
    }

    pub struct AutoscalerOptions {
        "resources" => resources: Option<Resources>,
    }

    pub struct RayJob {
        "metadata" => metadata: ObjectMeta,
        "spec" => spec: RayJobSpec,
        "status" => status: RayJobStatus,
    }

    pub struct RayJobSpec {
        "rayClusterSpec" => cluster: Option<Box<RayClusterSpec>>,
        "submissionMode" => submission_mode: SmolStr,
        "submitterPodTemplate" => submitter: Option<Box<Pod>>,
        "suspend" => suspend: bool,
    }

    pub struct RayJobStatus {
        "jobDeploymentStatus" => deployment: SmolStr,
    }
}

impl RayClusterSpec {
    /// The head and the worker groups. `field` is where this spec is in the workload.
    fn roles(&self, field: &str) -> Vec<Role<'_>> {
        let head_field = format!("{field}.headGroupSpec.template");
        let mut head = Role::new(HEAD, 1, &self.head.template, head_field);
        if self.is_autoscaled {
            let mut autoscaler = sidecar("autoscaler", 512);
            autoscaler.resources =
                self.autoscaler.resources.clone().unwrap_or(autoscaler.resources);
            head.template.to_mut().spec.containers.push(autoscaler);
        }
        let workers = self.workers.iter().enumerate().map(|(index, group)| {
            let most = if group.suspend { 0 } else { group.max_replicas.unwrap_or(u32::MAX) };
            let hosts = group.hosts.unwrap_or(1);
            let pods = |replicas: u32| replicas.min(most).saturating_mul(hosts);
            let count = pods(group.replicas.max(group.min_replicas));
            let field = format!("{field}.workerGroupSpecs[{index}].template");
            let slice = Slice { name: group.name.clone(), size: hosts, offset: 0, domain: None };
            Role {
                min: if self.is_autoscaled { pods(group.min_replicas) } else { count },
                slice: (hosts > 1).then_some(slice),
                elastic_run: (hosts > 1 && self.is_autoscaled).then_some(hosts),
                ..Role::new(&group.name, count, &group.template, field)
            }
        });
        [head].into_iter().chain(workers).collect()
    }

    fn position(&self, pod: &Pod) -> Option<Position> {
        let labels = &pod.metadata.labels;
        if labels.text(NODE_TYPE)? == "head" {
            return Some(Position { role: HEAD.into(), rank: Some(0), ..Default::default() });
        }
        let group = self.workers.iter().find(|group| labels.get(GROUP) == Some(&group.name))?;
        let rank = number(pod, REPLICA_INDEX).and_then(|replica| {
            let first = replica.checked_mul(group.hosts.unwrap_or(1))?;
            first.checked_add(number(pod, HOST_INDEX).unwrap_or(0))
        });
        Some(Position { role: group.name.clone(), rank, ..Default::default() })
    }
}

/// Stamps the head or a worker of the named cluster.
fn stamp(cluster: &str, owner: Option<(Kind, &str)>, role: &Role, rank: u32, pod: &mut Pod) {
    let labels = &mut pod.metadata.labels;
    labels.insert(CLUSTER, cluster);
    labels.insert(GROUP, role.name.clone());
    if role.name == HEAD {
        labels.insert(NODE_TYPE, "head");
        return name_and_own(pod, format_smolstr!("{cluster}-head"), owner);
    }
    let hosts = role.slice.as_ref().map_or(1, |slice| slice.size);
    labels.insert(NODE_TYPE, "worker");
    labels.insert(REPLICA_INDEX, (rank / hosts).to_smolstr());
    labels.insert(HOST_INDEX, (rank % hosts).to_smolstr());
    name_and_own(pod, format_smolstr!("{cluster}-{}-worker-{rank}", role.name), owner);
}

/// One of KubeRay's own containers, which ask for half a CPU.
fn sidecar(name: &str, mebibytes: i64) -> Container {
    let requests = Map::from_iter([
        ("cpu", Quantity::from_millis(500)),
        ("memory", Quantity::from_units(mebibytes << 20)),
    ]);
    let resources = Resources { requests, ..Default::default() };
    Container { name: name.into(), resources, ..Default::default() }
}

impl Adapter for RayCluster {
    fn roles(&self) -> Result<Vec<Role<'_>>, String> {
        Ok(self.spec.roles("spec"))
    }

    fn position(&self, pod: &Pod) -> Option<Position> {
        self.spec.position(pod)
    }

    fn stamp(&self, _: u32, role: &Role, rank: u32, pod: &mut Pod) {
        stamp(&self.metadata.name, None, role, rank, pod);
    }

    fn traits(&self) -> Traits<'_> {
        Traits { is_suspended: self.spec.suspend, is_resizable: true, ..Default::default() }
    }
}

impl Adapter for RayJob {
    fn roles(&self) -> Result<Vec<Role<'_>>, String> {
        let cluster = self.spec.cluster.iter();
        let mut roles: Vec<_> = cluster.flat_map(|it| it.roles("spec.rayClusterSpec")).collect();
        let container = sidecar("ray-job-submitter", 200);
        match (self.spec.submission_mode.as_str(), roles.first_mut()) {
            ("SidecarMode", Some(head)) => head.template.to_mut().spec.containers.push(container),
            ("" | "K8sJobMode", _) => {
                let submitter = match &self.spec.submitter {
                    Some(pod) => Role::new(SUBMITTER, 1, pod, "spec.submitterPodTemplate".into()),
                    None => {
                        let mut pod = Pod::default();
                        pod.spec.containers.push(container);
                        Role { template: Cow::Owned(pod), ..Role::without_template(SUBMITTER, 1) }
                    }
                };
                let after = roles.iter().map(|role| (role.name.clone(), Until::Ready)).collect();
                roles.push(Role { after, ..submitter });
            }
            _ => {}
        }
        Ok(roles)
    }

    fn position(&self, pod: &Pod) -> Option<Position> {
        if pod.metadata.labels.contains_key(NODE_TYPE) {
            return self.spec.cluster.as_ref()?.position(pod);
        }
        Some(Position { role: SUBMITTER.into(), rank: Some(0), ..Default::default() })
    }

    fn stamp(&self, _: u32, role: &Role, rank: u32, pod: &mut Pod) {
        let name = &self.metadata.name;
        if role.name == SUBMITTER {
            return name_and_own(pod, format_smolstr!("{name}-submitter"), Some((Kind::Job, name)));
        }
        stamp(name, Some((Kind::RayCluster, name)), role, rank, pod);
    }

    fn traits(&self) -> Traits<'_> {
        Traits {
            is_suspended: self.spec.suspend,
            has_ended: matches!(&*self.status.deployment, "Complete" | "Failed"),
            is_resizable: true,
            ..Default::default()
        }
    }
}
