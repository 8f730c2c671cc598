//! Plain functions from Kubernetes objects to berth.v1 messages.

mod admission;
mod application;
mod charge;
mod devices;
pub(crate) mod in_tree;
mod keys;
mod profile;
mod quota;
mod run;
mod run_limit;
mod selector;
mod shared;
pub(crate) mod size;
pub(crate) mod storage;

pub use admission::pod_details;
pub(crate) use application::{APP_ID, QUEUE, charged_application, queue};
pub use application::{
    application, application_id, ask, health, inherit_movable, names_application, started,
};
pub(crate) use charge::{
    CHARGE, Charge, Identity, USER_INFO, UserInfo, cost, gang_minimum, with_cost, with_gang_minimum,
};
pub(crate) use keys::key_fault;
pub(crate) use profile::share_profile;
pub use profile::{Profiles, profile};
pub(crate) use quota::NamespaceQuota;
pub(crate) use run::{finished, run};
pub use run_limit::run_limit;
pub use shared::{node, shared_object};

#[cfg(test)]
pub(crate) fn from_yaml<T: serde::de::DeserializeOwned>(yaml: &str) -> T {
    let value: serde_json::Value = serde_saphyr::from_str(yaml).unwrap();
    serde_json::from_str(&value.to_string()).unwrap()
}
