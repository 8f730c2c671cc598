//! Pods that stand in for a gang's absent members, so that autoscalers and other schedulers see them.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use berth_proto::berth::v1 as pb;
use serde_json::json;
use smol_str::SmolStr;

use super::writes::Preparation;
use super::{Shim, Timer};
use crate::backend::{Outcome, Time, Write};
use crate::events::dns_name;
use crate::rate::SECOND;

/// Members that are created together appear within this, and need no stand-in.
const GRACE: Time = 2 * SECOND;
/// After a refusal, such as a ResourceQuota's. The core holds the room meanwhile.
const RETRY: Time = 30 * SECOND;
const LABEL: &str = "berth.dev/placeholder";

/// Those of one task group.
#[derive(Default)]
pub(super) struct Placeholders {
    /// As the core last counted them.
    absent: u32,
    absent_since: Time,
    paused_until: Time,
    existing: BTreeSet<SmolStr>,
    /// Asked for, and not yet seen.
    coming: BTreeSet<SmolStr>,
    /// Never goes back, since a deleted placeholder keeps its name while it terminates.
    next_index: u32,
}

impl Placeholders {
    pub fn seen(&mut self, name: &SmolStr) {
        self.coming.remove(name);
        self.existing.insert(name.clone());
    }

    pub fn gone(&mut self, name: &SmolStr) {
        self.existing.remove(name);
    }

    fn count(&self) -> u32 {
        u32::try_from(self.existing.len() + self.coming.len()).unwrap_or(u32::MAX)
    }
}

/// A placeholder to be created.
pub(super) struct Creation {
    gang: String,
    group: SmolStr,
    name: SmolStr,
}

impl Shim {
    pub(super) fn members_absent(&mut self, absent: pb::AbsentMembers) {
        let Some(gang) = self.gangs.get_mut(&absent.gang) else { return };
        let placeholders = &mut gang.groups.entry(absent.group.into()).or_default().placeholders;
        if std::mem::replace(&mut placeholders.absent, absent.count) == 0 && absent.count > 0 {
            placeholders.absent_since = self.now;
            self.tend_placeholders_soon(&absent.gang);
        }
    }

    pub(super) fn tend_placeholders_soon(&mut self, gang: &str) {
        if self.options.placeholder_image.is_some() {
            self.after(GRACE, Timer::Placeholders(gang.to_owned()));
        }
    }

    /// Creates those that are due, or deletes them all if no real member is left.
    pub(super) fn tend_placeholders(&mut self, id: &str) {
        let Some(gang) = self.gangs.get_mut(id) else { return };
        if gang.active.is_empty() {
            let since = std::mem::replace(&mut gang.dismissed_before, self.serial + 1);
            let orphans: Vec<_> = gang.placeholders.range(since..).map(|it| it.1.clone()).collect();
            return orphans.into_iter().for_each(|uid| self.delete(uid));
        }
        for declared in gang.declaration.iter().flat_map(|declaration| &declaration.groups) {
            let Some(group) = gang.groups.get_mut(&declared.name) else { continue };
            let stand_ins = &mut group.placeholders;
            if self.now < stand_ins.paused_until.max(stand_ins.absent_since.saturating_add(GRACE)) {
                continue;
            }
            // The core's count lags what is on its way to it, so ours caps it.
            let present =
                group.active.saturating_add(group.finished).saturating_add(stand_ins.count());
            let mut missing = declared.min_members.saturating_sub(present).min(stand_ins.absent);
            while missing > 0 {
                let name = name(id, &declared.name, stand_ins.next_index);
                stand_ins.next_index = stand_ins.next_index.wrapping_add(1);
                if !stand_ins.existing.contains(&name) && stand_ins.coming.insert(name.clone()) {
                    missing -= 1;
                    let creation =
                        Creation { gang: id.to_owned(), group: declared.name.clone(), name };
                    self.writes.preparations.push_back(Preparation::Placeholder(creation));
                }
            }
        }
    }

    pub(super) fn placeholder_write(&mut self, creation: &Creation) -> Option<Write> {
        let write = self.placeholder_manifest(creation);
        if write.is_none() {
            self.placeholders_of(creation)?.coming.remove(&creation.name);
        }
        write
    }

    fn placeholder_manifest(&self, creation: &Creation) -> Option<Write> {
        let gang = self.gangs.get(&creation.gang)?;
        let stand_ins = &gang.groups.get(&creation.group)?.placeholders;
        if stand_ins.absent == 0 || self.now < stand_ins.paused_until {
            return None;
        }
        let owner = &self.pods.records.get(gang.active.values().next()?)?.pod.metadata;
        let group =
            gang.declaration.as_ref()?.groups.iter().find(|it| it.name == creation.group)?;
        let mut pod = group.template.as_ref()?.pod.clone();
        let metadata = &mut pod["metadata"];
        metadata["name"] = json!(creation.name);
        metadata["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": "Pod", "name": owner.name, "uid": owner.uid}]);
        let mut labels = metadata["labels"].as_object().cloned().unwrap_or_default();
        labels.insert(LABEL.to_owned(), "true".into());
        metadata["labels"] = labels.into();
        pod["spec"]["containers"][0]["image"] = json!(self.options.placeholder_image);
        Some(Write::CreatePod { namespace: owner.namespace.clone(), pod })
    }

    pub(super) fn placeholder_written(&mut self, creation: Creation, outcome: Outcome) {
        if matches!(outcome, Outcome::Done { .. }) {
            return;
        }
        // A name is taken if a terminating placeholder has it. The next one will do.
        let is_passing =
            outcome.is_transient() || matches!(outcome, Outcome::Refused { code: 409, .. });
        let (now, delay) = (self.now, if is_passing { GRACE } else { RETRY });
        let Some(stand_ins) = self.placeholders_of(&creation) else { return };
        stand_ins.coming.remove(&creation.name);
        if stand_ins.paused_until <= now {
            stand_ins.paused_until = now.saturating_add(delay);
            let error = outcome.into_message();
            tracing::warn!(gang = creation.gang, error, "cannot create a placeholder pod");
            self.after(delay, Timer::Placeholders(creation.gang));
        }
    }

    fn placeholders_of(&mut self, creation: &Creation) -> Option<&mut Placeholders> {
        Some(&mut self.gangs.get_mut(&creation.gang)?.groups.get_mut(&creation.group)?.placeholders)
    }
}

/// At most 63 characters. The hash keeps apart gangs and groups whose names are cut alike.
fn name(gang: &str, group: &str, index: u32) -> SmolStr {
    let application = gang.rsplit('/').next().unwrap_or(gang);
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((gang, group)) as u32;
    format!("tg-{}-{}-{hash:08x}-{index}", dns_name(application, 24), dns_name(group, 14)).into()
}
