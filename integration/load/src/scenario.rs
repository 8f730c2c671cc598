//! A workload as a user writes it. The built-in ones are scenarios too.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use berth_shim::objects::Quantity;
use serde::Deserialize;

use crate::plan::{Amounts, GpuSource, HOST, JobKind, Node, NodeKind, Plan, Quota, Stage, ZONE};
use crate::{MAX_ASKS, MAX_NODES};

const MAX_FILE_BYTES: usize = 16 << 20;
const MAX_QUEUE_DEPTH: usize = 16;

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Scenario {
    pub(crate) nodes: Vec<NodeGroup>,
    #[serde(default)]
    pub(crate) queues: BTreeMap<String, Queue>,
    pub(crate) jobs: Vec<JobGroup>,
    #[serde(skip)]
    pub(crate) gpu_source: GpuSource,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Size {
    #[serde(deserialize_with = "millis")]
    pub(crate) cpu: i64,
    #[serde(deserialize_with = "units")]
    pub(crate) memory: i64,
    pub(crate) gpus: u32,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct NodeGroup {
    pub(crate) count: u32,
    pub(crate) capacity: Size,
    pub(crate) pods: u32,
    pub(crate) zones: u32,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) taints: Vec<String>,
}

impl Default for NodeGroup {
    fn default() -> Self {
        Self {
            count: 1,
            capacity: Size { cpu: 32_000, memory: 256 << 30, gpus: 0 },
            pods: 110,
            zones: 3,
            labels: BTreeMap::new(),
            taints: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Queue {
    pub(crate) guaranteed: Size,
    pub(crate) max: Size,
    pub(crate) user_max: Size,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct JobGroup {
    pub(crate) asks: u32,
    pub(crate) job_size: u32,
    pub(crate) stage: Stage,
    pub(crate) request: Size,
    pub(crate) queue: String,
    pub(crate) user: String,
    pub(crate) priority: i16,
    pub(crate) node_selector: BTreeMap<String, String>,
    pub(crate) tolerations: Vec<String>,
    pub(crate) spread: Option<String>,
    pub(crate) apart: Option<String>,
    pub(crate) replicas: bool,
    pub(crate) gang: bool,
    pub(crate) unique: bool,
    pub(crate) avoid_one_node: bool,
    pub(crate) churn: bool,
}

impl Default for JobGroup {
    fn default() -> Self {
        Self {
            asks: 1,
            job_size: 100,
            stage: Stage::Measured,
            request: Size { cpu: 100, memory: 128 << 20, gpus: 0 },
            queue: "load".into(),
            user: "load".into(),
            priority: 0,
            node_selector: BTreeMap::new(),
            tolerations: Vec::new(),
            spread: None,
            apart: None,
            replicas: false,
            gang: false,
            unique: false,
            avoid_one_node: false,
            churn: false,
        }
    }
}

impl Scenario {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&berth_text::read_file(path, MAX_FILE_BYTES)?);
        read().with_context(|| path.display().to_string())
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Self> {
        let scenario: Self = serde_saphyr::from_str(&berth_text::decode(bytes)?)?;
        scenario.check()?;
        Ok(scenario)
    }

    fn check(&self) -> Result<()> {
        let nodes: u64 = self.nodes.iter().map(|group| u64::from(group.count)).sum();
        ensure!((1..=MAX_NODES.into()).contains(&nodes), "nodes: give 1 to {MAX_NODES} in all");
        let asks: u64 = self.jobs.iter().map(|group| u64::from(group.asks)).sum();
        ensure!(asks <= MAX_ASKS.into(), "jobs: give at most {MAX_ASKS} asks in all");
        let has = |stage, churn: bool| {
            (self.jobs.iter()).any(|job| job.stage == stage && job.asks > 0 && job.churn >= churn)
        };
        ensure!(has(Stage::Measured, false), "jobs: no ask is measured");
        ensure!(
            !has(Stage::Measured, true) || has(Stage::Running, true),
            "jobs: churn needs a job with `stage: running` and `churn: true`, whose pods can end"
        );
        for (at, group) in self.nodes.iter().enumerate() {
            group.check().with_context(|| format!("nodes[{at}]"))?;
        }
        for path in self.queues.keys() {
            check_queue(path).context("queues")?;
        }
        for (at, group) in self.jobs.iter().enumerate() {
            group.check().with_context(|| format!("jobs[{at}]"))?;
        }
        Ok(())
    }

    /// The seed decides the order in which each stage's jobs arrive.
    pub(crate) fn plan(&self, seed: u64) -> Plan {
        let mut plan = Plan::default();
        plan.gpu_source = self.gpu_source;
        for group in &self.nodes {
            let kind = Arc::new(NodeKind {
                capacity: group.capacity.amounts(group.pods.into()),
                labels: group.labels.clone(),
                taints: group.taints.clone(),
            });
            let node = |index| Node { kind: kind.clone(), zone: index % group.zones };
            plan.nodes.extend((0..group.count).map(node));
        }
        for (path, queue) in &self.queues {
            let [guaranteed, max, user_max] =
                [queue.guaranteed, queue.max, queue.user_max].map(|size| size.amounts(0));
            plan.quotas.insert(path.clone(), Quota { guaranteed, max, user_max });
        }
        let mut jobs = Vec::new();
        for group in &self.jobs {
            let kind = Arc::new(group.kind());
            let starts = (0..group.asks).step_by(group.job_size as usize);
            jobs.extend(starts.map(|start| (kind.clone(), group.job_size.min(group.asks - start))));
        }
        fastrand::Rng::with_seed(seed).shuffle(&mut jobs);
        jobs.sort_by_key(|(kind, _)| kind.stage);
        for (kind, size) in jobs {
            plan.add_job(kind, size);
        }
        plan
    }
}

impl Size {
    fn amounts(self, pods: i64) -> Amounts {
        Amounts { millicores: self.cpu, bytes: self.memory, gpus: self.gpus.into(), pods }
    }
}

impl NodeGroup {
    fn check(&self) -> Result<()> {
        ensure!(self.zones > 0, "zones must be at least 1");
        for (key, value) in &self.labels {
            ensure!(key != ZONE && key != HOST, "the label {key} is set by the driver");
            check_word(key)?;
            check_word(value)?;
        }
        self.taints.iter().try_for_each(|key| check_word(key))
    }
}

impl JobGroup {
    fn check(&self) -> Result<()> {
        let Size { cpu, memory, gpus } = self.request;
        ensure!(self.job_size > 0, "jobSize must be at least 1");
        ensure!(cpu > 0 || memory > 0 || gpus > 0, "the request is empty");
        ensure!(!self.node_selector.contains_key(HOST), "nodeSelector cannot name {HOST}");
        ensure!(!(self.gang && self.unique), "a gang's members cannot be unique");
        check_queue(&self.queue)?;
        let selector = self.node_selector.iter().flat_map(|(key, value)| [key, value]);
        let mut words = selector.chain(&self.tolerations).chain(&self.spread).chain(&self.apart);
        words.try_for_each(|word| check_word(word))?;
        check_word(&self.user)
    }

    fn kind(&self) -> JobKind {
        let selector = self.node_selector.clone().into_iter();
        JobKind {
            stage: self.stage,
            request: self.request.amounts(1),
            gpu_share: None,
            queue: self.queue.clone(),
            user: self.user.clone(),
            priority: self.priority.into(),
            selector: selector.map(|(key, value)| (key, vec![value])).collect(),
            tolerations: self.tolerations.clone(),
            spread: self.spread.clone(),
            apart: self.apart.clone(),
            replicas: self.replicas,
            gang: self.gang,
            unique: self.unique,
            avoid_one_node: self.avoid_one_node,
            churn: self.churn,
        }
    }
}

/// What is valid everywhere: as a label's name or value, a taint's key, a user and a queue.
pub(crate) fn check_word(word: &str) -> Result<()> {
    let is_inner = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    let is_end = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_alphanumeric);
    let bytes = word.as_bytes();
    if word.len() > 63
        || !word.bytes().all(is_inner)
        || !is_end(bytes.first())
        || !is_end(bytes.last())
    {
        bail!("{word:?} is not 1 to 63 letters and digits, with - or _ between them");
    }
    Ok(())
}

fn check_queue(path: &str) -> Result<()> {
    ensure!(path == path.to_lowercase(), "the queue {path:?} is not in lower case");
    ensure!(
        path.split('.').count() <= MAX_QUEUE_DEPTH,
        "{path:?} has over {MAX_QUEUE_DEPTH} levels"
    );
    path.split('.').try_for_each(check_word)
}

fn millis<'de, D: serde::Deserializer<'de>>(input: D) -> Result<i64, D::Error> {
    amount(Quantity::deserialize(input)?.millis())
}

fn units<'de, D: serde::Deserializer<'de>>(input: D) -> Result<i64, D::Error> {
    amount(Quantity::deserialize(input)?.units())
}

fn amount<E: serde::de::Error>(parsed: Result<i64, impl std::fmt::Display>) -> Result<i64, E> {
    const MOST: i64 = 1 << 60;
    match parsed.map_err(E::custom)? {
        amount @ 0..=MOST => Ok(amount),
        amount => Err(E::custom(format!("{amount} is not between 0 and {MOST}"))),
    }
}

#[cfg(test)]
mod tests {
    use berth_fuzz::{damage, fuzz};

    #[test]
    fn fuzz_scenarios() {
        let text = "
nodes: [{count: 4, capacity: {cpu: 8, memory: 32Gi, gpus: 2}, zones: 2, labels: {a: b}, taints: [t]}]
queues: {team: {guaranteed: {cpu: 500m}, max: {cpu: 8}, userMax: {gpus: 1}}}
jobs: [{asks: 9, jobSize: 3, request: {cpu: 1}, queue: team, priority: 2, tolerations: [t], gang: true}]
";
        fuzz(1_000, damage::document(text), |damaged| super::Scenario::parse(&damaged).is_ok());
    }
}
