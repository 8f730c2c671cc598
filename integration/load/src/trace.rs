//! Cluster traces in the CSV form of Alibaba's `cluster-trace-gpu-v2023`, as a test of packing.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::plan::{Amounts, JobKind, Node, NodeKind, Plan};
use crate::scenario::check_word;
use crate::{MAX_ASKS, MAX_NODES};

/// About 200 bytes for each row that a trace may have.
const MAX_FILE_BYTES: usize = 4 << 30;
const MODEL: &str = "model";

/// A blank field means none.
#[derive(Deserialize)]
struct NodeRow {
    cpu_milli: Option<u32>,
    memory_mib: Option<u32>,
    gpu: Option<u16>,
    model: Option<String>,
}

/// `num_gpu` counts a share of a GPU as one, which rounds it up.
#[derive(Deserialize)]
struct PodRow {
    cpu_milli: Option<u32>,
    memory_mib: Option<u32>,
    num_gpu: Option<u16>,
    gpu_spec: Option<String>,
}

#[derive(Default)]
pub(crate) struct Trace {
    nodes: Vec<Arc<NodeKind>>,
    pods: Vec<Arc<JobKind>>,
}

impl Trace {
    /// Reads CSV files, and folders of them. A file's header tells nodes from pods.
    pub(crate) fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut trace = Self::default();
        for path in paths {
            for file in csv_files(path).with_context(|| path.display().to_string())? {
                let mut add = || trace.add(&berth_text::read(File::open(&file)?, MAX_FILE_BYTES)?);
                add().with_context(|| file.display().to_string())?;
            }
        }
        trace.complete()
    }

    fn complete(self) -> Result<Self> {
        ensure!(!self.nodes.is_empty(), "the trace has no nodes: give a file with the column sn");
        ensure!(!self.pods.is_empty(), "the trace has no pods: give a file with the column name");
        Ok(self)
    }

    fn add(&mut self, bytes: &[u8]) -> Result<()> {
        let text = berth_text::decode(bytes)?;
        let mut reader =
            csv::ReaderBuilder::new().trim(csv::Trim::All).from_reader(text.as_bytes());
        let header = reader.headers()?.clone();
        let has = |column| header.iter().any(|name| name == column);
        for column in ["cpu_milli", "memory_mib"] {
            ensure!(has(column), "the header lacks the column {column}");
        }
        match (has("sn"), has("name")) {
            (true, _) => append(&mut reader, &mut self.nodes, MAX_NODES, NodeRow::kind),
            (_, true) => append(&mut reader, &mut self.pods, MAX_ASKS, PodRow::kind),
            _ => bail!("the header has neither sn, for nodes, nor name, for pods"),
        }
    }

    /// With GPUs on both sides: the GPU nodes only, and the shuffled pods, cut short or joined by
    /// random copies so as to ask for `fill_percent` of the GPUs. Otherwise everything, shuffled.
    pub(crate) fn plan(&self, fill_percent: u32, seed: u64) -> Result<Plan> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut pods = self.pods.clone();
        let capacity: i64 = self.nodes.iter().map(|node| node.capacity.gpus).sum();
        let mut wanted: i64 = pods.iter().map(|pod| pod.request.gpus).sum();
        let is_about_gpus = capacity > 0 && wanted > 0;
        random.shuffle(&mut pods);
        if is_about_gpus {
            let goal = (capacity * i64::from(fill_percent) + 99) / 100;
            while wanted < goal {
                ensure!(pods.len() < MAX_ASKS as usize, "that fill needs over {MAX_ASKS} pods");
                let copy = &self.pods[random.usize(..self.pods.len())];
                wanted += copy.request.gpus;
                pods.push(copy.clone());
            }
            while let Some(last) = pods.pop_if(|last| wanted - last.request.gpus >= goal) {
                wanted -= last.request.gpus;
            }
        }
        let mut plan = Plan::default();
        let nodes = self.nodes.iter().filter(|node| !is_about_gpus || node.capacity.gpus > 0);
        plan.nodes.extend(nodes.map(|kind| Node { kind: kind.clone(), zone: 0 }));
        // One application, so that a scheduler takes the pods in this order.
        plan.add_job(self.pods[0].clone(), 0);
        for pod in pods {
            plan.extend_job(pod, 1);
        }
        Ok(plan)
    }
}

fn csv_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !std::fs::metadata(path)?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = std::fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "csv"));
    files.sort();
    Ok(files)
}

fn append<Row: DeserializeOwned, Kind>(
    reader: &mut csv::Reader<&[u8]>,
    kinds: &mut Vec<Arc<Kind>>,
    limit: u32,
    convert: fn(Row) -> Result<Kind>,
) -> Result<()> {
    for (index, row) in reader.deserialize().enumerate() {
        ensure!(kinds.len() < limit as usize, "it has over {limit} rows");
        kinds.push(Arc::new(convert(row?).with_context(|| format!("line {}", index + 2))?));
    }
    Ok(())
}

fn amounts(
    millicores: Option<u32>,
    mebibytes: Option<u32>,
    gpus: Option<u16>,
    pods: i64,
) -> Amounts {
    Amounts {
        millicores: millicores.unwrap_or(0).into(),
        bytes: i64::from(mebibytes.unwrap_or(0)) << 20,
        gpus: gpus.unwrap_or(0).into(),
        pods,
    }
}

impl NodeRow {
    fn kind(self) -> Result<NodeKind> {
        /// A trace has no limit on a node's pods, so this one is out of reach.
        const PODS: i64 = 10_000;
        self.model.as_deref().map(check_word).transpose()?;
        Ok(NodeKind {
            capacity: amounts(self.cpu_milli, self.memory_mib, self.gpu, PODS),
            labels: self.model.map(|model| (MODEL.into(), model)).into_iter().collect(),
            taints: Vec::new(),
        })
    }
}

impl PodRow {
    fn kind(self) -> Result<JobKind> {
        let mut selector = BTreeMap::new();
        if let Some(models) = &self.gpu_spec {
            models.split('|').try_for_each(check_word)?;
            selector.insert(MODEL.into(), models.split('|').map(String::from).collect());
        }
        Ok(JobKind {
            request: amounts(self.cpu_milli, self.memory_mib, self.num_gpu, 1),
            queue: "load".into(),
            user: "load".into(),
            selector,
            ..JobKind::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use berth_fuzz::{Just, damage, fuzz, prop_oneof};

    use super::*;

    #[test]
    fn fuzz_traces() {
        let nodes = b"sn,cpu_milli,memory_mib,gpu,model\nn1,64000,262144,2,P100\nn2,8000,1024,0,\n";
        let pods =
            b"name,cpu_milli,memory_mib,num_gpu,gpu_spec\np1,500,64,1,P100|T4\n\"p,2\",1,1,0,\n";
        let files = prop_oneof![
            (damage::bytes(nodes), Just(&pods[..])),
            (damage::bytes(pods), Just(&nodes[..]))
        ];
        fuzz(3_000, files, |(damaged, whole)| {
            let mut trace = Trace::default();
            let added = trace.add(&damaged).and(trace.add(whole));
            added.and_then(|()| trace.complete()?.plan(100, 0)).is_ok()
        });
    }
}
