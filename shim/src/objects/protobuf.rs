//! Shows a protobuf message to serde as the JSON that Kubernetes would have sent in its place, so
//! that one set of types serves both encodings. prost decodes it, into the structs that `build.rs` generates.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use jiff::Timestamp;
use prost::encoding::{DecodeContext, WireType};
use prost::{DecodeError, Message};
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error as _, IntoDeserializer, Visitor};
use serde_json::Error;
use smol_str::{SmolStr, ToSmolStr, format_smolstr};

use super::{Kind, Unknown};

#[allow(non_snake_case, reason = "the fields have their names in JSON")]
mod generated {
    use super::*;

    include!(concat!(env!("OUT_DIR"), "/kubernetes.rs"));
}

type Reader = fn(&[u8]) -> Result<Decoded, DecodeError>;

impl Kind {
    /// Whether Berth reads it as protobuf. Custom resources have no such form.
    pub(crate) fn has_protobuf(self) -> bool {
        self.reader().is_some()
    }

    fn reader(self) -> Option<Reader> {
        let (_, reader) = generated::READERS.iter().find(|(name, _)| *name == self.name())?;
        self.api_version().ends_with("v1").then_some(*reader)
    }
}

/// An object, decoded as far as the schema goes.
pub(crate) struct Decoded(Box<dyn Field>);

fn read<T: Schema + 'static>(bytes: &[u8]) -> Result<Decoded, DecodeError> {
    Ok(Decoded(Box::new(Open::<T>::decode(bytes)?)))
}

impl Decoded {
    pub(crate) fn new(kind: Kind, bytes: &[u8]) -> Result<Self, Error> {
        let read = kind.reader().ok_or_else(|| Error::custom("protobuf was not asked for"))?;
        read(bytes).map_err(Error::custom)
    }

    pub(crate) fn as_json(&self) -> impl Deserializer<'_, Error = Error> {
        self.0.to_json()
    }
}

/// A generated struct that is an object in JSON.
trait Schema: Message + Default {
    /// The highest number that a known Kubernetes gives a field of it.
    const LAST: u32;

    fn to_json<'a>(&'a self, newer: &'a [SmolStr]) -> Json<'a>;
}

/// A message, with a note of the fields that a newer Kubernetes has added to it.
#[derive(Debug, Default, PartialEq)]
struct Open<T> {
    known: T,
    newer: Vec<SmolStr>,
}

impl<T: Schema> Message for Open<T> {
    fn merge_field(
        &mut self,
        number: u32,
        wire_type: WireType,
        bytes: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        // Go writes a field that is not a pointer even when it is empty, as a key and a zero.
        let has_prefix = matches!(wire_type, WireType::Varint | WireType::LengthDelimited);
        let is_empty = has_prefix && bytes.chunk().first() == Some(&0);
        if number > T::LAST && !is_empty && self.newer.len() < Unknown::MOST {
            self.newer.push(format_smolstr!("field-{number}"));
            self.newer.dedup();
        }
        self.known.merge_field(number, wire_type, bytes, context)
    }

    fn encode_raw(&self, bytes: &mut impl BufMut) {
        self.known.encode_raw(bytes);
    }

    fn encoded_len(&self) -> usize {
        self.known.encoded_len()
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

enum Json<'a> {
    Null,
    Bool(bool),
    Number(i64),
    Text(&'a str),
    Time(i64),
    Unparsed(&'a [u8]),
    List(Vec<Self>),
    Object(Vec<(&'a str, Self)>),
}

/// What a message's field holds. An empty list or map is null, since the wire cannot tell them apart.
trait Field {
    fn to_json(&self) -> Json<'_>;
}

fn object<'a>(fields: &[(&'a str, &'a dyn Field)], newer: &'a [SmolStr]) -> Json<'a> {
    let mut entries = Vec::with_capacity(fields.len());
    for &(name, field) in fields {
        match (name, field.to_json()) {
            (_, Json::Null) => {}
            ("inline", Json::Object(inner)) => entries.extend(inner),
            entry => entries.push(entry),
        }
    }
    entries.extend(newer.iter().map(|name| (name.as_str(), Json::Bool(true))));
    Json::Object(entries)
}

macro_rules! fields {
    ($($(<$item:ident: $bound:ident>)? for $type:ty, |$it:ident| $json:expr;)+) => {$(
        impl$(<$item: $bound>)? Field for $type {
            fn to_json(&self) -> Json<'_> {
                let $it = self;
                $json
            }
        }
    )+};
}

fields! {
    for bool, |it| Json::Bool(*it);
    for i32, |it| Json::Number((*it).into());
    for i64, |it| Json::Number(*it);
    for String, |it| Json::Text(it);
    for Vec<u8>, |it| Json::Unparsed(it);
    for generated::Time, |it| it.seconds.map_or(Json::Null, Json::Time);
    for generated::Quantity, |it| it.string.to_json();
    for generated::FieldsV1, |it| it.raw.to_json();
    for generated::RawExtension, |it| it.raw.to_json();
    for generated::IntOrString, |it| match it.r#type.unwrap_or(0) {
        0 => it.intVal.to_json(),
        _ => it.strVal.to_json(),
    };
    <T: Schema> for Open<T>, |it| it.known.to_json(&it.newer);
    <T: Field> for Option<T>, |it| it.as_ref().map_or(Json::Null, T::to_json);
    <T: Field> for Vec<T>, |it| match it.is_empty() {
        true => Json::Null,
        false => Json::List(it.iter().map(T::to_json).collect()),
    };
    <T: Field> for BTreeMap<String, T>, |it| match it.is_empty() {
        true => Json::Null,
        false => Json::Object(it.iter().map(|(key, value)| (&**key, value.to_json())).collect()),
    };
}

impl<'de> Deserializer<'de> for Json<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Null => visitor.visit_unit(),
            Self::Bool(value) => visitor.visit_bool(value),
            Self::Number(value) => visitor.visit_i64(value),
            Self::Text(text) => visitor.visit_borrowed_str(text),
            Self::Time(seconds) => {
                let time = Timestamp::from_second(seconds).map_err(Error::custom)?;
                visitor.visit_str(&time.to_smolstr())
            }
            Self::Unparsed(json) => {
                let json = str::from_utf8(json).map_err(Error::custom)?;
                serde_json::Deserializer::from_str(json).deserialize_any(visitor)
            }
            Self::List(items) => visitor.visit_seq(SeqDeserializer::new(items.into_iter())),
            Self::Object(entries) => visitor.visit_map(MapDeserializer::new(entries.into_iter())),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier
    }
}

impl<'de> IntoDeserializer<'de, Error> for Json<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

#[cfg(test)]
mod tests {
    use regex::Regex;

    use super::*;
    use crate::objects::Object;

    #[test]
    fn the_schema_has_every_field_that_is_read_of_its_kinds() {
        let sources = [
            include_str!("pod.rs"),
            include_str!("meta.rs"),
            include_str!("image.rs"),
            include_str!("cluster.rs"),
            include_str!("storage.rs"),
            include_str!("devices.rs"),
            include_str!("workloads/job.rs"),
            include_str!("workloads/stateful_set.rs"),
        ];
        let of_other_kinds =
            ["data", "binaryData", "deviceSelector", "taint", "jobTemplate", "active"];
        let key = Regex::new(r#""(\w+)" => \w+: "#).unwrap();
        let keys = sources.iter().flat_map(|it| key.captures_iter(it)).map(|it| it[1].to_owned());
        let is_known = |key: &str| include_str!("kubernetes.proto").contains(&format!(" {key} = "));
        let missing: Vec<_> = keys.filter(|key| !is_known(key)).collect();
        assert!(missing.iter().all(|it| of_other_kinds.contains(&&**it)), "{missing:?}");
    }

    #[test]
    fn a_field_of_a_newer_kubernetes_is_named_by_number_unless_it_is_empty() {
        #[derive(Message)]
        struct Spec {
            #[prost(string, tag = 6)]
            dns_policy: String,
            #[prost(string, tag = 10)]
            node_name: String,
            #[prost(string, optional, tag = 90)]
            unset: Option<String>,
            #[prost(string, tag = 91)]
            set: String,
        }
        #[derive(Message)]
        struct Pod {
            #[prost(message, optional, tag = 2)]
            spec: Option<Spec>,
        }
        let [dns_policy, node_name, unset, set] = ["None", "n1", "", "x"].map(String::from);
        let pod = Pod { spec: Some(Spec { dns_policy, node_name, unset: Some(unset), set }) };
        let decoded = Decoded::new(Kind::Pod, &pod.encode_to_vec()).unwrap();
        let object = Object::decode(Kind::Pod, decoded.as_json()).unwrap();
        assert_eq!(object.downcast::<crate::objects::Pod>().unwrap().node(), Some("n1"));
        assert_eq!(Vec::from_iter(object.unknown_fields()), ["spec.field-91"]);
    }
}
