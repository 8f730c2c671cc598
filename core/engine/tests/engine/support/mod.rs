//! An engine on a virtual clock, and a cluster that does as it is told.

mod build;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use berth_engine::config::{PartitionConfig, QueueConfig};
use berth_engine::model::*;
use berth_engine::{Engine, Event, Options};
pub use build::*;

pub const START: Time = Time(1_800_000_000_000_000_000);

pub struct World {
    pub engine: Engine,
    pub now: Time,
    /// Everything that the engine has said.
    pub outputs: Vec<Output>,
    /// Whether each decision is answered as bound. Otherwise it stays in `in_flight`.
    pub binds: bool,
    /// Whether a pod that is asked to go does so at once.
    pub obeys: bool,
    pub in_flight: BTreeMap<Name, Decision>,
    /// Decided or bound.
    pub placed: BTreeMap<Name, Name>,
    pub waiting: BTreeMap<Name, (WaitReason, Arc<str>)>,
    pub applications: BTreeSet<Name>,
    policy: Policy,
}

impl World {
    /// With no queue file.
    pub fn new() -> Self {
        Self::with(Options::default(), PartitionConfig::default())
    }

    pub fn with_queues(children: impl IntoIterator<Item = QueueConfig>) -> Self {
        Self::with(Options::default(), queue_file(children))
    }

    pub fn si(children: impl IntoIterator<Item = QueueConfig>) -> Self {
        Self::with(Options { policy: Policy::SI, ..Options::default() }, queue_file(children))
    }

    pub fn with(options: Options, config: PartitionConfig) -> Self {
        let mut world = Self::loading(options, config);
        world.apply(Input::StateComplete);
        world
    }

    /// Has not been told that its state is complete.
    pub fn loading(options: Options, config: PartitionConfig) -> Self {
        Self {
            policy: options.policy,
            engine: Engine::new(options, Arc::new(config)),
            now: START,
            outputs: Vec::new(),
            binds: true,
            obeys: true,
            in_flight: BTreeMap::new(),
            placed: BTreeMap::new(),
            waiting: BTreeMap::new(),
            applications: BTreeSet::new(),
        }
    }

    /// The time this many seconds from now.
    pub fn after(&self, seconds: u64) -> Time {
        self.now + Duration::from_secs(seconds)
    }

    pub fn apply(&mut self, input: Input) {
        self.engine.apply(input, self.now);
    }

    pub fn node(&mut self, name: &str, cores: i64) {
        self.apply(Input::Node(Box::new(node(name, cores))));
    }

    pub fn nodes(&mut self, count: usize, cores: i64) {
        (1..=count).for_each(|index| self.node(&format!("n{index}"), cores));
    }

    pub fn application(&mut self, application: Application) {
        self.applications.insert(application.id.clone());
        self.apply(Input::AddApplication(Box::new(application)));
    }

    /// Adds an application that is named after its user.
    pub fn user(&mut self, user: &str, queue: &str) {
        self.application(Application { user: user.into(), ..application(user, queue) });
    }

    /// Adds its application too, if that is new.
    pub fn add(&mut self, pod: Pod) {
        if !pod.ask.application.is_empty() && !self.applications.contains(&pod.ask.application) {
            self.application(application(&pod.ask.application, &pod.queue));
        }
        self.placed.extend(pod.ask.node.clone().map(|node| (pod.ask.key.clone().into(), node)));
        self.apply(Input::Ask(pod.ask));
    }

    /// Copies named `NAME-0` and so on.
    pub fn add_many(&mut self, count: usize, pod: Pod) {
        (0..count)
            .for_each(|index| self.add(pod.clone().named(&format!("{}-{index}", pod.ask.key))));
    }

    pub fn declare(&mut self, gang: Gang) {
        self.apply(Input::Gang(Box::new(gang)));
    }

    pub fn finish(&mut self, name: &str) {
        let application =
            self.decisions().find(|it| it.key == name).map(|it| it.application.clone());
        self.release(application.unwrap_or_default(), name.into(), ReleaseKind::Stopped);
    }

    pub fn release(&mut self, application: Name, key: Name, kind: ReleaseKind) {
        self.placed.remove(&key);
        self.waiting.remove(&key);
        self.in_flight.remove(&key);
        self.apply(Input::Release { application, key: key.into(), kind });
    }

    pub fn answer(&mut self, name: &str, outcome: BindOutcome) {
        let decision = self.in_flight.remove(name).expect("a decision is in flight");
        if outcome != BindOutcome::Bound {
            self.placed.remove(name);
        }
        self.apply(Input::BindResult { decision: decision.id, key: decision.key, outcome });
    }

    /// Runs the engine until it has nothing more to do at this instant.
    pub fn settle(&mut self) {
        for _ in 0..100_000 {
            let more = self.engine.schedule(self.now, 1_024);
            let outputs = self.engine.take_outputs();
            if !more && outputs.is_empty() {
                return;
            }
            outputs.iter().for_each(|output| self.react(output));
            self.outputs.extend(outputs);
        }
        panic!("the engine never settles");
    }

    /// Lets time pass, stopping at each deadline on the way.
    pub fn wait(&mut self, seconds: u64) {
        let end = self.after(seconds);
        self.settle();
        while let Some(deadline) = self.engine.next_deadline().filter(|deadline| *deadline <= end) {
            assert!(
                deadline > self.now,
                "a deadline has passed and the engine does nothing about it"
            );
            self.now = deadline;
            self.settle();
        }
        self.now = end;
        self.settle();
    }

    fn react(&mut self, output: &Output) {
        match output {
            Output::Decision(decision) => {
                self.waiting.remove(decision.key.as_str());
                self.placed.insert(decision.key.clone().into(), decision.node.clone());
                if self.policy == Policy::SESSION {
                    let earlier =
                        self.in_flight.insert(decision.key.clone().into(), decision.clone());
                    assert!(earlier.is_none(), "{} has two decisions in flight", decision.key);
                    if self.binds {
                        self.answer(&decision.key, BindOutcome::Bound);
                    }
                }
            }
            Output::Release { key, kind: ReleaseKind::Stopped, .. } => {
                _ = self.placed.remove(key.as_str())
            }
            Output::Release { application, key, kind, .. } if self.obeys => {
                self.release(application.clone(), key.clone().into(), *kind);
            }
            Output::Waiting { key, reason, message, .. } => {
                _ = self.waiting.insert(key.clone().into(), (*reason, message.clone()))
            }
            _ => {}
        }
    }

    pub fn node_of(&self, name: &str) -> Option<&str> {
        self.placed.get(name).map(Name::as_str)
    }

    /// How many placed pods have a name that starts so.
    pub fn running(&self, prefix: &str) -> usize {
        self.placed.keys().filter(|name| name.starts_with(prefix)).count()
    }

    pub fn reason(&self, name: &str) -> Option<WaitReason> {
        self.waiting.get(name).map(|(reason, _)| *reason)
    }

    pub fn message(&self, name: &str) -> &str {
        self.waiting.get(name).map_or("", |(_, message)| message)
    }

    pub fn decisions(&self) -> impl Iterator<Item = &Decision> {
        self.outputs
            .iter()
            .filter_map(|output| if let Output::Decision(it) = output { Some(it) } else { None })
    }

    /// In the order in which they were asked to go.
    pub fn released(&self, wanted: ReleaseKind) -> Vec<&str> {
        let keys = self.outputs.iter().filter_map(|output| match output {
            Output::Release { key, kind, .. } if *kind == wanted => Some(key.as_str()),
            _ => None,
        });
        keys.collect()
    }

    pub fn evicted(&self) -> Vec<&str> {
        self.released(ReleaseKind::Preempted)
    }

    pub fn events(&self, reason: &str) -> Vec<&Event> {
        let events = self
            .outputs
            .iter()
            .filter_map(|output| if let Output::Event(it) = output { Some(it) } else { None });
        events.filter(|event| event.reason() == reason).collect()
    }
}
