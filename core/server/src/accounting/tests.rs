use std::collections::BTreeMap;

use super::archive::{PAGE_ENTRIES, Page, RUN_PAGES};
use super::*;

const GPU: &str = "nvidia.com/gpu";
/// 2026-01-01.
const EPOCH: i64 = 1_767_225_600;

fn at(seconds: i64) -> Time {
    Time((EPOCH + seconds) * SECOND)
}

/// A pod of one GPU that waited ten seconds.
fn run(key: &str, started: i64, ended: Option<i64>) -> pb::PodRun {
    pb::PodRun {
        key: key.into(),
        job: format!("ns/Pod/{key}"),
        queue: "root.a".into(),
        user: "sue".into(),
        created: at(started - 10).0,
        started: at(started).0,
        ended: ended.map_or(0, |ended| at(ended).0),
        resources: [(GPU.to_owned(), 1)].into(),
        ..Default::default()
    }
}

/// A cluster's slots, and the session that writes them.
#[derive(Default)]
struct Cluster {
    slots: BTreeMap<u32, pb::HistorySlot>,
    session: Accounting,
    writes: u32,
}

impl Cluster {
    fn restart(&mut self, now: i64, pods: &[pb::PodRun]) {
        self.session = Accounting::default();
        self.slots.values().for_each(|slot| self.session.note(Update::Slot(slot.clone())).unwrap());
        self.tell(pods);
        self.session.open(at(now));
    }

    fn tell(&self, runs: &[pb::PodRun]) {
        runs.iter().for_each(|run| self.session.note(Update::Run(run.clone())).unwrap());
    }

    /// Stores a checkpoint but for its last `lost` writes, and returns how many it had.
    fn checkpoint_losing(&mut self, now: i64, lost: usize) -> usize {
        let writes = self.session.checkpoint(at(now), false).unwrap().writes;
        for write in &writes[..writes.len().saturating_sub(lost)] {
            assert_eq!(write.version, self.slots.get(&write.number).map_or("", |it| &it.version));
            self.put(write.number, write.content.clone());
        }
        writes.len()
    }

    fn checkpoint(&mut self, now: i64) -> usize {
        self.checkpoint_losing(now, 0)
    }

    fn put(&mut self, number: u32, content: Vec<u8>) {
        self.writes += 1;
        let (name, version) = (format!("slot-{number}"), self.writes.to_string());
        let slot = pb::HistorySlot { number, name, version, content };
        self.session.note(Update::Slot(slot.clone())).unwrap();
        self.slots.insert(number, slot);
    }

    fn usage(&self, now: i64, by: &str, period: [i64; 2]) -> pb::UsageReport {
        let [from, to] = period.map(|time| if time == 0 { 0 } else { at(time).0 });
        let request = pb::UsageRequest { by: vec![by.into()], from, to, ..Default::default() };
        self.session.report(&request, at(now)).unwrap()
    }

    fn gpu_seconds(&self, now: i64) -> i64 {
        gpu_seconds(&self.usage(now, "queue", [0, 0])).iter().sum()
    }
}

fn gpu_seconds(report: &pb::UsageReport) -> Vec<i64> {
    report.rows.iter().map(|row| (row.resource_hours[GPU] * 3_600.0).round() as i64).collect()
}

fn started_with(pods: &[pb::PodRun]) -> Cluster {
    let mut cluster = Cluster::default();
    cluster.restart(0, pods);
    cluster.checkpoint(0);
    cluster
}

#[test]
fn downtime_is_charged_from_the_pods_own_times_and_nothing_twice() {
    let mut cluster = started_with(&[]);
    let done = run("done", 1, Some(11));
    cluster.tell(&[
        run("long", 5, None),
        run("ends", 5, None),
        run("deleted", 5, None),
        done.clone(),
    ]);
    cluster.checkpoint(20);
    let pods = [run("long", 5, None), run("ends", 5, Some(105)), run("unseen", 25, Some(75)), done];
    for now in [1_005, 2_005] {
        cluster.restart(now, &pods);
        assert_eq!(cluster.gpu_seconds(now), (now - 5) + 100 + 50 + 15 + 10);
        cluster.checkpoint(now);
    }
    let [row] = &cluster.usage(2_005, "user", [0, 0]).rows[..] else { panic!() };
    assert_eq!((row.jobs, row.mean_wait_seconds), (5, 10.0));
}

#[test]
fn a_period_takes_its_part_of_each_run_and_a_gang_is_one_job() {
    let mut cluster = started_with(&[]);
    let member =
        |key| pb::PodRun { job: "ns/Job/train".into(), evicted: true, ..run(key, 100, Some(400)) };
    cluster.tell(&[
        member("a"),
        member("b"),
        pb::PodRun { evicted: false, job: "ns/Job/train".into(), ..run("c", 400, None) },
    ]);
    let report = cluster.usage(1_000, "job", [300, 450]);
    assert_eq!(gpu_seconds(&report), [200, 50]);
    let (row, job) = (&report.rows[0], report.rows[0].run.clone().unwrap());
    assert_eq!((row.jobs, row.evictions, report.rows[1].jobs), (0, 2, 1));
    assert_eq!((job.pods, job.gpus, job.duration_seconds, &*job.state), (2, 2, 300.0, "Evicted"));
    cluster.tell(&[run("quick", 990, Some(997))]);
    let history = cluster.session.history(at(1_000), true).unwrap();
    assert_eq!(Vec::from_iter(history.runs.iter().map(|it| it.duration.as_secs())), [7]);
    assert_eq!(history.usage.iter().map(|it| it.resource_seconds[0].1).sum::<f64>(), 1_207.0);
    cluster.checkpoint(1_000);
}

#[test]
fn a_flavor_outlasts_a_restart_and_a_new_one_applies_from_the_last_checkpoint() {
    let of = |flavor: &str| pb::PodRun {
        flavor: flavor.into(),
        charged: true,
        resources: [(GPU.to_owned(), 1), (flavor.to_owned(), 1)].into(),
        ..run("p", 0, None)
    };
    let mut cluster = started_with(&[of("a100")]);
    cluster.restart(100, &[run("p", 0, None)]);
    cluster.checkpoint(100);
    cluster.tell(&[of("h100")]);
    let report = cluster.usage(130, "flavor", [0, 0]);
    assert_eq!(
        Vec::from_iter(report.rows.iter().map(|it| (it.flavor(), it.jobs))),
        [("a100", 1), ("h100", 0)]
    );
    assert_eq!(gpu_seconds(&report), [100, 30]);
}

#[test]
fn clocks_that_jump_make_no_negative_or_huge_charge() {
    const YEAR: i64 = 365 * 86_400;
    let mut cluster = started_with(&[run("old", -YEAR, None)]);
    cluster.tell(&[
        run("past", -YEAR, Some(30)),
        run("future", 10, Some(YEAR)),
        run("back", 20, Some(-YEAR)),
    ]);
    cluster.checkpoint(40);
    let mut expected = 40 + 30 + 30;
    assert_eq!(cluster.gpu_seconds(40), expected);
    for now in [YEAR, -YEAR] {
        cluster.restart(now, &[run("old", -YEAR, None)]);
        cluster.checkpoint(now + 20);
        expected += 20;
        assert_eq!(cluster.gpu_seconds(now + 20), expected);
        assert!(cluster.usage(now + 20, "queue", [0, 0]).notes[0].contains("clock jumped"));
    }
}

#[test]
fn damage_to_any_slot_is_reported_never_overwritten_and_costs_one_checkpoint_at_most() {
    let later_version = {
        let mut zipped = Vec::new();
        let plain =
            prost::Message::encode_to_vec(&pb::HistoryRecord { version: 2, ..Default::default() });
        std::io::Read::read_to_end(
            &mut flate2::read::GzEncoder::new(&*plain, Default::default()),
            &mut zipped,
        )
        .unwrap();
        zipped
    };
    for (number, damage) in
        (0..6).flat_map(|number| [(number, b"junk".to_vec()), (number, later_version.clone())])
    {
        let mut cluster = started_with(&[]);
        for step in 0..5 {
            cluster.tell(&[run(&format!("p{step}"), step * 20, Some(step * 20 + 10))]);
            cluster.checkpoint(step * 20 + 20);
        }
        cluster.put(number, damage.clone());
        cluster.restart(200, &[run("new", 200, None)]);
        assert!([40, 50].contains(&cluster.gpu_seconds(200)), "slot {number}");
        (1..10).for_each(|step| _ = cluster.checkpoint(200 + step * 20));
        assert_eq!(cluster.slots[&number].content, damage);
        let notes = cluster.usage(400, "queue", [0, 0]).notes;
        assert!(notes[0].starts_with(&format!("slot-{number} cannot be read")), "{notes:?}");
    }
}

#[test]
fn a_core_whose_clock_is_days_ahead_of_the_clusters_charges_no_gap_and_nor_does_the_next() {
    let (mut cluster, pods, ahead) =
        (started_with(&[run("p", 0, None)]), [run("p", 0, None)], 20 * 86_400);
    cluster.checkpoint(20);
    cluster.session = Accounting::default();
    cluster.slots.values().for_each(|it| cluster.session.note(Update::Slot(it.clone())).unwrap());
    cluster.session.note(Update::ClusterTime(at(30).0)).unwrap();
    cluster.tell(&pods);
    cluster.session.open(at(ahead + 30));
    cluster.checkpoint(ahead + 50);
    cluster.restart(60, &pods);
    assert_eq!(cluster.gpu_seconds(65), 20 + 20 + 5);
}

#[test]
fn counters_show_only_what_is_stored_and_get_a_new_epoch_when_that_is_lost() {
    let mut cluster = started_with(&[run("p", 0, None)]);
    let counted = |cluster: &Cluster| {
        cluster.session.catch_up(at(0));
        let published = cluster.session.published();
        (
            published.totals.0.values().map(|it| it.resource_seconds[GPU]).sum::<f64>(),
            published.epoch,
        )
    };
    cluster.checkpoint(20);
    assert_eq!(counted(&cluster), (20.0, 0));
    cluster.checkpoint_losing(40, 1);
    assert_eq!(counted(&cluster), (20.0, 0));
    cluster.restart(50, &[]);
    cluster.checkpoint(50);
    assert_eq!(counted(&cluster), (20.0, 0));
    cluster.put(9, Vec::new());
    for now in [60, 70] {
        cluster.restart(now, &[]);
        cluster.checkpoint(now);
        assert_eq!(counted(&cluster), (20.0, 1));
    }
}

#[test]
fn a_prediction_is_seeded_by_each_gang_and_by_each_pod_of_any_other_job() {
    let cluster = started_with(&[]);
    for (job, gang) in [("ns/job/array", false), ("ns/job/gang", true)] {
        let pod = |start| pb::PodRun {
            job: job.into(),
            gang,
            ..run(&format!("{job}{start}"), start, Some(start + 60))
        };
        cluster.tell(&[pod(0), pod(30)]);
    }
    let runs = cluster.session.history(at(100), false).unwrap().runs;
    assert_eq!(Vec::from_iter(runs.iter().map(|it| it.duration.as_secs())), [60, 60, 90]);
}

#[test]
fn pages_whose_heads_are_all_damaged_are_kept() {
    let mut cluster = started_with(&[]);
    cluster.tell(&[run("p", 1, Some(2))]);
    cluster.checkpoint(20);
    for (number, slot) in cluster.slots.clone() {
        if Page::new(slot.content).head().unwrap().is_some() {
            cluster.put(number, Vec::new());
        }
    }
    let before = cluster.slots.clone();
    for now in [100, 200, 300] {
        cluster.restart(now, &[run("q", 100, None)]);
        (0..3).for_each(|step| _ = cluster.checkpoint(now + step * 20));
    }
    assert!(before.iter().all(|(number, slot)| cluster.slots[number] == *slot));
    assert_eq!(cluster.gpu_seconds(400), 300);
}

#[test]
fn old_runs_become_sums_and_totals_hold_through_torn_checkpoints() {
    let (mut cluster, mut random) =
        (started_with(&[run("long", 0, None)]), fastrand::Rng::with_seed(7));
    let (step, mut short, mut counted) = (6 * 86_400, 0, 0.0);
    for round in 0..160 {
        let pods = (0..8).map(|index| {
            let (start, length) = (round * step + index, random.i64(1..step - 8));
            short += length;
            run(&format!("{round}-{index}"), start, Some(start + length))
        });
        let (mut pods, now) = (Vec::from_iter(pods), (round + 1) * step);
        cluster.tell(&pods);
        if round % 8 == 7 {
            cluster.checkpoint_losing(now, random.usize(1..3));
            pods.push(run("long", 0, None));
            cluster.restart(now, &pods);
        }
        assert!(cluster.checkpoint(now) <= 8);
        cluster.session.catch_up(at(now));
        let total =
            cluster.session.published().totals.0.values().next().unwrap().resource_seconds[GPU];
        assert!(total > counted && (total - (short + now) as f64).abs() < 1e-3, "round {round}");
        counted = total;
    }
    assert_eq!(cluster.gpu_seconds(160 * step), short + 160 * step);
    let jobs = cluster.usage(160 * step, "job", [0, 0]);
    assert!(
        jobs.rows.len() <= (RUN_PAGES + 1) * PAGE_ENTRIES && jobs.notes[0].contains("only as sums")
    );
    assert_eq!(cluster.usage(160 * step, "user", [0, 0]).rows[0].jobs, 160 * 8 + 1);
    assert!(cluster.slots.len() < 55, "{}", cluster.slots.len());
}

#[test]
fn an_idle_cluster_writes_nothing_and_history_that_appears_late_is_read_and_not_replaced() {
    let mut cluster = started_with(&[]);
    assert_eq!(cluster.checkpoint(20), 0);
    let blind = Accounting::default();
    blind.open(at(50));
    cluster.slots.values().for_each(|slot| blind.note(Update::Slot(slot.clone())).unwrap());
    assert!(blind.checkpoint(at(60), false).is_err());
}

#[test]
fn history_of_version_1_opens() {
    const SLOTS: [&str; 2] = [
        "1f8b0800000000000203e360948ae4622c10e2c82bd60fc84fd12f90622bcacf2fd14b54622e2e4dd5686878f1\
         7edea93987250c1af6ac6c5b056259349c983ee10888e524c4c5975796999299a8979c9fab9f5e502ac0540157\
         d7c0c80800ee9c36ce5d000000",
        "1f8b0800000000000203e36014d2e26014686878f17edea939872524e02c858609c737bc04b1b43802b61a322d\
         eb7cf1160067bd37a12e000000",
    ];
    let mut cluster = Cluster::default();
    for (number, hex) in (0..).zip(SLOTS) {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        cluster.put(number, (0..hex.len()).step_by(2).map(byte).collect());
    }
    cluster.restart(100, &[]);
    let report = cluster.usage(100, "job", [0, 0]);
    assert_eq!(
        (report.rows[0].job(), report.rows[0].user(), gpu_seconds(&report)),
        ("ns/Pod/p", "sue", vec![14])
    );
}
