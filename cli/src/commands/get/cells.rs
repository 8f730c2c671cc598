//! Amounts and times, for tables and for JSON.

use std::collections::BTreeMap;

use berth_engine::model::{Amount, kubernetes_name};
use berth_proto::berth::v1 as pb;
use berth_proto::si::v1 as si;
use jiff::Timestamp;
use serde_json::{Value, json};

pub(super) const NONE: &str = "<none>";

/// Lists the amounts by name. In si.v1's names and units.
pub(super) fn amounts(resource: Option<&si::Resource>) -> BTreeMap<&str, i64> {
    let quantities = resource.into_iter().flat_map(|resource| &resource.resources);
    quantities.map(|(name, quantity)| (name.as_str(), quantity.value)).collect()
}

/// Writes the amounts on a line. As in `cpu=2,memory=4Gi`.
pub(super) fn resources(resource: Option<&si::Resource>) -> String {
    let mut pairs: Vec<String> = amounts(resource)
        .into_iter()
        .map(|(name, value)| format!("{}={}", kubernetes_name(name), amount(name, value)))
        .collect();
    pairs.sort();
    list(pairs)
}

/// Writes an amount. Sizes that are no whole number of a large unit are rounded, since a table is for reading.
pub(super) fn amount(resource: &str, value: i64) -> String {
    const LONGEST_EXACT: usize = 6;
    let exact = Amount { resource, value }.to_string();
    let is_bytes = matches!(resource, "memory" | "storage" | "ephemeral-storage");
    let units = [(40, "Ti"), (30, "Gi"), (20, "Mi")];
    match units.into_iter().find(|(bits, _)| value >> bits > 0) {
        Some((bits, unit)) if is_bytes && exact.len() > LONGEST_EXACT => {
            format!("{:.1}{unit}", value as f64 / (1u64 << bits) as f64)
        }
        _ => exact,
    }
}

pub(super) fn list(items: impl IntoIterator<Item = String>) -> String {
    let joined = items.into_iter().collect::<Vec<_>>().join(",");
    if joined.is_empty() { NONE.to_owned() } else { joined }
}

pub(super) fn taint(taint: &pb::Taint) -> Value {
    json!({"key": taint.key, "value": taint.value, "effect": format!("{:?}", taint.effect())})
}

/// RFC 3339, or null for zero.
pub(super) fn timestamp(unix_nanos: i64) -> Value {
    json!(Timestamp::from_nanosecond(unix_nanos.into()).ok().filter(|_| unix_nanos != 0))
}

pub(super) fn age(unix_nanos: i64) -> String {
    span(Timestamp::now().as_second().saturating_sub(unix_nanos / 1_000_000_000))
}

fn span(seconds: i64) -> String {
    let (minutes, hours, days) = (seconds / 60, seconds / 3_600, seconds / 86_400);
    match () {
        () if seconds < 120 => format!("{}s", seconds.max(0)),
        () if minutes < 180 => format!("{minutes}m"),
        () if hours < 48 => format!("{hours}h"),
        () => format!("{days}d"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_spelled_as_in_a_manifest() {
        let resource = [("vcore", 1_500), ("memory", 4 << 30), ("nvidia.com/gpu", 0)];
        let resource: si::Resource = resource.into_iter().collect();
        assert_eq!(resources(Some(&resource)), "cpu=1500m,memory=4Gi,nvidia.com/gpu=0");
        assert_eq!(resources(None), NONE);
        assert_eq!(amount("memory", 16_393_252 << 10), "15.6Gi");
        assert_eq!(amount("example.com/tokens", 123_456_789), "123456789");
    }

    #[test]
    fn an_age_takes_the_largest_unit_that_keeps_it_useful() {
        let spans = [-3, 119, 120, 10_799, 10_800, 172_800].map(span);
        assert_eq!(spans, ["0s", "119s", "2m", "179m", "3h", "2d"]);
    }
}
