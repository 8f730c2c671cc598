//! An engine's outputs, as berth.v1 replies.

use berth_engine::model::{AppState, Charge, Decision, Name, Output, ReleaseKind, WaitReason};
use berth_proto::berth::v1 as pb;
use berth_proto::berth::v1::rejection::Kind;
use berth_proto::berth::v1::reply::Reply;
use berth_proto::si::v1 as si;
use prost::Message;
use prost::encoding::message;

use crate::outbox::{MessageSize, Parcel};
use crate::{clock, convert};

/// The number of the field `Replies.replies`.
const REPLIES: u32 = 3;
/// What a decision or an event takes on the wire, with room to spare.
const USUAL_REPLY_BYTES: usize = 192;

/// Encodes one `Replies` from the front of the parcel. `None` is the end of the session.
pub(super) fn write(parcel: &mut Parcel) -> Option<Vec<u8>> {
    if parcel.is_last {
        return None;
    }
    let mut bytes = Vec::with_capacity(USUAL_REPLY_BYTES * MessageSize::expected_replies(parcel));
    let (partition, trace) = (parcel.partition.to_string(), parcel.trace.to_message());
    pb::Replies { partition, trace, ..pb::Replies::default() }.encode_raw(&mut bytes);
    // Every pod may get these, so each is written over the last, to spare its allocations.
    let [mut decision, mut event, mut charged] = [
        Reply::Decision(pb::Decision::default()),
        Reply::Event(pb::Event::default()),
        Reply::Charged(pb::Charged::default()),
    ]
    .map(wrap);
    let mut size = MessageSize::default();
    while size.has_room() && parcel.len() > 0 {
        let before = bytes.len();
        match parcel.outputs.pop_front() {
            Some(Output::Decision(made))
                if let Some(Reply::Decision(message)) = &mut decision.reply =>
            {
                write_decision(made, message);
                message::encode(REPLIES, &decision, &mut bytes);
            }
            Some(Output::Event(raised)) if let Some(Reply::Event(message)) = &mut event.reply => {
                convert::write_event(&raised, message);
                message::encode(REPLIES, &event, &mut bytes);
            }
            Some(Output::Charged { key, charge })
                if let Some(Reply::Charged(message)) = &mut charged.reply =>
            {
                write_charge(&key, &charge, message);
                message::encode(REPLIES, &charged, &mut bytes);
            }
            output => match output.map_or_else(|| parcel.answers.pop_front(), rare_reply) {
                Some(reply) => message::encode(REPLIES, &wrap(reply), &mut bytes),
                None => continue,
            },
        }
        size.add(bytes.len() - before);
    }
    Some(bytes)
}

fn wrap(reply: Reply) -> pb::Reply {
    pb::Reply { reply: Some(reply) }
}

/// Gives the reply for an output that few pods get.
fn rare_reply(output: Output) -> Option<Reply> {
    Some(match output {
        Output::Withdrawal { decision, key } => {
            Reply::Withdrawal(pb::Withdrawal { decision, key: key.into() })
        }
        Output::Waiting { key, reason, message, pinning_claims } => Reply::Waiting(pb::Waiting {
            key: key.into(),
            reason: wait_reason(reason).into(),
            message: message.as_ref().into(),
            pinning_claims: pinning_claims.into_iter().map(String::from).collect(),
        }),
        Output::Nomination { key, node } => {
            Reply::Nomination(pb::Nomination { key: key.into(), node: or_empty(node) })
        }
        Output::Release { application, key, kind, message } => {
            let reply =
                if kind == ReleaseKind::PastBudget { Reply::DeleteVictim } else { Reply::Evict };
            reply(si::AllocationRelease {
                partition_name: String::new(),
                application_id: application.into(),
                termination_type: convert::termination_type(kind),
                message,
                allocation_key: key.into(),
            })
        }
        Output::AskRejected { key, reason, .. } => rejection(Kind::Ask, &key, reason),
        Output::NodeRejected { name, reason } => rejection(Kind::Node, &name, reason),
        Output::GangRejected { id, reason } => rejection(Kind::Gang, &id, reason),
        Output::ApplicationRejected { id, reason } => rejection(Kind::Application, &id, reason),
        Output::ApplicationAccepted { id, queue } => {
            status(convert::application_update(&id, AppState::New, clock::now()), queue)
        }
        Output::ApplicationUpdated { id, queue, state, time } => {
            status(convert::application_update(&id, state, time), queue)
        }
        Output::PlacementNote { id, outdated, queue_ignored } => {
            let (application, queue_ignored) = (id.into(), queue_ignored.unwrap_or_default());
            Reply::PlacementNote(pb::PlacementNote { application, outdated, queue_ignored })
        }
        Output::AbsentMembers { gang, group, count } => Reply::AbsentMembers(pb::AbsentMembers {
            gang: gang.into(),
            group: group.into(),
            count,
        }),
        Output::Verdict { key, node, fits, reasons, depends_on_order } => {
            Reply::Verdict(pb::Verdict {
                key: key.into(),
                node: or_empty(node),
                fits,
                reasons,
                depends_on_order,
            })
        }
        Output::NodeAccepted(_)
        | Output::Decision(_)
        | Output::Event(_)
        | Output::Charged { .. } => return None,
    })
}

fn write_decision(decision: Decision, message: &mut pb::Decision) {
    let pb::Decision {
        id,
        key,
        application,
        node,
        node_uid,
        gang,
        gang_decisions,
        devices,
        volumes,
    } = message;
    *id = decision.id;
    decision.key.as_str().clone_into(key);
    decision.application.as_str().clone_into(application);
    decision.node.as_str().clone_into(node);
    decision.node_uid.as_str().clone_into(node_uid);
    gang.clear();
    devices.clear();
    volumes.clear();
    *gang_decisions = 0;
    if let Some(extras) = decision.extras {
        gang.push_str(&extras.gang);
        *gang_decisions = extras.gang_decisions;
    }
    let Some(assignment) = decision.assignment else { return };
    devices.extend(assignment.devices.iter().filter_map(convert::device_choice_message));
    volumes.extend(assignment.volumes.iter().map(|choice| pb::VolumeChoice {
        claim: choice.claim.as_str().into(),
        volume: or_empty(choice.volume.clone()),
    }));
}

fn write_charge(key: &str, Charge { resources, flavors }: &Charge, message: &mut pb::Charged) {
    key.clone_into(&mut message.key);
    let amounts = || resources.iter().map(|(name, amount)| (name.as_str(), amount));
    if !message.resources.iter().map(|(name, amount)| (name.as_str(), *amount)).eq(amounts()) {
        message.resources = amounts().map(|(name, amount)| (name.into(), amount)).collect();
    }
    message.flavor = flavors.join("+");
}

fn wait_reason(reason: WaitReason) -> pb::waiting::Reason {
    use pb::waiting::Reason;
    match reason {
        WaitReason::Unschedulable => Reason::Unschedulable,
        WaitReason::QuotaExceeded => Reason::QuotaExceeded,
        WaitReason::WaitingForGang => Reason::WaitingForGang,
        WaitReason::WaitingInLine => Reason::WaitingInLine,
        WaitReason::Rejected => Reason::Rejected,
        WaitReason::Unsupported => Reason::Unsupported,
    }
}

fn status(update: si::UpdatedApplication, queue: Name) -> Reply {
    Reply::Application(pb::ApplicationStatus { update: Some(update), queue: queue.into() })
}

pub(super) fn rejection(kind: Kind, id: &str, reason: String) -> Reply {
    Reply::Rejection(pb::Rejection { kind: kind.into(), id: id.into(), reason })
}

fn or_empty(name: Option<Name>) -> String {
    name.map(String::from).unwrap_or_default()
}
