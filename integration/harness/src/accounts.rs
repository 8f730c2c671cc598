//! The chart's service accounts, as which every test runs Berth.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::chart::accounts_and_roles;
use crate::{Api, ControlPlane, eventually, path_of};

/// Rendered once, since Helm takes a while to start.
static ROLES: LazyLock<Vec<Value>> = LazyLock::new(|| {
    accounts_and_roles("berth", &json!({"hub": {"enabled": true}, "tls": {"source": "existing"}}))
});

/// The paths of their kubeconfigs.
#[derive(Default)]
pub(crate) struct Accounts {
    shim: String,
    hub: String,
}

impl Accounts {
    pub(crate) async fn install(plane: &ControlPlane) -> Self {
        plane.api.create_all(ROLES.clone()).await;
        let this = Self {
            shim: plane.service_account_kubeconfig("default", "berth-shim").await,
            hub: plane.service_account_kubeconfig("default", "berth-hub").await,
        };
        for (kubeconfig, group, resource) in [
            (&this.shim, "", "nodes"),
            (&this.shim, "", "configmaps"),
            (&this.hub, "berth.dev", "placements"),
            (&this.hub, "coordination.k8s.io", "leases"),
        ] {
            may_list(kubeconfig, group, resource).await;
        }
        this
    }
}

/// The authoriser learns of a new role a moment after it is created.
async fn may_list(kubeconfig: &str, group: &str, resource: &str) {
    let api = Api::connect(kubeconfig).await;
    eventually("a role to take effect", async || {
        api.may("list", group, resource, "default").await.then_some(())
    })
    .await;
}

impl ControlPlane {
    /// The path of the kubeconfig for `berth run` and `berth shim`.
    pub fn shim_kubeconfig(&self) -> &str {
        &self.accounts.shim
    }

    /// The path of the kubeconfig for `berth hub`.
    pub fn hub_kubeconfig(&self) -> &str {
        &self.accounts.hub
    }

    /// The path of the kubeconfig that the chart gives a shim in shadow mode. Ask only once.
    pub async fn read_only_kubeconfig(&self) -> String {
        let values = json!({"shadow": true, "tls": {"source": "existing"}});
        self.api.create_all(accounts_and_roles("berth-shadow", &values)).await;
        let kubeconfig = self.service_account_kubeconfig("default", "berth-shadow-shim").await;
        may_list(&kubeconfig, "", "nodes").await;
        may_list(&kubeconfig, "", "configmaps").await;
        kubeconfig
    }

    /// The path of a kubeconfig for a service account, which is created if it does not exist.
    pub async fn service_account_kubeconfig(&self, namespace: &str, name: &str) -> String {
        self.credentials.kubeconfig("kubeconfig", &self.token(namespace, name).await)
    }

    pub(crate) async fn token(&self, namespace: &str, name: &str) -> String {
        let account = json!({
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {"namespace": namespace, "name": name},
        });
        if let Err(error) = self.api.try_create(&account).await {
            assert_eq!(error.code, 409, "creating a service account: {}", error.message);
        }
        let request = json!({"spec": {"expirationSeconds": 24 * 3600}});
        let answer = self.api.send("POST", &format!("{}/token", path_of(&account)), &request).await;
        answer["status"]["token"].as_str().expect("a token").to_owned()
    }
}
