//! The HTTP client of the API server.

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Method, Request, Response};
use http_body_util::BodyExt;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde::Deserialize;
use tower::{BoxError, ServiceBuilder};

use crate::Error;
use crate::backend::Outcome;

pub(crate) const JSON: &str = "application/json";
const KEEPALIVE: Duration = Duration::from_secs(10);
const MAX_MESSAGE_BYTES: usize = 2_048;

/// A client that never repeats a request on its own. Without a file it uses `KUBECONFIG`,
/// `~/.kube/config` or the pod's service account. Its default namespace is the pod's, else `default`.
pub async fn connect(kubeconfig: Option<&Path>) -> Result<Client, Error> {
    let failed = |error: &dyn std::error::Error| {
        let file = kubeconfig.map(|path| format!("{}: ", path.display())).unwrap_or_default();
        Error::Kubeconfig(format!("{file}{error}"))
    };
    let mut config = match kubeconfig {
        None => Config::infer().await.map_err(|error| failed(&error))?,
        Some(path) => {
            let file = Kubeconfig::read_from(path).map_err(|error| failed(&error))?;
            let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
            config.map_err(|error| failed(&error))?
        }
    };
    config.default_namespace =
        Config::incluster().map_or_else(|_| "default".to_owned(), |pod| pod.default_namespace);
    config.default_retry = false;
    let agent = HeaderValue::from_static(concat!("berth/", env!("CARGO_PKG_VERSION")));
    config.headers.push((USER_AGENT, agent));
    let client = if config.proxy_url.is_some() { Client::try_from(config) } else { direct(config) };
    client.map_err(|error| failed(&error))
}

/// kube's own stack, but with `TCP_NODELAY` and keepalive, and no span or log line per request.
fn direct(config: Config) -> kube::Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(KEEPALIVE));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(3));
    let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build::<_, Body>(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(Client::new(service, config.default_namespace))
}

#[derive(Clone, Debug, Default, Deserialize, thiserror::Error)]
#[serde(default)]
#[error("{message}")]
pub(crate) struct Failure {
    /// The HTTP status, or 0 if there was no reply.
    pub code: u16,
    pub message: String,
    /// The request never left this process.
    #[serde(skip)]
    unsent: bool,
}

impl Failure {
    pub fn new(code: u16, cause: impl ToString) -> Self {
        Self { code, message: cause.to_string(), unsent: false }
    }

    pub fn no_reply(cause: impl ToString) -> Self {
        Self::new(0, cause)
    }

    fn of_transport(error: &(dyn std::error::Error + 'static)) -> Self {
        let causes = || std::iter::successors(Some(error), |error| error.source());
        let unsent = causes()
            .filter_map(|cause| cause.downcast_ref::<hyper_util::client::legacy::Error>())
            .any(|cause| cause.is_connect());
        Self { unsent, ..Self::no_reply(causes().last().unwrap_or(error)) }
    }

    fn of_reply(code: u16, body: &[u8]) -> Self {
        let status = serde_json::from_slice::<Self>(body).ok();
        let mut message = match status.filter(|status| !status.message.is_empty()) {
            Some(status) => status.message,
            None => format!("HTTP {code}: {}", String::from_utf8_lossy(body).trim()),
        };
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self::new(code, message)
    }
}

impl From<Failure> for Outcome {
    fn from(Failure { code, message, unsent }: Failure) -> Self {
        // A server error or a timeout can follow a write that reached storage.
        if unsent || (matches!(code, 300..500) && code != 408) {
            Self::Refused { code, message }
        } else {
            Self::Unknown { message }
        }
    }
}

pub(crate) fn request(
    method: Method,
    path: &str,
    content_type: &'static str,
    body: Vec<u8>,
) -> Result<Request<Body>, Failure> {
    Request::builder()
        .method(method)
        .uri(path)
        .header(ACCEPT, JSON)
        .header(CONTENT_TYPE, content_type)
        .body(Body::from(body))
        .map_err(|error| Failure::new(400, format!("{path}: {error}")))
}

pub(crate) fn get(path: &str) -> Result<Request<Body>, Failure> {
    request(Method::GET, path, JSON, Vec::new())
}

/// The body of a successful reply, as it arrives.
pub(crate) async fn open(client: &Client, request: Request<Body>) -> Result<Body, Failure> {
    let reply: Response<Body> =
        client.send(request).await.map_err(|error| Failure::of_transport(&error))?;
    match reply.status() {
        status if status.is_success() => Ok(reply.into_body()),
        status => {
            let body = collect(reply.into_body()).await.unwrap_or_default();
            Err(Failure::of_reply(status.as_u16(), &body))
        }
    }
}

/// The whole body of a successful reply.
pub(crate) async fn call(
    client: &Client,
    request: Request<Body>,
    deadline: Duration,
) -> Result<Bytes, Failure> {
    let exchange = async { collect(open(client, request).await?).await };
    let late = |_| Failure::no_reply(format!("no reply within {deadline:?}"));
    tokio::time::timeout(deadline, exchange).await.map_err(late)?
}

async fn collect(body: Body) -> Result<Bytes, Failure> {
    Ok(body.collect().await.map_err(|error| Failure::of_transport(&error))?.to_bytes())
}
