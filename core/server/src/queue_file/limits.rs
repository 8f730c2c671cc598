//! User and group limits.

use std::collections::BTreeMap;

use berth_engine::config::{FlavorConfig, LimitConfig, QueueSettings, WILDCARD, is_user_name};
use berth_engine::model::Name;
use berth_text::yaml::{Node, Value};

use super::fields::{Fields, Located};
use super::problem::{Position, Report, quote};
use super::queue::Ancestor;
use super::resources::Amounts;

const KEYS: [&str; 5] = ["limit", "users", "groups", "maxresources", "maxapplications"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    User,
    Group,
}

impl Kind {
    fn word(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Group => "group",
        }
    }

    /// What a name must be, if this one is not.
    fn rule_broken_by(self, name: &str) -> Option<&'static str> {
        let (valid, rule) = match self {
            Self::User => {
                (is_user_name(name), "a letter or _, then letters, digits and : # / _ . @ -")
            }
            Self::Group => (
                is_user_name(name) && !name.contains(['#', '/', '@', '$']),
                "a letter or _, then letters, digits and : _ . -",
            ),
        };
        (!valid && name != WILDCARD).then_some(rule)
    }
}

/// One queue's limits.
#[derive(Default)]
pub(super) struct Limits {
    pub(super) entries: Vec<LimitConfig>,
    /// The entry that each name is in.
    by_name: BTreeMap<(Kind, Name), usize>,
}

/// An entry being checked.
struct Entry {
    max: Amounts,
    max_applications: Located<Option<u64>>,
}

impl Limits {
    /// Reads the `limits` of a queue, or of a partition.
    pub(super) fn read(
        owner: &Fields<'_>,
        settings: &QueueSettings,
        ancestors: &[Ancestor],
        flavors: &[FlavorConfig],
        report: &mut Report,
    ) -> Self {
        let mut limits = Self::default();
        for node in owner.list("limits", usize::MAX, report) {
            limits.read_entry(node, settings, ancestors, flavors, report);
        }
        limits
    }

    fn read_entry(
        &mut self,
        node: &Node,
        queue: &QueueSettings,
        ancestors: &[Ancestor],
        flavors: &[FlavorConfig],
        report: &mut Report,
    ) {
        let Some(fields) = Fields::new(node, "a limit", &KEYS, report) else { return };
        let entry = Entry {
            max: Amounts::read(&fields, "maxresources", flavors, report),
            max_applications: Located {
                at: fields.position("maxapplications"),
                value: fields.count("maxapplications", report),
            },
        };
        entry.check(&fields, queue, report);
        let mut names = |kind, key| {
            let mut names = Vec::new();
            for name in fields.names(key, report) {
                self.add_name(kind, name, report);
                entry.check_nesting(kind, name.value, ancestors, report);
                names.push(Name::from(name.value));
            }
            names
        };
        let (users, groups) = (names(Kind::User, "users"), names(Kind::Group, "groups"));
        if users.is_empty() && groups.is_empty() {
            report.error(fields.at, "a limit needs a list of `users` or `groups`");
        }
        self.entries.push(LimitConfig {
            description: fields
                .text("limit", report)
                .map(|text| text.value.to_owned())
                .unwrap_or_default(),
            users,
            groups,
            max: entry.max.resources(),
            max_applications: entry.max_applications.value.unwrap_or(0),
        });
    }

    fn add_name(
        &mut self,
        kind: Kind,
        Located { at, value: name }: Located<&str>,
        report: &mut Report,
    ) {
        let (word, quoted) = (kind.word(), quote(name));
        let listed = |name: &str| self.by_name.contains_key(&(kind, name.into()));
        let any_group =
            self.by_name.last_key_value().is_some_and(|((last, _), _)| *last == Kind::Group);
        if let Some(rule) = kind.rule_broken_by(name) {
            report.error(at, format!("{quoted} is not a {word} name, which is {rule}"));
        } else if listed(name) {
            report.error(at, format!("{word} {quoted} already has a limit on this queue"));
        } else if listed(WILDCARD) {
            report.error(at, format!("{word} {quoted} follows `*`, which must come last"));
        } else if kind == Kind::Group && name == WILDCARD && !any_group {
            report.error(
                at,
                "group `*` is for the groups not named, so a named group must come before it",
            );
        }
        self.by_name.entry((kind, name.into())).or_insert(self.entries.len());
    }

    fn find(&self, kind: Kind, name: &str) -> Option<&LimitConfig> {
        self.entries.get(*self.by_name.get(&(kind, name.into()))?)
    }
}

impl Entry {
    fn check(&self, fields: &Fields<'_>, queue: &QueueSettings, report: &mut Report) {
        let Located { at, value: count } = self.max_applications;
        let is_empty = |node: &Node| matches!(&node.value, Value::Map(pairs) if pairs.is_empty());
        let written = !fields.get("maxresources").is_none_or(is_empty);
        if !written && count == Some(0) {
            report.error(fields.at, "a limit needs `maxresources` or `maxapplications`");
        }
        for (at, excess) in self.max.above(&queue.max) {
            report.error(at, format!("the limit is above its queue's max: {excess}"));
        }
        let bound = queue.max_applications;
        if let Some(count) = count.filter(|count| bound > 0 && *count > bound) {
            report.error(
                at,
                format!("the limit is above its queue's maxapplications: {count} > {bound}"),
            );
        }
    }

    /// The ancestors' limits for the same name bound it or, if there are none, their wildcards.
    fn check_nesting(&self, kind: Kind, name: &str, ancestors: &[Ancestor], report: &mut Report) {
        let named = ancestors.iter().any(|ancestor| ancestor.limits.find(kind, name).is_some());
        let outer_name = if named { name } else { WILDCARD };
        for Ancestor { path, limits, .. } in ancestors {
            let Some(outer) = limits.find(kind, outer_name) else { continue };
            let mut exceeds = |at: Position, how: &dyn std::fmt::Display| {
                let (word, name, outer_name) = (kind.word(), quote(name), quote(outer_name));
                report.error(at, format!("the limit on {word} {name} must be within that on {outer_name} in {path}: {how}"));
            };
            self.max.above(&outer.max).for_each(|(at, excess)| exceeds(at, &excess));
            let Located { at, value } = self.max_applications;
            match (value, outer.max_applications) {
                (None, _) | (_, 0) => {}
                (Some(0), bound) => {
                    exceeds(at, &format!("set maxapplications, to at most {bound}"))
                }
                (Some(count), bound) if count > bound => {
                    exceeds(at, &format!("maxapplications {count} > {bound}"))
                }
                _ => {}
            }
        }
    }
}
