//! What tells an object from any other, even one of the same name.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use super::Name;

/// A Kubernetes UID has 36.
const INLINE_BYTES: usize = 38;

/// A UID, or whatever else a client keys its pods by.
///
/// A [`Name`] of that length is on the heap, and the threads that pass it to each other then contend
/// for its count. That took a sixth of the engine's time in `berth load`.
#[derive(Clone, PartialEq, Eq)]
pub struct Uid(Text);

#[derive(Clone, PartialEq, Eq)]
enum Text {
    /// The length, and the bytes with zeros after them.
    Inline(u8, [u8; INLINE_BYTES]),
    Long(Arc<str>),
}

impl Uid {
    #[inline]
    pub fn new(text: impl AsRef<str>) -> Self {
        let (text, mut bytes) = (text.as_ref(), [0; INLINE_BYTES]);
        let Some(used) = bytes.get_mut(..text.len()) else { return Self(Text::Long(text.into())) };
        used.copy_from_slice(text.as_bytes());
        Self(Text::Inline(text.len() as u8, bytes))
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        match &self.0 {
            Text::Inline(length, bytes) => &bytes[..usize::from(*length)],
            Text::Long(text) => text.as_bytes(),
        }
    }

    #[inline]
    pub fn as_str(&self) -> &str {
        str::from_utf8(self.as_bytes()).expect("it was made from text")
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        matches!(self.0, Text::Inline(0, _))
    }
}

impl Default for Uid {
    #[inline]
    fn default() -> Self {
        Self(Text::Inline(0, [0; INLINE_BYTES]))
    }
}

impl Deref for Uid {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl Hash for Uid {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match &self.0 {
            // Whole words are quicker to hash than a slice of unknown length.
            Text::Inline(_, bytes) => {
                for start in [0, 16, INLINE_BYTES - 16] {
                    hasher.write_u128(u128::from_ne_bytes(std::array::from_fn(|at| {
                        bytes[start + at]
                    })));
                }
            }
            Text::Long(text) => text.hash(hasher),
        }
    }
}

impl Ord for Uid {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_bytes().cmp(other.as_bytes())
    }
}

impl PartialOrd for Uid {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: AsRef<str> + ?Sized> PartialEq<T> for Uid {
    fn eq(&self, other: &T) -> bool {
        self.as_bytes() == other.as_ref().as_bytes()
    }
}

impl<T: AsRef<str>> From<T> for Uid {
    fn from(text: T) -> Self {
        Self::new(text)
    }
}

impl From<Uid> for String {
    fn from(uid: Uid) -> Self {
        uid.as_str().into()
    }
}

impl From<Uid> for Name {
    fn from(uid: Uid) -> Self {
        uid.as_str().into()
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Debug for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_its_text_and_its_order_at_every_length() {
        let texts = (0..50).flat_map(|it| ["a".repeat(it), "é".repeat(it), "a".repeat(it) + "\0"]);
        let texts = Vec::from_iter(texts);
        for a in &texts {
            assert_eq!((Uid::new(a).as_str(), Uid::new(a).is_empty()), (&**a, a.is_empty()));
            for b in &texts {
                assert_eq!(Uid::new(a).cmp(&Uid::new(b)), a.cmp(b));
                assert_eq!(Uid::new(a) == Uid::new(b), a == b);
            }
        }
    }
}
