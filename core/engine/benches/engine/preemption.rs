//! Preemptions planned on a full cluster, each with its nomination and evictions.

use std::sync::Arc;
use std::time::Duration;

use berth_engine::config::*;
use berth_engine::model::*;

use crate::driver::{Driver, chosen, measure, median};
use crate::workload::*;

const NODES: usize = 5_000;
const RUNNING: usize = 150_000;
const ASKERS: usize = 10_000;
/// Thirty of these fill a node.
const CPU: i64 = 32_000 / 30;

/// Whether the askers' claim is a guarantee, and how many shapes they come in.
const CASES: [(&str, (bool, usize)); 3] =
    [("priority", (false, 1)), ("guarantee", (true, 1)), ("shapes", (false, 100))];

fn two_queues() -> PartitionConfig {
    let guaranteed = [("vcore", 32_000 * NODES as i64 / 2)].into_iter().collect();
    let settings = QueueSettings { guaranteed, ..QueueSettings::default() };
    let mut config = PartitionConfig::default();
    config.root.settings.properties.clear();
    config.root.children.push(QueueConfig {
        name: "owed".into(),
        settings,
        ..QueueConfig::default()
    });
    config.placement_rules.insert(0, PlacementRule::new(QueueSource::Provided));
    config
}

pub fn run(case: Option<&str>) {
    println!("{NODES} nodes full with {RUNNING} pods, {ASKERS} askers that each need two victims");
    for &(label, (by_guarantee, shapes)) in chosen(&CASES, case) {
        let cost = median(|| {
            let mut driver = Driver::with_config(if by_guarantee {
                two_queues()
            } else {
                PartitionConfig::default()
            });
            driver.feed(nodes(NODES, node));
            driver.feed(jobs("pod", RUNNING, |job| profile(job, CPU, Rules::default())));
            assert_eq!(driver.allocated, RUNNING);

            let id = Name::from("askers");
            let queue = if by_guarantee { "root.owed".into() } else { Name::default() };
            let askers = Application {
                id: id.clone(),
                user: "bench".into(),
                queue,
                ..Application::default()
            };
            driver.feed([Input::AddApplication(Box::new(askers))]);
            let profiles: Vec<_> = (0..shapes)
                .map(|shape| Arc::new(profile(0, 2 * CPU - shape as i64, Rules::default())))
                .collect();
            driver.feed((0..ASKERS).map(|number| {
                let ask =
                    ask(&id, name("asker", number), profiles[number * shapes / ASKERS].clone());
                Input::Ask(Ask { priority: i32::from(!by_guarantee), may_preempt: true, ..ask })
            }));

            driver.now = driver.now + Duration::from_secs(30);
            let (mut nominated, mut evicted) = (0, 0);
            let cost = measure(|| {
                driver.settle(|output| match output {
                    Output::Nomination { node: Some(_), .. } => nominated += 1,
                    Output::Release { .. } => evicted += 1,
                    _ => {}
                });
            });
            assert_eq!((nominated, evicted), (ASKERS, 2 * ASKERS));
            cost
        });
        let rate = |time: Duration| ASKERS as f64 / time.as_secs_f64();
        println!(
            "{label:<12} {:>9.0} preemptions/s ({:.0} by CPU time)",
            rate(cost.wall),
            rate(cost.cpu)
        );
    }
}
