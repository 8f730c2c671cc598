//! One cluster's session or registration: its identity, its partitions and how it ends.

mod accounts;
mod configure;
mod identity;
mod pump;

use std::sync::Arc;

use arc_swap::ArcSwap;
use berth_engine::config::PartitionConfig;
use berth_engine::model::{Labels, Name, Output, Taint, Time};
use berth_engine::{Cause, Event, ObjectKind, ObjectRef, Options, Policy, Snapshot};
use berth_federation::Admission;
use berth_proto::berth::v1 as pb;
use tokio::sync::{Mutex, mpsc};
use tonic::Status;

use self::configure::Configuration;
use self::configure::QueueChoice;
pub(crate) use self::pump::Pump;
use crate::accounting::Accounting;
use crate::convert::{Complaint, Invalid, clipped};
use crate::meters::Meters;
use crate::outbox::Parcel;
use crate::partition::{
    Command, Ending, Link, OperatorTaints, Partition, SyncPoint, name_or_default,
};
use crate::{Shared, clock, convert, lock};

/// On the real clock the pump never waits for a client, so this only has to cover its turn on the runtime.
const PARCELS_IN_TRANSIT: usize = 256;
/// On a virtual one it does, and all of these stay full.
const PARCELS_IN_STEP: usize = 8;

/// What a client says of itself when it connects.
#[derive(Default)]
pub(crate) struct Introduction {
    pub(crate) id: Name,
    pub(crate) uid: Name,
    pub(crate) epoch: u64,
    pub(crate) labels: Labels,
    pub(crate) taints: Vec<Taint>,
    pub(crate) options: Options,
    pub(crate) is_shadow: bool,
    pub(crate) virtual_time: Option<Time>,
    pub(crate) admission: Admission,
}

/// Outlives its session, as the last that was seen of the cluster.
pub(crate) struct ClusterState {
    /// For an observer, an id of the core's making.
    pub(crate) id: Name,
    /// The id that the client gave, which decides who may read this.
    pub(crate) owner: Name,
    pub(crate) uid: Name,
    pub(crate) epoch: u64,
    pub(crate) labels: Labels,
    pub(crate) taints: Vec<Taint>,
    /// An observer that readers can find by its owner's id.
    pub(crate) is_shadow: bool,
    /// Copied only if it changes while room is being counted.
    admission: std::sync::Mutex<Arc<Admission>>,
    pub(crate) accounts: Arc<Accounting>,
    /// Held while a checkpoint is made.
    checkpointing: Arc<Mutex<()>>,
    link: Link,
    partitions: ArcSwap<Vec<Arc<Partition>>>,
    configuration: Mutex<Configuration>,
}

impl ClusterState {
    /// Enters the registry, in place of the cluster's previous session. The caller runs the pump.
    pub(crate) async fn open(
        shared: &Arc<Shared>,
        introduction: Introduction,
        queues: &str,
    ) -> Result<(Arc<Self>, Pump), Status> {
        let choice = QueueChoice::parse(queues.to_owned()).await.map_err(|problems| {
            Status::invalid_argument(format!("the queue file is invalid: {}", clipped(&problems)))
        })?;
        for warning in choice.warnings() {
            tracing::warn!(cluster = ?introduction.id, ?warning, "the queue file has a doubtful setting");
        }
        let mut core_queues = shared.queues.clone();
        let configs = choice.configs(&core_queues.borrow_and_update());
        let room = introduction.virtual_time.map_or(PARCELS_IN_TRANSIT, |_| PARCELS_IN_STEP);
        let (parcels, transit) = mpsc::channel(room);
        let cluster = shared.registry.admit(&introduction, |id, taints| {
            let link = Link {
                options: introduction.options.clone(),
                virtual_time: introduction.virtual_time,
                taints,
                ending: Arc::new(Ending::new(&shared.shutdown)),
                meters: Arc::new(Meters::new(introduction.virtual_time.is_none())),
                max_objects: shared.limits.objects,
                parcels,
            };
            let start = |config: &Arc<PartitionConfig>| {
                Partition::start(config.clone(), link.clone()).map(Arc::new)
            };
            let partitions = configs.partitions.iter().map(start).collect::<Result<_, _>>()?;
            Ok(Self {
                id,
                owner: introduction.id.clone(),
                uid: introduction.uid.clone(),
                epoch: introduction.epoch,
                labels: introduction.labels.clone(),
                taints: introduction.taints.clone(),
                is_shadow: introduction.is_shadow,
                admission: Arc::new(introduction.admission.clone()).into(),
                accounts: Arc::default(),
                checkpointing: Arc::default(),
                partitions: ArcSwap::from_pointee(partitions),
                configuration: Mutex::new(Configuration::new(&choice, configs, link.virtual_time)),
                link,
            })
        })?;
        tracing::info!(cluster = ?cluster.id, epoch = cluster.epoch, "a cluster connected");
        tokio::spawn(cluster.clone().follow(core_queues));
        Ok((cluster.clone(), Pump::new(shared.clone(), cluster, transit)))
    }

    pub(crate) fn policy(&self) -> Policy {
        self.link.options.policy
    }

    /// An observer's mirror, which is no part of the fleet.
    pub(crate) fn is_private(&self) -> bool {
        self.link.options.observe_only
    }

    pub(crate) fn is_connected(&self) -> bool {
        !self.ending().has_ended()
    }

    pub(crate) fn last_seen(&self) -> Time {
        self.ending().time().unwrap_or_else(clock::now)
    }

    pub(crate) fn admission(&self) -> Arc<Admission> {
        lock(&self.admission).clone()
    }

    /// Takes in what a shared object says to admission.
    pub(crate) fn set_policy(
        &self,
        object: &pb::SharedObject,
        policy: &pb::AdmissionPolicy,
    ) -> Result<(), Invalid> {
        let (namespace, name) = (
            convert::name(&object.namespace, "namespace")?,
            convert::id(&object.name, "object name")?,
        );
        let (policy, mut admission) = (convert::policy(policy)?, lock(&self.admission));
        if !object.deleted {
            convert::at_most(
                admission.object_count(),
                self.link.max_objects,
                "admission policies",
            )?;
        }
        Arc::make_mut(&mut admission).update(namespace, name, policy, !object.deleted);
        Ok(())
    }

    pub(crate) fn ending(&self) -> &Arc<Ending> {
        &self.link.ending
    }

    pub(crate) fn meters(&self) -> &Meters {
        &self.link.meters
    }

    pub(crate) fn operator_taints(&self) -> &Arc<OperatorTaints> {
        &self.link.taints
    }

    pub(crate) fn partitions(&self) -> Arc<Vec<Arc<Partition>>> {
        self.partitions.load_full()
    }

    pub(crate) fn partition(&self, name: &str) -> Result<Arc<Partition>, Invalid> {
        let partitions = self.partitions.load();
        let found = partitions.iter().find(|partition| partition.is_named(name));
        found.cloned().ok_or_else(|| {
            let known: Vec<&str> = partitions.iter().map(|known| known.name.as_str()).collect();
            Invalid(format!(
                "there is no partition {}; the queue file has {}",
                clipped(name_or_default(name)),
                clipped(&known.join(", "))
            ))
        })
    }

    pub(crate) fn snapshot(&self, partition: &str) -> Option<Arc<Snapshot>> {
        self.partition(partition).ok()?.snapshot()
    }

    /// A snapshot that shows what was sent before this call, unless the engine is far behind.
    pub(crate) async fn fresh_snapshot(&self, partition: &str) -> Result<Arc<Snapshot>, Status> {
        let partition =
            self.partition(partition).map_err(|unknown| Status::not_found(unknown.0))?;
        let snapshot = partition.fresh_snapshot().await;
        snapshot.ok_or_else(|| Status::unavailable("the partition is still starting"))
    }

    /// Sends replies that no engine gives.
    pub(crate) async fn reply(&self, parcel: Parcel) {
        if parcel.len() > 0 {
            let _ = self.link.parcels.send(parcel).await;
        }
    }

    /// Warns of applications' malformed tags.
    pub(crate) async fn complain(&self, complaints: Vec<Complaint>) {
        for Complaint { application, message } in complaints {
            let regarding = ObjectRef::named(ObjectKind::Application, application);
            self.raise(regarding, Cause::InvalidDeclaration { message: message.into() }).await;
        }
    }

    /// Raises an event that no engine sees the cause of.
    async fn raise(&self, regarding: ObjectRef, cause: Cause) {
        let time = self.configuration.lock().await.now();
        let event = Output::Event(Event { time, regarding, cause });
        self.reply(Parcel::of_outputs(Name::default(), vec![event])).await;
    }

    /// Has every partition finish what it was sent. With no request, the session then ends.
    pub(crate) async fn sync(&self, request: Option<pb::Sync>, partition: Name) {
        // Holding the lock keeps a reload from stopping a partition that is still awaited.
        let mut configuration = self.configuration.lock().await;
        configuration.advance_to(Time(request.unwrap_or_default().advance_to));
        let partitions = self.partitions();
        let point = Arc::new(SyncPoint::new(request, partition, partitions.len()));
        for partition in partitions.iter() {
            partition.send(Command::Sync(point.clone())).await;
        }
    }
}
