//! A short map that is cheap to copy.

use std::ops::Deref;
use std::sync::Arc;

use super::Name;

/// Values in order of name. Clones share them, as the profiles of one job's pods do.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ByName<T>(Option<Arc<[(Name, T)]>>);

impl<T> Default for ByName<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Deref for ByName<T> {
    type Target = [(Name, T)];

    fn deref(&self) -> &Self::Target {
        self.0.as_deref().unwrap_or_default()
    }
}

/// Of repeated names, the first is kept.
impl<T> FromIterator<(Name, T)> for ByName<T> {
    fn from_iter<I: IntoIterator<Item = (Name, T)>>(entries: I) -> Self {
        let mut entries = Vec::from_iter(entries);
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.dedup_by(|a, b| a.0 == b.0);
        Self((!entries.is_empty()).then(|| entries.into()))
    }
}
