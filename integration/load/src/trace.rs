//! Cluster traces in the CSV form of Alibaba's `cluster-trace-gpu-v2023`, as a test of packing.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use berth_text::table::{Column, Row, Table};

use crate::plan::{Amounts, GpuSource, JobKind, Node, NodeKind, Plan, WHOLE_GPU};
use crate::scenario::check_word;
use crate::{MAX_ASKS, MAX_NODES};

/// About 200 bytes for each row that a trace may have.
const MAX_FILE_BYTES: usize = 4 << 30;
const MODEL: &str = "model";

const KNOWN_COLUMNS: [&str; 6] = ["sn", "cpu_milli", "memory_mib", "name", "gpu", "num_gpu"];
/// A trace has no limit on a node's pods, so this one is out of reach.
const PODS_PER_NODE: i64 = 10_000;

#[derive(Default)]
pub(crate) struct Trace {
    nodes: Vec<Arc<NodeKind>>,
    pods: Vec<Arc<JobKind>>,
    /// Otherwise a share of a GPU counts as a whole one.
    keeps_shares: bool,
}

impl Trace {
    /// Reads CSV files, and folders of them. A file's header tells nodes from pods.
    pub(crate) fn read(paths: &[PathBuf], keeps_shares: bool) -> Result<Self> {
        let mut trace = Self { keeps_shares, ..Self::default() };
        for path in paths {
            for file in csv_files(path).with_context(|| path.display().to_string())? {
                let mut add = || trace.add(&berth_text::read_file(&file, MAX_FILE_BYTES)?);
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
        let table = Table::open(&text, &KNOWN_COLUMNS)?;
        match (table.column(&["sn"])?, table.column(&["name"])?) {
            (Some(name), _) => self.add_nodes(table, name),
            (_, Some(name)) => self.add_pods(table, name),
            _ => bail!("the header has neither sn, for nodes, nor name, for pods"),
        }
    }

    fn add_nodes(&mut self, table: Table, name: Column) -> Result<()> {
        let sizes = Sizes::find(&table, name, &["gpu", "gpus", "num_gpu"])?;
        let model = table.column(&[MODEL])?;
        for row in table {
            ensure!(self.nodes.len() < MAX_NODES as usize, "it has over {MAX_NODES} rows");
            let row = row?;
            let model = row.read(&model, word)?;
            self.nodes.push(Arc::new(NodeKind {
                capacity: sizes.read(&row, PODS_PER_NODE)?,
                labels: model.map(|model| (MODEL.into(), model)).into_iter().collect(),
                taints: Vec::new(),
            }));
        }
        Ok(())
    }

    fn add_pods(&mut self, table: Table, name: Column) -> Result<()> {
        let sizes = Sizes::find(&table, name, &["num_gpu", "num_gpus", "gpu", "gpus"])?;
        let models = table.column(&["gpu_spec"])?;
        let shares = self.keeps_shares.then(|| table.required(&["gpu_milli"])).transpose()?;
        for row in table {
            ensure!(self.pods.len() < MAX_ASKS as usize, "it has over {MAX_ASKS} rows");
            let row = row?;
            let models = row.read(&models, |text| text.split('|').map(word).collect())?;
            let request = sizes.read(&row, 1)?;
            let share = row.whole(&shares, request.gpus.min(1)..=WHOLE_GPU)?;
            self.pods.push(Arc::new(JobKind {
                request,
                gpu_share: share.filter(|share| *share < WHOLE_GPU),
                queue: "load".into(),
                user: "load".into(),
                selector: models.map(|models| (MODEL.into(), models)).into_iter().collect(),
                ..JobKind::default()
            }));
        }
        Ok(())
    }

    /// With GPUs on both sides: the GPU nodes only, and the shuffled pods, cut short or joined by
    /// random copies so as to ask for `fill_percent` of the GPUs. Otherwise everything, shuffled.
    pub(crate) fn plan(&self, fill_percent: u32, seed: u64) -> Result<Plan> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut pods = self.pods.clone();
        let capacity: i64 = self.nodes.iter().map(|node| node.capacity.gpus).sum();
        let mut wanted: i64 = pods.iter().map(|pod| pod.milligpus()).sum();
        let is_about_gpus = capacity > 0 && wanted > 0;
        random.shuffle(&mut pods);
        if is_about_gpus {
            let goal = capacity * i64::from(fill_percent) * WHOLE_GPU / 100;
            while wanted < goal {
                ensure!(pods.len() < MAX_ASKS as usize, "that fill needs over {MAX_ASKS} pods");
                let copy = &self.pods[random.usize(..self.pods.len())];
                wanted += copy.milligpus();
                pods.push(copy.clone());
            }
            while let Some(last) = pods.pop_if(|last| wanted - last.milligpus() >= goal) {
                wanted -= last.milligpus();
            }
        }
        let mut plan = Plan::default();
        plan.gpu_source =
            if self.keeps_shares { GpuSource::SharedDevices } else { GpuSource::Plugin };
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
    files.retain(|file| {
        file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv"))
    });
    files.sort();
    Ok(files)
}

/// The columns that nodes and pods share. A blank amount means none.
struct Sizes {
    name: Column,
    millicores: Column,
    mebibytes: Column,
    gpus: Option<Column>,
}

impl Sizes {
    fn find(table: &Table, name: Column, gpu_names: &[&str]) -> Result<Self> {
        let gpus = table.column(gpu_names)?;
        let mut others = table.other_columns(&[]).filter(|_| gpus.is_none());
        if let Some(other) = others.find(|it| it.to_lowercase().contains("gpu")) {
            bail!(
                "the header has {}, and lacks the column {}",
                berth_text::quote(other),
                gpu_names[0]
            );
        }
        let (millicores, mebibytes) =
            (table.required(&["cpu_milli"])?, table.required(&["memory_mib"])?);
        Ok(Self { name, millicores, mebibytes, gpus })
    }

    fn read(&self, row: &Row, pods: i64) -> Result<Amounts> {
        // A row with no name is a sum or a remark.
        row.filled(&self.name, row.read(&self.name, |_| Ok(()))?)?;
        let large = 0..=u32::MAX.into();
        Ok(Amounts {
            millicores: row.whole(&self.millicores, large.clone())?.unwrap_or(0),
            bytes: row.whole(&self.mebibytes, large)?.unwrap_or(0) << 20,
            gpus: row.whole(&self.gpus, 0..=u16::MAX.into())?.unwrap_or(0),
            pods,
        })
    }
}

fn word(text: &str) -> Result<String, String> {
    check_word(text).map(|()| text.to_owned()).map_err(|cause| format!("is no model: {cause}"))
}

#[cfg(test)]
mod tests {
    use berth_fuzz::{Just, damage, fuzz, prop_oneof};

    use super::*;

    fn nodes(text: &str) -> Result<Vec<(i64, i64)>, String> {
        let mut trace = Trace::default();
        trace.add(text.as_bytes()).map_err(|error| error.to_string())?;
        Ok(trace.nodes.iter().map(|it| (it.capacity.millicores, it.capacity.gpus)).collect())
    }

    #[test]
    fn a_trace_that_a_spreadsheet_saved_reads_the_same() {
        for text in [
            "sn,cpu_milli,memory_mib,GPU\nn1,64000,1,8\n",
            "Nodes;;;\r\n\r\nSN;CPU Milli;Memory (MiB);gpu\r\nn1;64000;1;8,0\r\n;;;\r\n",
            "sep=\t\nsn\tcpu_milli\tmemory_mib\tgpu\t\nn1\t6.4E+04\t1\t8.0\t",
        ] {
            assert_eq!(nodes(text), Ok(vec![(64_000, 8)]), "{text}");
        }
    }

    #[test]
    fn a_row_that_could_be_misread_is_refused_with_its_place() {
        for (rows, message) in [
            ("n1;1;1;8\n\nTotal;1;1;8", "line 4: \"Total\" is a row of totals"),
            ("n1;1;1;8\r\n;1;1;8", "line 3: column sn: it is blank"),
            ("n1;64.000;1;8", "line 2: column cpu_milli: \"64.000\" may have a thousands"),
            ("n1;1;1;0.5", "line 2: column gpu: \"0.5\" is not a whole number"),
        ] {
            let error = nodes(&format!("sn;cpu_milli;memory_mib;gpu\n{rows}")).unwrap_err();
            assert!(error.starts_with(message), "{error}");
        }
    }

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
