//! Who may use a queue or a placement rule.

use std::collections::BTreeSet;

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

/// Whom a placement rule applies to. The default is everyone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    pub deny: bool,
    pub users: Option<NameMatcher>,
    pub groups: Option<NameMatcher>,
}

impl Filter {
    pub(crate) fn admits(&self, user: &Name, groups: &[Name]) -> bool {
        let matched = (self.users.is_none() && self.groups.is_none())
            || self.users.as_ref().is_some_and(|users| users.matches(user))
            || self.groups.as_ref().is_some_and(|listed| groups.iter().any(|g| listed.matches(g)));
        matched != self.deny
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

impl PartialEq for NameMatcher {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Names(ours), Self::Names(theirs)) => ours == theirs,
            (Self::Pattern(ours), Self::Pattern(theirs)) => ours.as_str() == theirs.as_str(),
            _ => false,
        }
    }
}
