//! What Berth costs while many pods wait and nothing changes.

use std::time::{Duration, Instant};

use berth_harness::{Api, Build, PATIENCE};

use crate::backlog::{self, Workload};
use crate::usage::Usage;

/// With no write for this long, Berth has said all that it has to say.
const SETTLING: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 1_000)]
    nodes: u32,
    #[arg(long, default_value_t = 10_000)]
    pods: u32,
    /// How long to watch, once Berth has explained every pod
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
}

pub async fn run(args: &Args) {
    let plane = backlog::cluster(args.nodes).await;
    let (api, seconds) = (&plane.api, args.seconds);
    eprintln!("creating {} pods that fit nowhere", args.pods);
    let too_large = backlog::pods(args.pods, Workload::Plain).map(|pod| pod.request("cpu", "1000"));
    api.create_all(too_large).await;
    // The limits would only put off the quiet spell, and hide writes within it.
    let berth = plane.berth_run(&["--statuses-per-second=0", "--events-per-second=0"]);

    let (mut progress, mut so_far) = (Instant::now(), Writes::count(api).await);
    while so_far.statuses < u64::from(args.pods) || progress.elapsed() < SETTLING {
        assert!(progress.elapsed() < PATIENCE, "Berth explained only {} pods", so_far.statuses);
        tokio::time::sleep(SETTLING).await;
        let now = Writes::count(api).await;
        if now != so_far {
            eprintln!("{} status writes and {} event writes so far", now.statuses, now.events);
            (progress, so_far) = (Instant::now(), now);
        }
    }

    let before = Usage::of(&berth);
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    let (after, writes) = (Usage::of(&berth), Writes::count(api).await);
    println!("{} nodes, {} waiting pods, {seconds} s", args.nodes, args.pods);
    println!("status writes: {}", writes.statuses - so_far.statuses);
    println!("event writes:  {}", writes.events - so_far.events);
    if let Some((before, after)) = before.zip(after) {
        let percent = (after.cpu_seconds - before.cpu_seconds) / seconds as f64 * 100.0;
        println!("CPU:           {percent:.2}% of a core");
        println!("peak memory:   {:.0} MiB", after.peak_mebibytes);
    }
}

/// By the API server's own count, which includes writes that changed nothing.
#[derive(Clone, Copy, PartialEq)]
struct Writes {
    statuses: u64,
    events: u64,
}

impl Writes {
    async fn count(api: &Api) -> Self {
        let metrics = api.get("/metrics").await;
        let total = |labels: &[&str]| {
            (metrics.as_str().expect("metrics are text").lines())
                .filter(|line| line.starts_with("apiserver_request_total{"))
                .filter(|line| labels.iter().all(|label| line.contains(label)))
                .filter(|line| {
                    ["POST", "PUT", "PATCH", "APPLY"].iter().any(|verb| line.contains(verb))
                })
                .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
                .sum::<f64>() as u64
        };
        Self {
            statuses: total(&[r#",resource="pods""#, r#"subresource="status""#]),
            events: total(&[r#",resource="events""#]),
        }
    }
}
