//! Kubernetes quantities, in exact integers.

use std::fmt;
use std::str::FromStr;

use serde::de::{self, Deserialize, Deserializer, Visitor};
use smol_str::{SmolStr, ToSmolStr};

/// An amount in thousandths, rounded away from zero as the API server rounds resource lists.
///
/// The API server stores amounts beyond 64 bits, so they decode, and fail when they are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i128);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum QuantityError {
    #[error("{0:?} is not a quantity such as 2, 500m, 1.5Gi or 1e9")]
    Malformed(String),
    #[error("the quantity is too large: it must fit in 64 bits")]
    Overflow,
    #[error("the quantity is negative")]
    Negative,
}

impl Quantity {
    pub fn from_units(units: i64) -> Self {
        Self(i128::from(units) * 1000)
    }

    pub fn from_millis(millis: i64) -> Self {
        Self(millis.into())
    }

    /// Whole units, rounded up.
    pub fn units(self) -> Result<i64, QuantityError> {
        self.divided_by(1000)
    }

    pub fn millis(self) -> Result<i64, QuantityError> {
        self.divided_by(1)
    }

    /// Whole units, for sizes that are only compared.
    pub fn clamped_units(self) -> i64 {
        self.units().unwrap_or(if self.0 < 0 { 0 } else { i64::MAX })
    }

    pub fn saturating_add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    fn divided_by(self, divisor: u128) -> Result<i64, QuantityError> {
        let millis = u128::try_from(self.0).map_err(|_| QuantityError::Negative)?;
        i64::try_from(millis.div_ceil(divisor)).map_err(|_| QuantityError::Overflow)
    }
}

impl serde::Serialize for Quantity {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 % 1000 {
            0 => out.collect_str(&(self.0 / 1000)),
            _ => out.collect_str(&format_args!("{}m", self.0)),
        }
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let millis = berth_text::quantity::parse(text.trim(), 3).map(Self);
        millis.ok_or_else(|| QuantityError::Malformed(text.chars().take(64).collect()))
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(QuantityVisitor).map(|(quantity, _)| quantity)
    }
}

/// A valid quantity as it is written, for amounts that may be finer than a thousandth.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QuantityText(pub SmolStr);

impl<'de> Deserialize<'de> for QuantityText {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(QuantityVisitor).map(|(_, text)| Self(text))
    }
}

struct QuantityVisitor;

impl Visitor<'_> for QuantityVisitor {
    type Value = (Quantity, SmolStr);

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a quantity such as 2, 500m, 1.5Gi or 1e9")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok((text.parse().map_err(E::custom)?, text.trim().into()))
    }

    fn visit_i64<E: de::Error>(self, units: i64) -> Result<Self::Value, E> {
        self.visit_str(&units.to_smolstr())
    }

    fn visit_u64<E: de::Error>(self, units: u64) -> Result<Self::Value, E> {
        self.visit_str(&units.to_smolstr())
    }

    // The shortest text that gives this float back is what its author wrote.
    fn visit_f64<E: de::Error>(self, units: f64) -> Result<Self::Value, E> {
        self.visit_str(&units.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn every_spelling_is_exact() {
        for (text, millis) in [
            ("0", 0),
            ("2", 2000),
            ("+2.", 2000),
            (" 007 ", 7000),
            (".5", 500),
            ("4100m", 4100),
            ("0.1m", 1),
            ("1500u", 2),
            ("1n", 1),
            ("1k", 1_000_000),
            ("1.5Gi", 1_610_612_736_000),
            ("0.1Ki", 102_400),
            ("12e3", 12_000_000),
            ("12E+3", 12_000_000),
            ("25e-2", 250),
            ("0e999999", 0),
            ("1e-999999", 1),
            ("1.000000000000000000000000000000000000000000001", 1001),
        ] {
            assert_eq!(quantity(text).millis(), Ok(millis), "{text}");
        }
        assert_eq!(quantity("1E").units(), Ok(1_000_000_000_000_000_000));
        assert_eq!(quantity("7Ei").units(), Ok(7 << 60));
        assert_eq!(quantity("9223372036854775807").units(), Ok(i64::MAX));
        assert_eq!(quantity("1001m").units(), Ok(2));
    }

    #[test]
    fn json_numbers_mean_what_was_written() {
        let parsed: Vec<Quantity> = serde_json::from_str("[2, 0.1, 1.1, 1e3]").unwrap();
        assert_eq!(parsed, ["2", "100m", "1100m", "1k"].map(quantity));
    }

    #[test]
    fn bad_amounts_are_errors() {
        for text in ["", ".", "Gi", "1K", "1GB", "1gi", "1 Gi", "1.2.3", "1e", "1e1.5", "--1", "１"]
        {
            assert!(matches!(text.parse::<Quantity>(), Err(QuantityError::Malformed(_))), "{text}");
        }
        for text in ["8Ei", "9223372036854775808", "1e2000000000"] {
            assert_eq!(quantity(text).units(), Err(QuantityError::Overflow), "{text}");
        }
        assert_eq!(quantity("10P").millis(), Err(QuantityError::Overflow));
        assert_eq!(quantity("-1n").units(), Err(QuantityError::Negative));
    }
}
