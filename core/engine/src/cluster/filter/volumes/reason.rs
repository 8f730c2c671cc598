//! The ways in which volumes rule a node out.

/// Those from `Affinity` on are lasting.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Reason {
    /// A claim cannot be used on any node.
    Fault,
    DiskInUse,
    ClaimInUse,
    AttachLimit,
    Affinity,
    NoVolumeToBind,
    NoCapacity,
    VolumeMissing,
    Zone,
}
