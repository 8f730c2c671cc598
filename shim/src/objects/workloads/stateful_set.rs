//! Kubernetes' StatefulSet.

use smol_str::{SmolStr, ToSmolStr, format_smolstr};

use super::{Adapter, Position, Role, Traits, name_and_own};
use crate::objects::{LabelSelector, ObjectMeta, PersistentVolumeClaim, Pod, objects};

const ROLE: &str = "pods";

objects! {
    pub struct StatefulSet {
        "metadata" => metadata: ObjectMeta,
        "spec" => spec: StatefulSetSpec,
    }

    pub struct StatefulSetSpec {
        "template" => template: Option<Box<Pod>>,
        "selector" => selector: Option<LabelSelector>,
        "replicas" => replicas: Option<u32>,
        "ordinals" => ordinals: Ordinals,
        "podManagementPolicy" => pod_management_policy: SmolStr,
        "volumeClaimTemplates" => claim_templates: Vec<PersistentVolumeClaim>,
    }

    pub struct Ordinals {
        "start" => start: u32,
    }
}

impl Adapter for StatefulSet {
    fn roles(&self) -> Result<Vec<Role<'_>>, String> {
        let template = self.spec.template.as_deref().ok_or("spec.template: it is missing")?;
        let count = self.spec.replicas.unwrap_or(1);
        let is_ordered = self.spec.pod_management_policy != "Parallel";
        Ok(vec![Role {
            leader_every: is_ordered.then_some(u32::MAX),
            ..Role::new(ROLE, count, template, "spec.template".into())
        }])
    }

    fn position(&self, pod: &Pod) -> Option<Position> {
        let ordinal = pod.metadata.name.rsplit_once('-').and_then(|it| it.1.parse::<u32>().ok());
        let rank = ordinal.map(|it| it.wrapping_sub(self.spec.ordinals.start));
        Some(Position { role: ROLE.into(), rank, ..Default::default() })
    }

    fn stamp(&self, _: u32, _: &Role, rank: u32, pod: &mut Pod) {
        let ordinal = u64::from(self.spec.ordinals.start) + u64::from(rank);
        let name = format_smolstr!("{}-{ordinal}", self.metadata.name);
        pod.metadata.labels.insert("statefulset.kubernetes.io/pod-name", name.clone());
        pod.metadata.labels.insert("apps.kubernetes.io/pod-index", ordinal.to_smolstr());
        name_and_own(pod, name, None);
    }

    fn traits(&self) -> Traits<'_> {
        Traits { is_opt_in: true, is_resizable: true, ..Default::default() }
    }
}
