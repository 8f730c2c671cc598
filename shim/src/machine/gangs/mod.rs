//! Which gangs there are, who belongs to them, and declaring them to the core.

mod placeholders;

use std::collections::BTreeMap;

use berth_proto::berth::v1::{self as pb, update::Update};
use foldhash::HashMap;
use smol_str::SmolStr;

use super::cache::{Cache, Record, Uid};
use super::context::Context;
use super::task::{NewPlaceholder, Task};
use crate::backend::{Outcome, VictimMark, Write};
use crate::objects::{Kind, Pod, PodGroup};
use crate::translate::{self, GangDeclaration, GangMember, GangSource};
use placeholders::Placeholders;

#[derive(Default)]
pub(super) struct Gangs {
    /// A gang is kept while any pod of it exists, finished or not.
    by_id: HashMap<String, Gang>,
    memberships: HashMap<Uid, Membership>,
}

#[derive(Clone, PartialEq, Hash)]
pub(super) struct Membership {
    pub member: GangMember,
    role: Role,
}

#[derive(Clone, Copy, PartialEq, Hash)]
enum Role {
    Active,
    Finished,
    Placeholder,
}

#[derive(Default)]
struct Gang {
    declaration: Option<GangDeclaration>,
    /// Whether the core has the declaration.
    is_declared: bool,
    /// Pods in any role.
    pods: usize,
    /// By order of arrival.
    active: BTreeMap<u64, Uid>,
    groups: BTreeMap<SmolStr, Group>,
    placeholders: Placeholders,
}

#[derive(Default)]
struct Group {
    active: u32,
    /// It does not fall when finished pods are cleaned away while the gang runs on.
    finished: u32,
    finished_pods: u32,
}

impl Gangs {
    /// The id of the pod's gang.
    pub fn id_of(&self, uid: &Uid) -> Option<&str> {
        Some(&self.memberships.get(uid)?.member.id)
    }

    /// Every pod that is in a gang, and neither finished nor a placeholder.
    pub fn active_members(&self) -> impl Iterator<Item = &Uid> {
        self.by_id.values().flat_map(|gang| gang.active.values())
    }

    pub fn running_members(&self, id: &str, cache: &Cache) -> Vec<Uid> {
        let active = self.by_id.get(id).into_iter().flat_map(|gang| gang.active.values());
        active.filter(|uid| cache.pods.get(*uid).is_some_and(Record::is_running)).cloned().collect()
    }

    /// Counts the members that run or have finished, and so are no loss to the gang.
    pub fn strength(&self, id: &str, cache: &Cache) -> u32 {
        let groups = self.by_id.get(id).into_iter().flat_map(|gang| gang.groups.values());
        let running = self.running_members(id, cache).len() as u32;
        groups.map(|group| group.finished).fold(running, u32::saturating_add)
    }

    /// Finds the gang of a pod that is not finished, and adds what is amiss to `warnings`.
    pub fn membership(
        &self,
        pod: &Pod,
        cache: &Cache,
        warnings: &mut Vec<String>,
    ) -> Option<Membership> {
        let member = self.member(pod, cache).map_err(|cause| warnings.push(cause)).ok()??;
        let known = self.declaration(&member.id);
        warnings.extend(known.and_then(|known| known.disagreement_with(pod, &member.source)));
        let role = if translate::is_placeholder(pod) { Role::Placeholder } else { Role::Active };
        Some(Membership { member, role })
    }

    fn member(&self, pod: &Pod, cache: &Cache) -> Result<Option<GangMember>, String> {
        let Some(member) = translate::gang_member(pod)? else { return Ok(None) };
        let declared = || read_declaration(pod, &member, cache);
        let group = &member.group;
        let joins = match (&member.source, self.declaration(&member.id)) {
            (GangSource::PodGroup(..), _) => declared().map(|_| true)?,
            (GangSource::Count, _) => true,
            // As in YuniKorn, an application that declares no task groups runs without a gang.
            (GangSource::TaskGroups, None) => declared()?.is_some(),
            (_, Some(gang))
                if group.is_empty() || gang.groups.iter().any(|it| it.name == *group) =>
            {
                true
            }
            (_, Some(_)) => return Err(format!("The application has no task group {group:?}")),
        };
        Ok(joins.then_some(member))
    }

    fn declaration(&self, id: &str) -> Option<&GangDeclaration> {
        self.by_id.get(id)?.declaration.as_ref()
    }

    /// Counts the pod in, and tells the core what it must know before the pod's ask or release.
    /// [`Self::set_membership`] follows that. Returns whether the pod brought task groups.
    pub fn join(
        &mut self,
        record: &Record,
        membership: Option<&Membership>,
        cache: &Cache,
        cx: &mut Context,
    ) -> bool {
        let new = membership.filter(|new| self.memberships.get(record.uid()) != Some(new));
        let Some(Membership { member, role }) = new else { return false };
        let gang = self.by_id.entry(member.id.clone()).or_default();
        let was_known = gang.declaration.is_some();
        if !was_known {
            gang.declaration = read_declaration(&record.pod, member, cache).ok().flatten();
        }
        let is_amended =
            gang.declaration.as_mut().is_some_and(|it| it.amend_by(&record.pod, &member.source));
        gang.pods += 1;
        let group = gang.groups.entry(member.group.clone()).or_default();
        match role {
            Role::Active => {
                group.active += 1;
                gang.active.insert(record.arrival, record.uid().clone());
            }
            Role::Finished => {
                group.finished = group.finished.saturating_add(1);
                group.finished_pods += 1;
            }
            Role::Placeholder => {
                gang.placeholders.add(&member.group, record);
                placeholders::tend_soon(&member.id, cx);
            }
        }
        if *role == Role::Finished || is_amended || !gang.is_declared {
            gang.declare(cx);
        }
        !was_known && gang.declaration.is_some() && member.source == GangSource::TaskGroups
    }

    /// Records the membership that [`Self::join`] counted, and ends the one before it.
    pub fn set_membership(&mut self, record: &Record, new: Option<Membership>, cx: &mut Context) {
        let old = match &new {
            Some(new) => self.memberships.insert(record.uid().clone(), new.clone()),
            None => self.memberships.remove(record.uid()),
        };
        let Some(Membership { member, role }) = old.filter(|old| new.as_ref() != Some(old)) else {
            return;
        };
        let Some(gang) = self.by_id.get_mut(&member.id) else { return };
        let only_changes_group = new.is_some_and(|it| it.member.id == member.id && it.role == role);
        let group = gang.groups.entry(member.group.clone()).or_default();
        match role {
            Role::Active => group.active -= 1,
            Role::Finished => group.finished_pods -= 1,
            Role::Placeholder => gang.placeholders.remove(&member.group, record),
        }
        if role == Role::Active && !only_changes_group {
            gang.active.remove(&record.arrival);
        }
        gang.pods -= 1;
        if !gang.active.is_empty() && role != Role::Placeholder {
            return;
        }
        if gang.has_pods_in_core() {
            return placeholders::tend_soon(&member.id, cx);
        }
        gang.groups.values_mut().for_each(|group| group.finished = group.finished_pods);
        let was_declared = std::mem::take(&mut gang.is_declared);
        if gang.pods == 0 {
            self.by_id.remove(&member.id);
        }
        if was_declared {
            cx.send(Update::RemoveGang(member.id));
        }
    }

    /// Tells the core of a changed PodGroup. A gang whose PodGroup is deleted keeps its last declaration.
    pub fn redeclare(&mut self, kind: Kind, group: &PodGroup, cache: &Cache, cx: &mut Context) {
        let declared = translate::gang_of_pod_group(kind, group);
        let Some(gang) = declared.ok().and_then(|it| self.by_id.get_mut(&it.id)) else { return };
        let members = gang.active.values().filter_map(|uid| cache.pods.get(uid));
        let first = members.min_by_key(|it| translate::gang_topology(&it.pod.metadata).is_none());
        let Some(record) = first else { return };
        let Some(Membership { member, .. }) = self.memberships.get(record.uid()) else { return };
        let declaration = read_declaration(&record.pod, member, cache).ok().flatten();
        if gang.declaration != declaration {
            gang.declaration = declaration;
            gang.declare(cx);
        }
    }

    pub fn members_absent(&mut self, absent: pb::AbsentMembers, cx: &mut Context) {
        if let Some(gang) = self.by_id.get_mut(&absent.gang) {
            gang.placeholders.set_absent(absent, cx);
        }
    }

    /// Creates the placeholders that are due, or deletes them all if no real member is left.
    pub fn tend_placeholders(&mut self, id: &str, cx: &mut Context) {
        let Some(gang) = self.by_id.get_mut(id) else { return };
        if gang.active.is_empty() {
            return gang.placeholders.delete_all(cx);
        }
        for declared in gang.declaration.iter().flat_map(|declaration| &declaration.groups) {
            let group = gang.groups.get(&declared.name);
            let members = group.map_or(0, |group| group.active.saturating_add(group.finished));
            let wanted = declared.min_members.saturating_sub(members);
            gang.placeholders.top_up(id, &declared.name, wanted, cx);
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
        let mut groups = gang.declaration.iter().flat_map(|declaration| &declaration.groups);
        let template = groups.find(|it| it.name == new.group).and_then(|it| it.template.as_ref());
        gang.placeholders.write(new, template.zip(owner), cx)
    }

    pub fn placeholder_written(&mut self, new: NewPlaceholder, outcome: Outcome, cx: &mut Context) {
        if let Some(gang) = self.by_id.get_mut(&new.gang) {
            gang.placeholders.written(new, outcome, cx);
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty() && self.memberships.is_empty()
    }
}

impl Gang {
    fn has_pods_in_core(&self) -> bool {
        !self.active.is_empty() || !self.placeholders.is_empty()
    }

    fn declare(&mut self, cx: &mut Context) {
        let Some(declaration) = self.declaration.as_ref().filter(|_| self.has_pods_in_core())
        else {
            return;
        };
        let mut message = declaration.message(&mut cx.outbox.profiles);
        for group in &mut message.groups {
            group.finished = self.groups.get(group.name.as_str()).map_or(0, |group| group.finished);
        }
        self.is_declared = true;
        cx.send(Update::Gang(message));
    }
}

/// Has the pods of a PodGroup synced again, if it has become malformed or been put right.
pub(super) fn resync_members(
    kind: Kind,
    group: &PodGroup,
    old: Option<&PodGroup>,
    cache: &Cache,
    cx: &mut Context,
) {
    let fault = |group| translate::gang_of_pod_group(kind, group).err();
    if fault(group) == old.and_then(fault) {
        return;
    }
    let source = GangSource::PodGroup(kind, group.metadata.name.clone());
    let is_member = |Record { pod, .. }: &Record| {
        pod.metadata.namespace == group.metadata.namespace
            && matches!(translate::gang_member(pod), Ok(Some(it)) if it.source == source)
    };
    for record in cache.select(is_member) {
        cx.defer(Task::SyncPod(record.uid().clone()));
    }
}

fn read_declaration(
    pod: &Pod,
    member: &GangMember,
    cache: &Cache,
) -> Result<Option<GangDeclaration>, String> {
    let GangSource::PodGroup(kind, name) = &member.source else {
        return translate::gang_of_pod(pod);
    };
    let Some(group) = cache.get(*kind, &pod.metadata.namespace, name) else { return Ok(None) };
    let gang = translate::gang_of_pod_group(*kind, group)?;
    let topology = gang.topology.clone().or_else(|| translate::gang_topology(&pod.metadata));
    Ok(Some(GangDeclaration { topology, ..gang }))
}

/// Finds the gang of a pod that has run its course. A final phase does not show that: a kubelet
/// also gives one to a pod that is deleted, or that it evicts itself.
pub(super) fn finished_membership(pod: &Pod) -> Option<Membership> {
    let is_disrupted = pod.condition(VictimMark::CONDITION).is_some_and(|it| it.status == "True");
    let was_stopped = pod.metadata.is_deleting() || (is_disrupted && pod.status.phase == "Failed");
    let has_run = pod.is_finished() && pod.node().is_some() && !was_stopped;
    let member =
        (has_run && !translate::is_placeholder(pod)).then(|| translate::gang_member(pod))?;
    Some(Membership { member: member.ok()??, role: Role::Finished })
}
