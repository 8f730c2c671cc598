//! Allocations a second: from an ask's arrival to its confirmed bind, events included.

use std::sync::Barrier;

use berth_engine::config::NodePolicy;
use berth_engine::model::Input;

use crate::driver::{Cost, Driver, batches, chosen, measure, median};
use crate::workload::{self, Scale, Workload, packed};

type Make = fn(Scale) -> Workload;

const USUAL: Scale = Scale { nodes: 5_000, asks: 150_000 };
const LARGEST: Scale = Scale { nodes: 100_000, asks: 1_000_000 };

const WORKLOADS: [(&str, Make); 17] = [
    ("plain", workload::plain),
    ("one-application", workload::one_application),
    ("constrained", workload::constrained),
    ("blocked", workload::blocked),
    ("churn", workload::churn),
    ("spread", workload::spread),
    ("anti", workload::anti),
    ("services", workload::services),
    ("gpus", workload::gpus),
    ("preferences", workload::preferences),
    ("unique", workload::unique),
    ("daemons", workload::daemons),
    ("volumes", workload::volumes),
    ("packed-plain", |scale| packed(workload::plain(scale))),
    ("packed-spread", |scale| packed(workload::spread(scale))),
    ("packed-anti", |scale| packed(workload::anti(scale))),
    ("packed-unique", |scale| packed(workload::unique(scale))),
];

fn prepare(make: Make, scale: Scale) -> (Driver, Vec<Vec<Input>>) {
    let Workload { policy, setup, measured } = make(scale);
    let mut driver = Driver::new(policy.unwrap_or(NodePolicy::Auto));
    driver.feed(setup);
    driver.allocated = 0;
    (driver, batches(measured))
}

fn finish((mut driver, inputs): (Driver, Vec<Vec<Input>>), scale: Scale) -> Cost {
    let cost = measure(|| driver.feed_batches(inputs));
    assert_eq!(driver.allocated, scale.asks, "every ask can be placed");
    cost
}

fn cost_of(make: Make, scale: Scale) -> Cost {
    median(|| finish(prepare(make, scale), scale))
}

fn print(name: &str, cost: Cost, scale: Scale, plain: Cost) {
    let rate = |cost: Cost, scale: Scale| scale.asks as f64 / cost.wall.as_secs_f64();
    println!(
        "{name:<16} {:>9.0} allocations/s {:>5.0}% of plain {:>7.0} ns of CPU each",
        rate(cost, scale),
        100.0 * rate(cost, scale) / rate(plain, USUAL),
        cost.cpu.as_nanos() as f64 / scale.asks as f64,
    );
}

pub fn workloads(case: Option<&str>) {
    println!("{} nodes, {} asks, medians of three", USUAL.nodes, USUAL.asks);
    let plain = cost_of(workload::plain, USUAL);
    for (name, make) in chosen(&WORKLOADS, case) {
        print(name, if *name == "plain" { plain } else { cost_of(*make, USUAL) }, USUAL, plain);
    }
}

/// `plain`, unless another workload is named.
pub fn scale(case: Option<&str>) {
    println!(
        "{} nodes, {} asks, against plain at {} nodes",
        LARGEST.nodes, LARGEST.asks, USUAL.nodes
    );
    let (name, make) = chosen(&WORKLOADS, case)[0];
    let plain = cost_of(workload::plain, USUAL);
    print(name, cost_of(*make, LARGEST), LARGEST, plain);
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    if let Some(kibibytes) = peak.and_then(|text| text.trim().parse::<u64>().ok()) {
        println!("peak memory, with the list of inputs: {} MiB", kibibytes / 1024);
    }
}

/// Two engines at once, a thread each, against one alone. `plain`, unless another is named.
pub fn partitions(case: Option<&str>) {
    let (name, make) = chosen(&WORKLOADS, case)[0];
    let rate_with = |count: usize| {
        let slowest = median(|| {
            let start = Barrier::new(count);
            let run = || {
                let prepared = prepare(*make, USUAL);
                start.wait();
                finish(prepared, USUAL).wall
            };
            std::thread::scope(|scope| {
                let threads: Vec<_> = (0..count).map(|_| scope.spawn(run)).collect();
                threads.into_iter().map(|thread| thread.join().unwrap()).max().unwrap()
            })
        });
        (count * USUAL.asks) as f64 / slowest.as_secs_f64()
    };
    let (one, two) = (rate_with(1), rate_with(2));
    println!("{name}: {one:.0} allocations/s in one partition, {two:.0} in two: {:.2}x", two / one);
}
