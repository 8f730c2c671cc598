//! Damage to bytes, which tries a parser's syntax, and to values, which gets past it.

use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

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

/// Where, how many bytes go, and what comes in their place.
type Splice = (Index, usize, Vec<u8>);

fn splices(valid: &[u8]) -> impl Strategy<Value = Vec<Splice>> + use<> {
    let valid = Bytes::copy_from_slice(valid);
    let part = move |(start, length): (Index, usize)| {
        valid[start.index(valid.len() + 1)..].iter().take(length).copied().collect()
    };
    let inserted = prop_oneof![
        5 => Just(Vec::new()),
        20 => select(TOKENS).prop_map(Vec::from),
        4 => vec(any::<u8>(), 1),
        8 => (any::<Index>(), 0..80usize).prop_map(part),
        1 => select(TOKENS).prop_map(|token| token.repeat(300).into()),
    ];
    let removed = prop_oneof![39 => select(&[0, 0, 1, 1, 2, 8, 60][..]), 1 => Just(usize::MAX)];
    vec((any::<Index>(), removed, inserted), 1..4)
}

fn spliced(valid: &[u8], splices: &[Splice]) -> Vec<u8> {
    let mut bytes = valid.to_vec();
    for (start, removed, inserted) in splices {
        let start = start.index(bytes.len() + 1);
        bytes.splice(start..start + (bytes.len() - start).min(*removed), inserted.clone());
    }
    bytes
}

/// Replaces a few runs of bytes.
pub fn bytes(valid: &[u8]) -> BoxedStrategy<Bytes> {
    let copy = valid.to_vec();
    splices(valid).prop_map(move |splices| spliced(&copy, &splices).into()).boxed()
}

/// As [`bytes`], and the result is still text.
pub fn text(valid: &str) -> BoxedStrategy<String> {
    bytes(valid.as_bytes()).prop_map(|bytes| String::from_utf8_lossy(&bytes).into()).boxed()
}

/// Damages any one of these texts.
pub fn text_among(valid: &'static [&'static str]) -> impl Strategy<Value = String> {
    select(valid).prop_flat_map(text)
}

/// Damages a YAML or JSON document as bytes or as a value, or saves it as UTF-16, perhaps cut short.
pub fn document(valid: &str) -> BoxedStrategy<Bytes> {
    let parsed = crate::yaml(valid);
    let utf16 = |(text, is_big_endian, lost): (String, bool, usize)| {
        let unit = if is_big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
        let bytes: Bytes = format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect();
        bytes.slice(..bytes.len() - lost)
    };
    prop_oneof![
        10 => bytes(valid.as_bytes()),
        10 => bytes(parsed.to_string().as_bytes()),
        20 => value(&parsed).prop_map(|value| value.to_string().into()),
        1 => (text(valid), any::<bool>(), 0..2usize).prop_map(utf16),
    ]
    .boxed()
}

/// Makes a few changes that mostly keep each field's type. JSON in a string is changed as JSON.
pub fn value(valid: &Value) -> BoxedStrategy<Value> {
    let valid = valid.clone();
    let change = (any::<[Index; 3]>(), 0..25u8, splices(&[]));
    let apply = move |changes: Vec<_>| {
        let mut damaged = valid.clone();
        changes.iter().for_each(|it| apply(it, &mut damaged));
        damaged
    };
    vec(change, 1..4).prop_map(apply).boxed()
}

/// The part to change, a part to borrow from and a choice within the first; the way to change it;
/// and the damage to any text.
type Change = ([Index; 3], u8, Vec<Splice>);

fn apply(([target, donor, choice], way, splices): &Change, whole: &mut Value) {
    let mut pointers = Vec::new();
    list_pointers(whole, "", &mut pointers);
    let other = whole.pointer(donor.get::<String>(&pointers)).unwrap().clone();
    let target = whole.pointer_mut(target.get::<String>(&pointers)).unwrap();
    let damaged = |text: &str| String::from_utf8_lossy(&spliced(text.as_bytes(), splices)).into();
    match target {
        _ if *way >= 22 => {
            let strangers = [json!(null), json!([]), json!({}), json!(1.5), json!("x"), other];
            *target = choice.get(&strangers).clone();
        }
        Value::Null => *target = other,
        Value::Bool(flag) => *flag = !*flag,
        Value::Number(number) => {
            let edges = [0, 1, 2, 3, 7, -1, 101, i32::MAX.into(), i32::MIN.into(), i64::MAX];
            *number = (*choice.get(&edges)).into();
        }
        Value::String(string) => {
            let inner = serde_json::from_str(string).ok().filter(|it: &Value| !it.is_number());
            *string = match (inner, other.as_str(), way % 3) {
                (Some(mut inner), _, 0..2) => {
                    apply(&([*choice, *donor, splices[0].0], *way, splices.clone()), &mut inner);
                    inner.to_string()
                }
                (_, Some(other), 0) => other.to_owned(),
                (_, _, 1) => choice.get(TOKENS).to_string(),
                _ => damaged(string),
            };
        }
        Value::Array(elements) if elements.is_empty() => elements.push(other),
        Value::Array(elements) if way % 2 == 0 => {
            drop(elements.remove(choice.index(elements.len())))
        }
        Value::Array(elements) => elements.push(choice.get(elements).clone()),
        Value::Object(members) => {
            let key = members.keys().nth(choice.index(members.len().max(1))).cloned();
            let (key, member) = key.and_then(|it| members.remove_entry(&it)).unwrap_or_default();
            if way % 2 == 0 {
                members.insert(damaged(&key), member);
            }
        }
    }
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
