//! The si.v1 and berth.v1 gRPC protocols.

pub mod client;
mod codec;
mod dial;

pub use codec::{BoundedCodec, RawCodec, items};

/// The path of `berth.v1.Sessions.Open`.
pub const SESSION_PATH: &str = "/berth.v1.Sessions/Open";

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

/// The keys of the taints that keep Placements off a cluster of manifests, and off a load test's.
/// Over si.v1, a load test names its own among the keys of its registration's `extraConfig`.
pub const SIMULATED_TAINT: &str = "berth.dev/simulated";
pub const LOAD_TAINT: &str = "berth.dev/load";

/// The largest message either end accepts. Senders split their batches well below it.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// The most nodes, asks, updates and the like in one message.
pub const MAX_MESSAGE_ITEMS: usize = 1_000_000;

/// How many places a cluster has for its history: over twice what one checkpoint can fill.
pub const HISTORY_SLOTS: u32 = 100;

/// HTTP/2 flow control at both ends. A stream's window holds several batches, so a sender seldom
/// waits for a round trip, and a connection's holds several streams', so one that is not read
/// does not stall the rest.
pub const STREAM_WINDOW_BYTES: u32 = 4 << 20;
pub const CONNECTION_WINDOW_BYTES: u32 = 64 << 20;
/// Lets a batch travel in one frame; the protocol's default is 16 KiB.
pub const MAX_FRAME_BYTES: u32 = 1 << 20;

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
            Self::WaitingInLine => "WaitingInLine",
            Self::Rejected => "Rejected",
            Self::Unsupported => "Unsupported",
        }
    }
}

impl berth::v1::member_cluster::Health {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ready => "Ready",
            Self::Syncing => "Syncing",
            Self::Disconnected => "Disconnected",
            Self::Unreachable | Self::Unspecified => "Unreachable",
        }
    }
}

impl berth::v1::placement_decision::State {
    /// Spells the state as a Placement's `status.state` does.
    pub fn name(self) -> &'static str {
        match self {
            Self::Satisfied => "Satisfied",
            Self::Partial => "Partial",
            Self::Empty => "Empty",
            Self::Stale | Self::Unspecified => "Stale",
            Self::Invalid => "Invalid",
        }
    }
}

impl berth::v1::Taint {
    pub fn no_schedule(key: &str) -> Self {
        let effect = berth::v1::TaintEffect::NoSchedule.into();
        Self { key: key.into(), value: String::new(), effect }
    }
}

impl berth::v1::PlacementDecision {
    /// Whether it leaves a placement that had no decision on record without one.
    pub fn decides_nothing(&self) -> bool {
        use berth::v1::placement_decision::State;
        self.clusters.is_empty() && matches!(self.state(), State::Stale | State::Invalid)
    }
}

/// As kubectl writes it: `KEY=VALUE:EFFECT`.
impl std::fmt::Display for berth::v1::Taint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{:?}", self.key, self.value, self.effect())
    }
}
