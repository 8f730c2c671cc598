//! Driving a core over berth.v1, as a shim does: every decision is answered with a bind.

mod batch;
mod devices;
mod wire;

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};
use berth_proto::RawCodec;
use berth_proto::berth::v1 as pb;
use berth_proto::client::Connection;
use berth_proto::si::v1::TerminationType;
use futures::StreamExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use self::wire::Reply;
use super::messages::{self, ask_of, failure, node_of};
use super::{Bulletin, Command, Link, News};
use crate::check::Entry;
use crate::plan::Plan;

/// Each becomes one batch, and is encoded only when the stream can take it.
enum Outgoing {
    Command(Command),
    /// Claims to allocate and decisions to confirm, each with its ask, and victims to give up.
    Answers {
        allocated: Vec<(u32, pb::DeviceAllocation)>,
        bound: Vec<(u64, u32)>,
        evicted: Vec<(u32, TerminationType)>,
    },
}

pub(crate) async fn open(
    core: &Connection,
    cluster_id: &str,
    queues: String,
    plan: Arc<Plan>,
) -> Result<Link> {
    let hello = pb::Hello {
        cluster_id: cluster_id.into(),
        // No real cluster has this UID, so the core refuses us before it would fence one off.
        cluster_uid: format!("load-{cluster_id}"),
        cluster_taints: vec![pb::Taint::no_schedule(berth_proto::LOAD_TAINT)],
        queues,
        identity_verified: true,
        version: env!("CARGO_PKG_VERSION").into(),
        ..pb::Hello::default()
    };
    let (outgoing, queued) = mpsc::unbounded_channel();
    let opening = futures::stream::iter(batch::opening(hello, plan.clone()));
    let encoding = plan.clone();
    let rest = UnboundedReceiverStream::new(queued).map(move |next| batch::encode(&encoding, next));
    let replies = core.open_session(opening.chain(rest), RawCodec).await.map_err(failure)?;
    let (bulletins, news) = mpsc::unbounded_channel();
    let answers = outgoing.downgrade();
    tokio::spawn(async move {
        if let Err(error) = read(&plan, replies, &answers, &bulletins).await {
            let _ = bulletins.send(Err(error));
        }
    });
    let commands = Box::new(move |command| drop(outgoing.send(Outgoing::Command(command))));
    Ok(Link { commands, news, settles: true, reports_events: false })
}

async fn read(
    plan: &Plan,
    mut stream: Streaming<bytes::Bytes>,
    answers: &mpsc::WeakUnboundedSender<Outgoing>,
    bulletins: &mpsc::UnboundedSender<Bulletin>,
) -> Result<()> {
    while let Some(message) = stream.message().await.map_err(failure)? {
        let time = Instant::now();
        let mut news = Vec::new();
        let (mut allocated, mut bound, mut evicted) = (Vec::new(), Vec::new(), Vec::new());
        for reply in wire::replies(&message) {
            let item = match reply? {
                Reply::Decision(made) => match (ask_of(plan, &made.key), node_of(plan, &made.node))
                {
                    (Some(ask), Some(node)) => {
                        for allocation in made.devices.into_iter().filter_map(|it| it.allocation) {
                            news.extend(
                                allocation
                                    .devices
                                    .iter()
                                    .map(|it| News::Fact(devices::entry(plan, it))),
                            );
                            allocated.push((ask, allocation));
                        }
                        bound.push((made.id, ask));
                        News::Fact(Entry::Placed { ask, node })
                    }
                    _ => News::Fact(Entry::Unknown),
                },
                Reply::Evict(release) => {
                    let ask = ask_of(plan, release.allocation_key.as_bytes());
                    evicted.extend(ask.map(|ask| (ask, release.termination_type())));
                    News::Fact(ask.map_or(Entry::Unknown, Entry::Evicted))
                }
                Reply::Rejection(rejection) => rejected(plan, *rejection)?,
                Reply::Synced(_) => News::Settled,
            };
            news.push(item);
        }
        if let Some(answers) = answers.upgrade().filter(|_| bound.len() + evicted.len() > 0) {
            let _ = answers.send(Outgoing::Answers { allocated, bound, evicted });
        }
        let _ = bulletins.send(Ok((time, news)));
    }
    bail!("the core ended the session")
}

fn rejected(plan: &Plan, rejection: pb::Rejection) -> Result<News> {
    let kind = rejection.kind();
    let pb::Rejection { id, reason, .. } = rejection;
    match messages::ask_of(plan, id.as_bytes()) {
        Some(ask) if kind == pb::rejection::Kind::Ask => Ok(News::Rejected { ask, reason }),
        _ => bail!("the core rejected {id}: {reason}"),
    }
}
