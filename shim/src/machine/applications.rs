//! The applications that the core knows, and which of them a pod belongs to.

use std::collections::BTreeMap;

use berth_proto::berth::v1::update::Update;
use berth_proto::si::v1 as si;
use foldhash::{HashMap, HashSet};
use smol_str::{SmolStr, format_smolstr};

use super::cache::{Cache, Record, Uid};
use super::context::Context;
use crate::objects::{Kind, Pod};
use crate::translate;

/// A namespace, and the id by which its pods name an application.
type Name = (SmolStr, SmolStr);

#[derive(Default)]
pub(super) struct Applications {
    /// By the id in the core.
    known: HashMap<SmolStr, Application>,
    ids: HashMap<Name, SmolStr>,
    forced: HashSet<Name>,
}

struct Application {
    name: Name,
    /// By order of arrival.
    pods: BTreeMap<u64, Uid>,
    originator: Option<Uid>,
}

fn name_of(pod: &Pod) -> Name {
    (pod.metadata.namespace.clone(), translate::application_id(pod).into())
}

impl Applications {
    /// Finds the id of the pod's application. It is never that of another namespace's application,
    /// whose queue and user would become the pod's.
    pub fn id_for(&self, pod: &Pod) -> SmolStr {
        let name = name_of(pod);
        if let Some(id) = self.ids.get(&name) {
            return id.clone();
        }
        let (namespace, id) = name;
        let mut free = id.clone();
        for attempt in 1u64.. {
            if !self.known.contains_key(&free) {
                break;
            }
            // An annotation can name any of these too.
            free = match attempt {
                1 => format_smolstr!("{id}@{namespace}"),
                _ => format_smolstr!("{id}@{namespace}.{attempt}"),
            };
        }
        free
    }

    pub fn pods_of(&self, id: &str) -> impl Iterator<Item = &Uid> {
        self.known.get(id).into_iter().flat_map(|application| application.pods.values())
    }

    /// Has the core admit the pod's application whatever its queue now allows, since the pod runs.
    pub fn force(&mut self, pod: &Pod) {
        self.forced.insert(name_of(pod));
    }

    pub fn force_no_more(&mut self) {
        self.forced = HashSet::default();
    }

    /// Adds the pod, and its application if that is new. Returns whether the pod is its originator.
    pub fn join(&mut self, record: &Record, id: &SmolStr, cache: &Cache, cx: &mut Context) -> bool {
        if id.is_empty() {
            return false;
        }
        let application = self.known.entry(id.clone()).or_insert_with(|| {
            let name = name_of(&record.pod);
            let namespace = cache.get(Kind::Namespace, "", &name.0);
            let mut request = translate::application(&record.pod, namespace);
            request.application_id = id.to_string();
            if !record.node.is_empty() || self.forced.contains(&name) {
                request.tags.insert("application.create.force".into(), "true".into());
            }
            cx.send(Update::AddApplication(request));
            self.ids.insert(name.clone(), id.clone());
            // A namespace's unnamed pods share an application, but none of them leads it.
            let originator =
                translate::names_application(&record.pod).then(|| record.uid().clone());
            Application { name, pods: BTreeMap::new(), originator }
        });
        application.pods.insert(record.arrival, record.uid().clone());
        application.originator.as_ref() == Some(record.uid())
    }

    /// Removes the pod, and its application if it was the last.
    pub fn leave(&mut self, record: &Record, id: SmolStr, cx: &mut Context) {
        let Some(application) = self.known.get_mut(&id) else { return };
        application.pods.remove(&record.arrival);
        if application.pods.is_empty() {
            self.ids.remove(&application.name);
            self.known.remove(&id);
            cx.send(Update::RemoveApplication(si::RemoveApplicationRequest {
                application_id: id.into(),
                ..Default::default()
            }));
        }
    }
}
