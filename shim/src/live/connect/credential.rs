//! Tokens, token files and exec plugins. kube reads these too, but it trims no token, never
//! renews a plugin's certificate, and runs the plugin for each request of a token's last minute.

use std::io::IsTerminal;
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::HeaderValue;
use http::header::AUTHORIZATION;
use jiff::{SignedDuration, Timestamp};
use kube::Config;
use kube::config::{ExecConfig, ExecInteractiveMode};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::process::Command;
use tower::BoxError;

/// The kubelet replaces a service account's token long before it lapses.
const FILE_LIFETIME: SignedDuration = SignedDuration::from_mins(1);
/// Enough for a person to sign in.
const PLUGIN_DEADLINE: Duration = Duration::from_secs(120);

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credential {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

/// Replaces the user's source of credentials by what it gives now. Returns when that expires.
pub(super) async fn resolve(config: &mut Config) -> Result<Option<Timestamp>, BoxError> {
    let user = &mut config.auth_info;
    if let Some(oidc) = user.auth_provider.as_ref().filter(|it| it.name == "oidc")
        && oidc.config.get("id-token").is_none_or(|token| has_expired(token))
    {
        return Err("the id-token of the auth-provider oidc is missing or has expired, and Berth cannot \
                    refresh it: run any kubectl command against the cluster and start Berth again, or \
                    use an exec plugin such as kubelogin".into());
    }
    let credential = match (user.token_file.take(), user.token.take(), user.exec.take()) {
        (Some(path), ..) => {
            let token = tokio::fs::read_to_string(&path).await;
            Credential {
                token: Some(token.map_err(|error| format!("the token file {path}: {error}"))?),
                expiration_timestamp: Some(Timestamp::now() + FILE_LIFETIME),
                ..Credential::default()
            }
        }
        (_, Some(token), _) => {
            Credential { token: Some(token.expose_secret().to_owned()), ..Credential::default() }
        }
        (.., Some(plugin)) => {
            let name = plugin.command.as_deref().unwrap_or_default();
            let credential = run(name, &plugin).await;
            credential.map_err(|error| format!("the credential plugin {name}: {error}"))?
        }
        _ => Credential::default(),
    };
    let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
    if let Some((certificate, key)) =
        given(credential.client_certificate_data).zip(credential.client_key_data)
    {
        user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
    }
    if let Some(token) = given(credential.token) {
        let header = HeaderValue::try_from(format!("Bearer {}", token.trim()));
        let mut header = header.map_err(|_| "the token has a line break or a control character")?;
        header.set_sensitive(true);
        config.headers.push((AUTHORIZATION, header));
    }
    Ok(credential.expiration_timestamp)
}

/// False for what is not a JWT with an expiry, which is left to the API server.
fn has_expired(token: &str) -> bool {
    let expiry = || {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
        serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_i64()
    };
    expiry().is_some_and(|expiry| expiry <= Timestamp::now().as_second())
}

async fn run(name: &str, plugin: &ExecConfig) -> Result<Credential, BoxError> {
    #[derive(Deserialize)]
    struct Answer {
        status: Credential,
    }
    let is_interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never)
        && std::io::stdin().is_terminal();
    let mut spec = json!({"interactive": is_interactive});
    if plugin.provide_cluster_info {
        spec["cluster"] = json!(plugin.cluster);
    }
    let request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});
    let variables =
        plugin.env.iter().flatten().filter_map(|it| it.get("name").zip(it.get("value")));
    let child = Command::new(name)
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn();
    let hint = plugin.install_hint.as_deref().unwrap_or_default();
    let child = child.map_err(|error| format!("{error} {hint}").trim_end().to_owned())?;
    let output = tokio::time::timeout(PLUGIN_DEADLINE, child.wait_with_output()).await;
    let output = output.map_err(|_| format!("it did not end within {PLUGIN_DEADLINE:?}"))??;
    if !output.status.success() {
        return Err(output.status.to_string().into());
    }
    // The parser's own complaint would quote the secret.
    let answer = serde_saphyr::from_slice::<Answer>(&output.stdout);
    Ok(answer.map_err(|_| "it printed no ExecCredential with a status")?.status)
}
