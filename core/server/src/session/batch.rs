//! Hands a batch to its partition, in order with the updates that concern the whole session.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_engine::model::{DeviceRequests, Input, Name};
use berth_proto::berth::v1 as pb;
use berth_proto::berth::v1::rejection::Kind;
use berth_proto::berth::v1::reply::Reply;
use berth_proto::berth::v1::update::Update;
use foldhash::{HashMap, HashMapExt};
use prost::bytes::Bytes;
use prost::{DecodeError, Message};
use tonic::Status;
use tracing::Span;

use super::update::{self, Profiles};
use crate::Shared;
use crate::cluster::ClusterState;
use crate::convert::{self, Complaint};
use crate::outbox::Parcel;
use crate::partition::{Command, Partition};
use crate::trace::Trace;

/// The number of the field `Batch.updates`.
const UPDATES: u32 = 4;
/// No fewer than a shim puts in a batch.
const RESERVED_INPUTS: usize = 4_096;

/// A `pb::Batch` whose updates are still encoded, to be read one at a time.
pub(super) struct Batch {
    pub(super) head: Head,
    encoded: Bytes,
}

/// The other fields.
#[derive(Message)]
pub(super) struct Head {
    #[prost(message, optional, tag = "1")]
    pub(super) hello: Option<pb::Hello>,
    #[prost(string, tag = "2")]
    partition: String,
    #[prost(message, repeated, tag = "3")]
    profiles: Vec<pb::Profile>,
    #[prost(btree_map = "string, string", tag = "5")]
    trace: BTreeMap<String, String>,
}

impl Batch {
    pub(super) fn read(encoded: Bytes) -> Result<Self, Status> {
        Ok(Self { head: Head::decode(&*encoded).map_err(malformed)?, encoded })
    }
}

fn malformed(error: DecodeError) -> Status {
    Status::internal(error.to_string())
}

/// Fails if an update is not protobuf. `requests` are those of the session's latest claim.
pub(super) async fn dispatch(
    shared: &Shared,
    cluster: &Arc<ClusterState>,
    Batch { head: batch, encoded }: Batch,
    requests: &mut Arc<DeviceRequests>,
) -> Result<(), Status> {
    let updates: Result<Vec<&[u8]>, _> = berth_proto::items(&encoded, UPDATES).collect();
    let updates = updates.map_err(malformed)?;
    let mut trace = Trace::from_message(&batch.trace);
    let mut span = Span::none();
    if !trace.is_empty() {
        span = tracing::info_span!("core.batch", cluster = ?cluster.id, updates = updates.len());
        trace.continue_in(&span);
    }
    let mut dispatcher = Dispatcher {
        cluster,
        partition: convert::clipped(&batch.partition).into(),
        profiles: Profiles::new(&batch.profiles),
        trace,
        span,
    };
    dispatcher.profiles.requests = requests.clone();
    let mut rest = updates.iter();
    while rest.len() > 0 {
        match dispatcher.apply(&mut rest).await? {
            Some(Barrier::Sync(sync)) => {
                cluster.sync(Some(sync), dispatcher.partition.clone()).await
            }
            Some(Barrier::Configure(queues)) => {
                let configured = cluster.configure(queues, &shared.queues).await;
                dispatcher.answer(vec![Reply::Configured(configured)]).await;
            }
            Some(Barrier::Audit) => dispatcher.audit().await,
            None => {}
        }
    }
    *requests = dispatcher.profiles.requests;
    Ok(())
}

/// An update that is for the server, and so must wait for the engine's inputs before it.
enum Barrier {
    Sync(pb::Sync),
    Configure(String),
    Audit,
}

impl Barrier {
    fn of(update: &pb::Update) -> Option<Self> {
        match &update.update {
            Some(Update::Sync(sync)) => Some(Self::Sync(*sync)),
            Some(Update::Configure(configure)) => Some(Self::Configure(configure.queues.clone())),
            Some(Update::Audit(_)) => Some(Self::Audit),
            _ => None,
        }
    }
}

struct Dispatcher<'a> {
    cluster: &'a Arc<ClusterState>,
    /// As the client spells it.
    partition: Name,
    profiles: Profiles,
    trace: Trace,
    span: Span,
}

/// What the updates between two barriers come to.
#[derive(Default)]
struct Run {
    inputs: Vec<Input>,
    rejections: Vec<Reply>,
    complaints: Vec<Complaint>,
    wants_checkpoint: bool,
}

impl Dispatcher<'_> {
    /// Passes on the updates up to the next barrier, and returns that.
    async fn apply(
        &mut self,
        rest: &mut std::slice::Iter<'_, &[u8]>,
    ) -> Result<Option<Barrier>, Status> {
        let partition = self.cluster.partition(&self.partition);
        let (mut run, mut barrier, mut is_empty) = (Run::default(), None, true);
        let mut update = pb::Update::default();
        while let Some(encoded) = rest.next() {
            decode_over(&mut update, encoded).map_err(malformed)?;
            barrier = Barrier::of(&update);
            if barrier.is_some() {
                break;
            }
            if std::mem::take(&mut is_empty) {
                run.inputs.reserve(RESERVED_INPUTS.min(1 + rest.len()));
            }
            match &partition {
                // The past goes after the nodes, and before anything is scheduled.
                Ok(partition)
                    if matches!(update.update, Some(Update::StateComplete(_)))
                        && self.cluster.accounts.is_used() =>
                {
                    self.send(partition, &mut run).await;
                    self.cluster.open_accounts().await;
                    run.inputs.push(Input::StateComplete);
                }
                Ok(_) => self.read(&mut update, &mut run),
                Err(unknown) => run.rejections.push(update::rejection(&update, unknown)),
            }
        }
        match &partition {
            _ if is_empty => {}
            Ok(partition) => {
                self.send(partition, &mut run).await;
                match run.wants_checkpoint {
                    true => self.cluster.checkpoint().await,
                    false => self.cluster.catch_up_accounts().await,
                }
            }
            Err(_) => {
                self.cluster.missed(&self.partition).await;
                self.answer(run.rejections).await;
            }
        }
        Ok(barrier)
    }

    fn read(&mut self, update: &mut pb::Update, run: &mut Run) {
        let news = match &mut update.update {
            Some(Update::Ledger(ledger)) => ledger.update.take(),
            _ => None,
        };
        let mut reject = |invalid| run.rejections.push(update::rejection(update, &invalid));
        if let Some(news) = news {
            run.wants_checkpoint |= matches!(news, pb::ledger_update::Update::Checkpoint(_));
            return self.cluster.accounts.note(news).unwrap_or_else(reject);
        }
        if let Some(Update::Object(object)) = &update.update
            && let Some(policy) = &object.admission
        {
            self.cluster.set_policy(object, policy).unwrap_or_else(&mut reject);
            if object.body.is_none() {
                return;
            }
        }
        match self.profiles.input(update, &mut run.complaints) {
            Ok(input) => run.inputs.push(input),
            Err(invalid) => reject(invalid),
        }
    }

    /// Hands over what the run has so far.
    async fn send(&self, partition: &Partition, run: &mut Run) {
        let Run { mut inputs, mut rejections, complaints, wants_checkpoint } = std::mem::take(run);
        run.wants_checkpoint = wants_checkpoint;
        rejections.extend(reject_duplicate_keys(&mut inputs));
        self.answer(rejections).await;
        self.cluster.complain(complaints).await;
        let (trace, span) = (self.trace.clone(), self.span.clone());
        partition.send(Command::Apply { inputs, trace, span }).await;
    }

    async fn audit(&self) {
        match self.cluster.partition(&self.partition) {
            Ok(partition) => partition.send(Command::Audit).await,
            Err(_) => self.answer(vec![Reply::Books(pb::Books::default())]).await,
        }
    }

    async fn answer(&self, answers: Vec<Reply>) {
        let parcel = Parcel::of_answers(self.partition.clone(), answers);
        self.cluster.reply(Parcel { trace: self.trace.clone(), ..parcel }).await;
    }
}

/// Decodes an update into the one before it. Updates about pods come in runs of one kind, which so
/// share their allocations.
fn decode_over(update: &mut pb::Update, encoded: &[u8]) -> Result<(), DecodeError> {
    match &mut update.update {
        Some(Update::Ask(ask)) if ask.allocation.is_some() => {
            let mut allocation = ask.allocation.take();
            allocation.iter_mut().for_each(Message::clear);
            ask.clear();
            ask.allocation = allocation;
        }
        Some(Update::BindResult(result)) => result.clear(),
        Some(Update::Release(release)) => release.clear(),
        other => *other = None,
    }
    update.merge(encoded)?;
    let key = match &update.update {
        Some(Update::Ask(pb::Ask { allocation: Some(it), .. })) => &it.allocation_key,
        Some(Update::BindResult(result)) => &result.key,
        Some(Update::Release(release)) => &release.allocation_key,
        _ => return Ok(()),
    };
    // It may be only the blank that was left above.
    if key.is_empty() {
        *update = pb::Update::decode(encoded)?;
    }
    Ok(())
}

/// Takes out each ask whose key has stood for another pod. One pod may change twice in a batch.
fn reject_duplicate_keys(inputs: &mut Vec<Input>) -> Vec<Reply> {
    let asks = inputs.iter().filter(|input| matches!(input, Input::Ask(_))).count();
    let mut names = HashMap::with_capacity(asks);
    let mut duplicates = BTreeMap::new();
    for (position, input) in inputs.iter().enumerate().filter(|_| asks > 1) {
        match input {
            Input::Ask(ask) => {
                let first = *names.entry(&ask.key).or_insert(&ask.name);
                if *first != ask.name {
                    let reason = format!("duplicate key: pod {first} has it too");
                    duplicates
                        .insert(position, super::reply::rejection(Kind::Ask, &ask.key, reason));
                }
            }
            Input::Release { key, .. } => _ = names.remove(key),
            _ => {}
        }
    }
    if !duplicates.is_empty() {
        let mut positions = 0..;
        inputs.retain(|_| positions.next().is_none_or(|at| !duplicates.contains_key(&at)));
    }
    duplicates.into_values().collect()
}
