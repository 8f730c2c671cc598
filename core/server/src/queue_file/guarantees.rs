//! Warns of guarantees that are legal, and that the rest of the file keeps from being honoured.

use std::collections::BTreeMap;

use berth_engine::config::{FlavorConfig, PartitionConfig, QueueConfig, QueueSettings, ROOT};
use berth_engine::model::{Amount, Name, Resources};

use super::problem::{Position, Report};

/// Where each queue is in the file, by its path.
pub(super) type Positions = BTreeMap<String, Position>;

/// A queue, or the leaves that rules create under one.
struct Queue<'a> {
    path: String,
    at: Position,
    /// Its own, then those of the queues above it.
    lineage: Vec<&'a QueueSettings>,
    is_leaf: bool,
    is_dynamic: bool,
}

pub(super) fn check(partition: &PartitionConfig, positions: &Positions, report: &mut Report) {
    let (blank, mut queues) = (QueueSettings::default(), Vec::new());
    let creates = partition.placement_rules.iter().any(|rule| rule.create);
    let creates_in_root =
        partition.placement_rules.iter().any(|rule| rule.create && rule.parent.is_none());
    let mut unvisited = vec![(ROOT.to_owned(), &partition.root, Vec::new(), None)];
    while let Some((path, config, mut lineage, template)) = unvisited.pop() {
        let at = positions.get(&path).copied().unwrap_or(Position::START);
        let template = config.child_template.as_ref().or(template);
        lineage.insert(0, &config.settings);
        check_sums(config, &path, &partition.flavors, at, report);
        check_application_counts(config, &path, at, report);
        for child in config.children.iter().rev() {
            unvisited.push((format!("{path}.{}", child.name), child, lineage.clone(), template));
        }
        let expects_leaves = config.children.is_empty()
            || config.child_template.is_some()
            || (creates_in_root && path == ROOT);
        if creates && !config.is_leaf() && expects_leaves {
            let lineage = [&[template.unwrap_or(&blank)], &lineage[..]].concat();
            queues.push(Queue {
                path: format!("{path}.*"),
                at,
                lineage,
                is_leaf: true,
                is_dynamic: true,
            });
        }
        queues.push(Queue { path, at, lineage, is_leaf: config.is_leaf(), is_dynamic: false });
    }
    // One queue for each resource, to name in messages.
    let mut owed = BTreeMap::<&Name, &Queue>::new();
    for queue in &queues {
        for (resource, _) in positive(&queue.lineage[0].guaranteed) {
            owed.entry(resource).or_insert(queue);
        }
    }
    let Some(first) = owed.values().next() else { return };
    if !partition.preemption {
        let cause =
            "cannot be taken back from borrowers: the partition sets `preemption.enabled: false`";
        return report.warn(first.at, format!("the guarantee of {} {cause}", first.path));
    }
    for queue in &queues {
        queue.check_properties(report);
        if queue.is_leaf {
            queue.check_borrowing(&owed, &partition.flavors, report);
        }
    }
}

fn positive(amounts: &Resources) -> impl Iterator<Item = (&Name, i64)> {
    amounts.iter().filter(|(_, amount)| *amount > 0)
}

/// Checks the sums that no error covers: those of flavors, and those of a template's leaves.
fn check_sums(
    queue: &QueueConfig,
    path: &str,
    flavors: &[FlavorConfig],
    at: Position,
    report: &mut Report,
) {
    let QueueSettings { guaranteed, max, .. } = &queue.settings;
    let mut flavored = BTreeMap::<&Name, i64>::new();
    for FlavorConfig { name, resource, .. } in flavors {
        let below = queue.children.iter().filter_map(|child| child.settings.guaranteed.get(name));
        let amount = guaranteed.get(name).unwrap_or_else(|| below.fold(0, i64::saturating_add));
        let sum = flavored.entry(resource).or_default();
        *sum = sum.saturating_add(amount);
    }
    for (key, bounds) in [("guarantee", guaranteed), ("max", max)] {
        for (resource, bound) in bounds.iter() {
            let [name, show] = [
                resource.escape_debug().to_string(),
                Amount { resource, value: bound }.to_string(),
            ];
            if let Some(&value) = flavored.get(resource).filter(|sum| **sum > bound) {
                let sum = Amount { resource, value };
                report.warn(at, format!("in {path}, the guarantees of flavors of {name} add up to {sum}, more than its {key} of {show}"));
            }
            let each = queue.child_template.as_ref().and_then(|it| it.guaranteed.get(resource));
            if let Some(each) = each.filter(|each| *each > 0 && !queue.is_leaf()) {
                let fixed =
                    queue.children.iter().filter_map(|it| it.settings.guaranteed.get(resource));
                let count = fixed.fold(bound, i64::saturating_sub).max(0) / each;
                report.warn(at, format!("the template's guarantees of {name} add up to more than the {key} of {path} once rules have created over {count} queues in it"));
            }
        }
    }
}

/// Checks that siblings cannot use up the applications that a guaranteed queue needs. Nobody is
/// evicted for that limit.
fn check_application_counts(queue: &QueueConfig, path: &str, at: Position, report: &mut Report) {
    let most = queue.settings.max_applications;
    let count =
        |it: &QueueConfig| Some(it.settings.max_applications).filter(|it| *it > 0).unwrap_or(most);
    let all = queue.children.iter().map(count).fold(0, u64::saturating_add);
    let mut owners =
        queue.children.iter().filter(|it| positive(&it.settings.guaranteed).count() > 0);
    if let Some(owner) = owners.find(|it| most > 0 && all - count(it) >= most) {
        report.warn(at, format!("the guarantee of {path}.{} cannot be used while the other queues of {path} fill its `maxapplications`; lower theirs", owner.name));
    }
}

impl Queue<'_> {
    fn has(&self, level: usize, key: &str, value: &str) -> bool {
        self.lineage[level].properties.get(key).is_some_and(|it| it.eq_ignore_ascii_case(value))
    }

    /// Checks the properties, where they are written, that weaken guarantees.
    fn check_properties(&self, report: &mut Report) {
        let (path, has_guarantee) = (&self.path, positive(&self.lineage[0].guaranteed).count() > 0);
        // A fence on the root keeps nobody in.
        let fence =
            (0..self.lineage.len() - 1).find(|it| self.has(*it, "preemption.policy", "fence"));
        if let Some(level) = fence.filter(|_| has_guarantee) {
            let fenced = path.rsplitn(level + 1, '.').last().unwrap_or(path);
            report.warn(self.at, format!("the guarantee of {path} cannot be taken back from queues outside {fenced}, which has `preemption.policy: fence`"));
        }
        for (key, value, shield) in [
            ("preemption.reclaim", "lower-priority", "a higher priority"),
            ("preemption.budgetgrace", "never", "a disruption budget"),
        ] {
            if self.has(0, key, value) {
                report.warn(self.at, format!("with `{key}: {value}` on {path}, {shield} lets a borrower keep what another queue is guaranteed"));
            }
        }
    }

    /// Checks that whatever a leaf may borrow of another queue's guarantee can be taken from it.
    fn check_borrowing(
        &self,
        owed: &BTreeMap<&Name, &Queue>,
        flavors: &[FlavorConfig],
        report: &mut Report,
    ) {
        let levels = || 0..self.lineage.len();
        let least = |resource: &Name, of: fn(&QueueSettings) -> &Resources| {
            self.lineage.iter().filter_map(|settings| of(settings).get(resource)).min()
        };
        let inherited = if self.is_dynamic { 1 } else { self.lineage.len() };
        let policy = levels()
            .take(inherited)
            .find(|it| self.lineage[*it].properties.contains_key("preemption.policy"));
        let gives_no_victim =
            policy.is_some_and(|it| self.has(it, "preemption.policy", "disabled"));
        // The outermost fence shows the offsets from there up in place of any priority.
        let offset =
            |it: usize| self.lineage[it].properties.get("priority.offset")?.parse::<i32>().ok();
        let fence = levels().rfind(|it| self.has(*it, "priority.policy", "fence"));
        let hides_priority = fence.is_some_and(|fence| {
            levels().skip(fence).filter_map(offset).map(i64::from).sum::<i64>() <= 0
        });
        for (resource, owner) in owed {
            let base = flavors.iter().find(|it| it.name == **resource).map(|it| &it.resource);
            let most =
                base.into_iter().chain([*resource]).filter_map(|it| least(it, |it| &it.max)).min();
            let guaranteed = self.lineage.iter().filter(|it| positive(&it.guaranteed).count() > 0);
            let own = guaranteed.filter_map(|it| it.guaranteed.get(resource)).min();
            let is_owner = owner.path == self.path && !self.is_dynamic;
            if is_owner || most.is_some_and(|most| most <= own.unwrap_or(0)) {
                continue;
            }
            let (path, resource, owner) = (&self.path, resource.escape_debug(), &owner.path);
            let keeps = format!("{path} can keep {resource} that {owner} is guaranteed");
            if gives_no_victim {
                return report.warn(self.at, format!("{keeps}: it has `preemption.policy: disabled`, and no max within a guarantee of its own"));
            } else if own.is_none()
                && base.is_some_and(|it| least(it, |it| &it.guaranteed) > Some(0))
            {
                return report.warn(self.at, format!("{keeps}: its own guarantee names no flavor, and covers those nodes too; give it a guarantee or a max of {resource}"));
            } else if own.is_none() && !hides_priority {
                return report.warn(self.at, format!("{keeps}: with no guarantee of its own in that, a higher priority shields its pods; give it one, or `priority.policy: fence` with no offset"));
            }
        }
    }
}
