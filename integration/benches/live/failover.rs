//! From a signal to the leader until the standby's first bind.

use std::time::{Duration, Instant};

use berth_harness::{Api, PATIENCE, Replica, Signal, pod};
use futures::StreamExt;

use crate::{backlog, seconds_summary};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 1_000, value_parser = clap::value_parser!(u32).range(1..))]
    nodes: u32,
    /// Pods that already run
    #[arg(long, default_value_t = 5_000)]
    pods: u32,
    #[arg(long, default_value_t = 1)]
    runs: u32,
    #[arg(long, default_value_t = 15)]
    lease_seconds: u64,
}

pub async fn run(args: &Args) {
    let plane = backlog::cluster(args.nodes).await;
    let api = &plane.api;
    api.create_all(backlog::bound_pods(args.pods, args.nodes)).await;
    let lease = format!("--lease-seconds={}", args.lease_seconds);
    let ports = ["--listen=127.0.0.1:0", "--http=127.0.0.1:0"];
    let run = [&["run", "--kubeconfig", plane.shim_kubeconfig(), &lease][..], &ports].concat();
    let mut replicas = ["a", "b"].map(|name| Replica::start(name, &run));

    println!(
        "{} nodes, {} running pods, a Lease of {} s",
        args.nodes, args.pods, args.lease_seconds
    );
    for (cause, signal) in [("handover", Signal::TERM), ("kill", Signal::KILL)] {
        let mut seconds = Vec::new();
        for run in 0..args.runs {
            for replica in &mut replicas {
                replica.ready().await;
            }
            let (name, _) = api.leader().await.expect("a leader");
            let leader = replicas.iter_mut().find(|it| it.name == name).expect("one of ours");
            seconds.push(outage(api, leader, signal, &format!("{cause}-{run}")).await);
            leader.process.restart();
        }
        println!("first bind after a {cause}: {}", seconds_summary(&seconds));
    }
}

async fn outage(api: &Api, leader: &mut Replica, signal: Signal, name: &str) -> f64 {
    let bound = format!("/api/v1/pods?fieldSelector=metadata.name={name},spec.nodeName!=");
    let mut binds = api.watch_lines(&bound).await.expect("a watch");
    let start = Instant::now();
    leader.process.signal(signal);
    // The pod comes only once the old leader cannot bind it.
    while leader.process.status().is_none() {
        assert!(start.elapsed() < PATIENCE, "the leader does not stop");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    api.create(pod(name, "100m")).await;
    tokio::time::timeout(PATIENCE, binds.next()).await.expect("a bind").expect("an open watch");
    start.elapsed().as_secs_f64()
}
