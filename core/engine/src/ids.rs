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
    /// What is remembered of a queue or a user.
    RecordId,
}

/// The item at `index`, first growing with defaults if it is past the end.
#[inline]
pub(crate) fn slot<T: Default>(items: &mut Vec<T>, index: usize) -> &mut T {
    if index >= items.len() {
        items.resize_with(index + 1, T::default);
    }
    &mut items[index]
}

/// Hands out dense ids, reusing those given back.
#[derive(Clone, Debug, Default)]
pub(crate) struct IdPool {
    next: u32,
    free: Vec<u32>,
}

impl IdPool {
    /// Makes a pool whose ids follow those of a table of this length.
    pub(crate) fn after(used: usize) -> Self {
        Self { next: used as u32, free: Vec::new() }
    }

    pub(crate) fn take(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| {
            self.next += 1;
            self.next - 1
        })
    }

    /// The ids that were given back, in the order in which `take` will hand them out.
    pub(crate) fn reused_next(&self) -> impl Iterator<Item = u32> {
        self.free.iter().rev().copied()
    }

    pub(crate) fn give_back(&mut self, id: u32) {
        self.free.push(id);
    }
}
