//! A partition's flavors: names under which quotas count a resource on some of the nodes.

use berth_engine::config::{FlavorConfig, MAX_FLAVORS};
use berth_engine::model::Labels;
use berth_text::yaml::Node;

use super::fields::{Fields, Located};
use super::problem::{Report, quote};
use super::resources::{WELL_KNOWN, check_name};

const KEYS: [&str; 4] = ["name", "resource", "nodeselector", "deviceclass"];

pub(super) fn read_all(partition: &Fields<'_>, report: &mut Report) -> Vec<FlavorConfig> {
    let mut flavors = Vec::<FlavorConfig>::new();
    for node in partition.list("flavors", MAX_FLAVORS, report) {
        let Some(flavor) = read_flavor(node, report) else { continue };
        let name = quote(&flavor.name);
        let is_resource =
            |it: &FlavorConfig| it.resource == flavor.name || it.name == flavor.resource;
        if flavors.iter().any(|other| other.name == flavor.name) {
            report.error(node.at, format!("there is already a flavor {name}"));
        } else if flavors.iter().chain([&flavor]).any(is_resource) {
            report.error(
                node.at,
                format!("flavor {name} uses one name for a flavor and for a resource"),
            );
        }
        flavors.push(flavor);
    }
    flavors
}

fn read_flavor(node: &Node, report: &mut Report) -> Option<FlavorConfig> {
    let fields = Fields::new(node, "a flavor", &KEYS, report)?;
    let selector = fields.table("nodeselector", report);
    if fields.get("deviceclass").is_some() {
        let cause =
            "`deviceclass` is not supported: Berth allocates no DRA devices; use `nodeselector`";
        report.error(fields.position("deviceclass"), cause);
        return None;
    } else if selector.is_empty() {
        let cause = "a flavor needs a `nodeselector` with the labels of its nodes";
        report.error(fields.position("nodeselector"), cause);
    }
    let [name, resource] = ["name", "resource"].map(|key| {
        fields.require(key, "a flavor", report);
        fields.text(key, report)
    });
    let (Located { at, value: name }, resource) = name.zip(resource)?;
    // With no slash it cannot be the name of an extended resource.
    let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if !is_word || !(1..=63).contains(&name.len()) || WELL_KNOWN.contains(&name) || name == "cpu" {
        let rule = "1 to 63 letters, digits and - _ . that are not a resource's name";
        report.error(at, format!("{} is not a flavor's name, which is {rule}", quote(name)));
    }
    check_name(resource, &[], report);
    Some(FlavorConfig {
        name: name.into(),
        resource: resource.value.into(),
        node_selector: Labels::from_iter(selector.iter().map(|(key, it)| (key.value, it.value))),
    })
}
