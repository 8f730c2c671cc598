//! Maps of resource quantities, in YuniKorn's notation, which is stricter than Kubernetes'.

use berth_engine::config::FlavorConfig;
use berth_engine::model::{Amount, Name, Resources};

use super::fields::{Fields, Located};
use super::problem::{Position, Report, closest, quote};

pub(super) const WELL_KNOWN: [&str; 5] =
    ["vcore", "memory", "pods", "nvidia.com/gpu", "ephemeral-storage"];

const UNITS: [&str; 13] = ["", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// The amounts under one key, each with its position.
#[derive(Clone, Default)]
pub(super) struct Amounts(Vec<(Name, Located<i64>)>);

impl Amounts {
    pub(super) fn read(
        fields: &Fields<'_>,
        key: &str,
        flavors: &[FlavorConfig],
        report: &mut Report,
    ) -> Self {
        let mut amounts = Vec::new();
        for (name, written) in fields.table(key, report) {
            check_name(name, flavors, report);
            let at = written.at;
            // A flavor is written in its resource's units.
            let flavor = flavors.iter().find(|flavor| flavor.name == name.value);
            match quantity(flavor.map_or(name.value, |it| &it.resource), written.value) {
                Ok(value) => {
                    if name.value == "memory" && (1..1_000_000).contains(&value) {
                        report.warn(
                            at,
                            format!(
                                "this is {value} bytes of memory; is a unit such as Mi missing?"
                            ),
                        );
                    }
                    amounts.push((name.value.into(), Located { at, value }));
                }
                Err(cause) => {
                    let (name, written) = (quote(name.value), quote(written.value));
                    report.error(at, format!("{written} is not a quantity of {name}: {cause}"));
                }
            }
        }
        Self(amounts)
    }

    pub(super) fn resources(&self) -> Resources {
        self.0.iter().map(|(name, amount)| (name.clone(), amount.value)).collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn has_positive(&self) -> bool {
        self.0.iter().any(|(_, amount)| amount.value > 0)
    }

    /// The amounts above `bound`, on the resources that it names.
    pub(super) fn above(&self, bound: &Resources) -> impl Iterator<Item = (Position, Excess<'_>)> {
        self.0.iter().filter_map(|(resource, Located { at, value })| {
            let bound = bound.get(resource).filter(|bound| value > bound)?;
            Some((*at, Excess { resource, amount: *value, bound }))
        })
    }

    /// Adds other amounts. A sum keeps the position of its last part.
    pub(super) fn add(&mut self, other: &Self) {
        for (name, part) in &other.0 {
            match self.0.binary_search_by(|(known, _)| known.cmp(name)) {
                Ok(found) => {
                    let sum = &mut self.0[found].1;
                    *sum = Located { at: part.at, value: sum.value.saturating_add(part.value) };
                }
                Err(gap) => self.0.insert(gap, (name.clone(), *part)),
            }
        }
    }
}

pub(super) struct Excess<'a> {
    resource: &'a str,
    amount: i64,
    bound: i64,
}

/// As in `vcore 12 > 10`.
impl std::fmt::Display for Excess<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let amount = |value| Amount { resource: self.resource, value };
        write!(
            f,
            "{} {} > {}",
            self.resource.escape_debug(),
            amount(self.amount),
            amount(self.bound)
        )
    }
}

pub(super) fn check_name(
    Located { at, value: name }: Located<&str>,
    flavors: &[FlavorConfig],
    report: &mut Report,
) {
    let known = Vec::from_iter(flavors.iter().map(|it| it.name.as_str()).chain(WELL_KNOWN));
    let meant = match name.to_ascii_lowercase().as_str() {
        _ if known.contains(&name) => None,
        "cpu" | "cpus" | "cores" => Some("vcore"),
        "mem" | "ram" => Some("memory"),
        _ => closest(name, &known),
    };
    if let Some(meant) = meant {
        let name = quote(name);
        report.warn(at, format!("{name} is a resource of its own, which pods do not ask for; did you mean `{meant}`?"));
    }
}

/// Parses digits, optional blanks and a unit. `vcore` is counted in thousandths.
fn quantity(resource: &str, text: &str) -> Result<i64, &'static str> {
    let text = text.trim_ascii();
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let cores = resource == "vcore";
    match unit.as_bytes().first() {
        Some(b'.' | b',') if cores => {
            return Err("write a whole number, or thousandths as in 500m");
        }
        Some(b'.' | b',') => {
            return Err("write a whole number, in a smaller unit if need be, as in 1536Mi");
        }
        Some(b'-') if digits.is_empty() => return Err("it cannot be negative"),
        _ if digits.is_empty() => return Err("it must start with a digit"),
        _ => {}
    }
    let unit = match unit.trim_ascii_start() {
        "m" if !cores => return Err("only vcore takes the unit m; megabytes are M or Mi"),
        unit if unit == "m" || UNITS.contains(&unit) => unit,
        _ => return Err("the units are k, M, G, T, P, E and Ki, Mi, Gi, Ti, Pi, Ei"),
    };
    let amount = berth_text::quantity::parse(&[digits, unit].concat(), if cores { 3 } else { 0 });
    amount.and_then(|amount| amount.try_into().ok()).ok_or("it does not fit in 64 bits")
}
