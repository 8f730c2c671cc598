//! Likely values for each field. They are few, so that messages refer to one another.

use prost_types::FieldDescriptorProto;
use prost_types::field_descriptor_proto::{Label, Type};

/// A message's name and a field's.
pub type Place<'a> = (&'a str, &'a str);

/// Separated by spaces, so that a leading space adds the empty string.
pub fn words(place: Place<'_>) -> &'static str {
    match place {
        (_, "partition" | "partitionName" | "cluster_id" | "queues") => "",
        ("Requirement" | "Taint" | "Toleration", "key") | (_, "topology_key") => "zone host role",
        ("Taint" | "Toleration", "value") | (_, "values") => "a b 1 n1",
        (_, "key" | "allocationKey" | "disrupted_pods") | ("Ask", "name") => {
            "p1 p2 p3 p4 p5 p6 p7 p8 p9 p10 p11 p12"
        }
        ("Node", "name") | (_, "node" | "nodeID" | "remove_node") => "n1 n2 n3 n4",
        (_, "nominated_node" | "required_node" | "selected_node") => "n1 n2 n3 n4",
        ("Allocation", "applicationID") => " a1 a1 a2 a2 a3 a3",
        (_, "applicationID") => "a1 a2 a3",
        ("Gang", "id") | (_, "gang" | "remove_gang") => "g1 g2",
        ("TaskGroup", "name") | (_, "taskGroupName") => " t1 t1 t2",
        (_, "namespace" | "namespaces") => "a a b",
        (_, "queueName" | "queue") => " root.a root.b root.people.x root",
        (_, "user") => "sue bob eve",
        (_, "groups") => "dev ops",
        (_, "gangSchedulingStyle") => "Soft Hard",
        (_, "uid" | "owner_uid") => "    u1 u2",
        (_, "access_modes") => "ReadWriteOnce ReadWriteOncePod ReadWriteMany",
        (_, "cluster_name") => "east west",
        (_, "ip" | "protocol" | "attributes_class") => "",
        _ => "a b n1",
    }
}

pub fn numbers(place: Place<'_>) -> &'static [i64] {
    match place {
        ("Quantity", _) => &[0, 500, 1_000, 1_000, 2_000, 3_000, 6_000],
        (_, "priority") => &[-1, 0, 0, 5, 100],
        (_, "weight") => &[-100, -1, 1, 50],
        (_, "profile") => &[0, 1, 1, 2, 3],
        (_, "timeout_millis" | "executionTimeoutMilliSeconds") => &[0, 1, 3, 5_000],
        _ => &[0, 1, 1, 2, 2, 3],
    }
}

/// A map's keys, with the values of those that hold text.
pub fn entries(place: Place<'_>) -> &'static [(&'static str, &'static str)] {
    match place {
        ("Resource", _) => &[("vcore", ""), ("vcore", ""), ("vcore", ""), ("gpu", "")],
        (_, "weights") => &[("east", ""), ("west", "")],
        (_, "limits") => &[("a", ""), ("b", "")],
        (_, "tags") => &[
            ("namespace", "a"),
            ("namespace", "b"),
            ("namespace", "c"),
            ("namespace.parentqueue", "root.people"),
            ("namespace.resourcequota", r#"{"resources":{"vcore":{"value":3000}}}"#),
            ("namespace.resourceguaranteed", r#"{"resources":{"vcore":{"value":1000}}}"#),
            ("namespace.resourcemaxapps", "1"),
            ("application.create.force", "true"),
            ("yunikorn.apache.org/creationTime", "1700000000"),
        ],
        (_, "allocationTags") => &[
            ("foreign", "static"),
            ("creationTime", "1700000000"),
            ("yunikorn.apache.org/requiredNode", "n1"),
            ("kubernetes.io/meta/namespace", "a"),
            ("kubernetes.io/label/role", "a"),
        ],
        _ => &[("zone", "a"), ("zone", "b"), ("host", "n1"), ("host", "1"), ("role", "a")],
    }
}

/// How often a field is there, in percent.
pub fn presence(place: Place<'_>, field: &FieldDescriptorProto) -> u32 {
    match place {
        ("Allocation", "nodeID" | "placeholder" | "allocationTags") => 25,
        ("Ask", "gang") => 40,
        ("Ask", "allocation" | "profile" | "name") => 100,
        ("Ask", _) => 6,
        ("Profile", "resources" | "namespace" | "labels") => 95,
        ("Profile", "required_features") => 1,
        ("Profile", _) => 10,
        ("Node", "taints" | "cordoned") | (_, "releases" | "remove" | "placeholderAsk") => 20,
        ("PreemptionPolicy", _) => 75,
        _ if field.r#type() == Type::Bool => 25,
        _ if field.r#type() == Type::Message || field.label() == Label::Repeated => 92,
        _ if field.proto3_optional() => 50,
        _ => 100,
    }
}

/// How often one of a `oneof` is chosen, against the others.
pub fn weight(place: Place<'_>) -> usize {
    match place {
        ("Update", "ask") => 24,
        ("Update", "node" | "object") => 6,
        ("Update", "add_application" | "release" | "gang") => 4,
        _ => 1,
    }
}
