//! The shim on a virtual clock, in lockstep with the core, so that a run can be repeated exactly.

use std::task::{Context, Poll, Waker};

use berth_proto::berth::v1::{self as pb, reply::Reply, update::Update};
use berth_proto::client::Connection;
use futures::future::BoxFuture;

use super::fates::{Fates, PodFate};
use super::link::{Link, receive, traced};
use crate::backend::{Backend, Outcome, Report, Time};
use crate::machine::{Batch, Mode, Shim};
use crate::{Error, Metrics, Options};

/// Retries never end by themselves. The run does, after this many steps of the clock with no pod
/// bound or removed, or this many in which the cluster refused something.
const MAX_IDLE_STEPS: u32 = 2_000;
const MAX_REFUSED_STEPS: u32 = 32;
/// The same, for exchanges with the core at one instant.
const MAX_IDLE_ROUNDS: u32 = 1_000;

/// The end of a run. The core keeps the cluster, for its read services, until this is dropped.
#[non_exhaustive]
pub struct Simulation {
    /// What the read services know the cluster by.
    pub cluster_id: String,
    fates: Fates,
    _session: Link,
}

impl Simulation {
    /// Says what became of a pod that was pending.
    pub fn fate(&self, uid: &str) -> Option<PodFate<'_>> {
        self.fates.of(uid)
    }
}

/// Schedules the cluster until nothing changes.
pub fn simulate<'a>(
    core: &'a Connection,
    cluster: &'a mut dyn Backend,
    options: Options,
) -> BoxFuture<'a, Result<Simulation, Error>> {
    Box::pin(schedule_until_still(core, cluster, options))
}

async fn schedule_until_still(
    core: &Connection,
    cluster: &mut dyn Backend,
    options: Options,
) -> Result<Simulation, Error> {
    let mut run = Run::open(core, cluster, options, Mode::Schedule).await?;
    let (mut idle, mut refused, mut progress) = (0, 0, 0);
    let mut deadline = None;
    while (idle < MAX_IDLE_STEPS && refused < MAX_REFUSED_STEPS)
        || run.cluster.next_change().is_some()
    {
        let refusals = run.refusals;
        run.write();
        if run.shim.backlog() > 0 || deadline.is_some_and(|due| due <= run.shim.now()) {
            deadline = run.settle(false).await?;
        }
        if std::mem::replace(&mut progress, run.progress()) != progress {
            (idle, refused) = (0, 0);
        }
        idle += 1;
        refused += u32::from(run.refusals != refusals);
        let wakings = [deadline, run.shim.next_deadline(), run.cluster.next_change()];
        let Some(next) = wakings.into_iter().flatten().min() else { break };
        run.shim.advance_to(next);
        run.cluster.advance_to(next);
    }
    run.shim.checkpoint();
    run.settle(true).await?;
    Ok(run.finish())
}

/// Loads the cluster into a private partition, where nothing is scheduled.
pub fn observe<'a>(
    core: &'a Connection,
    cluster: &'a mut dyn Backend,
    options: Options,
) -> BoxFuture<'a, Result<Simulation, Error>> {
    Box::pin(async {
        let mut run = Run::open(core, cluster, options, Mode::Observe).await?;
        run.settle(false).await?;
        Ok(run.finish())
    })
}

struct Run<'a> {
    shim: Shim,
    cluster: &'a mut dyn Backend,
    link: Link,
    metrics: Metrics,
    cluster_id: String,
    refusals: u64,
    /// How far the core's clock has been moved.
    core_time: Time,
    defers_reasons: bool,
    fates: Fates,
}

impl<'a> Run<'a> {
    async fn open(
        core: &Connection,
        cluster: &'a mut dyn Backend,
        options: Options,
        mode: Mode,
    ) -> Result<Self, Error> {
        let (start, metrics) = (options.start, Metrics::default());
        let defers_reasons = options.defers_reasons;
        let mut shim = Shim::new(options, mode, metrics.clone(), start);
        shim.keep_every_event();
        shim.reserve(cluster.expected_pods());
        let mut fates = Fates::with_capacity(cluster.expected_pods());
        while let Some(report) = next_report(cluster) {
            fates.reported(&report);
            shim.report(report);
        }
        let unlisted = || Error::Session("the cluster was never listed".to_owned());
        let pods_never_end = mode == Mode::Schedule && cluster.next_change().is_none();
        let hello = pb::Hello {
            virtual_clock: Some(start),
            pods_never_end,
            ..shim.hello(0).ok_or_else(unlisted)?
        };
        let mut link = Link::open(core, hello).await?;
        let first = receive(&mut link.replies).await?;
        let cluster_id = first.welcome.as_ref().map(|it| it.cluster_id.clone()).unwrap_or_default();
        shim.welcome(|batch| {
            let Ok(room) = link.batches.try_reserve() else { return Some(batch) };
            fates.sent(&batch);
            room.send(traced(batch));
            None
        });
        shim.replies(pb::Replies { welcome: None, ..first });
        Ok(Self {
            shim,
            cluster,
            link,
            metrics,
            cluster_id,
            refusals: 0,
            core_time: start,
            defers_reasons,
            fates,
        })
    }

    fn progress(&self) -> u64 {
        self.metrics.binds_bound.get() + self.metrics.evictions_done.get()
    }

    /// Runs until nobody has more to say at this instant. Returns the core's next deadline.
    async fn settle(&mut self, mut report_waiting: bool) -> Result<Option<Time>, Error> {
        let mut idle = 0;
        loop {
            let progress = self.progress();
            let deadline = self.exchange(std::mem::take(&mut report_waiting)).await?;
            self.write();
            idle = if self.progress() == progress { idle + 1 } else { 0 };
            if self.shim.backlog() == 0 || idle == MAX_IDLE_ROUNDS {
                return Ok(deadline);
            }
        }
    }

    async fn exchange(&mut self, report_waiting: bool) -> Result<Option<Time>, Error> {
        let advance_to = self.shim.now();
        let sync = |sync| Batch::encode_update(Update::Sync(pb::Sync { advance_to, ..sync }));
        let unwatched =
            self.defers_reasons && !report_waiting && self.cluster.next_change().is_some();
        let first = sync(pb::Sync { clock_only: true, ..Default::default() });
        let first = (self.core_time < self.shim.now()).then_some(first);
        self.core_time = self.shim.now();
        let mut batches = Vec::from_iter(std::iter::from_fn(|| self.shim.poll_batch()));
        batches.iter().for_each(|batch| self.fates.sent(batch));
        let estimate = unwatched && self.fates.take_estimate_turn();
        let last = sync(pb::Sync { report_waiting, unwatched, estimate, ..Default::default() });
        // Most of a replay's time goes on messages, so these share the updates'.
        let mut end = batches.pop().unwrap_or_default();
        end.updates.push(last);
        batches.push(end);
        batches[0].updates.splice(..0, first);
        let send = async {
            for batch in batches {
                // The replies say why.
                if self.link.batches.send(traced(batch)).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        let listen = async {
            loop {
                let replies = receive(&mut self.link.replies).await?;
                let synced = replies.replies.iter().find_map(|reply| match reply.reply {
                    Some(Reply::Synced(synced)) => Some(synced),
                    _ => None,
                });
                self.fates.received(&replies);
                self.shim.replies(replies);
                if let Some(synced) = synced {
                    return Ok::<_, Error>(synced.next_deadline);
                }
            }
        };
        let ((), deadline) = tokio::try_join!(send, listen)?;
        Ok(deadline)
    }

    fn write(&mut self) {
        loop {
            if let Some(report) = next_report(self.cluster) {
                self.refusals +=
                    u64::from(matches!(report, Report::Written(_, Outcome::Refused { .. })));
                self.fates.reported(&report);
                self.shim.report(report);
            } else if let Some((id, write)) = self.shim.poll_write() {
                self.cluster.submit(id, write, self.shim.now());
            } else {
                return;
            }
        }
    }

    fn finish(self) -> Simulation {
        Simulation { cluster_id: self.cluster_id, fates: self.fates, _session: self.link }
    }
}

pub(super) fn next_report(cluster: &mut dyn Backend) -> Option<Report> {
    match cluster.poll_report(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(report) => Some(report),
        Poll::Pending => None,
    }
}
