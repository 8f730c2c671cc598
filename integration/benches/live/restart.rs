//! From the kill of a core until its successor's first decision reaches the shim.
//!
//! A shim rebuilds its core from what it holds, without a call to the API server. So the real shim
//! runs here on a cluster in memory, which saves the minutes that creating the pods would take.

use std::task::{Context, Poll};
use std::time::Instant;

use berth_harness::{Build, PATIENCE, free_port, namespace, pod, start_berth};
use berth_proto::client::CoreAddress;
use berth_shim::backend::{Backend, Outcome, Report, Time, Write, WriteId};
use berth_shim::objects::{Kind, Object};
use berth_shim::{Cluster, Duty, Options, Service};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::usage::Usage;
use crate::{backlog, seconds_summary};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 5_000, value_parser = clap::value_parser!(u32).range(1..))]
    nodes: u32,
    /// Pods that already run
    #[arg(long, default_value_t = 150_000)]
    pods: u32,
    #[arg(long, default_value_t = 3)]
    runs: u32,
}

/// Accepts every write.
struct Memory {
    reports: UnboundedReceiver<Report>,
    reporter: UnboundedSender<Report>,
    binds: UnboundedSender<Instant>,
}

impl Backend for Memory {
    fn submit(&mut self, id: WriteId, write: Write, _now: Time) {
        if matches!(write, Write::Bind { .. }) {
            let _ = self.binds.send(Instant::now());
        }
        let _ = self.reporter.send(Report::Written(id, Outcome::Done { version: "2".into() }));
    }

    fn poll_report(&mut self, context: &mut Context<'_>) -> Poll<Report> {
        self.reports.poll_recv(context).map(|report| report.expect("it holds a sender itself"))
    }
}

fn applied(kind: Kind, object: Value) -> Report {
    let uid = format!("{:032x}", fastrand::u128(..));
    let object = object.with(json!({"metadata": {"uid": uid, "resourceVersion": "1"}}));
    Report::Applied(Object::from_json(kind, &object.to_string()).expect("a valid object"))
}

pub async fn run(args: &Args) {
    let (reporter, reports) = unbounded_channel();
    let report = |report| reporter.send(report).expect("the shim runs");
    let kinds = [Kind::Namespace, Kind::Node, Kind::Pod];
    kinds.map(Report::Listing).into_iter().for_each(report);
    for name in ["default", "kube-system"] {
        report(applied(Kind::Namespace, namespace(name)));
    }
    backlog::nodes(args.nodes).for_each(|node| report(applied(Kind::Node, node)));
    backlog::bound_pods(args.pods, args.nodes).for_each(|pod| report(applied(Kind::Pod, pod)));
    kinds.map(Report::Listed).into_iter().for_each(report);

    let address = format!("127.0.0.1:{}", free_port());
    let mut core = start_berth(&["core", "--listen", &address, "--http", "127.0.0.1:0"]);
    let (binds, mut bound) = unbounded_channel();
    let cluster = Cluster::Private(Box::new(Memory { reports, reporter: reporter.clone(), binds }));
    let service = Service::new(Options::default(), Duty::Schedule { lease: None });
    tokio::spawn(service.run(
        cluster,
        CoreAddress::new(&address),
        Box::pin(std::future::pending()),
    ));
    let mut schedule = async |name: &str| {
        report(applied(Kind::Pod, pod(name, "100m")));
        tokio::time::timeout(PATIENCE, bound.recv()).await.expect("a bind").expect("the shim runs")
    };

    schedule("first").await;
    let mut seconds = Vec::new();
    for run in 0..args.runs {
        let start = Instant::now();
        core.restart();
        seconds.push((schedule(&format!("after-{run}")).await - start).as_secs_f64());
    }
    println!("{} nodes, {} running pods", args.nodes, args.pods);
    println!("first bind after the core is killed: {}", seconds_summary(&seconds));
    if let Some(Usage { cpu_seconds, peak_mebibytes, .. }) = Usage::of(&core) {
        println!("the last core: {cpu_seconds:.2} s of CPU, {peak_mebibytes:.0} MiB");
    }
}
