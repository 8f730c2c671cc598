//! Reads decisions by the rules of Argo CD's cluster-decision generator.

use berth_harness::Api;
use serde_json::Value;

use crate::support::text;

/// `CLUSTER` or `CLUSTER=REPLICAS` for each Application of the set, sorted. An error from any
/// generator freezes the whole set.
pub async fn applications(
    api: &Api,
    generators: &Value,
    registered: &[&str],
) -> Result<Vec<String>, String> {
    let mut applications = Vec::new();
    for generator in generators.as_array().ok_or("no generators")? {
        applications
            .extend(generate(api, &generator["clusterDecisionResource"], registered).await?);
    }
    applications.sort();
    Ok(applications)
}

async fn generate(
    api: &Api,
    generator: &Value,
    registered: &[&str],
) -> Result<Vec<String>, String> {
    let get = async |path: String| api.try_get(&path).await.map_err(|error| error.message);
    let settings = text(&generator["configMapRef"]);
    let settings = get(format!("/api/v1/namespaces/argocd/configmaps/{settings}")).await?;
    let setting = |key: &str| text(&settings["data"][key]);
    let query =
        match (generator["name"].as_str(), generator["labelSelector"]["matchLabels"].as_object()) {
            (Some(name), None) => format!("fieldSelector=metadata.name={name}"),
            (None, Some(labels)) => {
                let pairs = labels.iter().map(|(key, value)| format!("{key}={}", text(value)));
                format!("labelSelector={}", pairs.collect::<Vec<_>>().join(","))
            }
            _ => return Err("exactly one of name and labelSelector must be set".into()),
        };
    let (version, plural) = (setting("apiVersion"), setting("kind"));
    let found = get(format!("/apis/{version}/namespaces/argocd/{plural}?{query}")).await?;
    let objects = found["items"].as_array().filter(|items| !items.is_empty());

    let mut applications = Vec::new();
    for object in objects.ok_or("no clusterDecisionResources found")? {
        let Some(status) = object["status"].as_object().filter(|it| !it.is_empty()) else {
            continue;
        };
        let list = status.get(setting("statusListKey")).and_then(Value::as_array);
        for entry in list.ok_or("panic: the status has no list")? {
            let entry = entry.as_object().ok_or("panic: an entry is not an object")?;
            if entry.contains_key("name") || entry.contains_key("server") {
                return Err("an entry overrides Argo CD's own name or server".into());
            }
            let cluster = entry.get(setting("matchKey")).map(text);
            let Some(cluster) = cluster.filter(|it| registered.contains(it)) else { continue };
            applications.push(match entry.get("replicas").filter(|replicas| **replicas != 0) {
                Some(replicas) => format!("{cluster}={replicas}"),
                None => cluster.to_owned(),
            });
        }
    }
    Ok(applications)
}
