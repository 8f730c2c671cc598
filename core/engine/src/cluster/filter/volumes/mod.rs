//! Claims, the volumes behind them, and disks named in the pod.

mod attach;
mod binding;
mod by_node;
mod explain;
mod migration;
mod plan;
mod reason;
mod requests;
mod stocked;
mod storage;

use std::sync::Arc;

use plan::{VolumeCheck, VolumePlan};
use requests::ClaimUsers;
use stocked::Stocked;
use storage::{Changes, Part, Storage};

use crate::cluster::framework::{ClusterEvent, Coupling, Filter, NodeRule};
use crate::cluster::index::Context;
use crate::cluster::sleepers::{Sleepers, Topic};
use crate::cluster::state::{Shape, members};
use crate::ids::{NodeId, PodId, ShapeId};
use crate::model::{Assignment, Profile, Rules, SharedObject};

/// New storage that serves more nodes than this has its class's sleepers searched for afresh.
const MAX_NODES_TO_NAME: usize = 32;

#[derive(Default)]
pub(crate) struct Volumes {
    storage: Storage,
    stocked: Stocked,
    users: ClaimUsers,
    /// A fork does not know the claims' users, so it keeps the shapes that it inherits.
    is_fork: bool,
    /// The plan made last, which the next call usually wants again. Any change drops it.
    last_plan: Option<(Arc<Shape>, VolumePlan)>,
}

fn has_volumes(shape: &Shape) -> bool {
    !shape.rules.claims.is_empty() || !shape.rules.disks.is_empty()
}

impl Filter for Volumes {
    type Check<'a> = VolumeCheck<'a>;

    fn node_rule(_: &Rules) -> impl NodeRule {}

    fn coupling(_: &Rules) -> Coupling<'_> {
        Coupling::default()
    }

    fn generalise(&self, profile: &Profile, rules: &mut Arc<Rules>) {
        self.users.generalise(&self.storage, profile, rules);
    }

    fn fork(&self) -> Self {
        Self { storage: self.storage.clone(), is_fork: true, ..Self::default() }
    }

    #[inline]
    fn observe(&mut self, cx: Context, event: ClusterEvent, sleepers: &mut Sleepers) {
        match event {
            ClusterEvent::Placed(it) if has_volumes(it.shape) => {
                self.storage.mount(it, cx.state.profile_of(it.pod));
                self.stocked.recheck(cx, &self.storage, it.node);
                self.mounts_changed(cx, it.pod, sleepers);
                // A disk that is attached already counts against no limit.
                if !it.shape.rules.disks.is_empty() {
                    sleepers.node_eased(it.node);
                }
            }
            ClusterEvent::Removed(it) if has_volumes(it.shape) => {
                let changes = self.storage.unmount(it, cx.state.profile_of(it.pod));
                self.announce(cx, &changes, sleepers);
                self.mounts_changed(cx, it.pod, sleepers);
                sleepers.node_eased(it.node);
            }
            ClusterEvent::NodeChanged { node, came_or_went } => {
                self.last_plan = None;
                self.stocked.recheck(cx, &self.storage, node);
                let users = self.storage.users.on(node).iter().filter(|_| came_or_went);
                for pod in Vec::from_iter(users.copied()) {
                    self.mounts_changed(cx, pod, sleepers);
                }
            }
            ClusterEvent::PodAdded(pod, profile) if !self.is_fork => {
                self.users.add(pod, profile, |other| sleepers.rekey(other));
            }
            ClusterEvent::PodRemoved(profile) => self.users.remove(profile),
            ClusterEvent::InGang(pod, in_gang) => {
                let has_claims = !cx.state.pod_shape(pod).rules.claims.is_empty();
                self.storage.set_in_gang(pod, in_gang && has_claims);
            }
            ClusterEvent::Placed(_)
            | ClusterEvent::Removed(_)
            | ClusterEvent::NodeResized(_)
            | ClusterEvent::Settled(_)
            | ClusterEvent::Terminating(..)
            | ClusterEvent::PodAdded(..)
            | ClusterEvent::Reshaped(..)
            | ClusterEvent::ShapeAdded(..)
            | ClusterEvent::ShapeRemoved(..)
            | ClusterEvent::NamespaceChanging(_)
            | ClusterEvent::TopologiesDropped => {}
        }
    }

    fn store(&mut self, cx: Context, object: &SharedObject, sleepers: &mut Sleepers) -> bool {
        let changes = self.storage.update(object);
        self.last_plan = None;
        self.announce(cx, &changes, sleepers);
        !changes.parts.is_empty() || !changes.nodes.is_empty()
    }

    #[inline]
    fn prepare<'a>(&'a mut self, cx: Context<'a>, shape: ShapeId) -> Option<VolumeCheck<'a>> {
        let shape = cx.state.shape(shape);
        has_volumes(shape).then(|| self.check(cx, shape))
    }

    #[inline]
    fn assign(&mut self, cx: Context, pod: PodId, node: NodeId, assignment: &mut Assignment) {
        let Some(check) = self.prepare(cx, cx.state.shape_of(pod)) else { return };
        let choices = binding::choose(check.storage, &check.plan.unbound, cx.state.node(node));
        assignment.volumes = choices.unwrap_or_default();
        let names = || check.shape.rules.claims.iter().zip(&cx.state.profile_of(pod).rules.claims);
        for choice in &mut assignment.volumes {
            if let Some((_, own)) = names().find(|(general, _)| general.name == choice.claim) {
                choice.claim = own.name.clone();
            }
        }
    }
}

impl Volumes {
    /// Whether the shape needs a free volume, and no node has one that is large enough.
    pub(crate) fn are_exhausted(&mut self, cx: Context, shape: ShapeId) -> bool {
        self.prepare(cx, shape).is_some_and(|check| check.plan.is_exhausted)
    }

    /// Out of line, so that a pod with no volumes pays nothing for it.
    #[inline(never)]
    fn check<'a>(&'a mut self, cx: Context<'a>, shape: &'a Arc<Shape>) -> VolumeCheck<'a> {
        let storage = &self.storage;
        self.last_plan.take_if(|(planned, _)| !Arc::ptr_eq(planned, shape));
        let (_, plan) = self.last_plan.get_or_insert_with(|| {
            let plan = VolumePlan::new(cx.state, storage, shape);
            plan.stock_needed().for_each(|class| self.stocked.follow(cx, storage, class));
            (shape.clone(), plan)
        });
        VolumeCheck { storage, stocked: &self.stocked, shape, plan }
    }

    /// Names the sleepers that a change could help. Storage that is taken helps none.
    fn announce(&mut self, cx: Context, changes: &Changes, sleepers: &mut Sleepers) {
        for part in &changes.parts {
            sleepers.topic_changed(Topic::of(part));
            if let Part::Claim(claim) = part {
                self.users.only_user(claim).into_iter().for_each(|pod| sleepers.rekey(pod));
            }
        }
        let present = changes.nodes.iter().filter_map(|name| cx.find_node(name));
        present.for_each(|node| sleepers.node_eased(node));
        for (class, nodes) in &changes.offers {
            self.stocked.offer(cx, class, nodes.as_ref());
            let topic = Topic::of(Part::Class(class.clone()));
            if sleepers.is_watched(topic) {
                let nodes = nodes.as_ref().map(|nodes| cx.reached(nodes));
                match nodes.filter(|it| it.count_ones(..) <= MAX_NODES_TO_NAME) {
                    Some(nodes) => members(&nodes).for_each(|node| sleepers.node_eased(node)),
                    None => sleepers.topic_changed(topic),
                }
            }
        }
    }

    /// Follows a pod that has begun or stopped using its claims.
    fn mounts_changed(&mut self, cx: Context, pod: PodId, sleepers: &mut Sleepers) {
        self.last_plan = None;
        let claims = requests::keys(cx.state.profile_of(pod));
        claims.for_each(|claim| sleepers.topic_changed(Topic::of(Part::Claim(claim))));
    }
}
