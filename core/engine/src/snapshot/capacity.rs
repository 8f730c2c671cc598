//! How many more copies of a pod a cluster could really run.

use std::sync::Arc;

use super::Snapshot;
use crate::cluster::{Cluster, FlavorQuota, FreeRoom, ReplicaIndex, words};
use crate::ids::PodId;
use crate::model::{Application, Name, Profile, Resources, kubernetes_name};
use crate::opaque::OpaqueSend;
use crate::queue::QueueState;
use crate::queue::headroom::{Destination, ExpectedUsage};
use crate::resource::{Size, Totals};

/// Kubernetes supports no more pods in a cluster, and each copy that is placed takes work.
const MAX_COPIES: u32 = 150_000;
/// Where copies must be tried one by one, this bounds how long one count keeps others waiting.
const MAX_TRIED: u32 = 10_000;

/// A pod that is still to be created, and who will submit it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Template {
    pub profile: Arc<Profile>,
    pub application: Name,
    /// The queue asked for. Empty leaves it to the placement rules.
    pub queue: Name,
    pub user: Name,
    pub groups: Vec<Name>,
    /// Its replicas may be in any namespace, not only the profile's.
    pub any_namespace: bool,
}

/// The pods that look like a template's replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replicas {
    pub placed: u32,
    /// Those of `placed` that ask for exactly what the template does.
    pub identical: u32,
    pub waiting: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fit {
    pub copies: u32,
    /// What stops more from fitting. Empty if enough do.
    pub shortage: String,
}

/// A private overlay on a snapshot, in which pods that are expected take their room.
#[derive(Default)]
pub struct CapacityEstimator {
    cluster: OpaqueSend<Cluster>,
    queues: OpaqueSend<QueueState>,
    expected: Vec<ExpectedUsage>,
    next_pod: u32,
    free: FreeRoom,
    replicas: ReplicaIndex,
}

impl Snapshot {
    pub fn node_count(&self) -> u32 {
        self.cluster.present_count() as u32
    }
}

impl CapacityEstimator {
    /// Forgets what was assumed. It costs about as much as differs from the last snapshot.
    pub fn reset(&mut self, snapshot: &Snapshot) {
        self.cluster.restart_from(&snapshot.cluster, &mut self.free);
        *self.queues = snapshot.queues.clone();
        self.expected.clear();
        self.next_pod = snapshot.cluster.first_unused_pod().0;
        self.replicas.follow(&snapshot.cluster);
    }

    /// Among the snapshot's pods. A replica carries all the template's labels and asks for no less
    /// than it, which allows for injected sidecars. Without labels, it asks for exactly the same.
    pub fn replicas(&mut self, template: &Template) -> Replicas {
        let Profile { request: wanted, namespace, labels, .. } = &*template.profile;
        let mut replicas = Replicas::default();
        let Some(requests) = self.replicas.carrying(labels) else { return replicas };
        let is_larger = |request: &Resources| {
            request != wanted
                && wanted.iter().all(|(name, amount)| request.get(name).unwrap_or(0) >= amount)
        };
        let larger = (!labels.is_empty()).then_some(requests).into_iter().flatten();
        let larger = larger.filter(|(request, _)| is_larger(request));
        for (request, namespaces) in requests.get_key_value(wanted).into_iter().chain(larger) {
            let own = namespaces.iter().filter(|it| template.any_namespace || it.0 == namespace);
            for (_, [placed, waiting]) in own {
                replicas.placed += placed;
                replicas.identical += if request == wanted { *placed } else { 0 };
                replicas.waiting += waiting;
            }
        }
        replicas
    }

    /// Places up to `copies` where the scheduler would, and charges them. Returns how many fitted.
    pub fn assume(&mut self, template: &Template, copies: u32) -> u32 {
        let size = self.cluster.resources_mut().size(&template.profile.request);
        let (allowed, _) = self.quota(template, &size);
        let flavors = self.flavor_quota(template);
        let placed = self.place_copies(template, flavors, 0, copies.min(allowed));
        let position = self.destination(template).ok().map(|destination| {
            let known = self.expected.iter().position(|(known, _)| *known == destination);
            known.unwrap_or_else(|| {
                self.expected.push((destination, Totals::default()));
                self.expected.len() - 1
            })
        });
        for pod in (self.next_pod..self.next_pod + placed).map(PodId) {
            let Some(node) = self.cluster.node_of(pod) else { continue };
            self.free.load_changed(&self.cluster, node);
            if let Some(position) = position {
                self.expected[position].1.add(&self.cluster.charge_on(pod, node));
            }
        }
        self.next_pod += placed;
        placed
    }

    /// How many more copies pass every filter and limit, without preemption. Unless resources
    /// alone decide, the count stops at `enough`.
    pub fn fit(&mut self, template: &Template, enough: u32) -> Fit {
        let probe = PodId(self.next_pod);
        self.cluster.add_pod(probe, &template.profile, 0);
        let size = self.cluster.size_of(probe).clone();
        let nodes = self.cluster.admitted(probe).clone();
        let other_rules = self.cluster.other_rules(probe);
        let (allowed, limit) = self.quota(template, &size);
        let by_resources = narrow(self.free.copies(&self.cluster, &size, &nodes));
        let on_nodes = if other_rules.is_empty() || by_resources == 0 {
            by_resources
        } else if let Some(copies) = self.cluster.copies_unplaced(probe, &nodes, &self.free, enough)
        {
            copies
        } else {
            self.count_copies(template, None, enough.min(by_resources))
        };
        let flavors = self.flavor_quota(template).filter(|_| self.cluster.has_flavors(probe));
        let most = enough.min(on_nodes).min(allowed).min(MAX_TRIED);
        let in_flavors = flavors.map(|quota| self.count_copies(template, Some(quota), most));
        self.cluster.remove_pod(probe);

        let copies = in_flavors.unwrap_or(on_nodes.min(allowed));
        let eligible = nodes.count_ones(..);
        let shortage = if copies >= enough {
            String::new()
        } else if eligible == 0 {
            "no node is schedulable and passes the selectors and taints".into()
        } else if copies < most {
            "the limits on flavors bar the nodes that have room".into()
        } else if copies < on_nodes.min(allowed) {
            "no more are counted of a pod under limits on flavors".into()
        } else if allowed <= on_nodes {
            limit
        } else if on_nodes == by_resources {
            let scarcest = self.free.scarcest(&self.cluster, &size, &nodes);
            let name =
                scarcest.map_or("room", |id| kubernetes_name(self.cluster.resources().name(id)));
            format!(
                "short of {name} on {eligible} eligible node{}",
                if eligible == 1 { "" } else { "s" }
            )
        } else if on_nodes == MAX_TRIED {
            format!("no more are counted of a pod with rules on {}", words::list(other_rules))
        } else {
            format!("the rules on {} bar the nodes that have room", words::list(other_rules))
        };
        Fit { copies, shortage }
    }

    /// The most copies that the nodes' sizes would allow if every other pod left.
    pub fn ceiling(&mut self, template: &Template) -> u32 {
        let probe = PodId(self.next_pod);
        self.cluster.add_pod(probe, &template.profile, 0);
        let nodes = self.cluster.candidates(probe);
        let copies = self.cluster.copies_on_empty(self.cluster.size_of(probe), &nodes);
        self.cluster.remove_pod(probe);
        narrow(copies)
    }

    /// The copies take the ids from `next_pod + skip` on.
    fn place_copies(
        &mut self,
        template: &Template,
        flavors: Option<FlavorQuota>,
        skip: u32,
        most: u32,
    ) -> u32 {
        self.cluster.set_flavor_quota(flavors);
        let mut placed = 0;
        while placed < most.min(MAX_COPIES) {
            let pod = PodId(self.next_pod + skip + placed);
            self.cluster.add_pod(pod, &template.profile, 0);
            let Some(node) = self.cluster.choose(pod, None) else {
                self.cluster.remove_pod(pod);
                break;
            };
            self.cluster.place(pod, node);
            placed += 1;
        }
        self.cluster.set_flavor_quota(None);
        placed
    }

    /// Places copies beside the probe, one by one, and takes them away again.
    fn count_copies(
        &mut self,
        template: &Template,
        flavors: Option<FlavorQuota>,
        most: u32,
    ) -> u32 {
        let placed = self.place_copies(template, flavors, 1, most.min(MAX_TRIED));
        (1..=placed).for_each(|copy| self.cluster.remove_pod(PodId(self.next_pod + copy)));
        placed
    }

    /// What the queues leave of each flavor. `None` if they bound none.
    fn flavor_quota(&mut self, template: &Template) -> Option<FlavorQuota> {
        self.cluster.flavors().first()?;
        let (at, flavors) = (self.destination(template).ok()?, self.cluster.flavors().to_vec());
        FlavorQuota::of(&flavors, |flavor| {
            let mut unit = Size::default();
            unit.add(flavor.id, 1);
            let resources = self.cluster.resources_mut();
            self.queues.headroom(&at, &unit, &self.expected, resources).map(|(left, _)| left as i64)
        })
    }

    fn destination(&self, template: &Template) -> Result<Destination, String> {
        self.queues.destination(&Application {
            id: template.application.clone(),
            queue: template.queue.clone(),
            user: template.user.clone(),
            groups: template.groups.clone(),
            tags: [("namespace", template.profile.namespace.clone())].into_iter().collect(),
            ..Application::default()
        })
    }

    /// How many copies the queues allow, and why no more.
    fn quota(&mut self, template: &Template, size: &Size) -> (u32, String) {
        let unlimited = (u32::MAX, String::new());
        match self.destination(template) {
            Ok(at) => {
                (self.queues.headroom(&at, size, &self.expected, self.cluster.resources_mut()))
                    .map_or(unlimited, |(copies, queue)| {
                        (narrow(copies), format!("a limit of queue {queue}"))
                    })
            }
            // Pods that name no queue may well be meant for another scheduler.
            Err(_) if template.queue.is_empty() => unlimited,
            Err(why) => (0, why),
        }
    }
}

fn narrow(copies: u64) -> u32 {
    copies.try_into().unwrap_or(u32::MAX)
}
