//! Encoded batches. One message is changed and written again for each ask, to spare allocations.

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use berth_proto::berth::v1 as pb;
use berth_proto::berth::v1::requirement::Operator;
use berth_proto::berth::v1::update::Update;
use berth_proto::si::v1::TerminationType;
use prost::Message;
use prost::encoding::message;

use super::{Outgoing, devices};
use crate::link::Command;
use crate::link::messages::{self, NAMESPACE, NODES_PER_MESSAGE, job_name, label_key, node_name};
use crate::plan::{HOST, Plan};

/// The numbers of `Batch`'s fields.
const PROFILES: u32 = 3;
const UPDATES: u32 = 4;
/// A batch of shared objects is closed once it is this large.
const OBJECT_BYTES: usize = 256 << 10;
const JOB_LABEL: &str = "job";

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    profiles: u32,
}

impl Batch {
    fn add(&mut self, update: Update) {
        self.write(&pb::Update { update: Some(update) });
    }

    fn write(&mut self, update: &pb::Update) {
        message::encode(UPDATES, update, &mut self.bytes);
    }

    fn add_profile(&mut self, profile: &pb::Profile) -> u32 {
        message::encode(PROFILES, profile, &mut self.bytes);
        self.profiles += 1;
        self.profiles
    }
}

/// The hello, the nodes, any devices and claims, and the mark that the state is complete.
pub(super) fn opening(hello: pb::Hello, plan: Arc<Plan>) -> impl Iterator<Item = Vec<u8>> {
    let hello = pb::Batch { hello: Some(hello), ..pb::Batch::default() }.encode_to_vec();
    let (count, mut objects) = (plan.nodes.len() as u32, devices::objects(plan.clone()));
    let objects = std::iter::from_fn(move || {
        let mut batch = Batch::default();
        while let Some(object) =
            (batch.bytes.len() < OBJECT_BYTES).then(|| objects.next()).flatten()
        {
            batch.add(object);
        }
        Some(batch.bytes).filter(|bytes| !bytes.is_empty())
    });
    let nodes = (0..count).step_by(NODES_PER_MESSAGE).map(move |first| {
        let mut batch = Batch::default();
        for index in (first..count).take(NODES_PER_MESSAGE) {
            batch.add(Update::Node(node(&plan, index)));
        }
        batch.bytes
    });
    let mut last = Batch::default();
    last.add(Update::StateComplete(pb::StateComplete {}));
    [hello].into_iter().chain(nodes).chain(objects).chain([last.bytes])
}

pub(super) fn encode(plan: &Plan, outgoing: Outgoing) -> Vec<u8> {
    let mut batch = Batch::default();
    match outgoing {
        Outgoing::Command(Command::Submit(asks)) => submit(plan, asks, &mut batch),
        Outgoing::Command(Command::End(asks)) => end(plan, &asks, &mut batch),
        Outgoing::Command(Command::Settle) => batch.add(Update::Sync(pb::Sync::default())),
        Outgoing::Answers { allocated, bound, evicted } => {
            let claims =
                allocated.into_iter().filter_map(|(ask, it)| devices::claim(plan, ask, Some(it)));
            claims.for_each(|claim| batch.add(claim));
            let outcome = pb::bind_result::Outcome::Bound.into();
            let result = Update::BindResult(pb::BindResult { outcome, ..Default::default() });
            let mut update = pb::Update { update: Some(result) };
            for (decision, ask) in bound {
                if let Some(Update::BindResult(result)) = &mut update.update {
                    result.decision = decision;
                    messages::write_key(&mut result.key, ask);
                }
                batch.write(&update);
            }
            for (ask, why) in evicted {
                batch.add(Update::Release(messages::release(plan, ask, why)));
            }
        }
    }
    batch.bytes
}

fn end(plan: &Plan, asks: &[u32], batch: &mut Batch) {
    let Some(&first) = asks.first() else { return };
    let release = messages::release(plan, first, TerminationType::StoppedByRm);
    let mut update = pb::Update { update: Some(Update::Release(release)) };
    // Looked up together, so that their cache misses overlap.
    let jobs: Vec<u32> = asks.iter().map(|ask| plan.run_of(*ask).job).collect();
    for (&ask, job) in asks.iter().zip(jobs) {
        if let Some(Update::Release(release)) = &mut update.update {
            messages::write_key(&mut release.allocation_key, ask);
            messages::write_job_name(&mut release.application_id, job);
        }
        batch.write(&update);
    }
}

fn submit(plan: &Plan, asks: Range<u32>, batch: &mut Batch) {
    let mut update = pb::Update::default();
    let mut previous = None;
    for index in asks {
        let (run, job) = (plan.run_of(index), plan.job_of(index));
        if job.asks.start == index {
            batch.add(Update::AddApplication(messages::application(run.job, &run.kind)));
            if run.kind.gang {
                let group =
                    pb::TaskGroup { min_members: job.asks.len() as u32, ..Default::default() };
                let gang =
                    pb::Gang { id: job_name(run.job), groups: vec![group], ..Default::default() };
                batch.add(Update::Gang(gang));
            }
        }
        let is_new_run = !previous.replace(run).is_some_and(|previous| std::ptr::eq(previous, run));
        if is_new_run {
            update.update = Some(Update::Ask(pb::Ask {
                allocation: Some(messages::allocation(run.job, &run.kind)),
                gang: if run.kind.gang { job_name(run.job) } else { String::new() },
                ..pb::Ask::default()
            }));
        }
        if let Some(Update::Ask(pb::Ask {
            allocation: Some(allocation),
            profile: number,
            name,
            device_claims,
            ..
        })) = &mut update.update
        {
            messages::write_key(&mut allocation.allocation_key, index);
            name.clear();
            let _ = write!(name, "pod-{index}");
            if is_new_run || run.kind.unique || run.kind.avoid_one_node {
                *number = batch.add_profile(&profile(plan, index));
            }
            device_claims.clear();
            device_claims.extend(plan.claim_of(index).map(|_| devices::claim_use(index)));
        }
        batch.write(&update);
    }
}

fn node(plan: &Plan, index: u32) -> pb::Node {
    let kind = &plan.nodes[index as usize].kind;
    let taint = |key: &String| pb::Taint {
        key: key.clone(),
        value: String::new(),
        effect: pb::TaintEffect::NoSchedule.into(),
    };
    pb::Node {
        name: node_name(index),
        uid: format!("10000000-0000-4000-8000-{index:012x}"),
        allocatable: Some(messages::resource(plan.without_devices(kind.capacity))),
        labels: Some(pb::Labels { labels: messages::node_labels(plan, index) }),
        taints: Some(pb::Taints {
            taints: kind.taints.iter().map(taint).collect(),
            manager: String::new(),
        }),
        cordoned: Some(false),
        ..pb::Node::default()
    }
}

fn profile(plan: &Plan, ask: u32) -> pb::Profile {
    let (kind, job) = (plan.kind_of(ask), job_name(plan.run_of(ask).job));
    let mut profile = pb::Profile {
        resources: Some(messages::resource(plan.request_of(ask))),
        namespace: NAMESPACE.into(),
        labels: [(JOB_LABEL.into(), job.clone())].into(),
        ..pb::Profile::default()
    };
    if kind.replicas {
        profile.replica_of.clone_from(&job);
    }
    if kind.unique {
        profile.labels.insert("pod".into(), format!("pod-{ask}"));
    }
    let toleration = |key: &String| pb::Toleration { key: key.clone(), ..Default::default() };
    profile.tolerations = kind.tolerations.iter().map(toleration).collect();
    let mut term = pb::NodeTerm::default();
    for (key, values) in &kind.selector {
        match &values[..] {
            [value] => drop(profile.node_selector.insert(label_key(key), value.clone())),
            _ => term.labels.push(requirement(label_key(key), Operator::In, values.clone())),
        }
    }
    if let Some(node) = plan.node_avoided_by(ask) {
        term.labels.push(requirement(label_key(HOST), Operator::NotIn, vec![node_name(node)]));
    }
    profile.required_nodes =
        (!term.labels.is_empty()).then(|| pb::NodeSelector { terms: vec![term] });
    let peers = || {
        let requirements = vec![requirement(JOB_LABEL.into(), Operator::In, vec![job.clone()])];
        Some(pb::Selector { requirements })
    };
    profile.spread.extend(kind.spread.iter().map(|key| pb::Spread {
        selector: peers(),
        topology_key: label_key(key),
        max_skew: 1,
        ..pb::Spread::default()
    }));
    profile.anti_affinity.extend(kind.apart.iter().map(|key| pb::PodTerm {
        selector: peers(),
        namespaces: vec![NAMESPACE.into()],
        namespace_selector: None,
        topology_key: label_key(key),
    }));
    profile
}

fn requirement(key: String, operator: Operator, values: Vec<String>) -> pb::Requirement {
    pb::Requirement { key, operator: operator.into(), values }
}
