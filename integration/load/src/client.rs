//! Plays one plan over one link, and keeps a journal of what happened.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use tokio::sync::Notify;

use crate::check::Entry;
use crate::link::{Command, Link, News};
use crate::plan::{Plan, Stage};

/// How often asks leave at a fixed rate, at most. The wait counts towards their latency.
const TICK: Duration = Duration::from_micros(200);
/// Asks in one command, and so in one message.
const BATCH: u32 = 1_000;
/// One churning ask may be under way for this many running pods: 5% of a cluster that is 90% full.
const PODS_PER_CHURNING_ASK: usize = 18;
const MAX_REASONS: usize = 10;

#[derive(Clone, Copy)]
pub(crate) struct Pace {
    /// Asks a second. `None` is a burst.
    pub(crate) rate: Option<f64>,
    /// How long the scheduler may do nothing before the run ends.
    pub(crate) patience: Duration,
    pub(crate) seed: u64,
}

/// One measured ask's allocation, in nanoseconds from the start.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) intended: u64,
    pub(crate) answered: u64,
}

#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) journal: Vec<Entry>,
    pub(crate) samples: Vec<Sample>,
    pub(crate) rejected: u64,
    /// The first few distinct reasons for a rejection, each with its count.
    pub(crate) reasons: BTreeMap<String, u64>,
    /// `Scheduled` events of measured asks, and when the last came.
    pub(crate) events: u64,
    pub(crate) last_event: Duration,
    /// When a core had taken in the last bind and sent the last event.
    pub(crate) settled: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Waiting,
    Placed,
    Over,
}

pub(crate) struct Client<'a> {
    plan: &'a Plan,
    link: &'a mut Link,
    pace: Pace,
    progress: &'a ProgressBar,
    measured: Range<u32>,
    start: Instant,
    states: Vec<State>,
    /// Asks of the current stage that are neither placed nor rejected.
    awaited: u32,
    /// Running pods that churn may end, and how many asks to replace them are under way.
    replaceable: Vec<u32>,
    replacing: usize,
    unsettled: u32,
    random: fastrand::Rng,
    outcome: Outcome,
}

impl<'a> Client<'a> {
    pub(crate) fn new(
        plan: &'a Plan,
        link: &'a mut Link,
        pace: Pace,
        progress: &'a ProgressBar,
    ) -> Self {
        let measured = plan.asks_of(Stage::Measured);
        let outcome = Outcome {
            journal: Vec::with_capacity(plan.asks() as usize + plan.jobs.len()),
            samples: Vec::with_capacity(measured.len()),
            ..Outcome::default()
        };
        Self {
            plan,
            link,
            pace,
            progress,
            measured,
            start: Instant::now(),
            states: vec![State::Waiting; plan.asks() as usize],
            awaited: 0,
            replaceable: Vec::new(),
            replacing: 0,
            unsettled: 0,
            random: fastrand::Rng::with_seed(pace.seed),
            outcome,
        }
    }

    /// Sends what precedes the clock, and waits until the scheduler has dealt with it.
    pub(crate) async fn prepare(&mut self) -> Result<()> {
        let running = self.plan.asks_of(Stage::Running);
        self.awaited = running.len() as u32;
        self.submit(0..running.end);
        if !self.listen_until(|client| client.awaited == 0).await? || self.outcome.rejected > 0 {
            let why = self.outcome.reasons.keys().next().cloned();
            bail!(
                "{} of the {} pods that must run before the clock starts were not placed: {}",
                u64::from(self.awaited) + self.outcome.rejected,
                running.len(),
                why.unwrap_or(format!("the scheduler did nothing for {:?}", self.pace.patience)),
            );
        }
        self.settle().await
    }

    pub(crate) async fn measure(mut self, start: Instant) -> Result<Outcome> {
        self.start = start;
        self.awaited = self.measured.len() as u32;
        self.send_all().await?;
        // Without preemption, what a scheduler that has settled leaves waiting will wait for ever.
        let is_final = self.link.settles && !self.plan.may_preempt();
        if is_final {
            self.ask_to_settle();
        }
        self.listen_until(|client| client.awaited == 0 || is_final && client.unsettled == 0)
            .await?;
        self.settle().await?;
        self.outcome.settled = self.link.settles.then(|| start.elapsed());
        if self.link.reports_events {
            let placed = self.outcome.samples.len() as u64;
            self.listen_until(|client| client.outcome.events >= placed).await?;
        }
        Ok(self.outcome)
    }

    async fn send_all(&mut self) -> Result<()> {
        let window = (self.replaceable.len() / PODS_PER_CHURNING_ASK).max(1);
        let ticks =
            self.pace.rate.map(|rate| metronome(TICK.max(Duration::from_secs_f64(0.25 / rate))));
        let mut next = self.measured.start;
        while next < self.measured.end {
            let (first, due) = (next, self.due());
            let mut ended = Vec::new();
            while next < due && next - first < BATCH && self.make_way(next, window, &mut ended) {
                next += 1;
            }
            if !ended.is_empty() {
                self.link.send(Command::End(ended));
            }
            self.submit(first..next);
            if next - first == BATCH || next == self.measured.end {
                continue;
            }
            match &ticks {
                Some(ticks) if next == due => tokio::select! {
                    () = ticks.notified() => {}
                    news = self.link.news.recv() => self.hear(news)?,
                },
                // Churn waits for the scheduler.
                _ if self.listen().await? => {}
                _ => break,
            }
        }
        Ok(())
    }

    /// The end of the asks whose time has come.
    fn due(&self) -> u32 {
        let Some(rate) = self.pace.rate else { return self.measured.end };
        let due = (self.start.elapsed().as_secs_f64() * rate + 1.0) as u32;
        self.measured.start.saturating_add(due).min(self.measured.end)
    }

    fn intended(&self, ask: u32) -> u64 {
        let index = f64::from(ask - self.measured.start);
        self.pace.rate.map_or(0, |rate| (index / rate * 1e9) as u64)
    }

    /// Ends a running pod for an ask that churns. False if the ask has to wait.
    fn make_way(&mut self, ask: u32, window: usize, ended: &mut Vec<u32>) -> bool {
        let kind = self.plan.kind_of(ask);
        if !kind.churn {
            return true;
        }
        // The members of a gang that has begun are not held back, as none is placed without them.
        let has_begun = kind.gang && self.plan.job_of(ask).asks.start < ask;
        if self.replacing >= window && !has_begun {
            return false;
        }
        self.replacing += 1;
        while !self.replaceable.is_empty() {
            let pod = self.replaceable.swap_remove(self.random.usize(..self.replaceable.len()));
            if std::mem::replace(&mut self.states[pod as usize], State::Over) == State::Placed {
                self.outcome.journal.push(Entry::Ended(pod));
                ended.push(pod);
                break;
            }
        }
        true
    }

    fn submit(&mut self, asks: Range<u32>) {
        for first in asks.clone().step_by(BATCH as usize) {
            let end = asks.end.min(first + BATCH);
            self.outcome.journal.push(Entry::SentUpTo(end));
            self.link.send(Command::Submit(first..end));
        }
    }

    fn ask_to_settle(&mut self) {
        self.unsettled += 1;
        self.link.send(Command::Settle);
    }

    async fn settle(&mut self) -> Result<()> {
        if self.link.settles {
            self.ask_to_settle();
            if !self.listen_until(|client| client.unsettled == 0).await? {
                bail!("the core did not answer for {:?}", self.pace.patience);
            }
        }
        Ok(())
    }

    /// Takes news until the condition holds. False if the scheduler fell silent first.
    async fn listen_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<bool> {
        while !is_done(self) {
            if !self.listen().await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn listen(&mut self) -> Result<bool> {
        match tokio::time::timeout(self.pace.patience, self.link.news.recv()).await {
            Ok(news) => self.hear(news).map(|()| true),
            Err(_) => Ok(false),
        }
    }

    fn hear(&mut self, bulletin: Option<Result<(Instant, Vec<News>)>>) -> Result<()> {
        let (time, all) = bulletin.context("the connection closed")??;
        let elapsed = time.saturating_duration_since(self.start);
        let before = self.outcome.samples.len();
        for news in all {
            match news {
                News::Fact(entry) => {
                    self.outcome.journal.push(entry);
                    match entry {
                        Entry::Placed { ask, .. } => self.answered(ask, State::Placed, elapsed),
                        Entry::Evicted(ask) => self.states[ask as usize] = State::Over,
                        _ => {}
                    }
                }
                News::Rejected { ask, reason } => {
                    self.outcome.journal.push(Entry::Rejected(ask));
                    self.outcome.rejected += 1;
                    let reasons = &mut self.outcome.reasons;
                    if reasons.len() < MAX_REASONS || reasons.contains_key(&reason) {
                        *reasons.entry(reason).or_default() += 1;
                    }
                    self.answered(ask, State::Over, elapsed);
                }
                News::Event(ask) if self.measured.contains(&ask) => {
                    self.outcome.events += 1;
                    self.outcome.last_event = elapsed;
                }
                News::Event(_) => {}
                News::Settled => self.unsettled = self.unsettled.saturating_sub(1),
            }
        }
        self.progress.inc((self.outcome.samples.len() - before) as u64);
        Ok(())
    }

    fn answered(&mut self, ask: u32, state: State, elapsed: Duration) {
        if self.states[ask as usize] != State::Waiting {
            return;
        }
        self.states[ask as usize] = state;
        let kind = self.plan.kind_of(ask);
        self.awaited = self.awaited.saturating_sub((kind.stage != Stage::Blocked).into());
        let is_measured = kind.stage == Stage::Measured;
        self.replacing = self.replacing.saturating_sub((kind.churn && is_measured).into());
        if state == State::Placed && kind.churn {
            self.replaceable.push(ask);
        }
        if state == State::Placed && is_measured {
            let answered = elapsed.as_nanos() as u64;
            self.outcome.samples.push(Sample { intended: self.intended(ask), answered });
        }
    }
}

/// Ticks until it is dropped. The runtime's own timers are too coarse: they round up to milliseconds.
fn metronome(period: Duration) -> Arc<Notify> {
    const LONGEST: Duration = Duration::from_millis(1);
    let ticks = Arc::new(Notify::new());
    let listener = Arc::downgrade(&ticks);
    std::thread::spawn(move || {
        while listener.upgrade().map(|ticks| ticks.notify_one()).is_some() {
            std::thread::sleep(period.min(LONGEST));
        }
    });
    ticks
}
