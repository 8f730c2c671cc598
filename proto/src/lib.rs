//! The si.v1 and berth.v1 gRPC protocols.

/// Apache YuniKorn's scheduler interface.
pub mod si {
    pub mod v1 {
        tonic::include_proto!("si.v1");
    }
}

/// Berth's own services.
pub mod berth {
    pub mod v1 {
        tonic::include_proto!("berth.v1");
    }
}

/// The encoded descriptors of both protocols, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// The largest message either end accepts. Senders split their batches well below it.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

impl<K: Into<String>> FromIterator<(K, i64)> for si::v1::Resource {
    fn from_iter<I: IntoIterator<Item = (K, i64)>>(amounts: I) -> Self {
        let quantities =
            amounts.into_iter().map(|(name, value)| (name.into(), si::v1::Quantity { value }));
        Self { resources: quantities.collect() }
    }
}

impl berth::v1::waiting::Reason {
    /// The reason of the `PodScheduled=False` condition.
    pub fn condition_reason(self) -> &'static str {
        match self {
            Self::Unspecified | Self::Unschedulable => "Unschedulable",
            Self::QuotaExceeded => "QuotaExceeded",
            Self::WaitingForGang => "WaitingForGang",
            Self::Rejected => "Rejected",
            Self::Unsupported => "Unsupported",
        }
    }
}
