//! Queue properties: their values, and which pass from parent to child.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::Name;

/// Every property that Berth reads.
pub const PROPERTY_NAMES: [&str; 17] = [
    "application.sort.policy",
    "application.sort.priority",
    "application.unschedasks.backoff",
    "application.unschedasks.backoff.delay",
    "fairshare.halflife",
    "fairshare.weight",
    "paused",
    "preemption.budgetgrace",
    "preemption.delay",
    "preemption.minruntime",
    "preemption.policy",
    "preemption.priority",
    "preemption.reclaim",
    "priority.offset",
    "priority.policy",
    "quota.hold.delay",
    "quota.preemption.delay",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PropertyError {
    #[error("there is no such property")]
    Unknown,
    #[error("expected {0}")]
    Expected(&'static str),
}

/// Whether a queue would act on this property. One that it would not is kept, and has no effect.
pub fn check_property(key: &str, value: &str) -> Result<(), PropertyError> {
    Properties::default().set(key, value)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum PreemptionPolicy {
    #[default]
    Default,
    Fence,
    Disabled,
}

/// A queue's effective properties, after inheritance.
#[derive(Clone, Debug, Default)]
pub(crate) struct Properties {
    /// Its applications go by share, not by age.
    pub(crate) fair: bool,
    /// Among its children, priority only breaks ties.
    pub(crate) priority_second: bool,
    /// `fairshare.halflife`: its children, or its users, go by past usage. Inherited, by dynamic queues too.
    pub(crate) half_life: Option<Duration>,
    /// `fairshare.weight`, among its siblings.
    pub(crate) weight: Option<f64>,
    /// It starts no work, and nor does any queue below it.
    pub(crate) paused: bool,
    pub(crate) priority_fence: bool,
    pub(crate) priority_offset: i32,
    pub(crate) preemption_policy: PreemptionPolicy,
    /// `preemption.delay`; `None` if unset, since the default depends on the kind of preemption.
    pub(crate) preemption_delay: Option<Duration>,
    /// `preemption.priority: enabled`. Inherited, by dynamic queues too.
    pub(crate) priority_preemption: bool,
    /// `preemption.minruntime`: a pod is no victim until it has run this long. Inherited, by dynamic queues too.
    pub(crate) min_run_time: Duration,
    /// `preemption.reclaim: lower-priority`. Inherited, by dynamic queues too.
    pub(crate) reclaims_lower_only: bool,
    /// `preemption.budgetgrace`, with `Duration::MAX` for `never`. Inherited, by dynamic queues too.
    pub(crate) budget_grace: Option<Duration>,
    /// `quota.hold.delay`, likewise.
    pub(crate) quota_hold_delay: Option<Duration>,
    pub(crate) quota_preemption_delay: Option<Duration>,
}

impl Properties {
    /// Whether the order within it changes as pods start and end.
    pub(crate) fn orders_by_usage(&self) -> bool {
        self.fair || self.half_life.is_some()
    }

    pub(crate) fn parse(written: &BTreeMap<Name, Name>) -> Self {
        let mut properties = Self::default();
        for (key, value) in written {
            // A bad value leaves the default. The queue file's reader has warned of it.
            let _ = properties.set(key, value);
        }
        properties
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), PropertyError> {
        use PropertyError::Expected;
        let word = value.to_ascii_lowercase();
        let switch = |on, off, expected| {
            if word == on || word == off { Ok(word == on) } else { Err(Expected(expected)) }
        };
        let enabled = || switch("enabled", "disabled", "enabled or disabled");
        let duration = || parse_duration(value).ok_or(Expected("a duration such as 90s or 1h30m"));
        let or_never = || {
            let length = if word == "never" { Some(Duration::MAX) } else { parse_duration(value) };
            length.ok_or(Expected("a duration such as 10m, or never"))
        };
        let positive = || match duration()? {
            Duration::ZERO => Err(Expected("a duration above zero")),
            duration => Ok(duration),
        };
        match key {
            "application.sort.policy" => {
                self.fair = word != "stateaware" && switch("fair", "fifo", "fifo or fair")?;
            }
            "application.sort.priority" => self.priority_second = !enabled()?,
            "fairshare.halflife" => {
                let expected = Expected("a duration such as 12h or 168h, or 0 for none");
                self.half_life =
                    Some(parse_duration(value).ok_or(expected)?).filter(|it| !it.is_zero());
            }
            "fairshare.weight" => {
                let weight = value.parse().ok().filter(|it: &f64| it.is_normal() && *it > 0.0);
                self.weight = Some(weight.ok_or(Expected("a number above zero"))?);
            }
            "paused" => self.paused = switch("true", "false", "true or false")?,
            "priority.policy" => {
                self.priority_fence = switch("fence", "default", "default or fence")?;
            }
            "priority.offset" => {
                self.priority_offset = value.parse().map_err(|_| Expected("a 32-bit integer"))?;
            }
            "preemption.policy" => {
                self.preemption_policy = match word.as_str() {
                    "default" => PreemptionPolicy::Default,
                    "fence" => PreemptionPolicy::Fence,
                    "disabled" => PreemptionPolicy::Disabled,
                    _ => return Err(Expected("default, fence or disabled")),
                };
            }
            "preemption.delay" => self.preemption_delay = Some(positive()?),
            "preemption.priority" => self.priority_preemption = enabled()?,
            "preemption.minruntime" => self.min_run_time = duration()?,
            "preemption.reclaim" => {
                self.reclaims_lower_only =
                    switch("lower-priority", "any", "any or lower-priority")?;
            }
            "preemption.budgetgrace" => self.budget_grace = Some(or_never()?),
            "quota.hold.delay" => self.quota_hold_delay = Some(or_never()?),
            "quota.preemption.delay" => {
                self.quota_preemption_delay = Some(duration()?).filter(|delay| !delay.is_zero());
            }
            // These two ration retries. A blocked ask sleeps here, so there are none to ration.
            "application.unschedasks.backoff" => {
                value.parse::<u64>().map_err(|_| Expected("a count"))?;
            }
            "application.unschedasks.backoff.delay" => {
                positive()?;
            }
            _ => return Err(PropertyError::Unknown),
        }
        Ok(())
    }
}

/// A queue's own properties over those that it takes from its parent.
pub(crate) fn inherit(
    parent: &BTreeMap<Name, Name>,
    own: &BTreeMap<Name, Name>,
    dynamic: bool,
) -> BTreeMap<Name, Name> {
    let passes = |(key, value): &(&Name, &Name)| match key.as_str() {
        "preemption.priority" | "preemption.minruntime" | "quota.hold.delay" => true,
        "preemption.reclaim" | "preemption.budgetgrace" | "fairshare.halflife" => true,
        _ if dynamic => false,
        "paused" | "priority.policy" | "priority.offset" | "fairshare.weight" => false,
        "preemption.policy" => value.eq_ignore_ascii_case("disabled"),
        _ => true,
    };
    let mut merged = BTreeMap::new();
    merged.extend(parent.iter().filter(passes).chain(own).map(|(k, v)| (k.clone(), v.clone())));
    merged
}

/// Go's syntax, less negative durations.
fn parse_duration(text: &str) -> Option<Duration> {
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    let numeric = |character: char| character.is_ascii_digit() || character == '.';
    let mut nanoseconds = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|character| !numeric(character))?);
        let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
        let unit = match unit {
            "ns" => 1.0,
            "us" | "µs" | "μs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return None,
        };
        nanoseconds += number.parse::<f64>().ok()? * unit;
        if tail.is_empty() {
            let fits = nanoseconds < i64::MAX as f64;
            return fits.then(|| Duration::from_nanos(nanoseconds.round() as u64));
        }
        rest = tail;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_follow_go() {
        for (text, milliseconds) in
            [("90s", 90_000), ("1h30m", 5_400_000), ("1.5s", 1_500), ("0", 0)]
        {
            assert_eq!(parse_duration(text), Some(Duration::from_millis(milliseconds)), "{text}");
        }
        for text in ["", "30", "s", "-1s", "1d", "1h30", "1 s", "1..2s", "99999999999h"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }
}
