//! Decoding as Kubernetes does it: unknown fields are skipped, and `null` is the same as absent.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use smol_str::{SmolStr, format_smolstr};

/// Declares structs whose fields are written `"jsonName" => rust_name: Type`.
///
/// A last line `_ => unknown: ["jsonName", …],` makes it note the names of all other fields but those.
///
/// serde's derive needs a wrapper on every field to accept `null`; this is also far less code.
macro_rules! objects {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$field_attribute:meta])* $key:literal => $field:ident: $type:ty,)+
            $(_ => $unknown:ident: [$($ignored:literal),* $(,)?],)?
        }
    )+) => {$(
        $(#[$attribute])*
        #[derive(Clone, Debug, Default, PartialEq)]
        $visibility struct $name {
            $($(#[$field_attribute])* pub $field: $type,)+
            $(pub $unknown: $crate::objects::Unknown,)?
        }

        impl $crate::objects::decode::Fields for $name {
            fn read_field<'de, A: serde::de::MapAccess<'de>>(
                &mut self,
                key: &str,
                map: &mut A,
            ) -> Result<bool, A::Error> {
                #[allow(unused_imports, reason = "some structs hold only lists")]
                use $crate::objects::decode::AlreadyFits;
                match key {
                    $($key => {
                        $crate::objects::decode::read_into(&mut self.$field, map)?;
                        self.$field.shrink_to_fit();
                    })+
                    $(_ if ![$($ignored,)* ""].contains(&key) => self.$unknown.read(key, map)?,)?
                    _ => return Ok(false),
                }
                Ok(true)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let visitor = $crate::objects::decode::FieldsVisitor(std::marker::PhantomData);
                input.deserialize_struct(stringify!($name), &[$($key),+], visitor)
            }
        }
    )+};
}
pub(crate) use objects;

/// Inlined, this would make each kind's decoder one function that is slow to optimise.
#[inline(never)]
pub(crate) fn read_into<'de, T: Deserialize<'de> + Default, A: MapAccess<'de>>(
    field: &mut T,
    map: &mut A,
) -> Result<(), A::Error> {
    *field = map.next_value::<Option<T>>()?.unwrap_or_default();
    Ok(())
}

/// Decodes a whole object. It is out of line for the same reason.
#[inline(never)]
pub(super) fn shared<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    input: D,
) -> Result<Arc<T>, D::Error> {
    T::deserialize(input).map(Arc::new)
}

/// Gives every field the method that a `Vec` has of its own. A decoded list of one has room for
/// four, which would double a pod's size.
pub(crate) trait AlreadyFits {
    fn shrink_to_fit(&mut self) {}
}

impl<T> AlreadyFits for T {}

pub(crate) trait Fields: Default {
    /// Reads the value of `key`, or returns false and leaves it unread.
    fn read_field<'de, A: MapAccess<'de>>(
        &mut self,
        key: &str,
        map: &mut A,
    ) -> Result<bool, A::Error>;
}

pub(crate) struct FieldsVisitor<T>(pub PhantomData<T>);

impl<'de, T: Fields> Visitor<'de> for FieldsVisitor<T> {
    type Value = T;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a mapping")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<T, A::Error> {
        let mut object = T::default();
        while let Some(key) = map.next_key::<SmolStr>()? {
            if !object.read_field(&key, &mut map)? {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(object)
    }
}

/// The fields of a struct that this release has never heard of, and that may bear on scheduling.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unknown(Box<[SmolStr]>);

impl Unknown {
    /// Enough to name in a message.
    pub(super) const MOST: usize = 8;

    pub(crate) fn read<'de, A: MapAccess<'de>>(
        &mut self,
        key: &str,
        map: &mut A,
    ) -> Result<(), A::Error> {
        if map.next_value::<Option<Present>>()?.is_some() && self.0.len() < Self::MOST {
            self.0 = self.0.iter().cloned().chain([format_smolstr!("{key:.64}")]).collect();
        }
        Ok(())
    }

    /// Names each, as a field of `parent`.
    pub fn under<'a>(&'a self, parent: &'a str) -> impl Iterator<Item = String> + 'a {
        self.0.iter().map(move |field| format!("{parent}.{field}"))
    }
}

/// A value of which only the presence matters.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Present;

impl<'de> Deserialize<'de> for Present {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        IgnoredAny::deserialize(input).map(|_| Self)
    }
}
