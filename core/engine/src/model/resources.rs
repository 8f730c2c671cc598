use std::fmt;

use super::Name;
use super::by_name::ByName;

/// Amounts by name, in si.v1's units: `vcore` in thousandths of a core, `memory` in bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources(ByName<i64>);

impl Resources {
    pub fn get(&self, name: &str) -> Option<i64> {
        self.iter().find(|(candidate, _)| *candidate == name).map(|(_, amount)| amount)
    }

    /// Sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&Name, i64)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Of repeated names, the first is kept.
impl<K: Into<Name>> FromIterator<(K, i64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (K, i64)>>(amounts: I) -> Self {
        Self(amounts.into_iter().map(|(name, amount)| (name.into(), amount)).collect())
    }
}

/// As in `2 cpu, 4Gi memory`.
impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, (name, value)) in self.iter().enumerate() {
            let separator = if position == 0 { "" } else { ", " };
            write!(f, "{separator}{} {}", Amount { resource: name, value }, kubernetes_name(name))?;
        }
        Ok(())
    }
}

/// The name by which a pod's author knows a resource.
pub fn kubernetes_name(resource: &str) -> &str {
    if resource == "vcore" { "cpu" } else { resource }
}

pub fn is_in_bytes(resource: &str) -> bool {
    matches!(resource, "memory" | "storage" | "ephemeral-storage")
        || resource.starts_with("hugepages-")
}

/// Displays as a Kubernetes quantity, without the resource's name.
#[derive(Clone, Copy, Debug)]
pub struct Amount<'a> {
    pub resource: &'a str,
    pub value: i64,
}

impl fmt::Display for Amount<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const BYTE_UNITS: [(i64, &str); 8] = [
            (1 << 40, "Ti"),
            (1_000_000_000_000, "T"),
            (1 << 30, "Gi"),
            (1_000_000_000, "G"),
            (1 << 20, "Mi"),
            (1_000_000, "M"),
            (1 << 10, "Ki"),
            (1_000, "k"),
        ];
        let (resource, value) = (self.resource, self.value);
        if resource == "vcore" {
            return if value % 1000 == 0 {
                write!(f, "{}", value / 1000)
            } else {
                write!(f, "{value}m")
            };
        }
        let in_bytes = is_in_bytes(resource);
        match BYTE_UNITS.iter().find(|(unit, _)| in_bytes && value != 0 && value % unit == 0) {
            Some((unit, suffix)) => write!(f, "{}{suffix}", value / unit),
            None => write!(f, "{value}"),
        }
    }
}
