//! The books. Each moment of each pod's time on a node is in one run, or else in one sum.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_proto::berth::v1 as pb;
use foldhash::{HashMap, HashSet};
use prost::Message;

use super::archive::{Archive, Page};
use super::slots::Stored;
use super::sums::{self, Totals};
use super::{DAY, MAX_SKEW};

/// The longest gap between sessions that is taken for downtime, and not for a clock that jumped.
const MAX_DOWNTIME: i64 = 31 * DAY;
/// With more pods running, their starts would crowd out everything else that is stored.
const MAX_STORED_STARTS: usize = 160_000;

pub(super) struct Ledger {
    since: i64,
    /// The last checkpoint. What was charged up to it stands, whatever is reported later.
    through: i64,
    /// By key. Encoded, since that takes a quarter of the memory.
    running: HashMap<String, Arc<[u8]>>,
    /// Those of them that the archive lacks.
    unstored: BTreeSet<String>,
    /// How many of each job's pods run, and since when some have.
    jobs: HashMap<String, (u32, i64)>,
    archive: Archive,
    /// Of all that has ended.
    ended: Totals,
    skipped_gap: bool,
    epoch: u32,
}

/// The books at one moment.
pub(super) struct Books {
    pub now: i64,
    pub archive: Archive,
    running: Vec<Arc<[u8]>>,
}

impl Books {
    /// Every run once, those that have ended first.
    pub fn runs(&self) -> impl Iterator<Item = pb::PodRun> {
        let running = self.running.iter().map(|run| decoded(run));
        self.archive.runs().filter(|run| run.ended != 0).chain(running)
    }
}

impl Ledger {
    /// Goes on from what was stored. `reported` is every pod that the cluster shows to have run.
    pub fn open(stored: Option<Stored>, reported: Vec<pb::PodRun>, now: i64) -> Self {
        let (since, through) =
            stored.as_ref().map_or((now, now), |it| (it.head.since, it.head.through));
        let gap = now.saturating_sub(through);
        let skipped_gap = stored.as_ref().is_some_and(|it| it.head.clock_jumped)
            || !(-MAX_SKEW..=MAX_DOWNTIME).contains(&gap);
        let epoch = stored.as_ref().map_or(0, |it| it.head.epoch.wrapping_add(it.has_loss.into()));
        let archive = stored.map(Archive::open).unwrap_or_default();
        let (running, unstored, jobs, ended) = Default::default();
        let mut ledger =
            Self { since, through, running, unstored, jobs, archive, ended, skipped_gap, epoch };
        let mut charged_until = ledger.read_archive(&reported);

        let present: HashSet<&str> = reported.iter().map(|run| run.key.as_str()).collect();
        let gone =
            ledger.running.keys().filter(|key| skipped_gap || !present.contains(key.as_str()));
        for key in gone.cloned().collect::<BTreeSet<_>>() {
            ledger.end(&key, through, false);
            charged_until.insert(key, through);
        }
        if skipped_gap {
            (ledger.since, ledger.through) = (now, now);
        }
        let mut seen = HashSet::default();
        let news = reported.into_iter().filter_map(|mut run| {
            let until =
                charged_until.get(&run.key).filter(|_| !ledger.running.contains_key(&run.key));
            let is_old = !ledger.running.contains_key(&run.key)
                && (until.is_some() || run.ended <= ledger.through);
            run.continued = until.is_some();
            run.started = run.started.max(until.map_or(0, |until| *until.min(&ledger.through)));
            (run.ended == 0 || (!is_old && seen.insert(run.key.clone()))).then_some(run)
        });
        ledger.enter(news.collect(), ledger.since, now);
        ledger
    }

    /// Finds who ran at the last checkpoint. Returns when the last run of each of these pods ended.
    fn read_archive(&mut self, pods: &[pb::PodRun]) -> HashMap<String, i64> {
        let wanted: HashSet<&str> = pods.iter().map(|run| run.key.as_str()).collect();
        let mut ends = HashMap::default();
        self.archive.sums().for_each(|sum| self.ended.add(&sum));
        for run in self.archive.runs() {
            if run.ended == 0 {
                self.running.insert(run.key.clone(), run.encode_to_vec().into());
                continue;
            }
            self.running.remove(&run.key);
            self.ended.add(&sums::of_run(&run, run.ended));
            if wanted.contains(run.key.as_str()) {
                ends.insert(run.key, run.ended);
            }
        }
        for run in self.running.values().map(|run| decoded(run)) {
            self.jobs.entry(run.job).or_insert((0, run.job_started)).0 += 1;
        }
        ends
    }

    /// Takes the shim's news of pods that have started, changed or ended.
    pub fn record(&mut self, runs: Vec<pb::PodRun>, now: i64) {
        self.enter(runs, self.through, now);
    }

    /// Enters starts and ends in order of time. Other clocks stamped them, so they are kept to what
    /// this one allows: none is in the future, no start is before `earliest`, and no end is before `through`.
    fn enter(&mut self, mut runs: Vec<pb::PodRun>, earliest: i64, now: i64) {
        #[derive(PartialEq, Eq, PartialOrd, Ord)]
        enum Step {
            End,
            Start,
            EndAtOnce,
        }
        let now = now.max(self.through);
        let (mut steps, mut starts) = (Vec::new(), HashMap::default());
        for (index, run) in runs.iter().enumerate() {
            let start =
                *starts.entry(&run.key).or_insert_with(|| run.started.max(earliest).min(now));
            steps.push((start, Step::Start, index, false));
            if run.ended != 0 {
                let end = run.ended.max(start).clamp(self.through, now);
                steps.push((
                    end,
                    if end > start { Step::End } else { Step::EndAtOnce },
                    index,
                    run.evicted,
                ));
            }
        }
        steps.sort_unstable();
        for (time, step, index, evicted) in steps {
            match step {
                Step::Start => self.start(&mut runs[index], time),
                _ => self.end(&runs[index].key, time, evicted),
            }
        }
    }

    /// Enters the run, and leaves it as it was entered.
    fn start(&mut self, run: &mut pb::PodRun, started: i64) {
        if let Some(known) = self.running.get(&run.key) {
            return self.revise(decoded(known), run);
        }
        // Nothing says whom to charge, and nothing will.
        if run.ended != 0 && run.queue.is_empty() {
            return;
        }
        let job = self.jobs.entry(run.job.clone()).or_insert((0, started));
        job.0 += 1;
        // The wait is on the cluster's clock alone.
        let wait = run.started.saturating_sub(run.created).clamp(0, started.max(0));
        run.created = started - if run.created > 0 { wait } else { 0 };
        (run.started, run.ended, run.evicted) = (started, 0, false);
        (run.job_pods, run.job_started) = *job;
        self.keep(run);
    }

    /// Applies a change to a running pod from the last checkpoint on.
    fn revise(&mut self, known: pb::PodRun, news: &pb::PodRun) {
        let mut run = known.clone();
        if run.queue.is_empty() {
            (run.queue, run.user) = (news.queue.clone(), news.user.clone());
        }
        // A shim that has just started knows what the pod asks for, and not yet what it is charged.
        if news.charged || !run.charged {
            (run.resources, run.flavor) = (news.resources.clone(), news.flavor.clone());
            run.charged = news.charged;
        }
        if run.resources != known.resources
            && known.started < self.through
            && !known.queue.is_empty()
        {
            (run.started, run.continued) = (self.through, true);
            self.close(pb::PodRun { ended: self.through, ..known });
        } else if run == known {
            return;
        }
        self.keep(&run);
    }

    fn keep(&mut self, run: &pb::PodRun) {
        self.running.insert(run.key.clone(), run.encode_to_vec().into());
        self.unstored.insert(run.key.clone());
    }

    fn end(&mut self, key: &str, ended: i64, evicted: bool) {
        let Some(run) = self.running.remove(key).map(|run| decoded(&run)) else { return };
        self.unstored.remove(key);
        match self.jobs.get_mut(&run.job) {
            Some((pods @ 2.., _)) => *pods -= 1,
            _ => drop(self.jobs.remove(&run.job)),
        }
        self.close(pb::PodRun { ended: ended.max(run.started).max(1), evicted, ..run });
    }

    fn close(&mut self, run: pb::PodRun) {
        self.ended.add(&sums::of_run(&run, run.ended));
        self.archive.push(run.encode_to_vec().into());
    }

    /// Moves `through` on, and gives what is to be stored.
    pub fn checkpoint(&mut self, now: i64) -> (pb::HistoryHead, Vec<Page>) {
        self.through = self.through.max(now);
        // Making room drops the starts of some pods that still run, which are then stored again.
        for _ in 0..2 {
            if self.running.len() <= MAX_STORED_STARTS {
                let keys = std::mem::take(&mut self.unstored);
                keys.iter().for_each(|key| self.archive.push(self.running[key].clone()));
            }
            let dropped = self.archive.make_room(now);
            self.unstored.extend(dropped.into_iter().filter(|key| self.running.contains_key(key)));
        }
        let [runs, sums] = self.archive.pages();
        let [run_pages, sum_pages] =
            [&runs, &sums].map(|it| it.iter().map(|page| page.id).collect());
        let Self { since, through, .. } = *self;
        // This session still counts the sums that were dropped, and the next will not.
        let epoch = self.epoch.wrapping_add(self.archive.has_dropped_sums.into());
        let head =
            pb::HistoryHead { since, through, run_pages, sum_pages, epoch, ..Default::default() };
        (head, [runs, sums].concat())
    }

    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    /// Whether the passing of time charges nobody.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    /// Everything up to the last checkpoint.
    pub fn totals(&self) -> Totals {
        let mut totals = self.ended.clone();
        self.running
            .values()
            .for_each(|run| totals.add(&sums::of_run(&decoded(run), self.through)));
        totals
    }

    pub fn books(&self, now: i64) -> Books {
        let running = self.running.values().cloned().collect();
        Books { now: now.max(self.through), archive: self.archive.clone(), running }
    }

    pub fn warning(&self) -> Option<String> {
        self.skipped_gap.then(|| {
            let time = sums::timestamp(self.since);
            format!("A clock jumped or was wrong, or Berth was down for over 31 days, before {time}. That gap is not charged.")
        })
    }
}

/// Decodes what this process encoded.
pub(super) fn decoded(run: &[u8]) -> pb::PodRun {
    pb::PodRun::decode(run).unwrap_or_default()
}
