//! The engine against brute force, on seeded clusters whose slices, nodes and claims keep changing.

use fastrand::Rng;

use super::naive::{Cluster, SELECTORS};
use super::*;
use crate::naive::random::seeds;

const NODES: [&str; 3] = ["n0", "n1", "n2"];

fn random_reach(random: &mut Rng) -> Reach {
    let in_zone = |zone: &str| NodeTerm {
        labels: selector("zone", zone).unwrap().requirements,
        fields: Vec::new(),
    };
    match random.u8(..8) {
        0 => Reach::All,
        1 => Reach::Nodes(NodeSelector { terms: vec![in_zone(["a", "b"][random.usize(..2)])] }),
        _ => Reach::Node(NODES[random.usize(..3)].into()),
    }
}

fn random_slice(random: &mut Rng, pool: &str, name: &str) -> DeviceSlice {
    let units = Quantity::of;
    let set = |name: &str, amounts: [i64; 2]| CounterSet {
        name: name.into(),
        counters: ["x", "y"]
            .into_iter()
            .zip(amounts)
            .map(|(name, it)| (name.into(), units(it)))
            .collect(),
    };
    let reach = (random.u8(..5) > 0).then(|| random_reach(random));
    let has_counters = random.bool();
    let count = random.usize(1..5);
    let device = |at| {
        let mut device = gpu(
            &format!("{name}-{at}"),
            ["a", "b"][random.usize(..2)],
            ["4", "8"][random.usize(..2)],
        );
        let root = format!("{}root", [DRIVER, ""][random.usize(..2)].replace("com", "com/"));
        device.attributes.extend(
            (random.u8(..8) > 0)
                .then(|| (root.into(), Attribute::Int(random.i64(..3).rem_euclid(3)))),
        );
        device.shareable = random.u8(..3) == 0;
        let policy = match random.u8(..4) {
            0 => Some(RequestPolicy {
                default: Some(units(2)),
                valid_values: vec![units(2), units(4)],
                ..Default::default()
            }),
            1 => Some(RequestPolicy {
                default: Some(units(1)),
                min: Some(units(1)),
                step: Some(units(2)),
                max: Some(units(3)),
                ..Default::default()
            }),
            _ => None,
        };
        device.capacity[0].1.policy = policy.filter(|_| device.shareable).map(Box::new);
        device.consumes_counters.extend(
            (has_counters && random.u8(..4) > 0)
                .then(|| set(name, [random.i64(0..3), random.i64(0..3)])),
        );
        device.taints.extend((random.u8(..10) == 0).then(taint));
        device.reach = reach.is_none().then(|| random_reach(random));
        device
    };
    let devices = (0..count).map(device).collect();
    DeviceSlice {
        generation: random.i64(0..12) / 11,
        slice_count: if pool == "split" || random.u8(..30) == 0 { 2 } else { 1 },
        reach,
        shared_counters: vec![set(name, [3, 4])],
        ..slice(pool, devices)
    }
}

fn taint() -> Taint {
    Taint { key: "broken".into(), value: Name::default(), effect: TaintEffect::NoExecute }
}

fn random_spec(random: &mut Rng) -> DeviceRequests {
    let mut spec = DeviceRequests::default();
    for number in 0..random.usize(1..3) {
        let subrequests = random.usize(1..4) / 3 * 2;
        let option = |at| DeviceOption {
            name: if subrequests == 0 { Name::default() } else { format!("s{at}").into() },
            selectors: SELECTORS
                .iter()
                .filter(|_| random.u8(..7) == 0)
                .map(|it| cel(it.0))
                .collect(),
            count: (random.u8(..10) > 0).then(|| 1 + random.u32(..4) / 3),
            admin_access: subrequests == 0 && random.u8(..12) == 0,
            tolerations: Vec::from_iter(random.bool().then(Toleration::default)),
            capacity: Vec::from_iter(
                random.bool().then(|| ("memory".into(), Quantity::of(random.i64(1..6)))),
            ),
            ..any(1)
        };
        let options = (0..subrequests.max(1)).map(option).collect();
        spec.requests.push(DeviceRequest { name: format!("r{number}").into(), options });
    }
    for id in ["model", "root"] {
        if random.u8(..4) == 0 {
            spec = constrained(spec, id, random.bool());
            let covered = ["r0", "r1", "r0/s1"].into_iter().filter(|_| random.u8(..4) == 0);
            spec.constraints.last_mut().unwrap().requests = covered.map(Name::from).collect();
        }
    }
    spec
}

struct Twins {
    site: Site,
    naive: Cluster,
    /// The claims of each pod that has not finished.
    pods: BTreeMap<Name, Vec<Name>>,
    random: Rng,
    seed: u64,
}

impl Twins {
    fn set_node(&mut self, name: &str) {
        let zone = ["a", "b"][self.random.usize(..2)];
        self.naive.nodes.insert(name.into(), zone.into());
        let labels = Some([("zone", zone)].into_iter().collect());
        self.site.apply(Input::Node(Box::new(NodeUpdate { labels, ..node(name, 1_000) })));
    }

    fn set_slice(&mut self, number: usize, deleted: bool) {
        let name = format!("s{number}");
        let slice = random_slice(&mut self.random, if number < 2 { "split" } else { &name }, &name);
        self.site.store(&name, ObjectBody::DeviceSlice(slice.clone().into()), deleted);
        self.naive.slices.remove(&*name);
        self.naive.slices.extend((!deleted).then(|| (name.into(), slice)));
    }

    fn add_pod(&mut self, name: Name) {
        let (mut claims, mut new) =
            (Vec::<Name>::new(), pod(&name, 1).with(|ask| ask.may_preempt = false));
        for number in 0..self.random.usize(2..5) / 2 {
            let old = self.random.choice(Vec::from_iter(self.site.claims.keys().cloned()));
            let claim = old
                .filter(|it| self.random.u8(..6) == 0 && !claims.contains(it))
                .unwrap_or_else(|| {
                    self.site.claim(&format!("{name}-{number}"), random_spec(&mut self.random));
                    format!("{name}-{number}").into()
                });
            new =
                using(new, &claim).rules(|rules| rules.device_claims[number].entry = claim.clone());
            claims.push(claim);
        }
        self.pods.insert(name, claims);
        self.site.add(new);
    }

    fn step(&mut self, number: usize) {
        let random = &mut self.random;
        let (node, slice, pod) = (
            NODES[random.usize(..3)],
            random.usize(..5),
            random.choice(Vec::from_iter(self.pods.keys().cloned())),
        );
        match (random.u8(..16), pod) {
            (0, _) => self.set_node(node),
            (1, _) if self.site.placed.values().all(|it| it != node) => {
                self.naive.nodes.remove(node);
                self.site.apply(Input::RemoveNode(node.into()));
            }
            (2, _) => self.set_slice(slice, number.is_multiple_of(5)),
            (3, _) => {
                let (mut rule, deleted) =
                    (DeviceTaintRule { taint: Some(taint()), ..Default::default() }, random.bool());
                *(if random.bool() { &mut rule.pool } else { &mut rule.device }) =
                    format!("s{slice}{}", ["", "-0"][number % 2]).into();
                self.naive.rule = (!deleted).then(|| rule.clone());
                self.site.store("rule", ObjectBody::DeviceTaintRule(rule.into()), deleted);
            }
            (4..10, Some(pod)) => {
                self.pods.remove(&pod);
                self.site.finish(&pod);
            }
            (10 | 11, _) => {
                let gone = self.site.claims.iter().filter(|(_, it)| {
                    it.allocation.is_some()
                        && it.reserved_for.iter().all(|it| !self.pods.contains_key(it.as_str()))
                });
                for name in Vec::from_iter(gone.map(|it| it.0.clone())) {
                    self.site.edit_claim(&name, |claim| {
                        (claim.allocation, claim.reserved_for) = (None, Vec::new())
                    });
                }
            }
            _ => self.add_pod(format!("p{number}").into()),
        }
    }

    /// Checks each decision in turn, that no pod which fits is left, and what is said of those left.
    fn settle(&mut self) -> [usize; 3] {
        let (Self { site, naive, pods, seed, random }, mut seen) = (self, [0; 3]);
        let before = site.outputs.len();
        site.settle();
        let decisions = site.outputs[before..]
            .iter()
            .filter_map(|it| if let Output::Decision(it) = it { Some(it.clone()) } else { None });
        for Decision { key, node, .. } in Vec::from_iter(decisions) {
            naive.claims = site.claims.clone();
            let is_new =
                |(_, name): &(DeviceChoice, &Name)| naive.claims[*name].allocation.is_none();
            let new = Vec::from_iter(
                site.choices(&key)
                    .into_iter()
                    .zip(&pods[key.as_str()])
                    .filter(is_new)
                    .map(|it| it.0.allocation),
            );
            let results = Vec::from_iter(new.iter().map(|it| it.devices.clone()));
            assert!(
                naive.fits(&pods[key.as_str()], &node, Some(&results)),
                "seed {seed}: {key} got {results:?}"
            );
            assert!(
                new.iter().all(|it| naive.is_confined_rightly(it)),
                "seed {seed}: {key} got {new:?}"
            );
            site.allocate(&key);
            site.answer(&key, BindOutcome::Bound);
            seen[0] += 1;
        }
        naive.claims = site.claims.clone();
        for (name, claims) in
            pods.iter().filter(|it| site.node_of(it.0).is_none()).collect::<Vec<_>>()
        {
            let open = naive.nodes.keys().find(|node| naive.fits(claims, node, None));
            assert_eq!(open, None, "seed {seed}: {name} was left waiting: {}", site.message(name));
            if random.u8(..8) == 0 {
                let report = site.explain(name);
                assert!(report.feasible_nodes.is_empty(), "seed {seed}: {name}");
                seen = [seen[0], seen[1] + 1, seen[2] + usize::from(!report.remedies.is_empty())];
            }
        }
        seen
    }
}

#[test]
fn the_engine_allocates_what_brute_force_would_and_leaves_no_pod_asleep() {
    let mut seen = [0; 3];
    for seed in seeds(24) {
        let (naive, pods, random) = (Cluster::default(), BTreeMap::new(), Rng::with_seed(seed));
        let mut twins = Twins { site: Site::new([]), naive, pods, random, seed };
        NODES.into_iter().for_each(|name| twins.set_node(name));
        (0..5).for_each(|number| twins.set_slice(number, false));
        for number in 0..80 {
            twins.step(number);
            if twins.random.bool() {
                seen.iter_mut().zip(twins.settle()).for_each(|(sum, more)| *sum += more);
            }
        }
    }
    let [placed, explained, with_remedy] = seen;
    println!("{placed} pods placed; {explained} explained, {with_remedy} of them with a remedy");
    assert!(placed > 0 && with_remedy > 0, "the clusters must both take pods and refuse them");
}
