//! The applications that the core knows, and which of them a pod belongs to.
//!
//! A pending pod joins the application of the identity that it names. A pod that has a node stays
//! with the charge that was recorded for it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use berth_proto::berth::v1::{self as pb, update::Update};
use berth_proto::si::v1 as si;
use foldhash::HashMap;
use smol_str::{SmolStr, format_smolstr};

use super::cache::{Cache, Record, Uid};
use super::context::Context;
use super::task::Task;
use crate::objects::{Kind, Pod};
use crate::translate::{self, Charge, Identity};

/// Every key begins with a namespace: no pod joins another namespace's application.
#[derive(Default)]
pub(super) struct Applications {
    /// By the id in the core.
    known: HashMap<SmolStr, Application>,
    by_namespace: BTreeSet<(SmolStr, SmolStr)>,
    /// Those that take new pods.
    open: HashMap<(SmolStr, Identity), SmolStr>,
    /// The first of those that pods name by one id.
    firsts: HashMap<(SmolStr, SmolStr), SmolStr>,
}

struct Application {
    namespace: SmolStr,
    charge: Charge,
    /// The charge as text.
    record: SmolStr,
    /// By order of arrival. The core hears of the application with the first.
    pods: BTreeMap<u64, Uid>,
    originator: Option<Uid>,
    /// It had a pod on a node before it had a queue, so the core must admit it somewhere.
    is_forced: bool,
    /// Why it is not in the queue that it asked for. Empty if it is.
    queue_ignored: String,
}

/// The application that a pod is to join.
pub(super) enum Choice {
    /// Empty for another scheduler's pod.
    Known(SmolStr),
    New(Charge),
}

impl Choice {
    pub fn id(&self) -> &SmolStr {
        match self {
            Self::Known(id) => id,
            Self::New(charge) => &charge.application,
        }
    }
}

impl Applications {
    /// Chooses by the pod's recorded charge if it `is_placed` and has one, and else by what it names.
    pub fn choose(&self, record: &Record, is_placed: bool) -> Choice {
        let namespace = &record.pod.metadata.namespace;
        match record.charge.as_deref().filter(|_| is_placed).and_then(Charge::read) {
            Some(charge) => self.by_charge(namespace, charge),
            None => self.by_identity(namespace, Identity::of(&record.pod)),
        }
    }

    fn by_charge(&self, namespace: &SmolStr, charge: Charge) -> Choice {
        let is_same = |known: &Application| {
            let queues = [&known.charge.queue, &charge.queue];
            (known.namespace == *namespace && known.charge.asked == charge.asked)
                && (queues[0] == queues[1] || queues[1].is_empty())
        };
        match self.known.get(&charge.application).is_some_and(is_same) {
            true => Choice::Known(charge.application),
            false => self.with_free_id(namespace, charge),
        }
    }

    fn by_identity(&self, namespace: &SmolStr, mut identity: Identity) -> Choice {
        let first = self.firsts.get(&(namespace.clone(), identity.application.clone()));
        if let Some(first) = first.and_then(|id| self.known.get(id)) {
            identity.complete_from(&first.charge.asked);
        }
        let key = (namespace.clone(), identity);
        match self.open.get(&key) {
            Some(id) => Choice::Known(id.clone()),
            None => self.with_free_id(namespace, Charge::new(key.1)),
        }
    }

    /// Gives a new application the id that it wants, or if that is taken, one that says how it differs.
    fn with_free_id(&self, namespace: &SmolStr, mut charge: Charge) -> Choice {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let (name, hash) = (&charge.asked.application, hasher.hash_one(&charge.asked) as u32);
        for attempt in 1u64.. {
            let Some(holder) = self.known.get(&charge.application) else { break };
            // An annotation can name any of these too.
            let number = if attempt == 1 { String::new() } else { format!(".{attempt}") };
            charge.application = match holder.namespace == *namespace {
                true => format_smolstr!("{name}-{hash:08x}{number}"),
                false => format_smolstr!("{name}@{namespace}{number}"),
            };
        }
        Choice::New(charge)
    }

    fn open(&mut self, namespace: &SmolStr, choice: Choice) -> Option<&mut Application> {
        let id = choice.id().clone();
        if let Choice::New(charge) = choice {
            self.by_namespace.insert((namespace.clone(), id.clone()));
            self.open.insert((namespace.clone(), charge.asked.clone()), id.clone());
            if !charge.asked.is_generated(namespace) {
                let name = (namespace.clone(), charge.asked.application.clone());
                self.firsts.entry(name).or_insert(id.clone());
            }
            let (pods, originator, is_forced, queue_ignored) = Default::default();
            let (namespace, record) = (namespace.clone(), charge.record());
            let application = Application {
                namespace,
                charge,
                record,
                pods,
                originator,
                is_forced,
                queue_ignored,
            };
            self.known.insert(id.clone(), application);
        }
        self.known.get_mut(&id)
    }

    /// Sets up the applications in which placed pods were charged before, so that they keep their
    /// ids. `pods` are all that there are, oldest first.
    pub fn restore(
        &mut self,
        pods: &[Uid],
        is_placed: impl Fn(&Record) -> bool,
        cache: &mut Cache,
        cx: &Context,
    ) {
        let is_ours = |record: &Record| record.needs_room() && cx.options.schedules(&record.pod);
        let mut unrecorded = Vec::new();
        for uid in pods {
            let record = cache.pods.get_mut(uid).filter(|it| is_placed(it) && is_ours(it));
            let Some(record) = record else { continue };
            let Pod { metadata, spec, .. } = &*record.pod;
            if let Some(charge) = record.charge.as_deref().and_then(Charge::read) {
                self.reserve(self.by_charge(&metadata.namespace, charge), record);
            } else if record.charge.is_none()
                && record.pod.scheduled_condition().is_some_and(|it| it.status == "True")
                && cx.options.scheduler_names.iter().any(|name| *name == spec.scheduler_name)
            {
                unrecorded.push(uid);
            }
        }
        if unrecorded.is_empty() {
            return;
        }
        // Releases that wrote no record charged a pod as the oldest with its application id.
        let name = |pod: &Pod| (pod.metadata.namespace.clone(), translate::application_id(pod));
        let mut oldest = HashMap::default();
        for record in pods.iter().filter_map(|uid| cache.pods.get(uid)).filter(|it| is_ours(it)) {
            oldest.entry(name(&record.pod)).or_insert_with(|| Identity::of(&record.pod));
        }
        for uid in unrecorded {
            let Some(record) = cache.pods.get_mut(uid) else { continue };
            let name = name(&record.pod);
            let Some(identity) = oldest.get(&name) else { continue };
            self.reserve(self.by_identity(&name.0, identity.clone()), record);
        }
    }

    /// Opens an application for a placed pod, which is to join it when the core hears of the pod.
    fn reserve(&mut self, choice: Choice, record: &mut Record) {
        if let Some(application) = self.open(&record.pod.metadata.namespace, choice) {
            application.is_forced = true;
            record.charge = Some(application.record.clone());
        }
    }

    pub fn pods_of(&self, id: &str) -> impl Iterator<Item = &Uid> {
        self.known.get(id).into_iter().flat_map(|application| application.pods.values())
    }

    /// The text of the application's charge, for its pods to carry.
    pub fn record_of(&self, id: &str) -> Option<&SmolStr> {
        Some(&self.known.get(id)?.record)
    }

    /// Adds the pod, and its application if that is new. Returns whether the pod is its originator.
    pub fn join(
        &mut self,
        record: &Record,
        choice: Choice,
        cache: &Cache,
        cx: &mut Context,
    ) -> bool {
        let Some(application) = self.open(&record.pod.metadata.namespace, choice) else {
            return false;
        };
        let is_first = application.pods.is_empty();
        let is_new = application.pods.insert(record.arrival, record.uid().clone()).is_none();
        // The core may have refused the application before it had a pod on a node.
        let may_be_refused = !application.is_forced && application.charge.queue.is_empty();
        let forces = is_new && !record.node.is_empty() && may_be_refused;
        application.is_forced |= forces;
        if is_first {
            // Pods that name no application may share one, but none of them leads it.
            application.originator =
                translate::names_application(&record.pod).then(|| record.uid().clone());
        }
        if is_first || forces {
            application.announce(cache, cx);
        } else if is_new {
            application.warn_of_queue(record, cx);
        }
        application.originator.as_ref() == Some(record.uid())
    }

    /// Removes the pod, and its application if it was the last.
    pub fn leave(&mut self, record: &Record, id: SmolStr, cx: &mut Context) {
        let Some(application) = self.known.get_mut(&id) else { return };
        application.pods.remove(&record.arrival);
        if application.pods.is_empty() {
            self.close(&id);
            self.known.remove(&id);
            self.by_namespace.remove(&(record.pod.metadata.namespace.clone(), id.clone()));
            cx.send(Update::RemoveApplication(si::RemoveApplicationRequest {
                application_id: id.into(),
                ..Default::default()
            }));
        }
    }

    /// Has the application take no more pods.
    fn close(&mut self, id: &SmolStr) {
        let Some(Application { namespace, charge, .. }) = self.known.get(id) else { return };
        let name = (namespace.clone(), charge.asked.application.clone());
        if self.firsts.get(&name) == Some(id) {
            self.firsts.remove(&name);
        }
        let key = (namespace.clone(), charge.asked.clone());
        if self.open.get(&key) == Some(id) {
            self.open.remove(&key);
        }
    }

    /// Notes the queue in which the core has put an application.
    pub fn placed(&mut self, status: pb::ApplicationStatus) {
        let application = status.update.and_then(|it| self.known.get_mut(&*it.application_id));
        let is_news =
            |it: &&mut Application| !status.queue.is_empty() && it.charge.queue != status.queue;
        if let Some(application) = application.filter(is_news) {
            application.charge.queue = status.queue.into();
            application.record = application.charge.record();
        }
    }

    /// Warns pending pods of an ignored queue, and moves them out of an outdated application. One
    /// that pods name is a job, and stays whole where it began.
    pub fn take_note(&mut self, note: pb::PlacementNote, cache: &Cache, cx: &mut Context) {
        let id = SmolStr::from(note.application);
        let Some(application) = self.known.get_mut(&id) else { return };
        if note.outdated && application.charge.asked.is_generated(&application.namespace) {
            application.resync_pending(cache, cx);
            self.close(&id);
        } else if application.queue_ignored.is_empty() {
            application.queue_ignored = note.queue_ignored;
            let pods = application.pods.values().filter_map(|uid| cache.pods.get(uid));
            pods.for_each(|record| application.warn_of_queue(record, cx));
        }
    }

    /// Offers the core every application again, under a new queue file.
    pub fn announce_all(&self, cache: &Cache, cx: &mut Context) {
        let all = self.by_namespace.iter().filter_map(|(_, id)| self.known.get(id));
        all.for_each(|application| application.announce(cache, cx));
    }

    /// Offers the core a namespace's applications again, with its new quota.
    pub fn announce_in(&self, namespace: &SmolStr, cache: &Cache, cx: &mut Context) {
        let from = self.by_namespace.range((namespace.clone(), SmolStr::default())..);
        let ids = from.take_while(|(other, _)| other == namespace);
        for application in ids.filter_map(|(_, id)| self.known.get(id)) {
            application.announce(cache, cx);
            application.resync_pending(cache, cx);
        }
    }
}

impl Application {
    fn announce(&self, cache: &Cache, cx: &mut Context) {
        let Some(first) = self.pods.values().find_map(|uid| cache.pods.get(uid)) else { return };
        let namespace = cache.get(Kind::Namespace, "", &self.namespace);
        let request =
            translate::charged_application(&self.charge, self.is_forced, &first.pod, namespace);
        cx.send(Update::AddApplication(request));
    }

    fn resync_pending(&self, cache: &Cache, cx: &mut Context) {
        let is_pending = |uid: &&Uid| cache.pods.get(uid).is_some_and(Record::is_pending);
        self.pods.values().filter(is_pending).for_each(|uid| cx.defer(Task::SyncPod(uid.clone())));
    }

    fn warn_of_queue(&self, record: &Record, cx: &mut Context) {
        if self.queue_ignored.is_empty() || !record.is_pending() {
            return;
        }
        let (Charge { queue, asked, .. }, why) = (&self.charge, &self.queue_ignored);
        let note =
            format!("The pod names queue {:?}, and went to {queue} instead: {why}", asked.queue);
        cx.warn(record.reference(), "QueueIgnored", "Admitting", note);
    }
}
