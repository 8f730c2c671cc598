/// The protocol whose conventions the engine follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    /// berth.v1: waits for `StateComplete`, holds decisions until their `BindResult`, says why pods wait.
    #[default]
    Session,
    /// si.v1: a decision is final, and releases and existing allocations are echoed.
    Si,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub dialect: Dialect,
    /// Mirrors the cluster and allocates nothing.
    pub observe_only: bool,
    pub disable_eviction: bool,
    pub hide_node_details: bool,
}
