//! The objects that were read, before they become a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smol_str::{SmolStr, format_smolstr};

use super::offline_kinds::{Replicated, ReplicatedKind};
use crate::objects::workloads::{CronJob, TrainJob, TrainingRuntime};
use crate::objects::{Kind, Node, Object, ObjectMeta, Pod};

/// How many examples a note gives.
const EXAMPLES: usize = 3;
/// How many objects get a note of their own.
const REMARKS: usize = 100;

/// A kind, a namespace and a name.
pub(super) type Key = (Kind, SmolStr, SmolStr);

#[derive(Clone, Default)]
pub(super) struct Objects(pub BTreeMap<Key, Object>);

impl Objects {
    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Object> {
        self.0.get(&(kind, namespace.into(), name.into()))
    }

    pub fn insert(&mut self, object: Object) -> Option<Object> {
        let metadata = object.metadata();
        self.0.insert((object.kind(), metadata.namespace.clone(), metadata.name.clone()), object)
    }

    /// In order of namespace and name.
    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        let from = self.0.range((kind, SmolStr::default(), SmolStr::default())..);
        from.take_while(move |(key, _)| key.0 == kind).map(|(_, object)| object)
    }

    pub fn in_namespace<'a>(
        &'a self,
        kind: Kind,
        namespace: &'a SmolStr,
    ) -> impl Iterator<Item = &'a Object> + Clone {
        let from = self.0.range((kind, namespace.clone(), SmolStr::default())..);
        from.take_while(move |(key, _)| (key.0, &key.1) == (kind, namespace)).map(|(_, it)| it)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.all(Kind::Node).filter_map(|object| match object {
            Object::Node(node) => Some(node),
            _ => None,
        })
    }

    pub fn nodes_mut(&mut self) -> impl Iterator<Item = &mut Node> {
        self.0.values_mut().filter_map(|object| match object {
            Object::Node(node) => Some(Arc::make_mut(node)),
            _ => None,
        })
    }
}

pub(super) enum Item {
    Object(Object),
    Replicated(ReplicatedKind, Box<Replicated>),
    Parent(Parent),
    /// With whether it has a namespace.
    TrainingRuntime(Box<TrainingRuntime>, bool),
}

/// A workload that makes another.
pub(super) enum Parent {
    CronJob(Box<CronJob>),
    TrainJob(Box<TrainJob>),
}

impl Item {
    pub fn metadata_mut(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Object(object) => object.metadata_mut(),
            Self::Replicated(_, workload) => &mut workload.metadata,
            Self::Parent(Parent::CronJob(job)) => &mut job.metadata,
            Self::Parent(Parent::TrainJob(job)) => &mut job.metadata,
            Self::TrainingRuntime(runtime, _) => &mut runtime.metadata,
        }
    }

    fn is_namespaced(&self) -> bool {
        match self {
            Self::Object(object) => object.kind().is_namespaced(),
            Self::Replicated(..) | Self::Parent(_) => true,
            Self::TrainingRuntime(_, is_namespaced) => *is_namespaced,
        }
    }
}

#[derive(Clone)]
pub(super) struct PodEntry {
    pub pod: Arc<Pod>,
    /// Its place in the input, or its workload's. It stands for the age of a pod that has none.
    pub order: usize,
    /// It has been through an API server.
    pub is_stored: bool,
}

/// New pods that are created only once others are bound. All are named by UID.
#[derive(Default)]
pub(super) struct Wait {
    pub pods: Vec<SmolStr>,
    pub awaited: Vec<SmolStr>,
    /// Those of the awaited that must then succeed.
    pub completing: Vec<SmolStr>,
}

/// A namespace and a name.
pub(super) type Name = (SmolStr, SmolStr);

/// What only the making of pods reads.
#[derive(Clone, Default)]
pub(super) struct Policies {
    pub training_runtimes: BTreeMap<Name, TrainingRuntime>,
}

#[derive(Default)]
pub(super) struct Input {
    /// For the objects that name none, in place of `default`.
    pub namespace: Option<SmolStr>,
    /// All but the pods.
    pub objects: Objects,
    pub pods: Vec<PodEntry>,
    /// Each with its place in the input.
    pub replicated: BTreeMap<(ReplicatedKind, Name), (usize, Box<Replicated>)>,
    pub parents: BTreeMap<(&'static str, Name), (usize, Parent)>,
    /// The places of the workloads among `objects`.
    pub orders: HashMap<Key, usize>,
    pub waits: Vec<Wait>,
    pub policies: Policies,
    /// The claims that workloads' and pods' templates gave rise to.
    pub made_claims: HashSet<Name>,
    /// Valid only while reading.
    pod_positions: HashMap<Name, usize>,
    generated_names: HashMap<Name, usize>,
    count: usize,
    skipped: BTreeMap<String, usize>,
    /// By topic: how often, and the first examples.
    notes: BTreeMap<&'static str, (usize, Vec<String>)>,
    remarks: Vec<String>,
    unknown_fields: HashSet<String>,
}

impl Input {
    /// As with `kubectl apply`, the last object of a name wins.
    pub fn add(&mut self, mut item: Item) {
        self.count += 1;
        let is_namespaced = item.is_namespaced();
        let metadata = item.metadata_mut();
        if !is_namespaced {
            metadata.namespace = SmolStr::default();
        } else if metadata.namespace.is_empty() {
            metadata.namespace = self.namespace.clone().unwrap_or(SmolStr::new_static("default"));
        }
        if metadata.name.is_empty() {
            let prefix = (metadata.namespace.clone(), metadata.generate_name.clone());
            let next = self.generated_names.entry(prefix).or_default();
            metadata.name = format_smolstr!("{}{next}", metadata.generate_name);
            *next += 1;
        }
        let name = (metadata.namespace.clone(), metadata.name.clone());
        if let Item::Object(object) = &item
            && object.kind() != Kind::Pod
        {
            let kind = object.kind().name();
            object.unknown_fields().for_each(|field| self.note_unknown(kind, &field));
        }
        let (kind, is_repeated) = match item {
            Item::Object(Object::Pod(pod)) => ("Pod", self.add_pod(name.clone(), pod)),
            Item::Object(object) => {
                if object.adapter().is_some() {
                    self.orders.insert((object.kind(), name.0.clone(), name.1.clone()), self.count);
                }
                (object.kind().name(), self.objects.insert(object).is_some())
            }
            Item::Replicated(kind, workload) => {
                let old = self.replicated.insert((kind, name.clone()), (self.count, workload));
                (kind.name(), old.is_some())
            }
            Item::Parent(parent) => {
                let kind =
                    if matches!(parent, Parent::CronJob(_)) { "CronJob" } else { "TrainJob" };
                (kind, self.parents.insert((kind, name.clone()), (self.count, parent)).is_some())
            }
            Item::TrainingRuntime(runtime, _) => {
                let old = self.policies.training_runtimes.insert(name.clone(), *runtime);
                ("TrainingRuntime", old.is_some())
            }
        };
        if is_repeated {
            self.note("given more than once, so the last counts", format!("{kind} {}", name.1));
        }
    }

    fn add_pod(&mut self, name: Name, pod: Arc<Pod>) -> bool {
        let entry = PodEntry { is_stored: is_stored(&pod.metadata), order: self.count, pod };
        let position = *self.pod_positions.entry(name).or_insert(self.pods.len());
        let is_repeated = position < self.pods.len();
        if is_repeated {
            self.pods[position] = entry;
        } else {
            self.pods.push(entry);
        }
        is_repeated
    }

    /// A pod that was copied from a dump and renamed still has the original's UID.
    pub fn assign_pod_uids(&mut self) {
        self.pod_positions = HashMap::default();
        let mut taken = HashSet::default();
        for PodEntry { pod, .. } in &mut self.pods {
            if pod.metadata.uid.is_empty() || !taken.insert(pod.metadata.uid.clone()) {
                Arc::make_mut(pod).metadata.uid = uid("Pod", &pod.metadata);
            }
        }
    }

    pub fn skip(&mut self, kind: &str) {
        *self.skipped.entry(format!("{kind:.64}")).or_default() += 1;
    }

    pub fn note(&mut self, topic: &'static str, example: impl Into<String>) {
        let (count, examples) = self.notes.entry(topic).or_default();
        *count += 1;
        if examples.len() < EXAMPLES {
            examples.push(example.into());
        }
    }

    /// Notes a field that may bear on scheduling, the first time that it is met.
    pub fn note_unknown(&mut self, kind: &str, field: &str) {
        let example = format!("{field} of a {kind}");
        if self.unknown_fields.insert(example.clone()) {
            self.note("fields that Berth does not know are ignored", example);
        }
    }

    /// Notes why one workload gives no pods.
    pub fn remark(&mut self, line: String) {
        match self.remarks.len() < REMARKS {
            true => self.remarks.push(line),
            false => self.note("more workloads give no pods", line),
        }
    }

    /// What the user should know about how the input was taken, a line each.
    pub fn notes(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if !self.skipped.is_empty() {
            let total: usize = self.skipped.values().sum();
            let kinds: Vec<_> =
                self.skipped.iter().map(|(kind, n)| format!("{n} {kind}")).collect();
            let objects = if total == 1 { "object" } else { "objects" };
            lines.push(format!("skipped {total} {objects} of other kinds: {}", kinds.join(", ")));
        }
        if self.objects.nodes().next().is_none() {
            lines.push("the cluster has no nodes".to_owned());
        }
        lines.extend(self.remarks.iter().cloned());
        lines.extend(self.notes.iter().map(|(topic, (count, examples))| {
            match count - examples.len() {
                0 => format!("{topic}: {}", examples.join(", ")),
                more => format!("{topic}: {} and {more} more", examples.join(", ")),
            }
        }));
        lines
    }
}

/// Whether the object comes from an API server, which has applied its defaults already.
pub(super) fn is_stored(metadata: &ObjectMeta) -> bool {
    !metadata.uid.is_empty()
        && (metadata.creation_timestamp.is_some() || !metadata.resource_version.is_empty())
}

/// The same for the same object on every run. It is as long as a `SmolStr` holds in place.
pub(super) fn uid(kind: &str, metadata: &ObjectMeta) -> SmolStr {
    const FNV_OFFSET: u128 = 0x6c62272e07bb014262b821756295c58d;
    const FNV_PRIME: u128 = 0x0000000001000000000000000000013b;
    // The closing text carries a change in the name's last byte into every digit.
    let parts = [kind, "/", &metadata.namespace, "/", &metadata.name, "/berth.dev/manifest"];
    let bytes = parts.into_iter().flat_map(str::bytes);
    let hash =
        bytes.fold(FNV_OFFSET, |hash, byte| (hash ^ u128::from(byte)).wrapping_mul(FNV_PRIME));
    let digits = |after: u32| (hash >> (112 - 4 * after)) as u16;
    let [a, b, c, d, e] = [0, 4, 8, 12, 16].map(digits);
    format_smolstr!("{a:04x}{b:04x}-{c:04x}-{d:04x}-{e:04x}")
}
