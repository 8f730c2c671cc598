//! A shim, with its updates and writes put into a few words each.

use std::collections::{BTreeMap, VecDeque};

pub(super) use berth_proto::berth::v1::{self as pb, reply::Reply, update::Update};
pub(super) use serde_json::{Value, json};

pub(super) use crate::Options;
pub(super) use crate::backend::{ClaimEdit, Outcome, Report, Time, Write, WriteId};
pub(super) use crate::machine::{Mode, Shim};
pub(super) use crate::objects::{Kind, Object};
pub(super) use crate::rate::{MILLISECOND, SECOND};

pub(super) const NOTHING: [&str; 0] = [];

pub(super) struct Bench {
    pub shim: Shim,
    /// Polled, and not yet answered.
    pub unanswered: VecDeque<(WriteId, Write)>,
    objects: BTreeMap<String, Value>,
    decisions: u64,
}

impl Bench {
    /// In a live session, with the nodes `n1` and `n2`.
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(change: impl FnOnce(&mut Options)) -> Self {
        Self::unlisted(Mode::Schedule, change).started()
    }

    pub fn unlisted(mode: Mode, change: impl FnOnce(&mut Options)) -> Self {
        let mut options = Options::default();
        options.limits.audit_interval = None;
        change(&mut options);
        let mut shim = Shim::new(options, mode, Default::default(), 0);
        [Kind::Node, Kind::Pod].into_iter().for_each(|kind| shim.report(Report::Listing(kind)));
        let (unanswered, objects) = Default::default();
        Self { shim, unanswered, objects, decisions: 0 }
    }

    pub fn started(mut self) -> Self {
        self.apply(node("n1"));
        self.apply(node("n2"));
        self.listed();
        self.connect();
        self.told();
        self
    }

    pub fn listed(&mut self) {
        [Kind::Node, Kind::Pod].into_iter().for_each(|kind| self.shim.report(Report::Listed(kind)));
    }

    /// Opens a session, in place of any other.
    pub fn connect(&mut self) -> pb::Hello {
        self.connect_in_epoch(0)
    }

    pub fn connect_in_epoch(&mut self, epoch: u64) -> pb::Hello {
        self.shim.close_session();
        let hello = self.shim.hello(epoch).expect("the shim is ready for a session");
        self.shim.replies(pb::Replies { welcome: Some(Default::default()), ..Default::default() });
        hello
    }

    /// Creates or replaces an object. Its versions count from 1, and its UID is its name unless given.
    pub fn apply(&mut self, object: Value) {
        let name = object["metadata"]["name"].as_str().unwrap().to_owned();
        let version = self.objects.get(&name).map_or(0, version_of) + 1;
        let identity = json!({"metadata": {"uid": name}});
        let stamp = json!({"metadata": {"resourceVersion": version.to_string()}});
        let object = merged(merged(identity, object), stamp);
        self.shim.report(Report::Applied(decoded(&object)));
        self.objects.insert(name, object);
    }

    pub fn patch(&mut self, name: &str, patch: Value) {
        self.apply(merged(self.objects[name].clone(), patch));
    }

    pub fn show_bound(&mut self, name: &str, node: &str) {
        self.patch(name, json!({"spec": {"nodeName": node}}));
    }

    pub fn delete(&mut self, name: &str) {
        self.shim.report(Report::Deleted(decoded(&self.objects[name])));
    }

    /// Applies objects that a test takes as given.
    pub fn given(&mut self, objects: impl IntoIterator<Item = Value>) {
        objects.into_iter().for_each(|object| self.apply(object));
        self.told();
    }

    pub fn reply(&mut self, reply: Reply) {
        let replies = vec![pb::Reply { reply: Some(reply) }];
        self.shim.replies(pb::Replies { replies, ..Default::default() });
    }

    pub fn decide(&mut self, pod: &str, node: &str) -> u64 {
        self.decide_with(pod, node, |_| {})
    }

    pub fn decide_with(
        &mut self,
        pod: &str,
        node: &str,
        change: impl FnOnce(&mut pb::Decision),
    ) -> u64 {
        self.decisions += 1;
        let (id, key, node_uid) = (self.decisions, pod.into(), node.into());
        let mut decision =
            pb::Decision { id, key, node: node.into(), node_uid, ..Default::default() };
        change(&mut decision);
        self.reply(Reply::Decision(decision));
        id
    }

    pub fn waits(&mut self, pod: &str, reason: pb::waiting::Reason, message: &str) {
        let (key, reason, message) = (pod.into(), reason.into(), message.into());
        self.reply(Reply::Waiting(pb::Waiting { key, reason, message, ..Default::default() }));
    }

    pub fn pass(&mut self, time: Time) {
        self.shim.advance_to(self.shim.now() + time);
    }

    pub fn updates(&mut self) -> Vec<Update> {
        let batches = std::iter::from_fn(|| self.shim.poll_batch());
        batches.flat_map(|batch| Vec::from_iter(batch.decode_updates())).collect()
    }

    pub fn asks(&mut self) -> Vec<pb::Ask> {
        let ask = |update| if let Update::Ask(ask) = update { Some(ask) } else { None };
        self.updates().into_iter().filter_map(ask).collect()
    }

    /// What the core has been told since the last call.
    pub fn told(&mut self) -> Vec<String> {
        self.updates().iter().map(update_in_words).collect()
    }

    /// The writes that have started since the last call.
    pub fn writes(&mut self) -> Vec<String> {
        let writes: Vec<_> = std::iter::from_fn(|| self.shim.poll_write()).collect();
        let words = writes.iter().map(|(_, write)| write_in_words(write)).collect();
        self.unanswered.extend(writes);
        words
    }

    /// Answers the oldest write.
    pub fn answer(&mut self, outcome: Outcome) -> Write {
        let (id, write) = self.unanswered.pop_front().expect("a write is under way");
        self.shim.report(Report::Written(id, outcome));
        write
    }

    /// Accepts every write under way. The watch shows none of them.
    pub fn accept(&mut self) -> Vec<Write> {
        let mut accepted = Vec::new();
        while let Some((_, write)) = self.unanswered.front() {
            let version = match write {
                Write::Status { pod: it, .. }
                | Write::NameClaim { pod: it, .. }
                | Write::Claim { claim: it, .. }
                | Write::SelectNode { claim: it, .. }
                | Write::ReserveVolume { volume: it, .. } => it.version.parse::<u64>().unwrap() + 1,
                _ => 0,
            };
            accepted.push(self.answer(Outcome::Done { version: version.to_string().into() }));
        }
        accepted
    }

    /// Lets time pass from deadline to deadline, accepting every write. Gives each with its time.
    pub fn run_for(&mut self, time: Time) -> Vec<(Time, Write)> {
        let (end, mut accepted) = (self.shim.now() + time, Vec::new());
        loop {
            let now = self.shim.now();
            while !self.writes().is_empty() {
                accepted.extend(self.accept().into_iter().map(|write| (now, write)));
            }
            if now == end {
                return accepted;
            }
            let next = self.shim.next_deadline().map_or(end, |deadline| deadline.min(end));
            assert!(next > now, "a driver would spin at {now}");
            self.shim.advance_to(next);
        }
    }
}

pub(super) fn refused(code: u16, message: &str) -> Outcome {
    Outcome::Refused { code, message: message.into() }
}

pub(super) fn unknown() -> Outcome {
    Outcome::Unknown { message: "timed out".into() }
}

pub(super) fn object(kind: Kind, name: &str, rest: Value) -> Value {
    let namespace = if kind.is_namespaced() { "default" } else { "" };
    let metadata = json!({"name": name, "namespace": namespace});
    merged(
        json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata}),
        rest,
    )
}

pub(super) fn node(name: &str) -> Value {
    object(Kind::Node, name, json!({"status": {"allocatable": {"cpu": "4", "pods": "110"}}}))
}

/// A pod of the application `app`.
pub(super) fn pod(name: &str) -> Value {
    let container = json!({"name": "main", "resources": {"requests": {"cpu": "1"}}});
    let rest = json!({
        "metadata": {"labels": {"applicationId": "app"}},
        "spec": {"schedulerName": "berth", "containers": [container]},
    });
    object(Kind::Pod, name, rest)
}

pub(super) fn on(node: &str, pod: Value) -> Value {
    merged(pod, json!({"spec": {"nodeName": node}}))
}

pub(super) fn labelled(object: Value, labels: Value) -> Value {
    merged(object, json!({"metadata": {"labels": labels}}))
}

pub(super) fn annotated(object: Value, annotations: Value) -> Value {
    merged(object, json!({"metadata": {"annotations": annotations}}))
}

/// As a merge patch does it.
pub(super) fn merged(object: Value, patch: Value) -> Value {
    let (Value::Object(mut object), Value::Object(fields)) = (object, &patch) else { return patch };
    for (key, value) in fields {
        let old = object.remove(key).unwrap_or_default();
        if !value.is_null() {
            object.insert(key.clone(), merged(old, value.clone()));
        }
    }
    object.into()
}

pub(super) fn decoded(object: &Value) -> Object {
    let is_its_kind =
        |kind: &&Kind| object["kind"] == kind.name() && object["apiVersion"] == kind.api_version();
    Object::from_json(*Kind::ALL.iter().find(is_its_kind).unwrap(), &object.to_string()).unwrap()
}

fn version_of(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

fn words(parts: &[(&str, &str)]) -> String {
    let present = parts.iter().filter(|(_, value)| !value.is_empty());
    present.map(|(label, value)| format!("{label}{value}")).collect()
}

fn update_in_words(update: &Update) -> String {
    match update {
        Update::Ask(ask) => {
            let allocation = ask.allocation.as_ref().unwrap();
            let flag = |is_set: bool| if is_set { " " } else { "" };
            words(&[
                ("ask ", &allocation.allocation_key),
                (" on ", &allocation.node_id),
                (" in ", ask.gang.rsplit('/').next().unwrap()),
                (" foreign", flag(allocation.application_id.is_empty())),
                (" in-flight", flag(ask.decision_in_flight != 0)),
                (" terminating", flag(ask.terminating)),
                (" fault: ", &ask.faults.concat()),
                (" warning: ", &ask.warnings.concat()),
            ])
            .trim_end()
            .to_owned()
        }
        Update::BindResult(it) => words(&[
            ("", &it.key),
            (" ", &format!("{:?}", it.outcome())),
            (" on ", &it.node),
            (": ", &it.message),
        ]),
        Update::Gang(gang) => {
            let group = |it: &pb::TaskGroup| match it.finished {
                0 => format!(" {}={}", it.name, it.min_members),
                finished => format!(" {}={}-{finished}", it.name, it.min_members),
            };
            format!("gang {}{}", gang.id, gang.groups.iter().map(group).collect::<String>())
        }
        Update::Release(release) => format!("release {}", release.allocation_key),
        Update::AddApplication(request) => format!("add {}", request.application_id),
        Update::RemoveApplication(request) => format!("remove {}", request.application_id),
        Update::Node(node) => format!("node {}", node.name),
        Update::RemoveNode(name) => format!("remove node {name}"),
        Update::Object(object) => match &object.body {
            Some(pb::shared_object::Body::DeviceClaim(claim)) if !object.deleted => {
                let devices = claim.allocation.iter().flat_map(|it| &it.devices);
                let devices: String = devices.map(|it| format!(" {}", it.device)).collect();
                format!(
                    "{} has{}",
                    object.name,
                    if devices.is_empty() { " none" } else { &devices }
                )
            }
            _ => format!("object {}", object.name),
        },
        Update::RemoveGang(id) => format!("remove gang {id}"),
        Update::EvictionRefused(it) => format!("{} stays: {}", it.key, it.message),
        Update::StateComplete(_) => "complete".into(),
        Update::Configure(configure) => format!("configure {}", configure.queues),
        Update::Check(check) => words(&[("check ", &check.key), (" on ", &check.node)]),
        Update::Audit(_) => "audit".into(),
        other => format!("{other:?}"),
    }
}

fn or_nowhere(node: &smol_str::SmolStr) -> &str {
    if node.is_empty() { "nowhere" } else { node }
}

fn write_in_words(write: &Write) -> String {
    match write {
        Write::Bind { pod, node, .. } => format!("bind {}@{} to {node}", pod.uid, pod.version),
        Write::Evict { pod, .. } => format!("evict {}", pod.uid),
        Write::MarkVictim { pod, mark } => format!("mark {} of {}", pod.uid, mark.gang_size),
        Write::Delete { pod, .. } => format!("delete {}", pod.uid),
        Write::Status { pod, patch } => words(&[
            ("status ", &pod.uid),
            ("@", &pod.version),
            (" ", patch.waiting.as_ref().map_or("", |why| why.reason)),
            (" nominating ", patch.nominated_node.as_ref().map_or("", or_nowhere)),
            (" failed ", patch.failed.as_ref().map_or("", |why| why.reason)),
        ]),
        Write::SelectNode { claim, node } => format!("select {node} for {}", claim.name),
        Write::ReserveVolume { volume, claim } => {
            format!("reserve {} for {}", volume.name, claim.name)
        }
        Write::CreateClaim { .. } => "create claim".into(),
        Write::Claim { claim, edit } => {
            let edit = match edit {
                ClaimEdit::SetFinalizers(names) if names.is_empty() => "unprotect".into(),
                ClaimEdit::SetFinalizers(_) => "protect".into(),
                ClaimEdit::Allocate(_, first) => format!("allocate for {}", first.uid),
                ClaimEdit::Reserve(all) => {
                    format!("reserve for {}", all.iter().map(|it| &*it.uid).collect::<String>())
                }
                ClaimEdit::Deallocate => "deallocate".into(),
                ClaimEdit::Delete => "delete".into(),
            };
            format!("{}@{}: {edit}", claim.name, claim.version)
        }
        Write::NameClaim { pod, claim: Some(_) } => format!("name the claim of {}", pod.uid),
        Write::NameClaim { pod, claim: None } => format!("unname the claim of {}", pod.uid),
        Write::GroupStatus { group, status, .. } => format!("group {} {status}", group.name),
        Write::CreatePod { .. } => "create".into(),
        Write::Event(event) => {
            let crate::events::KubeEvent { reason, regarding, series, .. } = &**event;
            let count = series.map(|series| series.count.to_string()).unwrap_or_default();
            words(&[("event ", reason), (" ", &regarding.name), (" x", &count)])
        }
        Write::ApplyConfigMap { .. } => "keep queues".into(),
        Write::Refresh => "refresh".into(),
    }
}
