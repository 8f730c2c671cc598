//! A Placement's `spec.workload`: copies of a template, or a whole job.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_proto::berth::v1::{self as pb, workload};
use serde::Deserialize;
use serde_json::Value;

use super::{Invalid, invalid_at};
use crate::gangs::{self, Outline, Run};
use crate::objects::{Kind, Object, Pod};
use crate::translate::Profiles;
use crate::{manifest, translate};

const TEMPLATE: &str = "spec.workload.template";
const JOB: &str = "spec.workload.job";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a mapping")]
pub(super) struct Workload {
    replicas: Option<u32>,
    division: Option<Division>,
    weights: Option<BTreeMap<String, u32>>,
    gang: Option<bool>,
    queue: Option<String>,
    when_full: Option<WhenFull>,
    template: Option<Pod>,
    job: Option<Value>,
}

#[derive(Deserialize)]
enum Division {
    Divided,
    Duplicated,
    Packed,
}

#[derive(Deserialize, PartialEq)]
enum WhenFull {
    Nowhere,
    EarliestStart,
}

impl Workload {
    pub(super) fn message(self, placement: &pb::Placement) -> Result<pb::Workload, Invalid> {
        let replicas = self.replicas.unwrap_or(1);
        let pods = match (self.template, &self.job) {
            (Some(pod), None) => copies(pod, replicas, self.gang, placement)?,
            (None, Some(_)) if replicas != 1 => {
                return Err(Invalid::new("spec.workload.replicas", "must be 1 with a job"));
            }
            (None, Some(manifest)) => job(manifest, placement)?,
            _ => return Err(Invalid::new("spec.workload", "needs either `template` or `job`")),
        };
        let division = match self.division {
            None | Some(Division::Divided) => workload::Division::Divided,
            Some(Division::Duplicated) => workload::Division::Duplicated,
            Some(Division::Packed) => workload::Division::Packed,
        };
        Ok(pb::Workload {
            replicas,
            division: division.into(),
            weights: self.weights.unwrap_or_default(),
            gang: self.gang.unwrap_or(pods.gang),
            queue: self.queue.unwrap_or(pods.queue),
            waits: self.when_full == Some(WhenFull::EarliestStart),
            ..pods
        })
    }
}

fn copies(
    mut pod: Pod,
    replicas: u32,
    gang: Option<bool>,
    placement: &pb::Placement,
) -> Result<pb::Workload, Invalid> {
    let any_namespace = pod.metadata.namespace.is_empty();
    if any_namespace {
        pod.metadata.namespace = placement.namespace.as_str().into();
    }
    check(&pod, TEMPLATE)?;
    let in_template = |cause| Invalid::new(TEMPLATE, cause);
    let is_member = gangs::names_gang(&pod).map_err(in_template)?;
    let workload = pb::Workload { any_namespace, gang: is_member, ..submitter(&pod) };
    let outline = gang.unwrap_or(is_member).then(|| Outline::of_copies(&pod, replicas));
    if let Some(outline) = outline.transpose().map_err(in_template)?.flatten() {
        return Ok(pb::Workload { job: Some(job_message(outline, None)), ..workload });
    }
    let (profile, details) = describe(pod, None);
    Ok(pb::Workload { template: Some(profile), details: Some(details), ..workload })
}

fn job(manifest: &Value, placement: &pb::Placement) -> Result<pb::Workload, Invalid> {
    let is_meant = |kind: &Kind| {
        manifest["kind"] == kind.name() && manifest["apiVersion"] == kind.api_version()
    };
    let kind = Kind::WORKLOADS.into_iter().find(is_meant).ok_or_else(|| {
        let known = Kind::WORKLOADS.map(|kind| format!("{} {}", kind.api_version(), kind.name()));
        Invalid::new(JOB, format!("its apiVersion and kind must be one of {}", known.join(", ")))
    })?;
    let mut object =
        Object::from_value(kind, manifest).map_err(|it| invalid_at(JOB, it.path(), it.inner()))?;
    let metadata = object.metadata_mut();
    let any_namespace = metadata.namespace.is_empty();
    for (field, default) in
        [(&mut metadata.namespace, &placement.namespace), (&mut metadata.name, &placement.name)]
    {
        if field.is_empty() {
            *field = default.into();
        }
    }
    let outline = Outline::of_workload(&object).map_err(|cause| match cause.split_once(": ") {
        Some((field, cause)) if field.starts_with("spec.") => {
            Invalid::new(format!("{JOB}.{field}"), cause)
        }
        _ => Invalid::new(JOB, cause),
    })?;
    let roles = object.adapter().and_then(|adapter| adapter.roles().ok()).unwrap_or_default();
    let mut written = roles.iter().filter(|role| !role.field.is_empty());
    written.try_for_each(|role| check(&role.template, &format!("{JOB}.{}", role.field)))?;

    let first = outline.runs.first().ok_or_else(|| Invalid::new(JOB, "has no pods"))?;
    let mut workload = pb::Workload { any_namespace, gang: true, ..submitter(&first.pod) };
    if workload.queue.is_empty() {
        workload.queue = outline.queue.clone().unwrap_or_default().into();
    }
    Ok(pb::Workload { job: Some(job_message(outline, Some(&object))), ..workload })
}

fn check(pod: &Pod, field: &str) -> Result<(), Invalid> {
    if pod.spec.containers.is_empty() {
        return Err(Invalid::new(format!("{field}.spec.containers"), "is required"));
    }
    if pod.node().is_some() {
        let cause = "room cannot be counted for a pod that bypasses the scheduler";
        return Err(Invalid::new(format!("{field}.spec.nodeName"), cause));
    }
    translate::key_fault(&pod.metadata).map_or(Ok(()), |cause| Err(Invalid::new(field, cause)))?;
    manifest::check_pod_spec(&pod.spec)
        .map_err(|(under, cause)| Invalid::new(format!("{field}.{under}"), cause))
}

/// Says whose the pod would be, and which queue it would ask for.
fn submitter(pod: &Pod) -> pb::Workload {
    let application = translate::application(pod, None);
    let user = application.ugi.unwrap_or_default();
    pb::Workload {
        queue: application.queue_name,
        user: user.user,
        groups: user.groups,
        application: application.application_id,
        ..Default::default()
    }
}

/// The largest stage comes first, since room is claimed for that one.
fn job_message(outline: Outline, owner: Option<&Object>) -> pb::Job {
    let (mut templates, mut stages) = (Vec::new(), BTreeMap::<usize, pb::job::Stage>::new());
    for Run { pod, identity, group, count, stage } in outline.runs {
        let (profile, details) = describe(pod, owner);
        let identity =
            identity.iter().map(|(key, value)| (key.into(), value.to_string())).collect();
        let template =
            pb::job::Template { profile: Some(profile), details: Some(details), identity };
        if templates.last() != Some(&template) {
            templates.push(template);
        }
        let members =
            pb::job::Members { template: templates.len() as u32 - 1, group: group.into(), count };
        stages.entry(stage).or_default().members.push(members);
    }
    let mut stages = Vec::from_iter(stages.into_values());
    stages.sort_by_cached_key(|stage| Reverse(weight(stage, &templates)));
    pb::Job { templates, stages, gang: Some(outline.gang.message(&mut Profiles::default())) }
}

/// Sums what a stage asks for, scarcest first: devices and extended resources, CPU, memory and pods.
fn weight(stage: &pb::job::Stage, templates: &[pb::job::Template]) -> [i128; 4] {
    let mut sums = [0; 4];
    for members in &stage.members {
        let Some(profile) = &templates[members.template as usize].profile else { continue };
        let count = i128::from(members.count);
        sums[0] += count * profile.device_claims.len() as i128;
        for (name, amount) in profile.resources.iter().flat_map(|it| &it.resources) {
            let rank = match name.as_str() {
                "vcore" => 1,
                "memory" => 2,
                "pods" => 3,
                name if name.contains('/') => 0,
                _ => continue,
            };
            sums[rank] += count * i128::from(amount.value);
        }
    }
    sums
}

/// Translates a pod that gets claims from its ephemeral volumes, and from a StatefulSet's templates.
fn describe(mut pod: Pod, owner: Option<&Object>) -> (pb::Profile, pb::PodDetails) {
    let templates = if let Some(Object::StatefulSet(set)) = owner {
        &set.spec.claim_templates[..]
    } else {
        &[]
    };
    let mut claims = templates.to_vec();
    pod.spec.volumes.retain_mut(|volume| {
        let own = volume.ephemeral.take().map(|source| claims.push(source.volume_claim_template));
        own.is_none() && templates.iter().all(|claim| claim.metadata.name != volume.name)
    });
    manifest::default_pod(&mut pod);
    (translate::profile(&pod), translate::pod_details(&pod, owner, &claims))
}
