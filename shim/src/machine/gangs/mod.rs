//! Which gangs there are, who belongs to them, and declaring them to the core.

mod gang;
mod history;
mod placeholders;
mod reading;
mod stage;
mod status;

use berth_proto::berth::v1::{self as pb, update::Update};
use foldhash::HashMap;

use super::cache::{Cache, Record, Uid};
use super::context::Context;
use super::task::{NewPlaceholder, Task};
use crate::backend::{Outcome, Write};
use crate::gangs::{self, Member, Source};
use crate::objects::{Kind, Object};
use gang::Gang;
use history::Histories;
pub(super) use reading::Reading;
use reading::{Readers, View};
use stage::Stage;
use status::GroupStatuses;

#[derive(Default)]
pub(super) struct Gangs {
    /// A gang is kept while any pod of it exists, finished or not.
    by_id: HashMap<String, Gang>,
    memberships: HashMap<Uid, Membership>,
    readers: Readers,
    pub statuses: GroupStatuses,
    /// They outlast sessions.
    histories: Histories,
}

#[derive(Clone, PartialEq)]
struct Membership {
    member: Member,
    stage: Stage,
}

impl Gangs {
    pub fn close_session(&mut self) {
        *self = Self { histories: std::mem::take(&mut self.histories), ..Self::default() };
    }

    /// The id of the pod's gang.
    pub fn id_of(&self, uid: &Uid) -> Option<&str> {
        Some(&self.memberships.get(uid)?.member.gang)
    }

    /// The minimum that the core knows of the pod's gang.
    pub fn minimum_of(&self, uid: &str) -> Option<u32> {
        let gang = self.by_id.get(&self.memberships.get(uid)?.member.gang)?;
        Some(gang.declared.as_ref()?.minimum())
    }

    /// Every pod that is in a gang, and neither finished nor a placeholder.
    pub fn active_members(&self) -> impl Iterator<Item = &Uid> {
        self.by_id.values().flat_map(|gang| gang.active.values())
    }

    /// Those of one gang.
    pub fn members_of(&self, id: &str) -> impl Iterator<Item = &Uid> {
        self.by_id.get(id).into_iter().flat_map(|gang| gang.active.values())
    }

    pub fn running_members(&self, id: &str, cache: &Cache) -> Vec<Uid> {
        let active = self.members_of(id);
        active.filter(|uid| cache.pods.get(uid).is_some_and(Record::is_running)).cloned().collect()
    }

    /// Counts the members that run or have finished, and so are no loss to the gang.
    pub fn strength(&self, id: &str, cache: &Cache) -> u32 {
        (self.running_members(id, cache).len() as u32).saturating_add(self.histories.ended(id))
    }

    /// Finds the gang of one of our pods, and has the pod synced again if the answer changes.
    pub fn read(&mut self, record: &Record, cache: &Cache, cx: &mut Context) -> Reading {
        if Stage::of(record).is_none() {
            return Reading::default();
        }
        let mut reading = self.readers.read(record, cache, cx);
        let Some(member) = &mut reading.member else { return reading };
        let gang = self.by_id.get(&member.gang);
        if member.lacks_rank() {
            member.rank = Some(gang.map_or(0, |gang| gang.rank_for(record.uid(), member)));
        }
        let (task_groups, group) = (gang.and_then(|it| it.task_groups.as_ref()), member.group());
        match task_groups {
            _ if member.source != Source::TaskGroups => {}
            Some(declared) if declared.admits(&group) => {}
            Some(_) => {
                reading = Reading::of_fault(format!("The application has no task group {group:?}"))
            }
            // As in YuniKorn, an application that declares no task groups runs without a gang.
            None if record.pod.is_finished() || gangs::task_groups(&record.pod) != Ok(None) => {}
            None => reading.member = None,
        }
        if let Some((member, gang)) = reading.member.as_ref().zip(gang) {
            reading.warnings.extend(member.disagreement_with(&gang.census));
        }
        reading
    }

    /// Records the pod's gang, and tells the core what it must know before the pod's ask or release.
    /// Returns whether the pod brought task groups.
    pub fn set_member(
        &mut self,
        record: &Record,
        member: Option<Member>,
        cache: &Cache,
        cx: &mut Context,
    ) -> bool {
        let new = member.zip(Stage::of(record)).map(|(member, stage)| Membership { member, stage });
        if self.memberships.get(record.uid()) == new.as_ref() {
            return false;
        }
        let old = self.memberships.remove(record.uid());
        self.statuses.count(record, old.as_ref(), new.as_ref(), cx);
        if let Some(old) = &old
            && let Some(gang) = self.by_id.get_mut(&old.member.gang)
        {
            gang.leave(record, old, new.as_ref());
            if new
                .as_ref()
                .is_none_or(|new| new.member.gang != old.member.gang || !new.stage.is_active())
            {
                gang.review_soon(&old.member.gang, cx);
            }
            if old.stage == Stage::Placeholder
                || gang.active.is_empty() && !gang.placeholders.is_empty()
            {
                placeholders::tend_soon(&old.member.gang, cx);
            }
        }
        let Some(new) = new else { return false };
        let id = new.member.gang.clone();
        self.histories.note(record, Some(&new.member), cx);
        let gang = self.by_id.entry(id.clone()).or_default();
        let had_task_groups = gang.task_groups.is_some();
        let is_urgent = gang.join(record, &new, old.as_ref());
        let brings_task_groups = !had_task_groups && gang.task_groups.is_some();
        if new.stage == Stage::Placeholder {
            placeholders::tend_soon(&id, cx);
        }
        self.memberships.insert(record.uid().clone(), new);
        if is_urgent {
            self.declare(&id, cache, cx)
        } else {
            gang.review_soon(&id, cx)
        }
        brings_task_groups
    }

    /// Notes how a member has ended, even while there is no core to tell.
    pub fn note_progress(&mut self, record: &Record, cx: &mut Context) {
        self.histories.note(record, None, cx);
    }

    pub fn pod_deleted(&mut self, record: &Record, cache: &Cache, cx: &mut Context) {
        self.histories.forget(record.uid(), cx);
        self.readers.forget(record.uid());
        self.set_member(record, None, cache, cx);
    }

    /// Declares the gang afresh, or takes it from the core if none of its pods is left there.
    pub fn review(&mut self, id: &str, cache: &Cache, cx: &mut Context) {
        let Some(gang) = self.by_id.get_mut(id) else { return };
        gang.review_at.take_if(|due| *due <= cx.now);
        if gang.has_pods_in_core() {
            return self.declare(id, cache, cx);
        }
        if gang.declared.take().is_some() {
            cx.send(Update::RemoveGang(id.to_owned()));
        }
        if gang.pods == 0 {
            self.by_id.remove(id);
        }
    }

    /// Makes the reviews that are owed, as before the core may start to schedule.
    pub fn review_all(&mut self, cache: &Cache, cx: &mut Context) {
        let owed = self.by_id.iter().filter(|(_, gang)| gang.review_at.is_some());
        let mut ids: Vec<_> = owed.map(|(id, _)| id.clone()).collect();
        ids.sort_unstable();
        ids.iter().for_each(|id| self.review(id, cache, cx));
        let groups = cache.all(Kind::VolcanoPodGroup);
        groups.for_each(|group| self.statuses.object_applied(group, cache, cx));
    }

    /// Tells the core what the gang needs, if that has changed. One whose PodGroup or owner is
    /// deleted keeps its last declaration.
    fn declare(&mut self, id: &str, cache: &Cache, cx: &mut Context) {
        let Some(gang) = self.by_id.get_mut(id).filter(|it| it.has_pods_in_core()) else { return };
        let view = View::new(cache, &cx.options);
        let Some(mut declaration) = gang.derive(&self.memberships, cache, &view) else { return };
        if gang.establish(&declaration, cache, cx.now) {
            declaration = gang.derive(&self.memberships, cache, &view).unwrap_or(declaration);
        }
        if let Some(delay) = self.histories.count_finished(&mut declaration, &gang.census, cx) {
            gang.review_after(delay, id, cx);
        }
        declaration.raised_by = gang.raised_by(declaration.minimum());
        if gang.declared.as_ref() != Some(&declaration) {
            let message = declaration.message(&mut cx.outbox.profiles);
            cx.send(Update::Gang(message));
            if gang.declared.replace(declaration).is_some() && !gang.placeholders.is_empty() {
                placeholders::tend_soon(id, cx);
            }
        }
    }

    /// Follows a new or changed object to the pods and gangs that depend on it.
    pub fn object_applied(&mut self, object: &Object, cache: &Cache, cx: &mut Context) {
        self.statuses.object_applied(object, cache, cx);
        let mut ids: Vec<_> = match object.kind() {
            Kind::Topology | Kind::TopologyV1Beta1 => self.by_id.keys().cloned().collect(),
            _ => {
                let readers = self.readers.reread(&super::cache::key(object), cache, cx);
                readers.iter().filter_map(|uid| self.id_of(uid)).map(str::to_owned).collect()
            }
        };
        ids.sort_unstable();
        ids.dedup();
        // After the pods, which may change their groups.
        ids.into_iter().for_each(|id| cx.defer(Task::ReviewGang(id)));
    }

    /// Has the pods that wait on a kind read again, after a list that may have been refused, or be refused no more.
    pub fn access_changed(&mut self, kind: Kind, cache: &Cache, cx: &mut Context) {
        self.readers.reread_kind(kind, cache, cx);
    }

    /// Passes on to the pod's PodGroup why it waits.
    pub fn note_waiting(
        &mut self,
        uid: &Uid,
        waiting: (pb::waiting::Reason, &str),
        cx: &mut Context,
    ) {
        if let Some(Membership { member, .. }) = self.memberships.get(uid) {
            self.statuses.note_waiting(member, waiting, cx);
        }
    }

    pub fn expire_history(&mut self, id: &str, cx: &mut Context) {
        self.histories.expire(id, cx);
    }

    pub fn members_absent(&mut self, absent: pb::AbsentMembers, cx: &mut Context) {
        if let Some(gang) = self.by_id.get_mut(&absent.gang) {
            gang.placeholders.set_absent(absent, cx);
        }
    }

    /// Creates the placeholders that are due, and deletes those that have no place any more.
    pub fn tend_placeholders(&mut self, id: &str, cx: &mut Context) {
        let Some(gang) = self.by_id.get_mut(id) else { return };
        if gang.active.is_empty() {
            return gang.placeholders.delete(None, cx);
        }
        for group in gang.declared.iter().flat_map(|declaration| &declaration.groups) {
            let Some(template) = &group.template else { continue };
            if template.placeholder.is_none() {
                gang.placeholders.delete(Some(&group.name), cx);
                continue;
            }
            let members = gang.census.present_in(&group.name).saturating_add(group.finished);
            gang.placeholders.top_up(
                id,
                &group.name,
                group.min_members.saturating_sub(members),
                cx,
            );
        }
    }

    pub fn placeholder_write(
        &mut self,
        new: &NewPlaceholder,
        cache: &Cache,
        cx: &Context,
    ) -> Option<Write> {
        let gang = self.by_id.get_mut(&new.gang)?;
        let owner = gang.active.values().next().and_then(|uid| cache.pods.get(uid));
        let manifest = gang.template(&new.group).and_then(|it| it.manifest(&new.group));
        gang.placeholders.write(new, manifest.zip(owner), cx)
    }

    /// Gives a placeholder of a derived gang its member's rules, most of which its own pod must not carry.
    pub fn disguise(&self, member: &Member, profile: &mut pb::Profile) {
        let gang = self.by_id.get(&member.gang).filter(|_| member.source == Source::Placeholder);
        if let Some(template) = gang.and_then(|gang| gang.template(&member.group())) {
            *profile =
                pb::Profile { resources: profile.resources.take(), ..template.profile.clone() };
        }
    }

    pub fn placeholder_written(&mut self, new: NewPlaceholder, outcome: Outcome, cx: &mut Context) {
        if let Some(gang) = self.by_id.get_mut(&new.gang) {
            gang.placeholders.written(new, outcome, cx);
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty() && self.memberships.is_empty() && self.readers.is_empty()
    }
}
