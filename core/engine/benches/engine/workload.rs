//! Clusters and the asks to place on them.

use std::sync::Arc;

use berth_engine::config::NodePolicy;
use berth_engine::model::*;

pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const GPU: &str = "nvidia.com/gpu";
pub const NAMESPACE: &str = "bench";
const JOB_SIZE: usize = 100;
const POOLS: usize = 20;

#[derive(Clone, Copy)]
pub struct Scale {
    pub nodes: usize,
    pub asks: usize,
}

/// `setup` is not measured. Every ask of `measured` can be placed.
#[derive(Default)]
pub struct Workload {
    /// `None` is the default order.
    pub policy: Option<NodePolicy>,
    pub setup: Vec<Input>,
    pub measured: Vec<Input>,
}

pub fn name(prefix: &str, number: usize) -> Name {
    smol_str::format_smolstr!("{prefix}-{number:07}")
}

/// 32 CPUs, in one of three zones and twenty pools.
pub fn node(number: usize) -> NodeUpdate {
    let labels = [
        (HOST, name("node", number)),
        (ZONE, name("zone", number % 3)),
        ("pool", name("pool", number % POOLS)),
    ];
    let allocatable = [("vcore", 32_000), ("memory", 128 << 30), ("pods", 110)];
    NodeUpdate {
        name: name("node", number),
        labels: Some(labels.into_iter().collect()),
        allocatable: Some(allocatable.into_iter().collect()),
        ..NodeUpdate::default()
    }
}

/// Only pods of its pool tolerate it.
pub fn pooled_node(number: usize) -> NodeUpdate {
    let (key, value) = (name("pool", number % POOLS), Name::default());
    let taints = vec![Taint { key, value, effect: TaintEffect::NoSchedule }];
    NodeUpdate { taints: Some(TaintUpdate { taints, ..TaintUpdate::default() }), ..node(number) }
}

pub fn nodes(count: usize, node: impl Fn(usize) -> NodeUpdate) -> Vec<Input> {
    (0..count).map(|number| Input::Node(Box::new(node(number)))).collect()
}

pub fn application(id: &Name) -> Input {
    let tags = [("namespace", NAMESPACE)].into_iter().collect();
    let application =
        Application { id: id.clone(), user: "bench".into(), tags, ..Default::default() };
    Input::AddApplication(Box::new(application))
}

pub fn ask(application: &Name, key: Name, profile: Arc<Profile>) -> Ask {
    Ask {
        name: key.clone(),
        key: key.into(),
        application: application.clone(),
        profile,
        ..Ask::default()
    }
}

/// A pod of a job, which asks for this many thousandths of a CPU.
pub fn profile(job: usize, cpu: i64, rules: Rules) -> Profile {
    Profile {
        request: [("vcore", cpu), ("memory", 128 << 20), ("pods", 1)].into_iter().collect(),
        namespace: NAMESPACE.into(),
        labels: [("job", name("job", job))].into_iter().collect(),
        rules: Arc::new(rules),
    }
}

pub fn one_of(key: &str, operator: Operator, value: Name) -> Requirement {
    Requirement { key: key.into(), operator, values: vec![value] }
}

pub fn in_pool(pool: usize) -> Rules {
    let pool = name("pool", pool % POOLS);
    Rules {
        tolerations: vec![Toleration { key: pool.clone(), ..Toleration::default() }],
        node_selector: [("pool", pool)].into_iter().collect(),
        ..Rules::default()
    }
}

fn members(job: usize) -> Option<Selector> {
    Some(Selector { requirements: vec![one_of("job", Operator::In, name("job", job))] })
}

pub fn spread_over(key: &str, job: usize) -> Spread {
    Spread { selector: members(job), topology_key: key.into(), max_skew: 1, ..Spread::default() }
}

pub fn same_host(job: usize) -> PodTerm {
    let namespaces = vec![NAMESPACE.into()];
    PodTerm { selector: members(job), namespaces, topology_key: HOST.into(), ..PodTerm::default() }
}

/// Applications of `size` asks. `profile` gets the number of an ask.
fn asks(
    prefix: &str,
    count: usize,
    size: usize,
    mut profile: impl FnMut(usize) -> Arc<Profile>,
) -> Vec<Input> {
    let mut inputs = Vec::with_capacity(count + count.div_ceil(size));
    for first in (0..count).step_by(size) {
        let id = name(prefix, first);
        inputs.push(application(&id));
        let numbers = first..count.min(first + size);
        inputs.extend(numbers.map(|n| Input::Ask(ask(&id, name(prefix, n), profile(n)))));
    }
    inputs
}

/// Jobs of alike pods. `profile` gets the number of a job.
pub fn jobs(prefix: &str, count: usize, profile: impl Fn(usize) -> Profile) -> Vec<Input> {
    let mut current = Arc::default();
    asks(prefix, count, JOB_SIZE, |number| {
        if number.is_multiple_of(JOB_SIZE) {
            current = Arc::new(profile(number / JOB_SIZE));
        }
        current.clone()
    })
}

fn with_rules(scale: Scale, rules: impl Fn(usize) -> Rules) -> Workload {
    let measured = jobs("pod", scale.asks, |job| profile(job, 100, rules(job)));
    Workload { setup: nodes(scale.nodes, node), measured, ..Workload::default() }
}

fn each_its_own(scale: Scale, profile: impl Fn(usize) -> Profile) -> Workload {
    let measured = asks("pod", scale.asks, JOB_SIZE, |number| Arc::new(profile(number)));
    Workload { setup: nodes(scale.nodes, node), measured, ..Workload::default() }
}

pub fn plain(scale: Scale) -> Workload {
    with_rules(scale, |_| Rules::default())
}

pub fn one_application(scale: Scale) -> Workload {
    let shared = Arc::new(profile(0, 100, Rules::default()));
    Workload { measured: asks("pod", scale.asks, scale.asks, |_| shared.clone()), ..plain(scale) }
}

/// Tainted pools and ten sizes: 200 shapes.
pub fn constrained(scale: Scale) -> Workload {
    let cpu = |job| 100 + 15 * (job / POOLS % 10) as i64;
    let measured = jobs("pod", scale.asks, |job| profile(job, cpu(job), in_pool(job)));
    Workload { setup: nodes(scale.nodes, pooled_node), measured, ..Workload::default() }
}

/// Every ask has its own size, and shuns one node.
pub fn unique(scale: Scale) -> Workload {
    each_its_own(scale, |number| {
        let shunned = one_of(HOST, Operator::NotIn, name("node", number * 7 % scale.nodes));
        let terms = vec![NodeTerm { labels: vec![shunned], fields: Vec::new() }];
        let rules = Rules { required_nodes: Some(NodeSelector { terms }), ..Rules::default() };
        let request = [("vcore", 100), ("memory", (128 << 20) + number as i64), ("pods", 1)];
        Profile { request: request.into_iter().collect(), ..profile(number, 100, rules) }
    })
}

/// Every ask names its node, as a DaemonSet's pods do.
pub fn daemons(scale: Scale) -> Workload {
    each_its_own(scale, |number| {
        let named = one_of("metadata.name", Operator::In, name("node", number % scale.nodes));
        let terms = vec![NodeTerm { labels: Vec::new(), fields: vec![named] }];
        let rules = Rules { required_nodes: Some(NodeSelector { terms }), ..Rules::default() };
        profile(number / scale.nodes, 100, rules)
    })
}

/// Every ask has a claim of its own to provision, as a new StatefulSet's pods do.
pub fn volumes(scale: Scale) -> Workload {
    let mut workload = each_its_own(scale, |number| {
        let claims = vec![ClaimUse { name: name("claim", number), ..ClaimUse::default() }];
        profile(number / JOB_SIZE, 100, Rules { claims, ..Rules::default() })
    });
    let mut add = |namespace: &str, name, body| {
        let object = SharedObject { namespace: namespace.into(), name, deleted: false, body };
        workload.setup.push(Input::Object(Box::new(object)));
    };
    let driver = Name::from("csi.example.com");
    let class = StorageClass {
        provisioner: driver.clone(),
        driver: driver.clone(),
        wait_for_first_consumer: true,
        allowed_nodes: None,
    };
    add("", "disk".into(), ObjectBody::StorageClass(class));
    for number in 0..scale.nodes {
        add("", name("node", number), ObjectBody::AttachLimits(vec![(driver.clone(), 110)]));
    }
    for number in 0..scale.asks {
        let claim = Claim { storage_class: "disk".into(), bytes: 1 << 30, ..Claim::default() };
        add(NAMESPACE, name("claim", number), ObjectBody::Claim(claim));
    }
    workload
}

pub fn spread(scale: Scale) -> Workload {
    with_rules(scale, |job| Rules { spread: vec![spread_over(ZONE, job)], ..Rules::default() })
}

pub fn anti(scale: Scale) -> Workload {
    with_rules(scale, |job| Rules { anti_affinity: vec![same_host(job)], ..Rules::default() })
}

/// Each job is a set of replicas, with the default spread.
pub fn services(scale: Scale) -> Workload {
    with_rules(scale, |job| Rules { replica_of: name("job", job), ..Rules::default() })
}

/// Jobs of eight sizes, one with no GPU, that ask for about half of the GPUs.
pub fn gpus(scale: Scale) -> Workload {
    const SIZES: [(i64, i64); 8] =
        [(1, 4), (8, 88), (1, 12), (0, 4), (2, 16), (1, 16), (4, 40), (1, 8)];
    let size = |gpus: i64, cores: i64, pods| {
        [("vcore", cores * 1_000), ("memory", cores << 32), (GPU, gpus), ("pods", pods)].into_iter()
    };
    let factor = scale.asks.div_ceil(scale.nodes) as i64;
    let allocatable = || Some(size(4 * factor, 48 * factor, 110 * factor).collect());
    let job = |job: usize| {
        let (gpus, cores) = SIZES[job % SIZES.len()];
        Profile { request: size(gpus, cores, 1).collect(), ..profile(job, 0, Rules::default()) }
    };
    let setup =
        nodes(scale.nodes, |number| NodeUpdate { allocatable: allocatable(), ..node(number) });
    Workload { setup, measured: jobs("pod", scale.asks, job), ..Workload::default() }
}

/// Each job would rather be spread over the zones, and one pod to a node.
pub fn preferences(scale: Scale) -> Workload {
    with_rules(scale, |job| Rules {
        spread: vec![Spread { preferred: true, ..spread_over(ZONE, job) }],
        preferred_pods: vec![Weighted { weight: -100, term: same_host(job) }],
        ..Rules::default()
    })
}

/// New work behind 100,000 asks, in 1,000 shapes, that fit nowhere.
pub fn blocked(scale: Scale) -> Workload {
    let mut workload = plain(scale);
    let too_large = |job| profile(job, 33_000 + job as i64, Rules::default());
    workload.setup.extend(jobs("blocked", 100_000, too_large));
    workload
}

/// The cluster stays 90% full: a pod ends for each that arrives.
pub fn churn(scale: Scale) -> Workload {
    let running = scale.nodes * 32 * 9 / 10;
    let mut all = jobs("pod", running + scale.asks, |job| profile(job, 1_000, Rules::default()));
    let arrivals = all.split_off(running + running.div_ceil(JOB_SIZE));
    let mut releases = (0..).map(|number| Input::Release {
        application: name("pod", number - number % JOB_SIZE),
        key: name("pod", number).into(),
        kind: ReleaseKind::Stopped,
    });
    let mut measured = Vec::new();
    for input in arrivals {
        measured.extend(matches!(input, Input::Ask(_)).then(|| releases.next()).flatten());
        measured.push(input);
    }
    let setup = nodes(scale.nodes, node).into_iter().chain(all).collect();
    Workload { setup, measured, ..Workload::default() }
}

pub fn packed(workload: Workload) -> Workload {
    Workload { policy: Some(NodePolicy::BinPacking), ..workload }
}
