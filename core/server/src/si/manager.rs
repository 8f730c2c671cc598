//! Resource managers, whose streams stay open from one registration to the next.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use berth_engine::model::Name;
use dashmap::DashMap;
use dashmap::mapref::entry::Entry;
use tokio::sync::watch;
use tonic::{Code, Status};

use super::reply::{Lane, SiResponse};
use crate::Shared;
use crate::cluster::{ClusterState, Introduction};
use crate::convert::clipped;
use crate::outbox::{Outbox, Parcel};

#[derive(Default)]
pub(super) struct Managers {
    /// Only those whose registration stands, so the registry's limit bounds it.
    by_id: DashMap<Name, Arc<Manager>>,
    streams_opened: AtomicU64,
}

pub(super) struct Manager(watch::Sender<Routing>);

struct Routing {
    registration: Arc<Registration>,
    /// For each lane, its open streams, numbered in the order in which they were opened.
    streams: [BTreeSet<u64>; Lane::COUNT],
}

struct Registration {
    cluster: Arc<ClusterState>,
    outboxes: [Outbox; Lane::COUNT],
}

impl Managers {
    pub(super) async fn register(
        self: &Arc<Self>,
        shared: &Arc<Shared>,
        introduction: Introduction,
        queues: &str,
    ) -> Result<(), Status> {
        let (cluster, pump) = ClusterState::open(shared, introduction, queues).await?;
        let outboxes = std::array::from_fn(|_| Outbox::new(shared.limits.unread_replies));
        let registration = Arc::new(Registration { cluster, outboxes });
        self.install(&registration);
        let managers = self.clone();
        tokio::spawn(async move {
            pump.run(None, |parcel| registration.deliver(parcel)).await;
            registration.outboxes.iter().for_each(Outbox::clear);
            if !registration.is_replaced() {
                managers.by_id.remove_if(&registration.cluster.id, |_, manager| {
                    Arc::ptr_eq(&manager.0.borrow().registration, &registration)
                });
            }
        });
        Ok(())
    }

    fn install(&self, registration: &Arc<Registration>) {
        match self.by_id.entry(registration.cluster.id.clone()) {
            // Of two calls that race, the one that the registry took last stands.
            _ if registration.is_replaced() => {}
            Entry::Occupied(manager) => {
                manager.get().0.send_modify(|routing| routing.registration = registration.clone());
            }
            Entry::Vacant(vacancy) => {
                let routing =
                    Routing { registration: registration.clone(), streams: Default::default() };
                vacancy.insert(Arc::new(Manager(watch::Sender::new(routing))));
            }
        }
    }

    pub(super) fn find(&self, shared: &Shared, id: &str) -> Result<Arc<Manager>, Status> {
        self.by_id.get(id).map(|manager| manager.clone()).ok_or_else(|| {
            let mut message = format!("resource manager {:?} is not registered", clipped(id));
            if let Some(cause) =
                shared.registry.get(id).as_ref().and_then(|old| old.ending().cause())
            {
                message += &format!("; its registration ended because {}", cause.message());
            }
            Status::failed_precondition(message)
        })
    }

    pub(super) fn next_stream(&self) -> u64 {
        self.streams_opened.fetch_add(1, Ordering::Relaxed)
    }
}

impl Manager {
    pub(super) fn cluster(&self) -> Arc<ClusterState> {
        self.0.borrow().registration.cluster.clone()
    }

    pub(super) fn attach(self: &Arc<Self>, lane: Lane, stream: u64) -> Attachment {
        self.0.send_if_modified(|routing| routing.streams[lane as usize].insert(stream));
        Attachment { manager: self.clone(), routing: self.0.subscribe(), lane, stream }
    }
}

impl Registration {
    fn deliver(&self, parcel: Parcel) -> Result<(), Status> {
        let mut lanes: [Vec<_>; Lane::COUNT] = Default::default();
        let mut outputs = Vec::from(parcel.outputs);
        // Allocations are nearly everything, so they stay where they are.
        for output in outputs.extract_if(.., |output| Lane::of(output) != Some(Lane::Allocation)) {
            if let Some(lane) = Lane::of(&output) {
                lanes[lane as usize].push(output);
            }
        }
        if outputs.len() < outputs.capacity() / 4 {
            outputs.shrink_to_fit();
        }
        lanes[Lane::Allocation as usize] = outputs;
        for (outbox, outputs) in self.outboxes.iter().zip(lanes) {
            if !outputs.is_empty() {
                outbox.push(Parcel::of_outputs(parcel.partition.clone(), outputs))?;
            }
        }
        Ok(())
    }

    fn is_replaced(&self) -> bool {
        self.cluster.ending().cause().is_some_and(|cause| cause.code() == Code::Aborted)
    }
}

/// One open stream's place among its manager's.
pub(super) struct Attachment {
    manager: Arc<Manager>,
    routing: watch::Receiver<Routing>,
    lane: Lane,
    stream: u64,
}

impl Attachment {
    /// Waits until this is the newest stream of its kind and there is a reply.
    pub(super) async fn next<R: SiResponse>(&mut self) -> Result<R, Status> {
        loop {
            let (registration, is_newest) = {
                let routing = self.routing.borrow_and_update();
                let newest = routing.streams[self.lane as usize].last();
                (routing.registration.clone(), newest == Some(&self.stream))
            };
            let Registration { cluster, outboxes } = &*registration;
            let response =
                outboxes[self.lane as usize].next(|parcel| R::write(&cluster.id, parcel));
            tokio::select! {
                biased;
                _ = self.routing.changed() => continue,
                cause = cluster.ending().ended() => {
                    if !registration.is_replaced() {
                        return Err(cause);
                    }
                }
                response = response, if is_newest => return Ok(response),
            }
            // The registration that replaced this one is about to be installed.
            let _ = self.routing.changed().await;
        }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let lane = self.lane as usize;
        self.manager.0.send_if_modified(|routing| routing.streams[lane].remove(&self.stream));
    }
}
