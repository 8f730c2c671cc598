//! Claims, the pods that use them, and which allocation of each is on the books.
//!
//! Claims hold devices, and pods do not. A claim's devices are taken while it is allocated, or while
//! a placed pod was assigned them. They are free in a trial that has taken every pod that the claim
//! is reserved for off its node. When those pods really go, the devices stay taken until the claim
//! controller has cleared the allocation, and meanwhile are *coming free*.

use std::sync::Arc;

use crate::cow_vec::CowMap;
use crate::model::Uid;
use smallvec::SmallVec;

use super::inventory::{Holder, Inventory};
use crate::cluster::framework::PlacedPod;
use crate::cow_vec::{CowVec, Shared, unshare};
use crate::ids::{NodeId, PodId};
use crate::key_table::SharedKeyTable;
use crate::model::{
    AllocatedDevice, ChosenFor, DeviceAllocation, DeviceClaim, DeviceRequests, Name, Profile,
};
use crate::prefetch::prefetch;

/// A namespace and a name.
pub(super) type Key = (Name, Name);
pub(super) type ClaimId = usize;

#[derive(Clone, Default)]
pub(super) struct Claims {
    pub(super) templates: CowMap<Key, Arc<DeviceRequests>>,
    ids: SharedKeyTable,
    entries: CowVec<Option<Shared<Entry>>>,
    unused: imbl::Vector<ClaimId>,
    /// By pod.
    users: CowVec<Option<Shared<User>>>,
    coming_free: imbl::OrdSet<ClaimId>,
    /// While set, what is coming free is off the books.
    looks_ahead: bool,
    /// The claims that have gained or lost an allocation or a placed user. The filter clears it.
    pub(super) news: Vec<ClaimId>,
}

/// A claim that exists, or that some pod names.
#[derive(Clone, Default)]
pub(super) struct Entry {
    pub(super) key: Key,
    pub(super) claim: Option<Arc<DeviceClaim>>,
    /// Sorted.
    pub(super) users: SmallVec<[PodId; 2]>,
    /// Those that are on a node, in order of arrival.
    pub(super) placed: SmallVec<[PodId; 2]>,
    /// The one whose queue is charged for it: the first to be placed, outside any trial.
    pub(super) payer: Option<PodId>,
    /// What they were assigned.
    assumed: Option<Arc<DeviceAllocation>>,
    pub(super) booked: Option<Arc<DeviceAllocation>>,
    /// The UIDs of the users that a trial has taken off their nodes.
    lifted: Vec<Uid>,
    /// The UIDs of those that are gone, and still have a reservation.
    gone: Vec<Uid>,
}

#[derive(Clone, Default)]
pub(super) struct User {
    pub(super) uid: Uid,
    pub(super) claims: SmallVec<[ClaimId; 2]>,
    /// Where it is outside any trial.
    home: Option<NodeId>,
}

impl Entry {
    /// Whether the controller will clear the allocation once the consumers that pass the test are gone.
    fn ends_with(&self, test: impl Fn(&Uid) -> bool) -> bool {
        self.claim.as_ref().is_some_and(|claim| {
            !claim.kept_allocated
                && !claim.reserved_for.is_empty()
                && claim.reserved_for.iter().all(test)
        })
    }
}

impl Claims {
    pub(super) fn entry(&self, id: ClaimId) -> &Entry {
        self.entries[id].as_ref().expect("a claim lives as long as its users and its devices")
    }

    fn entry_mut(&mut self, id: ClaimId) -> &mut Entry {
        unshare(self.entries[id].as_mut().expect("a claim lives as long as its users"))
    }

    fn id_of(&self, namespace: &str, name: &str) -> Option<ClaimId> {
        self.ids.find([namespace, name], |id| [&self.entry(id).key.0, &self.entry(id).key.1])
    }

    pub(super) fn find(&self, namespace: &str, name: &str) -> Option<&Entry> {
        self.id_of(namespace, name).map(|id| self.entry(id))
    }

    /// Fetches what adding pods of these profiles reads, each step for all of them at once.
    pub(super) fn prefetch<'a>(&self, profiles: impl Iterator<Item = &'a Profile>) {
        let keys = profiles.flat_map(|profile| {
            profile.rules.device_claims.iter().map(|it| [&*profile.namespace, &*it.name])
        });
        let hashes = SmallVec::<[_; 32]>::from_iter(keys.map(|key| self.ids.prefetch(key)));
        let ids = hashes.into_iter().filter_map(|hash| self.ids.hashing_to(hash).next());
        let entries = SmallVec::<[_; 32]>::from_iter(ids.map(|id| self.entry(id)));
        entries.iter().for_each(|entry| prefetch(*entry));
        entries.iter().flat_map(|it| it.claim.as_deref()).for_each(prefetch);
    }

    #[inline]
    pub(super) fn user(&self, pod: PodId) -> Option<&User> {
        self.users.get(pod.index())?.as_deref()
    }

    /// Lists the claims that a pod names.
    pub(super) fn of_pod(&self, pod: PodId) -> impl Iterator<Item = &Entry> {
        self.user(pod).into_iter().flat_map(|user| &user.claims).map(|id| self.entry(*id))
    }

    /// Lists the placed pods that a holder stands for.
    pub(super) fn pods_behind<'a>(&'a self, holder: &'a Holder) -> &'a [PodId] {
        match holder {
            Holder::Claim(id) => &self.entry(*id).placed,
            Holder::Pod(pod) => std::slice::from_ref(pod),
        }
    }

    pub(super) fn coming_free(&self) -> impl Iterator<Item = &AllocatedDevice> {
        let allocations = self.coming_free.iter().flat_map(|id| &self.entry(*id).booked);
        allocations.flat_map(|it| &it.devices).filter(|it| !it.admin_access)
    }

    fn id_for(&mut self, key: Key) -> ClaimId {
        self.id_of(&key.0, &key.1).unwrap_or_else(|| {
            let id = self.unused.pop_back().unwrap_or(self.entries.len());
            self.ids.insert([&key.0, &key.1], id);
            *self.entries.entry(id) = Some(Shared::new(Entry { key, ..Entry::default() }));
            id
        })
    }

    /// Forgets a claim that does not exist and that no pod names. Its news must have been read.
    pub(super) fn drop_if_blank(&mut self, id: ClaimId) {
        let is_blank = |it: &mut Shared<Entry>| it.claim.is_none() && it.users.is_empty();
        if let Some(entry) = self.entries[id].take_if(is_blank) {
            self.ids.remove([&entry.key.0, &entry.key.1], id);
            self.unused.push_back(id);
        }
    }

    /// Stores a claim, and returns its id and what it was.
    pub(super) fn set(
        &mut self,
        key: Key,
        claim: Option<&Arc<DeviceClaim>>,
        inventory: &mut Inventory,
    ) -> (ClaimId, Option<Arc<DeviceClaim>>) {
        let id = self.id_for(key);
        let entry = self.entry_mut(id);
        let old = std::mem::replace(&mut entry.claim, claim.cloned());
        entry.gone.retain(|uid| claim.is_some_and(|it| it.reserved_for.contains(uid)));
        self.book(id, inventory);
        (id, old)
    }

    pub(super) fn add_user(&mut self, pod: PodId, profile: &Profile, inventory: &mut Inventory) {
        let mut user = User::default();
        for used in profile.rules.device_claims.iter().filter(|it| !it.name.is_empty()) {
            let id = self.id_for((profile.namespace.clone(), used.name.clone()));
            let entry = self.entry_mut(id);
            if let Err(at) = entry.users.binary_search(&pod) {
                entry.users.insert(at, pod);
                user.claims.push(id);
            }
            if !entry.gone.is_empty() {
                entry.gone.retain(|uid| *uid != used.pod_uid);
                self.book(id, inventory);
            }
            user.uid = used.pod_uid.clone();
        }
        if !user.claims.is_empty() {
            *self.users.entry(pod.index()) = Some(Shared::new(user));
        }
    }

    /// Forgets a pod that is on no node, and returns its claims.
    pub(super) fn remove_user(&mut self, pod: PodId, inventory: &mut Inventory) -> Vec<ClaimId> {
        let Some(user) = self.users[pod.index()].take() else { return Vec::new() };
        for &id in &user.claims {
            let entry = self.entry_mut(id);
            entry.users.retain(|it| *it != pod);
            if entry.claim.as_ref().is_some_and(|it| it.reserved_for.contains(&user.uid)) {
                entry.gone.push(user.uid.clone());
            }
            self.book(id, inventory);
        }
        user.claims.to_vec()
    }

    /// Follows a pod that has come to a node, or has left it.
    pub(super) fn moved(&mut self, it: PlacedPod, has_come: bool, inventory: &mut Inventory) {
        let has_own_claim = it.shape.rules.device_claims.iter().any(|used| used.extended);
        for choice in &it.assignment.devices {
            match choice.claim {
                ChosenFor::Claim { .. } => {}
                ChosenFor::ExtendedResources if has_own_claim => {}
                _ if has_come => inventory.take(Holder::Pod(it.pod), &choice.allocation),
                _ => inventory.give_back(Holder::Pod(it.pod), &choice.allocation),
            }
        }
        let Some(user) = self.users.get(it.pod.index()).cloned().flatten() else { return };
        for &id in &user.claims {
            let entry = self.entry_mut(id);
            let is_for_it = |claim: &ChosenFor| matches!(claim, ChosenFor::Claim { name, .. } if *name == entry.key.1);
            let choice = it.assignment.devices.iter().find(|choice| is_for_it(&choice.claim));
            entry.placed.retain(|pod| *pod != it.pod);
            entry.placed.extend(has_come.then_some(it.pod));
            if entry.placed.is_empty() {
                entry.assumed = None;
            } else if entry.assumed.is_none() && has_come {
                entry.assumed = choice.map(|choice| choice.allocation.clone());
            }
            entry.lifted.retain(|uid| *uid != user.uid);
            if user.home.is_some_and(|home| !has_come || home != it.node) {
                entry.lifted.push(user.uid.clone());
            }
            self.news.push(id);
            self.book(id, inventory);
        }
    }

    /// Notes where a user is, now that no trial can take that back. Adds to `recharged` the other
    /// users whose charge that changes.
    pub(super) fn settle(
        &mut self,
        (pod, node): (PodId, Option<NodeId>),
        inventory: &mut Inventory,
        recharged: &mut Vec<PodId>,
    ) {
        let Some(user) = self.users[pod.index()].as_mut() else { return };
        let had_home = std::mem::replace(&mut unshare(user).home, node).is_some();
        let user = user.clone();
        for &id in &user.claims {
            let entry = self.entry_mut(id);
            let payer = entry
                .payer
                .filter(|it| *it != pod || node.is_some())
                .or(entry.placed.first().copied());
            if std::mem::replace(&mut entry.payer, payer).is_some() != payer.is_some() {
                recharged.extend(entry.users.iter().filter(|it| **it != pod));
            } else if node.is_none() {
                recharged.extend(payer.filter(|_| had_home));
            }
            if had_home {
                entry.lifted.retain(|uid| *uid != user.uid);
                self.book(id, inventory);
            }
        }
    }

    pub(super) fn look_ahead(&mut self, looks_ahead: bool, inventory: &mut Inventory) {
        self.looks_ahead = looks_ahead;
        self.coming_free.clone().into_iter().for_each(|id| self.book(id, inventory));
    }

    /// Brings the books in line with what is known of a claim.
    fn book(&mut self, id: ClaimId, inventory: &mut Inventory) {
        let entry = self.entry(id);
        let stored = entry.claim.as_ref().and_then(|it| it.allocation.as_ref());
        let is_coming_free = stored.is_some() && entry.ends_with(|uid| entry.gone.contains(uid));
        let is_away = |uid: &Uid| {
            entry.lifted.contains(uid) || (self.looks_ahead && entry.gone.contains(uid))
        };
        let due = stored.filter(|_| !entry.ends_with(is_away)).or(entry.assumed.as_ref());
        let is_same = match (due, &entry.booked) {
            (Some(due), Some(booked)) => has_same_devices(due, booked),
            (due, booked) => due.is_none() && booked.is_none(),
        };
        let due = due.cloned();
        if is_coming_free != self.coming_free.contains(&id) {
            _ = self.coming_free.remove(&id).or_else(|| self.coming_free.insert(id));
        }
        if !is_same {
            let old = std::mem::replace(&mut self.entry_mut(id).booked, due.clone());
            old.iter().for_each(|old| inventory.give_back(Holder::Claim(id), old));
            due.iter().for_each(|due| inventory.take(Holder::Claim(id), due));
            self.news.push(id);
        }
    }
}

impl Entry {
    /// Gives the allocation that a further user must take, if there is one.
    pub(super) fn allocation(&self) -> Option<&Arc<DeviceAllocation>> {
        let stored = self.claim.as_ref().and_then(|it| it.allocation.as_ref());
        let booked = self.booked.as_ref()?;
        Some(stored.filter(|stored| has_same_devices(stored, booked)).unwrap_or(booked))
    }
}

fn has_same_devices(a: &DeviceAllocation, b: &DeviceAllocation) -> bool {
    fn taken(it: &AllocatedDevice) -> impl Eq {
        (&it.device, &it.pool, &it.driver, it.admin_access, &it.share)
    }
    a.devices.iter().map(taken).eq(b.devices.iter().map(taken))
}
