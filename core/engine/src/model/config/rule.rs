//! The rules that choose an application's queue.

use std::fmt;

use super::UserFilter;
use crate::model::Name;

#[derive(Clone, Debug, PartialEq)]
pub struct PlacementRule {
    pub source: QueueSource,
    /// Whether the queue may be one that does not exist yet.
    pub create: bool,
    pub filter: UserFilter,
    /// Gives the queue that a relative name goes under. Without it, that is the root.
    pub parent: Option<Box<PlacementRule>>,
}

impl PlacementRule {
    /// A rule for everyone that creates nothing.
    pub fn new(source: QueueSource) -> Self {
        Self { source, create: false, filter: UserFilter::default(), parent: None }
    }
}

/// Where a rule takes the queue's name from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QueueSource {
    Provided,
    User,
    /// The application's tag with this key, in any letter case.
    Tag(Name),
    Fixed(Name),
}

impl QueueSource {
    /// The rule's `name` in a queue file.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Provided => "provided",
            Self::User => "user",
            Self::Tag(_) => "tag",
            Self::Fixed(_) => "fixed",
        }
    }

    /// The rule's `value` in a queue file.
    pub fn value(&self) -> Option<&Name> {
        match self {
            Self::Provided | Self::User => None,
            Self::Tag(value) | Self::Fixed(value) => Some(value),
        }
    }
}

/// As in `tag namespace`.
impl fmt::Display for QueueSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        self.value().map_or(Ok(()), |value| write!(f, " {value}"))
    }
}
