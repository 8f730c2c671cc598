//! The applications that the core knows, and which of them a pod belongs to.

use std::collections::BTreeMap;

use berth_proto::berth::v1::update::Update;
use berth_proto::si::v1 as si;
use foldhash::HashMap;
use smol_str::{SmolStr, format_smolstr};

use super::{Shim, Uid};
use crate::objects::{Kind, Object, Pod};
use crate::translate;

/// A namespace, and the id by which its pods name an application.
pub(super) type Name = (SmolStr, SmolStr);

#[derive(Default)]
pub(super) struct Applications {
    /// By the id in the core.
    known: HashMap<SmolStr, Application>,
    ids: HashMap<Name, SmolStr>,
}

struct Application {
    name: Name,
    /// By order of arrival.
    pods: BTreeMap<u64, Uid>,
    originator: Option<Uid>,
}

pub(super) fn name_of(pod: &Pod) -> Name {
    (pod.metadata.namespace.clone(), translate::application_id(pod).into())
}

impl Applications {
    /// No pod joins another namespace's application, whose queue and user would become its own.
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
}

impl Shim {
    pub(super) fn first_pod_of(&self, application: &str) -> Option<&Pod> {
        Some(&self.pods.records.get(self.applications.pods_of(application).next()?)?.pod)
    }

    /// Adds the application before its first ask. Returns whether the pod is its originator.
    pub(super) fn join_application(&mut self, uid: &Uid, id: &SmolStr, is_forced: bool) -> bool {
        let Some(record) = self.pods.records.get(uid).filter(|_| !id.is_empty()) else {
            return false;
        };
        let application = self.applications.known.entry(id.clone()).or_insert_with(|| {
            let name = name_of(&record.pod);
            let namespace = match self.mirror.get(Kind::Namespace, "", &name.0) {
                Some(Object::Namespace(namespace)) => Some(&**namespace),
                _ => None,
            };
            let mut request = translate::application(&record.pod, namespace);
            request.application_id = id.to_string();
            if is_forced {
                request.tags.insert("application.create.force".into(), "true".into());
            }
            self.outbox.push(Update::AddApplication(request));
            self.applications.ids.insert(name.clone(), id.clone());
            // A namespace's unnamed pods share an application, but none of them leads it.
            let originator = translate::names_application(&record.pod).then(|| uid.clone());
            Application { name, pods: BTreeMap::new(), originator }
        });
        application.pods.insert(record.arrival, uid.clone());
        application.originator.as_ref() == Some(uid)
    }

    /// The application goes with its last pod.
    pub(super) fn leave_application(&mut self, id: SmolStr, arrival: u64) {
        let Some(application) = self.applications.known.get_mut(&id) else { return };
        application.pods.remove(&arrival);
        if application.pods.is_empty() {
            self.applications.ids.remove(&application.name);
            self.applications.known.remove(&id);
            self.send(Update::RemoveApplication(si::RemoveApplicationRequest {
                application_id: id.into(),
                ..Default::default()
            }));
        }
    }
}
