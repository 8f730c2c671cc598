//! A map for a few entries: a `BTreeMap` takes half a kilobyte for its first.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde::{Serialize, Serializer};
use smol_str::SmolStr;

use super::SharedList;

/// Entries sorted by key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Map<V = SmolStr>(SharedList<(SmolStr, V)>);

impl<V> Map<V> {
    pub fn get(&self, key: &str) -> Option<&V> {
        self.position(key).ok().map(|index| &self.0[index].1)
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.position(key).is_ok()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &V)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn position(&self, key: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(other, _)| other.as_str().cmp(key))
    }
}

impl<V: Clone> Map<V> {
    pub fn insert(&mut self, key: impl Into<SmolStr>, value: impl Into<V>) {
        let key = key.into();
        match self.position(&key) {
            Ok(index) => self.0.to_mut()[index].1 = value.into(),
            Err(index) => self.0.to_mut().insert(index, (key, value.into())),
        }
    }

    /// Leaves an existing entry as it is.
    pub fn insert_default(&mut self, key: &str, value: impl Into<V>) {
        if let Err(index) = self.position(key) {
            self.0.to_mut().insert(index, (key.into(), value.into()));
        }
    }

    pub fn remove(&mut self, key: &str) -> Option<V> {
        let value = self.get(key)?.clone();
        self.retain(|other| other != key);
        Some(value)
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        if !self.iter().all(|(key, _)| keep(key)) {
            self.0 = Vec::from_iter(self.0.iter().filter(|(key, _)| keep(key)).cloned()).into();
        }
    }
}

impl Map {
    /// The value, unless it is absent or empty.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key).map(SmolStr::as_str).filter(|value| !value.is_empty())
    }
}

impl<V> Default for Map<V> {
    fn default() -> Self {
        Self(SharedList::default())
    }
}

impl<K: Into<SmolStr>, T: Into<V>, V> FromIterator<(K, T)> for Map<V> {
    fn from_iter<I: IntoIterator<Item = (K, T)>>(entries: I) -> Self {
        Vec::from_iter(entries.into_iter().map(|(key, value)| (key.into(), value.into()))).into()
    }
}

/// The last of a repeated key wins.
impl<V> From<Vec<(SmolStr, V)>> for Map<V> {
    fn from(mut entries: Vec<(SmolStr, V)>) -> Self {
        entries.reverse();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.dedup_by(|a, b| a.0 == b.0);
        Self(entries.into())
    }
}

impl<V: Serialize> Serialize for Map<V> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.iter())
    }
}

impl<'de, V: Deserialize<'de> + Default> Deserialize<'de> for Map<V> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(MapVisitor(PhantomData))
    }
}

struct MapVisitor<V>(PhantomData<V>);

impl<'de, V: Deserialize<'de> + Default> Visitor<'de> for MapVisitor<V> {
    type Value = Map<V>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a mapping")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Map<V>, A::Error> {
        let mut entries = Vec::with_capacity(map.size_hint().unwrap_or(0));
        while let Some((key, value)) = map.next_entry::<SmolStr, Option<V>>()? {
            entries.push((key, value.unwrap_or_default()));
        }
        Ok(entries.into())
    }
}
