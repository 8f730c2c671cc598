//! Resource amounts keyed by dense id, for the books.

mod table;

use smallvec::SmallVec;

pub(crate) use self::table::{ResourceSet, ResourceTable, TooManyResources};
use crate::ids::ResourceId;

impl ResourceId {
    pub(crate) const VCORE: Self = Self(0);
    pub(crate) const MEMORY: Self = Self(1);
    pub(crate) const PODS: Self = Self(2);
}

/// Whether Kubernetes itself defines the resource, as against a device's or a flavor's name.
pub(crate) fn is_standard(name: &str) -> bool {
    ["vcore", "memory", "pods", "ephemeral-storage"].contains(&name)
        || name.starts_with("hugepages-")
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

    pub(crate) fn add(&mut self, resource: ResourceId, amount: i64) {
        match self.0.binary_search_by_key(&resource, |(id, _)| *id) {
            Ok(at) => self.0[at].1 = self.0[at].1.saturating_add(amount),
            Err(at) => self.0.insert(at, (resource, amount)),
        }
    }

    pub(crate) fn retain(&mut self, kept: &ResourceSet) {
        self.0.retain(|(id, _)| kept.contains(*id));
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

    pub(crate) fn retain(&mut self, kept: &ResourceSet) {
        let ids = (0..).map(ResourceId);
        ids.zip(&mut self.0).filter(|(id, _)| !kept.contains(*id)).for_each(|(_, sum)| *sum = 0);
    }

    /// The positive amounts, as one request.
    pub(crate) fn to_size(&self) -> Size {
        Size(self.iter().filter(|(_, amount)| *amount > 0).collect())
    }
}

pub(crate) fn saturate(amount: i128) -> i64 {
    amount.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}
