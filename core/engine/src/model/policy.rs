//! The conventions in which the engine's two protocols differ.

/// What an engine does where berth.v1 and si.v1 disagree. It is chosen once, at registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// The caller replays its state on connecting, and nothing is allocated until `StateComplete`.
    pub replays_state: bool,
    /// A decision awaits its `BindResult`. Otherwise it is final.
    pub(crate) confirms_binds: bool,
    /// Waiting pods, their start estimates and nominations are reported.
    pub reports_status: bool,
    /// An application stays, idle or refused, until it is removed, and may be sent again.
    pub(crate) keeps_applications: bool,
    /// An application is told when it is not in the queue that it asks for, and may bring the queue
    /// in which it was charged before.
    pub(crate) tracks_charges: bool,
    /// A user's name must be of the form that YuniKorn accepts. Kubernetes allows any.
    pub(crate) checks_user_names: bool,
    /// An ask is checked against the known nodes, stays its application's, and changes only in size.
    pub(crate) strict_asks: bool,
    /// The engine frees allocations itself, as with their node, and echoes each that comes or goes.
    pub(crate) owns_allocations: bool,
    /// A gang is an application's placeholders, and its timeout moves that application's state.
    pub(crate) placeholder_gangs: bool,
    /// An ask that requires a node preempts there whatever its own policy, the guarantees and the gangs.
    pub(crate) trusts_required_node: bool,
    /// Neither priority nor size shields what a queue holds beyond its guarantee.
    pub(crate) reclaims_borrowed_room: bool,
    /// A queue's max with no positive amount is no max at all.
    pub(crate) ignores_zero_max: bool,
    /// An ask that cannot run still raises the priority of its application and its queues.
    pub(crate) blocked_asks_lend_priority: bool,
    /// Pods that are charged to no queue can be victims.
    pub(crate) preempts_foreign: bool,
    /// Of victims of one priority, those that lose the least work go, and not the fewest.
    pub(crate) weighs_lost_work: bool,
    /// The node order is `fair` by default, and looks only at how used the nodes are.
    pub(crate) orders_as_yunikorn: bool,
    /// Reserved room is lent to pods that are expected to be gone before it is needed.
    pub(crate) backfills: bool,
    /// A leaf's max is kept, as it comes free, for a large unit that has waited long.
    pub(crate) holds_quota: bool,
}

impl Policy {
    /// berth.v1, for a Kubernetes cluster.
    pub const SESSION: Self = Self {
        replays_state: true,
        confirms_binds: true,
        reports_status: true,
        keeps_applications: true,
        tracks_charges: true,
        checks_user_names: false,
        strict_asks: false,
        owns_allocations: false,
        placeholder_gangs: false,
        trusts_required_node: false,
        reclaims_borrowed_room: true,
        ignores_zero_max: false,
        blocked_asks_lend_priority: false,
        preempts_foreign: true,
        weighs_lost_work: true,
        orders_as_yunikorn: false,
        backfills: true,
        holds_quota: true,
    };

    /// si.v1, as YuniKorn's core behaves.
    pub const SI: Self = Self {
        replays_state: false,
        confirms_binds: false,
        reports_status: false,
        keeps_applications: false,
        tracks_charges: false,
        checks_user_names: true,
        strict_asks: true,
        owns_allocations: true,
        placeholder_gangs: true,
        trusts_required_node: true,
        reclaims_borrowed_room: false,
        ignores_zero_max: true,
        blocked_asks_lend_priority: true,
        preempts_foreign: false,
        weighs_lost_work: false,
        orders_as_yunikorn: true,
        backfills: false,
        holds_quota: false,
    };
}

impl Default for Policy {
    fn default() -> Self {
        Self::SESSION
    }
}
