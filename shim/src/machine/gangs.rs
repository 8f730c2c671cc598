//! Which gangs there are, who belongs to them, and declaring them to the core.

use std::collections::BTreeMap;

use berth_proto::berth::v1::{self as pb, update::Update};
use foldhash::HashMap;
use smol_str::SmolStr;

use super::placeholders::Placeholders;
use super::{Shim, Uid};
use crate::backend::VictimMark;
use crate::objects::{Kind, Object, Pod, PodGroup};
use crate::translate::{self, GangDeclaration, GangMember, GangSource};

/// By id. A gang is kept while any pod of it exists, finished or not.
pub(super) type Gangs = HashMap<String, Gang>;

#[derive(Clone, PartialEq)]
pub(super) struct Membership {
    pub member: GangMember,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Active,
    Finished,
    Placeholder,
}

#[derive(Default)]
pub(super) struct Gang {
    pub declaration: Option<GangDeclaration>,
    /// Whether the core has the declaration.
    is_declared: bool,
    /// Pods in any role.
    pods: usize,
    /// By order of arrival.
    pub active: BTreeMap<u64, Uid>,
    pub placeholders: BTreeMap<u64, Uid>,
    /// Placeholders that arrived before this are being deleted.
    pub dismissed_before: u64,
    pub groups: BTreeMap<SmolStr, Group>,
}

#[derive(Default)]
pub(super) struct Group {
    pub active: u32,
    /// It does not fall when finished pods are cleaned away while the gang runs on.
    pub finished: u32,
    finished_pods: u32,
    pub placeholders: Placeholders,
}

impl Shim {
    /// The gang of a pod that is not finished. If it has none after all, the ask is made to say so.
    pub(super) fn membership(&self, pod: &Pod, ask: &mut pb::Ask) -> Option<Membership> {
        if ask.gang.is_empty() {
            return None;
        }
        let member = translate::gang_member(pod).ok()??;
        if let Err(warning) = self.check_membership(pod, &member) {
            ask.warnings.extend(warning);
            ask.gang.clear();
            let allocation = ask.allocation.get_or_insert_default();
            (allocation.task_group_name, allocation.placeholder) = Default::default();
            return None;
        }
        let known = self.gangs.get(&member.id).and_then(|gang| gang.declaration.as_ref());
        ask.warnings.extend(known.and_then(|known| known.disagreement_with(pod, &member.source)));
        let role = if translate::is_placeholder(pod) { Role::Placeholder } else { Role::Active };
        Some(Membership { member, role })
    }

    pub(super) fn finished_membership(&self, pod: &Pod) -> Option<Membership> {
        let counts =
            has_run_its_course(pod) && pod.node().is_some() && !translate::is_placeholder(pod);
        let member = counts.then(|| translate::gang_member(pod).ok())???;
        Some(Membership { member, role: Role::Finished })
    }

    fn check_membership(&self, pod: &Pod, member: &GangMember) -> Result<(), Option<String>> {
        let known = self.gangs.get(&member.id).and_then(|gang| gang.declaration.as_ref());
        match (&member.source, known) {
            (GangSource::PodGroup(..), _) => self.declaration(pod, member).map(drop).map_err(Some),
            (GangSource::Count, _) => Ok(()),
            // As in YuniKorn, an application that declares no task groups runs without a gang.
            (GangSource::TaskGroups, None) => self.declaration(pod, member)?.map(drop).ok_or(None),
            (GangSource::TaskGroups, Some(gang)) => {
                let group = &member.group;
                let fits = group.is_empty() || gang.groups.iter().any(|it| it.name == *group);
                let warning = || format!("The application has no task group {group:?}");
                if fits { Ok(()) } else { Err(Some(warning())) }
            }
        }
    }

    fn declaration(
        &self,
        pod: &Pod,
        member: &GangMember,
    ) -> Result<Option<GangDeclaration>, String> {
        let GangSource::PodGroup(kind, name) = &member.source else {
            return translate::gang_of_pod(pod);
        };
        let Some(group) = self.mirror.get(*kind, &pod.metadata.namespace, name).and_then(pod_group)
        else {
            return Ok(None);
        };
        let gang = translate::gang_of_pod_group(*kind, group)?;
        let topology = gang.topology.clone().or_else(|| translate::gang_topology(&pod.metadata));
        Ok(Some(GangDeclaration { topology, ..gang }))
    }

    /// Counts the pod in, and tells the core what it must know before the pod's ask or release.
    /// [`Self::set_membership`] follows that. Returns whether the pod brought task groups.
    pub(super) fn join_gang(&mut self, uid: &Uid, membership: Option<Membership>) -> bool {
        let Some(record) = self.pods.records.get(uid) else { return false };
        let Some(new) = membership.filter(|new| record.membership.as_deref() != Some(new)) else {
            return false;
        };
        let Membership { member, role } = new;
        let is_known = self.gangs.get(&member.id).is_some_and(|gang| gang.declaration.is_some());
        let declaration =
            if is_known { None } else { self.declaration(&record.pod, &member).ok().flatten() };
        let declares = declaration.is_some();
        let gang = self.gangs.entry(member.id.clone()).or_default();
        gang.declaration = gang.declaration.take().or(declaration);
        let is_amended =
            gang.declaration.as_mut().is_some_and(|it| it.amend_by(&record.pod, &member.source));
        gang.pods += 1;
        let group = gang.groups.entry(member.group).or_default();
        match role {
            Role::Active => {
                group.active += 1;
                gang.active.insert(record.arrival, uid.clone());
            }
            Role::Finished => {
                group.finished = group.finished.saturating_add(1);
                group.finished_pods += 1;
            }
            Role::Placeholder => {
                group.placeholders.seen(&record.pod.metadata.name);
                gang.placeholders.insert(record.arrival, uid.clone());
            }
        }
        if role == Role::Finished || is_amended || !gang.is_declared {
            self.declare(&member.id);
        }
        if role == Role::Placeholder {
            self.tend_placeholders_soon(&member.id);
        }
        declares && member.source == GangSource::TaskGroups
    }

    /// Records the membership that [`Self::join_gang`] counted, and ends the one before it.
    pub(super) fn set_membership(&mut self, uid: &Uid, membership: Option<Membership>) {
        let Some(record) = self.pods.records.get_mut(uid) else { return };
        if record.membership.as_deref() == membership.as_ref() {
            return;
        }
        let old = std::mem::replace(&mut record.membership, membership.map(Box::new));
        let Some(Membership { member, role }) = old.map(|old| *old) else { return };
        let Some(gang) = self.gangs.get_mut(&member.id) else { return };
        let stays = |role| {
            let now = record.membership.as_ref();
            now.is_some_and(|now| now.member.id == member.id && now.role == role)
        };
        let group = gang.groups.entry(member.group.clone()).or_default();
        match role {
            Role::Active => group.active = group.active.saturating_sub(1),
            Role::Finished => group.finished_pods = group.finished_pods.saturating_sub(1),
            Role::Placeholder => group.placeholders.gone(&record.pod.metadata.name),
        }
        if !stays(Role::Active) {
            gang.active.remove(&record.arrival);
        }
        if !stays(Role::Placeholder) {
            gang.placeholders.remove(&record.arrival);
        }
        gang.pods = gang.pods.saturating_sub(1);
        if !gang.active.is_empty() && role != Role::Placeholder {
            return;
        }
        if !gang.active.is_empty() || !gang.placeholders.is_empty() {
            return self.tend_placeholders_soon(&member.id);
        }
        gang.groups.values_mut().for_each(|group| group.finished = group.finished_pods);
        let was_declared = std::mem::take(&mut gang.is_declared);
        if gang.pods == 0 {
            self.gangs.remove(&member.id);
        }
        if was_declared {
            self.send(Update::RemoveGang(member.id));
        }
    }

    /// Members that came before their application's task groups now join the gang.
    pub(super) fn recruit(&mut self, application: &str) {
        for uid in self.applications.pods_of(application).cloned().collect::<Vec<_>>() {
            self.sync_pod(&uid);
        }
    }

    /// A gang whose PodGroup is deleted keeps its last declaration.
    pub(super) fn pod_group_applied(&mut self, kind: Kind, group: &PodGroup, old: Option<&Object>) {
        if !self.is_live() {
            return;
        }
        let declared = translate::gang_of_pod_group(kind, group);
        let old = old.and_then(pod_group).map(|old| translate::gang_of_pod_group(kind, old));
        if declared.as_ref().err() != old.as_ref().and_then(|old| old.as_ref().err()) {
            let source = GangSource::PodGroup(kind, group.metadata.name.clone());
            let is_member = |pod: &Pod| {
                pod.metadata.namespace == group.metadata.namespace
                    && translate::gang_member(pod)
                        .ok()
                        .flatten()
                        .is_some_and(|it| it.source == source)
            };
            for uid in self.pods.select(|record| is_member(&record.pod)) {
                self.sync_pod(&uid);
            }
        }
        let Ok(GangDeclaration { id, .. }) = declared else { return };
        let members = self.gangs.get(&id).into_iter().flat_map(|gang| gang.active.values());
        let members = members.filter_map(|uid| self.pods.records.get(uid));
        let first = members.min_by_key(|it| translate::gang_topology(&it.pod.metadata).is_none());
        let Some(record) = first else { return };
        let Some(membership) = &record.membership else { return };
        let declaration = self.declaration(&record.pod, &membership.member).ok().flatten();
        if let Some(gang) = self.gangs.get_mut(&id).filter(|gang| gang.declaration != declaration) {
            gang.declaration = declaration;
            self.declare(&id);
        }
    }

    fn declare(&mut self, id: &str) {
        let Some(gang) = self.gangs.get_mut(id) else { return };
        let has_pods_in_core = !gang.active.is_empty() || !gang.placeholders.is_empty();
        let Some(declaration) = gang.declaration.as_ref().filter(|_| has_pods_in_core) else {
            return;
        };
        let mut message = declaration.message(&mut self.outbox.profiles);
        for group in &mut message.groups {
            group.finished = gang.groups.get(group.name.as_str()).map_or(0, |group| group.finished);
        }
        gang.is_declared = true;
        self.outbox.push(Update::Gang(message));
    }
}

/// A kubelet also gives a final phase to a pod that is deleted, or that it evicts itself.
fn has_run_its_course(pod: &Pod) -> bool {
    let is_disrupted = pod.condition(VictimMark::CONDITION).is_some_and(|it| it.status == "True");
    let was_stopped = pod.metadata.is_deleting() || (is_disrupted && pod.status.phase == "Failed");
    pod.is_finished() && !was_stopped
}

pub(super) fn pod_group(object: &Object) -> Option<&PodGroup> {
    match object {
        Object::CoschedulingPodGroup(group) | Object::VolcanoPodGroup(group) => Some(group),
        _ => None,
    }
}
