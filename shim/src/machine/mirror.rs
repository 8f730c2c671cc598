//! The cluster's objects other than pods, and which lists are under way.

use std::collections::{BTreeMap, BTreeSet};

use berth_proto::berth::v1::update::Update;
use smol_str::SmolStr;

use super::Shim;
use crate::backend::Target;
use crate::objects::{Kind, Node, Object, ObjectMeta};
use crate::translate;

/// A kind, a namespace and a name.
pub(super) type Key = (Kind, SmolStr, SmolStr);

#[derive(Default)]
pub(super) struct Mirror {
    /// Each with the number of the list under which it was last seen.
    objects: BTreeMap<Key, (Object, u64)>,
    /// How many lists of each kind have begun.
    lists: BTreeMap<Kind, u64>,
    listing: BTreeSet<Kind>,
    pub was_complete: bool,
}

impl Mirror {
    pub fn begin_list(&mut self, kind: Kind) {
        *self.lists.entry(kind).or_default() += 1;
        self.listing.insert(kind);
    }

    /// The objects that the list did not show.
    pub fn end_list(&mut self, kind: Kind) -> Vec<Object> {
        self.listing.remove(&kind);
        self.was_complete |= self.listing.is_empty();
        let list = self.list_number(kind);
        let missing = self.entries(kind).filter(|(_, seen)| *seen != list);
        missing.map(|(object, _)| object.clone()).collect()
    }

    pub fn list_number(&self, kind: Kind) -> u64 {
        self.lists.get(&kind).copied().unwrap_or(0)
    }

    pub fn is_listing(&self, kind: Kind) -> bool {
        self.listing.contains(&kind)
    }

    pub fn is_complete(&self) -> bool {
        !self.lists.is_empty() && self.listing.is_empty()
    }

    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Object> {
        self.objects.get(&(kind, namespace.into(), name.into())).map(|(object, _)| object)
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        let Object::Node(node) = self.get(Kind::Node, "", name)? else { return None };
        Some(node)
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.entries(kind).map(|(object, _)| object)
    }

    fn entries(&self, kind: Kind) -> impl Iterator<Item = &(Object, u64)> {
        let from = self.objects.range((kind, SmolStr::default(), SmolStr::default())..);
        from.take_while(move |(key, _)| key.0 == kind).map(|(_, entry)| entry)
    }
}

impl Shim {
    pub(super) fn object_applied(&mut self, object: Object) {
        let list = self.mirror.list_number(object.kind());
        let old = self.mirror.objects.insert(key(&object), (object.clone(), list));
        let old = old.map(|(old, _)| old);
        if self.is_live()
            && let Some(update) = announcement(&object)
            && old.as_ref().and_then(announcement).as_ref() != Some(&update)
        {
            self.send(update);
            if let (Object::Node(node), Some(_)) = (&object, &old) {
                self.shadow_node_changed(&node.metadata.name);
            }
        }
        if let Some(group) = super::gangs::pod_group(&object) {
            self.pod_group_applied(object.kind(), group, old.as_ref());
        }
        self.object_changed(&object);
    }

    pub(super) fn object_deleted(&mut self, object: &Object) {
        if self.mirror.objects.remove(&key(object)).is_none() {
            return;
        }
        if let Object::Node(node) = object {
            self.send(Update::RemoveNode(node.metadata.name.to_string()));
            self.shadow_node_changed(&node.metadata.name);
        } else if let Some(removal) = translate::shared_object(object, true) {
            self.send(Update::Object(Box::new(removal)));
        }
        self.object_changed(object);
    }

    pub(super) fn send_objects(&mut self) {
        for update in self.mirror.objects.values().filter_map(|(object, _)| announcement(object)) {
            self.outbox.push(update);
        }
    }

    fn object_changed(&mut self, object: &Object) {
        match object.kind() {
            Kind::ConfigMap => self.config_maps_changed(),
            Kind::Namespace => self.admit_early_pods(&object.metadata().name),
            Kind::PersistentVolume | Kind::PersistentVolumeClaim => {
                self.storage_changed(&key(object))
            }
            _ => {}
        }
    }
}

fn announcement(object: &Object) -> Option<Update> {
    match object {
        Object::Node(node) => Some(Update::Node(translate::node(node))),
        other => translate::shared_object(other, false).map(Box::new).map(Update::Object),
    }
}

fn key(object: &Object) -> Key {
    let (kind, metadata) = (object.kind(), object.metadata());
    let namespace = if kind.is_namespaced() { metadata.namespace.clone() } else { "".into() };
    (kind, namespace, metadata.name.clone())
}

pub(super) fn target(object: &ObjectMeta) -> Target {
    Target {
        namespace: object.namespace.clone(),
        name: object.name.clone(),
        uid: object.uid.clone(),
        version: object.resource_version.clone(),
    }
}
