//! Plain functions from Kubernetes objects to berth.v1 messages.

mod application;
mod charge;
mod gang;
pub(crate) mod in_tree;
mod keys;
mod profile;
mod quota;
mod selector;
mod shared;
pub(crate) mod size;
pub(crate) mod storage;
mod task_groups;

pub(crate) use application::charged_application;
pub use application::{application, application_id, ask, health, names_application, started};
pub(crate) use charge::{CHARGE, Charge, Identity, USER_INFO, UserInfo};
pub use gang::{
    GangDeclaration, GangMember, GangSource, GangTopology, GroupDeclaration, gang_member,
    gang_of_pod, gang_of_pod_group, gang_topology,
};
pub(crate) use keys::key_fault;
pub use profile::{Profiles, profile};
pub(crate) use quota::NamespaceQuota;
pub use shared::{node, shared_object};
pub use task_groups::{Template, is_placeholder};

#[cfg(test)]
fn from_yaml<T: serde::de::DeserializeOwned>(yaml: &str) -> T {
    let value: serde_json::Value = serde_saphyr::from_str(yaml).unwrap();
    serde_json::from_str(&value.to_string()).unwrap()
}
