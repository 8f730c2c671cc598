//! LeaderWorkerSet. Each replica is a gang of one leader and its workers.

use smol_str::{SmolStr, ToSmolStr, format_smolstr};

use super::role::claim_domain;
use super::{Adapter, Position, Role, Slice, Traits, Until, name_and_own, number};
use crate::objects::{Kind, ObjectMeta, Pod, objects};

pub(super) const NAME: &str = "leaderworkerset.sigs.k8s.io/name";
const GROUP_INDEX: &str = "leaderworkerset.sigs.k8s.io/group-index";
const GROUP_KEY: &str = "leaderworkerset.sigs.k8s.io/group-key";
const SUBGROUP_KEY: &str = "leaderworkerset.sigs.k8s.io/subgroup-key";
const WORKER_INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";
const REVISION: &str = "leaderworkerset.sigs.k8s.io/template-revision-hash";
const SIZE: &str = "leaderworkerset.sigs.k8s.io/size";
const EXCLUSIVE: &str = "leaderworkerset.sigs.k8s.io/exclusive-topology";
const SUBGROUP_EXCLUSIVE: &str = "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology";
const LEADER: &str = "leader";
const WORKER: &str = "worker";

objects! {
    pub struct LeaderWorkerSet {
        "metadata" => metadata: ObjectMeta,
        "spec" => spec: LeaderWorkerSetSpec,
    }

    pub struct LeaderWorkerSetSpec {
        "replicas" => replicas: Option<u32>,
        "startupPolicy" => startup_policy: SmolStr,
        "leaderWorkerTemplate" => group: GroupTemplate,
    }

    pub struct GroupTemplate {
        "size" => size: Option<u32>,
        "leaderTemplate" => leader: Option<Box<Pod>>,
        "workerTemplate" => worker: Pod,
        "subGroupPolicy" => subgroups: SubgroupPolicy,
    }

    pub struct SubgroupPolicy {
        "subGroupSize" => size: u32,
        "subGroupPolicyType" => kind: SmolStr,
    }
}

impl Adapter for LeaderWorkerSet {
    fn roles(&self) -> Result<Vec<Role<'_>>, String> {
        let group = &self.spec.group;
        let field = |name| format!("spec.leaderWorkerTemplate.{name}");
        let workers = group.size.unwrap_or(1).checked_sub(1);
        let workers = workers.ok_or_else(|| field("size: it must be at least 1"))?;
        let mut worker = Role::new(WORKER, workers, &group.worker, field("workerTemplate"));
        let mut leader = match &group.leader {
            Some(template) => Role::new(LEADER, 1, template, field("leaderTemplate")),
            None => Role::new(LEADER, 1, &group.worker, field("workerTemplate")),
        };
        if self.spec.startup_policy == "LeaderReady" || self.traits().domain.is_some() {
            worker.after.push((LEADER.into(), Until::Ready));
        }
        if let size @ 1.. = group.subgroups.size {
            let domain = self.metadata.annotations.text(SUBGROUP_EXCLUSIVE).map(SmolStr::from);
            let slice = Slice { name: "subgroup".into(), size, offset: 0, domain };
            // If the workers divide evenly, the leader is an extra member of the first subgroup, or of none.
            let offset = u32::from(!workers.is_multiple_of(size));
            worker.slice = Some(Slice { offset, ..slice.clone() });
            leader.slice = (group.subgroups.kind != "LeaderExcluded").then_some(slice);
        }
        Ok(vec![leader, worker])
    }

    fn position(&self, pod: &Pod) -> Option<Position> {
        let rank = number(pod, WORKER_INDEX)?.checked_sub(1);
        Some(Position {
            role: if rank.is_some() { WORKER } else { LEADER }.into(),
            rank: Some(rank.unwrap_or(0)),
            copy: number(pod, GROUP_INDEX)?,
            attempt: pod.metadata.labels.get(REVISION).cloned().unwrap_or_default(),
            size: number(pod, SIZE).and_then(|size| size.checked_sub(1)),
        })
    }

    fn stamp(&self, copy: u32, role: &Role, rank: u32, pod: &mut Pod) {
        let (set, is_leader) = (&self.metadata.name, role.name == LEADER);
        let leader = format_smolstr!("{set}-{copy}");
        let index = if is_leader { 0 } else { u64::from(rank) + 1 };
        if is_leader {
            name_and_own(pod, leader.clone(), Some((Kind::StatefulSet, set)));
        } else {
            let name = format_smolstr!("{leader}-{index}");
            name_and_own(pod, name, Some((Kind::StatefulSet, &leader)));
        }
        let labels = &mut pod.metadata.labels;
        labels.insert(NAME, set.clone());
        labels.insert(GROUP_INDEX, copy.to_smolstr());
        labels.insert(WORKER_INDEX, index.to_smolstr());
        if let Some(Slice { size, offset, domain: Some(domain), .. }) = &role.slice {
            let subgroup = rank.saturating_add(*offset) / size;
            // The leader claims the domain of the subgroup that it is in.
            if is_leader || subgroup > 0 || self.spec.group.subgroups.kind == "LeaderExcluded" {
                claim_domain(pod, domain, SUBGROUP_KEY, format_smolstr!("{leader}-{subgroup}"));
            }
        }
        if let Some(domain) = self.traits().domain.filter(|_| is_leader) {
            claim_domain(pod, domain, GROUP_KEY, leader);
        }
    }

    fn traits(&self) -> Traits<'_> {
        Traits {
            copies: Some(self.spec.replicas.unwrap_or(1)),
            domain: self.metadata.annotations.text(EXCLUSIVE),
            ..Default::default()
        }
    }
}
