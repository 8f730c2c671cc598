//! Resource amounts keyed by dense id, for the books.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::ids::ResourceId;
use crate::model::{Name, Resources};

/// Names are never forgotten, so their number is bounded. Real clusters have a few dozen.
pub(crate) const MAX_RESOURCE_NAMES: usize = 4096;

impl ResourceId {
    pub(crate) const VCORE: Self = Self(0);
    pub(crate) const MEMORY: Self = Self(1);
    pub(crate) const PODS: Self = Self(2);
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("resource {0:?} is beyond the limit of {MAX_RESOURCE_NAMES} distinct resource names")]
pub(crate) struct TooManyResources(pub(crate) Name);

/// The ids of a partition's resource names.
#[derive(Clone, Debug)]
pub(crate) struct ResourceTable {
    names: Arc<indexmap::IndexSet<Name, foldhash::fast::RandomState>>,
}

impl Default for ResourceTable {
    fn default() -> Self {
        Self {
            names: Arc::new(
                ["vcore", "memory", "pods"].into_iter().map(Name::new_static).collect(),
            ),
        }
    }
}

impl ResourceTable {
    pub(crate) fn find(&self, name: &str) -> Option<ResourceId> {
        self.names.get_index_of(name).map(|index| ResourceId(index as u32))
    }

    pub(crate) fn intern(&mut self, name: &Name) -> Result<ResourceId, TooManyResources> {
        if let Some(id) = self.find(name) {
            return Ok(id);
        }
        if self.names.len() >= MAX_RESOURCE_NAMES {
            return Err(TooManyResources(name.clone()));
        }
        Ok(ResourceId(Arc::make_mut(&mut self.names).insert_full(name.clone()).0 as u32))
    }

    pub(crate) fn name(&self, id: ResourceId) -> &Name {
        &self.names[id.index()]
    }

    /// Drops amounts of zero.
    pub(crate) fn size(&mut self, resources: &Resources) -> Result<Size, TooManyResources> {
        let mut amounts = SmallVec::new();
        for (name, amount) in resources.iter().filter(|(_, amount)| *amount != 0) {
            amounts.push((self.intern(name)?, amount));
        }
        amounts.sort_unstable();
        Ok(Size(amounts))
    }

    pub(crate) fn named(&self, amounts: impl IntoIterator<Item = (ResourceId, i64)>) -> Resources {
        amounts.into_iter().map(|(id, amount)| (self.name(id).clone(), amount)).collect()
    }
}

/// One request: positive amounts, sorted by id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Size(SmallVec<[(ResourceId, i64); 4]>);

impl Size {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (ResourceId, i64)> + '_ {
        self.0.iter().copied()
    }

    pub(crate) fn get(&self, resource: ResourceId) -> i64 {
        self.iter().find(|(id, _)| *id == resource).map_or(0, |(_, amount)| amount)
    }
}

/// A sum of requests. It is wide enough that no number of them overflows it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Totals(SmallVec<[i128; 4]>);

impl Totals {
    pub(crate) fn get(&self, resource: ResourceId) -> i128 {
        self.0.get(resource.index()).copied().unwrap_or(0)
    }

    pub(crate) fn adjust(&mut self, resource: ResourceId, by: i128) {
        if resource.index() >= self.0.len() {
            self.0.resize(resource.index() + 1, 0);
        }
        self.0[resource.index()] += by;
    }

    #[inline]
    pub(crate) fn add(&mut self, size: &Size) {
        let sums = self.covering(size);
        size.iter().for_each(|(resource, amount)| sums[resource.index()] += i128::from(amount));
    }

    #[inline]
    pub(crate) fn subtract(&mut self, size: &Size) {
        let sums = self.covering(size);
        size.iter().for_each(|(resource, amount)| sums[resource.index()] -= i128::from(amount));
    }

    #[inline]
    fn covering(&mut self, size: &Size) -> &mut [i128] {
        if let Some((last, _)) = size.0.last().filter(|(last, _)| last.index() >= self.0.len()) {
            self.adjust(*last, 0);
        }
        &mut self.0
    }

    /// The amounts that are not zero, saturated to 64 bits.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (ResourceId, i64)> + '_ {
        let amounts = (0..).map(ResourceId).zip(&self.0).filter(|(_, amount)| **amount != 0);
        amounts.map(|(id, amount)| (id, saturate(*amount)))
    }

    /// The positive amounts, as one request.
    pub(crate) fn to_size(&self) -> Size {
        Size(self.iter().filter(|(_, amount)| *amount > 0).collect())
    }
}

pub(crate) fn saturate(amount: i128) -> i64 {
    amount.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}
