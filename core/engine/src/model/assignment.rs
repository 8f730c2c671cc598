//! What a placement carries besides its node.

use super::{DeviceChoice, Name};

/// What the filters chose for a pod on its node. It goes wherever the placement does: into the
/// undo log, with a victim, out in a decision, and back in when a session is replayed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignment {
    /// One for each claim that is not bound yet.
    pub volumes: Vec<VolumeChoice>,
    /// One for each of the pod's ResourceClaims.
    pub devices: Vec<DeviceChoice>,
}

impl Assignment {
    pub fn is_empty(&self) -> bool {
        self.volumes.is_empty() && self.devices.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeChoice {
    pub claim: Name,
    /// `None` means that one is to be provisioned for the node.
    pub volume: Option<Name>,
}
