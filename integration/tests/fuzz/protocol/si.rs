//! A resource manager that says anything, and confirms the core's releases at random.

use std::collections::BTreeSet;
use std::fmt::Debug;

use berth_proto::berth::v1 as pb;
use berth_proto::client::Connection;
use berth_proto::si::v1 as si;
use berth_proto::si::v1::node_info::ActionFromRm as Action;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Response, Status, Streaming};

use super::generator::{Generator, Schema};
use super::{assert_nothing_is_left, percent, queue_file, read_everything, scripts};
use crate::cores::fuzz_with_core;

const RM: &str = "rm";
/// The engine answers a request that names it, which shows that it has taken those before.
const MARKER: &str = "marker";

struct Lane<Q, R>(mpsc::UnboundedSender<Q>, Streaming<R>);

impl<Q: Debug, R> Lane<Q, R> {
    async fn open(
        call: impl AsyncFnOnce(UnboundedReceiverStream<Q>) -> Result<Response<Streaming<R>>, Status>,
    ) -> Self {
        let (requests, outgoing) = mpsc::unbounded_channel();
        Self(requests, call(outgoing.into()).await.unwrap().into_inner())
    }

    async fn exchange(&mut self, request: Q, marker: Q, is_answer: fn(&R) -> bool) -> Vec<R> {
        for each in [request, marker] {
            self.0.send(each).unwrap();
        }
        let mut all = Vec::new();
        while !all.last().is_some_and(is_answer) {
            all.push(self.1.message().await.unwrap().expect("the stream stays open"));
        }
        all
    }
}

struct Manager {
    nodes: Lane<si::NodeRequest, si::NodeResponse>,
    applications: Lane<si::ApplicationRequest, si::ApplicationResponse>,
    allocations: Lane<si::AllocationRequest, si::AllocationResponse>,
    application_ids: BTreeSet<String>,
    keys: BTreeSet<String>,
}

impl Manager {
    async fn send_nodes(&mut self, nodes: Vec<si::NodeInfo>) {
        let request = |nodes| si::NodeRequest { nodes, rm_id: RM.into() };
        let (node_id, action) = (MARKER.into(), Action::Create.into());
        let marker = si::NodeInfo { node_id, action, ..Default::default() };
        let is_answer = |it: &si::NodeResponse| {
            it.accepted.iter().any(|node| node.node_id == MARKER)
                || it.rejected.iter().any(|node| node.node_id == MARKER)
        };
        self.nodes.exchange(request(nodes), request(vec![marker]), is_answer).await;
    }

    async fn send_applications(&mut self, request: si::ApplicationRequest) {
        self.application_ids.extend(request.new.iter().map(|new| new.application_id.clone()));
        let userless =
            si::AddApplicationRequest { application_id: MARKER.into(), ..Default::default() };
        let marker = si::ApplicationRequest { new: vec![userless], ..Default::default() };
        let is_answer = |it: &si::ApplicationResponse| {
            it.rejected.iter().any(|app| app.application_id == MARKER)
        };
        let request = si::ApplicationRequest { rm_id: RM.into(), ..request };
        self.applications.exchange(request, marker, is_answer).await;
    }

    async fn send_allocations(
        &mut self,
        allocations: Vec<si::Allocation>,
        allocations_to_release: Vec<si::AllocationRelease>,
    ) -> Vec<si::AllocationResponse> {
        self.keys.extend(allocations.iter().map(|it| it.allocation_key.clone()));
        let releases = Some(si::AllocationReleasesRequest { allocations_to_release });
        let request = si::AllocationRequest { rm_id: RM.into(), allocations, releases };
        let orphan = si::Allocation {
            allocation_key: MARKER.into(),
            application_id: "nobody".into(),
            resource_per_alloc: Some([("vcore", 1)].into_iter().collect()),
            ..Default::default()
        };
        let marker = si::AllocationRequest { allocations: vec![orphan], ..Default::default() };
        let is_answer = |it: &si::AllocationResponse| {
            it.rejected_allocations.iter().any(|ask| ask.allocation_key == MARKER)
        };
        self.allocations.exchange(request, marker, is_answer).await
    }

    async fn remove_everything(&mut self) {
        let remove = std::mem::take(&mut self.application_ids).into_iter().map(|application_id| {
            si::RemoveApplicationRequest { application_id, ..Default::default() }
        });
        let remove = remove.collect();
        self.send_applications(si::ApplicationRequest { remove, ..Default::default() }).await;
        let foreign = std::mem::take(&mut self.keys)
            .into_iter()
            .map(|allocation_key| si::AllocationRelease { allocation_key, ..Default::default() });
        self.send_allocations(Vec::new(), foreign.collect()).await;
    }
}

async fn register(core: &Connection, generator: &mut Generator<'_>) -> bool {
    let (rm_id, config) = (RM.into(), queue_file(generator.rng));
    let request = si::RegisterResourceManagerRequest { rm_id, config, ..Default::default() };
    let outcome = core.si().register_resource_manager(request).await;
    let is_refusal =
        |it: &Status| it.code() == Code::InvalidArgument && !it.message().contains("panic");
    outcome.inspect_err(|status| assert!(is_refusal(status), "{status:?}")).is_ok()
}

/// Accepted means that it got as far as an allocation.
async fn run(core: &Connection, schema: &Schema, (opening, steps): (u64, Vec<u64>)) -> bool {
    let rng = &mut fastrand::Rng::with_seed(opening);
    let mut generator = Generator::new(schema, rng);
    if !register(core, &mut generator).await {
        return false;
    }
    let mut rm = Manager {
        nodes: Lane::open(async |it| core.si().update_node(it).await).await,
        applications: Lane::open(async |it| core.si().update_application(it).await).await,
        allocations: Lane::open(async |it| core.si().update_allocation(it).await).await,
        application_ids: BTreeSet::new(),
        keys: BTreeSet::new(),
    };
    let (mut confirmations, mut has_allocated) = (Vec::new(), false);
    for (step, seed) in (0..).zip(steps) {
        generator.rng.seed(seed);
        match if step < 6 { step } else { generator.rng.u32(..50) } {
            0..3 | 6..8 => {
                let mut nodes = generator.make::<si::NodeRequest>(".si.v1.NodeRequest").nodes;
                nodes.iter_mut().filter(|_| step < 6).for_each(|it| it.set_action(Action::Create));
                rm.send_nodes(nodes).await;
            }
            3..6 | 8..11 => rm.send_applications(generator.make(".si.v1.ApplicationRequest")).await,
            11 if percent(generator.rng, 20) => drop(register(core, &mut generator).await),
            12 => read_everything(core, &pb::Scope::default()).await,
            _ => {
                let request: si::AllocationRequest = generator.make(".si.v1.AllocationRequest");
                let mut releases = request.releases.unwrap_or_default().allocations_to_release;
                releases.extend(confirmations.drain(..).filter(|_| percent(generator.rng, 85)));
                for response in rm.send_allocations(request.allocations, releases).await {
                    has_allocated |= !response.new.is_empty();
                    confirmations.extend(response.released);
                }
            }
        }
    }
    read_everything(core, &pb::Scope::default()).await;
    rm.remove_everything().await;
    assert_nothing_is_left(core).await;
    has_allocated
}

#[test]
fn sequences() {
    let schema = Schema::load();
    fuzz_with_core(30, scripts(110), async |script, core| run(core, &schema, script).await);
}
