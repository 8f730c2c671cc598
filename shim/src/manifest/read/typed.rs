//! Decoding a YAML tree into typed objects, with the line and the field of each error.

use std::borrow::Cow;
use std::slice;

use berth_text::yaml::{Node, Pair, Value};
use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::Fault;

impl de::Error for Fault {
    fn custom<T: std::fmt::Display>(cause: T) -> Self {
        Self::unplaced(cause.to_string())
    }
}

impl Fault {
    /// The innermost place is kept, and the path grows outwards.
    fn within(mut self, step: &str, node: &Node) -> Self {
        self.line.get_or_insert(node.at.line);
        let dot = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        self.field = format!("{step:.100}{dot}{}", self.field);
        self
    }
}

/// A node as Kubernetes reads it.
pub(super) struct Typed<'t, 'a>(pub &'t Node<'a>);

impl<'de> Deserializer<'de> for Typed<'_, '_> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match &self.0.value {
            Value::Null => visitor.visit_unit(),
            Value::Plain(text) => match integer(text) {
                Some(number) => visitor.visit_i64(number),
                None if text.eq_ignore_ascii_case("true") => visitor.visit_bool(true),
                None if text.eq_ignore_ascii_case("false") => visitor.visit_bool(false),
                None => visitor.visit_str(text),
            },
            Value::Quoted(text) => visitor.visit_str(text),
            Value::List(items) => visitor.visit_seq(Items(items.iter().enumerate())),
            Value::Map(entries) => visitor.visit_map(Entries::new(entries, &[])),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        match &self.0.value {
            Value::Map(entries) => visitor.visit_map(Entries::new(entries, fields)),
            _ => self.deserialize_any(visitor),
        }
    }

    /// Kubernetes reads YAML 1.1, where `yes` and `on` are true as well.
    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let Value::Plain(text) = &self.0.value else { return self.deserialize_any(visitor) };
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "y" | "on" => visitor.visit_bool(true),
            "false" | "no" | "n" | "off" => visitor.visit_bool(false),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match &self.0.value {
            Value::Plain(text) => visitor.visit_str(text),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.0.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier
    }
}

/// Parses YAML 1.1's spellings of an integer, where a leading zero means octal.
fn integer(text: &str) -> Option<i64> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    if !digits.starts_with(|first: char| first.is_ascii_digit()) {
        return None;
    }
    let digits =
        if digits.contains('_') { digits.replace('_', "").into() } else { Cow::from(digits) };
    let (radix, digits) = match digits.split_at_checked(2) {
        Some(("0x", rest)) => (16, rest),
        Some(("0o", rest)) => (8, rest),
        Some(("0b", rest)) => (2, rest),
        _ if digits.starts_with('0') => (8, &*digits),
        _ => (10, &*digits),
    };
    let size = i64::try_from(u64::from_str_radix(digits, radix).ok()?).ok()?;
    Some(if text.starts_with('-') { -size } else { size })
}

struct Items<'t, 'a>(std::iter::Enumerate<slice::Iter<'t, Node<'a>>>);

impl<'de> SeqAccess<'de> for Items<'_, '_> {
    type Error = Fault;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Fault> {
        let Some((index, item)) = self.0.next() else { return Ok(None) };
        seed.deserialize(Typed(item))
            .map(Some)
            .map_err(|fault| fault.within(&format!("[{index}]"), item))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.0.len())
    }
}

struct Entries<'t, 'a> {
    rest: slice::Iter<'t, Pair<'a>>,
    current: Option<&'t Pair<'a>>,
    fields: &'static [&'static str],
}

impl<'t, 'a> Entries<'t, 'a> {
    fn new(entries: &'t [Pair<'a>], fields: &'static [&'static str]) -> Self {
        Self { rest: entries.iter(), current: None, fields }
    }
}

impl<'de> MapAccess<'de> for Entries<'_, '_> {
    type Error = Fault;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Fault> {
        self.current = self.rest.next();
        let Some(Pair { key, value, .. }) = self.current else { return Ok(None) };
        // Skipping these like other unknown fields would drop a rule without a word.
        let meant = self.fields.iter().find(|it| it.eq_ignore_ascii_case(key) && **it != *key);
        if let Some(field) = meant {
            return Err(Fault::unplaced(format!("it is spelled `{field}`")).within(key, value));
        }
        if key.starts_with('\u{a0}') {
            return Err(Fault::at(value.at.line, "indent with plain spaces, not no-break spaces"));
        }
        seed.deserialize(StrDeserializer::new(key)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Fault> {
        let Pair { key, value, .. } =
            self.current.ok_or_else(|| Fault::unplaced("a value has no key"))?;
        seed.deserialize(Typed(value)).map_err(|fault| fault.within(key, value))
    }
}
