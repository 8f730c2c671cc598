//! Placeholder pods for a gang's absent members, so that autoscalers and other schedulers see them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use berth_proto::berth::v1 as pb;
use serde_json::{Value, json};
use smol_str::SmolStr;

use crate::backend::{Outcome, Write};
use crate::events::dns_name;
use crate::machine::cache::{Record, Uid};
use crate::machine::context::Context;
use crate::machine::task::{NewPlaceholder, Preparation, Removal, Task};
use crate::rate::{SECOND, Time};

/// Members that are created together appear within this, and need no placeholder.
const GRACE: Time = 2 * SECOND;
/// After a refusal, such as a ResourceQuota's. The core holds the room meanwhile.
const RETRY: Time = 30 * SECOND;
const LABEL: &str = "berth.dev/placeholder";

/// Those of one gang, by task group.
#[derive(Default)]
pub(super) struct Placeholders(BTreeMap<SmolStr, Group>);

#[derive(Default)]
struct Group {
    /// As the core last counted them.
    absent: u32,
    absent_since: Time,
    paused_until: Time,
    /// By name.
    pods: BTreeMap<SmolStr, State>,
    /// Never goes back, since a deleted placeholder keeps its name while it terminates.
    next_index: u32,
}

#[derive(PartialEq)]
enum State {
    /// Asked for, and not yet seen.
    Coming,
    Seen(Uid),
    Deleting,
}

pub(super) fn tend_soon(gang: &str, cx: &mut Context) {
    if cx.options.placeholder_image.is_some() {
        cx.after(GRACE, Task::TendPlaceholders(gang.to_owned()));
    }
}

impl Placeholders {
    pub fn is_empty(&self) -> bool {
        self.0.values().flat_map(|group| group.pods.values()).all(|state| *state == State::Coming)
    }

    pub fn add(&mut self, group: &SmolStr, record: &Record) {
        let pods = &mut self.0.entry(group.clone()).or_default().pods;
        pods.insert(record.pod.metadata.name.clone(), State::Seen(record.uid().clone()));
    }

    pub fn remove(&mut self, group: &SmolStr, record: &Record) {
        let (pods, name) =
            (&mut self.0.entry(group.clone()).or_default().pods, &record.pod.metadata.name);
        // A list shows a successor of the same name before it shows that this one is gone.
        if !matches!(pods.get(name), Some(State::Seen(uid)) if uid != record.uid()) {
            pods.remove(name);
        }
    }

    pub fn set_absent(&mut self, absent: pb::AbsentMembers, cx: &mut Context) {
        let group = self.0.entry(absent.group.into()).or_default();
        if std::mem::replace(&mut group.absent, absent.count) == 0 && absent.count > 0 {
            group.absent_since = cx.now;
            tend_soon(&absent.gang, cx);
        }
    }

    /// Deletes those of one group, or of all.
    pub fn delete(&mut self, group: Option<&SmolStr>, cx: &mut Context) {
        let groups = match group {
            Some(name) => self.0.range_mut::<SmolStr, _>(name..=name),
            None => self.0.range_mut::<SmolStr, _>(..),
        };
        for state in groups.flat_map(|(_, group)| group.pods.values_mut()) {
            if let State::Seen(uid) = state {
                cx.defer(Task::Remove(Removal::deletion(uid.clone())));
                *state = State::Deleting;
            }
        }
    }

    /// Queues placeholders until the group has `wanted`. That caps the core's count of the absent,
    /// which lags what is on its way to the core.
    pub fn top_up(&mut self, gang: &str, group_name: &SmolStr, wanted: u32, cx: &mut Context) {
        let Some(group) = self.0.get_mut(group_name) else { return };
        if cx.now < group.paused_until.max(group.absent_since.saturating_add(GRACE)) {
            return;
        }
        let target = (wanted as usize).min(group.pods.len() + group.absent as usize);
        while group.pods.len() < target {
            let name = name(gang, group_name, group.next_index);
            group.next_index = group.next_index.wrapping_add(1);
            group.pods.entry(name.clone()).or_insert_with(|| {
                let new = NewPlaceholder { gang: gang.to_owned(), group: group_name.clone(), name };
                cx.preparations.push_back(Preparation::Placeholder(new));
                State::Coming
            });
        }
    }

    /// Gives the placeholder's manifest a name and an owner, if it is still wanted.
    pub fn write(
        &mut self,
        new: &NewPlaceholder,
        source: Option<(Value, &Record)>,
        cx: &Context,
    ) -> Option<Write> {
        let group = self.0.get_mut(&new.group)?;
        let is_wanted = group.absent > 0 && group.paused_until <= cx.now;
        let Some((mut pod, owner)) = source.filter(|_| is_wanted) else {
            group.expect_no_more(&new.name);
            return None;
        };
        let owner = &owner.pod.metadata;
        let metadata = &mut pod["metadata"];
        metadata["name"] = json!(new.name);
        metadata["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": "Pod", "name": owner.name, "uid": owner.uid}]);
        let mut labels = metadata["labels"].as_object().cloned().unwrap_or_default();
        labels.insert(LABEL.to_owned(), "true".into());
        metadata["labels"] = labels.into();
        pod["spec"]["containers"][0]["image"] = json!(cx.options.placeholder_image);
        Some(Write::CreatePod { namespace: owner.namespace.clone(), pod })
    }

    pub fn written(&mut self, new: NewPlaceholder, outcome: Outcome, cx: &mut Context) {
        let Some(group) = self.0.get_mut(&new.group).filter(|_| !outcome.is_done()) else { return };
        // A name is taken if a terminating placeholder has it. The next one will do.
        let delay = if outcome.may_pass(&[409]) { GRACE } else { RETRY };
        group.expect_no_more(&new.name);
        if group.paused_until <= cx.now {
            group.paused_until = cx.now.saturating_add(delay);
            let error = outcome.into_message();
            tracing::warn!(gang = new.gang, error, "cannot create a placeholder pod");
            cx.after(delay, Task::TendPlaceholders(new.gang));
        }
    }
}

impl Group {
    fn expect_no_more(&mut self, name: &SmolStr) {
        if self.pods.get(name) == Some(&State::Coming) {
            self.pods.remove(name);
        }
    }
}

/// Names a placeholder in at most 63 characters. The hash keeps apart gangs and groups whose names are cut alike.
fn name(gang: &str, group: &str, index: u32) -> SmolStr {
    let application = gang.rsplit('/').next().unwrap_or(gang);
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((gang, group)) as u32;
    format!("tg-{}-{}-{hash:08x}-{index}", dns_name(application, 24), dns_name(group, 14)).into()
}
