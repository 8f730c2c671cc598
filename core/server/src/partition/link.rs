//! What ties a partition's thread to its session.

use std::sync::Arc;

use berth_engine::Options;
use berth_engine::model::Time;
use tokio::sync::mpsc;

use super::{Ending, OperatorTaints};
use crate::meters::Meters;
use crate::outbox::Parcel;

#[derive(Clone)]
pub(crate) struct Link {
    pub(crate) options: Options,
    /// Where a virtual clock starts.
    pub(crate) virtual_time: Option<Time>,
    pub(crate) taints: Arc<OperatorTaints>,
    pub(crate) ending: Arc<Ending>,
    pub(crate) max_objects: usize,
    pub(crate) meters: Arc<Meters>,
    pub(crate) parcels: mpsc::Sender<Parcel>,
}

impl Link {
    /// Hands outputs to the pump. It blocks, so it is for engine threads only.
    pub(crate) fn send(&self, parcel: Parcel) {
        // With the pump gone the session has ended, and the thread is about to learn of it.
        let _ = self.parcels.blocking_send(parcel);
    }
}
