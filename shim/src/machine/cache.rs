//! The cluster as last seen, and which lists are under way.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_proto::berth::v1::{self as pb, update::Update};
use smol_str::SmolStr;

use super::device_index::DeviceIndex;
use crate::backend::{StatusPatch, Target};
use crate::live::client::rule;
use crate::objects::{ByUid, Kind, Node, Object, Pod, ResourceClaim, is_newer};
use crate::translate;

/// A pod's UID, which is also its key in the core.
pub(super) type Uid = SmolStr;

/// A kind, a namespace and a name.
pub(super) type Key = (Kind, SmolStr, SmolStr);

#[derive(Default)]
pub(super) struct Cache {
    pub pods: ByUid<Record>,
    arrivals: u64,
    /// All but pods, each with the number of the list under which it was last seen.
    objects: BTreeMap<Key, (Object, u64)>,
    /// How many lists of each kind have begun.
    lists: BTreeMap<Kind, u64>,
    listing: BTreeSet<Kind>,
    /// Those of which changes may have been missed that bear on a bind.
    behind: BTreeSet<Kind>,
    /// Why a kind cannot be listed, with the number of the list that was refused.
    refusals: BTreeMap<Kind, (String, u64)>,
    /// The kinds that the cluster lacks, with the number of the list that showed it.
    unserved: BTreeMap<Kind, u64>,
    pub was_complete: bool,
    pub devices: DeviceIndex,
}

/// A pod, and what our own writes have taught us of it ahead of the watch.
pub(super) struct Record {
    pub pod: Arc<Pod>,
    pub version: SmolStr,
    pub node: SmolStr,
    pub patch_in_flight: Option<Box<StatusPatch>>,
    /// The record of its charge, as first seen with its node. A later edit changes nothing.
    pub charge: Option<SmolStr>,
    /// The minimum that its gang had when it was bound, by that record. 0 if none.
    pub gang_minimum: u32,
    pub arrival: u64,
    list: u64,
}

impl Record {
    pub fn uid(&self) -> &Uid {
        &self.pod.metadata.uid
    }

    /// The same record, for the pod as it is to be scheduled.
    pub fn with_pod(&self, pod: Pod) -> Self {
        let (version, node) = (self.version.clone(), self.node.clone());
        Self {
            pod: Arc::new(pod),
            version,
            node,
            patch_in_flight: None,
            charge: self.charge.clone(),
            ..*self
        }
    }

    pub fn target(&self) -> Target {
        Target { version: self.version.clone(), ..Target::of(&self.pod.metadata) }
    }

    pub fn reference(&self) -> pb::ObjectRef {
        let pod = &self.pod.metadata;
        pb::ObjectRef {
            kind: pb::object_ref::Kind::Pod.into(),
            namespace: pod.namespace.to_string(),
            name: pod.name.to_string(),
            uid: pod.uid.to_string(),
        }
    }

    /// Whether it could be bound.
    pub fn is_pending(&self) -> bool {
        self.node.is_empty() && !self.pod.is_finished() && !self.pod.metadata.is_deleting()
    }

    /// Whether it takes room on a node, or waits for some.
    pub fn needs_room(&self) -> bool {
        self.is_pending() || (!self.node.is_empty() && !self.pod.is_finished())
    }

    pub fn is_running(&self) -> bool {
        !self.node.is_empty() && !self.pod.is_finished() && !self.pod.metadata.is_deleting()
    }
}

impl Cache {
    pub fn begin_list(&mut self, kind: Kind) {
        *self.lists.entry(kind).or_default() += 1;
        self.listing.insert(kind);
        self.behind.insert(kind);
    }

    pub fn catch_up(&mut self, kind: Kind) {
        self.behind.remove(&kind);
    }

    pub fn is_behind(&self, kind: Kind) -> bool {
        self.behind.contains(&kind)
    }

    /// Ends a list, and returns the objects that it did not show.
    pub fn end_list(&mut self, kind: Kind) -> Vec<Object> {
        self.listing.remove(&kind);
        self.catch_up(kind);
        self.was_complete |= self.listing.is_empty();
        let list = self.list_number(kind);
        self.refusals.retain(|refused, (_, number)| *refused != kind || *number == list);
        self.unserved.retain(|lacked, number| *lacked != kind || *number == list);
        if kind == Kind::Pod {
            let missing = self.select(|record| record.list != list).into_iter();
            return missing.map(|record| Object::Pod(record.pod.clone())).collect();
        }
        let missing = self.entries(kind).filter(|(_, seen)| *seen != list);
        missing.map(|(object, _)| object.clone()).collect()
    }

    fn list_number(&self, kind: Kind) -> u64 {
        self.lists.get(&kind).copied().unwrap_or(0)
    }

    pub fn refuse(&mut self, kind: Kind, refusal: String) {
        self.refusals.insert(kind, (refusal, self.list_number(kind)));
    }

    /// Says how to mend it, if the kind is served and cannot be read.
    pub fn refusal(&self, kind: Kind) -> Option<String> {
        let (refusal, _) = self.refusals.get(&kind)?;
        let rule = rule(kind.group(), kind.plural(), "list, watch");
        Some(format!("add the rule {rule} to Berth's ClusterRole. The API server says: {refusal}"))
    }

    /// Says why no device can be allocated safely, if some kind that bears on that cannot be read.
    pub fn device_refusal(&self) -> Option<String> {
        let is_needed =
            |kind: &&Kind| kind.is_of_devices() && **kind != Kind::ResourceClaimTemplate;
        let refusal = self.refusal(*self.refusals.keys().find(is_needed)?)?;
        Some(format!("Devices cannot be read: {refusal}"))
    }

    pub fn note_unserved(&mut self, kind: Kind) {
        self.unserved.insert(kind, self.list_number(kind));
    }

    pub fn is_unserved(&self, kind: Kind) -> bool {
        self.unserved.contains_key(&kind)
    }

    pub fn is_watched(&self, kind: Kind) -> bool {
        self.lists.contains_key(&kind)
    }

    pub fn is_listing(&self, kind: Kind) -> bool {
        self.listing.contains(&kind)
    }

    pub fn is_complete(&self) -> bool {
        !self.lists.is_empty() && self.listing.is_empty()
    }

    /// Stores the pod, and returns false if it is old news. With `hides_bind`, its node stays as it was.
    pub fn apply_pod(&mut self, mut pod: Arc<Pod>, hides_bind: bool) -> bool {
        let (list, is_listing) = (self.list_number(Kind::Pod), self.is_listing(Kind::Pod));
        // An application's pods come to share one copy of it.
        let charge = (pod.metadata.annotations.contains_key(translate::CHARGE))
            .then(|| Arc::make_mut(&mut pod).metadata.annotations.remove(translate::CHARGE));
        let record = self.pods.entry(pod.metadata.uid.clone()).or_insert_with(|| {
            self.arrivals += 1;
            let (version, node, patch_in_flight) = Default::default();
            let (pod, arrival) = (pod.clone(), self.arrivals);
            Record {
                pod,
                version,
                node,
                patch_in_flight,
                charge: None,
                gang_minimum: 0,
                arrival,
                list,
            }
        });
        record.list = list;
        // The watch trails our own patches. A list is believed even so, since etcd may have been restored.
        if is_newer(&record.version, &pod.metadata.resource_version) && !is_listing {
            return false;
        }
        let is_first_sight = record.version.is_empty() || record.pod.node().is_none();
        if pod.node().is_some() && is_first_sight {
            let charge = charge.flatten();
            record.gang_minimum = charge.as_deref().map_or(0, translate::gang_minimum);
            record.charge = charge.or(record.charge.take());
        }
        if !hides_bind && (pod.node().is_some() || record.pod.node().is_some()) {
            record.node = pod.spec.node_name.clone();
        }
        record.version = pod.metadata.resource_version.clone();
        record.pod = pod;
        true
    }

    /// The pods that pass the filter, in order of arrival.
    pub fn select(&self, wanted: impl Fn(&Record) -> bool) -> Vec<&Record> {
        let mut found: Vec<_> = self.pods.values().filter(|record| wanted(record)).collect();
        found.sort_unstable_by_key(|record| record.arrival);
        found
    }

    /// Stores an object other than a pod, and returns the one that it replaces.
    pub fn insert(&mut self, object: Object) -> Option<Object> {
        let list = self.list_number(object.kind());
        let old = self.objects.insert(key(&object), (object.clone(), list)).map(|(old, _)| old);
        old.iter().for_each(|old| self.devices.note(old, false));
        self.devices.note(&object, true);
        old
    }

    pub fn remove(&mut self, object: &Object) -> bool {
        let old = self.objects.remove(&key(object));
        old.inspect(|(old, _)| self.devices.note(old, false)).is_some()
    }

    /// Finds the same taint rule under another version of its API.
    pub fn twin_of(&self, object: &Object) -> Option<&Object> {
        let kinds =
            [Kind::DeviceTaintRule, Kind::DeviceTaintRuleV1Beta2, Kind::DeviceTaintRuleV1Alpha3];
        let (kind, namespace, name) = key(object);
        let mut twins = kinds.into_iter().filter(|_| kinds.contains(&kind));
        twins.find_map(|twin| self.object(&(twin, namespace.clone(), name.clone())))
    }

    pub fn claim(&self, key: &Key) -> Option<&ResourceClaim> {
        self.object(key)?.downcast()
    }

    /// Drops what was assumed of a claim, and returns it.
    pub fn forget_assumed(&mut self, key: &Key) -> Option<Object> {
        self.devices.forget(key, self.objects.get(key).map(|(seen, _)| seen))
    }

    /// Finds an object, as the type `T` of its kind.
    pub fn get<T: 'static>(&self, kind: Kind, namespace: &str, name: &str) -> Option<&T> {
        self.objects.get(&(kind, namespace.into(), name.into()))?.0.downcast()
    }

    pub fn object(&self, key: &Key) -> Option<&Object> {
        Some(&self.objects.get(key)?.0)
    }

    pub fn in_namespace(
        &self,
        kind: Kind,
        namespace: &str,
    ) -> impl Iterator<Item = &Object> + use<'_> {
        let first = (kind, SmolStr::from(namespace), SmolStr::default());
        let from = self.objects.range(first.clone()..);
        from.take_while(move |(key, _)| (key.0, &key.1) == (kind, &first.1)).map(|(_, it)| &it.0)
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.get(Kind::Node, "", name)
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.entries(kind).map(|(object, _)| object)
    }

    /// Counts the namespace's disruption budgets, up to `most`.
    pub fn count_budgets(&self, namespace: &SmolStr, most: usize) -> usize {
        let first = (Kind::PodDisruptionBudget, namespace.clone(), SmolStr::default());
        let keys = self.objects.range(&first..).take(most).map(|(key, _)| key);
        keys.filter(|key| (key.0, &key.1) == (first.0, &first.1)).count()
    }

    /// The updates that tell a new core of everything but pods.
    pub fn announcements(&self) -> impl Iterator<Item = Update> {
        let objects = self.objects.iter();
        objects
            .filter_map(|(key, (seen, _))| announcement(self.devices.assumed(key).unwrap_or(seen)))
    }

    fn entries(&self, kind: Kind) -> impl Iterator<Item = &(Object, u64)> {
        let from = self.objects.range((kind, SmolStr::default(), SmolStr::default())..);
        from.take_while(move |(key, _)| key.0 == kind).map(|(_, entry)| entry)
    }
}

pub(super) fn announcement(object: &Object) -> Option<Update> {
    match object {
        Object::Node(node) => Some(Update::Node(translate::node(node))),
        other => translate::shared_object(other, false).map(Box::new).map(Update::Object),
    }
}

pub(super) fn claim_key(namespace: &str, name: &str) -> Key {
    (Kind::ResourceClaim, namespace.into(), name.into())
}

pub(super) fn key(object: &Object) -> Key {
    let (kind, metadata) = (object.kind(), object.metadata());
    let namespace = if kind.is_namespaced() { metadata.namespace.clone() } else { "".into() };
    (kind, namespace, metadata.name.clone())
}
