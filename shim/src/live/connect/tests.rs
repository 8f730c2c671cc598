//! The client against an API server and proxies of the test's own, on loopback.

use std::convert::Infallible;
use std::fs;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::header::AUTHORIZATION;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use rcgen::{CertifiedKey, KeyPair};
use rustls::server::WebPkiClientVerifier;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;

use super::*;
use crate::backend::Outcome;
use crate::install::crypto;
use crate::live::client::{self, Failure};

/// Only the test's proxies know where it is.
const HOST: &str = "cluster.invalid";

/// Answers with the caller's token, or the name of its certificate. It refuses the token `revoked`.
struct Cluster {
    port: u16,
    authority: String,
    users: [CertifiedKey<KeyPair>; 2],
    files: TempDir,
}

impl Cluster {
    async fn start() -> Self {
        let certify = |names: &[&str]| {
            let names: Vec<_> = names.iter().map(|name| (*name).to_owned()).collect();
            rcgen::generate_simple_self_signed(names).unwrap()
        };
        let (own, users) = (certify(&["127.0.0.1", HOST]), [certify(&["a"]), certify(&["b"])]);
        let known = users.each_ref().map(|user| user.cert.der().clone());
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(known.clone());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto());
        let key = own.signing_key.serialize_der().try_into().unwrap();
        let tls = rustls::ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier.allow_unauthenticated().build().unwrap())
            .with_single_cert(vec![own.cert.der().clone()], key);
        let tls = TlsAcceptor::from(Arc::new(tls.unwrap()));
        let port = serve(move |stream| {
            let (accept, known) = (tls.accept(stream), known.clone());
            async move {
                let stream = accept.await.unwrap();
                let shown = stream.get_ref().1.peer_certificates().map(|chain| &chain[0]);
                let certified = known.iter().position(|it| Some(it) == shown);
                let answer = hyper::service::service_fn(|request: Request<Incoming>| {
                    let token = request.headers().get(AUTHORIZATION);
                    let token = token.and_then(|it| it.to_str().ok()?.strip_prefix("Bearer "));
                    let user = certified.map_or(token.unwrap_or("nobody"), |it| ["a", "b"][it]);
                    let reply =
                        Response::builder().status(if user == "revoked" { 401 } else { 200 });
                    std::future::ready(Ok::<_, Infallible>(reply.body(user.to_owned()).unwrap()))
                });
                let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), answer).await;
            }
        });
        Self { port: port.await, authority: own.cert.pem(), users, files: TempDir::new().unwrap() }
    }

    fn write(&self, name: &str, text: impl ToString) -> String {
        let path = self.files.path().join(name);
        fs::write(&path, text.to_string()).unwrap();
        path.to_str().unwrap().to_owned()
    }

    async fn client(
        &self,
        mut cluster: Value,
        user: Value,
        variables: &[(&str, &str)],
    ) -> Result<Client, BoxError> {
        cluster["certificate-authority-data"] = BASE64_STANDARD.encode(&self.authority).into();
        let file = json!({
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": user}],
        });
        connect_in(Some(self.write("kubeconfig", file).as_ref()), environment(variables)).await
    }

    async fn client_of(&self, user: Value) -> Result<Client, BoxError> {
        self.client(json!({"server": format!("https://127.0.0.1:{}", self.port)}), user, &[]).await
    }

    /// A client whose plugin prints the status last given to [`Self::issue`], after `delay` seconds.
    async fn client_of_plugin(&self, delay: &str) -> Client {
        let script = r#"sleep "$DELAY"; echo "$KUBERNETES_EXEC_INFO" >>"$0/runs"; cat "$0/answer""#;
        let plugin = json!({
            "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never",
            "command": "sh", "args": ["-c", script, self.files.path()],
            "env": [{"name": "DELAY", "value": delay}],
        });
        self.client_of(json!({"exec": plugin})).await.unwrap()
    }

    fn issue(&self, mut status: Value, lifetime_seconds: i64) {
        let expires = Timestamp::now() + jiff::SignedDuration::from_secs(lifetime_seconds);
        status["expirationTimestamp"] = json!(expires);
        self.write("answer", json!({"status": status}));
    }

    fn plugin_runs(&self) -> usize {
        let runs = fs::read_to_string(self.files.path().join("runs")).unwrap();
        runs.matches(r#""kind":"ExecCredential""#).count()
    }
}

fn environment(variables: &[(&str, &str)]) -> impl Fn(&str) -> Option<String> {
    |name| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned())
}

async fn serve<F>(answer: impl Fn(TcpStream) -> F + Send + 'static) -> u16
where
    F: Future<Output = ()> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            tokio::spawn(answer(stream));
        }
    });
    port
}

async fn user_within(client: &Client, deadline: Duration) -> Result<String, Failure> {
    let name = client::call(client, client::get("/")?, deadline).await?;
    Ok(String::from_utf8_lossy(&name).into_owned())
}

async fn user(client: &Client) -> Result<String, Failure> {
    user_within(client, Duration::from_secs(60)).await
}

async fn relay(mut stream: BufReader<TcpStream>, port: u16) {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    let _ = copy_bidirectional(&mut stream, &mut server).await;
}

async fn http_proxy(stream: TcpStream, port: u16) {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(stream.read_line(&mut head).await.unwrap(), 0);
    }
    assert!(head.starts_with(&format!("CONNECT {HOST}:443 ")), "{head}");
    assert!(head.contains(&BASE64_STANDARD.encode("me:p@ss")), "{head}");
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
    relay(stream, port).await;
}

async fn socks_proxy(stream: TcpStream, port: u16) {
    let mut stream = BufReader::new(stream);
    let target =
        [&[5, 1, 0, 3, HOST.len() as u8], HOST.as_bytes(), &443_u16.to_be_bytes()].concat();
    let dialogue: [(&[u8], &[u8]); 3] = [
        (&[5, 1, 2], &[5, 2]),
        (b"\x01\x02me\x04p@ss", &[1, 0]),
        (&target, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]),
    ];
    for (expected, answer) in dialogue {
        let mut heard = vec![0; expected.len()];
        stream.read_exact(&mut heard).await.unwrap();
        assert_eq!(heard, expected);
        stream.write_all(answer).await.unwrap();
    }
    relay(stream, port).await;
}

#[tokio::test]
async fn a_server_is_reached_through_an_http_or_a_socks_proxy() {
    let cluster = Cluster::start().await;
    let port = cluster.port;
    let http =
        format!("http://me:p%40ss@127.0.0.1:{}", serve(move |it| http_proxy(it, port)).await);
    let socks = serve(move |it| socks_proxy(it, port)).await;
    let socks = format!("socks5://me:p%40ss@127.0.0.1:{socks}");
    for (named, variables) in [
        ("", [("HTTPS_PROXY", &*http), ("NO_PROXY", "other.invalid,")]),
        ("", [("HTTPS_PROXY", ""), ("https_proxy", &*socks)]),
        (&*http, [("HTTPS_PROXY", "unusable://"), ("NO_PROXY", "*")]),
    ] {
        let server = json!({"server": format!("https://{HOST}"), "proxy-url": named});
        let client = cluster.client(server, json!({"token": "sue"}), &variables).await.unwrap();
        assert_eq!(user(&client).await.unwrap(), "sue", "{named} {variables:?}");
    }
}

#[test]
fn no_proxy_is_read_as_kubectl_reads_it() {
    let choose = |server: &str, proxy, no_proxy| {
        let variables = [("HTTPS_PROXY", proxy), ("no_proxy", no_proxy)];
        proxy::choose(&Kubeconfig::default(), &server.parse().unwrap(), environment(&variables))
    };
    for (server, no_proxy, is_direct) in [
        ("https://api.corp.example", "", false),
        ("https://api.corp.example", "other, .corp.example,", true),
        ("https://api.corp.example", "*.corp.example", true),
        ("https://api.corp.example", "orp.example", false),
        ("https://api.corp.example:6443", "corp.example:6443", true),
        ("https://api.corp.example:6443", "corp.example:443", false),
        ("https://10.96.0.1", "10.96.0.0/12", true),
        ("https://10.96.0.1", "10.0.0.0/24", false),
        ("https://10.96.0.1", "*", true),
        ("https://[fd00::1]", "[fd00::1]:443", true),
        ("https://127.0.0.1:6443", "", true),
        ("https://localhost:6443", "", true),
        ("http://api.corp.example", "", true),
    ] {
        let proxy = choose(server, "proxy.example:3128", no_proxy).unwrap();
        assert_eq!(proxy.is_none(), is_direct, "{server} with {no_proxy:?}");
    }
    let complaint = choose("https://a.example", "ftp://me:secret@proxy", "").unwrap_err();
    assert!(complaint.contains("HTTPS_PROXY") && !complaint.contains("secret"), "{complaint}");
}

#[tokio::test]
async fn a_token_file_may_end_in_a_newline_and_is_read_again_once_its_token_is_refused() {
    let cluster = Cluster::start().await;
    let file = cluster.write("token", "revoked\r\n");
    let client = cluster.client_of(json!({"tokenFile": file})).await.unwrap();
    assert_eq!(user(&client).await.unwrap_err().code, 401);
    cluster.write("token", "sue\n");
    sleep(RENEWAL_PAUSE).await;
    assert_eq!(user(&client).await.unwrap(), "sue");

    let complaint = cluster.client_of(json!({"token": "two\nsecrets"})).await.err().unwrap();
    assert_eq!(complaint.to_string(), "the token has a line break or a control character");
}

#[tokio::test]
async fn a_plugins_token_is_reused_in_its_last_minute() {
    let cluster = Cluster::start().await;
    cluster.issue(json!({"token": "sue"}), 59);
    let client = cluster.client_of_plugin("0").await;
    sleep(RENEWAL_PAUSE).await;
    for _ in 0..10 {
        assert_eq!(user(&client).await.unwrap(), "sue");
    }
    assert_eq!(cluster.plugin_runs(), 1);
}

#[tokio::test]
async fn a_plugins_certificate_is_replaced_when_it_expires_by_one_run_that_outlives_a_request() {
    let cluster = Cluster::start().await;
    let [first, second] = cluster.users.each_ref().map(|user| {
        let (certificate, key) = (user.cert.pem(), user.signing_key.serialize_pem());
        json!({"clientCertificateData": certificate, "clientKeyData": key})
    });
    cluster.issue(first, 1);
    let client = cluster.client_of_plugin("0.3").await;
    assert_eq!(user(&client).await.unwrap(), "a");
    cluster.issue(second, 3600);
    sleep(RENEWAL_PAUSE).await;

    let runs = cluster.plugin_runs();
    user_within(&client, Duration::from_millis(100)).await.unwrap_err();
    let users = futures::future::try_join_all([(); 5].map(|()| user(&client))).await;
    assert_eq!((users.unwrap(), cluster.plugin_runs()), (vec!["b".to_owned(); 5], runs + 1));
}

#[tokio::test]
async fn a_plugin_is_run_again_after_a_401_until_it_answers() {
    let cluster = Cluster::start().await;
    cluster.issue(json!({"token": "revoked"}), 3600);
    let client = cluster.client_of_plugin("0").await;
    assert_eq!(user(&client).await.unwrap_err().code, 401);

    cluster.write("answer", "status: [secret");
    sleep(RENEWAL_PAUSE).await;
    let message = "the credential plugin sh: it printed no ExecCredential with a status".to_owned();
    let outcome = Outcome::from(user(&client).await.unwrap_err());
    assert_eq!(outcome, Outcome::Refused { code: 0, message });

    cluster.issue(json!({"token": "sue"}), 3600);
    sleep(RENEWAL_PAUSE).await;
    assert_eq!(user(&client).await.unwrap(), "sue");
}

#[tokio::test]
async fn a_missing_file_in_kubeconfig_is_skipped_and_a_damaged_one_is_not() {
    let cluster = Cluster::start().await;
    cluster.client_of(json!({"token": "sue"})).await.unwrap();
    cluster.write("damaged", "users: [");
    let connect = async |names: [&str; 2]| {
        let paths =
            std::env::join_paths(names.map(|name| cluster.files.path().join(name))).unwrap();
        connect_in(None, environment(&[("KUBECONFIG", paths.to_str().unwrap())])).await
    };
    for names in [["kubeconfig", "absent"], ["absent", "kubeconfig"]] {
        assert_eq!(user(&connect(names).await.unwrap()).await.unwrap(), "sue");
    }
    assert!(connect(["kubeconfig", "damaged"]).await.is_err());
}

#[tokio::test]
async fn a_version_1_certificate_is_refused_with_the_way_out() {
    let cluster = Cluster::start().await;
    let mut der = cluster.users[0].cert.der().to_vec();
    let version = der.windows(5).position(|it| it == [0xa0, 3, 2, 1, 2]).unwrap();
    der[version + 4] = 0;
    let pem = format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        BASE64_STANDARD.encode(der)
    );
    let user = json!({
        "client-certificate": cluster.write("crt", pem),
        "client-key": cluster.write("key", cluster.users[0].signing_key.serialize_pem()),
    });
    let complaint = cluster.client_of(user).await.err().unwrap().to_string();
    assert!(complaint.contains("version 3") && complaint.contains("issued again"), "{complaint}");
}

#[tokio::test]
async fn an_oidc_token_serves_until_it_expires_and_is_then_refused_with_the_way_out() {
    let cluster = Cluster::start().await;
    let token = |lifetime: i64| {
        let claims = json!({"exp": Timestamp::now().as_second() + lifetime});
        format!("e30.{}.eA", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
    };
    let oidc =
        |token: &str| json!({"auth-provider": {"name": "oidc", "config": {"id-token": token}}});
    let current = token(3600);
    assert_eq!(user(&cluster.client_of(oidc(&current)).await.unwrap()).await.unwrap(), current);
    let complaint = cluster.client_of(oidc(&token(-1))).await.err().unwrap().to_string();
    assert!(complaint.contains("has expired") && complaint.contains("exec plugin"), "{complaint}");
}
