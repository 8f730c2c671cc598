//! Reaching the API server as kubectl does: through its proxy, and with a credential that is current.

mod credential;
mod proxy;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use http::header::USER_AGENT;
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use hyper::rt::{Read, Write};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use jiff::Timestamp;
use kube::client::{Body, ConfigExt};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use tokio::sync::Mutex;
use tokio::time::Instant;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};

use crate::Error;

const KEEPALIVE: Duration = Duration::from_secs(10);
/// So that a plugin that fails, or hands out a lapsed credential, is not run for every request.
const RENEWAL_PAUSE: Duration = Duration::from_secs(1);

type Stack = BoxCloneSyncService<Request<Body>, Response<Incoming>, BoxError>;

/// A request was not sent, because there is nothing to prove who sends it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct NoCredential(String);

/// A client that never repeats a request on its own. Without a file it uses `KUBECONFIG`,
/// `~/.kube/config` or the pod's service account. Its default namespace is the pod's, else `default`.
pub fn connect(kubeconfig: Option<&Path>) -> BoxFuture<'_, Result<Client, Error>> {
    Box::pin(async move {
        connect_in(kubeconfig, |name| std::env::var(name).ok()).await.map_err(|error| {
            let file = kubeconfig.map(|path| format!("{}: ", path.display())).unwrap_or_default();
            Error::Kubeconfig(format!("{file}{error}"))
        })
    })
}

/// A context of a kubeconfig, chosen as by kubectl's `--kubeconfig` and `--context`.
#[derive(Clone, Debug, Default)]
pub struct KubeContext {
    pub file: Option<PathBuf>,
    pub name: Option<String>,
}

impl KubeContext {
    /// Gives the namespace that kubectl would use. `None` if no context is chosen or current.
    pub fn namespace(&self) -> Result<Option<String>, Error> {
        let file = self.read()?;
        let Some(name) = file.current_context.filter(|name| !name.is_empty()) else {
            return Ok(None);
        };
        let names = file.contexts.iter().map(|it| it.name.as_str());
        let unknown = || Error::Kubeconfig(berth_text::no_such("context", &name, names));
        let chosen = file.contexts.iter().find(|it| it.name == name).ok_or_else(unknown)?;
        let namespace = chosen.context.as_ref().and_then(|it| it.namespace.clone());
        Ok(Some(namespace.filter(|it| !it.is_empty()).unwrap_or_else(|| "default".to_owned())))
    }

    /// Makes a client, as [`connect`] does.
    pub fn connect(&self) -> BoxFuture<'_, Result<Client, Error>> {
        Box::pin(self.make_client())
    }

    async fn make_client(&self) -> Result<Client, Error> {
        if self.name.is_none() || self.namespace()?.is_none() {
            return connect(self.file.as_deref()).await;
        }
        let (file, options) = (self.read()?, KubeConfigOptions::default());
        let connect = async {
            let config = Config::from_custom_kubeconfig(file.clone(), &options).await?;
            client(&file, config, |name| std::env::var(name).ok()).await
        };
        connect.await.map_err(|error| Error::Kubeconfig(error.to_string()))
    }

    fn read(&self) -> Result<Kubeconfig, Error> {
        let file = match &self.file {
            Some(path) => Kubeconfig::read_from(path)
                .map_err(|error| Error::Kubeconfig(format!("{}: {error}", path.display())))?,
            None => usual_kubeconfig(|name| std::env::var(name).ok()).unwrap_or_default(),
        };
        Ok(Kubeconfig { current_context: self.name.clone().or(file.current_context), ..file })
    }
}

/// The files of `KUBECONFIG` that exist, merged, or else `~/.kube/config`.
fn usual_kubeconfig(
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Kubeconfig, KubeconfigError> {
    let Some(paths) = environment("KUBECONFIG").filter(|paths| !paths.is_empty()) else {
        return Ok(Kubeconfig::read().unwrap_or_default());
    };
    std::env::split_paths(&paths)
        .filter(|path| !matches!(path.try_exists(), Ok(false)))
        .try_fold(Kubeconfig::default(), |all, path| all.merge(Kubeconfig::read_from(path)?))
}

async fn connect_in(
    kubeconfig: Option<&Path>,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Client, BoxError> {
    let file = kubeconfig.map_or_else(|| usual_kubeconfig(&environment), Kubeconfig::read_from)?;
    let config = match (kubeconfig, file.current_context.as_deref()) {
        (None, None | Some("")) => Config::infer().await?,
        _ => Config::from_custom_kubeconfig(file.clone(), &KubeConfigOptions::default()).await?,
    };
    client(&file, config, environment).await
}

async fn client(
    file: &Kubeconfig,
    mut config: Config,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Client, BoxError> {
    // kube takes the process's provider, which an earlier client may have set.
    let _ = Arc::unwrap_or_clone(crate::install::crypto()).install_default();
    let agent = HeaderValue::from_static(concat!("berth/", env!("CARGO_PKG_VERSION")));
    config.headers.push((USER_AGENT, agent));
    let proxy = proxy::choose(file, &config.cluster_url, environment)?;
    let server = Arc::new(Server { config, proxy });
    let login = Arc::new(Mutex::new(server.log_in().await?));
    let service = tower::service_fn(move |request| send(server.clone(), login.clone(), request));
    let namespace =
        Config::incluster().map_or_else(|_| "default".to_owned(), |pod| pod.default_namespace);
    Ok(Client::new(service, namespace))
}

async fn send(
    server: Arc<Server>,
    login: Arc<Mutex<Login>>,
    request: Request<Body>,
) -> Result<Response<Incoming>, BoxError> {
    let mut login = login.lock_owned().await;
    if login.is_due() {
        // In a task of its own, because a plugin may take longer than this request will wait.
        let renewal = async move {
            login.renew(&server).await;
            login
        };
        login = tokio::spawn(renewal).await?;
    }
    let (stack, is_refused) = (login.stack.clone()?, login.is_refused.clone());
    drop(login);
    let reply = stack.oneshot(request).await?;
    is_refused.fetch_or(reply.status() == StatusCode::UNAUTHORIZED, Ordering::Relaxed);
    Ok(reply)
}

/// One credential, and the connections that use it.
struct Login {
    stack: Result<Stack, NoCredential>,
    expires: Option<Timestamp>,
    is_refused: Arc<AtomicBool>,
    fetched: Instant,
}

impl Login {
    fn is_due(&self) -> bool {
        let has_expired = || self.expires.is_some_and(|expires| expires <= Timestamp::now());
        self.fetched.elapsed() >= RENEWAL_PAUSE
            && (self.is_refused.load(Ordering::Relaxed) || has_expired())
    }

    /// If no new credential can be had, the old one serves until the API server refuses it.
    async fn renew(&mut self, server: &Server) {
        match server.log_in().await {
            Ok(login) => *self = login,
            Err(error) => {
                self.fetched = Instant::now();
                if self.is_refused.load(Ordering::Relaxed) {
                    self.stack = Err(NoCredential(error.to_string()));
                }
            }
        }
    }
}

struct Server {
    config: Config,
    proxy: Option<Intercept>,
}

impl Server {
    async fn log_in(&self) -> Result<Login, BoxError> {
        let mut config = self.config.clone();
        let expires = credential::resolve(&mut config).await?;
        let stack = Ok(self.stack(&config).map_err(explain)?);
        Ok(Login { stack, expires, is_refused: Arc::default(), fetched: Instant::now() })
    }

    /// kube's own stack, but with `TCP_NODELAY` and keepalive, and no span or log line per request.
    fn stack(&self, config: &Config) -> kube::Result<Stack> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(KEEPALIVE));
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_keepalive_interval(Some(KEEPALIVE));
        tcp.set_keepalive_retries(Some(3));
        let Some(proxy) = &self.proxy else { return stack_over(tcp, config) };
        if proxy::is_socks(proxy) {
            let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.to_owned(), password.to_owned());
            }
            return stack_over(socks, config);
        }
        let mut tunnel =
            Tunnel::new(proxy.uri().clone(), config.rustls_https_connector_with_connector(tcp)?);
        if let Some(authorization) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(authorization.clone());
        }
        stack_over(tunnel, config)
    }
}

/// kube calls a version 1 certificate an invalid key, and rustls gives the cause no type of its own.
fn explain(error: kube::Error) -> BoxError {
    let advice = "the client certificate is not X.509 version 3, which Berth needs: have it issued again \
                  with an extension, such as extendedKeyUsage=clientAuth, or use a token";
    if format!("{error:?}").contains("UnsupportedCertVersion") {
        advice.into()
    } else {
        error.into()
    }
}

fn stack_over<C>(connector: C, config: &Config) -> kube::Result<Stack>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin,
    C::Future: Send,
    C::Error: Into<BoxError>,
{
    let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build::<_, Body>(config.rustls_https_connector_with_connector(connector)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(Stack::new(service))
}
