//! A decision as a Placement's `status`.

use berth_proto::berth::v1::placement_decision::State;
use berth_proto::berth::v1::{self as pb};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::placement::summary;

/// Keeps the object small in a fleet of thousands. `berth place` gives every reason.
const MAX_PASSED_OVER: usize = 100;
const MAX_MESSAGE_BYTES: usize = 4_096;
const SUMMARISED: usize = 4;
const PUBLISHED: &str = "Published";

/// How a new status differs from the stored one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change {
    None,
    /// Only in sentences, whose counts of room change with every pod.
    Wording,
    Details,
    /// The state or the list.
    Decision,
}

pub(super) fn of(object: &Value, decision: &pb::PlacementDecision, now: Timestamp) -> Value {
    let (state, message) = (decision.state(), clipped(&decision.message));
    let name = state.name();
    let mut conditions = vec![
        condition(object, "Satisfied", state == State::Satisfied, name, message, now),
        match state {
            State::Invalid => condition(object, "Valid", false, name, message, now),
            _ => condition(object, "Valid", true, "Valid", "", now),
        },
        match state {
            State::Satisfied | State::Partial | State::Empty => {
                condition(object, "Current", true, "Decided", "", now)
            }
            _ => condition(object, "Current", false, name, message, now),
        },
    ];
    conditions.extend(stored_condition(object, PUBLISHED).cloned());

    let mut others: Vec<_> = decision.passed_over.iter().collect();
    others.sort_by_key(|other| ["NotSelected", "NotNeeded"].contains(&other.reason.as_str()));
    let others = others.into_iter().take(MAX_PASSED_OVER).map(|other| {
        let message = clipped(&other.message);
        json!({"clusterName": other.cluster_name, "reason": other.reason, "message": message})
    });
    let entry =
        |it: &pb::ClusterShare| json!({"clusterName": it.cluster_name, "replicas": it.replicas});
    json!({
        "decisions": decision.clusters.iter().map(entry).collect::<Value>(),
        "state": name,
        "message": message,
        "summary": summary(&decision.clusters, SUMMARISED),
        "passedOver": others.collect::<Value>(),
        "basis": decision.basis,
        "observedGeneration": object["metadata"]["generation"],
        "conditions": conditions,
    })
}

/// The stored status with the outcome of publishing, if that is news. `None` removes the condition.
pub(super) fn with_publication(
    object: &Value,
    outcome: Option<&Result<(), String>>,
    now: Timestamp,
) -> Option<Value> {
    let published = outcome.map(|outcome| match outcome {
        Ok(()) => condition(object, PUBLISHED, true, PUBLISHED, "", now),
        Err(cause) => condition(object, PUBLISHED, false, "WriteFailed", clipped(cause), now),
    });
    if published.as_ref() == stored_condition(object, PUBLISHED) {
        return None;
    }
    let mut status = object["status"].clone();
    let conditions = status.get_mut("conditions")?.as_array_mut()?;
    conditions.retain(|condition| condition["type"] != PUBLISHED);
    conditions.extend(published);
    Some(status)
}

pub(super) fn compare(old: &Value, new: &Value) -> Change {
    let differ = |fields: &[&str]| fields.iter().any(|field| old[field] != new[field]);
    let reasons = |status: &Value| -> Vec<(Value, Value)> {
        let others = status["passedOver"].as_array().into_iter().flatten();
        others.map(|other| (other["clusterName"].clone(), other["reason"].clone())).collect()
    };
    if differ(&["state", "decisions"]) {
        Change::Decision
    } else if differ(&["basis", "observedGeneration"]) || reasons(old) != reasons(new) {
        Change::Details
    } else if old != new {
        Change::Wording
    } else {
        Change::None
    }
}

fn stored_condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    object["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == kind)
}

fn condition(
    object: &Value,
    kind: &str,
    holds: bool,
    reason: &str,
    message: &str,
    now: Timestamp,
) -> Value {
    let status = if holds { "True" } else { "False" };
    let unchanged = stored_condition(object, kind).filter(|old| old["status"] == status);
    let since = unchanged.and_then(|old| old["lastTransitionTime"].as_str());
    json!({
        "type": kind,
        "status": status,
        "reason": reason,
        "message": message,
        "observedGeneration": object["metadata"]["generation"],
        "lastTransitionTime": since.map_or_else(|| format!("{now:.0}"), str::to_owned),
    })
}

fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decision(state: State, message: &str) -> pb::PlacementDecision {
        pb::PlacementDecision { state: state.into(), message: message.into(), ..Default::default() }
    }

    #[test]
    fn only_news_is_a_change_and_a_condition_keeps_its_time() {
        let (early, late) = (Timestamp::UNIX_EPOCH, Timestamp::from_second(60).unwrap());
        let mut object = json!({"metadata": {"generation": 1}});
        object["status"] = of(&object, &decision(State::Empty, "a"), early);
        assert_eq!(object["status"]["decisions"], json!([]));
        for (state, message, change) in [
            (State::Empty, "a", Change::None),
            (State::Empty, "b", Change::Wording),
            (State::Stale, "a", Change::Decision),
        ] {
            assert_eq!(
                compare(&object["status"], &of(&object, &decision(state, message), late)),
                change
            );
        }
        let stale = of(&object, &decision(State::Stale, "a"), late);
        let times = [0, 2].map(|index| &stale["conditions"][index]["lastTransitionTime"]);
        assert_eq!(times, ["1970-01-01T00:00:00Z", "1970-01-01T00:01:00Z"]);
    }

    #[test]
    fn fuzz_stored_statuses() {
        let (decision, now) = (pb::PlacementDecision::default(), Timestamp::UNIX_EPOCH);
        let mut seed = json!({"metadata": {"generation": 1}});
        seed["status"] = of(&seed, &decision, now);
        seed["status"] = with_publication(&seed, Some(&Ok(())), now).unwrap();
        berth_fuzz::fuzz(500, berth_fuzz::damage::value(&seed), |stored| {
            with_publication(&stored, Some(&Err("refused".into())), now);
            let status = of(&stored, &decision, now);
            // Whatever was stored, one write settles it.
            let written = json!({"metadata": stored["metadata"], "status": status});
            assert_eq!(of(&written, &decision, now), status);
            matches!(compare(&stored["status"], &status), Change::None)
        });
    }
}
