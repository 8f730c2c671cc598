//! Writing the status of Volcano's and Kubernetes' PodGroups, on which their controllers wait.

use berth_proto::berth::v1::waiting::Reason;
use foldhash::HashMap;
use serde_json::{Value, json};

use super::Membership;
use super::stage::Stage;
use crate::backend::{Outcome, Target, VictimMark, Write};
use crate::events::timestamp;
use crate::gangs::Member;
use crate::machine::cache::{self, Cache, Key, Record};
use crate::machine::context::{Context, Mode};
use crate::machine::task::{Preparation, Task};
use crate::objects::workloads::{controller, lineage};
use crate::objects::{Kind, Object, PodGroup};
use crate::rate::{SECOND, Time};

/// The least time between two writes to one group.
const INTERVAL: Time = SECOND;
const MAX_DOUBLINGS: u32 = 5;
/// A scheduler that serves this name is the only one that could be meant by a Volcano PodGroup.
const VOLCANO: &str = "volcano";

#[derive(Default)]
pub(in crate::machine) struct GroupStatuses {
    groups: HashMap<Key, Group>,
    /// By owner, the Volcano PodGroups that were seen before it.
    orphans: HashMap<Key, Key>,
}

#[derive(Default)]
struct Group {
    /// By stage, up to `Failed`.
    pods: [u32; 6],
    waiting: Option<(Reason, String)>,
    /// A write is queued or under way.
    is_writing: bool,
    written_at: Option<Time>,
    /// The writes since its pods last changed. More than one means that they fail, or do not hold.
    tries: u32,
    /// It is being evicted whole.
    is_victim: bool,
}

impl GroupStatuses {
    pub(super) fn count(
        &mut self,
        record: &Record,
        old: Option<&Membership>,
        new: Option<&Membership>,
        cx: &mut Context,
    ) {
        for (membership, change) in [(old, -1), (new, 1)] {
            let Some(Membership { member, stage }) = membership else { continue };
            for key in keys(member, &record.pod.metadata.namespace, cx) {
                let group = self.groups.entry(key.clone()).or_default();
                if let Some(count) = group.pods.get_mut(*stage as usize) {
                    *count = count.saturating_add_signed(change);
                }
                group.is_victim |=
                    *stage == Stage::Leaving && VictimMark::on(&record.pod).is_some();
                group.tries = 0;
                self.touch(key, cx);
            }
        }
    }

    pub(super) fn note_waiting(
        &mut self,
        member: &Member,
        (reason, message): (Reason, &str),
        cx: &mut Context,
    ) {
        let namespace = member.gang.split('/').next().unwrap_or_default();
        for key in keys(member, namespace, cx) {
            self.groups.entry(key.clone()).or_default().waiting =
                Some((reason, message.to_owned()));
            self.touch(key, cx);
        }
    }

    /// Takes up a PodGroup that is ours, which one without pods is if its owner's pods would be.
    pub(super) fn object_applied(&mut self, object: &Object, cache: &Cache, cx: &mut Context) {
        let key = cache::key(object);
        if let Some(group) = self.orphans.remove(&key).and_then(|group| cache.object(&group)) {
            return self.object_applied(group, cache, cx);
        } else if self.groups.contains_key(&key) {
            return self.touch(key, cx);
        } else if key.0 != Kind::VolcanoPodGroup || !writes_statuses(cx) {
            return;
        }
        let find = |kind, name: &str| cache.object(&(kind, key.1.clone(), name.into()));
        let owner = lineage(object.metadata(), find);
        let roles = owner.top.and_then(Object::adapter).and_then(|it| it.roles().ok());
        let mut names = roles.iter().flatten().map(|role| &*role.template.spec.scheduler_name);
        if cx.options.serves(VOLCANO) || names.any(|name| cx.options.serves(name)) {
            self.touch(key, cx);
        } else if let Some((kind, name)) = owner.missing {
            self.orphans
                .extend(kind.versions().map(|it| ((it, key.1.clone(), name.clone()), key.clone())));
        }
    }

    pub fn object_deleted(&mut self, object: &Object) {
        let key = cache::key(object);
        if let Some((kind, name)) =
            controller(object.metadata()).filter(|_| key.0 == Kind::VolcanoPodGroup)
        {
            kind.versions()
                .for_each(|it| drop(self.orphans.remove(&(it, key.1.clone(), name.clone()))));
        }
    }

    /// Has the group's status looked at when its turn comes.
    fn touch(&mut self, key: Key, cx: &mut Context) {
        let group = self.groups.entry(key.clone()).or_default();
        if !std::mem::replace(&mut group.is_writing, true) {
            let pause = INTERVAL << group.tries.saturating_sub(2).min(MAX_DOUBLINGS);
            let delay = group.written_at.map_or(0, |last| (last + pause - cx.now).max(0));
            cx.after(delay, Task::Prepare(Preparation::GroupStatus(key)));
        }
    }

    /// Makes the write, if the group's status is not what it should be.
    pub fn write(&mut self, key: &Key, cache: &Cache, now: Time) -> Option<Write> {
        let group = self.groups.get_mut(key)?;
        let object = cache.object(key).and_then(Object::downcast::<PodGroup>);
        let status = object.and_then(|object| match key.0 {
            Kind::VolcanoPodGroup => group.volcano_status(object, now),
            kind => group.native_status(kind, object, now),
        });
        group.is_writing = status.is_some();
        if status.is_none() && group.pods == [0; 6] {
            self.groups.remove(key);
        }
        Some(Write::GroupStatus {
            kind: key.0,
            group: Target::of(&object?.metadata),
            status: status?,
        })
    }

    pub fn written(&mut self, key: Key, outcome: Outcome, cx: &mut Context) {
        let Some(group) = self.groups.get_mut(&key) else { return };
        (group.is_writing, group.written_at) = (false, Some(cx.now));
        group.tries = group.tries.saturating_add(1);
        group.is_victim &= !outcome.is_done();
        if !outcome.is_done() && group.tries.is_power_of_two() {
            let (error, (_, namespace, name)) = (outcome.into_message(), &key);
            tracing::warn!(?namespace, ?name, error, "cannot write the status of a PodGroup");
        }
        self.touch(key, cx);
    }
}

impl Group {
    fn at(&self, stages: &[Stage]) -> u32 {
        stages.iter().map(|stage| self.pods[*stage as usize]).sum()
    }

    fn scheduled(&self) -> i64 {
        self.at(&[Stage::Bound, Stage::Running, Stage::Succeeded, Stage::Failed]).into()
    }

    /// Why it waits, while any of its pods does.
    fn obstacle(&self) -> Option<&(Reason, String)> {
        self.waiting.as_ref().filter(|_| self.at(&[Stage::Waiting]) > 0)
    }

    /// A group is let in at once, so that its pods are created and wait where they can be seen.
    fn volcano_status(&self, PodGroup { spec, status, .. }: &PodGroup, now: Time) -> Option<Value> {
        let is_whole = self.scheduled() >= spec.min_member.max(1);
        let bound = self.at(&[Stage::Bound, Stage::Running]);
        let phase = match status.phase.as_str() {
            old if self.pods == [0; 6] && !matches!(old, "" | "Pending") => return None,
            _ if is_whole && bound + self.at(&[Stage::Waiting]) == 0 => "Completed",
            _ if is_whole => "Running",
            _ if bound > 0 && self.obstacle().is_some() => "Unknown",
            _ => "Inqueue",
        };
        let condition = match self.obstacle() {
            _ if is_whole => Some(("Scheduled", "tasks in gang are ready to be scheduled", "")),
            Some((Reason::WaitingForGang, why)) => {
                Some(("Unschedulable", "NotEnoughTasks", &**why))
            }
            Some((_, why)) => Some(("Unschedulable", "NotEnoughResources", &**why)),
            None => None,
        };
        let counts = [Stage::Running, Stage::Succeeded, Stage::Failed].map(|it| self.at(&[it]));
        let shown = status.conditions.iter().map(|it| (&*it.kind, &*it.reason, &*it.message));
        if phase == status.phase
            && counts == [status.running, status.succeeded, status.failed]
            && shown.eq(condition)
        {
            return None;
        }
        let conditions = condition.map(|(kind, reason, message)| {
            let old = status.conditions.iter().find(|it| it.kind == kind);
            let since = old.and_then(|it| it.last_transition_time).unwrap_or(timestamp(now));
            entry(kind, "True", reason, message, since)
        });
        let [running, succeeded, failed] = counts;
        Some(json!({
            "phase": phase, "running": running, "succeeded": succeeded, "failed": failed,
            "conditions": Vec::from_iter(conditions),
        }))
    }

    /// Gives one condition to merge in. The main one turns true once the minimum is bound, and stays so.
    fn native_status(&self, kind: Kind, group: &PodGroup, now: Time) -> Option<Value> {
        if self.is_victim {
            let reason = "PreemptionByScheduler";
            let condition = entry(VictimMark::CONDITION, "True", reason, "", timestamp(now));
            return Some(json!({"conditions": [condition]}));
        }
        let name = match kind {
            Kind::PodGroupV1Alpha2 => "PodGroupScheduled",
            Kind::CompositePodGroup => "CompositePodGroupInitiallyScheduled",
            _ => "PodGroupInitiallyScheduled",
        };
        let old = group.status.conditions.iter().find(|it| it.kind == name);
        let minimum = group.spec.policy.gang.as_ref().map_or(1, |gang| gang.min_count.max(1));
        let (status, reason, message) = match self.obstacle() {
            _ if old.is_some_and(|it| it.status == "True") => return None,
            _ if self.scheduled() >= minimum => ("True", "Scheduled", ""),
            obstacle => ("False", "Unschedulable", obstacle?.1.as_str()),
        };
        let old = old.filter(|it| it.status == status);
        let since = old.and_then(|it| it.last_transition_time).unwrap_or(timestamp(now));
        let conditions = [entry(name, status, reason, message, since)];
        old.is_none_or(|it| it.message != message).then(|| json!({"conditions": conditions}))
    }
}

fn entry(kind: &str, status: &str, reason: &str, message: &str, since: jiff::Timestamp) -> Value {
    json!({
        "type": kind, "status": status, "reason": reason, "message": message,
        "lastTransitionTime": format!("{since:.0}"),
    })
}

/// No controller waits on a cluster of manifests.
fn writes_statuses(cx: &Context) -> bool {
    cx.mode == Mode::Schedule && !cx.options.is_snapshot
}

/// The member's groups whose status is ours to write. Coscheduling has a controller for that.
fn keys(member: &Member, namespace: &str, cx: &Context) -> Vec<Key> {
    let is_ours = |kind: Kind| writes_statuses(cx) && kind != Kind::CoschedulingPodGroup;
    let groups = member.pod_groups.iter().filter(|(kind, _)| is_ours(*kind));
    groups.map(|(kind, name)| (*kind, namespace.into(), name.clone())).collect()
}
