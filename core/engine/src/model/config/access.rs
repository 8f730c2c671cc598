//! Who may use a queue or a placement rule.

use std::collections::BTreeSet;
use std::fmt;

use regex::Regex;

use crate::model::Name;

/// A letter or `_`, then letters, digits and `: # / _ . @ -`, with an optional final `$`.
pub fn is_user_name(name: &str) -> bool {
    let mut bytes = name.strip_suffix('$').unwrap_or(name).bytes();
    bytes.next().is_some_and(|first| first.is_ascii_alphabetic() || first == b'_')
        && bytes.all(|byte| byte.is_ascii_alphanumeric() || b":#/_.@-".contains(&byte))
}

/// The default admits no one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acl {
    pub everyone: bool,
    pub users: BTreeSet<Name>,
    pub groups: BTreeSet<Name>,
}

impl Acl {
    pub fn everyone() -> Self {
        Self { everyone: true, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        !self.everyone && self.users.is_empty() && self.groups.is_empty()
    }

    pub(crate) fn admits(&self, user: &Name, groups: &[Name]) -> bool {
        self.everyone
            || self.users.contains(user)
            || groups.iter().any(|group| self.groups.contains(group))
    }
}

/// As in `user sue, group dev`.
impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let users = self.users.iter().map(|user| format!("user {user}"));
        let groups = self.groups.iter().map(|group| format!("group {group}"));
        match self {
            Self { everyone: true, .. } => f.write_str("everyone"),
            _ if self.is_empty() => f.write_str("no one"),
            _ => f.write_str(&users.chain(groups).collect::<Vec<_>>().join(", ")),
        }
    }
}

/// Whom a placement rule applies to. The default is everyone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UserFilter {
    pub deny: bool,
    pub users: Option<NameMatcher>,
    pub groups: Option<NameMatcher>,
}

impl UserFilter {
    pub(crate) fn admits(&self, user: &Name, groups: &[Name]) -> bool {
        let matched = (self.users.is_none() && self.groups.is_none())
            || self.users.as_ref().is_some_and(|users| users.matches(user))
            || self.groups.as_ref().is_some_and(|listed| groups.iter().any(|g| listed.matches(g)));
        matched != self.deny
    }
}

/// As in `all but users sue, bob and groups matching ^dev-`.
impl fmt::Display for UserFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let users = self.users.iter().map(|users| format!("users {users}"));
        let groups = self.groups.iter().map(|groups| format!("groups {groups}"));
        let listed = users.chain(groups).collect::<Vec<_>>().join(" and ");
        match (self.deny, listed.is_empty()) {
            (false, true) => f.write_str("everyone"),
            (true, true) => f.write_str("no one"),
            (false, false) => f.write_str(&listed),
            (true, false) => write!(f, "all but {listed}"),
        }
    }
}

#[derive(Clone, Debug)]
pub enum NameMatcher {
    Names(BTreeSet<Name>),
    /// Matches anywhere in the name.
    Pattern(Regex),
}

impl NameMatcher {
    fn matches(&self, name: &Name) -> bool {
        match self {
            Self::Names(names) => names.contains(name),
            Self::Pattern(pattern) => pattern.is_match(name),
        }
    }
}

impl fmt::Display for NameMatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Names(names) => f.write_str(&Vec::from_iter(names.iter().cloned()).join(", ")),
            Self::Pattern(pattern) => write!(f, "matching {pattern}"),
        }
    }
}

impl PartialEq for NameMatcher {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Names(ours), Self::Names(theirs)) => ours == theirs,
            (Self::Pattern(ours), Self::Pattern(theirs)) => ours.as_str() == theirs.as_str(),
            _ => false,
        }
    }
}
