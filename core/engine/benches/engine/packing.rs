//! How many GPUs each node order hands out, on Alibaba's openb trace.
//!
//! The method is that of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023): take the GPU
//! nodes, shuffle the pods, add random copies until 130% of the GPUs are asked for, and remove none.
//! Here a share of a GPU takes a whole one, so the figures are not comparable with theirs.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use berth_engine::config::NodePolicy;
use berth_engine::model::Uid;
use berth_engine::model::*;

use crate::driver::{Driver, chosen, measure};
use crate::workload::{GPU, NAMESPACE, application, ask, name};

const SEEDS: u64 = 10;
const ORDERS: [(&str, NodePolicy); 4] = [
    ("auto", NodePolicy::Auto),
    ("fair", NodePolicy::Fair),
    ("binpacking", NodePolicy::BinPacking),
    ("fragmentation", NodePolicy::Fragmentation),
];

/// The CPU, memory and GPUs of each row.
fn read(file: &Path, gpu_column: &str) -> std::io::Result<Vec<Resources>> {
    let text = std::fs::read_to_string(file)?;
    let mut rows = text.lines().map(|line| line.split(',').collect::<Vec<_>>());
    let header = rows.next().unwrap_or_default();
    let columns =
        [("vcore", "cpu_milli", 1), ("memory", "memory_mib", 1 << 20), (GPU, gpu_column, 1)];
    let amounts = |row: Vec<&str>| {
        let amount = |(resource, column, unit): (&'static str, &str, i64)| {
            let cell = row[header.iter().position(|name| *name == column).expect(column)];
            (resource, if cell.is_empty() { 0 } else { cell.parse::<i64>().expect(column) * unit })
        };
        columns.into_iter().map(amount).collect()
    };
    Ok(rows.map(amounts).collect())
}

fn gpus(amounts: &Resources) -> i64 {
    amounts.get(GPU).unwrap_or(0)
}

#[derive(Default)]
struct Outcome {
    /// GPUs allocated once 100%, and 130%, have been asked for.
    allocated: [i64; 2],
    asks: usize,
    time: Duration,
}

fn fill(
    policy: NodePolicy,
    nodes: &[Resources],
    pods: &[Arc<Profile>],
    seed: u64,
    total: &mut Outcome,
) {
    let mut driver = Driver::new(policy);
    driver.feed(nodes.iter().enumerate().map(|(number, allocatable)| {
        let (name, allocatable) = (name("node", number), Some(allocatable.clone()));
        Input::Node(Box::new(NodeUpdate { name, allocatable, ..NodeUpdate::default() }))
    }));
    let id = Name::from("openb");
    driver.feed([application(&id)]);

    let (mut rng, mut shuffled) = (fastrand::Rng::with_seed(seed), pods.to_vec());
    rng.shuffle(&mut shuffled);
    let copies = std::iter::repeat_with(|| pods[rng.usize(..pods.len())].clone());
    let mut arrivals = shuffled.into_iter().chain(copies).enumerate();
    let (capacity, mut asked, mut allocated) = (nodes.iter().map(gpus).sum::<i64>(), 0, 0);
    let mut sizes = std::collections::HashMap::new();
    for (stage, percent) in [100, 130].into_iter().enumerate() {
        let cost = measure(|| {
            while asked * 100 < capacity * percent {
                let (number, pod) = arrivals.next().expect("the copies never end");
                asked += gpus(&pod.request);
                sizes.insert(Uid::from(name("pod", number)), gpus(&pod.request));
                total.asks += 1;
                driver.engine.apply(Input::Ask(ask(&id, name("pod", number), pod)), driver.now);
                driver.settle(|output| {
                    if let Output::Decision(decision) = output {
                        allocated += sizes[&decision.key];
                    }
                });
            }
        });
        total.allocated[stage] += allocated;
        total.time += cost.wall;
    }
}

pub fn run(case: Option<&str>) {
    let beside_checkout =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/traces/openb");
    let folder = std::env::var_os("BERTH_OPENB").map_or(beside_checkout, PathBuf::from);
    let nodes = read(&folder.join("openb_node_list_all_node.csv"), "gpu");
    let pods = read(&folder.join("openb_pod_list_default.csv"), "num_gpu");
    let (mut nodes, pods) = match (nodes, pods) {
        (Ok(nodes), Ok(pods)) => (nodes, pods),
        (Err(error), _) | (_, Err(error)) => {
            println!("not run: no trace in {} ({error}); set BERTH_OPENB", folder.display());
            return;
        }
    };
    nodes.retain(|node| gpus(node) > 0);
    let profile = |request| Profile { request, namespace: NAMESPACE.into(), ..Profile::default() };
    let pods: Vec<_> = pods.into_iter().map(profile).map(Arc::new).collect();
    let capacity: i64 = nodes.iter().map(gpus).sum();
    println!("{} nodes, {capacity} GPUs, means of {SEEDS} seeds", nodes.len());
    for (name, policy) in chosen(&ORDERS, case) {
        let mut total = Outcome::default();
        (0..SEEDS).for_each(|seed| fill(*policy, &nodes, &pods, seed, &mut total));
        let [full, over] =
            total.allocated.map(|n| 100.0 * n as f64 / (capacity as f64 * SEEDS as f64));
        let rate = total.asks as f64 / total.time.as_secs_f64();
        println!(
            "{name:<14} GPUs allocated: {full:.2}% at 100% asked for, {over:.2}% at 130%; {rate:.0} asks/s"
        );
    }
}
