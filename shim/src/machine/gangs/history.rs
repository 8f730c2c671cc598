//! How the members of each gang have ended, kept beyond their pods, and how many need not come again.
//!
//! Finished members make up only for members that do not exist. So that they are not taken for those
//! about to be created, a gang that does not run first waits for its pods to stop arriving.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use smol_str::SmolStr;

use super::stage::Stage;
use crate::gangs::{Census, Declaration, Member};
use crate::machine::cache::{Record, Uid};
use crate::machine::context::Context;
use crate::machine::task::Task;
use crate::rate::{SECOND, Time};

/// Members that are created together appear within this.
const SETTLE: Time = 2 * SECOND;
/// How long a stopped gang waits for the replacements of members that failed.
const PATIENCE: Time = 60 * SECOND;
/// How long a gang with no pod is remembered. A Job waits up to six minutes before a retry.
const MEMORY: Time = 10 * 60 * SECOND;

#[derive(Default)]
pub(super) struct Histories {
    by_gang: HashMap<String, History>,
    /// Each member that still has a pod, with its gang and role.
    pods: HashMap<Uid, (String, SmolStr, Option<Stage>)>,
}

#[derive(Default)]
struct History {
    pods: u32,
    /// Of those, the ones that wait or run.
    present: u32,
    changed_at: Time,
    /// As last declared.
    minimum: u32,
    run: Run,
}

/// One go of a gang. A PodGroup may be used again, as by a nightly Job.
#[derive(Default)]
struct Run {
    owner: SmolStr,
    succeeded: BTreeMap<SmolStr, u32>,
    /// Those that have not been replaced.
    failed: BTreeMap<SmolStr, u32>,
    ended: u32,
    /// The members that had a node when they were first seen.
    found: u32,
    controllers: BTreeSet<SmolStr>,
}

impl Histories {
    pub fn ended(&self, gang: &str) -> u32 {
        self.by_gang.get(gang).map_or(0, |history| history.run.ended)
    }

    /// Notes a member's stage. With no `member`, a pod that is not known as one is passed over.
    pub fn note(&mut self, record: &Record, member: Option<&Member>, cx: &mut Context) {
        let uid = record.uid();
        if let Some(member) =
            member.filter(|it| self.pods.get(uid).is_none_or(|old| old.0 != it.gang))
        {
            self.forget(uid, cx);
            let Some(stage) = Stage::of(record).filter(|it| *it != Stage::Placeholder) else {
                return;
            };
            self.by_gang
                .entry(member.gang.clone())
                .or_default()
                .admit(record, member, stage, cx.now);
            self.pods.insert(uid.clone(), (member.gang.clone(), member.role.clone(), None));
        }
        let Some((gang, role, known)) = self.pods.get_mut(uid) else { return };
        let (Some(history), stage) = (self.by_gang.get_mut(gang), Stage::of(record)) else {
            return;
        };
        if *known == stage || matches!(known, Some(Stage::Succeeded | Stage::Failed)) {
            return;
        }
        history.present = history.present + is_present(stage) - is_present(*known);
        *known = stage;
        let tally = match stage {
            Some(Stage::Succeeded) => &mut history.run.succeeded,
            Some(Stage::Failed) => &mut history.run.failed,
            _ => return,
        };
        let count = tally.entry(role.clone()).or_default();
        (*count, history.run.ended) =
            (count.saturating_add(1), history.run.ended.saturating_add(1));
    }

    pub fn forget(&mut self, uid: &Uid, cx: &mut Context) {
        let Some((gang, _, stage)) = self.pods.remove(uid) else { return };
        let Some(history) = self.by_gang.get_mut(&gang) else { return };
        (history.pods, history.present) = (history.pods - 1, history.present - is_present(stage));
        if history.pods == 0 && history.run.ended == 0 {
            self.by_gang.remove(&gang);
        } else if history.pods == 0 {
            history.changed_at = cx.now;
            cx.after(MEMORY, Task::ExpireHistory(gang));
        }
    }

    pub fn expire(&mut self, gang: &str, cx: &Context) {
        let is_over = |it: &History| it.pods == 0 && it.changed_at.saturating_add(MEMORY) <= cx.now;
        if self.by_gang.get(gang).is_some_and(is_over) {
            self.by_gang.remove(gang);
        }
    }

    /// Sets each group's `finished`. Returns how long it will be until more would count.
    pub fn count_finished(
        &mut self,
        gang: &mut Declaration,
        census: &Census,
        cx: &Context,
    ) -> Option<Time> {
        let history = self.by_gang.get_mut(&gang.id)?;
        history.minimum = gang.minimum();
        let run = &history.run;
        if run.ended == 0 && gang.succeeded.iter().all(|(_, count)| *count == 0) {
            return None;
        }
        let is_final = census.bound > 0 || cx.options.is_snapshot;
        let quiet = if is_final { Time::MAX } else { cx.now.saturating_sub(history.changed_at) };
        if quiet < SETTLE {
            return Some(SETTLE - quiet);
        }
        let mut credits = run.succeeded.clone();
        for (role, count) in &gang.succeeded {
            let credit = credits.entry(role.clone()).or_default();
            *credit = (*credit).max(*count);
        }
        for (role, count) in run.failed.iter().filter(|_| quiet >= PATIENCE) {
            let credit = credits.entry(role.clone()).or_default();
            *credit = credit.saturating_add(*count);
        }
        // It started whole before we looked, so the members that we never saw have been cleaned up.
        let was_found = run.found > 0 && run.ended > 0;
        let mut unseen = if was_found { gang.prompt_minimum.saturating_sub(run.found) } else { 0 };
        for group in gang.groups.iter_mut().filter(|group| group.is_needed) {
            let missing = group.min_members.saturating_sub(census.present_in(&group.name));
            let unseen = group.template.is_none().then_some(&mut unseen);
            for credit in credits.get_mut(&group.role).into_iter().chain(unseen) {
                let taken = (missing - group.finished).min(*credit);
                (group.finished, *credit) = (group.finished + taken, *credit - taken);
            }
        }
        let awaits_failed = quiet < PATIENCE && run.failed.values().any(|count| *count > 0);
        awaits_failed.then(|| PATIENCE - quiet)
    }
}

impl History {
    fn admit(&mut self, record: &Record, member: &Member, stage: Stage, now: Time) {
        let controller = record.pod.metadata.controller().map(|owner| &owner.uid);
        let (run, minimum) = (&self.run, self.minimum.max(member.wish.count));
        let ended = match controller {
            Some(uid) if run.controllers.contains(uid) => 0,
            Some(_) => run.ended,
            None => run.succeeded.values().copied().fold(0, u32::saturating_add),
        };
        // A whole gang has ended, and this pod is of another: what went before counts no more.
        let is_next =
            self.present == 0 && stage == Stage::Waiting && minimum > 0 && ended >= minimum;
        if is_next || run.owner != member.owner {
            self.run = Run { owner: member.owner.clone(), ..Run::default() };
        }
        self.run.controllers.extend(controller.cloned());
        self.run.found += u32::from(stage != Stage::Waiting);
        if let Some(failed) = self.run.failed.get_mut(&member.role).filter(|_| stage.is_active()) {
            *failed = failed.saturating_sub(1);
        }
        (self.pods, self.changed_at) = (self.pods + 1, now);
    }
}

fn is_present(stage: Option<Stage>) -> u32 {
    stage.and_then(Stage::is_bound).is_some().into()
}
