//! One cluster of the fleet: a session, and the driver's own count of its nodes.

use anyhow::{Context, Result, bail};
use berth_proto::berth::v1::reply::Reply;
use berth_proto::berth::v1::update::Update;
use berth_proto::berth::v1::{self as pb};
use berth_proto::client::CoreAddress;
use berth_proto::si::v1 as si;
use fastrand::Rng;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use super::job::{Job, NAMESPACE, request};
use crate::check::Rule;
use crate::link::messages::{NODES_PER_MESSAGE, failure, label_key, node_name};
use crate::plan::{HOST, ZONE};

pub(super) const GPUS: i64 = 8;
const ZONES: u32 = 3;
/// One node in this many is tainted.
const TAINTED: u32 = 10;

pub(super) struct Member {
    pub(super) name: String,
    /// Holds no more than the cluster's first state, or one job's pods.
    batches: mpsc::UnboundedSender<pb::Batch>,
    replies: Streaming<pb::Replies>,
    free_gpus: Vec<i64>,
}

impl Member {
    /// Returns once the core has the cluster. Each node starts with none to all of its GPUs taken.
    pub(super) async fn join(
        core: &CoreAddress,
        hello: pb::Hello,
        nodes: u32,
        random: &mut Rng,
    ) -> Result<Self> {
        let (name, (batches, outgoing)) = (hello.cluster_id.clone(), mpsc::unbounded_channel());
        batches.send(pb::Batch { hello: Some(hello), ..Default::default() })?;
        let mut sessions = core.connect().await?.sessions();
        let replies = sessions.open(UnboundedReceiverStream::new(outgoing)).await;
        let free_gpus = (0..nodes).map(|_| random.i64(0..=GPUS)).collect();
        let mut member =
            Self { name, batches, replies: replies.map_err(failure)?.into_inner(), free_gpus };

        let tenant = |gpus| pb::Profile {
            resources: Some(request(gpus)),
            namespace: "tenants".into(),
            labels: [("app".into(), format!("tenant-{gpus}"))].into(),
            ..Default::default()
        };
        for first in (0..nodes).step_by(NODES_PER_MESSAGE) {
            let updates = (first..nodes).take(NODES_PER_MESSAGE).flat_map(|index| {
                let taken = GPUS - member.free_gpus[index as usize];
                let running =
                    ask(format!("tenant-{index}"), "", node_name(index), taken as u32 + 1);
                [node(index), running]
            });
            member.send((0..=GPUS).map(tenant).collect(), updates)?;
        }
        member.send(Vec::new(), [Update::StateComplete(pb::StateComplete {}), sync()])?;
        member.decisions().await?;
        Ok(member)
    }

    pub(super) fn free_gpus(&self) -> i64 {
        self.free_gpus.iter().sum()
    }

    pub(super) fn deploy(&self, job: &Job, replicas: u32) -> Result<()> {
        let application = Update::AddApplication(si::AddApplicationRequest {
            application_id: job.name.clone(),
            tags: [("namespace".into(), NAMESPACE.into())].into(),
            ..Default::default()
        });
        let pod = |index| ask(format!("{}-{index}", job.name), &job.name, String::new(), 1);
        let updates = [application].into_iter().chain((0..replicas).map(pod)).chain([sync()]);
        self.send(vec![job.profile()], updates)
    }

    /// Binds the pods that [`Self::deploy`] made, and gives the rule that the outcome breaks.
    pub(super) async fn bind(&mut self, job: &Job, replicas: u32) -> Result<Option<Rule>> {
        let decisions = self.decisions().await?;
        let mut broken = (decisions.len() != replicas as usize).then_some(Rule::Starved);
        for decision in &decisions {
            let index = decision.node.rsplit('-').next().and_then(|digits| digits.parse().ok());
            match index.and_then(|index: usize| self.free_gpus.get_mut(index)) {
                Some(free) if *free >= job.gpus => *free -= job.gpus,
                Some(_) => broken = Some(Rule::Capacity),
                None => broken = Some(Rule::Unknown),
            }
        }
        let bound = decisions.into_iter().map(|pb::Decision { id, key, .. }| {
            let outcome = pb::bind_result::Outcome::Bound.into();
            Update::BindResult(pb::BindResult { decision: id, key, outcome, ..Default::default() })
        });
        self.send(Vec::new(), bound)?;
        Ok(broken)
    }

    fn send(
        &self,
        profiles: Vec<pb::Profile>,
        updates: impl IntoIterator<Item = Update>,
    ) -> Result<()> {
        let updates = updates.into_iter().map(|it| pb::Update { update: Some(it) }).collect();
        let batch = pb::Batch { profiles, updates, ..Default::default() };
        self.batches.send(batch).ok().context("the core ended a session")
    }

    /// Those made before the answer to the next `Sync`.
    async fn decisions(&mut self) -> Result<Vec<pb::Decision>> {
        let mut decisions = Vec::new();
        while let Some(batch) = self.replies.message().await.map_err(failure)? {
            for reply in batch.replies {
                match reply.reply {
                    Some(Reply::Decision(decision)) => decisions.push(decision),
                    Some(Reply::Rejection(it)) => {
                        bail!("the core refused {}: {}", it.id, it.reason)
                    }
                    Some(Reply::Synced(_)) => return Ok(decisions),
                    _ => {}
                }
            }
        }
        bail!("the core ended a session")
    }
}

fn node(index: u32) -> Update {
    let name = node_name(index);
    let labels = [(HOST, name.clone()), (ZONE, format!("zone-{}", index % ZONES))];
    let effect = pb::TaintEffect::NoSchedule.into();
    let taint = pb::Taint { key: "spot".into(), value: String::new(), effect };
    let taints = (index % TAINTED == TAINTED - 1).then_some(taint).into_iter().collect();
    let room = [("vcore", 64_000), ("memory", 512 << 30), ("nvidia.com/gpu", GPUS), ("pods", 110)];
    Update::Node(pb::Node {
        name,
        allocatable: Some(room.into_iter().collect()),
        labels: Some(pb::Labels {
            labels: labels.map(|(key, value)| (label_key(key), value)).into(),
        }),
        taints: Some(pb::Taints { taints, ..Default::default() }),
        ..Default::default()
    })
}

fn ask(name: String, application: &str, node_id: String, profile: u32) -> Update {
    let (allocation_key, application_id) = (name.clone(), application.into());
    let allocation =
        si::Allocation { allocation_key, application_id, node_id, ..Default::default() };
    Update::Ask(pb::Ask { allocation: Some(allocation), profile, name, ..Default::default() })
}

fn sync() -> Update {
    Update::Sync(pb::Sync::default())
}
