//! Damage to bytes, which tries a parser's syntax, and to values, which gets past it.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{percent, pick};

#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "", " ", "\n", "\r\n", "\t", "\0", "\u{feff}", "\u{1b}[2J", "é", "İ", "ß", "日本", "🦀", "\u{202e}",
    "---\n", "...\n", ": ", "- ", "? ", "[", "]", "{", "}", ",", "\"", "'", "\\", "\\u0000", "\\ud800",
    "#", "&a ", "*a", "<<: ", "!!binary ", "|\n", ">-\n", "%YAML 1.1\n", "~", "null", "true", "*",
    ".", "..", "/", "=", ":", "@", "$", "(", "root", "root.", "-", "+", "0", "-1", "0.5", "0x1F", ".nan",
    "m", "Ki", "Ei", "E", "e-9", "1e400", "s", "h", "2147483647", "4294967296", "9223372036854775807",
    "-9223372036854775808", "18446744073709551616", "9999999999999999999999999999999999999999",
    "8Ei", "9223372036854775807m", "2562047h", "0001-01-01T00:00:00Z", "9999-12-30T00:00:00Z",
];

pub fn bytes(rng: &mut Rng, seed: &[u8]) -> Vec<u8> {
    let mut bytes = seed.to_vec();
    for _ in 0..pick(rng, &[1, 1, 1, 2, 3, 8]) {
        let start = rng.usize(..=bytes.len());
        let end = (start + pick(rng, &[0, 0, 1, 1, 2, 8, 60])).min(bytes.len());
        let replacement = match rng.u32(..40) {
            0 => return bytes[..start].to_vec(),
            1 => return utf16(rng, &bytes),
            2 => pick(rng, TOKENS).repeat(300).into_bytes(),
            3..8 => Vec::new(),
            8..12 => vec![rng.u8(..)],
            12..20 => {
                seed.iter().skip(rng.usize(..=seed.len())).take(rng.usize(..80)).copied().collect()
            }
            _ => pick(rng, TOKENS).into(),
        };
        bytes.splice(start..end, replacement);
    }
    bytes
}

/// Whole, or cut short by a byte.
fn utf16(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let text = format!("\u{feff}{}", String::from_utf8_lossy(bytes));
    let unit = if rng.bool() { u16::to_le_bytes } else { u16::to_be_bytes };
    let mut encoded: Vec<u8> = text.encode_utf16().flat_map(unit).collect();
    encoded.truncate(encoded.len() - rng.usize(..2));
    encoded
}

pub fn text(rng: &mut Rng, seed: &str) -> String {
    String::from_utf8_lossy(&bytes(rng, seed.as_bytes())).into_owned()
}

/// A few changes that mostly keep each field's type. A string that holds JSON is changed as JSON.
pub fn value(rng: &mut Rng, seed: &Value) -> Value {
    let mut changed = seed.clone();
    let mut pointers = Vec::new();
    list_pointers(seed, "", &mut pointers);
    for _ in 0..pick(rng, &[1, 1, 2, 3, 5]) {
        let [target, other] = [(); 2].map(|()| &pointers[rng.usize(..pointers.len())]);
        if let (Some(target), Some(other)) = (changed.pointer_mut(target), seed.pointer(other)) {
            change(rng, target, other);
        }
    }
    changed
}

fn list_pointers(value: &Value, at: &str, all: &mut Vec<String>) {
    all.push(at.to_owned());
    for (key, member) in value.as_object().into_iter().flatten() {
        list_pointers(member, &format!("{at}/{}", key.replace('~', "~0").replace('/', "~1")), all);
    }
    for (index, element) in value.as_array().into_iter().flatten().enumerate() {
        list_pointers(element, &format!("{at}/{index}"), all);
    }
}

fn change(rng: &mut Rng, target: &mut Value, other: &Value) {
    if percent(rng, 12) {
        let strangers = [json!(null), json!([]), json!({}), json!(1.5), json!("x"), other.clone()];
        *target = rng.choice(strangers).unwrap_or_default();
        return;
    }
    match target {
        Value::Null => *target = other.clone(),
        Value::Bool(flag) => *flag = !*flag,
        Value::Number(number) => {
            let edges = [0, 1, 2, 3, 7, -1, 101, i32::MAX.into(), i32::MIN.into(), i64::MAX];
            *number = pick(rng, &edges).into();
        }
        Value::String(string) => {
            let inner = serde_json::from_str(string).ok().filter(|it: &Value| !it.is_number());
            *string = match (inner, other.as_str(), rng.u32(..3)) {
                (Some(inner), _, 0..2) => value(rng, &inner).to_string(),
                (_, Some(other), 0) => other.to_owned(),
                (_, _, 1) => pick(rng, TOKENS).to_owned(),
                _ => text(rng, string),
            };
        }
        Value::Array(elements) => match rng.choice(0..elements.len()) {
            Some(at) if rng.bool() => drop(elements.remove(at)),
            Some(at) => elements.push(elements[at].clone()),
            None => elements.push(other.clone()),
        },
        Value::Object(members) => {
            let key = rng.choice(members.keys()).cloned().unwrap_or_default();
            let member = members.remove(&key).unwrap_or_default();
            if rng.bool() {
                members.insert(text(rng, &key), member);
            }
        }
    }
}

/// A YAML or JSON document, damaged in either way.
pub fn document(rng: &mut Rng, text: &str, parsed: &Value) -> Vec<u8> {
    match rng.u32(..4) {
        0 => bytes(rng, text.as_bytes()),
        1 => bytes(rng, parsed.to_string().as_bytes()),
        _ => value(rng, parsed).to_string().into_bytes(),
    }
}

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}
