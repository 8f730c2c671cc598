//! The top of the file, and each partition's own settings.

use berth_engine::config::{NodeOrder, NodePolicy, PartitionConfig};
use berth_text::yaml::Node;

use super::fields::{Fields, Located};
use super::problem::{Report, quote, suggestion};
use super::queue::TreeReader;
use super::{flavors, guarantees, rules};

const KEYS: [&str; 8] = [
    "name",
    "queues",
    "placementrules",
    "limits",
    "flavors",
    "preemption",
    "nodesortpolicy",
    "usergroupresolver",
];

const DEFAULT: &str = "default";

/// Each has a thread of its own.
const MAX_PARTITIONS: usize = 64;

pub(super) fn read_all(document: &Node, report: &mut Report) -> Vec<PartitionConfig> {
    let Some(top) = Fields::new(document, "a queue file", &["partitions", "checksum"], report)
    else {
        return Vec::new();
    };
    top.require("partitions", "a queue file", report);
    let mut partitions = Vec::<PartitionConfig>::new();
    for node in top.list("partitions", MAX_PARTITIONS, report) {
        let Some(partition) = read_partition(node, report) else { continue };
        if partitions.iter().any(|other| other.name.eq_ignore_ascii_case(&partition.name)) {
            report.error(
                node.at,
                format!(
                    "there is already a partition {}; letter case does not count",
                    quote(&partition.name)
                ),
            );
        }
        partitions.push(partition);
    }
    let at = top.position("partitions");
    if partitions.is_empty() && !report.has_errors() {
        report.error(at, "`partitions` lists no partition");
    } else if !partitions.is_empty() && partitions.iter().all(|partition| partition.name != DEFAULT)
    {
        report
            .warn(at, "no partition is named default, the only one that a Kubernetes cluster uses");
    }
    partitions
}

fn read_partition(node: &Node, report: &mut Report) -> Option<PartitionConfig> {
    let fields = Fields::new(node, "a partition", &KEYS, report)?;
    fields.require("queues", "a partition", report);
    let name = fields.text("name", report).map(|name| name.value);
    let name = name.filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case(DEFAULT));

    let switches = fields.section("preemption", &["enabled", "quotapreemptionenabled"], report);
    let mut switch = |key| switches.as_ref()?.flag(key, report);
    let preemption = switch("enabled").unwrap_or(true);
    let quota_preemption = switch("quotapreemptionenabled").unwrap_or(false);

    let resolver = fields.section("usergroupresolver", &["type"], report);
    let resolver = resolver.and_then(|resolver| resolver.text("type", report));
    if let Some(Located { at, value }) = resolver.filter(|kind| !kind.value.is_empty()) {
        report.warn(at, format!("Berth has no {} group resolver: groups come with the application, and a user with none is in the group of the same name", quote(value)));
    }

    let flavors = flavors::read_all(&fields, report);
    let (root, positions) = TreeReader::read(&fields, quota_preemption, &flavors, report);
    let partition = PartitionConfig {
        name: name.unwrap_or(DEFAULT).into(),
        node_order: read_node_order(&fields, report).unwrap_or_default(),
        preemption,
        quota_preemption,
        placement_rules: rules::read_all(&fields, &root, report),
        root,
        flavors,
    };
    if !report.has_errors() {
        guarantees::check(&partition, &positions, report);
    }
    Some(partition)
}

fn read_node_order(partition: &Fields<'_>, report: &mut Report) -> Option<NodeOrder> {
    let fields = partition.section("nodesortpolicy", &["type", "resourceweights"], report)?;
    let mut order = NodeOrder::default();
    if let Some(Located { at, value }) = fields.text("type", report) {
        order.named = NodePolicy::ALL.into_iter().find(|policy| policy.name() == value);
        if order.named.is_none() && !value.is_empty() {
            let (hint, value) =
                (suggestion(value, &NodePolicy::ALL.map(NodePolicy::name)), quote(value));
            let known = "auto, fair, binpacking or fragmentation";
            report.error(at, format!("the node sort policy is {known}, not {value}{hint}"));
        }
    }
    for (resource, Located { at, value }) in fields.table("resourceweights", report) {
        super::resources::check_name(resource, &[], report);
        match value.parse::<f64>() {
            Ok(weight) if weight.is_finite() && weight >= 0.0 => {
                order.weights.push((resource.value.into(), weight))
            }
            _ => report.error(
                at,
                format!("a weight is a number that is not negative, not {}", quote(value)),
            ),
        }
    }
    order.weights.sort_by(|a, b| a.0.cmp(&b.0));
    Some(order)
}
