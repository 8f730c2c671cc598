//! What both gRPC protocols share: names, and the messages that they have in common.

use std::fmt::Write;

use berth_proto::si::v1 as si;

use crate::plan::{Amounts, HOST, JobKind, Plan, ZONE};

pub(super) const PARTITION: &str = "default";
pub(super) const NAMESPACE: &str = "load";
pub(crate) const NODES_PER_MESSAGE: usize = 1_000;
/// With eight hex digits after it, a key is as long as a pod's UID.
const KEY_PREFIX: &str = "00000000-0000-4000-8000-0000";
const NODE_PREFIX: &str = "node-";

pub(super) fn key(ask: u32) -> String {
    let mut key = String::with_capacity(KEY_PREFIX.len() + 8);
    write_key(&mut key, ask);
    key
}

pub(super) fn write_key(key: &mut String, ask: u32) {
    key.clear();
    key.push_str(KEY_PREFIX);
    key.extend(
        (0..8).rev().map(|at| char::from(b"0123456789abcdef"[(ask >> (4 * at)) as usize & 15])),
    );
}

pub(super) fn ask_of(plan: &Plan, key: &[u8]) -> Option<u32> {
    let digits = key.strip_prefix(KEY_PREFIX.as_bytes()).filter(|digits| digits.len() == 8)?;
    number(digits, 16).filter(|&ask| ask < plan.asks())
}

pub(crate) fn node_name(node: u32) -> String {
    format!("{NODE_PREFIX}{node}")
}

pub(super) fn node_of(plan: &Plan, name: &[u8]) -> Option<u32> {
    let node = number(name.strip_prefix(NODE_PREFIX.as_bytes())?, 10)?;
    ((node as usize) < plan.nodes.len()).then_some(node)
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    digits.first()?;
    digits.iter().try_fold(0u32, |number, &digit| {
        number.checked_mul(radix)?.checked_add(char::from(digit).to_digit(radix)?)
    })
}

pub(super) fn job_name(job: u32) -> String {
    let mut name = String::new();
    write_job_name(&mut name, job);
    name
}

pub(super) fn write_job_name(name: &mut String, job: u32) {
    name.clear();
    let _ = write!(name, "job-{job}");
}

/// The plan's two own labels go by Kubernetes' names.
pub(crate) fn label_key(key: &str) -> String {
    match key {
        ZONE => "topology.kubernetes.io/zone",
        HOST => "kubernetes.io/hostname",
        other => other,
    }
    .into()
}

pub(super) fn node_labels(plan: &Plan, node: u32) -> std::collections::BTreeMap<String, String> {
    let labels = plan.labels_of(node).chain([(HOST, node_name(node))]);
    labels.map(|(key, value)| (label_key(key), value)).collect()
}

pub(super) fn resource(amounts: Amounts) -> si::Resource {
    amounts.named().collect()
}

pub(super) fn application(job: u32, kind: &JobKind) -> si::AddApplicationRequest {
    si::AddApplicationRequest {
        application_id: job_name(job),
        queue_name: format!("root.{}", kind.queue),
        partition_name: PARTITION.into(),
        ugi: Some(si::UserGroupInformation { user: kind.user.clone(), groups: Vec::new() }),
        tags: [("namespace".into(), NAMESPACE.into())].into(),
        ..Default::default()
    }
}

pub(super) fn allocation(job: u32, kind: &JobKind) -> si::Allocation {
    let policy = si::PreemptionPolicy { allow_preempt_self: true, allow_preempt_other: true };
    si::Allocation {
        application_id: job_name(job),
        priority: kind.priority,
        preemption_policy: Some(policy),
        ..Default::default()
    }
}

pub(super) fn release(plan: &Plan, ask: u32, why: si::TerminationType) -> si::AllocationRelease {
    si::AllocationRelease {
        partition_name: PARTITION.into(),
        application_id: job_name(plan.run_of(ask).job),
        termination_type: why.into(),
        message: String::new(),
        allocation_key: key(ask),
    }
}

pub(crate) fn failure(status: tonic::Status) -> anyhow::Error {
    anyhow::anyhow!(
        "the core answered {:?}: {}",
        status.code(),
        berth_proto::client::describe(&status)
    )
}
