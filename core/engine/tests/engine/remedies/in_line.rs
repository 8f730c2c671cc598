//! Each remedy, followed to the letter on a running engine, starts the pod or its gang.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_engine::config::*;
use berth_engine::model::*;
use berth_engine::{Actor, Explanation, Options, Remedy};

use super::{after, amount, edit_pod, resource, with_amount};
use crate::naive::random::seeds;
use crate::scene::{GPU, HOST, NodeExt};
use crate::support::*;

const RACK: &str = "rack";
const JOB: &str = "batch.kubernetes.io/controller-uid";

/// A cluster as its users and administrators have written it, and the engine that was told.
struct Stage {
    world: World,
    config: PartitionConfig,
    nodes: BTreeMap<Name, NodeUpdate>,
    pods: BTreeMap<Name, Pod>,
    gangs: BTreeMap<Name, Gang>,
}

impl Stage {
    fn new(config: PartitionConfig) -> Self {
        let (nodes, pods, gangs) = Default::default();
        Self { world: World::with(Options::default(), config.clone()), config, nodes, pods, gangs }
    }

    fn node(&mut self, node: NodeUpdate) {
        self.nodes.insert(node.name.clone(), node.clone());
        node.join(&mut self.world);
    }

    fn add(&mut self, pod: Pod) {
        self.pods.insert(pod.ask.key.clone().into(), pod.clone());
        self.world.add(pod);
    }

    fn job(&mut self, count: usize, pod: Pod) {
        let name = pod.ask.key.clone();
        (0..count)
            .for_each(|it| self.add(pod.clone().label(JOB, &name).named(&format!("{name}-{it}"))));
    }

    fn declare(&mut self, gang: Gang) {
        self.gangs.insert(gang.id.clone(), gang.clone());
        self.world.declare(gang);
    }

    fn explain(&mut self, pod: &str) -> Explanation {
        self.world.engine.snapshot().explain("default", pod, None).unwrap()
    }

    fn gang_of(&self, pod: &str) -> Option<Name> {
        self.pods[pod].ask.extras.as_ref()?.gang.clone()
    }

    /// The waiting pods that start together with this one.
    fn unit(&mut self, pod: &str) -> Vec<Pod> {
        let gang = self.gang_of(pod).filter(|_| {
            self.world.running(&format!("{}-", pod.rsplit_once('-').map_or(pod, |it| it.0))) == 0
        });
        let is_with = |name: &Name| *name == pod || (gang.is_some() && self.gang_of(name) == gang);
        self.pods.iter().filter(|(name, _)| is_with(name)).map(|(_, pod)| pod.clone()).collect()
    }

    fn edit_queue(&mut self, path: &str, edit: impl FnOnce(&mut QueueConfig)) {
        let mut at = &mut self.config.root;
        for name in path.split('.').skip(1) {
            if at.children.iter().all(|child| child.name != name) {
                at.children.push(queue(name, 0, 0));
            }
            at = at.children.iter_mut().find(|child| child.name == name).unwrap();
        }
        edit(at);
        self.world.apply(Input::Configure(Arc::new(self.config.clone())));
    }

    fn edit_gang(&mut self, pod: &str, edit: impl FnOnce(&mut Gang)) {
        let id = self.gang_of(pod).unwrap();
        let mut declared = self.gangs.get(&id).cloned().unwrap_or_else(|| gang(&id, 0));
        edit(&mut declared);
        self.declare(declared);
    }

    /// Does what one step's words say. Returns its kind.
    fn follow(&mut self, step: &str, remedy: &Remedy, pod: &str) -> &'static str {
        let unit = self.unit(pod);
        let own = step.strip_suffix(", for the gang's pods").unwrap_or(step);
        let number =
            |text: &str| text.split(' ').find_map(|word| word.parse::<u32>().ok()).unwrap();
        if step.starts_with("lower the minimum of the gang")
            || step.starts_with("create its PodGroup")
        {
            self.edit_gang(pod, |gang| gang.groups[0].min_members = number(step));
            "minimum"
        } else if let Some(kind) = edit_pod(own, &mut Profile::default()) {
            for member in unit {
                self.add(member.with(|ask| _ = edit_pod(own, Arc::make_mut(&mut ask.profile))));
            }
            kind
        } else if step.starts_with("remove the scheduling gates") {
            unit.into_iter().for_each(|it| self.add(it.with(|ask| ask.gated = false)));
            "gates"
        } else if step == "correct what cannot be read" {
            unit.into_iter().for_each(|it| self.add(it.extras(|extras| extras.fault = None)));
            "fault"
        } else if step.starts_with("take hostUsers out of") {
            unit.into_iter().for_each(|it| self.add(it.rules(|rules| rules.unsupported.clear())));
            "unsupported"
        } else if step.starts_with("make the gang's topology ") {
            self.edit_gang(pod, |gang| gang.topology.as_mut().unwrap().preferred = true);
            "topology"
        } else if let Some((key, "in place of rakc in the gang's topology")) = after(step, "name ")
        {
            self.edit_gang(pod, |gang| gang.topology.as_mut().unwrap().key = key);
            "level"
        } else if let Some((meant, rest)) = after(step, "request ") {
            let written = rest.strip_prefix("in place of ").unwrap();
            for member in unit {
                let amount = member.ask.profile.request.get(written).unwrap();
                self.add(member.needs(written, 0).needs(&meant, amount));
            }
            "resource"
        } else if step.starts_with("create ") {
            (0..number(step))
                .for_each(|it| self.add(unit[0].clone().named(&format!("{pod}-more{it}"))));
            "members"
        } else if let Some((path, _)) = after(step, "submit it to queue root.") {
            self.world.application(application(&unit[0].ask.application, &path));
            "resubmit"
        } else if let Some((path, _)) = after(step, "add queue ") {
            self.edit_queue(&path, |_| {});
            "queue"
        } else if let Some(path) = step.strip_prefix("put user user on the submitacl of queue ") {
            self.edit_queue(path, |queue| _ = queue.submit_acl.users.insert("user".into()));
            "acl"
        } else if let Some(path) = step.strip_prefix("unpause queue ") {
            self.edit_queue(path, |queue| _ = queue.settings.properties.remove("paused"));
            "unpause"
        } else if let Some((setting, rest)) = after(step, "raise the ") {
            let (path, value) = rest.split_once("queue ").unwrap().1.split_once(" to ").unwrap();
            let is_users = rest.starts_with("of user user in ");
            self.edit_queue(path, |queue| {
                let (max, applications) = match is_users {
                    true => queue
                        .limits
                        .first_mut()
                        .map(|it| (&mut it.max, &mut it.max_applications))
                        .unwrap(),
                    false => (&mut queue.settings.max, &mut queue.settings.max_applications),
                };
                if setting == "maxapplications" {
                    return *applications = value.parse().unwrap();
                }
                for (quantity, name) in value.split(", ").map(|it| it.split_once(' ').unwrap()) {
                    *max = with_amount(max, &resource(name), amount(&resource(name), quantity));
                }
            });
            match setting.as_str() {
                "max" => "max",
                "limit" => "user's limit",
                _ => "applications",
            }
        } else if let Some((_, model)) =
            step.strip_prefix("add ").and_then(|it| it.split_once(" like "))
        {
            for name in (1..=number(step)).map(|it| format!("{model}-copy-{it}")) {
                let copy = NodeUpdate {
                    name: name.as_str().into(),
                    uid: name.as_str().into(),
                    ..self.nodes[model].clone()
                };
                self.node(copy.label(HOST, &name));
            }
            "nodes"
        } else if let Some((quantity, rest)) = after(step, "free ") {
            let (name, node) = rest.split_once(" on ").unwrap();
            let (name, node) = (resource(name), self.nodes[node].clone());
            let had = node.allocatable.as_ref().unwrap().get(&name).unwrap();
            self.node(node.has(&name, had + amount(&name, &quantity)));
            "free"
        } else if step.starts_with("end ") {
            assert_eq!(number(step) as usize, remedy.pods.len());
            remedy
                .pods
                .iter()
                .for_each(|it| self.world.finish(it.strip_prefix("default/").unwrap()));
            "end"
        } else if let Some((minutes, _)) = after(step, "set berth.dev/max-runtime to ") {
            let seconds = minutes.strip_suffix('m').unwrap().parse::<u64>().unwrap() * 60;
            unit.into_iter().for_each(|it| self.add(it.limit(seconds)));
            "time limit"
        } else if step.starts_with("move its job to the front") {
            let snapshot = self.world.engine.snapshot();
            let keys = snapshot.waiting_with(snapshot.pods().find(|it| it.name() == pod).unwrap());
            self.world.apply(Input::MoveToFront(keys.into_iter().map(Into::into).collect()));
            "front"
        } else {
            panic!("this test cannot follow {step:?}")
        }
    }
}

/// Builds the stage afresh for each of the pod's remedies, and sees it start. Gives the kinds of step.
#[track_caller]
fn follow_each(
    build: &dyn Fn() -> Stage,
    explanation: &Explanation,
    context: &str,
) -> Vec<&'static str> {
    let (pod, mut kinds) = (explanation.name.as_str(), Vec::new());
    assert_eq!(
        explanation.remedies.is_empty(),
        !explanation.no_remedy.is_empty(),
        "{context}: {pod}"
    );
    for remedy in &explanation.remedies {
        let mut stage = build();
        let (unit, from) = (stage.unit(pod), stage.world.decisions().count());
        kinds.extend(remedy.change.split(", and ").map(|step| stage.follow(step, remedy, pod)));
        stage.world.wait(10);
        let has_started = stage
            .world
            .decisions()
            .skip(from)
            .any(|it| unit.iter().any(|pod| pod.ask.key == it.key));
        assert!(!remedy.who.is_empty() && !remedy.nodes.is_empty(), "{context}: {remedy:?}");
        assert!(
            has_started,
            "{context}: {pod} waits after {:?}: {}",
            remedy.change,
            stage.world.message(pod)
        );
    }
    kinds
}

/// Explains the pod, and sees each of its remedies start it.
#[track_caller]
fn verified(pod: &str, build: impl Fn() -> Stage) -> Explanation {
    let settled = || {
        let mut stage = build();
        stage.world.wait(60);
        stage
    };
    let explanation = settled().explain(pod);
    follow_each(&settled, &explanation, "");
    explanation
}

fn changes(explanation: &Explanation) -> Vec<&str> {
    explanation.remedies.iter().map(|remedy| remedy.change.as_str()).collect()
}

#[test]
fn a_max_is_raised_far_enough_for_those_ahead_too() {
    let explanation = verified("p-4", || {
        let mut stage = Stage::new(queue_file([queue("lab", 0, 12).over([queue("a", 0, 8)])]));
        stage.node(node("n1", 64));
        stage.job(6, pod("p", 4).queue("lab.a"));
        stage
    });
    assert_eq!(explanation.verdict, "default/p-4 is held back by the max of queue root.lab.a");
    let raise = "raise the max of queue root.lab.a to 20 cpu, and raise the max of queue root.lab to 20 cpu";
    assert_eq!(changes(&explanation)[0], raise);
    assert_eq!(explanation.remedies[0].who, BTreeSet::from([Actor::QueueAdministrator]));
}

#[test]
fn a_gang_that_no_empty_cluster_holds_is_not_told_to_free_room() {
    let explanation = verified("g-0", || {
        let mut stage = Stage::new(PartitionConfig::default());
        (1..=3).for_each(|it| stage.node(node(&format!("n{it}"), 8)));
        stage.add(pod("small", 2).on("n1"));
        stage.declare(gang("g", 4));
        stage.job(4, pod("g", 8).member("g", ""));
        stage
    });
    assert_eq!(explanation.verdict, "Gang g has room for 2 of its 4 pods");
    assert_eq!(
        changes(&explanation),
        ["add 2 nodes like n1", "lower the minimum of the gang to 2 pods"]
    );
}

#[test]
fn a_gang_larger_than_any_rack_leads_with_the_rack_and_its_members_agree() {
    let build = || {
        let mut stage = Stage::new(PartitionConfig::default());
        (0..4).for_each(|it| {
            stage.node(node(&format!("n{it}"), 8).label(RACK, &format!("r{}", it / 2)))
        });
        let topology = Some(GangTopology { key: RACK.into(), preferred: false });
        stage.declare(Gang { topology, ..gang("g", 3) });
        stage.job(3, pod("g", 8).member("g", ""));
        stage
    };
    let (first, last) = (verified("g-0", build), verified("g-2", build));
    assert_eq!(first.verdict, "Gang g does not fit within one value of rack");
    assert!(first.nodes.diagnosis.starts_with("The gang must land within one value of rack"));
    assert_eq!(
        changes(&first)[..2],
        ["make the gang's topology rack preferred, not required", "add 1 node like n0"]
    );
    assert_eq!((&first.remedies, &first.notes), (&last.remedies, &last.notes));
    // The job's name leads to the same answer.
    let mut stage = build();
    stage.world.wait(60);
    assert_eq!(stage.explain("g").verdict, first.verdict);
}

#[test]
fn a_pod_behind_a_hold_can_be_made_short_or_moved_to_the_front() {
    let explanation = verified("small", || {
        let mut stage = Stage::new(queue_file([queue("default", 0, 0)]));
        stage.node(node("n1", 8));
        stage.add(pod("running", 4).limit(1_800));
        stage.world.wait(1);
        stage.add(pod("large", 8));
        stage.world.wait(5);
        stage.add(pod("small", 2));
        stage
    });
    assert_eq!(
        explanation.verdict,
        "default/small waits for room that is held for work ahead of it"
    );
    assert_eq!(
        changes(&explanation)[..2],
        [
            "set berth.dev/max-runtime to 27m or less",
            "move its job to the front of the line (berth front default/small)"
        ]
    );
}

#[test]
fn a_mistyped_queue_gets_the_one_that_was_meant_and_a_closed_one_its_acl() {
    let build = |asked: &'static str| {
        move || {
            let open = QueueConfig { submit_acl: Acl::everyone(), ..queue("vision", 0, 0) };
            let mut config = queue_file([open, queue("serving", 0, 0)]);
            config.root.submit_acl = Acl::default();
            let mut stage = Stage::new(config);
            stage.node(node("n1", 8));
            stage.add(pod("p", 1).queue(asked));
            stage
        }
    };
    let new = "add queue root.vison to the queue file, and put user user on the submitacl of queue root.vison";
    assert_eq!(changes(&verified("p", build("vison"))), ["submit it to queue root.vision", new]);
    assert_eq!(
        changes(&verified("p", build("serving")))[0],
        "put user user on the submitacl of queue root.serving"
    );
}

#[test]
fn a_mistyped_resource_or_level_gets_the_one_that_was_meant() {
    let build = || {
        let mut stage = Stage::new(PartitionConfig::default());
        stage.node(node("n1", 8).has(GPU, 8).label(RACK, "r1"));
        stage.add(pod("p", 1).needs(&format!("{GPU}s"), 1));
        let topology = Some(GangTopology { key: "rakc".into(), preferred: false });
        stage.declare(Gang { topology, ..gang("g", 2) });
        stage.job(2, pod("g", 1).member("g", ""));
        stage
    };
    assert_eq!(changes(&verified("p", build))[0], format!("request {GPU} in place of {GPU}s"));
    let expected = [
        "name rack in place of rakc in the gang's topology",
        "make the gang's topology rakc preferred, not required",
    ];
    assert_eq!(changes(&verified("g-0", build)), expected);
}

#[test]
fn a_tenant_is_not_sent_to_another_teams_queue() {
    let mut stage = Stage::new(queue_file([queue("team-a", 0, 0)]));
    stage.node(node("n1", 8));
    stage.add(pod("p", 1).queue("team-c"));
    stage.world.wait(1);
    let tenants = stage.world.engine.snapshot().tenants(&BTreeMap::new());
    let changes = Vec::from_iter(tenants[0].jobs[0].remedies.iter().map(|it| &it.change));
    assert_eq!(changes, ["add queue root.team-c to the queue file"]);
}

#[test]
fn a_pod_with_no_remedy_is_told_why() {
    let explanation = verified("p", || {
        let mut stage = Stage::new(PartitionConfig::default());
        stage.add(pod("p", 1));
        stage
    });
    assert_eq!(explanation.no_remedy, "The cluster has no node to change or to copy.");
}

/// Teams under limits of every kind, on a few racks, with more work than fits.
fn random_stage(seed: u64) -> Stage {
    let mut dice = fastrand::Rng::with_seed(seed);
    let mut team = |name: &str| {
        let mut team = queue(name, [0, 0, 8][dice.usize(..3)], [0, 8, 16][dice.usize(..3)]);
        let limit = |max, max_applications| LimitConfig {
            users: vec!["user".into()],
            max,
            max_applications,
            ..LimitConfig::default()
        };
        match dice.usize(..9) {
            0 => team = team.property("paused", "true"),
            1 => team.settings.max_applications = 1,
            2 => team.limits.push(limit(cores(6), 0)),
            3 => team.limits.push(limit(Resources::default(), 1)),
            4 => team.settings.max = with_amount(&team.settings.max, &"h100".into(), 2),
            _ => {}
        }
        team
    };
    let lab = queue("lab", 0, 24).over([team("a"), team("b")]);
    let node_selector = [("model", "h100")].into_iter().collect();
    let flavors = vec![FlavorConfig {
        name: "h100".into(),
        resource: GPU.into(),
        node_selector,
        ..Default::default()
    }];
    let mut stage = Stage::new(PartitionConfig { flavors, ..queue_file([lab, team("other")]) });
    for index in 0..dice.usize(3..7) {
        let node = node(&format!("n{index}"), 8).label(RACK, &format!("r{}", index / 2));
        stage.node(match dice.usize(..5) {
            0 => node.has(GPU, 4).label("model", "h100"),
            1 => node.has(GPU, 4).label("model", "a100"),
            2 if index > 0 => node.taint("dedicated", "db"),
            _ => node,
        });
    }
    for name in (0..dice.usize(6..10)).map(|index| format!("j{index}")) {
        let team = ["lab.a", "lab.a", "lab.b", "lab.b", "other", "other", "othre"][dice.usize(..7)];
        let job = pod(&name, [1, 2, 4, 6, 8][dice.usize(..5)])
            .queue(team)
            .app(&name)
            .priority(dice.i32(..8) / 7);
        let job = match dice.usize(..16) {
            0..=2 => job.needs(GPU, dice.i64(1..4)),
            3 => job.selecting("model", "H100"),
            4 => job.with(|ask| ask.gated = true),
            5 => job.extras(|extras| extras.fault = Some("a label is malformed".into())),
            6 => job.rules(|rules| rules.unsupported.push("hostUsers".into())),
            _ => job,
        };
        let (count, kind) = (dice.usize(1..4), dice.usize(..12));
        if kind < 5 {
            let topology = (kind < 2).then(|| GangTopology { key: RACK.into(), preferred: false });
            let minimum = count as u32 + 1 + u32::from(kind == 2);
            stage.declare(Gang { topology, retry: true, ..gang(&name, minimum) });
        }
        match kind < 6 {
            true => stage.job(count + 1, job.member(&name, "")),
            false => stage.job(count, job),
        }
        stage.world.wait(3);
    }
    stage.world.wait(60);
    stage
}

#[test]
fn in_random_clusters_each_waiting_pod_has_remedies_that_start_it() {
    let (mut kinds, mut waiting, mut helped) = (BTreeSet::new(), 0, 0);
    for seed in seeds(12) {
        let snapshot = random_stage(seed).world.engine.snapshot();
        let mut gangs = BTreeMap::new();
        for explanation in snapshot.explain_all(None, None, false).unwrap() {
            let answer = (explanation.verdict.clone(), explanation.remedies.clone());
            if let Some(others) =
                explanation.gang.clone().and_then(|it| gangs.insert(it, answer.clone()))
            {
                assert_eq!(answer, others, "seed {seed}: the members of a gang disagree");
                continue;
            }
            kinds.extend(follow_each(
                &|| random_stage(seed),
                &explanation,
                &format!("seed {seed}"),
            ));
            waiting += 1;
            helped += usize::from(!explanation.remedies.is_empty());
            if explanation.remedies.is_empty() {
                println!("seed {seed}: {}. {}", explanation.verdict, explanation.no_remedy);
            }
        }
    }
    println!("{helped} of {waiting} have a remedy, of these kinds: {kinds:?}");
    assert!(helped * 20 >= waiting * 19, "only {helped} of {waiting} waiting pods have a remedy");
    assert!(kinds.len() >= 18, "only {kinds:?} were offered");
}
