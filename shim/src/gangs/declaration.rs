//! What a gang needs, as the core is told it.

use std::sync::Arc;

use berth_proto::berth::v1 as pb;
use prost::Message;
use smol_str::SmolStr;

use super::member::Surroundings;
use super::template::Template;
use super::topology::{self, Level, Reach};
use crate::translate::Profiles;

/// The group that holds a preferred level inside the gang's required one.
const INNER: &str = "[all]";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declaration {
    pub id: String,
    /// A tree, parents first.
    pub groups: Vec<Group>,
    pub hard: bool,
    /// It never starts in part and never fails.
    pub retry: bool,
    /// 0 takes the core's default.
    pub timeout_millis: i64,
    pub level: Option<Level>,
    pub(super) levels: (Vec<SmolStr>, bool),
    /// How many of the members that it needs are created at once.
    pub prompt_minimum: u32,
    /// By role, the pods that have succeeded, as the owner counts them.
    pub succeeded: Vec<(SmolStr, u32)>,
    /// By how much the minimum has been raised since a member was last bound.
    pub raised_by: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub name: SmolStr,
    pub parent: SmolStr,
    pub role: SmolStr,
    pub min_members: u32,
    /// How many of those have finished, and so are not waited for.
    pub finished: u32,
    pub level: Option<Level>,
    /// It is placed whole, but the gang does not wait for it.
    pub optional: bool,
    /// Neither it nor any group above it is optional.
    pub is_needed: bool,
    /// For members that come late.
    pub template: Option<Arc<Template>>,
}

impl Declaration {
    /// Completes it: sets the whole gang's levels, and finds the cluster's around all that it names.
    pub(super) fn within(mut self, reach: Reach, around: &dyn Surroundings) -> Self {
        let prompt = self.needed().filter(|group| group.template.is_none());
        self.prompt_minimum = prompt.map(|group| group.min_members).fold(0, u32::saturating_add);
        let preferred = reach.preferred.map(|key| Level { key, preferred: true });
        self.level = match reach.required {
            Some(required) => {
                if let Some(inner) = preferred.filter(|it| it.key != required) {
                    let top = self.groups.iter_mut().filter(|group| group.parent.is_empty());
                    top.for_each(|group| group.parent = INNER.into());
                    let group =
                        Group { name: INNER.into(), level: Some(inner), ..Group::default() };
                    self.groups.insert(0, group);
                }
                Some(Level::required(required))
            }
            None => preferred,
        };
        let named = self.groups.iter().map(|group| &group.level).chain([&self.level]).flatten();
        let mut keys: Vec<_> = named.map(|level| &level.key).collect();
        keys.sort_unstable();
        keys.dedup();
        if !keys.is_empty() {
            self.levels = topology::levels(&keys, around);
        }
        self
    }

    pub fn needed(&self) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(|group| group.is_needed)
    }

    pub fn minimum(&self) -> u32 {
        self.needed().map(|group| group.min_members).fold(0, u32::saturating_add)
    }

    pub fn message(&self, profiles: &mut Profiles) -> pb::Gang {
        let parts = |level: &Option<Level>| {
            level.as_ref().map(|it| (it.key.to_string(), it.preferred)).unwrap_or_default()
        };
        let groups = self.groups.iter().map(|group| {
            let (topology_key, topology_preferred) = parts(&group.level);
            pb::TaskGroup {
                name: group.name.to_string(),
                min_members: group.min_members,
                profile: group
                    .template
                    .as_ref()
                    .map_or(0, |it| profiles.intern(it.profile.encode_to_vec().into())),
                finished: group.finished,
                parent: group.parent.to_string(),
                topology_key,
                topology_preferred,
                optional: group.optional,
            }
        });
        let (topology_key, topology_preferred) = parts(&self.level);
        pb::Gang {
            id: self.id.clone(),
            groups: groups.collect(),
            hard: self.hard,
            timeout_millis: self.timeout_millis,
            topology_key,
            topology_preferred,
            retry: self.retry,
            levels: self.levels.0.iter().map(SmolStr::to_string).collect(),
            levels_scoped: self.levels.1,
            raised_by: self.raised_by,
        }
    }
}
