//! Making a release's Secrets in the cluster, so that no render of the chart need hold a key.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::Method;
use kube::Client;
use serde_json::{Value, json};
use tower::BoxError;

use super::authority::{Authority, Pair};
use super::{DEADLINE, crypto, find};
use crate::live::client;

const TOKEN_BYTES: usize = 30;
const TLS: &str = "kubernetes.io/tls";

/// The names of the Secrets that should exist.
pub struct Secrets {
    pub client: Client,
    pub namespace: String,
    pub token: Option<String>,
    pub authority: Option<String>,
    /// With the DNS names of each.
    pub certificates: Vec<(String, Vec<String>)>,
    /// The mutating and the validating webhook configuration that must trust the authority.
    pub webhook: Option<String>,
}

impl Secrets {
    /// Makes what is missing and renews what is due. A token or an authority is never replaced.
    pub async fn make(&self) -> Result<(), BoxError> {
        if let Some(name) = &self.token {
            self.ensure(name, "Opaque", |_| true, token).await?;
        }
        let Some(name) = &self.authority else { return Ok(()) };
        let data =
            self.ensure(name, TLS, |_| true, || Ok(files(&Authority::generate(name)?))).await?;
        let pair = Pair { certificate: file(&data, "tls.crt"), key: file(&data, "tls.key") };
        let (authority, bundle) = (Authority { name: name.clone(), pair }, &data["tls.crt"]);
        for (secret, names) in &self.certificates {
            let is_current = |data: &Value| authority.verify(&file(data, "tls.crt"), names).is_ok();
            let issue = || {
                let mut data = files(&authority.issue(secret, names)?);
                data["ca.crt"] = bundle.clone();
                Ok(data)
            };
            self.ensure(secret, TLS, is_current, issue).await?;
        }
        let Some(webhook) = &self.webhook else { return Ok(()) };
        let trust =
            json!([{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": bundle}]);
        for kind in ["mutating", "validating"] {
            let path = format!(
                "/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/{webhook}"
            );
            client::json(&self.client, Method::PATCH, &path, &trust, DEADLINE).await?;
        }
        Ok(())
    }

    /// Returns the Secret's data. A write fails if another process has written first.
    async fn ensure(
        &self,
        name: &str,
        kind: &str,
        is_current: impl Fn(&Value) -> bool,
        generate: impl Fn() -> Result<Value, BoxError>,
    ) -> Result<Value, BoxError> {
        let secrets = format!("/api/v1/namespaces/{}/secrets", self.namespace);
        let path = format!("{secrets}/{name}");
        let found = find(&self.client, &path).await?;
        // One that an earlier render held must outlast its absence from this one.
        let annotations = json!({
            "argocd.argoproj.io/sync-options": "Prune=false",
            "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
        });
        let mut secret = json!({"metadata": {"name": name, "annotations": annotations}});
        if !found.as_ref().is_some_and(|found| is_current(&found["data"])) {
            tracing::info!(secret = name, "making a new key");
            secret["data"] = generate().map_err(|error| format!("Secret {name}: {error}"))?;
        }
        let (method, path) = match found {
            Some(found) => {
                secret["metadata"]["resourceVersion"] =
                    found["metadata"]["resourceVersion"].clone();
                (Method::PATCH, path)
            }
            None => {
                secret["type"] = kind.into();
                (Method::POST, secrets)
            }
        };
        Ok(client::json(&self.client, method, &path, &secret, DEADLINE).await?["data"].take())
    }
}

fn token() -> Result<Value, BoxError> {
    let mut bytes = [0; TOKEN_BYTES];
    crypto().secure_random.fill(&mut bytes).map_err(rustls::Error::from)?;
    Ok(json!({"token": BASE64_STANDARD.encode(BASE64_URL_SAFE_NO_PAD.encode(bytes))}))
}

fn files(pair: &Pair) -> Value {
    let [certificate, key] = [&pair.certificate, &pair.key].map(|pem| BASE64_STANDARD.encode(pem));
    json!({"tls.crt": certificate, "tls.key": key})
}

/// Empty if it is missing.
fn file(data: &Value, name: &str) -> String {
    let bytes = BASE64_STANDARD.decode(data[name].as_str().unwrap_or_default());
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}
