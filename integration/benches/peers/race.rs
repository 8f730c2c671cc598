//! Each contender in turn binds the same backlog.

use std::time::{Duration, Instant};

use berth_harness::{Api, ControlPlane, PATIENCE};
use futures::StreamExt;
use serde_json::json;

use crate::usage::Usage;
use crate::{Args, Contender, Workload, backlog};

const CEILING_CONNECTIONS: usize = 64;
const BOUND_PODS: &str = "/api/v1/pods?fieldSelector=spec.nodeName!=";
const SCHEDULED_EVENTS: &str = "/apis/events.k8s.io/v1/events?fieldSelector=reason=Scheduled";
/// A scheduler that has written no event for this long has dropped the rest.
const EVENT_SILENCE: Duration = Duration::from_secs(10);

struct Lap {
    pods_per_second: f64,
    /// Read at the last bind.
    usage: Option<Usage>,
    /// How many there were, and how long after the first bind the last one came.
    events: Option<(u32, Duration)>,
}

pub async fn run(args: &Args, plane: &ControlPlane) {
    println!("{} nodes, {} pods\n", args.nodes, args.pods);
    println!("| Workload | Contender | Pods/s | Scheduler CPU | Peak memory | Scheduled events |");
    println!("|---|---|---|---|---|---|");
    let mut ratios = Vec::new();
    let mut first = true;
    for &workload in &args.workload {
        let mut rates = Vec::new();
        for &contender in (0..args.runs).flat_map(|_| &args.contenders) {
            if !std::mem::take(&mut first) {
                clear(&plane.api).await;
            }
            let lap = lap(args, plane, workload, contender).await;
            print_row(workload, contender, &lap);
            rates.push((contender, lap.pods_per_second));
        }
        if let Some((berth, peer)) =
            median(&rates, Contender::Berth).zip(median(&rates, Contender::KubeScheduler))
        {
            ratios.push((workload, berth / peer));
        }
    }
    for (workload, ratio) in ratios {
        println!(
            "\n{workload:?}: Berth binds {ratio:.1} times as fast as kube-scheduler (medians)"
        );
    }
}

async fn lap(args: &Args, plane: &ControlPlane, workload: Workload, contender: Contender) -> Lap {
    let api = &plane.api;
    eprintln!("creating {} pods for {contender:?}", args.pods);
    let pods = api.create_all(backlog::pods(args.pods, workload)).await;
    let binds = arrivals(api, BOUND_PODS, args.pods, PATIENCE).await;
    let scheduler = args.start(contender, plane);
    if scheduler.is_none() {
        futures::stream::iter(pods.iter().zip(0..))
            .for_each_concurrent(CEILING_CONNECTIONS, async |(pod, index)| {
                api.bind(pod, &backlog::node_name(index % args.nodes)).await;
            })
            .await;
    }
    let binds = binds.await.expect("the watch's task");
    assert_eq!(binds.len(), pods.len(), "{contender:?} stopped binding; does the backlog fit?");
    let (first_bind, last_bind) = (binds[0], binds[binds.len() - 1]);
    let usage = scheduler.as_ref().and_then(Usage::of);

    // Watched only from now on, so that the watch costs the race nothing.
    let mut events = None;
    if scheduler.is_some() && !args.skip_events {
        let seen = arrivals(api, SCHEDULED_EVENTS, args.pods, EVENT_SILENCE).await;
        let seen = seen.await.expect("the watch's task");
        events = seen.last().map(|last| (seen.len() as u32, *last - first_bind));
    }
    let pods_per_second = f64::from(args.pods - 1) / (last_bind - first_bind).as_secs_f64();
    Lap { pods_per_second, usage, events }
}

/// When each object entered a collection, until there are `count` or none has come for `silence`.
async fn arrivals(
    api: &Api,
    path: &str,
    count: u32,
    silence: Duration,
) -> tokio::task::JoinHandle<Vec<Instant>> {
    let mut lines = api.watch_lines(path).await.expect("a watch");
    tokio::spawn(async move {
        let mut times = Vec::new();
        while times.len() < count as usize {
            let Ok(line) = tokio::time::timeout(silence, lines.next()).await else { break };
            // Not parsed: the cycles would come out of the contender's.
            if line.expect("the watch stays open").starts_with(r#"{"type":"ADDED""#) {
                times.push(Instant::now());
            }
        }
        times
    })
}

async fn clear(api: &Api) {
    for kind in ["pods", "events"] {
        let path = format!("/api/v1/namespaces/default/{kind}");
        // A large collection outlasts the request's deadline.
        while api.try_get(&format!("{path}?limit=1")).await.unwrap()["items"][0].is_object() {
            let answer = api.try_send("DELETE", &path, &json!({"gracePeriodSeconds": 0})).await;
            assert!(answer.as_ref().err().is_none_or(|error| error.code == 504), "{answer:?}");
        }
    }
}

fn median(rates: &[(Contender, f64)], of: Contender) -> Option<f64> {
    let mut rates: Vec<f64> = rates.iter().filter(|it| it.0 == of).map(|it| it.1).collect();
    rates.sort_by(f64::total_cmp);
    Some((rates.get(rates.len() / 2)? + rates[(rates.len() - 1) / 2]) / 2.0)
}

fn print_row(workload: Workload, contender: Contender, lap: &Lap) {
    let usage = lap.usage.map_or(" | ".to_owned(), |usage| {
        format!("{:.1} s | {:.0} MiB", usage.cpu_seconds, usage.peak_mebibytes)
    });
    let events = lap.events.map_or(String::new(), |(count, last)| {
        format!("{count}, the last {:.1} s after the first bind", last.as_secs_f64())
    });
    println!("| {workload:?} | {contender:?} | {:.0} | {usage} | {events} |", lap.pods_per_second);
}
