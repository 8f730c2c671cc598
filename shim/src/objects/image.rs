//! Container images, of which only equality matters.

use std::hash::BuildHasher;

use serde::{Deserialize, Deserializer};
use smol_str::SmolStr;

use super::objects;

objects! {
    pub struct NodeImage {
        "names" => names: Vec<ImageId>,
        "sizeBytes" => size_bytes: i64,
    }
}

/// A hash of an image's name. Each node lists a hundred long ones, which would be most of its size.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ImageId(pub u64);

impl<'de> Deserialize<'de> for ImageId {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let name = SmolStr::deserialize(input)?;
        // The tag is `latest` unless another is given.
        let name = name.strip_suffix(":latest").unwrap_or(&name);
        Ok(Self(foldhash::quality::FixedState::default().hash_one(name)))
    }
}
