//! A Placement's `spec`. An unknown field is an error, since skipping one would change the answer.

use std::collections::BTreeMap;

use berth_proto::berth::v1::{self as pb, workload};
use serde::Deserialize;

use super::Invalid;
use super::rules::{Selector, Toleration};
use crate::objects::Pod;
use crate::{manifest, translate};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a mapping")]
pub(super) struct Spec {
    cluster_selector: Option<Selector>,
    tolerations: Option<Vec<Toleration>>,
    number_of_clusters: Option<u32>,
    failover_seconds: Option<u64>,
    spread: Option<Spread>,
    workload: Option<Workload>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a mapping")]
struct Spread {
    topology_key: String,
    max_skew: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping")]
struct Workload {
    replicas: Option<u32>,
    division: Option<Division>,
    weights: Option<BTreeMap<String, u32>>,
    gang: Option<bool>,
    queue: Option<String>,
    template: Pod,
}

#[derive(Deserialize)]
enum Division {
    Divided,
    Duplicated,
    Packed,
}

impl Spec {
    pub(super) fn fill(self, request: &mut pb::Placement) -> Result<(), Invalid> {
        request.cluster_selector = self.cluster_selector.map(Selector::message).transpose()?;
        let tolerations = self.tolerations.into_iter().flatten().enumerate();
        request.tolerations =
            tolerations.map(|(index, rule)| rule.message(index)).collect::<Result<_, _>>()?;
        request.number_of_clusters = self.number_of_clusters;
        request.failover_seconds = self.failover_seconds;
        request.spread = self.spread.map(|spread| pb::ClusterSpread {
            topology_key: spread.topology_key,
            max_skew: spread.max_skew.unwrap_or(1),
        });
        request.workload = self.workload.map(|it| it.message(&request.namespace)).transpose()?;
        Ok(())
    }
}

impl Workload {
    fn message(self, namespace: &str) -> Result<pb::Workload, Invalid> {
        const FIELD: &str = "spec.workload.template";
        let mut pod = self.template;
        if pod.spec.containers.is_empty() {
            return Err(Invalid::new(format!("{FIELD}.spec.containers"), "is required"));
        }
        if pod.node().is_some() {
            let cause = "room cannot be counted for a pod that bypasses the scheduler";
            return Err(Invalid::new(format!("{FIELD}.spec.nodeName"), cause));
        }
        let any_namespace = pod.metadata.namespace.is_empty();
        if any_namespace {
            pod.metadata.namespace = namespace.into();
        }
        // Their claims are made along with each pod, so there is none to judge yet.
        pod.spec.volumes.retain(|volume| volume.ephemeral.is_none());
        manifest::check_pod_spec(&pod.spec)
            .map_err(|(field, cause)| Invalid::new(format!("{FIELD}.{field}"), cause))?;
        manifest::default_pod(&mut pod);

        let is_member =
            crate::gangs::names_gang(&pod).map_err(|cause| Invalid::new(FIELD, cause))?;
        let application = translate::application(&pod, None);
        let user = application.ugi.unwrap_or_default();
        let division = match self.division {
            None | Some(Division::Divided) => workload::Division::Divided,
            Some(Division::Duplicated) => workload::Division::Duplicated,
            Some(Division::Packed) => workload::Division::Packed,
        };
        Ok(pb::Workload {
            replicas: self.replicas.unwrap_or(1),
            division: division.into(),
            weights: self.weights.unwrap_or_default(),
            gang: self.gang.unwrap_or(is_member),
            template: Some(translate::profile(&pod)),
            queue: self.queue.unwrap_or(application.queue_name),
            user: user.user,
            groups: user.groups,
            any_namespace,
            application: application.application_id,
        })
    }
}
