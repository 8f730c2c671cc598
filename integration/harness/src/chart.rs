//! The Helm chart, rendered or installed.

use serde_json::Value;

use crate::{ControlPlane, tool};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart");

/// The objects of a release, or Helm's complaint. `values` override the chart's.
pub fn render_chart(release: &str, namespace: &str, values: &Value) -> Result<Vec<Value>, String> {
    let text = helm(&["template", release, CHART, "--namespace", namespace], values)?;
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(&text).expect("helm prints YAML");
    objects.retain(Value::is_object);
    Ok(objects)
}

impl ControlPlane {
    /// Installs or upgrades a release. Nothing here runs its pods.
    pub fn install_chart(&self, release: &str, namespace: &str, values: &Value) {
        let upgrade = ["upgrade", "--install", release, CHART, "--namespace", namespace];
        let done = helm(&[&upgrade[..], &["--kubeconfig", self.kubeconfig()]].concat(), values);
        done.unwrap_or_else(|complaint| panic!("helm upgrade: {complaint}"));
    }
}

fn helm(args: &[&str], values: &Value) -> Result<String, String> {
    let mut helm = tool("helm");
    helm.args(args);
    for (key, value) in values.as_object().expect("values are an object") {
        helm.arg(format!("--set-json={key}={value}"));
    }
    let output = helm.output().expect("running helm");
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    Ok(String::from_utf8(output.stdout).expect("helm prints UTF-8"))
}

/// The service accounts, roles and flow schemas of a release in the namespace `default`.
pub(crate) fn accounts_and_roles(release: &str, values: &Value) -> Vec<Value> {
    let mut objects = render_chart(release, "default", values).expect("the chart renders");
    objects.retain(|object| {
        ["ServiceAccount", "FlowSchema"].iter().any(|kind| object["kind"] == *kind)
            || object["apiVersion"] == "rbac.authorization.k8s.io/v1"
    });
    objects
}
