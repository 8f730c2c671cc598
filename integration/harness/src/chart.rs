//! The Helm chart, rendered.

use serde_json::Value;

use crate::tool;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart");

/// The objects of a release, or Helm's complaint. `values` override the chart's.
pub fn render_chart(release: &str, namespace: &str, values: &Value) -> Result<Vec<Value>, String> {
    let mut helm = tool("helm");
    helm.args(["template", release, CHART, "--namespace", namespace]);
    for (key, value) in values.as_object().expect("values are an object") {
        helm.arg(format!("--set-json={key}={value}"));
    }
    let output = helm.output().expect("running helm");
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    let text = String::from_utf8(output.stdout).expect("helm prints UTF-8");
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(&text).expect("helm prints YAML");
    objects.retain(Value::is_object);
    Ok(objects)
}

/// The service accounts and roles of a release in the namespace `default`.
pub(crate) fn accounts_and_roles(release: &str, values: &Value) -> Vec<Value> {
    let mut objects = render_chart(release, "default", values).expect("the chart renders");
    objects.retain(|object| {
        object["kind"] == "ServiceAccount" || object["apiVersion"] == "rbac.authorization.k8s.io/v1"
    });
    objects
}
