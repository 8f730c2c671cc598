//! The amounts that devices offer and claims ask for.

use std::fmt;

/// A Kubernetes quantity, in billionths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(pub(crate) i128);

const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

impl Quantity {
    pub(crate) const UNIT: i128 = 1_000_000_000;
    /// Above any 64-bit number of units, and low enough that sums of many do not overflow.
    const MAX: i128 = 1 << 100;

    pub fn of(units: i64) -> Self {
        Self(i128::from(units) * Self::UNIT)
    }

    pub fn billionths(self) -> i128 {
        self.0
    }

    /// Reads text such as `40Gi`, `0.5` or `1e3`. What is finer than a billionth is rounded up.
    pub fn parse(text: &str) -> Option<Self> {
        berth_text::quantity::parse(text, 9).map(|it| Self(it.clamp(-Self::MAX, Self::MAX)))
    }
}

/// Exactly, in the largest unit that divides it.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimal = (0..).zip(DECIMAL).map(|(place, suffix)| (1000_i128.pow(place), suffix));
        let binary = (0..).zip(BINARY).map(|(place, suffix)| (Self::UNIT << (10 * place), suffix));
        let exact = decimal.chain(binary).filter(|(unit, _)| self.0 != 0 && self.0 % unit == 0);
        let (unit, suffix) = exact.max().unwrap_or((1, ""));
        write!(f, "{}{suffix}", self.0 / unit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantity_keeps_its_value_through_text() {
        let cases = [
            ("40Gi", "40Gi"),
            ("1.5Gi", "1536Mi"),
            ("0.5", "500m"),
            ("-.25", "-250m"),
            ("1e3", "1k"),
            ("2E", "2E"),
            ("1e-12", "1n"),
            ("0Mi", "0"),
        ];
        for (text, shown) in cases {
            assert_eq!(Quantity::parse(text).unwrap().to_string(), shown);
            assert_eq!(Quantity::parse(shown), Quantity::parse(text));
        }
        for text in ["", "Gi", "1GB", "1.2.3", ".-5", "1e", "1 Gi", "1e99999999999"] {
            assert_eq!(Quantity::parse(text), None, "{text}");
        }
        assert!(Quantity::parse("1e300") > Some(Quantity::of(i64::MAX)));
    }
}
