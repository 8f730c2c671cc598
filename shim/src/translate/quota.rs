//! The annotations by which a namespace sets the limits of its queue.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::keys::{DOMAIN, mistyped_key, nearest, slip_for};
use super::size;
use crate::objects::{Map, Quantity};

const QUOTA: &str = "yunikorn.apache.org/namespace.quota";
const GUARANTEED: &str = "yunikorn.apache.org/namespace.guaranteed";
const MAX_APPS: &str = "yunikorn.apache.org/namespace.maxApps";
const MAX_CPU: &str = "yunikorn.apache.org/namespace.max.cpu";
const MAX_MEMORY: &str = "yunikorn.apache.org/namespace.max.memory";
const PARENT_QUEUE: &str = "yunikorn.apache.org/parentqueue";
const KEYS: [&str; 6] = [QUOTA, GUARANTEED, MAX_APPS, MAX_CPU, MAX_MEMORY, PARENT_QUEUE];

/// The core's limit on the resources of one object, and Kubernetes' on a resource's name.
const MAX_RESOURCES: usize = 256;
const MAX_NAME_BYTES: usize = 317;

/// A namespace's annotations, as tags for its applications.
#[derive(Default, PartialEq)]
pub(crate) struct NamespaceQuota {
    pub tags: BTreeMap<String, String>,
    /// The first thing that cannot be read.
    pub fault: Option<String>,
}

impl NamespaceQuota {
    pub fn read(namespace: &str, annotations: &Map) -> Self {
        let mut fault = mistyped_key("annotation", annotations, &KEYS).or_else(|| {
            let (key, _) = annotations.iter().find(|(key, _)| key.starts_with(DOMAIN))?;
            Some(format!(
                "annotation {key} is unknown; the nearest known key is {}",
                nearest(key, &KEYS)?
            ))
        });
        let mut read = |key, parse: fn(&str) -> Result<Value, String>| {
            let malformed = |cause| format!("annotation {key} is malformed: {cause}");
            let parsed = parse(annotations.text(key)?);
            parsed.map_err(|cause| _ = fault.get_or_insert(malformed(cause))).ok()
        };
        let quota = match annotations.text(QUOTA) {
            Some(_) => read(QUOTA, resources),
            None => {
                let cpu = read(MAX_CPU, |text| amount("cpu", text).map(|it| it.1));
                let memory = read(MAX_MEMORY, |text| amount("memory", text).map(|it| it.1));
                let amounts = [("vcore", cpu), ("memory", memory)].into_iter();
                Some(amounts.filter_map(|(name, amount)| Some((name, amount?))).collect())
            }
        };
        // What can be read of a guarantee goes on shielding the pods that run.
        let guaranteed = read(GUARANTEED, resources)
            .or_else(|| Some(entries(annotations.text(GUARANTEED)?).ok()?.flatten().collect()));
        let resource_tag = |amounts: Option<Value>| {
            amounts.filter(|it| *it != json!({})).map(|it| json!({"resources": it}).to_string())
        };
        let tags = [
            ("namespace.resourcequota", resource_tag(quota)),
            ("namespace.resourceguaranteed", resource_tag(guaranteed)),
            (
                "namespace.resourcemaxapps",
                read(MAX_APPS, count).filter(|it| *it != 0).map(|it| it.to_string()),
            ),
            ("namespace.parentqueue", annotations.text(PARENT_QUEUE).map(String::from)),
        ];
        Self {
            tags: tags.into_iter().filter_map(|(tag, value)| Some((tag.into(), value?))).collect(),
            fault: fault.map(|fault| format!("On namespace {namespace}, {fault}")),
        }
    }
}

fn count(text: &str) -> Result<Value, String> {
    let count = text.trim().parse::<u64>();
    count.map(Value::from).map_err(|_| format!("{text:?} is not a whole number"))
}

/// Reads a JSON object of quantities, as the amounts of an si.v1 Resource.
fn resources(json: &str) -> Result<Value, String> {
    entries(json)?.collect()
}

fn entries(json: &str) -> Result<impl Iterator<Item = Result<(String, Value), String>>, String> {
    let written: BTreeMap<String, Value> =
        serde_json::from_str(json).map_err(|cause| cause.to_string())?;
    if written.len() > MAX_RESOURCES {
        return Err(format!("it has more than {MAX_RESOURCES} resources"));
    }
    let read = |(name, value): (String, Value)| {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(format!("a resource's name must have 1 to {MAX_NAME_BYTES} bytes"));
        }
        if let Some(meant) = resource_meant(&name) {
            return Err(format!("no pod asks for {name:?}; the nearest known key is {meant:?}"));
        }
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        amount(&name, &text).map_err(|cause| format!("{name}: {cause}"))
    };
    Ok(written.into_iter().map(read))
}

/// Finds the resource that a name which would bound nothing stands for. Any other name may be an
/// extended resource or a flavor.
fn resource_meant(name: &str) -> Option<&str> {
    let of_resource_quota = ["requests.", "limits."].iter().find_map(|it| name.strip_prefix(it));
    // Short names are too near real ones, such as nvidia.com/vgpu, to go by edit distance.
    let letters = |word: &str| {
        let mut letters = word.trim().trim_end_matches('s').to_ascii_lowercase().into_bytes();
        letters.dedup();
        letters.sort_unstable();
        letters
    };
    let has_one_slip = |known: &str| {
        let Some(((domain, kind), known)) = name.split_once('/').zip(known.split_once('/')) else {
            return false;
        };
        let is_near = |a, b| strsim::osa_distance(a, b) == 1;
        match kind == known.1 {
            true => {
                is_near(domain, known.0) || domain.split('.').next() == known.0.split('.').next()
            }
            // Vendors have all manner of other units whose names end so.
            false => domain == known.0 && is_near(kind, known.1) && !kind.ends_with("pu"),
        }
    };
    let is_variant =
        |known: &&str| name != *known && (letters(name) == letters(known) || has_one_slip(known));
    of_resource_quota
        .or_else(|| ["cpu", "nvidia.com/gpu", "amd.com/gpu"].into_iter().find(is_variant))
        .or_else(|| slip_for(name, &["memory", "ephemeral-storage"]))
}

fn amount(name: &str, text: &str) -> Result<(String, Value), String> {
    let amount = text.parse::<Quantity>().and_then(|quantity| size::amount(name, quantity));
    let (name, value) = amount.map_err(|cause| cause.to_string())?;
    Ok((name.to_owned(), json!({"value": value})))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::translate::from_yaml;

    fn read(annotations: &str) -> NamespaceQuota {
        let annotations = format!("{{{annotations}}}").replace("yk/", "yunikorn.apache.org/");
        NamespaceQuota::read("lab", &from_yaml(&annotations))
    }

    #[test]
    fn swapped_or_doubled_letters_are_a_slip_and_another_letter_is_another_resource() {
        let meant = ["nvidia.com/gup", "cpuu", "nvidia.com/vgpu", "tpu"].map(resource_meant);
        assert_eq!(meant, [Some("nvidia.com/gpu"), Some("cpu"), None, None]);
    }

    #[test]
    fn a_slip_in_a_vendors_domain_or_in_gpu_is_found() {
        for name in ["nvidia/gpu", "nvidia.io/gpu", "nvidia.com/gp", "nvidia.com/gou"] {
            assert_eq!(resource_meant(name), Some("nvidia.com/gpu"), "{name}");
        }
        assert_eq!(["amd.com/npu", "example.com/gpu"].map(resource_meant), [None; 2]);
    }

    #[test]
    fn what_can_be_read_of_a_malformed_guarantee_stays_in_force() {
        let NamespaceQuota { tags, fault } =
            read(r#"yk/namespace.guaranteed: '{"nvidia.com/gpu": 8, "memory": "1TB"}'"#);
        assert!(fault.unwrap().contains("1TB"));
        let guaranteed = &tags["namespace.resourceguaranteed"];
        assert_eq!(guaranteed, r#"{"resources":{"nvidia.com/gpu":{"value":8}}}"#);
    }

    #[test]
    fn namespace_annotations_become_tags() {
        let NamespaceQuota { tags, fault } = read(
            r#"yk/namespace.quota: '{"cpu": "1.5"}', yk/namespace.max.memory: 1Ki,
               yk/namespace.maxApps: '3', yk/parentqueue: root.a, yk/namespace.enableYuniKorn: 'true'"#,
        );
        assert_eq!(fault, None);
        assert_eq!(tags["namespace.resourcequota"], r#"{"resources":{"vcore":{"value":1500}}}"#);
        assert_eq!(tags["namespace.resourcemaxapps"], "3");
        assert_eq!(tags["namespace.parentqueue"], "root.a");
        for (annotation, amounts) in [
            ("yk/namespace.max.memory: 1Ki", r#"{"memory":{"value":1024}}"#),
            (r#"yk/namespace.quota: '{"nvidia.com/gpu": 0}'"#, r#"{"nvidia.com/gpu":{"value":0}}"#),
        ] {
            let tag = &read(annotation).tags["namespace.resourcequota"];
            assert_eq!(*tag, format!(r#"{{"resources":{amounts}}}"#));
        }
    }

    #[test]
    fn a_quota_that_cannot_be_read_is_a_fault_with_its_place_and_cause() {
        for (annotation, cause) in [
            ("yk/namespace.quota: lots", "namespace.quota is malformed: expected value at line 1"),
            (r#"yk/namespace.quota: '{"cpu": 4, "memory": "1TB"}'"#, r#"memory: "1TB" is not a"#),
            (r#"yk/namespace.guaranteed: '{"cpu": "-1"}'"#, "cpu: the quantity is negative"),
            (r#"yk/namespace.quota: '{"memroy": "1Gi"}'"#, r#"nearest known key is "memory""#),
            (r#"yk/namespace.quota: '{"requests.cpu": 1}'"#, r#"nearest known key is "cpu""#),
            (r#"yk/namespace.quota: '{"nvidia.com/gpus": 1}'"#, r#"key is "nvidia.com/gpu""#),
            (r#"yk/namespace.quota: '{"nvida.com/gpu": 1}'"#, r#"key is "nvidia.com/gpu""#),
            ("berth.dev/namespace.quota: '{}'", "key is yunikorn.apache.org/namespace.quota"),
            ("yk/namespace.max.cpu: two", "namespace.max.cpu is malformed"),
            ("yk/namespace.maxApps: '-1'", r#""-1" is not a whole number"#),
            (
                "yk/namespace.qouta: '{}'",
                "nearest known key is yunikorn.apache.org/namespace.quota",
            ),
        ] {
            let NamespaceQuota { tags, fault } = read(annotation);
            let fault = fault.unwrap();
            assert!(fault.starts_with("On namespace lab, ") && fault.contains(cause), "{fault}");
            assert_eq!(tags, BTreeMap::new());
        }
    }
}
