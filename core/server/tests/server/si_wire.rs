//! si.v1's numbers and types, which other programs have compiled in.

use std::collections::BTreeMap;

use berth_proto::DESCRIPTORS;
use berth_proto::si::v1 as si;
use prost::Message;
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto,
    FileDescriptorSet,
};

/// `NUMBER:NAME[:TYPE]`, where no type is a string and `*` is repeated. `!NUMBER` is reserved.
const MESSAGES: &str = "
RegisterResourceManagerRequest 1:rmID 2:version 3:policyGroup 4:buildInfo:map<string> 5:config 6:extraConfig:map<string>
RegisterResourceManagerResponse
AllocationRequest 2:releases:AllocationReleasesRequest 3:rmID 4:allocations:*Allocation !1
AllocationResponse 1:new:*Allocation 2:released:*AllocationRelease 5:rejectedAllocations:*RejectedAllocation !3 !4
Allocation 1:allocationKey 2:allocationTags:map<string> 5:resourcePerAlloc:Resource 6:priority:int32 8:nodeID 9:applicationID 10:partitionName 11:taskGroupName 12:placeholder:bool 14:originator:bool 15:preemptionPolicy:PreemptionPolicy !3 !7 !13
PreemptionPolicy 1:allowPreemptSelf:bool 2:allowPreemptOther:bool
AllocationReleasesRequest 1:allocationsToRelease:*AllocationRelease !2
AllocationRelease 1:partitionName 2:applicationID 4:terminationType:TerminationType 5:message 6:allocationKey !3 !7
RejectedAllocation 1:allocationKey 2:applicationID 3:reason
ApplicationRequest 1:new:*AddApplicationRequest 2:remove:*RemoveApplicationRequest 3:rmID
AddApplicationRequest 1:applicationID 2:queueName 3:partitionName 4:ugi:UserGroupInformation 5:tags:map<string> 6:executionTimeoutMilliSeconds:int64 7:placeholderAsk:Resource 8:gangSchedulingStyle
RemoveApplicationRequest 1:applicationID 2:partitionName
UserGroupInformation 1:user 2:groups:*string
ApplicationResponse 1:rejected:*RejectedApplication 2:accepted:*AcceptedApplication 3:updated:*UpdatedApplication
AcceptedApplication 1:applicationID
RejectedApplication 1:applicationID 2:reason
UpdatedApplication 1:applicationID 2:state 3:stateTransitionTimestamp:int64 4:message
NodeRequest 1:nodes:*NodeInfo 2:rmID
NodeInfo 1:nodeID 2:action:ActionFromRM 3:attributes:map<string> 4:schedulableResource:Resource !5 !6
NodeResponse 1:rejected:*RejectedNode 2:accepted:*AcceptedNode
AcceptedNode 1:nodeID
RejectedNode 1:nodeID 2:reason
Resource 1:resources:map<Quantity>
Quantity 1:value:int64";

fn si_file() -> FileDescriptorProto {
    let files = FileDescriptorSet::decode(DESCRIPTORS).unwrap().file;
    files.into_iter().find(|file| file.package() == "si.v1").unwrap()
}

fn last_part(name: &str) -> &str {
    name.rsplit('.').next().unwrap()
}

fn type_of(field: &FieldDescriptorProto, message: &DescriptorProto) -> String {
    let name = match field.r#type() {
        Type::Message | Type::Enum => last_part(field.type_name()).to_owned(),
        scalar => scalar.as_str_name().trim_start_matches("TYPE_").to_lowercase(),
    };
    match message.nested_type.iter().find(|entry| entry.name() == name) {
        Some(entry) => {
            assert_eq!(entry.field[0].r#type(), Type::String);
            format!("map<{}>", type_of(&entry.field[1], entry))
        }
        None if field.label() == Label::Repeated => format!("*{name}"),
        None => name,
    }
}

fn outline(message: &DescriptorProto) -> String {
    let fields = message.field.iter().map(|field| match type_of(field, message).as_str() {
        "string" => format!("{}:{}", field.number(), field.name()),
        other => format!("{}:{}:{other}", field.number(), field.name()),
    });
    let reserved = message.reserved_range.iter().flat_map(|range| range.start()..range.end());
    let parts = std::iter::once(message.name().to_owned()).chain(fields);
    parts.chain(reserved.map(|number| format!("!{number}"))).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_message_has_upstreams_fields_and_no_other() {
    let mut ours: Vec<String> = si_file().message_type.iter().map(outline).collect();
    let mut upstream: Vec<&str> = MESSAGES.trim().lines().collect();
    ours.sort();
    upstream.sort_unstable();
    assert_eq!(ours, upstream);
}

#[test]
fn enumerations_and_calls_are_upstreams() {
    let file = si_file();
    let values = |of: &EnumDescriptorProto| {
        let by_number: BTreeMap<_, _> =
            of.value.iter().map(|it| (it.number(), it.name())).collect();
        assert!(by_number.keys().copied().eq(0..by_number.len() as i32));
        by_number.into_values().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        values(&file.enum_type[0]),
        "UNKNOWN_TERMINATION_TYPE STOPPED_BY_RM TIMEOUT PREEMPTED_BY_SCHEDULER PLACEHOLDER_REPLACED"
    );
    let node = file.message_type.iter().find(|message| message.name() == "NodeInfo").unwrap();
    assert_eq!(
        values(&node.enum_type[0]),
        "UNKNOWN_ACTION_FROM_RM CREATE UPDATE DRAIN_NODE DECOMISSION DRAIN_TO_SCHEDULABLE CREATE_DRAIN"
    );

    assert_eq!(file.service[0].name(), "Scheduler");
    let calls = file.service[0].method.iter().map(|call| {
        assert_eq!(call.client_streaming(), call.server_streaming());
        let types = (last_part(call.input_type()), last_part(call.output_type()));
        (call.name(), types, call.client_streaming())
    });
    let registration = ("RegisterResourceManagerRequest", "RegisterResourceManagerResponse");
    assert_eq!(
        calls.collect::<Vec<_>>(),
        [
            ("RegisterResourceManager", registration, false),
            ("UpdateAllocation", ("AllocationRequest", "AllocationResponse"), true),
            ("UpdateApplication", ("ApplicationRequest", "ApplicationResponse"), true),
            ("UpdateNode", ("NodeRequest", "NodeResponse"), true),
        ]
    );
}

#[test]
fn an_older_clients_reserved_fields_are_passed_over() {
    let resource = b"\x0a\x0c\x0a\x05vcore\x12\x03\x08\xe8\x07";
    let allocation = [b"\x0a\x01k\x1a\x04uuid\x2a\x0e", &resource[..], b"\x4a\x03app"].concat();
    let request = [b"\x0a\x00\x1a\x02rm\x22\x1e", &allocation[..]].concat();
    assert_eq!(
        si::AllocationRequest::decode(&request[..]).unwrap(),
        si::AllocationRequest {
            rm_id: "rm".into(),
            allocations: vec![crate::support::ask("k", "app", 1)],
            releases: None,
        }
    );
}
