//! How long a pod may run.

use berth_proto::berth::v1 as pb;
use jiff::{Span, SpanRelativeTo};

use super::application::MOVABLE;
use super::keys::mistyped_key;
use crate::objects::{Object, ObjectMeta, Pod};

pub(super) const MAX_RUNTIME: &str = "berth.dev/max-runtime";
const KUEUE_LIMIT: &str = "kueue.x-k8s.io/max-exec-time-seconds";

/// Reads the shortest of the pod's soft limit and the limits that others enforce. A setting on
/// the pod outranks the same on its workload. The error says what cannot be read, and where.
pub fn run_limit(pod: &Pod, workload: Option<&Object>) -> Result<Option<pb::RunLimit>, String> {
    let read = |setting: fn(&ObjectMeta) -> Result<Option<i64>, String>| match (
        setting(&pod.metadata)?,
        workload.map(Object::metadata),
    ) {
        (None, Some(owner)) => {
            setting(owner).map_err(|fault| format!("{fault}, on the pod's owner {}", owner.name))
        }
        (own, _) => Ok(own),
    };
    if let Some(owner) = workload.map(Object::metadata)
        && let Some(fault) = mistyped_key("Annotation", &owner.annotations, &[MAX_RUNTIME, MOVABLE])
    {
        return Err(format!("{fault}, on the pod's owner {}", owner.name));
    }
    let soft = read(max_runtime)?.map(|millis| pb::RunLimit { millis, soft: true });
    // A Job's deadline counts its wait too, so no pod of it runs longer.
    let of_job =
        if let Some(Object::Job(job)) = workload { job.spec.active_deadline_seconds } else { None };
    let limits = [pod.spec.active_deadline_seconds, of_job, read(kueue_limit)?];
    let shortest = limits.into_iter().flatten().filter(|seconds| *seconds > 0).min();
    let grace = pod.spec.termination_grace_period_seconds.max(0);
    let millis = shortest.map(|seconds| seconds.saturating_add(grace).saturating_mul(1_000));
    let hard = millis.map(|millis| pb::RunLimit { millis, soft: false });
    Ok(soft.into_iter().chain(hard).min_by_key(|limit| limit.millis))
}

/// In milliseconds.
fn max_runtime(metadata: &ObjectMeta) -> Result<Option<i64>, String> {
    let Some(text) = metadata.annotations.get(MAX_RUNTIME) else { return Ok(None) };
    let span = text.trim().parse::<Span>().ok();
    let time = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    let millis = time.and_then(|time| i64::try_from(time.as_millis()).ok()).filter(|it| *it > 0);
    millis.map(Some).ok_or_else(|| {
        format!("Annotation {MAX_RUNTIME} is {text:?}, and must be a time above zero, such as 90s, 2h30m or 3d")
    })
}

/// In seconds.
fn kueue_limit(metadata: &ObjectMeta) -> Result<Option<i64>, String> {
    let Some(text) = metadata.labels.text(KUEUE_LIMIT) else { return Ok(None) };
    let seconds = text.parse().ok().filter(|seconds| *seconds > 0);
    seconds.map(Some).ok_or_else(|| {
        format!("Label {KUEUE_LIMIT} is {text:?}, and must be a number of seconds above zero")
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::translate::{from_yaml, key_fault};

    fn annotated(limit: &str) -> String {
        format!("metadata: {{name: it, annotations: {{{MAX_RUNTIME}: '{limit}'}}}}")
    }

    fn limit(pod: &str, job: &str) -> Result<Option<(i64, bool)>, String> {
        let job = Object::Job(Arc::new(from_yaml(job)));
        let limit = run_limit(&from_yaml(pod), Some(&job))?;
        Ok(limit.map(|limit| (limit.millis / 1_000, limit.soft)))
    }

    #[test]
    fn a_soft_limit_is_read_as_people_write_times() {
        for (text, seconds) in
            [("2h30m", 9_000), (" 90s ", 90), ("3d", 259_200), ("1.5h", 5_400), ("02:30:00", 9_000)]
        {
            assert_eq!(limit(&annotated(text), "{}"), Ok(Some((seconds, true))), "{text}");
        }
        assert_eq!(key_fault(&from_yaml::<Pod>(&annotated("1h")).metadata), None);
    }

    #[test]
    fn an_unreadable_limit_is_a_fault_that_names_its_place() {
        for text in ["", "3600", "0s", "-1h", "1 month", "soon"] {
            assert!(limit(&annotated(text), "{}").unwrap_err().contains(MAX_RUNTIME), "{text}");
        }
        assert!(limit("{}", &annotated("2x")).unwrap_err().ends_with("on the pod's owner it"));
        let mistyped = annotated("1h").replace("runtime", "runtme");
        assert!(limit("{}", &mistyped).unwrap_err().contains("key is berth.dev/max-runtime"));
        let kueue = format!("metadata: {{labels: {{{KUEUE_LIMIT}: 1h}}}}");
        assert!(limit(&kueue, "{}").unwrap_err().contains(KUEUE_LIMIT));
    }

    #[test]
    fn the_shortest_limit_counts_and_a_hard_one_includes_its_grace() {
        let pod = "spec: {activeDeadlineSeconds: 600, terminationGracePeriodSeconds: 30}";
        let kueue = format!("metadata: {{labels: {{{KUEUE_LIMIT}: '100'}}}}");
        for (pod, job, expected) in [
            ("{}", "{}", None),
            (&*annotated("1m"), &*annotated("1h"), Some((60, true))),
            (pod, &annotated("1h"), Some((630, false))),
            (pod, &annotated("10m"), Some((600, true))),
            (pod, "spec: {activeDeadlineSeconds: 900}", Some((630, false))),
            ("{}", "spec: {activeDeadlineSeconds: 900}", Some((900, false))),
            (pod, &kueue, Some((130, false))),
        ] {
            assert_eq!(limit(pod, job), Ok(expected), "{pod} of {job}");
        }
    }
}
