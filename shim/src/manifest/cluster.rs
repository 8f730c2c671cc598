//! The loaded cluster, which takes writes as an API server would.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::task::{Context, Poll};

use foldhash::{HashMap, HashSet};
use smol_str::{SmolStr, ToSmolStr};

use super::budgets::Budgets;
use super::input::{Input, Key, Objects, PodEntry, Policies, uid};
use super::sequence::Sequence;
use super::workloads::is_active;
use super::{CONFIG_MAPS, LoadError, claims, later, volumes};
use crate::Options;
use crate::backend::{
    Backend, ClaimEdit, Outcome, Report, StatusPatch, Target, Time, VictimMark, Write, WriteId,
};
use crate::events::{KubeEvent, timestamp};
use crate::objects::{
    AllocatedDevice, ByUid, Condition, Kind, Node, Object, ObjectMeta, PersistentVolumeClaim, Pod,
    ResourceClaim, SELECTED_NODE, unix_nanos,
};
use crate::rate::SECOND;
use crate::translate::CHARGE;

/// 2025-01-01. The clock starts after this and after every time in the input, so that a run does
/// not depend on the day.
const EARLIEST_START: Time = 1_735_689_600 * SECOND;
/// 2200-01-01, which leaves the clock decades to run in 64 bits.
const LATEST_START: Time = 7_258_118_400 * SECOND;
/// Between one later change and the next.
const STEP: Time = 10 * SECOND;
/// Room for this many reports is kept after a burst, such as the first list.
const REPORTS_KEPT: usize = 1_024;

#[derive(Clone)]
pub struct ManifestCluster {
    objects: Objects,
    pods: ByUid<StoredPod>,
    budgets: Budgets,
    policies: Policies,
    /// In order of time.
    later: VecDeque<(Time, Vec<Object>)>,
    sequence: Sequence,
    reports: VecDeque<Report>,
    version: u64,
    start: Time,
    notes: Vec<String>,
    is_dump: bool,
    record: Option<Record>,
}

#[derive(Clone)]
struct StoredPod {
    pod: Arc<Pod>,
    came_pending: bool,
}

impl StoredPod {
    fn new(pod: Arc<Pod>) -> Self {
        Self { came_pending: pod.node().is_none() && is_active(&pod), pod }
    }
}

/// What a run did to the cluster.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Record {
    /// The last state of each pod that was pending when it came.
    pub pending: Vec<Arc<Pod>>,
    /// By UID: the devices of those that are now bound.
    pub devices: HashMap<SmolStr, Vec<AllocatedDevice>>,
    /// Evicted, or deleted as members of a gang that gave up.
    pub evicted: Vec<Arc<Pod>>,
    /// By namespace and name. A repeat replaces the event that it repeats.
    pub events: BTreeMap<(SmolStr, String), KubeEvent>,
}

/// An HTTP status and a message.
type Refusal = (u16, &'static str);

const NOT_FOUND: Refusal = (404, "the object was not found");
const MODIFIED: Refusal = (409, "the object has been modified");

impl ManifestCluster {
    pub(super) fn new(mut input: Input, now: Time) -> Self {
        let mut sequence = Sequence::default();
        sequence.take_from(&mut input);
        let budgets = Budgets::new(&mut input);
        let notes = input.notes();
        let Input { mut objects, mut pods, policies, .. } = input;
        let is_dump = objects.all(Kind::Node).map(Object::metadata).any(|node| {
            !node.uid.is_empty()
                && (node.creation_timestamp.is_some() || !node.resource_version.is_empty())
        });
        let times = pods
            .iter()
            .flat_map(|it| [it.pod.metadata.creation_timestamp, it.pod.status.start_time]);
        let latest = times
            .flatten()
            .map(unix_nanos)
            .fold(now, Time::max)
            .clamp(EARLIEST_START, LATEST_START);

        let mut reports: VecDeque<_> =
            Kind::ALL.iter().map(|&kind| Report::Listing(kind)).collect();
        for object in objects.0.values_mut() {
            let kind = object.kind().name();
            stamp(kind, object.metadata_mut(), latest);
            reports.push_back(Report::Applied(object.clone()));
        }
        // A nanosecond apart, so that the order of the input is the order of age.
        pods.sort_by_key(|entry| entry.order);
        reports.reserve(pods.len() + Kind::ALL.len());
        for (created, PodEntry { pod, .. }) in (latest + 1..).zip(&mut pods) {
            stamp("Pod", &mut Arc::make_mut(pod).metadata, created);
            reports.push_back(Report::Applied(Object::Pod(pod.clone())));
        }
        reports.extend(Kind::ALL.iter().map(|&kind| Report::Listed(kind)));
        let bound = pods.iter().filter(|it| it.pod.node().is_some());
        let bound: Vec<_> = bound.map(|it| it.pod.metadata.uid.clone()).collect();
        let pods = pods.into_iter().map(|it| (it.pod.metadata.uid.clone(), StoredPod::new(it.pod)));
        let pods = pods.collect();
        let mut cluster = Self {
            objects,
            pods,
            budgets,
            policies,
            later: VecDeque::new(),
            sequence,
            reports,
            version: 1,
            start: latest + SECOND,
            notes,
            is_dump,
            record: None,
        };
        bound.iter().for_each(|uid| cluster.follow_bind(uid, cluster.start));
        cluster
    }

    /// On a virtual clock, applies the path's nodes and pods ten seconds after the last such change.
    /// Returns the notes on reading it.
    pub fn then(&mut self, path: &Path) -> Result<Vec<String>, LoadError> {
        let (changes, notes) =
            later::changes(path, &self.objects, &self.policies, &mut self.sequence)?;
        let time = self.later.back().map_or(self.start, |(time, _)| *time) + STEP;
        self.later.push_back((time, changes));
        Ok(notes)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.objects.nodes().map(|node| &**node)
    }

    /// How many pods run or wait.
    pub fn active_pods(&self) -> usize {
        self.pods.values().filter(|it| is_active(&it.pod)).count()
    }

    /// What was skipped or assumed, a line each.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Whether its nodes come from a real cluster.
    pub fn is_dump(&self) -> bool {
        self.is_dump
    }

    /// The options under which every unbound pod is scheduled, with the queue file of the input's
    /// ConfigMaps if it has any. Where some pods are plainly Berth's, the bound pods of other
    /// schedulers are not.
    pub fn options(&self) -> Options {
        let mut options = Options { start: self.start, ..Options::offline() };
        let berths = self.pods.values().map(|it| &it.pod).filter(|pod| {
            pod.spec.scheduler_name == "berth" || pod.metadata.annotations.contains_key(CHARGE)
        });
        let mut names = BTreeSet::new();
        names.extend(berths.map(|pod| &pod.spec.scheduler_name));
        options.scheduler_names = names.into_iter().map(SmolStr::to_string).collect();
        let rank = |it: &&ObjectMeta| CONFIG_MAPS.iter().position(|name| *name == it.name);
        if let Some(map) = self.objects.all(Kind::ConfigMap).map(Object::metadata).min_by_key(rank)
        {
            options.namespace = map.namespace.to_string();
            options.queues_from_config_maps = true;
        }
        options
    }

    /// Starts a [`Record`], which grows with the run.
    pub fn keep_record(&mut self) {
        self.record = Some(Record::default());
    }

    pub fn into_record(self) -> Record {
        let mut record = self.record.unwrap_or_default();
        // So far it has the pods that were deleted, some of which may have come again.
        record.pending.reverse();
        let mut seen = HashSet::default();
        record.pending.retain(|pod| {
            let uid = &pod.metadata.uid;
            self.pods.get(uid).is_none_or(|it| !it.came_pending) && seen.insert(uid.clone())
        });
        let pods = self.pods.values().filter(|it| it.came_pending);
        record.pending.extend(pods.map(|it| it.pod.clone()));
        for pod in &record.pending {
            let uid = &pod.metadata.uid;
            let claims = claims::reserved_for(&self.objects, pod).filter(|_| pod.node().is_some());
            let devices: Vec<_> = claims.flat_map(ResourceClaim::results).cloned().collect();
            record.devices.extend((!devices.is_empty()).then(|| (uid.clone(), devices)));
        }
        record
    }

    /// Nodes and their devices replace those of their names. Anything else that exists stays as it is.
    pub(super) fn arrive(&mut self, mut object: Object, now: Time) {
        let (kind, metadata) = (object.kind(), object.metadata_mut());
        match self.objects.get(kind, &metadata.namespace, &metadata.name) {
            Some(old) if later::replaces(kind) => metadata.uid = old.metadata().uid.clone(),
            Some(_) => return,
            None if self.pods.contains_key(&metadata.uid) => return,
            None => {}
        }
        stamp(kind.name(), metadata, now);
        if let Object::Pod(pod) = &mut object
            && pod.node().is_some()
        {
            self.budgets.assume_ready(pod);
            self.count_in_budgets(pod, 1);
        }
        let bound = object.downcast::<Pod>().filter(|pod| pod.node().is_some());
        let bound = bound.map(|pod| pod.metadata.uid.clone());
        self.store(object);
        bound.iter().for_each(|uid| self.follow_bind(uid, now));
    }

    /// Creates the pods that waited only for this one. A bound pod is ready at once, and one that
    /// others wait to see complete succeeds at once.
    fn follow_bind(&mut self, uid: &SmolStr, now: Time) {
        for step in self.sequence.bound(uid) {
            step.completing.iter().for_each(|uid| self.succeed(uid));
            step.pods.into_iter().for_each(|pod| self.arrive(Object::Pod(pod), now));
        }
    }

    fn succeed(&mut self, uid: &SmolStr) {
        let Some(pod) = self.pod(uid).filter(|pod| is_active(pod)) else { return };
        let mut pod = Pod::clone(pod);
        pod.status.phase = "Succeeded".into();
        self.count_in_budgets(&pod, -1);
        let pod = Arc::new(pod);
        self.store(Object::Pod(pod.clone()));
        self.release_claims(&pod);
    }

    pub(super) fn pod(&self, uid: &SmolStr) -> Option<&Pod> {
        self.pods.get(uid).map(|it| &*it.pod)
    }

    pub(super) fn delete_pod(&mut self, uid: &SmolStr, is_evicted: bool) {
        if let Some(mut pod) = self.pod(uid).filter(|_| is_evicted).cloned() {
            let (kind, status) = (VictimMark::CONDITION.into(), "True".into());
            pod.status.conditions.push(Condition { kind, status, ..Default::default() });
            self.store(Object::Pod(Arc::new(pod)));
        }
        let Some(StoredPod { pod, came_pending }) = self.pods.swap_remove(uid) else { return };
        if let Some(record) = self.record.as_mut().filter(|_| came_pending) {
            record.pending.push(pod.clone());
        }
        self.reports.push_back(Report::Deleted(Object::Pod(pod.clone())));
        // Only now, or the core would count the eviction that it awaits against the budget again.
        if !pod.is_finished() {
            self.count_in_budgets(&pod, -1);
            self.release_claims(&pod);
        }
    }

    pub(super) fn delete(&mut self, key: &Key) {
        self.reports.extend(self.objects.0.remove(key).map(Report::Deleted));
    }

    /// Returns the new version of the object that was written.
    fn apply(&mut self, write: Write, now: Time) -> Result<SmolStr, Refusal> {
        match write {
            Write::Bind { pod, node, .. } => self.bind(&pod, node, now),
            Write::Evict { pod, .. } => self.remove(&pod, true),
            Write::Delete { pod, .. } => self.remove(&pod, false),
            Write::Status { pod, patch } => {
                let mut pod = self.current(&pod)?;
                patch_status(&mut pod, patch);
                Ok(self.store(Object::Pod(Arc::new(pod))))
            }
            Write::SelectNode { claim, node } => {
                let mut claim = self.claim(&claim)?;
                claim.metadata.annotations.insert(SELECTED_NODE, node.clone());
                let volume = volumes::provision(&claim, Some(&node), &self.objects);
                let volume = volume.ok_or((422, "its class provisions no volumes"))?;
                let [_, claim] = volumes::bind(volume, &claim).map(|object| self.store(object));
                Ok(claim)
            }
            Write::ReserveVolume { volume, claim } => {
                let claim = self.claim(&claim)?;
                let volume = volumes::volume(&self.objects, &volume.name).ok_or(NOT_FOUND)?;
                if volume.spec.claim_ref.is_some() {
                    return Err((409, "the volume has another claim"));
                }
                let [volume, _] =
                    volumes::bind(volume.clone(), &claim).map(|object| self.store(object));
                Ok(volume)
            }
            Write::CreateClaim { claim, .. } => {
                let claim = Object::from_value(Kind::ResourceClaim, &claim);
                self.arrive(claim.map_err(|_| (400, "the claim cannot be read"))?, now);
                Ok(SmolStr::default())
            }
            Write::Claim { claim, edit } => self.edit_claim(&claim, edit),
            Write::NameClaim { pod, claim } => {
                let mut pod = self.current(&pod)?;
                pod.status.extended_claim = claim;
                Ok(self.store(Object::Pod(Arc::new(pod))))
            }
            Write::CreatePod { .. } => Err((403, "a cluster of manifests takes no new pods")),
            Write::Event(event) => {
                if let Some(record) = &mut self.record {
                    let name = (event.metadata.namespace.clone(), event.metadata.name.clone());
                    record.events.insert(name, *event);
                }
                Ok(SmolStr::default())
            }
            Write::ApplyConfigMap { target, map } => {
                let map = Object::from_value(Kind::ConfigMap, &map);
                let mut map = map.map_err(|_| (400, "it is no ConfigMap"))?;
                map.metadata_mut().namespace = target.namespace;
                Ok(self.store(map))
            }
            // No later shim will look for a mark.
            Write::MarkVictim { .. } | Write::GroupStatus { .. } | Write::Refresh => {
                Ok(SmolStr::default())
            }
        }
    }

    fn bind(&mut self, pod: &Target, node: SmolStr, now: Time) -> Result<SmolStr, Refusal> {
        let mut pod = self.current(pod)?;
        if pod.node().is_some() {
            return Err((409, "the pod is already bound"));
        }
        pod.spec.node_name = node;
        pod.status.nominated_node_name = SmolStr::default();
        let since = Some(timestamp(now));
        set_scheduled(
            &mut pod,
            Condition { status: "True".into(), last_transition_time: since, ..Default::default() },
        );
        pod.status.phase = "Running".into();
        let mut pod = Arc::new(pod);
        self.budgets.assume_ready(&mut pod);
        self.count_in_budgets(&pod, 1);
        let uid = pod.metadata.uid.clone();
        let version = self.store(Object::Pod(pod));
        self.follow_bind(&uid, now);
        Ok(version)
    }

    fn remove(&mut self, target: &Target, is_eviction: bool) -> Result<SmolStr, Refusal> {
        let pod = self.pods.get(&target.uid).ok_or(NOT_FOUND)?.pod.clone();
        if let Some(objection) = self.budgets.objection(&pod).filter(|_| is_eviction) {
            return Err(objection);
        }
        if let Some(record) = &mut self.record {
            record.evicted.push(pod);
        }
        self.delete_pod(&target.uid, is_eviction);
        Ok(SmolStr::default())
    }

    fn release_claims(&mut self, pod: &Pod) {
        for claim in claims::released(&self.objects, pod) {
            self.store(claim);
        }
    }

    fn edit_claim(&mut self, target: &Target, edit: ClaimEdit) -> Result<SmolStr, Refusal> {
        let Target { namespace, name, version, .. } = target;
        let claim = claims::find(&self.objects, namespace, name).ok_or(NOT_FOUND)?;
        if claim.metadata.resource_version != *version {
            return Err(MODIFIED);
        }
        let Some(claim) = claims::edited(claim, edit) else {
            let key = (Kind::ResourceClaim, namespace.clone(), name.clone());
            self.reports.extend(self.objects.0.remove(&key).map(Report::Deleted));
            return Ok(SmolStr::default());
        };
        Ok(self.store(Object::ResourceClaim(Arc::new(claim))))
    }

    fn count_in_budgets(&mut self, pod: &Pod, change: i32) {
        for budget in self.budgets.count(pod, change) {
            self.store(budget);
        }
    }

    fn current(&self, target: &Target) -> Result<Pod, Refusal> {
        let pod = self.pod(&target.uid).ok_or(NOT_FOUND)?;
        match pod.metadata.resource_version == target.version {
            true => Ok(Pod::clone(pod)),
            false => Err(MODIFIED),
        }
    }

    fn claim(&self, target: &Target) -> Result<PersistentVolumeClaim, Refusal> {
        match self.objects.get(Kind::PersistentVolumeClaim, &target.namespace, &target.name) {
            Some(Object::PersistentVolumeClaim(claim)) if claim.is_bound() => {
                Err((409, "the claim is already bound"))
            }
            Some(Object::PersistentVolumeClaim(claim)) => Ok(PersistentVolumeClaim::clone(claim)),
            _ => Err(NOT_FOUND),
        }
    }

    fn store(&mut self, mut object: Object) -> SmolStr {
        self.version += 1;
        let version = self.version.to_smolstr();
        object.metadata_mut().resource_version = version.clone();
        if let Object::Pod(pod) = &object {
            let entry = self.pods.entry(pod.metadata.uid.clone());
            entry.or_insert_with(|| StoredPod::new(pod.clone())).pod = pod.clone();
        } else {
            self.objects.insert(object.clone());
        }
        self.reports.push_back(Report::Applied(object));
        version
    }
}

impl Backend for ManifestCluster {
    fn submit(&mut self, id: WriteId, write: Write, now: Time) {
        let outcome = match self.apply(write, now) {
            Ok(version) => Outcome::Done { version },
            Err((code, message)) => Outcome::Refused { code, message: message.to_owned() },
        };
        self.reports.push_back(Report::Written(id, outcome));
    }

    fn expected_pods(&self) -> usize {
        self.pods.len()
    }

    fn next_change(&self) -> Option<Time> {
        self.later.front().map(|(time, _)| *time)
    }

    fn advance_to(&mut self, now: Time) {
        while let Some((time, changes)) = self.later.pop_front_if(|(time, _)| *time <= now) {
            let first = time - changes.len() as Time;
            (first..).zip(changes).for_each(|(created, object)| self.arrive(object, created));
        }
    }

    /// Only a write or the clock causes a report, and their caller polls next, so no waker is kept.
    fn poll_report(&mut self, _context: &mut Context<'_>) -> Poll<Report> {
        if self.reports.is_empty() {
            self.reports.shrink_to(REPORTS_KEPT);
        }
        self.reports.pop_front().map_or(Poll::Pending, Poll::Ready)
    }
}

fn stamp(kind: &str, metadata: &mut ObjectMeta, created: Time) {
    if metadata.uid.is_empty() {
        metadata.uid = uid(kind, metadata);
    }
    metadata.creation_timestamp.get_or_insert_with(|| timestamp(created));
    metadata.resource_version = SmolStr::new_static("1");
}

fn patch_status(pod: &mut Pod, patch: StatusPatch) {
    patch.estimate.iter().for_each(|estimate| estimate.set_on(pod));
    if let Some(node) = patch.nominated_node {
        pod.status.nominated_node_name = node;
    }
    if patch.failed.is_some() {
        pod.status.phase = "Failed".into();
    }
    if let Some(why) = patch.failed.or(patch.waiting) {
        let before = pod.scheduled_condition().and_then(|it| it.last_transition_time);
        let condition = Condition {
            status: "False".into(),
            reason: why.reason.into(),
            message: why.message.into(),
            last_transition_time: patch.waiting_since.map(timestamp).or(before),
            ..Default::default()
        };
        set_scheduled(pod, condition);
    }
}

fn set_scheduled(pod: &mut Pod, condition: Condition) {
    let condition = Condition { kind: "PodScheduled".into(), ..condition };
    pod.status.conditions.retain(|other| other.kind != condition.kind);
    pod.status.conditions.push(condition);
}
