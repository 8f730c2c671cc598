//! One gang of 1,000 pods, from its asks' arrival to its decisions, on a cluster that is in use.

use std::sync::Arc;

use berth_engine::config::NodePolicy;
use berth_engine::model::*;

use crate::driver::{Driver, chosen, measure, median};
use crate::workload::*;

const NODES: usize = 5_000;
const RUNNING: usize = 50_000;
const MEMBERS: usize = 1_000;
/// Above every job that is running.
const FIRST_JOB: usize = 1_000_000;

/// The profile of a job's member, and the label within one value of which the gang must land.
type Case = (fn(usize, usize) -> Profile, Option<&'static str>);

const CASES: [(&str, Case); 4] = [
    ("alike", (|job, _| profile(job, 4_000, Rules::default()), None)),
    (
        "mixed",
        (|job, member| profile(job, 1_000 * (1 + member as i64 % 8), Rules::default()), None),
    ),
    (
        "apart",
        (
            |job, _| {
                profile(
                    job,
                    4_000,
                    Rules { anti_affinity: vec![same_host(job)], ..Rules::default() },
                )
            },
            None,
        ),
    ),
    ("one-pool", (|job, _| profile(job, 4_000, Rules::default()), Some("pool"))),
];

pub fn run(case: Option<&str>) {
    println!("{NODES} nodes, {RUNNING} running pods, a gang of {MEMBERS}");
    for (label, (make, key)) in chosen(&CASES, case) {
        let mut driver = Driver::new(NodePolicy::Fair);
        driver.feed(nodes(NODES, node));
        driver.feed(jobs("pod", RUNNING, |job| profile(job, 100, Rules::default())));
        let mut job = FIRST_JOB;
        let cost = median(|| {
            job += 1;
            let id = name("gang", job);
            let topology = key.map(|key| GangTopology { key: key.into(), preferred: false });
            let groups = vec![TaskGroup { min_members: MEMBERS as u32, ..TaskGroup::default() }];
            let gang = Gang { id: id.clone(), groups, topology, ..Gang::default() };
            let mut inputs = vec![application(&id), Input::Gang(Box::new(gang))];
            inputs.extend((0..MEMBERS).map(|member| {
                let extras =
                    Some(Box::new(AskExtras { gang: Some(id.clone()), ..AskExtras::default() }));
                Input::Ask(Ask {
                    extras,
                    ..ask(&id, name(&id, member), Arc::new(make(job, member)))
                })
            }));
            let before = driver.allocated;
            let cost = measure(|| driver.feed(inputs));
            assert_eq!(driver.allocated - before, MEMBERS);
            cost
        });
        println!("{label:<12} {:>9.2?} ({:.2?} of CPU)", cost.wall, cost.cpu);
    }
}
