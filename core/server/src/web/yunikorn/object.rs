//! JSON objects that leave out what is empty, as YuniKorn's do.

use serde::ser::Error;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// Holds its fields as text, so that 150,000 allocations take no more memory than their reply.
#[derive(Default)]
pub(super) struct Object(Vec<u8>);

impl Object {
    pub(super) fn new() -> Self {
        Self::default()
    }

    /// Leaves out null, and an empty string, list or map.
    pub(super) fn with(mut self, key: &'static str, value: impl Serialize) -> Self {
        let before = self.0.len();
        let start = self.write(key, value);
        if matches!(&self.0[start..], b"null" | b"\"\"" | b"[]" | b"{}") {
            self.0.truncate(before);
        }
        self
    }

    pub(super) fn always(mut self, key: &'static str, value: impl Serialize) -> Self {
        self.write(key, value);
        self
    }

    /// Gives where the value starts.
    fn write(&mut self, key: &str, value: impl Serialize) -> usize {
        let separator = if self.0.is_empty() { "\"" } else { ",\"" };
        [separator, key, "\":"].iter().for_each(|part| self.0.extend(part.as_bytes()));
        let start = self.0.len();
        if serde_json::to_writer(&mut self.0, &value).is_err() {
            // Text that is not JSON fails the reply when it is written.
            self.0.truncate(start);
        }
        start
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = [b"{", self.0.as_slice(), b"}"].concat();
        serde_json::from_slice::<&RawValue>(&text).map_err(S::Error::custom)?.serialize(serializer)
    }
}
