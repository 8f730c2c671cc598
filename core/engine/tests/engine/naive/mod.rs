//! A scheduler that scans everything and remembers nothing: the oracle for the indexed one.
//!
//! It shares the model's data types with the engine, and none of their logic.

mod filters;
mod labels;
mod packing;
pub mod random;
mod ranking;
mod volumes;

use std::collections::BTreeMap;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use berth_engine::config::NodeOrder;
use berth_engine::model::*;

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: Name,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    pub features: Vec<Name>,
    pub images: Vec<(ImageId, i64)>,
    pub allocatable: Resources,
}

impl Node {
    /// Tells the engine all of it.
    pub fn update(&self) -> NodeUpdate {
        NodeUpdate {
            name: self.name.clone(),
            allocatable: Some(self.allocatable.clone()),
            labels: Some(self.labels.clone()),
            taints: Some(TaintUpdate { taints: self.taints.clone(), ..TaintUpdate::default() }),
            cordoned: Some(self.cordoned),
            features: Some(self.features.clone()),
            images: Some(self.images.clone()),
            ..NodeUpdate::default()
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub profile: Arc<Profile>,
    pub priority: i32,
    /// The node may have gone since.
    pub node: Option<Name>,
    /// Where room is kept for it, against pods of this priority or lower.
    pub hold: Option<(Name, i32)>,
    pub terminating: bool,
    pub volumes: Vec<VolumeChoice>,
}

#[derive(Clone, Debug, Default)]
pub struct World {
    pub order: NodeOrder,
    pub nodes: BTreeMap<Name, Node>,
    pub pods: BTreeMap<u32, Pod>,
    pub objects: Vec<SharedObject>,
}

impl World {
    pub fn set_object(&mut self, object: &SharedObject) {
        fn identity(object: &SharedObject) -> (&Name, &Name, Discriminant<ObjectBody>) {
            (&object.namespace, &object.name, discriminant(&object.body))
        }
        self.objects.retain(|old| identity(old) != identity(object));
        self.objects.extend((!object.deleted).then(|| object.clone()));
    }

    pub fn pending(&self) -> Vec<u32> {
        self.pods.iter().filter(|(_, pod)| pod.node.is_none()).map(|(id, _)| *id).collect()
    }

    /// The nodes that take the pod, ignoring holds. Sorted.
    pub fn feasible(&self, pod: u32) -> Vec<Name> {
        let nodes = self.filter(&self.pods[&pod].profile, self.nodes.values().collect());
        nodes.into_iter().map(|node| node.name.clone()).collect()
    }

    /// Those that also take it with the pods for which they keep room.
    pub fn open(&self, id: u32) -> Vec<Name> {
        let pod = &self.pods[&id];
        let mut nodes = self.feasible(id);
        nodes.retain(|name| {
            let counts = |(other, held): &(&u32, &Pod)| {
                matches!(&held.hold, Some((on, against)) if on == name && *against >= pod.priority)
                    && **other != id
            };
            let held: Vec<u32> = self.pods.iter().filter(counts).map(|(id, _)| *id).collect();
            held.is_empty() || {
                let mut crowded = self.clone();
                for id in held {
                    crowded.pods.get_mut(&id).unwrap().node = Some(name.clone());
                }
                !crowded.filter(&pod.profile, vec![&self.nodes[name]]).is_empty()
            }
        });
        nodes
    }

    pub fn best(&self, pod: u32) -> Option<Name> {
        self.first_in_order(&self.pods[&pod].profile, self.open(pod))
    }

    /// Places a pod where it fits, and gives the volumes chosen for it.
    pub fn place(&mut self, id: u32, node: &Name) -> Vec<VolumeChoice> {
        let volumes = self.choose_volumes(&self.pods[&id].profile, &self.nodes[node]);
        let pod = self.pods.get_mut(&id).unwrap();
        (pod.node, pod.hold) = (Some(node.clone()), None);
        pod.volumes = volumes.expect("the pod fits");
        pod.volumes.clone()
    }

    /// The pods on nodes that exist.
    fn running(&self) -> impl Iterator<Item = (&Pod, &Node)> {
        self.pods.values().filter_map(|pod| Some((pod, self.nodes.get(pod.node.as_ref()?)?)))
    }

    fn pods_on<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Profile> {
        let on_it = |pod: &&Pod| pod.node.as_ref() == Some(&node.name);
        self.pods.values().filter(on_it).map(|pod| &*pod.profile)
    }

    pub fn used(&self, node: &Node, resource: &str) -> i64 {
        self.pods_on(node).filter_map(|pod| pod.request.get(resource)).sum()
    }

    fn bodies(&self) -> impl Iterator<Item = (&Name, &ObjectBody)> {
        self.objects.iter().map(|object| (&object.name, &object.body))
    }
}
