//! The backend that is a real API server.

mod claim_write;
pub(crate) mod client;
mod connect;
mod encoding;
#[cfg(test)]
mod fuzz;
pub mod lease;
mod overlap;
#[cfg(test)]
mod tests;
mod watch;
mod write;
mod writer;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use kube::Client;
use tokio::sync::{mpsc, watch as signal};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::backend::{Backend, Outcome, Report, Time, Write, WriteId};
use crate::live::lease::Term;
use crate::objects::Kind;
use crate::{Metrics, Options};
pub use connect::{KubeContext, connect};
use watch::Watcher;
pub(crate) use write::WRITE_TIMEOUT;
use writer::Writer;

/// When this many reports wait for the shim, the watches stop reading.
const REPORT_BUFFER: usize = 2_048;

/// Watches the cluster until it is dropped.
pub struct LiveCluster {
    writer: Arc<Writer>,
    /// Told before anything that a watcher reports.
    opening: VecDeque<Report>,
    reports: mpsc::Receiver<Report>,
    reporter: mpsc::Sender<Report>,
    /// Counts the refreshes asked for.
    wanted: signal::Sender<u64>,
    /// For each watcher, the last refresh that it has completed.
    listed: Vec<signal::Receiver<u64>>,
    /// Writes, which end with their report, and watchers, which do not end.
    tasks: JoinSet<Option<Report>>,
}

impl LiveCluster {
    pub fn start(client: Client, options: &Options, metrics: &Metrics, term: Option<Term>) -> Self {
        let (reporter, reports) = mpsc::channel(REPORT_BUFFER);
        let writer = Writer {
            client: client.clone(),
            term,
            margin: options.limits.write_deadline,
            health: metrics.health.clone(),
            reports: reporter.clone(),
            deniers: Default::default(),
        };
        let mut cluster = Self {
            writer: Arc::new(writer),
            opening: VecDeque::new(),
            reports,
            reporter,
            wanted: signal::Sender::new(0),
            listed: Vec::new(),
            tasks: JoinSet::new(),
        };
        // Pods take longest to list, so they are first to connect.
        for &kind in Kind::ALL.iter().rev() {
            let namespace = match kind {
                Kind::ConfigMap if !options.queues_from_config_maps && !options.keeps_history => {
                    continue;
                }
                Kind::ConfigMap => options.namespace.as_str(),
                _ => "",
            };
            let (listed, progress) = signal::channel(0);
            let watcher = Watcher {
                client: client.clone(),
                kind,
                // Scheduling goes on without its history, and not without its queues.
                is_optional: kind.is_optional()
                    || (kind == Kind::ConfigMap && !options.queues_from_config_maps),
                path: collection(kind, namespace),
                reports: cluster.reporter.clone(),
                metrics: metrics.clone(),
                urgent: (kind == Kind::Pod).then(|| others_pods(options)),
                streams: true.into(),
                overlap: Default::default(),
            };
            let wanted = cluster.wanted.subscribe();
            let needs_time = kind == Kind::ConfigMap && options.keeps_history;
            cluster.tasks.spawn(async move {
                // Ahead of the history's list, so that a session starts with it.
                if needs_time && let Some(time) = client::server_time(&watcher.client).await {
                    watcher.reports.send(Report::ServerTime(time)).await.ok()?;
                }
                watcher.run(wanted, listed).await;
                None
            });
            cluster.listed.push(progress);
            cluster.opening.push_front(Report::Listing(kind));
        }
        cluster
    }

    /// The answer goes through the watchers' channel, so that it follows their lists.
    fn refresh(&mut self, id: WriteId) {
        self.wanted.send_modify(|wanted| *wanted += 1);
        let wanted = *self.wanted.borrow();
        let (watchers, reporter) = (self.listed.clone(), self.reporter.clone());
        self.tasks.spawn(async move {
            for mut listed in watchers {
                listed.wait_for(|listed| *listed >= wanted).await.ok()?;
            }
            let done = Outcome::Done { version: Default::default() };
            reporter.send(Report::Written(id, done)).await.ok()?;
            None
        });
    }
}

impl Backend for LiveCluster {
    fn submit(&mut self, id: WriteId, write: Write, _now: Time) {
        if write == Write::Refresh {
            return self.refresh(id);
        }
        let (writer, allowed_at) = (self.writer.clone(), Instant::now());
        self.tasks.spawn(async move {
            Some(Report::Written(id, writer.write(id, write, allowed_at).await))
        });
    }

    fn poll_report(&mut self, context: &mut Context<'_>) -> Poll<Report> {
        if let Some(report) = self.opening.pop_front() {
            return Poll::Ready(report);
        }
        // Outcomes go first: each frees a slot for the next bind.
        while let Poll::Ready(Some(task)) = self.tasks.poll_join_next(context) {
            match task {
                Ok(Some(report)) => return Poll::Ready(report),
                // A shim with a dead watcher would go on scheduling from a frozen view.
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                Ok(None) | Err(_) => {}
            }
        }
        ready!(self.reports.poll_recv(context)).map_or(Poll::Pending, Poll::Ready)
    }
}

/// Whether the API server refuses to list the namespace's objects of this kind.
pub(crate) async fn is_forbidden(api: &Client, kind: Kind, namespace: &str) -> bool {
    let Ok(request) = client::get(&format!("{}?limit=1", collection(kind, namespace))) else {
        return false;
    };
    let reply = client::attempt(api, request, std::time::Duration::from_secs(10)).await;
    reply.is_err_and(|failure| failure.code == 403)
}

/// Selects the pods that others may have put on nodes.
fn others_pods(options: &Options) -> String {
    let others = options.scheduler_names.iter().map(|name| format!("spec.schedulerName!={name},"));
    others.collect::<String>() + "status.phase!=Succeeded,status.phase!=Failed"
}

/// The URL of a kind's objects, in one namespace or, given none, in all.
pub(crate) fn collection(kind: Kind, namespace: &str) -> String {
    let root = if kind.api_version().contains('/') { "apis" } else { "api" };
    let scope = if namespace.is_empty() { "" } else { "/namespaces/" };
    format!("/{root}/{}{scope}{namespace}/{}", kind.api_version(), kind.plural())
}
