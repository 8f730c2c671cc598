//! A gang's members, counted as they come and go, so that declaring it need not visit each.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use super::member::{Member, Step, Wish};
use super::topology::Reach;

#[derive(Default)]
pub struct Census {
    /// By the name of the group.
    pub(super) groups: BTreeMap<SmolStr, Tally>,
    wishes: BTreeMap<Wish, u32>,
    pub present: u32,
    pub bound: u32,
    /// By role, the most that have been bound at once since none was.
    most_bound: BTreeMap<SmolStr, (u32, u32)>,
    /// It has started whole, and runs still.
    pub is_established: bool,
}

pub(super) struct Tally {
    pub path: Vec<Step>,
    /// Of the first member.
    pub rank: u32,
    pub role: SmolStr,
    pub present: u32,
    pub bound: u32,
}

impl Census {
    /// Counts a member in. Returns whether it says something of the gang that no other has.
    pub fn add(&mut self, member: &Member, is_bound: bool) -> bool {
        let tally = self.groups.entry(member.group()).or_insert_with(|| Tally {
            path: member.path.clone(),
            rank: member.rank.unwrap_or(0),
            role: member.role.clone(),
            present: 0,
            bound: 0,
        });
        // A PodGroup that has changed changes its members' paths, one by one.
        if tally.path != member.path {
            tally.path.clone_from(&member.path);
        }
        let bound = u32::from(is_bound);
        (tally.present, tally.bound) = (tally.present + 1, tally.bound + bound);
        (self.present, self.bound) = (self.present + 1, self.bound + bound);
        if is_bound {
            let (now, most) = self.most_bound.entry(member.role.clone()).or_default();
            *now += 1;
            *most = (*most).max(*now);
        }
        let sharers = self.wishes.entry(member.wish.clone()).or_default();
        *sharers += 1;
        *sharers == 1
    }

    /// Undoes [`Self::add`].
    pub fn remove(&mut self, member: &Member, was_bound: bool) {
        let (group, bound) = (member.group(), u32::from(was_bound));
        let Some(tally) = self.groups.get_mut(&group) else { return };
        (tally.present, tally.bound) = (tally.present - 1, tally.bound - bound);
        if tally.present == 0 {
            self.groups.remove(&group);
        }
        (self.present, self.bound) = (self.present - 1, self.bound - bound);
        self.most_bound.get_mut(&member.role).into_iter().for_each(|(now, _)| *now -= bound);
        if self.bound == 0 {
            (self.most_bound, self.is_established) = Default::default();
        }
        match self.wishes.get_mut(&member.wish) {
            Some(sharers @ 2..) => *sharers -= 1,
            _ => drop(self.wishes.remove(&member.wish)),
        }
    }

    pub fn present_in(&self, group: &str) -> u32 {
        self.groups.get(group).map_or(0, |tally| tally.present)
    }

    pub fn bound_in(&self, group: &str) -> u32 {
        self.groups.get(group).map_or(0, |tally| tally.bound)
    }

    /// The largest count that any member declares.
    pub fn count(&self) -> u32 {
        self.wishes.keys().next_back().map_or(0, |wish| wish.count)
    }

    /// The levels that the members ask, whatever the order in which they came.
    pub(super) fn reach(&self) -> Reach {
        let reaches = || self.wishes.keys().map(|wish| &wish.reach);
        Reach {
            required: reaches().filter_map(|it| it.required.clone()).min(),
            preferred: reaches().filter_map(|it| it.preferred.clone()).min(),
        }
    }

    pub(super) fn has_role(&self, role: &str) -> bool {
        self.groups.values().any(|tally| tally.role == role)
    }

    pub(super) fn most_bound(&self, role: &str) -> u32 {
        self.most_bound.get(role).map_or(0, |(_, most)| *most)
    }
}
