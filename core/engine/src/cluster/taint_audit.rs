//! Reports taints as they come and go, and notices one writer erasing another's.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::state::Node;
use crate::event::{Cause, Event, ObjectKind, ObjectRef};
use crate::ids::NodeId;
use crate::model::{Name, Taint, Time};

/// A taint that is gone sooner than this was probably overwritten, not removed on purpose.
const SUSPICIOUSLY_SOON: Duration = Duration::from_secs(60);

/// Kubernetes' own components, which add and remove taints within seconds as a matter of course.
const OWN_MANAGERS: [&str; 4] =
    ["kube-controller-manager", "cloud-controller-manager", "kubelet", "cluster-autoscaler"];
const OWN_KEY_PREFIXES: [&str; 4] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
];

/// Remembers who added each taint that a node still has.
#[derive(Default)]
pub(super) struct TaintAudit {
    added: FxHashMap<(NodeId, Taint), (Name, Time)>,
}

impl TaintAudit {
    pub(super) fn forget(&mut self, node: NodeId) {
        self.added.retain(|(tainted, _), _| *tainted != node);
    }

    pub(super) fn compare(
        &mut self,
        id: NodeId,
        before: &[Taint],
        node: &Node,
        writer: &Name,
        now: Time,
    ) -> Vec<Event> {
        let mut causes = Vec::new();
        for gone in before.iter().filter(|taint| node.taints.binary_search(taint).is_err()) {
            let taint = Box::new(gone.clone());
            causes.push(Cause::TaintRemoved { taint: taint.clone(), manager: writer.clone() });
            if let Some((added_by, added)) = self.added.remove(&(id, gone.clone()))
                && now.since(added) <= SUSPICIOUSLY_SOON
            {
                let seconds = now.since(added).as_secs() as u32;
                let removed_by = Box::new(writer.clone());
                causes.push(Cause::TaintVanished { taint, added_by, seconds, removed_by });
            }
        }
        for new in node.taints.iter().filter(|taint| before.binary_search(taint).is_err()) {
            causes
                .push(Cause::TaintAdded { taint: Box::new(new.clone()), manager: writer.clone() });
            let is_own = OWN_MANAGERS.contains(&writer.as_str())
                || OWN_KEY_PREFIXES.iter().any(|prefix| new.key.starts_with(prefix));
            if !is_own {
                self.added.insert((id, new.clone()), (writer.clone(), now));
            }
        }
        let regarding = ObjectRef {
            uid: node.uid.clone(),
            ..ObjectRef::named(ObjectKind::Node, node.name.clone())
        };
        causes
            .into_iter()
            .map(|cause| Event { time: now, regarding: regarding.clone(), cause })
            .collect()
    }
}
