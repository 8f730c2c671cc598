//! What one node can have attached: CSI limits, and disks that two pods cannot share.

use super::binding::NO_PROVISIONER;
use super::migration::Plugin;
use super::storage::{Key, Storage, group};
use crate::cluster::state::ClusterState;
use crate::ids::{NodeId, PodId};
use crate::model::{Disk, DiskKind, Name, Rules};

/// One volume, as its CSI driver counts it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Handle {
    /// An in-tree plugin stands for its driver until the node is known.
    driver: Name,
    identity: Identity,
}

impl Handle {
    pub(super) fn csi_driver(&self) -> &str {
        Plugin::named(&self.driver).map_or(&self.driver, |plugin| plugin.driver)
    }

    /// Names the driver that counts it. `None` if a node with these limits does not count it.
    fn counted(self, limits: &[(Name, u32)]) -> Option<Self> {
        match Plugin::named(&self.driver) {
            Some(plugin) => Some(Self { driver: plugin.counts_against(limits)?, ..self }),
            None => Some(self),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Identity {
    Volume(Name),
    /// For a volume that does not exist yet.
    Claim(Key),
}

fn handle(driver: &Name, volume: &Name) -> Option<Handle> {
    (!driver.is_empty() && !volume.is_empty())
        .then(|| Handle { driver: driver.clone(), identity: Identity::Volume(volume.clone()) })
}

/// Lists the pod's volumes, perhaps with repeats.
pub(super) fn handles<'a>(
    storage: &'a Storage,
    namespace: &'a Name,
    rules: &'a Rules,
) -> impl Iterator<Item = Handle> + 'a {
    let claimed = rules.claims.iter().filter_map(|used| {
        let key = (namespace.clone(), used.name.clone());
        let claim = storage.claim(&key, used)?;
        if let Some(volume) = storage.volume(&claim.volume) {
            return handle(&volume.driver, &volume.handle);
        }
        let class = storage.classes.get(&claim.storage_class)?;
        let is_in_tree = Plugin::named(&class.provisioner).is_some();
        let driver = if is_in_tree { &class.provisioner } else { &class.driver }.clone();
        let is_driver = !driver.is_empty() && driver != NO_PROVISIONER;
        is_driver.then_some(Handle { driver, identity: Identity::Claim(key) })
    });
    claimed.chain(rules.disks.iter().filter_map(|disk| handle(&disk.driver, &disk.id)))
}

/// Finds the first wanted volume whose driver the node must have, and lacks. An in-tree volume needs
/// none on a node that would not count it.
pub(super) fn lacks_driver(storage: &Storage, node: &Name, wanted: &[Handle]) -> Option<usize> {
    if storage.must_be_installed.is_empty() {
        return None;
    }
    let limits = storage.attach_limits.get(node);
    wanted.iter().position(|handle| {
        let driver = handle.csi_driver();
        let is_counted =
            |plugin: &Plugin| limits.and_then(|it| plugin.counts_against(it)).is_some();
        storage.must_be_installed.contains_key(driver)
            && Plugin::named(&handle.driver).is_none_or(is_counted)
            && limits.is_none_or(|limits| limits.iter().all(|(name, _)| name != driver))
    })
}

/// Whether the wanted volumes would pass a limit, with the `held` pods on the node too.
pub(super) fn exceeds_limit(
    state: &ClusterState,
    storage: &Storage,
    id: NodeId,
    wanted: &[Handle],
    held: &[PodId],
) -> bool {
    if wanted.is_empty() {
        return false;
    }
    let node = state.node_name(id);
    let Some(limits) = storage.attach_limits.get(node) else { return false };
    // Most nodes are so far from their limits that no volume needs looking up.
    let at_most = wanted.len() + storage.count_on(id) + storage.attachments.group_len(&group(node));
    if held.is_empty() && limits.iter().all(|(_, limit)| at_most <= *limit as usize) {
        return false;
    }
    let neighbours = storage.users.on(id).iter().chain(held).map(|pod| state.profile_of(*pod));
    let counted = |handle: Handle| handle.counted(limits);
    let mut attached: Vec<Handle> = neighbours
        .flat_map(|it| handles(storage, &it.namespace, &it.rules))
        .filter_map(counted)
        .collect();
    let mut new: Vec<Handle> = wanted.iter().cloned().filter_map(counted).collect();
    new.retain(|handle| !attached.contains(handle));
    new.sort_unstable();
    new.dedup();
    // As in kube-scheduler, a wanted volume that only an attachment shows here counts twice, and
    // the attachment of an in-tree volume does not count.
    attached.extend(storage.attachments.group(&group(node)).filter_map(|(_, attachment)| {
        let volume = storage.volume(&attachment.volume)?;
        handle(&attachment.driver, &volume.handle)
            .filter(|_| Plugin::named(&volume.driver).is_none())
    }));
    attached.sort_unstable();
    attached.dedup();
    limits.iter().any(|(driver, limit)| {
        let new = new.iter().filter(|handle| handle.driver == *driver).count();
        new > 0
            && new + attached.iter().filter(|handle| handle.driver == *driver).count()
                > *limit as usize
    })
}

pub(crate) fn conflict(ours: &Disk, theirs: &Disk) -> bool {
    let written = !(ours.read_only && theirs.read_only);
    (ours.kind, &ours.id) == (theirs.kind, &theirs.id)
        && match ours.kind {
            DiskKind::Other => false,
            DiskKind::AwsEbs => true,
            DiskKind::GcePd | DiskKind::Iscsi => written,
            DiskKind::Rbd => {
                written && ours.monitors.iter().any(|monitor| theirs.monitors.contains(monitor))
            }
        }
}
