//! The whole engine under churn and reloads, against a recount from the list of pods after each step.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::Snapshot;
use fastrand::Rng;

use super::*;

const LEAVES: [&str; 4] = ["p.a", "p.b", "p.q.c", "d"];
const USERS: [&str; 3] = ["sue", "bob", "ann"];
const GROUPS: [&str; 3] = ["dev", "ops", "qa"];

#[derive(Clone)]
struct App {
    path: String,
    user: Name,
    groups: Vec<Name>,
    /// It has held a node since it last had no pod.
    counted: bool,
}

#[derive(Clone)]
struct Member {
    app: Name,
    cores: i64,
    placed: bool,
}

#[derive(Clone, Default)]
struct Recount {
    /// A queue that leaves the file keeps its last settings while it drains.
    queues: BTreeMap<String, QueueConfig>,
    apps: BTreeMap<Name, App>,
    pods: BTreeMap<Name, Member>,
}

fn lineage(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(path.rsplit_once('.')?.0))
}

fn whole_cores(resources: &Resources) -> i64 {
    resources.get("vcore").unwrap_or(0) / 1_000
}

impl Recount {
    fn learn(&mut self, path: &str, queue: &QueueConfig) {
        self.queues.insert(path.to_owned(), queue.clone());
        queue
            .children
            .iter()
            .for_each(|child| self.learn(&format!("{path}.{}", child.name), child));
    }

    fn place(&mut self, name: &str) {
        let pod = self.pods.get_mut(name).unwrap();
        pod.placed = true;
        self.apps.get_mut(&pod.app).unwrap().counted = true;
    }

    fn held(&self, queue: &str, member: impl Fn(&App) -> bool) -> i64 {
        let within = |app: &App| lineage(&app.path).any(|path| path == queue) && member(app);
        let placed = self.pods.values().filter(|pod| pod.placed && within(&self.apps[&pod.app]));
        placed.map(|pod| pod.cores).sum()
    }

    fn group_of(&self, app: &App) -> Option<&Name> {
        lineage(&app.path).find_map(|path| {
            let listed = || {
                self.queues
                    .get(path)
                    .into_iter()
                    .flat_map(|it| &it.limits)
                    .flat_map(|it| &it.groups)
            };
            listed()
                .find(|group| app.groups.contains(group))
                .or(listed().find(|group| *group == "*"))
        })
    }

    fn would_break_a_limit(&self, name: &str) -> bool {
        let pod = &self.pods[name];
        let app = &self.apps[&pod.app];
        let group = self.group_of(app);
        lineage(&app.path).any(|path| {
            let breaks = |max: &Resources, most: u64, peer: &dyn Fn(&App) -> bool| {
                let within = self.apps.values().filter(|it| lineage(&it.path).any(|up| up == path));
                let running = within.filter(|it| it.counted && peer(it)).count() as u64;
                (!max.is_empty() && self.held(path, peer) + pod.cores > whole_cores(max))
                    || (!app.counted && most > 0 && running >= most)
            };
            let QueueConfig { settings, limits, .. } = &self.queues[path];
            let naming = |user: &str| limits.iter().find(|it| it.users.iter().any(|it| it == user));
            let on_user = naming(&app.user).or(naming("*"));
            let on_group =
                limits.iter().find(|it| group.is_some_and(|own| it.groups.contains(own)));
            breaks(&settings.max, settings.max_applications, &|_| true)
                || on_user
                    .is_some_and(|it| breaks(&it.max, it.max_applications, &|a| a.user == app.user))
                || on_group.is_some_and(|it| {
                    breaks(&it.max, it.max_applications, &|a| self.group_of(a) == group)
                })
        })
    }

    fn assert_books_match(&self, snapshot: &Snapshot) {
        for queue in snapshot.queues() {
            assert_eq!(
                whole_cores(&queue.allocated),
                self.held(&queue.path, |_| true),
                "{}",
                queue.path
            );
            let within =
                |pod: &&Member| lineage(&self.apps[&pod.app].path).any(|up| up == queue.path);
            let admitted =
                snapshot.pods().filter(|pod| pod.queue().is_some() && pod.node().is_none());
            let pending = admitted.map(|pod| &self.pods[pod.key()]).filter(within);
            assert_eq!(whole_cores(&queue.pending), pending.map(|pod| pod.cores).sum::<i64>());
        }
        let user_of = |app: &App| Some(app.user.clone());
        let group_of = |app: &App| self.group_of(app).cloned();
        let user_of: &dyn Fn(&App) -> Option<Name> = &user_of;
        let kinds = [(snapshot.users(), user_of), (snapshot.groups(), &group_of)];
        for (accounts, account_of) in kinds {
            let running = self.apps.values().filter(|app| app.counted);
            let expected = BTreeSet::from_iter(running.filter_map(account_of));
            assert_eq!(BTreeSet::from_iter(accounts.iter().map(|it| it.name.clone())), expected);
            for account in accounts {
                for queue in &account.queues {
                    let held =
                        self.held(&queue.path, |app| account_of(app) == Some(account.name.clone()));
                    assert_eq!(
                        whole_cores(&queue.allocated),
                        held,
                        "{} in {}",
                        account.name,
                        queue.path
                    );
                }
            }
        }
    }
}

fn random_file(random: &mut Rng) -> PartitionConfig {
    let mut node = |name: &str, children: Vec<QueueConfig>| {
        let mut queue = queue(name, random.i64(-4..6).max(0), random.i64(-8..14).max(0));
        queue.settings.max_applications = random.u64(..12).saturating_sub(8);
        queue.limits = Vec::from_iter(
            [
                user_limit("sue", random.i64(1..9)),
                user_limit("*", random.i64(1..9)),
                group_limit("dev", random.i64(1..9)),
                LimitConfig {
                    max_applications: 2,
                    max: Resources::default(),
                    ..group_limit("ops", 0)
                },
                group_limit("*", random.i64(1..9)),
            ]
            .into_iter()
            .filter(|_| random.u8(..5) == 0),
        );
        let policy = if random.bool() { "fair" } else { "fifo" };
        let kept = children.into_iter().filter(|_| random.u8(..8) > 0).collect();
        QueueConfig { children: kept, parent: matches!(name, "p" | "q"), ..queue }
            .property("application.sort.policy", policy)
    };
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| node(name, Vec::new()));
    let q = node("q", vec![c]);
    file([node("p", vec![a, b, q]), d])
}

struct Run {
    random: Rng,
    world: World,
    recount: Recount,
    made: usize,
    decided: usize,
    told: BTreeMap<WaitReason, usize>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let (mut random, mut recount) = (Rng::with_seed(seed), Recount::default());
        let config = random_file(&mut random);
        recount.learn("root", &config.root);
        let mut world = world_of(config);
        world.nodes(3, 6);
        Self { random, world, recount, made: 0, decided: 0, told: BTreeMap::new() }
    }

    fn change(&mut self) {
        self.made += 1;
        let (random, name) = (&mut self.random, Name::from(format!("x{}", self.made)));
        match random.u8(..20) {
            0 => {
                let config = random_file(random);
                self.recount.learn("root", &config.root);
                self.world.apply(Input::Configure(Arc::new(config)));
            }
            1 => self.world.node(&format!("n{}", random.u8(1..4)), random.i64(1..10)),
            2..5 => {
                let (leaf, user) = (random.choice(LEAVES).unwrap(), random.choice(USERS).unwrap());
                let groups =
                    names(&GROUPS).into_iter().filter(|_| random.bool()).collect::<Vec<_>>();
                let (path, user) = (format!("root.{leaf}"), Name::from(user));
                let app = App { path, user: user.clone(), groups: groups.clone(), counted: false };
                self.world.application(Application { user, groups, ..application(&name, leaf) });
                self.recount.apps.insert(name, app);
            }
            5..13 => {
                let Some(app) = random.choice(self.recount.apps.keys()).cloned() else { return };
                let cores = random.i64(1..4);
                self.world.add(pod(&name, cores).app(&app).priority(random.i32(0..2)));
                self.recount.pods.insert(name, Member { app, cores, placed: false });
            }
            _ => {
                let Some(name) = random.choice(self.recount.pods.keys()).cloned() else { return };
                let app = self.recount.pods.remove(&name).unwrap().app;
                self.world.release(app.clone(), name, ReleaseKind::Stopped);
                if self.recount.pods.values().all(|pod| pod.app != app) {
                    self.recount.apps.get_mut(&app).unwrap().counted = false;
                    if random.bool() {
                        self.recount.apps.remove(&app);
                        self.world.apply(Input::RemoveApplication(app));
                    }
                }
            }
        }
    }

    fn step(&mut self) {
        (0..self.random.u8(1..5)).for_each(|_| self.change());
        self.world.wait(self.random.u64(2..20));
        for decision in self.world.decisions() {
            assert!(
                !self.recount.would_break_a_limit(&decision.key),
                "{} broke a limit",
                decision.key
            );
            self.recount.place(&decision.key);
            self.decided += 1;
        }
        self.world.outputs.clear();
        let snapshot = self.world.engine.snapshot();
        self.recount.assert_books_match(&snapshot);
        self.assert_nothing_could_run(&snapshot);
        self.assert_reasons_are_honest();
    }

    fn assert_nothing_could_run(&self, snapshot: &Snapshot) {
        let open = snapshot.nodes().filter(|node| !node.held);
        let room = open.map(|node| whole_cores(&node.allocatable) - whole_cores(&node.used)).max();
        for pod in snapshot.pods().filter(|pod| pod.node().is_none()) {
            let Member { app, cores, .. } = &self.recount.pods[pod.key()];
            let admitted = pod.queue().is_some();
            let stuck =
                !admitted || Some(*cores) > room || self.recount.would_break_a_limit(pod.key());
            assert!(stuck, "{} of {app} could run", pod.key());
        }
    }

    /// With nodes bought for all that wait for room, those all run, and no other could.
    fn assert_reasons_are_honest(&mut self) {
        let mut bought = self.recount.clone();
        let waiting = Vec::from_iter(self.recount.pods.iter().filter(|(_, pod)| !pod.placed));
        let with = |reason| {
            let told = waiting.iter().filter(|(name, _)| self.world.reason(name) == Some(reason));
            Vec::from_iter(told.map(|(name, _)| *name))
        };
        for name in [WaitReason::Unschedulable, WaitReason::WaitingInLine].map(with).concat() {
            assert!(!bought.would_break_a_limit(name), "a node would be bought in vain for {name}");
            bought.place(name);
        }
        for name in with(WaitReason::QuotaExceeded) {
            assert!(
                bought.would_break_a_limit(name),
                "{name} is told {:?}",
                self.world.message(name)
            );
        }
        for (name, _) in &waiting {
            *self
                .told
                .entry(self.world.reason(name).expect("a waiting pod is told why"))
                .or_default() += 1;
        }
    }
}

#[test]
fn under_churn_and_reloads_usage_matches_limits_hold_and_nothing_waits_in_vain() {
    let seeds = std::env::var("BERTH_TEST_SEEDS").map_or(25, |seeds| seeds.parse().unwrap());
    let (mut decided, mut told) = (0, [0; 3]);
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut run = Run::new(seed);
        (0..100).for_each(|_| run.step());
        decided += run.decided;
        let reasons = [WaitReason::Unschedulable, WaitReason::QuotaExceeded, WaitReason::Rejected];
        for (sum, reason) in told.iter_mut().zip(reasons) {
            *sum += run.told.get(&reason).unwrap_or(&0);
        }
    }
    assert!(
        decided > 500 && told.iter().all(|count| *count > 100),
        "too tame: {decided}, {told:?}"
    );
}
