//! Between protobuf and the engine's model. Whatever comes in is checked here, so the engine can trust it.

mod admission;
mod application;
mod devices;
mod event;
mod object;
mod profile;
mod time;

use std::collections::BTreeMap;

use berth_engine::model::{Labels, Name, ReleaseKind, Resources, Taint, TaintEffect, Uid};
use berth_proto::berth::v1 as pb;
use berth_proto::si::v1 as si;

pub(crate) use self::admission::policy;
pub(crate) use self::application::{Complaint, application, application_update, unix_seconds};
pub(crate) use self::devices::{claim_uses, device_choice_message};
pub(crate) use self::event::{event_message, object_kind_message, write_event};
pub(crate) use self::object::{claim, node, shared_object};
pub(crate) use self::profile::{SalvagedProfile, profile, salvage_profile, selector, tolerations};
pub(crate) use self::time::{estimate_message, run_limit};
use crate::limits::{
    MAX_AMOUNT, MAX_ID_BYTES, MAX_LIST_ITEMS, MAX_RESOURCE_TYPES, MAX_VALUE_BYTES,
};

/// Why one item is rejected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Invalid(pub(crate) String);

impl Invalid {
    pub(crate) fn new(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }

    pub(crate) fn unknown(what: &str, number: i32) -> Self {
        Self(format!("{number} is not a known {what}"))
    }
}

impl From<Invalid> for tonic::Status {
    fn from(invalid: Invalid) -> Self {
        Self::invalid_argument(invalid.0)
    }
}

pub(crate) fn at_most(count: usize, limit: usize, what: &str) -> Result<(), Invalid> {
    if count > limit {
        return Err(Invalid(format!("{count} {what} exceed the limit of {limit}")));
    }
    Ok(())
}

fn check_length(text: &str, what: &str) -> Result<(), Invalid> {
    match text.len() {
        ..=MAX_ID_BYTES => Ok(()),
        bytes => Err(Invalid(format!("the {what} has {bytes} bytes; the limit is {MAX_ID_BYTES}"))),
    }
}

fn check_id(text: &str, what: &str) -> Result<(), Invalid> {
    match text {
        "" => Err(Invalid(format!("the {what} is empty"))),
        _ => check_length(text, what),
    }
}

/// A name that may be empty.
pub(crate) fn name(text: &str, what: &str) -> Result<Name, Invalid> {
    check_length(text, what).map(|()| Name::new(text))
}

/// A name that must not be empty.
pub(crate) fn id(text: &str, what: &str) -> Result<Name, Invalid> {
    check_id(text, what).map(|()| Name::new(text))
}

/// A pod's key.
pub(crate) fn key(text: &str, what: &str) -> Result<Uid, Invalid> {
    check_id(text, what).map(|()| Uid::new(text))
}

pub(crate) fn optional(text: &str, what: &str) -> Result<Option<Name>, Invalid> {
    (!text.is_empty()).then(|| name(text, what)).transpose()
}

/// As much of a client's text as is worth keeping, or quoting back.
pub(crate) fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(2 * MAX_ID_BYTES)]
}

pub(crate) fn list<M, T>(
    messages: &[M],
    limit: usize,
    what: &str,
    mut convert: impl FnMut(&M) -> Result<T, Invalid>,
) -> Result<Vec<T>, Invalid> {
    at_most(messages.len(), limit, what)?;
    // Collecting results would give a list of one room for four.
    let mut all = Vec::with_capacity(messages.len());
    for message in messages {
        all.push(convert(message)?);
    }
    Ok(all)
}

fn names(texts: &[String]) -> Vec<Name> {
    texts.iter().map(Name::new).collect()
}

pub(crate) fn labels(labels: &BTreeMap<String, String>) -> Result<Labels, Invalid> {
    label_pairs(labels.iter().map(|(key, value)| (key.as_str(), value.as_str())))
}

pub(crate) fn label_pairs<'a>(
    pairs: impl Iterator<Item = (&'a str, &'a str)> + Clone,
) -> Result<Labels, Invalid> {
    at_most(pairs.clone().count(), MAX_LIST_ITEMS, "labels")?;
    for (key, value) in pairs.clone() {
        at_most(value.len(), MAX_VALUE_BYTES, "bytes in a label's value")?;
        check_id(key, "label key")?;
    }
    Ok(pairs.collect())
}

/// A capacity or a quota.
pub(crate) fn resources(message: Option<&si::Resource>) -> Result<Resources, Invalid> {
    at_most(amounts(message).count(), MAX_RESOURCE_TYPES, "resource types")?;
    for (resource, amount) in amounts(message) {
        check_id(resource, "resource name")?;
        if amount < 0 {
            return Err(Invalid(format!("the amount of {resource} is negative: {amount}")));
        }
    }
    Ok(amounts(message).collect())
}

/// What one pod asks for.
pub(crate) fn request(message: Option<&si::Resource>) -> Result<Resources, Invalid> {
    let request = resources(message)?;
    if let Some((resource, amount)) = request.iter().find(|(_, amount)| *amount > MAX_AMOUNT) {
        return Err(Invalid(format!(
            "the amount of {resource} overflows: {amount} exceeds the limit of {MAX_AMOUNT}"
        )));
    }
    Ok(request)
}

/// The nearest valid request, for a pod that already runs and so must be counted.
pub(crate) fn salvage_request(message: Option<&si::Resource>) -> Resources {
    amounts(message)
        .filter(|(resource, _)| (1..=MAX_ID_BYTES).contains(&resource.len()))
        .take(MAX_RESOURCE_TYPES)
        .map(|(resource, amount)| (resource, amount.clamp(0, MAX_AMOUNT)))
        .collect()
}

/// Whether converting the message would give `known` again.
pub(crate) fn same_resources(message: Option<&si::Resource>, known: &Resources) -> bool {
    amounts(message).eq(known.iter().map(|(resource, amount)| (resource.as_str(), amount)))
}

fn amounts(message: Option<&si::Resource>) -> impl Iterator<Item = (&str, i64)> {
    let quantities = message.map(|message| message.resources.iter()).unwrap_or_default();
    quantities.map(|(resource, quantity)| (resource.as_str(), quantity.value))
}

pub(crate) fn resource_message(resources: &Resources) -> si::Resource {
    let mut message = si::Resource::default();
    for (resource, value) in resources.iter() {
        message.resources.insert(resource.as_str().into(), si::Quantity { value });
    }
    message
}

pub(crate) fn taints(messages: &[pb::Taint]) -> Result<Vec<Taint>, Invalid> {
    list(messages, MAX_LIST_ITEMS, "taints", |taint| {
        let key = id(&taint.key, "taint key")?;
        let effect = taint_effect(taint.effect)?
            .ok_or_else(|| Invalid(format!("taint {key} has no effect")))?;
        Ok(Taint { key, value: name(&taint.value, "taint value")?, effect })
    })
}

fn taint_effect(number: i32) -> Result<Option<TaintEffect>, Invalid> {
    match pb::TaintEffect::try_from(number) {
        Ok(pb::TaintEffect::Unspecified) => Ok(None),
        Ok(pb::TaintEffect::NoSchedule) => Ok(Some(TaintEffect::NoSchedule)),
        Ok(pb::TaintEffect::PreferNoSchedule) => Ok(Some(TaintEffect::PreferNoSchedule)),
        Ok(pb::TaintEffect::NoExecute) => Ok(Some(TaintEffect::NoExecute)),
        Err(_) => Err(Invalid::unknown("taint effect", number)),
    }
}

pub(crate) fn taint_message(taint: &Taint) -> pb::Taint {
    let effect = match taint.effect {
        TaintEffect::NoSchedule => pb::TaintEffect::NoSchedule,
        TaintEffect::PreferNoSchedule => pb::TaintEffect::PreferNoSchedule,
        TaintEffect::NoExecute => pb::TaintEffect::NoExecute,
    };
    pb::Taint { key: taint.key.to_string(), value: taint.value.to_string(), effect: effect.into() }
}

/// `SCHEDULING_FAILED_ON_RM`, which YuniKorn's shim takes from a later revision of si.v1.
const BIND_FAILED: i32 = 5;

pub(crate) fn release_kind(number: i32) -> Result<ReleaseKind, Invalid> {
    use si::TerminationType as Type;
    match Type::try_from(number) {
        Ok(Type::UnknownTerminationType | Type::StoppedByRm) => Ok(ReleaseKind::Stopped),
        Ok(Type::Timeout) => Ok(ReleaseKind::Timeout),
        Ok(Type::PreemptedByScheduler) => Ok(ReleaseKind::Preempted),
        Ok(Type::PlaceholderReplaced) => Ok(ReleaseKind::PlaceholderReplaced),
        Err(_) if number == BIND_FAILED => Ok(ReleaseKind::BindFailed),
        Err(_) => Err(Invalid::unknown("termination type", number)),
    }
}

pub(crate) fn termination_type(kind: ReleaseKind) -> i32 {
    match kind {
        ReleaseKind::Stopped => si::TerminationType::StoppedByRm.into(),
        ReleaseKind::Timeout => si::TerminationType::Timeout.into(),
        ReleaseKind::Preempted | ReleaseKind::PastBudget => {
            si::TerminationType::PreemptedByScheduler.into()
        }
        ReleaseKind::PlaceholderReplaced => si::TerminationType::PlaceholderReplaced.into(),
        ReleaseKind::BindFailed => BIND_FAILED,
    }
}
