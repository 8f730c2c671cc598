//! An engine's outputs, as si.v1 responses.

use std::mem::discriminant;

use berth_engine::model::{Decision, Output};
use berth_proto::si::v1 as si;
use prost::Message;

use crate::convert;
use crate::outbox::{MessageSize, Parcel};

/// The three kinds of stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    Allocation,
    Application,
    Node,
}

impl Lane {
    pub(super) const COUNT: usize = 3;

    /// `None` for what si.v1 has no words for.
    pub(super) fn of(output: &Output) -> Option<Self> {
        match output {
            Output::Decision(_) | Output::Release { .. } | Output::AskRejected { .. } => {
                Some(Self::Allocation)
            }
            Output::ApplicationAccepted { .. }
            | Output::ApplicationRejected { .. }
            | Output::ApplicationUpdated { .. } => Some(Self::Application),
            Output::NodeAccepted(_) | Output::NodeRejected { .. } => Some(Self::Node),
            _ => None,
        }
    }
}

pub(super) trait SiResponse: Default + Send + 'static {
    const LANE: Lane;

    /// Adds an output of this lane, and gives its encoded size.
    fn add(&mut self, output: Output, partition: &str) -> usize;

    /// Takes one response from the front of the parcel. A response's lists have no order between
    /// them, so it holds only one kind of output: a release never seems to follow the allocation
    /// that took its room.
    fn write(manager: &str, parcel: &mut Parcel) -> Self {
        let partition = format!("[{manager}]{}", parcel.partition);
        let kind = parcel.outputs.front().map(discriminant);
        let (mut response, mut size) = (Self::default(), MessageSize::default());
        while size.has_room()
            && let Some(output) =
                parcel.outputs.pop_front_if(|next| Some(discriminant(next)) == kind)
        {
            size.add(response.add(output, &partition));
        }
        response
    }
}

fn push<M: Message>(list: &mut Vec<M>, message: M) -> usize {
    let bytes = message.encoded_len();
    list.push(message);
    bytes
}

impl SiResponse for si::AllocationResponse {
    const LANE: Lane = Lane::Allocation;

    fn add(&mut self, output: Output, partition: &str) -> usize {
        match output {
            Output::Decision(decision) => push(&mut self.new, allocation(decision)),
            Output::Release { application, key, kind, message } => {
                let release = si::AllocationRelease {
                    partition_name: partition.into(),
                    application_id: application.into(),
                    termination_type: convert::termination_type(kind),
                    message,
                    allocation_key: key.into(),
                };
                push(&mut self.released, release)
            }
            Output::AskRejected { application, key, reason } => {
                let rejected = si::RejectedAllocation {
                    allocation_key: key.into(),
                    application_id: application.into(),
                    reason,
                };
                push(&mut self.rejected_allocations, rejected)
            }
            _ => 0,
        }
    }
}

/// Partition, tags and priority are left empty, as YuniKorn leaves them.
fn allocation(decision: Decision) -> si::Allocation {
    let (task_group_name, placeholder) = decision
        .extras
        .map(|extras| (extras.task_group.into(), extras.placeholder))
        .unwrap_or_default();
    si::Allocation {
        allocation_key: decision.key.into(),
        application_id: decision.application.into(),
        node_id: decision.node.into(),
        resource_per_alloc: decision.profile.map(|it| convert::resource_message(&it.request)),
        task_group_name,
        placeholder,
        originator: decision.originator,
        preemption_policy: Some(si::PreemptionPolicy {
            allow_preempt_self: decision.preemptible,
            allow_preempt_other: decision.may_preempt,
        }),
        ..si::Allocation::default()
    }
}

impl SiResponse for si::ApplicationResponse {
    const LANE: Lane = Lane::Application;

    fn add(&mut self, output: Output, _: &str) -> usize {
        match output {
            Output::ApplicationAccepted { id, .. } => {
                push(&mut self.accepted, si::AcceptedApplication { application_id: id.into() })
            }
            Output::ApplicationRejected { id, reason } => push(
                &mut self.rejected,
                si::RejectedApplication { application_id: id.into(), reason },
            ),
            Output::ApplicationUpdated { id, state, time, .. } => {
                push(&mut self.updated, convert::application_update(&id, state, time))
            }
            _ => 0,
        }
    }
}

impl SiResponse for si::NodeResponse {
    const LANE: Lane = Lane::Node;

    fn add(&mut self, output: Output, _: &str) -> usize {
        match output {
            Output::NodeAccepted(name) => {
                push(&mut self.accepted, si::AcceptedNode { node_id: name.into() })
            }
            Output::NodeRejected { name, reason } => {
                push(&mut self.rejected, si::RejectedNode { node_id: name.into(), reason })
            }
            _ => 0,
        }
    }
}
