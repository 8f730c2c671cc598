//! Seeded faults under churn, checked from the API server alone. See docs/testing.md.

mod bill;
mod faults;
mod observer;
mod state;
mod workload;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Instant;

use berth_harness::{CLAIM_CONTROLLER, ControlPlane, Kubelet, Signal, eventually};
use fastrand::Rng;

use faults::{Fault, System};
use observer::Observer;
use state::Standing;
use workload::{Job, OPEN_QUEUE, Workload};

/// Faults overlap within a round. The cluster must settle after each, because a later restart
/// would hide what an earlier fault had broken.
const MOST_FAULTS_IN_A_ROUND: usize = 3;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// Every kind once, in a random order, then every kind again.
fn schedule(dice: &mut Rng, count: usize) -> Vec<Fault> {
    let decks = std::iter::repeat_with(|| {
        let mut deck = Fault::ALL;
        dice.shuffle(&mut deck);
        deck
    });
    decks.flatten().take(count).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn no_fault_overcommits_a_node_breaks_a_quota_splits_a_gang_or_strands_a_pod() {
    let seed = setting("BERTH_CHAOS_SEED", 1);
    let mut dice = Rng::with_seed(seed);
    let faults =
        schedule(&mut dice, setting("BERTH_CHAOS_FAULTS", Fault::ALL.len() as u64) as usize);

    let plane = ControlPlane::start().await;
    let api = plane.api.clone();
    let (_controller, _kubelet) = (
        plane.controller_manager(&[CLAIM_CONTROLLER, "statefulset-controller"]),
        Kubelet::start(&api),
    );
    let mut workload = Workload::install(&api, dice.fork()).await;
    let observer = Observer::start(&api).await;
    let mut system = System::start(plane).await;

    let start = Instant::now();
    let rounds = async {
        let mut left = faults.as_slice();
        while !left.is_empty() {
            let round;
            (round, left) = left.split_at(dice.usize(1..=MOST_FAULTS_IN_A_ROUND).min(left.len()));
            println!("{:>5.0?} seed {seed}: {round:?}", start.elapsed());
            let is_over = Cell::new(false);
            let inject = async {
                for &fault in round {
                    system.inject(fault, &mut dice).await;
                }
                is_over.set(true);
            };
            tokio::join!(inject, workload.churn(&observer, &is_over));
            workload.settle(&observer).await;
            system.assert_healthy().await;
            bill::check(&system.rest, &observer).await;
        }
    };
    tokio::select! {
        () = rounds => {}
        never = observer.follow() => match never {},
    }

    let mut kinds = BTreeMap::<_, u32>::new();
    faults.iter().for_each(|fault| *kinds.entry(fault).or_default() += 1);
    let seen = observer.seen();
    println!(
        "{} faults in {:.0?}, no violation: {kinds:?}\n{seen:?}",
        faults.len(),
        start.elapsed()
    );
    if faults.len() >= Fault::ALL.len() {
        assert!(seen.gang_binds > 0 && seen.evictions > 0 && seen.held_by_quota > 0, "{seen:?}");
        assert!(seen.allocations > 0 && seen.derived_binds > 0, "{seen:?}");
    }
}

/// The seeded run seldom meets this moment, so it is staged.
#[tokio::test]
async fn a_gang_that_a_crash_leaves_partly_evicted_is_seen_as_such_and_then_finished() {
    let plane = ControlPlane::start().await;
    let _kubelet = Kubelet::start(&plane.api);
    let mut workload = Workload::install(&plane.api, Rng::with_seed(1)).await;
    let observer = Observer::start(&plane.api).await;
    let mut berth = plane.berth_run(&["--evictions-per-second", "1"]);
    let gang_stands = async |wanted: Option<Standing>| {
        eventually(&format!("the gang to be {wanted:?}"), async || {
            let state = observer.fresh_state().await;
            (state.jobs().get("gang").map(|pods| state.standing(pods)) == wanted).then_some(())
        })
        .await;
    };
    workload.submit(Job { size: 6, ..Job::single("gang", OPEN_QUEUE, 8) }.pods()).await;
    gang_stands(Some(Standing::Served)).await;
    workload.submit(Job { urgent: true, ..Job::single("urgent", OPEN_QUEUE, 1) }.pods()).await;
    gang_stands(Some(Standing::PartlyEvicted)).await;

    berth.signal(Signal::KILL);
    workload.end("urgent").await;
    gang_stands(Some(Standing::PartlyEvicted)).await;
    berth.restart();
    gang_stands(None).await;
}
