//! Dense ids. Each indexes a table, and is reused once its entry is gone.

macro_rules! dense_id {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(pub(crate) u32);

        impl $name {
            pub(crate) fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

dense_id! {
    /// A pod, pending or placed, ours or another scheduler's.
    PodId,
    NodeId,
    /// Pods that every rule treats alike.
    ShapeId,
    AppId,
    QueueId,
    ResourceId,
}
