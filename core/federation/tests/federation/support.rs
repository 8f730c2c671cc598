//! Placements, and a fleet of real engines.

use std::sync::Arc;
use std::time::Duration;

use berth_engine::config::PartitionConfig;
use berth_engine::model::*;
use berth_engine::{Engine, Options, Snapshot, Template};
use berth_federation::{
    Admission, Decision, Division, Fleet, Member, PendingClaims, Placement, PodTemplate, Pods,
    Share, Site, Workload, decide,
};

pub const GPU: &str = "nvidia.com/gpu";
pub const HOST: &str = "kubernetes.io/hostname";
pub const CLAIM_LIFETIME: Duration = Duration::from_secs(300);

pub fn selector(key: &str, value: &str) -> Selector {
    let rule = Requirement { key: key.into(), operator: Operator::In, values: vec![value.into()] };
    Selector { requirements: vec![rule] }
}

/// Of pods labelled `app=NAME`.
pub fn profile(name: &str, resource: &str, amount: i64) -> Profile {
    Profile {
        request: [(resource, amount), ("pods", 1)].into_iter().collect(),
        namespace: "default".into(),
        labels: [("app", name)].into_iter().collect(),
        rules: Arc::default(),
    }
}

pub fn placement(name: &str, replicas: u32, division: Division, profile: Profile) -> Placement {
    let template =
        Template { profile: profile.into(), application: name.into(), ..Template::default() };
    let workload = Workload { replicas, division, pods: Pods::of(template), ..Workload::default() };
    Placement { name: name.into(), workload: Some(workload), ..Placement::default() }
}

pub fn workload(placement: &mut Placement) -> &mut Workload {
    placement.workload.as_mut().unwrap()
}

/// The first of its templates, as it is written.
pub fn written(placement: &mut Placement) -> &mut PodTemplate {
    &mut Arc::make_mut(&mut workload(placement).pods.templates)[0]
}

pub fn template(placement: &mut Placement) -> &mut Template {
    &mut written(placement).template
}

/// As in `a=2 b=1`.
pub fn shares(decision: &Decision) -> String {
    let share = |share: &Share| format!("{}={}", share.cluster, share.replicas);
    decision.clusters.iter().map(share).collect::<Vec<_>>().join(" ")
}

pub fn remember(placement: &mut Placement, decision: &Decision) {
    placement.previous.clone_from(&decision.clusters);
    placement.previous_basis.clone_from(&decision.basis);
    placement.waiting_since = decision.waiting.as_ref().map(|waiting| waiting.since);
}

pub struct Cluster {
    pub name: Name,
    engine: Engine,
    pub snapshot: Arc<Snapshot>,
    pub admission: Admission,
    pub pending: PendingClaims,
    pods: u32,
}

impl Cluster {
    pub fn new(name: &str, nodes: impl IntoIterator<Item = NodeUpdate>) -> Self {
        Self::with_queues(name, nodes, PartitionConfig::default())
    }

    pub fn with_queues(
        name: &str,
        nodes: impl IntoIterator<Item = NodeUpdate>,
        config: PartitionConfig,
    ) -> Self {
        let options = Options {
            disable_eviction: config
                .root
                .children
                .iter()
                .all(|it| it.settings.guaranteed.is_empty()),
            ..Options::default()
        };
        let mut engine = Engine::new(options, config.into());
        let (snapshot, pending) = (engine.snapshot().into(), PendingClaims::new(CLAIM_LIFETIME));
        let admission = Admission::default();
        let mut cluster = Self { name: name.into(), engine, snapshot, admission, pending, pods: 0 };
        let nodes = nodes.into_iter().map(|node| Input::Node(node.into()));
        cluster.apply(nodes.chain([Input::StateComplete]));
        cluster
    }

    /// Binds whatever the engine then decides, and says how many pods that was.
    pub fn apply(&mut self, inputs: impl IntoIterator<Item = Input>) -> u32 {
        let now = Time(0);
        inputs.into_iter().for_each(|input| self.engine.apply(input, now));
        while self.engine.schedule(now, 1_000) {}
        let mut bound = 0;
        for output in self.engine.take_outputs() {
            if let Output::Decision(made) = output {
                let (decision, key) = (made.id, made.key.clone());
                self.engine
                    .apply(Input::BindResult { decision, key, outcome: BindOutcome::Bound }, now);
                bound += 1;
            }
        }
        self.snapshot = self.engine.snapshot().into();
        bound
    }

    pub fn site(&mut self, now: Time) -> (&mut PendingClaims, Site<'_>) {
        (&mut self.pending, Site { snapshot: &self.snapshot, admission: &self.admission, now })
    }

    /// Creates pods from the template, and says how many are scheduled.
    pub fn deploy(&mut self, template: &Template, replicas: u32) -> u32 {
        let pods = self.pods_of(template, replicas, None);
        self.apply(pods)
    }

    pub fn pods_of(
        &mut self,
        template: &Template,
        replicas: u32,
        extras: Option<AskExtras>,
    ) -> Vec<Input> {
        let application = Application {
            id: template.application.clone(),
            queue: template.queue.clone(),
            tags: [("namespace", "default")].into_iter().collect(),
            ..Application::default()
        };
        let first = self.pods;
        self.pods += replicas;
        let asks = (first..self.pods).map(|index| {
            let key: Name = format!("pod-{index}").into();
            let (application, profile) = (template.application.clone(), template.profile.clone());
            Input::Ask(Ask {
                name: key.clone(),
                key: key.into(),
                application,
                profile,
                preemptible: true,
                extras: extras.clone().map(Box::new),
                ..Ask::default()
            })
        });
        [Input::AddApplication(application.into())].into_iter().chain(asks).collect()
    }
}

pub fn node(index: usize, cpus: i64, gpus: i64) -> NodeUpdate {
    let name = format!("n{index}");
    NodeUpdate {
        allocatable: Some(
            [("vcore", cpus * 1_000), (GPU, gpus), ("pods", 110)].into_iter().collect(),
        ),
        labels: Some([(HOST, name.as_str())].into_iter().collect()),
        name: name.into(),
        ..NodeUpdate::default()
    }
}

pub fn nodes(count: usize, cpus: i64, gpus: i64) -> impl Iterator<Item = NodeUpdate> {
    (0..count).map(move |index| node(index, cpus, gpus))
}

/// Counts, decides and claims as the core does, and makes the result the previous decision.
pub fn place_at(clusters: &mut [Cluster], placement: &mut Placement, now: Time) -> Decision {
    let given = |shares: &[Share], cluster: &Name| {
        shares.iter().find(|share| share.cluster == *cluster).map_or(0, |share| share.replicas)
    };
    let member = |cluster: &mut Cluster| {
        let before = given(&placement.previous, &cluster.name);
        let (name, (pending, site)) = (cluster.name.clone(), cluster.site(now));
        let bound = pending.most_room(site, placement, before);
        let room = pending.room(site, placement, before);
        assert!(bound.is_none_or(|bound| bound.holds >= room.holds), "{name}: {room:?}");
        Member { name, room, ..Member::default() }
    };
    let fleet =
        Fleet { members: clusters.iter_mut().map(member).collect(), now, ..Fleet::default() };
    let decision = decide(placement, &fleet);
    for cluster in clusters {
        let name = &cluster.name;
        let (before, after) = (given(&placement.previous, name), given(&decision.clusters, name));
        let (pending, site) = cluster.site(now);
        pending.claim(site, placement, before, after);
    }
    remember(placement, &decision);
    placement.undecided = false;
    decision
}

pub fn place(clusters: &mut [Cluster], placement: &mut Placement) -> Decision {
    place_at(clusters, placement, Time(0))
}
