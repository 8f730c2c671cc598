//! The keys, tokens and kubeconfigs of one control plane, in a temporary folder.

use std::sync::atomic::{AtomicUsize, Ordering};

use rcgen::KeyPair;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const ADMIN_KUBECONFIG: &str = "admin-kubeconfig";

pub struct Credentials {
    folder: TempDir,
    files: AtomicUsize,
    server: String,
    certificate: String,
    /// The flags that make an API server accept them.
    pub server_flags: Vec<String>,
    pub admin_token: String,
}

impl Credentials {
    pub fn new(port: u16) -> Self {
        let mut this = Self {
            folder: TempDir::with_prefix("berth-control-plane-").expect("a temporary folder"),
            files: AtomicUsize::new(0),
            server: format!("https://127.0.0.1:{port}"),
            certificate: String::new(),
            server_flags: Vec::new(),
            admin_token: secret(),
        };
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]);
        let serving = serving.expect("a certificate");
        let accounts = KeyPair::generate().expect("a key");
        let flag = |name: &str, content: &str| format!("--{name}={}", this.write(name, content));
        let certificate = this.write("serving.crt", &serving.cert.pem());
        this.server_flags = vec![
            format!("--tls-cert-file={certificate}"),
            flag("tls-private-key-file", &serving.signing_key.serialize_pem()),
            flag("service-account-key-file", &accounts.public_key_pem()),
            flag("service-account-signing-key-file", &accounts.serialize_pem()),
            flag("token-auth-file", &format!("{},admin,admin,system:masters\n", this.admin_token)),
            format!("--service-account-issuer={}", this.server),
        ];
        this.certificate = certificate;
        this
    }

    /// Writes a kubeconfig and gives its path.
    pub fn kubeconfig(&self, name: &str, token: &str) -> String {
        let cluster = json!({"server": self.server, "certificate-authority": self.certificate});
        self.write(name, &kubeconfig_of(&cluster, &json!({"token": token})))
    }

    /// Writes a new file whose name ends in `name`, and gives its path.
    pub fn write(&self, name: &str, content: &str) -> String {
        let path = self.path(&format!("{}-{name}", self.files.fetch_add(1, Ordering::Relaxed)));
        std::fs::write(&path, content).expect("writing a temporary file");
        path
    }

    pub fn folder(&self) -> &std::path::Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().expect("a UTF-8 path").to_owned()
    }
}

pub fn kubeconfig_of(cluster: &Value, user: &Value) -> String {
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
    });
    config.to_string()
}

/// The tail of a fresh key, which saves a dependency on a source of randomness.
fn secret() -> String {
    let key = KeyPair::generate().expect("a key").serialize_der();
    key.iter().rev().take(24).map(|byte| format!("{byte:02x}")).collect()
}
