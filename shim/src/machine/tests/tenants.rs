//! Tenants that relabel, forge records and mistype keys, while cores and shims restart.

use std::collections::BTreeMap;

use berth_proto::si::v1 as si;

use super::bench::*;

const CHARGE: &str = "berth.dev/charge";
const PODS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
const NAMESPACES: [&str; 2] = ["red", "blue"];

/// A queue's full path, and a user.
type Payer = (String, String);

/// A pod as the API server has it, and what it must be charged to.
struct Stored {
    object: Value,
    payer: Payer,
    is_faulty: bool,
    is_bound: bool,
}

struct World {
    bench: Bench,
    dice: fastrand::Rng,
    pods: BTreeMap<&'static str, Stored>,
    has_bad_quota: [bool; 2],
    /// What the core has been told.
    applications: BTreeMap<String, Payer>,
    asks: BTreeMap<String, pb::Ask>,
}

fn tenant_of(pod: &str) -> usize {
    usize::from(pod > "c")
}

impl World {
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.dice.usize(..choices.len())]
    }

    /// Creates the pod, or gives it other labels and annotations.
    fn edit(&mut self, name: &'static str) {
        let (queue, user) = (self.pick(&["x", "y", "z"]), self.pick(&["sue", "bob"]));
        let fault = self.pick(&["key", "user", "gang", "", "", "", "", ""]);
        let info = if fault == "user" { user.into() } else { json!({"user": user}).to_string() };
        let labels = json!({
            "queue": queue,
            "applicationId": self.dice.bool().then_some("job"),
            "kueue.x-k8s.io/pod-group-name": (fault == "gang").then_some(name),
        });
        let annotations = json!({
            "yunikorn.apache.org/user.info": info,
            "berth.dev/moveable": (fault == "key").then_some("true"),
            "kueue.x-k8s.io/pod-group-total-count": (fault == "gang").then_some("many"),
        });
        let namespace = NAMESPACES[tenant_of(name)];
        let metadata =
            json!({"namespace": namespace, "labels": labels, "annotations": annotations});
        let old = self.pods.remove(name);
        let object =
            old.as_ref().map_or_else(|| annotated(pod(name), json!({})), |it| it.object.clone());
        let mut object = merged(object, json!({"metadata": metadata}));
        let stored = match old.filter(|it| it.is_bound) {
            Some(old) => Stored { object, ..old },
            None => {
                // Admission guards the record only once the pod is bound.
                let asked = json!({"application": "x", "user": "x"});
                let forged =
                    json!({"version": 1, "application": "x", "queue": "root.free", "asked": asked});
                let forged = self.dice.bool().then(|| forged.to_string());
                object = annotated(object, json!({CHARGE: forged}));
                let payer = (format!("root.{queue}"), user.into());
                Stored { object, payer, is_faulty: !fault.is_empty(), is_bound: false }
            }
        };
        self.bench.apply(stored.object.clone());
        self.pods.insert(name, stored);
    }

    fn apply_namespace(&mut self, tenant: usize) {
        let quota = json!({"cpu": if self.has_bad_quota[tenant] { "lots" } else { "9" }});
        let annotation = json!({"yunikorn.apache.org/namespace.quota": quota.to_string()});
        let namespace = object(Kind::Namespace, NAMESPACES[tenant], json!({}));
        self.bench.apply(annotated(namespace, annotation));
    }

    fn is_held(&self, name: &str) -> bool {
        !self.asks[name].faults.is_empty() || !self.asks[name].quota_fault.is_empty()
    }

    fn bind(&mut self, name: &'static str) {
        self.bench.decide(name, "n1");
        let charge = self.bench.run_for(0).into_iter().find_map(|(_, write)| match write {
            Write::Bind { charge, .. } => Some(charge),
            _ => None,
        });
        let stored = self.pods.get_mut(name).unwrap();
        let record = json!({CHARGE: charge.expect("a bind")});
        stored.object = annotated(on("n1", stored.object.clone()), record);
        stored.is_bound = true;
        self.bench.apply(stored.object.clone());
    }

    fn restart_shim(&mut self) {
        self.bench = Bench::unlisted(Mode::Schedule, |_| {});
        self.bench.apply(node("n1"));
        (0..NAMESPACES.len()).for_each(|tenant| self.apply_namespace(tenant));
        let mut objects = Vec::from_iter(self.pods.values().map(|it| it.object.clone()));
        self.dice.shuffle(&mut objects);
        objects.into_iter().for_each(|object| self.bench.apply(object));
        self.bench.listed();
        self.restart_core();
    }

    fn restart_core(&mut self) {
        (self.applications, self.asks) = Default::default();
        self.bench.connect();
    }

    fn step(&mut self) {
        let name = self.pick(&PODS);
        let is_pending = self.pods.get(name).is_some_and(|it| !it.is_bound);
        match self.dice.u8(..12) {
            0..5 => self.edit(name),
            5..8 if is_pending && !self.is_held(name) => self.bind(name),
            8 if self.pods.remove(name).is_some() => {
                self.bench.delete(name);
                self.asks.remove(name);
            }
            9 => {
                self.has_bad_quota[tenant_of(name)] = self.dice.u8(..3) == 0;
                self.apply_namespace(tenant_of(name));
            }
            10 => self.restart_core(),
            11 => self.restart_shim(),
            _ => {}
        }
        self.bench.updates().into_iter().for_each(|update| self.hear(update));
    }

    /// Plays a core whose one rule is `provided`.
    fn hear(&mut self, update: Update) {
        match update {
            Update::AddApplication(it) => {
                let charged = it.tags.get("application.charged.queue").cloned();
                let queue = charged.unwrap_or_else(|| format!("root.{}", it.queue_name));
                let (application_id, user) = (it.application_id, it.ugi.unwrap().user);
                self.applications.insert(application_id.clone(), (queue.clone(), user));
                let update = Some(si::UpdatedApplication { application_id, ..Default::default() });
                self.bench.reply(Reply::Application(pb::ApplicationStatus { update, queue }));
            }
            Update::Ask(ask) => {
                self.asks.insert(ask.name.clone(), ask);
            }
            _ => {}
        }
    }

    fn check(&self, at: &str) {
        for (name, stored) in &self.pods {
            let is_unreadable = stored.is_faulty || self.has_bad_quota[tenant_of(name)];
            let must_wait = is_unreadable && !stored.is_bound;
            assert_eq!(self.is_held(name), must_wait, "promise 6: {name} {at}");
            let application = &self.asks[*name].allocation.as_ref().unwrap().application_id;
            if !must_wait {
                assert_eq!(self.applications[application], stored.payer, "promise 5: {name} {at}");
            }
        }
    }
}

#[test]
fn hostile_tenants_move_no_charge_and_only_what_cannot_be_read_waits() {
    let count = std::env::var("BERTH_SEEDS").ok().and_then(|it| it.parse().ok());
    for seed in 0..count.unwrap_or(20) {
        let (pods, has_bad_quota, applications, asks) = Default::default();
        let (bench, dice) = (Bench::new(), fastrand::Rng::with_seed(seed));
        let mut world = World { bench, dice, pods, has_bad_quota, applications, asks };
        world.restart_shim();
        for step in 0..100 {
            world.step();
            world.check(&format!("at seed {seed}, step {step}"));
        }
    }
}
