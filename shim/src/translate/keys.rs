//! The labels and annotations that Berth reads, so that a mistyped one is not ignored.

use crate::objects::{Map, ObjectMeta};

pub(super) const DOMAIN: &str = "berth.dev/";

/// Every key in Berth's own domain that a pod or its workload may carry.
const ANNOTATIONS: &[&str] = &[
    super::CHARGE,
    "berth.dev/gang",
    "berth.dev/gang-timeout",
    "berth.dev/gang-topology-preferred",
    "berth.dev/gang-topology-required",
    "berth.dev/placeholder-for",
    "berth.dev/placeholder-group",
    super::application::MOVABLE,
    super::run_limit::MAX_RUNTIME,
];
const LABELS: &[&str] = &["berth.dev/load", "berth.dev/placeholder"];

/// The keys of YuniKorn's that say whom to charge. Its domain has others, which Berth leaves alone.
const CHARGING_KEYS: &[&str] =
    &[super::application::APP_ID, super::application::QUEUE, super::USER_INFO];

/// More edits than this make another word, and no slip.
const MAX_EDITS: usize = 2;

/// Says what is wrong with the first key that is meant for Berth, and that it does not know.
pub(crate) fn key_fault(object: &ObjectMeta) -> Option<String> {
    let ObjectMeta { labels, annotations, .. } = object;
    unknown_key("Annotation", annotations, ANNOTATIONS)
        .or_else(|| unknown_key("Label", labels, LABELS))
        .or_else(|| mistyped_key("Annotation", annotations, CHARGING_KEYS))
        .or_else(|| mistyped_key("Label", labels, CHARGING_KEYS))
        .or_else(|| {
            let key = Some(super::USER_INFO).filter(|key| labels.text(key).is_some())?;
            Some(format!("Label {key} is unknown; the nearest known key is the annotation {key}"))
        })
}

fn unknown_key(place: &str, map: &Map, known: &[&str]) -> Option<String> {
    let (key, _) = map.iter().find(|(key, _)| key.starts_with(DOMAIN) && !known.contains(key))?;
    let meant = nearest(key, &[ANNOTATIONS, LABELS].concat())?;
    let its_place = if LABELS.contains(&meant) { "label" } else { "annotation" };
    Some(format!("{place} {key} is unknown; the nearest known key is the {its_place} {meant}"))
}

/// Says which key is a slip away from one of `known`, if any is.
pub(super) fn mistyped_key(place: &str, map: &Map, known: &[&'static str]) -> Option<String> {
    map.iter().find_map(|(key, _)| {
        let meant = slip_for(key, known)?;
        Some(format!("{place} {key} is unknown; the nearest known key is {meant}"))
    })
}

/// Finds the known word that `written` is a slip for. Words in different domains are not compared.
pub(super) fn slip_for(written: &str, known: &[&'static str]) -> Option<&'static str> {
    let domain = |word| str::split_once(word, '/').map(|(domain, _)| domain);
    let own = domain(written);
    if known.contains(&written) || known.iter().all(|word| domain(word) != own) {
        return None;
    }
    nearest(written, known).filter(|meant| edits(written, meant) <= MAX_EDITS)
}

pub(super) fn nearest(written: &str, known: &[&'static str]) -> Option<&'static str> {
    known.iter().copied().min_by_key(|word| edits(written, word))
}

fn edits(written: &str, word: &str) -> usize {
    strsim::osa_distance(&written.to_ascii_lowercase(), &word.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::translate::from_yaml;

    #[test]
    fn an_unknown_key_is_named_with_the_nearest_known_one() {
        for (written, meant) in [
            (
                "annotations: {berth.dev/gang-topology-require: a}",
                "berth.dev/gang-topology-required",
            ),
            (
                "labels: {berth.dev/gang-topology-required: a}",
                "annotation berth.dev/gang-topology-required",
            ),
            ("annotations: {yunikorn.apache.org/user-info: a}", "yunikorn.apache.org/user.info"),
            (
                "labels: {yunikorn.apache.org/user.info: a}",
                "annotation yunikorn.apache.org/user.info",
            ),
            ("labels: {yunikorn.apache.org/Qeueu: a}", "yunikorn.apache.org/queue"),
        ] {
            let fault = key_fault(&from_yaml(written)).unwrap();
            assert!(fault.ends_with(meant), "{fault}");
        }
    }

    #[test]
    fn known_keys_and_other_projects_keys_are_no_fault() {
        let object = from_yaml(
            "{labels: {berth.dev/placeholder: 'true', example.com/queu: a, yunikorn.apache.org/username: a},
              annotations: {berth.dev/gang-topology-required: a, yunikorn.apache.org/queue: a}}",
        );
        assert_eq!(key_fault(&object), None);
    }
}
