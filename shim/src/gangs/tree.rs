//! Builds a gang's tree of groups, and works each declared minimum down to the leaves.

use std::sync::Arc;

use foldhash::HashMap;
use smol_str::SmolStr;

use super::census::Census;
use super::declaration::Group;
use super::member::Step;
use super::template::Template;

/// Parents come before their children.
#[derive(Default)]
pub(super) struct Tree {
    nodes: Vec<Node>,
    by_name: HashMap<SmolStr, usize>,
}

#[derive(Default)]
struct Node {
    group: Group,
    step: Step,
    parent: Option<usize>,
    children: Vec<usize>,
    present: u32,
    bound: u32,
}

impl Tree {
    /// Finds or adds the group at the end of a path, for a member of this rank.
    pub fn group(&mut self, path: &[Step], rank: u32) -> usize {
        let last = path.iter().fold(None, |parent, step| Some(self.child(parent, step, rank)));
        last.unwrap_or_else(|| self.child(None, &Step::default(), 0))
    }

    fn child(&mut self, parent: Option<usize>, step: &Step, rank: u32) -> usize {
        let parent_name = parent.map(|it| self.nodes[it].group.name.clone()).unwrap_or_default();
        let name = step.name_under(&parent_name, rank);
        *self.by_name.entry(name.clone()).or_insert_with(|| {
            let (index, level) = (self.nodes.len(), step.level.clone());
            let group = Group { name, parent: parent_name, level, ..Group::default() };
            self.nodes.push(Node { group, step: step.clone(), parent, ..Node::default() });
            parent.into_iter().for_each(|parent| self.nodes[parent].children.push(index));
            index
        })
    }

    /// Whether any member is in the group at the end of the path.
    pub fn has_members(census: &Census, path: &[Step], rank: u32) -> bool {
        let name = path.iter().fold(SmolStr::default(), |name, step| step.name_under(&name, rank));
        census.present_in(&name) > 0
    }

    /// Adds the group of every member, in order of rank.
    pub fn add_members(&mut self, census: &Census) {
        let mut tallies: Vec<_> = census.groups.values().collect();
        tallies.sort_by_key(|tally| tally.rank);
        for tally in tallies {
            let leaf = self.group(&tally.path, tally.rank);
            let node = &mut self.nodes[leaf];
            (node.present, node.bound) = (tally.present, tally.bound);
            node.group.role = tally.role.clone();
        }
    }

    /// Raises a leaf's minimum. With a template, its room is held for members that do not exist yet.
    pub fn need(&mut self, leaf: usize, role: &str, more: u32, template: Option<Arc<Template>>) {
        let group = &mut self.nodes[leaf].group;
        group.min_members = group.min_members.saturating_add(more);
        (group.role, group.template) = (role.into(), template);
    }

    /// Has a leaf outside the gang's minimum placed whole or not at all.
    pub fn need_if_any(&mut self, leaf: usize, role: &str, size: u32) {
        self.need(leaf, role, size, None);
        self.nodes[leaf].group.optional = true;
    }

    /// Meets each step's minimums, from the leaves up.
    pub fn apply_steps(&mut self) {
        for index in (0..self.nodes.len()).rev() {
            let Step { min_members, min_groups, .. } = self.nodes[index].step;
            if let Some(count) = min_groups {
                self.choose_children(index, count as usize);
            }
            if min_members > 0 {
                let leaves = self.needed_leaves(index);
                let short = self.share(&leaves, min_members);
                leaves
                    .first()
                    .into_iter()
                    .for_each(|it| self.nodes[*it].group.min_members += short);
            }
        }
    }

    /// Keeps `count` of a group's children in the minimum: those that run, then those that are whole.
    fn choose_children(&mut self, parent: usize, count: usize) {
        let mut children = self.nodes[parent].children.clone();
        children.sort_by_cached_key(|child| {
            let runs = self.needed_leaves(*child).iter().any(|leaf| self.nodes[*leaf].bound > 0);
            (!runs, !self.is_whole(*child))
        });
        children.iter().skip(count).for_each(|child| self.nodes[*child].group.optional = true);
        if let missing @ 1.. = count.saturating_sub(children.len()) {
            let size = children.first().map_or(1, |it| self.minimum(&self.needed_leaves(*it)));
            let leaf = self.child(Some(parent), &Step::named("[missing]"), 0);
            self.need(leaf, "", size.max(1).saturating_mul(missing as u32), None);
        }
    }

    /// Needs `total` members in the leaves of one name, such as a Volcano task's.
    pub fn require_of(&mut self, name: &str, total: u32) {
        let mut leaves = self.all_needed_leaves();
        leaves.retain(|leaf| self.nodes[*leaf].step.name == name);
        if let short @ 1.. = self.share(&leaves, total) {
            let leaf = self.group(&[Step::named(name)], 0);
            self.need(leaf, "", short, None);
        }
    }

    /// Needs `total` members in all, and counts on whole optional groups if there are too few others.
    pub fn require(&mut self, total: u32) {
        let mut short = self.share(&self.all_needed_leaves(), total);
        for index in 0..self.nodes.len() {
            if short > 0 && self.nodes[index].group.optional && self.is_whole(index) {
                self.nodes[index].group.optional = false;
                let leaves = self.needed_leaves(index);
                short = self.share(&leaves, short);
            }
        }
        if short > 0 {
            let leaf = self.group(&[], 0);
            self.need(leaf, "", short, None);
        }
    }

    /// Raises the leaves' minimums until they add up to `total`, with bound members first and then
    /// with any that exist. Returns how many are still lacking.
    fn share(&mut self, leaves: &[usize], total: u32) -> u32 {
        let mut short = total.saturating_sub(self.minimum(leaves));
        for supply in [|node: &Node| node.bound, |node: &Node| node.present] {
            for &leaf in leaves {
                let node = &mut self.nodes[leaf];
                let more = supply(node).saturating_sub(node.group.min_members).min(short);
                node.group.min_members += more;
                short -= more;
            }
        }
        short
    }

    fn minimum(&self, leaves: &[usize]) -> u32 {
        leaves.iter().map(|leaf| self.nodes[*leaf].group.min_members).fold(0, u32::saturating_add)
    }

    fn is_whole(&self, top: usize) -> bool {
        let leaves = self.needed_leaves(top).into_iter().map(|leaf| &self.nodes[leaf]);
        leaves.into_iter().all(|node| node.present >= node.group.min_members)
    }

    /// The leaves under a group, less those of the optional groups below it.
    fn needed_leaves(&self, top: usize) -> Vec<usize> {
        let children = &self.nodes[top].children;
        if children.is_empty() {
            return vec![top];
        }
        let needed = children.iter().filter(|child| !self.nodes[**child].group.optional);
        needed.flat_map(|child| self.needed_leaves(*child)).collect()
    }

    fn all_needed_leaves(&self) -> Vec<usize> {
        let tops = (0..self.nodes.len()).filter(|index| self.nodes[*index].parent.is_none());
        tops.flat_map(|top| self.needed_leaves(top)).collect()
    }

    pub fn into_groups(self) -> Vec<Group> {
        let mut groups: Vec<Group> = Vec::with_capacity(self.nodes.len());
        for Node { group, parent, .. } in self.nodes {
            let is_needed = !group.optional && parent.is_none_or(|it| groups[it].is_needed);
            groups.push(Group { is_needed, ..group });
        }
        groups
    }
}
