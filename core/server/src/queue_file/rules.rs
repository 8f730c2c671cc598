//! Placement rules, and whether the queues that they fix can be used.

use berth_engine::config::{
    PlacementRule, QUEUE_NAME_RULE, QueueConfig, QueueSource, ROOT, is_queue_name,
};
use berth_text::yaml::Node;

use super::access::read_filter;
use super::fields::{Fields, Located};
use super::problem::{Position, Report, quote, suggestion};

const KEYS: [&str; 5] = ["name", "create", "value", "parent", "filter"];
const NAMES: [&str; 4] = ["provided", "user", "tag", "fixed"];

/// Each application may try them all.
const MAX_RULES: usize = 1_000;

/// Reads the placement rules. With no rules, applications go to the queue that they name.
pub(super) fn read_all(
    partition: &Fields<'_>,
    root: &QueueConfig,
    report: &mut Report,
) -> Vec<PlacementRule> {
    let mut rules = Vec::new();
    for node in partition.list("placementrules", MAX_RULES, report) {
        if let Some(rule) = read_rule(node, report) {
            check_target(&rule, root, node.at, report);
            rules.push(rule);
        }
    }
    if rules.is_empty() {
        rules.push(PlacementRule::new(QueueSource::Provided));
    }
    rules
}

fn read_rule(node: &Node, report: &mut Report) -> Option<PlacementRule> {
    let fields = Fields::new(node, "a placement rule", &KEYS, report)?;
    let source = read_source(&fields, report);
    let create = fields.flag("create", report).unwrap_or(false);
    let filter = read_filter(&fields, report);
    let parent = match fields.get("parent") {
        Some(parent) => Some(Box::new(read_rule(parent, report)?)),
        None => None,
    };
    if matches!(&source, Some(QueueSource::Fixed(path)) if is_full_path(path)) && parent.is_some() {
        report.error(
            fields.position("parent"),
            "a fixed rule with a full path cannot have a parent rule",
        );
        return None;
    }
    Some(PlacementRule { source: source?, create, filter, parent })
}

fn read_source(fields: &Fields<'_>, report: &mut Report) -> Option<QueueSource> {
    fields.require("name", "a placement rule", report);
    let Located { at, value: written } = fields.text("name", report)?;
    let value = fields.text("value", report).filter(|value| !value.value.is_empty());
    let name = written.to_ascii_lowercase();
    let (at, error) = match (name.as_str(), value) {
        ("provided" | "user", value) => {
            if let Some(value) = value {
                report.warn(value.at, format!("a {name} rule ignores its `value`"));
            }
            return Some(if name == "user" { QueueSource::User } else { QueueSource::Provided });
        }
        ("tag", Some(key)) => return Some(QueueSource::Tag(key.value.into())),
        ("fixed", Some(path)) => match path.value.split('.').find(|name| !is_queue_name(name)) {
            None => return Some(QueueSource::Fixed(path.value.to_ascii_lowercase().into())),
            Some(bad) => {
                (path.at, format!("{} is not a queue name, which is {QUEUE_NAME_RULE}", quote(bad)))
            }
        },
        ("tag", None) => {
            (at, "a tag rule needs a `value`: the tag to read, such as namespace".to_owned())
        }
        ("fixed", None) => (at, "a fixed rule needs a `value`: the queue".to_owned()),
        _ => {
            let (hint, names) = (suggestion(written, &NAMES), NAMES.join(", "));
            (at, format!("there is no placement rule {}, only {names}{hint}", quote(written)))
        }
    };
    report.error(at, error);
    None
}

fn is_full_path(path: &str) -> bool {
    path.split('.').next() == Some(ROOT)
}

/// The path that a chain's outer `fixed` rules give, and whether they are the whole chain.
fn fixed_path(rule: &PlacementRule) -> (String, bool) {
    let (above, whole) = rule.parent.as_deref().map_or((ROOT.to_owned(), true), fixed_path);
    match &rule.source {
        QueueSource::Fixed(path) if is_full_path(path) => (path.to_string(), true),
        QueueSource::Fixed(name) if whole => (format!("{above}.{name}"), true),
        _ => (above, false),
    }
}

fn check_target(rule: &PlacementRule, root: &QueueConfig, at: Position, report: &mut Report) {
    let (path, whole) = fixed_path(rule);
    let mut queue = root;
    let mut wrong = |why: &str| report.error(at, format!("this rule uses {}, {why}", quote(&path)));
    for name in path.split('.').skip(1) {
        match queue.children.iter().find(|child| child.name == name) {
            Some(child) => queue = child,
            None if queue.is_leaf() => {
                return wrong(&format!("which cannot exist under the leaf {}", queue.name));
            }
            None if rule.create => return warn_of_uncreated_parent(rule, &path, whole, at, report),
            None => {
                let siblings: Vec<&str> =
                    queue.children.iter().map(|child| child.name.as_str()).collect();
                return wrong(&format!(
                    "which does not exist, and `create` is off{}",
                    suggestion(name, &siblings)
                ));
            }
        }
    }
    if whole && !queue.is_leaf() {
        wrong("which is a parent, and only a leaf takes applications");
    } else if !whole && !queue.parent {
        wrong("which needs `parent: true` to be a rule's parent");
    }
}

fn warn_of_uncreated_parent(
    rule: &PlacementRule,
    path: &str,
    whole: bool,
    at: Position,
    report: &mut Report,
) {
    if !whole && rule.parent.as_ref().is_some_and(|parent| !parent.create) {
        report.warn(
            at,
            format!(
                "{} does not exist, and the parent rule needs a `create` of its own",
                quote(path)
            ),
        );
    }
}
