//! The ways in which a node can refuse a pod.

use std::ops::ControlFlow;

use crate::ids::ResourceId;

/// In the order of kube-scheduler's filters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Obstacle {
    Cordon,
    Taint,
    Selector,
    Port,
    Insufficient(ResourceId),
    DiskInUse,
    ClaimInUse,
    AttachLimit,
    VolumeAffinity,
    NoVolumeToBind,
    NoStorageCapacity,
    VolumeMissing,
    VolumeZone,
    /// `rule` is a position in the pod's spread constraints.
    Spread {
        rule: usize,
        unlabelled: bool,
    },
    Affinity,
    AntiAffinity,
    /// A running pod's anti-affinity.
    Repelled,
}

/// Hears of each obstacle on a node, and breaks once it has heard enough.
pub(super) trait Verdict: FnMut(Obstacle) -> ControlFlow<()> {
    fn fail_if(&mut self, failed: bool, obstacle: Obstacle) -> ControlFlow<()> {
        if failed { self(obstacle) } else { ControlFlow::Continue(()) }
    }
}

impl<F: FnMut(Obstacle) -> ControlFlow<()>> Verdict for F {}

pub(super) fn stop_at_first(_: Obstacle) -> ControlFlow<()> {
    ControlFlow::Break(())
}
