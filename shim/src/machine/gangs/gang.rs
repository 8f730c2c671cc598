//! One gang's pods, and what the core was last told of it.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use smol_str::SmolStr;

use super::Membership;
use super::placeholders::Placeholders;
use super::reading::View;
use super::stage::Stage;
use crate::gangs::{self, Census, Declaration, Member, Source, Template};
use crate::machine::cache::{Cache, Record, Uid};
use crate::machine::context::Context;
use crate::machine::task::Task;
use crate::rate::{MILLISECOND, SECOND, Time};
use crate::translate;

/// A gang with more of either is not declared afresh for each pod, but a while after the first change.
const FEW_GROUPS: usize = 32;
const FEW_MEMBERS: u32 = 256;
const REVIEW_DELAY: Time = 100 * MILLISECOND;
/// A gang that has had a member on a node for this long has started, whatever it lacks now.
const LONG_AGO: Time = 15 * 60 * SECOND;

#[derive(Default)]
pub(super) struct Gang {
    /// What the core has.
    pub declared: Option<Declaration>,
    /// As the first pod to bring them declared them.
    pub task_groups: Option<Declaration>,
    /// Pods at any stage.
    pub pods: usize,
    /// By order of arrival.
    pub active: BTreeMap<u64, Uid>,
    pub census: Census,
    pub placeholders: Placeholders,
    pub review_at: Option<Time>,
    /// The highest minimum under which a member was bound, while any is. 0 if none records one.
    bound_minimum: u32,
    /// For members whose group depends on a rank that they do not show, by role.
    ranks: BTreeMap<SmolStr, Ranks>,
}

#[derive(Default)]
struct Ranks {
    given: HashMap<Uid, u32>,
    /// Those that were given back.
    free: BTreeSet<u32>,
}

impl Ranks {
    fn of(&self, uid: &Uid) -> u32 {
        self.given.get(uid).or(self.free.first()).copied().unwrap_or(self.given.len() as u32)
    }
}

impl Gang {
    pub fn has_pods_in_core(&self) -> bool {
        !self.active.is_empty() || !self.placeholders.is_empty()
    }

    /// The rank that the pod was given, or else the lowest that is free.
    pub fn rank_for(&self, uid: &Uid, member: &Member) -> u32 {
        self.ranks.get(member.ranked_among()).map_or(0, |ranks| ranks.of(uid))
    }

    pub fn template(&self, group: &str) -> Option<&Template> {
        self.declared.as_ref()?.groups.iter().find(|it| it.name == group)?.template.as_deref()
    }

    /// Counts a pod in. Returns whether the core must have the gang's declaration before the pod's ask.
    /// Until then a large gang can only wait: it lacks members, or does not know a new one's group.
    pub fn join(&mut self, record: &Record, new: &Membership, old: Option<&Membership>) -> bool {
        let Membership { member, stage } = new;
        self.pods += 1;
        if member.source == Source::TaskGroups && self.task_groups.is_none() {
            self.task_groups = gangs::task_groups(&record.pod).ok().flatten();
        }
        if *stage == Stage::Placeholder {
            self.placeholders.add(&member.group(), record);
        } else if stage.is_active() {
            self.active.insert(record.arrival, record.uid().clone());
            self.bound_minimum = self.bound_minimum.max(record.gang_minimum);
        }
        let mut is_news = false;
        if let Some(is_bound) = stage.is_bound().filter(|_| !counts_alike(old, Some(new))) {
            is_news = self.census.add(member, is_bound);
            if let Some(rank) = member.rank.filter(|_| member.is_cut_by_rank()) {
                let ranks = self.ranks.entry(member.ranked_among().into()).or_default();
                ranks.free.remove(&rank);
                ranks.given.insert(record.uid().clone(), rank);
            }
        }
        let Some(declared) = &self.declared else { return true };
        let is_last = *stage == Stage::Waiting && self.census.present == declared.prompt_minimum;
        is_news || is_last || !self.is_large()
    }

    /// Undoes [`Self::join`], as far as the `new` membership does not say the same.
    pub fn leave(&mut self, record: &Record, old: &Membership, new: Option<&Membership>) {
        let Membership { member, stage } = old;
        self.pods -= 1;
        self.active.remove(&record.arrival);
        if *stage == Stage::Placeholder {
            self.placeholders.remove(&member.group(), record);
        }
        if let Some(was_bound) = stage.is_bound().filter(|_| !counts_alike(Some(old), new)) {
            self.census.remove(member, was_bound);
            if let Some(ranks) = self.ranks.get_mut(member.ranked_among()) {
                ranks.free.extend(ranks.given.remove(record.uid()));
            }
        }
    }

    fn is_large(&self) -> bool {
        let groups = self.declared.as_ref().map_or(0, |declared| declared.groups.len());
        groups > FEW_GROUPS || self.census.present > FEW_MEMBERS
    }

    pub fn review_soon(&mut self, id: &str, cx: &mut Context) {
        let is_patient = self.is_large() && self.has_pods_in_core();
        self.review_after(if is_patient { REVIEW_DELAY } else { 0 }, id, cx);
    }

    pub fn review_after(&mut self, delay: Time, id: &str, cx: &mut Context) {
        let due = cx.now.saturating_add(delay);
        if self.review_at.is_none_or(|sooner| due < sooner) {
            self.review_at = Some(due);
            cx.after(delay, Task::ReviewGang(id.to_owned()));
        }
    }

    /// By how much `minimum` is above the one under which its members were bound.
    pub fn raised_by(&mut self, minimum: u32) -> u32 {
        if self.census.bound == 0 {
            self.bound_minimum = 0;
        }
        if self.bound_minimum == 0 { 0 } else { minimum.saturating_sub(self.bound_minimum) }
    }

    /// Works out what the gang needs now.
    pub fn derive(
        &self,
        memberships: &HashMap<Uid, Membership>,
        cache: &Cache,
        view: &View,
    ) -> Option<Declaration> {
        if let Some(task_groups) = &self.task_groups {
            return Some(task_groups.clone().with_members(&self.census, view));
        }
        let records = self.active.values().filter_map(|uid| cache.pods.get(uid));
        let mut pods = records.map(|record| &*record.pod).filter(|it| !it.metadata.is_deleting());
        let first = pods.next()?;
        let member = &memberships.get(&first.metadata.uid)?.member;
        gangs::declaration(member, first, pods, &self.census, view)
    }

    /// Notes that the gang has started whole, if it has just now been found to. Returns whether so.
    pub fn establish(&mut self, needs: &Declaration, cache: &Cache, now: Time) -> bool {
        if self.census.is_established || self.census.bound == 0 {
            return false;
        }
        let oldest = self.active.values().next().and_then(|uid| cache.pods.get(uid));
        let started = oldest.map_or(0, |record| translate::started(&record.pod));
        self.census.is_established = (started > 0 && now.saturating_sub(started) > LONG_AGO)
            || needs.needed().all(|it| self.census.bound_in(&it.name) >= it.min_members);
        self.census.is_established
    }
}

fn counts_alike(old: Option<&Membership>, new: Option<&Membership>) -> bool {
    let count = |it: &'_ Membership| it.stage.is_bound();
    old.zip(new).is_some_and(|(old, new)| count(old) == count(new) && old.member == new.member)
}
