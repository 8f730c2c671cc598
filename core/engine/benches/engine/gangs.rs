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

/// Widest first: 4 blocks of 1,250 nodes, racks of 25, and hosts.
const LEVELS: [&str; 3] = ["block", "rack", HOST];

#[derive(Clone, Copy)]
enum Layout {
    Anywhere,
    OnePool,
    /// One block, a rack for each slice of 40, and a host for each 4 of those.
    ThreeLevels,
    /// One rack if it could be had, and so as few as hold it.
    FewRacks,
}

/// The profile of a job's member, and where the gang must land.
type Case = (fn(usize, usize) -> Profile, Layout);

const CASES: [(&str, Case); 6] = [
    ("alike", (alike, Layout::Anywhere)),
    ("mixed", (mixed, Layout::Anywhere)),
    ("apart", (apart, Layout::Anywhere)),
    ("one-pool", (alike, Layout::OnePool)),
    ("three-levels", (alike, Layout::ThreeLevels)),
    ("few-racks", (alike, Layout::FewRacks)),
];

fn alike(job: usize, _: usize) -> Profile {
    profile(job, 4_000, Rules::default())
}

fn mixed(job: usize, member: usize) -> Profile {
    profile(job, 1_000 * (1 + member as i64 % 8), Rules::default())
}

fn apart(job: usize, _: usize) -> Profile {
    profile(job, 4_000, Rules { anti_affinity: vec![same_host(job)], ..Rules::default() })
}

fn racked_node(number: usize) -> NodeUpdate {
    let node = node(number);
    let place = [("block", name("block", number / 1_250)), ("rack", name("rack", number / 25))];
    let labels = node.labels.iter().flat_map(Labels::iter);
    let labels = labels.map(|(key, value)| (key.as_str(), value.clone())).chain(place).collect();
    NodeUpdate { labels: Some(labels), ..node }
}

impl Layout {
    fn gang(self, id: Name) -> Gang {
        let level = |key: &str, preferred| Some(GangTopology { key: key.into(), preferred });
        let groups = vec![TaskGroup { min_members: MEMBERS as u32, ..TaskGroup::default() }];
        let (flat, levels) =
            (Gang { id, groups, ..Gang::default() }, LEVELS.map(Name::from).into());
        match self {
            Self::Anywhere => flat,
            Self::OnePool => Gang { topology: level("pool", false), ..flat },
            Self::FewRacks => Gang { topology: level("rack", true), levels, ..flat },
            Self::ThreeLevels => {
                let slices = (0..MEMBERS / 40).map(|slice| TaskGroup {
                    name: name("slice", slice),
                    topology: level("rack", false),
                    ..TaskGroup::default()
                });
                let leaves = (0..MEMBERS).step_by(4).map(|member| TaskGroup {
                    name: self.task_group(member),
                    parent: name("slice", member / 40),
                    min_members: 4,
                    topology: level(HOST, false),
                    ..TaskGroup::default()
                });
                let groups = slices.chain(leaves).collect();
                Gang { groups, topology: level("block", false), levels, ..flat }
            }
        }
    }

    fn task_group(self, member: usize) -> Name {
        if matches!(self, Self::ThreeLevels) { name("leaf", member / 4) } else { Name::default() }
    }
}

pub fn run(case: Option<&str>) {
    println!("{NODES} nodes, {RUNNING} running pods, a gang of {MEMBERS}");
    for (label, (make, layout)) in chosen(&CASES, case) {
        let mut driver = Driver::new(NodePolicy::Fair);
        driver.feed(nodes(NODES, racked_node));
        driver.feed(jobs("pod", RUNNING, |job| profile(job, 100, Rules::default())));
        let mut job = FIRST_JOB;
        let cost = median(|| {
            job += 1;
            let id = name("gang", job);
            let mut inputs = vec![application(&id), Input::Gang(Box::new(layout.gang(id.clone())))];
            inputs.extend((0..MEMBERS).map(|member| {
                let extras = Some(Box::new(AskExtras {
                    gang: Some(id.clone()),
                    task_group: layout.task_group(member),
                    rank: Some(member as u32),
                    ..AskExtras::default()
                }));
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
