//! A queue file drawn as a tree.

use std::io::{self, Write};

use berth_engine::config::{LimitConfig, PlacementRule, QueueConfig, QueueSettings, UserFilter};
use berth_engine::model::{Amount, Resources};
use berth_server::queue_file::QueueFile;

use crate::output::{Table, printable};

pub fn draw(out: &mut impl Write, file: &QueueFile) -> io::Result<()> {
    let switch = |on| if on { "on" } else { "off" };
    for (position, partition) in file.partitions.iter().enumerate() {
        writeln!(
            out,
            "{}Partition {}: node order {}, preemption {}, quota preemption {}\n",
            if position == 0 { "" } else { "\n" },
            printable(&partition.name),
            partition.node_order.policy().name(),
            switch(partition.preemption),
            switch(partition.quota_preemption),
        )?;
        let mut table = Table::new(&["QUEUE", "GUARANTEED", "MAX", "APPS", "SETTINGS"]);
        add_queue(&mut table, &partition.root, "", "");
        table.write(out)?;
        if !partition.flavors.is_empty() {
            writeln!(out, "\nFlavors:")?;
        }
        for flavor in &partition.flavors {
            let labels = flavor.node_selector.iter().map(|(key, value)| format!("{key}={value}"));
            let (name, resource, labels) =
                (&flavor.name, &flavor.resource, Vec::from_iter(labels).join(","));
            writeln!(
                out,
                "  {}",
                printable(&format!("{name}: {resource} on nodes with {labels}"))
            )?;
        }
        writeln!(out, "\nPlacement rules:")?;
        for (number, rule) in (1..).zip(&partition.placement_rules) {
            writeln!(out, "  {number}. {}", printable(&describe_rule(rule)))?;
        }
    }
    out.flush()
}

/// Draws a subtree. `branch` goes before the queue's name, and `trunk` before every line below it.
fn add_queue(table: &mut Table, queue: &QueueConfig, branch: &str, trunk: &str) {
    let mut notes = Vec::new();
    for (label, acl) in [("submit", &queue.submit_acl), ("admin", &queue.admin_acl)] {
        notes.extend((!acl.is_empty()).then(|| format!("{label}: {acl}")));
    }
    notes.extend(queue.limits.iter().map(describe_limit));
    let name = format!("{branch}{}", queue.name);
    let below = format!("{trunk}{}", if queue.children.is_empty() { "" } else { "│" });
    add_rows(table, &name, &below, &queue.settings, notes);

    // The queues that rules would create are drawn as a last child.
    let dynamic = !queue.is_leaf() && (queue.child_template.is_some() || queue.children.is_empty());
    for (position, child) in (1..).zip(&queue.children) {
        let last = position == queue.children.len() && !dynamic;
        let (fork, line) = if last { ("└── ", "    ") } else { ("├── ", "│   ") };
        add_queue(table, child, &format!("{trunk}{fork}"), &format!("{trunk}{line}"));
    }
    if dynamic {
        let name = format!("{trunk}└── (dynamic)");
        match &queue.child_template {
            Some(template) => add_rows(table, &name, trunk, template, Vec::new()),
            None => table.row([name]),
        }
    }
}

fn add_rows(
    table: &mut Table,
    name: &str,
    below: &str,
    settings: &QueueSettings,
    mut notes: Vec<String>,
) {
    notes.extend(settings.properties.iter().map(|(key, value)| format!("{key}={value}")));
    let applications = match settings.max_applications {
        0 => "-".to_owned(),
        count => count.to_string(),
    };
    let first = notes.first().map_or("", String::as_str);
    table.row([
        name,
        &amounts(&settings.guaranteed),
        &amounts(&settings.max),
        &applications,
        first,
    ]);
    for note in notes.iter().skip(1) {
        table.row([below, "", "", "", note]);
    }
}

/// Under the file's own names, where `cpu` is not `vcore`.
fn amounts(resources: &Resources) -> String {
    let amounts = resources
        .iter()
        .map(|(resource, value)| format!("{resource} {}", Amount { resource, value }));
    if resources.is_empty() { "-".to_owned() } else { amounts.collect::<Vec<_>>().join(", ") }
}

fn describe_limit(limit: &LimitConfig) -> String {
    let users = limit.users.iter().map(|user| format!("user {user}"));
    let who: Vec<_> =
        users.chain(limit.groups.iter().map(|group| format!("group {group}"))).collect();
    let size = (!limit.max.is_empty()).then(|| amounts(&limit.max));
    let count = (limit.max_applications > 0).then(|| format!("apps {}", limit.max_applications));
    format!(
        "limit on {}: {}",
        who.join(", "),
        size.into_iter().chain(count).collect::<Vec<_>>().join(", ")
    )
}

fn describe_rule(rule: &PlacementRule) -> String {
    let mut text = rule.source.to_string();
    if rule.create {
        text.push_str(", created if missing");
    }
    if rule.filter != UserFilter::default() {
        text.push_str(&format!(", for {}", rule.filter));
    }
    if let Some(parent) = &rule.parent {
        text.push_str(&format!(", under ({})", describe_rule(parent)));
    }
    text
}
