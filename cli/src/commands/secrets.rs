//! `berth secrets`.

use std::path::PathBuf;

use anyhow::anyhow;
use berth_shim::install::Secrets;

use super::shim::namespace;

#[derive(clap::Args)]
#[group(id = "secrets-command")]
pub struct Args {
    /// The cluster's kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Where the Secrets are
    #[arg(long, value_name = "NS", value_parser = namespace)]
    namespace: String,
    /// The Secret of the HTTP token
    #[arg(long, value_name = "SECRET", value_parser = object_name)]
    token: Option<String>,
    /// The Secret of the certificate authority
    #[arg(long, value_name = "SECRET", value_parser = object_name)]
    authority: Option<String>,
    /// A certificate that the authority signs, and its DNS names; may be repeated
    #[arg(long, value_name = "SECRET=NAME,…", requires = "authority", value_parser = certificate)]
    certificate: Vec<(String, Vec<String>)>,
    /// The mutating and the validating webhook configuration that are to trust the authority
    #[arg(long, value_name = "NAME", requires = "authority", value_parser = object_name)]
    webhook: Option<String>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let Args { kubeconfig, namespace, token, authority, certificate: certificates, webhook } = args;
    let client = berth_shim::connect(kubeconfig.as_deref()).await?;
    let secrets = Secrets { client, namespace, token, authority, certificates, webhook };
    secrets.make().await.map_err(|error| anyhow!(error))
}

/// It becomes part of URLs.
fn object_name(text: &str) -> Result<String, String> {
    let is_valid = text.split('.').all(|label| !label.is_empty())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
    is_valid.then(|| text.into()).ok_or_else(|| "give a name of a-z, 0-9, - and .".into())
}

fn certificate(text: &str) -> Result<(String, Vec<String>), String> {
    let (secret, names) = text.split_once('=').ok_or("give SECRET=NAME,…")?;
    Ok((object_name(secret)?, names.split(',').map(String::from).collect()))
}
