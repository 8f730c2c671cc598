//! An si.v1 resource manager that keeps its three streams open.

use std::collections::VecDeque;

use berth_proto::client::Connection;
use berth_proto::si::v1 as si;
use berth_proto::si::v1::node_info::ActionFromRm as Action;
use berth_server::Core;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Response, Status, Streaming};

use super::{application, connect, cores, soon};

/// One two-way stream, and what it has answered so far.
pub struct Lane<Q, R> {
    requests: mpsc::UnboundedSender<Q>,
    pub responses: Streaming<R>,
    unclaimed: VecDeque<R>,
}

impl<Q, R> Lane<Q, R> {
    pub async fn open(
        call: impl AsyncFnOnce(UnboundedReceiverStream<Q>) -> Result<Response<Streaming<R>>, Status>,
    ) -> Self {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let responses = soon("a stream", call(outgoing.into())).await.unwrap().into_inner();
        Self { requests, responses, unclaimed: VecDeque::new() }
    }

    pub fn send(&self, request: Q) {
        // A stream that has failed says why when it is read.
        let _ = self.requests.send(request);
    }

    /// The next `count` entries of one of the responses' lists.
    pub async fn take<T>(&mut self, count: usize, list: fn(&mut R) -> &mut Vec<T>) -> Vec<T> {
        let mut taken = Vec::new();
        for at in 0.. {
            if at == self.unclaimed.len() {
                let response = soon(std::any::type_name::<T>(), self.responses.message()).await;
                self.unclaimed.push_back(response.unwrap().expect("the stream stays open"));
            }
            let entries = list(&mut self.unclaimed[at]);
            taken.extend(entries.drain(..entries.len().min(count - taken.len())));
            if taken.len() == count {
                break;
            }
        }
        taken
    }

    /// Whether all that has been read has been taken.
    pub fn has_nothing_else(&self) -> bool
    where
        R: Default + PartialEq,
    {
        self.unclaimed.iter().all(|response| *response == R::default())
    }
}

pub type Allocations = Lane<si::AllocationRequest, si::AllocationResponse>;

pub struct Manager {
    pub id: String,
    pub core: Connection,
    pub nodes: Lane<si::NodeRequest, si::NodeResponse>,
    pub applications: Lane<si::ApplicationRequest, si::ApplicationResponse>,
    pub allocations: Allocations,
}

pub async fn register(core: &Connection, id: &str, config: &str) -> Result<(), Status> {
    let request = si::RegisterResourceManagerRequest {
        rm_id: id.into(),
        config: config.into(),
        ..Default::default()
    };
    core.si().register_resource_manager(request).await.map(drop)
}

pub async fn allocation_stream(core: &Connection) -> Allocations {
    Lane::open(async |requests| core.si().update_allocation(requests).await).await
}

pub fn node(id: &str, action: Action, size: i64) -> si::NodeInfo {
    si::NodeInfo {
        node_id: id.into(),
        action: action.into(),
        attributes: Default::default(),
        schedulable_resource: cores(size),
    }
}

impl Manager {
    pub async fn register(core: &Core, id: &str, config: &str) -> Self {
        let core = connect(core).await;
        register(&core, id, config).await.unwrap();
        Self {
            id: id.into(),
            nodes: Lane::open(async |requests| core.si().update_node(requests).await).await,
            applications: Lane::open(async |it| core.si().update_application(it).await).await,
            allocations: allocation_stream(&core).await,
            core,
        }
    }

    /// With the node `n1` of this many cores, and the application `app`.
    pub async fn ready(core: &Core, id: &str, size: i64) -> Self {
        let mut manager = Self::register(core, id, "").await;
        manager.add_node(node("n1", Action::Create, size)).await;
        manager.add_application(application("app")).await;
        manager
    }

    pub fn send_nodes(&self, nodes: Vec<si::NodeInfo>) {
        self.nodes.send(si::NodeRequest { nodes, rm_id: self.id.clone() });
    }

    pub async fn add_node(&mut self, node: si::NodeInfo) {
        let id = node.node_id.clone();
        self.send_nodes(vec![node]);
        assert_eq!(self.nodes.take(1, |it| &mut it.accepted).await[0].node_id, id);
    }

    pub fn send_applications(&self, new: Vec<si::AddApplicationRequest>) {
        let rm_id = self.id.clone();
        self.applications.send(si::ApplicationRequest { new, remove: Vec::new(), rm_id });
    }

    pub async fn add_application(&mut self, application: si::AddApplicationRequest) {
        let id = application.application_id.clone();
        self.send_applications(vec![application]);
        assert_eq!(self.applications.take(1, |it| &mut it.accepted).await[0].application_id, id);
    }

    pub async fn states(&mut self, count: usize) -> Vec<String> {
        let updates = self.applications.take(count, |it| &mut it.updated).await;
        updates.into_iter().map(|update| update.state).collect()
    }

    pub fn request(&self, allocations: Vec<si::Allocation>) -> si::AllocationRequest {
        si::AllocationRequest { rm_id: self.id.clone(), allocations, releases: None }
    }

    pub fn ask(&self, allocations: Vec<si::Allocation>) {
        self.allocations.send(self.request(allocations));
    }

    pub fn release(&self, application: &str, key: &str, kind: si::TerminationType) {
        self.confirm(si::AllocationRelease {
            application_id: application.into(),
            allocation_key: key.into(),
            termination_type: kind.into(),
            ..Default::default()
        });
    }

    pub fn confirm(&self, release: si::AllocationRelease) {
        let releases = si::AllocationReleasesRequest { allocations_to_release: vec![release] };
        let request = self.request(Vec::new());
        self.allocations.send(si::AllocationRequest { releases: Some(releases), ..request });
    }

    /// The next allocations, each as `key@node`, sorted.
    pub async fn placed(&mut self, count: usize) -> Vec<String> {
        let new = self.allocations.take(count, |it| &mut it.new).await;
        let mut placed: Vec<_> =
            new.iter().map(|it| format!("{}@{}", it.allocation_key, it.node_id)).collect();
        placed.sort();
        placed
    }

    pub async fn released(&mut self, count: usize) -> Vec<si::AllocationRelease> {
        self.allocations.take(count, |it| &mut it.released).await
    }

    /// Asserts that the allocation stream has said, and is about to say, nothing but what was taken.
    pub async fn assert_quiet(&mut self) {
        // The engine itself rejects an unknown application, and schedules between the two rounds.
        for _ in 0..2 {
            self.ask(vec![super::ask("marker", "no-such-application", 1)]);
            let marker = self.allocations.take(1, |it| &mut it.rejected_allocations).await;
            assert_eq!(marker[0].allocation_key, "marker");
        }
        assert!(self.allocations.has_nothing_else(), "{:#?}", self.allocations.unclaimed);
    }
}
