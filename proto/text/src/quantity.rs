//! Kubernetes' notation for amounts.

/// Reads text such as `40Gi`, `0.5` or `1e3`, in units of this many decimal places. What is finer is
/// rounded away from zero, and what is too large saturates.
pub fn parse(text: &str, places: u8) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return None;
    }
    let (power_of_two, power_of_ten) = scale(suffix)?;

    // Long multiplication from the last digit keeps any number of digits exact.
    let mut digits = whole.bytes().chain(fraction.bytes()).rev();
    let mut place = i64::from(power_of_ten) + i64::from(places) - fraction.len() as i64;
    let (mut amount, mut carry, mut inexact) = (0i128, 0u64, false);
    while let Some(digit) = digits.next().or((carry > 0).then_some(b'0')) {
        let product = (u64::from(digit - b'0') << power_of_two) + carry;
        let digit = i128::from(product % 10);
        carry = product / 10;
        if place < 0 {
            inexact |= digit != 0;
        } else {
            let weight = 10i128.saturating_pow(place.min(64) as u32);
            amount = amount.saturating_add(digit.saturating_mul(weight));
        }
        place += 1;
    }
    let amount = amount.saturating_add(inexact.into());
    Some(if text.starts_with('-') { -amount } else { amount })
}

/// The powers of two and of ten that a suffix stands for.
fn scale(suffix: &str) -> Option<(u32, i32)> {
    Some(match suffix {
        "n" => (0, -9),
        "u" => (0, -6),
        "m" => (0, -3),
        "" => (0, 0),
        "k" => (0, 3),
        "M" => (0, 6),
        "G" => (0, 9),
        "T" => (0, 12),
        "P" => (0, 15),
        "E" => (0, 18),
        "Ki" => (10, 0),
        "Mi" => (20, 0),
        "Gi" => (30, 0),
        "Ti" => (40, 0),
        "Pi" => (50, 0),
        "Ei" => (60, 0),
        _ => (0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
    })
}
