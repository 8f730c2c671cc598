//! ACLs and the filters of placement rules.

use std::collections::BTreeSet;

use berth_engine::config::{Acl, NameMatcher, UserFilter, WILDCARD};
use berth_engine::model::Name;
use regex::RegexBuilder;

use super::fields::{Fields, Located};
use super::problem::{Report, quote};

/// A filter's lone entry is a pattern if it has one of these. A dot is too common in names.
const PATTERN_MARKS: [char; 11] = ['^', '$', '*', '+', '?', '(', ')', '[', '{', '}', '|'];

const MAX_COMPILED_PATTERN_BYTES: usize = 1 << 20;
/// Compiling recurses, and the library's own limit can overflow a thread's stack in a debug build.
const MAX_PATTERN_NESTING: u32 = 64;

/// Reads an ACL: users, one space, groups. Each is a list with commas.
pub(super) fn read_acl(fields: &Fields<'_>, key: &str, report: &mut Report) -> Acl {
    let Some(Located { at, value }) = fields.text(key, report) else { return Acl::default() };
    if value.trim() == WILDCARD {
        return Acl::everyone();
    }
    let (users, groups) = value.split_once(' ').unwrap_or((value, ""));
    if groups.contains(' ') {
        report.error(at, format!("an ACL is users, one space, then groups, as in \"sue,bob dev,ops\"; {} has more spaces", quote(value)));
    } else if users.ends_with(',') && !groups.is_empty() {
        report.warn(at, format!("what follows the space in an ACL is groups, so {} names no user; remove the space if it should", quote(groups)));
    }
    let mut names = |list: &str| -> BTreeSet<Name> {
        let names = list.split(',').filter(|name| !name.is_empty() && list != WILDCARD);
        let odd = |c: char| c == '*' || c.is_whitespace() || "'\"‘’“”".contains(c);
        let (odd, plain): (Vec<_>, Vec<_>) = names.partition(|name| name.contains(odd));
        for name in odd {
            report.warn(at, format!("{} in this ACL matches no one: it is not a name, and `*` only works alone, in plain quotes", quote(name)));
        }
        plain.into_iter().map(Name::from).collect()
    };
    Acl {
        everyone: users == WILDCARD || groups == WILDCARD,
        users: names(users),
        groups: names(groups),
    }
}

pub(super) fn read_filter(rule: &Fields<'_>, report: &mut Report) -> UserFilter {
    let Some(fields) = rule.section("filter", &["type", "users", "groups"], report) else {
        return UserFilter::default();
    };
    let deny = fields.text("type", report).is_some_and(|Located { at, value }| {
        if !["", "allow", "deny"].iter().any(|known| value.eq_ignore_ascii_case(known)) {
            report.error(at, format!("a filter's type is allow or deny, not {}", quote(value)));
        }
        value.eq_ignore_ascii_case("deny")
    });
    let users = read_matcher(&fields, "users", report);
    let groups = read_matcher(&fields, "groups", report);
    if deny && users.is_none() && groups.is_none() {
        report.warn(fields.at, "this filter denies everyone, as it lists no one");
    }
    UserFilter { deny, users, groups }
}

fn read_matcher(filter: &Fields<'_>, key: &str, report: &mut Report) -> Option<NameMatcher> {
    match filter.names(key, report).as_slice() {
        [] => None,
        [Located { at, value }] if value.contains(PATTERN_MARKS) => {
            let pattern = RegexBuilder::new(value)
                .size_limit(MAX_COMPILED_PATTERN_BYTES)
                .nest_limit(MAX_PATTERN_NESTING)
                .build();
            let explain = |error: &regex::Error| {
                let error = error.to_string();
                let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                report.error(*at, format!("{} is not a regular expression: {cause}", quote(value)));
            };
            pattern.inspect_err(explain).ok().map(NameMatcher::Pattern)
        }
        names => {
            for name in
                names.iter().filter(|name| name.value.trim_end_matches('$').contains(PATTERN_MARKS))
            {
                report.warn(
                    name.at,
                    format!(
                        "{} is taken as a name: only a list's sole entry can be a pattern",
                        quote(name.value)
                    ),
                );
            }
            Some(NameMatcher::Names(names.iter().map(|name| name.value.into()).collect()))
        }
    }
}
