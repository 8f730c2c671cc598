//! The shim as a service: on the real clock, outliving cores and leaderships.

use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use berth_proto::berth::v1 as pb;
use berth_proto::client::{CoreAddress, describe};
use futures::future::BoxFuture;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};
use tonic::{Code, Status};

use super::leadership::Leadership;
use super::link::{Link, receive, traced};
use crate::backend::{Backend, Report, Time};
use crate::live::lease::Role;
use crate::live::{LiveCluster, is_forbidden};
use crate::machine::{CatchUp, Mode, Shim};
use crate::objects::{Kind, unix_nanos};
use crate::rate::{MILLISECOND, SECOND, backoff, nanos};
use crate::tenant::Publisher;
use crate::{Disagreement, Error, Metrics, Options};

/// With this many batches unsent, the cluster's reports wait for the core.
const MAX_BACKLOG: usize = 64;
/// Taken at once, so that they share a batch, without keeping the core's replies waiting.
const REPORTS_PER_TURN: usize = 512;
/// Nothing waits for a bind's result but its event, so under load results are sent together.
const LINGER: Time = 10 * MILLISECOND;
/// So that a core that is back is reached within a second.
const REDIAL: Time = 500 * MILLISECOND;
/// Together within the 30 s that Kubernetes gives a pod to stop.
const BIND_DRAIN: Time = 15 * SECOND;
const HISTORY_DRAIN: Time = 2 * SECOND;
const EVENT_DRAIN: Time = 3 * SECOND;
/// How often a stopping shim looks whether it is done.
const DRAIN_TICK: Time = 50 * MILLISECOND;

pub enum Cluster {
    Live(kube::Client),
    /// One that only this shim writes to.
    Private(Box<dyn Backend>),
}

pub enum Duty {
    /// With a Lease's duration, it schedules only while it holds the Lease.
    Schedule { lease: Option<Duration> },
    /// Writes nothing, and passes on where it disagrees with the cluster's scheduler.
    Shadow(Box<dyn FnMut(Disagreement) + Send>),
}

#[non_exhaustive]
pub struct Service {
    pub options: Options,
    pub duty: Duty,
    /// Later texts of the queue file.
    pub queue_file: Option<watch::Receiver<String>>,
    pub metrics: Metrics,
}

impl Service {
    pub fn new(options: Options, duty: Duty) -> Self {
        Self { options, duty, queue_file: None, metrics: Metrics::default() }
    }

    /// Runs until `stop`, then finishes the binds in flight and hands the cluster over.
    pub fn run(
        self,
        cluster: Cluster,
        core: CoreAddress,
        stop: BoxFuture<'static, ()>,
    ) -> BoxFuture<'static, Result<(), Error>> {
        Box::pin(self.serve(cluster, core, stop))
    }

    async fn serve(
        self,
        cluster: Cluster,
        core: CoreAddress,
        mut stop: BoxFuture<'static, ()>,
    ) -> Result<(), Error> {
        let Self { mut options, duty, queue_file, metrics } = self;
        let mut mode = Mode::Schedule;
        match duty {
            Duty::Schedule { lease: Some(lease) } => options.limits.write_deadline = lease / 3,
            Duty::Schedule { lease: None } => {}
            Duty::Shadow(_) => {
                mode = Mode::Shadow;
                metrics.shadow.set(1);
                (options.scheduler_names, options.placeholder_image) = Default::default();
                if let Cluster::Live(client) = &cluster
                    && options.queues_from_config_maps
                    && is_forbidden(client, Kind::ConfigMap, &options.namespace).await
                {
                    tracing::warn!(
                        "the default queues are used: give --queues, or the right to list ConfigMaps"
                    );
                    (options.queues_from_config_maps, options.keeps_history) = (false, false);
                }
            }
        }
        let health = metrics.health.clone();
        let leadership = match (&cluster, &duty) {
            (Cluster::Live(client), Duty::Schedule { lease }) => tokio::select! {
                leadership = Leadership::claim(client.clone(), &options, *lease, health) => leadership,
                () = &mut stop => return Ok(()),
            },
            _ => Leadership::Unconditional,
        };
        let publisher = match &cluster {
            Cluster::Live(client) if mode == Mode::Schedule && options.publishes_status => {
                Some(Publisher::start(
                    client.clone(),
                    core.clone(),
                    options.cluster_id.clone(),
                    metrics.clone(),
                ))
            }
            _ => None,
        };
        let cluster = match cluster {
            Cluster::Live(client) => {
                Box::new(LiveCluster::start(client, &options, &metrics, leadership.term()))
            }
            Cluster::Private(backend) => backend,
        };
        let clock = Clock { start: Instant::now(), origin: unix_nanos(jiff::Timestamp::now()) };
        let may_be_fixed = options.queues_from_config_maps;
        let mut shim = Shim::new(options, mode, metrics.clone(), clock.now());
        shim.lead(leadership.first_catch_up());
        let mut driver = Driver {
            shim,
            cluster,
            core,
            leadership,
            duty,
            queue_file,
            publisher,
            metrics,
            clock,
            may_be_fixed,
            epoch: None,
            session: Session::Closed { until: 0 },
            failures: 0,
            next_batch_at: 0,
        };
        let ending = loop {
            tokio::select! {
                turn = driver.turn(Time::MAX) => if let Err(error) = turn { break Err(error) },
                () = &mut stop => break Ok(()),
            }
        };
        driver.stop().await;
        ending
    }
}

/// Unix time that never steps.
#[derive(Clone, Copy)]
struct Clock {
    start: Instant,
    origin: Time,
}

impl Clock {
    fn now(self) -> Time {
        self.time(Instant::now())
    }

    fn time(self, instant: Instant) -> Time {
        self.origin.saturating_add(nanos(instant.saturating_duration_since(self.start)))
    }

    async fn sleep_until(self, time: Time) {
        let offset = Duration::from_nanos(time.saturating_sub(self.origin).max(0).unsigned_abs());
        match self.start.checked_add(offset).filter(|_| time < Time::MAX) {
            Some(instant) => sleep_until(instant).await,
            None => pending().await,
        }
    }
}

enum Session {
    Closed { until: Time },
    Opening(Pin<Box<dyn Future<Output = Result<Link, Status>> + Send>>),
    Open(Box<Link>),
}

enum News {
    Opened(Box<Link>),
    Replies(pb::Replies),
    Writable(mpsc::OwnedPermit<crate::machine::Batch>),
}

impl Session {
    async fn news(&mut self, has_batch: bool) -> Result<News, Status> {
        match self {
            Self::Closed { .. } => pending().await,
            Self::Opening(opening) => opening.await.map(Box::new).map(News::Opened),
            // If the stream has closed, its last reply says why.
            Self::Open(link) => tokio::select! {
                replies = receive(&mut link.replies) => replies.map(News::Replies),
                Ok(room) = link.batches.clone().reserve_owned(), if has_batch => Ok(News::Writable(room)),
            },
        }
    }
}

struct Driver {
    shim: Shim,
    cluster: Box<dyn Backend>,
    core: CoreAddress,
    leadership: Leadership,
    duty: Duty,
    queue_file: Option<watch::Receiver<String>>,
    publisher: Option<Publisher>,
    metrics: Metrics,
    clock: Clock,
    /// A queue file that is bad from the start is in a ConfigMap, where it can be put right.
    may_be_fixed: bool,
    /// `None` for a standby.
    epoch: Option<u64>,
    session: Session,
    failures: u32,
    next_batch_at: Time,
}

impl Driver {
    /// Does what is due, then waits for one piece of news or until `limit`. It may be cancelled.
    async fn turn(&mut self, limit: Time) -> Result<(), Error> {
        self.shim.advance_to(self.clock.now());
        self.follow_role();
        self.act();
        self.tell_publisher(false);

        let now = self.shim.now();
        let has_batch = self.shim.backlog() > 0;
        let lingers = self.shim.backlog() == 1 && now < self.next_batch_at;
        let reopen = match self.session {
            Session::Closed { until } if until > now => Some(until),
            _ => None,
        };
        let wakings = [
            self.shim.next_deadline(),
            self.shim.next_checkpoint(),
            reopen,
            lingers.then_some(self.next_batch_at),
        ];
        let wake = wakings.into_iter().flatten().fold(limit, Time::min);
        let has_room = self.shim.backlog() < MAX_BACKLOG;
        tokio::select! {
            report = poll_fn(|context| self.cluster.poll_report(context)), if has_room => {
                self.take_reports(report);
            }
            news = self.session.news(has_batch && !lingers) => match news {
                Ok(news) => self.take_news(news),
                Err(status) => self.session_failed(&status)?,
            },
            Some(text) = next_text(&mut self.queue_file) => self.shim.set_queues(text),
            () = self.leadership.changed() => {}
            () = self.clock.sleep_until(wake) => {}
        }
        Ok(())
    }

    fn tell_publisher(&self, has_news: bool) {
        self.publisher.iter().for_each(|it| it.follow(self.shim.is_live(), has_news));
    }

    fn follow_role(&mut self) {
        let (epoch, until) = match self.leadership.role() {
            None => (Some(0), Time::MAX),
            Some(Role::Standby) => (None, Time::MIN),
            Some(Role::Leader { epoch, until }) => (Some(epoch), self.clock.time(until)),
        };
        self.shim.allow_writes_until(until);
        let before = std::mem::replace(&mut self.epoch, epoch);
        if before.is_some() && before != epoch {
            self.shim.stand_by();
            self.shim.lead(CatchUp::Refresh);
            self.session = Session::Closed { until: 0 };
        }
        if let Leadership::Elected(election, _) = &self.leadership {
            election.defer(self.shim.awaited().is_some());
        }
        let lacks_core = epoch.is_some() && !self.shim.is_live();
        let awaited = self.shim.awaited().or(lacks_core.then_some("a session with the core"));
        self.metrics.health.awaits(awaited.filter(|_| !self.shim.is_live()));
        self.metrics
            .leader
            .set((epoch.is_some() && matches!(self.duty, Duty::Schedule { .. })).into());
    }

    fn act(&mut self) {
        if self.shim.is_broken() {
            self.close_session(0);
        }
        if let Session::Closed { until } = self.session
            && until <= self.shim.now()
            && let Some(hello) = self.epoch.and_then(|epoch| self.shim.hello(epoch))
        {
            let core = self.core.clone();
            self.session = Session::Opening(Box::pin(async move {
                let connection =
                    core.connect().await.map_err(|it| Status::unavailable(it.to_string()))?;
                Link::open(&connection, hello).await
            }));
        }
        while let Some((id, write)) = self.shim.poll_write() {
            self.cluster.submit(id, write, self.shim.now());
        }
        if let Duty::Shadow(report) = &mut self.duty {
            std::iter::from_fn(|| self.shim.poll_disagreement()).for_each(report);
        }
    }

    fn take_reports(&mut self, first: Report) {
        self.shim.advance_to(self.clock.now());
        self.shim.report(first);
        // The next turn polls again with a real waker before it sleeps.
        let mut context = Context::from_waker(Waker::noop());
        for _ in 1..REPORTS_PER_TURN {
            let Poll::Ready(report) = self.cluster.poll_report(&mut context) else { break };
            self.shim.report(report);
        }
    }

    fn take_news(&mut self, news: News) {
        self.shim.advance_to(self.clock.now());
        self.tell_publisher(true);
        match news {
            News::Opened(link) => self.session = Session::Open(link),
            News::Replies(replies) => {
                if replies.welcome.is_some() {
                    tracing::info!(core = %self.core, "connected to the core");
                    self.failures = 0;
                }
                self.shim.replies(replies);
            }
            News::Writable(room) => {
                if let Some(batch) = self.shim.poll_batch() {
                    room.send(traced(batch));
                }
                let is_busy = self.metrics.bind_backlog.get() > 0;
                self.next_batch_at =
                    if is_busy { self.shim.now().saturating_add(LINGER) } else { 0 };
            }
        }
    }

    fn session_failed(&mut self, status: &Status) -> Result<(), Error> {
        let error = describe(status);
        self.failures = self.failures.saturating_add(1);
        // An engine that failed on this state may fail on it again, and each try replays all of it.
        let is_crash = status.code() == Code::Internal && self.shim.is_live();
        self.close_session(if is_crash { SECOND } else { backoff(self.failures).min(REDIAL) });
        match (status.code(), &self.leadership) {
            (Code::InvalidArgument, _)
                if !self.shim.queues_refused(&error) && !self.may_be_fixed =>
            {
                return Err(Error::Refused(error));
            }
            // Reconnecting would fence off the newcomer in turn, and both would bind.
            (Code::Aborted, Leadership::Alone | Leadership::Unconditional) => {
                return Err(Error::Replaced);
            }
            (Code::FailedPrecondition, Leadership::Elected(election, _)) => {
                let epoch = status.metadata().get("berth-epoch");
                if let Some(epoch) = epoch.and_then(|epoch| epoch.to_str().ok()?.parse().ok()) {
                    election.outrank(epoch);
                }
            }
            _ => {}
        }
        if self.failures.is_power_of_two() {
            tracing::warn!(
                error,
                "no session with the core, so nothing is scheduled; trying again"
            );
        }
        Ok(())
    }

    fn close_session(&mut self, pause: Time) {
        self.shim.close_session();
        self.session = Session::Closed { until: self.clock.now().saturating_add(pause) };
    }

    async fn stop(mut self) {
        tracing::info!("stopping");
        self.shim.stop_binding();
        let is_clean =
            self.drain(BIND_DRAIN, |shim| shim.binds_are_over() && shim.backlog() == 0).await;
        // One more tick brings in the events of the last binds.
        self.drain(DRAIN_TICK, |_| false).await;
        self.shim.checkpoint();
        self.drain(HISTORY_DRAIN, Shim::history_is_stored).await;
        self.shim.stand_by();
        self.session = Session::Closed { until: Time::MAX };
        let leadership = std::mem::replace(&mut self.leadership, Leadership::Unconditional);
        self.epoch = Some(0);
        if is_clean {
            leadership.hand_over().await;
        }
        self.drain(EVENT_DRAIN, Shim::reports_are_over).await;
    }

    /// Returns whether `is_done` came true in time.
    async fn drain(&mut self, patience: Time, is_done: impl Fn(&Shim) -> bool) -> bool {
        let limit = self.clock.now().saturating_add(patience);
        loop {
            self.act();
            if is_done(&self.shim) || self.clock.now() >= limit {
                return is_done(&self.shim);
            }
            // A failed session changes nothing about stopping.
            let _ = self.turn(self.clock.now().saturating_add(DRAIN_TICK)).await;
        }
    }
}

async fn next_text(file: &mut Option<watch::Receiver<String>>) -> Option<String> {
    let file = file.as_mut()?;
    file.changed().await.ok()?;
    Some(file.borrow_and_update().clone())
}
